/* epbench's command line. A number that was not given is 0. */
#ifndef EPD_EPBENCH_CONFIG_H
#define EPD_EPBENCH_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include <epd/moe.h>
#include <epd/proto/coll.h>

struct bench;
struct config;
struct run;

struct command {
	const char *name;
	int (*run)(struct bench *bench);
	/* Refuses flags that do not go together, and fills in defaults. */
	int (*resolve)(struct config *config);
	const char *own_flags; /* those that not every command takes, with spaces between */
	uint64_t ranks;
	const char *kernels; /* the stem of their file in lib/epd */
	/* In place of `run`: all that a rank's process does, its output included. */
	int (*run_rank)(const struct run *run, int rank);
};

/* In each of these, the first is the default. */
enum moe_mode {
	MOE_LOW_LATENCY,
	MOE_HIGH_THROUGHPUT,
};

enum moe_routing {
	MOE_UNIFORM,
	MOE_SKEWED,
};

enum moe_format {
	MOE_FP8,
	MOE_BF16,
};

enum moe_method {
	MOE_AUTO, /* whole where ranks share a GPU, and else together */
	MOE_WHOLE,
	MOE_SPLIT,
	MOE_TOGETHER,
	MOE_CHAINED,
};

struct config {
	const struct command *command;
	const char *path;
	const char *platform;
	uint64_t ranks;
	uint64_t size;
	uint64_t depth;
	uint64_t iters;
	uint64_t run_ns;
	uint64_t waves;
	uint64_t queues;
	uint64_t idle_queues;
	bool sustained;
	bool processes;
	bool host_heap;
	bool json;

	enum moe_mode mode;
	enum moe_routing routing;
	enum moe_format format;
	enum moe_method method;
	enum epd_moe_rows layout;
	enum epd_moe_sums sums;
	uint64_t tokens;
	uint64_t hidden;
	uint64_t experts;
	uint64_t topk;
	uint64_t blocks;
	uint64_t ranks_per_node;
	bool in_heap;
	bool in_place;
	bool shrink;

	enum epd_type type;
	uint64_t max_size;
	uint64_t splits;
	bool staged;
	bool mpi;

	const char *only;
	const char *report_file;

	/* A command's `resolve` may set these; they have no flags. */
	uint64_t gpu_ranks; /* the default where ranks are threads on a GPU */
	/*
	 * Kernels of different ranks wait for each other, so no two may share a GPU's hardware
	 * queue.
	 */
	bool kernels_overlap;
	bool is_check; /* for `epbench check`: time nothing, and check every round */
};

int config_parse(struct config *config, int argc, char **argv);
/* --path, or else $EPD_PATH, or else "auto". */
const char *config_wanted_path(const struct config *config);

#endif
