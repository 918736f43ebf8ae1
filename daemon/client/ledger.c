/*
 * There is no lock, so a daemon that is stopped or killed holds up no other. Each writes only its
 * own slot. To take more, it first raises its account and then reads the others, both in sequential
 * consistency. Of two that race for the last of a quota, at least one therefore sees the other.
 */
#include "daemon/client/ledger.h"

#include <fcntl.h>

#include "daemon/config/options.h"
#include "proto/util/failure.h"

enum {
	MAX_ACCOUNTS = 4096 /* in a slot. Unused ones take no memory */
};

struct account {
	uint64_t is_open;
	uint64_t used[N_QUOTAS];
	struct identity identity;
};

struct ledger_memory {
	uint64_t last_job_id;
	uint64_t is_drained;
	uint64_t quotas[N_QUOTAS];
	uint64_t n_accounts[MAX_DAEMONS]; /* closed ones included */
	struct account accounts[MAX_DAEMONS][MAX_ACCOUNTS];
};

_Static_assert(sizeof(struct account) == 688 && MAX_DAEMONS == 16,
	       "a change to the ledger's layout raises HANDOVER_VERSION");

static struct ledger_memory *memory_of(const struct ledger *ledger)
{
	return ledger->mapping.address;
}

static uint64_t load(const uint64_t *word)
{
	return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static void store(uint64_t *word, uint64_t value)
{
	__atomic_store_n(word, value, __ATOMIC_SEQ_CST);
}

static int ledger_alloc(struct daemon *daemon, uint32_t slot)
{
	daemon->ledger = malloc(sizeof(*daemon->ledger));
	if (!daemon->ledger)
		return fail_no_memory();
	*daemon->ledger = (struct ledger){.fd = -1, .slot = slot};
	return 0;
}

int ledger_create(struct daemon *daemon)
{
	int status;

	TRY(ledger_alloc(daemon, 0));
	status = shared_create("epd-ledger", sizeof(struct ledger_memory), SHARED_WRITE,
			       &daemon->ledger->fd, &daemon->ledger->mapping);
	if (status) {
		ledger_close(daemon);
		return status;
	}
	ledger_reserve_job_ids(daemon->ledger, daemon->last_job_id);
	daemon_share_settings(daemon);
	return 0;
}

int ledger_open(struct daemon *daemon, int fd, uint32_t slot)
{
	struct ledger *ledger;
	int status;

	if (slot >= MAX_DAEMONS)
		return fail(EPD_ERR_PROTOCOL, "the ledger has no slot %u", slot);
	TRY(ledger_alloc(daemon, slot));
	ledger = daemon->ledger;
	ledger->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	status = ledger->fd < 0 ? fail_errno("keeping the ledger")
				: shared_map(fd, 0, sizeof(struct ledger_memory), SHARED_WRITE,
					     &ledger->mapping);
	if (status)
		ledger_close(daemon);
	return status;
}

void ledger_close(struct daemon *daemon)
{
	struct ledger *ledger = daemon->ledger;

	if (!ledger)
		return;
	if (memory_of(ledger))
		daemon->last_job_id = load(&memory_of(ledger)->last_job_id);
	shared_unmap(&ledger->mapping);
	fd_close(&ledger->fd);
	free(ledger);
	daemon->ledger = NULL;
}

void ledger_clear_slot(struct ledger *ledger, uint32_t slot)
{
	store(&memory_of(ledger)->n_accounts[slot], 0);
}

struct account *account_new(struct ledger *ledger, const struct identity *identity)
{
	uint64_t *n_accounts = &memory_of(ledger)->n_accounts[ledger->slot];
	struct account *accounts = memory_of(ledger)->accounts[ledger->slot];
	uint64_t at = 0, count = load(n_accounts);

	while (at < count && load(&accounts[at].is_open))
		at++;
	if (at == MAX_ACCOUNTS)
		return NULL;
	account_set(&accounts[at], &(struct amounts){0});
	accounts[at].identity = *identity;
	store(&accounts[at].is_open, true);
	store(n_accounts, count + (at == count));
	return &accounts[at];
}

void account_set(struct account *account, const struct amounts *used)
{
	for (int quota = 0; account && quota < N_QUOTAS; quota++)
		store(&account->used[quota], used->of[quota]);
}

void account_free(struct account *account)
{
	if (account)
		store(&account->is_open, false);
}

struct amounts ledger_used_elsewhere(const struct ledger *ledger, const struct identity *identity)
{
	const struct ledger_memory *memory = memory_of(ledger);
	struct amounts used = {0};

	for (uint32_t slot = 0; slot < MAX_DAEMONS; slot++) {
		uint64_t count = slot == ledger->slot ? 0 : load(&memory->n_accounts[slot]);

		for (uint64_t at = 0; at < count; at++) {
			const struct account *account = &memory->accounts[slot][at];

			if (!load(&account->is_open) ||
			    !identity_equals(&account->identity, identity))
				continue;
			for (int quota = 0; quota < N_QUOTAS; quota++)
				used.of[quota] += load(&account->used[quota]);
		}
	}
	return used;
}

uint64_t ledger_reserve_job_ids(struct ledger *ledger, uint64_t id)
{
	uint64_t *last = &memory_of(ledger)->last_job_id, before = load(last);

	while (before < id && !__atomic_compare_exchange_n(last, &before, id, false,
							   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		continue;
	return before;
}

uint64_t daemon_next_job_id(struct daemon *daemon)
{
	if (!daemon->ledger)
		return ++daemon->last_job_id;
	return __atomic_add_fetch(&memory_of(daemon->ledger)->last_job_id, 1, __ATOMIC_SEQ_CST);
}

void daemon_share_settings(const struct daemon *daemon)
{
	if (!daemon->ledger || daemon->is_replaced)
		return;
	store(&memory_of(daemon->ledger)->is_drained, daemon->is_drained);
	for (int quota = 0; quota < N_QUOTAS; quota++)
		store(&memory_of(daemon->ledger)->quotas[quota], daemon->options->quotas.of[quota]);
}

uint64_t daemon_quota(const struct daemon *daemon, enum quota quota)
{
	return daemon->ledger ? load(&memory_of(daemon->ledger)->quotas[quota])
			      : daemon->options->quotas.of[quota];
}

bool daemon_is_drained(const struct daemon *daemon)
{
	return daemon->ledger ? load(&memory_of(daemon->ledger)->is_drained) : daemon->is_drained;
}
