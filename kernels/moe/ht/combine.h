/*
 * High-throughput combine, the reverse of dispatch. channel.h explains the buffers and signals. The
 * rows for one chunk of a source's tokens take this way:
 *
 *   each member of a node           the source's forwarder there      the source
 *   x --(1)--> staging --barrier--> (2) sums over members --network--> inbox --(3)--> out
 *
 *   1. moe_stage_rows  Each member fills one staging buffer for each member m, with its own rows
 *                      for the chunk of m's source.
 *   2. moe_sum_chunk   After the barrier, m reads buffer m of every member, sums each token's rows,
 *                      and sends the sums to the source's inbox for this node.
 *   3. moe_sum_chunk   For its own tokens (source 0) a member also waits for every other node's
 *                      sums. It adds those, its own node's rows and the biases into its output,
 *                      and advances the inboxes' heads.
 *
 * In each round a channel does steps 1 and 2 for each source index from 1 up, and then steps 1 and
 * 3 for its own tokens of the round before. A chunk buffer holds:
 *
 *   | row_refs[chunk] | row, K weights | row, K weights | ...
 *     the table         token slot 0     token slot 1
 *
 * The result's bits do not depend on the token's own rank. Each node's rows are added by rank and
 * rounded to their type, those sums are added by node, and then the biases. Weights are summed in
 * the same order, in FP32. With one node there is only the last rounding. Those are the default
 * sums; terms.h has the others.
 */
#ifndef EPD_MOE_HT_COMBINE_H
#define EPD_MOE_HT_COMBINE_H

#include "kernels/moe/ht/terms.h"

/*
 * Step 1. Weights are always copied. A row is copied only for another member, and only if x lies
 * outside the heap; otherwise its reference points into x.
 */
EPD_DEVICE void moe_stage_rows(const struct moe_ht_combine_args *args,
			       const struct moe_channel *channel, uint32_t source_index,
			       uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	struct moe_table *table = moe_table_get();
	uint32_t all = ht->nodes.size * ht->chunk, topk = ht->params.of[MOE_PARAM_TOPK];
	uint32_t *rows = moe_table_get()->scratch;

	for (uint32_t first = 0; first < all; first += MOE_TABLE_ROWS) {
		uint32_t count = moe_min(all - first, MOE_TABLE_ROWS);

		MOE_FOR_EACH (i, count) {
			uint32_t member = (first + i) / ht->chunk, offset = (first + i) % ht->chunk;
			uint32_t row =
				moe_row_for(args, 1, channel, member, source_index, round, offset);
			const char *from =
				row == MOE_NONE ? NULL : ht->x + (size_t)row * ht->row_bytes;
			bool must_copy = from && member != ht->nodes.member && !ht->x_in_heap;
			char *chunk_buf = moe_staging_buf(channel, channel->barriers, member);

			rows[i] = row;
			table->copies[i] = moe_token_slot(ht, chunk_buf, offset);
			moe_table_set(i, from, must_copy);
			moe_set_row_ref(chunk_buf, offset, must_copy ? table->copies[i] : from);
		}
		epd_block_sync();
		MOE_FOR_EACH (at, count * topk)
			if (rows[at / topk] != MOE_NONE)
				((float *)(table->copies[at / topk] + ht->extras_at))[at % topk] =
					ht->topk_weights[(size_t)rows[at / topk] * topk +
							 at % topk];
		if (ht->nodes.size > 1 && !ht->x_in_heap)
			moe_fan_out_wide(count, 1, ht->row_bytes);
		epd_block_sync();
	}
}

/*
 * Returns the addend at this place in the order of summing, which is by node. Inboxes are numbered
 * from the next node on, so those of the nodes before ours are the last.
 */
EPD_DEVICE uint32_t moe_addend_at(const struct moe_nodes *nodes, uint32_t addends, uint32_t place)
{
	uint32_t lower_nodes = addends > nodes->size ? nodes->own : 0;

	return place < lower_nodes ? addends - lower_nodes + place : place - lower_nodes;
}

