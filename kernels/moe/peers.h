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

/* Counts bytes that go through a peer's pointer. A fence waits for the counter, so sooner is
 * better. */
EPD_DEVICE void moe_count(const struct moe_buffer *buffer, uint32_t bytes, uint32_t peer,
			  uint32_t times = 1)
{
	if (peer != moe_rank(buffer))
		epd_count_transfers(&buffer->view, times, (uint64_t)times * bytes, (int)peer);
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

/* A peer that has left reads nothing more, and if it left too early, a wait on it will tell. */
EPD_DEVICE_COLD void moe_flush(struct moe_state *state, uint32_t peer)
{
	int status = moe_lost(&state->buffer, peer)
			     ? EPD_OK
			     : epd_flush(&state->unrecorded, EPD_THREAD, (int)peer);

	if (status != EPD_ERR_PEER_DEAD && moe_lose_if(&state->buffer, peer, status))
		epd_fault(&state->buffer.view, status,
			  epd_record_of(EPD_FAULT_MOE_UNSENT, (int)peer, 0, 0, 0));
}

/* A peer that has all it needs may be gone already. So a signal that is not `vital` may fail. */
EPD_DEVICE_COLD void moe_post_signal(struct moe_state *state, uint64_t *signal, uint64_t value,
				     uint32_t peer, bool vital)
{
	int status;

	if (moe_lost(&state->buffer, peer))
		return;
	status = epd_signal(vital ? &state->buffer.view : &state->unrecorded, EPD_THREAD, signal,
			    value, (int)peer);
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

/*
 * What a wait keeps between its turns. It lies in memory, since registers that are held across the
 * device API's calls are lost to every kernel that might wait.
 */
struct moe_vigil {
	struct moe_state *state;
	const uint64_t *signal;
	uint64_t value;
	uint64_t call;
	int64_t *wait_ns; /* by peer, or NULL */
	uint32_t peer;
	uint32_t turns;
	uint32_t silent_turns;
	uint64_t beats;
	uint64_t waited_ns;
	uint32_t told; /* peers, of a beat */
};

/* Tells all that this rank is held up, so that they blame whoever holds it up instead. */
EPD_DEVICE void moe_beat(volatile struct moe_vigil *vigil)
{
	struct moe_state *state = vigil->state;
	uint64_t now = epd_clock_ns(), due = epd_word_load(&state->next_beat_ns, EPD_SCOPE_DEVICE);
	uint64_t next = now + state->buffer.view.timeout_ns / 4;

	if (now < due || epd_word_cas(&state->next_beat_ns, due, next, EPD_SCOPE_DEVICE) != due)
		return;
	for (vigil->told = 0; vigil->told < moe_world(&vigil->state->buffer);
	     vigil->told = vigil->told + 1) {
		const struct moe_buffer *buffer = &vigil->state->buffer;

		if (vigil->told != moe_rank(buffer))
			moe_signal(buffer, &buffer->mailboxes[moe_rank(buffer)].beats,
				   epd_word_load(&buffer->state->next_beat_ns, EPD_SCOPE_DEVICE),
				   vigil->told, false);
	}
}

/* Half a deadline. Gives EPD_PENDING if the peer deserves more. */
EPD_DEVICE int moe_wait_a_turn(volatile struct moe_vigil *vigil)
{
	uint64_t waited_ns, beats;
	int status = epd_signal_wait_timed(&vigil->state->brief, vigil->signal, vigil->value,
					   (int)vigil->peer, &waited_ns);
	const struct moe_buffer *buffer = &vigil->state->buffer;

	vigil->waited_ns = vigil->waited_ns + waited_ns;
	if (status != EPD_ERR_TIMEOUT)
		return status;
	beats = epd_word_load(&buffer->mailboxes[vigil->peer].beats, EPD_SCOPE_SYSTEM);
	vigil->silent_turns = beats == vigil->beats ? vigil->silent_turns + 1 : 0;
	vigil->beats = beats;
	vigil->turns = vigil->turns + 1;
	/* Our own block that we wait for may have to wait for every rank in turn. */
	if (vigil->peer == moe_rank(buffer))
		return vigil->turns < MOE_MOST_WAITS * moe_world(buffer) ? EPD_PENDING : status;
	return vigil->silent_turns < 2 && vigil->turns < MOE_MOST_WAITS &&
			       !moe_lost(buffer, vigil->peer)
		       ? EPD_PENDING
		       : status;
}

/* Waits for a signal on behalf of a call. Without shrink, a lost peer is that call's fault. */
EPD_DEVICE int moe_wait(volatile struct moe_vigil *vigil)
{
	int status = moe_lost(&vigil->state->buffer, vigil->peer);

	if (!status) {
		vigil->beats = epd_word_load(&vigil->state->buffer.mailboxes[vigil->peer].beats,
					     EPD_SCOPE_SYSTEM);
		while ((status = moe_wait_a_turn(vigil)) == EPD_PENDING)
			moe_beat(vigil);
	}

	const struct moe_buffer *buffer = &vigil->state->buffer;
	struct epd_record record =
		epd_record_of(EPD_FAULT_MOE_LOST, (int)vigil->peer, 0, vigil->call, 0);

	record.waited_ns = vigil->waited_ns;
	if (vigil->wait_ns && record.waited_ns)
		vigil->wait_ns[vigil->peer] += (int64_t)record.waited_ns;
	if (status)
		epd_word_store(&buffer->mailboxes[vigil->peer].missed, vigil->call,
			       EPD_SCOPE_SYSTEM);
	return moe_lose_if(buffer, vigil->peer, status) ? epd_fault(&buffer->view, status, record)
							: EPD_OK;
}

#endif
