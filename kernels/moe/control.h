/*
 * The single-block kernels that move no rows: set-up, masks, releases, refusals and filling failed
 * outputs.
 */
#ifndef EPD_MOE_CONTROL_H
#define EPD_MOE_CONTROL_H

#include "kernels/moe/common/handshake.h"
#include "kernels/moe/common/rows.h"

/* Launched with one thread at creation, and again whenever peers' heaps have been unmapped. */
MOE_KERNEL(moe_setup, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;
	struct epd_view view = buffer->view;

	view.unrecorded = 1;
	buffer->state->unrecorded = view;
	buffer->state->timeout_intervals = view.timeout_ns / MOE_MAX_INTERVAL_NS + 2;
	view.timeout_ns = view.timeout_ns / buffer->state->timeout_intervals + 1;
	buffer->state->interval_view = view;
	buffer->state->build = {
		MOE_CONTRACT_VERSION, MOE_THREADS, EPD_ROOMY_BLOCK_THREADS, MOE_WAVE, MOE_WORKERS,
		MOE_HELD * MOE_WAVE,  EPD_FP8_FNUZ};
	for (int rank = 0; rank < view.world; rank++) {
		struct moe_peer *peer = &buffer->peers[rank];
		char *heap = epd_peer_heap(&view, rank);

		if (peer->heap && !heap) {
			moe_lose(buffer->state, (uint32_t)rank, EPD_ERR_PEER_DEAD, EPD_MASK_DEAD);
			peer->dropped = 1;
		}
		peer->heap = heap;
	}
}

/* Returns the latest call on a half that has been received, or 0. */
EPD_DEVICE uint64_t moe_latest_on(struct moe_state *state, uint32_t half)
{
	const struct moe_progress *progress = moe_progress_in(state);
	uint64_t calls = epd_word_load(&progress->calls, EPD_SCOPE_DEVICE);
	uint64_t back = (calls + MOE_HALVES - half) % MOE_HALVES +
			(progress->pending[half] ? MOE_HALVES : 0);

	return calls > back ? calls - back : 0;
}

/* Reads from the peer the latest call that it has made without this rank. Returns 0 on failure. */
EPD_DEVICE_COLD uint64_t moe_fetch_missed(struct moe_state *state, uint32_t peer)
{
	const struct moe_buffer *buffer = &state->buffer;
	uint64_t *fetched = &buffer->mailboxes[peer].fetched_missed;

	if (epd_get(&state->unrecorded, EPD_THREAD, fetched,
		    &buffer->mailboxes[moe_rank(buffer)].missed, sizeof(*fetched), (int)peer) ||
	    epd_peer_flush(&state->unrecorded, peer))
		return 0;
	return epd_word_load(fetched, EPD_SCOPE_SYSTEM);
}

/* Skips the call numbers that these peers have used without this rank. Returns whether it did. */
EPD_DEVICE bool moe_catch_up(const struct moe_buffer *buffer, struct moe_span peers)
{
	struct moe_state *state = buffer->state;
	struct moe_progress *progress = moe_progress_in(state);
	bool is_behind = false;

	if (!buffer->shrink || progress->pending[0] || progress->pending[1])
		return false;
	MOE_FOR_EACH (i, peers.end - peers.first) {
		uint32_t peer = peers.first + i;
		uint64_t missed = peer == moe_rank(buffer) || buffer->peers[peer].dropped
					  ? 0
					  : moe_fetch_missed(state, peer);

		is_behind |= epd_word_max(&progress->calls, missed, EPD_SCOPE_DEVICE) < missed;
	}
	return epd_block_any(is_behind);
}

/* Sends the BUFFER_FREE of the latest call on each half that has been received. */
EPD_DEVICE void moe_release_latest(const struct moe_buffer *buffer, uint32_t peer)
{
	MOE_FOR_FROM (half, 0, MOE_HALVES, 1)
		if (moe_latest_on(buffer->state, half))
			moe_signal_buffer_free(buffer, peer, moe_latest_on(buffer->state, half));
}

