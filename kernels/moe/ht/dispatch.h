/*
 * High-throughput dispatch. channel.h explains the buffers and signals. Each chunk takes this way:
 *
 *   source                 forwarder                          each member of its node
 *   x --(1) network------> inbox --(2)--> members' outputs
 *                                --(2)--> staging --barrier--> (3) --> its own outputs
 *
 *   1. moe_send_chunk   The source sends the chunk to its forwarder on every other node. The table
 *                       always goes, but only the tokens that the node wants.
 *   2. moe_stage_chunk  The forwarder writes each row into its own output, and into that of each
 *                       member that accepts direct writes. It stages the positions, the extras,
 *                       and the rows that another member must fetch. For its own tokens (source 0)
 *                       it does the same from x.
 *   3. moe_collect      After the barrier, each member takes its tokens' extras from every staging
 *                       buffer, and their rows too unless those were written directly. The
 *                       forwarder then advances the inbox's head.
 *
 * In each round a channel does step 1 for every other node, and then steps 2 and 3 of the round
 * before, once for each source index. A chunk buffer holds:
 *
 *   | row_refs[chunk] | positions[token][member] | row, extras (extras.h) | ...
 *     the table                                    token slot 0
 *
 * A position is the token's index among the source's rows on that member (plan.h), or MOE_NONE. The
 * source sends them along, since only its plan has them.
 *
 * A grouped row's place is known only to the rank that gets it. So step 2 writes no grouped output,
 * and in step 3 each member reads a row once and stores it in the group of each of its experts.
 *
 * A direct write puts a row straight into another rank's output, which saves a copy. It has nothing
 * to do with the path `direct`. A rank accepts direct writes if the host has set `out_in_heap`, and
 * its header then gives the output's heap offset. Likewise, "x lies in the heap" means `x_in_heap`.
 * libclient/moe/high_throughput.c clears both where an access after a failed call would be unsafe.
 */
#ifndef EPD_MOE_HT_DISPATCH_H
#define EPD_MOE_HT_DISPATCH_H

#include "kernels/moe/ht/clear.h"

EPD_DEVICE moe_word *moe_chunk_positions(const struct moe_ht *ht, char *chunk_buf)
{
	return (moe_word *)(chunk_buf + ht->chunk * sizeof(uint64_t));
}

/*
 * Writes the positions and extras of our own chunk, for the node whose members are `places`.
 * Afterwards scratch[i] is 0 if that node does not want token i, and otherwise one of its positions
 * there plus 1.
 */
template <bool GENERAL>
EPD_DEVICE void moe_pack_chunk(const struct moe_ht_dispatch_args *args, char *chunk_buf,
			       struct moe_span chunk, struct moe_span places)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t tokens = chunk.end - chunk.first, members = places.end - places.first;
	uint32_t *wanted = moe_table_get()->scratch;

	MOE_FOR_EACH (i, tokens)
		wanted[i] = 0;
	epd_block_sync();
	MOE_FOR_EACH (at, tokens * members) {
		uint32_t member = at / tokens, i = at % tokens;
		uint32_t rank = moe_ranks_get()->order[places.first + member];
		uint32_t position = moe_positions(ht->plan, moe_world(&ht->buffer), ht->tokens,
						  rank)[chunk.first + i];

		moe_chunk_positions(ht, chunk_buf)[i * members + member] = position;
		if (position != MOE_NONE)
			wanted[i] = position + 1;
	}
	epd_block_sync();
	moe_pack_extras<GENERAL>(args, chunk_buf, chunk);
}

/*
 * Returns the heap offset of a row in the output of the rank that wrote `header`, or
 * MOE_NO_DST_OFFSET if the row may not be written directly.
 */
EPD_DEVICE uint64_t moe_dst_offset(const struct moe_ht *ht, const struct moe_header *header,
				   uint32_t position)
{
	uint64_t dst_offset = header->dst_offset + (uint64_t)position * ht->row_bytes;

	if (header->dst_offset == MOE_NO_DST_OFFSET || position >= header->dst_rows ||
	    dst_offset > ht->buffer.view.heap_size - ht->row_bytes)
		return MOE_NO_DST_OFFSET;
	return dst_offset;
}

