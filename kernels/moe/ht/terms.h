/*
 * A combine by slot, which is any but the default sums. It takes the steps of combine.h, and lists
 * other rows in them.
 *
 * A term is a row that is returned for a token, and its slot is the highest of the token's choices
 * that it stands for. To merge terms is to add them by rising slot and round. docs/moe.md has the
 * order.
 *
 *   1. moe_stage_terms  A member stages its rows as terms, merged unless there are to be no sums.
 *   2. moe_list_terms   A forwarder sends its node's terms, merged if the sums are by node.
 *   3. moe_list_terms   The source adds the biases, and then the terms by slot. With sums by node
 *                       it merges what no forwarder has: its own node's terms, or with shrink all.
 *
 * So the route decides only who merges. A token may have several terms in a chunk buffer, each in a
 * token slot of its own: up to `staged_terms` in staging, and `sent_terms` in an inbox.
 *
 *   | slots[chunk] | weights[chunk][K] | row_refs[chunk][staged_terms] | token 0's terms | ...
 *     the table                          only in staging
 *
 * slots[i] has a bit for each of token i's terms, which lie in that order. A weight is 0 unless the
 * choice belongs to one of those terms.
 */
#ifndef EPD_MOE_HT_TERMS_H
#define EPD_MOE_HT_TERMS_H

#include "kernels/moe/ht/addends.h"
#include "kernels/moe/ht/typed_sum.h"

/* The table's entries are a mix of copies and sums. scratch[entry] counts a sum's rows. */
struct moe_terms {
	uint32_t entries;
	struct moe_chunk_send send; /* kept here during the sums, which need all registers */
	/* Step 1: each token's index among those received. Step 2: the terms that it sends. */
	uint32_t of_token[MOE_TABLE_ROWS];
};
MOE_SHARED(moe_terms)

EPD_DEVICE bool moe_is_by_slot(const struct moe_ht *ht)
{
	return MOE_OPTION(ht->params, MOE_OPTION_SUMS) != EPD_MOE_DEFAULT_SUMS;
}

/* Returns the weights that travel with each token. */
EPD_DEVICE uint32_t moe_weight_count(const struct moe_ht *ht)
{
	return MOE_OPTION(ht->params, MOE_OPTION_WEIGHTS) ? ht->params.of[MOE_PARAM_TOPK] : 0;
}

EPD_DEVICE moe_word *moe_term_slots(char *chunk_buf)
{
	return (moe_word *)epd_global(chunk_buf);
}

EPD_DEVICE moe_word *moe_term_weights(const struct moe_ht *ht, char *chunk_buf, uint32_t i)
{
	return moe_term_slots(chunk_buf) + (ht->chunk + i * ht->params.of[MOE_PARAM_TOPK]);
}

/* Returns the index of a staged term's reference, for moe_row_ref. */
EPD_DEVICE uint32_t moe_term_ref(const struct moe_ht *ht, uint32_t i, uint32_t nth)
{
	return MOE_TERM_TABLE_BYTES(ht) / (uint32_t)sizeof(uint64_t) + i * ht->staged_terms + nth;
}

EPD_DEVICE void moe_list_copy(uint32_t stride, const char *from, char *to)
{
	uint32_t entry = epd_shared_add(&moe_terms_get()->entries, 1);

	moe_table_set(entry, from, 1);
	moe_table_get()->copies[(size_t)entry * stride] = to;
	moe_table_get()->scratch[entry] = MOE_NONE;
}

/* Returns where to list the sum's `count` rows. */
EPD_DEVICE char **moe_list_sum(uint32_t stride, uint32_t count, char *to)
{
	uint32_t entry = epd_shared_add(&moe_terms_get()->entries, 1);

	moe_table_set(entry, to, 0);
	moe_table_get()->scratch[entry] = count;
	return &moe_table_get()->copies[(size_t)entry * stride];
}

EPD_DEVICE uint32_t moe_choice_entry(const struct moe_ht_combine_args *args, uint32_t received,
				     uint32_t k)
{
	return (uint32_t)epd_global(
		args->token_rows)[(size_t)received * args->source_stride + MOE_TOKEN_ROWS_AT + k];
}

/* Returns the row of x for choice k of a received token, or MOE_NONE if it is another rank's. */
EPD_DEVICE uint32_t moe_choice_row(const struct moe_ht_combine_args *args, uint32_t received,
				   uint32_t k)
{
	uint32_t row = moe_choice_entry(args, received, k);

	if (row < args->ht.rows || row == MOE_NONE)
		return row;
	moe_fault(args->ht.buffer.state, EPD_ERR_INVALID, EPD_FAULT_MOE_HANDLE,
		  moe_rank(&args->ht.buffer), 0, 0, 0);
	return MOE_NONE;
}

