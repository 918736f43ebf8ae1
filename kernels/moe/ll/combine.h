/*
 * The kernels of low-latency combine. call.h has their outline. One has only what exact BF16 needs
 * when the token's rank merges no rows but its own, since every instruction that is fetched costs
 * time.
 */
#ifndef EPD_MOE_LL_COMBINE_H
#define EPD_MOE_LL_COMBINE_H

#include "kernels/moe/ll/combine_node.h"
#include "kernels/moe/ll/combine_receive.h"

/* A handle of another shape may be too small to look into, and too few rows may be none. */
EPD_DEVICE bool moe_handle_fits(const struct moe_ll_combine_args *args)
{
	return moe_ll_handle_get()->key == args->ll.key && moe_ll_handle_get()->rows <= args->rows;
}

EPD_DEVICE void moe_refuse_handle(const struct moe_ll_combine_args *args)
{
	const struct moe_buffer *buffer = &args->ll.buffer;
	bool is_ours = moe_ll_handle_get()->key == args->ll.key;

	moe_fault(buffer->state, is_ours ? EPD_ERR_RANGE : EPD_ERR_INVALID,
		  is_ours ? EPD_FAULT_MOE_ROWS : EPD_FAULT_MOE_HANDLE, moe_rank(buffer), 0,
		  is_ours ? moe_ll_handle_get()->rows : 0, is_ours ? args->rows : 0);
	moe_ll_block_get()->refuses = true;
}

/*
 * By the block that has finished the last item. A peer that was masked in the dispatch gets no
 * rows, and so a refusal, or it would sum what an earlier call has left.
 */
EPD_DEVICE void moe_refuse_unanswered(const struct moe_ll *ll)
{
	MOE_FOR_EACH (peer, moe_world(&ll->buffer))
		if (!moe_absent(peer) && epd_global(ll->handle.sources)[peer].records == MOE_NONE)
			moe_call_state_get()->peers[peer] = MOE_DIFFERS;
}

/* Returns whether this block has posted. */
template <bool GENERAL> EPD_DEVICE bool moe_combine_send(const struct moe_ll_combine_args *args)
{
	const struct moe_ll *ll = &args->ll;
	bool by_node = false;
	bool posts = moe_send_items(ll, [&](uint32_t item) {
		if (__builtin_expect(moe_handle_fits(args), 1))
			moe_combine_item<GENERAL>(args, item);
		else if (epd_thread_x() == 0)
			moe_refuse_handle(args);
	});

	if (posts && ll->buffer.shrink && moe_handle_fits(args))
		moe_refuse_unanswered(ll);
	if (posts)
		moe_signal_mapped(ll);
	if (GENERAL && ll->by_node)
		posts = moe_sum_node(args, &by_node);
	if (!posts || !ll->buffer.has_queues)
		return false;
	/* With no QPs to send its own rows on, a rank whose node has failed the call refuses it. */
	moe_post_lists(ll, by_node ? MOE_SUMS_LIST : MOE_ROWS_LIST, sizeof(struct moe_header),
		       ll->buffer.relays && !by_node ? 0 : moe_ready_bits(ll, by_node));
	return true;
}

template <bool GENERAL> EPD_DEVICE void moe_combine_receive(const struct moe_ll_combine_args *args)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t worker = moe_worker(moe_receiver(), epd_blocks_x());

	if (args->reads_own_rows && !ll->has_leader && moe_wave() == 0)
		moe_skip_own_signal(ll);
	if (moe_wave() == 0) {
		moe_watch_peers(ll, false, false);
		/* One rank's refusal makes its whole node refuse. Only the first fault is kept. */
		if (GENERAL && ll->buffer.relays && moe_ticket() == 0) {
			moe_compare_headers(ll, moe_ll_handle_get()->routing_id, true);
			moe_wave_sync();
		}
		if (moe_ticket() == 0)
			moe_compare_headers(ll, moe_ll_handle_get()->routing_id);
		if (GENERAL && moe_ticket() == 0 && args->sums_by_node)
			moe_check_routes(ll);
		if (moe_ticket() == 0 && moe_lane() == 0)
			epd_global(ll->buffer.state)->combines[moe_parity()] = moe_number();
	}
	if (worker != MOE_NONE && moe_handle_fits(args))
		moe_sum_tokens<GENERAL>(args, worker);
}

