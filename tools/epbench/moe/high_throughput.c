/* `epbench moe --mode ht`: times high-throughput dispatch and combine beside a plain copy. */
#include <stdlib.h>
#include <string.h>

#include "tools/epbench/moe/trip.h"

enum {
	ROUNDS = 11,
	TOKEN_ROWS_HEAD = 2,	    /* words before a token's rows */
	GPU_COPY_BYTES = 256 << 20, /* enough to hide both the cache and the launch */
	CPU_COPY_BYTES = 1 << 20,
};

struct ht {
	struct rank *rank;
	struct trip trip;
	struct epd_moe_ht_plan_args plan;
	struct epd_moe_ht_dispatch_args dispatch;
	struct epd_moe_ht_combine_args combine;
	int32_t expert_rows[EPD_MOE_MAX_EXPERTS]; /* as a caller would fetch them */
	char *copied;
	uint64_t copy_bytes;
	const struct epd_kernel *copy;
};

static int dispatch(void *mode, void *stream)
{
	struct ht *ht = mode;
	struct epd_moe *moe = ht->rank->moe;
	uint32_t rows;

	EPD_TRY(epd_moe_ht_plan(moe, &ht->plan, stream));
	EPD_TRY(epd_moe_ht_counts(moe, &rows, ht->expert_rows, stream));
	if (rows != ht->rank->tally.own_tokens)
		return fail(EPD_ERR_MISMATCH, "wrong data from the plan: %u tokens, not %ju", rows,
			    (uintmax_t)ht->rank->tally.own_tokens);
	return bench_adopt(epd_moe_ht_dispatch(moe, &ht->dispatch, stream));
}

static int combine(void *mode, void *stream)
{
	struct ht *ht = mode;

	return bench_adopt(epd_moe_ht_combine(ht->rank->moe, &ht->combine, stream));
}

static int copy(void *mode, void *stream)
{
	struct ht *ht = mode;

	return stopwatch_launch_plain(&ht->rank->watch, stream, ht->copy,
				      ht->copied + ht->copy_bytes, ht->copied, ht->copy_bytes);
}

static const struct step calls[] = {{{dispatch}}, {{combine}}};
static const struct step plain_copy = {{copy}};

static int check_dispatch(void *mode)
{
	struct ht *ht = mode;

	return trip_check_counts(&ht->trip, ht->expert_rows);
}

/* Each weight went to its expert's rank, and has come back from there. */
static int check_combine(void *mode)
{
	struct ht *ht = mode;
	const struct routing *routing = &ht->rank->routing;
	struct bench *bench = ht->rank->bench;
	size_t row_bytes = routing->topk * sizeof(float);
	struct choices choices;

	TRY(bench_fetch(bench, ht->combine.out_weights, routing->tokens * row_bytes));
	for (uint32_t token = 0; token < routing->tokens; token++) {
		routing_choose(routing, (uint32_t)bench->rank, token, &choices);
		if (memcmp((const char *)bench->staging + token * row_bytes, choices.weights,
			   row_bytes) != 0)
			return fail(EPD_ERR_MISMATCH,
				    "wrong data from combine, in the weights of token %u", token);
	}
	return 0;
}

static uint64_t heap_for_rows(const struct rank *rank)
{
	if (!rank->bench->config->in_heap)
		return 0;
	return rank->tally.most_rows * (rank_value_bytes(rank) + rank_combine_bytes(rank));
}

/* Sets everything but the arrays. With no layout, the calls are those that DeepEP V1 makes. */
static void describe_calls(struct ht *ht)
{
	const struct rank *rank = ht->rank;
	const struct config *config = rank->bench->config;
	bool has_layout = config->layout != EPD_MOE_DEFAULT_ROWS;
	uint32_t received = has_layout ? (uint32_t)rank->tally.own_tokens : 0;

	ht->dispatch =
		(struct epd_moe_ht_dispatch_args){.size = sizeof(ht->dispatch),
						  .shape = rank->shape,
						  .tokens = rank->routing.tokens,
						  .rows = (uint32_t)rank->tally.own_rows,
						  .format = rank->fp8 ? EPD_MOE_FP8 : EPD_MOE_BF16,
						  .scale_words = rank_scales(rank),
						  .blocks = rank->blocks,
						  .layout = config->layout,
						  .has_weights = has_layout,
						  .received = received};
	ht->combine = (struct epd_moe_ht_combine_args){.size = sizeof(ht->combine),
						       .hidden = rank->shape.hidden,
						       .topk = rank->shape.topk,
						       .tokens = rank->routing.tokens,
						       .rows = ht->dispatch.rows,
						       .blocks = rank->blocks,
						       .layout = config->layout,
						       .sums = config->sums,
						       .received = received,
						       .has_weights = has_layout};
}