EPD_DEVICE const char *moe_x_row(const struct moe_ht *ht, uint32_t token)
{
	return ht->x + (size_t)token * ht->row_bytes;
}

/*
 * Step 1, for one node. A node of one rank needs no forwarding, so rows go straight into its output
 * if that accepts direct writes.
 *
 * For token i, copies[i] is where the block copies the row: the peer's memory if that is mapped,
 * else the outbox. copies[MOE_TABLE_ROWS + i] is the destination of its put. A queue reads x itself
 * if x lies in the heap.
 */
template <bool GENERAL>
EPD_DEVICE void moe_send_chunk(const struct moe_ht_dispatch_args *args, struct moe_channel *channel,
			       struct moe_forwarder forwarder, uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	const struct moe_buffer *buffer = &ht->buffer;
	struct moe_span chunk = moe_chunk(channel, moe_rank(buffer), round);
	struct moe_chunk_send send =
		moe_chunk_send_begin(channel, forwarder.rank, forwarder.source_index - 1, round);
	uint32_t tokens = chunk.end - chunk.first,
		 members = forwarder.places.end - forwarder.places.first;
	uint32_t extra_bytes = ht->extra_words * (uint32_t)sizeof(uint32_t);
	const uint32_t *wanted = moe_table_get()->scratch;
	struct moe_table *table = moe_table_get();

	if (!send.chunk_buf)
		return;
	moe_pack_chunk<GENERAL>(args, send.chunk_buf, chunk, forwarder.places);
	MOE_FOR_EACH (i, tokens) {
		uint64_t dst_offset =
			members == 1 && wanted[i]
				? moe_dst_offset(ht, moe_header_from(buffer, forwarder.rank),
						 wanted[i] - 1)
				: MOE_NO_DST_OFFSET;
		char *target = dst_offset == MOE_NO_DST_OFFSET ? moe_token_slot(ht, send.inbox, i)
							       : buffer->view.heap + dst_offset;

		moe_table_set(i, moe_x_row(ht, chunk.first + i),
			      wanted[i] && (send.heap || !ht->x_in_heap));
		table->copies[i] = send.heap ? moe_theirs(buffer, target, send.heap)
					     : moe_token_slot(ht, send.chunk_buf, i);
		table->copies[MOE_TABLE_ROWS + i] = target;
		moe_set_row_ref(send.chunk_buf, i,
				wanted[i] && dst_offset == MOE_NO_DST_OFFSET
					? moe_token_slot(ht, send.chunk_buf, i)
					: NULL);
	}
	epd_block_sync();
	moe_fan_out(tokens, 1, ht->row_bytes);
	epd_block_sync();
	MOE_FOR_EACH (i, tokens) {
		if (!wanted[i])
			continue;
		if (send.heap)
			moe_count(buffer, ht->row_bytes, send.peer);
		else
			moe_put(buffer->state, table->copies[MOE_TABLE_ROWS + i],
				ht->x_in_heap ? table->rows[i] : table->copies[i], ht->row_bytes,
				send.peer);
		moe_chunk_send_put(ht, &send, (char *)moe_extras(ht, send.chunk_buf, i),
				   extra_bytes);
	}
	moe_chunk_send_end(channel, &send,
			   ht->chunk * (uint32_t)sizeof(uint64_t) +
				   tokens * members * (uint32_t)sizeof(uint32_t));
}

/*
 * Returns the address of a row of `source` in a member's output, or NULL if we cannot write there.
 */
