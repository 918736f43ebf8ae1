/* What the kernels of probes.hip take. */
#ifndef EPD_TESTS_MOE_PROBE_ARGS_H
#define EPD_TESTS_MOE_PROBE_ARGS_H

#include <epd/epd.h>
#include <stdint.h>

enum {
	BF16_CODES = 1 << 16,
	TAILS = 6,
};

/* The low halves that make a float of a BF16 value: on it, and on each side of a tie. */
#define TAIL(index) ((index) == TAILS - 1 ? 0xffffU : (index) < 2 ? (index) : 0x7fffU + (index) - 2)

/* Of one BF16 value. A pair has the negated value second. */
struct converted {
	uint32_t fp8[2]; /* e4m3fn, e4m3fnuz */
	uint32_t fp8_pair;
	uint32_t pair_is_fnuz;
	uint32_t bf16_pairs[TAILS];
};

struct convert_args {
	struct converted *results;
};

struct append_args {
	uint64_t *number;
	uint64_t digit;
};

struct put_args {
	struct epd_view view;
	uint64_t *word; /* in the heap */
	int peer;
	bool flushes;
};

struct occupy_args {
	uint64_t ns;
};

#endif
