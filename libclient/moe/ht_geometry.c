#include "libclient/moe/ht_geometry.h"

#include "libclient/moe/arguments.h"

enum {
	MOST_CHUNK_TOKENS = 64,
	/* The size hint gives a channel this many rows for each round, or 4 in each chunk. */
	HINTED_ROWS = 256,
	LEAST_HINTED_CHUNK = 4,
	BIASES = 2,
};

static struct moe_need plan_need(uint32_t ranks, struct moe_plan_args *args)
{
	uint64_t all;

	args->local_experts = (uint32_t)ceil_div(args->params.of[MOE_PARAM_EXPERTS], ranks);
	args->routing_bytes =
		(uint32_t)round_up((ranks + args->local_experts) * sizeof(uint32_t), SECTOR_BYTES);
	all = (uint64_t)ranks * args->routing_bytes;
	return (struct moe_need){args->routing_bytes, all, all};
}

int moe_lay_out_plan(const struct moe_space *space, struct moe_plan_args *args)
{
	uint64_t outbox;

	return moe_fit(space, plan_need(space->ranks.count, args), "epd_moe_ht_bytes",
		       &args->segment_bytes, &outbox);
}

/* In a dispatch, one for each source on another node. In a combine, one for each other node. */
static uint32_t ht_inboxes(const struct moe_ranks_shape *ranks, bool dispatches)
{
	return (dispatches ? (uint32_t)ceil_div(ranks->count, ranks->narrowest) : ranks->nodes) - 1;
}

/* With shrink, staging takes the segment that would be the rank's own inbox. */
static struct moe_need ht_need(const struct moe_space *space, struct moe_ht *ht)
{
	const uint32_t *params = ht->params.of;
	bool dispatches = params[MOE_PARAM_KIND] == MOE_HT_DISPATCH;
	uint32_t inboxes = ht_inboxes(&space->ranks, dispatches), widest = space->ranks.widest;
	uint64_t extras =
		(dispatches ? 2 : 1) * params[MOE_PARAM_TOPK] + params[MOE_PARAM_SCALE_WORDS];
	uint64_t fifo_bytes;

	ht->row_bytes = params[MOE_PARAM_HIDDEN] *
			(params[MOE_PARAM_FORMAT] == EPD_MOE_BF16 ? (uint32_t)sizeof(uint16_t) : 1);
	ht->extras_at = (uint32_t)round_up(ht->row_bytes, UNIT_BYTES);
	ht->token_slot_bytes =
		(uint32_t)round_up(ht->extras_at + extras * sizeof(uint32_t), SECTOR_BYTES);
	ht->table_bytes = (uint32_t)round_up(
		ht->chunk * (sizeof(uint64_t) + (dispatches ? widest * sizeof(uint32_t) : 0)),
		EPD_LINE_BYTES);
	ht->chunk_buf_bytes = round_up(ht->table_bytes + (uint64_t)ht->chunk * ht->token_slot_bytes,
				       EPD_LINE_BYTES);
	ht->staging_bufs = dispatches ? 1 : widest;
	ht->outbox_bufs = space->shrink ? MOE_FIFO_DEPTH : inboxes ? MOE_MAX_OUTBOX_BUFS : 0;
	fifo_bytes = (uint64_t)params[MOE_PARAM_BLOCKS] * MOE_FIFO_DEPTH * ht->chunk_buf_bytes;
	return (struct moe_need){fifo_bytes, (inboxes + ht->staging_bufs) * fifo_bytes,
				 fifo_bytes / MOE_FIFO_DEPTH * ht->outbox_bufs};
}

/* A block's table must have room for a copy of each token from each member, node and bias. */
static uint32_t most_chunk_tokens(const struct moe_ranks_shape *ranks)
{
	return (uint32_t)least_of(MOST_CHUNK_TOKENS,
				  MOE_TABLE_COPIES / (ranks->widest + ranks->nodes - 1 + BIASES));
}

int moe_lay_out_ht(const struct moe_space *space, struct moe_ht *ht)
{
	uint32_t *blocks = &ht->params.of[MOE_PARAM_BLOCKS];
	uint64_t steps;

	ht->chunk = most_chunk_tokens(&space->ranks);
	while (ht->chunk > 1 && !moe_fits(space, ht_need(space, ht)))
		ht->chunk--;
	while (*blocks > 1 && !moe_fits(space, ht_need(space, ht)))
		--*blocks;
	TRY(moe_fit(space, ht_need(space, ht), "epd_moe_ht_bytes", &ht->inbox_bytes, &ht->outbox));
	ht->staging = ht->outbox - ht->staging_bufs * ht->inbox_bytes;
	/* An inbox takes one step a round, and the node barrier one for each source. */
	steps = ceil_div(ht->tokens, (uint64_t)*blocks * ht->chunk) *
		(space->ranks.widest > 1 ? ht_inboxes(&space->ranks, true) + 1 : 1);
	if (steps + 1 >= MOE_MAX_STEPS)
		return fail(EPD_ERR_LIMIT,
			    "%u tokens would take each block %ju steps, and %d is the most; use "
			    "more blocks, and a buffer of the size that epd_moe_ht_bytes gives",
			    ht->tokens, (uintmax_t)steps, MOE_MAX_STEPS - 2);
	return 0;
}

int epd_moe_ht_bytes(const struct epd_moe_shape *shape, uint32_t ranks, uint32_t ranks_per_node,
		     uint32_t blocks, bool shrink, uint64_t *bytes)
{
	uint32_t size = shrink ? 1 : (uint32_t)least_of(ranks_per_node, ranks);
	struct moe_space space = {.shrink = shrink};
	struct moe_plan_args plan;
	struct moe_ht ht;

	REQUIRE(shape);
	REQUIRE(bytes);
	TRY(moe_check_ranks(ranks));
	TRY(moe_check_ht_shape(shape));
	TRY(moe_check_experts(shape->experts));
	TRY(moe_check_blocks(blocks));
	if (!ranks_per_node)
		return fail(EPD_ERR_INVALID,
			    "ranks_per_node is 0; give the most that any node has");
	space.ranks = (struct moe_ranks_shape){ranks, (uint32_t)ceil_div(ranks, size), size, size};
	plan.params = moe_params_of(MOE_HT_PLAN, shape, 0);
	*bytes = moe_bytes_for(&space, plan_need(ranks, &plan));
	ht.chunk = (uint32_t)least_of(
		most_chunk_tokens(&space.ranks),
		most_of(LEAST_HINTED_CHUNK, HINTED_ROWS / (size + space.ranks.nodes - 1)));
	for (enum moe_kind kind = MOE_HT_DISPATCH; kind <= MOE_HT_COMBINE; kind++) {
		ht.params = moe_params_of(kind, shape, EPD_MOE_BF16);
		ht.params.of[MOE_PARAM_BLOCKS] = blocks ?: EPD_MOE_DEFAULT_BLOCKS;
		*bytes = most_of(*bytes, moe_bytes_for(&space, ht_need(&space, &ht)));
	}
	return 0;
}

int epd_moe_ht_plan_bytes(uint32_t tokens, uint32_t ranks, uint64_t *bytes)
{
	REQUIRE(bytes);
	TRY(moe_check_ranks(ranks));
	TRY(moe_check_tokens(tokens));
	*bytes = sizeof(struct moe_plan) + (((uint64_t)tokens + 2) * ranks + 1) * sizeof(uint32_t);
	return 0;
}
