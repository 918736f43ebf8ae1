/*
 * How a low-latency kernel begins and ends. docs/moe-internals.md has the protocol. One launch
 * sends, receives, or does both:
 *
 *   open     every block takes a ticket, its place in the order of starting, and learns the call's
 * number send     blocks work on the send's items. The one that finishes last signals and posts
 * (post.h) receive  a block's first wave watches the peers (watch.h), and its other waves move rows
 *   close
 *
 * A block that waits for a peer keeps its SM, so no item may be left to a block that has not
 * started. Items go to tickets in the order of starting, and a block that has done its own steals
 * from the other end until none is left. The receive is shared by ticket too, but never stolen:
 * other blocks and ranks wait only for that of ticket 0, the leader, which is sure to be running.
 *
 * One atomic on moe_state's `launch` gives the ticket and says which copy of the progress to read.
 * The last block to start writes the other copy, so no block has to be the last to end.
 *
 * A half has room for the worst case, so no counts are exchanged first:
 *
 *   dispatch  | segment of rank 0 | ... | segment of rank R - 1 | lists |
 *               a segment: M token slots of | row | scales | token, choices, weights |
 *   combine   | M * K slots | outbox | table | lists |
 *               a slot: | weights | row |.  With shrink, each rank returns to a segment of its own
 *
 * These kernels take as long as one wave needs to run through the code, at several cycles an
 * instruction. So they avoid division, sync seldom, and start loads early.
 */
#ifndef EPD_MOE_LL_CALL_H
#define EPD_MOE_LL_CALL_H

#include "kernels/moe/common/experts.h"
#include "kernels/moe/common/handshake.h"
#include "kernels/moe/common/rows.h"
#include "libclient/moe/ll_abi.h"

constexpr uint64_t MOE_LAUNCH_FIELD = (1 << MOE_LAUNCH_FIELD_BITS) - 1;

struct moe_ll_block {
	uint64_t launch;		     /* the word, as this block's ticket found it */
	uint32_t items;			     /* of the send */
	uint32_t item;			     /* to work on next, or MOE_NONE */
	bool is_last;			     /* it has finished the send's last item */
	bool refuses;			     /* the send is incomplete, so peers must not take it */
	bool has_lost;			     /* some peer was lost when the block started */
	uint8_t arrivals[EPD_MOE_MAX_RANKS]; /* moe_arrival bits of each peer's DATA_READY */
};
MOE_SHARED(moe_ll_block)

EPD_DEVICE uint32_t moe_topk(const struct moe_ll *ll)
{
	return ll->params.of[MOE_PARAM_TOPK];
}

EPD_DEVICE uint32_t moe_cap(const struct moe_ll *ll)
{
	return ll->params.of[MOE_PARAM_TOKEN_CAP];
}

EPD_DEVICE uint32_t moe_ticket(void)
{
	return epd_uniform((uint32_t)(moe_ll_block_get()->launch & MOE_LAUNCH_FIELD));
}

/* The order in which blocks get the receive's work: from the last ticket, which has least to send.
 */
EPD_DEVICE uint32_t moe_receiver(void)
{
	return epd_blocks_x() - 1 - moe_ticket();
}

EPD_DEVICE uint64_t moe_launches(uint64_t launch)
{
	return launch >> 2 * MOE_LAUNCH_FIELD_BITS;
}

EPD_DEVICE uint32_t moe_stolen(uint64_t launch)
{
	return (uint32_t)(launch >> MOE_LAUNCH_FIELD_BITS & MOE_LAUNCH_FIELD);
}

EPD_DEVICE struct moe_launch_counts *moe_launch_counts_of(const struct moe_ll *ll)
{
	return &epd_global(ll->buffer.state)->counts[moe_launches(moe_ll_block_get()->launch) % 2];
}

/*
 * The offset of the segment that `source` writes in `owner`'s half. With shrink it is the same in
 * both modes. Without, it is the same on all owners, so one list of puts suits any of them.
 */
EPD_DEVICE uint64_t moe_segment_offset(const struct moe_ll *ll, uint32_t source, uint32_t owner)
{
	return (ll->buffer.shrink ? moe_segment_of(&ll->buffer, source, owner) : source) *
	       ll->segment_bytes;
}

/* Translates an address in our heap to that of a mapped peer. */
EPD_DEVICE char *moe_mapped(const struct moe_ll *ll, const char *ours, uint32_t peer)
{
	return (char *)moe_theirs(&ll->buffer, ours, moe_heap(&ll->buffer, peer));
}

