/*
 * Copying and summing rows. A block first lists a batch in its table in shared memory: for each
 * entry, one row and the addresses of its copies. Its waves then work through the table, a piece of
 * a row at a time:
 *
 *   moe_fan_out:  rows[i] --> copies[i * stride + 0 .. counts[i])
 *   moe_sum:      rows[i] <-- the sum of copies[i * stride + 0 .. counts[i])
 */
#ifndef EPD_MOE_COMMON_ROWS_H
#define EPD_MOE_COMMON_ROWS_H

#include "kernels/moe/common/block.h"

/* Loads that a lane keeps in flight. A wave then waits once for an FP8 row of most models. */
constexpr uint32_t MOE_HELD = 16;
constexpr uint32_t MOE_UNIT_VALUES = MOE_UNIT / sizeof(uint16_t);

struct moe_table {
	char *rows[MOE_TABLE_ROWS];
	char *copies[MOE_TABLE_COPIES];
	uint16_t counts[MOE_TABLE_ROWS];  /* how many copies each row has */
	uint32_t scratch[MOE_TABLE_ROWS]; /* a word for each row, for the caller's use */
};
MOE_SHARED(moe_table)

EPD_DEVICE void moe_table_set(uint32_t row, const char *address, uint32_t count)
{
	moe_table_get()->rows[row] = (char *)address;
	moe_table_get()->counts[row] = (uint16_t)count;
}

/* Hands the pieces of all rows to the block's waves round-robin, calling work(row, piece). */
template <typename Work> EPD_DEVICE void moe_for_pieces(uint32_t rows, uint32_t pieces, Work work)
{
	uint32_t piece = moe_waves() - 1 - moe_wave();

	MOE_FOR_FROM (row, 0, rows, 1) {
		EPD_ROLLED
		for (; piece < pieces; piece += moe_waves())
			work(row, piece);
		piece -= pieces;
	}
}

EPD_DEVICE struct epd_wide moe_load(const struct epd_wide *from, int32_t place, int32_t end)
{
	return epd_bulk_load(from, place, end);
}

EPD_DEVICE void moe_store(struct epd_wide *to, int32_t place, int32_t end, struct epd_wide value)
{
	epd_bulk_store(to, place, end, value);
}

EPD_DEVICE uint64_t moe_load(const moe_narrow *from, int32_t place, int32_t end)
{
	return epd_bulk_load64(from, place, end);
}

EPD_DEVICE void moe_store(moe_narrow *to, int32_t place, int32_t end, uint64_t value)
{
	epd_bulk_store64(to, place, end, value);
}

/* The part of a row that a wave holds in its registers: HELD units for each lane. */
template <typename Unit, uint32_t HELD> struct moe_piece {
	Unit held[HELD];
	uint32_t unit; /* the lane's first */
	int32_t left;  /* from there to the end */
};

template <typename Unit, uint32_t HELD>
EPD_DEVICE struct moe_piece<Unit, HELD> moe_piece_load(const char *row, uint32_t first,
						       uint32_t end)
{
	struct moe_piece<Unit, HELD> piece = {
		{}, first + moe_lane(), (int32_t)(end - first - moe_lane())
	};
	const Unit *from = (const Unit *)row + piece.unit;

	EPD_UNROLL
	for (uint32_t n = 0; n < HELD; n++)
		piece.held[n] = moe_load(from, (int32_t)(n * MOE_WAVE), piece.left);
	return piece;
}

/* Comes between a piece's loads and its stores, so that those do not wait for each other. */
template <typename Unit, uint32_t HELD>
EPD_DEVICE void moe_piece_await(const struct moe_piece<Unit, HELD> *piece)
{
	EPD_UNROLL
	for (uint32_t n = 0; n < HELD; n++)
		epd_bulk_await(piece->held[n]);
}

template <typename Unit, uint32_t HELD>
EPD_DEVICE void moe_piece_store(const struct moe_piece<Unit, HELD> *piece, char *row,
				bool is_wanted = true)
{
	Unit *to = (Unit *)row + piece->unit;

	EPD_UNROLL
	for (uint32_t n = 0; n < HELD; n++)
		moe_store(to, (int32_t)(n * MOE_WAVE), is_wanted ? piece->left : 0, piece->held[n]);
}

/*
 * By a whole wave: copies part of a row. It calls target() only once its first loads are in flight,
 * which hides the time to find the address.
 */
template <typename Unit, typename Target>
EPD_DEVICE void moe_wave_copy(const char *from, struct moe_span bytes, Target target)
{
	uint32_t first = bytes.first / (uint32_t)sizeof(Unit),
		 end = bytes.end / (uint32_t)sizeof(Unit);
	char *to = NULL;

	MOE_FOR_FROM (unit, first, end, MOE_HELD * MOE_WAVE) {
		auto piece = moe_piece_load<Unit, MOE_HELD>(from, unit, end);

		if (unit == first)
			to = target();
		moe_piece_await(&piece);
		moe_piece_store(&piece, to);
	}
}

/*
 * Copies each row of the table to all its copies. A wave takes several short pieces at a time, so
 * that short rows keep as many loads in flight as long ones.
 */
