/*
 * The transport under high-throughput dispatch and combine. Read plan.h first, for where rows go.
 * call.h opens and closes a channel, and dispatch.h and combine.h run the rounds in between.
 *
 * Channels. Each block is a channel. Every rank's tokens are cut into chunks, and in each round a
 * channel handles one chunk of every rank. Headers carry the ranks' token counts, so all compute
 * the same chunks. A channel talks only to the same channel of other ranks, with buffers and
 * signals of its own, so a kernel's blocks need not be resident together. Throughout, x is the
 * caller's input array, and a row is one token's hidden vector. common/peer.h defines shrink, and
 * lost, masked and absent peers.
 *
 * Nodes. A node is a group of ranks, its members, that have mapped each other's heaps. A token
 * crosses the network once for each node, not once for each rank. For that, every rank has one
 * forwarder on each other node, and is one of that forwarder's sources. Each member is also its own
 * source 0. A source is the rank that owns the tokens, so in a combine it is the receiver. With
 * nodes {0, 1}, {2, 3} and {4, 5}:
 *
 *                     source 0  source 1  source 2
 *   forwarder rank 0     0         2         4
 *   forwarder rank 1     1         3         5
 *   forwarder rank 2     2         4         0       and so on
 *
 * Memory. The call's half of the buffer is an array of chunk buffers:
 *
 *   | inbox 0 | inbox 1 | ... | staging                     | outbox                  |
 *     [channel][2] each         [channel][2][staging_bufs]    [channel][outbox_bufs]
 *
 *   inbox    written by one rank of another node
 *   staging  written by this rank, and read by the node's other members. staging_bufs is 1 in a
 *            dispatch, and the size of the largest node in a combine
 *   outbox   what our puts read, for a peer whose heap is not mapped. Its buffers are used in turn,
 *            and one is reused only after a flush of the queue that last read it
 *
 *   a chunk buffer:  | table                   | token slot 0  | token slot 1  | ...
 *                      row_refs[chunk], ...      row | extras
 *
 * Token i of the chunk has slot i, whether it is sent or not. row_refs[i] says where its row is: in
 * the slot, elsewhere in the same heap, or nowhere. Extras are a token's top-k weights, and in a
 * dispatch also its expert indices and scales. A chunk's table is not the block's moe_table, the
 * work list in shared memory of common/rows.h. A combine by slot has other chunk buffers: see
 * terms.h.
 *
 * Between nodes, an inbox is a FIFO of two chunks. Round r uses buffer r % 2:
 *
 *   sender                                             receiver
 *   if r >= 2, waits for head >= r - 1
 *   writes the slots, then the table  --- data ----->
 *                                     --- tail = r + 1 -->  waits for tail >= r + 1
 *                                                           reads the chunk
 *                                     <-- head = r + 1 ---  only if there is a round r + 2
 *
 * Within a node, each member writes its staging buffer b % 2, all pass barrier b, and each reads
 * the others' buffers over NVLink or xGMI. A member enters barrier b + 1 only when it has read
 * them, so two buffers need no other acknowledgement. A barrier sets `tail` on every other member
 * to the count of barriers; members have no FIFO between them, so that word is free.
 *
 * Signals. steps[channel][p] in our heap holds the head and the tail that rank p writes. Each value
 * is a step (a count of chunks or barriers) with the call's number above it. So no value of an
 * earlier call ends a wait, and signals need no reset.
 *
 * Failure. A wait for a head or a tail fails when its peer is dead or late (common/wait.h). What
 * follows depends on the buffer and the job:
 *
 *   - With shrink, the channel masks that peer, leaves it out and goes on. Each rank is then a node
 *     of its own, because a forwarder's death would lose the rows of living ranks.
 *   - Otherwise, where a failure stops the stream, which is the default on a GPU, the thread that
 *     records the fault traps (kernels/common/failed_call.h), and the daemon tells the peers.
 *   - Otherwise the channel writes an abort code to its head and tail on every rank, and ends. The
 *     code is above all steps, so it ends any wait of this call, and it names the rank at fault.
 *     A kernel that follows the call then fills its outputs with 0xff bytes.
 *
 * In the first and last case, puts to the lost peer may still be queued when their buffers are
 * reused. So the tails behind them are revoked: see moe_revoke_steps in common/peer.h.
 */
