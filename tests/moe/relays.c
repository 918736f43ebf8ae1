/* Buffers with `by_node`. They are run with TEST_BY_NODE, and rows with sums by node. */
#include "tests/moe/victim.h"

enum {
	SECOND_QP_TOKENS = 40,
	RECOVERED_ROUNDS = 2,
	ODD_BYTES = 1001,
};

static void check_only_rails_are_posted_to(struct rank *rank)
{
	for (int peer = 0; peer < rank->world; peer++) {
		bool is_rail = rank_node_of(rank, peer) != rank_node_of(rank, rank->rank) &&
			       rank_rail_of(rank, peer) == rank_rail_of(rank, rank->rank);
		struct epd_counters counters;

		CHECK_OK(epd_peer_counters(rank->job, peer, &counters));
		CHECK_EQUAL(counters.wqes != 0, is_rail);
	}
}

static void play_rounds(struct rank *rank)
{
	uint64_t first = case_setting("TEST_SEED", 0);

	buffer_open(rank, (struct epd_moe_options){.bytes = 4 * MIB, .ll_blocks = 3});
	for (uint64_t seed = first; seed < first + case_setting("TEST_ROUNDS", 8); seed++) {
		struct scene scene = scene_plain(rank->world, seed);

		scene.routing = seed % ROUTING_REPEATED;
		scene.load = seed % (LOAD_EMPTY + 1);
		scene.shape.token_cap = seed % 3 ? scene.shape.token_cap : SECOND_QP_TOKENS;
		calls_round(rank, scene, 0);
	}
	EXPECT_OK(rank, epd_moe_in_place_acquire(rank->moe, rank->stream) ?: epd_sync(rank->job));
	if (!case_setting("TEST_UNEQUAL", 0))
		check_only_rails_are_posted_to(rank);
	buffer_close(rank);
}

CASE(calls_by_node_are_right_and_post_only_to_rails)
{
	ranks_play((struct setup){.arena = 4 * MIB}, play_rounds);
}

/* The allocations before and after a buffer show how much of the heap it takes. */
static void measure_heap(struct rank *rank)
{
	for (int by_node = 0; by_node < 2; by_node++) {
		struct epd_moe_options options = {sizeof(options), MIB + 1, .by_node = by_node,
						  .in_place_bytes = ODD_BYTES};
		char *before, *after;
		struct epd_moe *moe;
		uint64_t bytes;

		CHECK_OK(epd_moe_heap_bytes(&options, (uint32_t)rank->world, &bytes));
		CHECK_OK(epd_alloc(rank->job, MIB, (void **)&before));
		CHECK_OK(epd_moe_create(rank->job, &options, &moe));
		CHECK_OK(epd_alloc(rank->job, 1, (void **)&after));
		CHECK_EQUAL((uint64_t)(after - before) - MIB, bytes);
		CHECK_OK(epd_moe_destroy(moe) ?: epd_free(rank->job, before) ?: epd_free(rank->job, after));
	}
}

CASE(a_buffer_takes_the_heap_that_its_options_ask_for)
{
	ranks_play((struct setup){.buffer = 4 * MIB}, measure_heap);
}

static void take_refusal(struct rank *rank)
{
	if (rank->rank != victim())
		rank_take_blame(rank, EPD_ERR_MISMATCH, victim());
	EXPECT_OK(rank, epd_sync(rank->job));
}

static void refuse_calls(struct rank *rank)
{
	struct epd_moe_options options = {sizeof(options), MIB, .shrink = true, .by_node = true};
	bool refuses = rank->rank == victim();
	struct epd_moe *unmade;
	struct calls calls;
	uint64_t ticket;

	CHECK_FAILS(epd_moe_create(rank->job, &options, &unmade), EPD_ERR_INVALID,
		    "excludes shrink");
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	calls = calls_new(rank, scene_plain(rank->world, 1));
	CHECK_FAILS(ll_dispatch(&calls.ll, refuses ? &ticket : NULL), refuses ? EPD_ERR_INVALID : 0,
		    refuses ? "with a ticket" : "");
	take_refusal(rank);

	calls = calls_new(rank, scene_plain(rank->world, 1));
	calls_lead_up_to(&calls, LL_COMBINE);
	calls.ll.combine.sums = EPD_MOE_SUMS_BY_RANK;
	CHECK_FAILS(ll_combine(&calls.ll, NULL), EPD_ERR_INVALID, "only with EPD_MOE_SUMS_BY_NODE");
	calls.ht.plan.rank_prefix = refuses ? calls.ht.plan.plan : NULL;
	CHECK_FAILS(ht_plan(&calls.ht), refuses ? EPD_ERR_INVALID : 0,
		    refuses ? "source_ends" : "");
	take_refusal(rank);
	calls_round(rank, scene_plain(rank->world, 2), 0);
	buffer_close(rank);
}

CASE(what_cannot_go_by_node_is_refused)
{
	ranks_play((struct setup){.goes_on = true}, refuse_calls);
}

/* The victim's node then has no sums to send, so its other ranks refuse the call too. */
static void refuse_a_combine(struct rank *rank)
{
	bool refuses = rank->rank == victim();
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	calls = calls_new(rank, scene_plain(rank->world, 1));
	calls_lead_up_to(&calls, LL_COMBINE);
	ll_answer(&calls.ll);
	calls.ll.combine.sums = refuses ? EPD_MOE_SUMS_BY_RANK : EPD_MOE_SUMS_BY_NODE;
	CHECK_FAILS(ll_combine(&calls.ll, NULL), refuses ? EPD_ERR_INVALID : 0,
		    refuses ? "only with EPD_MOE_SUMS_BY_NODE" : "");
	take_refusal(rank);
	calls_round(rank, scene_plain(rank->world, 2), 0);
	buffer_close(rank);
}

CASE(a_rank_that_refuses_a_combine_is_named_on_other_nodes)
{
	ranks_play((struct setup){.goes_on = true}, refuse_a_combine);
}

/* All make three calls that fail, the victim only after the others, and then start afresh. */
static void recover_at(struct rank *rank, enum call call)
{
	bool late = rank->rank == victim();
	struct calls calls = begin_with_short_deadline(rank, call);

	if (late)
		rank_meet(rank);
	for (int i = 0; i < 3; i++)
		EXPECT_OK(rank, calls_make(&calls, i ? HT_PLAN : call));
	CHECK(epd_sync(rank->job));
	CHECK_OK(epd_fault_clear(rank->job));
	if (!late)
		rank_meet(rank);
	rank_meet(rank);
	EXPECT_OK(rank, epd_moe_mask_clear(rank->moe, rank->stream));
	buffer_check_masks(rank, 0);
	rank_meet(rank);
	for (uint64_t round = 0; round < RECOVERED_ROUNDS; round++)
		calls_round(rank, scene_plain(rank->world, round), 0);
	buffer_close(rank);
}

CASE(calls_go_on_after_a_late_rank_once_masks_are_cleared)
{
	play_each_call(0, true, recover_at);
}
