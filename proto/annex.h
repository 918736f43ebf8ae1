/*
 * What follows the peers on a rank's report page. libepd's host side writes it for epctl, and no
 * kernel knows of it, so it is no part of the versioned layout. An older daemon leaves no room for
 * it, and an older libepd leaves it zeroed.
 */
#ifndef EPD_PROTO_ANNEX_H
#define EPD_PROTO_ANNEX_H

#include <epd/proto/layout.h>

enum {
	ANNEX_SPANS = 32,
	ANNEX_BACKLOGS = 64,
};

enum span_user {
	SPAN_UNUSED,
	SPAN_MOE,
	SPAN_COLLECTIVE,
};

/* A part of the heap in which a library keeps its signals. */
struct annex_span {
	uint64_t user;
	uint64_t offset;
	uint64_t length;
};

/* A queue with slots that are reserved and not rung, or one that kernels have given up on. */
struct annex_backlog {
	uint64_t queue; /* annex_queue_name() */
	uint64_t reserved;
	uint64_t ready;
	uint64_t failure; /* an epd_status */
};

struct annex {
	uint64_t is_written;
	uint64_t exchanges_begun; /* all-gathers on the host, which every rank makes alike */
	uint64_t exchanges_ended;
	uint64_t n_backlogs; /* as of `report_given` */
	struct annex_span spans[ANNEX_SPANS];
	struct annex_backlog backlogs[ANNEX_BACKLOGS];
};

#define REPORT_BYTES_WITH_ANNEX(world) (EPD_REPORT_PAGE_BYTES(world) + sizeof(struct annex))

static inline struct annex *annex_of(void *report_page, size_t world)
{
	return (struct annex *)((char *)report_page + EPD_REPORT_PAGE_BYTES(world));
}

static inline uint64_t annex_queue_name(uint32_t nic, uint32_t qpn)
{
	return (uint64_t)nic << 32 | qpn;
}

#endif
