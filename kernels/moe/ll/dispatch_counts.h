/*
 * What a dispatch's receive makes of the sources' counts: where each source's rows start, and the
 * outputs that tell of counts. Every number from a peer is clamped, since a rank with another shape
 * may have overwritten it.
 */
#ifndef EPD_MOE_LL_DISPATCH_COUNTS_H
#define EPD_MOE_LL_DISPATCH_COUNTS_H

#include "kernels/moe/ll/routing.h"
#include "kernels/moe/ll/watch.h"

EPD_DEVICE struct moe_receiving *moe_receiving_get(void)
{
	return &moe_dispatching_get()->receiving;
}

/* Waits for a source. Returns its tokens for a local expert, or with MOE_NONE for this rank. */
EPD_DEVICE uint32_t moe_tokens_from(const struct moe_ll *ll, uint32_t source, uint32_t local)
{
	struct moe_header *header = moe_header_from(&ll->buffer, source);
	const moe_word *count = local == MOE_NONE ? (const moe_word *)&header->tokens_sent
						  : moe_expert_words(header) + local;

	return moe_await(source) & MOE_PRESENT ? moe_min(*count, moe_cap(ll)) : 0;
}

EPD_DEVICE uint32_t moe_aligned(const struct moe_ll_dispatch_args *args, uint32_t count)
{
	return moe_divide(count + args->alignment - 1, args->by_alignment) * args->alignment;
}

/* By the first wave, after its watch: finds each expert's total and the start of its group. */
EPD_DEVICE void moe_find_starts(const struct moe_ll_dispatch_args *args)
{
	constexpr uint32_t HELD = MOE_WAVE == 1 ? 1 : 8;
	const struct moe_ll *ll = &args->ll;
	struct moe_receiving *receiving = moe_receiving_get();
	uint32_t all = ll->local_experts * moe_world(&ll->buffer), end = 0;

	MOE_FOR_LANES (local, ll->local_experts)
		receiving->totals[local] = 0;
	moe_wave_sync();
	MOE_FOR_FROM (first, moe_lane(), all, HELD * MOE_WAVE) {
		uint32_t held[HELD], locals[HELD];

		EPD_UNROLL
		for (uint32_t n = 0; n < HELD; n++) {
			uint32_t at = moe_min(first + n * MOE_WAVE, all - 1),
				 source = moe_divide(at, ll->by_local_experts);

			locals[n] = at - source * ll->local_experts;
			held[n] =
				first + n * MOE_WAVE < all &&
						(moe_ll_block_get()->arrivals[source] & MOE_PRESENT)
					? moe_expert_words(
						  moe_header_from(&ll->buffer, source))[locals[n]]
					: 0;
		}
		EPD_UNROLL
		for (uint32_t n = 0; n < HELD; n++)
			epd_shared_add(&receiving->totals[locals[n]],
				       moe_min(held[n], moe_cap(ll)));
	}
	moe_wave_sync();
	MOE_FOR_FROM (first, 0, ll->local_experts, MOE_WAVE) {
		uint32_t local = first + moe_lane();
		uint32_t ends =
			end + moe_wave_prefix(local < ll->local_experts
						      ? moe_aligned(args, receiving->totals[local])
						      : 0);

		if (local < ll->local_experts)
			receiving->starts[local + 1] = ends;
		end = moe_last_lanes(ends);
	}
	moe_wave_sync();
	if (moe_lane() == 0) {
		receiving->starts[0] = 0;
		epd_order_work_before_block_flag();
		*(volatile uint32_t *)&moe_dispatching_get()->has_starts = true;
	}
	moe_wave_sync();
}

/* The first row of an expert's group. With GROUPED it waits for all sources. */
EPD_DEVICE uint32_t moe_group_start(const struct moe_ll *ll, uint32_t local)
{
	if (ll->layout == EPD_MOE_PADDED)
		return local * moe_world(&ll->buffer) * moe_cap(ll);
	EPD_ROLLED
	while (!*(const volatile uint32_t *)&moe_dispatching_get()->has_starts)
		epd_pause();
	epd_order_block_flag_before_work();
	return moe_receiving_get()->starts[local];
}