#ifndef EPD_MOE_HT_CHANNEL_H
#define EPD_MOE_HT_CHANNEL_H

#include "kernels/moe/common/rows.h"
#include "kernels/moe/ht/plan.h"

/* Every thread of the block holds the same copy. */
struct moe_channel {
	const struct moe_ht *ht;
	uint32_t index;
	uint32_t rounds;      /* of the rank with the most tokens */
	uint32_t barriers;    /* node barriers passed so far */
	uint32_t outbox_uses; /* chunks sent through the outbox so far */
	uint32_t failed_rank; /* the rank at fault plus 1, once the channel has failed */
};

/* Per-rank data in shared memory, since after each acquire a global load would miss the cache. */
struct moe_ranks {
	uint32_t tokens[EPD_MOE_MAX_RANKS];	    /* from each rank's header; 0 if it is absent */
	uint16_t order[EPD_MOE_MAX_RANKS];	    /* a copy of moe_nodes' `order` */
	uint32_t outbox_peers[MOE_MAX_OUTBOX_BUFS]; /* whom each outbox buffer was last sent to */
};
MOE_SHARED(moe_ranks)

EPD_DEVICE bool moe_is_grouped(const struct moe_ht *ht)
{
	return MOE_OPTION(ht->params, MOE_OPTION_LAYOUT) == EPD_MOE_GROUPED;
}

/* Returns the rank of a member of our node. */
EPD_DEVICE uint32_t moe_member(const struct moe_ht *ht, uint32_t member)
{
	return moe_ranks_get()->order[ht->nodes.first + member];
}

/*
 * Returns a source of one of our node's members, or MOE_NONE if it has fewer. The ranks outside the
 * node are assigned to its members round-robin, starting with the next node.
 */
EPD_DEVICE uint32_t moe_source_at(const struct moe_ht *ht, uint32_t member, uint32_t source_index)
{
	uint32_t world = moe_world(&ht->buffer), place = source_index * ht->nodes.size + member;

	return place < world ? moe_ranks_get()->order[(ht->nodes.first + place) % world] : MOE_NONE;
}

struct moe_forwarder {
	uint32_t rank;
	uint32_t source_index;	/* ours, among its sources */
	struct moe_span places; /* its node's members, as a range of `order` */
};

/* Returns our forwarder on the node `distance` after ours. It is the inverse of moe_source_at. */
EPD_DEVICE struct moe_forwarder moe_forwarder_at(const struct moe_ht *ht, uint32_t distance)
{
	const uint32_t *firsts = &ht->nodes.firsts[(ht->nodes.own + distance) % ht->nodes.count];
	uint32_t world = moe_world(&ht->buffer), size = firsts[1] - firsts[0];
	uint32_t place = (ht->nodes.first + ht->nodes.member + world - firsts[0]) % world;

	return {moe_ranks_get()->order[firsts[0] + place % size],
		place / size,
		{firsts[0], firsts[1]}};
}

EPD_DEVICE uint32_t moe_rounds_for(const struct moe_ht *ht, uint32_t tokens)
{
	return moe_ceil_div(tokens, epd_blocks_x() * ht->chunk);
}

/*
 * Returns the rounds that a rank's tokens take: 0 for MOE_NONE, or if it was absent at the start.
 */
EPD_DEVICE uint32_t moe_rounds_of(const struct moe_ht *ht, uint32_t rank)
{
	return rank == MOE_NONE ? 0 : moe_rounds_for(ht, moe_ranks_get()->tokens[rank]);
}

/* Returns the tokens of `rank` that this channel handles in `round`; none after its last round. */
EPD_DEVICE struct moe_span moe_chunk(const struct moe_channel *channel, uint32_t rank,
				     uint32_t round)
{
	uint32_t rounds = moe_rounds_of(channel->ht, rank);

	if (round >= rounds)
		return {0, 0};
	/* By round and then by channel, so that the longer chunks are spread over all channels. */
	return moe_part(moe_ranks_get()->tokens[rank], round * epd_blocks_x() + channel->index,
			rounds * epd_blocks_x());
}

/*
 * Returns an inbox's buffer for this round, in our own heap. In a dispatch, source i writes its
 * forwarder's inbox i - 1. In a combine, the forwarder d nodes after a source writes that source's
 * inbox d - 1.
 */