/* Flushes each QP to a peer, even a lost one. Returns false if one may still send its WQEs later.
 */
EPD_DEVICE bool moe_drain(struct moe_state *state, uint32_t peer)
{
	MOE_FOR_FROM (qp, 0, 1U + moe_has_second_qp(state, peer), 1) {
		int status =
			epd_peer_flush(qp ? &state->second_unrecorded : &state->unrecorded, peer);

		if (status == EPD_ERR_TIMEOUT || status == EPD_ERR_DAEMON_LOST)
			return false;
	}
	return true;
}

/* Clears the loss of a peer, and the give-ups in both directions. Returns whether it was lost. */
EPD_DEVICE bool moe_unmask(const struct moe_buffer *buffer, uint32_t rank)
{
	struct moe_peer *peer = &buffer->peers[rank];

	uint64_t lost;

	/* The queue may still hold revoked signals, which the next calls would make valid again. */
	if (moe_lost(buffer, rank) && !moe_drain(buffer->state, rank))
		return false;
	lost = epd_word_and(&peer->lost, 0, EPD_SCOPE_DEVICE);
	peer->give_ups_answered =
		epd_word_load(&buffer->mailboxes[rank].give_ups, EPD_SCOPE_SYSTEM);
	if (peer->give_ups_sent % 2)
		moe_signal(buffer, &buffer->mailboxes[moe_rank(buffer)].give_ups,
			   ++peer->give_ups_sent, rank, false);
	if (lost & MOE_LOST_IS_MASK) {
		uint64_t *mask = &buffer->state->masks[rank];

		epd_word_store(mask, MASK_WORD_OFF(epd_word_load(mask, EPD_SCOPE_SYSTEM)),
			       EPD_SCOPE_SYSTEM);
	}
	return lost;
}

/*
 * An indirect peer's DATA_READY for a failed call may never be relayed, and with it the release
 * that the next call needs. The peer also stores its releases at our forwarder, so they are read
 * there. A peer that has not released by the timeout is lost again.
 */
EPD_DEVICE_COLD void moe_recover_release(struct moe_state *state, uint32_t peer)
{
	const struct moe_buffer *buffer = &state->buffer;
	struct moe_mailbox *mailbox = moe_mailbox_of(buffer, peer);
	uint64_t calls = moe_progress_in(state)->calls;
	uint64_t due = moe_release_value(moe_predecessor(calls + 1));
	uint64_t *ours = mailbox->signals[calls % MOE_HALVES];
	/* No queue reads the signal sources of an indirect peer. */
	uint64_t *fetched = mailbox->signal_sources[0];
	uint32_t forwarder = buffer->peers[peer].forwarder;
	struct epd_wait wait = epd_wait_begin(
		epd_record_of(EPD_WAIT_MOE_SIGNAL, (int)peer, 0, due, 0), EPD_PATH_STORE);
	auto shows_release = [&](const uint64_t *pair) {
		return epd_word_load(&pair[MOE_DATA_READY], EPD_SCOPE_SYSTEM) >= due ||
		       epd_word_load(&pair[MOE_BUFFER_FREE], EPD_SCOPE_SYSTEM) >= due;
	};
	int status;

	if (shows_release(ours))
		return;
	do {
		status = epd_get(&state->unrecorded, EPD_THREAD, fetched, ours,
				 sizeof(mailbox->signals[0]), (int)forwarder);
		status = status ? status : epd_peer_flush(&state->unrecorded, forwarder);
		if (status) {
			epd_wait_hide(&state->unrecorded, wait.slot);
			moe_lose(state, forwarder, status, EPD_MASK_NONE);
			return;
		}
		status = epd_wait_step(&state->unrecorded, &wait,
				       shows_release(fetched) ? EPD_OK : EPD_PENDING);
	} while (status == EPD_PENDING);
	if (status)
		moe_lose(state, peer, status, EPD_MASK_NONE);
	else
		epd_word_store(&ours[MOE_BUFFER_FREE], due, EPD_SCOPE_SYSTEM);
}

