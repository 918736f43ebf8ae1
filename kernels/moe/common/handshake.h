/*
 * The handshake that every MoE call goes through, whatever it moves.
 *
 * Calls are numbered from 1, and call n uses half n % 2 of every rank's buffer. The buffer lies at
 * the same heap offset on all ranks:
 *
 *   +--------------+--------------------+-------------+--------------------+-------------------+
 *   | mailboxes[R] | steps[channels][R] | controls[R] | half 0: even calls | half 1: odd calls |
 *   +--------------+--------------------+-------------+--------------------+-------------------+
 *     mailboxes[p]: rank p's DATA_READY and BUFFER_FREE, once for each half
 *     controls[p]: its control message to us, which starts with a header, and ours to it.
 *                  The bundles of relay.h follow them
 *     steps: the heads and tails of ht/channel.h. R is the number of ranks.
 *
 * Each rank does the following with each peer, itself included:
 *
 *   this rank                                                   the peer
 *   1. waits for       <-------- BUFFER_FREE = n - 2 ---------  has read all of call n - 2
 *   2. sends           --------- header --------------------->
 *                      --------- low latency: rows ---------->
 *                      --------- DATA_READY = n, hash ------->
 *   3. waits for       <-------- header, DATA_READY ----------  its own step 2
 *      and compares the parameters
 *      low latency: reads the rows
 *      high throughput: runs the rounds of ht/channel.h
 *   4. sends           --------- BUFFER_FREE = n ------------>  may start call n + 2
 *
 * A low-latency send is steps 1 and 2, and its receive is steps 3 and 4. A call with no ticket does
 * all four in one kernel.
 *
 * A DATA_READY also says whether its sender has finished the call before, and then stands for that
 * call's BUFFER_FREE. While calls go one at a time, no peer needs it sooner. So low latency leaves
 * step 4 out until a buffer has had two calls in flight.
 *
 * DATA_READY carries a hash of the call's parameters, so one load shows whether the peer makes the
 * same call. The header has the parameters in full, to catch the rest and to say what differs. A
 * rank with bad arguments still goes through the handshake, as MOE_REFUSED, so that the others fail
 * at once instead of timing out.
 */
#ifndef EPD_MOE_COMMON_HANDSHAKE_H
#define EPD_MOE_COMMON_HANDSHAKE_H

#include "kernels/moe/common/relay.h"

/* Step 1. Syncs the block, and returns false if there is no call to make. */
EPD_DEVICE bool moe_wait_buffer_free(const struct moe_buffer *buffer)
{
	return moe_poll_peers<MOE_BUFFER_FREE>(buffer, 0);
}

/*
 * After step 1, by a whole block. Ranks of a node read each other's halves, so a peer that was lost
 * before it released a half may still be reading any rank's. Without shrink no rank may then write.
 */
EPD_DEVICE bool moe_must_not_write(const struct moe_buffer *buffer)
{
	bool any_absent = false;

	MOE_FOR_EACH (peer, buffer->shrink ? 0 : moe_world(buffer))
		any_absent |= moe_absent(peer);
	return epd_block_any(any_absent);
}

/* Step 3, comparing only the hashes. Syncs the block. */
EPD_DEVICE void moe_wait_data_ready(const struct moe_buffer *buffer, uint32_t params_hash)
{
	moe_poll_peers<MOE_DATA_READY>(buffer, params_hash);
}

/* Where a control message for a peer is to be written: in its heap, or else in our own copy. */
EPD_DEVICE struct moe_header *moe_control_for(const struct moe_buffer *buffer, uint32_t peer)
{
	char *heap = moe_heap(buffer, peer);

	return heap ? moe_theirs(buffer, moe_header_from(buffer, moe_rank(buffer)), heap)
		    : moe_header_to(buffer, peer);
}

/* By one thread, for a peer that is not absent. */
EPD_DEVICE void moe_send_header(const struct moe_buffer *buffer, uint32_t peer,
				const struct moe_header *header)
{
	*moe_control_for(buffer, peer) = *header;
	if (!moe_heap(buffer, peer))
		moe_put(buffer->state, moe_header_from(buffer, moe_rank(buffer)),
			moe_header_to(buffer, peer), sizeof(*header), peer);
}

