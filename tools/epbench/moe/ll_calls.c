/* Makes the arguments and arrays of the low-latency calls, and checks a dispatch's counts. */
#include "tools/epbench/moe/ll_calls.h"

int ll_dispatch(void *mode, void *stream)
{
	struct ll_calls *calls = mode;

	return bench_adopt(epd_moe_ll_dispatch(calls->rank->moe, &calls->dispatch, NULL, stream));
}

int ll_combine(void *mode, void *stream)
{
	struct ll_calls *calls = mode;

	return bench_adopt(epd_moe_ll_combine(calls->rank->moe, &calls->combine, NULL, stream));
}

int ll_send_dispatch(void *mode, void *stream)
{
	struct ll_calls *calls = mode;

	return bench_adopt(
		epd_moe_ll_dispatch(calls->rank->moe, &calls->dispatch, &calls->ticket, stream));
}

int ll_send_combine(void *mode, void *stream)
{
	struct ll_calls *calls = mode;

	return bench_adopt(
		epd_moe_ll_combine(calls->rank->moe, &calls->combine, &calls->ticket, stream));
}

int ll_receive(void *mode, void *stream)
{
	struct ll_calls *calls = mode;

	return bench_adopt(epd_moe_ll_receive(calls->rank->moe, calls->ticket, stream));
}

static const struct step steps[] = {{{ll_send_dispatch, ll_receive}, ll_dispatch},
				    {{ll_send_combine, ll_receive}, ll_combine}};

static int check_ranges(struct ll_calls *calls, uint32_t expert, const int64_t *ranges)
{
	uint32_t ranks = calls->rank->routing.ranks;
	const uint32_t *due = &calls->rank->tally.expert_rows[(size_t)expert * ranks];
	uint64_t rows = tally_expert_rows(&calls->rank->tally, ranks, expert);

	for (uint32_t source = 0; source < ranks; source++) {
		uint64_t first = (uint64_t)ranges[source] >> RANGE_SHIFT;
		uint32_t count = (uint32_t)ranges[source];

		if (count != due[source] || (count && first + count > rows))
			return fail(
				EPD_ERR_MISMATCH,
				"wrong data from dispatch: rank %u's range for local expert %u is "
				"%u rows from %ju, and not %u of the %ju",
				source, expert, count, (uintmax_t)first, due[source],
				(uintmax_t)rows);
	}
	return 0;
}

static int check_expert_ends(struct ll_calls *calls)
{
	struct rank *rank = calls->rank;
	uint32_t experts = routing_local_experts(&rank->routing);
	uint64_t due = 0;

	TRY(bench_fetch(rank->bench, calls->dispatch.expert_ends, experts * sizeof(int32_t)));
	for (uint32_t expert = 0; expert < experts; expert++) {
		int32_t end = ((const int32_t *)rank->bench->staging)[expert];

		due += tally_expert_rows(&rank->tally, rank->routing.ranks, expert);
		if ((uint64_t)end != due)
			return fail(
				EPD_ERR_MISMATCH,
				"wrong data from dispatch: local expert %u ends at row %d, not %ju",
				expert, end, (uintmax_t)due);
	}
	return 0;
}

static int check_dispatch(void *mode)
{
	struct ll_calls *calls = mode;
	struct bench *bench = calls->rank->bench;
	size_t ranks = calls->rank->routing.ranks,
	       experts = routing_local_experts(&calls->rank->routing);

	TRY(bench_fetch(bench, calls->dispatch.counts, experts * sizeof(int32_t)));
	TRY(trip_check_counts(&calls->trip, (const int32_t *)bench->staging));
	if (calls->rank->layout != EPD_MOE_PADDED)
		return check_expert_ends(calls);
	TRY(bench_fetch(bench, calls->dispatch.ranges, experts * ranks * sizeof(int64_t)));
	for (uint32_t expert = 0; expert < experts; expert++)
		TRY(check_ranges(calls, expert, (const int64_t *)bench->staging + expert * ranks));
	return 0;
}

/* Everything but the arrays and their rows. */
static struct ll_calls describe_calls(const struct rank *rank)
{
	const struct config *config = rank->bench->config;

	return (struct ll_calls){.dispatch = {.size = sizeof(struct epd_moe_ll_dispatch_args),
					      .shape = rank->shape,
					      .tokens = rank->routing.tokens,
					      .format = rank->fp8 ? EPD_MOE_FP8 : EPD_MOE_BF16,
					      .layout = rank->layout,
					      .acquires = config->in_place,
					      .has_weights = rank->layout != EPD_MOE_PADDED},
				 .combine = {.size = sizeof(struct epd_moe_ll_combine_args),
					     .shape = rank->shape,
					     .tokens = rank->routing.tokens,
					     .in_place = config->in_place,
					     .layout = rank->layout,
					     .sums = config->sums}};
}

