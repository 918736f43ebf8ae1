#include "daemon/server/listing.h"

#include <stdlib.h>

#include "daemon/job/rank.h"
#include "daemon/job/rendezvous.h"
#include "daemon/job/sampler.h"
#include "daemon/server/arrivals.h"
#include "daemon/server/sibling.h"
#include "proto/describe/describe.h"
#include "proto/queue_order.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

#define REPORT_TIMEOUT_NS (500 * NS_PER_MS)

enum {
	REPORT_POLL_MS = 1,
	/* For one tenant. Past it, reports are left out, since their size is quadratic in ranks. */
	MAX_PEER_LINES = 1 << 18,
};

struct listing {
	struct client *client;
	Wire__List request;
	uint64_t asked_ns; /* also the request's sequence number on the status pages */
	uv_timer_t timer;
	struct waiter waiter;
	struct reply_memory memory;
};

/* One rank's queues, on their way into the reply. */
struct queue_lines {
	struct listing *listing;
	Wire__RankInfo *info;
	uint64_t now;
	struct unrung_queue unrung[REPORT_UNRUNG_QUEUES];
	size_t n_unrung;
};

static const struct unrung_queue *find_unrung(const struct queue_lines *lines,
					      const struct queue_set *set, uint32_t number)
{
	uint64_t name = unrung_queue_name(set->domain->nic->number, set->group.queues[number].qpn);

	for (size_t i = 0; i < lines->n_unrung; i++)
		if (lines->unrung[i].queue == name)
			return &lines->unrung[i];
	return NULL;
}

static Wire__Unrung *describe_unrung(struct reply_memory *memory, const struct unrung_queue *unrung,
				     uint64_t first_index)
{
	Wire__Unrung *message = reply_alloc(memory, 1, sizeof(*message));

	if (!message)
		return NULL;
	wire__unrung__init(message);
	message->reserved = unrung->reserved - first_index;
	message->published = unrung->ready - first_index;
	message->failure = (int32_t)unrung->failure;
	return message;
}

static void describe_queue(struct queue_lines *lines, const struct queue_set *set, uint32_t id,
			   uint32_t number)
{
	const struct unrung_queue *unrung = find_unrung(lines, set, number);
	const struct queue_progress *progress = &set->samples[number].progress;
	const struct queue *queue = &set->group.queues[number];
	struct reply_memory *memory = &lines->listing->memory;
	struct nic *nic = set->domain->nic;
	Wire__QueueInfo *line;

	if (lines->listing->request.skip_settled && progress->posted == progress->completed &&
	    !progress->syndrome && !queue->fatal_event && !unrung)
		return;
	line = reply_alloc(memory, 1, sizeof(*line));
	if (!line)
		return;
	wire__queue_info__init(line);
	lines->info->queues[lines->info->n_queues++] = line;
	line->set = id;
	line->context = number / set->n_peers;
	line->peer = queue->peer;
	line->nic = nic->name;
	line->qpn = queue->qpn;
	line->depth = queue->depth;
	line->path = set->path;
	line->connected = set->connected;
	line->first_index = set->first_index;
	line->posted = progress->posted;
	line->completed = progress->completed;
	line->bytes = progress->bytes;
	line->bytes_known = !nic->backend->nic_owns_rings;
	line->errors = progress->errors;
	line->syndrome = progress->syndrome;
	line->fatal_event = (char *)(queue->fatal_event ?: "");
	line->idle_ns = set->connected ? lines->now - set->samples[number].progress_ns : 0;
	line->unrung = unrung ? describe_unrung(memory, unrung, set->first_index) : NULL;
}

/* Queues are listed by context and then by peer, which is not the order of their numbers. */
static uint32_t number_of_line(const struct queue_set *set, uint32_t line)
{
	if (set->has_loopback && line == set->group.count - 1)
		return line;
	return (uint32_t)queue_number(line / set->n_peers, line % set->n_peers, set->n_peers);
}

static void describe_set(struct queue_lines *lines, const struct queue_set *set, uint32_t id)
{
	Wire__RankInfo *info = lines->info;

	for (uint32_t line = 0; line < set->group.count; line++) {
		uint32_t n = number_of_line(set, line);
		const struct queue_sample *sample = &set->samples[n];

		info->posted += sample->progress.posted;
		info->completed += sample->progress.completed;
		info->errors += sample->progress.errors;
		if (set->connected && lines->now - sample->progress_ns < info->idle_ns)
			info->idle_ns = lines->now - sample->progress_ns;
		if (info->queues)
			describe_queue(lines, set, id, n);
	}
}

