/*
 * The engine holds its mutex while it runs, so the data path takes no lock. To pause it, another
 * thread raises `pauses_wanted`, and gets the mutex after the current queue's turn.
 *
 * A GPU cannot wake a thread. So the engine busy-polls while there has been traffic within a
 * second, and after that sleeps for DOZE_NS between passes. It blocks only while it has no queue.
 */
#include "daemon/queue/engine.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <epd/proto/wqe.h>

#include "daemon/backend/completions.h"
#include "daemon/base/log.h"
#include "daemon/base/signals.h"
#include "daemon/base/topology.h"
#include "proto/describe/describe.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

/* Longer than a GPU takes to answer a completion, so that a ping-pong meets no system call. */
#define YIELD_AFTER_NS (8 * NS_PER_US)
/* A tenant's time slice. It is checked between turns, so one long turn can exceed it. */
#define SLICE_NS (100 * NS_PER_US)
#define DOZE_AFTER_NS NS_PER_S
#define DOZE_NS (500 * NS_PER_US)

enum {
	SCAN_QUEUES = 256,  /* compared at once */
	TURNS_A_VISIT = 16, /* before the tenant's next group */
};

struct engine {
	struct nic *nic;
	pthread_t thread;
	pthread_mutex_t running;
	pthread_cond_t woken;
	uint32_t pauses_wanted;
	bool stopping;
	TAILQ_HEAD(, tenant_sched) scheds;
	struct tenant_sched *next;
	uint64_t slice_end; /* 0 until the current tenant has had a turn */
	uint64_t last_traffic;
	uint64_t last_pass_ns; /* when its latest pass ended, or it was given a queue */
};

static bool engine_interrupted(const struct engine *engine)
{
	return __atomic_load_n(&engine->pauses_wanted, __ATOMIC_RELAXED) != 0;
}

static void engine_set_last_pass(struct engine *engine, uint64_t last_pass_ns)
{
	__atomic_store_n(&engine->last_pass_ns, last_pass_ns, __ATOMIC_RELAXED);
}

/*
 * Returns the first queue from the cursor on that may have work, or `count`. memcmp skips idle
 * ranges fast, but is only a hint, since the client writes meanwhile.
 */
static uint32_t group_find_work(const struct poll_group *group)
{
	uint32_t at = group->cursor;

	while (at < group->count) {
		uint32_t scanned =
			group->count - at < SCAN_QUEUES ? group->count - at : SCAN_QUEUES;
		uint32_t end = at + scanned;

		if (!memcmp(&group->db_index[at], &group->db_seen[at], scanned * sizeof(uint64_t)))
			at = end;
		for (; at < end; at++)
			if (__atomic_load_n(&group->db_index[at], __ATOMIC_RELAXED) !=
			    group->db_seen[at])
				return at;
	}
	return at;
}

#define warn_about_queue(engine, queue, ...)                                                       \
	log_about(LOG_LEVEL_WARNING,                                                               \
		  LOG_FIELDS({"NIC", (engine)->nic->name}, {"QPN", .number = (queue)->qpn},        \
			     {"PEER", .number = (queue)->peer}),                                   \
		  __VA_ARGS__)

static void engine_serve(struct engine *engine, struct poll_group *group, uint32_t number)
{
	struct queue *queue = &group->queues[number];
	/* Acquire: pairs with the release before the doorbell, so the WQEs are visible. */
	uint64_t db_index = shared_load(&group->db_index[number]);
	uint32_t syndrome = queue->syndrome;

	if (!queue->index_broken && db_index - queue->cons_index > queue->depth) {
		warn_about_queue(engine, queue,
				 "%s: the doorbell of queue 0x%x moved by %jd, with a depth of %u",
				 engine->nic->name, queue->qpn,
				 (intmax_t)(db_index - queue->cons_index), queue->depth);
		queue_break(queue);
	}
	if (queue->index_broken || engine->nic->backend->progress(queue, db_index))
		group->db_seen[number] = db_index;
	if (queue->syndrome != syndrome)
		warn_about_queue(engine, queue, "%s: queue 0x%x to rank %u failed: %s",
				 engine->nic->name, queue->qpn, queue->peer,
				 syndrome_name(queue->syndrome));
}