/* Returns the address of that row, for a choice that has one. */
EPD_DEVICE char *moe_choice_at(const struct moe_ht_combine_args *args, uint32_t received,
			       uint32_t k)
{
	uint32_t row = moe_min(moe_choice_entry(args, received, k), args->ht.rows - 1);

	return (char *)args->ht.x + (size_t)row * args->ht.row_bytes;
}

/* By one thread: lists our terms of token i in a staging buffer, and returns their slots. */
EPD_DEVICE uint32_t moe_stage_token(const struct moe_ht_combine_args *args, char *chunk_buf,
				    uint32_t i, uint32_t received, bool must_copy, uint32_t stride)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t ours = 0, highest = 0, slots, nth = 0;

	MOE_FOR_FROM (k, 0, ht->params.of[MOE_PARAM_TOPK], 1) {
		highest = moe_choice_row(args, received, k) == MOE_NONE ? highest : 1U << k;
		ours |= highest;
	}
	slots = ht->staged_terms > 1 ? ours : highest;
	if (moe_is_grouped(ht) && slots != ours) {
		char **rows = moe_list_sum(stride, epd_count_bits(ours),
					   moe_token_slot(ht, chunk_buf, i));

		for (; ours; ours &= ours - 1)
			*rows++ = moe_choice_at(args, received, epd_lowest_bit(ours));
		moe_set_row_ref(chunk_buf, moe_term_ref(ht, i, 0),
				moe_token_slot(ht, chunk_buf, i));
		return slots;
	}
	for (uint32_t left = slots; left; left &= left - 1, nth++) {
		char *from = moe_choice_at(args, received, epd_lowest_bit(left));
		char *slot = moe_token_slot(ht, chunk_buf, i * ht->staged_terms + nth);

		if (must_copy)
			moe_list_copy(stride, from, slot);
		moe_set_row_ref(chunk_buf, moe_term_ref(ht, i, nth), must_copy ? slot : from);
	}
	return slots;
}

/* Stages the weights of the batch that starts at token `first` of all members' chunks. */
EPD_DEVICE void moe_stage_weights(const struct moe_ht_combine_args *args,
				  const struct moe_channel *channel, uint32_t first, uint32_t count)
{
	const struct moe_ht *ht = &args->ht;
	const moe_word *weights = (const moe_word *)epd_global(ht->topk_weights);
	uint32_t topk = moe_weight_count(ht);

	MOE_FOR_EACH (at, count * topk) {
		uint32_t i = first + at / topk, k = at % topk,
			 received = moe_terms_get()->of_token[at / topk], row;

		if (received == MOE_NONE)
			continue;
		row = moe_choice_row(args, received, k);
		moe_term_weights(ht, moe_staging_buf(channel, channel->barriers, i / ht->chunk),
				 i % ht->chunk)[k] =
			row == MOE_NONE
				? 0
				: weights[moe_is_grouped(ht) ? row : (size_t)row * topk + k];
	}
}

/* Step 1. As with the default sums, a row that is not merged is copied only if it has to be. */
EPD_DEVICE void moe_stage_terms(const struct moe_ht_combine_args *args,
				const struct moe_channel *channel, uint32_t source_index,
				uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	struct moe_terms *terms = moe_terms_get();
	bool merges = moe_is_grouped(ht) && ht->staged_terms == 1;
	uint32_t all = ht->nodes.size * ht->chunk,
		 stride = merges ? ht->params.of[MOE_PARAM_TOPK] : 1;
	uint32_t batch = moe_min(MOE_TABLE_ROWS / ht->staged_terms, MOE_TABLE_COPIES / stride);

	for (uint32_t first = 0; first < all; first += batch) {
		uint32_t count = moe_min(all - first, batch);

		if (epd_thread_x() == 0)
			terms->entries = 0;
		epd_block_sync();
		MOE_FOR_EACH (i, count) {
			uint32_t member = (first + i) / ht->chunk, offset = (first + i) % ht->chunk;
			uint32_t received = moe_row_for(args, args->source_stride, channel, member,
							source_index, round, offset);
			char *chunk_buf = moe_staging_buf(channel, channel->barriers, member);

			terms->of_token[i] = received;
			moe_term_slots(chunk_buf)[offset] =
				received == MOE_NONE
					? 0
					: moe_stage_token(args, chunk_buf, offset, received,
							  member != ht->nodes.member &&
								  !ht->x_in_heap,
							  stride);
		}
		epd_block_sync();
		moe_stage_weights(args, channel, first, count);
		moe_fan_out_wide(terms->entries, stride, ht->row_bytes);
		moe_sum_as<false>(MOE_OPTION(ht->params, MOE_OPTION_TYPE),
				  merges ? terms->entries : 0, stride, ht->row_bytes / MOE_UNIT,
				  [&](uint32_t entry) { return moe_table_get()->scratch[entry]; });
		epd_block_sync();
	}
}

