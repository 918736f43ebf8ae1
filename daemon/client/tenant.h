/*
 * A tenant is one uid in one container: the unit of quotas, of fair scheduling and of visibility. A
 * charge is an amount of resources that is counted against a tenant's quotas.
 */
#ifndef EPD_DAEMON_CLIENT_TENANT_H
#define EPD_DAEMON_CLIENT_TENANT_H

#include "daemon/base/identity.h"
#include "daemon/base/parallel.h"
#include "daemon/client/throttle.h"
#include "daemon/daemon.h"
#include "daemon/queue/engine.h"

/* A tenant lives for as long as any charge is held against it. */
struct tenant {
	LIST_ENTRY(tenant) list_entry;
	struct daemon *daemon;
	struct identity identity;
	uint64_t charges;
	struct amounts used;
	struct account *account; /* a copy of `used` in the ledger, or NULL */
	struct throttle *throttle;
	struct thread_share threads;
	uint64_t peer_lines;			  /* in the listing that is being written */
	struct tenant_sched scheds[EPD_MAX_NICS]; /* its place in each NIC's engine */
	uint64_t events_paid_until; /* limits the rate of its ranks' fault and mask events */
};

/* A charge is embedded in the object that it pays for, and starts zeroed. Only the loop uses it. */
struct charge {
	struct tenant *tenant;
	struct amounts amounts;
};

/* Ties a fresh charge to the tenant with this identity, which it creates if need be. */
int charge_open(struct charge *charge, struct daemon *daemon, const struct identity *identity);

/* Adds to a charge, or fails with a text that names the limit, the use and the setting. */
int charge_take(struct charge *charge, struct tenant *tenant, struct amounts more);
/* Adds to a charge with no check, for resources that the daemon holds already. */
void charge_force(struct charge *charge, struct tenant *tenant, struct amounts more);
void charge_move(struct charge *to, struct charge *from);
/* Releases the charge, which may be empty. It frees the tenant if this was its last. */
void charge_return(struct charge *charge);

/* Enters the present tenants in a ledger that the daemon has just got. */
void tenants_open_accounts(struct daemon *daemon);
/* Closes the daemon's ledger, if it has one. */
void tenants_close_ledger(struct daemon *daemon);

/* For UNREAD_FDS and CLOSING_FDS: whether there are more than its quota of fds. */
bool tenant_has_too_many(const struct tenant *tenant, enum quota kind);

#endif
