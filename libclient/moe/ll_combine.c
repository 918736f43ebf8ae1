/* The host's side of low-latency combine, and of the rows that it can read in place. */

#include "libclient/moe/ll_call.h"
#include "libclient/transport/region.h"

static int check_unused(const struct epd_moe_ll_combine_args *given,
			const struct moe_ll_combine_args *args)
{
	bool is_padded = args->ll.layout == EPD_MOE_PADDED;

	TRY(moe_ll_refuse_if(is_padded && given->rows, "rows", "the layout PLAIN or GROUPED"));
	TRY(moe_ll_refuse_if(!is_padded && given->topk_idx, "topk_idx",
			     "the layout PADDED; the others sum all of the dispatch's choices"));
	TRY(moe_ll_refuse_if(!is_padded && given->topk_weights, "topk_weights",
			     "the layout PADDED; the others' sum is unweighted"));
	TRY(moe_ll_refuse_if(!given->has_weights && given->row_weights, "row_weights",
			     "has_weights"));
	TRY(moe_ll_refuse_if(!given->has_weights && given->out_weights, "out_weights",
			     "has_weights"));
	TRY(moe_ll_refuse_if(given->signals && args->merges, "signals",
			     "a row for each expert, and no partial sums"));
	return moe_ll_refuse_if(!given->signals && (given->signals_per_expert ||
						    given->signal_rows || given->signal_value),
				"a signal's count, rows or value", "signals");
}

static int check_signals(const struct epd_moe_ll_combine_args *given, uint32_t ranks)
{
	uint64_t needed = given->signal_rows ? ceil_div((uint64_t)ranks * given->shape.token_cap,
							given->signal_rows)
					     : 1;

	TRY(moe_ll_refuse_if(given->signals && !given->signal_value, "signals",
			     "a signal_value above 0"));
	if (given->signals && given->signals_per_expert < needed)
		return fail(EPD_ERR_INVALID,
			    "signals_per_expert is %u, and an expert's rows need %ju",
			    given->signals_per_expert, (uintmax_t)needed);
	return args_check_array("signals", given->signals, 0, sizeof(uint32_t));
}

static uint64_t x_bytes_of(const struct moe_ll_combine_args *args)
{
	return args->rows ? (uint64_t)(args->rows - 1) * args->x_stride_bytes + args->row_bytes : 0;
}

static int check_x(struct epd_moe *moe, const struct epd_moe_ll_combine_args *given,
		   const struct moe_ll_combine_args *args)
{
	uint64_t bytes = x_bytes_of(args);

	if (given->in_place && bytes &&
	    !moe_lies_in(moe->in_place_rows, moe->in_place_bytes, given->x, bytes))
		return fail(EPD_ERR_RANGE,
			    "with in_place, all %ju bytes of x must lie in epd_moe_in_place_rows, "
			    "which has the buffer's in_place_bytes of %ju",
			    (uintmax_t)bytes, (uintmax_t)moe->in_place_bytes);
	if (given->zero_copy && bytes && !moe_in_heap(moe, given->x, bytes) &&
	    !regions_cover(&moe->workspace.job->transport, given->x, bytes))
		return fail(
			EPD_ERR_RANGE,
			"with zero_copy, all %ju bytes of x must lie in the heap or in one region",
			(uintmax_t)bytes);
	return args_check_array("x", given->x, args->rows, MOE_ALIGNMENT);
}

static int check_arrays(const struct epd_moe_ll_combine_args *given,
			const struct moe_ll_combine_args *args)
{
	uint32_t weighted = args->ll.layout == EPD_MOE_PADDED ? given->tokens : 0;

	TRY(moe_check_indices("topk_idx", given->topk_idx, weighted, given->index));
	TRY(args_check_array("topk_weights", given->topk_weights, weighted, sizeof(float)));
	TRY(args_check_array("row_weights", given->row_weights, given->has_weights && args->rows,
			     sizeof(float)));
	TRY(args_check_array("out_weights", given->out_weights, given->has_weights && given->tokens,
			     sizeof(float)));
	TRY(args_check_array("biases[0]", given->biases[0], 0, MOE_ALIGNMENT));
	TRY(args_check_array("biases[1]", given->biases[1], 0, MOE_ALIGNMENT));
	return args_check_array("out", given->out, given->tokens, MOE_ALIGNMENT);
}

