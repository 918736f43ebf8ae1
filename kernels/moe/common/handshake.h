/*
 * The handshake that every MoE call goes through, whatever it moves.
 *
 * Calls are numbered from 1, and call n uses half n % 2 of every rank's buffer. The buffer lies at
 * the same heap offset on all ranks:
 *
 *   +--------------+--------------------+--------------------+--------------------+
 *   | mailboxes[R] | steps[channels][R] | half 0: even calls | half 1: odd calls  |
 *   +--------------+--------------------+--------------------+--------------------+
 *     mailboxes[p]: rank p's header, DATA_READY and BUFFER_FREE, once for each half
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
 * A low-latency send is steps 1 and 2, and its receive is steps 3 and 4. A high-throughput call
 * does all four in one kernel.
 *
 * DATA_READY carries a hash of the call's parameters, so one load shows whether the peer makes the
 * same call. The header has the parameters in full, to catch the rest and to say what differs. A
 * rank with bad arguments still goes through the handshake, as MOE_REFUSED, so that the others fail
 * at once instead of timing out.
 */
#ifndef EPD_MOE_COMMON_HANDSHAKE_H
#define EPD_MOE_COMMON_HANDSHAKE_H

#include "kernels/moe/common/poll.h"

/* Step 1 without its sync. The caller passes the result to moe_poll_finish. */
EPD_DEVICE bool moe_poll_buffer_free(const struct moe_buffer *buffer)
{
	return moe_poll_peers<MOE_BUFFER_FREE>(buffer, MOE_NEXT, 0, NULL);
}

/* Step 1. Syncs the block. */
EPD_DEVICE enum moe_peers_ready moe_wait_buffer_free(const struct moe_buffer *buffer)
{
	return moe_poll_finish(moe_poll_buffer_free(buffer));
}

/* Step 3, comparing only the hashes. Syncs the block. */
EPD_DEVICE enum moe_peers_ready moe_wait_data_ready(const struct moe_buffer *buffer, uint32_t which,
						    uint32_t params_hash, int64_t *wait_ns)
{
	return moe_poll_finish(moe_poll_peers<MOE_DATA_READY>(buffer, which, params_hash, wait_ns));
}

/* Our own copy of the header for a peer. */
EPD_DEVICE struct moe_header *moe_header_to(const struct moe_buffer *buffer, uint32_t peer)
{
	return &moe_mailbox_of(buffer, peer)->outgoing[moe_parity()];
}

/*
 * By one thread, for a peer that is not absent. A queue sends from the copy in `outgoing`, since a
 * put's source must lie in the heap.
 */
EPD_DEVICE void moe_send_header(const struct moe_buffer *buffer, uint32_t peer,
				const struct moe_header *header)
{
	struct moe_header *to = &moe_mailbox_of(buffer, moe_rank(buffer))->incoming[moe_parity()];
	struct moe_header *staged = &moe_mailbox_of(buffer, peer)->outgoing[moe_parity()];
	char *heap = moe_heap(buffer, peer);

	*(heap ? moe_theirs(buffer, to, heap) : staged) = *header;
	if (!heap)
		moe_put(buffer->state, to, staged, sizeof(*staged), peer);
}

/* Sends every peer a header that holds only the parameters. */
EPD_DEVICE void moe_send_headers(const struct moe_buffer *buffer, struct moe_params params)
{
	struct moe_header header = {params, 0, 0, MOE_NO_DST_OFFSET};

	MOE_FOR_EACH (peer, moe_world(buffer))
		if (!moe_absent(peer))
			moe_send_header(buffer, peer, &header);
}

/*
 * Ends step 2: sends each peer DATA_READY with hash_for(peer), and any deferred BUFFER_FREE. Pass
 * `any_lost` if another block may have left out a peer that is not absent in this one.
 */
