/* Creating and ending communicators, several at once, and what their options do. */
#include <pthread.h>
#include <stdlib.h>

#include "tests/coll/act.h"
#include "tests/support/ranks.h"

enum {
	WORLD = 2,
	JOBS = 2,
	ROUNDS = 12,
	MOST_BYTES = 30000,
	LONG = 30000,
};

static void play_options(struct rank *rank)
{
	struct epd_coll_options options = {sizeof(options), .bytes = 1000};
	struct epd_contexts_options alone = epd_contexts_defaults();
	struct epd_overlap *overlap;
	struct epd_coll_view view;
	struct member member = {rank};

	CHECK_FAILS(epd_coll_create(rank->job, &options, &member.coll), EPD_ERR_INVALID,
		    "bytes, not 1000");
	options = (struct epd_coll_options){sizeof(options), .blocks = 1 + (uint32_t)rank->rank};
	CHECK_FAILS(epd_coll_create(rank->job, &options, &member.coll), EPD_ERR_MISMATCH, "blocks");
	options.blocks = rank->rank ? EPD_COLL_MAX_BLOCKS + 1 : 0;
	CHECK_FAILS(epd_overlap_create(rank->job, MIB, &options, &overlap), EPD_ERR_INVALID,
		    "at most 128 blocks");
	options = (struct epd_coll_options){sizeof(options), .kernels = "/nonexistent"};
	CHECK_FAILS(epd_coll_create(rank->job, &options, &member.coll), EPD_ERR_PLATFORM,
		    "/nonexistent");
	alone.peers = &rank->rank;
	alone.n_peers = 1;
	options.kernels = NULL;
	CHECK_OK(epd_contexts_create(rank->job, &alone, &options.contexts));
	CHECK_FAILS(epd_coll_create(rank->job, &options, &member.coll), EPD_ERR_INVALID,
		    "is no peer");
	CHECK(!member.coll && !overlap);

	/* The heap has room for one at a time, so none of the above has kept any of it. */
	for (int i = 0; i < 2; i++) {
		CHECK_OK(epd_coll_create(rank->job, NULL, &member.coll));
		CHECK_FAILS(epd_coll_view_for_contract(member.coll, 0, &view), EPD_ERR_VERSION,
			    "version 0");
		act_play(&member, (struct plot){EPD_COLL_ALLREDUCE, EPD_BF16, LONG});
		member_close(&member);
	}
	CHECK_FAILS(epd_coll_alltoall(NULL, NULL, NULL), EPD_ERR_INVALID, "coll is NULL");
	CHECK_OK(epd_overlap_create(rank->job, 0, NULL, &overlap)); /* for epd_leave to free */
}

CASE(options_are_checked_on_all_ranks)
{
	ranks_play((struct setup){WORLD, .buffer = 15 * MIB + MIB / 2}, play_options);
}

/* Gives how many blocks had dealings with the next rank, and whether anything was staged. */
static uint32_t blocks_used(struct rank *rank, struct plot plot, bool *staged)
{
	struct member member = member_open(rank, member_options(rank));
	uint64_t steps[TEST_BLOCKS][WORLD], slots[CRAMPED_LINK_BYTES / 2 / sizeof(uint64_t)];
	struct epd_coll_view view;
	uint32_t used = 0;

	act_play(&member, plot);
	CHECK_OK(epd_coll_view_get(member.coll, &view));
	CHECK_OK(epd_copy(rank->job, steps, view.steps, sizeof(steps)));
	CHECK_OK(epd_copy(rank->job, slots, view.slots + (rank->rank ? 0 : sizeof(slots) / 2),
			  sizeof(slots)));
	for (int block = 0; block < TEST_BLOCKS; block++)
		used += steps[block][!rank->rank] != 0;
	*staged = !is_filled(slots, sizeof(slots), 0);
	member_close(&member);
	return used;
}

