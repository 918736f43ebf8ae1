/* The clock, and the plain work that dispatch and combine are set beside. */
#ifndef EPD_EPBENCH_MOE_BASELINES_H
#define EPD_EPBENCH_MOE_BASELINES_H

#include "tools/epbench/kernels/waves.h"
#include "tools/epbench/moe/kernels/args.h"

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

EPD_KERNEL(put_rows, struct row_puts_args)
{
	int status = EPD_OK;

	for (uint64_t i = wave_number(); i < args.count && !status; i += wave_count()) {
		struct row_put put = args.puts[i];

		status = epd_put(&args.view, EPD_WAVE, args.to + put.to * args.row_bytes,
				 args.from + put.from * args.row_bytes, args.row_bytes, put.peer);
	}
}

EPD_KERNEL(quiet, struct row_puts_args)
{
	epd_quiet(&args.view, EPD_BLOCK);
}

#endif