template <bool GENERAL>
EPD_DEVICE char *moe_output_row(const struct moe_ht *ht, uint32_t member, uint32_t source,
				uint32_t position)
{
	const struct moe_buffer *buffer = &ht->buffer;
	uint32_t peer = moe_member(ht, member);
	char *heap = moe_peer_heap(buffer, peer);
	uint64_t dst_offset;

	if (member == ht->nodes.member) {
		struct moe_span rows = moe_rows_from(ht, source);

		return position < rows.end - rows.first && !(GENERAL && moe_is_grouped(ht))
			       ? ht->out + (size_t)(rows.first + position) * ht->row_bytes
			       : NULL;
	}
	dst_offset = moe_dst_offset(ht, moe_theirs(buffer, moe_header_to(buffer, source), heap),
				    position);
	if (dst_offset == MOE_NO_DST_OFFSET)
		return NULL;
	moe_count(buffer, ht->row_bytes, peer);
	return heap + dst_offset;
}

/*
 * Delivers the rows of a chunk whose positions are in `staging`. They come from `inbox`, or from x
 * if that is NULL. A row that a member must fetch gets a reference in `staging`: to x if x lies in
 * the heap, and otherwise to a copy in the token's slot.
 */
template <bool GENERAL>
EPD_DEVICE void moe_deliver(const struct moe_ht *ht, char *staging, char *inbox, uint32_t source,
			    struct moe_span chunk)
{
	uint32_t tokens = chunk.end - chunk.first, members = ht->nodes.size, stride = members + 1;
	struct moe_table *table = moe_table_get();

	MOE_FOR_EACH (at, tokens * members) {
		uint32_t i = at / members, member = at % members,
			 position = moe_chunk_positions(ht, staging)[at];
		char *row = position == MOE_NONE
				    ? NULL
				    : moe_output_row<GENERAL>(ht, member, source, position);
		bool must_fetch = !row && position != MOE_NONE && member != ht->nodes.member;

		/* `staging` is a sentinel for "must fetch", which the next loop removes. */
		table->copies[i * stride + member] = must_fetch ? staging : row;
	}
	epd_block_sync();
	MOE_FOR_EACH (i, tokens) {
		const char *from = inbox ? moe_row_ref(ht, inbox, i, ht->buffer.view.heap)
					 : moe_x_row(ht, chunk.first + i);
		const char *offered = NULL;
		char **copies = &table->copies[(size_t)i * stride];
		uint32_t count = 0;

		for (uint32_t member = 0; member < members && from; member++) {
			if (copies[member] == staging)
				offered = from;
			else if (copies[member])
				copies[count++] = copies[member];
		}
		/*
		 * An inbox's rows are copied to staging, since a NIC's writes are made visible only
		 * to the rank that waited for their signal.
		 */
		if (offered && (inbox || !ht->x_in_heap))
			offered = copies[count++] = moe_token_slot(ht, staging, i);
		if (members > 1)
			moe_set_row_ref(staging, i, offered);
		moe_table_set(i, from, count);
	}
	epd_block_sync();
	moe_fan_out(tokens, stride, ht->row_bytes);
}

/*
 * Step 2, for one of our sources. Returns the buffer with the chunk's positions and extras, which
 * on a node of one rank is the inbox itself. Returns NULL if the source has no chunk in this round,
 * or it did not come.
 */
template <bool GENERAL>
EPD_DEVICE char *moe_stage_chunk(const struct moe_ht_dispatch_args *args,
				 struct moe_channel *channel, uint32_t source_index, uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t source = moe_source_at(ht, ht->nodes.member, source_index),
		 members = ht->nodes.size;
	char *staging = moe_staging_buf(channel, channel->barriers, 0), *inbox = NULL;
	struct moe_span chunk = moe_chunk(channel, source, round);
	uint32_t tokens = chunk.end - chunk.first;

	if (round >= moe_rounds_of(ht, source))
		return NULL;
	if (source_index == 0) {
		moe_pack_chunk<GENERAL>(args, staging, chunk,
					{ht->nodes.first, ht->nodes.first + members});
	} else {
		if (!moe_sync_failure(channel, epd_thread_x() == 0
						       ? moe_inbox_wait(channel, source, round)
						       : 0))
			return NULL;
		inbox = moe_inbox(channel, source_index - 1, round);
		if (members == 1)
			staging = inbox;
		MOE_FOR_EACH (at, staging == inbox ? 0 : tokens * members)
			moe_chunk_positions(ht, staging)[at] = moe_chunk_positions(ht, inbox)[at];
		moe_map<MOE_EXTRAS_HELD>(
			staging == inbox ? 0 : tokens, ht->extra_words,
			[&](uint32_t i, uint32_t word) { return moe_extras(ht, inbox, i)[word]; },
			[&](uint32_t i, uint32_t word, uint32_t value) {
				moe_extras(ht, staging, i)[word] = value;
			});
		epd_block_sync();
	}
	moe_deliver<GENERAL>(ht, staging, inbox, source, chunk);
	return staging;
}