static void play_caps(struct rank *rank)
{
	static const uint32_t caps[][2] = {{0, TEST_BLOCKS}, {1, 1}, {2, 2}, {100, TEST_BLOCKS}};
	bool staged;

	for (size_t i = 0; i < 2 * COUNT_OF(caps); i++) {
		struct plot plot = {EPD_COLL_ALLTOALL, EPD_FP32,      LONG, i,
				    IN_HEAP + i % 2,   caps[i / 2][0]};

		CHECK_EQUAL(blocks_used(rank, plot, &staged), caps[i / 2][1]);
		CHECK_EQUAL(staged, plot.placement == STAGED);
	}
	/* A message that is too short for more takes only the blocks that it has work for. */
	CHECK_EQUAL(
		blocks_used(rank, (struct plot){EPD_COLL_ALLTOALL, EPD_FP32, LONG / 10}, &staged),
		1);
}

CASE(blocks_are_capped_and_the_heap_is_used_in_place)
{
	ranks_play((struct setup){WORLD}, play_caps);
}

/* A rank that is done reuses its communicator's memory at once, while the other may lag. */
static void play_destroy(struct rank *rank)
{
	for (uint64_t round = 0; round < ROUNDS; round++) {
		struct member member = member_open(rank, member_options(rank));
		size_t bytes = member_options(rank).bytes;
		char *found = zeroed(bytes, 1);
		struct epd_coll_view view;

		CHECK_OK(epd_coll_view_get(member.coll, &view));
		act_play(&member, plot_draw(round / 5 * EPD_COLL_RING + round % 5, MOST_BYTES));
		member_close(&member);
		CHECK_OK(epd_copy(rank->job, view.steps, found, bytes));
		rank_meet(rank);
		CHECK_OK(epd_copy(rank->job, found, view.steps, bytes));
		CHECK(is_filled(found, bytes, 0));
		free(found);
	}
}

CASE(no_peer_writes_after_a_destroy)
{
	ranks_play((struct setup){WORLD}, play_destroy);
}

struct tenant {
	pthread_t thread;
	struct epd_join_options options;
	int job;
};

static pthread_barrier_t all_joined, first_closed;

/* The first job ends halfway. */
static void *run_job(void *argument)
{
	const struct tenant *tenant = argument;
	struct rank rank = {tenant->options.rank, WORLD};
	struct member member;

	CHECK_OK(epd_join(&tenant->options, &rank.job));
	rank.stream = epd_stream(rank.job);
	arenas_open(&rank, MIB / 4);
	member = member_open(&rank, member_options(&rank));
	member_add_overlap(&member);
	for (int half = 0; half <= tenant->job; half++) {
		pthread_barrier_wait(half ? &first_closed : &all_joined);
		for (uint64_t round = 0; round < ROUNDS; round++)
			act_play(&member, plot_draw(round + 100ULL * (uint64_t)(tenant->job + half),
						    MOST_BYTES));
		if (!half)
			pthread_barrier_wait(&all_joined); /* freeing waits for a GPU's kernels */
	}
	CHECK_OK(epd_allgather(rank.job, NULL, NULL, 0));
	arenas_close(&rank);
	CHECK_OK(epd_leave(rank.job));
	if (!tenant->job)
		pthread_barrier_wait(&first_closed);
	return NULL;
}

static void run_both_jobs(struct epd_join_options options)
{
	static const char *const names[JOBS] = {"first", "second"};
	struct tenant tenants[JOBS];

	for (int job = 0; job < JOBS; job++) {
		options.name = names[job];
		tenants[job] = (struct tenant){.options = options, .job = job};
		CHECK(!pthread_create(&tenants[job].thread, NULL, run_job, &tenants[job]));
	}
	for (int job = 0; job < JOBS; job++)
		pthread_join(tenants[job].thread, NULL);
}

CASE(two_jobs_run_at_once_and_one_outlives_the_other)
{
	pthread_barrier_init(&all_joined, NULL, JOBS * WORLD);
	pthread_barrier_init(&first_closed, NULL, JOBS * WORLD);
	ranks_as_threads(WORLD, run_both_jobs);
}
