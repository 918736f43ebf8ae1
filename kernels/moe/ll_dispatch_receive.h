/* Low-latency dispatch, the receive: rows go to their experts, in the order of their sources. */
#ifndef EPD_MOE_LL_DISPATCH_RECEIVE_H
#define EPD_MOE_LL_DISPATCH_RECEIVE_H

#include "kernels/moe/ll.h"

/*
 * Running sums of [L + 1, R] counts: each expert's by source, and then each source's total.
 * R * L is below E + R.
 */
struct moe_sums {
	uint32_t of[EPD_MOE_MAX_EXPERTS + 2 * EPD_MOE_MAX_RANKS + 1];
};
MOE_SHARED(moe_sums)

/* Counts are cut to what fits, since a rank that disagrees on the shape may have overwritten them.
 */
EPD_DEVICE void moe_sum_counts(const struct moe_ll *ll)
{
	const struct moe_buffer *buffer = &ll->buffer;
	uint32_t world = moe_world(buffer), count = world * (ll->local_experts + 1);
	uint32_t *sums = moe_sums_get()->of;

	MOE_FOR_EACH(i, count)
	{
		uint32_t local = i / world, source = i % world;
		const moe_word *counts =
			(const moe_word *)moe_segment(ll, source, moe_rank(buffer));

		sums[i] = moe_absent(source) ? 0
					     : moe_min(counts[local], local < ll->local_experts
									      ? moe_cap(ll)
									      : ll->most_entries);
	}
	moe_compare_terms(buffer, ll->terms);
	epd_block_sync();
	moe_scan(sums, count, [&](uint32_t i) { return moe_absent(i % world) ? 0 : sums[i]; });
}

EPD_DEVICE void moe_write_counts(const struct moe_ll_dispatch_args *args, uint32_t rows)
{
	const struct moe_ll *ll = &args->ll;
	const uint32_t *sums = moe_sums_get()->of;
	uint32_t world = moe_world(&ll->buffer);

	MOE_FOR_EACH(i, args->ranges ? ll->local_experts * world : 0)
	args->ranges[i] = (int64_t)(sums[i] - sums[i - i % world]) << 32 | (sums[i + 1] - sums[i]);
	MOE_FOR_EACH(local, ll->local_experts)
	{
		int32_t count =
			(int32_t)(sums[(size_t)(local + 1) * world] - sums[(size_t)local * world]);

		args->counts[local] = count;
		if (args->total_counts)
			args->total_counts[local] += count;
	}
	if (epd_thread() == MOE_THREADS - 1) {
		struct moe_ll_handle head = {ll->terms, ll->tokens, rows};

		head.terms.of[MOE_TERM_ROUTING] = (uint32_t)moe_number();
		*ll->handle = head;
	}
}

/* Row i of a batch of `rows` is entry `at` of all. Past the spokes lie its scales' addresses. */
EPD_DEVICE void moe_place_entry(const struct moe_ll_dispatch_args *args, uint32_t at, uint32_t i,
				uint32_t rows)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_table *table = moe_table_get();
	uint32_t world = moe_world(&ll->buffer), expert_rows = world * moe_cap(ll);
	const uint32_t *sums = moe_sums_get()->of,
		       *totals = sums + (size_t)ll->local_experts * world;
	uint32_t source = moe_bisect(totals, world, totals[0] + at);
	const char *segment = moe_segment(ll, source, moe_rank(&ll->buffer));
	struct moe_entry entry =
		((const struct moe_entry *)(segment +
					    args->entries_at))[totals[0] + at - totals[source]];
	uint32_t local = moe_min(entry.expert, ll->local_experts - 1);
	uint32_t within =
		moe_min(sums[local * world + source] - sums[(size_t)local * world] + entry.position,
			expert_rows - 1);
	uint32_t row = local * expert_rows + within;

	moe_table_set(i,
		      segment + args->mail_bytes +
			      (size_t)moe_min(entry.token, moe_cap(ll) - 1) * ll->cell_bytes,
		      entry.leads || i == 0 ? moe_min(entry.run, rows - i) : 0);
	table->spokes[i] = (char *)ll->out + (size_t)row * args->row_bytes;
	if (args->scale_words)
		table->spokes[MOE_TABLE_ROWS + i] =
			(char *)(args->out_scales +
				 (size_t)local * args->scale_words * expert_rows + within);
	if (args->source_tokens)
		args->source_tokens[row] = (int32_t)entry.token;
	moe_handle_routes(ll)[at] = {row, source, entry.slot};
}

EPD_DEVICE void moe_receive_batch(const struct moe_ll_dispatch_args *args, uint32_t first,
				  uint32_t rows)
{
	const struct moe_table *table = moe_table_get();
	size_t expert_rows = (size_t)moe_world(&args->ll.buffer) * moe_cap(&args->ll);

	MOE_FOR_EACH(i, rows)
	moe_place_entry(args, first + i, i, rows);
	epd_block_sync();
	moe_map<1>(
		rows, args->scale_words,
		[&](uint32_t i, uint32_t word) {
			return ((const moe_word *)(table->hubs[i] + args->scales_at))[word];
		},
		[&](uint32_t i, uint32_t word, uint32_t scale) {
			((moe_word *)table->spokes[MOE_TABLE_ROWS + i])[word * expert_rows] = scale;
		});
	moe_spread(rows, 1, args->row_bytes);
	epd_block_sync();
}

MOE_KERNEL(moe_ll_dispatch_receive, struct moe_ll_dispatch_args)
{
	const struct moe_ll *ll = &args.ll;
	const struct moe_buffer *buffer = &ll->buffer;
	const uint32_t *totals = moe_sums_get()->of + (size_t)ll->local_experts * moe_world(buffer);

	if (!moe_await(buffer, MOE_ARRIVED, ll->which, ll->wait_ns))
		return;
	moe_sum_counts(ll);

	uint32_t rows = totals[moe_world(buffer)] - totals[0];
	struct moe_span own = moe_part(rows, epd_block(), epd_blocks());

	if (epd_block() == epd_blocks() - 1)
		moe_write_counts(&args, rows);
	for (uint32_t first = own.first; first < own.end; first += MOE_TABLE_ROWS)
		moe_receive_batch(&args, first, moe_min(own.end - first, MOE_TABLE_ROWS));
	if (moe_is_last_block(buffer->state))
		moe_release(buffer);
}

#endif