static int wanted_bytes(const struct ht *ht, uint32_t ranks_per_node, uint64_t *bytes)
{
	const struct rank *rank = ht->rank;
	const struct config *config = rank->bench->config;

	*bytes = config->size;
	if (*bytes)
		return 0;
	return bench_adopt(
		config->layout
			? epd_moe_ht_bytes_for(&ht->dispatch, &ht->combine, rank->routing.ranks,
					       ranks_per_node, config->shrink, bytes)
			: epd_moe_ht_bytes(&rank->shape, rank->routing.ranks, ranks_per_node,
					   rank->blocks, config->shrink, bytes));
}

/* The heap is sized before the nodes are known, and so for any. */
static int join(struct ht *ht)
{
	uint64_t most = 0, bytes;

	for (uint32_t per_node = 1; per_node <= ht->rank->routing.ranks; per_node++) {
		TRY(wanted_bytes(ht, per_node, &bytes));
		most = bytes > most ? bytes : most;
	}
	return rank_join(ht->rank, most + heap_for_rows(ht->rank));
}

static int alloc_rows(struct rank *rank, uint64_t row_bytes, void **rows)
{
	if (!rank->bench->config->in_heap)
		return rank_alloc(rank, rank->tally.own_rows * row_bytes, rows);
	return bench_adopt(epd_alloc(rank->bench->job, rank->tally.most_rows * row_bytes, rows));
}

static int make_outputs(struct ht *ht)
{
	struct rank *rank = ht->rank;
	struct epd_moe_ht_dispatch_args *args = &ht->dispatch;
	struct experts_args *experts = &ht->trip.experts;
	bool plain = rank->layout == EPD_MOE_PLAIN;
	uint64_t rows = args->rows, choices = rows * (plain ? rank->shape.topk : 1);
	uint64_t token_words = (uint64_t)args->received * (TOKEN_ROWS_HEAD + rank->shape.topk);

	TRY(alloc_rows(rank, rank_value_bytes(rank), &args->out));
	TRY(alloc_rows(rank, rank_combine_bytes(rank), &experts->out));
	if (rank->fp8)
		TRY(rank_alloc(rank, rows * args->scale_words * sizeof(float), &args->out_scales));
	TRY(plain ? rank_alloc(rank, choices * sizeof(int64_t), &args->out_idx) : 0);
	TRY(args->layout ? rank_alloc(rank, token_words * sizeof(int32_t), &args->token_rows) : 0);
	TRY(rank_alloc(rank, choices * sizeof(float), &args->out_weights));
	TRY(rank_alloc(rank, rows * sizeof(int32_t), &args->source_tokens));
	experts->source_tokens = args->source_tokens;
	experts->rows = args->out;
	experts->scales = args->out_scales;
	experts->experts = args->out_idx;
	experts->weights = args->out_weights;
	return trip_expect_packed_rows(&ht->trip);
}

/* The layout is made once, and is not timed. */
static int prepare_plan(struct ht *ht)
{
	struct rank *rank = ht->rank;
	struct epd_job *job = rank->bench->job;
	const struct routing *routing = &rank->routing;
	struct epd_moe_layout_args layout = {.size = sizeof(layout),
					     .experts = routing->experts,
					     .topk = routing->topk,
					     .tokens = routing->tokens,
					     .topk_idx = ht->trip.tokens.experts};
	uint64_t plan_bytes;

	TRY(rank_alloc(rank, routing->ranks * sizeof(int32_t), &layout.tokens_per_rank));
	TRY(rank_alloc(rank, routing->experts * sizeof(int32_t), &layout.tokens_per_expert));
	TRY(rank_alloc(rank, (uint64_t)routing->tokens * routing->ranks, &layout.token_in_rank));
	EPD_TRY(epd_moe_layout(rank->moe, &layout, epd_stream(job)));
	ht->plan = (struct epd_moe_ht_plan_args){.size = sizeof(ht->plan),
						 .experts = routing->experts,
						 .tokens = routing->tokens,
						 .blocks = rank->blocks,
						 .token_in_rank = layout.token_in_rank,
						 .tokens_per_expert = layout.tokens_per_expert};
	if (rank->layout == EPD_MOE_GROUPED) {
		ht->plan.layout = EPD_MOE_GROUPED;
		ht->plan.topk = routing->topk;
		ht->plan.topk_idx = layout.topk_idx;
	}
	EPD_TRY(epd_moe_ht_plan_bytes_for(&ht->plan, routing->ranks, &plan_bytes));
	return rank_alloc(rank, plan_bytes, &ht->plan.plan);
}

