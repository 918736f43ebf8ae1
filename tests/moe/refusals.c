/* Arguments that the host refuses: the cause is named, and all go on with the buffer. */
#include <string.h>

#include "tests/moe/bad_input.h"
#include "tests/rigs/data/random.h"

static const struct change refused[] = {
	{LL_DISPATCH, SET(ll.dispatch.tokens, 13), "13", EPD_ERR_LIMIT},
	{LL_DISPATCH, SET(ll.dispatch.size, 8), "size"},
	{LL_DISPATCH, SET(ll.dispatch.shape.hidden, 132), "132"},
	{LL_DISPATCH, SET(ll.dispatch.shape.hidden, 0), "hidden"},
	{LL_DISPATCH, SET(ll.dispatch.shape.hidden, 1 << 19), "bytes", EPD_ERR_NO_MEMORY},
	{LL_DISPATCH, SET(ll.dispatch.shape.experts, 2049), "2049", EPD_ERR_LIMIT},
	{LL_DISPATCH, SET(ll.dispatch.shape.experts, 0), "experts"},
	{LL_DISPATCH, SET(ll.dispatch.shape.topk, 33), "33", EPD_ERR_LIMIT},
	{LL_DISPATCH, SET(ll.dispatch.shape.topk, 0), "top"},
	{LL_DISPATCH, SET(ll.dispatch.shape.token_cap, 1000001), "1000001", EPD_ERR_LIMIT},
	{LL_DISPATCH, SET(ll.dispatch.index, 2), "index"},
	{LL_DISPATCH, SET(ll.dispatch.format, 10), "format"},
	{LL_DISPATCH, SET(ll.dispatch.format, EPD_MOE_FP8), "out_scales"},
	{LL_DISPATCH, SET(ll.dispatch.x, 0), "NULL"},
	{LL_DISPATCH, ADD(ll.dispatch.x, 8), "aligned"},
	{LL_DISPATCH, SET(ll.dispatch.topk_idx, 0), "topk_idx"},
	{LL_DISPATCH, ADD(ll.dispatch.topk_idx, 2), "aligned"},
	{LL_DISPATCH, SET(ll.dispatch.out, 0), "out"},
	{LL_DISPATCH, SET(ll.dispatch.counts, 0), "counts"},
	{LL_DISPATCH, ADD(ll.dispatch.handle, 8), "handle"},
	{LL_DISPATCH, SET(ll.dispatch.ranges, 4), "ranges"},
	{LL_COMBINE, SET(ll.combine.tokens, 13), "13", EPD_ERR_LIMIT},
	{LL_COMBINE, SET(ll.combine.x_stride, 140), "140"},
	{LL_COMBINE, SET(ll.combine.x_stride, 128), "128"},
	{LL_COMBINE, SET(ll.combine.zero_copy, true), "heap", EPD_ERR_RANGE},
	{LL_COMBINE, SET(ll.combine.topk_weights, 0), "topk_weights"},
	{LL_COMBINE, SET(ll.combine.handle, 0), "handle"},
	{LL_COMBINE, ADD(ll.combine.out, 2), "aligned"},
	{HT_PLAN, SET(ht.plan.experts, 2049), "2049", EPD_ERR_LIMIT},
	{HT_PLAN, SET(ht.plan.tokens, 1000001), "1000001", EPD_ERR_LIMIT},
	{HT_PLAN, SET(ht.plan.blocks, 321), "321", EPD_ERR_LIMIT},
	{HT_PLAN, SET(ht.plan.token_in_rank, 0), "token_in_rank"},
	{HT_PLAN, ADD(ht.plan.plan, 4), "aligned"},
	{HT_DISPATCH, SET(ht.dispatch.shape.hidden, 132), "132"},
	{HT_DISPATCH, SET(ht.dispatch.shape.hidden, 1 << 20), "bytes", EPD_ERR_NO_MEMORY},
	{HT_DISPATCH, SET(ht.dispatch.format, EPD_MOE_FP8_UE8M0), "format"},
	{HT_DISPATCH, SET(ht.dispatch.scale_words, 2), "scales"},
	{HT_DISPATCH, SET(ht.dispatch.plan, 0), "plan"},
	{HT_DISPATCH, ADD(ht.dispatch.out, 8), "aligned"},
	{HT_DISPATCH, SET(ht.dispatch.out_idx, 0), "out_idx"},
	{HT_COMBINE, SET(ht.combine.topk, 33), "33", EPD_ERR_LIMIT},
	{HT_COMBINE, SET(ht.combine.source_tokens, 0), "source_tokens"},
	{HT_COMBINE, SET(ht.combine.biases[1], 8), "aligned"},
	{HT_COMBINE, SET(ht.combine.out_weights, 0), "out_weights"},
};

