/* What low-latency calls post on QPs, from the queues' counters. */
#ifndef EPD_EPBENCH_MOE_WIRE_H
#define EPD_EPBENCH_MOE_WIRE_H

#include "tools/epbench/moe/ll_calls.h"

/* Of one call. */
struct wire {
	struct epd_counters sums; /* over all ranks */
	uint64_t rows;		  /* likewise */
	uint64_t most_bytes;	  /* of any rank */
};

/* The buffer that wire_measure needs, which is at least the rank's. */
int wire_buffer_bytes(const struct rank *rank, uint64_t *bytes);
/* Collective. Takes the step, and writes what that has added to the counters of each of R peers. */
int wire_count_step(struct rank *rank, const struct step *step, struct epd_counters *peers);
/* Collective. Makes dispatches and combines, whose outputs mean nothing afterwards. */
int wire_measure(struct ll_calls *calls, struct wire wires[N_CALLS]);
void wire_report(const struct rank *rank, int call, const struct wire *wire);

#endif
