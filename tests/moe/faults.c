/* Bad input that only a kernel can see: it is named, and nothing stray is written. */
#include <string.h>

#include "tests/moe/culprit.h"
#include "tests/moe/random.h"

enum {
	TOPK = 3
};

/* Puts a bad id in place of a -1, so that the scene's results stay due, in a token that travels. */
static void spoil_an_index(struct rank *rank, const struct array *indices, enum epd_moe_index index,
			   int64_t id)
{
	size_t at = indices->bytes / index_bytes(index) - 1;

	while (at % TOPK == 0 || index_get(indices, index, at) != -1 ||
	       index_get(indices, index, at - 1) == -1)
		CHECK(at--);
	index_set(indices, index, at, index == EPD_MOE_INT32 && id > INT32_MAX ? INT32_MAX : id);
	array_store(rank, indices);
}

static void name_a_bad_expert(struct rank *rank, uint64_t seed, int64_t id)
{
	struct scene scene = scene_plain(rank->world, seed);
	struct calls calls;

	scene.routing = ROUTING_SPARSE;
	scene.shape =
		(struct epd_moe_shape){.hidden = 24, .experts = 5, .topk = TOPK, .token_cap = 30};
	calls = calls_new(rank, scene);
	if (rank->rank == CULPRIT) {
		spoil_an_index(rank, &calls.ll.idx, calls.ll.dispatch.index, id);
		spoil_an_index(rank, &calls.ll.combine_idx, calls.ll.dispatch.index, id);
		spoil_an_index(rank, &calls.ht.idx, calls.ht.layout.index, id);
	}
	for (enum call call = 0; call < CALL_COUNT; call++) {
		EXPECT_OK(rank, calls_make(&calls, call));
		if (rank->rank == CULPRIT && call != HT_COMBINE)
			rank_take_fault(rank, EPD_ERR_INVALID, "expert");
		calls_check(&calls, call);
	}
	arenas_reset(rank);
}

static void name_bad_experts(struct rank *rank)
{
	/* The last is expert 1 in its low half. */
	static const int64_t ids[] = {5, -2, INT32_MIN, (1LL << 32) + 1};

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (uint64_t seed = 0; seed < 3 * COUNT_OF(ids); seed++)
		name_a_bad_expert(rank, seed, ids[seed % COUNT_OF(ids)]);
	buffer_close(rank);
}

CASE(a_bad_expert_is_a_fault_of_its_rank_alone)
{
	ranks_play((struct setup){WORLD}, name_bad_experts);
}