/* By one thread: closes the gaps among token i's copies, and leaves their count in scratch[i]. */
template <bool GENERAL>
EPD_DEVICE void moe_compact_addends(const struct moe_nodes *nodes, uint32_t i, uint32_t addends)
{
	struct moe_table *table = moe_table_get();
	uint32_t first = i * (addends + MOE_BIASES), count = 0, members = 0, members_end = 0;

	for (uint32_t place = 0; place < addends; place++) {
		uint32_t addend = moe_addend_at(nodes, addends, place);

		if (!table->copies[first + place])
			continue;
		moe_addends_get()->of[first + count] = (uint16_t)addend;
		table->copies[first + count++] = table->copies[first + place];
		members += addend < nodes->size;
		members_end = addend < nodes->size ? count : members_end;
	}
	table->scratch[i] = count;
	/* A single row from this node is rounded already, so it needs no subtotal. */
	moe_addends_get()->subtotals[i] =
		addends > nodes->size && members > 1
			? moe_subtotal{(uint16_t)(members_end - members), (uint16_t)members}
			: moe_subtotal{};
	if (GENERAL && addends > nodes->size)
		moe_mark_run(&table->copies[first + members_end - members], members);
}

/* Lists each token's rows as its copies, by node, with room for the biases. Ends with a sync. */
template <bool GENERAL>
EPD_DEVICE void moe_list_addends(const struct moe_channel *channel, uint32_t tokens,
				 uint32_t addends, uint32_t round)
{
	const struct moe_ht *ht = channel->ht;
	uint32_t stride = addends + MOE_BIASES;

	MOE_FOR_EACH (at, tokens * addends) {
		uint32_t place = at / tokens, i = at % tokens;
		uint32_t addend = moe_addend_at(&ht->nodes, addends, place);
		bool is_member = addend < ht->nodes.size, is_own = addend == ht->nodes.member;
		char *row = NULL;

		if (is_member || !moe_absent(moe_addend_rank(ht, addend)))
			row = moe_row_ref(ht, moe_addend_buf(channel, addend, round), i,
					  is_own ? NULL : moe_addend_heap(ht, addend));
		if (row && is_member && !is_own)
			moe_count(&ht->buffer, ht->row_bytes, moe_member(ht, addend));
		moe_table_get()->copies[i * stride + place] = row;
	}
	epd_block_sync();
	MOE_FOR_EACH (i, tokens)
		moe_compact_addends<GENERAL>(&ht->nodes, i, addends);
	epd_block_sync();
}

/* Sums weight k of token i, in the same order as its rows. */
EPD_DEVICE float moe_weight_sum(const struct moe_channel *channel, uint32_t i, uint32_t k,
				uint32_t stride, uint32_t round)
{
	struct moe_subtotal subtotal = moe_addends_get()->subtotals[i];
	float sum = 0, before = 0;

	for (uint32_t n = 0; n < moe_table_get()->scratch[i]; n++) {
		char *chunk_buf =
			moe_addend_buf(channel, moe_addends_get()->of[i * stride + n], round);

		if (n == subtotal.first) {
			before = sum;
			sum = 0;
		}
		sum += epd_float_of(moe_extras(channel->ht, chunk_buf, i)[k]);
		if (n + 1 == (uint32_t)subtotal.first + subtotal.count)
			sum = before + sum;
	}
	return sum;
}

/*
 * Whether the token's sum is a single row of our own x, which a queue can send from where it lies.
 */
EPD_DEVICE bool moe_needs_no_sum(const struct moe_ht *ht, const struct moe_chunk_send *send,
				 uint32_t i, uint32_t stride)
{
	return ht->x_in_heap && !send->heap && moe_table_get()->scratch[i] == 1 &&
	       moe_addends_get()->of[(size_t)i * stride] == ht->nodes.member;
}

/*
 * Sets where each token's sum goes: its slot in `send`, or with no send its row of the output, in
 * which case the biases join its copies.
 */
EPD_DEVICE void moe_set_sum_targets(const struct moe_ht_combine_args *args,
				    const struct moe_chunk_send *send, struct moe_span chunk,
				    uint32_t stride)
{
	const struct moe_ht *ht = &args->ht;

	MOE_FOR_EACH (i, chunk.end - chunk.first) {
		size_t offset = (size_t)(chunk.first + i) * ht->row_bytes;
		uint32_t count = moe_table_get()->scratch[i];
		char *target = NULL;

		if (send->chunk_buf) {
			target = count ? moe_token_slot(ht, send->chunk_buf, i) : NULL;
			moe_set_row_ref(send->chunk_buf, i, target);
			target = moe_needs_no_sum(ht, send, i, stride) ? NULL : target;
		} else {
			target = ht->out + offset;
			EPD_UNROLL
			for (uint32_t bias = 0; bias < MOE_BIASES; bias++)
				if (args->biases[bias])
					moe_table_get()->copies[i * stride + count++] =
						(char *)args->biases[bias] + offset;
		}
		moe_table_set(i, target, count);
	}
}

