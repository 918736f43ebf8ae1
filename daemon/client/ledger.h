/*
 * The ledger is the memory that a daemon shares with those that it has replaced: what each tenant
 * holds in each of them, the job ids, and the serving daemon's quotas. A daemon that is alone has
 * none, and `daemon->ledger` is NULL. Its layout is part of HANDOVER_VERSION.
 */
#ifndef EPD_DAEMON_CLIENT_LEDGER_H
#define EPD_DAEMON_CLIENT_LEDGER_H

#include "daemon/base/identity.h"
#include "daemon/base/quota.h"
#include "daemon/daemon.h"
#include "proto/packet.h"
#include "proto/util/memfd.h"

struct ledger {
	int fd;
	struct mapping mapping;
	uint32_t slot; /* below MAX_DAEMONS: where this daemon keeps its tenants' accounts */
};

/* Both set `daemon->ledger`. ledger_create takes slot 0, and ledger_open a copy of `fd`. */
int ledger_create(struct daemon *daemon);
int ledger_open(struct daemon *daemon, int fd, uint32_t slot);
/* Accepts a daemon that has none. Its accounts become invalid. */
void ledger_close(struct daemon *daemon);
/* Forgets the accounts of a daemon that has ended. */
void ledger_clear_slot(struct ledger *ledger, uint32_t slot);

/* Returns NULL if the slot is full. That tenant's use then counts only in this daemon. */
struct account *account_new(struct ledger *ledger, const struct identity *identity);
/* Both accept NULL. */
void account_set(struct account *account, const struct amounts *used);
void account_free(struct account *account);
/* Returns what the tenant holds in the other daemons. */
struct amounts ledger_used_elsewhere(const struct ledger *ledger, const struct identity *identity);

/* Makes sure that no later job gets an id up to `id`. Returns the last id that was given before. */
uint64_t ledger_reserve_job_ids(struct ledger *ledger, uint64_t id);

/* The four below also work without a ledger. */
uint64_t daemon_next_job_id(struct daemon *daemon);
/* If the daemon is the serving one, applies its quotas and `is_drained` to the others. */
void daemon_share_settings(const struct daemon *daemon);
uint64_t daemon_quota(const struct daemon *daemon, enum quota quota);
bool daemon_is_drained(const struct daemon *daemon);

#endif
