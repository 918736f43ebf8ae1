/* Bad input that only a kernel can see: it is named, and nothing stray is written. */
#include <stdlib.h>
#include <string.h>

#include "tests/moe/bad_input.h"
#include "tests/rigs/data/random.h"

enum {
	TOPK = 3,
	AS_BEFORE = -1, /* as a bad id: that of the token's previous choice */
};

/*
 * Puts a bad id in place of a -1, so that other ranks' results stay due, in a token that travels.
 */
static void spoil_an_index(struct rank *rank, const struct array *indices, enum epd_moe_index index,
			   int64_t id)
{
	size_t at = indices->bytes / index_bytes(index) - 1;

	while (at % TOPK == 0 || index_get(indices, index, at) != -1 ||
	       index_get(indices, index, at - 1) == -1)
		CHECK(at--);
	if (id == AS_BEFORE)
		id = index_get(indices, index, at - 1);
	index_set(indices, index, at, index == EPD_MOE_INT32 && id > INT32_MAX ? INT32_MAX : id);
	array_store(rank, indices);
}

/* The bad rank's last call has failed. Others must not take what it sends from that for data. */
static void fail_after_the_bad_rank(struct calls *calls, enum call call, int status,
				    const char *words)
{
	struct rank *rank = calls->ll.rank;

	EXPECT_OK(rank, calls_make(calls, call));
	if (rank->rank == BAD_RANK)
		rank_take_fault(rank, status, words);
	else
		rank_take_blame(rank, EPD_ERR_MISMATCH, BAD_RANK);
	calls_check_failed(calls, call);
}

static void fail_alone(struct calls *calls, enum call call, const char *words)
{
	struct rank *rank = calls->ll.rank;

	EXPECT_OK(rank, calls_make(calls, call));
	if (rank->rank == BAD_RANK) {
		rank_take_fault(rank, EPD_ERR_INVALID, words);
		calls_check_failed(calls, call);
	} else {
		calls_check(calls, call);
	}
}

static void name_a_bad_expert(struct rank *rank, uint64_t seed, int64_t id, enum call call)
{
	struct scene scene = scene_plain(rank->world, seed);
	struct calls calls;

	scene.routing = ROUTING_SPARSE;
	scene.shape =
		(struct epd_moe_shape){.hidden = 24, .experts = 5, .topk = TOPK, .token_cap = 30};
	calls = calls_new(rank, scene);
	calls_lead_up_to(&calls, call);
	if (rank->rank == BAD_RANK && call >= HT_PLAN)
		spoil_an_index(rank, &calls.ht.idx, calls.ht.layout.index, id);
	else if (rank->rank == BAD_RANK)
		spoil_an_index(rank, call == LL_DISPATCH ? &calls.ll.idx : &calls.ll.combine_idx,
			       calls.ll.dispatch.index, id);
	if (call == HT_PLAN) /* the layout step before it fails */
		fail_after_the_bad_rank(&calls, call, EPD_ERR_INVALID, "expert");
	else
		fail_alone(&calls, call, "expert");
	if (call == LL_DISPATCH || call == HT_DISPATCH)
		fail_after_the_bad_rank(&calls, call + 1, EPD_ERR_INVALID, "a call that failed");
	arenas_reset(rank);
}

static void name_bad_experts(struct rank *rank)
{
	/* The last is expert 1 in its low half. */
	static const int64_t ids[] = {5, -2, INT32_MIN, (1LL << 32) + 1};

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (uint64_t seed = 0; seed < 2 * COUNT_OF(ids); seed++)
		for (enum call call = 0; call < HT_COMBINE; call++)
			name_a_bad_expert(rank, seed, ids[seed % COUNT_OF(ids)], call);
	calls_round(rank, scene_plain(rank->world, 1), 0);
	buffer_close(rank);
}

CASE(a_bad_expert_fails_its_call_and_on_all_ranks_what_follows_from_it)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, name_bad_experts);
}

