/* Ranks that disagree, and bad arguments. The communicator must go on working after each. */
#include <string.h>

#include "tests/coll/act.h"

enum {
	WORLD = 3,
	ODD = 1, /* the rank that differs */
	SHORT = 16,
	LONG = 12000,
};

static void go_on(struct member *member)
{
	act_play(member, (struct plot){EPD_COLL_ALLREDUCE, EPD_FP32, LONG});
	if (member->overlap)
		act_play(member, (struct plot){EPD_COLL_RING, EPD_FP32, SHORT});
	arenas_reset(member->rank);
}

/* `words` are what the other ranks must be told. */
static void disagree(struct member *member, struct plot usual, struct plot odd, const char *words)
{
	struct rank *rank = member->rank;
	struct act act = act_new(member, rank->rank == ODD ? odd : usual);

	EXPECT_OK(rank, act_call(&act));
	if (rank->rank == ODD)
		CHECK(rank_take_fault(rank, EPD_ERR_MISMATCH, "this rank").peer != ODD);
	else
		CHECK_EQUAL(rank_take_fault(rank, EPD_ERR_MISMATCH, words).peer, ODD);
	act_check_failed(&act);
	go_on(member);
}

static void play_disagreements(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));
	const struct plot reduce = {EPD_COLL_ALLREDUCE, EPD_FP32, (uint64_t)LONG * WORLD};
	const struct plot brief = {EPD_COLL_ALLTOALL, EPD_BF16, SHORT};

	member_add_overlap(&member);
	disagree(&member, reduce, brief,
		 "rank 1 is in an all-to-all while this rank is in an all-reduce");
	disagree(&member, brief, reduce,
		 "rank 1 is in an all-reduce while this rank is in an all-to-all");
	disagree(&member, brief, (struct plot){brief.op, EPD_FP16, SHORT},
		 "type is FP16 on rank 1 and BF16 on this rank");
	disagree(&member, brief, (struct plot){brief.op, brief.type, LONG},
		 "elements is 12000 on rank 1 and 16 on this rank");
	disagree(&member, reduce, (struct plot){reduce.op, reduce.type, SHORT},
		 "elements is 16 on rank 1 and 36000 on this rank");
	disagree(&member, reduce,
		 (struct plot){reduce.op, reduce.type, reduce.count, .average = true},
		 "average is 1 on rank 1 and 0 on this rank");
	disagree(&member, reduce,
		 (struct plot){reduce.op, reduce.type, reduce.count, .reduction = EPD_REDUCE_MAX},
		 "is a maximum on rank 1 and a sum on this rank");
	disagree(&member, reduce, (struct plot){reduce.op, reduce.type, reduce.count, .blocks = 2},
		 "blocks is 2 on rank 1 and 3 on this rank");
	for (enum epd_coll_op op = EPD_COLL_ALLGATHER; op <= EPD_COLL_RING;
	     op += EPD_COLL_RING - EPD_COLL_ALLGATHER)
		disagree(&member, (struct plot){op, EPD_FP8, LONG, .scale_bytes = 8},
			 (struct plot){op, EPD_FP8, LONG},
			 "scale_bytes is 0 on rank 1 and 8 on this rank");
	member_close(&member);
}

CASE(ranks_that_disagree_are_named_with_their_values)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB, .goes_on = true}, play_disagreements);
}

/* Rank ODD sends `rows` to rank 0, which expects 2 as of all others. */
static void miscount(struct member *member, int64_t rows)
{
	struct rank *rank = member->rank;
	struct array counts = array_new(rank, "counts", PLACE_PRIVATE, 3 * sizeof(int64_t[WORLD]));
	struct array send = array_new(rank, "send", PLACE_HEAP, sizeof(float[4 * WORLD]));
	struct array recv = array_new(rank, "recv", PLACE_HEAP, sizeof(float[2 * WORLD]));
	int64_t *host = counts.host, *device = counts.device;
	struct epd_coll_alltoallv_args args = {sizeof(args),
					       {send.device, 4ULL * WORLD, device, device + WORLD},
					       {recv.device, 2ULL * WORLD, device + WORLD + WORLD},
					       .counts_on_device = true};

	for (int peer = 0; peer < WORLD; peer++) {
		host[peer] = host[2 * WORLD + peer] = 2;
		host[WORLD + peer] = 4LL * peer;
	}
	host[0] = rank->rank == ODD ? rows : 2;
	array_store(rank, &counts);
	CHECK_OK(epd_coll_alltoallv(member->coll, &args, rank->stream));
}

static void play_miscounts(struct rank *rank)
{
	static const struct {
		int64_t rows;
		int statuses[2];
		const char *words[2];
	} cases[] = {
		{3,
		 {EPD_ERR_MISMATCH, EPD_ERR_MISMATCH},
		 {"expects 8 bytes, and rank 1 sends 12", "sends 12 bytes, and rank 0 expects 8"}},
		{13,
		 {EPD_ERR_MISMATCH, EPD_ERR_RANGE},
		 {"rank 1 has a bad count", "has 12 rows, and rank 0's part is 13 from row 0"}},
		{-1, {EPD_ERR_MISMATCH, EPD_ERR_RANGE}, {"rank 1 has a bad count", "part is -1"}},
	};
	struct member member = member_open(rank, member_options(rank));

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		miscount(&member, cases[i].rows);
		if (rank->rank <= ODD)
			rank_take_fault(rank, cases[i].statuses[rank->rank],
					cases[i].words[rank->rank]);
		else /* or go_on would overwrite the counts while the kernel reads them */
			CHECK_OK(epd_sync(rank->job));
		go_on(&member);
	}
	member_close(&member);
}

CASE(bad_counts_on_the_device_fail_both_ends)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, play_miscounts);
}

