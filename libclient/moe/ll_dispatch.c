/* The host's side of low-latency dispatch. */

#include "libclient/moe/ll_call.h"

enum {
	/* Up to so many tokens one block does a whole send, and need not count finished items. */
	LONE_ITEM_TOKENS = 1,
	MOST_MASK_WORDS = 4,
};

static int check_unused(const struct epd_moe_ll_dispatch_args *given,
			const struct moe_ll_dispatch_args *args)
{
	static const char BY_TOKEN[] = "the layout PLAIN or GROUPED", PLAIN[] = "the layout PLAIN";
	bool is_padded = args->ll.layout == EPD_MOE_PADDED,
	     is_plain = args->ll.layout == EPD_MOE_PLAIN;
	bool has_strides = given->out_scale_strides[0] || given->out_scale_strides[1];

	TRY(moe_ll_refuse_if(is_padded && given->rows, "rows", BY_TOKEN));
	TRY(moe_ll_refuse_if(is_padded && given->expert_alignment > 1, "expert_alignment",
			     BY_TOKEN));
	TRY(moe_ll_refuse_if(is_padded && given->expert_ends, "expert_ends", BY_TOKEN));
	TRY(moe_ll_refuse_if(is_padded && given->source_ends, "source_ends", BY_TOKEN));
	TRY(moe_ll_refuse_if(is_padded && given->token_rows, "token_rows", BY_TOKEN));
	TRY(moe_ll_refuse_if(!is_plain && given->out_idx, "out_idx", PLAIN));
	TRY(moe_ll_refuse_if(!is_plain && given->global_indices, "global_indices", PLAIN));
	TRY(moe_ll_refuse_if(is_plain && given->ranges, "ranges", "the layout PADDED or GROUPED"));
	TRY(moe_ll_refuse_if((is_padded || is_plain) && given->zero_padding, "zero_padding",
			     "the layout GROUPED"));
	TRY(moe_ll_refuse_if(!given->has_weights && given->topk_weights, "topk_weights",
			     "has_weights"));
	TRY(moe_ll_refuse_if(!given->has_weights && given->out_weights, "out_weights",
			     "has_weights"));
	TRY(moe_ll_refuse_if(!given->scale_words && given->scales, "scales", "scale_words"));
	TRY(moe_ll_refuse_if(given->format != EPD_MOE_NVFP4 && given->global_scale, "global_scale",
			     "the format NVFP4"));
	return moe_ll_refuse_if(given->tiled_scales && (has_strides || !args->row.scale_count ||
							args->row.scale_width != sizeof(uint32_t)),
				"tiled_scales", "scales of 4 bytes, and no out_scale_strides");
}

/* Sets the strides of the scales. Returns how many scales the output spans. */
static uint64_t place_scales(const struct epd_moe_ll_dispatch_args *given, uint32_t ranks,
			     struct moe_ll_dispatch_args *args)
{
	bool is_padded = args->ll.layout == EPD_MOE_PADDED;
	uint64_t count = args->row.scale_count, *strides = args->out_scale_strides;
	uint64_t groups = is_padded ? args->ll.local_experts : 1,
		 rows = is_padded ? (uint64_t)ranks * given->shape.token_cap : args->rows;
	bool reads_strided = given->scale_strides[0] || given->scale_strides[1];
	bool writes_strided = given->out_scale_strides[0] || given->out_scale_strides[1];

	args->scale_strides[0] = reads_strided ? given->scale_strides[0] : count;
	args->scale_strides[1] = reads_strided ? given->scale_strides[1] : 1;
	strides[0] = writes_strided ? given->out_scale_strides[0] : is_padded ? 1 : count;
	strides[1] = writes_strided ? given->out_scale_strides[1] : is_padded ? rows : 1;
	args->scale_group_stride =
		count * (given->tiled_scales ? round_up(rows, MOE_TILE_ROWS) : rows);
	if (given->tiled_scales) {
		strides[1] = MOE_TILE_ROWS;
		return groups * args->scale_group_stride;
	}
	return count && rows ? (groups - 1) * args->scale_group_stride + (rows - 1) * strides[0] +
				       (count - 1) * strides[1] + 1
			     : 0;
}

