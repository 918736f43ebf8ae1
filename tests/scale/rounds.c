/*
 * Each rank has one expert, which doubles its rows. Values are small powers of two times small
 * integers, so every sum is exact in BF16. The platform is the CPU, so arrays are plain memory.
 */
#include "tests/scale/rounds.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/rigs/data/random.h"
#include "tests/support/case.h"

enum {
	TOKENS = 2,
	TOPK = 4,
	HIDDEN = 16,
	MOST_ROWS = 128, /* that a rank receives, by far */
	VALUES = 64,
	SHARD_WORDS = 4,
};

struct row {
	uint16_t of[HIDDEN];
} __attribute__((aligned(16)));

struct round {
	uint32_t rank;
	uint32_t world;
	struct row x[TOKENS], out[MOST_ROWS], answers[MOST_ROWS], sums[TOKENS];
	int32_t choices[TOKENS][TOPK];
	float weights[TOKENS][TOPK];
	int32_t out_idx[MOST_ROWS][TOPK];
	float out_weights[MOST_ROWS][TOPK];
	int32_t source_tokens[MOST_ROWS];
	int32_t count;
	int32_t *source_ends;
};

/* The first two choices are neighbours, so that nodes have sums to make. No two are the same. */
static int32_t choice_of(uint32_t world, uint32_t rank, uint32_t token, uint32_t k)
{
	uint32_t first = (uint32_t)(mix(rank, token) % world);

	return (int32_t)((first + (k < 2 ? k : k * (world / TOPK))) % world);
}

static float weight_of(uint32_t rank, uint32_t token, uint32_t k)
{
	return (float)((rank * TOKENS + token) * TOPK + k);
}

static struct row row_of(uint32_t rank, uint32_t token, uint32_t times)
{
	struct row row;

	for (uint32_t i = 0; i < HIDDEN; i++) {
		float value = (float)(mix(mix(rank, token), i) % VALUES * times);
		uint32_t bits;

		memcpy(&bits, &value, sizeof(bits));
		row.of[i] = (uint16_t)(bits >> 16);
	}
	return row;
}

static void check_row(const struct row *found, struct row due)
{
	CHECK(!memcmp(found, &due, sizeof(due)));
}

static struct epd_moe_shape shape_of(uint32_t world)
{
	return (struct epd_moe_shape){HIDDEN, world, TOPK, TOKENS};
}

static void *allocate(uint64_t bytes)
{
	void *memory = malloc(bytes);

	CHECK(memory);
	return memset(memory, UINT8_MAX, bytes);
}

static struct round *round_new(const struct epd_job *job)
{
	struct round *round = allocate(sizeof(*round));

	round->rank = (uint32_t)epd_rank(job);
	round->world = (uint32_t)epd_world(job);
	round->source_ends = allocate(round->world * sizeof(int32_t));
	for (uint32_t token = 0; token < TOKENS; token++) {
		round->x[token] = row_of(round->rank, token, 1);
		for (uint32_t k = 0; k < TOPK; k++) {
			round->choices[token][k] = choice_of(round->world, round->rank, token, k);
			round->weights[token][k] = weight_of(round->rank, token, k);
		}
	}
	return round;
}

static bool comes_here(const struct round *round, uint32_t source, uint32_t token)
{
	for (uint32_t k = 0; k < TOPK; k++)
		if (choice_of(round->world, source, token, k) == (int32_t)round->rank)
			return true;
	return false;
}

static void check_arrival(struct round *round, int32_t row, uint32_t source, uint32_t token,
			  bool masks_weights)
{
	CHECK(row < MOST_ROWS);
	check_row(&round->out[row], row_of(source, token, 1));
	CHECK_EQUAL(round->source_tokens[row], token);
	for (uint32_t k = 0; k < TOPK; k++) {
		bool is_ours = choice_of(round->world, source, token, k) == (int32_t)round->rank;

		CHECK_EQUAL(round->out_idx[row][k], is_ours ? 0 : -1);
		CHECK(round->out_weights[row][k] ==
		      (is_ours || !masks_weights ? weight_of(source, token, k) : 0));
	}
	round->answers[row] = row_of(source, token, 2);
}

static void check_dispatch_and_answer(struct round *round, bool masks_weights)
{
	int32_t rows = 0;

	for (uint32_t source = 0; source < round->world; source++) {
		for (uint32_t token = 0; token < TOKENS; token++)
			if (comes_here(round, source, token))
				check_arrival(round, rows++, source, token, masks_weights);
		CHECK_EQUAL(round->source_ends[source], rows);
	}
	CHECK_EQUAL(round->count, rows);
}

static void check_sums_and_free(struct round *round)
{
	for (uint32_t token = 0; token < TOKENS; token++)
		check_row(&round->sums[token], row_of(round->rank, token, 2 * TOPK));
	free(round->source_ends);
	free(round);
}

static struct epd_moe_ll_dispatch_args ll_dispatch_of(uint32_t world)
{
	return (struct epd_moe_ll_dispatch_args){sizeof(struct epd_moe_ll_dispatch_args),
						 shape_of(world),
						 TOKENS,
						 EPD_MOE_INT32,
						 .layout = EPD_MOE_PLAIN,
						 .has_weights = true,
						 .rows = MOST_ROWS};
}

static struct epd_moe_ll_combine_args ll_combine_of(uint32_t world)
{
	return (struct epd_moe_ll_combine_args){sizeof(struct epd_moe_ll_combine_args),
						shape_of(world),
						TOKENS,
						.layout = EPD_MOE_PLAIN,
						.rows = MOST_ROWS,
						.sums = EPD_MOE_SUMS_BY_NODE};
}

