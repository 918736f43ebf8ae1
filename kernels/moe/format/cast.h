/* Casting a dispatch's BF16 row into a token slot, which holds its values and then its scales. */
#ifndef EPD_MOE_FORMAT_CAST_H
#define EPD_MOE_FORMAT_CAST_H

#include "kernels/moe/format/fp4.h"
#include "kernels/moe/format/fp8.h"
#include "libclient/moe/format_abi.h"

constexpr uint32_t MOE_E8M0_NAN = 0xff;
/* Between these, no step of NVFP4's multiplier overflows. */
constexpr float MOE_LEAST_GLOBAL_SCALE = 0x1p-100F, MOE_MOST_GLOBAL_SCALE = 0x1p100F;

/* The pieces cover whole words of UE8M0 scales, so that a last word's unused bytes are written. */
EPD_DEVICE uint32_t moe_cast_pieces(const struct moe_row_format *row_format)
{
	constexpr uint32_t BLOCKS = MOE_WAVE_BLOCKS > 4 ? MOE_WAVE_BLOCKS : 4;

	return moe_ceil_div(row_format->hidden, BLOCKS * EPD_MOE_SCALE_BLOCK) *
	       (BLOCKS / MOE_WAVE_BLOCKS);
}

/* The block's first lane stores it. Blocks past the row's end fill the last word with zeros. */
template <uint32_t BLOCK, uint32_t BYTES = 1>
EPD_DEVICE void moe_cast_scale_store(const struct moe_row_format *row_format, char *slot,
				     uint32_t unit, uint32_t scale)
{
	uint32_t value = unit * MOE_UNIT_VALUES, block = value / BLOCK;
	uint32_t bits = value < row_format->hidden ? scale : 0;
	char *to = epd_global(slot) + (row_format->scales_at + block * BYTES);

	if (value % BLOCK || block * BYTES >= row_format->scale_count * (uint32_t)sizeof(uint32_t))
		return;
	if (BYTES == 1)
		*to = (char)bits;
	else
		*(moe_word *)to = bits;
}

EPD_DEVICE void moe_cast_fp8(const struct moe_row_format *row_format, char *slot,
			     const struct moe_block_part *part)
{
	struct moe_scale scale = moe_scale_of(moe_fp8_peak(part, MOE_LEAST_MAGNITUDE),
					      row_format->format != EPD_MOE_FP8);
	uint32_t bits = epd_float_bits(scale.stored);

	moe_fp8_store(slot, row_format->hidden / MOE_UNIT_VALUES, part, scale.multiplier);
	if (row_format->format == EPD_MOE_FP8_UE8M0)
		moe_cast_scale_store<EPD_MOE_SCALE_BLOCK>(row_format, slot, part->first,
							  bits >> EPD_FLOAT_MANTISSA_BITS);
	else
		moe_cast_scale_store<EPD_MOE_SCALE_BLOCK, sizeof(float)>(row_format, slot,
									 part->first, bits);
}

/*
 * The biased exponent of the least power of two that brings `peak` within FP8's range. Subtracting
 * floats' bits subtracts their exponents, and the mantissas decide whether to round up.
 */
EPD_DEVICE uint32_t moe_mx_exponent_of(float peak)
{
	uint32_t raised = epd_float_bits(peak) + epd_float_bits(2) - 1,
		 largest = epd_float_bits(EPD_FP8_MAX);

	if (epd_float_bits(peak) == EPD_FLOAT_INFINITY)
		return MOE_E8M0_NAN;
	return (moe_max(raised, largest) - largest) >> EPD_FLOAT_MANTISSA_BITS;
}

EPD_DEVICE void moe_cast_mxfp8(const struct moe_row_format *row_format, char *slot,
			       const struct moe_block_part *part)
{
	EPD_UNROLL
	for (uint32_t at = 0; at < MOE_TEAM_HELD; at += MOE_HELD_OF<MOE_MXFP8_BLOCK>) {
		uint32_t exponent = moe_mx_exponent_of(moe_fp8_peak<MOE_MXFP8_BLOCK>(part, 0, at));
		float multiplier = exponent == MOE_E8M0_NAN
					   ? 0
					   : epd_float_of((2 * EPD_FLOAT_BIAS - exponent)
							  << EPD_FLOAT_MANTISSA_BITS);

		moe_fp8_store<MOE_MXFP8_BLOCK>(slot, row_format->hidden / MOE_UNIT_VALUES, part,
					       multiplier, at);
		moe_cast_scale_store<MOE_MXFP8_BLOCK>(row_format, slot, part->first + at, exponent);
	}
}

/*
 * The scales are e4m3fn on every platform. The products and reciprocals are those of other NVFP4
 * casts, in their order, since a shorter formula would round some values the other way.
 */
EPD_DEVICE void moe_cast_nvfp4(const struct moe_row_format *row_format, char *slot,
			       const struct moe_block_part *part, float global_scale)
{
	bool is_usable =
		global_scale >= MOE_LEAST_GLOBAL_SCALE && global_scale <= MOE_MOST_GLOBAL_SCALE;

	EPD_UNROLL
	for (uint32_t at = 0; at < MOE_TEAM_HELD; at += MOE_HELD_OF<MOE_NVFP4_BLOCK>) {
		float peak = moe_fp4_peak<MOE_NVFP4_BLOCK>(part, 0, at);
		uint32_t scale =
			is_usable && epd_float_bits(peak) != EPD_FLOAT_INFINITY
				? epd_fp8_encode(global_scale * (peak * (1 / EPD_FP4_MAX)), false)
				: (uint32_t)EPD_FP8_FN_NAN;
		float multiplier =
			scale ? 1 / (epd_fp8_decode(scale, false) * (1 / global_scale)) : 0;

		moe_fp4_store<MOE_NVFP4_BLOCK>(slot, row_format->hidden / MOE_UNIT_VALUES, part,
					       multiplier, scale == EPD_FP8_FN_NAN, at);
		moe_cast_scale_store<MOE_NVFP4_BLOCK>(row_format, slot, part->first + at, scale);
	}
}

/* By a whole wave. `global_scale` may be NULL. */
EPD_DEVICE void moe_cast_piece(const struct moe_row_format *row_format, char *slot, const char *row,
			       uint32_t piece, const float *global_scale)
{
	struct moe_block_part part =
		moe_block_load(row, piece, row_format->hidden / MOE_UNIT_VALUES);

	if (__builtin_expect(row_format->format <= EPD_MOE_FP8_UE8M0, 1))
		moe_cast_fp8(row_format, slot, &part);
	else if (row_format->format == EPD_MOE_MXFP8)
		moe_cast_mxfp8(row_format, slot, &part);
	else
		moe_cast_nvfp4(row_format, slot, &part,
			       global_scale ? *epd_global(global_scale) : 1);
}

#endif
