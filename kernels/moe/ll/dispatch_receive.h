/*
 * Low-latency dispatch, the receive. A wave takes a token slot of a source, reads its choices, and
 * copies the row to each place that it has in the output. The slot lies in the source's own heap if
 * that is mapped, in its holder's if it was relayed, and otherwise in ours.
 *
 * A wave loads a row as soon as its source has come. Only the stores wait for the counts that place
 * it: those of the lower sources, or with GROUPED of all.
 */
#ifndef EPD_MOE_LL_DISPATCH_RECEIVE_H
#define EPD_MOE_LL_DISPATCH_RECEIVE_H

#include "kernels/moe/ll/dispatch_counts.h"
#include "kernels/moe/ll/dispatch_send.h"

constexpr uint32_t MOE_SCALES_HELD = 2;

EPD_DEVICE struct moe_slot_state *moe_slot_state_get(void)
{
	return &moe_receiving_get()->waves[moe_wave()];
}

/* Returns L or more for a choice that has no row on this rank. */
EPD_DEVICE uint32_t moe_local_expert_of(const struct moe_ll *ll, uint32_t k)
{
	return moe_routed_expert(moe_slot_state_get()->extras[MOE_EXTRA_CHOICES + k]) -
	       moe_rank(&ll->buffer) * ll->local_experts;
}

/* A token that has rows here. */
struct moe_arriving {
	const char *slot;
	uint32_t source;
	uint32_t record;
	uint32_t mask;	  /* its choices that are ours */
	uint32_t targets; /* those of them that get a copy of the row */
};

/* The entry of moe_slot_state's `places` for the token's line in `token_rows`, with GROUPED. */
constexpr uint32_t MOE_LINE = EPD_MOE_MAX_TOPK;

/*
 * By a whole wave: sets each target's place to the rows that lower sources have in its group. A
 * lane takes one target and one source, so that all the counts are loaded at once.
 */
EPD_DEVICE void moe_count_lower_rows(const struct moe_ll *ll, struct moe_arriving token,
				     bool has_line)
{
	struct moe_slot_state *state = moe_slot_state_get();
	uint32_t world = moe_world(&ll->buffer);

	MOE_FOR_LANES (k, moe_topk(ll))
		state->places[k] = 0;
	if (moe_lane() == 0)
		state->places[MOE_LINE] = 0;
	moe_wave_sync();
	MOE_FOR_LANES (pair, (epd_count_bits(token.targets) + has_line) * world) {
		uint32_t nth = moe_divide(pair, ll->work_slices.by_ranks),
			 source = pair - nth * world;
		uint32_t left = token.targets;

		MOE_FOR_FROM (skipped, 0, nth, 1)
			left &= left - 1;
		uint32_t k = left ? epd_lowest_bit(left) : MOE_LINE;

		if (source < token.source)
			epd_shared_add(&state->places[k],
				       moe_tokens_from(ll, source,
						       left && ll->layout != EPD_MOE_PLAIN
							       ? moe_local_expert_of(ll, k)
							       : MOE_NONE));
	}
	moe_wave_sync();
}

/*
 * By a whole wave: finds the row of each target, or MOE_NONE if the output has no room for it. The
 * first part's wave also notes it in the handle and in `source_tokens`.
 */
EPD_DEVICE void moe_place_rows(const struct moe_ll_dispatch_args *args, struct moe_arriving token,
			       bool takes_notes)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_slot_state *state = moe_slot_state_get();
	uint32_t group_rows = moe_world(&ll->buffer) * moe_cap(ll);

	moe_count_lower_rows(ll, token, args->token_rows && ll->layout == EPD_MOE_GROUPED);
	MOE_FOR_LANES (k, moe_topk(ll)) {
		if (!(token.targets >> k & 1))
			continue;
		uint32_t local = moe_local_expert_of(ll, k);
		uint32_t place = moe_min(
			state->places[k] + moe_position_in(state->extras[MOE_EXTRA_CHOICES + k]),
			group_rows - 1);
		uint32_t row =
			place + (ll->layout == EPD_MOE_PLAIN ? 0 : moe_group_start(ll, local));

		row = row < args->rows ? row : MOE_NONE;
		state->places[k] = place;
		state->rows[k] = row;
		if (!takes_notes)
			continue;
		moe_record_at(ll, token.record)[MOE_RECORD_ROWS + k] = row;
		if (args->source_tokens && row != MOE_NONE)
			epd_global(args->source_tokens)[row] =
				(int32_t)moe_min(state->extras[MOE_EXTRA_TOKEN], moe_cap(ll) - 1);
		if (ll->layout != EPD_MOE_PLAIN)
			epd_global(ll->handle.origins)[local * group_rows + place] = {token.record,
										      k};
	}
	moe_wave_sync();
}

