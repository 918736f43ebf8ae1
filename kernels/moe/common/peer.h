/*
 * MoE's rules for lost peers, around the signals and flushes of <epd/device/peer.h>.
 *
 * After a timeout or an error a peer is lost: waits for it end, nothing more is posted to its
 * queue, and later calls send it no data. Signals other than DATA_READY are still stored into its
 * heap if that is mapped.
 *
 * Shrink is the buffer's option to go on with fewer ranks. With it, a lost peer that is dead or
 * late (timed out) is masked, and calls succeed without it. Any other loss fails every call that
 * needs the peer. A peer is absent from one call if it is lost, or has sent other parameters; each
 * block keeps its own record of that (poll.h).
 */
#ifndef EPD_MOE_COMMON_PEER_H
#define EPD_MOE_COMMON_PEER_H

#include <epd/device/peer.h>

#include "kernels/common/failed_call.h"
#include "kernels/moe/common/block.h"

EPD_DEVICE uint32_t moe_world(const struct moe_buffer *buffer)
{
	return (uint32_t)buffer->view.world;
}

EPD_DEVICE uint32_t moe_rank(const struct moe_buffer *buffer)
{
	return (uint32_t)buffer->view.rank;
}

/* Returns where the peer's heap is mapped, or NULL. */
EPD_DEVICE char *moe_peer_heap(const struct moe_buffer *buffer, uint32_t peer)
{
	return epd_global(buffer->peers)[peer].heap;
}

EPD_DEVICE struct moe_mailbox *moe_mailbox_of(const struct moe_buffer *buffer, uint32_t peer)
{
	return epd_global(buffer->mailboxes) + peer;
}

/* Translates an address in our heap to the same offset in a peer's mapped `heap`. */
template <typename Thing>
EPD_DEVICE Thing *moe_theirs(const struct moe_buffer *buffer, Thing *ours, char *heap)
{
	return (Thing *)epd_peer_address(buffer->view.heap, heap, ours);
}

EPD_DEVICE bool moe_has_second_qp(const struct moe_state *state, uint32_t peer)
{
	return state->second_view.queues && epd_global(state->buffer.peers)[peer].is_rail;
}

/* Returns the status with which the peer was lost, or 0. */
EPD_DEVICE int moe_lost(const struct moe_buffer *buffer, uint32_t peer)
{
	return (int)epd_peer_loss(&buffer->peers[peer].lost);
}

/* Whether anything can be posted to the peer: it has a QP (see relay.h), and is not lost. */
EPD_DEVICE bool moe_can_post(const struct moe_buffer *buffer, uint32_t peer)
{
	return !moe_lost(buffer, peer) && !epd_global(buffer->peers)[peer].is_indirect;
}

/*
 * Adds bytes that go through a peer's mapping to the traffic counters. A later fence waits for the
 * counter's update, so call this early.
 */
EPD_DEVICE void moe_count(const struct moe_buffer *buffer, uint32_t bytes, uint32_t peer,
			  uint32_t times = 1)
{
	if (peer != moe_rank(buffer))
		epd_count_transfers(&buffer->view, times, (uint64_t)times * bytes, (int)peer);
}

/* Records a fault and fails the call, even with shrink. */
EPD_DEVICE_COLD void moe_fault(struct moe_state *state, int status, enum epd_activity activity,
			       uint32_t peer, uint64_t place, uint64_t wanted, uint64_t found,
			       uint64_t waited_ns = 0)
{
	struct epd_record record = epd_record_of(activity, (int)peer, place, wanted, found);
	struct epd_view view = state->buffer.view;

	view.unrecorded = 0;
	record.waited_ns = waited_ns;
	epd_fault(&view, status, record);
	call_fail(&state->faults);
}

