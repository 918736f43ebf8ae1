/* Ranks that disagree on a call are all told, and go on with the buffer. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "tests/moe/bad_input.h"
#include "tests/rigs/data/random.h"

/* Each is right by itself, and fits the arrays. Words are the usual number, or the odd format. */
static const struct change differing[] = {
	{LL_DISPATCH, SET(ll.dispatch.shape.hidden, 128), " 136 "},
	{LL_DISPATCH, SET(ll.dispatch.shape.experts, 6), " 5 "},
	{LL_DISPATCH, SET(ll.dispatch.shape.topk, 2), " 3 "},
	{LL_DISPATCH, SET(ll.dispatch.shape.token_cap, 11), " 12 "},
	{LL_DISPATCH, SET(ll.dispatch.format, EPD_MOE_FP8_UE8M0), " FP8 with UE8M0 "},
	{LL_COMBINE, SET(ll.combine.logfmt, true), " LogFMT "},
	{HT_PLAN, SET(ht.plan.experts, 4), " 5 "},
	{HT_DISPATCH, SET(ht.dispatch.shape.hidden, 128), " 136 "},
	{HT_DISPATCH, SET(ht.dispatch.shape.topk, 2), " 3 "},
	{HT_DISPATCH, SET(ht.dispatch.format, EPD_MOE_FP8), " FP8 "},
	{HT_DISPATCH, SET(ht.dispatch.blocks, 7), " 2 "},
	{HT_COMBINE, SET(ht.combine.hidden, 128), " 136 "},
	{HT_COMBINE, SET(ht.combine.topk, 2), " 3 "},
	{HT_COMBINE, SET(ht.combine.blocks, 7), " 2 "},
};

/* Gives the fault's text. The bad rank may blame any other rank. */
static void take_mismatch(struct rank *rank, char *text, size_t size)
{
	epd_sync(rank->job);
	snprintf(text, size, "%s", epd_last_error());
	if (rank->rank == BAD_RANK)
		CHECK(rank_take_fault(rank, EPD_ERR_MISMATCH, "rank").peer != BAD_RANK);
	else
		rank_take_blame(rank, EPD_ERR_MISMATCH, BAD_RANK);
}

static void differ_in(struct rank *rank, const struct change *change)
{
	struct calls calls = lead_up_to(rank, change->call, change - differing);
	struct calls wrong = with_bad_input(calls, change);
	bool is_format = isupper(change->words[1]);
	char text[512], odd[32];

	wrong.ll.dispatch.tokens = MIN(wrong.ll.dispatch.tokens, wrong.ll.dispatch.shape.token_cap);
	wrong.ll.dispatch.out_scales =
		array_new(rank, "scales", PLACE_PRIVATE, calls.ll.out.bytes).device;
	EXPECT_OK(rank, calls_make(&wrong, change->call));
	take_mismatch(rank, text, sizeof(text));
	if (rank->rank != BAD_RANK)
		calls_check_failed(&calls, change->call);
	snprintf(odd, sizeof(odd), " %ju ", (uintmax_t)change->value);
	EXPECT(rank, strstr(text, change->words) && strstr(text, is_format ? " BF16 " : odd),
	       "'%s' lacks a value", text);
	repeat_with_good_input(&calls, change->call);
}

static void differ_in_mode(struct rank *rank, enum call usual, enum call odd)
{
	struct calls calls = lead_up_to(rank, HT_COMBINE, usual * CALL_COUNT + odd);
	char text[512];

	calls_run(&calls, LL_DISPATCH, 0);
	snprintf(rank->doing, sizeof(rank->doing), "call %d against call %d", odd, usual);
	EXPECT_OK(rank, calls_make(&calls, rank->rank == BAD_RANK ? odd : usual));
	take_mismatch(rank, text, sizeof(text));
	calls_check_guards(&calls);
	calls_round(rank, scene_plain(rank->world, odd), 0);
}

/*
 * The bad rank passes the handle or plan of an earlier round. That is of the same buffer, or of one
 * that had made just as many calls.
 */
static void differ_in_routing(struct rank *rank, enum call call, bool of_another_buffer)
{
	struct calls earlier = lead_up_to(rank, call, 1);
	struct scene scene = earlier.ll.scene;
	struct calls later;
	char text[512];

	if (of_another_buffer) {
		buffer_close(rank);
		buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	}
	scene.seed++;
	later = calls_new(rank, scene);
	calls_lead_up_to(&later, call);
	EXPECT_OK(rank, calls_make(rank->rank == BAD_RANK ? &earlier : &later, call));
	take_mismatch(rank, text, sizeof(text));
	EXPECT(rank, strstr(text, "another call or buffer"), "%s", text);
	calls_check_failed(rank->rank == BAD_RANK ? &earlier : &later, call);
	repeat_with_good_input(&earlier, call);
	repeat_with_good_input(&later, call);
}

