/*
 * Expert-parallel dispatch and combine. docs/moe.md is the manual.
 *
 * R = ranks, E = experts, L = E / R rounded up (rank r owns experts r * L and up), K = top-k,
 * T = this rank's tokens, M = the token cap, H = the hidden size, N = tokens received,
 * S = a row's scales, A = the experts' alignment.
 *
 * Pointers are those that kernels use. Rows are aligned to 16 bytes, or to 8 where their length is
 * no multiple of 16. An array with no elements may be NULL. Each struct starts with its own size.
 *
 * Calls are enqueued on `stream`, and those on one buffer must be ordered with each other. Every
 * rank makes the same calls in the same order, but for those marked "local". A call that refuses
 * its arguments still releases the other ranks. What a kernel finds wrong, such as a bad expert or
 * a dead peer, is a fault, which on a GPU stops the stream unless the job's `on_fault` says
 * otherwise.
 */
#ifndef EPD_MOE_H
#define EPD_MOE_H

#include <epd/epd.h>

#ifdef __cplusplus
extern "C" {
#endif

struct epd_moe;

enum {
	EPD_MOE_MAX_RANKS = 2048,
	EPD_MOE_MAX_EXPERTS = 2048,
	EPD_MOE_MAX_TOPK = 32,
	EPD_MOE_MAX_TOKENS = 1000000, /* of a rank, in one call */
	EPD_MOE_MAX_HIDDEN = 1 << 20,
	EPD_MOE_MAX_BLOCKS = 320, /* of a high-throughput call: one for each CU of any GPU */
	EPD_MOE_MAX_LL_BLOCKS = 65535,
	EPD_MOE_DEFAULT_BLOCKS = 20, /* of a high-throughput call */
	EPD_MOE_DEFAULT_AMD_BLOCKS = 64,
	EPD_MOE_SCALE_BLOCK = 128, /* channels that share a scale */
	EPD_MOE_CHOICE_BITS = 12,  /* see epd_moe_ll_handle_choices */
};

enum epd_moe_index {
	EPD_MOE_INT64,
	EPD_MOE_INT32,
};

/* What a dispatch sends. Only low latency casts, from BF16; see docs/moe-formats.md. */
enum epd_moe_format {
	EPD_MOE_BF16,
	EPD_MOE_FP8,	     /* low latency casts; high throughput takes FP8 as it is */
	EPD_MOE_FP8_ROUNDED, /* a cast whose scales are powers of two */
	EPD_MOE_FP8_UE8M0,   /* and only their exponents are kept, four to an int32 */
	EPD_MOE_MXFP8,	     /* a cast with an exponent for each 32 values, four to an int32 */
	EPD_MOE_NVFP4,	     /* a cast with an FP8 scale for each 16 values, four to an int32 */
	/* Values of any type with so many bits, as they are. With 4, H is a multiple of 16. */
	EPD_MOE_BITS4,
	EPD_MOE_BITS8,
	EPD_MOE_BITS16,
	EPD_MOE_BITS32,
};

/* The rows of a dispatch's output. Within a group they go by source rank, and then by token. */
enum epd_moe_rows {
	EPD_MOE_DEFAULT_ROWS, /* low latency: PADDED. High throughput: PLAIN, with masked weights */
	EPD_MOE_PADDED,	      /* [L, R * M]: a group for each expert. Only in low latency */
	EPD_MOE_PLAIN,	      /* one group, with a row for each token that has an expert here */
	EPD_MOE_GROUPED,      /* a group for each expert, which starts at a multiple of A */
};

/* The partial sums that an unweighted combine makes and rounds, which decide the result's bits. */
enum epd_moe_sums {
	EPD_MOE_DEFAULT_SUMS, /* low latency: NO_SUMS. High throughput: by rank number */
	EPD_MOE_NO_SUMS,
	EPD_MOE_SUMS_BY_RANK,
	EPD_MOE_SUMS_BY_NODE, /* by rank, and then by node if the job has several */
};

/* Of a combine's rows, biases and output. */
enum epd_moe_type {
	EPD_MOE_TYPE_BF16,
	EPD_MOE_TYPE_FP16,
	EPD_MOE_TYPE_FP32,
};

/* A lossy encoding of the rows that a low-latency combine returns. */
enum epd_moe_wire {
	EPD_MOE_WIRE_EXACT,
	EPD_MOE_WIRE_FP8,	 /* a plain cast, with no scale */
	EPD_MOE_WIRE_FP8_BLOCKS, /* with a scale for each block of values */
	EPD_MOE_WIRE_FP4_BLOCKS,
};

struct epd_moe_shape {
	uint32_t hidden; /* a multiple of 8 */
	uint32_t experts;
	uint32_t topk;
	uint32_t token_cap; /* only for low latency */
};

struct epd_moe_options {
	size_t size;
	uint64_t bytes;	     /* the most that the size functions below give for its calls */
	uint64_t timeout_ns; /* 0: the job's; with shrink 60 s, if the job's is only the default */
	struct epd_contexts *contexts; /* NULL: the job's own, or if those lack peers libepd's */
	const char *kernels; /* the stem of another build of the kernels. NULL: libepd's own */
	/*
	 * Of a low-latency kernel. 0: one for each SM, shared out among a process's ranks on a GPU
	 */
	uint32_t ll_blocks;
	bool shrink; /* mask a rank that is dead or past the deadline, rather than fail */
	/*
	 * All rows go by node, so a rank needs QPs only to its rails. Low-latency calls then take
	 * no ticket, and combine with EPD_MOE_SUMS_BY_NODE. It excludes `shrink`.
	 */
	bool by_node;
	bool no_second_qps; /* which only low latency uses */
	uint8_t unused;
	uint64_t in_place_bytes; /* for epd_moe_in_place_rows */
};

/* `bytes` for low-latency calls of this shape, with padded rows of BF16 or a cast, on any path. */
int epd_moe_ll_bytes(const struct epd_moe_shape *shape, uint32_t ranks, bool shrink,
		     uint64_t *bytes);
/*
 * `bytes` with which high-throughput calls of `blocks` on equal nodes run at full speed. 0 means
 * EPD_MOE_DEFAULT_BLOCKS. Far less will do: more blocks, as on AMD, share it in shorter chunks.
 */
int epd_moe_ht_bytes(const struct epd_moe_shape *shape, uint32_t ranks, uint32_t ranks_per_node,
		     uint32_t blocks, bool shrink, uint64_t *bytes);
/*
 * The heap that a buffer with these options takes at most: `bytes`, `in_place_bytes`, and with
 * `by_node` room for the messages that it relays. For several buffers, add the results.
 */
int epd_moe_heap_bytes(const struct epd_moe_options *options, uint32_t ranks, uint64_t *bytes);

/* Collective, on the host. A job may have several buffers. */
int epd_moe_create(struct epd_job *job, const struct epd_moe_options *options,
		   struct epd_moe **moe);
/*
 * Local, as epd_free is; for when the buffer's streams are idle. It waits for what was posted, and
 * for no other rank. epd_leave frees a buffer too. Accepts NULL.
 */
int epd_moe_destroy(struct epd_moe *moe);

/* Whether FP8 is e4m3fnuz (at most 240) and not e4m3fn (448). */
bool epd_moe_fp8_is_fnuz(const struct epd_moe *moe);
/* Groups of ranks that reach each other by `store`, numbered by their lowest rank. */
uint32_t epd_moe_nodes(const struct epd_moe *moe);
/* The blocks of a high-throughput call that names none. It is the same on all ranks. */
uint32_t epd_moe_default_blocks(const struct epd_moe *moe);

/* Local. As epd_fault_get and epd_fault_clear, for this buffer's faults alone. */
int epd_moe_fault_get(struct epd_moe *moe, struct epd_record *record);
int epd_moe_fault_clear(struct epd_moe *moe);

/* Local. Only a buffer with `shrink` lets a rank be masked; a rank cannot mask itself. */
int epd_moe_mask_set(struct epd_moe *moe, int rank, bool masked, void *stream);
int epd_moe_mask_clear(struct epd_moe *moe, void *stream);
/* Local. Writes [R] values: 1 if masked. */
int epd_moe_mask_get(struct epd_moe *moe, int32_t *masks, void *stream);

struct epd_moe_mask {
	uint32_t times;		   /* that the buffer has masked the rank */
	enum epd_mask_cause cause; /* of the latest of those times */
	uint32_t is_masked;	   /* now */
};

/* Local, and waits for nothing. Writes [R] of those in host memory, as kernels have left them. */
int epd_moe_mask_history(struct epd_moe *moe, struct epd_moe_mask *masks);

/* ---- Low latency ---- */

/* The size of a handle: memory of the caller's, which dispatch fills and combine reads. */
int epd_moe_ll_handle_bytes(const struct epd_moe_shape *shape, uint32_t ranks, uint64_t *bytes);
/*
 * The bytes into a handle at which its dispatch has kept `topk_idx`, as [T, K] words of 4 bytes.
 * The low EPD_MOE_CHOICE_BITS of each are 1 + the expert, or 0 for none.
 */
int epd_moe_ll_handle_choices(const struct epd_moe_shape *shape, uint32_t ranks, uint64_t *offset);

struct epd_moe_ll_dispatch_args {
	size_t size;
	struct epd_moe_shape shape;
	uint32_t tokens;
	enum epd_moe_index index;
	enum epd_moe_format format;
	enum epd_moe_rows layout;
	const void *x; /* [T, H]: BF16 for a cast, and otherwise as the format says */
	/* [T, K]; -1 is no expert. An expert named twice gets one row, or is a fault if GROUPED. */
	const void *topk_idx;

	void *out; /* [rows, H]. PADDED: [L, R * M, H], with an expert's first `counts` written */
	/* [rows, S]. PADDED: [L, S, R * M]. A cast's S is in 4-byte words, rounded up. */
	void *out_scales;
	int32_t *counts; /* [L]: each expert's tokens */
	void *handle;	 /* aligned to 16 bytes */

	/* The outputs below may be NULL. */
	int32_t *source_tokens; /* for each row, its token on its source rank */
	int64_t *ranges; /* [L, R]: each source's first place in the group << 32 | its count */
	int32_t *total_counts; /* [L]; `counts` are added */
	int64_t *wait_ns;      /* [R]; the time spent waiting for each rank is added */

	/* Scales that travel with rows that are not cast. Strides count scales. */
	const void *scales;	   /* [T, S] */
	uint32_t scale_words;	   /* S. May be 0 */
	uint32_t scale_width;	   /* the bytes of each: 1, 2 or 4. 0: 4 */
	uint64_t scale_strides[2]; /* of tokens and of a token's scales. Both 0: S and 1 */
	/* The same for `out_scales`, within each expert if PADDED. Both 0: as shown there. */
	uint64_t out_scale_strides[2];
	const float *global_scale; /* one value, for EPD_MOE_NVFP4. NULL: 1 */
	bool tiled_scales;	   /* `out_scales` are tiles of 128 rows, for block-scaled GEMMs */
	bool acquires;		   /* the receive also does what epd_moe_in_place_acquire does */

	/* The rest is for PLAIN and GROUPED. Unused rows are not written. */
	bool has_weights;    /* the same on all ranks */
	bool global_indices; /* `out_idx` has the sender's own indices */
	bool zero_padding;   /* GROUPED: zeroes rows, scales and weights up to each group's end */
	uint8_t unused[3];
	uint32_t rows;		   /* that the outputs have room for. See epd_moe_ll_most_rows */
	uint32_t expert_alignment; /* A. 0: 1 */
	const float *topk_weights; /* [T, K], with `has_weights` */
	float *out_weights; /* likewise. PLAIN: [rows, K], all of the sender's. GROUPED: [rows] */
	/* The outputs below may be NULL. */
	void *out_idx; /* PLAIN: [rows, K]: local experts, else -1 */
	/* [L]. PLAIN: running sums of aligned counts. GROUPED: a group's first row plus its count.
	 */
	int32_t *expert_ends;
	int32_t *source_ends; /* [R]: running counts of tokens by source. The last is N */
	/* [R * M, 2 + K], for each token: its source * M + its number, 0, and each choice's row or
	 * -1 */
	int32_t *token_rows;
};

/* The rows that a PLAIN or GROUPED dispatch fills at most, whatever the routing. */
int epd_moe_ll_most_rows(const struct epd_moe_shape *shape, uint32_t ranks,
			 enum epd_moe_rows layout, uint32_t expert_alignment, uint32_t *rows);

struct epd_moe_ll_combine_args {
	size_t size;
	struct epd_moe_shape shape; /* as in the dispatch, and so is `tokens` */
	uint32_t tokens;
	enum epd_moe_index index;
	bool logfmt; /* 10 bits a value on the wire, where a block's magnitudes are below 1 */
	/* x lies in the heap or a region, and stays as it is until the receive. */
	bool zero_copy;
	/*
	 * x lies in epd_moe_in_place_rows, on all ranks. The ranks of its node read it there if
	 * failed calls stop the stream and there is no shrink. Otherwise it is copied.
	 */
	bool in_place;
	bool has_weights; /* `row_weights` travel back, on all ranks */
	uint8_t unused[4];
	const void *x;	   /* with rows as in the dispatch's `out` */
	uint64_t x_stride; /* elements from row to row, a multiple of 8. 0: H */
	/* These two are for PADDED, whose sum is weighted. The other layouts' is not. */
	const void *topk_idx;	   /* [T, K]: -1, or experts that the token was dispatched to */
	const float *topk_weights; /* [T, K] */
	const void *handle;

	void *out;	  /* [T, H] */
	int64_t *wait_ns; /* as for dispatch */

	enum epd_moe_rows layout; /* as in the dispatch */
	enum epd_moe_sums sums;
	enum epd_moe_type type;
	enum epd_moe_wire wire; /* it and `logfmt` exclude each other, `zero_copy` and `in_place` */
	uint32_t rows;		/* of x, unless PADDED */
	uint32_t blocks;	/* the most to use. 0: the buffer's `ll_blocks` */
	const void *biases[2];	/* [T, H], or NULL */
	const float *row_weights; /* as the dispatch's `out_weights` */
	float *out_weights;	  /* [T, K]: from the owner of each choice, or 0 for -1 */

	/*
	 * NULL, or [L, signals_per_expert], for a kernel that is still writing x. Row i of an
	 * expert is read once signal i / `signal_rows` has reached `signal_value`. Experts go in
	 * order. With a ticket, `blocks` then limits only the send.
	 */
	const uint32_t *signals;
	uint32_t signals_per_expert;
	uint32_t signal_rows;  /* 0: one signal stands for all of an expert's rows */
	uint32_t signal_value; /* above 0 */
	uint32_t unused_too;
};

/*
 * The `bytes` that these calls need, on nodes of `ranks_per_node`. Either may be NULL. Only their
 * shapes, formats and options count, and not their arrays.
 */
int epd_moe_ll_bytes_for(const struct epd_moe_ll_dispatch_args *dispatch,
			 const struct epd_moe_ll_combine_args *combine, uint32_t ranks,
			 uint32_t ranks_per_node, bool shrink, uint64_t *bytes);

/* The buffer's `in_place_bytes`, for the experts to write their output in. NULL if it has none. */
void *epd_moe_in_place_rows(const struct epd_moe *moe);
/*
 * Waits on the stream until all ranks have finished each combine that this rank has received. Only
 * then may the rows of those combines be written again.
 */
int epd_moe_in_place_acquire(struct epd_moe *moe, void *stream);

/*
 * With `ticket` NULL these send and receive. Otherwise they only send, and epd_moe_ll_receive
 * finishes the call; until then all its arrays but the dispatch's inputs and a copied x stay in
 * use. A call must have been received before the next but one, of either mode, is made.
 */
int epd_moe_ll_dispatch(struct epd_moe *moe, const struct epd_moe_ll_dispatch_args *args,
			uint64_t *ticket, void *stream);
int epd_moe_ll_combine(struct epd_moe *moe, const struct epd_moe_ll_combine_args *args,
		       uint64_t *ticket, void *stream);
int epd_moe_ll_receive(struct epd_moe *moe, uint64_t ticket, void *stream);

/* ---- High throughput ---- */

struct epd_moe_layout_args {
	size_t size;
	uint32_t experts;
	uint32_t topk;
	uint32_t tokens;
	enum epd_moe_index index;
	const void *topk_idx; /* [T, K] */

	int32_t *tokens_per_rank;   /* [R] */
	int32_t *tokens_per_node;   /* [nodes], or NULL */
	int32_t *tokens_per_expert; /* [E] */
	uint8_t *token_in_rank;	    /* [T, R]: 0 or 1 */
};

/* Local. */
int epd_moe_layout(struct epd_moe *moe, const struct epd_moe_layout_args *args, void *stream);

/*
 * The size of a plan: memory of the caller's that holds a routing, for any number of later calls.
 */
int epd_moe_ht_plan_bytes(uint32_t tokens, uint32_t ranks, uint64_t *bytes);

struct epd_moe_ht_plan_args {
	size_t size;
	uint32_t experts;
	uint32_t tokens;
	uint32_t expert_alignment; /* rounds up the experts' counts. 0: 1 */
	uint32_t blocks;	   /* the most to use. 0: epd_moe_default_blocks */
	const uint8_t *token_in_rank;
	const int32_t *tokens_per_expert;

	void *plan; /* aligned to 16 bytes */
	/* The outputs below may be NULL. */
	int32_t *expert_rows; /* [L]: `counts`, rounded up to the alignment */
	/* [R, R]: [i][r] counts the rows that r gets from ranks 0 to i. It costs a second exchange.
	 */
	int32_t *rank_prefix;
	int32_t *counts;       /* [L]: each expert's tokens */
	int32_t *total_counts; /* [L]; `counts` are added */
	/* [L]: running sums of `expert_rows`; if GROUPED, a group's first row plus its count. */
	int32_t *expert_ends;
	int32_t *source_ends; /* [R]: running counts of tokens by source. The last is N */

	enum epd_moe_rows layout; /* a GROUPED plan serves calls of either layout */
	/* The rest is for GROUPED, where a token that names an expert twice is a fault. */
	uint32_t topk;
	enum epd_moe_index index;
	uint32_t unused;
	const void *topk_idx; /* [T, K], as in the layout step */
};

/* As epd_moe_ht_plan_bytes, for a plan of any layout. The arrays do not count. */
int epd_moe_ht_plan_bytes_for(const struct epd_moe_ht_plan_args *args, uint32_t ranks,
			      uint64_t *bytes);

/* Exchanges the counts. */
int epd_moe_ht_plan(struct epd_moe *moe, const struct epd_moe_ht_plan_args *args, void *stream);
/*
 * Local. Waits for the stream, then returns the buffer's fault, or the latest plan's N and, unless
 * NULL, its [L] `expert_rows` in host memory, whose sum is the rows of GROUPED. A caller that has
 * room for the worst case, which epd_moe_ll_most_rows gives, needs no such wait.
 */
int epd_moe_ht_counts(struct epd_moe *moe, uint32_t *rows, int32_t *expert_rows, void *stream);

struct epd_moe_ht_dispatch_args {
	size_t size;
	struct epd_moe_shape shape; /* with a `topk` of 0, no indices or weights travel */
	uint32_t tokens;
	uint32_t rows; /* that the outputs have room for: the plan's, or more */
	enum epd_moe_index index;
	enum epd_moe_format format; /* of x: BF16, FP8 or one of the BITS. Nothing is cast */
	uint32_t scale_words;	    /* S: scales that travel with each token. May be 0 */
	uint32_t blocks;	    /* as for the plan, and the same on every rank */
	const void *plan;
	const void *x;		   /* [T, H] */
	const void *scales;	   /* [T, S] */
	uint64_t scale_strides[2]; /* in scales: of tokens, and within one. Both 0: S and 1 */
	const void *topk_idx;	   /* [T, K]. GROUPED takes the plan's instead */
	const float *topk_weights; /* [T, K] */

	void *out;		/* [rows, H], by source rank and then source token */
	void *out_scales;	/* [rows, S] */
	void *out_idx;		/* [rows, K]: local experts, else -1; all -1 past row N */
	float *out_weights;	/* [rows, K]: 0 where the index is -1 */
	int32_t *source_tokens; /* [rows] or NULL: each row's token, for a combine's default sums */

	uint64_t out_scale_strides[2]; /* as `scale_strides` */
	uint32_t scale_width;	       /* the bytes of each scale: 1, 2 or 4. 0: 4 */
	/*
	 * With PLAIN or GROUPED, outputs are as in low latency. `out_idx` may be NULL, and GROUPED
	 * has none. `out_weights` has all K of the sender's, or is [rows] if GROUPED. Unused rows
	 * are not written. `token_cap` must be set.
	 */
	enum epd_moe_rows layout;
	bool tiled_scales; /* `out_scales` are tiles of 128 rows, for block-scaled GEMMs */

	/* The rest needs PLAIN or GROUPED. */
	bool has_weights;    /* the same on all ranks */
	bool global_indices; /* `out_idx` has the sender's own indices */
	bool zero_padding;   /* GROUPED: zeroes rows, scales and weights up to each group's end */
	uint32_t received;   /* the tokens that `token_rows` has room for: N or more */
	/*
	 * [received, 2 + K] or NULL. For each token: its source * M + its number, its number, and
	 * each choice's row or -1.
	 */
	int32_t *token_rows;
};

int epd_moe_ht_dispatch(struct epd_moe *moe, const struct epd_moe_ht_dispatch_args *args,
			void *stream);

struct epd_moe_ht_combine_args {
	size_t size;
	uint32_t hidden;
	uint32_t topk; /* with the default sums it may be 0, and then no weights travel */
	uint32_t tokens;
	uint32_t rows; /* of the inputs: the plan's, or more */
	uint32_t blocks;
	enum epd_moe_type type;
	const void *plan;
	const int32_t *source_tokens; /* the dispatch's, for the default sums */
	const void *x;		      /* [rows, H] */
	const float *topk_weights;    /* as the dispatch's `out_weights` */
	const void *biases[2];	      /* [T, H], or NULL */

	void *out; /* [T, H]: the sum of a token's rows and the biases */
	/* [T, K]: from the owner of each choice, or 0 for -1. The default sums add all ranks'. */
	float *out_weights;

	enum epd_moe_rows layout; /* as in the dispatch */
	enum epd_moe_sums sums;	  /* GROUPED has NO_SUMS as its default */
	/* The rest is for GROUPED, and for any but the default sums. */
	const int32_t *token_rows; /* the dispatch's */
	uint32_t received;	   /* the tokens that it has: N or more */
	bool has_weights;	   /* `topk_weights` travel back, on all ranks */
	uint8_t unused[3];
};

/*
 * As epd_moe_ht_bytes, for these calls and their plan. Either may be NULL. Only their shapes,
 * formats, options and blocks count, and not their arrays.
 */
int epd_moe_ht_bytes_for(const struct epd_moe_ht_dispatch_args *dispatch,
			 const struct epd_moe_ht_combine_args *combine, uint32_t ranks,
			 uint32_t ranks_per_node, bool shrink, uint64_t *bytes);

int epd_moe_ht_combine(struct epd_moe *moe, const struct epd_moe_ht_combine_args *args,
		       void *stream);

#ifdef __cplusplus
}
#endif

#endif