/* Sends the slots of the tokens that have rows on this node, then the table and the tail. */
EPD_DEVICE void moe_send_sums(const struct moe_channel *channel, const struct moe_chunk_send *send,
			      uint32_t tokens, uint32_t stride)
{
	const struct moe_ht *ht = channel->ht;

	MOE_FOR_EACH (i, tokens) {
		const char *from = moe_token_slot(ht, send->chunk_buf, i);
		uint32_t bytes =
			ht->extras_at + ht->params.of[MOE_PARAM_TOPK] * (uint32_t)sizeof(float);

		if (moe_needs_no_sum(ht, send, i, stride)) {
			moe_put(ht->buffer.state, moe_token_slot(ht, send->inbox, i),
				moe_table_get()->copies[(size_t)i * stride], ht->row_bytes,
				send->peer);
			from += ht->extras_at;
			bytes -= ht->extras_at;
		}
		moe_chunk_send_put(ht, send, from, moe_table_get()->scratch[i] ? bytes : 0);
	}
	moe_chunk_send_end(channel, send, tokens * (uint32_t)sizeof(uint64_t));
}

/* Waits for the other nodes' sums of our own chunk. With shrink, failed nodes are left out. */
EPD_DEVICE void moe_await_sums(struct moe_channel *channel, uint32_t round)
{
	uint32_t failed_rank = 0;

	MOE_FOR_EACH (inbox_index, channel->ht->nodes.count - 1)
		if (!failed_rank || channel->ht->buffer.shrink)
			failed_rank = moe_inbox_wait(
				channel, moe_forwarder_at(channel->ht, inbox_index + 1).rank,
				round);
	moe_sync_failure(channel, failed_rank);
}

/* Writes the weights of step 2 or 3, and lists its sums. */
template <bool GENERAL>
EPD_DEVICE void moe_list_sums(const struct moe_ht_combine_args *args,
			      const struct moe_channel *channel, const struct moe_chunk_send *send,
			      struct moe_span chunk, uint32_t addends, uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t tokens = chunk.end - chunk.first, topk = ht->params.of[MOE_PARAM_TOPK],
		 stride = addends + MOE_BIASES;

	moe_list_addends<GENERAL>(channel, tokens, addends, round);
	moe_set_sum_targets(args, send, chunk, stride);
	MOE_FOR_EACH_APART (at, tokens * topk) {
		uint32_t i = at / topk, k = at % topk;
		float *to = send->chunk_buf ? (float *)moe_extras(ht, send->chunk_buf, i)
					    : ht->out_weights + (size_t)(chunk.first + i) * topk;

		to[k] = moe_weight_sum(channel, i, k, stride, round);
	}
}

/* The work of step 2 or 3, for the default sums of BF16. Ends with a sync. */
EPD_DEVICE void moe_sum_default(const struct moe_ht_combine_args *args,
				const struct moe_channel *channel,
				const struct moe_chunk_send *send, struct moe_span chunk,
				uint32_t addends, uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t tokens = chunk.end - chunk.first, stride = addends + MOE_BIASES;

	moe_list_sums<false>(args, channel, send, chunk, addends, round);
	epd_block_sync();
	/*
	 * Only our own tokens have subtotals, and they are never sent. Keeping the send in the
	 * other branch leaves this one its registers for the subtotals.
	 */
	if (addends > ht->nodes.size && ht->nodes.size > 1) {
		moe_sum<true>(tokens, stride, ht->row_bytes / MOE_UNIT,
			      moe_addends_get()->subtotals);
		epd_block_sync();
	} else {
		moe_sum<false>(tokens, stride, ht->row_bytes / MOE_UNIT, NULL);
		epd_block_sync();
		if (send->chunk_buf)
			moe_send_sums(channel, send, tokens, stride);
	}
}

