/*
 * The leader's watch, in a job where one block polls for all: it waits for each peer, passes on
 * what remote ranks have sent to this node, and publishes each result in device memory.
 *
 * In a dispatch by node, source S sends its rows for our node only to its forwarder F here, which
 * we call S's holder. Its control message and DATA_READY still go to each member M:
 *
 *   S --- rows, control, DATA_READY ---> F --- relayed ---> M, which reads the rows in F's heap
 *   S --------- control, DATA_READY ----------------------> M
 *
 * M does not poll F's heap itself, since a NIC's writes are sure to be visible only to the GPU that
 * they went to. F's acquire and release extend that to M.
 *
 * F passes rows on only in a call with no ticket, as a receive must not depend on another rank's
 * receive. Its own DATA_READY says whether it does. If it does not, S sends the same rows again to
 * each member, and sets `relayed` itself.
 *
 * The first pass waits only for DATA_READY, and so for sends. The second waits for what other ranks
 * do in or right after their first. So the waits have no cycle.
 */
#ifndef EPD_MOE_LL_LEADER_H
#define EPD_MOE_LL_LEADER_H

#include "kernels/moe/ll/post.h"

/*
 * For so long a wave looks at all its peers in turn, and reports each as it comes. Then it starts a
 * full wait for each, in which a lane holds up its siblings, but which has a timeout and
 * keepalives.
 */
constexpr uint64_t MOE_QUICK_WAIT_NS = 500000;

struct moe_watch {
	int64_t *wait_ns;
	struct moe_lists lists;
	uint32_t params_hash;
	bool is_dispatch;
	bool by_node;
	bool mapped_only; /* the other peers are left for later */
};

EPD_DEVICE uint32_t moe_arrival_of(uint32_t peer)
{
	return ((const volatile uint8_t *)moe_ll_block_get()->arrivals)[peer];
}

/* Tells the block's other waves. This thread has acquired what the peer sent. */
EPD_DEVICE void moe_set_arrival(uint32_t peer, uint32_t arrival)
{
	epd_order_work_before_block_flag();
	((volatile uint8_t *)moe_ll_block_get()->arrivals)[peer] = (uint8_t)arrival;
}

/* By a whole wave, between rounds of polling. Returns how long it has waited, alike in all lanes.
 */
EPD_DEVICE uint64_t moe_pause_watch(uint64_t *began_ns)
{
	uint64_t now;

	epd_pause();
	now = epd_lanes_shuffle(epd_wave_lanes(), epd_clock_ns(), 0);
	*began_ns = *began_ns ? *began_ns : now;
	return now - *began_ns;
}

/* Tells the members that a source's rows are here, or with which status it was lost. */
EPD_DEVICE void moe_relay(const struct moe_state *state, uint32_t source, uint32_t arrival)
{
	const struct moe_buffer *buffer = &state->buffer;
	uint64_t value = moe_signal_value(
		moe_number(), arrival == MOE_SETTLED ? (uint16_t)-moe_lost(buffer, source) : 0);

	epd_order_data_before_flag();
	MOE_FOR_FROM (member, 0, state->nodes.size, 1) {
		char *heap = moe_heap(buffer,
				      epd_global(state->nodes.order)[state->nodes.first + member]);

		if (heap)
			epd_word_store(
				moe_theirs(buffer,
					   &moe_mailbox_of(buffer, source)->relayed[moe_parity()],
					   heap),
				value, EPD_SCOPE_SYSTEM);
	}
}

/* For a source whose rows went to another member. Returns its arrival, which may not be settled. */
EPD_DEVICE uint32_t moe_try_relayed(struct moe_state *state, uint32_t source, uint32_t arrival,
				    bool may_wait, int64_t *wait_ns)
{
	const struct moe_buffer *buffer = &state->buffer;
	const uint64_t *signal = &moe_mailbox_of(buffer, source)->relayed[moe_parity()];
	uint32_t holder = epd_global(buffer->peers)[source].holder, held = moe_arrival_of(holder),
		 found;
	int status;

	/* A holder that is absent has failed this call already. */
	if (!(held & MOE_PRESENT))
		return held ? (uint32_t)MOE_SETTLED : arrival;
	found = moe_try_signal(state, signal, held & MOE_BY_NODE ? holder : source, moe_number(),
			       may_wait, held & MOE_BY_NODE ? NULL : wait_ns);
	if (!(found & MOE_PRESENT))
		return found ? found : arrival;
	status = -(int)(uint16_t)epd_word_load(signal, EPD_SCOPE_SYSTEM);
	if (!status)
		return arrival | MOE_SETTLED | (held & MOE_BY_NODE ? MOE_RELAYED : 0);
	moe_lose(state, source, status, EPD_MASK_NONE);
	moe_fail_for(state, source, EPD_FAULT_MOE_LOST, moe_number(), 0);
	return MOE_SETTLED;
}

