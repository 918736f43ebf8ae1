/* What a collective posts on queues, by their counters, beside the least that it could. */
#ifndef EPD_EPBENCH_COLL_WIRE_H
#define EPD_EPBENCH_COLL_WIRE_H

#include "tools/epbench/coll/team.h"

/* The bytes that this rank has posted so far. Its stream must be idle. */
int wire_posted_bytes(const struct team *team, uint64_t *bytes);
/* Collective. Sets the result's wire bytes to means over the ranks, given this rank's in a call. */
int wire_add_to(const struct team *team, enum epd_coll_op op, const struct epd_coll_args *args,
		uint64_t posted, struct result *result);

#endif
