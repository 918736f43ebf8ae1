#include "daemon/job/operation.h"

#include "daemon/backend/verbs/events.h"
#include "daemon/client/deferred_close.h"
#include "daemon/job/control_qps.h"
#include "proto/util/failure.h"

/* A rank's async events are paused while a worker may create or destroy its QPs: see events.h. */
static void pause_events(struct rank *rank, bool are_paused)
{
	for (int n = 0; n < EPD_MAX_NICS; n++)
		if (rank->nics[n])
			event_watch_set_paused(rank->nics[n]->events, are_paused);
}

static int work(void *owner)
{
	struct operation *operation = owner;

	return operation->kind->work(operation);
}

static void operation_free(struct operation *operation)
{
	charge_return(&operation->charge);
	control_qps_free(operation->control_qps);
	free(operation);
}

static int operation_begin(struct operation *operation);

/* Starts the operation that waited for the last to end. Returns false if the rank is left idle. */
static bool begin_held(struct rank *rank)
{
	struct operation *operation = rank->held;
	int status;

	rank->held = NULL;
	status = rank->base.job ? operation_begin(operation) : EPD_ERR_INTERRUPTED;
	if (!status)
		return true;
	if (rank->base.client)
		client_reply_status(rank->base.client, status);
	deferred_close_packet(&operation->request, rank->base.tenant);
	operation_free(operation);
	return false;
}

static void on_done(void *owner, int status)
{
	struct operation *operation = owner;
	const struct operation_kind *kind = operation->kind;
	struct rank *rank = operation->rank;

	for (int phase = 0; phase < N_SETUP_PHASES; phase++) {
		rank->setup_ns[phase] += operation->took_ns[phase];
		if (operation->took_ns[phase])
			histogram_add(&rank->base.daemon->counters->setup[phase],
				      operation->took_ns[phase]);
	}
	if (!status && kind->publish)
		status = kind->publish(operation);
	if (status == EPD_ERR_NIC || status == EPD_ERR_NO_MEMORY)
		job_event(rank->base.job, &rank->base,
			  &(struct event_attr){"setup_failed", LOG_LEVEL_WARNING},
			  "job %ju, rank %u: %s", (uintmax_t)operation->job, rank->base.number,
			  failure_text());
	/* Before the reply, after which the tenant may ask another daemon for what it has freed. */
	if (kind->frees_memory)
		charge_return(&operation->charge);
	if (rank->base.client && !status && kind->answer)
		kind->answer(operation);
	else if (rank->base.client)
		client_reply_status(rank->base.client, status);
	deferred_close_packet(&operation->request, rank->base.tenant);
	operation_free(operation);
	pause_events(rank, false);
	if (!rank->held || !begin_held(rank))
		rank_set_idle(rank);
}

static int operation_begin(struct operation *operation)
{
	struct rank *rank = operation->rank;

	TRY(operation->kind->check(operation));
	rank->is_busy = true;
	pause_events(rank, true);
	if (rank->base.daemon->backend->never_blocks && !operation->kind->frees_memory)
		on_done(operation, work(operation));
	else
		task_start(&rank->task, rank->base.daemon, work, on_done, operation);
	return 0;
}

int operation_start(const struct operation_kind *kind, struct rank *rank, struct packet *request)
{
	struct operation *operation = malloc(sizeof(*operation));
	int status = 0;

	if (!operation)
		return fail_no_memory();
	*operation = (struct operation){kind, rank, *request, rank->base.job->id};
	if (rank->is_busy)
		rank->held = operation;
	else
		status = operation_begin(operation);
	if (status)
		operation_free(operation);
	else
		*request = (struct packet){0};
	return status;
}