/* Sends every peer a header that holds only the parameters. */
EPD_DEVICE void moe_send_headers(const struct moe_buffer *buffer, struct moe_params params)
{
	struct moe_header header = {params, 0, 0, MOE_NO_DST_OFFSET, 0, 0};

	MOE_FOR_EACH (peer, moe_world(buffer))
		if (!moe_absent(peer))
			moe_send_header(buffer, peer, &header);
}

/* The word that our DATA_READY goes to, as an address in our own heap. */
EPD_DEVICE uint64_t *moe_our_data_ready(const struct moe_buffer *buffer)
{
	return moe_data_ready_from(buffer, moe_rank(buffer));
}

/* `bits` are the hash and any flags. */
EPD_DEVICE uint64_t moe_data_ready_value(uint32_t bits)
{
	return moe_signal_value(moe_number(), moe_call_state_get()->releases | bits);
}

/* The word from which a queue is to read a signal, so that it can be revoked; or NULL. */
EPD_DEVICE uint64_t *moe_signal_source(const struct moe_buffer *buffer, uint32_t peer,
				       enum moe_row_signal signal)
{
	return buffer->revokes ? &moe_mailbox_of(buffer, peer)->signal_sources[signal][moe_parity()]
			       : NULL;
}

/* By a whole block. Ends step 2, whose control messages have `bytes`, and relays those of others.
 */
EPD_DEVICE void moe_signal_data_ready(const struct moe_buffer *buffer, uint32_t params_hash,
				      uint32_t bytes = sizeof(struct moe_header))
{
	moe_send_bundles(buffer, bytes);
	MOE_FOR_EACH (peer, moe_world(buffer))
		if (!moe_absent(peer))
			moe_signal(buffer, moe_our_data_ready(buffer),
				   moe_data_ready_value(params_hash), peer, true,
				   moe_signal_source(buffer, peer, MOE_ON_FIRST_QP));
	moe_relay_bundles(buffer, bytes, NULL);
}

/*
 * The rest of step 3, by one thread for one peer. Compares the peer's header with our parameters,
 * and records the first difference as a fault.
 */
EPD_DEVICE bool moe_params_differ(const struct moe_buffer *buffer, const struct moe_params *ours,
				  uint32_t peer, enum moe_peer_status status)
{
	uint32_t differs = MOE_NONE, our_value = 0, their_value = 0;

	if (status == MOE_MISSING)
		return false;
	struct moe_header theirs = *moe_header_from(buffer, peer);

	EPD_UNROLL
	for (uint32_t param = MOE_PARAMS; param--;) {
		if (theirs.params.of[param] != ours->of[param]) {
			differs = param;
			our_value = ours->of[param];
			their_value = theirs.params.of[param];
		}
	}
	/* The header matches, but DATA_READY belonged to another call. */
	if (differs == MOE_NONE && status == MOE_DIFFERS)
		differs = MOE_PARAMS;
	if (differs != MOE_NONE)
		moe_fault(buffer->state, EPD_ERR_MISMATCH, EPD_FAULT_MOE_TERM, peer, differs,
			  our_value, their_value);
	return differs != MOE_NONE;
}

/* Compares all peers' parameters. A peer that differs is absent after the caller's next sync. */
EPD_DEVICE void moe_check_params(const struct moe_buffer *buffer, struct moe_params params)
{
	MOE_FOR_EACH (peer, moe_world(buffer))
		if (moe_params_differ(buffer, &params, peer, moe_call_state_get()->peers[peer]))
			moe_call_state_get()->peers[peer] = MOE_DIFFERS;
}

EPD_DEVICE void moe_signal_buffer_free(const struct moe_buffer *buffer, uint32_t peer,
				       uint64_t number)
{
	struct moe_mailbox *ours = moe_mailbox_of(buffer, moe_rank(buffer));

	moe_signal(buffer, &ours->signals[(number + 1) % MOE_HALVES][MOE_BUFFER_FREE],
		   moe_release_value(number), peer, false);
}

/* Step 4 of any call but those of low latency, which also counts the call. Runs in the last block.
 */
EPD_DEVICE void moe_finish(const struct moe_buffer *buffer)
{
	if (epd_thread_x() == epd_threads_x() - 1) {
		struct moe_progress *progress = moe_progress_in(buffer->state);

		progress->calls = moe_number();
		progress->has_overlapped = moe_call_state_get()->overlaps;
	}
	MOE_FOR_EACH (peer, moe_world(buffer))
		moe_signal_buffer_free(buffer, peer, moe_number());
}

#endif
