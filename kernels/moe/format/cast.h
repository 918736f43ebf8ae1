/* Casting a dispatch's BF16 row into a token slot, which holds its values and then its scales. */
#ifndef EPD_MOE_FORMAT_CAST_H
#define EPD_MOE_FORMAT_CAST_H

#include "kernels/moe/format/fp8.h"
#include "libclient/moe/format_abi.h"

/* The pieces cover whole words of UE8M0 scales, so that a last word's unused bytes are written. */
EPD_DEVICE uint32_t moe_cast_pieces(const struct moe_row_format *row_format)
{
	constexpr uint32_t BLOCKS = MOE_WAVE_BLOCKS > 4 ? MOE_WAVE_BLOCKS : 4;

	return moe_ceil_div(row_format->hidden, BLOCKS * EPD_MOE_SCALE_BLOCK) *
	       (BLOCKS / MOE_WAVE_BLOCKS);
}

/* By a whole wave. A row that ends in the middle of a unit is padded in its slot. */
EPD_DEVICE void moe_cast_piece(const struct moe_row_format *row_format, char *slot, const char *row,
			       uint32_t piece, const float *global_scale)
{
	uint32_t units = row_format->hidden / MOE_UNIT_VALUES, format = row_format->format;
	struct moe_block_part part = moe_block_load(row, piece, units);
	float magnitude = moe_block_max(&part, MOE_LEAST_MAGNITUDE,
					[](float value) { return __builtin_fabsf(value); });
	struct moe_scale scale = moe_scale_of(magnitude, format != EPD_MOE_FP8);
	uint32_t bits = part.first < units ? epd_float_bits(scale.stored) : 0;
	uint32_t block = part.first / MOE_BLOCK_UNITS;
	char *scales = epd_global(slot) + row_format->scales_at;

	(void)global_scale;
	EPD_UNROLL
	for (uint32_t n = 0; n < MOE_TEAM_HELD; n += 2)
		epd_bulk_store((struct epd_wide *)slot + (part.first + n) / 2, 0,
			       (int32_t)(units - part.first - n),
			       {moe_fp8_of(part.units[n], scale.multiplier),
				moe_fp8_of(part.units[n + 1], scale.multiplier)});
	if (part.first % MOE_BLOCK_UNITS)
		return;
	if (format != EPD_MOE_FP8_UE8M0 && block < row_format->scale_count)
		((moe_word *)scales)[block] = bits;
	if (format == EPD_MOE_FP8_UE8M0 && block / 4 < row_format->scale_count)
		scales[block] = (char)(bits >> EPD_FLOAT_MANTISSA_BITS);
}

#endif
