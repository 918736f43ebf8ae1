/* The host's side of the layout step, and of high-throughput plans, dispatch and combine. */
#include <string.h>

#include "libclient/moe/arguments.h"
#include "libclient/moe/call.h"
#include "libclient/moe/ht_options.h"

enum {
	LAYOUT_BLOCK_CHOICES = 2048
};

static int check_layout(const struct epd_moe_layout_args *given)
{
	TRY(moe_check_experts(given->experts));
	TRY(moe_check_topk(given->topk, 1));
	TRY(moe_check_tokens(given->tokens));
	TRY(moe_check_indices("topk_idx", given->topk_idx, given->tokens, given->index));
	TRY(args_check_array("tokens_per_rank", given->tokens_per_rank, 1, sizeof(int32_t)));
	TRY(args_check_array("tokens_per_node", given->tokens_per_node, 0, sizeof(int32_t)));
	TRY(args_check_array("tokens_per_expert", given->tokens_per_expert, 1, sizeof(int32_t)));
	return args_check_array("token_in_rank", given->token_in_rank, given->tokens, 1);
}

static struct moe_fill_args layout_outputs(const struct moe_layout_args *args)
{
	const struct epd_moe_layout_args *given = &args->given;
	uint64_t world = (uint64_t)args->buffer.view.world;

	return (struct moe_fill_args){
		.outputs = {{given->tokens_per_rank, world * sizeof(int32_t)},
			    {given->tokens_per_node, args->nodes * sizeof(int32_t)},
			    {given->tokens_per_expert, given->experts * sizeof(int32_t)},
			    {given->token_in_rank, given->tokens * world}}};
}

int epd_moe_layout(struct epd_moe *moe, const struct epd_moe_layout_args *args, void *stream)
{
	struct moe_layout_args layout = {0};
	struct moe_fill_args fill;
	uint64_t blocks;

	REQUIRE_MOE(moe);
	TRY(args_take(args, &layout.given, sizeof(layout.given)));
	TRY(check_layout(&layout.given));
	layout.buffer = moe->buffer;
	layout.node_of = moe->node_of;
	layout.nodes = moe->n_nodes;
	blocks = ceil_div((uint64_t)layout.given.tokens * layout.given.topk, LAYOUT_BLOCK_CHOICES);
	fill = layout_outputs(&layout);
	TRY(moe_launch(moe, stream, moe->kernels.ht_layout,
		       (uint32_t)least_of(blocks ?: 1, moe->ht_blocks), &layout, sizeof(layout)));
	return moe_launch_fill(moe, stream, &fill);
}

static int build_plan_args(struct epd_moe *moe, struct moe_plan_args *args)
{
	struct epd_moe_ht_plan_args *given = &args->given;

	TRY(args_check_array("token_in_rank", given->token_in_rank, given->tokens, 1));
	TRY(args_check_array("tokens_per_expert", given->tokens_per_expert, 1, sizeof(int32_t)));
	TRY(args_check_array("plan", given->plan, 1, MOE_ALIGNMENT));
	TRY(args_check_array("expert_rows", given->expert_rows, 0, sizeof(int32_t)));
	TRY(args_check_array("rank_prefix", given->rank_prefix, 0, sizeof(int32_t)));
	if (given->rank_prefix && moe->buffer.relays)
		return fail(EPD_ERR_INVALID,
			    "rank_prefix is set, which a buffer with `by_node` has "
			    "only on one node; source_ends has this rank's column");
	TRY(args_check_array("counts", given->counts, 0, sizeof(int32_t)));
	TRY(args_check_array("total_counts", given->total_counts, 0, sizeof(int32_t)));
	TRY(args_check_array("expert_ends", given->expert_ends, 0, sizeof(int32_t)));
	TRY(args_check_array("source_ends", given->source_ends, 0, sizeof(int32_t)));
	TRY(moe_check_indices("topk_idx", given->topk_idx, (uint64_t)given->tokens * given->topk,
			      given->index));
	args->buffer = moe->buffer;
	args->params =
		moe_params_of(MOE_HT_PLAN, &(struct epd_moe_shape){.experts = given->experts}, 0);
	args->params.of[MOE_PARAM_OPTIONS] = MOE_OPTION_BITS_OF(MOE_OPTION_LAYOUT, given->layout);
	args->params_hash = moe_params_hash(&args->params);
	args->counts = (struct moe_counts *)moe->counts.address;
	return moe_lay_out_plan(&moe->space, args);
}

/* Filling the plan's first struct is enough to make later calls reject it. */
static struct moe_fill_args plan_outputs(const struct moe_plan_args *args)
{
	uint64_t world = (uint64_t)args->buffer.view.world;