/* The block that has posted empties the lists. With `flushes`, x is the caller's again at the end.
 */
EPD_DEVICE void moe_end_queues(const struct moe_ll_combine_args *args, bool has_posted)
{
	const struct moe_ll *ll = &args->ll;
	bool flushes = args->flushes &&
		       (ll->phases == MOE_RECEIVES ? moe_ticket() == 0
						   : has_posted && ll->phases != MOE_SENDS);

	if (!has_posted && !flushes)
		return;
	epd_block_sync();
	MOE_FOR_EACH (peer, moe_world(&ll->buffer)) {
		struct moe_peer *about = &epd_global(ll->buffer.peers)[peer];

		about->listed[MOE_ROWS_LIST] = about->listed[MOE_SUMS_LIST] = 0;
		if (flushes && !moe_heap(&ll->buffer, peer))
			moe_flush_both(ll->buffer.state, peer);
	}
}

/* Fetches the whole wides of a short array. A long one has rows that take long anyway. */
EPD_DEVICE void moe_prefetch_array(const void *array, uint64_t bytes)
{
	constexpr uint64_t MOST_BYTES = 64 << 10;
	uint32_t skipped = (uint32_t)(-(uintptr_t)array % MOE_UNIT);

	if (array && bytes >= skipped + MOE_UNIT && bytes <= MOST_BYTES)
		epd_prefetch((const char *)array + skipped,
			     ((uint32_t)bytes - skipped) & -MOE_UNIT);
}

/* By one thread. The experts have run since the routing was last read, and every row waits for it.
 */
EPD_DEVICE void moe_prefetch_routing(const struct moe_ll *ll)
{
	uint64_t choices = (uint64_t)ll->tokens * moe_topk(ll),
		 records = (uint64_t)moe_world(&ll->buffer) * moe_cap(ll);

	moe_prefetch_array(ll->handle.records,
			   records * (MOE_RECORD_ROWS + moe_topk(ll)) * sizeof(uint32_t));
	moe_prefetch_array(ll->handle.choices, choices * sizeof(uint32_t));
	moe_prefetch_array(ll->topk_weights, choices * sizeof(float));
	moe_prefetch_array(ll->topk_idx, choices << (ll->index_is_32 ? 2 : 3));
}

template <bool GENERAL> EPD_DEVICE void moe_combine(const struct moe_ll_combine_args *args)
{
	const struct moe_ll *ll = &args->ll;
	bool has_posted;

	auto prepare = [&] {
		if (epd_block_x() == 0 && epd_thread_x() == MOE_THREADS / 2)
			moe_prefetch_routing(ll);
		if (epd_thread_x() != MOE_THREADS - 1)
			return 0U;
		*moe_ll_handle_get() = *epd_global(ll->handle.head);
		return moe_combine_items(args);
	};

	if (!moe_ll_open(ll, prepare))
		return;
	has_posted = (ll->phases & MOE_SENDS) && moe_combine_send<GENERAL>(args);
	if (GENERAL && ll->buffer.relays && moe_ticket() == 0)
		moe_relay_bundles(&ll->buffer, sizeof(struct moe_header), ll->wait_ns);
	if (ll->phases & MOE_RECEIVES)
		moe_combine_receive<GENERAL>(args);
	moe_end_queues(args, has_posted);
	moe_ll_close(ll);
}

MOE_KERNEL(moe_ll_combine, struct moe_ll_combine_args)
{
	moe_combine<false>(&args);
}

MOE_KERNEL(moe_ll_general_combine, struct moe_ll_combine_args)
{
	moe_combine<true>(&args);
}

#endif
