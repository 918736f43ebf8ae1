/*
 * Step 3 of the handshake. A block's first wave watches all peers, and reports each in shared
 * memory as it comes. The other waves wait there only for the peers whose rows they need.
 *
 * Every block polls the peers' signals itself, unless the call has a leader (leader.h). The others
 * then poll what that publishes.
 */
#ifndef EPD_MOE_LL_WATCH_H
#define EPD_MOE_LL_WATCH_H

#include "kernels/moe/ll/leader.h"

/* By any lane but the first wave's, whose own wait has a timeout. Returns moe_arrival bits. */
EPD_DEVICE uint32_t moe_await(uint32_t peer)
{
	uint32_t arrival;

	EPD_ROLLED
	while (!((arrival = moe_arrival_of(peer)) & MOE_SETTLED))
		epd_pause();
	epd_order_block_flag_before_work();
	return arrival;
}

/* A GPU reads its clock and sleeps only once in so many rounds, since either delays the next look.
 */
constexpr uint32_t MOE_ROUNDS_PER_PAUSE = MOE_WAVE == 1 || MOE_WAVES <= 2 ? 1 : 16;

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

/* What a quick look returns, beside moe_arrival bits, for a peer that needs the slow path. */
constexpr uint32_t MOE_UNUSUAL = MOE_ARRIVALS;

/*
 * By a block's first wave. look(peer) returns the peer's arrival, and has then acquired; or 0.
 * Returns false if the slow path has to go on, because a peer is MOE_UNUSUAL or takes long.
 */
template <typename Look>
EPD_DEVICE bool moe_watch_quickly(const struct moe_ll *ll, bool mapped_only, uint64_t *waited_ns,
				  Look look)
{
	int64_t *wait_ns = moe_ticket() == 0 ? epd_global(ll->wait_ns) : NULL;
	uint64_t began_ns = 0;

	EPD_ROLLED
	for (uint32_t round = 0;; round++) {
		bool is_pending = false, is_unusual = false;

		MOE_FOR_LANES (peer, moe_world(&ll->buffer)) {
			if (moe_arrival_of(peer) || (mapped_only && !moe_heap(&ll->buffer, peer)))
				continue;
			uint32_t arrival = look(peer);

			if (!(arrival & MOE_SETTLED)) {
				is_pending = true;
				is_unusual |= arrival == MOE_UNUSUAL;
				continue;
			}
			moe_set_arrival(peer, arrival);
			if (wait_ns && *waited_ns)
				wait_ns[peer] += (int64_t)*waited_ns;
		}
		moe_wave_sync();
		if (!moe_wave_any(is_pending))
			return true;
		if (moe_wave_any(is_unusual))
			return false;
		if (!wait_ns && round % MOE_ROUNDS_PER_PAUSE != MOE_ROUNDS_PER_PAUSE - 1)
			continue;
		if (*waited_ns > MOE_QUICK_WAIT_NS)
			return false;
		*waited_ns = moe_pause_watch(&began_ns);
	}
}

/* The quick look of any block but a leader: at the leader's result, or else at DATA_READY. */
EPD_DEVICE bool moe_follow_quickly(const struct moe_ll *ll, bool mapped_only, uint64_t *waited_ns)
{
	const struct moe_buffer *buffer = &ll->buffer;
	uint64_t number = moe_number();
	/* Peer 0's word, how far apart the peers' are, and the least value that this call gives it.
	 */
	const char *words =
		(const char *)(ll->has_leader
				       ? &buffer->peers->poll_results[MOE_DATA_READY]
				       : &buffer->mailboxes
						  ->signals[number % MOE_HALVES][MOE_DATA_READY]);
	uint32_t stride = ll->has_leader ? sizeof(struct moe_peer) : sizeof(struct moe_mailbox);
	uint64_t least = ll->has_leader ? number * MOE_ARRIVALS : moe_signal_value(number, 0);

	return moe_watch_quickly(ll, mapped_only, waited_ns, [&](uint32_t peer) -> uint32_t {
		uint64_t word = epd_word_load((const uint64_t *)(words + (size_t)(peer * stride)),
					      EPD_SCOPE_SYSTEM);

		if (ll->has_leader ? word - least >= MOE_ARRIVALS
				   : !moe_is_plain_ready(word, number, ll->params_hash))
			return !ll->has_leader && word >= least ? MOE_UNUSUAL : 0;
		epd_order_flag_before_data();
		return ll->has_leader ? (uint32_t)(word - least) : MOE_SETTLED | MOE_PRESENT;
	});
}

/*
 * The leader's quick look, which publishes what it finds. It has only the kernel's arguments to
 * read, where moe_lead() takes several loads in series. A dispatch by node is left to that.
 */