/* By a whole wave: writes all outputs that tell of one expert. */
EPD_DEVICE void moe_report_expert(const struct moe_ll_dispatch_args *args, uint32_t local)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t world = moe_world(&ll->buffer), total = 0;
	uint32_t start = ll->layout == EPD_MOE_PLAIN ? 0 : moe_group_start(ll, local);

	MOE_FOR_FROM (first, 0, world, MOE_WAVE) {
		uint32_t source = first + moe_lane();
		uint32_t count = source < world ? moe_tokens_from(ll, source, local) : 0;
		uint32_t end = total + moe_wave_prefix(count);

		if (args->ranges && source < world)
			epd_global(args->ranges)[local * world + source] =
				(int64_t)(end - count) << 32 | count;
		if (ll->layout != EPD_MOE_PLAIN && source < world)
			epd_global(ll->handle.first_rows)[source * ll->local_experts + local] =
				start + end - count;
		total = moe_last_lanes(end);
	}
	if (moe_lane())
		return;
	epd_global(args->counts)[local] = (int32_t)total;
	epd_global(ll->handle.totals)[local] = total;
	if (args->total_counts)
		epd_global(args->total_counts)[local] += (int32_t)total;
	if (args->expert_ends)
		epd_global(args->expert_ends)[local] =
			(int32_t)(ll->layout == EPD_MOE_PLAIN
					  ? moe_receiving_get()->starts[local + 1]
					  : start + total);
}

/* By a whole wave: writes all outputs that tell of the sources, and checks that the rows fit. */
EPD_DEVICE void moe_report_sources(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	uint32_t total = 0, most_records = 0, most_tokens = 0, rows;

	MOE_FOR_FROM (first, 0, moe_world(buffer), MOE_WAVE) {
		uint32_t source = first + moe_lane();
		bool exists = source < moe_world(buffer);
		uint32_t arrival = exists ? moe_arrival_of(source) : 0;
		const struct moe_header *header = moe_header_from(buffer, exists ? source : 0);
		struct moe_source sent = {MOE_NONE, 0};
		uint32_t count = 0, end;

		if (arrival & MOE_PRESENT) {
			sent = {moe_min(header->slots, moe_cap(ll)),
				moe_min(header->tokens, moe_cap(ll))};
			count = moe_min(header->tokens_sent, moe_cap(ll));
			most_records = moe_max(most_records, sent.records);
			most_tokens = moe_max(most_tokens, sent.tokens);
		}
		end = total + moe_wave_prefix(count);
		total = moe_last_lanes(end);
		if (!exists)
			continue;
		epd_global(ll->handle.sources)[source] = sent;
		if (ll->layout == EPD_MOE_PLAIN)
			epd_global(ll->handle.first_rows)[(size_t)source * ll->local_experts] =
				end - count;
		if (args->source_ends)
			epd_global(args->source_ends)[source] = (int32_t)end;
		if (count && (moe_heap(buffer, source) || (arrival & MOE_RELAYED)))
			moe_count(buffer, ll->slot_bytes,
				  arrival & MOE_RELAYED ? epd_global(buffer->peers)[source].holder
							: source,
				  count);
	}
	rows = ll->layout == EPD_MOE_GROUPED ? moe_receiving_get()->starts[ll->local_experts]
	       : ll->layout == EPD_MOE_PLAIN ? total
					     : 0;
	most_records = epd_wave_max(most_records);
	most_tokens = epd_wave_max(most_tokens);
	if (moe_lane())
		return;
	*epd_global(ll->handle.head) = {ll->key, moe_routing_id(buffer), rows, most_records,
					most_tokens};
	if (rows > args->rows)
		moe_fault(buffer->state, EPD_ERR_RANGE, EPD_FAULT_MOE_ROWS, moe_rank(buffer), 0,
			  rows, args->rows);
}

/* By a block's first wave, after its watch. The blocks share the outputs among them. */
EPD_DEVICE void moe_report_counts(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;

	if (ll->layout == EPD_MOE_GROUPED ||
	    (args->expert_ends && moe_receiver() < ll->local_experts))
		moe_find_starts(args);
	MOE_FOR_FROM (local, moe_receiver(), ll->local_experts, epd_blocks_x())
		moe_report_expert(args, local);
	if (moe_ticket() == (epd_blocks_x() > 1))
		moe_report_sources(args);
}

#endif
