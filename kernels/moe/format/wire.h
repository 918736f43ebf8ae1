/* The lossy encodings of the BF16 rows that a combine returns. */
#ifndef EPD_MOE_FORMAT_WIRE_H
#define EPD_MOE_FORMAT_WIRE_H

#include "kernels/moe/format/logfmt.h"
#include "libclient/moe/format_abi.h"

/* By a whole wave, whose lanes call load(unit) for the row. Returns the slot's bytes that it used.
 */
template <typename Load>
EPD_DEVICE uint32_t moe_wire_encode(const struct moe_wire *wire, char *slot, Load load)
{
	return moe_log_encode(slot, wire->hidden / MOE_UNIT_VALUES, load);
}

/* By any one lane. */
EPD_DEVICE struct moe_values moe_wire_decode(const struct moe_wire *wire, const char *slot,
					     uint32_t unit)
{
	return moe_log_decode(slot, moe_ceil_div(wire->hidden, EPD_MOE_SCALE_BLOCK), unit);
}

#endif
