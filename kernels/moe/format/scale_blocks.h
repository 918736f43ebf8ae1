/*
 * What the casts and the wire formats share. They encode a row in scale blocks, each scaled by its
 * own extremes. In this file a block is a scale block, of 128 values unless it says otherwise, and
 * a team is the lanes that hold one.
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

/* A lane's units of one block of BLOCK values. Only a wave of one lane holds several blocks. */
template <uint32_t BLOCK>
constexpr uint32_t MOE_HELD_OF =
	BLOCK / MOE_UNIT_VALUES < MOE_TEAM_HELD ? BLOCK / MOE_UNIT_VALUES : MOE_TEAM_HELD;

/*
 * The greatest `measure` of the values of the block that has the lane's unit `at`, in all of its
 * lanes. It passes over NaNs.
 */
template <uint32_t BLOCK = EPD_MOE_SCALE_BLOCK, typename Measure>
EPD_DEVICE float moe_block_max(const struct moe_block_part *part, float least, Measure measure,
			       uint32_t at = 0)
{
	float most = least;

	EPD_UNROLL
	for (uint32_t n = 0; n < MOE_HELD_OF<BLOCK>; n++) {
		struct moe_values values = moe_unpack(part->units[at + n]);

		EPD_UNROLL
		for (uint32_t i = 0; i < MOE_UNIT_VALUES; i++)
			most = epd_max_of(most, measure(values.of[i]));
	}
	EPD_UNROLL
	for (uint32_t step = 1; step < BLOCK / MOE_UNIT_VALUES / MOE_HELD_OF<BLOCK>; step *= 2)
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