static void take_arrays(const struct epd_moe_ll_combine_args *given,
			struct moe_ll_combine_args *args)
{
	args->ll.tokens = given->tokens;
	args->ll.index_is_32 = given->index == EPD_MOE_INT32;
	args->ll.x = given->x;
	args->ll.topk_idx = given->topk_idx;
	args->ll.topk_weights = given->topk_weights;
	args->ll.out = given->out;
	args->ll.out_weights = given->out_weights;
	args->ll.wait_ns = given->wait_ns;
	for (size_t i = 0; i < MOE_BIAS_COUNT; i++)
		if (given->biases[i])
			args->bias_rows[args->biases++] = given->biases[i];
	args->row_weights = given->row_weights;
	args->signals = given->signals;
	args->signals_per_expert = given->signals_per_expert;
	args->signal_rows = given->signal_rows;
	args->signal_value = given->signal_value;
}

/*
 * Peers read x in place only where a failure stops the stream, since a rank that was given up could
 * otherwise read it after its reuse. A queue cannot send weights from x. This rank's own rows need
 * no copy if x lasts until the receive, and they go through nothing else on their way.
 */
static void choose_copies(const struct epd_moe *moe, const struct epd_moe_ll_combine_args *given,
			  const struct moe_call *call, struct moe_ll_combine_args *args)
{
	bool zero_copy = given->zero_copy && !call->overwrites_input;
	bool sums_rows = args->merges && args->ll.layout == EPD_MOE_GROUPED;

	args->sums_by_node = given->sums == EPD_MOE_SUMS_BY_NODE && moe->n_nodes > 1;
	args->reads_in_place = given->in_place && moe->reads_in_place;
	args->zero_copy = (zero_copy || args->reads_in_place) && !given->has_weights;
	args->flushes = zero_copy && moe->buffer.has_queues;
	args->reads_own_rows = (call->is_whole || zero_copy || args->reads_in_place) &&
			       !given->has_weights && !given->signals &&
			       args->wire.format == MOE_FORMAT_BF16;
	args->sorts =
		args->sums_by_node || (sums_rows && (args->reads_in_place || args->reads_own_rows));
	/* The usual kernel can make one partial sum of BF16, which does for this rank's own rows.
	 */
	args->nests = args->sorts && (args->sums_by_node || args->reads_in_place ||
				      given->type != EPD_MOE_TYPE_BF16);
}

/* Cuts each token's sum into spans of whole pieces, so that there are about as many as `waves`. */
static struct moe_sum_parts sum_parts_of(const struct epd_moe *moe,
					 const struct moe_ll_combine_args *args, uint32_t waves)
{
	uint32_t units = args->row_bytes / UNIT_BYTES;
	uint32_t span = (uint32_t)round_up(ceil_div(units, waves / (args->ll.tokens ?: 1) ?: 1),
					   (uint64_t)MOE_TOKEN_HELD * moe->build.wave_size);
	uint32_t parts = (uint32_t)ceil_div(units, span);

	return (struct moe_sum_parts){moe_divisor_of(parts), parts, span};
}

/*
 * Returns the blocks of the receive. With `signals` the other SMs are the experts', but only until
 * the send has ended, so a receive of its own takes them all.
 */
static uint32_t share_work(const struct epd_moe *moe, uint32_t blocks, bool is_whole,
			   struct moe_ll_combine_args *args)
{
	struct moe_ll *ll = &args->ll;
	const struct moe_nodes *nodes = &moe->nodes;
	uint32_t receivers = args->signals && !is_whole ? moe->ll_blocks : blocks;
	uint32_t block_waves = moe->build.threads / moe->build.wave_size,
		 piece_bytes = moe->build.piece_units * UNIT_BYTES;
	struct moe_ll_split split = {args->row_bytes,
				     args->merges && ll->layout == EPD_MOE_GROUPED ? piece_bytes / 2
										   : piece_bytes,
				     !args->merges};

	/* One wave has to encode a row, or to take its slot in the outbox. */
	if (args->wire.format != MOE_FORMAT_BF16 || (moe->buffer.has_queues && !ll->by_node) ||
	    args->reads_in_place || args->signals)
		split.part_bytes = 0;
	args->moves_rows =
		!args->reads_in_place || moe->buffer.has_queues || ll->has_weights || args->signals;
	ll->items = args->moves_rows ? blocks : 1;
	ll->work_slices = moe_ll_work_slices(moe, blocks * block_waves, ll->tokens, split);
	/* By record, a wave with all of a token's rows has up to K times another's work. */
	args->by_expert =
		args->signals ||
		(!args->merges && ll->work_slices.token_shift == ll->work_slices.part_shift &&
		 block_waves % (1U << ll->work_slices.part_shift) == 0);
	args->sums = sum_parts_of(moe, args, receivers * moe->build.workers);
	if (ll->by_node) {
		uint32_t outside = (uint32_t)moe->workspace.job->world - nodes->size;

		args->sources = outside > nodes->member
					? (uint32_t)ceil_div(outside - nodes->member, nodes->size)
					: 0;
	}
	return is_whole && args->moves_rows
		       ? blocks
		       : (uint32_t)least_of(receivers, (uint64_t)ll->tokens * args->sums.parts + 1);
}