static void describe_nics(struct listing *listing, const struct rank *rank, Wire__RankInfo *info)
{
	struct queue_lines lines = {listing, info, clock_now()};

	info->nics = reply_alloc(&listing->memory, EPD_MAX_NICS, sizeof(char *));
	for (int n = 0; n < EPD_MAX_NICS && info->nics; n++) {
		const struct rank_nic *rank_nic = rank->nics[n];

		if (rank_nic)
			info->nics[info->n_nics++] = rank_nic->nic->name;
		for (int id = 0; rank_nic && id < EPD_MAX_SETS; id++)
			info->queue_count +=
				rank_nic->sets[id] ? rank_nic->sets[id]->group.count : 0;
	}
	if (listing->request.queues)
		info->queues = reply_alloc(&listing->memory, info->queue_count, sizeof(void *));
	if (info->report_fresh)
		lines.n_unrung = rank_report_unrung(&rank->base, lines.unrung);
	info->idle_ns = lines.now - rank->base.job->started_ns;
	for (int n = 0; n < EPD_MAX_NICS; n++)
		for (uint32_t id = 0; rank->nics[n] && id < EPD_MAX_SETS; id++)
			if (rank->nics[n]->sets[id])
				describe_set(&lines, rank->nics[n]->sets[id], id);
}

static bool report_is_fresh(const struct listing *listing, const struct rank *rank)
{
	const struct epd_report_page *page = rank->base.report_page.address;

	return shared_load(&page->report_given) >= listing->asked_ns;
}

static void describe_report(struct listing *listing, struct rank *rank, Wire__RankInfo *info)
{
	struct epd_report_page *page = rank->base.report_page.address;

	info->peers =
		reply_repeat(&listing->memory, rank->base.job->world, &wire__peer_info__descriptor);
	if (!info->peers)
		return;
	info->report_fresh = report_is_fresh(listing, rank);
	for (uint32_t peer = 0; peer < rank->base.job->world; peer++) {
		const struct epd_peer_report *report = &EPD_REPORT_PEERS(page)[peer];
		Wire__PeerInfo *line = info->peers[info->n_peers++];

		line->rank = peer;
		line->path = (uint32_t)shared_load(&report->path);
		line->messages = shared_load(&report->messages);
		line->bytes = shared_load(&report->bytes);
	}
	rank_report_count(&rank->report, &rank->base);
}

/*
 * The engines are paused, since a running one may have written a CQE that it has not counted yet.
 */
static void sample_with_engines_paused(struct rank *rank)
{
	for (int n = 0; n < EPD_MAX_NICS; n++)
		if (rank->nics[n])
			engine_pause(rank->nics[n]->nic->engine);
	sample_rank(rank);
	for (int n = 0; n < EPD_MAX_NICS; n++)
		if (rank->nics[n])
			engine_resume(rank->nics[n]->nic->engine);
}

static void describe_rank(struct listing *listing, struct rank *rank, Wire__RankInfo *info)
{
	info->rank = rank->base.number;
	info->pid = (uint32_t)rank->base.client->pid;
	info->platform = rank->platform;
	info->heap_kind = rank->heap.kind;
	info->heap_bytes = rank->heap.length;
	info->gpu = rank->gpu;
	info->notes = rank->notes;
	info->n_notes = rank->n_notes;
	info->setup_ns = rank->setup_ns;
	info->n_setup_ns = N_SETUP_PHASES;
	info->warm = rank->is_warm;
	rank->base.tenant->peer_lines += rank->base.job->world;
	if (listing->request.reports && rank->base.tenant->peer_lines <= MAX_PEER_LINES)
		describe_report(listing, rank, info);
	sample_with_engines_paused(rank);
	incidents_describe_rank(&rank->incidents, &rank->base, &listing->memory, info);
	rank_report_describe_waits(&rank->report, &rank->base, &listing->memory, info);
	describe_nics(listing, rank, info);
}

