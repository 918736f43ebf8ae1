/*
 * Moving rows. A block first lists a batch in its table, where each row has a hub and some spokes.
 * Then its waves, a piece of a row at a time, spread each hub to its spokes or sum the spokes into
 * it.
 */
#ifndef EPD_MOE_ROWS_H
#define EPD_MOE_ROWS_H

#include "kernels/moe/block.h"

/* Loads that a lane keeps in flight. With 512 threads that is 64 KiB, enough to hide memory. */
constexpr uint32_t MOE_HELD = 8;
constexpr uint32_t MOE_UNIT_VALUES = MOE_UNIT / sizeof(uint16_t);

struct moe_table {
	char *hubs[MOE_TABLE_ROWS];
	char *spokes[MOE_TABLE_SPOKES];
	uint16_t counts[MOE_TABLE_ROWS]; /* row i has this many spokes, from i * stride on */
	uint32_t notes[MOE_TABLE_ROWS];	 /* whatever the caller wants to keep for each */
};
MOE_SHARED(moe_table)

EPD_DEVICE void moe_table_set(uint32_t row, const char *hub, uint32_t count)
{
	moe_table_get()->hubs[row] = (char *)hub;
	moe_table_get()->counts[row] = (uint16_t)count;
}

/*
 * Calls work(row, unit, end) in every lane of a wave, for pieces of at most HELD units a lane: the
 * lane's are `unit` and each MOE_WAVE after it, below `end`.
 */
template <uint32_t HELD, typename Work>
EPD_DEVICE void moe_for_pieces(uint32_t rows, struct moe_span units, Work work)
{
	uint32_t strides = moe_ceil_div(units.end - units.first, MOE_WAVE);
	uint32_t pieces = moe_ceil_div(strides, HELD);
	uint32_t length = moe_ceil_div(strides, moe_max(pieces, 1)) * MOE_WAVE;

	for (uint32_t at = epd_thread() / MOE_WAVE; at < rows * pieces; at += MOE_WAVES) {
		uint32_t row = at / pieces, first = units.first + (at - row * pieces) * length;

		work(row, first + epd_lane(), moe_min(first + length, units.end));
	}
}

EPD_DEVICE struct epd_wide moe_load(const struct epd_wide *from)
{
	return epd_bulk_load(from);
}

EPD_DEVICE void moe_store(struct epd_wide *to, struct epd_wide value)
{
	epd_bulk_store(to, value);
}

EPD_DEVICE uint64_t moe_load(const moe_narrow *from)
{
	return *from;
}

EPD_DEVICE void moe_store(moe_narrow *to, uint64_t value)
{
	*to = value;
}

template <typename Unit, uint32_t HELD>
EPD_DEVICE void moe_spread_units(uint32_t rows, uint32_t stride, uint32_t units)
{
	const struct moe_table *table = moe_table_get();

	moe_for_pieces<HELD>(rows, {0, units}, [&](uint32_t row, uint32_t unit, uint32_t end) {
		uint32_t count = table->counts[row];
		Unit held[HELD] = {};

		if (!count)
			return;
		const Unit *from = (const Unit *)table->hubs[row] + unit;

		EPD_UNROLL
		for (uint32_t n = 0; n < HELD; n++)
			if (unit + n * MOE_WAVE < end)
				held[n] = moe_load(from + (size_t)n * MOE_WAVE);
		EPD_ROLLED
		for (uint32_t spoke = row * stride; count--; spoke++) {
			Unit *to = (Unit *)table->spokes[spoke] + unit;

			EPD_UNROLL
			for (uint32_t n = 0; n < HELD; n++)
				if (unit + n * MOE_WAVE < end)
					moe_store(to + (size_t)n * MOE_WAVE, held[n]);
		}
	});
}

EPD_DEVICE void moe_spread_wide(uint32_t rows, uint32_t stride, uint32_t bytes)
{
	moe_spread_units<struct epd_wide, MOE_HELD>(rows, stride, bytes / MOE_UNIT);
}

/* Also for FP8 rows, whose length may be an odd multiple of 8. */
EPD_DEVICE void moe_spread(uint32_t rows, uint32_t stride, uint32_t bytes)
{
	if (bytes % MOE_UNIT)
		moe_spread_units<uint64_t, 2 * MOE_HELD>(rows, stride, bytes / sizeof(uint64_t));
	else
		moe_spread_wide(rows, stride, bytes);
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

EPD_DEVICE void moe_accumulate(struct moe_values *sum, struct moe_values values, float weight)
{
	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i++)
		sum->of[i] += values.of[i] * weight;
}

/*
 * Sums in FP32 and in the spokes' order, WAYS of them at a time. A NULL spoke counts as zeros, and
 * a row with a NULL hub is left out. `weights`, unless NULL, has one for each spoke.
 */
template <uint32_t WAYS>
EPD_DEVICE void moe_sum(uint32_t rows, uint32_t stride, struct moe_span units, const float *weights)
{
	constexpr uint32_t HELD = MOE_HELD / WAYS;
	const struct moe_table *table = moe_table_get();

	moe_for_pieces<HELD>(rows, units, [&](uint32_t row, uint32_t unit, uint32_t end) {
		struct epd_wide *to = (struct epd_wide *)table->hubs[row];
		uint32_t last = row * stride + table->counts[row];
		struct moe_values sums[HELD] = {};

		if (!to)
			return;
		EPD_ROLLED
		for (uint32_t first = row * stride; first < last; first += WAYS) {
			struct epd_wide held[WAYS][HELD] = {};

			EPD_UNROLL
			for (uint32_t way = 0; way < WAYS; way++) {
				const char *from =
					first + way < last ? table->spokes[first + way] : NULL;

				EPD_UNROLL
				for (uint32_t n = 0, at = unit; n < HELD; n++, at += MOE_WAVE)
					if (from && at < end)
						held[way][n] = epd_bulk_load(
							(const struct epd_wide *)from + at);
			}
			EPD_UNROLL
			for (uint32_t way = 0; way < WAYS; way++) {
				float weight =
					weights && first + way < last ? weights[first + way] : 1;

				EPD_UNROLL
				for (uint32_t n = 0; n < HELD; n++)
					moe_accumulate(&sums[n], moe_unpack(held[way][n]), weight);
			}
		}
		EPD_UNROLL
		for (uint32_t n = 0, at = unit; n < HELD; n++, at += MOE_WAVE)
			if (at < end)
				epd_bulk_store(to + at, moe_pack(&sums[n]));
	});
}

#endif