	return (struct moe_fill_args){
		.outputs = {{args->given.plan, sizeof(struct moe_plan)},
			    {args->given.expert_rows, args->local_experts * sizeof(int32_t)},
			    {args->given.rank_prefix, world * world * sizeof(int32_t)},
			    {args->given.counts, args->local_experts * sizeof(int32_t)},
			    {args->given.expert_ends, args->local_experts * sizeof(int32_t)},
			    {args->given.source_ends, world * sizeof(int32_t)}}};
}

/* A block numbers the tokens of some ranks, and in a grouped plan those of some experts too. */
static uint32_t plan_blocks(const struct epd_moe *moe, const struct epd_moe_ht_plan_args *given)
{
	uint64_t experts = given->layout == EPD_MOE_GROUPED ? given->experts : 0;

	return (uint32_t)least_of(given->blocks ?: moe->ht_blocks,
				  most_of((uint64_t)moe->workspace.job->world, experts));
}

static int prepare_plan(struct epd_moe *moe, const void *args, struct moe_call *call)
{
	struct moe_plan_args *plan = &call->storage.plan;

	moe->has_counts = false;
	*plan = (struct moe_plan_args){0};
	TRY(moe_ht_take_plan(args, &plan->given));
	TRY(build_plan_args(moe, plan));
	moe->has_counts = true;
	call->launch =
		(struct moe_kernel_launch){moe->kernels.ht_plan, plan_blocks(moe, &plan->given),
					   moe->build.channel_threads, plan, sizeof(*plan)};
	call->fill = plan_outputs(plan);
	return 0;
}

int epd_moe_ht_plan(struct epd_moe *moe, const struct epd_moe_ht_plan_args *args, void *stream)
{
	REQUIRE_MOE(moe);
	return moe_call_make(moe, prepare_plan, args, NULL, stream);
}

static int read_counts(struct epd_moe *moe, uint32_t *rows, int32_t *expert_rows, void *stream)
{
	const struct moe_counts *counts = (const struct moe_counts *)moe->counts.host;

	if (!moe->has_counts)
		return fail(EPD_ERR_INVALID,
			    "there are no counts until epd_moe_ht_plan has succeeded");
	TRY(job_sync_on(moe->workspace.job, stream));
	TRY(fault_log_get(&moe->workspace.faults, NULL));
	*rows = counts->rows;
	if (expert_rows)
		memcpy(expert_rows, counts->expert_rows, counts->experts * sizeof(*expert_rows));
	return 0;
}

int epd_moe_ht_counts(struct epd_moe *moe, uint32_t *rows, int32_t *expert_rows, void *stream)
{
	int status;

	REQUIRE_MOE(moe);
	REQUIRE(rows);
	*rows = 0;
	pthread_mutex_lock(&moe->calling);
	status = read_counts(moe, rows, expert_rows, stream);
	pthread_mutex_unlock(&moe->calling);
	return status;
}

/*
 * Completes and checks an `ht` whose arrays are set. A dispatch's inputs have `tokens` rows and its
 * outputs `rows`; for a combine it is the reverse.
 */
static int build_ht_args(struct epd_moe *moe, struct moe_ht *ht)
{
	bool dispatches = ht->params.of[MOE_PARAM_KIND] == MOE_HT_DISPATCH,
	     has_weights = MOE_OPTION(ht->params, MOE_OPTION_WEIGHTS);
	uint32_t inputs = dispatches ? ht->tokens : ht->rows,
		 outputs = dispatches ? ht->rows : ht->tokens;

	ht->buffer = moe->buffer;
	ht->nodes = moe->nodes;
	ht->params.of[MOE_PARAM_BLOCKS] = ht->params.of[MOE_PARAM_BLOCKS] ?: moe->ht_blocks;
	TRY(moe_lay_out_ht(&moe->space, ht));
	ht->params_hash = moe_params_hash(&ht->params);
	/*
	 * Members may always read x in place, as they learn at the last barrier if they were given
	 * up. A queue may only if a failure stops the stream, since it could read x after the call.
	 */
	ht->x_in_heap = (moe->accepts_writes || !moe->buffer.has_queues) &&
			moe_in_heap(moe, ht->x, (uint64_t)inputs * ht->row_bytes);
	TRY(args_check_array("plan", ht->plan, 1, MOE_ALIGNMENT));
	TRY(moe_check_rows("x", ht->x, inputs, ht->row_bytes));
	TRY(moe_check_rows("out", ht->out, outputs, ht->row_bytes));
	TRY(args_check_array("topk_weights", ht->topk_weights, has_weights ? inputs : 0,
			     sizeof(float)));
	return args_check_array("out_weights", ht->out_weights, has_weights ? outputs : 0,
				sizeof(float));
}

