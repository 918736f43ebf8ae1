/*
 * Times steps that all ranks take, by the device's clock, which a small kernel stamps before and
 * after each.
 */
#ifndef EPD_EPBENCH_STOPWATCH_H
#define EPD_EPBENCH_STOPWATCH_H

#include "tools/epbench/bench.h"

enum {
	MAX_PHASES = 2,
	MAX_STEPS = 5,	 /* in a round */
	MAX_GRAPHS = 16, /* at most one for each step and each round that is ever taken */
};

/* All but the first are for ranks that share a GPU, and are one graph on rank 0's stream. */
enum schedule {
	AT_ONCE, /* each rank takes the whole step on its own stream */
	/* Every rank's first phase, and then every rank's second. A rank's time is its share. */
	IN_TURNS,
	/*
	 * The other ranks' first phases, the last rank's whole step, and the others' second phases.
	 * Only the last rank is timed, and the gap between two bare stamps is taken off.
	 */
	LAST_ALONE,
};

/* Enqueues one rank's work. Unless ranks run at once, rank 0's thread calls it for every rank. */
typedef int phase_fn(void *rank, void *stream);

struct step {
	phase_fn *phases[MAX_PHASES];
	phase_fn *whole; /* does the work of all phases. NULL: they do, one after the other */
};

struct timing {
	double p50_us;
	double p99_us;
	uint64_t rounds;
};

double timing_gb_per_s(const struct timing *timing, uint64_t bytes);

struct recording {
	const struct step *steps;
	size_t n_steps;
	struct epd_graph *graph;
};

struct stopwatch {
	struct bench *bench;
	void *rank; /* what this rank's phases are given */
	enum schedule schedule;
	/* For LAST_ALONE: waits until what a rank's first phase sent has arrived. May be NULL. */
	phase_fn *settle;
	bool flushes;	 /* a GPU's L2 cache, before each round */
	uint64_t rounds; /* unless --iters or --seconds is given */

	void **ranks;
	uint64_t *stamps; /* on the device */
	struct span *spans;
	void *flushed;
	const struct epd_kernel *stamp;
	const struct epd_kernel *write;
	struct recording recordings[MAX_GRAPHS];
};

/* Whether all ranks are threads on one GPU. */
bool stopwatch_shares_gpu(const struct bench *bench);

/* Collective, with the fields above the gap set. */
int stopwatch_open(struct stopwatch *watch);
/* Accepts one that is half open. */
void stopwatch_close(struct stopwatch *watch);

/* Collective. Takes a step just as when it is timed, and waits until all ranks have. */
int stopwatch_take(struct stopwatch *watch, const struct step *step);
/* Collective. Times rounds of these steps, after one that warms up. */
int stopwatch_time(struct stopwatch *watch, const struct step *steps, size_t n_steps,
		   struct timing *timings);

/* For a phase that ranks take at once: the step's time starts here, after what came before. */
int stopwatch_restart(struct stopwatch *watch);
/* Enqueues a wait, in which the host can get ahead of a GPU. */
int stopwatch_idle(struct stopwatch *watch, uint64_t delay_ns);

/* Enqueues plain_write or plain_copy, with the blocks that make it fastest. */
int stopwatch_launch_plain(const struct stopwatch *watch, void *stream,
			   const struct epd_kernel *kernel, void *to, const void *from,
			   uint64_t bytes);

#endif
