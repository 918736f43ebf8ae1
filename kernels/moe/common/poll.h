/*
 * Each block reads the call's number, then waits for one signal from every peer: BUFFER_FREE before
 * a send, DATA_READY before a receive. Each thread polls its own peers. The outcome stays in shared
 * memory as the block's moe_call_state, which the rest of the kernel reads.
 *
 * Normally every block polls for itself. With `single_poller`, the first wave to claim a peer polls
 * for the whole grid and publishes the result in device memory, where the others wait for it.
 * Low latency waits for DATA_READY in its own way (ll/watch.h).
 */
#ifndef EPD_MOE_COMMON_POLL_H
#define EPD_MOE_COMMON_POLL_H

#include "kernels/moe/common/wait.h"

/* How a peer takes part in this call. With the last two it is absent: the call leaves it out. */
enum moe_peer_status : uint8_t {
	MOE_MAPPED,	  /* reached by loads and stores */
	MOE_BEHIND_QUEUE, /* reached by puts */
	MOE_DIFFERS,	  /* it has sent DATA_READY, but with other parameters */
	MOE_MISSING,	  /* it is lost or masked */
};

/* What a wait for a peer has found. 0 means nothing yet. */
enum moe_arrival {
	MOE_SETTLED = 1, /* the wait is over. With no other bit, the peer is missing */
	MOE_PRESENT = 2,
	MOE_OTHER_CALL = 4,
	MOE_BY_NODE = 8,  /* as its DATA_READY says */
	MOE_RELAYED = 16, /* its rows lie in its holder's heap */
	MOE_ARRIVALS = 32,
};

/* What a block knows of the call that it works on. */
struct moe_call_state {
	uint64_t number;   /* 0 if the call cannot be made */
	char *half;	   /* of our own buffer, that this call uses */
	uint32_t releases; /* MOE_READY_RELEASES if this rank has received the call before, or 0 */
	bool overlaps;	   /* this call or an earlier one has been in flight with another */
	enum moe_peer_status peers[EPD_MOE_MAX_RANKS];
};
MOE_SHARED(moe_call_state)

EPD_DEVICE uint64_t moe_number(void)
{
	return moe_call_state_get()->number;
}

EPD_DEVICE uint32_t moe_parity(void)
{
	return (uint32_t)(moe_number() % MOE_HALVES);
}

/* Identifies the handle or plan that this call makes, among those of all calls and buffers. */
EPD_DEVICE uint32_t moe_routing_id(const struct moe_buffer *buffer)
{
	return buffer->id + (uint32_t)moe_number();
}

EPD_DEVICE bool moe_absent(uint32_t peer)
{
	return moe_call_state_get()->peers[peer] >= MOE_DIFFERS;
}

EPD_DEVICE char *moe_own_half(void)
{
	return epd_global(moe_call_state_get()->half);
}

/* The index of the segment that `source` writes in `owner`'s half. The owner's own is the last. */
EPD_DEVICE uint32_t moe_segment_of(const struct moe_buffer *buffer, uint32_t source, uint32_t owner)
{
	return source - owner - 1 + (source > owner ? 0 : moe_world(buffer));
}

/* The copy that is in use, for any kernel but those of low latency, which switch the copies. */
EPD_DEVICE struct moe_progress *moe_progress_in(struct moe_state *state)
{
	state = epd_global(state);
	return &state->progress[state->launch >> 2 * MOE_LAUNCH_FIELD_BITS & 1];
}

/* Returns one of two copies. Both are loaded first, so that no load waits for the choice. */
EPD_DEVICE struct moe_progress moe_progress_at(struct moe_progress even, struct moe_progress odd,
					       uint64_t launch)
{
	return launch >> 2 * MOE_LAUNCH_FIELD_BITS & 1 ? odd : even;
}

/*
 * Only a kernel's last block, in low latency the last to start, changes what the call's number
 * depends on. So all blocks find the same number without a grid-wide sync.
 */
EPD_DEVICE struct moe_progress moe_progress_of(const struct moe_state *state)
{
	state = epd_global(state);
	return moe_progress_at(state->progress[0], state->progress[1], state->launch);
}

/*
 * Returns the number of the call that `which` (a moe_which) means, or 0 if there is none: a send
 * finds its half still pending, or a receive finds nothing pending.
 */
EPD_DEVICE uint64_t moe_number_of(struct moe_progress progress, uint32_t which)
{
	uint64_t next = progress.calls + 1, even = progress.pending[0], odd = progress.pending[1];

	if (which == MOE_NEXT)
		return (next % MOE_HALVES ? odd : even) ? 0 : next;
	if (!even || !odd)
		return even | odd;
	return (even < odd) == (which == MOE_OLDER) ? even : odd;
}