/* Returns token i's K terms by slot, with NULL for none. */
EPD_DEVICE char **moe_terms_by_slot(const struct moe_ht *ht, uint32_t i)
{
	return &moe_table_get()->copies[MOE_BY_SLOT_AT + i * ht->params.of[MOE_PARAM_TOPK]];
}

/* Returns the addend that each of those terms lies in. */
EPD_DEVICE uint16_t *moe_term_addends(const struct moe_ht *ht, uint32_t i)
{
	return &moe_addends_get()->of[(size_t)i * ht->params.of[MOE_PARAM_TOPK]];
}

/* Returns the node that each comes from. */
EPD_DEVICE uint16_t *moe_term_nodes(const struct moe_ht *ht, uint32_t i)
{
	return moe_term_addends(ht, i) + MOE_BY_SLOT_AT;
}

/* By one thread: enters an addend's terms of token i by slot. */
EPD_DEVICE void moe_find_terms(const struct moe_ht_combine_args *args,
			       const struct moe_channel *channel, uint32_t addend, uint32_t i,
			       uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	bool is_member = addend < ht->nodes.size, is_own = addend == ht->nodes.member;
	uint32_t rank = moe_addend_rank(ht, addend),
		 most = is_member ? ht->staged_terms : ht->sent_terms;
	char *chunk_buf = moe_addend_buf(channel, addend, round);
	auto term_at = [&](uint32_t nth) {
		return is_member ? moe_row_ref(ht, epd_global(chunk_buf), moe_term_ref(ht, i, nth),
					       is_own ? NULL : moe_addend_heap(ht, addend))
				 : moe_token_slot(ht, chunk_buf, i * most + nth);
	};

	if (!is_member && moe_absent(rank))
		return;
	/* The first reference is loaded beside the slots, which saves a round trip. */
	uint32_t slots = moe_term_slots(chunk_buf)[i] &
			 UINT32_MAX >> (EPD_MOE_MAX_TOPK - ht->params.of[MOE_PARAM_TOPK]);
	uint32_t node = epd_global(args->node_of)[rank];
	char *first = term_at(0);

	for (uint32_t nth = 0; slots && nth < most; nth++, slots &= slots - 1) {
		uint32_t slot = epd_lowest_bit(slots);

		moe_terms_by_slot(ht, i)[slot] = nth ? term_at(nth) : first;
		moe_term_addends(ht, i)[slot] = (uint16_t)addend;
		moe_term_nodes(ht, i)[slot] = (uint16_t)node;
		if (is_member && !is_own)
			moe_count(&ht->buffer, ht->row_bytes, rank);
	}
}

EPD_DEVICE uint32_t moe_slots_found(const struct moe_ht *ht, uint32_t i)
{
	uint32_t slots = 0;

	MOE_FOR_FROM (slot, 0, ht->params.of[MOE_PARAM_TOPK], 1)
		slots |= moe_terms_by_slot(ht, i)[slot] ? 1U << slot : 0;
	return slots;
}

/* Lists token i's terms with these slots at `rows`, and returns the highest slot's bit. */
EPD_DEVICE uint32_t moe_list_slots(const struct moe_ht *ht, uint32_t i, uint32_t slots, char **rows)
{
	uint32_t highest = 0;

	for (; slots; slots &= slots - 1) {
		*rows++ = moe_terms_by_slot(ht, i)[epd_lowest_bit(slots)];
		highest = slots;
	}
	return highest;
}

/* Step 2, by one thread: lists what token i sends in `chunk_buf`. */
EPD_DEVICE void moe_forward_token(const struct moe_ht_combine_args *args, char *chunk_buf,
				  uint32_t i, uint32_t stride)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t left = moe_slots_found(ht, i), slots = 0, nth = 0;

	if (args->merges_nodes && left & (left - 1)) {
		slots = moe_list_slots(ht, i, left,
				       moe_list_sum(stride, epd_count_bits(left),
						    moe_token_slot(ht, chunk_buf, i)));
		nth = 1;
	}
	for (; left && nth < ht->sent_terms; left &= left - 1, nth++) {
		slots |= 1U << epd_lowest_bit(left);
		moe_list_copy(stride, moe_terms_by_slot(ht, i)[epd_lowest_bit(left)],
			      moe_token_slot(ht, chunk_buf, i * ht->sent_terms + nth));
	}
	moe_term_slots(chunk_buf)[i] = slots;
	moe_terms_get()->of_token[i] = nth;
}