/* Whether this rank's own eviction, port or daemon explains why a peer has failed it. */
EPD_DEVICE bool moe_has_own_loss(const struct moe_buffer *buffer, uint32_t peer, int status)
{
	uint64_t losses = epd_word_load(&buffer->view.state->report->own_losses, EPD_SCOPE_SYSTEM);

	if (losses & EPD_OWN_EVICTED)
		return true;
	if (status == EPD_ERR_PEER_DEAD || moe_peer_heap(buffer, peer))
		return false;
	return (losses & EPD_OWN_PORT_DOWN) ||
	       ((losses & EPD_OWN_DAEMON_LOST) &&
		(status == EPD_ERR_DAEMON_LOST ||
		 buffer->view.queues[peer].path != EPD_PATH_DIRECT));
}

/*
 * Returns EPD_MASK_DEAD if `status` shows that the peer or its node has gone, and otherwise
 * EPD_MASK_NONE.
 */
EPD_DEVICE enum epd_mask_cause moe_mask_cause(const struct moe_buffer *buffer, uint32_t peer,
					      int status)
{
	bool is_gone = status == EPD_ERR_PEER_DEAD || status == EPD_ERR_DAEMON_LOST;

	epd_order_flag_before_data();
	if (status == EPD_ERR_COMPLETION)
		is_gone = epd_word_load(&buffer->view.queues[peer].syndrome, EPD_SCOPE_DEVICE) ==
			  EPD_SYNDROME_RETRIES_EXCEEDED;
	return is_gone && !moe_has_own_loss(buffer, peer, status) ? EPD_MASK_DEAD : EPD_MASK_NONE;
}

/*
 * Revokes a channel's queued tail signals to a lost peer, by zeroing the words from which the NIC
 * reads their values. Puts to that peer may still be on the send queue while later calls reuse
 * their source buffers. The signals behind them then carry 0, so the peer does not take those rows
 * as valid.
 */
EPD_DEVICE void moe_revoke_steps(const struct moe_buffer *buffer, uint32_t channel, uint32_t peer)
{
	struct moe_steps *steps = &buffer->steps[channel * moe_world(buffer) + peer];

	for (uint64_t &word : steps->tail_sources)
		epd_word_store(&word, 0, EPD_SCOPE_SYSTEM);
}

/* Revokes the signals of all channels to a peer, and those of low latency. */
EPD_DEVICE void moe_revoke(const struct moe_buffer *buffer, uint32_t peer)
{
	for (auto &words : moe_mailbox_of(buffer, peer)->signal_sources)
		for (uint64_t &word : words)
			epd_word_store(&word, 0, EPD_SCOPE_SYSTEM);
	MOE_FOR_FROM (channel, 0, EPD_MOE_MAX_BLOCKS, 1)
		moe_revoke_steps(buffer, channel, peer);
	epd_order_revocation_before_reuse();
}

/*
 * A poster that has found the peer not lost may set a signal's word after the revocation. So the
 * poster and the thread that loses the peer both call this afterwards, and the one whose atomic
 * comes later sees what both have stored.
 */
EPD_DEVICE_COLD void moe_revoke_if_lost(struct moe_state *state, uint32_t peer)
{
	uint64_t lost;

	epd_order_work_before_sharing();
	lost = epd_word_add(&state->buffer.peers[peer].lost, 0, EPD_SCOPE_DEVICE);
	epd_order_sharing_before_work();
	if (lost)
		moe_revoke(&state->buffer, peer);
}

/*
 * Marks a peer lost, unless it is already. With shrink and a `cause` the peer is masked, which the
 * host logs.
 */
EPD_DEVICE_COLD void moe_lose(struct moe_state *state, uint32_t peer, int status,
			      enum epd_mask_cause cause)
{
	bool masks = state->buffer.shrink && cause != EPD_MASK_NONE;
	uint64_t lost = (uint32_t)status | (masks ? MOE_LOST_IS_MASK : 0) |
			(cause == EPD_MASK_GIVEN_UP ? MOE_LOST_GAVE_UP : 0);
	bool revokes = state->buffer.revokes && !state->buffer.peers[peer].heap &&
		       !moe_lost(&state->buffer, peer);

