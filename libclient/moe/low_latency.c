/* The host's side of low-latency dispatch and combine. */

#include "libclient/moe/arguments.h"
#include "libclient/moe/call.h"
#include "libclient/transport/region.h"

enum {
	/* Up to so many tokens one block does a whole send, and need not count finished blocks. */
	LONE_BLOCK_TOKENS = 1,
	LEAST_SUM_UNITS = 64, /* of a token's row, for one block */
	MOST_PART_SHIFT = 4,
	STRIDE_MULTIPLE = 8,
};

static int check_tokens(const struct epd_moe_shape *shape, uint32_t tokens)
{
	TRY(moe_check_ll_shape(shape));
	if (tokens > shape->token_cap)
		return fail(EPD_ERR_LIMIT, "%u tokens are more than the token cap of %u", tokens,
			    shape->token_cap);
	return 0;
}

static struct moe_divisor divisor_of(uint32_t divisor)
{
	return (struct moe_divisor){(1ULL << 63) / divisor + 1};
}

/* Sets what follows from the layout, and makes the checks that dispatch and combine share. */
static int prepare_common(struct moe_ll *ll, enum epd_moe_index index)
{
	const uint32_t *params = ll->params.of;
	uint32_t layout[] = {params[MOE_PARAM_EXPERTS],
			     params[MOE_PARAM_TOPK],
			     params[MOE_PARAM_TOKEN_CAP],
			     ll->tokens,
			     (uint32_t)ll->buffer.view.world,
			     (uint32_t)ll->buffer.view.rank,
			     ll->buffer.shrink};

	ll->params_hash = moe_params_hash(&ll->params);
	ll->key = moe_digest(layout, sizeof(layout) / sizeof(layout[0])) % UINT32_MAX;
	ll->by_local_experts = divisor_of(ll->local_experts);
	while (1U << ll->list_shift < params[MOE_PARAM_TOPK])
		ll->list_shift++;
	ll->topk_shift =
		ll->list_shift > MOE_LEAST_TOPK_SHIFT ? ll->list_shift : MOE_LEAST_TOPK_SHIFT;
	TRY(moe_check_indices("topk_idx", ll->topk_idx, ll->tokens, index));
	TRY(args_check_array("handle", ll->handle, 1, MOE_ALIGNMENT));
	return args_check_array("wait_ns", ll->wait_ns, 0, sizeof(int64_t));
}

static void share_tokens(struct moe_ll *ll, uint32_t blocks)
{
	ll->token_blocks = (uint32_t)least_of(ll->tokens, blocks) ?: 1;
	ll->block_tokens = (uint32_t)ceil_div(ll->tokens, ll->token_blocks);
}

static uint32_t all_waves(const struct epd_moe *moe)
{
	return (uint32_t)least_of((uint64_t)moe->ll_blocks * moe->build.workers, INT32_MAX / 2);
}

/* Cuts rows into parts that a wave moves at once, if `most_shift` allows and waves are many. */
static struct moe_work_slices work_slices_of(const struct epd_moe *moe, uint32_t waves,
					     uint32_t row_bytes, uint32_t most_shift)
{
	uint32_t ranks = (uint32_t)moe->workspace.job->world,
		 stride = moe->build.wave_size * UNIT_BYTES;
	struct moe_work_slices work_slices = {.by_ranks = divisor_of(ranks),
					      .per_source = waves / ranks ?: 1};

	work_slices.count = work_slices.per_source * ranks;
	work_slices.waves = (uint32_t)least_of(waves, work_slices.count);

	while (work_slices.part_shift < most_shift &&
	       2U << work_slices.part_shift <= work_slices.per_source &&
	       row_bytes > moe->build.piece_units * UNIT_BYTES << work_slices.part_shift)
		work_slices.part_shift++;
	work_slices.part_bytes =
		(uint32_t)ceil_div(ceil_div(row_bytes, 1U << work_slices.part_shift), stride) *
		stride;
	return work_slices;
}

/* Filling the handle's key is enough to make a combine reject it. */
static struct moe_fill_args dispatch_outputs(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	uint64_t ranges = (uint64_t)ll->local_experts * (uint64_t)ll->buffer.view.world;
	uint64_t rows = ranges * ll->params.of[MOE_PARAM_TOKEN_CAP];

	return (struct moe_fill_args){
		.outputs = {{ll->out, rows * args->row_bytes},
			    {args->out_scales, rows * args->scale_words * sizeof(uint32_t)},
			    {args->counts, ll->local_experts * sizeof(int32_t)},
			    {ll->handle, sizeof(*ll->handle)},
			    {args->source_tokens, rows * sizeof(int32_t)},
			    {args->ranges, ranges * sizeof(int64_t)}}};
}