/* Checked before each turn. With a single tenant it does not read the clock. */
static bool slice_is_over(struct engine *engine, const struct tenant_sched *sched)
{
	uint64_t now;

	if (sched == TAILQ_FIRST(&engine->scheds) && !TAILQ_NEXT(sched, list_entry))
		return false;
	now = clock_now();
	engine->slice_end = engine->slice_end ?: now + SLICE_NS;
	return now >= engine->slice_end;
}

/* Returns false if the tenant's visit must end. Sets `*busy` if any queue has work. */
static bool engine_visit_group(struct engine *engine, struct poll_group *group, bool *busy)
{
	for (int turns = 0; turns < TURNS_A_VISIT; turns++) {
		group->cursor = group_find_work(group);
		if (group->cursor == group->count) {
			group->cursor = 0;
			break;
		}
		*busy = true;
		if (slice_is_over(engine, group->sched)) {
			/* A group that got no turn is the first of the next visit. */
			group->sched->next = turns ? group->sched->next : group;
			return false;
		}
		engine_serve(engine, group, group->cursor++);
		if (engine_interrupted(engine))
			return false;
	}
	return true;
}

static void engine_visit_tenant(struct engine *engine, struct tenant_sched *sched, bool *busy)
{
	struct poll_group *first = sched->next, *group;

	engine->slice_end = 0;
	do {
		group = sched->next;
		sched->next = TAILQ_NEXT(group, list_entry) ?: TAILQ_FIRST(&sched->groups);
	} while (engine_visit_group(engine, group, busy) && sched->next != first);
}

/* Visits each tenant once. After a pause, the next pass goes on from where this one ended. */
static bool engine_pass(struct engine *engine)
{
	struct tenant_sched *first = engine->next;
	bool busy = false;

	do {
		struct tenant_sched *sched = engine->next;

		engine->next = TAILQ_NEXT(sched, list_entry) ?: TAILQ_FIRST(&engine->scheds);
		engine_visit_tenant(engine, sched, &busy);
	} while (engine->next != first && !engine_interrupted(engine));
	return busy;
}

static bool group_warm_one_queue(struct poll_group *group)
{
	const struct queue *queue = &group->queues[group->warmed];
	size_t slot;

	if (group->warmed == group->count)
		return false;
	group->warmed++;
	slot = (queue->cons_index & (queue->depth - 1)) * EPD_BLOCK_WORDS;
	(void)*(const volatile uint64_t *)&queue->sq[slot];
	(void)*(const volatile uint64_t *)&queue->cq[slot];
	return true;
}

/* Uses idle time to take the page faults that a new queue's first message would otherwise take. */
static void engine_warm_one_queue(struct engine *engine)
{
	struct tenant_sched *sched;
	struct poll_group *group;

	TAILQ_FOREACH (sched, &engine->scheds, list_entry)
		TAILQ_FOREACH (group, &sched->groups, list_entry)
			if (group_warm_one_queue(group))
				return;
}

