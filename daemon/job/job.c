#include "daemon/job/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/counters.h"
#include "daemon/client/ledger.h"
#include "daemon/job/cause.h"
#include "daemon/job/exchange.h"
#include "daemon/job/heartbeat.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

/* Compares in constant time, so that a secret cannot be guessed byte by byte. */
static bool same_secret(const uint8_t *one, const uint8_t *other)
{
	uint8_t difference = 0;

	for (size_t i = 0; i < JOB_SECRET_BYTES; i++)
		difference |= one[i] ^ other[i];
	return difference == 0;
}

void job_event(const struct job *job, const struct rank_base *rank, struct event_attr *attr,
	       const char *format, ...)
{
	const struct rank_base *member;
	struct daemon *daemon = NULL;
	char text[EVENT_TEXT_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (rank) {
		daemon = rank->daemon;
		attr->has_rank = true;
		attr->rank = rank->number;
		event_show_to(attr, &rank->tenant->identity);
	}
	if (job) {
		daemon = job->daemon;
		attr->job.name = job->name;
		attr->job.id = job->id;
		attr->job.key = job_key(job);
		attr->job.uid = job->uid;
		LIST_FOREACH (member, &job->members, list_entry)
			event_show_to(attr, &member->tenant->identity);
	}
	if (daemon)
		event_log_add(daemon, attr, "%s", text);
}

static void job_free(struct job *job)
{
	struct daemon *daemon = job->daemon;

	heartbeat_detach(job->control_qps);
	TAILQ_REMOVE(&daemon->jobs, job, list_entry);
	free(job->ranks);
	free(job->rank_states);
	free(job->causes);
	free(job);
	if (daemon->phase == DAEMON_DRAINING)
		daemon_drain(daemon);
}

static struct job *job_find(const struct client *client, const Wire__Join *join)
{
	struct job *job;

	TAILQ_FOREACH (job, &client->daemon->jobs, list_entry)
		if (job->uid == client->tenant->identity.uid &&
		    same_secret(job->secret, join->secret.data))
			break;
	return job;
}

static int job_new(const struct client *client, const Wire__Join *join, struct job **out)
{
	struct daemon *daemon = client->daemon;
	struct job *job = *out = malloc(sizeof(*job));

	if (!job)
		return fail_no_memory();
	*job = (struct job){.daemon = daemon,
			    .id = daemon_next_job_id(daemon),
			    .uid = client->tenant->identity.uid,
			    .started_ns = clock_now(),
			    .world = join->world,
			    .ranks = calloc(join->world, sizeof(struct rank_base *)),
			    .rank_states = calloc(join->world, sizeof(uint8_t)),
			    .causes = calloc(join->world, sizeof(uint64_t))};
	snprintf(job->name, sizeof(job->name), "%s", join->name);
	memcpy(job->secret, join->secret.data, sizeof(job->secret));
	TAILQ_INSERT_TAIL(&daemon->jobs, job, list_entry);
	if (!job->ranks || !job->rank_states || !job->causes) {
		job_free(job);
		return fail_no_memory();
	}
	daemon->counters->jobs_started++;
	job_event(job, NULL,
		  &(struct event_attr){"job_started", LOG_LEVEL_INFO,
				       .tenant = &client->tenant->identity},
		  "job %ju '%s' of uid %u starts, with %u ranks", (uintmax_t)job->id, job->name,
		  job->uid, job->world);
	return 0;
}

static void publish_state(const struct job *job, struct rank_base *member_to_update, uint32_t about)
{
	struct epd_status_page *page = member_to_update->status_page.address;

	shared_store(&page->first_cause, job->first_cause);
	shared_store(&page->first_dead, job->first_dead);
	shared_store(&EPD_STATUS_CAUSES(page, job->world)[about], job->causes[about]);
	shared_store(&EPD_STATUS_RANKS(page)[about], job->rank_states[about]);
	shared_store(&page->changes, job->changes);
}

int job_add_rank(struct rank_base *rank, const Wire__Join *join)
{
	struct job *job = job_find(rank->client, join);

	if (!job) {
		TRY(daemon_check_serving(rank->daemon));
		TRY(job_new(rank->client, join, &job));
	}
	if (job->world != join->world)
		return fail(EPD_ERR_MISMATCH,
			    "rank %u says that the job has %u ranks, but it has %u", rank->number,
			    join->world, job->world);
	if (job->ranks[rank->number] || job->rank_states[rank->number] != EPD_RANK_ALIVE)
		return fail(EPD_ERR_RANK_TAKEN, "duplicate rank: rank %u has joined before",
			    rank->number);
	rank->job = job;
	job->ranks[rank->number] = rank;
	LIST_INSERT_HEAD(&job->members, rank, list_entry);
	job->present++;
	for (uint32_t other = 0; job->changes && other < job->world; other++)
		publish_state(job, rank, other);
	return 0;
}

/* Returns false if the rank's state is final already, since nothing may change that. */
static bool job_set_state(struct job *job, uint32_t rank, enum epd_rank_state state,
			  struct cause cause)
{
	struct rank_base *member;

	if (job->rank_states[rank] != EPD_RANK_ALIVE &&
	    job->rank_states[rank] != EPD_RANK_UNREACHABLE)
		return false;
	job->rank_states[rank] = (uint8_t)state;
	job->changes++;
	job->causes[rank] = cause_encode(cause);
	if (!job->first_cause && (state_is_failure(state) || cause.rank != rank))
		job->first_cause = job->causes[rank];
	if (!job->first_dead && (state_is_failure(state) || state_is_failure(cause.state)))
		job->first_dead = (state_is_failure(cause.state) ? cause.rank : rank) + 1;
	LIST_FOREACH (member, &job->members, list_entry)
		publish_state(job, member, rank);
	return true;
}

void job_nudge_all(const struct job *job)
{
	const struct rank_base *member;

	LIST_FOREACH (member, &job->members, list_entry)
		client_nudge(member->client);
}

static const char *event_of(enum epd_rank_state state)
{
	return state == EPD_RANK_DIED ? "rank_died" : "rank_failed";
}

static const char *words_for(enum epd_rank_state state)
{
	return state == EPD_RANK_DIED ? "went without leaving" : "has stopped for a failed call";
}

void job_set_remote_state(struct job *job, uint32_t rank, enum epd_rank_state state,
			  struct cause cause)
{
	if (!job->ranks[rank] && job_set_state(job, rank, state, cause) && state_is_failure(state))
		job_event(job, NULL, &(struct event_attr){event_of(state), LOG_LEVEL_WARNING},
			  "job %ju '%s': rank %u, on another node, %s", (uintmax_t)job->id,
			  job->name, rank, words_for(state));
}

void job_announce(struct rank_base *rank, enum epd_rank_state state)
{
	struct job *job = rank->job;

	if (!job_set_state(job, rank->number, state, cause_find(rank, state)))
		return;
	job_nudge_all(job);
	heartbeat_announce(job->control_qps, rank->number);
	if (state_is_failure(state))
		job_event(job, rank, &(struct event_attr){event_of(state), LOG_LEVEL_WARNING},
			  "job %ju '%s': rank %u (pid %d) %s", (uintmax_t)job->id, job->name,
			  rank->number, rank->client->pid, words_for(state));
}

void job_remove_rank(struct rank_base *rank, enum epd_rank_state state)
{
	struct job *job = rank->job;

	job->ranks[rank->number] = NULL;
	LIST_REMOVE(rank, list_entry);
	exchange_forget(rank);
	job_announce(rank, state);
	rank->job = NULL;
	if (--job->present)
		return;
	job_event(job, NULL,
		  &(struct event_attr){"job_ended", LOG_LEVEL_INFO,
				       .tenant = &rank->tenant->identity},
		  "job %ju '%s' ends%s", (uintmax_t)job->id, job->name,
		  job_has_failed(job) ? ", and has failed" : "");
	job_free(job);
}

/* No nudge is sent: each rank reads its status page when its connection ends. */
void job_cut_off(struct job *job)
{
	for (uint32_t rank = 0; rank < job->world; rank++)
		if (job_set_state(job, rank, EPD_RANK_CUT_OFF,
				  cause_in_itself(rank, EPD_RANK_CUT_OFF)))
			heartbeat_announce(job->control_qps, rank);
}

/*
 * Marks every rank as dead, remote ones too, since only that ends waits on every path. Other nodes
 * are told only of the local ranks.
 */
void job_evict(struct job *job)
{
	struct rank_base *member;

	job->is_evicted = true;
	LIST_FOREACH (member, &job->members, list_entry)
		shared_store(&((struct epd_status_page *)member->status_page.address)->evicted, 1);
	for (uint32_t rank = 0; rank < job->world; rank++)
		if (job_set_state(job, rank, EPD_RANK_DIED, cause_in_itself(rank, EPD_RANK_DIED)))
			heartbeat_announce(job->control_qps, rank);
	LIST_FOREACH (member, &job->members, list_entry)
		client_cut_off(member->client);
}

bool job_shows_to(const struct job *job, const struct client *client)
{
	const struct rank_base *member;

	LIST_FOREACH (member, &job->members, list_entry)
		if (client_may_see(client, member->tenant))
			return true;
	return false;
}

struct job *job_seen_by(const struct client *client, uint64_t id)
{
	struct job *job;

	TAILQ_FOREACH (job, &client->daemon->jobs, list_entry)
		if (job->id == id)
			return job_shows_to(job, client) ? job : NULL;
	return NULL;
}

uint32_t job_key(const struct job *job)
{
	uint32_t key;

	memcpy(&key, job->secret, sizeof(key));
	return key;
}

bool daemon_has_jobs(const struct daemon *daemon)
{
	return !TAILQ_EMPTY(&daemon->jobs) ||
	       (daemon->is_service && !LIST_EMPTY(&daemon->predecessors));
}

void daemon_drain(struct daemon *daemon)
{
	daemon->phase = DAEMON_DRAINING;
	if (!daemon_has_jobs(daemon))
		uv_stop(&daemon->loop);
}

int daemon_check_serving(const struct daemon *daemon)
{
	if (daemon->phase == DAEMON_SERVING && daemon_is_drained(daemon))
		return fail(EPD_ERR_DENIED,
			    "this node is drained and takes no new job; use another, or have an "
			    "operator run 'epctl drain --undo'");
	if (daemon->phase == DAEMON_SERVING)
		return 0;
	return fail(EPD_ERR_NO_DAEMON,
		    "the daemon is stopping and takes no new job; join once it has restarted");
}

bool job_has_failed(const struct job *job)
{
	return job->incidents.faults ||
	       (job->changes && memchr(job->rank_states, EPD_RANK_FAILED, job->world));
}