template <typename Unit>
EPD_DEVICE void moe_fan_out_units(uint32_t rows, uint32_t stride, uint32_t units)
{
	constexpr uint32_t PIECES = 4, HELD = MOE_HELD / PIECES;
	const struct moe_table *table = moe_table_get();
	uint32_t per_row = moe_ceil_div(units, HELD * MOE_WAVE), all = rows * per_row;

	MOE_FOR_FROM (first, moe_wave() * PIECES, all, moe_waves() * PIECES) {
		struct moe_piece<Unit, HELD> pieces[PIECES];
		uint32_t row = first / per_row, index = first - row * per_row, copies[PIECES],
			 counts[PIECES];

		EPD_UNROLL
		for (uint32_t n = 0; n < PIECES; n++) {
			uint32_t listed = moe_min(row, rows - 1);

			copies[n] = listed * stride;
			counts[n] = row < rows ? table->counts[listed] : 0;
			pieces[n] = moe_piece_load<Unit, HELD>(table->rows[listed],
							       index * HELD * MOE_WAVE,
							       counts[n] ? units : 0);
			row += ++index == per_row;
			index = index == per_row ? 0 : index;
		}
		EPD_UNROLL
		for (uint32_t n = 0; n < PIECES; n++)
			moe_piece_await(&pieces[n]);
		EPD_UNROLL
		for (uint32_t n = 0; n < PIECES; n++)
			MOE_FOR_FROM (copy, 0, counts[n], 1)
				moe_piece_store(&pieces[n], table->copies[copies[n] + copy]);
	}
}

EPD_DEVICE void moe_fan_out_wide(uint32_t rows, uint32_t stride, uint32_t bytes)
{
	moe_fan_out_units<struct epd_wide>(rows, stride, bytes / MOE_UNIT);
}

/* Unlike moe_fan_out_wide, also takes FP8 rows, whose length may be an odd multiple of 8. */
EPD_DEVICE void moe_fan_out(uint32_t rows, uint32_t stride, uint32_t bytes)
{
	if (bytes % MOE_UNIT)
		moe_fan_out_units<uint64_t>(rows, stride, bytes / (uint32_t)sizeof(uint64_t));
	else
		moe_fan_out_wide(rows, stride, bytes);
}

/* The BF16 values of one unit. */
struct moe_values {
	float of[MOE_UNIT_VALUES];
};

EPD_DEVICE struct moe_values moe_unpack(struct epd_wide unit)
{
	const uint32_t pairs[] = {(uint32_t)unit.low, (uint32_t)(unit.low >> 32),
				  (uint32_t)unit.high, (uint32_t)(unit.high >> 32)};
	struct moe_values values;

	EPD_UNROLL
	for (size_t i = 0; i < MOE_UNIT_VALUES / 2; i++) {
		values.of[2 * i] = epd_bf16_low(pairs[i]);
		values.of[2 * i + 1] = epd_bf16_high(pairs[i]);
	}
	return values;
}

EPD_DEVICE struct epd_wide moe_pack(const struct moe_values *values)
{
	const float *of = values->of;

	return {epd_bf16_pack(of[0], of[1]) | (uint64_t)epd_bf16_pack(of[2], of[3]) << 32,
		epd_bf16_pack(of[4], of[5]) | (uint64_t)epd_bf16_pack(of[6], of[7]) << 32};
}

/* As moe_unpack, for any epd_moe_type. A unit of FP32 has 4 values, and the rest are 0. */
EPD_DEVICE struct moe_values moe_unpack_as(uint32_t type, struct epd_wide unit)
{
	const uint32_t words[] = {(uint32_t)unit.low, (uint32_t)(unit.low >> 32),
				  (uint32_t)unit.high, (uint32_t)(unit.high >> 32)};
	struct moe_values values = {};

	if (type == EPD_MOE_TYPE_BF16)
		return moe_unpack(unit);
	EPD_UNROLL
	for (size_t i = 0; i < MOE_UNIT_VALUES / 2; i++) {
		values.of[2 * i] =
			type == EPD_MOE_TYPE_FP16 ? epd_fp16_low(words[i]) : epd_float_of(words[i]);
		values.of[2 * i + 1] = type == EPD_MOE_TYPE_FP16 ? epd_fp16_high(words[i]) : 0;
	}
	return values;
}

EPD_DEVICE struct epd_wide moe_pack_as(uint32_t type, const struct moe_values *values)
{
	uint64_t words[MOE_UNIT_VALUES / 2];

	if (type == EPD_MOE_TYPE_BF16)
		return moe_pack(values);
	EPD_UNROLL
	for (size_t i = 0; i < MOE_UNIT_VALUES / 2; i++)
		words[i] = type == EPD_MOE_TYPE_FP16
				   ? epd_fp16_pack(values->of[2 * i], values->of[2 * i + 1])
				   : epd_float_bits(values->of[2 * i]);
	return {words[0] | words[1] << 32, words[2] | words[3] << 32};
}

