/* FP8 values with a scale for each block, for casts and wire formats. */
#ifndef EPD_MOE_FORMAT_FP8_H
#define EPD_MOE_FORMAT_FP8_H

#include "kernels/moe/format/scale_blocks.h"

constexpr float MOE_LEAST_MAGNITUDE = 1e-4F;

struct moe_scale {
	float stored;
	float multiplier;
};

EPD_DEVICE struct moe_scale moe_scale_of(float magnitude, bool rounded)
{
	constexpr uint32_t MANTISSA = (1U << EPD_FLOAT_MANTISSA_BITS) - 1;
	float exact = magnitude / EPD_FP8_MAX;
	uint32_t power = (epd_float_bits(exact) + MANTISSA) & ~MANTISSA;

	if (!rounded || power == EPD_FLOAT_INFINITY)
		return {exact, EPD_FP8_MAX / magnitude};
	return {epd_float_of(power), epd_float_of(2 * epd_float_bits(1) - power)};
}

/* Passes over NaNs, which FP8's own codes keep. */
template <uint32_t BLOCK = EPD_MOE_SCALE_BLOCK>
EPD_DEVICE float moe_fp8_peak(const struct moe_block_part *part, float least, uint32_t at = 0)
{
	return moe_block_max<BLOCK>(
		part, least, [](float value) { return __builtin_fabsf(value); }, at);
}

EPD_DEVICE struct moe_values moe_fp8_values(uint64_t codes)
{
	struct moe_values values;

	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i += 2) {
		struct epd_floats pair = epd_fp8_unpack((uint32_t)(codes >> 8 * i));

		values.of[i] = pair.low;
		values.of[i + 1] = pair.high;
	}
	return values;
}

EPD_DEVICE uint64_t moe_fp8_of(struct epd_wide unit, float multiplier)
{
	struct moe_values values = moe_unpack(unit);
	uint64_t bytes = 0;

	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i += 2)
		bytes |= (uint64_t)epd_fp8_pack(values.of[i] * multiplier,
						values.of[i + 1] * multiplier)
			 << 8 * i;
	return bytes;
}

/* Stores a lane's part of a block. A row of `units` is padded with zeros to an even number. */
template <uint32_t BLOCK = EPD_MOE_SCALE_BLOCK>
EPD_DEVICE void moe_fp8_store(char *slot, uint32_t units, const struct moe_block_part *part,
			      float multiplier, uint32_t at = 0)
{
	EPD_UNROLL
	for (uint32_t n = at; n < at + MOE_HELD_OF<BLOCK>; n += 2)
		epd_bulk_store((struct epd_wide *)slot + (part->first + n) / 2, 0,
			       (int32_t)(units - part->first - n),
			       {moe_fp8_of(part->units[n], multiplier),
				moe_fp8_of(part->units[n + 1], multiplier)});
}

#endif
