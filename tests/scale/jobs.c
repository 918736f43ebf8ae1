/*
 * Jobs of TEST_WORLD ranks, as threads in nodes of 8. They meet as EPD_BOOTSTRAP says, or with
 * TEST_CALLBACK=1 through an all-gather of their own. Each case prints its costs as lines of JSON.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/scale/costs.h"
#include "tests/scale/rounds.h"
#include "tests/support/case.h"
#include "tests/support/ranks.h"

enum {
	COLL_BYTES_A_RANK = 4096,
};

static pthread_barrier_t barrier;
static const void **offers;
static uint64_t gathers, largest_record, most_bytes, most_cpu_ns;

static void meet(void)
{
	pthread_barrier_wait(&barrier);
}

static void raise_to(uint64_t *most, uint64_t value)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	*most = MAX(*most, value);
	pthread_mutex_unlock(&lock);
}

static int gather(void *context, const void *mine, void *all, size_t bytes)
{
	const struct epd_join_options *options = context;

	offers[options->rank] = mine;
	meet();
	for (int rank = 0; rank < options->world; rank++)
		memcpy((char *)all + (size_t)rank * bytes, offers[rank], bytes);
	costs_add_bytes(((uint64_t)options->world + 1) * bytes);
	if (!options->rank) {
		gathers++;
		largest_record = MAX(largest_record, bytes);
	}
	meet();
	return 0;
}

/* Collective. All figures are since the start, and for the rank with the most or on average. */
static void report(const struct epd_join_options *options, const char *stage)
{
	uint64_t world = (uint64_t)options->world;

	raise_to(&most_bytes, costs_thread_bytes());
	raise_to(&most_cpu_ns, costs_thread_cpu_ns());
	meet();
	if (!options->rank)
		printf("{\"stage\": \"%s\", \"gathers\": %ju, \"largest_record\": %ju, "
		       "\"most_bytes\": %ju, \"most_host_cpu_ns\": %ju, \"cpu_ns\": %ju, "
		       "\"memory\": %ju}\n",
		       stage, (uintmax_t)gathers, (uintmax_t)largest_record, (uintmax_t)most_bytes,
		       (uintmax_t)most_cpu_ns, (uintmax_t)(costs_cpu_ns() / world),
		       (uintmax_t)(costs_peak_memory() / world));
	fflush(stdout);
	meet();
}

static struct epd_job *join(struct epd_join_options *options)
{
	struct epd_job *job;

	snprintf(thread_node, sizeof(thread_node), "%d", options->rank / NODE_RANKS);
	if (case_setting("TEST_CALLBACK", 0)) {
		options->allgather = gather;
		options->allgather_context = options;
	}
	CHECK_OK(epd_join(options, &job));
	report(options, "join");
	return job;
}

static void play(rank_fn *body)
{
	int world = (int)case_setting("TEST_WORLD", 2 * (uint64_t)NODE_RANKS);

	offers = (const void **)calloc((size_t)world, sizeof(*offers));
	CHECK(offers && !pthread_barrier_init(&barrier, NULL, (unsigned)world));
	costs_share_cores(world);
	ranks_as_threads(world, body);
	free((void *)offers);
}

static void join_all_peers(struct epd_join_options options)
{
	struct epd_contexts_options contexts = epd_contexts_defaults();

	contexts.depth = 2;
	options.contexts = &contexts;
	options.heap_size = 1;
	CHECK_OK(epd_leave(join(&options)));
}

CASE(a_join_with_qps_to_all)
{
	play(join_all_peers);
}

/* With TEST_PAUSES=1, lets the test look at the job until it sends a line. */
static void pause_for_test(const struct epd_join_options *options)
{
	if (!options->rank && case_setting("TEST_PAUSES", 0))
		CHECK(getchar() != EOF);
	meet();
}

static void report_posted(const struct epd_join_options *options, struct epd_job *job)
{
	static uint64_t most_posted;
	uint64_t bytes = 0;

	for (int peer = 0; peer < options->world; peer++) {
		struct epd_counters counters;

		CHECK_OK(epd_peer_counters(job, peer, &counters));
		bytes += counters.bytes;
	}
	raise_to(&most_posted, bytes);
	meet();
	if (!options->rank)
		printf("{\"stage\": \"wire\", \"most_bytes\": %ju}\n", (uintmax_t)most_posted);
}

static void do_rounds(struct epd_join_options options)
{
	struct epd_contexts_options contexts = epd_contexts_defaults();
	struct epd_moe_options buffer = {sizeof(buffer),
					 rounds_buffer_bytes((uint32_t)options.world),
					 .ll_blocks = 1, .by_node = true};
	struct epd_coll_options communicator = {sizeof(communicator),
						(uint64_t)options.world * COLL_BYTES_A_RANK,
						.rails_only = true};
	struct epd_coll *coll;
	struct epd_job *job;
	struct epd_moe *moe;

	contexts.depth = (uint32_t)case_setting("TEST_DEPTH", contexts.depth);
	contexts.peers = &options.rank;
	contexts.no_atomics = true;
	options.contexts = &contexts;
	CHECK_OK(epd_moe_heap_bytes(&buffer, (uint32_t)options.world, &options.heap_size));
	options.heap_size += communicator.bytes;
	job = join(&options);
	CHECK_OK(epd_moe_create(job, &buffer, &moe));
	report(&options, "buffer");
	round_low_latency(job, moe);
	round_high_throughput(job, moe);
	report(&options, "moe");
	CHECK_OK(epd_coll_create(job, &communicator, &coll));
	round_allgather(job, coll);
	report_posted(&options, job);
	report(&options, "all");
	pause_for_test(&options);
	CHECK_OK(epd_leave(job));
}

CASE(a_join_a_moe_round_and_an_allgather)
{
	play(do_rounds);
}

/* With TEST_ONLY_PORT, odd ranks reach no port but rank 0's. */
static void gather_in_meeting(struct epd_join_options options)
{
	uint64_t *all = calloc((size_t)options.world, sizeof(*all));
	struct epd_meeting *meeting;

	CHECK(all);
	thread_only_port = options.rank % 2 ? (uint16_t)case_setting("TEST_ONLY_PORT", 0) : 0;
	CHECK_OK(epd_meeting_open(&options, &meeting));
	for (uint64_t round = 1; round <= 3; round++) {
		uint64_t own = round << 32 | (uint64_t)options.rank;

		CHECK_OK(epd_meeting_allgather(meeting, &own, all, sizeof(own)));
		for (uint64_t rank = 0; rank < (uint64_t)options.world; rank++)
			CHECK_EQUAL(all[rank], round << 32 | rank);
	}
	report(&options, "meeting");
	/* Rank 1 has children in the tree. */
	if (options.rank != 1)
		CHECK_FAILS(epd_meeting_allgather(meeting, NULL, NULL, 0), EPD_ERR_PEER_DEAD,
			    "rank 1 has gone");
	epd_meeting_close(meeting);
	free(all);
}

CASE(a_meeting_whose_rank_1_goes)
{
	play(gather_in_meeting);
}
