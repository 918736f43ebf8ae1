/*
 * What FP8 and LogFMT share. Both encode a row in scale blocks of 128 values, each scaled by its
 * own extremes. In this file a block is a scale block, and a team is the lanes that hold one.
 */
#ifndef EPD_MOE_FORMAT_SCALE_BLOCKS_H
#define EPD_MOE_FORMAT_SCALE_BLOCKS_H

#include "kernels/moe/common/rows.h"

constexpr uint32_t MOE_BLOCK_UNITS = EPD_MOE_SCALE_BLOCK / MOE_UNIT_VALUES;
/* Eight lanes share a block, so each has 16 bytes of FP8. A wave of one lane holds it whole. */
constexpr uint32_t MOE_TEAM = MOE_WAVE == 1 ? 1 : MOE_BLOCK_UNITS / 2;
constexpr uint32_t MOE_TEAM_HELD = MOE_BLOCK_UNITS / MOE_TEAM;
constexpr uint32_t MOE_WAVE_BLOCKS = MOE_WAVE / MOE_TEAM;

/* A lane's part of a block. Units past the row's end are zeros. */
struct moe_block_part {
	struct epd_wide units[MOE_TEAM_HELD];
	uint32_t first;
};

/* The greatest `measure` of the block's values, in all of its lanes. It passes over NaNs. */
template <typename Measure>
EPD_DEVICE float moe_block_max(const struct moe_block_part *part, float least, Measure measure)
{
	float most = least;

	EPD_UNROLL
	for (uint32_t n = 0; n < MOE_TEAM_HELD; n++) {
		struct moe_values values = moe_unpack(part->units[n]);

		EPD_UNROLL
		for (uint32_t i = 0; i < MOE_UNIT_VALUES; i++)
			most = epd_max_of(most, measure(values.of[i]));
	}
	EPD_UNROLL
	for (uint32_t step = 1; step < MOE_TEAM; step *= 2)
		most = epd_max_of(most, epd_float_of(epd_lanes_shuffle32(epd_wave_lanes(),
									 epd_float_bits(most),
									 moe_lane() ^ step)));
	return most;
}

/* A piece of a row is MOE_WAVE_BLOCKS blocks. */
template <typename Load>
EPD_DEVICE struct moe_block_part moe_block_gather(uint32_t piece, uint32_t units, Load load)
{
	struct moe_block_part part = {{}, (piece * MOE_WAVE + moe_lane()) * MOE_TEAM_HELD};

	EPD_UNROLL
	for (uint32_t n = 0; n < MOE_TEAM_HELD; n++)
		if (part.first + n < units)
			part.units[n] = load(part.first + n);
	return part;
}

EPD_DEVICE struct moe_block_part moe_block_load(const char *row, uint32_t piece, uint32_t units)
{
	return moe_block_gather(piece, units, [&](uint32_t unit) {
		return epd_wide_load((const struct epd_wide *)row + unit);
	});
}

#endif
