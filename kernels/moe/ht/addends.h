/* Where a high-throughput combine finds the rows of a token, in either order of summing. */
#ifndef EPD_MOE_HT_ADDENDS_H
#define EPD_MOE_HT_ADDENDS_H

#include "kernels/moe/ht/call.h"

/*
 * Returns the index among our received tokens of this token of `source`, or MOE_NONE. Unless rows
 * are grouped, that is its row of x. A source's tokens are sorted, so this bisects `source_tokens`.
 * Among them, the index is at most the token's, and lower by at most the count that did not come
 * here.
 */
EPD_DEVICE uint32_t moe_row_of(const struct moe_ht_combine_args *args, size_t stride,
			       uint32_t source, uint32_t token)
{
	struct moe_span rows = moe_rows_from(&args->ht, source);
	const uint32_t *firsts = moe_first_rows(args->ht.plan) + source;
	uint32_t left_out = moe_ranks_get()->tokens[source] - (firsts[1] - firsts[0]);
	uint32_t row = rows.first + token - moe_min(left_out, token);
	uint32_t end = moe_min(rows.first + token + 1, rows.end);

	if (row >= end)
		return MOE_NONE;
	const int32_t *source_tokens = epd_global(args->source_tokens);

	for (uint32_t count = end - row; count > 1; count -= count / 2)
		row += source_tokens[(row + count / 2) * stride] <= (int32_t)token ? count / 2 : 0;
	return source_tokens[row * stride] == (int32_t)token ? row : MOE_NONE;
}

/* The same for token `offset` of the chunk of one of a member's sources. */
EPD_DEVICE uint32_t moe_row_for(const struct moe_ht_combine_args *args, size_t stride,
				const struct moe_channel *channel, uint32_t member,
				uint32_t source_index, uint32_t round, uint32_t offset)
{
	uint32_t source = moe_source_at(&args->ht, member, source_index);
	struct moe_span chunk = moe_chunk(channel, source, round);

	return offset < chunk.end - chunk.first
		       ? moe_row_of(args, stride, source, chunk.first + offset)
		       : MOE_NONE;
}

/*
 * An addend is a chunk buffer that contributes rows to a sum. Addend m, below the node's size, is
 * member m's staging buffer. The higher ones, which only our own tokens have, are the inboxes. `of`
 * has the addend of each entry in moe_table's `copies`.
 */
struct moe_addends {
	uint16_t of[MOE_TABLE_COPIES];
	/*
	 * Each token's rows from this node, if they must be rounded before other nodes' are added.
	 */
	struct moe_subtotal subtotals[MOE_TABLE_ROWS];
};
MOE_SHARED(moe_addends)

EPD_DEVICE char *moe_addend_heap(const struct moe_ht *ht, uint32_t addend)
{
	return addend < ht->nodes.size ? moe_peer_heap(&ht->buffer, moe_member(ht, addend))
				       : ht->buffer.view.heap;
}

EPD_DEVICE char *moe_addend_buf(const struct moe_channel *channel, uint32_t addend, uint32_t round)
{
	const struct moe_ht *ht = channel->ht;

	if (addend >= ht->nodes.size)
		return moe_inbox(channel, addend - ht->nodes.size, round);
	return moe_theirs(&ht->buffer,
			  moe_staging_buf(channel, channel->barriers - 1, ht->nodes.member),
			  moe_addend_heap(ht, addend));
}

/* Returns the rank that has written an addend. */
EPD_DEVICE uint32_t moe_addend_rank(const struct moe_ht *ht, uint32_t addend)
{
	return addend < ht->nodes.size ? moe_member(ht, addend)
				       : moe_forwarder_at(ht, addend - ht->nodes.size + 1).rank;
}

#endif
