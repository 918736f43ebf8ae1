/*
 * How a high-throughput dispatch or combine begins and ends. It wraps the rounds in the handshake
 * of common/handshake.h:
 *
 *   channel 0     waits for BUFFER_FREE, then sends the headers and DATA_READY
 *   all channels  wait for every rank's DATA_READY, and compare the parameters
 *                 run their rounds
 *                 pass a last node barrier and flush puts that read x, or send abort codes
 *   last block    sends BUFFER_FREE
 *
 * The other channels also wait for this rank's own DATA_READY, so none writes to a peer before
 * channel 0 has seen that peer's BUFFER_FREE.
 *
 * Dispatch and combine have two kernels each. The one with GENERAL false leaves out all that a call
 * with the default layout, sums, type and scales does not need, which keeps its registers for rows.
 */
#ifndef EPD_MOE_HT_CALL_H
#define EPD_MOE_HT_CALL_H

#include "kernels/moe/ht/channel.h"

/*
 * Returns the call's parameters with the plan's routing id. Their kind is MOE_REFUSED if the plan
 * was made for another token count, job size or rank, or lacks the groups that the call needs.
 */
template <bool GENERAL> EPD_DEVICE struct moe_params moe_ht_params(const struct moe_ht *ht)
{
	struct moe_plan plan = *epd_global(ht->plan);
	struct moe_params params = ht->params;

	params.of[MOE_PARAM_ROUTING_ID] = plan.routing_id;
	if (plan.tokens != ht->tokens || plan.ranks != moe_world(&ht->buffer) ||
	    plan.rank != moe_rank(&ht->buffer))
		params.of[MOE_PARAM_KIND] = MOE_REFUSED;
	/* A combine does not name its experts. */
	if (GENERAL && moe_is_grouped(ht) &&
	    (plan.topk != params.of[MOE_PARAM_TOPK] ||
	     (params.of[MOE_PARAM_EXPERTS] && plan.experts != params.of[MOE_PARAM_EXPERTS])))
		params.of[MOE_PARAM_KIND] = MOE_REFUSED;
	return params;
}

/*
 * Returns the range of our received tokens that belongs to a source, cut to the size of the
 * caller's arrays. Unless rows are grouped, it is also the source's rows.
 */
EPD_DEVICE struct moe_span moe_rows_from(const struct moe_ht *ht, uint32_t source)
{
	const uint32_t *firsts = moe_first_rows(ht->plan) + source;
	uint32_t end = moe_min(firsts[1], ht->received);

	return {moe_min(firsts[0], end), end};
}

/*
 * For a combine: returns whether one of this thread's sources is alive and expects rows that the
 * dispatch never delivered, because it failed or had that source masked. Such rows have -1 in
 * `source_tokens`. It does not sync, so that it overlaps the wait for BUFFER_FREE.
 */
EPD_DEVICE bool moe_lacks_sources(const struct moe_ht *ht, const int32_t *source_tokens,
				  size_t stride)
{
	bool lacks = false;

	MOE_FOR_EACH_APART (source, moe_world(&ht->buffer)) {
		struct moe_span rows = moe_rows_from(ht, source);

		lacks |= rows.first < rows.end && source_tokens[rows.first * stride] < 0 &&
			 !moe_lost(&ht->buffer, source) &&
			 !epd_peer_status(&ht->buffer.view, source, EPD_PATH_STORE);
	}
	return lacks;
}

/*
 * Records what is wrong with this rank's own arguments, and returns whether it must refuse the
 * call. A dispatch with too few rows spoils only its own outputs, but a combine would spoil its
 * peers' sums.
 */
template <bool GENERAL>
EPD_DEVICE bool moe_ht_refuses(const struct moe_ht *ht, struct moe_params params,
			       bool lacks_sources)
{
	const struct moe_buffer *buffer = &ht->buffer;
	bool has_plan = params.of[MOE_PARAM_KIND] != MOE_REFUSED;
	uint32_t tokens = has_plan ? moe_first_rows(ht->plan)[moe_world(buffer)] : 0;
	uint32_t rows = GENERAL && has_plan && moe_is_grouped(ht)
				? epd_global(ht->plan)->grouped_rows
				: tokens;
	bool lacks_tokens = GENERAL && rows <= ht->rows && tokens > ht->received;
	bool lacks_room = rows > ht->rows || lacks_tokens;

	if (epd_thread_x() == 0 && lacks_room)
		moe_fault(buffer->state, EPD_ERR_RANGE, EPD_FAULT_MOE_ROWS, moe_rank(buffer),
			  lacks_tokens, lacks_tokens ? tokens : rows,
			  lacks_tokens ? ht->received : ht->rows);
	else if (epd_thread_x() == 0 && (!has_plan || lacks_sources))
		moe_fault(buffer->state, EPD_ERR_INVALID,
			  has_plan ? EPD_FAULT_MOE_FAILED_INPUT : EPD_FAULT_MOE_HANDLE,
			  moe_rank(buffer), 0, 0, 0);
	return !has_plan || lacks_sources ||
	       (lacks_room && params.of[MOE_PARAM_KIND] == MOE_HT_COMBINE);
}

/*
 * Step 2 of the handshake. The header for a peer has our token count and, with `accepts_direct`,
 * the place of that peer's rows in our output. It is always kept in `outgoing` too: a member that
 * forwards the peer's rows reads it there, to find where to write them.
 */