/* The index in `out_scales` of the first scale of a row, which is number `place` of its group. */
EPD_DEVICE size_t moe_first_scale(const struct moe_ll_dispatch_args *args, uint32_t group,
				  uint32_t place)
{
	constexpr uint32_t BAND = MOE_TILE_ROWS / 4;
	size_t first = group * args->scale_group_stride;

	if (!args->tiled_scales)
		return first + place * args->out_scale_strides[0];
	return first + (size_t)(place / MOE_TILE_ROWS) * args->row.scale_count * MOE_TILE_ROWS +
	       (place % BAND * 4 + place / BAND % 4);
}

/* By a whole wave. `held` has the lane's first scales if they are words. */
EPD_DEVICE void moe_store_scales(const struct moe_ll_dispatch_args *args, struct moe_arriving token,
				 uint32_t k, const uint32_t *held)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_slot_state *state = moe_slot_state_get();
	bool are_words = args->row.scale_width == sizeof(moe_word),
	     is_padded = ll->layout == EPD_MOE_PADDED;
	size_t first = moe_first_scale(args, is_padded ? moe_local_expert_of(ll, k) : 0,
				       is_padded ? state->places[k] : state->rows[k]);

	EPD_UNROLL
	for (uint32_t n = 0, scale = moe_lane(); n < MOE_SCALES_HELD; n++, scale += MOE_WAVE)
		if (are_words && scale < args->row.scale_count)
			((moe_word *)epd_global(
				args->out_scales))[first + scale * args->out_scale_strides[1]] =
				held[n];
	MOE_FOR_FROM (scale, moe_lane() + (are_words ? MOE_SCALES_HELD * MOE_WAVE : 0),
		      args->row.scale_count, MOE_WAVE)
		moe_copy_scale(args->out_scales, first + scale * args->out_scale_strides[1],
			       token.slot + args->row.scales_at, scale, args->row.scale_width);
}

/* By a whole wave: copies part of a row to all its targets, and with the first part its scales. */
template <typename Unit>
EPD_DEVICE void moe_copy_part(const struct moe_ll_dispatch_args *args, struct moe_arriving token,
			      struct moe_span bytes)
{
	const struct moe_slot_state *state = moe_slot_state_get();
	uint32_t first = bytes.first / (uint32_t)sizeof(Unit),
		 end = bytes.end / (uint32_t)sizeof(Unit);
	uint32_t words =
		!first && args->row.scale_width == sizeof(moe_word) ? args->row.scale_count : 0;
	uint32_t held[MOE_SCALES_HELD] = {};

	EPD_UNROLL
	for (uint32_t n = 0; n < MOE_SCALES_HELD; n++)
		if (moe_lane() + n * MOE_WAVE < words)
			held[n] = ((
				const moe_word *)(token.slot +
						  args->row.scales_at))[moe_lane() + n * MOE_WAVE];
	MOE_FOR_FROM (unit, first, end, MOE_HELD * MOE_WAVE) {
		auto piece = moe_piece_load<Unit, MOE_HELD>(token.slot, unit, end);

		if (unit == first)
			moe_place_rows(args, token, !first);
		moe_piece_await(&piece);
		EPD_ROLLED
		for (uint32_t left = token.targets; left; left &= left - 1) {
			uint32_t k = epd_lowest_bit(left), row = epd_uniform(state->rows[k]);

			if (row == MOE_NONE)
				continue;
			moe_piece_store(&piece, epd_global(args->ll.out) +
							(size_t)row * args->row.row_bytes);
			if (unit == 0)
				moe_store_scales(args, token, k, held);
		}
	}
}

/* By one lane for choice k, with PLAIN or GROUPED: its weight and index. `row` is MOE_NONE for
 * none. */