static int build_dispatch(struct epd_moe *moe, const struct epd_moe_ll_dispatch_args *given,
			  struct moe_kernel_launch *send, struct moe_inflight *call)
{
	struct moe_ll_dispatch_args *args = &call->args.dispatch;

	TRY(check_tokens(&given->shape, given->tokens));
	if ((unsigned)given->format > EPD_MOE_FP8_UE8M0)
		return fail(EPD_ERR_INVALID, "format is %d, which is no epd_moe_format",
			    (int)given->format);
	*args = (struct moe_ll_dispatch_args){
		.ll = {.buffer = moe->buffer,
		       .params = moe_params_of(MOE_LL_DISPATCH, &given->shape, given->format),
		       .tokens = given->tokens,
		       .index_is_32 = given->index == EPD_MOE_INT32,
		       .x = given->x,
		       .topk_idx = given->topk_idx,
		       .handle = given->handle,
		       .out = given->out,
		       .wait_ns = given->wait_ns},
		.out_scales = given->out_scales,
		.counts = given->counts,
		.source_tokens = given->source_tokens,
		.ranges = given->ranges,
		.total_counts = given->total_counts};
	share_tokens(&args->ll, moe->ll_blocks - 1);
	*send = (struct moe_kernel_launch){
		moe->kernels.ll_dispatch_send,
		args->ll.token_blocks + (given->tokens > LONE_BLOCK_TOKENS && moe->ll_blocks > 1),
		moe->build.threads, args, sizeof(*args)};
	call->receive = moe->kernels.ll_dispatch_receive;
	call->blocks = moe->ll_blocks;
	call->args_size = sizeof(*args);
	TRY(moe_lay_out_ll_dispatch(&moe->space, args));
	TRY(prepare_common(&args->ll, given->index));
	args->ll.work_slices =
		work_slices_of(moe, all_waves(moe), args->row_bytes, MOST_PART_SHIFT);
	call->fill = dispatch_outputs(args);
	TRY(args_check_array("x", given->x, given->tokens, MOE_ALIGNMENT));
	TRY(moe_check_rows("out", given->out, 1, args->row_bytes));
	TRY(args_check_array("out_scales", given->out_scales, args->scale_words, sizeof(float)));
	TRY(args_check_array("counts", given->counts, 1, sizeof(int32_t)));
	TRY(args_check_array("source_tokens", given->source_tokens, 0, sizeof(int32_t)));
	TRY(args_check_array("ranges", given->ranges, 0, sizeof(int64_t)));
	return args_check_array("total_counts", given->total_counts, 0, sizeof(int32_t));
}

static int check_rows_to_return(struct epd_moe *moe, const struct epd_moe_ll_combine_args *given,
				const struct moe_ll_combine_args *args)
{
	uint64_t bytes = (uint64_t)(args->rows - 1) * args->x_stride_bytes +
			 given->shape.hidden * sizeof(uint16_t);

	if (given->x_stride &&
	    (given->x_stride < given->shape.hidden || given->x_stride % STRIDE_MULTIPLE ||
	     given->x_stride > (uint64_t)2 * EPD_MOE_MAX_HIDDEN))
		return fail(EPD_ERR_INVALID,
			    "x_stride is %ju; it must be a multiple of %d, from %u to %d",
			    (uintmax_t)given->x_stride, STRIDE_MULTIPLE, given->shape.hidden,
			    2 * EPD_MOE_MAX_HIDDEN);
	if (given->zero_copy && given->logfmt)
		return fail(EPD_ERR_INVALID,
			    "zero_copy excludes logfmt, which has to encode the rows");
	if (given->zero_copy && !moe_in_heap(moe, given->x, bytes) &&
	    !regions_cover(&moe->workspace.job->transport, given->x, bytes))
		return fail(
			EPD_ERR_RANGE,
			"with zero_copy, all %ju bytes of x must lie in the heap or in one region",
			(uintmax_t)bytes);
	return args_check_array("x", given->x, 1, MOE_ALIGNMENT);
}

/* Returns the receive's blocks. With more blocks than tokens, several share each token's row. */
static uint32_t share_sums(const struct epd_moe *moe, struct moe_ll_combine_args *args)
{
	uint32_t units =
		args->ll.params.of[MOE_PARAM_HIDDEN] * (uint32_t)sizeof(uint16_t) / UNIT_BYTES;

	share_tokens(&args->ll, moe->ll_blocks);
	while ((uint64_t)args->ll.token_blocks << (args->sum_shift + 1) <= moe->ll_blocks &&
	       units >> args->sum_shift > LEAST_SUM_UNITS)
		args->sum_shift++;
	args->sum_units =
		(uint32_t)ceil_div(units, LEAST_SUM_UNITS << args->sum_shift) * LEAST_SUM_UNITS;
	return args->ll.token_blocks << args->sum_shift;
}

