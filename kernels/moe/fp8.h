/* Spreading BF16 rows as FP8: a cell holds the row's bytes, and then its scales. */
#ifndef EPD_MOE_FP8_H
#define EPD_MOE_FP8_H

#include "kernels/moe/scale_blocks.h"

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

EPD_DEVICE void moe_spread_as_fp8(const struct moe_ll_dispatch_args *args, uint32_t rows,
				  uint32_t stride)
{
	const struct moe_table *table = moe_table_get();
	uint32_t format = args->ll.terms.of[MOE_TERM_FORMAT],
		 units = args->row_bytes / MOE_UNIT_VALUES;
	bool exponents = format == EPD_MOE_FP8_UE8M0;
	uint32_t blocks = args->scale_words * (exponents ? (uint32_t)sizeof(uint32_t) : 1);

	moe_for_blocks(rows, units, blocks, [&](uint32_t row, const struct moe_block_part *part) {
		float magnitude = moe_block_max(part, MOE_LEAST_MAGNITUDE,
						[](float value) { return __builtin_fabsf(value); });
		struct moe_scale scale = moe_scale_of(magnitude, format != EPD_MOE_FP8);
		uint32_t block = part->first / MOE_BLOCK_UNITS, count = table->counts[row];
		uint32_t bits = part->first < units ? epd_float_bits(scale.stored) : 0;
		bool has_scale = part->first % MOE_BLOCK_UNITS == 0 && block < blocks;
		uint64_t bytes[MOE_TEAM_HELD];

		EPD_UNROLL
		for (uint32_t n = 0; n < MOE_TEAM_HELD; n++)
			bytes[n] = moe_fp8_of(part->units[n], scale.multiplier);
		for (uint32_t spoke = row * stride; count--; spoke++) {
			char *cell = table->spokes[spoke];

			EPD_UNROLL
			for (uint32_t n = 0; n < MOE_TEAM_HELD; n++)
				if (part->first + n < units)
					((moe_narrow *)cell)[part->first + n] = bytes[n];
			if (has_scale && exponents)
				cell[args->scales_at + block] =
					(char)(bits >> EPD_FLOAT_MANTISSA_BITS);
			else if (has_scale)
				((moe_word *)(cell + args->scales_at))[block] = bits;
		}
	});
}

#endif
