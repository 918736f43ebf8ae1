/*
 * What every call goes through, whatever it moves:
 *
 *   1. wait until each peer has released the half from the call before last;
 *   2. announce a header to each;
 *   3. wait for theirs, and compare the terms;
 *   4. release the half.
 *
 * A low-latency send is the first two, with its rows between them.
 */
#ifndef EPD_MOE_CALL_H
#define EPD_MOE_CALL_H

#include "kernels/moe/peers.h"

/* A block's view of a call. */
struct moe_roll {
	uint64_t number; /* 0 if the call cannot be made */
	bool absent[EPD_MOE_MAX_RANKS];
};
MOE_SHARED(moe_roll)

EPD_DEVICE uint64_t moe_number(void)
{
	return moe_roll_get()->number;
}

EPD_DEVICE uint32_t moe_parity(void)
{
	return (uint32_t)(moe_number() % MOE_HALVES);
}

EPD_DEVICE bool moe_absent(uint32_t peer)
{
	return moe_roll_get()->absent[peer];
}

EPD_DEVICE char *moe_own_half(const struct moe_buffer *buffer)
{
	return buffer->halves + moe_parity() * buffer->half_bytes;
}

/* Which of the owner's segments a source writes. The owner's own is the last. */
EPD_DEVICE uint32_t moe_segment_of(const struct moe_buffer *buffer, uint32_t source, uint32_t owner)
{
	return source > owner ? source - owner - 1 : source + moe_world(buffer) - owner - 1;
}

/* The state changes only in a kernel's last block, after all have read it. */
EPD_DEVICE uint64_t moe_number_of(const struct moe_state *state, uint32_t which)
{
	uint64_t next = state->calls + 1, even = state->pending[0], odd = state->pending[1];

	if (which == MOE_NEXT)
		return (next % MOE_HALVES ? odd : even) ? 0 : next;
	if (!even || !odd)
		return even | odd;
	return (even < odd) == (which == MOE_OLDER) ? even : odd;
}

/* One block may see a peer come just as another gives up on it. The first to say decides. */
EPD_DEVICE bool moe_agree_on(struct moe_peer *peer, uint64_t number, bool came)
{
	uint64_t verdict = epd_word_load(&peer->verdict, EPD_SCOPE_DEVICE);

	if (verdict >> 1 != number) {
		epd_fence_release(EPD_SCOPE_DEVICE);
		verdict =
			epd_word_cas(&peer->verdict, verdict, number << 1 | came, EPD_SCOPE_DEVICE);
	}
	epd_fence_acquire(EPD_SCOPE_DEVICE);
	return verdict >> 1 == number ? verdict & 1 : came;
}

/* Steps 1 and 3, which end with a sync. Gives false if there is no such call. */
EPD_DEVICE bool moe_await(const struct moe_buffer *buffer, enum moe_signal signal, uint32_t which,
			  int64_t *wait_ns)
{
	struct moe_roll *roll = moe_roll_get();

	MOE_FOR_EACH(peer, moe_world(buffer))
	{
		/* Both halves' signals, so that no load has to wait for the call's number. */
		const uint64_t *signals = buffer->mailboxes[peer].signals[signal];
		uint64_t even = epd_word_load(&signals[0], EPD_SCOPE_SYSTEM);
		uint64_t odd = epd_word_load(&signals[1], EPD_SCOPE_SYSTEM);
		struct moe_outcome outcome = {moe_lost(buffer, peer), 0};
		/* What a NIC brought may need a flush, which only the device API's wait makes. */
		bool by_nic = signal == MOE_ARRIVED && !buffer->peers[peer].heap;
		uint64_t number = moe_number_of(buffer->state, which), due = number;

		if (signal == MOE_RELEASED)
			due = number > MOE_HALVES ? number - MOE_HALVES : 0;
		if (number &&
		    (outcome.status || by_nic || (number % MOE_HALVES ? odd : even) < due))
			outcome = moe_wait(buffer->state, &signals[number % MOE_HALVES], due, peer,
					   number);
		epd_fence_acquire(EPD_SCOPE_SYSTEM);
		roll->absent[peer] = outcome.status;
		if (signal == MOE_ARRIVED && buffer->shrink && number)
			roll->absent[peer] =
				!moe_agree_on(&buffer->peers[peer], number, !outcome.status);
		if (wait_ns && outcome.waited_ns && epd_block() == 0)
			wait_ns[peer] += (int64_t)outcome.waited_ns;
		if (peer == 0)
			roll->number = number;
		if (peer == 0 && !number)
			moe_fault(buffer->state, EPD_ERR_INVALID, EPD_FAULT_MOE_ORDER,
				  moe_rank(buffer), 0, 0, 0);
	}
	epd_block_sync();
	return roll->number;
}

