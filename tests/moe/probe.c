#include "tests/moe/probe.h"

#include <stdlib.h>

#include "tests/support/case.h"

enum {
	HEAP_BYTES = 4096
};

struct probe probe_open(const char *name)
{
	struct epd_join_options options = epd_join_defaults();
	struct epd_library *library;
	struct probe probe;

	options.heap_size = HEAP_BYTES;
	CHECK_OK(epd_join(&options, &probe.job));
	CHECK_OK(epd_library_load(probe.job, getenv("TEST_PROBES"), &library));
	CHECK_OK(epd_kernel_find(library, name, &probe.kernel));
	return probe;
}
