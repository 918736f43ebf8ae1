#include "libclient/moe/ht_geometry.h"

#include "libclient/moe/arguments.h"
#include "libclient/moe/ht_options.h"

enum {
	MOST_CHUNK_TOKENS = 64,
	/* The size hint gives a channel this many rows for each round, or 4 in each chunk. */
	HINTED_ROWS = 256,
	LEAST_HINTED_CHUNK = 4,
};

/* Only a plan with `rank_prefix` uses its half, for each source's counts for all ranks. */
static struct moe_need plan_need(uint32_t ranks)
{
	uint64_t segment = round_up(ranks * sizeof(uint32_t), SECTOR_BYTES);

	return (struct moe_need){segment, ranks * segment};
}

int moe_lay_out_plan(const struct moe_space *space, struct moe_plan_args *args)
{
	struct moe_need need = plan_need(space->ranks.count);
	uint64_t outbox;

	args->local_experts =
		(uint32_t)ceil_div(args->params.of[MOE_PARAM_EXPERTS], space->ranks.count);
	if (!args->given.rank_prefix && !moe_fits(space, need))
		return 0;
	return moe_fit(space, need, "epd_moe_ht_bytes", &args->segment_bytes, &outbox);
}

/* In a dispatch, one for each source on another node. In a combine, one for each other node. */
static uint32_t ht_inboxes(const struct moe_ranks_shape *ranks, bool dispatches)
{
	return (dispatches ? (uint32_t)ceil_div(ranks->count, ranks->narrowest) : ranks->nodes) - 1;
}

static bool is_by_slot(const struct moe_ht *ht)
{
	return MOE_OPTION(ht->params, MOE_OPTION_SUMS) != EPD_MOE_DEFAULT_SUMS;
}

/* Sets the most rows that one token has from a rank, and from a node. */
static void count_terms(const struct moe_ranks_shape *ranks, struct moe_ht *ht)
{
	uint32_t sums = MOE_OPTION(ht->params, MOE_OPTION_SUMS),
		 topk = ht->params.of[MOE_PARAM_TOPK];
	bool is_grouped = MOE_OPTION(ht->params, MOE_OPTION_LAYOUT) == EPD_MOE_GROUPED;

	ht->staged_terms = is_grouped && sums == EPD_MOE_NO_SUMS ? topk : 1;
	ht->sent_terms = 1;
	if (is_by_slot(ht) && sums != EPD_MOE_SUMS_BY_NODE && ranks->nodes > 1)
		ht->sent_terms =
			(uint32_t)least_of(topk, (uint64_t)ranks->widest * ht->staged_terms);
}

static uint64_t table_bytes(const struct moe_ranks_shape *ranks, const struct moe_ht *ht)
{
	uint64_t row_refs = (uint64_t)ht->chunk * ht->staged_terms * sizeof(uint64_t);

	if (ht->params.of[MOE_PARAM_KIND] == MOE_HT_DISPATCH)
		return row_refs + (uint64_t)ht->chunk * ranks->widest * sizeof(uint32_t);
	return row_refs + (is_by_slot(ht) ? MOE_TERM_TABLE_BYTES(ht) : 0);
}

static uint64_t chunk_buf_bytes(const struct moe_ht *ht, uint32_t terms)
{
	return round_up(ht->table_bytes + (uint64_t)ht->chunk * terms * ht->token_slot_bytes,
			EPD_LINE_BYTES);
}

/* With shrink, staging takes the segment that would be the rank's own inbox. */
static struct moe_need ht_need(const struct moe_space *space, struct moe_ht *ht)
{
	bool dispatches = ht->params.of[MOE_PARAM_KIND] == MOE_HT_DISPATCH;
	uint32_t inboxes = ht_inboxes(&space->ranks, dispatches);
	uint64_t blocks = ht->params.of[MOE_PARAM_BLOCKS], fifo_bufs = blocks * MOE_FIFO_DEPTH;

	ht->extras_at = (uint32_t)round_up(ht->row_bytes, UNIT_BYTES);
	ht->token_slot_bytes = (uint32_t)round_up(
		ht->extras_at + ht->extra_words * sizeof(uint32_t), SECTOR_BYTES);
	ht->table_bytes = (uint32_t)round_up(table_bytes(&space->ranks, ht), EPD_LINE_BYTES);
	ht->chunk_buf_bytes = chunk_buf_bytes(ht, ht->sent_terms);
	ht->staging_buf_bytes = chunk_buf_bytes(ht, ht->staged_terms);
	ht->staging_bufs = dispatches ? 1 : space->ranks.widest;
	ht->outbox_bufs = space->shrink ? MOE_FIFO_DEPTH : inboxes ? MOE_MAX_OUTBOX_BUFS : 0;
	return (struct moe_need){fifo_bufs * most_of(ht->chunk_buf_bytes, ht->staging_buf_bytes),
				 fifo_bufs * (inboxes * ht->chunk_buf_bytes +
					      ht->staging_bufs * ht->staging_buf_bytes),
				 blocks * ht->outbox_bufs * ht->chunk_buf_bytes};
}

/*
 * A block's table must have room for a copy of each token from each member, node and bias. By slot
 * it has each choice and bias instead, and a row for each term that is sent.
 */
