/* The kernel of low-latency dispatch. call.h has its outline. */
#ifndef EPD_MOE_LL_DISPATCH_H
#define EPD_MOE_LL_DISPATCH_H

#include "kernels/moe/ll/dispatch_receive.h"

/*
 * By the leader's first wave, after its watch. A peer's DATA_READY shows that it has finished all
 * calls but the one before this. Nearly always it releases that one too, and nothing is waited for.
 */
EPD_DEVICE void moe_acquire_rows(const struct moe_buffer *buffer)
{
	MOE_FOR_LANES (peer, moe_call_state_get()->releases ? moe_world(buffer) : 0)
		if ((moe_arrival_of(peer) & MOE_PRESENT) &&
		    !(epd_word_load(
			      &moe_mailbox_of(buffer, peer)->signals[moe_parity()][MOE_DATA_READY],
			      EPD_SCOPE_SYSTEM) &
		      MOE_READY_RELEASES))
			moe_wait_release(buffer->state, peer, moe_number() - 1, moe_number());
}

EPD_DEVICE void moe_dispatch_receive(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	/* The first work slice has our own first token, which a lone sender need not wait for. */
	uint32_t worker = moe_worker(moe_ticket() ? moe_receiver() + 1 : 0, epd_blocks_x());

	if (moe_wave() == 0) {
		moe_watch_peers(ll, true, false);
		if (moe_ticket() == 0)
			moe_compare_headers(ll, 0);
		moe_report_counts(args);
		if (args->acquires && moe_ticket() == 0)
			moe_acquire_rows(&ll->buffer);
	}
	if (worker != MOE_NONE)
		moe_receive_tokens(args, worker);
}

MOE_KERNEL(moe_ll_dispatch, struct moe_ll_dispatch_args)
{
	const struct moe_ll *ll = &args.ll;
	int64_t first_index = -1;
	auto prepare = [&] {
		first_index = moe_first_index(&args);
		if (epd_thread_x() == MOE_THREADS / 2)
			moe_dispatching_get()->has_starts = false;
		/* The last wave has the ticket to take. */
		if (ll->items && (MOE_WAVES == 1 || moe_wave() < MOE_WORKERS)) {
			moe_prefetch_inputs(&args);
			moe_clear_keys(&args);
		}
		return ll->items;
	};

	if (!moe_ll_open(ll, prepare))
		return;
	if (moe_send_items(ll,
			   [&](uint32_t item) { moe_dispatch_item(&args, item, first_index); })) {
		moe_signal_mapped(ll);
		if (ll->buffer.has_queues)
			moe_post_lists(ll, MOE_TOKENS_LIST, moe_counts_bytes(ll->local_experts),
				       moe_ready_bits(ll, ll->by_node));
		if ((ll->phases & MOE_RECEIVES) && !ll->has_leader && !moe_ll_block_get()->refuses)
			moe_skip_own_signal(ll);
	}
	if (__builtin_expect(ll->buffer.relays, 0) && moe_ticket() == 0)
		moe_relay_bundles(&ll->buffer, moe_counts_bytes(ll->local_experts), ll->wait_ns);
	if (ll->phases & MOE_RECEIVES)
		moe_dispatch_receive(&args);
	moe_ll_close(ll);
}

#endif