EPD_DEVICE void moe_write_choice(const struct moe_ll_dispatch_args *args, uint32_t k, uint32_t row,
				 bool is_ours)
{
	const struct moe_ll *ll = &args->ll;
	const uint32_t *extras = moe_slot_state_get()->extras;
	size_t at = ll->layout == EPD_MOE_PLAIN ? (size_t)row * moe_topk(ll) + k : row;
	uint32_t index = args->global_indices ? moe_named_expert(extras[MOE_EXTRA_CHOICES + k])
			 : is_ours	      ? moe_local_expert_of(ll, k)
					      : MOE_NONE;

	if (row == MOE_NONE)
		return;
	if (ll->has_weights)
		((moe_word *)epd_global(ll->out_weights))[at] = extras[moe_extra_weights(args) + k];
	if (args->out_idx && ll->index_is_32)
		epd_global((int32_t *)args->out_idx)[at] = (int32_t)index;
	else if (args->out_idx)
		epd_global((int64_t *)args->out_idx)[at] = (int32_t)index;
}

/* By a whole wave: returns the choices' part of the token's line in `token_rows`. */
EPD_DEVICE int32_t *moe_token_line(const struct moe_ll_dispatch_args *args,
				   struct moe_arriving token, uint32_t number)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_slot_state *state = moe_slot_state_get();
	uint32_t k = epd_lowest_bit(token.targets), place = state->places[k];
	int32_t *line;

	if (ll->layout == EPD_MOE_GROUPED)
		place = moe_min(state->places[MOE_LINE] +
					state->extras[moe_extra_rank_positions(ll) + k],
				moe_world(&ll->buffer) * moe_cap(ll) - 1);
	line = epd_global(args->token_rows) + (size_t)place * (2 + moe_topk(ll));
	if (moe_lane() == 0 && k == epd_lowest_bit(token.mask)) {
		line[0] = (int32_t)(token.source * moe_cap(ll) + number);
		line[1] = 0;
	}
	return line + 2;
}

/*
 * By a whole wave, with PLAIN or GROUPED, once its targets are placed: their weights and indices.
 * The wave that has the token's first row also has the choices that are no wave's targets.
 */
EPD_DEVICE void moe_describe_token(const struct moe_ll_dispatch_args *args,
				   struct moe_arriving token, uint32_t number)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_slot_state *state = moe_slot_state_get();
	int32_t *line = args->token_rows ? moe_token_line(args, token, number) : NULL;
	bool is_plain = ll->layout == EPD_MOE_PLAIN,
	     has_first = token.targets & token.mask & -token.mask;

	MOE_FOR_LANES (k, moe_topk(ll)) {
		bool is_ours = token.mask >> k & 1;

		if (!is_plain && !(is_ours ? token.targets >> k & 1 : has_first))
			continue;
		uint32_t row = is_plain	 ? state->rows[epd_lowest_bit(token.mask)]
			       : is_ours ? state->rows[k]
					 : MOE_NONE;

		moe_write_choice(args, k, row, is_ours);
		if (line)
			line[k] = is_ours ? (int32_t)row : -1;
		if (is_plain && is_ours)
			moe_record_at(ll, token.record)[MOE_RECORD_ROWS + k] = row;
	}
}

/* By a whole wave, which has the slot's extras in its state. */
EPD_DEVICE void moe_receive_task(const struct moe_ll_dispatch_args *args, const char *slot,
				 uint32_t source, uint32_t task)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t number = moe_min(moe_slot_state_get()->extras[MOE_EXTRA_TOKEN], moe_cap(ll) - 1);
	uint32_t mask = moe_choices_where(
		ll, [&](uint32_t k) { return moe_local_expert_of(ll, k) < ll->local_experts; });
	struct moe_arriving token = {
		slot, source, source * moe_cap(ll) + (task >> ll->work_slices.token_shift), mask,
		moe_choices_of_task(ll, task, ll->layout == EPD_MOE_PLAIN ? mask & -mask : mask)};
	struct moe_span bytes = moe_bytes_of_task(ll, task, args->row.row_bytes);

	if (moe_leads_token(ll, task) && moe_lane() == 0) {
		moe_record_at(ll, token.record)[MOE_RECORD_TOKEN] = number;
		moe_record_at(ll, token.record)[MOE_RECORD_MASK] = mask;
	}
	if (!token.targets)
		return;
	if (args->row.row_bytes % MOE_UNIT)
		moe_copy_part<uint64_t>(args, token, bytes);
	else
		moe_copy_part<struct epd_wide>(args, token, bytes);
	if (!bytes.first && ll->layout != EPD_MOE_PADDED)
		moe_describe_token(args, token, number);
}

