/* What the host code and the kernels of `epbench moe` agree on. */
#ifndef EPD_EPBENCH_MOE_ARGS_H
#define EPD_EPBENCH_MOE_ARGS_H

#include "tools/epbench/kernels/args.h"

enum {
	PIECE_CHANNELS = 8, /* that a thread makes or checks at a time */
	SCALE_CHANNELS = 128,
	RANGE_SHIFT = 32,
	EXPERT_FACTORS = 15, /* four bits, so that a product with a value is exact in BF16 */
};

/* What an expert multiplies its rows by. */
EPD_WIRE float expert_factor(uint32_t expert)
{
	return (float)(1 + expert % EXPERT_FACTORS);
}

/* The partial sums that are rounded after an addend. Each includes those before it. */
enum addend_end {
	ENDS_NOTHING,
	ENDS_RANK,
	ENDS_NODE,
	ENDS_TOKEN,
};

/* A row that returns to a token: the token times `factor`, in BF16. */
struct addend {
	float factor;
	float weight;
	enum addend_end end;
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
	const struct addend *addends; /* [T, K], in the order in which combine adds them */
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
	uint64_t group_rows;   /* 0 where `ranges` count from the first row of all */
	const int64_t *ranges; /* [groups, ranks]: the first row << RANGE_SHIFT | the count */
	const int32_t *source_tokens;
	const void *rows;
	const float *scales;	   /* NULL for BF16 */
	uint64_t scale_strides[2]; /* within a group: of rows, and of a row's scales */
	const int64_t *experts;	   /* [rows, topk] if there is one group for all; else NULL */
	const float *weights;	   /* as `experts`; without those, [rows] or NULL */
	void *out;
	uint64_t *wrong;
};

#endif
