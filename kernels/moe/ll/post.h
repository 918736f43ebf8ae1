/*
 * The end of a send: DATA_READY for each peer, and for those behind a queue first the rows and the
 * control message, all behind one doorbell.
 *
 * The send's items post nothing. They write each peer's puts into a list, and the block that
 * finishes last posts all lists at once. A peer on our rail, which we forward for or through,
 * gets a whole wave, and a second for a second QP. The other peers get a team of a few lanes each.
 */
#ifndef EPD_MOE_LL_POST_H
#define EPD_MOE_LL_POST_H

#include "kernels/moe/ll/call.h"

static_assert(sizeof(struct epd_put_item) == MOE_PUT_ITEM_BYTES, "the host sizes the lists");

/* A shorter list is not worth a second doorbell and signal. */
constexpr uint32_t MOE_LEAST_SPLIT_LIST = 16;

/* One list for each rank, and after those a MOE_SUMS_LIST for each source that we forward for. */
struct moe_lists {
	struct epd_put_item *items;
	uint32_t room; /* of each */
};

EPD_DEVICE struct moe_lists moe_lists_of(const struct moe_ll *ll)
{
	return {(struct epd_put_item *)(ll->own_lists ? (char *)ll->own_lists
						      : moe_own_half() + ll->lists_at),
		ll->list_items};
}

EPD_DEVICE struct epd_put_item *moe_list_for(const struct moe_buffer *buffer,
					     struct moe_lists lists, enum moe_list list,
					     uint32_t peer)
{
	uint32_t index = list == MOE_SUMS_LIST
				 ? moe_world(buffer) + epd_global(buffer->peers)[peer].source_index
				 : peer;

	return epd_global(lists.items) + (size_t)index * lists.room;
}

EPD_DEVICE uint32_t moe_list_length(const struct moe_buffer *buffer, struct moe_lists lists,
				    enum moe_list list, uint32_t peer)
{
	return moe_min((uint32_t)epd_word_load(&buffer->peers[peer].listed[list], EPD_SCOPE_DEVICE),
		       lists.room);
}

/* By one thread, for lists whose order does not matter. */
EPD_DEVICE void moe_list_append(const struct moe_ll *ll, enum moe_list list, uint32_t peer,
				struct epd_put_item put)
{
	uint64_t at = epd_word_add(&ll->buffer.peers[peer].listed[list], 1, EPD_SCOPE_DEVICE);

	if (at < ll->list_items)
		moe_list_for(&ll->buffer, moe_lists_of(ll), list, peer)[at] = put;
}

/* What a send posts to all peers. */
struct moe_posting {
	struct moe_lists lists;
	enum moe_list list;
	uint32_t control_bytes;
	uint32_t ready_bits; /* of DATA_READY; 0 for a refusal, which has no rows */
	uint32_t team;
};

/* What one team of a wave posts. */
enum moe_post_part {
	MOE_POST_NOTHING,
	MOE_POST_FIRST_QP,
	MOE_POST_SECOND_QP,
	MOE_POST_RESEND, /* the rows of the peer's node, which its forwarder will not pass on */
};

EPD_DEVICE struct epd_batch moe_batch_for(struct moe_state *state, struct moe_posting posting,
					  enum moe_post_part part, uint32_t peer)
{
	const struct moe_buffer *buffer = &state->buffer;
	struct moe_mailbox *ours = moe_mailbox_of(buffer, moe_rank(buffer));
	const struct moe_peer *about = &epd_global(buffer->peers)[peer];
	uint32_t listed = part == MOE_POST_RESEND ? about->forwarder : peer;
	uint32_t bits = moe_call_state_get()->peers[peer] == MOE_DIFFERS ? 0 : posting.ready_bits;
	uint32_t count = bits ? moe_list_length(buffer, posting.lists, posting.list, listed) : 0;
	uint32_t on_second =
		moe_has_second_qp(state, peer) && count >= MOE_LEAST_SPLIT_LIST ? count / 2 : 0;
	const struct epd_put_item *puts = moe_list_for(buffer, posting.lists, posting.list, listed);

	if (!moe_can_post(buffer, peer) || (part == MOE_POST_SECOND_QP && !on_second))
		return {-1, 0, NULL, {}, NULL, 0, NULL};
	if (part == MOE_POST_RESEND)
		return {(int)peer,
			count,
			puts,
			{},
			&ours->relayed[moe_parity()],
			moe_signal_value(moe_number(), 0),
			moe_signal_source(buffer, peer, MOE_ON_RESEND)};
	if (part == MOE_POST_SECOND_QP)
		return {(int)peer,
			on_second,
			puts,
			{},
			&ours->second_qp[moe_parity()],
			moe_signal_value(moe_number(), 0),
			moe_signal_source(buffer, peer, MOE_ON_SECOND_QP)};
	return {(int)peer,
		count - on_second,
		puts + on_second,
		{moe_header_from(buffer, moe_rank(buffer)), moe_header_to(buffer, peer),
		 posting.control_bytes},
		moe_our_data_ready(buffer),
		moe_data_ready_value(bits | (on_second ? MOE_READY_SECOND_QP : 0)),
		moe_signal_source(buffer, peer, MOE_ON_FIRST_QP)};
}