template <typename Hash>
EPD_DEVICE void moe_signal_data_ready_with(const struct moe_buffer *buffer, Hash hash_for,
					   bool any_lost)
{
	MOE_FOR_EACH (peer, moe_world(buffer)) {
		struct moe_mailbox *ours = moe_mailbox_of(buffer, moe_rank(buffer));
		uint64_t ready_value =
				 moe_expected_signal(MOE_DATA_READY, moe_number(), hash_for(peer)),
			 deferred_ack = moe_call_state_get()->deferred_ack;
		uint64_t *data_ready = &ours->signals[MOE_DATA_READY][moe_parity()];
		uint64_t *buffer_free = &ours->signals[MOE_BUFFER_FREE][deferred_ack % MOE_HALVES];
		char *heap = moe_heap(buffer, peer);

		if (moe_absent(peer) || (any_lost && moe_lost(buffer, peer)))
			continue;
		if (heap) {
			epd_peer_store_signal(moe_theirs(buffer, data_ready, heap), ready_value);
			if (deferred_ack)
				epd_word_store(moe_theirs(buffer, buffer_free, heap), deferred_ack,
					       EPD_SCOPE_SYSTEM);
		} else {
			/* DATA_READY goes last, since the peer may exit once it has that. */
			if (deferred_ack)
				moe_post_signal(buffer->state, buffer_free, deferred_ack, peer,
						false);
			moe_post_signal(
				buffer->state, data_ready, ready_value, peer, true,
				buffer->revokes
					? &moe_mailbox_of(buffer, peer)->ready_sources[moe_parity()]
					: NULL);
		}
	}
}

EPD_DEVICE void moe_signal_data_ready(const struct moe_buffer *buffer, uint32_t params_hash)
{
	moe_signal_data_ready_with(buffer, [&](uint32_t) { return params_hash; }, false);
}

EPD_DEVICE const struct moe_header *moe_header_from(const struct moe_buffer *buffer, uint32_t peer)
{
	return &moe_mailbox_of(buffer, peer)->incoming[moe_parity()];
}

/*
 * The rest of step 3, by one thread for one peer. Compares the peer's header with our parameters,
 * and records the first difference as a fault.
 */
EPD_DEVICE bool moe_params_differ(const struct moe_buffer *buffer, const struct moe_params *ours,
				  uint32_t peer)
{
	uint32_t differs = MOE_NONE, our_value = 0, their_value = 0;

	if (moe_call_state_get()->peers[peer] == MOE_MISSING)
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
	if (differs == MOE_NONE && moe_call_state_get()->peers[peer] == MOE_DIFFERS)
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
		if (moe_params_differ(buffer, &params, peer))
			moe_call_state_get()->peers[peer] = MOE_DIFFERS;
}

/* Advances the call counter. Runs in the last block of the kernel that has sent DATA_READY. */
EPD_DEVICE void moe_count_call(const struct moe_buffer *buffer, bool is_pending)
{
	struct moe_state *state = epd_global(buffer->state);

	if (epd_thread_x() == epd_threads_x() - 1) {
		state->calls = moe_number();
		state->pending[moe_parity()] = is_pending ? moe_number() : 0;
		state->has_overlapped = moe_call_state_get()->overlaps;
		state->deferred_ack = 0;
	}
}

EPD_DEVICE void moe_signal_buffer_free(const struct moe_buffer *buffer, uint32_t peer,
				       uint64_t number)
{
	struct moe_mailbox *ours = moe_mailbox_of(buffer, moe_rank(buffer));

	moe_signal(buffer, &ours->signals[MOE_BUFFER_FREE][number % MOE_HALVES], number, peer,
		   false);
}

/* Step 4 of a call that is a single kernel. Runs in the last block. */
EPD_DEVICE void moe_finish(const struct moe_buffer *buffer)
{
	moe_count_call(buffer, false);
	MOE_FOR_EACH (peer, moe_world(buffer))
		moe_signal_buffer_free(buffer, peer, moe_number());
}

/*
 * Step 4 of a low-latency receive, called by every block. While calls go one at a time, no peer
 * needs our BUFFER_FREE before it has our next DATA_READY. So BUFFER_FREE is deferred and sent with
 * that, behind the same fence, and this kernel need not find its last block.
 */
EPD_DEVICE void moe_finish_receive(const struct moe_buffer *buffer)
{
	bool can_wait = !moe_call_state_get()->overlaps;

	if (can_wait ? epd_block_x() != 0 || moe_wave() != 0 : !moe_is_last_block(buffer->state))
		return;
	if (epd_thread_x() == 0) {
		epd_word_store(&buffer->state->pending[moe_parity()], 0, EPD_SCOPE_BLOCK);
		epd_word_store(&buffer->state->deferred_ack, can_wait ? moe_number() : 0,
			       EPD_SCOPE_BLOCK);
	}
	MOE_FOR_EACH (peer, can_wait ? 0 : moe_world(buffer))
		moe_signal_buffer_free(buffer, peer, moe_number());
}

#endif