EPD_DEVICE void moe_ht_send_headers(const struct moe_ht *ht, struct moe_params params, bool refused,
				    bool accepts_direct)
{
	const struct moe_buffer *buffer = &ht->buffer;

	if (refused)
		params.of[MOE_PARAM_KIND] = MOE_REFUSED;
	MOE_FOR_EACH (peer, moe_world(buffer)) {
		struct moe_span span = refused ? moe_span{0, 0} : moe_rows_from(ht, peer);
		uint64_t dst_offset = (uintptr_t)ht->out - (uintptr_t)buffer->view.heap +
				      (uint64_t)span.first * ht->row_bytes;

		*moe_header_to(buffer, peer) = {params,
						ht->tokens,
						span.end - span.first,
						accepts_direct ? dst_offset : MOE_NO_DST_OFFSET,
						0,
						0};
	}
	epd_block_sync();
	MOE_FOR_EACH (peer, moe_world(buffer))
		if (!moe_absent(peer))
			moe_send_header(buffer, peer, moe_header_to(buffer, peer));
	moe_signal_data_ready(buffer, refused ? 0 : ht->params_hash);
	epd_block_sync();
}

/*
 * Takes a channel and runs steps 1 to 3 of the handshake. Returns false if there is no call to
 * make, because a low-latency call on the same half has not been received. `source_tokens` are a
 * combine's, `source_stride` apart, or NULL.
 *
 * Channels are handed out in the order in which blocks start, not by block index. So if only some
 * blocks are resident, every rank runs the lowest channels, and those can finish.
 */
template <bool GENERAL>
EPD_DEVICE bool moe_channel_open(struct moe_channel *channel, const struct moe_ht *ht,
				 const int32_t *source_tokens, uint32_t source_stride,
				 bool accepts_direct)
{
	const struct moe_buffer *buffer = &ht->buffer;
	struct moe_ranks *ranks = moe_ranks_get();
	struct moe_params params = moe_ht_params<GENERAL>(ht);
	uint32_t failed_rank = 0, most = 0;
	uint64_t taken = 0;

	/* If there is no call to make, every block becomes channel 0, and returns from its wait. */
	if (epd_thread_x() == 0 && moe_number_of(moe_progress_of(buffer->state), MOE_NEXT))
		taken = epd_word_add(&buffer->state->channels_taken, 1, EPD_SCOPE_DEVICE);
	*channel = {ht, (uint32_t)epd_group_any(EPD_BLOCK, taken), 0, 0, 0, 0};
	if (channel->index == 0) {
		bool lacks_sources = source_tokens && params.of[MOE_PARAM_KIND] != MOE_REFUSED &&
				     moe_lacks_sources(ht, source_tokens, source_stride);

		if (!moe_wait_buffer_free(buffer))
			return false;
		moe_ht_send_headers(
			ht, params,
			moe_ht_refuses<GENERAL>(ht, params, epd_block_any(lacks_sources)),
			accepts_direct);
	}
	moe_wait_data_ready(buffer, ht->params_hash);
	moe_check_params(buffer, params);
	epd_block_sync();
	MOE_FOR_EACH (peer, moe_world(buffer)) {
		ranks->order[peer] = (uint16_t)ht->nodes.order[peer];
		ranks->tokens[peer] = moe_absent(peer) ? 0 : moe_header_from(buffer, peer)->tokens;
		failed_rank = moe_absent(peer) ? peer + 1 : failed_rank;
	}
	moe_sync_failure(channel, failed_rank);
	if (moe_absent(moe_rank(buffer)))
		channel->failed_rank = moe_rank(buffer) + 1;
	for (uint32_t peer = 0; peer < moe_world(buffer); peer++)
		most = moe_max(most, ranks->tokens[peer]);
	channel->rounds = moe_rounds_for(ht, most);
	epd_block_sync();
	return true;
}

/* Ends a channel. Returns true in the last block, which must then call moe_finish. */
EPD_DEVICE bool moe_channel_close(struct moe_channel *channel)
{
	const struct moe_ht *ht = channel->ht;
	const struct moe_buffer *buffer = &ht->buffer;
	struct moe_steps *ours = moe_steps_from(channel, moe_rank(buffer));

	/* Members and NICs must have finished with the caller's arrays before the kernel ends. */
	if (!channel->failed_rank)
		moe_node_barrier(channel);
	MOE_FOR_EACH (peer, moe_world(buffer)) {
		if (channel->failed_rank && !buffer->shrink) {
			uint64_t value =
				moe_step_value(moe_abort_code(buffer, channel->failed_rank - 1));

			moe_signal(buffer, &ours->tail, value, peer, false);
			moe_signal(buffer, &ours->head, value, peer, false);
		} else if (ht->x_in_heap && channel->outbox_uses && !moe_peer_heap(buffer, peer)) {
			moe_flush(buffer->state, peer);
		}
	}
	if (!moe_is_last_block(buffer->state))
		return false;
	/* Revokes again, in case one channel sent a signal while another lost the peer. */
	MOE_FOR_EACH (peer, buffer->revokes && buffer->has_queues ? moe_world(buffer) : 0)
		if (moe_lost(buffer, peer) && !moe_peer_heap(buffer, peer))
			moe_revoke(buffer, peer);
	if (epd_thread_x() == 0)
		epd_word_store(&buffer->state->channels_taken, 0, EPD_SCOPE_DEVICE);
	return true;
}

#endif