/*
 * Lists token `offset` of a member's staged chunk as entry i of the batch, if it is for this rank.
 * Sets scratch[i] to its index among our received tokens, which unless rows are grouped is its row,
 * and copies[MOE_EXTRAS_AT + i] to its extras. `own` is what moe_stage_chunk returned.
 */
template <bool GENERAL>
EPD_DEVICE void moe_find_row(const struct moe_ht_dispatch_args *args,
			     const struct moe_channel *channel, char *own, uint32_t source_index,
			     uint32_t round, uint32_t member, uint32_t offset, uint32_t i)
{
	const struct moe_ht *ht = &args->ht;
	struct moe_table *table = moe_table_get();
	uint32_t source = moe_source_at(ht, member, source_index), peer = moe_member(ht, member);
	struct moe_span chunk = moe_chunk(channel, source, round);
	bool is_own = member == ht->nodes.member, is_grouped = GENERAL && moe_is_grouped(ht);
	char *heap = moe_peer_heap(&ht->buffer, peer);
	char *chunk_buf =
		is_own ? own
		       : moe_theirs(&ht->buffer, moe_staging_buf(channel, channel->barriers - 1, 0),
				    heap);

	moe_table_set(i, NULL, 0);
	table->copies[MOE_EXTRAS_AT + i] = NULL;
	if (!chunk_buf || offset >= chunk.end - chunk.first)
		return;
	struct moe_span rows = moe_rows_from(ht, source);
	uint32_t position =
		moe_chunk_positions(ht, chunk_buf)[offset * ht->nodes.size + ht->nodes.member];
	const char *from =
		is_own || args->out_in_heap ? NULL : moe_row_ref(ht, chunk_buf, offset, heap);
	uint32_t row = rows.first + position;

	if (position >= rows.end - rows.first)
		return;
	if (from)
		moe_count(&ht->buffer, ht->row_bytes, peer);
	if (is_grouped && is_own)
		from = source_index ? moe_row_ref(ht, moe_inbox(channel, source_index - 1, round),
						  offset, heap)
				    : moe_x_row(ht, chunk.first + offset);
	moe_table_set(i, from, from != NULL);
	if (!is_grouped)
		table->copies[i] = ht->out + (size_t)row * ht->row_bytes;
	table->copies[MOE_EXTRAS_AT + i] = (char *)moe_extras(ht, chunk_buf, offset);
	moe_table_get()->scratch[i] = row;
	if (is_grouped) {
		moe_collected_get()->sources[i] = (uint16_t)source;
		moe_collected_get()->tokens[i] = chunk.first + offset;
	} else if (args->source_tokens) {
		epd_global(args->source_tokens)[row] = (int32_t)(chunk.first + offset);
	}
	if (GENERAL && args->token_rows) {
		int32_t *entry = moe_token_rows_of(args, row);

		entry[0] = (int32_t)(source * ht->params.of[MOE_PARAM_TOKEN_CAP] + chunk.first +
				     offset);
		entry[1] = (int32_t)(chunk.first + offset);
	}
}

/*
 * Step 3. The batch is ordered by token and then by member, so all members read a given token at
 * about the same time.
 */
