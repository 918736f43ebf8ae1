/* One rank's low-latency dispatch and combine, as phases for the stopwatch. */
#ifndef EPD_EPBENCH_MOE_LL_CALLS_H
#define EPD_EPBENCH_MOE_LL_CALLS_H

#include "tools/epbench/moe/trip.h"

struct ll_calls {
	struct rank *rank;
	struct trip trip;
	struct epd_moe_ll_dispatch_args dispatch;
	struct epd_moe_ll_combine_args combine;
	uint32_t rows; /* that the dispatch's outputs have room for */
	uint64_t ticket;
};

/* These two need no job. The first is for the rank's calls with another `hidden` and format. */
int ll_buffer_bytes(const struct rank *rank, uint32_t hidden, bool fp8, uint64_t *bytes);
/* That a dispatch can fill, whatever the routing. */
int ll_output_rows(const struct rank *rank, uint32_t *rows);

int ll_calls_open(struct ll_calls *calls, struct rank *rank);
/* Call it whenever the rank has a new buffer. */
void ll_calls_follow_buffer(struct ll_calls *calls);

/* These take a `struct ll_calls`, or a struct that starts with one. The first two are whole. */
phase_fn ll_dispatch, ll_combine, ll_send_dispatch, ll_send_combine, ll_receive;

#endif
