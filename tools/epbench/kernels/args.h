/* What epbench's host code and its kernels agree on. */
#ifndef EPD_EPBENCH_ARGS_H
#define EPD_EPBENCH_ARGS_H

#include <epd/proto/view.h>
#include <epd/proto/wqe.h>

/* When one wave began and ended, by the device's clock. */
struct span {
	uint64_t start_ns;
	uint64_t end_ns;
};

enum transfer_kind {
	TRANSFER_PUT,
	TRANSFER_GET,
	TRANSFER_LOCAL_COPY, /* the baseline of `store` */
};

/* Message i goes from `from + i * size` to `to + i * size`. */
struct transfer_args {
	struct epd_view view;
	char *to;
	const char *from;
	uint64_t size;
	uint64_t count;
	int32_t peer;
	uint32_t kind;
	uint32_t context_each; /* message i takes explicit context `first_context + i` */
	uint32_t first_context;
	struct span *spans;
};

struct ping_args {
	uint64_t *ping;
	uint64_t *pong;
	uint64_t count;
	uint64_t timeout_ns;
	struct span *spans;
};

struct atomic_args {
	struct epd_view view;
	uint64_t *word;
	uint64_t *olds;
	uint64_t count;
	int32_t peer;
	uint32_t compare_swap;
	struct span *spans;
};

/* The state that the baseline's protocol adds to a queue. */
struct in_order_queue {
	uint64_t lock EPD_OWN_LINE;
	uint64_t rung EPD_OWN_LINE;
};

struct sighting {
	uint64_t doorbell;
	uint64_t at_ns;
};

/* Wave w's post i takes explicit context (w + i) % queues, and sets `to[i * waves + w]`. */
struct post_args {
	struct epd_view view;
	uint64_t *to;
	uint64_t seed;
	int32_t peer;
	uint32_t waves;
	uint32_t queues;
	uint32_t posts; /* by each wave */
	struct span *spans;

	struct in_order_queue *in_order;
	uint32_t ring_every;

	uint32_t traced;     /* messages on the first queue, which a traced run follows */
	uint64_t *posted_ns; /* by index, modulo `traced` */
	struct sighting *sightings;
};

enum {
	BLOCK_THREADS = 256, /* on a GPU */
	WIDE_BYTES = 16,
	TILE_WIDES = 4 * BLOCK_THREADS, /* that a block of a plain write or copy takes at a time */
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

/* BF16: out [rows, columns] = in [rows, depth] x the transpose of weights [columns, depth]. */
struct gemm_args {
	uint16_t *out;
	const uint16_t *in;
	const uint16_t *weights;
	uint64_t rows;
	uint64_t columns;
	uint64_t depth;
};

/* The data: a different word for every seed and position. */
EPD_WIRE uint64_t pattern_word(uint64_t seed, uint64_t position)
{
	return (seed + position) * 0x9e3779b97f4a7c15;
}

/* Each bit of the result depends on every bit of both. */
EPD_WIRE uint64_t random_word(uint64_t seed, uint64_t position)
{
	uint64_t word = pattern_word(seed, position);

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

#endif
