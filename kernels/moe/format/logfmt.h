/*
 * LogFMT, a wire format: a sign and a 9-bit code for each value. Code 0 is zero, and the others are
 * even steps on a log scale between the least and the greatest magnitude of the value's block.
 *
 * A token slot has 8 bytes for each unit of 8 values, then 2 more for each, then each block's
 * bounds. A block that stays BF16 takes the next free overflow, after all those, for its other 6
 * bytes a unit.
 */
#ifndef EPD_MOE_FORMAT_LOGFMT_H
#define EPD_MOE_FORMAT_LOGFMT_H

#include "kernels/moe/format/scale_blocks.h"

constexpr uint32_t MOE_CODE_BITS = 10, MOE_CODE_SIGN = 1 << (MOE_CODE_BITS - 1);
constexpr float MOE_CODE_STEPS = MOE_CODE_SIGN - 2;
constexpr float MOE_LOG_RANGE = 32;
constexpr float MOE_LEAST_NORMAL = 0x1p-126F;
constexpr uint32_t MOE_LOGFMT_UNIT_BYTES = MOE_UNIT_VALUES * MOE_CODE_BITS / 8;
constexpr uint32_t MOE_OVERFLOW_HALVES = 3;
/* In a block's bounds, of two BF16 magnitudes; the other bits then number its overflow. */
constexpr uint32_t MOE_STAYS_BF16 = 1U << 31;

typedef uint16_t moe_half __attribute__((may_alias));

struct moe_log_slot {
	moe_narrow *heads;
	moe_half *tails;
	moe_word *bounds;
	moe_half *overflows;
};

EPD_DEVICE struct moe_log_slot moe_log_slot_at(char *token_slot, uint32_t blocks)
{
	size_t units = (size_t)blocks * MOE_BLOCK_UNITS;
	moe_word *bounds = (moe_word *)(token_slot + units * MOE_LOGFMT_UNIT_BYTES);

	return {(moe_narrow *)token_slot, (moe_half *)(token_slot + units * sizeof(uint64_t)),
		bounds, (moe_half *)(bounds + blocks)};
}

EPD_DEVICE moe_half *moe_overflow_of(struct moe_log_slot token_slot, uint32_t overflow,
				     uint32_t unit)
{
	return token_slot.overflows +
	       (size_t)(overflow * MOE_BLOCK_UNITS + unit % MOE_BLOCK_UNITS) * MOE_OVERFLOW_HALVES;
}

EPD_DEVICE uint32_t moe_log_slot_bytes(uint32_t blocks, uint32_t overflows)
{
	return blocks * (MOE_BLOCK_UNITS * MOE_LOGFMT_UNIT_BYTES + (uint32_t)sizeof(uint32_t)) +
	       overflows * MOE_BLOCK_UNITS * MOE_OVERFLOW_HALVES * (uint32_t)sizeof(uint16_t);
}

struct moe_log_scale {
	float least;
	float step;
};

EPD_DEVICE struct moe_log_scale moe_log_scale_of(uint32_t bounds)
{
	float most = epd_log2(epd_bf16_high(bounds));
	float least = epd_max_of(epd_log2(epd_bf16_low(bounds)), most - MOE_LOG_RANGE);

	return {least, (most - least) / MOE_CODE_STEPS};
}

/* The nearest code by value, not by logarithm, so that sums have no bias. */
EPD_DEVICE uint32_t moe_code_of(float value, struct moe_log_scale scale)
{
	float magnitude = __builtin_fabsf(value), steps, below, above;
	uint32_t sign = value < 0 ? MOE_CODE_SIGN : 0, step = 0;

	if (magnitude < MOE_LEAST_NORMAL || 2 * magnitude < epd_exp2(scale.least))
		return 0;
	steps = (epd_log2(magnitude) - scale.least) / scale.step;
	if (steps > 0)
		step = steps < MOE_CODE_STEPS ? (uint32_t)steps : (uint32_t)MOE_CODE_STEPS - 1;
	below = epd_exp2(scale.least + scale.step * (float)step);
	above = epd_exp2(scale.least + scale.step * (float)(step + 1));
	return sign | (1 + step + (2 * magnitude > below + above));
}