EPD_DEVICE void moe_accumulate(struct moe_values *sum, struct moe_values values, float weight)
{
	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i++)
		sum->of[i] = epd_multiply_add(values.of[i], weight, sum->of[i]);
}

struct moe_addend {
	const char *row;
	float weight;
	bool exists;
};

/*
 * `count` rows from `first` on that enter a sum as one addend: their own sum, rounded to BF16.
 * A second FP32 sum would not fit in the registers. So the rows are read first, and their sum is
 * kept in BF16 until the rows before them have been added:
 *
 *   listed   a b [c d e] f        read   c d e | a b | f
 *                                                ^     ^ add it
 *                                                round the sum, keep it, and start from 0
 */
struct moe_subtotal {
	uint16_t first;
	uint16_t count;
};

/* The listed row that is read `n`th. */
EPD_DEVICE uint32_t moe_subtotal_order(struct moe_subtotal subtotal, uint32_t n)
{
	if (n < subtotal.count)
		return n + subtotal.first;
	return n < (uint32_t)subtotal.first + subtotal.count ? n - subtotal.count : n;
}

/* Rounds or adds back the subtotal, if either is due once `done` rows have been added. */
template <uint32_t HELD>
EPD_DEVICE void moe_subtotal_step(struct moe_subtotal subtotal, uint32_t done,
				  struct moe_values *values, struct epd_wide *kept)
{
	if (done == subtotal.count) {
		EPD_UNROLL
		for (uint32_t n = 0; n < HELD; n++) {
			kept[n] = moe_pack(&values[n]);
			values[n] = {};
		}
	}
	if (done == (uint32_t)subtotal.first + subtotal.count) {
		EPD_UNROLL
		for (uint32_t n = 0; n < HELD; n++)
			moe_accumulate(&values[n], moe_unpack(kept[n]), 1);
	}
}

/*
 * By a whole wave: sums a piece of `count` rows, in FP32 and in their order, WAYS at a time. It
 * starts from +0, so the sign of an addend that is zero never shows.
 */
template <uint32_t WAYS, uint32_t HELD, bool HAS_SUBTOTAL = false, typename Addend>
EPD_DEVICE void moe_wave_sum(char *to, uint32_t count, struct moe_span units, Addend addend_at,
			     struct moe_subtotal subtotal = {})
{
	struct moe_piece<struct epd_wide, HELD> sum = {
		{}, units.first + moe_lane(), (int32_t)(units.end - units.first - moe_lane())
	};
	struct moe_values values[HELD] = {};

	MOE_FOR_FROM (first, 0, count, WAYS) {
		struct moe_piece<struct epd_wide, HELD> pieces[WAYS];
		struct moe_addend addends[WAYS];

		EPD_UNROLL
		for (uint32_t way = 0; way < WAYS; way++)
			addends[way] = addend_at(moe_subtotal_order(subtotal, first + way));
		EPD_UNROLL
		for (uint32_t way = 0; way < WAYS; way++)
			pieces[way] = moe_piece_load<struct epd_wide, HELD>(
				addends[way].row, units.first, addends[way].exists ? units.end : 0);
		EPD_UNROLL
		for (uint32_t way = 0; way < WAYS; way++) {
			/* Skipping the zeros of absent rows pays for the subtotal's work. */
			if (HAS_SUBTOTAL && way && first + way >= count)
				break;
			EPD_UNROLL
			for (uint32_t n = 0; n < HELD; n++)
				moe_accumulate(&values[n], moe_unpack(pieces[way].held[n]),
					       addends[way].weight);
			if (HAS_SUBTOTAL)
				moe_subtotal_step<HELD>(subtotal, first + way + 1, values,
							sum.held);
		}
	}
	EPD_UNROLL
	for (uint32_t n = 0; n < HELD; n++)
		sum.held[n] = moe_pack(&values[n]);
	moe_piece_store(&sum, to);
}

/*
 * Sums each entry's copies into its row, unless that is NULL. It reads 4 copies at a time, as a
 * token seldom has more on a node. With HAS_SUBTOTAL each entry has one of `subtotals`, which may
 * be {0, 0}.
 */
template <bool HAS_SUBTOTAL>
EPD_DEVICE void moe_sum(uint32_t rows, uint32_t stride, uint32_t units,
			const struct moe_subtotal *subtotals)
{
	constexpr uint32_t WAYS = 4, HELD = MOE_HELD / WAYS, LENGTH = HELD * MOE_WAVE;
	const struct moe_table *table = moe_table_get();

	moe_for_pieces(rows, moe_ceil_div(units, LENGTH), [&](uint32_t row, uint32_t piece) {
		uint32_t count = table->counts[row];
		auto addend_at = [&](uint32_t n) {
			return moe_addend{table->copies[row * stride + (n < count ? n : 0)], 1,
					  n < count};
		};

		if (table->rows[row])
			moe_wave_sum<WAYS, HELD, HAS_SUBTOTAL>(
				table->rows[row], count, {piece * LENGTH, units}, addend_at,
				HAS_SUBTOTAL ? subtotals[row] : moe_subtotal{});
	});
}

#endif
