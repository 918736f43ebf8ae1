/* One rank of three gives high throughput's options wrongly. None waits, and the buffer goes on. */
#include <stdio.h>
#include <string.h>

#include "tests/moe/bad_input.h"
#include "tests/rigs/data/random.h"

#define PLAIN EPD_MOE_PLAIN
#define GROUPED EPD_MOE_GROUPED
#define DEFAULT EPD_MOE_DEFAULT_ROWS

struct wrong {
	enum epd_moe_rows layout;
	struct change change;
};

static const struct wrong refused[] = {
	{GROUPED, {HT_PLAN, SET(ht.plan.layout, EPD_MOE_PADDED), "only low latency"}},
	{GROUPED, {HT_PLAN, SET(ht.plan.topk, 0), "topk is 0"}},
	{GROUPED, {HT_PLAN, SET(ht.plan.topk_idx, 0), "topk_idx is NULL"}},
	{GROUPED, {HT_PLAN, SET(ht.plan.expert_ends, 2), "expert_ends is at"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.layout, 4), "no epd_moe_rows"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.format, EPD_MOE_MXFP8), "a cast"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.format, EPD_MOE_BITS4), "a multiple of 16"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.scale_width, 3), "scale_width is 3"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.out_scale_strides[0], 2), "overwrite each other"}},
	{PLAIN,
	 {HT_DISPATCH, SET(ht.dispatch.out_scale_strides[1], 1ULL << 62), "the most",
	  EPD_ERR_LIMIT}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.shape.token_cap, 11), "token_cap of 11"}},
	{PLAIN,
	 {HT_DISPATCH, SET(ht.dispatch.zero_padding, true), "needs the layout EPD_MOE_GROUPED"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.has_weights, false), "needs has_weights"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.out_weights, 0), "out_weights is NULL"}},
	{PLAIN, {HT_DISPATCH, ADD(ht.dispatch.token_rows, 2), "token_rows is at"}},
	{DEFAULT, {HT_DISPATCH, SET(ht.dispatch.has_weights, true), "has_weights is set"}},
	{GROUPED, {HT_DISPATCH, SET(ht.dispatch.global_indices, true), "global_indices is set"}},
	{GROUPED, {HT_DISPATCH, SET(ht.dispatch.out_idx, 8), "out_idx is set"}},
	{GROUPED, {HT_COMBINE, SET(ht.combine.sums, 4), "no epd_moe_sums"}},
	{GROUPED, {HT_COMBINE, SET(ht.combine.type, 3), "no epd_moe_type"}},
	{GROUPED, {HT_COMBINE, SET(ht.combine.topk, 0), "topk is 0"}},
	{GROUPED, {HT_COMBINE, SET(ht.combine.token_rows, 0), "token_rows is NULL"}},
	{PLAIN, {HT_COMBINE, SET(ht.combine.sums, EPD_MOE_DEFAULT_SUMS), "other `sums`"}},
};

/* Each is right by itself, and fits the arrays. */
static const struct wrong differing[] = {
	{GROUPED, {HT_PLAN, SET(ht.plan.layout, PLAIN), "the layout is "}},
	{DEFAULT, {HT_DISPATCH, SET(ht.dispatch.scale_width, 2), "the scales' width is "}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.format, EPD_MOE_BITS8), "values of 8 bits"}},
	{PLAIN, {HT_DISPATCH, SET(ht.dispatch.shape.token_cap, 13), "the token cap is "}},
	{GROUPED, {HT_DISPATCH, SET(ht.dispatch.layout, PLAIN), "the layout is "}},
	{GROUPED, {HT_COMBINE, SET(ht.combine.layout, PLAIN), "the layout is "}},
	{GROUPED, {HT_COMBINE, SET(ht.combine.sums, EPD_MOE_SUMS_BY_NODE), "by node"}},
	{DEFAULT, {HT_COMBINE, SET(ht.combine.type, EPD_MOE_TYPE_FP16), "FP16"}},
};