/* By one thread: fills in the block's call state, but for the peers. */
EPD_DEVICE void moe_note_call(const struct moe_buffer *buffer, struct moe_progress progress,
			      uint64_t number)
{
	struct moe_call_state *call = moe_call_state_get();
	uint64_t other = number % MOE_HALVES ? progress.pending[0] : progress.pending[1];

	call->number = number;
	call->half = buffer->halves + (number % MOE_HALVES ? buffer->half_bytes : 0);
	call->releases = other && other < number ? 0 : MOE_READY_RELEASES;
	call->overlaps = progress.has_overlapped | other;
}

/*
 * By the lanes of a wave that have a peer each. Returns whether this wave is the first to claim
 * those peers in this call, and so must poll them.
 */
EPD_DEVICE bool moe_claim_polling(const struct moe_buffer *buffer, enum moe_signal kind,
				  uint32_t peer, uint64_t number)
{
	uint64_t *claimed = &buffer->peers[peer].claimed[kind][number % MOE_HALVES];
	uint64_t lanes = epd_low_bits(moe_min(moe_world(buffer) - (peer - moe_lane()), MOE_WAVE));

	return epd_lanes_ballot(
		lanes, moe_lane() == 0 && epd_word_max(claimed, number, EPD_SCOPE_DEVICE) < number);
}

/*
 * Waits for the result of the wave that has claimed the peer. That wave is running and its own wait
 * has a timeout, so the limit here is only a last resort.
 */
EPD_DEVICE_COLD uint32_t moe_wait_poll_result(struct moe_state *state, enum moe_signal kind,
					      uint32_t peer, uint64_t number)
{
	const struct moe_buffer *buffer = &state->buffer;
	uint64_t interval_began_ns = epd_clock_ns(), intervals = 0, result;

	while ((result = epd_word_load(&buffer->peers[peer].poll_results[kind], EPD_SCOPE_DEVICE)) /
		       MOE_ARRIVALS !=
	       number) {
		/* Counts intervals, so that a suspension of any length costs at most one. */
		if (epd_clock_ns() - interval_began_ns > state->interval_view.timeout_ns) {
			interval_began_ns = epd_clock_ns();
			intervals += epd_host_is_running(&buffer->view, interval_began_ns);
		}
		if (intervals > 2 * moe_max_intervals(state) * moe_world(buffer)) {
			moe_fault(buffer->state, EPD_ERR_TIMEOUT, EPD_FAULT_MOE_LOST, peer, 0,
				  number, 0);
			return MOE_SETTLED;
		}
		epd_pause();
	}
	epd_order_flag_before_data();
	return (uint32_t)(result % MOE_ARRIVALS);
}

/* Gives a wait's result to the blocks that wait for it in moe_wait_poll_result. */
EPD_DEVICE void moe_publish_poll_result(const struct moe_buffer *buffer, enum moe_signal kind,
					uint32_t peer, uint64_t number, uint32_t arrival)
{
	epd_order_work_before_sharing();
	epd_word_store(&buffer->peers[peer].poll_results[kind], number * MOE_ARRIVALS + arrival,
		       EPD_SCOPE_DEVICE);
}

EPD_DEVICE uint64_t moe_signal_value(uint64_t number, uint32_t low_bits)
{
	return number << MOE_STEP_BITS | low_bits;
}

/*
 * The value that releases call `number`, which may be 0 for none. A BUFFER_FREE has just this. It
 * is spelled as the next call's least DATA_READY that implies the release, so either word will do.
 */
EPD_DEVICE uint64_t moe_release_value(uint64_t number)
{
	return number ? moe_signal_value(number + 1, MOE_READY_RELEASES) : 0;
}

/* The call whose half call `number` takes over, or 0. */
EPD_DEVICE uint64_t moe_predecessor(uint64_t number)
{
	return number > MOE_HALVES ? number - MOE_HALVES : 0;
}

/* By one thread. Returns whether the peer has released call `number`, or else is lost. */
EPD_DEVICE bool moe_wait_release(struct moe_state *state, uint32_t peer, uint64_t number,
				 uint64_t call)
{
	return moe_wait_for(
		state, moe_mailbox_of(&state->buffer, peer)->signals[(number + 1) % MOE_HALVES],
		moe_release_value(number), peer, call, NULL, true);
}

struct moe_found {
	uint32_t arrival; /* moe_arrival bits */
	uint64_t value;	  /* of the signal, with MOE_PRESENT */
};

