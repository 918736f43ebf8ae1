/* One collective call: its arrays, the call itself, and a check of every byte. */
#ifndef EPD_TESTS_COLL_ACT_H
#define EPD_TESTS_COLL_ACT_H

#include "tests/coll/member.h"

enum placement {
	ANYWHERE, /* each rank chooses places, misalignments and working in place by itself */
	IN_HEAP,
	STAGED,
	RECV_IN_HEAP, /* and the other arrays outside it */
};

/* What all ranks have the same, unless a case wants them to disagree. */
struct plot {
	enum epd_coll_op op;
	enum epd_type type;
	uint64_t count; /* with counts for each peer, the most rows */
	uint64_t seed;	/* of the layout */
	enum placement placement;
	uint32_t blocks;
	uint64_t scale_bytes;
	uint64_t row_count;
	bool average;
	enum epd_reduction reduction;
};

struct act {
	struct member *member;
	struct plot plot;
	uint64_t data_seed;
	struct epd_coll_args args;
	struct epd_coll_alltoallv_args split_args;
	struct array send;
	struct array recv; /* the same, in place */
	struct array send_scales;
	struct array recv_scales;
	struct array counts;
};

/* No message has more than about `most_bytes`. */
struct plot plot_draw(uint64_t seed, uint64_t most_bytes);
struct act act_new(struct member *member, struct plot plot);
/* Gives the same arrays other values. */
void act_fill(struct act *act, uint64_t data_seed);
/* Of an all-to-all with counts, in the arrays that it has. */
void act_halve_counts(struct act *act);
/* A ring ends with epd_overlap_end. */
int act_call(const struct act *act);
/* From a kernel, with a block of this size, so many times. It waits, and gives their status. */
int act_call_in_kernel(const struct act *act, uint32_t threads, uint32_t calls);
/* The stream must be idle. */
void act_check(struct act *act);
/* The call has failed: what it would have written is all ones, and the rest is as it was. */
void act_check_failed(struct act *act);
/* All of the above with fresh arrays. */
void act_play(struct member *member, struct plot plot);

#endif