static int build_combine(struct epd_moe *moe, const struct epd_moe_ll_combine_args *given,
			 struct moe_kernel_launch *send, struct moe_inflight *call)
{
	struct moe_ll_combine_args *args = &call->args.combine;
	bool stages = moe->buffer.has_queues && !given->zero_copy;
	/* Other ranks mostly have about as many tokens. Parts then gain nothing, and come late. */
	bool is_busy = 2 * (uint64_t)given->tokens * given->shape.topk > all_waves(moe);
	uint64_t token_slots;

	TRY(check_tokens(&given->shape, given->tokens));
	*args = (struct moe_ll_combine_args){
		.ll = {.buffer = moe->buffer,
		       .params = moe_params_of(MOE_LL_COMBINE, &given->shape,
					       given->logfmt ? MOE_LOGFMT : EPD_MOE_BF16),
		       .tokens = given->tokens,
		       .index_is_32 = given->index == EPD_MOE_INT32,
		       .x = given->x,
		       .topk_idx = given->topk_idx,
		       .handle = (struct moe_ll_handle *)given->handle,
		       .out = given->out,
		       .wait_ns = given->wait_ns},
		.x_stride_bytes =
			(uint32_t)((given->x_stride ?: given->shape.hidden) * sizeof(uint16_t)),
		.zero_copy = given->zero_copy,
		.topk_weights = given->topk_weights};
	TRY(moe_lay_out_ll_combine(&moe->space, args, &token_slots));
	*send = (struct moe_kernel_launch){given->logfmt ? moe->kernels.ll_combine_send_logfmt
							 : moe->kernels.ll_combine_send,
					   moe->ll_blocks, moe->build.threads, args, sizeof(*args)};
	args->ll.work_slices = work_slices_of(
		moe, stages ? (uint32_t)least_of(all_waves(moe), token_slots) : all_waves(moe),
		given->shape.hidden * (uint32_t)sizeof(uint16_t),
		given->logfmt || moe->buffer.has_queues || is_busy ? 0 : MOST_PART_SHIFT);
	args->rows = args->ll.local_experts * (uint32_t)moe->workspace.job->world *
		     given->shape.token_cap;
	args->wave_slots =
		(uint32_t)(least_of(token_slots, INT32_MAX) / args->ll.work_slices.waves);
	call->receive = given->logfmt ? moe->kernels.ll_combine_receive_logfmt
				      : moe->kernels.ll_combine_receive;
	call->blocks = share_sums(moe, args);
	call->fill = (struct moe_fill_args){
		.outputs = {{given->out,
			     (uint64_t)given->tokens * given->shape.hidden * sizeof(uint16_t)}}};
	call->args_size = sizeof(*args);
	TRY(prepare_common(&args->ll, given->index));
	TRY(check_rows_to_return(moe, given, args));
	TRY(args_check_array("topk_weights", given->topk_weights, given->tokens, sizeof(float)));
	return args_check_array("out", given->out, given->tokens, MOE_ALIGNMENT);
}

static int prepare_dispatch(struct epd_moe *moe, const void *args, struct moe_call *call)
{
	struct epd_moe_ll_dispatch_args given = {0};

	TRY(args_take_grown(args, &given, offsetof(struct epd_moe_ll_dispatch_args, scales),
			    sizeof(given)));
	call->inflight = moe_next_inflight(moe);
	return build_dispatch(moe, &given, &call->launch, call->inflight);
}

int epd_moe_ll_dispatch(struct epd_moe *moe, const struct epd_moe_ll_dispatch_args *args,
			uint64_t *ticket, void *stream)
{
	REQUIRE_MOE(moe);
	return moe_call_make(moe, prepare_dispatch, args, ticket, stream);
}

static int prepare_combine(struct epd_moe *moe, const void *args, struct moe_call *call)
{
	struct epd_moe_ll_combine_args given = {0};

	TRY(args_take_grown(args, &given, offsetof(struct epd_moe_ll_combine_args, layout),
			    sizeof(given)));
	call->inflight = moe_next_inflight(moe);
	return build_combine(moe, &given, &call->launch, call->inflight);
}

int epd_moe_ll_combine(struct epd_moe *moe, const struct epd_moe_ll_combine_args *args,
		       uint64_t *ticket, void *stream)
{
	REQUIRE_MOE(moe);
	return moe_call_make(moe, prepare_combine, args, ticket, stream);
}
