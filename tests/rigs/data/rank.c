#include "tests/rigs/data/rank.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "proto/util/clock.h"
#include "tests/rigs/data/array.h"
#include "tests/support/ranks.h"

#define POLL_NS (NS_PER_MS / 2)

enum {
	RESIDENT_BLOCKS = 128 /* of all ranks on one GPU */
};

static struct setup setup;
static void (*play)(struct rank *rank);
static const char *layout;
static uint64_t *barriers; /* that each rank has come to; shared between processes */

/* A join reads EPD_NODE before its first all-gather, so threads take turns up to there. */
static pthread_mutex_t environment = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool holds_environment;

static int gather_threads(void *context, const void *mine, void *all, size_t bytes)
{
	static const void *offers[MAX_WORLD];
	const struct rank *rank = context;

	if (holds_environment)
		pthread_mutex_unlock(&environment);
	holds_environment = false;
	offers[rank->rank] = mine;
	rank_meet(rank);
	for (int peer = 0; peer < rank->world; peer++)
		memmove((char *)all + (size_t)peer * bytes, offers[peer], bytes);
	rank_meet(rank);
	return 0;
}

static void choose_node(struct rank *rank, struct epd_join_options *options)
{
	if (!setup.processes) {
		pthread_mutex_lock(&environment);
		holds_environment = true;
		options->allgather = gather_threads;
		options->allgather_context = rank;
	}
	CHECK(!setenv("EPD_NODE", (char[]){layout[rank->rank], '\0'}, true));
}

static void rank_main(struct epd_join_options options)
{
	struct epd_contexts_options contexts = epd_contexts_defaults();
	struct rank rank = {.rank = options.rank, .world = options.world};

	contexts.depth = (uint32_t)case_setting("TEST_DEPTH", contexts.depth);
	contexts.no_atomics = true;
	contexts.peers = case_setting("TEST_BY_NODE", 0) ? &rank.rank : NULL;
	options.contexts = &contexts;
	options.heap_size = setup.arena + setup.buffer + MIB;
	options.timeout_ns = setup.timeout_ns;
	options.on_fault = setup.goes_on || case_setting("TEST_GOES_ON", 0) ? EPD_ON_FAULT_CONTINUE
									    : EPD_ON_FAULT_STOP;
	options.memory = case_setting("TEST_HOST_HEAP", 0) ? EPD_MEMORY_HOST : options.memory;
	if (layout)
		choose_node(&rank, &options);
	CHECK_OK(epd_join(&options, &rank.job));
	rank.stream = epd_stream(rank.job);
	arenas_open(&rank, setup.arena);
	play(&rank);
	if (rank_on_gpu(&rank))
		rank_meet(&rank);
	rank_retire(&rank);
	arenas_close(&rank);
	CHECK_OK(epd_leave(rank.job));
}

int ranks_world(int otherwise)
{
	const char *letters = getenv("TEST_LAYOUT");

	return (int)(letters ? strlen(letters) : case_setting("TEST_WORLD", (uint64_t)otherwise));
}

void ranks_play(struct setup wanted, void (*body)(struct rank *rank))
{
	size_t bytes = MAX_WORLD * sizeof(*barriers);

	layout = getenv("TEST_LAYOUT");
	play = body;
	setup = wanted;
	setup.world = ranks_world(setup.world);
	setup.processes = case_setting("TEST_PROCESSES", setup.processes);
	setup.arena = setup.arena ?: MIB;
	setup.buffer = setup.buffer ?: 8 * MIB;
	barriers = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(barriers != MAP_FAILED && setup.world <= MAX_WORLD);
	(setup.processes ? ranks_as_processes : ranks_as_threads)(setup.world, rank_main);
	munmap(barriers, bytes);
}

void rank_fail(const struct rank *rank, const char *file, int line, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	case_fail(file, line, "rank %d of %d, %s: %s", rank->rank, rank->world, rank->doing, text);
}

void rank_meet(const struct rank *rank)
{
	uint64_t barrier = __atomic_add_fetch(&barriers[rank->rank], 1, __ATOMIC_RELEASE);

	for (int peer = 0; peer < rank->world; peer++)
		while (__atomic_load_n(&barriers[peer], __ATOMIC_ACQUIRE) < barrier)
			clock_sleep(POLL_NS);
}

void rank_retire(const struct rank *rank)
{
	__atomic_store_n(&barriers[rank->rank], UINT32_MAX, __ATOMIC_RELEASE);
}

void rank_die(const struct rank *rank)
{
	CHECK(setup.processes);
	rank_retire(rank);
	raise(SIGKILL);
	abort();
}

void rank_await_end(const struct rank *rank, int peer)
{
	enum epd_rank_state state = EPD_RANK_ALIVE;

	while (state == EPD_RANK_ALIVE) {
		clock_sleep(POLL_NS);
		CHECK_OK(epd_peer_state(rank->job, peer, &state));
	}
}

bool rank_on_gpu(const struct rank *rank)
{
	return strcmp(epd_platform(rank->job), "cpu") != 0;
}

int rank_node_of(const struct rank *rank, int peer)
{
	int daemons = (int)case_setting("TEST_NODES", 1), node = 0;

	if (strcmp(epd_peer_path(rank->job, rank->rank), "store") != 0)
		return peer;
	if (!layout)
		return peer % daemons;
	for (const char *at = layout; *at != layout[peer]; at++)
		node += strchr(layout, *at) == at;
	return node;
}

int rank_rail_of(const struct rank *rank, int peer)
{
	int rail = 0;

	for (int other = 0; other < peer; other++)
		rail += rank_node_of(rank, other) == rank_node_of(rank, peer);
	return rail;
}

int rank_nodes(const struct rank *rank)
{
	int last = 0;

	for (int peer = 0; peer < rank->world; peer++)
		last = MAX(last, rank_node_of(rank, peer));
	return last + 1;
}

uint32_t rank_blocks(const struct rank *rank, uint32_t wanted)
{
	bool shared = rank_on_gpu(rank) && !setup.processes;
	uint32_t resident = MIN(epd_multiprocessors(rank->job), RESIDENT_BLOCKS);

	return shared ? MIN(wanted, resident / (uint32_t)rank->world) : wanted;
}

struct epd_record rank_take_fault(struct rank *rank, int status, const char *words)
{
	struct epd_record record;
	int found = epd_sync(rank->job);

	EXPECT(rank, found == status && strstr(epd_last_error(), words),
	       "the fault is '%s' (%s), not '%s' (%s)", epd_strerror(found),
	       found ? epd_last_error() : "", epd_strerror(status), words);
	CHECK_EQUAL(epd_fault_get(rank->job, &record), status);
	CHECK_OK(epd_fault_clear(rank->job));
	return record;
}

struct epd_record rank_take_blame(struct rank *rank, int status, int peer)
{
	struct epd_record record;
	char words[32];

	snprintf(words, sizeof(words), "rank %d", peer);
	record = rank_take_fault(rank, status, words);
	CHECK_EQUAL(record.peer, peer);
	return record;
}