static void refuse(struct rank *rank, const struct change *change, struct calls *calls)
{
	if (make_refused_call(rank, change, *calls))
		calls_check_failed(calls, change->call);
}

static void refuse_all(struct rank *rank, const struct change *changes, size_t count)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .in_place_bytes = MIB});
	for (size_t i = 0; i < count; i++) {
		struct calls calls = lead_up_to_change(rank, &changes[i], i);

		refuse(rank, &changes[i], &calls);
		repeat_with_good_input(&calls, changes[i].call);
	}
	buffer_close(rank);
}

static void refuse_each(struct rank *rank)
{
	refuse_all(rank, refused, COUNT_OF(refused));
}

CASE(a_refused_call_releases_the_other_ranks)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, refuse_each);
}

static void as_nvfp4(struct scene *scene)
{
	scene->format = EPD_MOE_NVFP4;
	scene->shape.hidden = 144;
}

static void as_fp8_blocks(struct scene *scene)
{
	scene->wire = EPD_MOE_WIRE_FP8_BLOCKS;
}

static void in_place(struct scene *scene)
{
	in_grouped_rows(scene);
	scene->in_place = true;
}

static const struct change refused_options[] = {
	{LL_DISPATCH, SET(ll.dispatch.layout, 4), "layout"},
	{LL_DISPATCH, SET(ll.dispatch.format, EPD_MOE_BITS4), "multiple of 16"},
	{LL_DISPATCH, SET(ll.dispatch.format, EPD_MOE_NVFP4), "multiple of 16"},
	{LL_DISPATCH, SET(ll.dispatch.has_weights, true), "has_weights"},
	{LL_DISPATCH, SET(ll.dispatch.zero_padding, true), "zero_padding"},
	{LL_DISPATCH, SET(ll.dispatch.global_indices, true), "global_indices"},
	{LL_DISPATCH, SET(ll.dispatch.expert_alignment, 8), "expert_alignment"},
	{LL_DISPATCH, SET(ll.dispatch.out_idx, 16), "out_idx"},
	{LL_DISPATCH, SET(ll.dispatch.expert_ends, 16), "expert_ends"},
	{LL_DISPATCH, SET(ll.dispatch.source_ends, 16), "source_ends"},
	{LL_DISPATCH, SET(ll.dispatch.token_rows, 16), "token_rows"},
	{LL_DISPATCH, SET(ll.dispatch.global_scale, 16), "global_scale"},
	{LL_DISPATCH, SET(ll.dispatch.global_scale, 2), "global_scale", 0, as_nvfp4},
	{LL_DISPATCH, SET(ll.dispatch.scale_words, 1), "scale_words", 0, as_nvfp4},
	{LL_DISPATCH, SET(ll.dispatch.scale_words, 137), "137", EPD_ERR_LIMIT, with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.scale_width, 3), "scale_width", 0, with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.scales, 0), "scales", 0, with_own_scales},
	{LL_DISPATCH, ADD(ll.dispatch.scales, 1), "aligned", 0, with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.out_scales, 0), "out_scales", 0, with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.out_scale_strides[0], 1ULL << 63), "strides", EPD_ERR_LIMIT,
	 with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.out_scale_strides[0], 1), "strides", 0, with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.out_scale_strides[1], 1000), "strides", 0, with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.tiled_scales, true), "tiled_scales", 0, with_own_scales},
	{LL_DISPATCH, SET(ll.dispatch.ranges, 16), "ranges", 0, in_plain_rows},
	{LL_DISPATCH, SET(ll.dispatch.zero_padding, true), "zero_padding", 0, in_plain_rows},
	{LL_DISPATCH, SET(ll.dispatch.counts, 0), "counts", 0, in_plain_rows},
	{LL_DISPATCH, SET(ll.dispatch.topk_weights, 0), "topk_weights", 0, in_plain_rows},
	{LL_DISPATCH, SET(ll.dispatch.out_weights, 0), "out_weights", 0, in_plain_rows},
	{LL_DISPATCH, SET(ll.dispatch.out_idx, 2), "out_idx", 0, in_plain_rows},
	{LL_DISPATCH, SET(ll.dispatch.out_idx, 16), "out_idx", 0, in_grouped_rows},
	{LL_DISPATCH, SET(ll.dispatch.out, 0), "out", 0, in_grouped_rows},
	{LL_DISPATCH, SET(ll.dispatch.expert_ends, 2), "expert_ends", 0, in_grouped_rows},
	{LL_DISPATCH, SET(ll.dispatch.source_ends, 2), "source_ends", 0, in_grouped_rows},
	{LL_DISPATCH, SET(ll.dispatch.token_rows, 2), "token_rows", 0, in_grouped_rows},
	{LL_DISPATCH, SET(ll.dispatch.expert_alignment, UINT32_MAX), "alignment", EPD_ERR_LIMIT,
	 in_grouped_rows},
	{LL_COMBINE, SET(ll.combine.layout, 4), "layout"},
	{LL_COMBINE, SET(ll.combine.sums, 4), "sums", 0, in_grouped_rows},
	{LL_COMBINE, SET(ll.combine.sums, EPD_MOE_SUMS_BY_RANK), "sums"},
	{LL_COMBINE, SET(ll.combine.sums, EPD_MOE_SUMS_BY_NODE), "sums"},
	{LL_COMBINE, SET(ll.combine.type, 3), "type"},
	{LL_COMBINE, SET(ll.combine.wire, 4), "wire"},
	{LL_COMBINE, SET(ll.combine.has_weights, true), "has_weights"},
	{LL_COMBINE, SET(ll.combine.biases[1], 8), "aligned"},
	{LL_COMBINE, SET(ll.combine.in_place, true), "in_place", EPD_ERR_RANGE},
	{LL_COMBINE, SET(ll.combine.logfmt, true), "logfmt", 0, as_fp8_blocks},
	{LL_COMBINE, SET(ll.combine.zero_copy, true), "zero_copy", 0, as_fp8_blocks},
	{LL_COMBINE, SET(ll.combine.type, EPD_MOE_TYPE_FP16), "BF16", 0, as_fp8_blocks},
	{LL_COMBINE, SET(ll.combine.wire, EPD_MOE_WIRE_FP8), "in_place", 0, in_place},
	{LL_COMBINE, SET(ll.combine.logfmt, true), "in_place", 0, in_place},
	{LL_COMBINE, ADD(ll.combine.x, MIB - 1024), "in_place", EPD_ERR_RANGE, in_place},
	{LL_COMBINE, SET(ll.combine.x, 0), "NULL", 0, in_plain_rows},
	{LL_COMBINE, SET(ll.combine.row_weights, 0), "row_weights", 0, in_plain_rows},
	{LL_COMBINE, SET(ll.combine.out_weights, 0), "out_weights", 0, in_grouped_rows},
	{LL_COMBINE, SET(ll.combine.topk_weights, 16), "topk_weights", 0, in_grouped_rows},
};