/* Looks for a signal of call `number` that `peer` sets, and with `may_wait` waits for it. */
EPD_DEVICE struct moe_found moe_try_signal(const struct moe_buffer *buffer, const uint64_t *signal,
					   uint32_t peer, uint64_t number, bool may_wait,
					   int64_t *wait_ns)
{
	uint64_t value = epd_word_load(signal, EPD_SCOPE_SYSTEM);
	bool is_there = value >= moe_signal_value(number, 0), is_lost = moe_lost(buffer, peer);

	if (!is_there && !is_lost && !may_wait)
		return {0, 0};
	if (is_there && !is_lost && (!buffer->flushes_signals || moe_peer_heap(buffer, peer))) {
		epd_order_flag_before_data();
		return {MOE_SETTLED | MOE_PRESENT, value};
	}
	if (!moe_wait_for(buffer->state, signal, moe_signal_value(number, 0), peer, number, wait_ns,
			  false))
		return {MOE_SETTLED, 0};
	return {MOE_SETTLED | MOE_PRESENT, epd_word_load(signal, EPD_SCOPE_SYSTEM)};
}

/* The holder of `source` has lost it, with the status that the low bits of `value` give. */
EPD_DEVICE_COLD void moe_adopt_loss(struct moe_state *state, uint32_t source, uint64_t value)
{
	int status = -(int)(uint16_t)value;

	moe_lose(state, source, status, EPD_MASK_NONE);
	moe_fail_for(state, source, EPD_FAULT_MOE_LOST, value >> MOE_STEP_BITS,
		     status == EPD_ERR_TIMEOUT ? state->buffer.view.timeout_ns : 0);
}

/*
 * As moe_try_signal, for a peer's DATA_READY, but returns only moe_arrival bits. Every kind of call
 * also awaits the signal on a second QP, or rows of a peer that makes another call could land in a
 * later one.
 */
EPD_DEVICE uint32_t moe_try_data_ready(const struct moe_buffer *buffer, uint32_t peer,
				       uint64_t number, uint32_t params_hash, bool may_wait,
				       int64_t *wait_ns)
{
	constexpr uint64_t FLAGS = MOE_READY_BY_NODE | MOE_READY_SECOND_QP | MOE_READY_RELEASES;
	const struct moe_mailbox *mailbox = moe_mailbox_of(buffer, peer);
	struct moe_found ready =
		moe_try_signal(buffer, &mailbox->signals[number % MOE_HALVES][MOE_DATA_READY], peer,
			       number, may_wait, wait_ns);

	if (ready.value & MOE_READY_LOST) {
		moe_adopt_loss(buffer->state, peer, ready.value);
		return MOE_SETTLED;
	}
	if (ready.value & MOE_READY_SECOND_QP)
		ready.arrival = moe_try_signal(buffer, &mailbox->second_qp[number % MOE_HALVES],
					       peer, number, may_wait, wait_ns)
					.arrival;
	if (!(ready.arrival & MOE_PRESENT))
		return ready.arrival;
	if ((ready.value & ~FLAGS) != moe_signal_value(number, params_hash))
		return MOE_SETTLED | MOE_OTHER_CALL;
	return ready.arrival | (ready.value & MOE_READY_BY_NODE ? MOE_BY_NODE : 0);
}

/* The slow path: every case but a signal that is there already with the expected value. */
EPD_DEVICE_COLD uint32_t moe_poll_slowly(struct moe_state *state, enum moe_signal kind,
					 uint32_t peer, uint64_t number, uint32_t params_hash)
{
	const struct moe_buffer *buffer = &state->buffer;
	uint32_t arrival;

	if (!number) {
		moe_fault(state, EPD_ERR_INVALID, EPD_FAULT_MOE_ORDER, moe_rank(buffer), 0, 0, 0);
		return MOE_SETTLED;
	}
	if (buffer->single_poller[kind] && !moe_claim_polling(buffer, kind, peer, number))
		return moe_wait_poll_result(state, kind, peer, number);
	if (kind == MOE_DATA_READY)
		arrival = moe_try_data_ready(&epd_global(state)->buffer, peer, number, params_hash,
					     true, NULL);
	else
		arrival = MOE_SETTLED |
			  (moe_wait_release(state, peer, moe_predecessor(number), number)
				   ? MOE_PRESENT
				   : 0);
	if (buffer->single_poller[kind])
		moe_publish_poll_result(buffer, kind, peer, number, arrival);
	return arrival;
}

EPD_DEVICE enum moe_peer_status moe_status_of(uint32_t arrival, bool is_mapped)
{
	if (arrival & MOE_PRESENT)
		return is_mapped ? MOE_MAPPED : MOE_BEHIND_QUEUE;
	return arrival & MOE_OTHER_CALL ? MOE_DIFFERS : MOE_MISSING;
}