/* The same for any type and sums. */
EPD_DEVICE void moe_sum_any(const struct moe_ht_combine_args *args,
			    const struct moe_channel *channel, const struct moe_chunk_send *send,
			    struct moe_span chunk, uint32_t addends, uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	const struct moe_table *table = moe_table_get();
	uint32_t tokens = chunk.end - chunk.first, stride = addends + MOE_BIASES, entries;
	uint32_t type = MOE_OPTION(ht->params, MOE_OPTION_TYPE);
	bool by_slot = moe_is_by_slot(ht);
	auto count_of = [&](uint32_t entry) {
		return by_slot		    ? table->scratch[entry]
		       : table->rows[entry] ? table->counts[entry]
					    : MOE_NONE;
	};

	if (by_slot)
		stride = moe_list_terms(args, channel, send->chunk_buf, chunk, addends, round);
	else
		moe_list_sums<true>(args, channel, send, chunk, addends, round);
	if (epd_thread_x() == 0)
		moe_terms_get()->send = *send;
	epd_block_sync();
	send = &moe_terms_get()->send;
	entries = by_slot ? moe_terms_get()->entries : tokens;
	if (by_slot && send->chunk_buf)
		moe_fan_out_wide(entries, stride, ht->row_bytes);
	if (!send->chunk_buf && (by_slot ? args->merges_nodes : addends > ht->nodes.size))
		moe_sum_as<true>(type, entries, stride, ht->row_bytes / MOE_UNIT, count_of);
	else
		moe_sum_as<false>(type, entries, stride, ht->row_bytes / MOE_UNIT, count_of);
	epd_block_sync();
	if (send->chunk_buf && by_slot)
		moe_send_terms(channel, send, tokens);
	else if (send->chunk_buf)
		moe_send_sums(channel, send, tokens, stride);
}

/* Step 2, or step 3 if `source_index` is 0. Runs after the node barrier. */
template <bool GENERAL>
EPD_DEVICE void moe_sum_chunk(const struct moe_ht_combine_args *args, struct moe_channel *channel,
			      uint32_t source_index, uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	const struct moe_nodes *nodes = &ht->nodes;
	uint32_t source = moe_source_at(ht, nodes->member, source_index);
	struct moe_span chunk = moe_chunk(channel, source, round);
	uint32_t addends = nodes->size + (source_index ? 0 : nodes->count - 1);
	struct moe_chunk_send send = {};

	if (round >= moe_rounds_of(ht, source))
		return;
	if (source_index)
		send = moe_chunk_send_begin(
			channel, source,
			(nodes->own + nodes->count - ht->buffer.peers[source].node - 1) %
				nodes->count,
			round);
	else if (nodes->count > 1)
		moe_await_sums(channel, round);
	if (channel->failed_rank || (source_index && !send.chunk_buf))
		return;
	if (GENERAL)
		moe_sum_any(args, channel, &send, chunk, addends, round);
	else
		moe_sum_default(args, channel, &send, chunk, addends, round);
	MOE_FOR_EACH (inbox_index, source_index ? 0 : nodes->count - 1)
		moe_inbox_free(channel, moe_forwarder_at(ht, inbox_index + 1).rank, round,
			       moe_rounds_of(ht, moe_rank(&ht->buffer)));
	epd_block_sync();
}

/*
 * Our own chunk comes last and a round behind, so that the other nodes' sums have time to arrive.
 */
template <bool GENERAL> EPD_DEVICE void moe_ht_combine_as(const struct moe_ht_combine_args *args)
{
	const struct moe_ht *ht = &args->ht;
	struct moe_channel channel;

	if (!moe_channel_open<GENERAL>(&channel, ht, args->source_tokens,
				       GENERAL ? args->source_stride : 1, false))
		return;
	for (uint32_t ahead = 0; ahead <= channel.rounds; ahead++) {
		for (uint32_t nth = 1; nth <= ht->nodes.max_sources && !channel.failed_rank;
		     nth++) {
			uint32_t source_index = nth % ht->nodes.max_sources,
				 round = source_index ? ahead : ahead - 1;

			if (round >= channel.rounds)
				continue;
			if (GENERAL && moe_is_by_slot(ht))
				moe_stage_terms(args, &channel, source_index, round);
			else
				moe_stage_rows(args, &channel, source_index, round);
			if (moe_node_barrier(&channel))
				moe_sum_chunk<GENERAL>(args, &channel, source_index, round);
		}
	}
	if (moe_channel_close(&channel))
		moe_finish(&ht->buffer);
}

MOE_CHANNEL_KERNEL(moe_ht_combine, struct moe_ht_combine_args)
{
	moe_ht_combine_as<false>(&args);
}

MOE_CHANNEL_KERNEL(moe_ht_combine_general, struct moe_ht_combine_args)
{
	moe_ht_combine_as<true>(&args);
}

#endif