static int prepare_calls(struct ht *ht)
{
	struct rank *rank = ht->rank;
	struct trip *trip = &ht->trip;

	TRY(make_outputs(ht));
	ht->dispatch.x = trip->tokens.rows;
	ht->dispatch.scales = trip->tokens.scales;
	ht->dispatch.topk_idx = trip->tokens.experts;
	ht->dispatch.topk_weights = trip->tokens.weights;
	ht->combine.source_tokens = ht->dispatch.source_tokens;
	ht->combine.token_rows = ht->dispatch.token_rows;
	ht->combine.x = trip->experts.out;
	ht->combine.topk_weights = ht->dispatch.out_weights;
	ht->combine.out = trip->sums.rows;
	trip->steps = calls;
	trip->check_dispatch = check_dispatch;
	trip->check_combine = check_combine;
	return rank_alloc(rank, (uint64_t)rank->routing.tokens * rank->shape.topk * sizeof(float),
			  &ht->combine.out_weights);
}

static int set_up(struct ht *ht)
{
	struct rank *rank = ht->rank;
	struct bench *bench = rank->bench;

	describe_calls(ht);
	TRY(join(ht));
	TRY(trip_open(&ht->trip, rank, rank->fp8));
	TRY(prepare_calls(ht));
	TRY(wanted_bytes(ht, rank->largest_node, &rank->buffer_bytes));
	TRY(rank_create_buffer(rank, rank->buffer_bytes, 0));
	rank->blocks = rank->blocks ?: epd_moe_default_blocks(rank->moe);
	TRY(prepare_plan(ht));
	ht->dispatch.plan = ht->combine.plan = ht->plan.plan;
	ht->copy_bytes = rank->on_gpu ? GPU_COPY_BYTES : CPU_COPY_BYTES;
	TRY(rank_alloc(rank, 2 * ht->copy_bytes, &ht->copied));
	EPD_TRY(epd_kernel_find(bench->library, "plain_copy", &ht->copy));
	rank->watch = (struct stopwatch){.bench = bench, .rank = ht, .rounds = ROUNDS};
	return stopwatch_open(&rank->watch);
}

/*
 * With no staging a rank moves its own tokens and its received rows once each. Ranks that share a
 * GPU share its bandwidth too; otherwise the busiest sets the time.
 */
static double floor_us(const struct ht *ht, const struct timing *copy_timing, uint64_t row_bytes)
{
	const struct rank *rank = ht->rank;
	uint64_t received = stopwatch_shares_gpu(rank->bench)
				    ? rank->tally.all_rows / rank->routing.ranks
				    : rank->tally.most_rows;

	return copy_timing->p50_us * (double)((rank->routing.tokens + received) * row_bytes) /
	       (double)(2 * ht->copy_bytes);
}

int moe_high_throughput(struct rank *rank)
{
	static const char floor_name[] = "its bytes at a plain copy's rate";
	struct ht ht = {.rank = rank};
	struct timing timings[N_CALLS], copy_timing;

	TRY(set_up(&ht));
	if (rank->bench->config->is_check)
		return trip_repeat(&ht.trip);
	TRY(trip_go_round(&ht.trip));
	rank->bench->measurements_left = 2;
	TRY(stopwatch_time(&rank->watch, &plain_copy, 1, &copy_timing));
	TRY(trip_time(&ht.trip, timings));
	if (rank->bench->rank)
		return 0;
	rank_report_method(rank, "high throughput");
	trip_report(&ht.trip, DISPATCH, timings, floor_name,
		    floor_us(&ht, &copy_timing, rank_dispatch_bytes(rank)));
	trip_report(&ht.trip, COMBINE, timings, floor_name,
		    floor_us(&ht, &copy_timing, rank_combine_bytes(rank)));
	rank_report_time(rank, (struct result){"plain copy", .size = ht.copy_bytes}, &copy_timing);
	rank_report_heap(rank, "heap", rank->buffer_bytes);
	if (heap_for_rows(rank))
		rank_report_heap(rank, "heap for rows", heap_for_rows(rank));
	return 0;
}