/* As when the counts come from an exchange that has failed. */
static void play_failed_counts(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));
	struct array counts = array_new(rank, "counts", PLACE_PRIVATE, sizeof(int64_t[WORLD]));
	struct array send = array_new(rank, "send", PLACE_HEAP, sizeof(float[SHORT]));
	struct array recv = array_new(rank, "recv", PLACE_HEAP, sizeof(float[SHORT]));
	struct epd_coll_alltoallv_args args = {sizeof(args),
					       {send.device, SHORT, counts.device},
					       {recv.device, SHORT, counts.device},
					       .counts_on_device = true};

	memset(counts.host, UINT8_MAX, counts.bytes);
	array_store(rank, &counts);
	CHECK_OK(epd_coll_alltoallv(member.coll, &args, rank->stream));
	rank_take_fault(rank, EPD_ERR_RANGE, "part is -1");
	CHECK(is_filled(array_fetch(rank, &recv), recv.bytes, UINT8_MAX));
	member_close(&member);
}

CASE(counts_that_place_no_part_fill_the_whole_buffer)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, play_failed_counts);
}

/* Spoils one thing, and gives the words for it; NULL when there are no more. */
static const char *spoil(struct act *act, int which)
{
	struct epd_coll_args *args = &act->args;

	switch (which) {
	case 0:
		args->size = 1;
		return "sizeof";
	case 1:
		memset(&args->type, POISON, sizeof(args->type));
		return "no epd_type";
	case 2:
		args->send = NULL;
		return "send is NULL";
	case 3:
		args->recv = (char *)args->recv + 1;
		return "aligned to 4 bytes";
	case 4:
		args->count = UINT64_MAX / 2;
		return "over 2^48 bytes";
	case 5:
		args->recv = (float *)args->send + 1;
		return "overlap";
	case 6:
		args->row_count = 3;
		return act->plot.op == EPD_COLL_REDUCE_SCATTER ? "must divide count"
							       : "takes no row_count";
	case 7:
		args->scale_bytes = 4;
		return act->plot.op == EPD_COLL_ALLGATHER ? "send_scales is NULL"
							  : "takes no scales";
	case 8:
		args->type = EPD_FP8;
		args->average = true;
		return act->plot.op >= EPD_COLL_REDUCE_SCATTER ? "not FP8" : "takes no average";
	case 9:
		args->scale_bytes = 4;
		args->send_scales = args->send;
		args->recv_scales = args->recv;
		return act->plot.op == EPD_COLL_ALLGATHER ? "overlap" : "takes no scales";
	case 10:
		args->reduction = EPD_REDUCE_MAX + 1;
		return act->plot.op >= EPD_COLL_REDUCE_SCATTER ? "no epd_reduction"
							       : "takes no reduction";
	case 11:
		args->type = EPD_INT32;
		args->average = true;
		return act->plot.op >= EPD_COLL_REDUCE_SCATTER ? "a sum of INT32"
							       : "takes no average";
	default:
		return NULL;
	}
}

static void end_refused(struct member *member, int status, int due, const char *words)
{
	struct rank *rank = member->rank;

	if (rank->rank == ODD)
		CHECK_FAILS(status, due, words);
	else
		CHECK_OK(status);
	rank_take_fault(rank, EPD_ERR_MISMATCH,
			rank->rank == ODD ? "bad arguments" : "rank 1 refused");
	arenas_reset(rank);
}

static void play_refusals(struct rank *rank)
{
	static const enum epd_coll_op ops[] = {EPD_COLL_ALLTOALL, EPD_COLL_ALLGATHER,
					       EPD_COLL_REDUCE_SCATTER, EPD_COLL_ALLREDUCE};
	struct member member = member_open(rank, member_options(rank));
	int64_t counts[WORLD] = {0, 0, rank->rank == ODD ? -1 : 0};
	struct epd_coll_alltoallv_args split = {
		sizeof(split), {.counts = counts}, {.counts = counts}};

	for (size_t i = 0; i < COUNT_OF(ops); i++) {
		for (int which = 0;; which++) {
			struct act good =
				act_new(&member, (struct plot){ops[i], EPD_FP32, SHORT, 0, STAGED});
			struct act bad = good;
			const char *words = spoil(&bad, which);

			if (!words)
				break;
			end_refused(&member, act_call(rank->rank == ODD ? &bad : &good),
				    EPD_ERR_INVALID, words);
		}
	}
	end_refused(&member, epd_coll_alltoallv(member.coll, &split, rank->stream), EPD_ERR_RANGE,
		    "send has 0 rows, and rank 2's part is -1");
	split.recv.counts = rank->rank == ODD ? NULL : counts;
	counts[2] = 0;
	end_refused(&member, epd_coll_alltoallv(member.coll, &split, rank->stream), EPD_ERR_INVALID,
		    "recv.counts is NULL");
	go_on(&member);
	member_close(&member);
}

CASE(a_refused_call_releases_the_others)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, play_refusals);
}

static void play_refusal_in_kernel(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));
	struct act act = act_new(&member, (struct plot){EPD_COLL_ALLTOALL, EPD_FP32, SHORT});
	int due = rank->rank == ODD ? EPD_ERR_INVALID : EPD_ERR_MISMATCH;

	member_add_probe(&member);
	if (rank->rank == ODD)
		act.args.recv = (void *)act.args.send;
	CHECK_EQUAL(act_call_in_kernel(&act, 2, 1), due);
	rank_take_fault(rank, due, rank->rank == ODD ? "buffers that overlap" : "rank 1 refused");
	go_on(&member);
	member_close(&member);
}

CASE(a_kernels_refused_call_releases_the_others)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, play_refusal_in_kernel);
}
