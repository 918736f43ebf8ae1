/* What libepd and the high-throughput kernels agree on, beside kernel_abi.h. */
#ifndef EPD_CLIENT_MOE_HT_ABI_H
#define EPD_CLIENT_MOE_HT_ABI_H

#include "libclient/moe/kernel_abi.h"

struct moe_layout_args {
	struct moe_buffer buffer;
	struct epd_moe_layout_args given;
	const uint32_t *node_of;
	uint32_t nodes;
};

/*
 * The start of a plan (kernels/moe/ht/plan.h). It is followed by [R + 1] first rows by source, [R]
 * tokens sent by rank, and [R, T] positions or -1.
 */
struct moe_plan {
	uint32_t routing_id; /* as a low-latency handle's */
	uint32_t tokens;
	uint32_t ranks;
	uint32_t rank;
};

struct moe_plan_args {
	struct moe_buffer buffer;
	struct moe_params params;
	uint32_t params_hash;
	struct epd_moe_ht_plan_args given;
	uint32_t local_experts;
	uint32_t routing_bytes;
	uint64_t segment_bytes;
	struct moe_counts *counts;
};

/*
 * What high-throughput dispatch and combine share. kernels/moe/ht/channel.h draws the half, and
 * `staging` and `outbox` are offsets in it.
 */
struct moe_ht {
	struct moe_buffer buffer;
	struct moe_params params;
	uint32_t params_hash;
	struct moe_nodes nodes;
	uint32_t tokens;
	uint32_t rows;
	uint32_t chunk; /* the most tokens in a chunk */
	uint32_t row_bytes;
	uint32_t table_bytes;
	uint32_t extras_at; /* in a token slot */
	uint32_t token_slot_bytes;
	uint32_t staging_bufs; /* for each channel and barrier */
	uint32_t outbox_bufs;  /* for each channel */
	uint32_t x_in_heap;    /* so members and queues may read x where it lies */
	uint64_t chunk_buf_bytes;
	uint64_t inbox_bytes;
	uint64_t staging;
	uint64_t outbox;
	const struct moe_plan *plan;
	const char *x;
	const float *topk_weights;
	char *out;
	float *out_weights;
};

struct moe_ht_dispatch_args {
	struct moe_ht ht;
	uint32_t local_experts;
	uint32_t index_is_32;
	uint32_t out_in_heap; /* so peers may write rows straight into it */
	const uint32_t *scales;
	uint64_t scale_strides[2];
	const void *topk_idx;
	uint32_t *out_scales;
	void *out_idx;
	int32_t *source_tokens;
};

struct moe_ht_combine_args {
	struct moe_ht ht;
	const int32_t *source_tokens;
	const char *biases[2];
};

#endif
