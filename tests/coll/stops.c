/* A failed collective stops its stream, but one inside a kernel gives that kernel its status. */
#include "proto/util/clock.h"
#include "tests/coll/act.h"
#include "tests/rigs/data/stop.h"

enum {
	WORLD = 2,
	VICTIM = 1,
	LONG = 40000,
};

static enum epd_coll_op op;

static int make(void *act)
{
	return act_call(act);
}

static int make_two(void *act)
{
	return act_call(act) ?: act_call(act);
}

static void play_stop(struct rank *rank)
{
	enum stop_cause cause = case_setting("TEST_CAUSE", STOP_DIES);
	struct epd_coll_options options = member_options(rank);
	bool is_victim = rank->rank == VICTIM;
	struct plot plot = {op, EPD_FP32, op % 2 ? LONG : 4,
			    op, IN_HEAP,  .row_count = op == EPD_COLL_ALLTOALLV};
	struct member member;
	struct act act;

	if (cause == STOP_IS_LATE && !is_victim)
		options.timeout_ns = 50 * NS_PER_MS;
	if (cause == STOP_DIFFERS && is_victim)
		plot.type = EPD_BF16;
	stop_prepare(rank);
	member = member_open(rank, options);
	CHECK_OK(epd_overlap_create(rank->job, 0, &options, &member.overlap));
	act = act_new(&member, plot);
	rank_meet(rank);
	if (cause == STOP_DIES && is_victim)
		rank_die(rank);
	if (cause == STOP_DIES) {
		rank_await_end(rank, VICTIM);
		stop_expect(rank, make, &act, EPD_ERR_PEER_DEAD, "rank 1");
	}
	if (cause == STOP_DIFFERS)
		stop_expect(rank, make, &act, EPD_ERR_MISMATCH, "type");
	if (!is_victim)
		stop_expect(rank, make, &act, EPD_ERR_TIMEOUT, "rank 1 has not done");
	/* What the other had sent may complete one call. */
	rank_meet(rank);
	stop_expect(rank, make_two, &act, EPD_ERR_TIMEOUT, "has given up waiting for it");
}

CASE(a_failed_call_stops_its_stream)
{
	for (op = EPD_COLL_ALLTOALL; op <= EPD_COLL_RING; op++)
		if (case_setting("TEST_CALLS", UINT8_MAX) & BIT(op - EPD_COLL_ALLTOALL))
			ranks_play((struct setup){WORLD, true, 2 * MIB}, play_stop);
}

/*
 * Rank 0 times out on the late rank, and so reduces no shard. The last rank hears from both in
 * time, and would find all steps of one pass taken.
 */
static void play_impatience(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	struct member member;
	struct act act;

	options.timeout_ns = rank->rank ? 0 : TIMEOUT_AMONG_OTHERS_NS;
	stop_prepare(rank);
	member = member_open(rank, options);
	act = act_new(&member, (struct plot){EPD_COLL_ALLREDUCE, EPD_FP32, LONG, 0, IN_HEAP});
	rank_meet(rank);
	if (rank->rank == VICTIM)
		rank_await_end(rank, 0);
	stop_expect(rank, make, &act, EPD_ERR_TIMEOUT,
		    rank->rank == VICTIM ? "has given up waiting for it" : "rank 1 ");
}

CASE(a_shard_that_was_not_reduced_stops_every_rank)
{
	ranks_play((struct setup){WORLD + 1, true, 2 * MIB}, play_impatience);
}

static void play_in_kernel(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));
	struct plot plot = {EPD_COLL_ALLTOALL, EPD_FP32, 4 + rank->rank};
	struct act act = act_new(&member, plot);

	member_add_probe(&member);
	CHECK_EQUAL(act_call_in_kernel(&act, 2, 1), EPD_ERR_MISMATCH);
	CHECK_FAILS(epd_coll_fault_get(member.coll, NULL), EPD_ERR_MISMATCH, "count");
	CHECK_OK(epd_coll_fault_clear(member.coll));
	plot.count = 4;
	act_play(&member, plot);
	member_close(&member);
}

CASE(a_call_inside_a_kernel_stops_nothing)
{
	ranks_play((struct setup){WORLD}, play_in_kernel);
}

/* Such a call stops no stream, so the program still holds its buffers when the late rank comes. */
static void play_late_to_a_kernel(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	struct member member;
	struct act act;

	options.timeout_ns = rank->rank == VICTIM ? 0 : 50 * NS_PER_MS;
	member = member_open(rank, options);
	member_add_probe(&member);
	act = act_new(&member, (struct plot){EPD_COLL_ALLTOALL, EPD_FP32, LONG, 0, IN_HEAP});
	for (int turn = 0; turn < WORLD; turn++) {
		if (turn == rank->rank) {
			CHECK_EQUAL(act_call_in_kernel(&act, 1, 1), EPD_ERR_TIMEOUT);
			array_poison(rank, &act.recv);
		}
		rank_meet(rank);
	}
	CHECK(is_filled(array_fetch(rank, &act.recv), act.recv.bytes, POISON));
	member_close(&member);
}

CASE(a_late_rank_writes_nothing_after_a_call_inside_a_kernel)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB}, play_late_to_a_kernel);
}