static void lack_rows(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (enum placing placing = PLACING_PRIVATE; placing <= PLACING_HEAP; placing++) {
		struct scene scene = scene_plain(rank->world, placing);
		struct ht ht, cramped;
		size_t room;

		scene.placing = placing;
		cramped = ht = ht_new(rank, scene, 0);
		ht_run_plan(&ht);
		if (rank->rank == CULPRIT)
			cramped.dispatch.rows = cramped.combine.rows = ht.received / 2;
		EXPECT_OK(rank, ht_dispatch(&cramped));
		if (rank->rank == CULPRIT)
			rank_take_fault(rank, EPD_ERR_RANGE, "rows");
		else
			ht_check_dispatch(&ht);
		room = (size_t)cramped.dispatch.rows * scene.shape.hidden * 2;
		CHECK(is_filled((char *)array_fetch(rank, &ht.out) + room, ht.out.bytes - room,
				POISON));
		room = cramped.dispatch.rows * sizeof(int32_t);
		CHECK(is_filled((char *)array_fetch(rank, &ht.sources) + room,
				ht.sources.bytes - room, POISON));
		ht_run_dispatch(&ht);
		ht_run_combine(&ht);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

CASE(too_few_rows_are_a_fault_and_no_more_are_written)
{
	ranks_play((struct setup){WORLD}, lack_rows);
}

/* The others may or may not hear of it, but none waits in vain. */
static void check_fault(struct calls *wrong, enum call call, int status, const char *words)
{
	struct rank *rank = wrong->ll.rank;

	EXPECT_OK(rank, calls_make(wrong, call));
	if (rank->rank == CULPRIT)
		rank_take_fault(rank, status, words);
	else if (epd_sync(rank->job))
		rank_take_blame(rank, EPD_ERR_MISMATCH, CULPRIT);
}

static void misuse_handles(struct rank *rank)
{
	static const enum call readers[] = {LL_COMBINE, HT_DISPATCH, HT_COMBINE};
	static const struct change changes[] = {
		{LL_COMBINE, SET(ll.combine.tokens, 11), "handle", EPD_ERR_INVALID},
		{LL_COMBINE, SET(ll.combine.shape.token_cap, 400), "handle", EPD_ERR_INVALID},
		{HT_DISPATCH, SET(ht.dispatch.tokens, 11), "plan", EPD_ERR_INVALID},
		{HT_COMBINE, SET(ht.combine.tokens, 11), "plan", EPD_ERR_INVALID},
		{HT_COMBINE, SET(ht.combine.rows, 1), "rows", EPD_ERR_RANGE},
	};

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (size_t i = 0; i < COUNT_OF(changes); i++) {
		struct calls calls = culprit_lead_up_to(rank, changes[i].call, i);
		struct calls wrong = culprit_changes(calls, &changes[i]);

		check_fault(&wrong, changes[i].call, changes[i].status, changes[i].words);
		culprit_relents(&calls, changes[i].call);
	}
	for (size_t i = 0; i < COUNT_OF(readers); i++) {
		enum call call = readers[i];
		struct calls calls = culprit_lead_up_to(rank, call, call), unfilled = calls;

		if (rank->rank == CULPRIT)
			unfilled = calls_new(rank, calls.ll.scene);
		check_fault(&unfilled, call, EPD_ERR_INVALID, "handle or plan");
		calls_check_guards(&unfilled);
		culprit_relents(&calls, call);
	}
	buffer_close(rank);
}

CASE(a_handle_or_plan_that_does_not_fit_is_a_fault)
{
	ranks_play((struct setup){WORLD}, misuse_handles);
}

/* Token 3's combine leaves a slot out, in which the culprit names an expert of its own choice. */
static void name_a_stranger(struct rank *rank)
{
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){0});
	calls = culprit_lead_up_to(rank, LL_COMBINE, 1);
	if (rank->rank == CULPRIT) {
		struct route route = scene_route(&calls.ll.scene, CULPRIT, 3);
		size_t at = (size_t)3 * calls.ll.scene.shape.topk;
		int stranger = 0;

		while (route_names(&calls.ll.scene, &route, stranger))
			stranger++;
		CHECK_EQUAL(index_get(&calls.ll.combine_idx, calls.ll.combine.index, at), -1);
		index_set(&calls.ll.combine_idx, calls.ll.combine.index, at, stranger);
		array_store(rank, &calls.ll.combine_idx);
	}
	EXPECT_OK(rank, calls_make(&calls, LL_COMBINE));
	if (rank->rank == CULPRIT)
		rank_take_fault(rank, EPD_ERR_INVALID, "token 3, which was not dispatched");
	calls_check(&calls, LL_COMBINE);
	buffer_close(rank);
}

CASE(combine_names_an_expert_that_never_had_the_token)
{
	ranks_play((struct setup){WORLD}, name_a_stranger);
}

/* The sums may then be anything. */
static void give_wild_source_tokens(struct rank *rank)
{
	static const uint8_t fills[] = {0, 0x7f, 0xff};

	buffer_open(rank, (struct epd_moe_options){0});
	for (size_t i = 0; i < COUNT_OF(fills); i++) {
		struct calls calls = culprit_lead_up_to(rank, HT_COMBINE, i);

		if (rank->rank == CULPRIT) {
			memset(calls.ht.sources.host, fills[i], calls.ht.sources.bytes);
			array_store(rank, &calls.ht.sources);
		}
		EXPECT_OK(rank, calls_make(&calls, HT_COMBINE));
		EXPECT(rank, epd_sync(rank->job) != EPD_ERR_TIMEOUT, "%s", epd_last_error());
		CHECK_OK(epd_fault_clear(rank->job));
		culprit_relents(&calls, HT_DISPATCH);
	}
	buffer_close(rank);
}

CASE(wild_source_tokens_write_nothing_stray)
{
	ranks_play((struct setup){WORLD}, give_wild_source_tokens);
}