/* The heap is sized before the nodes are known, and so for any. */
int ll_buffer_bytes(const struct rank *rank, uint32_t hidden, bool fp8, uint64_t *bytes)
{
	struct ll_calls calls = describe_calls(rank);
	uint32_t ranks = rank->routing.ranks;
	bool shrink = rank->bench->config->shrink;
	uint64_t wanted;

	calls.dispatch.shape.hidden = calls.combine.shape.hidden = hidden;
	calls.dispatch.format = fp8 ? EPD_MOE_FP8 : EPD_MOE_BF16;
	if (rank->layout == EPD_MOE_PADDED)
		return bench_adopt(epd_moe_ll_bytes(&calls.dispatch.shape, ranks, shrink, bytes));
	*bytes = 0;
	for (uint32_t per_node = 1; per_node <= ranks; per_node++) {
		EPD_TRY(epd_moe_ll_bytes_for(&calls.dispatch, &calls.combine, ranks, per_node,
					     shrink, &wanted));
		*bytes = wanted > *bytes ? wanted : *bytes;
	}
	return 0;
}

int ll_output_rows(const struct rank *rank, uint32_t *rows)
{
	uint32_t ranks = rank->routing.ranks;
	uint64_t padded =
		(uint64_t)routing_local_experts(&rank->routing) * ranks * rank->shape.token_cap;

	if (rank->layout != EPD_MOE_PADDED)
		return bench_adopt(
			epd_moe_ll_most_rows(&rank->shape, ranks, rank->layout, 1, rows));
	*rows = (uint32_t)padded;
	return *rows == padded
		       ? 0
		       : fail(EPD_ERR_LIMIT, "%ju padded rows are too many; use fewer --tokens",
			      (uintmax_t)padded);
}

/* The weights stay at the source, and combine applies them. */
static int prepare_padded(struct ll_calls *calls)
{
	struct rank *rank = calls->rank;
	struct experts_args *experts = &calls->trip.experts;

	experts->groups = routing_local_experts(&rank->routing);
	experts->group_rows = experts->scale_strides[1] = calls->rows / experts->groups;
	experts->scale_strides[0] = 1;
	TRY(rank_alloc(rank, sizeof(int64_t) * experts->groups * experts->ranks,
		       &calls->dispatch.ranges));
	experts->ranges = calls->dispatch.ranges;
	calls->combine.topk_idx = calls->trip.tokens.experts;
	calls->combine.topk_weights = calls->trip.tokens.weights;
	return 0;
}

/* The weights travel with the rows, and the experts apply them. */
static int prepare_packed(struct ll_calls *calls)
{
	struct rank *rank = calls->rank;
	struct epd_moe_ll_dispatch_args *args = &calls->dispatch;
	bool plain = rank->layout == EPD_MOE_PLAIN;
	uint64_t choices = (uint64_t)calls->rows * (plain ? rank->shape.topk : 1);

	args->rows = calls->combine.rows = calls->rows;
	args->topk_weights = calls->trip.tokens.weights;
	TRY(rank_alloc(rank, choices * sizeof(float), &args->out_weights));
	TRY(plain ? rank_alloc(rank, choices * sizeof(int64_t), &args->out_idx) : 0);
	TRY(rank_alloc(rank, routing_local_experts(&rank->routing) * sizeof(int32_t),
		       &args->expert_ends));
	calls->trip.experts.experts = args->out_idx;
	calls->trip.experts.weights = args->out_weights;
	return trip_expect_packed_rows(&calls->trip);
}

static int make_outputs(struct ll_calls *calls)
{
	struct rank *rank = calls->rank;
	struct epd_moe_ll_dispatch_args *args = &calls->dispatch;
	struct experts_args *experts = &calls->trip.experts;
	uint64_t rows = calls->rows, handle_bytes;

	EPD_TRY(epd_moe_ll_handle_bytes(&rank->shape, rank->routing.ranks, &handle_bytes));
	TRY(rank_alloc(rank, handle_bytes, &args->handle));
	/* The floor writes rows here with their scales, in whole wides. */
	TRY(rank_alloc(rank, rows * rank_dispatch_bytes(rank) + WIDE_BYTES, &args->out));
	if (rank->fp8)
		TRY(rank_alloc(rank, rows * rank_scales(rank) * sizeof(float), &args->out_scales));
	TRY(rank_alloc(rank, routing_local_experts(&rank->routing) * sizeof(int32_t),
		       &args->counts));
	TRY(rank_alloc(rank, rows * sizeof(int32_t), &args->source_tokens));
	experts->source_tokens = args->source_tokens;
	experts->rows = args->out;
	experts->scales = args->out_scales;
	return calls->combine.in_place
		       ? 0
		       : rank_alloc(rank, rows * rank_combine_bytes(rank), &experts->out);
}

void ll_calls_follow_buffer(struct ll_calls *calls)
{
	if (calls->combine.in_place)
		calls->trip.experts.out = epd_moe_in_place_rows(calls->rank->moe);
	calls->combine.x = calls->trip.experts.out;
}

int ll_calls_open(struct ll_calls *calls, struct rank *rank)
{
	struct trip *trip = &calls->trip;

	*calls = describe_calls(rank);
	calls->rank = rank;
	TRY(ll_output_rows(rank, &calls->rows));
	TRY(trip_open(trip, rank, false));
	TRY(make_outputs(calls));
	calls->dispatch.x = trip->tokens.rows;
	calls->dispatch.topk_idx = trip->tokens.experts;
	calls->combine.handle = calls->dispatch.handle;
	calls->combine.out = trip->sums.rows;
	ll_calls_follow_buffer(calls);
	trip->steps = steps;
	trip->check_dispatch = check_dispatch;
	return rank->layout == EPD_MOE_PADDED ? prepare_padded(calls) : prepare_packed(calls);
}
