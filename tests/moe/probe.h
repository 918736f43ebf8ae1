/* A job of one rank, for the suite's own kernels. */
#ifndef EPD_TESTS_MOE_PROBE_H
#define EPD_TESTS_MOE_PROBE_H

#include <epd/epd.h>

#include "tests/moe/probe_args.h"

struct probe {
	struct epd_job *job;
	const struct epd_kernel *kernel;
};

/* Finds this kernel in $TEST_PROBES. epd_leave ends it. */
struct probe probe_open(const char *name);

#endif