static void describe_job(struct listing *listing, struct job *job, Wire__JobInfo *info)
{
	info->id = job->id;
	info->name = job->name;
	info->uid = job->uid;
	info->world = job->world;
	info->key = job_key(job);
	info->age_ns = clock_now() - job->started_ns;
	info->first_dead = (uint32_t)job->first_dead;
	if (job->changes)
		info->rank_states = (ProtobufCBinaryData){job->world, job->rank_states};
	info->ranks = reply_repeat(&listing->memory, job->present, &wire__rank_info__descriptor);
	for (uint32_t number = 0; info->ranks && number < job->world; number++)
		if (job->ranks[number])
			describe_rank(listing, rank_of(job->ranks[number]),
				      info->ranks[info->n_ranks++]);
	incidents_describe_job(job, &listing->memory, info);
}

static bool is_listed(const struct listing *listing, const struct job *job)
{
	return (!listing->request.job || listing->request.job == job->id) &&
	       job_shows_to(job, listing->client);
}

static void listing_reply(struct listing *listing)
{
	Wire__Listing reply = WIRE__LISTING__INIT;
	Wire__Sibling self = sibling_of(listing->client->daemon->node);
	struct client *client = listing->client;
	size_t n_jobs = 0;
	struct tenant *tenant;
	struct job *job;

	LIST_FOREACH (tenant, &client->daemon->tenants, list_entry)
		tenant->peer_lines = 0;
	TAILQ_FOREACH (job, &client->daemon->jobs, list_entry)
		n_jobs++;
	reply.jobs = reply_repeat(&listing->memory, n_jobs, &wire__job_info__descriptor);
	TAILQ_FOREACH (job, &client->daemon->jobs, list_entry)
		if (reply.jobs && is_listed(listing, job)) {
			reply.jobs[reply.n_jobs]->daemon = &self;
			describe_job(listing, job, reply.jobs[reply.n_jobs++]);
		}
	rendezvous_list(client, &listing->memory, &reply);
	arrivals_list(client, &listing->memory, &reply);
	reply_send(&listing->memory, client, &PACKET_OF(LISTING, listing, &reply));
	listing_free(listing);
}

/* Asks each rank for a report, once for each listing. Returns true when all have answered. */
static bool collect_reports(const struct listing *listing)
{
	struct client *other;
	bool complete = true;

	LIST_FOREACH (other, &listing->client->daemon->clients, list_entry) {
		struct epd_status_page *page;

		if (!other->rank || !other->rank->base.job ||
		    !is_listed(listing, other->rank->base.job))
			continue;
		page = other->rank->base.status_page.address;
		if (page->report_wanted < listing->asked_ns) {
			shared_store(&page->report_wanted, listing->asked_ns);
			client_nudge(other);
		}
		complete &= report_is_fresh(listing, other->rank);
	}
	return complete;
}

static void on_admitted(void *owner);

static void on_tick(uv_timer_t *timer)
{
	struct listing *listing = timer->data;

	uv_timer_stop(timer);
	if (throttle_admit(listing->client->tenant->throttle, &listing->waiter))
		on_admitted(listing);
}

static void on_admitted(void *owner)
{
	struct listing *listing = owner;
	struct throttle *throttle = listing->client->tenant->throttle;
	uint64_t began = clock_now();

	if (!listing->request.reports || collect_reports(listing) ||
	    began - listing->asked_ns > REPORT_TIMEOUT_NS)
		listing_reply(listing);
	else
		uv_timer_start(&listing->timer, on_tick, REPORT_POLL_MS, 0);
	throttle_spend(throttle, began);
}

int listing_new(struct client *client, const Wire__List *request)
{
	struct listing *listing = malloc(sizeof(*listing));

	if (!listing)
		return fail_no_memory();
	*listing = (struct listing){.client = client,
				    .request = *request,
				    .asked_ns = clock_now(),
				    .waiter = {.resume = on_admitted, .owner = listing}};
	uv_timer_init(&client->daemon->loop, &listing->timer);
	listing->timer.data = client->listing = listing;
	uv_timer_start(&listing->timer, on_tick, 0, 0);
	return 0;
}

void listing_free(struct listing *listing)
{
	if (!listing)
		return;
	throttle_withdraw(listing->client->tenant->throttle, &listing->waiter);
	listing->client->listing = NULL;
	handle_close_and_free(&listing->timer);
}