static void by_rank(struct scene *scene)
{
	*scene = scene_laid_out(*scene, EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_RANK);
}

/* Of a combine that has one signal for each expert. The first two keep them as they are. */
static const struct change refused_signals[] = {
	{LL_COMBINE, ADD(ll.combine.signals, 0), "signals", 0, in_plain_rows},
	{LL_COMBINE, ADD(ll.combine.signals, 0), "signals", 0, by_rank},
	{LL_COMBINE, ADD(ll.combine.signals, 2), "aligned"},
	{LL_COMBINE, SET(ll.combine.signals_per_expert, 0), "signals_per_expert"},
	{LL_COMBINE, SET(ll.combine.signal_rows, 35), "signal"},
	{LL_COMBINE, SET(ll.combine.signal_value, 0), "signal_value"},
};

static void refuse_each_option(struct rank *rank)
{
	refuse_all(rank, refused_options, COUNT_OF(refused_options));
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (size_t i = 0; i < COUNT_OF(refused_signals); i++) {
		struct calls calls = lead_up_to_change(rank, &refused_signals[i], i), waits = calls;

		if (rank->rank == BAD_RANK) {
			waits.ll.combine.signals = calls.ll.counts.device;
			waits.ll.combine.signals_per_expert = waits.ll.combine.signal_value = 1;
		}
		refuse(rank, &refused_signals[i], &waits);
		repeat_with_good_input(&calls, LL_COMBINE);
	}
	buffer_close(rank);
}

