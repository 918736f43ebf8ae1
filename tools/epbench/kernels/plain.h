/* The clock, and the plain work that others are set beside. */
#ifndef EPD_EPBENCH_PLAIN_H
#define EPD_EPBENCH_PLAIN_H

#include <epd/device.h>
#include <epd/platform/numbers.h>

#include "tools/epbench/kernels/args.h"

EPD_KERNEL(stamp, struct stamp_args)
{
	uint64_t start = epd_clock_ns(), now = start;

	while (now - start < args.delay_ns)
		now = epd_clock_ns();
	*args.at_ns = now;
}

EPD_KERNEL(nothing, struct plain_args)
{
	(void)args;
}

EPD_KERNEL(plain_write, struct plain_args)
{
	struct epd_wide *to = (struct epd_wide *)args.to;
	uint64_t threads = (uint64_t)epd_blocks() * epd_block_threads();

	for (uint64_t at = (uint64_t)epd_block() * epd_block_threads() + epd_thread();
	     at < args.wides; at += threads)
		epd_wide_store(to + at, {at, at});
}

EPD_KERNEL(plain_copy, struct plain_args)
{
	for (uint64_t at = (uint64_t)epd_block() * TILE_WIDES; at < args.wides;
	     at += (uint64_t)epd_blocks() * TILE_WIDES)
		epd_copy_wide((struct epd_wide *)args.to + at,
			      (const struct epd_wide *)args.from + at,
			      args.wides - at < TILE_WIDES ? args.wides - at : (uint64_t)TILE_WIDES,
			      epd_thread(), epd_block_threads());
}

/* Stands in where there is no cuBLAS. A thread for each result, and no attempt at speed. */
EPD_KERNEL(plain_gemm, struct gemm_args)
{
	uint64_t threads = (uint64_t)epd_blocks() * epd_block_threads();

	for (uint64_t at = (uint64_t)epd_block() * epd_block_threads() + epd_thread();
	     at < args.rows * args.columns; at += threads) {
		const uint16_t *row = args.in + at / args.columns * args.depth;
		const uint16_t *column = args.weights + at % args.columns * args.depth;
		float sum = 0;

		EPD_ROLLED
		for (uint64_t i = 0; i < args.depth; i++)
			sum += epd_bf16_low(row[i]) * epd_bf16_low(column[i]);
		args.out[at] = (uint16_t)epd_bf16_encode(sum);
	}
}

#endif
