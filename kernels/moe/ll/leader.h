/*
 * The leader's watch, in a job where one block polls for all: it waits for each peer, passes on
 * what remote ranks have sent to this node, and publishes each result in device memory.
 *
 * In a dispatch by node, source S sends its rows for our node only to its forwarder F here, which
 * we call S's holder. Its control message and DATA_READY still go to each member M, in a buffer
 * that relays by way of F (common/relay.h):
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

/*
 * In shared memory, since the waits leave no registers for it. It has a copy of the buffer, as each
 * acquire would drop moe_state's from the cache.
 */
struct moe_watch {
	struct moe_buffer buffer;
	int64_t *wait_ns;
	struct moe_lists lists;
	uint64_t waited_ns;
	uint64_t began_ns;
	uint32_t params_hash;
	bool is_dispatch;
	bool by_node;
	bool mapped_only; /* the other peers are left for later */
	bool publishes;
};
MOE_SHARED(moe_watch)

EPD_DEVICE const struct moe_buffer *moe_watched(void)
{
	return &moe_watch_get()->buffer;
}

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

/* Tells the members that a source's rows are here, or with which status it was lost. */
EPD_DEVICE void moe_relay(const struct moe_buffer *buffer, uint32_t source, uint32_t arrival)
{
	struct moe_nodes nodes = epd_global(buffer->state)->nodes;
	uint64_t value = moe_signal_value(
		moe_number(), arrival == MOE_SETTLED ? (uint16_t)-moe_lost(buffer, source) : 0);

	epd_order_data_before_flag();
	MOE_FOR_FROM (member, 0, nodes.size, 1) {
		char *heap = moe_heap(buffer, epd_global(nodes.order)[nodes.first + member]);

		if (heap)
			epd_word_store(
				moe_theirs(buffer,
					   &moe_mailbox_of(buffer, source)->relayed[moe_parity()],
					   heap),
				value, EPD_SCOPE_SYSTEM);
	}
}

/* Who is to set `relayed` for a source whose rows went to another member. */
EPD_DEVICE uint32_t moe_relayer_of(uint32_t source)
{
	uint32_t holder = epd_global(moe_watched()->peers)[source].holder;

	return moe_arrival_of(holder) & MOE_BY_NODE ? holder : source;
}

/* For such a source. Returns its arrival, which is not settled if its rows have not come. */
EPD_DEVICE uint32_t moe_try_relayed(uint32_t source, bool may_wait)
{
	uint32_t held = moe_arrival_of(epd_global(moe_watched()->peers)[source].holder);
	struct moe_found found;

	/* A holder that is absent has failed this call already. */
	if (!(held & MOE_PRESENT))
		return held ? (uint32_t)MOE_SETTLED : moe_arrival_of(source);
	found = moe_try_signal(moe_watched(),
			       &moe_mailbox_of(moe_watched(), source)->relayed[moe_parity()],
			       moe_relayer_of(source), moe_number(), may_wait,
			       held & MOE_BY_NODE ? NULL : moe_watch_get()->wait_ns);
	if (!(found.arrival & MOE_PRESENT))
		return found.arrival ? found.arrival : moe_arrival_of(source);
	if (!(uint16_t)found.value)
		return moe_arrival_of(source) | MOE_SETTLED |
		       (moe_relayer_of(source) != source ? MOE_RELAYED : 0);
	moe_adopt_loss(moe_watched()->state, source, found.value);
	return MOE_SETTLED;
}

EPD_DEVICE bool moe_may_wait(void)
{
	return moe_watch_get()->waited_ns > MOE_QUICK_WAIT_NS;
}