/* Only kernels can find these. A dispatch with too little room spoils no other rank's outputs. */
static const struct wrong faulty[] = {
	{GROUPED, {HT_DISPATCH, ADD(ht.dispatch.rows, -6), "and `rows` is only", EPD_ERR_RANGE}},
	{GROUPED,
	 {HT_DISPATCH, SET(ht.dispatch.received, 3), "and `received` is only 3", EPD_ERR_RANGE}},
	{PLAIN,
	 {HT_DISPATCH, SET(ht.dispatch.received, 0), "and `received` is only 0", EPD_ERR_RANGE}},
	{GROUPED, {HT_COMBINE, ADD(ht.combine.rows, -6), "and `rows` is only", EPD_ERR_RANGE}},
	{GROUPED,
	 {HT_COMBINE, SET(ht.combine.received, 3), "and `received` is only 3", EPD_ERR_RANGE}},
	{PLAIN,
	 {HT_COMBINE, SET(ht.combine.layout, GROUPED), "not made for this shape", EPD_ERR_INVALID}},
	{GROUPED,
	 {HT_COMBINE, SET(ht.combine.topk, 2), "not made for this shape", EPD_ERR_INVALID}},
};

/* Ends all arrays' life, and makes the calls before `call`. The rows have 2 scales. */
static struct calls lead_up_as(struct rank *rank, enum epd_moe_rows layout, enum call call,
			       uint64_t seed)
{
	struct scene scene = scene_plain(rank->world, seed);
	struct calls calls = {.ll.rank = rank};

	arenas_reset(rank);
	scene.placing = PLACING_PRIVATE;
	scene.format = EPD_MOE_FP8;
	calls.ht = ht_new_as(
		rank, scene,
		ht_form_of(&scene, layout,
			   layout == DEFAULT ? EPD_MOE_DEFAULT_SUMS : EPD_MOE_SUMS_BY_RANK),
		0);
	calls_lead_up_to(&calls, call);
	return calls;
}

static void check_failed(struct ht *ht, enum call call)
{
	(call == HT_PLAN       ? ht_check_failed_plan
	 : call == HT_DISPATCH ? ht_check_failed_dispatch
			       : ht_check_failed_combine)(ht);
}

static void go_on(struct calls *calls)
{
	ht_check_guards(&calls->ht);
	ht_load(&calls->ht);
	calls_go_on_from(calls, HT_PLAN, 0);
}

static void refuse_each(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (size_t i = 0; i < COUNT_OF(refused); i++) {
		const struct change *change = &refused[i].change;
		struct calls calls = lead_up_as(rank, refused[i].layout, change->call, i);

		if (make_refused_call(rank, change, calls))
			check_failed(&calls.ht, change->call);
		go_on(&calls);
	}
	buffer_close(rank);
}

CASE(bad_options_of_high_throughput_are_refused)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB, .goes_on = true}, refuse_each);
}

static void differ_in_each(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (size_t i = 0; i < COUNT_OF(differing); i++) {
		const struct change *change = &differing[i].change;
		struct calls calls = lead_up_as(rank, differing[i].layout, change->call, i);
		struct calls wrong = with_bad_input(calls, change);

		/* Weights have another size in the other layout. */
		if (wrong.ht.dispatch.layout != calls.ht.dispatch.layout) {
			wrong.ht.dispatch.topk_idx = calls.ht.idx.device;
			wrong.ht.dispatch.out_weights =
				array_new(rank, "out_weights", PLACE_PRIVATE,
					  calls.ht.out_weights.bytes * calls.ht.layout.topk)
					.device;
		}
		EXPECT_OK(rank, calls_make(&wrong, change->call));
		CHECK_EQUAL(rank_take_fault(rank, EPD_ERR_MISMATCH, change->words).peer == BAD_RANK,
			    rank->rank != BAD_RANK);
		if (rank->rank != BAD_RANK)
			check_failed(&calls.ht, change->call);
		go_on(&calls);
	}
	buffer_close(rank);
}

CASE(ranks_that_differ_in_options_of_high_throughput_are_told)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB, .goes_on = true}, differ_in_each);
}

static void fault_in_each(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (size_t i = 0; i < COUNT_OF(faulty); i++) {
		const struct change *change = &faulty[i].change;
		struct calls calls = lead_up_as(rank, faulty[i].layout, change->call, i);
		struct calls wrong = with_bad_input(calls, change);

		EXPECT_OK(rank, calls_make(&wrong, change->call));
		if (rank->rank == BAD_RANK)
			rank_take_fault(rank, change->status, change->words);
		else if (change->call == HT_DISPATCH)
			ht_check_dispatch(&calls.ht);
		else
			rank_take_blame(rank, EPD_ERR_MISMATCH, BAD_RANK);
		go_on(&calls);
	}
	buffer_close(rank);
}

CASE(too_little_room_or_the_wrong_plan_for_groups_is_a_fault)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB, .goes_on = true}, fault_in_each);
}

/*
 * The plan fails on all ranks, and so does the dispatch with that plan. The index is changed after
 * the layout step, which would find one that does not exist.
 */
