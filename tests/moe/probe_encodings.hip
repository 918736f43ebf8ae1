#include "tests/moe/probe_encodings.h"

#include "kernels/moe/format/cast.h"
#include "kernels/moe/format/wire.h"

EPD_DEVICE void round_trip(const struct encode_args *args, uint32_t index, char *slot)
{
	uint32_t units = args->wire.hidden / MOE_UNIT_VALUES;
	const struct epd_wide *row = (const struct epd_wide *)args->rows + (size_t)index * units;

	args->used[index] =
		moe_wire_encode(&args->wire, slot, [&](uint32_t unit) { return row[unit]; });
	epd_lanes_sync(epd_wave_lanes());
	/* In reverse, so that a lane decodes what others have encoded. */
	MOE_FOR_FROM (unit, MOE_WAVE - 1 - moe_lane(), units, MOE_WAVE)
		((struct moe_values *)args->decoded)[(size_t)index * units + unit] =
			moe_wire_decode(&args->wire, slot, unit);
}

EPD_KERNEL(encode, struct encode_args)
{
	if (epd_block_x() == 0 && epd_thread_x() == 0)
		*args.is_fnuz = EPD_FP8_FNUZ;
	MOE_FOR_FROM (index, epd_block_x() * moe_waves() + moe_wave(), args.count,
		      epd_blocks_x() * moe_waves()) {
		char *slot = args.slots + (size_t)index * args.slot_bytes;

		if (!args.cast.casts) {
			round_trip(&args, index, slot);
			continue;
		}
		MOE_FOR_FROM (piece, 0, moe_cast_pieces(&args.cast), 1)
			moe_cast_piece(&args.cast, slot,
				       (const char *)(args.rows + (size_t)index * args.cast.hidden),
				       piece, args.global_scale);
	}
}
