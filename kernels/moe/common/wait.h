/*
 * MoE's policy for the wait of <epd/device/peer_wait.h>, and what happens when that times out.
 *
 * The wait runs in intervals of at most half a second. Between intervals the thread sends all peers
 * a keepalive, which says that this rank is itself waiting, and checks whether the peer has given
 * this rank up. A peer times out once its keepalive has stood still for a whole timeout. So when A
 * waits for B and B waits for a dead C, A does not blame B. A peer whose keepalive still rises
 * times out after MOE_MAX_TIMEOUTS timeouts, so that a cycle of waits ends too.
 *
 * To give a peer up is to mark it lost after a failed wait. After a timeout the peer is told, by an
 * odd value in `give_ups` of its mailbox.
 */
#ifndef EPD_MOE_COMMON_WAIT_H
#define EPD_MOE_COMMON_WAIT_H

#include <epd/device/peer_wait.h>

#include "kernels/moe/common/peer.h"

constexpr uint64_t MOE_MAX_INTERVAL_NS = 500000000;
/* The longest wait, in timeouts, for a peer whose keepalive still rises. */
constexpr uint32_t MOE_MAX_TIMEOUTS = 3;

EPD_DEVICE uint64_t moe_max_intervals(const struct moe_state *state)
{
	return MOE_MAX_TIMEOUTS * state->timeout_intervals;
}

/* What a wait keeps between intervals. It is declared volatile, as its base must be. */
struct moe_wait_state {
	struct epd_peer_wait base;
	struct moe_state *state;
	uint64_t call;
	int64_t *wait_ns; /* by peer, or NULL */

	uint32_t intervals;
	uint32_t silent_intervals; /* in a row, in which the peer's keepalive stood still */
	uint64_t keepalive;	   /* the peer's, as last read */
	uint32_t next_peer;	   /* the loop counter of moe_send_keepalives */
};

EPD_DEVICE struct moe_wait_state moe_wait_begin(struct moe_state *state, const uint64_t *signal,
						uint64_t value, uint32_t peer, uint64_t call,
						int64_t *wait_ns)
{
	const struct epd_view *view = &state->interval_view;

	return {epd_peer_wait_begin(view, signal, value, peer, view->timeout_ns,
				    EPD_WAIT_MOE_SIGNAL),
		state,
		call,
		wait_ns,
		0,
		0,
		0,
		0};
}

/*
 * Tells all peers that this rank is waiting, so that they blame the rank that it waits for. At most
 * one thread does so in each quarter of the timeout.
 */
EPD_DEVICE void moe_send_keepalives(volatile struct moe_wait_state *wait)
{
	struct moe_state *state = wait->state;
	uint64_t now = epd_clock_ns(),
		 due = epd_word_load(&state->next_keepalive_ns, EPD_SCOPE_DEVICE);
	uint64_t next = now + state->buffer.view.timeout_ns / 4;

	if (now < due ||
	    epd_word_cas(&state->next_keepalive_ns, due, next, EPD_SCOPE_DEVICE) != due)
		return;
	for (wait->next_peer = 0; wait->next_peer < moe_world(&wait->state->buffer);
	     wait->next_peer = wait->next_peer + 1) {
		const struct moe_buffer *buffer = &wait->state->buffer;

		if (wait->next_peer != moe_rank(buffer))
			moe_signal(
				buffer, &buffer->mailboxes[moe_rank(buffer)].keepalive,
				epd_word_load(&buffer->state->next_keepalive_ns, EPD_SCOPE_DEVICE),
				wait->next_peer, false);
	}
}

EPD_DEVICE bool moe_is_given_up_by(const struct moe_buffer *buffer, uint32_t peer)
{
	uint64_t give_ups = epd_word_load(&buffer->mailboxes[peer].give_ups, EPD_SCOPE_SYSTEM);

	return give_ups % 2 && give_ups > buffer->peers[peer].give_ups_answered;
}

/* After an interval in which the signal has not come: returns whether to wait for another. */
EPD_DEVICE bool moe_may_wait_on(volatile struct moe_wait_state *wait)
{
	const struct moe_buffer *buffer = &wait->state->buffer;
	uint32_t peer = wait->base.peer;
	uint64_t keepalive = epd_word_load(&buffer->mailboxes[peer].keepalive, EPD_SCOPE_SYSTEM);

	wait->silent_intervals = keepalive == wait->keepalive ? wait->silent_intervals + 1 : 0;
	wait->keepalive = keepalive;
	wait->intervals = wait->intervals + 1;
	/* A wait on ourselves is for another block, which may wait for every rank in turn. */
	if (peer == moe_rank(buffer))
		return wait->intervals < moe_max_intervals(wait->state) * moe_world(buffer);
	return wait->silent_intervals < wait->state->timeout_intervals &&
	       wait->intervals < moe_max_intervals(wait->state) && !moe_lost(buffer, peer) &&
	       !moe_is_given_up_by(buffer, peer);
}

