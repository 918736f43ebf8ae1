/* Runs the checked round trip of `epbench moe`, and times its two calls. */
#include "tools/epbench/moe/trip.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/epbench/measure.h"
#include "tools/epbench/moe/sums.h"

enum {
	BLOCKS_PER_SM = 4,
	CHECKED_TRIPS = 2,
};

static const char *const call_names[N_CALLS] = {"dispatch", "combine"};

static int upload_routing(struct rank *rank, struct tokens_args *tokens)
{
	size_t count = (size_t)tokens->tokens * tokens->topk;
	int64_t *experts = calloc(count, sizeof(*experts));
	float *weights = calloc(count, sizeof(*weights));
	struct addend *addends = calloc(count, sizeof(*addends));
	int status = experts && weights && addends ? 0 : fail_no_memory();
	struct choices choices;

	for (size_t token = 0; experts && weights && addends && token < tokens->tokens; token++) {
		routing_choose(&rank->routing, tokens->rank, (uint32_t)token, &choices);
		sums_list_addends(rank, &choices, &addends[token * tokens->topk]);
		for (size_t k = 0; k < tokens->topk; k++) {
			experts[token * tokens->topk + k] = choices.experts[k];
			weights[token * tokens->topk + k] = choices.weights[k];
		}
	}
	if (!status)
		status = rank_upload(rank, experts, count * sizeof(*experts), &tokens->experts);
	if (!status)
		status = rank_upload(rank, weights, count * sizeof(*weights), &tokens->weights);
	if (!status)
		status = rank_upload(rank, addends, count * sizeof(*addends), &tokens->addends);
	free(addends);
	free(experts);
	free(weights);
	return status;
}

int trip_open(struct trip *trip, struct rank *rank, bool fp8_tokens)
{
	struct bench *bench = rank->bench;
	uint64_t tokens = rank->routing.tokens;
	uint64_t row_bytes = fp8_tokens ? rank_value_bytes(rank) : rank_combine_bytes(rank);

	*trip = (struct trip){.rank = rank,
			      .tokens = {.rank = (uint32_t)bench->rank,
					 .tokens = rank->routing.tokens,
					 .hidden = rank->shape.hidden,
					 .topk = rank->shape.topk}};
	EPD_TRY(epd_kernel_find(bench->library, "make_tokens", &trip->make_tokens));
	EPD_TRY(epd_kernel_find(bench->library, "run_experts", &trip->run_experts));
	EPD_TRY(epd_kernel_find(bench->library, "check_sums", &trip->check_sums));
	TRY(upload_routing(rank, &trip->tokens));
	TRY(rank_alloc(rank, sizeof(uint64_t), &trip->tokens.wrong));
	trip->sums = trip->tokens;
	trip->experts = (struct experts_args){.ranks = rank->routing.ranks,
					      .hidden = rank->shape.hidden,
					      .topk = rank->shape.topk,
					      .first_expert = trip->tokens.rank *
							      routing_local_experts(&rank->routing),
					      .wrong = trip->tokens.wrong};
	TRY(rank_alloc(rank, tokens * row_bytes, &trip->tokens.rows));
	if (fp8_tokens)
		TRY(rank_alloc(rank, tokens * rank_scales(rank) * sizeof(float),
			       &trip->tokens.scales));
	return rank_alloc(rank, tokens * rank_combine_bytes(rank), &trip->sums.rows);
}

int trip_expect_packed_rows(struct trip *trip)
{
	struct rank *rank = trip->rank;
	struct experts_args *experts = &trip->experts;
	bool grouped = rank->layout == EPD_MOE_GROUPED;
	const uint32_t *counts = grouped ? rank->tally.expert_rows : rank->tally.source_rows;
	size_t n_ranges;
	int64_t *ranges, first = 0;
	int status;

	experts->groups = grouped ? routing_local_experts(&rank->routing) : 1;
	experts->scale_strides[0] = rank_scales(rank);
	experts->scale_strides[1] = 1;
	n_ranges = (size_t)experts->groups * experts->ranks;
	ranges = calloc(n_ranges, sizeof(*ranges));
	if (!ranges)
		return fail_no_memory();
	for (size_t i = 0; i < n_ranges; i++) {
		ranges[i] = first << RANGE_SHIFT | counts[i];
		first += counts[i];
	}
	status = rank_upload(rank, ranges, n_ranges * sizeof(*ranges), &experts->ranges);
	free(ranges);
	return status;
}

