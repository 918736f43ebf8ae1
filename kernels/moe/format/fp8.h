/* FP8 values with a scale for each block, for casts and wire formats. */
#ifndef EPD_MOE_FORMAT_FP8_H
#define EPD_MOE_FORMAT_FP8_H

#include "kernels/moe/format/scale_blocks.h"
#include "libclient/moe/ll_abi.h"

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

/* The scale that a lane has to write. */
struct moe_scale_place {
	uint32_t at; /* in the token slot, or MOE_NONE */
	uint32_t bits;
};

/* By a whole wave. A row that ends in the middle of a unit is padded in its token slot. */
EPD_DEVICE void moe_fp8_cast(const struct moe_ll_dispatch_args *args, const char *row,
			     uint32_t index,
			     struct moe_piece<struct epd_wide, MOE_TEAM_HELD> *piece,
			     struct moe_scale_place *place)
{
	constexpr uint32_t HELD = MOE_TEAM_HELD / 2;
	uint32_t units = args->row_bytes / MOE_UNIT_VALUES,
		 format = args->ll.params.of[MOE_PARAM_FORMAT];
	struct moe_block_part part = moe_block_load(row, index, units);
	float magnitude = moe_block_max(&part, MOE_LEAST_MAGNITUDE,
					[](float value) { return __builtin_fabsf(value); });
	struct moe_scale scale = moe_scale_of(magnitude, format != EPD_MOE_FP8);
	uint32_t block = part.first / MOE_BLOCK_UNITS,
		 size = format == EPD_MOE_FP8_UE8M0 ? 1 : (uint32_t)sizeof(float);

	EPD_UNROLL
	for (size_t n = 0; n < HELD; n++)
		piece->held[n] = {moe_fp8_of(part.units[2 * n], scale.multiplier),
				  moe_fp8_of(part.units[2 * n + 1], scale.multiplier)};
	piece->unit = part.first / 2;
	piece->left = part.first < units
			      ? (int32_t)moe_min(moe_ceil_div(units - part.first, 2), HELD)
			      : 0;
	if (part.first % MOE_BLOCK_UNITS == 0 && block < args->row_blocks)
		*place = {args->scales_at + block * size,
			  part.first < units ? epd_float_bits(scale.stored) : 0};
}

EPD_DEVICE void moe_scale_store(const struct moe_ll_dispatch_args *args,
				struct moe_scale_place place, char *token_slot)
{
	if (args->ll.params.of[MOE_PARAM_FORMAT] == EPD_MOE_FP8_UE8M0)
		epd_global(token_slot)[place.at] = (char)(place.bits >> EPD_FLOAT_MANTISSA_BITS);
	else
		*(moe_word *)(epd_global(token_slot) + place.at) = place.bits;
}

#endif