static void *engine_run(void *argument)
{
	struct engine *engine = argument;
	struct engine_counters *counters = &engine->nic->counters;
	uint64_t last_work = 0, now = clock_now();

	pthread_mutex_lock(&engine->running);
	while (!engine->stopping) {
		uint64_t work = counters->wqes + counters->doorbells, began = now;
		bool busy;

		if (engine_interrupted(engine) || TAILQ_EMPTY(&engine->scheds)) {
			pthread_cond_wait(&engine->woken, &engine->running);
			now = clock_now();
			continue;
		}
		busy = engine_pass(engine);
		now = clock_now();
		engine_set_last_pass(engine, now);
		engine->last_traffic = busy ? now : engine->last_traffic;
		if (counters->wqes + counters->doorbells != work) {
			counters->busy_ns += now - began;
			last_work = now;
		} else if (now - engine->last_traffic >= DOZE_AFTER_NS) {
			struct timespec until = clock_timespec(now + DOZE_NS);

			pthread_cond_clockwait(&engine->woken, &engine->running, CLOCK_MONOTONIC,
					       &until);
			now = clock_now();
		} else if (now - last_work >= YIELD_AFTER_NS) {
			engine_warm_one_queue(engine);
			sched_yield();
			now = clock_now();
		}
	}
	pthread_mutex_unlock(&engine->running);
	return NULL;
}

int engine_new(struct nic *nic, struct engine **out)
{
	struct engine *engine = malloc(sizeof(*engine));
	cpu_set_t cpus;

	if (!engine)
		return fail_no_memory();
	*engine = (struct engine){.nic = nic,
				  .running = PTHREAD_MUTEX_INITIALIZER,
				  .woken = PTHREAD_COND_INITIALIZER};
	TAILQ_INIT(&engine->scheds);
	errno = thread_create(&engine->thread, NULL, engine_run, engine);
	if (errno) {
		free(engine);
		return fail_errno("starting the engine");
	}
	pthread_setname_np(engine->thread, "epd-engine");
	if (topology_cpus_of(nic->port.place.numa_node, &cpus))
		pthread_setaffinity_np(engine->thread, sizeof(cpus), &cpus);
	*out = engine;
	return 0;
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	engine_pause(engine);
	engine->stopping = true;
	engine_resume(engine);
	pthread_join(engine->thread, NULL);
	free(engine);
}

void engine_pause(struct engine *engine)
{
	__atomic_fetch_add(&engine->pauses_wanted, 1, __ATOMIC_RELAXED);
	pthread_mutex_lock(&engine->running);
}

void engine_resume(struct engine *engine)
{
	__atomic_fetch_sub(&engine->pauses_wanted, 1, __ATOMIC_RELAXED);
	pthread_mutex_unlock(&engine->running);
	pthread_cond_signal(&engine->woken);
}

/* New queues count as traffic, since some is sure to follow. */
void engine_add(struct engine *engine, struct tenant_sched *sched, struct poll_group *group)
{
	if (!sched->next) {
		TAILQ_INIT(&sched->groups);
		sched->next = group;
		TAILQ_INSERT_TAIL(&engine->scheds, sched, list_entry);
		engine->next = engine->next ?: sched;
	}
	group->sched = sched;
	TAILQ_INSERT_TAIL(&sched->groups, group, list_entry);
	engine->last_traffic = clock_now();
	engine_set_last_pass(engine, engine->last_traffic);
}

void engine_remove(struct engine *engine, struct poll_group *group)
{
	struct tenant_sched *sched = group->sched;
	struct tenant_sched *next_sched = TAILQ_NEXT(sched, list_entry);
	struct poll_group *next_group = TAILQ_NEXT(group, list_entry);

	TAILQ_REMOVE(&sched->groups, group, list_entry);
	if (sched->next == group)
		sched->next = next_group ?: TAILQ_FIRST(&sched->groups);
	if (sched->next)
		return;
	TAILQ_REMOVE(&engine->scheds, sched, list_entry);
	if (engine->next == sched)
		engine->next = next_sched ?: TAILQ_FIRST(&engine->scheds);
	if (!engine->next)
		engine_set_last_pass(engine, ENGINE_PARKED);
}

uint64_t engine_last_pass_ns(const struct engine *engine)
{
	return __atomic_load_n(&engine->last_pass_ns, __ATOMIC_RELAXED);
}

const char *engine_mode(const struct engine *engine)
{
	if (TAILQ_EMPTY(&engine->scheds))
		return "parked";
	return clock_now() - engine->last_traffic >= DOZE_AFTER_NS ? "dozing" : "polling";
}
