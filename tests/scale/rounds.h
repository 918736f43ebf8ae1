/* One rank's calls in a job of any size. Each checks every byte of its outputs. */
#ifndef EPD_TESTS_SCALE_ROUNDS_H
#define EPD_TESTS_SCALE_ROUNDS_H

#include <epd/coll.h>
#include <epd/moe.h>

enum {
	NODE_RANKS = 8
};

/* The bytes of a buffer for both rounds. */
uint64_t rounds_buffer_bytes(uint32_t world);
/* A dispatch and a combine, which go by node. */
void round_low_latency(struct epd_job *job, struct epd_moe *moe);
void round_high_throughput(struct epd_job *job, struct epd_moe *moe);
void round_allgather(struct epd_job *job, struct epd_coll *coll);

#endif