EPD_DEVICE char *moe_inbox(const struct moe_channel *channel, uint32_t inbox_index, uint32_t round)
{
	const struct moe_ht *ht = channel->ht;

	return moe_own_half() + inbox_index * ht->inbox_bytes +
	       (channel->index * MOE_FIFO_DEPTH + round % MOE_FIFO_DEPTH) * ht->chunk_buf_bytes;
}

/* Returns our staging buffer `chunk_buf` for barrier number `barrier`, counted from 0. */
EPD_DEVICE char *moe_staging_buf(const struct moe_channel *channel, uint32_t barrier,
				 uint32_t chunk_buf)
{
	const struct moe_ht *ht = channel->ht;

	return moe_own_half() + ht->staging +
	       ((channel->index * MOE_FIFO_DEPTH + barrier % MOE_FIFO_DEPTH) * ht->staging_bufs +
		chunk_buf) *
		       ht->staging_buf_bytes;
}

EPD_DEVICE char *moe_token_slot(const struct moe_ht *ht, char *chunk_buf, uint32_t i)
{
	return chunk_buf + ht->table_bytes + (size_t)i * ht->token_slot_bytes;
}

EPD_DEVICE moe_word *moe_extras(const struct moe_ht *ht, char *chunk_buf, uint32_t i)
{
	return (moe_word *)(moe_token_slot(ht, chunk_buf, i) + ht->extras_at);
}

/*
 * Sets row_refs[i] to the distance from the chunk buffer to the row, or to 0 for no row. A distance
 * holds wherever the heap is mapped.
 */
EPD_DEVICE void moe_set_row_ref(char *chunk_buf, uint32_t i, const char *row)
{
	((moe_narrow *)chunk_buf)[i] = row ? (uintptr_t)row - (uintptr_t)chunk_buf : 0;
}

/*
 * Returns the row that row_refs[i] points to, or NULL. `heap` is the heap that holds the buffer,
 * and a reference that leaves it is stale. Pass NULL for our own staging buffers, which alone may
 * point outside the heap.
 */
EPD_DEVICE char *moe_row_ref(const struct moe_ht *ht, char *chunk_buf, uint32_t i, const char *heap)
{
	uint64_t distance = ((const moe_narrow *)chunk_buf)[i];
	uintptr_t row = (uintptr_t)chunk_buf + distance;

	if (!distance ||
	    (heap && row - (uintptr_t)heap > ht->buffer.view.heap_size - ht->row_bytes))
		return NULL;
	return (char *)row;
}

/*
 * Returns the head and tail that `peer` writes in our heap. Our own rank's entry is the address to
 * pass to moe_signal, since it has the offset that we write in a peer's heap.
 */
EPD_DEVICE struct moe_steps *moe_steps_from(const struct moe_channel *channel, uint32_t peer)
{
	const struct moe_buffer *buffer = &channel->ht->buffer;

	return &buffer->steps[channel->index * moe_world(buffer) + peer];
}

EPD_DEVICE uint64_t moe_step_value(uint32_t step)
{
	return moe_number() << MOE_STEP_BITS | step;
}

/*
 * Returns the abort code: MOE_MAX_STEPS + 2 * the failed rank, plus 1 if that rank was lost for
 * another reason than a timeout. An indirect peer whose holder is lost is absent too, so the code
 * names the holder.
 */
EPD_DEVICE uint32_t moe_abort_code(const struct moe_buffer *buffer, uint32_t failed_rank)
{
	const struct moe_peer *about = &epd_global(buffer->peers)[failed_rank];

	if (about->is_indirect && !moe_lost(buffer, failed_rank) && moe_lost(buffer, about->holder))
		failed_rank = about->holder;
	int status = moe_lost(buffer, failed_rank);

	return MOE_MAX_STEPS + 2 * failed_rank + (status && status != EPD_ERR_TIMEOUT);
}

/*
 * Marks the rank that an abort code names as lost, or the sender if the code names this rank.
 * Returns the rank named.
 */
EPD_DEVICE_COLD uint32_t moe_handle_abort(struct moe_state *state, uint32_t step, uint32_t sender)
{
	uint32_t failed_rank = (step - MOE_MAX_STEPS) / 2;
	int status = (step - MOE_MAX_STEPS) % 2 ? EPD_ERR_PEER_DEAD : EPD_ERR_TIMEOUT;
	bool is_us = failed_rank == moe_rank(&state->buffer);

	moe_lose(state, is_us ? sender : failed_rank, status,
		 is_us ? EPD_MASK_GIVEN_UP : EPD_MASK_NONE);
	moe_fail_for(state, is_us ? sender : failed_rank, EPD_FAULT_MOE_LOST, moe_number(), 0);
	return failed_rank;
}