template <bool GENERAL>
EPD_DEVICE void moe_collect(const struct moe_ht_dispatch_args *args,
			    const struct moe_channel *channel, char *own, uint32_t source_index,
			    uint32_t round)
{
	const struct moe_ht *ht = &args->ht;
	bool is_grouped = GENERAL && moe_is_grouped(ht);
	uint32_t members = ht->nodes.size, all = members * ht->chunk;
	uint32_t stride = is_grouped ? ht->params.of[MOE_PARAM_TOPK] : 1;
	uint32_t batch = moe_min(MOE_TABLE_ROWS, MOE_EXTRAS_AT / stride);

	for (uint32_t first = 0; first < all; first += batch) {
		uint32_t count = moe_min(all - first, batch);

		MOE_FOR_EACH (i, count)
			moe_find_row<GENERAL>(args, channel, own, source_index, round,
					      (first + i) % members, (first + i) / members, i);
		epd_block_sync();
		if (GENERAL)
			moe_unpack_any_extras(args, count);
		else
			moe_unpack_extras(args, count);
		if (is_grouped || (members > 1 && !args->out_in_heap))
			moe_fan_out(count, stride, ht->row_bytes);
		epd_block_sync();
	}
}

/*
 * Chunks are sent a round ahead, so that they cross the network while the round before is
 * delivered. A member with no chunk still passes every barrier, which keeps the node in step.
 */
template <bool GENERAL>
EPD_DEVICE void moe_dispatch_rounds(const struct moe_ht_dispatch_args *args,
				    struct moe_channel *channel)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t own_rounds = moe_rounds_of(ht, moe_rank(&ht->buffer));

	for (uint32_t ahead = 0; ahead <= channel->rounds; ahead++) {
		for (uint32_t distance = ht->nodes.count - 1;
		     distance && ahead < own_rounds && !channel->failed_rank; distance--)
			moe_send_chunk<GENERAL>(args, channel, moe_forwarder_at(ht, distance),
						ahead);
		for (uint32_t source_index = 0;
		     source_index < ht->nodes.max_sources && ahead && !channel->failed_rank;
		     source_index++) {
			uint32_t round = ahead - 1,
				 source = moe_source_at(ht, ht->nodes.member, source_index);
			char *own = moe_stage_chunk<GENERAL>(args, channel, source_index, round);

			if (channel->failed_rank || !moe_node_barrier(channel))
				return;
			moe_collect<GENERAL>(args, channel, own, source_index, round);
			if (own && source_index && epd_thread_x() == 0)
				moe_inbox_free(channel, source, round, moe_rounds_of(ht, source));
		}
	}
}

/* A rank that has refused its own call, as it does with a bad plan, is absent from it. */
EPD_DEVICE bool moe_has_plan(const struct moe_buffer *buffer)
{
	return !moe_absent(moe_rank(buffer));
}

template <bool GENERAL> EPD_DEVICE void moe_ht_dispatch_as(const struct moe_ht_dispatch_args *args)
{
	const struct moe_ht *ht = &args->ht;
	const struct moe_buffer *buffer = &ht->buffer;
	struct moe_channel channel;

	if (!moe_channel_open<GENERAL>(&channel, ht, NULL, 0, args->out_in_heap))
		return;
	moe_clear_unused<GENERAL>(args, channel.index, moe_has_plan(buffer));
	moe_dispatch_rounds<GENERAL>(args, &channel);
	if (!moe_channel_close(&channel))
		return;
	for (uint32_t source = 0; source < moe_world(buffer) && moe_has_plan(buffer) &&
				  (buffer->shrink || channel.failed_rank);
	     source++)
		if (moe_absent(source) || moe_lost(buffer, source))
			moe_clear_source<GENERAL>(args, source);
	epd_block_sync();
	moe_finish(buffer);
}

MOE_CHANNEL_KERNEL(moe_ht_dispatch, struct moe_ht_dispatch_args)
{
	moe_ht_dispatch_as<false>(&args);
}

MOE_CHANNEL_KERNEL(moe_ht_dispatch_general, struct moe_ht_dispatch_args)
{
	moe_ht_dispatch_as<true>(&args);
}

#endif
