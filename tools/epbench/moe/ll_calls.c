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

static int check_dispatch(void *mode)
{
	struct ll_calls *calls = mode;
	struct bench *bench = calls->rank->bench;
	size_t ranks = calls->rank->routing.ranks, experts = calls->trip.experts.groups;

	TRY(bench_fetch(bench, calls->dispatch.counts, experts * sizeof(int32_t)));
	TRY(trip_check_counts(&calls->trip, (const int32_t *)bench->staging));
	TRY(bench_fetch(bench, calls->dispatch.ranges, experts * ranks * sizeof(int64_t)));
	for (uint32_t expert = 0; expert < experts; expert++)
		TRY(check_ranges(calls, expert, (const int64_t *)bench->staging + expert * ranks));
	return 0;
}

uint64_t ll_output_rows(const struct rank *rank)
{
	return (uint64_t)routing_local_experts(&rank->routing) * rank->routing.ranks *
	       rank->shape.token_cap;
}

static int make_outputs(struct ll_calls *calls)
{
	struct rank *rank = calls->rank;
	struct epd_moe_ll_dispatch_args *args = &calls->dispatch;
	struct experts_args *experts = &calls->trip.experts;
	uint64_t groups = routing_local_experts(&rank->routing), ranks = rank->routing.ranks;
	uint64_t rows = ll_output_rows(rank), handle_bytes;

	EPD_TRY(epd_moe_ll_handle_bytes(&rank->shape, rank->routing.ranks, &handle_bytes));
	TRY(rank_alloc(rank, handle_bytes, &args->handle));
	/* The floor writes rows here with their scales, in whole wides. */
	TRY(rank_alloc(rank, rows * rank_dispatch_bytes(rank) + WIDE_BYTES, &args->out));
	if (rank->fp8)
		TRY(rank_alloc(rank, rows * rank_scales(rank) * sizeof(float), &args->out_scales));
	TRY(rank_alloc(rank, groups * sizeof(int32_t), &args->counts));
	TRY(rank_alloc(rank, rows * sizeof(int32_t), &args->source_tokens));
	TRY(rank_alloc(rank, groups * ranks * sizeof(int64_t), &args->ranges));
	experts->groups = (uint32_t)groups;
	experts->group_rows = experts->scale_strides[1] = rows / groups;
	experts->scale_strides[0] = 1;
	experts->ranges = args->ranges;
	experts->source_tokens = args->source_tokens;
	experts->rows = args->out;
	experts->scales = args->out_scales;
	return rank_alloc(rank, rows * rank_combine_bytes(rank), &experts->out);
}

int ll_calls_open(struct ll_calls *calls, struct rank *rank)
{
	struct trip *trip = &calls->trip;

	calls->rank = rank;
	TRY(trip_open(trip, rank, false));
	calls->dispatch =
		(struct epd_moe_ll_dispatch_args){.size = sizeof(calls->dispatch),
						  .shape = rank->shape,
						  .tokens = rank->routing.tokens,
						  .format = rank->fp8 ? EPD_MOE_FP8 : EPD_MOE_BF16,
						  .x = trip->tokens.rows,
						  .topk_idx = trip->tokens.experts};
	TRY(make_outputs(calls));
	calls->combine = (struct epd_moe_ll_combine_args){.size = sizeof(calls->combine),
							  .shape = rank->shape,
							  .tokens = rank->routing.tokens,
							  .x = trip->experts.out,
							  .topk_idx = trip->tokens.experts,
							  .topk_weights = trip->tokens.weights,
							  .handle = calls->dispatch.handle,
							  .out = trip->sums.rows};
	trip->steps = steps;
	trip->check_dispatch = check_dispatch;
	return 0;
}