/* Each rank makes the same mistake, so none waits for another. */
static void overwrite_own_data(struct rank *rank)
{
	struct scene scene = scene_plain(rank->world, 1);
	struct epd_moe_ll_dispatch_args args;
	struct epd_moe_ll_combine_args combine;

	with_own_scales(&scene);
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .in_place_bytes = MIB});
	args = ll_new(rank, scene).dispatch;
	args.out_scale_strides[0] = args.out_scale_strides[1] = 1;
	CHECK_FAILS(epd_moe_ll_dispatch(rank->moe, &args, NULL, rank->stream), EPD_ERR_INVALID,
		    "overwrite each other");
	args = ll_new(rank, scene).dispatch;
	args.acquires = true;
	args.out = epd_moe_in_place_rows(rank->moe);
	CHECK_FAILS(epd_moe_ll_dispatch(rank->moe, &args, NULL, rank->stream), EPD_ERR_INVALID,
		    "epd_moe_in_place_acquire");
	/* PLAIN has K weights in a row, and only the very last is overlapped. */
	scene = scene_laid_out(scene_plain(rank->world, 1), EPD_MOE_PLAIN, EPD_MOE_NO_SUMS);
	scene.in_place = scene.returns_weights = true;
	combine = ll_new(rank, scene).combine;
	combine.out_weights =
		(float *)combine.row_weights + (size_t)combine.rows * scene.shape.topk - 1;
	CHECK_FAILS(epd_moe_ll_combine(rank->moe, &combine, NULL, rank->stream), EPD_ERR_INVALID,
		    "overlap no input");
	EXPECT_OK(rank, epd_sync(rank->job));
	buffer_close(rank);
}

CASE(a_call_that_would_overwrite_live_data_is_refused)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, overwrite_own_data);
}

CASE(a_refused_option_of_low_latency_releases_the_other_ranks)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, refuse_each_option);
}

static void ask_for_both(struct rank *rank)
{
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){0});
	calls = lead_up_to(rank, LL_COMBINE, 1);
	calls.ll.combine.logfmt = calls.ll.combine.zero_copy = true;
	CHECK_FAILS(calls_make(&calls, LL_COMBINE), EPD_ERR_INVALID, "zero_copy excludes logfmt");
	CHECK_FAILS(epd_moe_ht_combine(rank->moe, NULL, rank->stream), EPD_ERR_INVALID, "NULL");
	calls.ll.combine.logfmt = calls.ll.combine.zero_copy = false;
	repeat_with_good_input(&calls, LL_COMBINE);
	buffer_close(rank);
}

