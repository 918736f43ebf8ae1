/* One rank's low-latency dispatch and combine of a scene: the arrays, the calls and the checks. */
#ifndef EPD_TESTS_MOE_LL_H
#define EPD_TESTS_MOE_LL_H

#include "tests/rigs/data/array.h"

enum {
	LL_EARLIER_TOTAL = 1000, /* what the statistics hold before a call */
	LL_SIGNAL_VALUE = 7,
	LL_TILE_ROWS = 128,
	LL_FORMS = 6,
};

struct ll {
	struct rank *rank;
	struct scene scene;
	uint64_t lost;	 /* ranks that must add nothing to the results */
	uint64_t absent; /* those that were lost when the dispatch was checked */
	size_t rows;	 /* of the dispatch's outputs */
	int dispatches;	 /* since the arrays were loaded */
	struct epd_moe_ll_dispatch_args dispatch;
	struct epd_moe_ll_combine_args combine;

	struct array x, idx, in_scales, global_scale, in_weights;
	struct array out, scales, counts, handle, sources, ranges, totals, dispatch_waits;
	struct array row_weights, out_idx, expert_ends, source_ends, token_rows;
	struct array answers, answer_weights, biases[2], signals, combine_idx, weights;
	struct array sums, returned_weights, combine_waits;
};

/* ---- ll_args.c ---- */

/* Each layout with each kind of sums that gives other bits. */
extern const struct ll_form {
	enum epd_moe_rows layout;
	enum epd_moe_sums sums;
} ll_forms[LL_FORMS];

/*
 * Makes the arrays and the arguments, and loads them. A scene that names no layout takes that of
 * $TEST_ROWS, with $TEST_SUMS.
 */
struct ll ll_new(struct rank *rank, struct scene scene);
/* What epd_moe_ll_bytes_for asks for the scene's calls. */
uint64_t ll_heap_bytes(const struct scene *scene, uint32_t ranks_per_node, bool shrink);
/* Enough for the scene's arrays, in any one arena. */
uint64_t ll_arena_bytes(const struct scene *scene);

/* ---- ll_rows.c: what a dispatch delivers, and where ---- */

size_t ll_row_bytes(const struct scene *scene);
uint32_t ll_scale_count(const struct scene *scene);
size_t ll_scale_width(const struct scene *scene);
/* Which element of `out_scales` a scale of a row is. */
size_t ll_scale_place(const struct ll *ll, size_t row, uint32_t scale);
/* 0 if the rank passes none. */
float ll_global_scale(const struct scene *scene, int rank);
/* A token's row as its rank passes it, and its own scales with no gaps. */
void ll_sent_token(const struct scene *scene, int rank, uint32_t token, void *row, void *scales);
/* The same as they must arrive. */
void ll_due_token(const struct ll *ll, int rank, uint32_t token, void *row, void *scales);

/* A walk over the tokens that this rank receives, by source and then by token. */
struct arrivals {
	const struct ll *ll;
	uint32_t rows;			      /* that the outputs need */
	uint32_t counts[EPD_MOE_MAX_EXPERTS]; /* of each local expert */
	uint32_t firsts[EPD_MOE_MAX_EXPERTS]; /* the first row of its group */
	uint32_t seen[EPD_MOE_MAX_EXPERTS];   /* its tokens up to the present one */

	uint32_t number; /* of the present token, from 1 */
	int source;
	uint32_t token;
	struct route route;
	int locals[EPD_MOE_MAX_TOPK];	  /* for each choice: the local expert, or -1 */
	int32_t row_of[EPD_MOE_MAX_TOPK]; /* and its row, or -1 */
};

struct arrivals arrivals_start(const struct ll *ll);
bool arrivals_next(struct arrivals *at);
/* A local expert's count, rounded up to the alignment. */
uint32_t arrivals_aligned(const struct arrivals *at, uint32_t local);

/* ---- ll.c ---- */

/* Fills the inputs from the scene, whose seed may have changed, and poisons the outputs. */
void ll_load(struct ll *ll);
/* Fills the combine's x, weights and signals, for the rows that the dispatch delivers. */
void ll_answer(struct ll *ll);
/* Waits until no peer reads the rows in place. ll_answer does so, unless the dispatch has. */
void ll_acquire(struct ll *ll);
/* A PADDED combine names the experts in another order than the dispatch, and leaves some out. */
struct route ll_combine_route(const struct ll *ll, uint32_t token);
/* What `owner` holds in `row_weights` for a choice of a token. */
float ll_answer_weight(const struct scene *scene, int owner, int rank, uint32_t token,
		       uint32_t slot);

int ll_dispatch(struct ll *ll, uint64_t *ticket);
int ll_combine(struct ll *ll, uint64_t *ticket);
void ll_receive(struct ll *ll, uint64_t ticket);
/* ll_dispatch or ll_combine, as a whole call or with its receive at once. */
void ll_make(struct ll *ll, int (*send)(struct ll *, uint64_t *), bool takes_ticket);

/* A call and its check. The combine's includes ll_answer. */
void ll_run_dispatch(struct ll *ll);
void ll_run_combine(struct ll *ll);
/* All of it. The arrays' room is given back. */
void ll_round(struct rank *rank, struct scene scene, uint64_t lost);

/* ---- ll_check.c and ll_check_sums.c ---- */

/* These wait for the stream, which must have no fault. */
void ll_check_dispatch(struct ll *ll);
void ll_check_combine(struct ll *ll);
/* The call has failed, so each of its outputs must be all ones. */
void ll_check_failed_dispatch(struct ll *ll);
void ll_check_failed_combine(struct ll *ll);
/* For after a fault, when the outputs may hold anything. */
void ll_check_guards(struct ll *ll);
void ll_check_waits(struct ll *ll, const struct array *waits);

#endif