MOE_KERNEL(moe_mask_set, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;
	struct moe_span peers = {(uint32_t)args.first_rank, (uint32_t)args.end_rank};

	if (args.masked) {
		MOE_FOR_EACH (i, peers.end - peers.first) {
			uint32_t peer = peers.first + i;

			/* A mask revokes queued signals, which the peer needs for earlier calls. */
			if (!moe_lost(buffer, peer))
				moe_drain(buffer->state, peer);
			moe_lose(buffer->state, peer, EPD_ERR_PEER_DEAD, EPD_MASK_BY_PROGRAM);
		}
		return;
	}
	bool has_caught_up = moe_catch_up(buffer, peers);

	MOE_FOR_EACH (peer, moe_world(buffer)) {
		bool returns = peer >= peers.first && peer < peers.end &&
			       !buffer->peers[peer].dropped && moe_unmask(buffer, peer);

		if (!returns && (!has_caught_up || moe_lost(buffer, peer)))
			continue;
		/* The peer has missed our latest BUFFER_FREE signals. */
		moe_release_latest(buffer, peer);
	}
	epd_block_sync();
	MOE_FOR_EACH (peer, buffer->relays ? moe_world(buffer) : 0)
		if (buffer->peers[peer].is_indirect && !moe_lost(buffer, peer))
			moe_recover_release(buffer->state, peer);
}

/*
 * A peer may be in this kernel too, with no later DATA_READY to come, so it first sends its own
 * releases. It waits only for the releases of combines. That of a dispatch comes with the peer's
 * next DATA_READY, which a combine by node holds back until its whole node has come.
 */
MOE_KERNEL(moe_acquire, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	MOE_FOR_EACH (peer, moe_world(buffer))
		moe_release_latest(buffer, peer);
	epd_block_sync();
	MOE_FOR_EACH (at, moe_world(buffer) * MOE_HALVES) {
		uint64_t number = buffer->state->combines[at % MOE_HALVES];

		/* An indirect peer reads nothing here, and sends no BUFFER_FREE. */
		if (!buffer->peers[at / MOE_HALVES].is_indirect)
			moe_wait_release(buffer->state, at / MOE_HALVES, number, number);
	}
}

MOE_KERNEL(moe_mask_get, struct moe_control_args)
{
	MOE_FOR_EACH (peer, moe_world(&args.buffer))
		args.masks[peer] = (args.buffer.peers[peer].lost &
				    (args.buffer.shrink ? MOE_LOST_IS_MASK : UINT64_MAX)) != 0;
}

/* Stands in for a call whose arguments the host rejected, so that the peers do not wait for it. */
MOE_KERNEL(moe_refuse, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	if (!moe_wait_buffer_free(buffer))
		return;
	moe_send_headers(buffer, {{MOE_REFUSED}});
	moe_signal_data_ready(buffer, 0);
	epd_block_sync();
	moe_wait_data_ready(buffer, 0);
	moe_finish(buffer);
}

/*
 * By one thread. Returns whether the call's outputs must be filled. A send's failure is kept until
 * its receive has run.
 */
EPD_DEVICE bool moe_outputs_failed(struct moe_state *state, bool follows_send)
{
	const struct moe_progress *progress = moe_progress_in(state);
	bool failed = call_take_failure(&state->faults);

	if (follows_send) {
		state->send_failed[progress->calls % MOE_HALVES] |= failed;
		return false;
	}
	for (uint32_t half = 0; half < MOE_HALVES; half++) {
		if (!progress->pending[half]) {
			failed |= state->send_failed[half] != 0;
			state->send_failed[half] = 0;
		}
	}
	return failed;
}

/*
 * Overwrites a failed call's outputs, so that they cannot pass for results. It follows calls only
 * in a job whose failures do not stop the stream.
 */
MOE_KERNEL(moe_fill, struct moe_fill_args)
{
	if (!epd_block_any(epd_thread_x() == 0 &&
			   moe_outputs_failed(args.buffer.state, args.follows_send)))
		return;
	EPD_UNROLL
	for (struct moe_output output : args.outputs)
		call_fill((char *)output.data, output.data ? output.bytes : 0);
}

#endif