CASE(all_ranks_refuse_a_call)
{
	ranks_play((struct setup){WORLD}, ask_for_both);
}

/* Only the bad rank tries, so a refusal that took part would put it out of step. */
static void misuse_tickets(struct rank *rank)
{
	uint64_t tickets[2], third;
	struct calls pair[2];

	buffer_open(rank, (struct epd_moe_options){0});
	for (int i = 0; i < 2; i++) {
		pair[i] = calls_new(rank, scene_plain(rank->world, i));
		EXPECT_OK(rank, ll_dispatch(&pair[i].ll, &tickets[i]));
	}
	if (rank->rank == BAD_RANK) {
		CHECK_FAILS(ll_dispatch(&pair[0].ll, &third), EPD_ERR_INVALID, "receive");
		CHECK_FAILS(ht_plan(&pair[0].ht), EPD_ERR_INVALID, "receive");
		CHECK_FAILS(epd_moe_ll_receive(rank->moe, tickets[1] + 7, rank->stream),
			    EPD_ERR_INVALID, "ticket");
	}
	ll_receive(&pair[1].ll, tickets[1]);
	if (rank->rank == BAD_RANK) {
		CHECK_FAILS(ll_dispatch(&pair[0].ll, NULL), EPD_ERR_INVALID, "receive");
		CHECK_FAILS(epd_moe_ll_receive(rank->moe, tickets[1], rank->stream),
			    EPD_ERR_INVALID, "ticket");
	}
	ll_receive(&pair[0].ll, tickets[0]);
	for (int i = 0; i < 2; i++) {
		ll_check_dispatch(&pair[i].ll);
		ll_run_combine(&pair[i].ll);
	}
	buffer_close(rank);
}

CASE(a_third_call_in_flight_is_refused_and_takes_no_part)
{
	ranks_play((struct setup){WORLD}, misuse_tickets);
}

static void misuse_local_calls(struct rank *rank)
{
	struct epd_moe_layout_args layout;
	struct epd_moe *moe;

	buffer_open(rank, (struct epd_moe_options){0});
	moe = rank->moe;
	layout = ht_new(rank, scene_plain(rank->world, 0), 0).layout;
	if (rank->rank == BAD_RANK) {
		CHECK_FAILS(epd_moe_mask_set(moe, 0, true, rank->stream), EPD_ERR_INVALID,
			    "shrink");
		CHECK_FAILS(epd_moe_mask_get(moe, NULL, rank->stream), EPD_ERR_INVALID, "NULL");
		CHECK_FAILS(epd_moe_ht_counts(moe, NULL, NULL, rank->stream), EPD_ERR_INVALID,
			    "NULL");
		CHECK_FAILS(epd_moe_layout(moe, NULL, rank->stream), EPD_ERR_INVALID, "NULL");
		CHECK_FAILS(epd_moe_layout(NULL, &layout, rank->stream), EPD_ERR_INVALID, "NULL");
		CHECK_FAILS(epd_moe_ht_counts(moe, &(uint32_t){0}, NULL, rank->stream),
			    EPD_ERR_INVALID, "plan");
		layout.tokens_per_rank = NULL;
		CHECK_FAILS(epd_moe_layout(moe, &layout, rank->stream), EPD_ERR_INVALID,
			    "tokens_per_rank");
		layout.topk = 33;
		CHECK_FAILS(epd_moe_layout(moe, &layout, rank->stream), EPD_ERR_LIMIT, "33");
	}
	calls_round(rank, scene_plain(rank->world, 1), 0);
	buffer_close(rank);
}

CASE(a_refused_local_call_concerns_no_other_rank)
{
	ranks_play((struct setup){WORLD}, misuse_local_calls);
}
