/* Calls that succeed. Ranks never meet between them, and reuse their memory at once. */
#include "proto/util/clock.h"
#include "tests/coll/act.h"

enum {
	WORLD = 3,
	MOST_BYTES = 60000,
	OPS = EPD_COLL_RING,
	ROWS_APART = 4, /* times a buffer's size, that an arena holds for each rank */
};

static uint64_t most_bytes(void)
{
	return case_setting("TEST_MOST_BYTES", MOST_BYTES);
}

static uint64_t rounds(void)
{
	return case_setting("TEST_ROUNDS", 2) * OPS;
}

static struct plot plot_of(uint64_t round)
{
	return plot_draw(case_setting("TEST_SEED", 0) + round, most_bytes());
}

static void play(uint64_t calls_at_once, void (*body)(struct rank *rank))
{
	uint64_t world = (uint64_t)ranks_world(WORLD);

	ranks_play(
		(struct setup){
			WORLD, .arena = calls_at_once * ROWS_APART * world * most_bytes() + MIB,
			.buffer = 2 * case_setting("TEST_BYTES", world * CRAMPED_LINK_BYTES) + MIB},
		body);
}

static struct member open_with_overlap(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));

	member_add_overlap(&member);
	return member;
}

static void play_random(struct rank *rank)
{
	struct member member = open_with_overlap(rank);

	for (uint64_t round = 0; round < rounds(); round++)
		act_play(&member, plot_of(round));
	member_close(&member);
}

CASE(random_calls)
{
	play(1, play_random);
}

/* Each way, at sizes around the longest message that goes inline and around a slot. */
static void play_edges(struct rank *rank)
{
	struct member member = open_with_overlap(rank);
	struct epd_coll_view view;
	uint64_t enclosed;

	CHECK_OK(epd_coll_view_get(member.coll, &view));
	enclosed = view.header_stride - sizeof(struct epd_coll_header);
	CHECK(most_bytes() > view.incoming_bytes / view.world);
	const uint64_t sizes[] = {0, 2, 1024, enclosed, enclosed + 2, most_bytes()};

	for (uint64_t i = 0; i < 2 * COUNT_OF(sizes) * OPS; i++)
		act_play(&member, (struct plot){EPD_COLL_ALLTOALL + i % OPS, EPD_BF16,
						sizes[i / OPS / 2] / 2, i, IN_HEAP + i / OPS % 2,
						.row_count = EPD_COLL_ALLTOALL + i % OPS ==
							     EPD_COLL_ALLTOALLV});
	member_close(&member);
}

CASE(sizes_from_nothing_to_past_the_staging)
{
	play(1, play_edges);
}

/* One rank after another lags, while the others reuse buffers, slots and signals at once. */
static void play_skewed(struct rank *rank)
{
	/* On one node, peers store this result while they stage their shares. */
	const struct plot pushed = {EPD_COLL_ALLREDUCE, EPD_FP32, 15000, 0, RECV_IN_HEAP};
	struct member member = member_open(rank, member_options(rank));

	for (uint64_t i = 0; i < 5; i++) {
		struct plot plot = {EPD_COLL_REDUCE_SCATTER, EPD_FP32, i / 2 ? 5000 : 64, i,
				    IN_HEAP + i % 2};
		struct act act = act_new(&member, i < 4 ? plot : pushed);

		for (uint64_t round = 0; round < rounds(); round++) {
			act_fill(&act, round);
			if (round % (uint64_t)rank->world == (uint64_t)rank->rank)
				clock_sleep(NS_PER_MS);
			EXPECT_OK(rank, act_call(&act) ?: epd_sync(rank->job));
			act_check(&act);
		}
	}
	member_close(&member);
}

CASE(back_to_back_reuse_with_skewed_ranks)
{
	play(2, play_skewed);
}

/* An odd number of exchanges, with calls between replays, so that no parity stays put. */
static void play_graph(struct rank *rank)
{
	struct member member = open_with_overlap(rank);
	struct act acts[OPS + 1];
	struct epd_graph *graph;

	for (uint64_t i = 0; i <= OPS; i++)
		acts[i] = act_new(&member, plot_of(i));
	CHECK_OK(epd_graph_begin(rank->job));
	for (uint64_t i = 0; i < OPS; i++)
		EXPECT_OK(rank, act_call(&acts[i]));
	CHECK_OK(epd_graph_end(rank->job, &graph));
	for (uint64_t replay = 0; replay < 4; replay++) {
		for (uint64_t i = 0; i <= OPS; i++)
			act_fill(&acts[i], replay);
		rank_meet(rank); /* a graph's first launch may wait for a GPU's running kernels */
		EXPECT_OK(rank, epd_graph_launch(graph) ?: replay % 2 ? act_call(&acts[OPS]) : 0);
		EXPECT_OK(rank, epd_sync(rank->job));
		for (uint64_t i = 0; i < OPS + replay % 2; i++)
			act_check(&acts[i]);
	}
	member_close(&member);
}

CASE(graphs_replay)
{
	play(OPS + 1, play_graph);
}

static void play_new_counts(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));
	struct plot plot = {EPD_COLL_ALLTOALLV, EPD_FP32, 3000, 1, .row_count = 1};
	struct epd_graph *graph;
	struct act act;

	member_add_probe(&member); /* which keeps the counts on the device */
	act = act_new(&member, plot);
	CHECK_OK(epd_graph_begin(rank->job));
	EXPECT_OK(rank, act_call(&act));
	CHECK_OK(epd_graph_end(rank->job, &graph));
	for (uint64_t replay = 0; replay < 3; replay++) {
		act_halve_counts(&act);
		act_fill(&act, replay);
		rank_meet(rank);
		EXPECT_OK(rank, epd_graph_launch(graph) ?: epd_sync(rank->job));
		act_check(&act);
	}
	member_close(&member);
}

CASE(a_replay_reads_the_counts_on_the_device_again)
{
	play(1, play_new_counts);
}

/* Rank 0 answers from the host. */
static void play_in_kernel(struct rank *rank)
{
	static const uint32_t threads[] = {1, 70, 128};
	struct member member = member_open(rank, member_options(rank));

	member_add_probe(&member);
	for (uint64_t round = 0; round < rounds(); round++) {
		struct plot plot = plot_draw(round / 2 * OPS + round % 2, most_bytes());
		uint32_t calls = 1 + round % 3;
		struct act act;

		arenas_reset(rank);
		plot.blocks = 1;
		act = act_new(&member, plot);
		for (uint32_t call = 0; call < calls && rank->rank == 0; call++)
			EXPECT_OK(rank, act_call(&act) ?: epd_sync(rank->job));
		if (rank->rank)
			EXPECT_OK(rank, act_call_in_kernel(
						&act, threads[(round + (uint64_t)rank->rank) % 3],
						calls));
		act_check(&act);
	}
	member_close(&member);
}

CASE(all_to_all_inside_a_kernel)
{
	play(1, play_in_kernel);
}