/* By a whole wave, whose teams each have a peer. Either all use the second QP, or none. */
EPD_DEVICE_COLD void moe_post_parts(struct moe_state *state, struct moe_posting posting,
				    enum moe_post_part part, uint32_t peer)
{
	struct epd_batch batch = {-1, 0, NULL, {}, NULL, 0, NULL};
	int status;

	state = epd_global(state);
	if (part != MOE_POST_NOTHING)
		batch = moe_batch_for(state, posting, part, peer);
	if (!moe_wave_any(batch.peer >= 0))
		return;
	status = epd_put_batches(part == MOE_POST_SECOND_QP ? &state->second_view
							    : &state->buffer.view,
				 posting.team, batch);
	if (status && moe_lane() % posting.team == 0)
		moe_lose_queue(state, peer, status);
	if (state->buffer.revokes && batch.peer >= 0 && moe_lane() % posting.team == 0)
		moe_revoke_if_lost(state, peer);
	moe_wave_sync();
}

/* By a whole block, which has synced since the lists and control messages were complete. */
EPD_DEVICE void moe_post_lists(const struct moe_ll *ll, enum moe_list list, uint32_t control_bytes,
			       uint32_t ready_bits)
{
	const struct moe_buffer *buffer = &ll->buffer;
	struct moe_state *state = epd_global(buffer->state);
	uint32_t team_shift = epd_lowest_bit(ll->team), rail_jobs = ll->rails * ll->rail_qps;
	uint32_t team_jobs = ((moe_world(buffer) << team_shift) + MOE_WAVE - 1) / MOE_WAVE;

	moe_send_bundles(buffer, control_bytes);
	/* From the last wave down, since the first has the peers to watch. */
	MOE_FOR_FROM (job, MOE_WAVES - 1 - moe_wave(), rail_jobs + team_jobs, MOE_WAVES) {
		enum moe_post_part part = MOE_POST_FIRST_QP;
		uint32_t peer = ((job - rail_jobs) * MOE_WAVE + moe_lane()) >> team_shift;

		if (job < rail_jobs) {
			part = job < ll->rails ? MOE_POST_FIRST_QP : MOE_POST_SECOND_QP;
			peer = state->rails[job < ll->rails ? job : job - ll->rails];
		} else if (peer >= moe_world(buffer) || moe_heap(buffer, peer) ||
			   epd_global(buffer->peers)[peer].is_rail) {
			part = MOE_POST_NOTHING;
		}
		moe_post_parts(state,
			       {moe_lists_of(ll), list, control_bytes, ready_bits,
				job < rail_jobs ? MOE_WAVE : ll->team},
			       part, peer);
	}
}

EPD_DEVICE uint32_t moe_ready_bits(const struct moe_ll *ll, bool by_node)
{
	return moe_ll_block_get()->refuses ? 0
					   : ll->params_hash | (by_node ? MOE_READY_BY_NODE : 0);
}

/*
 * By the block that has finished the last item: sends DATA_READY to the mapped peers. A peer that
 * is MOE_DIFFERS in the call state gets a refusal. Another block may have left out a peer that this
 * one has not, but only with shrink or in a refusal.
 */
EPD_DEVICE void moe_signal_mapped(const struct moe_ll *ll)
{
	const struct moe_buffer *buffer = &ll->buffer;
	enum moe_peer_status *statuses = moe_call_state_get()->peers;
	bool refuses = moe_ll_block_get()->refuses;

	if (__builtin_expect(refuses || buffer->shrink, 0)) {
		MOE_FOR_EACH (peer, moe_world(buffer)) {
			if (moe_lost(buffer, peer))
				statuses[peer] = MOE_MISSING;
			else if (refuses && !moe_absent(peer))
				statuses[peer] = MOE_DIFFERS;
			if (statuses[peer] == MOE_DIFFERS)
				moe_control_for(buffer, peer)->params = {{MOE_REFUSED}};
		}
		epd_block_sync();
	}
	MOE_FOR_EACH (peer, moe_world(buffer)) {
		char *heap = moe_heap(buffer, peer);

		if (heap && statuses[peer] != MOE_MISSING)
			epd_peer_store_signal(
				moe_theirs(buffer, moe_our_data_ready(buffer), heap),
				moe_data_ready_value(statuses[peer] == MOE_DIFFERS
							     ? 0
							     : moe_ready_bits(ll, ll->by_node)));
	}
}

/* By one thread: waits until the queues to a peer have read the sources of all puts. */
EPD_DEVICE_COLD void moe_flush_both(struct moe_state *state, uint32_t peer)
{
	moe_flush(state, peer);
	if (moe_has_second_qp(state, peer))
		moe_flush(state, peer, &state->second_unrecorded);
}

#endif