/* It leaves out what epd_moe_ht_bytes adds for `rank_prefix`, which is quadratic and not used. */
uint64_t rounds_buffer_bytes(uint32_t world)
{
	struct epd_moe_ll_dispatch_args dispatch = ll_dispatch_of(world);
	struct epd_moe_ll_combine_args combine = ll_combine_of(world);
	uint64_t bytes;

	CHECK_OK(epd_moe_ll_bytes_for(&dispatch, &combine, world, NODE_RANKS, false, &bytes));
	return bytes;
}

void round_low_latency(struct epd_job *job, struct epd_moe *moe)
{
	struct round *round = round_new(job);
	struct epd_moe_ll_dispatch_args dispatch = ll_dispatch_of(round->world);
	struct epd_moe_ll_combine_args combine = ll_combine_of(round->world);
	uint64_t bytes;

	CHECK_OK(epd_moe_ll_handle_bytes(&dispatch.shape, round->world, &bytes));
	combine.handle = dispatch.handle = allocate(bytes);
	dispatch.x = round->x;
	dispatch.topk_idx = round->choices;
	dispatch.topk_weights = *round->weights;
	dispatch.out = round->out;
	dispatch.out_idx = round->out_idx;
	dispatch.out_weights = *round->out_weights;
	dispatch.counts = &round->count;
	dispatch.source_tokens = round->source_tokens;
	dispatch.source_ends = round->source_ends;
	CHECK_OK(epd_moe_ll_dispatch(moe, &dispatch, NULL, epd_stream(job)) ?: epd_sync(job));
	check_dispatch_and_answer(round, false);
	combine.x = round->answers;
	combine.out = round->sums;
	CHECK_OK(epd_moe_ll_combine(moe, &combine, NULL, epd_stream(job)) ?: epd_sync(job));
	check_sums_and_free(round);
	free(dispatch.handle);
}

static void *make_plan(struct epd_job *job, struct epd_moe *moe, struct round *round)
{
	uint32_t world = round->world;
	struct epd_moe_layout_args layout = {sizeof(layout),
					     world,
					     TOPK,
					     TOKENS,
					     EPD_MOE_INT32,
					     round->choices,
					     .tokens_per_rank = allocate(world * sizeof(int32_t)),
					     .tokens_per_expert = allocate(world * sizeof(int32_t)),
					     .token_in_rank = allocate((uint64_t)TOKENS * world)};
	struct epd_moe_ht_plan_args plan = {sizeof(plan),
					    world,
					    TOKENS,
					    .blocks = 1,
					    .token_in_rank = layout.token_in_rank,
					    .tokens_per_expert = layout.tokens_per_expert,
					    .counts = &round->count,
					    .source_ends = round->source_ends};
	uint64_t bytes;

	CHECK_OK(epd_moe_ht_plan_bytes(TOKENS, world, &bytes));
	plan.plan = allocate(bytes);
	CHECK_OK(epd_moe_layout(moe, &layout, epd_stream(job)));
	CHECK_OK(epd_moe_ht_plan(moe, &plan, epd_stream(job)) ?: epd_sync(job));
	free(layout.tokens_per_rank);
	free(layout.tokens_per_expert);
	free(layout.token_in_rank);
	return plan.plan;
}

void round_high_throughput(struct epd_job *job, struct epd_moe *moe)
{
	struct round *round = round_new(job);
	void *plan = make_plan(job, moe, round);
	struct epd_moe_ht_dispatch_args dispatch = {sizeof(dispatch),
						    shape_of(round->world),
						    TOKENS,
						    MOST_ROWS,
						    EPD_MOE_INT32,
						    .blocks = 1,
						    .plan = plan,
						    .x = round->x,
						    .topk_idx = round->choices,
						    .topk_weights = *round->weights,
						    .out = round->out,
						    .out_idx = round->out_idx,
						    .out_weights = *round->out_weights,
						    .source_tokens = round->source_tokens};
	struct epd_moe_ht_combine_args combine = {sizeof(combine),
						  HIDDEN,
						  .tokens = TOKENS,
						  .rows = MOST_ROWS,
						  .blocks = 1,
						  .plan = plan,
						  .source_tokens = round->source_tokens,
						  .x = round->answers,
						  .out = round->sums};

	CHECK_OK(epd_moe_ht_dispatch(moe, &dispatch, epd_stream(job)) ?: epd_sync(job));
	check_dispatch_and_answer(round, true);
	CHECK_OK(epd_moe_ht_combine(moe, &combine, epd_stream(job)) ?: epd_sync(job));
	check_sums_and_free(round);
	free(plan);
}

void round_allgather(struct epd_job *job, struct epd_coll *coll)
{
	uint64_t words = (uint64_t)epd_world(job) * SHARD_WORDS;
	uint64_t *all = allocate(words * sizeof(*all)), *own = allocate(SHARD_WORDS * sizeof(*own));
	struct epd_coll_args args = {sizeof(args), own, all, SHARD_WORDS * sizeof(*own), EPD_BYTE};

	for (uint64_t i = 0; i < SHARD_WORDS; i++)
		own[i] = mix((uint64_t)epd_rank(job), i);
	CHECK_OK(epd_coll_allgather(coll, &args, epd_stream(job)) ?: epd_sync(job));
	for (uint64_t i = 0; i < words; i++)
		CHECK_EQUAL(all[i], mix(i / SHARD_WORDS, i % SHARD_WORDS));
	free(all);
	free(own);
}
