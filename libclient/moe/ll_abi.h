/* What libepd and the low-latency kernels agree on, beside kernel_abi.h. */
#ifndef EPD_CLIENT_MOE_LL_ABI_H
#define EPD_CLIENT_MOE_LL_ABI_H

#include "libclient/moe/format_abi.h"

/*
 * The kernels' symbols. They are spelled as C++ would spell epd::dispatch, epd::combine and
 * epd::general::combine, since tools find an exchange in a profile by the last part of its name.
 */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define moe_ll_dispatch _ZN3epd8dispatchE20moe_ll_dispatch_args
#define moe_ll_combine _ZN3epd7combineE19moe_ll_combine_args
#define moe_ll_general_combine _ZN3epd7general7combineE19moe_ll_combine_args
/* NOLINTEND(bugprone-reserved-identifier) */

enum {
	MOE_PUT_ITEM_BYTES = 24,
	MOE_MOST_LL_NODES = 512, /* with more, rows go directly */
	/* The routing block counts tokens by expert, by rank and by node. */
	MOE_ROUTING_KEYS = EPD_MOE_MAX_EXPERTS + EPD_MOE_MAX_RANKS + MOE_MOST_LL_NODES,
	MOE_ROUND_CHOICES = 1024, /* that it takes at once */
	MOE_MASK_TOKENS = 32,
	MOE_TILE_ROWS = 128, /* of tiled scales */
	MOE_BIAS_COUNT = 2,
	/* The rows that a sum loads at once, and a lane's units of each: for a token, and for a
	 * rank or node. */
	MOE_TOKEN_WAYS = 8,
	MOE_TOKEN_HELD = 2,
	MOE_PARTIAL_WAYS = 4,
	MOE_PARTIAL_HELD = 4,
};

enum moe_phase {
	MOE_SENDS = 1,
	MOE_RECEIVES = 2,
};

/* The start of a handle. */
struct moe_ll_handle {
	uint32_t key;	       /* a digest of all that its layout depends on. Never all ones */
	uint32_t routing_id;   /* the buffer's id plus the number of the call that made it */
	uint32_t rows;	       /* that the dispatch's output needed; 0 for PADDED */
	uint32_t most_records; /* of one source */
	uint32_t most_tokens;  /* that one source had in all */
} __attribute__((aligned(16)));

struct moe_source {
	uint32_t records; /* all ones if the source was absent */
	uint32_t tokens;  /* that it had in all */
} __attribute__((aligned(8)));

/* A record's words. It tells of one token slot that the dispatch looked at. */
enum {
	MOE_RECORD_TOKEN,
	MOE_RECORD_MASK, /* a bit for each choice that has a row here */
	MOE_RECORD_ROWS, /* and the K rows */
};

/* Whose an expert's row is. */
struct moe_origin {
	uint32_t record; /* among those of all sources */
	uint32_t choice;
} __attribute__((aligned(8)));

/* The arrays of a handle. They may be read only if its key fits. */
struct moe_handle_parts {
	struct moe_ll_handle *head;
	struct moe_source *sources; /* [R] */
	struct moe_origin *origins; /* [L, R * M] */
	uint32_t *totals;	    /* [L]: each expert's rows */
	uint32_t *first_rows;	    /* [R, L]: of each source, in each expert. PLAIN has one */
	uint32_t *choices;	    /* [M, K]: this rank's own, as choice words */
	uint32_t *records;	    /* [R, M, MOE_RECORD_ROWS + K], by rising token */
};

/*
 * How waves share the token slots or records of all sources. Each source gets `per_source` work
 * slices, and slice i handles tasks i, i + per_source, ... of that source. So a wave finds its work
 * without the other sources' counts. A task's number is
 *
 *   | the slot or record | which of the token's rows here | which part of those rows |
 */
struct moe_work_slices {
	struct moe_divisor by_ranks;
	uint32_t count;
	uint32_t per_source;
	uint32_t part_shift;  /* a row has 1 << this many parts */
	uint32_t token_shift; /* and a token 1 << this many tasks */
	uint32_t part_bytes;
};