/*
 * Tells a late peer that it is given up, so that it neither waits for this rank nor blames it.
 * Returns false if our own daemon has not sent the message, in which case the peer may not be late
 * at all.
 */
EPD_DEVICE bool moe_tell_given_up(const volatile struct moe_wait_state *wait)
{
	const struct moe_buffer *buffer = &wait->state->buffer;

	moe_signal(buffer, &buffer->mailboxes[moe_rank(buffer)].give_ups,
		   epd_word_or(&buffer->peers[wait->base.peer].give_ups_sent, 1, EPD_SCOPE_DEVICE) |
			   1,
		   wait->base.peer, false);
	return epd_peer_flush(wait->state->buffer.shrink ? &wait->state->unrecorded
							 : &wait->state->interval_view,
			      wait->base.peer) != EPD_ERR_TIMEOUT ||
	       wait->state->interval_view.queues[wait->base.peer].path == EPD_PATH_DIRECT;
}

/*
 * After a wait has failed with `status`: marks the peer lost, and fails the call unless it is
 * masked.
 */
EPD_DEVICE_COLD void moe_give_up(const volatile struct moe_wait_state *wait, int status)
{
	const struct moe_buffer *buffer = &wait->state->buffer;

	epd_word_store(&buffer->mailboxes[wait->base.peer].missed, wait->call, EPD_SCOPE_SYSTEM);
	if (moe_is_given_up_by(buffer, wait->base.peer) && status != EPD_ERR_INTERRUPTED) {
		moe_lose(wait->state, wait->base.peer, EPD_ERR_TIMEOUT, EPD_MASK_GIVEN_UP);
	} else if (status != EPD_ERR_TIMEOUT || moe_lost(buffer, wait->base.peer)) {
		moe_lose(wait->state, wait->base.peer, status,
			 moe_mask_cause(buffer, wait->base.peer, status));
	} else {
		bool is_late =
			moe_tell_given_up(wait) &&
			!moe_has_own_loss(&wait->state->buffer, wait->base.peer, EPD_ERR_TIMEOUT);

		moe_lose(wait->state, wait->base.peer, EPD_ERR_TIMEOUT,
			 is_late ? EPD_MASK_LATE : EPD_MASK_NONE);
	}
	moe_fail_for(wait->state, wait->base.peer, EPD_FAULT_MOE_LOST, wait->call,
		     wait->base.waited_ns);
}

/* The check between intervals. It gives the peer up unless it returns EPD_PENDING. */
EPD_DEVICE int moe_check_wait(volatile struct moe_wait_state *wait, int status)
{
	if (status == EPD_ERR_TIMEOUT && moe_may_wait_on(wait)) {
		moe_send_keepalives(wait);
		return EPD_PENDING;
	}
	moe_give_up(wait, status);
	return status;
}

/* Returns whether the signal has come. A peer that is lost and not masked fails the call. */
EPD_DEVICE bool moe_wait(volatile struct moe_wait_state *wait)
{
	int status = moe_lost(&wait->state->buffer, wait->base.peer);

	if (status) {
		moe_give_up(wait, status);
		return false;
	}
	wait->keepalive = epd_word_load(&wait->state->buffer.mailboxes[wait->base.peer].keepalive,
					EPD_SCOPE_SYSTEM);
	do {
		status = epd_peer_wait_resume(&wait->base);
		if (status)
			status = moe_check_wait(wait, status);
	} while (epd_peer_wait_goes_on(&wait->base, status));
	if (wait->wait_ns && wait->base.waited_ns)
		wait->wait_ns[wait->base.peer] += (int64_t)wait->base.waited_ns;
	return !status;
}

/*
 * A whole wait, as a function of its own. With `is_pair`, the word after `signal` counts too. An
 * indirect peer's signals come from its holder, so the wait is for that (relay.h).
 */
EPD_DEVICE_COLD bool moe_wait_for(struct moe_state *state, const uint64_t *signal, uint64_t value,
				  uint32_t peer, uint64_t call, int64_t *wait_ns, bool is_pair)
{
	const struct moe_peer *about = &state->buffer.peers[peer];
	volatile struct moe_wait_state wait = moe_wait_begin(
		state, signal, value,
		about->is_indirect && !moe_lost(&state->buffer, peer) ? about->holder : peer, call,
		wait_ns);

	wait.base.is_pair = is_pair;
	return moe_wait(&wait);
}

#endif