EPD_DEVICE bool moe_lead_quickly(const struct moe_ll *ll, bool is_dispatch, bool mapped_only,
				 uint64_t *waited_ns)
{
	const struct moe_buffer *buffer = &ll->buffer;
	uint64_t number = moe_number(), least = moe_signal_value(number, 0);
	uint64_t flags = MOE_READY_SECOND_QP | (is_dispatch ? 0 : MOE_READY_BY_NODE);

	if (buffer->flushes_signals || (is_dispatch && ll->by_node))
		return false;
	return moe_watch_quickly(ll, mapped_only, waited_ns, [&](uint32_t peer) -> uint32_t {
		const struct moe_mailbox *mailbox = moe_mailbox_of(buffer, peer);
		uint64_t ready = epd_word_load(
			&mailbox->signals[number % MOE_HALVES][MOE_DATA_READY], EPD_SCOPE_SYSTEM);
		uint64_t second =
			epd_word_load(&mailbox->second_qp[number % MOE_HALVES], EPD_SCOPE_SYSTEM);
		uint32_t arrival =
			MOE_SETTLED | MOE_PRESENT | (ready & MOE_READY_BY_NODE ? MOE_BY_NODE : 0);

		if (moe_lost(buffer, peer))
			return MOE_UNUSUAL;
		if (!moe_is_plain_ready(ready & ~flags, number, ll->params_hash))
			return ready >= least ? MOE_UNUSUAL : 0;
		if ((ready & MOE_READY_SECOND_QP) && second < least)
			return 0;
		epd_order_flag_before_data();
		moe_publish_poll_result(buffer, MOE_DATA_READY, peer, number, arrival);
		return arrival;
	});
}

/* By the first wave of a block that follows a leader, when that takes long. */
EPD_DEVICE_COLD void moe_follow_slowly(struct moe_state *state, bool mapped_only)
{
	MOE_FOR_LANES (peer, moe_world(&state->buffer))
		if (!moe_arrival_of(peer) && (!mapped_only || moe_heap(&state->buffer, peer)))
			moe_set_arrival(peer, moe_wait_poll_result(state, MOE_DATA_READY, peer,
								   moe_number()));
	moe_wave_sync();
}

/* By a block's first wave. Returns when all peers, or all that are mapped, are settled. */
EPD_DEVICE void moe_watch_peers(const struct moe_ll *ll, bool is_dispatch, bool mapped_only)
{
	bool leads = ll->has_leader && moe_ticket() == 0;
	uint64_t waited_ns = 0;

	/* A lost peer fails the call even if its DATA_READY is there, which only the slow path
	 * sees. */
	if (!leads && (ll->has_leader || !moe_ll_block_get()->has_lost) &&
	    __builtin_expect(moe_follow_quickly(ll, mapped_only, &waited_ns), 1))
		return;
	if (leads && moe_lead_quickly(ll, is_dispatch, mapped_only, &waited_ns))
		return;
	if (ll->has_leader && !leads) {
		moe_follow_slowly(ll->buffer.state, mapped_only);
		return;
	}
	/* With no leader, each block does for itself what a leader would. */
	if (moe_lane() == 0)
		*moe_watch_get() = {ll->buffer,
				    moe_ticket() == 0 ? ll->wait_ns : NULL,
				    moe_lists_of(ll),
				    waited_ns,
				    0,
				    ll->params_hash,
				    is_dispatch,
				    ll->by_node != 0,
				    mapped_only,
				    leads};
	moe_wave_sync();
	moe_lead();
}

/*
 * By a whole wave, before the watch, where the block needs nothing from this rank's other blocks.
 * It spares the wait for our own DATA_READY, and so for a fence at system scope.
 */
EPD_DEVICE void moe_skip_own_signal(const struct moe_ll *ll)
{
	if (moe_lane() == 0)
		((volatile uint8_t *)moe_ll_block_get()->arrivals)[moe_rank(&ll->buffer)] =
			MOE_SETTLED | MOE_PRESENT;
	moe_wave_sync();
}

/*
 * By the leader's first wave, after its watch. The hashes have kept out nearly every peer that
 * differs. This finds the rest, and records what differs. With `headers_only` it passes over a peer
 * whose header matches, whatever its DATA_READY says.
 */
EPD_DEVICE void moe_compare_headers(const struct moe_ll *ll, uint32_t routing_id,
				    bool headers_only = false)
{
	struct moe_params params = ll->params;

	params.of[MOE_PARAM_ROUTING_ID] = routing_id;
	MOE_FOR_LANES (peer, moe_world(&ll->buffer))
		if (peer != moe_rank(&ll->buffer))
			moe_params_differ(&ll->buffer, &params, peer,
					  headers_only && (moe_arrival_of(peer) & MOE_OTHER_CALL)
						  ? MOE_BEHIND_QUEUE
						  : moe_status_of(moe_arrival_of(peer), false));
}

#endif