/* Step 3, by one thread: lists the sum of our own token, which is token i of the chunk. */
EPD_DEVICE void moe_finish_token(const struct moe_ht_combine_args *args, uint32_t token, uint32_t i,
				 uint32_t stride)
{
	const struct moe_ht *ht = &args->ht;
	const uint16_t *nodes = moe_term_nodes(ht, i);
	size_t offset = (size_t)token * ht->row_bytes;
	uint32_t slots = moe_slots_found(ht, i);
	char **rows =
		moe_list_sum(stride, !!args->biases[0] + !!args->biases[1] + epd_count_bits(slots),
			     ht->out + offset);

	EPD_UNROLL
	for (uint32_t bias = 0; bias < MOE_BIASES; bias++)
		if (args->biases[bias])
			*rows++ = (char *)args->biases[bias] + offset;
	for (uint32_t left = slots; left; left &= left - 1) {
		uint32_t slot = epd_lowest_bit(left), run = 1U << slot;

		for (uint32_t others = args->merges_nodes ? slots : 0; others; others &= others - 1)
			run |= nodes[epd_lowest_bit(others)] == nodes[slot]
				       ? 1U << epd_lowest_bit(others)
				       : 0;
		/* A node's terms take the place of the last of them. */
		if (run >> slot > 1)
			continue;
		moe_list_slots(ht, i, run, rows);
		moe_mark_run(rows, epd_count_bits(run));
		rows += epd_count_bits(run);
	}
}

/* Returns the bits of weight k of token i. Its owner's term has slot k or a higher one. */
EPD_DEVICE uint32_t moe_owners_weight(const struct moe_channel *channel, uint32_t i, uint32_t k,
				      uint32_t round)
{
	const struct moe_ht *ht = channel->ht;
	uint32_t weight = 0;

	for (uint32_t slot = k; slot < ht->params.of[MOE_PARAM_TOPK] && !weight; slot++)
		if (moe_terms_by_slot(ht, i)[slot])
			weight = moe_term_weights(
				ht, moe_addend_buf(channel, moe_term_addends(ht, i)[slot], round),
				i)[k];
	return weight;
}

/*
 * Step 2 into `chunk_buf`, or step 3 if that is NULL. Writes the weights, and lists the rest of the
 * work. Returns the table's stride.
 */
EPD_DEVICE uint32_t moe_list_terms(const struct moe_ht_combine_args *args,
				   const struct moe_channel *channel, char *chunk_buf,
				   struct moe_span chunk, uint32_t addends, uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t tokens = chunk.end - chunk.first, topk = ht->params.of[MOE_PARAM_TOPK];
	uint32_t stride = chunk_buf && !args->merges_nodes ? 1 : topk + MOE_BIASES;

	MOE_FOR_EACH (at, tokens * topk)
		moe_terms_by_slot(ht, 0)[at] = NULL;
	if (epd_thread_x() == 0)
		moe_terms_get()->entries = 0;
	epd_block_sync();
	MOE_FOR_EACH (at, tokens * addends)
		moe_find_terms(args, channel, at / tokens, at % tokens, round);
	epd_block_sync();
	MOE_FOR_EACH (i, tokens) {
		if (chunk_buf)
			moe_forward_token(args, chunk_buf, i, stride);
		else
			moe_finish_token(args, chunk.first + i, i, stride);
	}
	MOE_FOR_EACH_APART (at, tokens * moe_weight_count(ht)) {
		moe_word *to = chunk_buf ? moe_term_weights(ht, chunk_buf, 0)
					 : (moe_word *)epd_global(ht->out_weights) +
						   (size_t)chunk.first * topk;

		to[at] = moe_owners_weight(channel, at / topk, at % topk, round);
	}
	return stride;
}

/* Ends step 2: sends each token's terms in one put, then the table and the tail. */
EPD_DEVICE void moe_send_terms(const struct moe_channel *channel, const struct moe_chunk_send *send,
			       uint32_t tokens)
{
	const struct moe_ht *ht = channel->ht;

	MOE_FOR_EACH (i, tokens)
		moe_chunk_send_put(ht, send,
				   moe_token_slot(ht, send->chunk_buf, i * ht->sent_terms),
				   moe_terms_get()->of_token[i] * ht->token_slot_bytes);
	moe_chunk_send_end(channel, send, MOE_TERM_TABLE_BYTES(ht));
}

#endif