/* Step 2, by one thread for one peer that is not absent. */
EPD_DEVICE void moe_announce_to(const struct moe_buffer *buffer, uint32_t peer,
				const struct moe_header *header)
{
	struct moe_mailbox *ours = &buffer->mailboxes[moe_rank(buffer)];
	struct moe_header *to = &ours->incoming[moe_parity()];
	char *heap = buffer->peers[peer].heap;

	if (heap) {
		*moe_theirs(buffer, to, heap) = *header;
	} else {
		struct moe_header *staged = &buffer->mailboxes[peer].outgoing[moe_parity()];

		*staged = *header;
		moe_put(buffer->state, to, staged, sizeof(*staged), peer);
	}
	moe_signal(buffer, &ours->signals[MOE_ARRIVED][moe_parity()], moe_number(), peer, true);
}

/* Blocks may differ on who is absent. A peer that any of them left out is lost by now. */
EPD_DEVICE void moe_announce(const struct moe_buffer *buffer, struct moe_terms terms)
{
	struct moe_header header = {terms, 0, 0, MOE_NO_LANDING};

	MOE_FOR_EACH(peer, moe_world(buffer))
	if (!moe_lost(buffer, peer))
		moe_announce_to(buffer, peer, &header);
}

/* Ends a send, in its last block. */
EPD_DEVICE void moe_leave_pending(const struct moe_buffer *buffer)
{
	if (epd_thread() == 0)
		buffer->state->calls = buffer->state->pending[moe_parity()] = moe_number();
}

EPD_DEVICE const struct moe_header *moe_header_from(const struct moe_buffer *buffer, uint32_t peer)
{
	return &buffer->mailboxes[peer].incoming[moe_parity()];
}

/* The rest of step 3. A peer that differs is absent after the caller's next sync. */
EPD_DEVICE void moe_compare_terms(const struct moe_buffer *buffer, struct moe_terms ours)
{
	MOE_FOR_EACH_APART(peer, moe_world(buffer))
	{
		uint32_t differs = MOE_NONE, our_value = 0, their_value = 0;

		if (moe_absent(peer))
			continue;
		struct moe_header theirs = *moe_header_from(buffer, peer);

		EPD_UNROLL
		for (uint32_t term = MOE_TERMS; term--;) {
			if (theirs.terms.of[term] != ours.of[term]) {
				differs = term;
				our_value = ours.of[term];
				their_value = theirs.terms.of[term];
			}
		}
		if (differs == MOE_NONE && ours.of[MOE_TERM_KIND] != MOE_REFUSED)
			continue;
		moe_roll_get()->absent[peer] = true;
		if (differs != MOE_NONE)
			moe_fault(buffer->state, EPD_ERR_MISMATCH, EPD_FAULT_MOE_TERM, peer,
				  differs, our_value, their_value);
	}
}

EPD_DEVICE void moe_release_to(const struct moe_buffer *buffer, uint32_t peer, uint64_t number)
{
	struct moe_mailbox *ours = &buffer->mailboxes[moe_rank(buffer)];

	moe_signal(buffer, &ours->signals[MOE_RELEASED][number % MOE_HALVES], number, peer, false);
}

/* Step 4, in the last block. */
EPD_DEVICE void moe_release(const struct moe_buffer *buffer)
{
	MOE_FOR_EACH(peer, moe_world(buffer))
	moe_release_to(buffer, peer, moe_number());
	if (epd_thread() == MOE_THREADS - 1)
		buffer->state->pending[moe_parity()] = 0;
}

/* Step 4 of a call that was never left pending. */
EPD_DEVICE void moe_finish(const struct moe_buffer *buffer)
{
	moe_release(buffer);
	if (epd_thread() == 0)
		buffer->state->calls = moe_number();
}

#endif
