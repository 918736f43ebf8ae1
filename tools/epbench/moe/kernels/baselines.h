/* The plain puts that dispatch and combine are set beside. */
#ifndef EPD_EPBENCH_MOE_BASELINES_H
#define EPD_EPBENCH_MOE_BASELINES_H

#include "tools/epbench/kernels/plain.h"
#include "tools/epbench/kernels/waves.h"
#include "tools/epbench/moe/kernels/args.h"

EPD_KERNEL(put_rows, struct row_puts_args)
{
	int status = EPD_OK;

	for (uint64_t i = wave_number(); i < args.count && !status; i += wave_count()) {
		struct row_put put = args.puts[i];

		status = epd_put(&args.view, EPD_WAVE, args.to + put.to * args.row_bytes,
				 args.from + put.from * args.row_bytes, put.bytes, put.peer);
	}
}

EPD_KERNEL(quiet, struct row_puts_args)
{
	epd_quiet(&args.view, EPD_BLOCK);
}

#endif
