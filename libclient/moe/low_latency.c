/* The host's side of low-latency dispatch and combine. */
#include "libclient/moe/arguments.h"
#include "libclient/region.h"

enum {
	/* Up to here one block does a whole send, which saves the blocks' meeting at its end. */
	LONE_BLOCK_TOKENS = 2,
	/* A token's row is shared among blocks in parts of no less. */
	LEAST_PART_VALUES = 512,
	STRIDE_MULTIPLE = 8,
};

/* How a call starts. */
struct send {
	const struct epd_kernel *kernel;
	uint32_t blocks;
};

static int check_tokens(const struct epd_moe_shape *shape, uint32_t tokens)
{
	int status = moe_check_ll_shape(shape);

	if (!status && tokens > shape->token_cap)
		return fail(EPD_ERR_LIMIT, "%u tokens are more than the token cap of %u", tokens,
			    shape->token_cap);
	return status;
}

static int check_common(const struct moe_ll *ll, enum epd_moe_index index)
{
	return moe_check_indices("topk_idx", ll->topk_idx, ll->tokens, index)
		       ?: moe_check_array("handle", ll->handle, 1, MOE_ALIGNMENT)
		       ?: moe_check_array("wait_ns", ll->wait_ns, 0, sizeof(int64_t));
}

static int prepare_dispatch(struct epd_moe *moe, const struct epd_moe_ll_dispatch_args *given,
			    struct send *send, struct moe_flight *flight)
{
	struct moe_ll_dispatch_args *args = &flight->args.dispatch;
	int status = check_tokens(&given->shape, given->tokens);

	if (!status && (unsigned)given->format > EPD_MOE_FP8_UE8M0)
		status = fail(EPD_ERR_INVALID, "format is %d, which is no epd_moe_format",
			      (int)given->format);
	if (status)
		return status;
	*args = (struct moe_ll_dispatch_args){
		.ll = {.buffer = moe->buffer,
		       .terms = moe_terms_of(MOE_LL_DISPATCH, &given->shape, given->format),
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
	*send = (struct send){moe->kernels.ll_dispatch_send,
			      given->tokens <= LONE_BLOCK_TOKENS
				      ? 1
				      : (uint32_t)least_of(given->tokens + 1, moe->ll_blocks)};
	flight->receive = moe->kernels.ll_dispatch_receive;
	flight->blocks = moe->ll_blocks;
	flight->args_size = sizeof(*args);
	status =
		moe_lay_out_ll_dispatch(&moe->space, args) ?: check_common(&args->ll, given->index);
	status = status ?: moe_check_array("x", given->x, given->tokens, MOE_ALIGNMENT);
	status = status ?: moe_check_rows("out", given->out, 1, args->row_bytes);
	status = status
			 ?: moe_check_array("out_scales", given->out_scales, args->scale_words,
					    sizeof(float));
	status = status ?: moe_check_array("counts", given->counts, 1, sizeof(int32_t));
	status = status
			 ?: moe_check_array("source_tokens", given->source_tokens, 0,
					    sizeof(int32_t));
	status = status ?: moe_check_array("ranges", given->ranges, 0, sizeof(int64_t));
	return status ?: moe_check_array("total_counts", given->total_counts, 0, sizeof(int32_t));
}

static int check_rows_to_return(struct epd_moe *moe, const struct epd_moe_ll_combine_args *given,
				const struct moe_ll_combine_args *args)
{
	uint64_t rows = (uint64_t)args->ll.local_experts * (uint64_t)moe->job->world *
			given->shape.token_cap;
	uint64_t bytes = (rows - 1) * args->x_stride_bytes + given->shape.hidden * sizeof(uint16_t);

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
	    !regions_cover(moe->job, given->x, bytes))
		return fail(
			EPD_ERR_RANGE,
			"with zero_copy, all %ju bytes of x must lie in the heap or in one region",
			(uintmax_t)bytes);
	return moe_check_array("x", given->x, 1, MOE_ALIGNMENT);
}

/* With more blocks than tokens, each token gets the same number. */
static uint32_t blocks_to_sum(const struct epd_moe *moe, uint32_t tokens, uint32_t hidden)
{
	if (!tokens || tokens >= moe->ll_blocks)
		return tokens ? moe->ll_blocks : 1;
	return tokens *
	       (uint32_t)least_of(moe->ll_blocks / tokens, ceil_div(hidden, LEAST_PART_VALUES));
}

static int prepare_combine(struct epd_moe *moe, const struct epd_moe_ll_combine_args *given,
			   struct send *send, struct moe_flight *flight)
{
	struct moe_ll_combine_args *args = &flight->args.combine;
	bool stages = !moe->all_on_store && !given->zero_copy;
	int status = check_tokens(&given->shape, given->tokens);
	uint64_t cells;