/* Of the bad rank's scene, which is otherwise in grouped rows with scales of its own. */
#define SCENE(field, value)                                                                        \
	#field, offsetof(struct scene, field), sizeof(((struct scene *)0)->field), value

static const struct odd_option {
	enum call call;
	const char *name;
	size_t offset;
	size_t size;
	uint32_t value;
	const char *words[3]; /* the option, and its two values */
} odd_options[] = {
	{LL_DISPATCH, SCENE(layout, EPD_MOE_PLAIN), {"layout", " plain ", " grouped "}},
	{LL_DISPATCH, SCENE(format, EPD_MOE_BITS32), {"format", " 32 bits ", " 8 bits "}},
	{LL_DISPATCH, SCENE(format, EPD_MOE_BITS4), {"format", " 4 bits ", " 8 bits "}},
	{LL_DISPATCH, SCENE(scale_count, 5), {"scale", " 5 ", " 3 "}},
	{LL_DISPATCH, SCENE(scale_width, 4), {"width", " 4 ", " 2 "}},
	{LL_DISPATCH, SCENE(sends_weights, false), {"has_weights", " off ", " on "}},
	{LL_COMBINE, SCENE(sums, EPD_MOE_SUMS_BY_RANK), {"sums", " by rank ", " by node "}},
	{LL_COMBINE, SCENE(sums, EPD_MOE_NO_SUMS), {"sums", " none ", " by node "}},
	{LL_COMBINE, SCENE(type, EPD_MOE_TYPE_FP16), {"type", " FP16 ", " BF16 "}},
	{LL_COMBINE, SCENE(type, EPD_MOE_TYPE_FP32), {"type", " FP32 ", " BF16 "}},
	{LL_COMBINE, SCENE(wire, EPD_MOE_WIRE_FP8), {"format", " FP8 with no scales ", " BF16 "}},
	{LL_COMBINE, SCENE(wire, EPD_MOE_WIRE_FP4_BLOCKS), {"format", " FP4 in blocks ", " BF16 "}},
	{LL_COMBINE, SCENE(returns_weights, false), {"has_weights", " off ", " on "}},
	{LL_COMBINE, SCENE(in_place, true), {"in_place", " on ", " off "}},
};

static void differ_in_option(struct rank *rank, const struct odd_option *option)
{
	struct scene usual = scene_laid_out(scene_plain(rank->world, option - odd_options),
					    EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_NODE),
		     own;
	struct calls calls;
	char text[512];

	with_own_scales(&usual);
	usual.shape.hidden = 144;
	own = usual;
	if (rank->rank == BAD_RANK)
		memcpy((char *)&own + option->offset, &option->value, option->size);
	calls = (struct calls){ll_new(rank, own)};
	snprintf(rank->doing, sizeof(rank->doing), "%s = %u", option->name, option->value);
	calls_lead_up_to(&calls, option->call);
	EXPECT_OK(rank, calls_make(&calls, option->call));
	take_mismatch(rank, text, sizeof(text));
	for (size_t i = 0; i < COUNT_OF(option->words); i++)
		EXPECT(rank, strstr(text, option->words[i]), "'%s' lacks '%s'", text,
		       option->words[i]);
	calls_check_failed(&calls, option->call);
	ll_check_guards(&calls.ll);
	ll_round(rank, usual, 0);
}

static void differ_in_options(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .in_place_bytes = MIB});
	for (size_t i = 0; i < COUNT_OF(odd_options); i++)
		differ_in_option(rank, &odd_options[i]);
	buffer_close(rank);
}

CASE(ranks_that_differ_in_an_option_of_low_latency_are_told_both_values)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, differ_in_options);
}

static void differ(struct rank *rank)
{
	static const enum call readers[] = {LL_COMBINE, HT_DISPATCH, HT_COMBINE};

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (size_t i = 0; i < COUNT_OF(differing); i++)
		differ_in(rank, &differing[i]);
	for (enum call call = 0; call < CALL_COUNT; call++)
		differ_in_mode(rank, call, (call + 2) % CALL_COUNT);
	buffer_close(rank);
	for (size_t i = 0; i < 2 * COUNT_OF(readers); i++) {
		buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
		differ_in_routing(rank, readers[i / 2], i % 2);
		buffer_close(rank);
	}
}

CASE(ranks_that_differ_are_told_both_values)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, differ);
}
