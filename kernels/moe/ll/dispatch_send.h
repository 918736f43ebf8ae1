/*
 * Low-latency dispatch, the send. Each token is staged once, in this rank's own segment. Queues
 * send it from there, and mapped peers read it there. With shrink they get copies instead, since a
 * masked rank could be reading when the segment is reused.
 *
 * Item 0 is the routing, and the others have the rows. A lone item does both.
 */
#ifndef EPD_MOE_LL_DISPATCH_SEND_H
#define EPD_MOE_LL_DISPATCH_SEND_H

#include "kernels/moe/format/cast.h"
#include "kernels/moe/ll/routing.h"

/* The rows that a block prefetches. The limit keeps them from evicting other data. */
constexpr uint32_t MOE_PREFETCHED_ROWS = 8;
constexpr uint32_t MOE_STAGED_HELD = MOE_WAVE == 1 ? MOE_HELD : 2;

EPD_DEVICE const char *moe_token_row(const struct moe_ll_dispatch_args *args, uint32_t token)
{
	return epd_global(args->ll.x) + (size_t)token * args->x_row_bytes;
}

/* Before the block has a ticket. Whichever block gets these rows then finds them in the cache. */
EPD_DEVICE void moe_prefetch_inputs(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t nth = epd_thread_x() - MOE_THREADS / 2,
		 token = epd_block_x() + nth * args->row_items;

	if (nth < MOE_PREFETCHED_ROWS && epd_block_x() < args->row_items && token < ll->tokens &&
	    args->x_row_bytes % MOE_UNIT == 0)
		epd_prefetch(moe_token_row(args, token), args->x_row_bytes);
}

/* Copies a scale of 1, 2 or 4 bytes. */
EPD_DEVICE void moe_copy_scale(void *to, size_t to_index, const void *from, size_t from_index,
			       uint32_t width)
{
	typedef uint16_t any16 __attribute__((may_alias));

	to = epd_global(to);
	from = epd_global(from);
	if (width == sizeof(moe_word))
		((moe_word *)to)[to_index] = ((const moe_word *)from)[from_index];
	else if (width == sizeof(any16))
		((any16 *)to)[to_index] = ((const any16 *)from)[from_index];
	else
		((char *)to)[to_index] = ((const char *)from)[from_index];
}

/* By a whole wave: stages a piece of a row that is not cast, and with the first piece its scales.
 */
template <typename Unit>
EPD_DEVICE void moe_stage_piece(const struct moe_ll_dispatch_args *args, uint32_t token,
				uint32_t index)
{
	char *slot = moe_staged_slot(&args->ll, token);
	auto piece = moe_piece_load<Unit, MOE_STAGED_HELD>(
		moe_token_row(args, token), index * MOE_STAGED_HELD * MOE_WAVE,
		args->row.row_bytes / (uint32_t)sizeof(Unit));

	moe_piece_await(&piece);
	moe_piece_store(&piece, slot);
	MOE_FOR_LANES (scale, index ? 0 : args->row.scale_count)
		moe_copy_scale(slot + args->row.scales_at, scale, args->scales,
			       token * args->scale_strides[0] + scale * args->scale_strides[1],
			       args->row.scale_width);
}

/* By the last `waves` of the block. */
EPD_DEVICE void moe_stage_tokens(const struct moe_ll_dispatch_args *args, uint32_t first,
				 uint32_t waves)
{
	const struct moe_ll *ll = &args->ll;
	bool is_wide = args->row.row_bytes % MOE_UNIT == 0;
	uint32_t pieces = args->row.casts ? moe_cast_pieces(&args->row)
					  : moe_ceil_div(args->row.row_bytes >> (is_wide ? 4 : 3),
							 MOE_STAGED_HELD * MOE_WAVE);

	uint32_t piece = MOE_WAVES - 1 - moe_wave();

	MOE_FOR_FROM (token, first, ll->tokens, args->row_items) {
		EPD_ROLLED
		for (; piece < pieces; piece += waves) {
			if (args->row.casts)
				moe_cast_piece(&args->row, moe_staged_slot(ll, token),
					       moe_token_row(args, token), piece,
					       args->global_scale);
			else if (is_wide)
				moe_stage_piece<struct epd_wide>(args, token, piece);
			else
				moe_stage_piece<uint64_t>(args, token, piece);
		}
		piece -= pieces;
	}
}