EPD_DEVICE_COLD bool moe_wait_for_step(struct moe_state *state, const uint64_t *signal,
				       uint32_t step, uint32_t peer)
{
	volatile struct moe_wait_state wait =
		moe_wait_begin(state, signal, moe_step_value(step), peer, moe_number(), NULL);

	return moe_wait(&wait);
}

/*
 * By one thread: waits until a peer's head or tail reaches `step`. Returns 0, or the failed rank
 * plus 1. A peer behind a queue always takes the device API's wait, which makes what a NIC wrote
 * visible.
 */
EPD_DEVICE uint32_t moe_step_wait(const struct moe_buffer *buffer, const uint64_t *signal,
				  uint32_t step, uint32_t peer)
{
	uint64_t found = epd_word_load(signal, EPD_SCOPE_SYSTEM);

	if (!moe_absent(peer) && (found < moe_step_value(step) || !moe_peer_heap(buffer, peer))) {
		if (!moe_wait_for_step(buffer->state, signal, step, peer))
			moe_call_state_get()->peers[peer] = MOE_MISSING;
		found = epd_word_load(signal, EPD_SCOPE_SYSTEM);
	} else {
		epd_order_flag_before_data(); /* the wait has its own */
	}
	if (moe_absent(peer))
		return peer + 1;
	step = (uint32_t)found % (1 << MOE_STEP_BITS);
	return step < MOE_MAX_STEPS ? 0 : moe_handle_abort(buffer->state, step, peer) + 1;
}

/*
 * Syncs the block and shares a failure among its threads. Each passes 0, or the failed rank plus 1.
 * Returns true if all passed 0. Otherwise the channel has failed, unless the buffer has shrink.
 */
EPD_DEVICE bool moe_sync_failure(struct moe_channel *channel, uint32_t failed_rank)
{
	failed_rank = (uint32_t)epd_group_any(EPD_BLOCK, failed_rank);
	if (failed_rank && !channel->ht->buffer.shrink)
		channel->failed_rank = failed_rank;
	return !failed_rank;
}

/*
 * The barrier among this channel's blocks on the node. After it each member may read the others'
 * staging buffers, and has finished with those of the barrier before. Returns false on failure.
 */
EPD_DEVICE bool moe_node_barrier(struct moe_channel *channel)
{
	const struct moe_ht *ht = channel->ht;
	const struct moe_buffer *buffer = &ht->buffer;
	uint64_t *ours = &moe_steps_from(channel, moe_rank(buffer))->tail;
	uint32_t failed_rank = 0, step = ++channel->barriers;

	epd_block_sync();
	if (ht->nodes.size == 1)
		return true;
	MOE_FOR_EACH (member, ht->nodes.size)
		if (member != ht->nodes.member)
			moe_signal(buffer, ours, moe_step_value(step), moe_member(ht, member),
				   true);
	/* All lanes send before any waits: a waiting lane can hold up its siblings. */
	epd_lanes_sync(epd_wave_lanes());
	MOE_FOR_EACH (member, ht->nodes.size) {
		uint32_t peer = moe_member(ht, member);

		if (member != ht->nodes.member && !failed_rank)
			failed_rank = moe_step_wait(buffer, &moe_steps_from(channel, peer)->tail,
						    step, peer);
	}
	return moe_sync_failure(channel, failed_rank);
}

/* One chunk on its way to a peer's inbox, from moe_chunk_send_begin to moe_chunk_send_end. */
struct moe_chunk_send {
	/* Where to write: the peer's inbox if it is mapped, else our outbox. NULL on failure. */
	char *chunk_buf;
	char *inbox; /* the peer's inbox buffer, as an address in our own heap */
	char *heap;  /* the peer's, or NULL if it is not mapped */
	uint32_t peer;
	uint32_t round;
};

/*
 * By one thread: waits until the NIC has read an outbox buffer that was sent to this peer, so that
 * it can be reused. If the peer is lost, revokes this channel's tail signals instead (see
 * moe_revoke_steps). moe_lose has revoked them once, but this channel may have posted another just
 * after a different channel lost the peer.
 */
