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

/* Returns the peer's arrival, or 0 if it has not come. */
EPD_DEVICE uint32_t moe_watch_peer(const struct moe_ll *ll, uint32_t peer, uint64_t waited_ns)
{
	const struct moe_buffer *buffer = &ll->buffer;
	int64_t *wait_ns = moe_ticket() == 0 ? ll->wait_ns : NULL;
	uint64_t number = moe_number();
	uint64_t word = epd_word_load(
		ll->has_leader
			? &buffer->peers[peer].poll_results[MOE_DATA_READY]
			: &moe_mailbox_of(buffer, peer)->signals[moe_parity()][MOE_DATA_READY],
		EPD_SCOPE_SYSTEM);
	bool is_lost = !ll->has_leader && moe_lost(buffer, peer);
	uint32_t arrival = 0;

	if (ll->has_leader && word / MOE_ARRIVALS == number)
		arrival = (uint32_t)(word % MOE_ARRIVALS);
	if (!ll->has_leader && !is_lost && moe_is_plain_ready(word, number, ll->params_hash))
		arrival = MOE_SETTLED | MOE_PRESENT;
	if (arrival)
		epd_order_flag_before_data();
	else if (ll->has_leader && waited_ns > MOE_QUICK_WAIT_NS)
		arrival = moe_wait_poll_result(buffer->state, MOE_DATA_READY, peer, number);
	else if (!ll->has_leader &&
		 (is_lost || word >= moe_signal_value(number, 0) || waited_ns > MOE_QUICK_WAIT_NS))
		arrival = moe_poll_slowly(buffer->state, MOE_DATA_READY, peer, number,
					  ll->params_hash, wait_ns);
	if (arrival && wait_ns && waited_ns)
		wait_ns[peer] += (int64_t)waited_ns;
	return arrival;
}

/* By a block's first wave. Returns when all peers, or all that are mapped, are settled. */
EPD_DEVICE void moe_watch_peers(const struct moe_ll *ll, bool is_dispatch, bool mapped_only)
{
	uint64_t began_ns = 0, waited_ns = 0;

	if (ll->has_leader && moe_ticket() == 0) {
		moe_lead(ll->buffer.state, {ll->wait_ns, moe_lists_of(ll), ll->params_hash,
					    is_dispatch, ll->by_node != 0, mapped_only});
		return;
	}
	EPD_ROLLED
	for (;;) {
		bool is_pending = false;

		MOE_FOR_LANES (peer, moe_world(&ll->buffer)) {
			if (moe_arrival_of(peer) || (mapped_only && !moe_heap(&ll->buffer, peer)))
				continue;
			uint32_t arrival = moe_watch_peer(ll, peer, waited_ns);

			if (arrival)
				moe_set_arrival(peer, arrival);
			is_pending |= !arrival;
		}
		moe_wave_sync();
		if (!moe_wave_any(is_pending))
			break;
		waited_ns = moe_pause_watch(&began_ns);
	}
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