static int check_arrays(const struct epd_moe_ll_dispatch_args *given,
			const struct moe_ll_dispatch_args *args, uint64_t scale_span)
{
	const struct moe_row_format *row = &args->row;

	if (args->ll.layout == EPD_MOE_PADDED &&
	    scale_span > args->ll.local_experts * args->scale_group_stride)
		return fail(EPD_ERR_INVALID,
			    "out_scale_strides are %ju and %ju, which reach past an expert's %ju "
			    "scales",
			    (uintmax_t)args->out_scale_strides[0],
			    (uintmax_t)args->out_scale_strides[1],
			    (uintmax_t)args->scale_group_stride);
	TRY(moe_check_indices("topk_idx", given->topk_idx, given->tokens, given->index));
	TRY(moe_check_indices("out_idx", given->out_idx, 0, given->index));
	TRY(moe_check_rows("x", given->x, given->tokens, args->x_row_bytes));
	TRY(moe_check_rows("out", given->out, args->rows, row->row_bytes));
	TRY(args_check_array("scales", given->scales, given->scale_words && given->tokens,
			     row->scale_width));
	TRY(args_check_array("out_scales", given->out_scales, scale_span, row->scale_width));
	TRY(args_check_array("global_scale", given->global_scale, 0, sizeof(float)));
	TRY(args_check_array("topk_weights", given->topk_weights,
			     given->has_weights && given->tokens, sizeof(float)));
	TRY(args_check_array("out_weights", given->out_weights, given->has_weights && args->rows,
			     sizeof(float)));
	TRY(args_check_array("counts", given->counts, 1, sizeof(int32_t)));
	TRY(args_check_array("source_tokens", given->source_tokens, 0, sizeof(int32_t)));
	TRY(args_check_array("ranges", given->ranges, 0, sizeof(int64_t)));
	TRY(args_check_array("expert_ends", given->expert_ends, 0, sizeof(int32_t)));
	TRY(args_check_array("source_ends", given->source_ends, 0, sizeof(int32_t)));
	TRY(args_check_array("token_rows", given->token_rows, 0, sizeof(int32_t)));
	return args_check_array("total_counts", given->total_counts, 0, sizeof(int32_t));
}

static void take_arrays(const struct epd_moe_ll_dispatch_args *given,
			struct moe_ll_dispatch_args *args)
{
	args->ll.tokens = given->tokens;
	args->ll.index_is_32 = given->index == EPD_MOE_INT32;
	args->ll.x = given->x;
	args->ll.topk_idx = given->topk_idx;
	args->ll.topk_weights = given->topk_weights;
	args->ll.out = given->out;
	args->ll.out_weights = given->out_weights;
	args->ll.wait_ns = given->wait_ns;
	args->global_scale = given->global_scale;
	args->scales = given->scales;
	args->tiled_scales = given->tiled_scales;
	args->global_indices = given->global_indices;
	args->zero_padding = given->zero_padding;
	args->acquires = given->acquires;
	args->out_scales = given->out_scales;
	args->counts = given->counts;
	args->source_tokens = given->source_tokens;
	args->ranges = given->ranges;
	args->total_counts = given->total_counts;
	args->out_idx = given->out_idx;
	args->expert_ends = given->expert_ends;
	args->source_ends = given->source_ends;
	args->token_rows = given->token_rows;
}

static void share_work(const struct epd_moe *moe, struct moe_ll_dispatch_args *args)
{
	struct moe_ll *ll = &args->ll;
	uint32_t topk = ll->params.of[MOE_PARAM_TOPK];
	bool is_lone = ll->tokens <= LONE_ITEM_TOKENS || moe->ll_blocks == 1;

	args->row_items = is_lone ? 1 : (uint32_t)least_of(ll->tokens, moe->ll_blocks - 1);
	args->item_tokens = (uint32_t)ceil_div(ll->tokens, args->row_items);
	ll->items = args->row_items + !is_lone;
	args->keys = ll->params.of[MOE_PARAM_EXPERTS] + (uint32_t)moe->workspace.job->world +
		     (ll->by_node ? moe->n_nodes : 0);
	args->mask_words = (uint32_t)least_of(MOST_MASK_WORDS, MOE_ROUTING_KEYS / args->keys);
	args->round_tokens = (uint32_t)least_of(
		least_of((uint64_t)args->mask_words * MOE_MASK_TOKENS, MOE_ROUND_CHOICES / topk),
		ll->tokens ?: 1);
	args->mask_words = (uint32_t)ceil_div(args->round_tokens, MOE_MASK_TOKENS);
	args->by_topk = moe_divisor_of(topk);
	ll->work_slices = moe_ll_work_slices(
		moe, moe->ll_blocks * moe->build.workers, ll->tokens,
		(struct moe_ll_split){args->row.row_bytes, moe->build.piece_units * UNIT_BYTES,
				      ll->layout != EPD_MOE_PLAIN});
}

/* Filling the handle's key is enough to make a combine reject it. */
static struct moe_fill_args outputs_of(const struct moe_ll_dispatch_args *args, uint64_t scale_span)
{
	const struct moe_ll *ll = &args->ll;
	uint64_t ranks = (uint64_t)ll->buffer.view.world, rows = args->rows,
		 topk = ll->params.of[MOE_PARAM_TOPK];
	uint64_t choices = ll->layout == EPD_MOE_PLAIN ? rows * topk : rows;