static void lack_rows(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (enum placing placing = PLACING_PRIVATE; placing <= PLACING_HEAP; placing++) {
		struct scene scene = scene_plain(rank->world, placing);
		struct calls short_of_rows;
		struct ht ht, cramped;
		size_t room;

		scene.placing = placing;
		cramped = ht = ht_new(rank, scene, 0);
		ht_run_plan(&ht);
		if (rank->rank == BAD_RANK)
			cramped.dispatch.rows = cramped.combine.rows = ht.received / 2;
		EXPECT_OK(rank, ht_dispatch(&cramped));
		if (rank->rank == BAD_RANK)
			rank_take_fault(rank, EPD_ERR_RANGE, "rows");
		else
			ht_check_dispatch(&ht);
		room = (size_t)cramped.dispatch.rows * scene.shape.hidden * 2;
		CHECK(is_filled((char *)array_fetch(rank, &ht.out) + room, ht.out.bytes - room,
				POISON));
		room = cramped.dispatch.rows * sizeof(int32_t);
		CHECK(is_filled((char *)array_fetch(rank, &ht.sources) + room,
				ht.sources.bytes - room, POISON));
		short_of_rows = (struct calls){{rank}, cramped};
		fail_after_the_bad_rank(&short_of_rows, HT_COMBINE, EPD_ERR_RANGE, "rows");
		ht_load(&ht);
		ht_run_dispatch(&ht);
		ht_run_combine(&ht);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

CASE(too_few_rows_are_a_fault_and_no_more_are_written)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, lack_rows);
}

/* The bad rank's arrays are just as long as it says, so their guard bands show a write past them.
 */
static void lack_low_latency_rows(struct rank *rank, uint64_t seed)
{
	struct scene scene = scene_laid_out(scene_plain(rank->world, seed),
					    seed % 2 ? EPD_MOE_PLAIN : EPD_MOE_GROUPED,
					    seed % 3 ? EPD_MOE_SUMS_BY_NODE : EPD_MOE_NO_SUMS);
	struct calls calls;

	with_own_scales(&scene);
	scene.varied = true;
	scene.worst_case = false;
	scene.lacks_rows = rank->rank == BAD_RANK;
	calls = (struct calls){ll_new(rank, scene)};
	EXPECT_OK(rank, calls_make(&calls, LL_DISPATCH));
	if (rank->rank == BAD_RANK) {
		rank_take_fault(rank, EPD_ERR_RANGE, "rows");
		calls_check_failed(&calls, LL_DISPATCH);
	} else {
		calls_check(&calls, LL_DISPATCH);
	}
	fail_after_the_bad_rank(&calls, LL_COMBINE, EPD_ERR_INVALID, "a call that failed");
	ll_check_guards(&calls.ll);
	scene.lacks_rows = false;
	ll_round(rank, scene, 0);
}

static void lack_rows_in_each_layout(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (uint64_t seed = 0; seed < 12; seed++)
		lack_low_latency_rows(rank, seed);
	buffer_close(rank);
}

CASE(too_few_rows_in_low_latency_are_a_fault_and_no_more_are_written)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, lack_rows_in_each_layout);
}

/* The repeat takes the place of a -1, so that the other ranks' results stay due. */
static void repeat_an_expert(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (uint64_t seed = 0; seed < 4; seed++) {
		struct scene scene = scene_plain(rank->world, seed);
		struct calls calls;

		scene.routing = ROUTING_SPARSE;
		scene.shape.token_cap = 30;
		scene = scene_laid_out(scene, EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_NODE);
		calls = (struct calls){ll_new(rank, scene)};
		if (rank->rank == BAD_RANK)
			spoil_an_index(rank, &calls.ll.idx, calls.ll.dispatch.index, AS_BEFORE);
		fail_alone(&calls, LL_DISPATCH, "twice");
		fail_after_the_bad_rank(&calls, LL_COMBINE, EPD_ERR_INVALID, "a call that failed");
		ll_check_guards(&calls.ll);
		ll_round(rank, scene, 0);
	}
	buffer_close(rank);
}