EPD_DEVICE struct epd_wide moe_codes_of(struct epd_wide unit, struct moe_log_scale scale)
{
	struct moe_values values = moe_unpack(unit);
	unsigned __int128 codes = 0;

	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i++)
		codes |= (unsigned __int128)moe_code_of(values.of[i], scale) << i * MOE_CODE_BITS;
	return {(uint64_t)codes, (uint64_t)(codes >> 64)};
}

/* In all lanes of a wave. `overflows` counts those that the block's row has taken. */
EPD_DEVICE uint32_t moe_bounds_of(const struct moe_block_part *part, uint32_t *overflows)
{
	float most = moe_block_max(part, MOE_LEAST_NORMAL, [](float value) {
		return __builtin_fabsf(value) < 1 ? __builtin_fabsf(value) : 1;
	});
	float least = -moe_block_max(part, -most, [](float value) {
		return __builtin_fabsf(value) < MOE_LEAST_NORMAL ? -1 : -__builtin_fabsf(value);
	});
	uint64_t staying = epd_lanes_ballot(epd_wave_lanes(), most >= 1);
	uint32_t overflow =
		*overflows + epd_count_bits(staying & epd_low_bits(moe_lane())) / MOE_TEAM;

	*overflows += epd_count_bits(staying) / MOE_TEAM;
	return most >= 1 ? MOE_STAYS_BF16 | overflow : epd_bf16_pack(least, most);
}

EPD_DEVICE void moe_log_store(struct moe_log_slot token_slot, uint32_t bounds, uint32_t unit,
			      struct epd_wide bits)
{
	if (bounds & MOE_STAYS_BF16) {
		moe_half *overflow = moe_overflow_of(token_slot, bounds & ~MOE_STAYS_BF16, unit);

		for (uint32_t i = 0; i < MOE_OVERFLOW_HALVES; i++)
			overflow[i] = (uint16_t)(bits.high >> 16 * (i + 1));
	} else {
		bits = moe_codes_of(bits, moe_log_scale_of(bounds));
	}
	token_slot.heads[unit] = bits.low;
	token_slot.tails[unit] = (uint16_t)bits.high;
	if (unit % MOE_BLOCK_UNITS == 0)
		token_slot.bounds[unit / MOE_BLOCK_UNITS] = bounds;
}

/* By a whole wave, for each piece of a row in turn. `overflows` is as for moe_bounds_of. */
EPD_DEVICE void moe_log_encode_part(char *slot, uint32_t units, const struct moe_block_part *part,
				    uint32_t *overflows)
{
	uint32_t bounds = moe_bounds_of(part, overflows);

	EPD_UNROLL
	for (uint32_t n = 0; n < MOE_TEAM_HELD; n++)
		if (part->first + n < units)
			moe_log_store(moe_log_slot_at(slot, moe_ceil_div(units, MOE_BLOCK_UNITS)),
				      bounds, part->first + n, part->units[n]);
}

EPD_DEVICE struct moe_values moe_log_decode(const char *from, uint32_t blocks, uint32_t unit)
{
	struct moe_log_slot token_slot = moe_log_slot_at((char *)from, blocks);
	struct epd_wide bits = {token_slot.heads[unit], token_slot.tails[unit]};
	uint32_t bounds = token_slot.bounds[unit / MOE_BLOCK_UNITS];
	unsigned __int128 codes = (unsigned __int128)bits.high << 64 | bits.low;
	struct moe_log_scale scale = moe_log_scale_of(bounds);
	struct moe_values values;

	if (bounds & MOE_STAYS_BF16) {
		const moe_half *overflow = moe_overflow_of(
			token_slot, moe_min(bounds & ~MOE_STAYS_BF16, blocks - 1), unit);

		for (uint32_t i = 0; i < MOE_OVERFLOW_HALVES; i++)
			bits.high |= (uint64_t)overflow[i] << 16 * (i + 1);
		return moe_unpack(bits);
	}
	EPD_UNROLL
	for (uint32_t i = 0; i < MOE_UNIT_VALUES; i++) {
		uint32_t code = (uint32_t)(codes >> i * MOE_CODE_BITS), step = code % MOE_CODE_SIGN;
		float magnitude = step ? epd_exp2(scale.least + scale.step * (float)(step - 1)) : 0;

		values.of[i] = code & MOE_CODE_SIGN ? -magnitude : magnitude;
	}
	return values;
}

#endif