static uint32_t most_chunk_tokens(const struct moe_ranks_shape *ranks, const struct moe_ht *ht)
{
	uint32_t listed =
		is_by_slot(ht) ? MOE_BY_SLOT_AT / (ht->params.of[MOE_PARAM_TOPK] + MOE_BIASES)
			       : MOE_TABLE_COPIES / (ranks->widest + ranks->nodes - 1 + MOE_BIASES);

	return (uint32_t)least_of(least_of(MOST_CHUNK_TOKENS, listed),
				  MOE_TABLE_ROWS / ht->sent_terms);
}

int moe_lay_out_ht(const struct moe_space *space, struct moe_ht *ht)
{
	uint32_t *blocks = &ht->params.of[MOE_PARAM_BLOCKS];
	uint64_t steps;

	count_terms(&space->ranks, ht);
	ht->chunk = most_chunk_tokens(&space->ranks, ht);
	while (ht->chunk > 1 && !moe_fits(space, ht_need(space, ht)))
		ht->chunk--;
	while (*blocks > 1 && !moe_fits(space, ht_need(space, ht)))
		--*blocks;
	TRY(moe_fit(space, ht_need(space, ht), "epd_moe_ht_bytes_for", &ht->inbox_bytes,
		    &ht->outbox));
	ht->staging = ht_inboxes(&space->ranks, ht->params.of[MOE_PARAM_KIND] == MOE_HT_DISPATCH) *
		      ht->inbox_bytes;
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

/* Sets the space to equal nodes, and the bytes to what a plan needs. */
static int begin_hint(uint32_t ranks, uint32_t ranks_per_node, struct moe_space *space,
		      uint64_t *bytes)
{
	uint32_t size = space->shrink ? 1 : (uint32_t)least_of(ranks_per_node, ranks);

	TRY(moe_check_ranks(ranks));
	if (!ranks_per_node)
		return fail(EPD_ERR_INVALID,
			    "ranks_per_node is 0; give the most that any node has");
	space->ranks = (struct moe_ranks_shape){ranks, (uint32_t)ceil_div(ranks, size), size, size};
	*bytes = moe_bytes_for(space, plan_need(ranks));
	return 0;
}

static void raise_hint(const struct moe_space *space, struct moe_ht *ht, uint64_t *bytes)
{
	const struct moe_ranks_shape *ranks = &space->ranks;
	uint32_t slots;

	count_terms(ranks, ht);
	slots = ranks->widest * ht->staged_terms + (ranks->nodes - 1) * ht->sent_terms;
	ht->chunk = (uint32_t)least_of(most_chunk_tokens(ranks, ht),
				       most_of(LEAST_HINTED_CHUNK, HINTED_ROWS / slots));
	ht->params.of[MOE_PARAM_BLOCKS] = ht->params.of[MOE_PARAM_BLOCKS] ?: EPD_MOE_DEFAULT_BLOCKS;
	*bytes = most_of(*bytes, moe_bytes_for(space, ht_need(space, ht)));
}

int epd_moe_ht_bytes_for(const struct epd_moe_ht_dispatch_args *dispatch,
			 const struct epd_moe_ht_combine_args *combine, uint32_t ranks,
			 uint32_t ranks_per_node, bool shrink, uint64_t *bytes)
{
	struct epd_moe_ht_dispatch_args given_dispatch = {0};
	struct epd_moe_ht_combine_args given_combine = {0};
	struct moe_space space = {.shrink = shrink};
	struct moe_ht dispatching, combining;

	REQUIRE(bytes);
	if (dispatch)
		TRY(moe_ht_take_dispatch(dispatch, &given_dispatch, &dispatching));
	if (combine)
		TRY(moe_ht_take_combine(combine, &given_combine, &combining));
	TRY(begin_hint(ranks, ranks_per_node, &space, bytes));
	if (dispatch)
		raise_hint(&space, &dispatching, bytes);
	if (combine)
		raise_hint(&space, &combining, bytes);
	return 0;
}

int epd_moe_ht_bytes(const struct epd_moe_shape *shape, uint32_t ranks, uint32_t ranks_per_node,
		     uint32_t blocks, bool shrink, uint64_t *bytes)
{
	struct epd_moe_ht_dispatch_args dispatch = {.size = sizeof(dispatch), .blocks = blocks};
	struct epd_moe_ht_combine_args combine = {.size = sizeof(combine), .blocks = blocks};

	REQUIRE(shape);
	REQUIRE(bytes);
	TRY(moe_check_experts(shape->experts));
	dispatch.shape = *shape;
	combine.hidden = shape->hidden;
	combine.topk = shape->topk;
	return epd_moe_ht_bytes_for(&dispatch, &combine, ranks, ranks_per_node, shrink, bytes);
}

int epd_moe_ht_plan_bytes(uint32_t tokens, uint32_t ranks, uint64_t *bytes)
{
	REQUIRE(bytes);
	TRY(moe_check_ranks(ranks));
	TRY(moe_check_tokens(tokens));
	*bytes = sizeof(struct moe_plan) + (((uint64_t)tokens + 2) * ranks + 1) * sizeof(uint32_t);
	return 0;
}

int epd_moe_ht_plan_bytes_for(const struct epd_moe_ht_plan_args *args, uint32_t ranks,
			      uint64_t *bytes)
{
	struct epd_moe_ht_plan_args given = {0};

	REQUIRE(bytes);
	TRY(moe_ht_take_plan(args, &given));
	TRY(epd_moe_ht_plan_bytes(given.tokens, ranks, bytes));
	if (given.layout == EPD_MOE_GROUPED)
		*bytes += ((uint64_t)given.tokens * given.topk +
			   ceil_div(given.experts, ranks) * (ranks + 1)) *
			  sizeof(uint32_t);
	return 0;
}