/* Returns where a source that has come has its token slots for us. */
EPD_DEVICE const char *moe_slots_of(const struct moe_ll *ll, uint32_t source, uint32_t arrival)
{
	const struct moe_buffer *buffer = &ll->buffer;
	uint32_t holder = !buffer->shrink && moe_heap(buffer, source) ? source : moe_rank(buffer);

	if (arrival & MOE_RELAYED)
		holder = epd_global(buffer->peers)[source].holder;
	return moe_mapped(ll, moe_own_half() + moe_segment_offset(ll, source, holder), holder);
}

EPD_DEVICE void moe_receive_work_slice(const struct moe_ll_dispatch_args *args,
				       struct moe_work_slice work_slice)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t arrival = epd_uniform(moe_await(work_slice.source)),
		 shift = ll->work_slices.token_shift;

	if (!(arrival & MOE_PRESENT))
		return;
	const char *slots = moe_slots_of(ll, work_slice.source, arrival);
	const moe_word *count =
		(const moe_word *)&moe_header_from(&ll->buffer, work_slice.source)->slots;

	/*
	 * Sources mostly have about as many tokens as this rank. So for a first slot below this
	 * rank's own count, a GPU loads the source's count beside the extras, and not before them.
	 */
	EPD_ROLLED
	for (uint32_t task = work_slice.task, likely = MOE_WAVES > 2 ? ll->tokens : 0;
	     task >> shift < likely || task >> shift < moe_min(*count, moe_cap(ll));
	     task += ll->work_slices.per_source, likely = 0) {
		const char *slot = slots + (size_t)(task >> shift) * ll->slot_bytes;

		moe_wave_sync();
		uint32_t used = *count;

		MOE_FOR_LANES (word, args->extra_words)
			moe_slot_state_get()->extras[word] =
				((const moe_word *)(slot + args->extras_at))[word];
		moe_wave_sync();
		if (task >> shift < used)
			moe_receive_task(args, slot, work_slice.source, task);
		if ((task + ll->work_slices.per_source) >> shift >= used)
			return;
	}
}

/* By a whole wave: zeroes its share of the rows between each expert's last and its group's end. */
EPD_DEVICE void moe_zero_padding(const struct moe_ll_dispatch_args *args, uint32_t worker)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_receiving *receiving = moe_receiving_get();
	uint32_t waves = epd_blocks_x() * MOE_WORKERS, nth = worker;

	MOE_FOR_FROM (local, 0, ll->local_experts, 1) {
		/* The totals are valid only after this wait. */
		uint32_t start = moe_group_start(ll, local);
		uint32_t first = start + receiving->totals[local];
		uint32_t padding = receiving->starts[local + 1] - first;

		EPD_ROLLED
		for (; nth < padding; nth += waves) {
			uint32_t row = first + nth;

			if (row >= args->rows)
				return;
			MOE_FOR_LANES (unit, args->row.row_bytes / (uint32_t)sizeof(moe_narrow))
				((moe_narrow *)(epd_global(ll->out) +
						(size_t)row * args->row.row_bytes))[unit] = 0;
			MOE_FOR_LANES (scale, args->row.scale_count)
				MOE_FOR_FROM (byte, 0, args->row.scale_width, 1)
					((char *)epd_global(args->out_scales))
						[(moe_first_scale(args, 0, row) +
						  scale * args->out_scale_strides[1]) *
							 args->row.scale_width +
						 byte] = 0;
			if (ll->has_weights && moe_lane() == 0)
				epd_global(ll->out_weights)[row] = 0;
		}
		nth -= padding;
	}
}

/* By a worker wave. */
EPD_DEVICE void moe_receive_tokens(const struct moe_ll_dispatch_args *args, uint32_t worker)
{
	const struct moe_ll *ll = &args->ll;

	MOE_FOR_FROM (work_slice, worker, ll->work_slices.count, epd_blocks_x() * MOE_WORKERS)
		moe_receive_work_slice(args, moe_work_slice_at(ll, work_slice));
	if (__builtin_expect(args->zero_padding, 0))
		moe_zero_padding(args, worker);
}

#endif
