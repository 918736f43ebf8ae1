/*
 * One thread's dealings with one peer. A peer on `store` is reached through its pointer. All else
 * is rare or slow anyway, and not inlined, so that it costs the loops that move rows no registers.
 *
 * A peer that fails us is lost: nothing more is sent to it or awaited. With shrink that is its
 * mask.
 */
#ifndef EPD_MOE_PEERS_H
#define EPD_MOE_PEERS_H

#include "kernels/moe/block.h"

/* In half deadlines: the longest wait for a peer that shows that it waits for a third rank. */
constexpr uint32_t MOE_MOST_WAITS = 6;

EPD_DEVICE uint32_t moe_world(const struct moe_buffer *buffer)
{
	return (uint32_t)buffer->view.world;
}

EPD_DEVICE uint32_t moe_rank(const struct moe_buffer *buffer)
{
	return (uint32_t)buffer->view.rank;
}

/* The peer's copy of something in our heap, given `heap` of its moe_peer. */
template <typename Thing>
EPD_DEVICE Thing *moe_theirs(const struct moe_buffer *buffer, Thing *ours, char *heap)
{
	return (Thing *)(heap + ((const char *)ours - buffer->view.heap));
}

EPD_DEVICE int moe_lost(const struct moe_buffer *buffer, uint32_t peer)
{
	return (int)epd_word_load(&buffer->peers[peer].lost, EPD_SCOPE_DEVICE);
}

/* Counts bytes that went through a peer's pointer. */
EPD_DEVICE void moe_count(const struct moe_buffer *buffer, uint32_t bytes, uint32_t peer)
{
	if (peer != moe_rank(buffer))
		epd_count_transfer(&buffer->view, bytes, (int)peer);
}

/* Recorded with shrink too. */
EPD_DEVICE_COLD void moe_fault(struct moe_state *state, int status, enum epd_activity activity,
			       uint32_t peer, uint64_t place, uint64_t wanted, uint64_t found)
{
	struct epd_view view = state->buffer.view;

	view.unrecorded = 0;
	epd_fault(&view, status, epd_record_of(activity, (int)peer, place, wanted, found));
}

/* Gives `status` back. */
EPD_DEVICE int moe_lose_if(const struct moe_buffer *buffer, uint32_t peer, int status)
{
	if (status)
		epd_word_cas(&buffer->peers[peer].lost, 0, (uint64_t)status, EPD_SCOPE_DEVICE);
	return status;
}

EPD_DEVICE_COLD void moe_put(struct moe_state *state, void *to, const void *from, size_t bytes,
			     uint32_t peer)
{
	const struct moe_buffer *buffer = &state->buffer;

	if (!moe_lost(buffer, peer))
		moe_lose_if(buffer, peer,
			    epd_put(&buffer->view, EPD_THREAD, to, from, bytes, (int)peer));
}

EPD_DEVICE_COLD void moe_flush(struct moe_state *state, uint32_t peer)
{
	const struct moe_buffer *buffer = &state->buffer;

	if (!moe_lost(buffer, peer))
		moe_lose_if(buffer, peer, epd_flush(&buffer->view, EPD_THREAD, (int)peer));
}

/* A peer that has all it needs may be gone already. So a signal that is not `vital` may fail. */
EPD_DEVICE_COLD void moe_post_signal(struct moe_state *state, uint64_t *signal, uint64_t value,
				     uint32_t peer, bool vital)
{
	struct epd_view view = state->buffer.view;
	int status;

	view.unrecorded |= !vital;
	if (moe_lost(&state->buffer, peer))
		return;
	status = epd_signal(&view, EPD_THREAD, signal, value, (int)peer);
	moe_lose_if(&state->buffer, peer, vital ? status : EPD_OK);
}

/* After all that this thread has written or read, or has synced with. */
EPD_DEVICE void moe_signal(const struct moe_buffer *buffer, uint64_t *signal, uint64_t value,
			   uint32_t peer, bool vital)
{
	char *heap = buffer->peers[peer].heap;

	if (heap) {
		epd_fence_release(EPD_SCOPE_SYSTEM);
		epd_word_store(moe_theirs(buffer, signal, heap), value, EPD_SCOPE_SYSTEM);
	} else {
		moe_post_signal(buffer->state, signal, value, peer, vital);
	}
}

/* Tells all that this rank is held up, so that they blame whoever holds it up instead. */
EPD_DEVICE void moe_beat(const struct moe_buffer *buffer)
{
	struct moe_state *state = buffer->state;
	uint64_t now = epd_clock_ns(), due = epd_word_load(&state->next_beat_ns, EPD_SCOPE_DEVICE);
	uint64_t next = now + buffer->view.timeout_ns / 4, beats;

	if (now < due || epd_word_cas(&state->next_beat_ns, due, next, EPD_SCOPE_DEVICE) != due)
		return;
	beats = epd_word_add(&state->beats, 1, EPD_SCOPE_DEVICE) + 1;
	for (uint32_t peer = 0; peer < moe_world(buffer); peer++)
		if (peer != moe_rank(buffer))
			moe_signal(buffer, &buffer->mailboxes[moe_rank(buffer)].beats, beats, peer,
				   false);
}

struct moe_outcome {
	int status;
	uint64_t waited_ns;
};

EPD_DEVICE struct moe_outcome moe_wait_with_grace(const struct moe_buffer *buffer,
						  const uint64_t *signal, uint64_t value,
						  uint32_t peer)
{
	const uint64_t *beats = &buffer->mailboxes[peer].beats;
	uint64_t seen = epd_word_load(beats, EPD_SCOPE_SYSTEM), waited_ns;
	struct moe_outcome outcome = {EPD_OK, 0};
	struct epd_view view = buffer->view;

	view.timeout_ns = view.timeout_ns / 2 + 1;
	view.unrecorded = 1;
	for (uint32_t waits = 1, silent = 0;; waits++) {
		uint64_t before = seen;

		outcome.status = epd_signal_wait_timed(&view, signal, value, (int)peer, &waited_ns);
		outcome.waited_ns += waited_ns;
		if (outcome.status != EPD_ERR_TIMEOUT)
			return outcome;
		seen = epd_word_load(beats, EPD_SCOPE_SYSTEM);
		silent = seen == before ? silent + 1 : 0;
		/* Our own block that we wait for may have to wait for every rank in turn. */
		if (peer == moe_rank(buffer)
			    ? waits == MOE_MOST_WAITS * moe_world(buffer)
			    : silent == 2 || waits == MOE_MOST_WAITS || moe_lost(buffer, peer))
			return outcome;
		moe_beat(buffer);
	}
}

/* Waits for a signal on behalf of `call`. Without shrink, a lost peer is that call's fault. */
EPD_DEVICE_COLD struct moe_outcome moe_wait(struct moe_state *state, const uint64_t *signal,
					    uint64_t value, uint32_t peer, uint64_t call)
{
	const struct moe_buffer *buffer = &state->buffer;
	struct moe_outcome outcome = {moe_lost(buffer, peer), 0};
	struct epd_record record = epd_record_of(EPD_FAULT_MOE_LOST, (int)peer, 0, call, 0);

	if (!outcome.status)
		outcome = moe_wait_with_grace(buffer, signal, value, peer);
	record.waited_ns = outcome.waited_ns;
	if (moe_lose_if(buffer, peer, outcome.status) && call)
		epd_fault(&buffer->view, outcome.status, record);
	return outcome;
}

#endif
