/* What is particular to exchanges by node. Each case takes its nodes from TEST_LAYOUT. */
#include "proto/util/clock.h"
#include "tests/coll/act.h"

enum {
	LATE = 1,
	LONG = 20000,
	SHORT = 8,
};

static struct member open_on_rails(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);

	options.rails_only = true;
	return member_open(rank, options);
}

static void play_all_but_direct_calls(struct rank *rank)
{
	struct member member = open_on_rails(rank);

	for (uint64_t seed = 0; seed < case_setting("TEST_ROUNDS", 6) * EPD_COLL_RING; seed++) {
		struct plot plot = plot_draw(seed, LONG);

		if (plot.op != EPD_COLL_ALLTOALLV && plot.op != EPD_COLL_RING)
			act_play(&member, plot);
	}
	member_close(&member);
}

CASE(rails_alone_carry_every_size)
{
	ranks_play((struct setup){.arena = 2 * MIB}, play_all_but_direct_calls);
}

static void play_direct_calls(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	struct epd_coll_view view;
	struct member member = {rank};
	struct act act;

	options.rails_only = rank->rank;
	CHECK_FAILS(epd_coll_create(rank->job, &options, &member.coll), EPD_ERR_MISMATCH,
		    "rails_only");
	member = open_on_rails(rank);
	options.rails_only = true;
	EXPECT_OK(rank, epd_overlap_create(rank->job, 0, &options, &member.overlap));
	CHECK_FAILS(epd_coll_view_get(member.coll, &view), EPD_ERR_INVALID, "without rails_only");
	act = act_new(&member, (struct plot){EPD_COLL_RING, EPD_FP32, SHORT});
	CHECK_FAILS(act_call(&act), EPD_ERR_INVALID, "a ring exchange needs");
	act = act_new(&member,
		      (struct plot){rank->rank == LATE ? EPD_COLL_ALLTOALLV : EPD_COLL_ALLGATHER,
				    EPD_FP32, SHORT, .row_count = rank->rank == LATE});
	if (rank->rank == LATE)
		CHECK_FAILS(act_call(&act), EPD_ERR_INVALID, "with counts needs");
	else
		EXPECT_OK(rank, act_call(&act));
	rank_take_fault(rank, EPD_ERR_MISMATCH,
			rank->rank == LATE ? "bad arguments" : "rank 1 refused");
	act_play(&member, (struct plot){EPD_COLL_ALLREDUCE, EPD_FP32, LONG});
	member_close(&member);
}

CASE(rails_alone_refuse_what_needs_all_peers)
{
	ranks_play((struct setup){.goes_on = true}, play_direct_calls);
}

/* On equal nodes. A short message is one put and one signal, to each other rank of the rail. */
static void play_short_calls(struct rank *rank)
{
	static const enum epd_coll_op ops[] = {EPD_COLL_ALLTOALL, EPD_COLL_ALLGATHER,
					       EPD_COLL_REDUCE_SCATTER, EPD_COLL_ALLREDUCE};
	struct member member = member_open(rank, member_options(rank));
	struct epd_counters counters;

	for (size_t i = 0; i < COUNT_OF(ops); i++)
		act_play(&member, (struct plot){ops[i], EPD_BF16, SHORT, i});
	for (int peer = 0; peer < rank->world; peer++) {
		bool is_on_rail = peer != rank->rank &&
				  rank_rail_of(rank, peer) == rank_rail_of(rank, rank->rank);

		CHECK_OK(epd_peer_counters(rank->job, peer, &counters));
		CHECK_EQUAL(counters.wqes, is_on_rail ? 2 * COUNT_OF(ops) : 0);
	}
	member_close(&member);
}

CASE(short_calls_post_once_and_only_on_the_rail)
{
	ranks_play((struct setup){0}, play_short_calls);
}

/* Its members time out first. The others have no way to see that rank, or would wait for ever. */
static void play_absence(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	struct member member;

	options.timeout_ns = rank_node_of(rank, rank->rank) == rank_node_of(rank, LATE)
				     ? TIMEOUT_AMONG_OTHERS_NS
				     : 0;
	options.rails_only = case_setting("TEST_RAILS_ONLY", 0);
	member = member_open(rank, options);
	for (int turn = 0; turn < 2; turn++) {
		for (uint64_t i = 0; i < 2 && turn == (rank->rank == LATE); i++) {
			struct act act = act_new(
				&member,
				(struct plot){EPD_COLL_ALLREDUCE, EPD_FP32,
					      i == case_setting("TEST_SEED", 0) ? SHORT : LONG});

			EXPECT_OK(rank, act_call(&act));
			rank_take_fault(rank, EPD_ERR_TIMEOUT, turn ? "has given up" : "rank 1 ");
			act_check_failed(&act);
		}
		rank_meet(rank);
	}
	member_close(&member);
}

CASE(a_late_rank_is_named_on_every_node)
{
	ranks_play((struct setup){.arena = 2 * MIB, .goes_on = true}, play_absence);
}

/*
 * Rank 0 times out in a direct call, fails one by node without hearing from anyone, and makes
 * another direct one. Its headers would then overwrite those of the first, in which the others
 * still wait.
 */
static void play_running_ahead(struct rank *rank)
{
	static bool has_finished;
	struct epd_coll_options options = member_options(rank);
	struct member member;
	struct act acts[3];

	options.timeout_ns = rank->rank ? 0 : TIMEOUT_AMONG_OTHERS_NS;
	member = member_open(rank, options);
	for (uint64_t i = 0; i < COUNT_OF(acts); i++)
		acts[i] = act_new(&member,
				  (struct plot){i % 2 ? EPD_COLL_ALLGATHER : EPD_COLL_ALLTOALL,
						EPD_FP32, SHORT, i, .blocks = 1});
	rank_meet(rank);
	while (rank->rank == LATE && !__atomic_load_n(&has_finished, __ATOMIC_RELAXED))
		clock_sleep(NS_PER_MS);
	for (size_t i = 0; i < (rank->rank ? 1 : COUNT_OF(acts)); i++)
		EXPECT_OK(rank, act_call(&acts[i]));
	if (epd_sync(rank->job)) {
		rank_take_fault(rank, EPD_ERR_TIMEOUT,
				rank->rank == LATE ? "has given up" : "rank 1 ");
		act_check_failed(&acts[0]);
	} else {
		act_check(&acts[0]);
	}
	if (!rank->rank)
		__atomic_store_n(&has_finished, true, __ATOMIC_RELAXED);
	rank_meet(rank);
	member_close(&member);
}

CASE(a_rank_that_runs_ahead_after_a_loss_spoils_no_result)
{
	ranks_play((struct setup){.goes_on = true}, play_running_ahead);
}

static void play_one_block(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));
	struct act act = act_new(&member, (struct plot){EPD_COLL_ALLTOALL, EPD_FP32, SHORT,
							.blocks = rank->rank == LATE});

	EXPECT_OK(rank, act_call(&act));
	rank_take_fault(rank, EPD_ERR_MISMATCH, "`blocks` = 1");
	act_play(&member, (struct plot){EPD_COLL_ALLTOALL, EPD_FP32, SHORT});
	member_close(&member);
}

CASE(ranks_that_take_different_routes_are_told_so)
{
	ranks_play((struct setup){.goes_on = true}, play_one_block);
}