/* Takes one peer as far as it goes. Returns whether this pass has more to do for it. */
EPD_DEVICE bool moe_lead_peer(struct moe_state *state, struct moe_watch watch, uint32_t peer,
			      bool is_second_pass, uint64_t waited_ns)
{
	const struct moe_buffer *buffer = &state->buffer;
	bool may_wait = waited_ns > MOE_QUICK_WAIT_NS, is_remote = !moe_heap(buffer, peer);
	uint32_t arrival = moe_arrival_of(peer), holder = epd_global(buffer->peers)[peer].holder;

	if ((arrival & MOE_SETTLED) || (watch.mapped_only && is_remote))
		return false;
	if (!arrival) {
		arrival = moe_try_data_ready(state, peer, moe_number(), watch.params_hash, may_wait,
					     watch.wait_ns);
		if (!arrival)
			return true;
		if (watch.is_dispatch && is_remote && holder != moe_rank(buffer) &&
		    (arrival & MOE_BY_NODE))
			arrival &= ~MOE_SETTLED;
		if (watch.is_dispatch && watch.by_node && is_remote && holder == moe_rank(buffer))
			moe_relay(state, peer, arrival);
	}
	if (!(arrival & MOE_SETTLED))
		arrival = moe_try_relayed(state, peer, arrival, may_wait && is_second_pass,
					  watch.wait_ns);
	if (arrival & MOE_SETTLED) {
		moe_publish_poll_result(buffer, MOE_DATA_READY, peer, moe_number(), arrival);
		if (watch.wait_ns && waited_ns)
			watch.wait_ns[peer] += (int64_t)waited_ns;
	}
	moe_set_arrival(peer, arrival);
	return is_second_pass && !(arrival & MOE_SETTLED);
}

/* By a whole wave, which has seen our own DATA_READY, and so the lists. */
EPD_DEVICE void moe_resend(struct moe_state *state, struct moe_lists lists)
{
	const struct moe_buffer *buffer = &state->buffer;

	MOE_FOR_FROM (first, 0, moe_world(buffer), MOE_WAVE) {
		uint32_t peer = first + moe_lane();
		bool is_due = peer < moe_world(buffer) && !moe_heap(buffer, peer);
		uint32_t forwarder = is_due ? epd_global(buffer->peers)[peer].forwarder : 0;

		is_due = is_due && peer != forwarder && (moe_arrival_of(peer) & MOE_PRESENT) &&
			 (moe_arrival_of(forwarder) & (MOE_PRESENT | MOE_BY_NODE)) == MOE_PRESENT;
		if (moe_wave_any(is_due))
			moe_post_parts(state, {lists, MOE_TOKENS_LIST, 0, MOE_READY_BY_NODE, 1},
				       is_due ? MOE_POST_RESEND : MOE_POST_NOTHING, peer);
	}
}

/* By the leader's first wave. */
EPD_DEVICE_COLD void moe_lead(struct moe_state *state, struct moe_watch watch)
{
	uint64_t began_ns = 0, waited_ns = 0;

	state = epd_global(state);
	MOE_FOR_FROM (pass, 0, watch.is_dispatch ? 2 : 1, 1) {
		for (;;) {
			bool is_pending = false;

			MOE_FOR_LANES (peer, moe_world(&state->buffer))
				is_pending |= moe_lead_peer(state, watch, peer, pass, waited_ns);
			moe_wave_sync();
			if (!moe_wave_any(is_pending))
				break;
			waited_ns = moe_pause_watch(&began_ns);
		}
		if (!pass && watch.is_dispatch && watch.by_node &&
		    (moe_arrival_of(moe_rank(&state->buffer)) & MOE_PRESENT))
			moe_resend(state, watch.lists);
	}
}

#endif