static void name_a_bad_expert(struct rank *rank, bool twice)
{
	const size_t token = 7;
	struct calls calls;
	struct ht *ht = &calls.ht;
	char words[64];
	int64_t expert;

	calls = lead_up_as(rank, GROUPED, HT_PLAN, 1);
	EXPECT_OK(rank,
		  epd_moe_layout(rank->moe, &ht->layout, rank->stream) ?: epd_sync(rank->job));
	expert = twice ? index_get(&ht->idx, ht->layout.index, token * ht->layout.topk) : -2;
	snprintf(words, sizeof(words), "token %zu names expert %jd%s", token, (intmax_t)expert,
		 twice ? " twice" : "; use -1");
	if (rank->rank == BAD_RANK)
		index_set(&ht->idx, ht->layout.index, token * ht->layout.topk + 2, expert);
	array_store(rank, &ht->idx);
	EXPECT_OK(rank, epd_moe_ht_plan(rank->moe, &ht->plan, rank->stream));
	if (rank->rank == BAD_RANK)
		rank_take_fault(rank, EPD_ERR_INVALID, words);
	else
		rank_take_blame(rank, EPD_ERR_MISMATCH, BAD_RANK);
	ht_check_failed_plan(ht);
	EXPECT_OK(rank, epd_sync(rank->job) ?: ht_dispatch(ht));
	rank_take_fault(rank, EPD_ERR_INVALID, "comes from a call that failed");
	ht_check_failed_dispatch(ht);
	go_on(&calls);
}

static void name_bad_experts(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	name_a_bad_expert(rank, true);
	name_a_bad_expert(rank, false);
	buffer_close(rank);
}

CASE(an_expert_that_is_repeated_or_unknown_fails_a_grouped_plan)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB, .goes_on = true}, name_bad_experts);
}

/* Overwrites the words of an array from `first` on with numbers of every size. */
static void scribble(struct rank *rank, const struct array *array, size_t first, uint64_t seed)
{
	uint32_t *words = array_fetch(rank, array);

	for (size_t at = first; at < array->bytes / sizeof(*words); at++)
		if (rank->rank == BAD_RANK && !draw(&seed, 4))
			words[at] = (uint32_t)mix(seed, 1) >> draw(&seed, 32);
	array_store(rank, array);
}

/* The calls may fail or give anything, but must end, and write only their outputs. */
static void use_spoiled_arrays(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (uint64_t seed = 0; seed < 8; seed++) {
		enum call call = seed % 2 ? HT_COMBINE : HT_DISPATCH;
		struct calls calls = lead_up_as(rank, seed / 2 % 2 ? PLAIN : GROUPED, call, seed);
		/* What comes before them would only make the call fail. */
		size_t positions_at = 8 + 2 * WORLD + 1;

		if (call == HT_DISPATCH)
			scribble(rank, &calls.ht.routing, positions_at, seed);
		else
			scribble(rank, &calls.ht.token_rows, 0, seed);
		EXPECT_OK(rank, calls_make(&calls, call));
		EXPECT(rank, epd_sync(rank->job) != EPD_ERR_TIMEOUT, "%s", epd_last_error());
		CHECK_OK(epd_moe_fault_clear(rank->moe));
		go_on(&calls);
	}
	buffer_close(rank);
}

CASE(a_spoiled_plan_or_token_rows_make_no_stray_access)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB, .goes_on = true}, use_spoiled_arrays);
}

/* Whatever follows the shorter structs must not be read. */
static void pass_first_structs(struct rank *rank)
{
	struct ht ht, old;

	buffer_open(rank, (struct epd_moe_options){0});
	old = ht = lead_up_as(rank, DEFAULT, HT_PLAN, 1).ht;
	old.plan.size = offsetof(struct epd_moe_ht_plan_args, counts);
	old.dispatch.size = offsetof(struct epd_moe_ht_dispatch_args, out_scale_strides);
	old.combine.size = offsetof(struct epd_moe_ht_combine_args, layout);
	old.plan.layout = old.dispatch.layout = old.combine.layout = EPD_MOE_PADDED;
	EXPECT_OK(rank, ht_plan(&old) ?: ht_dispatch(&old) ?: ht_combine(&old));
	ht_check_dispatch(&ht);
	ht_check_combine(&ht);
	buffer_close(rank);
}

CASE(high_throughput_takes_the_structs_of_the_first_release)
{
	ranks_play((struct setup){WORLD, .arena = 2 * MIB}, pass_first_structs);
}
