/* The replies to `epctl metrics` and `epctl events`. */
#include <string.h>

#include "daemon/base/counters.h"
#include "daemon/base/event_log.h"
#include "daemon/client/reply.h"
#include "daemon/server/handlers.h"
#include "proto/describe/describe.h"

static void describe_histogram(struct histogram *histogram, Wire__Histogram *message)
{
	message->bounds_ns = (uint64_t *)histogram_bounds_ns;
	message->n_bounds_ns = HISTOGRAM_BOUNDS;
	message->counts = histogram->counts;
	message->n_counts = HISTOGRAM_BOUNDS + 1;
	message->sum_ns = histogram->sum_ns;
}

static const char *failure_label(uint64_t failure)
{
	if (failure == FAILURE_FATAL_EVENT)
		return "fatal event";
	return failure ? syndrome_name(failure) : NULL;
}

static const char *end_label(uint64_t end)
{
	return (const char *const[N_RANK_ENDS]){"left", "died", "evicted"}[end];
}

static const char *quota_label(uint64_t quota)
{
	return quota_names[quota].flag;
}

static const char *path_label(uint64_t path)
{
	return path ? path_name(path) : NULL;
}

static const char *mask_label(uint64_t cause)
{
	return cause ? mask_cause_name(cause) : NULL;
}

/*
 * Returns one tally for each label, with the sum of its counts, or NULL if memory is short. Counts
 * that have no label are left out.
 */
static Wire__Tally **tally(struct reply_memory *memory, const uint64_t *counts, size_t n_counts,
			   const char *(*label_of)(uint64_t), size_t *n_tallies)
{
	Wire__Tally **tallies = reply_repeat(memory, n_counts, &wire__tally__descriptor);

	for (size_t i = 0; tallies && i < n_counts; i++) {
		const char *label = label_of(i);
		size_t at = 0;

		if (!label)
			continue;
		while (at < *n_tallies && strcmp(tallies[at]->label, label) != 0)
			at++;
		*n_tallies += at == *n_tallies;
		tallies[at]->label = (char *)label;
		tallies[at]->count += counts[i];
	}
	return tallies;
}

static void describe_nics(struct reply_memory *memory, const struct daemon *daemon,
			  Wire__Totals *reply)
{
	reply->nics = reply_repeat(memory, daemon->n_nics, &wire__nic_totals__descriptor);
	for (; reply->nics && reply->n_nics < daemon->n_nics; reply->n_nics++) {
		const struct nic_counters *counters = &daemon->counters->nics[reply->n_nics];
		Wire__NicTotals *nic = reply->nics[reply->n_nics];

		nic->pool_hits = counters->pool_hits;
		nic->pool_misses = counters->pool_misses;
		nic->completed = counters->completed;
		nic->bytes = counters->bytes;
		nic->bytes_known = !daemon->backend->nic_owns_rings;
		nic->errors = tally(memory, counters->failures, FAILURE_FATAL_EVENT + 1,
				    failure_label, &nic->n_errors);
	}
}

static void describe_tenants(struct reply_memory *memory, const struct daemon *daemon,
			     Wire__Totals *reply)
{
	struct counters *counters = daemon->counters;

	reply->of_all_tenants = true;
	reply->jobs = counters->jobs_started;
	reply->clients_dropped = counters->clients_dropped;
	reply->jobs_failed = counters->jobs_failed;
	reply->faults = counters->faults;
	reply->masks = tally(memory, counters->masks, N_MASK_CAUSES, mask_label, &reply->n_masks);
	reply->ranks_ended =
		tally(memory, counters->ranks_ended, N_RANK_ENDS, end_label, &reply->n_ranks_ended);
	reply->quota_refusals = tally(memory, counters->quota_refusals, N_QUOTAS, quota_label,
				      &reply->n_quota_refusals);
	reply->reported_messages = tally(memory, counters->reported.messages, EPD_PATH_COUNT,
					 path_label, &reply->n_reported_messages);
	reply->reported_bytes = tally(memory, counters->reported.bytes, EPD_PATH_COUNT, path_label,
				      &reply->n_reported_bytes);
	reply->setup = reply_repeat(memory, N_SETUP_PHASES, &wire__histogram__descriptor);
	for (; reply->setup && reply->n_setup < N_SETUP_PHASES; reply->n_setup++)
		describe_histogram(&counters->setup[reply->n_setup], reply->setup[reply->n_setup]);
}

void totals_reply(struct client *client)
{
	Wire__Histogram loop_lag = WIRE__HISTOGRAM__INIT;
	Wire__Totals reply = WIRE__TOTALS__INIT;
	struct reply_memory memory = {0};

	describe_histogram(&client->daemon->counters->loop_lag, &loop_lag);
	reply.loop_lag = &loop_lag;
	describe_nics(&memory, client->daemon, &reply);
	if (identity_is_administrator(&client->tenant->identity))
		describe_tenants(&memory, client->daemon, &reply);
	reply_send(&memory, client, &PACKET_OF(TOTALS, totals, &reply));
}

void events_reply(struct client *client, const Wire__GetEvents *request)
{
	Wire__Events reply = WIRE__EVENTS__INIT;
	Wire__Event *events[EVENT_LOG_CAPACITY];

	reply.events = events;
	reply.n_events =
		event_log_select(client->daemon, &client->tenant->identity, request->after, events);
	client_reply(client, &PACKET_OF(EVENTS, events, &reply), NULL, 0);
}
