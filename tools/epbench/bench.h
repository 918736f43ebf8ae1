/* One rank of a benchmark: its job, its kernels, and the helpers that all benchmarks use. */
#ifndef EPD_EPBENCH_BENCH_H
#define EPD_EPBENCH_BENCH_H

#include <epd/epd.h>

#include "tools/epbench/kernels/args.h"
#include "tools/epbench/report.h"

/* The barrier of ranks that are threads of one process. */
struct spin_barrier {
	uint64_t arrivals;
};

struct run {
	const struct config *config;
	struct report *report;
	uint64_t started_ns;
	int world;
	/* The rank within its node, if this process is one rank and that is known; else -1. */
	int local_rank;
	struct spin_barrier *threads; /* NULL if ranks are processes */
	/* For epd_join. NULL and 0 leave them to the environment. */
	const char *launch;
	const char *bootstrap;
	uint64_t timeout_ns;
};

struct bench {
	const struct run *run;
	const struct config *config;
	int rank;
	int neighbours[2];
	int device;
	int devices;
	bool is_gpu;
	struct epd_job *job;
	struct epd_meeting *meeting; /* this and the next are for nodes_join */
	bool holds_environment;
	struct epd_library *library;
	struct epd_view view;
	bool has_queues; /* some rank reaches its next one through a queue */
	int reporter;	 /* the first such rank, or else 0: a transfer's figures are its own */
	uint64_t rounds;
	uint32_t measurements_left;
	struct span *spans; /* on the device */
	struct span *host_spans;
	uint64_t *staging;
	size_t staging_bytes;
};

enum {
	NEXT,
	PREVIOUS,
	MAX_SPANS = 65536,
};

/* TRY for libepd's calls, whose failure text it takes over. */
#define EPD_TRY(call) TRY(bench_adopt(call))

static inline int bench_adopt(int status)
{
	return status ? fail(status, "%s", epd_last_error()) : 0;
}

/* Runs the command as this rank, and says so if it fails. */
int bench_run_rank(const struct run *run, int rank);

/* Fails only if the ranks never connected; `run->report->status` has any other failure. */
int bench_check_rank(const struct run *run, int rank);
int bench_check_resolve(struct config *config);
int bench_put(struct bench *bench);
int bench_get(struct bench *bench);
int bench_atomic(struct bench *bench);
int bench_post(struct bench *bench);
int bench_setup(struct bench *bench);
int bench_moe(struct bench *bench);
int bench_moe_resolve(struct config *config);
int bench_alltoall(struct bench *bench);
int bench_allgather(struct bench *bench);
int bench_reduce_scatter(struct bench *bench);
int bench_allreduce(struct bench *bench);
int bench_sweep_resolve(struct config *config);
int bench_sums_resolve(struct config *config);
int bench_overlap(struct bench *bench);
int bench_overlap_resolve(struct config *config);

struct epd_join_options bench_join_options(const struct bench *bench, uint64_t heap_size);
/* Options for contexts that reach all ranks, with an empty pool and no atomics. */
struct epd_contexts_options bench_contexts_to_all(const struct bench *bench);
/* Like bench_contexts_to_all, but to the two neighbours only. */
struct epd_contexts_options bench_contexts_options(const struct bench *bench);
int bench_join(struct bench *bench, uint64_t heap_size,
	       const struct epd_contexts_options *contexts);
int bench_load_kernels(const struct bench *bench, struct epd_job *job,
		       struct epd_library **library);

/*
 * Whether this rank reaches its next one through a queue. Collective steps must go by `has_queues`
 * instead, which is the same on all ranks.
 */
bool bench_next_on_queue(const struct bench *bench);
/* --waves, or else enough to keep the device busy. */
uint32_t bench_waves(const struct bench *bench);
/* Runs exactly `waves`, and `extra_blocks` more blocks, to their end. */
int bench_launch(struct bench *bench, const char *name, uint32_t waves, uint32_t extra_blocks,
		 const void *args, size_t args_size);
int bench_barrier(struct bench *bench);
/* Like bench_barrier, but threads leave within a microsecond of each other, and never time out. */
int bench_spin_barrier(struct bench *bench);

/*
 * Fetches the first `count` spans. `*total_ns`, if wanted, is from the first start to the last end.
 */
int bench_read_spans(struct bench *bench, uint64_t count, uint64_t *total_ns);

/* The seed of a rank's data in the current round. */
uint64_t bench_seed(const struct bench *bench, int rank);
int bench_fill(struct bench *bench, void *buffer, size_t bytes, uint64_t seed);
int bench_check(struct bench *bench, const void *buffer, size_t bytes, uint64_t seed);
/* Grows `bench->staging` to at least `bytes`. */
int bench_reserve(struct bench *bench, size_t bytes);
/* Copies into `bench->staging`. */
int bench_fetch(struct bench *bench, const void *buffer, size_t bytes);

#endif
