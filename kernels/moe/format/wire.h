/*
 * The lossy encodings of the BF16 rows that a combine returns. LogFMT lays out its own slot. The
 * others have the row's codes, padded to MOE_WIRE_MULTIPLE, and then each block's FP32 scale.
 */
#ifndef EPD_MOE_FORMAT_WIRE_H
#define EPD_MOE_FORMAT_WIRE_H

#include "kernels/moe/format/fp4.h"
#include "kernels/moe/format/fp8.h"
#include "kernels/moe/format/logfmt.h"
#include "libclient/moe/format_abi.h"

/* Keeps the multiplier of a block of FP4 finite. */
constexpr float MOE_LEAST_FP4_PEAK = 0x1p-120F;

EPD_DEVICE uint32_t moe_wire_blocks(const struct moe_wire *wire)
{
	return moe_ceil_div(wire->hidden, EPD_MOE_SCALE_BLOCK);
}

EPD_DEVICE moe_word *moe_wire_scale_at(const struct moe_wire *wire, char *slot, uint32_t unit)
{
	return (moe_word *)(slot + wire->most_bytes) -
	       (moe_wire_blocks(wire) - unit / MOE_BLOCK_UNITS);
}

EPD_DEVICE void moe_wire_scale_store(const struct moe_wire *wire, char *slot, uint32_t unit,
				     float scale)
{
	if (unit % MOE_BLOCK_UNITS == 0 && unit < wire->hidden / MOE_UNIT_VALUES)
		*moe_wire_scale_at(wire, epd_global(slot), unit) = epd_float_bits(scale);
}

/* Of four BF16 values. An exponent of all ones carries into bit 15, and that sets bit 0. */
EPD_DEVICE uint64_t moe_infinities_to_nans(uint64_t values)
{
	constexpr uint64_t EACH = 0x0001000100010001, EXPONENTS = 0x7f80 * EACH;

	return values | (((values & EXPONENTS) + 0x80 * EACH) >> 15 & EACH);
}

/* Only a block that would saturate is scaled. With no scale, an infinity would saturate too. */
EPD_DEVICE void moe_wire_encode_fp8(const struct moe_wire *wire, char *slot,
				    struct moe_block_part *part)
{
	float multiplier = 1;

	if (wire->format == MOE_WIRE_FP8_BLOCKS) {
		float peak = moe_fp8_peak(part, EPD_FP8_MAX);

		multiplier = EPD_FP8_MAX / peak;
		moe_wire_scale_store(wire, slot, part->first,
				     peak > EPD_FP8_MAX ? peak * (1 / EPD_FP8_MAX) : 1);
	} else {
		EPD_UNROLL
		for (struct epd_wide &unit : part->units)
			unit = {moe_infinities_to_nans(unit.low),
				moe_infinities_to_nans(unit.high)};
	}
	moe_fp8_store(slot, wire->hidden / MOE_UNIT_VALUES, part, multiplier);
}

EPD_DEVICE void moe_wire_encode_fp4(const struct moe_wire *wire, char *slot,
				    const struct moe_block_part *part)
{
	float peak = moe_fp4_peak(part, MOE_LEAST_FP4_PEAK);

	moe_wire_scale_store(wire, slot, part->first, peak / EPD_FP4_MAX);
	moe_fp4_store(slot, wire->hidden / MOE_UNIT_VALUES, part, EPD_FP4_MAX / peak,
		      epd_float_bits(peak) == EPD_FLOAT_INFINITY);
}

/* By a whole wave, whose lanes get the row from load(unit). Returns the bytes that it used. */
template <typename Load>
EPD_DEVICE uint32_t moe_wire_encode(const struct moe_wire *wire, char *slot, Load load)
{
	uint32_t units = wire->hidden / MOE_UNIT_VALUES, overflows = 0;

	MOE_FOR_FROM (piece, 0, moe_ceil_div(moe_wire_blocks(wire), MOE_WAVE_BLOCKS), 1) {
		struct moe_block_part part = moe_block_gather(piece, units, load);

		if (wire->format == MOE_LOGFMT)
			moe_log_encode_part(slot, units, &part, &overflows);
		else if (wire->format == MOE_WIRE_FP4_BLOCKS)
			moe_wire_encode_fp4(wire, slot, &part);
		else
			moe_wire_encode_fp8(wire, slot, &part);
	}
	return wire->format == MOE_LOGFMT ? moe_log_slot_bytes(moe_wire_blocks(wire), overflows)
					  : wire->most_bytes;
}

/* By any one lane. */
EPD_DEVICE struct moe_values moe_wire_decode(const struct moe_wire *wire, const char *slot,
					     uint32_t unit)
{
	struct moe_values values;
	float scale = 1;

	if (wire->format == MOE_LOGFMT)
		return moe_log_decode(slot, moe_wire_blocks(wire), unit);
	if (wire->format != MOE_WIRE_FP8)
		scale = epd_float_of(*moe_wire_scale_at(wire, (char *)slot, unit));
	values = wire->format == MOE_WIRE_FP4_BLOCKS
			 ? moe_fp4_values(((const moe_word *)slot)[unit])
			 : moe_fp8_values(((const moe_narrow *)slot)[unit]);
	EPD_UNROLL
	for (float &value : values.of)
		value = epd_product(value, scale);
	return values;
}

#endif
