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

/* Returns the peer's arrival, 0 if it has not come, or MOE_NONE if it needs the slow path. */
EPD_DEVICE uint32_t moe_watch_peer(const struct moe_ll *ll, uint32_t peer)
{
	const struct moe_buffer *buffer = &ll->buffer;
	uint64_t number = moe_number();
	uint64_t word = epd_word_load(
		ll->has_leader
			? &buffer->peers[peer].poll_results[MOE_DATA_READY]
			: &moe_mailbox_of(buffer, peer)->signals[moe_parity()][MOE_DATA_READY],
		EPD_SCOPE_SYSTEM);

	if (ll->has_leader)
		return word / MOE_ARRIVALS == number ? (uint32_t)(word % MOE_ARRIVALS) : 0;
	if (moe_lost(buffer, peer))
		return MOE_NONE;
	if (moe_is_plain_ready(word, number, ll->params_hash))
		return MOE_SETTLED | MOE_PRESENT;
	return word >= moe_signal_value(number, 0) ? MOE_NONE : 0;
}

/* By the first wave of any block but a leader. Returns whether all that it watches are settled. */
EPD_DEVICE bool moe_watch_quickly(const struct moe_ll *ll, bool mapped_only, uint64_t *waited_ns)
{
	uint64_t began_ns = 0;

	EPD_ROLLED
	for (;;) {
		bool is_pending = false, is_unusual = false;

		MOE_FOR_LANES (peer, moe_world(&ll->buffer)) {
			if (moe_arrival_of(peer) || (mapped_only && !moe_heap(&ll->buffer, peer)))
				continue;
			uint32_t arrival = moe_watch_peer(ll, peer);

			is_unusual |= arrival == MOE_NONE;
			is_pending |= arrival == MOE_NONE || !arrival;
			if (arrival == MOE_NONE || !arrival)
				continue;
			epd_order_flag_before_data();
			moe_set_arrival(peer, arrival);
			if (ll->wait_ns && *waited_ns && moe_ticket() == 0)
				epd_global(ll->wait_ns)[peer] += (int64_t)*waited_ns;
		}
		moe_wave_sync();
		if (!moe_wave_any(is_pending))
			return true;
		if (moe_wave_any(is_unusual) || *waited_ns > MOE_QUICK_WAIT_NS)
			return false;
		*waited_ns = moe_pause_watch(&began_ns);
	}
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

	if (!leads && __builtin_expect(moe_watch_quickly(ll, mapped_only, &waited_ns), 1))
		return;
	if (ll->has_leader && !leads) {
		moe_follow_slowly(ll->buffer.state, mapped_only);
		return;
	}
	/* With no leader, each block does for itself what a leader would. */
	if (moe_lane() == 0)
		*moe_watch_get() = {ll->buffer.state,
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
 * By the leader's first wave, after its watch. The hashes have kept out nearly every peer that
 * differs. This finds the rest, and records what differs.
 */
EPD_DEVICE void moe_compare_headers(const struct moe_ll *ll, uint32_t routing_id)
{
	struct moe_params params = ll->params;

	params.of[MOE_PARAM_ROUTING_ID] = routing_id;
	MOE_FOR_LANES (peer, moe_world(&ll->buffer))
		moe_params_differ(&ll->buffer, &params, peer,
				  moe_status_of(moe_arrival_of(peer), false));
}

#endif
