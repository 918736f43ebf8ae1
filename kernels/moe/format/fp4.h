/*
 * FP4 values with a scale for each block, for casts and wire formats. FP4 has no NaN and no
 * infinity, so a block with either has zeros for values, and its scale makes them NaNs.
 */
#ifndef EPD_MOE_FORMAT_FP4_H
#define EPD_MOE_FORMAT_FP4_H

#include "kernels/moe/format/scale_blocks.h"

/* A NaN counts as infinite. */
template <uint32_t BLOCK = EPD_MOE_SCALE_BLOCK>
EPD_DEVICE float moe_fp4_peak(const struct moe_block_part *part, float least, uint32_t at = 0)
{
	auto measure = [](float value) {
		return epd_float_of(
			moe_min(epd_float_bits(value) & EPD_FLOAT_MAGNITUDE, EPD_FLOAT_INFINITY));
	};

	return moe_block_max<BLOCK>(part, least, measure, at);
}

EPD_DEVICE struct moe_values moe_fp4_values(uint32_t codes)
{
	struct moe_values values;

	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i += 2) {
		struct epd_floats pair = epd_fp4_unpack(codes >> 4 * i);

		values.of[i] = pair.low;
		values.of[i + 1] = pair.high;
	}
	return values;
}

EPD_DEVICE uint32_t moe_fp4_of(struct epd_wide unit, float multiplier)
{
	struct moe_values values = moe_unpack(unit);
	uint32_t codes = 0;

	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i += 2)
		codes |= epd_fp4_pack(values.of[i] * multiplier, values.of[i + 1] * multiplier)
			 << 4 * i;
	return codes;
}

/* Stores a lane's part of a block. A row of `units` is padded with zeros to an even number. */
template <uint32_t BLOCK = EPD_MOE_SCALE_BLOCK>
EPD_DEVICE void moe_fp4_store(char *slot, uint32_t units, const struct moe_block_part *part,
			      float multiplier, bool is_nan, uint32_t at = 0)
{
	EPD_UNROLL
	for (uint32_t n = at; n < at + MOE_HELD_OF<BLOCK>; n += 2) {
		uint64_t codes = moe_fp4_of(part->units[n], multiplier) |
				 (uint64_t)moe_fp4_of(part->units[n + 1], multiplier) << 32;

		epd_bulk_store64((moe_narrow *)slot + (part->first + n) / 2, 0,
				 (int32_t)(units - part->first - n), is_nan ? 0 : codes);
	}
}

#endif
