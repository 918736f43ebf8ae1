#include <epd/device.h>
#include <epd/platform/numbers.h>

#include "tests/moe/probe_args.h"

EPD_KERNEL(convert, struct convert_args)
{
	const uint32_t sign = 0x80000000;

	for (uint32_t code = epd_thread(); code < BF16_CODES; code += epd_block_threads()) {
		struct converted *result = &args.results[code];
		uint32_t bits = code << 16;

		result->fp8[0] = epd_fp8_encode(epd_float_of(bits), false);
		result->fp8[1] = epd_fp8_encode(epd_float_of(bits), true);
		result->fp8_pair = epd_fp8_pack(epd_float_of(bits), epd_float_of(bits ^ sign));
		result->pair_is_fnuz = EPD_FP8_FNUZ;
		for (uint32_t i = 0; i < TAILS; i++)
			result->bf16_pairs[i] =
				epd_bf16_pack(epd_float_of(bits | TAIL(i)),
					      epd_float_of((bits | TAIL(i)) ^ sign));
	}
}

/* The number's digits show which launches ran, and in which order. */
EPD_KERNEL(append, struct append_args)
{
	*args.number = *args.number * 10 + args.digit;
}

/* Posts one WQE on the view's queue to a peer. */
EPD_KERNEL(put, struct put_args)
{
	epd_put(&args.view, EPD_THREAD, args.word, args.word, sizeof(*args.word), args.peer);
	if (args.flushes)
		epd_flush(&args.view, EPD_THREAD, args.peer);
}

/* Holds its SMs, as a GEMM would. */
EPD_KERNEL(occupy, struct occupy_args)
{
	uint64_t start = epd_clock_ns();

	while (epd_clock_ns() - start < args.ns)
		epd_pause();
}