/* By the last block to start: writes what the next launch is to find. */
EPD_DEVICE void moe_prepare_next_launch(const struct moe_ll *ll, struct moe_progress progress,
					uint64_t launch)
{
	struct moe_state *state = epd_global(ll->buffer.state);
	uint64_t number = moe_number(), pending = ll->phases == MOE_SENDS ? number : 0,
		 next = moe_launches(launch) + 1;

	if (number) {
		progress = {ll->phases & MOE_SENDS ? number : progress.calls,
			    {number % MOE_HALVES ? progress.pending[0] : pending,
			     number % MOE_HALVES ? pending : progress.pending[1]},
			    moe_call_state_get()->overlaps};
	}
	state->progress[next % 2] = progress;
	state->counts[next % 2] = {};
	epd_word_store(&state->launch, next << 2 * MOE_LAUNCH_FIELD_BITS, EPD_SCOPE_DEVICE);
}

/* What one thread of each block fetches first. */
struct moe_start {
	struct moe_progress even;
	struct moe_progress odd;
	uint64_t launch;
};

EPD_DEVICE struct moe_start moe_take_ticket(const struct moe_ll *ll)
{
	struct moe_state *state = epd_global(ll->buffer.state);

	return {state->progress[0], state->progress[1],
		epd_word_add(&state->launch, 1, EPD_SCOPE_DEVICE)};
}

/* By the thread that has taken the ticket. */
EPD_DEVICE void moe_note_start(const struct moe_ll *ll, struct moe_start start, uint32_t items)
{
	struct moe_ll_block *block = moe_ll_block_get();
	uint64_t launch = start.launch;
	struct moe_progress progress = moe_progress_at(start.even, start.odd, launch);
	uint32_t ticket = (uint32_t)(launch & MOE_LAUNCH_FIELD);

	moe_note_call(&ll->buffer, progress, moe_number_of(progress, ll->which));
	block->launch = launch;
	block->items = items;
	block->item = ticket + moe_stolen(launch) < items ? ticket : MOE_NONE;
	block->is_last = block->refuses = block->has_lost = false;
	if (ticket == epd_blocks_x() - 1)
		moe_prepare_next_launch(ll, progress, launch);
}

/*
 * By one thread for one peer: the first look for BUFFER_FREE if the block has an item, and for
 * DATA_READY. One acquire serves both. Returns whether BUFFER_FREE has to be waited for.
 */
EPD_DEVICE bool moe_judge_look(const struct moe_ll *ll, uint32_t peer, struct moe_look look)
{
	const struct moe_buffer *buffer = &ll->buffer;
	bool sends = moe_ll_block_get()->item != MOE_NONE;
	bool is_free = sends && moe_look_shows(buffer, look, MOE_BUFFER_FREE, moe_number(), 0);
	bool is_ready = (ll->phases & MOE_RECEIVES) && !ll->has_leader &&
			moe_look_shows(buffer, look, MOE_DATA_READY, moe_number(), ll->params_hash);

	if (is_free || is_ready)
		epd_order_flag_before_data();
	if (look.lost)
		moe_ll_block_get()->has_lost = true;
	if (peer < MOE_HEAPS_KEPT)
		moe_heaps_get()->of[peer] = look.heap;
	moe_call_state_get()->peers[peer] =
		moe_status_of(sends && !is_free ? 0 : MOE_PRESENT, look.heap);
	moe_ll_block_get()->arrivals[peer] = is_ready ? MOE_SETTLED | MOE_PRESENT : 0;
	return sends && !is_free;
}

/*
 * By a whole block: step 1 of the handshake for the peers that are still MOE_MISSING. A wait takes
 * nearly all registers, so slow paths start outside the kernels' loops, and keep their own counters
 * in memory.
 */
EPD_DEVICE_COLD void moe_wait_all_free(struct moe_state *state)
{
	struct moe_state *volatile kept = state;

	for (volatile uint32_t peer = epd_thread_x(); peer < moe_world(&epd_global(kept)->buffer);
	     peer = peer + MOE_THREADS) {
		if (!moe_absent(peer))
			continue;
		uint32_t arrival = moe_poll_slowly(kept, MOE_BUFFER_FREE, peer, moe_number(), 0);
		const struct moe_buffer *buffer = &epd_global(kept)->buffer;

		moe_call_state_get()->peers[peer] = moe_status_of(arrival, moe_heap(buffer, peer));
		/* As in moe_must_not_write. */
		if (!(arrival & MOE_PRESENT) && !buffer->shrink)
			moe_ll_block_get()->refuses = true;
	}
}

/* By one thread: fetches what posting will read, each load of which would wait for the last. */
EPD_DEVICE void moe_prefetch_queues(const struct moe_buffer *buffer)
{
	epd_prefetch(buffer->view.queues, moe_world(buffer) * (uint32_t)sizeof(struct epd_queue));
	epd_prefetch(&buffer->state->buffer,
		     offsetof(struct moe_state, spare_locks) - offsetof(struct moe_state, buffer));
	epd_prefetch(buffer->peers, moe_world(buffer) * (uint32_t)sizeof(struct moe_peer));
}

