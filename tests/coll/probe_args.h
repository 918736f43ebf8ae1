#ifndef EPD_TESTS_COLL_PROBE_ARGS_H
#define EPD_TESTS_COLL_PROBE_ARGS_H

#include <epd/proto/coll.h>

/* Without `send.counts` the counts are equal. */
struct probe_args {
	struct epd_coll_view view;
	struct epd_coll_split send;
	struct epd_coll_split recv;
	uint64_t count;
	enum epd_type type;
	uint32_t calls;
	int32_t *statuses; /* of each thread */
};

#endif