CASE(an_expert_named_twice_is_a_fault_in_grouped_rows)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, repeat_an_expert);
}

/* The bad rank's outputs are of its own shape, and so not all of its arrays. */
static void fail_by_change(struct calls *wrong, const struct change *change)
{
	struct rank *rank = wrong->ll.rank;

	if (rank->rank != BAD_RANK) {
		fail_after_the_bad_rank(wrong, change->call, 0, NULL);
		return;
	}
	EXPECT_OK(rank, calls_make(wrong, change->call));
	rank_take_fault(rank, change->status, change->words);
}

static void misuse_handles(struct rank *rank)
{
	static const enum call readers[] = {LL_COMBINE, HT_DISPATCH, HT_COMBINE};
	static const struct change changes[] = {
		{LL_COMBINE, SET(ll.combine.tokens, 11), "handle", EPD_ERR_INVALID},
		{LL_COMBINE, SET(ll.combine.shape.token_cap, 400), "handle", EPD_ERR_INVALID},
		{LL_COMBINE, SET(ll.combine.layout, EPD_MOE_PLAIN), "handle", EPD_ERR_INVALID,
		 in_grouped_rows},
		{LL_COMBINE, SET(ll.combine.rows, 1), "rows", EPD_ERR_RANGE, in_plain_rows},
		{LL_COMBINE, SET(ll.combine.rows, 1), "rows", EPD_ERR_RANGE, in_grouped_rows},
		{HT_DISPATCH, SET(ht.dispatch.tokens, 11), "plan", EPD_ERR_INVALID},
		{HT_COMBINE, SET(ht.combine.tokens, 11), "plan", EPD_ERR_INVALID},
		{HT_COMBINE, SET(ht.combine.rows, 1), "rows", EPD_ERR_RANGE},
	};

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (size_t i = 0; i < COUNT_OF(changes); i++) {
		struct calls calls = lead_up_to_change(rank, &changes[i], i);
		struct calls wrong = with_bad_input(calls, &changes[i]);

		fail_by_change(&wrong, &changes[i]);
		repeat_with_good_input(&calls, changes[i].call);
	}
	for (size_t i = 0; i < COUNT_OF(readers); i++) {
		enum call call = readers[i];
		struct calls calls = lead_up_to(rank, call, call), unfilled = calls;

		if (rank->rank == BAD_RANK)
			unfilled = calls_new(rank, calls.ll.scene);
		fail_after_the_bad_rank(&unfilled, call, EPD_ERR_INVALID, "handle or plan");
		calls_check_guards(&unfilled);
		repeat_with_good_input(&calls, call);
	}
	buffer_close(rank);
}

CASE(a_handle_or_plan_that_does_not_fit_is_a_fault)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, misuse_handles);
}

/* Token 3's combine leaves a slot out, in which the bad rank names an expert of its own choice. */
static void name_a_stranger(struct rank *rank)
{
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){0});
	calls = lead_up_to(rank, LL_COMBINE, 1);
	if (rank->rank == BAD_RANK) {
		struct route route = scene_route(&calls.ll.scene, BAD_RANK, 3);
		size_t at = (size_t)3 * calls.ll.scene.shape.topk;
		int stranger = 0;

		while (route_names(&calls.ll.scene, &route, stranger))
			stranger++;
		CHECK_EQUAL(index_get(&calls.ll.combine_idx, calls.ll.combine.index, at), -1);
		index_set(&calls.ll.combine_idx, calls.ll.combine.index, at, stranger);
		array_store(rank, &calls.ll.combine_idx);
	}
	fail_alone(&calls, LL_COMBINE, "token 3, which was not dispatched");
	buffer_close(rank);
}

CASE(combine_names_an_expert_that_never_had_the_token)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, name_a_stranger);
}

