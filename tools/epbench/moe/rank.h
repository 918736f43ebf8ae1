/* One rank of `epbench moe`: what both modes set up, and how they report. */
#ifndef EPD_EPBENCH_MOE_RANK_H
#define EPD_EPBENCH_MOE_RANK_H

#include "tools/epbench/moe/kernels/args.h"
#include "tools/epbench/moe/routing.h"
#include "tools/epbench/stopwatch.h"

enum {
	BF16_BYTES = 2
};

struct rank {
	struct bench *bench;
	struct epd_moe_shape shape;
	struct routing routing;
	struct tally tally;
	enum epd_moe_rows layout; /* never the default */
	bool fp8;
	bool on_gpu;
	uint64_t buffer_bytes;
	uint64_t in_place_bytes;
	uint32_t blocks;

	uint32_t nodes[EPD_MOE_MAX_RANKS]; /* for each rank, the lowest of its node */
	uint32_t rails[EPD_MOE_MAX_RANKS]; /* and its place in that node */
	uint32_t largest_node;
	struct epd_moe *moe;
	struct stopwatch watch;
};

int moe_low_latency(struct rank *rank);
int moe_high_throughput(struct rank *rank);

uint32_t rank_scales(const struct rank *rank);
/* The bytes of a dispatched row without and with its scales, and of a combined one. */
uint64_t rank_value_bytes(const struct rank *rank);
uint64_t rank_dispatch_bytes(const struct rank *rank);
uint64_t rank_combine_bytes(const struct rank *rank);

/* Joins with all ranks and a heap for a few allocations of this sum, and finds the nodes. */
int rank_join(struct rank *rank, uint64_t heap_bytes);
/* Collective. Makes `moe`. */
int rank_create_buffer(struct rank *rank, uint64_t bytes, uint32_t ll_blocks);
/* Plain device memory, until the job is left. `pointer` is the address of any kind of pointer. */
int rank_alloc(struct rank *rank, uint64_t bytes, void *pointer);
/* Like rank_alloc, and copies `values` there. */
int rank_upload(struct rank *rank, const void *values, uint64_t bytes, void *pointer);

/* For rank 0. A time's `size`, if it has one, is what a rank receives on average. */
void rank_report_method(const struct rank *rank, const char *mode);
void rank_report_time(const struct rank *rank, struct result result, const struct timing *timing);
void rank_report_heap(const struct rank *rank, const char *name, uint64_t bytes);

#endif
