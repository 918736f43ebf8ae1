/* What the host code and the kernels of `epbench moe` agree on. */
#ifndef EPD_EPBENCH_MOE_ARGS_H
#define EPD_EPBENCH_MOE_ARGS_H

#include "tools/epbench/kernels/args.h"

enum {
	BLOCK_THREADS = 256, /* on a GPU */
	WIDE_BYTES = 16,
	TILE_WIDES = 4 * BLOCK_THREADS, /* that a block of a plain write or copy takes at a time */
	PIECE_CHANNELS = 8,		/* that a thread makes or checks at a time */
	SCALE_CHANNELS = 128,
	RANGE_SHIFT = 32,
};

struct stamp_args {
	uint64_t *at_ns;
	uint64_t delay_ns;
};

struct plain_args {
	void *to;
	const void *from;
	uint64_t wides;
};

/* Its places are in rows. */
struct row_put {
	uint32_t to;
	uint32_t from;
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
	uint32_t roundings; /* to BF16, that a sum may have been through */
	uint64_t *wrong;    /* becomes 1 + the position of a wrong value, if there is one */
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

/* Each bit of the result depends on every bit of both. */
EPD_WIRE uint64_t random_word(uint64_t seed, uint64_t position)
{
	uint64_t word = pattern_word(seed, position);

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

#endif
