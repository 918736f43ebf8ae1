/* What libepd and the high-throughput kernels agree on, beside kernel_abi.h. */
#ifndef EPD_CLIENT_MOE_HT_ABI_H
#define EPD_CLIENT_MOE_HT_ABI_H

#include "libclient/moe/kernel_abi.h"

enum {
	MOE_BIASES = 2,
	MOE_TOKEN_ROWS_AT = 2,	/* the column of `token_rows` with the first choice's row */
	MOE_POSITION_BITS = 20, /* of a choice in a grouped plan; its expert lies above them */
	MOE_SCALE_TILE_ROWS = 128,
	/* The table has a chunk's terms in the order of summing, and from here on by slot. */
	MOE_BY_SLOT_AT = MOE_TABLE_COPIES / 2,
};

static_assert(EPD_MOE_MAX_TOKENS < 1 << MOE_POSITION_BITS, "a position fits below its expert");

struct moe_layout_args {
	struct moe_buffer buffer;
	struct epd_moe_layout_args given;
	const uint32_t *node_of;
	uint32_t nodes;
};

/*
 * The start of a plan (kernels/moe/ht/plan.h). It is followed by [R + 1] first rows by source, [R]
 * tokens sent by rank, and [R, T] positions or -1. A grouped plan (kernels/moe/ht/groups.h) goes on
 * with [T, K] choices and [L, R + 1] first rows by expert and source.
 */
struct moe_plan {
	uint32_t routing_id; /* as a low-latency handle's */
	uint32_t tokens;
	uint32_t ranks;
	uint32_t rank;
	/* 0 unless the plan is grouped. */
	uint32_t experts;
	uint32_t topk;
	uint32_t grouped_rows;
	uint32_t unused;
};

struct moe_plan_args {
	struct moe_buffer buffer;
	struct moe_params params;
	uint32_t params_hash;
	struct epd_moe_ht_plan_args given;
	uint32_t local_experts;
	uint64_t segment_bytes; /* for `rank_prefix`; 0 if the buffer has no room for that */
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
	uint32_t rows;	   /* of a dispatch's outputs, or a combine's inputs */
	uint32_t received; /* the most tokens that those and `token_rows` have room for */
	uint32_t chunk;	   /* the most tokens in a chunk */
	uint32_t row_bytes;
	uint32_t table_bytes;
	uint32_t extras_at; /* in a token slot */
	uint32_t extra_words;
	uint32_t token_slot_bytes;
	/* The slots that a token has in staging, and in an inbox. See kernels/moe/ht/terms.h. */
	uint32_t staged_terms;
	uint32_t sent_terms;
	uint32_t staging_bufs;	  /* for each channel and barrier */
	uint32_t outbox_bufs;	  /* for each channel */
	uint32_t x_in_heap;	  /* so members and queues may read x where it lies */
	uint64_t chunk_buf_bytes; /* in an inbox or the outbox */
	uint64_t staging_buf_bytes;
	uint64_t inbox_bytes;
	uint64_t staging;
	uint64_t outbox;
	const struct moe_plan *plan;
	const char *x;
	const float *topk_weights;
	char *out;
	float *out_weights;
};

/* The caller's scales. Where a row's lie together in whole words, each word counts as one. */
struct moe_ht_scales {
	char *data;
	uint64_t strides[2];
	uint32_t count;
	uint32_t width;
};

struct moe_ht_dispatch_args {
	struct moe_ht ht;
	uint32_t local_experts;
	uint32_t index_is_32;
	uint32_t out_in_heap; /* so peers may write rows straight into it */
	uint32_t scales_at;   /* among the extras, in words */
	struct moe_ht_scales scales;
	struct moe_ht_scales out_scales;
	const void *topk_idx;
	void *out_idx;
	int32_t *source_tokens;
	/* Only the general kernel reads the rest. */
	int32_t *token_rows;
	bool tiled_scales;
	bool global_indices;
	bool zero_padding;
};

struct moe_ht_combine_args {
	struct moe_ht ht;
	const int32_t *source_tokens;
	const char *biases[MOE_BIASES];
	/* Only the general kernel reads the rest. */
	uint32_t source_stride; /* of `source_tokens`, which by slot are a column of `token_rows` */
	uint32_t merges_nodes;	/* the sums are by node, and the job has several */
	const int32_t *token_rows;
	const uint32_t *node_of; /* which ignores shrink */
};

/*
 * The table of a chunk buffer in a combine by slot: the bytes that are sent, which the references
 * to rows follow.
 */
#define MOE_TERM_TABLE_BYTES(ht)                                                                   \
	(((ht)->chunk * (1 + MOE_OPTION((ht)->params, MOE_OPTION_WEIGHTS) *                        \
				     (ht)->params.of[MOE_PARAM_TOPK]) +                            \
	  1) /                                                                                     \
	 2 * (uint32_t)sizeof(uint64_t))

#endif