/*
 * The first peers' heap pointers are copied to shared memory during the wait for BUFFER_FREE. That
 * saves a load from global memory later.
 */
constexpr uint32_t MOE_HEAPS_KEPT = 256;
struct moe_heaps {
	char *of[MOE_HEAPS_KEPT];
};
MOE_SHARED(moe_heaps)

EPD_DEVICE char *moe_heap(const struct moe_buffer *buffer, uint32_t peer)
{
	return peer < MOE_HEAPS_KEPT ? moe_heaps_get()->of[peer] : moe_peer_heap(buffer, peer);
}

/* A first look at a peer. It has both halves' signals, so no load waits for the call's number. */
struct moe_look {
	uint64_t ready[MOE_HALVES];
	uint64_t free[MOE_HALVES];
	char *heap;
	int lost;
};

/* Loads the signals of `kind`, and DATA_READY's in any case, except with a single poller for
 * `kind`. */
EPD_DEVICE struct moe_look moe_look_at(const struct moe_buffer *buffer, uint32_t peer,
				       enum moe_signal kind)
{
	const struct moe_mailbox *mailbox = moe_mailbox_of(buffer, peer);
	struct moe_look look = {{}, {}, moe_peer_heap(buffer, peer), moe_lost(buffer, peer)};

	if (buffer->single_poller[kind])
		return look;
	EPD_UNROLL
	for (uint32_t half = 0; half < MOE_HALVES; half++) {
		look.ready[half] =
			epd_word_load(&mailbox->signals[half][MOE_DATA_READY], EPD_SCOPE_SYSTEM);
		if (kind == MOE_BUFFER_FREE)
			look.free[half] = epd_word_load(&mailbox->signals[half][MOE_BUFFER_FREE],
							EPD_SCOPE_SYSTEM);
	}
	return look;
}

/* Whether a DATA_READY is that of our own call, with nothing more to wait for. */
EPD_DEVICE bool moe_is_plain_ready(uint64_t value, uint64_t number, uint32_t params_hash)
{
	return (value & ~(uint64_t)MOE_READY_RELEASES) == moe_signal_value(number, params_hash);
}

/* Whether the look has shown all that a wait for `kind` would. An acquire must follow. */
EPD_DEVICE bool moe_look_shows(const struct moe_buffer *buffer, struct moe_look look,
			       enum moe_signal kind, uint64_t number, uint32_t params_hash)
{
	bool is_odd = number % MOE_HALVES;
	uint64_t released = moe_release_value(moe_predecessor(number));

	if (look.lost || !number || buffer->single_poller[kind])
		return false;
	if (kind == MOE_DATA_READY)
		return moe_is_plain_ready(is_odd ? look.ready[1] : look.ready[0], number,
					  params_hash);
	return (is_odd ? look.ready[0] : look.ready[1]) >= released ||
	       (is_odd ? look.free[0] : look.free[1]) >= released;
}

/*
 * By one thread for one peer. Every way to a signal acquires once, since each acquire empties a
 * cache. The thread of peer 0 also fills in the block's call state.
 */
template <enum moe_signal KIND>
EPD_DEVICE enum moe_peer_status moe_poll_peer(const struct moe_buffer *buffer, uint32_t peer,
					      uint32_t params_hash)
{
	struct moe_look look = moe_look_at(buffer, peer, KIND);
	struct moe_progress progress = moe_progress_of(buffer->state);
	uint64_t number = moe_number_of(progress, MOE_NEXT);
	uint32_t arrival = MOE_PRESENT;

	if (peer == 0)
		moe_note_call(buffer, progress, number);
	if (KIND == MOE_BUFFER_FREE && peer < MOE_HEAPS_KEPT)
		moe_heaps_get()->of[peer] = look.heap;
	if (__builtin_expect(moe_look_shows(buffer, look, KIND, number, params_hash), 1))
		epd_order_flag_before_data();
	else
		arrival = moe_poll_slowly(buffer->state, KIND, peer, number, params_hash);
	return moe_status_of(arrival, look.heap);
}

/*
 * Waits for every peer's signal, and syncs the block. Returns false if the call is out of order,
 * and the kernel must return.
 */
template <enum moe_signal KIND>
EPD_DEVICE bool moe_poll_peers(const struct moe_buffer *buffer, uint32_t params_hash)
{
	MOE_FOR_EACH (peer, moe_world(buffer))
		moe_call_state_get()->peers[peer] = moe_poll_peer<KIND>(buffer, peer, params_hash);
	epd_block_sync();
	return moe_number();
}

#endif