/* Two calls are in flight, and the send of one has failed. Either may be received first. */
static void fail_one_send(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (int variant = 0; variant < 4; variant++) {
		int bad = variant % 2, first = variant / 2;
		struct calls pair[2];
		uint64_t tickets[2];

		for (int i = 0; i < 2; i++) {
			struct scene scene = scene_plain(rank->world, (uint64_t)i);

			scene.routing = ROUTING_SPARSE;
			pair[i] = calls_new(rank, scene);
			if (i == bad)
				spoil_an_index(rank, &pair[i].ll.idx, pair[i].ll.dispatch.index,
					       -2);
			EXPECT_OK(rank, ll_dispatch(&pair[i].ll, &tickets[i]));
		}
		rank_take_fault(rank, EPD_ERR_INVALID, "expert");
		ll_receive(&pair[first].ll, tickets[first]);
		ll_receive(&pair[!first].ll, tickets[!first]);
		calls_check(&pair[!bad], LL_DISPATCH);
		calls_check_failed(&pair[bad], LL_DISPATCH);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

CASE(a_failed_send_fills_the_outputs_of_its_own_receive)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, fail_one_send);
}

static void fail_layout(struct rank *rank, struct epd_moe *moe, int64_t id)
{
	struct scene scene = scene_plain(rank->world, 1);
	struct ht ht;

	scene.routing = ROUTING_SPARSE;
	ht = ht_new(rank, scene, 0);
	spoil_an_index(rank, &ht.idx, ht.layout.index, id);
	EXPECT_OK(rank, epd_moe_layout(moe, &ht.layout, rank->stream));
	CHECK_EQUAL(epd_sync(rank->job), EPD_ERR_INVALID);
	CHECK(is_filled(array_fetch(rank, &ht.per_expert), ht.per_expert.bytes, UINT8_MAX));
}

static void fail_in_two_buffers(struct rank *rank)
{
	struct epd_moe_options options = {sizeof(options), MIB, .kernels = getenv("TEST_KERNELS")};
	struct epd_moe *other;

	buffer_open(rank, options);
	CHECK_OK(epd_moe_create(rank->job, &options, &other));
	fail_layout(rank, other, -7);
	CHECK_OK(epd_moe_fault_get(rank->moe, NULL));
	fail_layout(rank, rank->moe, -8);
	CHECK_FAILS(epd_moe_fault_get(rank->moe, NULL), EPD_ERR_INVALID, "expert -8");
	CHECK_OK(epd_moe_fault_clear(rank->moe));
	CHECK_OK(epd_moe_fault_get(rank->moe, NULL));
	CHECK_FAILS(epd_moe_fault_get(other, NULL), EPD_ERR_INVALID, "expert -7");
	rank_meet(rank);
	CHECK_OK(epd_moe_destroy(other));
	rank_meet(rank); /* freeing a GPU's memory waits for the kernels of ranks that share it */
	rank_take_fault(rank, EPD_ERR_INVALID, "expert -7");
	calls_round(rank, scene_plain(rank->world, 2), 0);
	buffer_close(rank);
}

CASE(each_buffer_keeps_its_own_fault_and_the_job_that_of_one_destroyed)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, fail_in_two_buffers);
}

/* The sums may then be anything. */
static void give_wild_source_tokens(struct rank *rank)
{
	static const uint8_t fills[] = {0, 0x7f, 0xff};

	buffer_open(rank, (struct epd_moe_options){0});
	for (size_t i = 0; i < COUNT_OF(fills); i++) {
		struct calls calls = lead_up_to(rank, HT_COMBINE, i);

		if (rank->rank == BAD_RANK) {
			memset(calls.ht.sources.host, fills[i], calls.ht.sources.bytes);
			array_store(rank, &calls.ht.sources);
		}
		EXPECT_OK(rank, calls_make(&calls, HT_COMBINE));
		EXPECT(rank, epd_sync(rank->job) != EPD_ERR_TIMEOUT, "%s", epd_last_error());
		CHECK_OK(epd_fault_clear(rank->job));
		repeat_with_good_input(&calls, HT_DISPATCH);
	}
	buffer_close(rank);
}

CASE(wild_source_tokens_write_nothing_stray)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, give_wild_source_tokens);
}