/* With shrink: whether a peer takes copies of our token slots in its heap. */
EPD_DEVICE bool moe_takes_copies(const struct moe_ll *ll, uint32_t peer)
{
	return moe_call_state_get()->peers[peer] == MOE_MAPPED && peer != moe_rank(&ll->buffer);
}

/* Returns the rank of a choice, or MOE_NONE. The routing reports an expert that does not exist. */
EPD_DEVICE uint32_t moe_rank_of_choice(const struct moe_ll *ll, uint32_t token, uint32_t k)
{
	uint64_t index =
		(uint64_t)moe_index_at(ll->topk_idx, ll->index_is_32, token * moe_topk(ll) + k);

	return index < ll->params.of[MOE_PARAM_EXPERTS]
		       ? moe_divide((uint32_t)index, ll->by_local_experts)
		       : MOE_NONE;
}

/* With shrink, after a sync: copies each staged row and its scales to the mapped peers that want
 * it. */
EPD_DEVICE void moe_copy_tokens(const struct moe_ll_dispatch_args *args, uint32_t first)
{
	const struct moe_ll *ll = &args->ll;

	moe_for_pieces(args->item_tokens, moe_topk(ll), [&](uint32_t nth, uint32_t k) {
		uint32_t token = first + nth * args->row_items;
		uint32_t peer = token < ll->tokens ? moe_rank_of_choice(ll, token, k) : MOE_NONE;

		if (peer == MOE_NONE || !moe_takes_copies(ll, peer) ||
		    moe_choices_where(ll, [&](uint32_t other) {
			    return other < k && moe_rank_of_choice(ll, token, other) == peer;
		    }))
			return;
		moe_wave_copy<struct epd_wide>(
			moe_staged_slot(ll, token), {0, args->extras_at},
			[&] { return moe_mapped(ll, moe_our_slot(ll, peer, token), peer); });
	});
}

/* The same for the routing. It goes for all tokens, since a peer looks at every slot. */
EPD_DEVICE void moe_copy_extras(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t units = (ll->slot_bytes - args->extras_at) / MOE_UNIT;

	MOE_FOR_EACH (at, ll->tokens * units) {
		uint32_t token = at / units, offset = args->extras_at + at % units * MOE_UNIT;
		struct epd_wide unit = epd_wide_load(
			(const struct epd_wide *)(moe_staged_slot(ll, token) + offset));

		MOE_FOR_FROM (peer, 0, moe_world(&ll->buffer), 1)
			if (moe_takes_copies(ll, peer))
				epd_wide_store((struct epd_wide *)(moe_mapped(ll,
									      moe_our_slot(ll, peer,
											   token),
									      peer) +
								   offset),
					       unit);
	}
}

EPD_DEVICE void moe_dispatch_item(const struct moe_ll_dispatch_args *args, uint32_t item,
				  int64_t first_index)
{
	const struct moe_ll *ll = &args->ll;
	bool has_rows = item || ll->items == 1;
	uint32_t first = item ? item - 1 : 0;

	if (has_rows && (item || MOE_WAVES == 1 || moe_wave()))
		moe_stage_tokens(args, first, item ? MOE_WAVES : MOE_WORKERS);
	if (item == 0)
		moe_route(args, first_index);
	if (__builtin_expect(!ll->buffer.shrink, 1))
		return;
	epd_block_sync();
	if (has_rows)
		moe_copy_tokens(args, first);
	if (item == 0)
		moe_copy_extras(args);
}

#endif