	if (status)
		return status;
	*args = (struct moe_ll_combine_args){
		.ll = {.buffer = moe->buffer,
		       .terms = moe_terms_of(MOE_LL_COMBINE, &given->shape,
					     given->logfmt ? MOE_LOGFMT : EPD_MOE_BF16),
		       .tokens = given->tokens,
		       .index_is_32 = given->index == EPD_MOE_INT32,
		       .x = given->x,
		       .topk_idx = given->topk_idx,
		       .handle = (struct moe_ll_handle *)given->handle,
		       .out = given->out,
		       .wait_ns = given->wait_ns},
		.x_stride_bytes = (given->x_stride ?: given->shape.hidden) * sizeof(uint16_t),
		.zero_copy = given->zero_copy,
		.topk_weights = given->topk_weights};
	status = moe_lay_out_ll_combine(&moe->space, args, &cells);
	if (status)
		return status;
	*send = (struct send){given->logfmt ? moe->kernels.ll_combine_send_logfmt
					    : moe->kernels.ll_combine_send,
			      stages ? (uint32_t)least_of(moe->ll_blocks, cells) : moe->ll_blocks};
	args->block_cells =
		stages ? (uint32_t)least_of(cells / send->blocks, INT32_MAX) : INT32_MAX;
	flight->receive = given->logfmt ? moe->kernels.ll_combine_receive_logfmt
					: moe->kernels.ll_combine_receive;
	flight->blocks = blocks_to_sum(moe, given->tokens, given->shape.hidden);
	flight->args_size = sizeof(*args);
	status = check_common(&args->ll, given->index) ?: check_rows_to_return(moe, given, args);
	status = status
			 ?: moe_check_array("topk_weights", given->topk_weights, given->tokens,
					    sizeof(float));
	return status ?: moe_check_array("out", given->out, given->tokens, MOE_ALIGNMENT);
}

static int receive(struct epd_moe *moe, struct moe_flight *flight, void *stream)
{
	const struct moe_flight *other = &moe->flights[(flight->ticket + 1) % MOE_HALVES];
	int status;

	flight->args.ll.which = other->ticket > flight->ticket ? MOE_OLDER : MOE_NEWER;
	status = moe_launch(moe, stream, flight->receive, flight->blocks, &flight->args,
			    flight->args_size);
	if (!status)
		flight->ticket = 0;
	return status;
}

static struct moe_flight *next_flight(struct epd_moe *moe)
{
	return &moe->flights[(moe->calls + 1) % MOE_HALVES];
}

static int start(struct epd_moe *moe, struct send send, uint64_t *ticket, void *stream)
{
	struct moe_flight *flight = next_flight(moe);
	int status =
		moe_launch(moe, stream, send.kernel, send.blocks, &flight->args, flight->args_size);
	int received = 0;

	if (!status) {
		flight->ticket = moe->calls + 1;
		if (ticket)
			*ticket = flight->ticket;
		else
			received = receive(moe, flight, stream);
	}
	return moe_call_end(moe, status) ?: received;
}

int epd_moe_ll_dispatch(struct epd_moe *moe, const struct epd_moe_ll_dispatch_args *args,
			uint64_t *ticket, void *stream)
{
	struct epd_moe_ll_dispatch_args given = {0};
	struct send send;
	int status;

	REQUIRE_MOE(moe);
	status = moe_call_begin(moe);
	if (status)
		return status;
	status = moe_take_args(args, &given, sizeof(given))
			 ?: prepare_dispatch(moe, &given, &send, next_flight(moe));
	return status ? moe_call_refuse(moe, status, stream) : start(moe, send, ticket, stream);
}

int epd_moe_ll_combine(struct epd_moe *moe, const struct epd_moe_ll_combine_args *args,
		       uint64_t *ticket, void *stream)
{
	struct epd_moe_ll_combine_args given = {0};
	struct send send;
	int status;

	REQUIRE_MOE(moe);
	status = moe_call_begin(moe);
	if (status)
		return status;
	status = moe_take_args(args, &given, sizeof(given))
			 ?: prepare_combine(moe, &given, &send, next_flight(moe));
	return status ? moe_call_refuse(moe, status, stream) : start(moe, send, ticket, stream);
}

int epd_moe_ll_receive(struct epd_moe *moe, uint64_t ticket, void *stream)
{
	struct moe_flight *flight;
	int status;

	REQUIRE_MOE(moe);
	pthread_mutex_lock(&moe->calling);
	flight = &moe->flights[ticket % MOE_HALVES];
	status = ticket && flight->ticket == ticket
			 ? receive(moe, flight, stream)
			 : fail(EPD_ERR_INVALID,
				"no call with ticket %ju is in flight: it is received already, or "
				"was never sent",
				(uintmax_t)ticket);
	pthread_mutex_unlock(&moe->calling);
	return status;
}