static struct moe_ht_scales scales_of(const struct epd_moe_ht_dispatch_args *given,
				      const void *data, const uint64_t strides[2])
{
	const uint32_t word = sizeof(uint32_t), in_word = word / given->scale_width;
	bool has_strides = strides[0] || strides[1];
	struct moe_ht_scales scales = {
		(char *)data,
		{has_strides ? strides[0] : given->scale_words, has_strides ? strides[1] : 1},
		given->scale_words,
		given->scale_width};

	if (scales.strides[1] != 1 || (scales.strides[0] | scales.count) % in_word ||
	    (uintptr_t)data % word)
		return scales;
	return (struct moe_ht_scales){
		scales.data, {scales.strides[0] / in_word, 1}, scales.count / in_word, word};
}

static int build_scales(const struct epd_moe_ht_dispatch_args *given,
			struct moe_ht_dispatch_args *args)
{
	uint64_t count = given->scale_words;

	args->scales_at = (1 + given->has_weights) * given->shape.topk;
	args->scales = scales_of(given, given->scales, given->scale_strides);
	args->out_scales = scales_of(given, given->out_scales, given->out_scale_strides);
	args->tiled_scales = given->tiled_scales;
	TRY(moe_check_out_strides(given->out_scale_strides, given->rows, count));
	TRY(args_check_array("scales", given->scales, count * given->tokens, given->scale_width));
	return args_check_array("out_scales", given->out_scales, count * given->rows,
				given->tiled_scales ? sizeof(uint32_t) : given->scale_width);
}

static int build_dispatch_args(struct epd_moe *moe, const struct epd_moe_ht_dispatch_args *given,
			       struct moe_ht_dispatch_args *args)
{
	bool is_grouped = given->layout == EPD_MOE_GROUPED;
	uint64_t topk = given->shape.topk;
	struct moe_ht *ht = &args->ht;

	ht->plan = given->plan;
	ht->x = given->x;
	ht->topk_weights = given->topk_weights;
	ht->out = given->out;
	ht->out_weights = given->has_weights ? given->out_weights : NULL;
	args->local_experts =
		(uint32_t)ceil_div(given->shape.experts, (uint64_t)moe->workspace.job->world);
	args->index_is_32 = given->index == EPD_MOE_INT32;
	args->topk_idx = given->topk_idx;
	args->out_idx = given->out_idx;
	args->source_tokens = given->source_tokens;
	args->token_rows = given->token_rows;
	args->global_indices = given->global_indices;
	args->zero_padding = given->zero_padding;
	TRY(build_ht_args(moe, ht));
	/* A masked rank that wakes up late must not be able to write into the caller's memory. */
	args->out_in_heap = moe->accepts_writes && !moe->buffer.shrink && !is_grouped &&
			    moe_in_heap(moe, given->out, (uint64_t)given->rows * ht->row_bytes);
	TRY(build_scales(given, args));
	TRY(moe_check_indices("topk_idx", given->topk_idx, is_grouped ? 0 : topk * given->tokens,
			      given->index));
	TRY(moe_check_indices("out_idx", given->out_idx,
			      given->layout == EPD_MOE_DEFAULT_ROWS ? topk * given->rows : 0,
			      given->index));
	TRY(args_check_array("token_rows", given->token_rows, 0, sizeof(int32_t)));
	return args_check_array("source_tokens", given->source_tokens, 0, sizeof(int32_t));
}

static int build_combine_args(struct epd_moe *moe, const struct epd_moe_ht_combine_args *given,
			      struct moe_ht_combine_args *args)
{
	struct moe_ht *ht = &args->ht;

	ht->plan = given->plan;
	ht->x = given->x;
	ht->topk_weights = given->topk_weights;
	ht->out = given->out;
	ht->out_weights = given->has_weights ? given->out_weights : NULL;
	args->biases[0] = given->biases[0];
	args->biases[1] = given->biases[1];
	args->merges_nodes = given->sums == EPD_MOE_SUMS_BY_NODE && moe->n_nodes > 1;
	args->node_of = moe->node_of;
	TRY(build_ht_args(moe, ht));
	if (given->sums == EPD_MOE_DEFAULT_SUMS) {
		TRY(args_check_array("source_tokens", given->source_tokens, given->rows,
				     sizeof(int32_t)));
		args->source_tokens = given->source_tokens;
		args->source_stride = 1;
	} else {
		TRY(args_check_array("token_rows", given->token_rows, given->received,
				     sizeof(int32_t)));
		args->token_rows = given->token_rows;
		args->source_tokens = given->token_rows ? given->token_rows + 1 : NULL;
		args->source_stride = MOE_TOKEN_ROWS_AT + given->topk;
	}
	TRY(args_check_array("biases[0]", given->biases[0], 0, MOE_ALIGNMENT));
	return args_check_array("biases[1]", given->biases[1], 0, MOE_ALIGNMENT);
}