/* What low-latency dispatch and combine share. kernels/moe/ll/call.h draws the half. */
struct moe_ll {
	struct moe_buffer buffer;
	struct moe_params params;
	uint32_t params_hash;
	uint32_t key;
	uint32_t phases;
	uint32_t which;
	uint32_t items; /* the most into which the send is cut. No more than the blocks */
	uint32_t tokens;
	uint32_t local_experts;
	uint32_t slot_bytes;
	uint32_t list_items; /* the room in each list of puts */
	uint8_t layout;
	uint8_t index_is_32;
	uint8_t has_weights;
	uint8_t by_node;
	uint8_t has_leader; /* one block polls the peers for all */
	uint8_t team;	    /* the lanes that post to a peer which is no rail */
	uint8_t rails;
	uint8_t rail_qps;
	struct moe_divisor by_local_experts;
	struct moe_work_slices work_slices;
	uint64_t segment_bytes; /* 0 if the sources share one, as slots then keep them apart */
	uint64_t lists_at;	/* in the half, unless they fit in `own_lists` */
	void *own_lists;
	const char *x;
	const void *topk_idx;
	const float *topk_weights;
	char *out;
	float *out_weights;
	int64_t *wait_ns;
	struct moe_handle_parts handle;
};

struct moe_ll_dispatch_args {
	struct moe_ll ll;
	struct moe_row_format row;
	uint32_t x_row_bytes;
	uint32_t extras_at; /* in a token slot */
	uint32_t extra_words;
	uint32_t row_items;   /* item i takes tokens i, i + row_items, ... */
	uint32_t item_tokens; /* the most that one takes */
	uint32_t keys;
	uint32_t mask_words; /* for each key */
	uint32_t round_tokens;
	struct moe_divisor by_topk;
	const float *global_scale;
	const void *scales;
	uint64_t scale_strides[2];

	uint32_t rows;
	uint32_t alignment;
	struct moe_divisor by_alignment;
	uint8_t tiled_scales;
	uint8_t global_indices;
	uint8_t zero_padding;
	uint8_t acquires;
	void *out_scales;
	uint64_t out_scale_strides[2];
	uint64_t scale_group_stride;
	int32_t *counts;
	int32_t *source_tokens;
	int64_t *ranges;
	int32_t *total_counts;
	void *out_idx;
	int32_t *expert_ends;
	int32_t *source_ends;
	int32_t *token_rows;
};

/* How waves share sums: each takes `units` of a row, of which there are `parts`. */
struct moe_sum_parts {
	struct moe_divisor by_parts;
	uint32_t parts;
	uint32_t units;
};

struct moe_ll_combine_args {
	struct moe_ll ll;
	struct moe_wire wire;
	uint32_t row_bytes;
	uint32_t row_at; /* in a slot, after the weights */
	uint32_t x_stride_bytes;
	uint32_t rows;	      /* of x */
	uint32_t token_slots; /* that a token has in a segment */
	uint8_t type;
	uint8_t merges;	      /* a rank returns one row for a token */
	uint8_t sums_by_node; /* and the job has several nodes */
	uint8_t sorts;	      /* terms are not summed in the order of their choices */
	uint8_t nests;	      /* the token's own rank may have partial sums to make */
	uint8_t zero_copy;    /* queues read x itself, where they can */
	uint8_t flushes;      /* and must have done so when the receive ends */
	uint8_t reads_in_place;
	uint8_t reads_own_rows; /* the receive takes this rank's own rows from x */
	uint8_t moves_rows;
	uint8_t by_expert; /* waves share the rows by their place in x, and not by record */
	uint8_t biases;
	uint64_t outbox;
	uint64_t table;		/* by node: a mask of choices for each slot of the outbox */
	uint32_t batched_slots; /* of the outbox; the spare ones follow */
	uint32_t spare_slots;
	uint32_t sources; /* that this rank forwards for */
	struct moe_sum_parts sums;
	const char *bias_rows[MOE_BIAS_COUNT];
	const float *row_weights;
	const uint32_t *signals;
	uint32_t signals_per_expert;
	uint32_t signal_rows;
	uint32_t signal_value;
};

#endif
