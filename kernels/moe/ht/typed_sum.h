/*
 * Sums of rows of any epd_moe_type, in which runs of rows may be rounded on their own first. Rows
 * are aligned to a unit, so the low bits of their addresses mark the runs:
 *
 *   listed   a  b  [c  d]  e  [f  g]        sum   a + b + round(c + d) + e + round(f + g)
 *                   ^  ^ MOE_CLOSES
 *                   MOE_OPENS
 */
#ifndef EPD_MOE_HT_TYPED_SUM_H
#define EPD_MOE_HT_TYPED_SUM_H

#include "kernels/moe/common/rows.h"

constexpr uint32_t MOE_OPENS = 1, MOE_CLOSES = 2;

/* Marks `count` listed rows as a run. A single row is rounded already. */
EPD_DEVICE void moe_mark_run(char **rows, uint32_t count)
{
	if (count > 1) {
		rows[0] += MOE_OPENS;
		rows[count - 1] += MOE_CLOSES;
	}
}

/* Adds a piece of a row to `values`. During a run, `before` has the sum of the rows before it. */
template <uint32_t TYPE, uint32_t HELD>
EPD_DEVICE void moe_add_piece(uint32_t marks, const struct epd_wide *units,
			      struct moe_values *values, struct moe_values *before)
{
	if (marks & MOE_OPENS) {
		EPD_UNROLL
		for (uint32_t n = 0; n < HELD; n++) {
			before[n] = values[n];
			values[n] = {};
		}
	}
	EPD_UNROLL
	for (uint32_t n = 0; n < HELD; n++)
		moe_accumulate(&values[n], moe_unpack_as(TYPE, units[n]), 1);
	if (marks & MOE_CLOSES) {
		EPD_UNROLL
		for (uint32_t n = 0; n < HELD; n++) {
			struct moe_values run = moe_unpack_as(TYPE, moe_pack_as(TYPE, &values[n]));

			values[n] = before[n];
			moe_accumulate(&values[n], run, 1);
		}
	}
}

/* By a whole wave: sums a piece of `count` rows in their order, WAYS at a time. */
template <uint32_t TYPE, uint32_t WAYS, uint32_t HELD, bool HAS_RUNS>
EPD_DEVICE void moe_wave_sum_as(char *const *to, char *const *rows, uint32_t count,
				struct moe_span units)
{
	struct moe_piece<struct epd_wide, HELD> sum = {
		{}, units.first + moe_lane(), (int32_t)(units.end - units.first - moe_lane())
	};
	struct moe_values values[HELD] = {}, before[HELD] = {};

	MOE_FOR_FROM (first, 0, count, WAYS) {
		struct moe_piece<struct epd_wide, HELD> pieces[WAYS];
		uint32_t marks[WAYS];

		EPD_UNROLL
		for (uint32_t way = 0; way < WAYS; way++) {
			const char *row = rows[moe_min(first + way, count - 1)];

			marks[way] =
				HAS_RUNS ? epd_uniform((uint32_t)((uintptr_t)row % MOE_UNIT)) : 0;
			pieces[way] = moe_piece_load<struct epd_wide, HELD>(
				row - marks[way], units.first, first + way < count ? units.end : 0);
		}
		EPD_UNROLL
		for (uint32_t way = 0; way < WAYS; way++)
			if (!way || first + way < count)
				moe_add_piece<TYPE, HELD>(marks[way], pieces[way].held, values,
							  before);
	}
	EPD_UNROLL
	for (uint32_t n = 0; n < HELD; n++)
		sum.held[n] = moe_pack_as(TYPE, &values[n]);
	moe_piece_store(&sum, *to);
}

/* As moe_sum. An entry has count_of(entry) copies, or is left out if that is MOE_NONE. */
template <bool HAS_RUNS, typename Count>
EPD_DEVICE void moe_sum_as(uint32_t type, uint32_t entries, uint32_t stride, uint32_t units,
			   Count count_of)
{
	/* A run's second sum leaves fewer registers for loads. */
	constexpr uint32_t WAYS = 4, HELD = HAS_RUNS ? 3 : 4, LENGTH = HELD * MOE_WAVE;
	const struct moe_table *table = moe_table_get();

	moe_for_pieces(entries, moe_ceil_div(units, LENGTH), [&](uint32_t entry, uint32_t piece) {
		char *const *to = &table->rows[entry],
			    *const *rows = &table->copies[(size_t)entry * stride];
		struct moe_span span = {piece * LENGTH, units};
		uint32_t count = count_of(entry);

		if (count == MOE_NONE)
			return;
		if (type == EPD_MOE_TYPE_BF16)
			moe_wave_sum_as<EPD_MOE_TYPE_BF16, WAYS, HELD, HAS_RUNS>(to, rows, count,
										 span);
		else if (type == EPD_MOE_TYPE_FP16)
			moe_wave_sum_as<EPD_MOE_TYPE_FP16, WAYS, HELD, HAS_RUNS>(to, rows, count,
										 span);
		else
			moe_wave_sum_as<EPD_MOE_TYPE_FP32, WAYS, HELD, HAS_RUNS>(to, rows, count,
										 span);
	});
}

#endif
