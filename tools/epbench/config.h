/* epbench's command line. A number that was not given is 0. */
#ifndef EPD_EPBENCH_CONFIG_H
#define EPD_EPBENCH_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

struct bench;
struct config;

struct command {
	const char *name;
	int (*run)(struct bench *bench);
	/* Refuses flags that do not go together, and fills in defaults. */
	int (*settle)(struct config *config);
	const char *own_flags; /* those that not every command takes, with spaces between */
	uint64_t ranks;
	const char *kernels; /* the stem of their file in lib/epd */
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
	bool json;
};

int config_parse(struct config *config, int argc, char **argv);

#endif