/*
 * Syncs the block, and returns false if the call is out of order. meanwhile() is for work that
 * needs no ticket. It runs during the first round trip to memory, and in the last thread returns
 * the send's items.
 */
template <typename Work> EPD_DEVICE bool moe_ll_open(const struct moe_ll *ll, Work meanwhile)
{
	const struct moe_buffer *buffer = &ll->buffer;
	struct moe_look look = {};
	struct moe_start start = {};
	bool must_wait = false;

	if (epd_thread_x() == MOE_THREADS - 1)
		start = moe_take_ticket(ll);
	if (epd_thread_x() < moe_world(buffer))
		look = moe_look_at(buffer, epd_thread_x(), MOE_BUFFER_FREE);
	if (buffer->has_queues && epd_block_x() == 0 && epd_thread_x() == MOE_THREADS / 4)
		moe_prefetch_queues(buffer);
	uint32_t items = meanwhile();

	if (epd_thread_x() == MOE_THREADS - 1)
		moe_note_start(ll, start, items);
	epd_block_sync();
	if (__builtin_expect(!moe_number(), 0)) {
		if (moe_ticket() == 0 && epd_thread_x() == 0)
			moe_fault(buffer->state, EPD_ERR_INVALID, EPD_FAULT_MOE_ORDER,
				  moe_rank(buffer), 0, 0, 0);
		return false;
	}
	MOE_FOR_EACH (peer, moe_world(buffer))
		must_wait |= moe_judge_look(
			ll, peer,
			peer < MOE_THREADS ? look : moe_look_at(buffer, peer, MOE_BUFFER_FREE));
	if (__builtin_expect(epd_block_any(must_wait), 0)) {
		moe_wait_all_free(buffer->state);
		epd_block_sync();
	}
	return true;
}

/* By one thread, which has just read `launch`. Returns an item that no block has, or MOE_NONE. */
EPD_DEVICE uint32_t moe_steal_item(const struct moe_ll *ll, uint64_t launch)
{
	uint32_t items = moe_ll_block_get()->items;

	while (moe_launches(launch) == moe_launches(moe_ll_block_get()->launch) &&
	       (launch & MOE_LAUNCH_FIELD) + moe_stolen(launch) < items) {
		uint64_t found = epd_word_cas(&ll->buffer.state->launch, launch,
					      launch + MOE_LAUNCH_FIELD + 1, EPD_SCOPE_DEVICE);

		if (found == launch)
			return items - 1 - moe_stolen(launch);
		launch = found;
	}
	return MOE_NONE;
}

/* By one thread, after a sync: counts the block's item as done, and finds its next. */
EPD_DEVICE void moe_end_item(const struct moe_ll *ll)
{
	constexpr uint64_t ONE_REFUSAL = 1ULL << 32;
	struct moe_ll_block *block = moe_ll_block_get();
	uint64_t launch = epd_word_load(&ll->buffer.state->launch, EPD_SCOPE_DEVICE);
	uint64_t done = moe_count_done(&moe_launch_counts_of(ll)->items_done,
				       block->refuses ? 1 + ONE_REFUSAL : 1, block->items);

	block->is_last = (uint32_t)done == block->items;
	block->refuses = done >= ONE_REFUSAL;
	block->item = moe_steal_item(ll, launch);
}

/* Calls work(item) for each item that the block gets. Returns whether it finished the last of all.
 */
template <typename Work> EPD_DEVICE bool moe_send_items(const struct moe_ll *ll, Work work)
{
	const struct moe_ll_block *block = moe_ll_block_get();

	EPD_ROLLED
	while (block->item != MOE_NONE) {
		if (!block->refuses)
			work(epd_uniform(block->item));
		epd_block_sync();
		if (block->items == 1)
			return true;
		if (epd_thread_x() == 0)
			moe_end_item(ll);
		epd_block_sync();
	}
	return block->is_last;
}

/* Step 4 of the handshake, if no later DATA_READY can stand for it. Called by every block. */
EPD_DEVICE void moe_ll_close(const struct moe_ll *ll)
{
	if (!(ll->phases & MOE_RECEIVES) || !moe_call_state_get()->overlaps ||
	    !moe_is_last_of(&moe_launch_counts_of(ll)->blocks_done, epd_blocks_x()))
		return;
	MOE_FOR_EACH (peer, moe_world(&ll->buffer))
		moe_signal_buffer_free(&ll->buffer, peer, moe_number());
}

#endif