/* Looks for a peer's DATA_READY, and passes on what we hold. Returns its arrival, or 0. */
EPD_DEVICE uint32_t moe_try_source(uint32_t peer)
{
	const struct moe_watch *watch = moe_watch_get();
	uint32_t arrival = moe_try_data_ready(moe_watched(), peer, moe_number(), watch->params_hash,
					      moe_may_wait(), watch->wait_ns);
	const struct moe_buffer *buffer = moe_watched();

	if (!arrival || !watch->is_dispatch || moe_heap(buffer, peer))
		return arrival;
	if (epd_global(buffer->peers)[peer].holder != moe_rank(buffer))
		return arrival & MOE_BY_NODE ? arrival & ~MOE_SETTLED : arrival;
	if (watch->by_node)
		moe_relay(moe_watched(), peer, arrival);
	return arrival;
}

/* Takes one peer as far as it goes. Returns whether this pass has more to do for it. */
EPD_DEVICE bool moe_lead_peer(uint32_t peer, bool is_second_pass)
{
	const struct moe_watch *watch = moe_watch_get();
	uint32_t arrival = moe_arrival_of(peer);

	if ((arrival & MOE_SETTLED) || (watch->mapped_only && !moe_heap(moe_watched(), peer)))
		return false;
	if (!arrival && !(arrival = moe_try_source(peer)))
		return true;
	if (!(arrival & MOE_SETTLED)) {
		moe_set_arrival(peer, arrival);
		arrival = moe_try_relayed(peer, moe_may_wait() && is_second_pass);
	}
	if (!(arrival & MOE_SETTLED))
		return is_second_pass;
	moe_set_arrival(peer, arrival);
	if (watch->publishes)
		moe_publish_poll_result(moe_watched(), MOE_DATA_READY, peer, moe_number(), arrival);
	if (watch->wait_ns && watch->waited_ns)
		epd_global(watch->wait_ns)[peer] += (int64_t)watch->waited_ns;
	return false;
}

/* By a whole wave, which has seen our own DATA_READY, and so the lists. */
EPD_DEVICE void moe_resend(void)
{
	MOE_FOR_FROM (first, 0, moe_world(moe_watched()), MOE_WAVE) {
		const struct moe_buffer *buffer = moe_watched();
		uint32_t peer = first + moe_lane();
		bool is_due = peer < moe_world(buffer) && !moe_heap(buffer, peer);
		uint32_t forwarder = is_due ? epd_global(buffer->peers)[peer].forwarder : 0;

		is_due = is_due && peer != forwarder && (moe_arrival_of(peer) & MOE_PRESENT) &&
			 (moe_arrival_of(forwarder) & (MOE_PRESENT | MOE_BY_NODE)) == MOE_PRESENT;
		if (moe_wave_any(is_due))
			moe_post_parts(
				moe_watched()->state,
				{moe_watch_get()->lists, MOE_TOKENS_LIST, 0, MOE_READY_BY_NODE, 1},
				is_due ? MOE_POST_RESEND : MOE_POST_NOTHING, peer);
	}
}

EPD_DEVICE void moe_pause_leader(void)
{
	struct moe_watch *watch = moe_watch_get();
	uint64_t now;

	epd_pause();
	if (moe_lane() == 0) {
		now = epd_clock_ns();
		watch->began_ns = watch->began_ns ? watch->began_ns : now - watch->waited_ns;
		watch->waited_ns = now - watch->began_ns;
	}
	moe_wave_sync();
}

/* By a block's first wave, which has filled in moe_watch. */
EPD_DEVICE_COLD void moe_lead(void)
{
	const struct moe_watch *watch = moe_watch_get();

	MOE_FOR_FROM (pass, 0, watch->is_dispatch ? 2 : 1, 1) {
		for (;;) {
			bool is_pending = false;

			MOE_FOR_LANES (peer, moe_world(moe_watched()))
				is_pending |= moe_lead_peer(peer, pass);
			moe_wave_sync();
			if (!moe_wave_any(is_pending))
				break;
			moe_pause_leader();
		}
		if (!pass && watch->is_dispatch && watch->by_node &&
		    (moe_arrival_of(moe_rank(moe_watched())) & MOE_PRESENT))
			moe_resend();
	}
}

#endif