EPD_DEVICE_COLD void moe_flush_buf(struct moe_state *state, uint32_t channel, uint32_t peer)
{
	moe_flush(state, peer);
	if (state->buffer.revokes && moe_lost(&state->buffer, peer)) {
		moe_revoke_steps(&state->buffer, channel, peer);
		epd_order_revocation_before_reuse();
	}
}

/* Waits until the peer's inbox has room for this round's chunk, and picks the buffer to write. */
EPD_DEVICE struct moe_chunk_send moe_chunk_send_begin(struct moe_channel *channel, uint32_t peer,
						      uint32_t inbox_index, uint32_t round)
{
	const struct moe_ht *ht = channel->ht;
	const struct moe_buffer *buffer = &ht->buffer;
	struct moe_chunk_send send = {NULL, moe_inbox(channel, inbox_index, round),
				      moe_peer_heap(buffer, peer), peer, round};
	uint32_t outbox_index = channel->outbox_uses % ht->outbox_bufs, failed_rank = 0;
	uint32_t *earlier = &moe_ranks_get()->outbox_peers[outbox_index];

	if (epd_thread_x() == 0) {
		if (round >= MOE_FIFO_DEPTH || moe_absent(peer))
			failed_rank = moe_step_wait(buffer, &moe_steps_from(channel, peer)->head,
						    round + 1 - MOE_FIFO_DEPTH, peer);
		if (!send.heap && !failed_rank) {
			if (channel->outbox_uses >= ht->outbox_bufs)
				moe_flush_buf(buffer->state, channel->index, *earlier);
			*earlier = peer;
		}
	}
	if (!moe_sync_failure(channel, failed_rank))
		return send;
	channel->outbox_uses += !send.heap;
	send.chunk_buf = send.heap ? moe_theirs(buffer, send.inbox, send.heap)
				   : moe_own_half() + ht->outbox +
					     (channel->index * ht->outbox_bufs + outbox_index) *
						     ht->chunk_buf_bytes;
	return send;
}

/*
 * By one thread: sends bytes that were written into `chunk_buf`. For a mapped peer they are there
 * already, and are only counted.
 */
EPD_DEVICE void moe_chunk_send_put(const struct moe_ht *ht, const struct moe_chunk_send *send,
				   const char *from, uint32_t bytes)
{
	if (bytes && send->heap)
		moe_count(&ht->buffer, bytes, send->peer);
	else if (bytes)
		moe_put(ht->buffer.state, send->inbox + (from - send->chunk_buf), from, bytes,
			send->peer);
}

/* Sends the first `table_bytes` of the table, and then advances the tail. */
EPD_DEVICE void moe_chunk_send_end(const struct moe_channel *channel,
				   const struct moe_chunk_send *send, uint32_t table_bytes)
{
	const struct moe_buffer *buffer = &channel->ht->buffer;

	epd_block_sync();
	if (epd_thread_x() == 0) {
		moe_chunk_send_put(channel->ht, send, send->chunk_buf, table_bytes);
		moe_signal(buffer, &moe_steps_from(channel, moe_rank(buffer))->tail,
			   moe_step_value(send->round + 1), send->peer, true,
			   buffer->revokes ? &moe_steps_from(channel, send->peer)
						      ->tail_sources[send->round % MOE_FIFO_DEPTH]
					   : NULL);
	}
}

/* By one thread: waits for the peer's chunk of this round. Returns as moe_step_wait does. */
EPD_DEVICE uint32_t moe_inbox_wait(const struct moe_channel *channel, uint32_t peer, uint32_t round)
{
	return moe_step_wait(&channel->ht->buffer, &moe_steps_from(channel, peer)->tail, round + 1,
			     peer);
}

/* By one thread, after a sync: advances the head, if the peer will send into this buffer again. */
EPD_DEVICE void moe_inbox_free(const struct moe_channel *channel, uint32_t peer, uint32_t round,
			       uint32_t rounds)
{
	const struct moe_buffer *buffer = &channel->ht->buffer;

	if (round + MOE_FIFO_DEPTH < rounds && !moe_absent(peer))
		moe_signal(buffer, &moe_steps_from(channel, moe_rank(buffer))->head,
			   moe_step_value(round + 1), peer, true);
}

#endif