	return (struct moe_fill_args){
		.outputs = {{ll->out, rows * args->row.row_bytes},
			    {args->out_scales, scale_span * args->row.scale_width},
			    {args->counts, ll->local_experts * sizeof(int32_t)},
			    {ll->handle.head, sizeof(*ll->handle.head)},
			    {args->source_tokens, rows * sizeof(int32_t)},
			    {args->ranges, ll->local_experts * ranks * sizeof(int64_t)},
			    {ll->out_weights, choices * sizeof(float)},
			    {args->out_idx,
			     choices * (ll->index_is_32 ? sizeof(int32_t) : sizeof(int64_t))},
			    {args->expert_ends, ll->local_experts * sizeof(int32_t)},
			    {args->source_ends, ranks * sizeof(int32_t)},
			    {args->token_rows, ranks * ll->params.of[MOE_PARAM_TOKEN_CAP] *
						       (2 + topk) * sizeof(int32_t)}}};
}

static bool overwrites_input(const struct moe_fill_args *outputs,
			     const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	const uint64_t *strides = args->scale_strides;
	uint64_t choices = (uint64_t)ll->tokens * ll->params.of[MOE_PARAM_TOPK];
	uint64_t scales = ll->tokens ? (ll->tokens - 1) * strides[0] +
					       (args->row.scale_count - 1) * strides[1] + 1
				     : 0;

	return moe_ll_overlaps(outputs, ll->x, (uint64_t)ll->tokens * args->x_row_bytes) ||
	       moe_ll_overlaps(outputs, ll->topk_idx,
			       choices * (ll->index_is_32 ? sizeof(int32_t) : sizeof(int64_t))) ||
	       moe_ll_overlaps(outputs, ll->topk_weights, choices * sizeof(float)) ||
	       moe_ll_overlaps(outputs, args->scales, scales * args->row.scale_width);
}

static int prepare(struct epd_moe *moe, const void *caller_args, struct moe_call *call)
{
	struct moe_inflight *inflight = moe_next_inflight(moe);
	struct moe_ll_dispatch_args *args = &inflight->args.dispatch;
	uint32_t ranks = (uint32_t)moe->workspace.job->world;
	struct epd_moe_ll_dispatch_args given;
	uint64_t list_bytes, scale_span;

	TRY(moe_take_ll_dispatch(caller_args, &given));
	TRY(moe_shape_ll_dispatch(&given, ranks, args));
	TRY(check_unused(&given, args));
	TRY(moe_check_alignment(given.expert_alignment));
	TRY(moe_check_row_count(given.rows));
	TRY(moe_ll_check_whole(moe, call));
	take_arrays(&given, args);
	args->rows = args->ll.layout == EPD_MOE_PADDED
			     ? args->ll.local_experts * ranks * given.shape.token_cap
			     : given.rows;
	args->alignment = given.expert_alignment ?: 1;
	args->by_alignment = moe_divisor_of(args->alignment);
	args->ll.by_node = call->is_whole && moe->rails.by_node;
	TRY(moe_check_out_strides(given.out_scale_strides,
				  args->ll.layout == EPD_MOE_PADDED
					  ? (uint64_t)ranks * given.shape.token_cap
					  : args->rows,
				  args->row.scale_count));
	scale_span = place_scales(&given, ranks, args);
	TRY(moe_lay_out_ll_dispatch(&moe->space, args, &list_bytes));
	TRY(moe_ll_complete(moe, &args->ll, given.handle, list_bytes));
	TRY(check_arrays(&given, args, scale_span));
	share_work(moe, args);
	inflight->kernel = moe->kernels.ll_dispatch;
	inflight->blocks = moe->ll_blocks;
	inflight->args_size = sizeof(*args);
	inflight->fill = outputs_of(args, scale_span);
	/* Rows are stored as their sources come, while a slower peer may still be reading. */
	TRY(moe_ll_refuse_if(
		given.acquires &&
			moe_ll_overlaps(&inflight->fill, moe->in_place_rows, moe->in_place_bytes),
		"acquires",
		"outputs outside epd_moe_in_place_rows; call epd_moe_in_place_acquire first"));
	call->inflight = inflight;
	call->overwrites_input = overwrites_input(&inflight->fill, args);
	moe_ll_describe_launch(moe, call);
	return 0;
}

int epd_moe_ll_dispatch(struct epd_moe *moe, const struct epd_moe_ll_dispatch_args *args,
			uint64_t *ticket, void *stream)
{
	REQUIRE_MOE(moe);
	return moe_call_make(moe, prepare, args, ticket, stream);
}
