#include "daemon/client/tenant.h"

#include "daemon/base/counters.h"
#include "daemon/base/event_log.h"
#include "daemon/client/ledger.h"
#include "proto/util/failure.h"

enum {
	MIN_FDS_IN_PASSING = 1024
};

int charge_open(struct charge *charge, struct daemon *daemon, const struct identity *identity)
{
	struct tenant *tenant;

	LIST_FOREACH (tenant, &daemon->tenants, list_entry)
		if (identity_equals(&tenant->identity, identity))
			break;
	if (!tenant) {
		tenant = calloc(1, sizeof(*tenant));
		if (!tenant || !(tenant->throttle = throttle_new(daemon))) {
			free(tenant);
			return fail_no_memory();
		}
		tenant->daemon = daemon;
		tenant->identity = *identity;
		if (daemon->ledger)
			tenant->account = account_new(daemon->ledger, identity);
		LIST_INSERT_HEAD(&daemon->tenants, tenant, list_entry);
	}
	charge_force(charge, tenant, (struct amounts){0});
	return 0;
}

static int refuse(const struct tenant *tenant, enum quota quota, uint64_t used, uint64_t more)
{
	struct daemon *daemon = tenant->daemon;

	failure_set("quota exceeded: uid %u%s may have %ju %s, has %ju and wants %ju more; free "
		    "some, or raise epd's --%s",
		    tenant->identity.uid, *tenant->identity.container ? " in this container" : "",
		    (uintmax_t)daemon_quota(daemon, quota), quota_names[quota].unit,
		    (uintmax_t)used, (uintmax_t)more, quota_names[quota].flag);
	daemon->counters->quota_refusals[quota]++;
	event_log_add(daemon,
		      &(struct event_attr){"quota_exceeded", LOG_LEVEL_WARNING,
					   .tenant = &tenant->identity, .is_unlogged = true},
		      "%s", failure_text());
	return EPD_ERR_LIMIT;
}

/* Claims `more` in the ledger, and only then reads the other daemons' use: see ledger.c. */
static struct amounts claim_in_ledger(struct tenant *tenant, const struct amounts *more)
{
	struct amounts claimed = tenant->used;

	if (!tenant->daemon->ledger)
		return (struct amounts){0};
	for (int quota = 0; quota < N_QUOTAS; quota++)
		if (range_fits(claimed.of[quota], more->of[quota],
			       daemon_quota(tenant->daemon, quota)))
			claimed.of[quota] += more->of[quota];
	account_set(tenant->account, &claimed);
	return ledger_used_elsewhere(tenant->daemon->ledger, &tenant->identity);
}

int charge_take(struct charge *charge, struct tenant *tenant, struct amounts more)
{
	struct amounts elsewhere = claim_in_ledger(tenant, &more);

	for (int quota = 0; quota < N_QUOTAS; quota++) {
		uint64_t used = tenant->used.of[quota] + elsewhere.of[quota];

		if (more.of[quota] &&
		    !range_fits(used, more.of[quota], daemon_quota(tenant->daemon, quota))) {
			account_set(tenant->account, &tenant->used);
			return refuse(tenant, quota, used, more.of[quota]);
		}
	}
	charge_force(charge, tenant, more);
	return 0;
}

void charge_force(struct charge *charge, struct tenant *tenant, struct amounts more)
{
	tenant->charges += !charge->tenant;
	charge->tenant = tenant;
	for (int kind = 0; kind < N_AMOUNTS; kind++) {
		charge->amounts.of[kind] += more.of[kind];
		tenant->used.of[kind] += more.of[kind];
	}
	account_set(tenant->account, &tenant->used);
}

void charge_move(struct charge *to, struct charge *from)
{
	if (from->tenant)
		charge_force(to, from->tenant, from->amounts);
	charge_return(from);
}

void charge_return(struct charge *charge)
{
	struct tenant *tenant = charge->tenant;

	if (!tenant)
		return;
	for (int kind = 0; kind < N_AMOUNTS; kind++)
		tenant->used.of[kind] -= charge->amounts.of[kind];
	account_set(tenant->account, &tenant->used);
	*charge = (struct charge){0};
	if (--tenant->charges)
		return;
	LIST_REMOVE(tenant, list_entry);
	account_free(tenant->account);
	throttle_free(tenant->throttle);
	free(tenant);
}

void tenants_open_accounts(struct daemon *daemon)
{
	struct tenant *tenant;

	LIST_FOREACH (tenant, &daemon->tenants, list_entry) {
		tenant->account = account_new(daemon->ledger, &tenant->identity);
		account_set(tenant->account, &tenant->used);
	}
}

void tenants_close_ledger(struct daemon *daemon)
{
	struct tenant *tenant;

	LIST_FOREACH (tenant, &daemon->tenants, list_entry)
		tenant->account = NULL;
	ledger_close(daemon);
}

bool tenant_has_too_many(const struct tenant *tenant, enum quota kind)
{
	uint64_t limit = daemon_quota(tenant->daemon, QUOTA_FDS);

	return tenant->used.of[kind] > (limit > MIN_FDS_IN_PASSING ? limit : MIN_FDS_IN_PASSING);
}