static struct moe_output scales_output(const struct moe_ht_dispatch_args *args)
{
	const struct moe_ht_scales *scales = &args->out_scales;
	uint64_t rows = args->ht.rows, words = args->ht.extra_words - args->scales_at;

	if (args->tiled_scales)
		return (struct moe_output){scales->data, round_up(rows, MOE_SCALE_TILE_ROWS) *
								 words * sizeof(uint32_t)};
	if (!rows || !words)
		return (struct moe_output){0};
	return (struct moe_output){scales->data, ((rows - 1) * scales->strides[0] +
						  (scales->count - 1) * scales->strides[1] + 1) *
							 scales->width};
}

static struct moe_fill_args dispatch_outputs(const struct epd_moe_ht_dispatch_args *given,
					     const struct moe_ht_dispatch_args *args)
{
	uint64_t rows = given->rows, topk = given->shape.topk,
		 index_bytes = args->index_is_32 ? sizeof(int32_t) : sizeof(int64_t);

	return (struct moe_fill_args){
		.outputs = {{given->out, rows * args->ht.row_bytes},
			    {args->ht.out_weights,
			     rows * (given->layout == EPD_MOE_GROUPED ? 1 : topk) * sizeof(float)},
			    scales_output(args),
			    {given->out_idx, rows * topk * index_bytes},
			    {given->source_tokens, rows * sizeof(int32_t)},
			    {given->token_rows,
			     given->received * (MOE_TOKEN_ROWS_AT + topk) * sizeof(int32_t)}}};
}

static bool needs_general_dispatch(const struct epd_moe_ht_dispatch_args *given,
				   const struct moe_ht_dispatch_args *args)
{
	const struct moe_ht_scales *out = &args->out_scales;
	bool has_simple_scales = args->scales.width == sizeof(uint32_t) &&
				 out->width == sizeof(uint32_t) && out->strides[0] == out->count &&
				 out->strides[1] == 1 && !args->tiled_scales;

	return given->layout != EPD_MOE_DEFAULT_ROWS || !has_simple_scales;
}

/* `ht` is the first member of the kernel's arguments. */
static struct moe_kernel_launch channels_of(const struct epd_moe *moe,
					    const struct epd_kernel *kernel,
					    const struct moe_ht *ht, size_t args_size)
{
	return (struct moe_kernel_launch){kernel, ht->params.of[MOE_PARAM_BLOCKS],
					  moe->build.channel_threads, ht, args_size};
}

static int prepare_dispatch(struct epd_moe *moe, const void *args, struct moe_call *call)
{
	struct moe_ht_dispatch_args *dispatch = &call->storage.dispatch;
	struct epd_moe_ht_dispatch_args given = {0};

	*dispatch = (struct moe_ht_dispatch_args){0};
	TRY(moe_ht_take_dispatch(args, &given, &dispatch->ht));
	TRY(build_dispatch_args(moe, &given, dispatch));
	call->launch = channels_of(moe,
				   needs_general_dispatch(&given, dispatch)
					   ? moe->kernels.ht_dispatch_general
					   : moe->kernels.ht_dispatch,
				   &dispatch->ht, sizeof(*dispatch));
	call->fill = dispatch_outputs(&given, dispatch);
	return 0;
}

static int prepare_combine(struct epd_moe *moe, const void *args, struct moe_call *call)
{
	struct moe_ht_combine_args *combine = &call->storage.combine;
	struct epd_moe_ht_combine_args given = {0};
	bool is_general;

	*combine = (struct moe_ht_combine_args){0};
	TRY(moe_ht_take_combine(args, &given, &combine->ht));
	TRY(build_combine_args(moe, &given, combine));
	is_general = given.sums != EPD_MOE_DEFAULT_SUMS || given.type != EPD_MOE_TYPE_BF16;
	call->launch = channels_of(
		moe, is_general ? moe->kernels.ht_combine_general : moe->kernels.ht_combine,
		&combine->ht, sizeof(*combine));
	call->fill = (struct moe_fill_args){
		.outputs = {{given.out, (uint64_t)given.tokens * combine->ht.row_bytes},
			    {combine->ht.out_weights,
			     (uint64_t)given.tokens * given.topk * sizeof(float)}}};
	return 0;
}

int epd_moe_ht_dispatch(struct epd_moe *moe, const struct epd_moe_ht_dispatch_args *args,
			void *stream)
{
	REQUIRE_MOE(moe);
	return moe_call_make(moe, prepare_dispatch, args, NULL, stream);
}

int epd_moe_ht_combine(struct epd_moe *moe, const struct epd_moe_ht_combine_args *args,
		       void *stream)
{
	REQUIRE_MOE(moe);
	return moe_call_make(moe, prepare_combine, args, NULL, stream);
}