	if (revokes)
		moe_revoke(&state->buffer, peer);
	if (epd_peer_lose(&state->buffer.peers[peer].lost, lost) && masks) {
		uint64_t times =
			MASK_WORD_TIMES(epd_word_load(&state->masks[peer], EPD_SCOPE_SYSTEM));

		epd_word_store(&state->masks[peer], MASK_WORD_ON(times + 1, cause),
			       EPD_SCOPE_SYSTEM);
	}
	if (revokes)
		moe_revoke_if_lost(state, peer);
}

/* Fails the call because of a lost peer, unless that peer is masked. */
EPD_DEVICE void moe_fail_for(struct moe_state *state, uint32_t peer, enum epd_activity activity,
			     uint64_t call, uint64_t waited_ns)
{
	uint64_t lost = epd_peer_loss(&epd_global(state)->buffer.peers[peer].lost);

	if (lost & MOE_LOST_IS_MASK)
		return;
	if (lost & MOE_LOST_GAVE_UP)
		moe_fault(state, (int)lost, EPD_FAULT_MOE_GIVEN_UP, peer, 0, call, 0);
	else
		moe_fault(state, (int)lost, activity, peer, 0, call, 0, waited_ns);
}

/*
 * Marks a peer lost after a failed put, signal or flush. Without shrink, a put or a signal has
 * already recorded a more exact fault.
 */
EPD_DEVICE_COLD void moe_lose_queue(struct moe_state *state, uint32_t peer, int status)
{
	moe_lose(state, peer, status, moe_mask_cause(&state->buffer, peer, status));
	moe_fail_for(state, peer, EPD_FAULT_MOE_UNSENT, 0, 0);
}

/* By one thread. It does nothing unless moe_can_post. */
EPD_DEVICE_COLD void moe_put(struct moe_state *state, void *to, const void *from, size_t bytes,
			     uint32_t peer)
{
	const struct moe_buffer *buffer = &state->buffer;
	int status = !moe_can_post(buffer, peer)
			     ? EPD_OK
			     : epd_put(&buffer->view, EPD_THREAD, to, from, bytes, (int)peer);

	if (status)
		moe_lose_queue(state, peer, status);
}

/*
 * Waits until the queue has read the sources of all puts to the peer. A peer that has exited is no
 * error here: it reads nothing more, and if it left too early, a wait on it will fail. `view` is
 * for another context than the buffer's own.
 */
EPD_DEVICE_COLD void moe_flush(struct moe_state *state, uint32_t peer,
			       const struct epd_view *view = NULL)
{
	int status = !moe_can_post(&state->buffer, peer)
			     ? EPD_OK
			     : epd_peer_flush(view ? view : &state->unrecorded, peer);

	if (status && status != EPD_ERR_PEER_DEAD)
		moe_lose_queue(state, peer, status);
}

/*
 * Sends a signal through the queue. One that is not `vital` may fail, since a peer that has all it
 * needs may have exited. If `word` is given, the NIC reads the value from there, so that it can be
 * revoked.
 */
EPD_DEVICE_COLD void moe_post_signal(struct moe_state *state, uint64_t *signal, uint64_t value,
				     uint32_t peer, bool vital, uint64_t *word = NULL)
{
	int status;

	if (!moe_can_post(&state->buffer, peer))
		return;
	status = epd_peer_signal_from(vital ? &state->buffer.view : &state->unrecorded, signal,
				      value, word, peer);
	if (status && vital)
		moe_lose_queue(state, peer, status);
}

/*
 * Sets the peer's copy of `signal`, ordered after all that this thread has written, read or synced
 * with.
 */
EPD_DEVICE void moe_signal(const struct moe_buffer *buffer, uint64_t *signal, uint64_t value,
			   uint32_t peer, bool vital, uint64_t *word = NULL)
{
	char *heap = moe_peer_heap(buffer, peer);

	if (heap)
		epd_peer_store_signal(moe_theirs(buffer, signal, heap), value);
	else
		moe_post_signal(buffer->state, signal, value, peer, vital, word);
}

#endif
