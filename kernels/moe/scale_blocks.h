/* Encoding rows in blocks of 128 channels, each of which depends on its extremes. */
#ifndef EPD_MOE_SCALE_BLOCKS_H
#define EPD_MOE_SCALE_BLOCKS_H

#include "kernels/moe/rows.h"

constexpr uint32_t MOE_BLOCK_UNITS = EPD_MOE_SCALE_BLOCK / MOE_UNIT_VALUES;
/* Sixteen lanes share a block, but a wave of one lane holds it whole. */
constexpr uint32_t MOE_TEAM = MOE_WAVE == 1 ? 1 : MOE_BLOCK_UNITS;
constexpr uint32_t MOE_TEAM_HELD = MOE_BLOCK_UNITS / MOE_TEAM;
constexpr uint32_t MOE_BLOCKS_HELD = MOE_WAVE == 1 ? 1 : 2;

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
									 epd_lane() ^ step)));
	return most;
}

/*
 * Calls encode(row, part) in all lanes of a wave, for each of the `blocks` of each hub that has
 * spokes. Lanes past the last block are called too, so that they can take part in shuffles.
 */
template <typename Encode>
EPD_DEVICE void moe_for_blocks(uint32_t rows, uint32_t units, uint32_t blocks, Encode encode)
{
	constexpr uint32_t LENGTH = MOE_WAVE * MOE_TEAM_HELD * MOE_BLOCKS_HELD;
	const struct moe_table *table = moe_table_get();
	uint32_t pieces = moe_ceil_div(blocks * MOE_BLOCK_UNITS, LENGTH);

	for (uint32_t at = epd_thread() / MOE_WAVE; at < rows * pieces; at += MOE_WAVES) {
		uint32_t row = at / pieces, first = (at - row * pieces) * LENGTH + epd_lane();
		struct moe_block_part parts[MOE_BLOCKS_HELD] = {};

		if (!table->counts[row])
			continue;
		EPD_UNROLL
		for (uint32_t i = 0; i < MOE_BLOCKS_HELD; i++) {
			parts[i].first = first + i * MOE_WAVE;
			EPD_UNROLL
			for (uint32_t n = 0; n < MOE_TEAM_HELD; n++)
				if (parts[i].first + n < units)
					parts[i].units[n] = epd_bulk_load(
						(const struct epd_wide *)table->hubs[row] +
						parts[i].first + n);
		}
		EPD_UNROLL
		for (uint32_t i = 0; i < MOE_BLOCKS_HELD; i++)
			encode(row, &parts[i]);
	}
}

#endif
