/* What libepd and the low-latency kernels agree on, beside kernel_abi.h. */
#ifndef EPD_CLIENT_MOE_LL_ABI_H
#define EPD_CLIENT_MOE_LL_ABI_H

#include "libclient/moe/kernel_abi.h"

/* One row of a dispatch, as its source lists it. */
struct moe_entry {
	uint32_t token;
	uint32_t slot;	   /* where combine returns the row */
	uint32_t position; /* among the source's rows for the expert */
	uint32_t expert;   /* local */
} __attribute__((aligned(16)));

/*
 * The start of a handle. It is followed by [M, K] choices, [R, most_entries] routes, and [R] counts
 * of routes, with -1 for an absent source.
 */
struct moe_ll_handle {
	uint32_t key;	     /* a digest of all that its layout depends on. Never all ones */
	uint32_t routing_id; /* the buffer's id plus the number of the call that made it */
};

/* In a handle: one of a token's choices, as this rank sent it. */
struct moe_choice {
	uint32_t expert;
	uint32_t slot;
} __attribute__((aligned(8)));

/* In a handle: a row that this rank received, and the slot that combine returns it to. */
struct moe_route {
	uint32_t row;
	uint32_t slot;
} __attribute__((aligned(8)));

/*
 * How waves share the rows of all sources. Each source gets `per_source` work slices, and slice i
 * handles parts i, i + per_source, ... of that source's rows. So a wave finds its work without the
 * other sources' counts.
 */
struct moe_work_slices {
	struct moe_divisor by_ranks;
	uint32_t count;
	uint32_t waves; /* that take part */
	uint32_t per_source;
	uint32_t part_shift; /* a row has 1 << this many parts */
	uint32_t part_bytes;
};

/* What low-latency dispatch and combine share. kernels/moe/ll/common.h draws the half. */
struct moe_ll {
	struct moe_buffer buffer;
	struct moe_params params;
	uint32_t params_hash;
	uint32_t key;
	uint32_t which;
	uint32_t tokens;
	uint32_t local_experts;
	uint32_t most_entries; /* from one source */
	uint32_t index_is_32;
	uint32_t topk_shift;	   /* threads take a token's choices in groups of 1 << this */
	uint32_t list_shift;	   /* topk_shift with no minimum, for the routing block */
	uint32_t block_tokens;	   /* the most that one block takes, in kernels that go by tokens */
	uint32_t token_blocks;	   /* block b takes tokens b, b + token_blocks, ... */
	uint32_t token_slot_bytes; /* of a row on the wire */
	struct moe_divisor by_local_experts;
	struct moe_work_slices work_slices;
	uint64_t segment_bytes; /* 0 if the sources share one, as slots then keep them apart */
	uint64_t outbox;
	const void *x;
	const void *topk_idx;
	struct moe_ll_handle *handle;
	void *out;
	int64_t *wait_ns;
};

struct moe_ll_dispatch_args {
	struct moe_ll ll;
	uint32_t entries_at;
	uint32_t routing_bytes;
	uint32_t row_bytes;
	uint32_t scales_at; /* in a token slot */
	uint32_t scale_words;
	uint32_t row_blocks; /* of 128 channels; with UE8M0, enough to fill the last word */
	uint32_t *out_scales;
	int32_t *counts;
	int32_t *source_tokens;
	int64_t *ranges;
	int32_t *total_counts;
};

struct moe_ll_combine_args {
	struct moe_ll ll;
	uint32_t x_stride_bytes;
	uint32_t rows; /* of x */
	uint32_t slots;
	uint32_t wave_slots; /* of the outbox, for each wave */
	uint32_t zero_copy;
	uint32_t sum_shift; /* 1 << this many blocks share the sum of a token's row */
	uint32_t sum_units; /* and each takes this many units of it */
	const float *topk_weights;
};

#endif
