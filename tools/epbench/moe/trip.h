/* A round trip that is checked on the device: fresh tokens, dispatch, the experts, and combine. */
#ifndef EPD_EPBENCH_MOE_TRIP_H
#define EPD_EPBENCH_MOE_TRIP_H

#include "tools/epbench/moe/rank.h"

enum {
	DISPATCH,
	COMBINE,
	N_CALLS,
};

struct trip {
	struct rank *rank;
	struct tokens_args tokens;
	struct experts_args experts;
	struct tokens_args sums;
	const struct epd_kernel *make_tokens;
	const struct epd_kernel *run_experts;
	const struct epd_kernel *check_sums;

	/* The mode sets the fields below. Its host checks get the same argument as its phases. */
	const struct step *steps; /* [N_CALLS] */
	int (*check_dispatch)(void *mode);
	int (*check_combine)(void *mode); /* may be NULL */
};

/* Makes the arrays of `tokens` and `sums`. The mode adds those of `experts`, and their layout. */
int trip_open(struct trip *trip, struct rank *rank, bool fp8_tokens);
/* Sets the layout of `experts` for PLAIN, or GROUPED with no alignment, from the routing alone. */
int trip_expect_packed_rows(struct trip *trip);
/* Collective. Makes a checked round trip, before anything is timed. */
int trip_go_round(struct trip *trip);
/* Collective. Repeats checked round trips, for `epbench check`. */
int trip_repeat(struct trip *trip);
/*
 * Collective. Times the steps, and then checks another round trip. Call it after all other timing.
 */
int trip_time(struct trip *trip, struct timing timings[N_CALLS]);
/* For a mode's check: each local expert's rows, in host memory, against the routing. */
int trip_check_counts(const struct trip *trip, const int32_t *counts);
void trip_report(const struct trip *trip, int call, const struct timing timings[N_CALLS],
		 const char *floor_name, double floor_us);
/* Reports the result with the call's name before its own. */
void trip_report_figure(const struct rank *rank, int call, struct result result);

#endif