/* Of the send's inputs. */
static bool overwrites_input(const struct moe_fill_args *outputs,
			     const struct moe_ll_combine_args *args)
{
	uint64_t weights =
		args->ll.layout == EPD_MOE_PLAIN ? args->ll.params.of[MOE_PARAM_TOPK] : 1;

	return moe_ll_overlaps(outputs, args->ll.x, x_bytes_of(args)) ||
	       moe_ll_overlaps(outputs, args->row_weights, args->rows * weights * sizeof(float));
}

/* Options are refused on any nodes, so that a program does not come to fail only on several. */
static int check_by_node(const struct epd_moe *moe, const struct epd_moe_ll_combine_args *given,
			 const struct moe_ll_combine_args *args)
{
	if (moe->is_by_node &&
	    (given->sums != EPD_MOE_SUMS_BY_NODE || args->wire.format != MOE_FORMAT_BF16))
		return fail(
			EPD_ERR_INVALID,
			"a buffer with `by_node` combines only with EPD_MOE_SUMS_BY_NODE, and no "
			"lossy wire format");
	if (moe->buffer.relays && !args->ll.by_node)
		return fail(EPD_ERR_NO_MEMORY,
			    "this MoE buffer is too small to combine by node; create it with what "
			    "epd_moe_ll_bytes_for gives for nodes of %u ranks",
			    moe->nodes.size);
	return 0;
}

static int prepare(struct epd_moe *moe, const void *caller_args, struct moe_call *call)
{
	struct moe_inflight *inflight = moe_next_inflight(moe);
	struct moe_ll_combine_args *args = &inflight->args.combine;
	uint32_t ranks = (uint32_t)moe->workspace.job->world;
	struct epd_moe_ll_combine_args given;
	bool is_exact;
	uint64_t list_bytes;

	TRY(moe_take_ll_combine(caller_args, &given));
	TRY(moe_shape_ll_combine(&given, ranks, moe->buffer.shrink, args));
	TRY(check_unused(&given, args));
	TRY(moe_check_row_count(given.rows));
	TRY(moe_ll_check_whole(moe, call));
	take_arrays(&given, args);
	TRY(moe_ll_refuse_if(given.in_place && call->overwrites_input, "in_place",
			     "outputs that overlap no input"));
	choose_copies(moe, &given, call, args);
	is_exact = args->wire.format == MOE_FORMAT_BF16;
	args->rows = args->ll.layout == EPD_MOE_PADDED
			     ? args->ll.local_experts * ranks * given.shape.token_cap
			     : given.rows;
	TRY(moe_lay_out_ll_combine(&moe->space,
				   call->is_whole && moe->rails.by_node && args->sums_by_node &&
						   is_exact
					   ? moe->nodes.size
					   : 0,
				   args, &list_bytes));
	TRY(check_by_node(moe, &given, args));
	TRY(moe_ll_complete(moe, &args->ll, given.handle, list_bytes));
	TRY(check_x(moe, &given, args));
	TRY(check_signals(&given, ranks));
	TRY(check_arrays(&given, args));
	inflight->kernel =
		is_exact && args->type == EPD_MOE_TYPE_BF16 && !args->nests && !args->signals
			? moe->kernels.ll_combine
			: moe->kernels.ll_general_combine;
	inflight->blocks =
		share_work(moe, (uint32_t)least_of(given.blocks ?: moe->ll_blocks, moe->ll_blocks),
			   call->is_whole, args);
	inflight->args_size = sizeof(*args);
	inflight->fill = (struct moe_fill_args){
		.outputs = {{given.out, (uint64_t)given.tokens * args->row_bytes},
			    {given.out_weights,
			     (uint64_t)given.tokens * given.shape.topk * sizeof(float)}}};
	call->inflight = inflight;
	call->overwrites_input = overwrites_input(&inflight->fill, args);
	moe_ll_describe_launch(moe, call);
	return 0;
}

int epd_moe_ll_combine(struct epd_moe *moe, const struct epd_moe_ll_combine_args *args,
		       uint64_t *ticket, void *stream)
{
	REQUIRE_MOE(moe);
	return moe_call_make(moe, prepare, args, ticket, stream);
}

void *epd_moe_in_place_rows(const struct epd_moe *moe)
{
	return moe->in_place_rows;
}

int epd_moe_in_place_acquire(struct epd_moe *moe, void *stream)
{
	REQUIRE_MOE(moe);
	return moe_launch_control(moe, stream, moe->kernels.acquire, (struct moe_control_args){0});
}
