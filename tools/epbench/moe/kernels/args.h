/* What the host code and the kernels of `epbench moe` agree on. */
#ifndef EPD_EPBENCH_MOE_ARGS_H
#define EPD_EPBENCH_MOE_ARGS_H

#include "tools/epbench/kernels/args.h"

enum {
	PIECE_CHANNELS = 8, /* that a thread makes or checks at a time */
	SCALE_CHANNELS = 128,
	RANGE_SHIFT = 32,
};

/* One put of the baseline. Positions count rows. */
struct row_put {
	uint32_t to;
	uint32_t from;
	uint32_t bytes;
	int32_t peer;
};

struct row_puts_args {
	struct epd_view view;
	char *to;
	const char *from;
	const struct row_put *puts;
	uint64_t count;
	uint64_t row_bytes;
};

/* One rank's tokens, on the way out or back. */
struct tokens_args {
	uint64_t seed;
	uint32_t rank;
	uint32_t tokens;
	uint32_t hidden;
	uint32_t topk;
	void *rows;
	float *scales; /* [T, S] if the rows are FP8; else NULL */
	const int64_t *experts;
	const float *weights;
	/* For high-throughput sums, [ranks]: the lowest rank of each one's node. Else NULL. */
	const uint32_t *nodes;
	uint32_t local_experts;
	uint64_t *wrong; /* becomes 1 + the position of a wrong value, if there is one */
};

/* The rows that one rank has received: a group for each expert, or one for them all. */
struct experts_args {
	uint64_t seed;
	uint32_t ranks;
	uint32_t hidden;
	uint32_t topk;
	uint32_t first_expert;
	uint32_t groups;
	uint64_t group_rows;
	const int64_t *ranges; /* [groups, ranks]: the first row << RANGE_SHIFT | the count */
	const int32_t *source_tokens;
	const void *rows;
	const float *scales;	   /* NULL for BF16 */
	uint64_t scale_strides[2]; /* within a group: of rows, and of a row's scales */
	const int64_t *experts;	   /* [rows, topk] if there is one group for all; else NULL */
	const float *weights;
	void *out;
	uint64_t *wrong;
};

#endif