static int run_kernel(struct trip *trip, const struct epd_kernel *kernel, const void *args,
		      size_t args_size)
{
	struct epd_job *job = trip->rank->bench->job;
	bool on_gpu = trip->rank->on_gpu;

	EPD_TRY(epd_launch(job, kernel, on_gpu ? BLOCKS_PER_SM * epd_multiprocessors(job) : 1,
			   on_gpu ? BLOCK_THREADS : 1, args, args_size));
	return bench_adopt(epd_sync(job));
}

static int check_kernel_result(struct trip *trip, const char *call)
{
	uint64_t wrong, hidden = trip->rank->shape.hidden;

	EPD_TRY(epd_copy(trip->rank->bench->job, &wrong, trip->tokens.wrong, sizeof(wrong)));
	if (wrong)
		return fail(EPD_ERR_MISMATCH,
			    "wrong data from %s, last in row %ju among the %d channels from %ju",
			    call, (uintmax_t)((wrong - 1) / hidden), PIECE_CHANNELS,
			    (uintmax_t)((wrong - 1) % hidden));
	return 0;
}

static int make_fresh_tokens(struct trip *trip)
{
	struct bench *bench = trip->rank->bench;

	bench->rounds++;
	trip->tokens.seed = trip->experts.seed = trip->sums.seed = bench_seed(bench, 0);
	return run_kernel(trip, trip->make_tokens, &trip->tokens, sizeof(trip->tokens));
}

/* The counts come first, since the kernel trusts them. */
static int run_experts(struct trip *trip)
{
	TRY(trip->check_dispatch(trip->rank->watch.rank));
	TRY(run_kernel(trip, trip->run_experts, &trip->experts, sizeof(trip->experts)));
	return check_kernel_result(trip, "dispatch");
}

int trip_go_round(struct trip *trip)
{
	struct stopwatch *watch = &trip->rank->watch;

	TRY(make_fresh_tokens(trip));
	TRY(stopwatch_take(watch, &trip->steps[DISPATCH]));
	TRY(run_experts(trip));
	TRY(stopwatch_take(watch, &trip->steps[COMBINE]));
	TRY(run_kernel(trip, trip->check_sums, &trip->sums, sizeof(trip->sums)));
	TRY(check_kernel_result(trip, "combine"));
	return trip->check_combine ? trip->check_combine(watch->rank) : 0;
}

static int go_round_again(void *trip)
{
	return trip_go_round(trip);
}

int trip_repeat(struct trip *trip)
{
	return measure_repeat(trip->rank->bench, go_round_again, trip);
}

int trip_time(struct trip *trip, struct timing timings[N_CALLS])
{
	/* No expert runs in a timed round, so of those only a dispatch can be checked. */
	TRY(make_fresh_tokens(trip));
	TRY(stopwatch_time(&trip->rank->watch, trip->steps, N_CALLS, timings));
	TRY(run_experts(trip));
	return trip_go_round(trip);
}

int trip_check_counts(const struct trip *trip, const int32_t *counts)
{
	const struct rank *rank = trip->rank;

	for (uint32_t expert = 0; expert < routing_local_experts(&rank->routing); expert++) {
		uint64_t due = tally_expert_rows(&rank->tally, rank->routing.ranks, expert);

		if ((uint64_t)counts[expert] != due)
			return fail(
				EPD_ERR_MISMATCH,
				"wrong data from dispatch: local expert %u has %d rows, not %ju",
				expert, counts[expert], (uintmax_t)due);
	}
	return 0;
}

void trip_report(const struct trip *trip, int call, const struct timing timings[N_CALLS],
		 const char *floor_name, double floor_us)
{
	const struct rank *rank = trip->rank;
	uint64_t row_bytes =
		call == DISPATCH ? rank_dispatch_bytes(rank) : rank_combine_bytes(rank);
	struct result result = {.size = rank->tally.all_rows * row_bytes / rank->routing.ranks,
				.baseline = floor_us,
				.checked = CHECKED_TRIPS + (call == DISPATCH)};

	snprintf(result.name, sizeof(result.name), "%s", call_names[call]);
	snprintf(result.baseline_name, sizeof(result.baseline_name), "%s", floor_name);
	rank_report_time(rank, result, &timings[call]);
}

void trip_report_figure(const struct rank *rank, int call, struct result result)
{
	struct result named = result;

	snprintf(named.name, sizeof(named.name), "%s %.*s", call_names[call], LABEL_BYTES / 2,
		 result.name);
	report_add(rank->bench->run->report, &named);
}
