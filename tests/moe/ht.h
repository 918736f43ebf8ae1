/* One rank's high-throughput calls for a scene: the arrays, the calls and the checks. */
#ifndef EPD_TESTS_MOE_HT_H
#define EPD_TESTS_MOE_HT_H

#include "tests/rigs/data/array.h"

struct origin {
	int rank;
	uint32_t token;
};

enum {
	HT_EARLIER_TOTAL = 1000, /* what the statistics hold before a plan */
	HT_TILE_ROWS = 128,
	HT_ROWS_AT = 2, /* the column of `token_rows` with the first choice's row */
};

/* The options on which all ranks agree. */
struct ht_form {
	enum epd_moe_rows layout;
	enum epd_moe_sums sums;
	enum epd_moe_type type;
	enum epd_moe_format format;
	uint32_t scale_count;
	uint32_t scale_width;
	bool sends_weights;
	bool returns_weights;
	bool plans_groups;
	bool varied; /* each rank chooses its output's strides, padding, indices and statistics */
};

struct ht {
	struct rank *rank;
	struct scene scene;
	struct ht_form form;
	uint64_t absent;   /* ranks that were lost before the plan */
	uint64_t lost;	   /* and after it */
	uint64_t doubtful; /* a rank that was lost in mid-call, so that each token may have it */
	uint32_t received; /* N */
	uint32_t due_rows; /* that the outputs need */
	uint32_t plans;	   /* since the arrays were loaded */
	uint32_t version;  /* of the data; a replay sends new data along the same routes */
	struct epd_moe_layout_args layout;
	struct epd_moe_ht_plan_args plan;
	struct epd_moe_ht_dispatch_args dispatch;
	struct epd_moe_ht_combine_args combine;

	struct array idx, per_rank, per_node, per_expert, in_rank, routing, expert_rows, prefix;
	struct array x, scales, weights, out, out_scales, out_idx, out_weights, sources;
	struct array answers, answer_weights, biases[2], sums, weight_sums;
	struct array counts, totals, expert_ends, source_ends, token_rows;
	struct array origins; /* of each token that is due */
	struct array places;  /* [N, K]: the row of each of their choices, or -1 */
};

/* The scene's payload and weights both ways, with this layout and these sums. */
struct ht_form ht_form_of(const struct scene *scene, enum epd_moe_rows layout,
			  enum epd_moe_sums sums);
/* Draws all options, and changes the scene where they need it. */
struct ht_form ht_form_random(struct scene *scene);

/* Makes the arrays and the arguments, and loads them. */
struct ht ht_new_as(struct rank *rank, struct scene scene, struct ht_form form, uint64_t absent);
/* The same in the layout $TEST_HT_ROWS, with $TEST_HT_SUMS. */
struct ht ht_new(struct rank *rank, struct scene scene, uint64_t absent);
/* Enough for the arrays of any form, in any one arena. */
uint64_t ht_arena_bytes(const struct scene *scene);
/* What epd_moe_ht_bytes_for asks for. */
uint64_t ht_heap_bytes(const struct scene *scene, struct ht_form form, uint32_t ranks_per_node,
		       bool shrink);
/* Fills the inputs from the scene, and poisons the outputs. A new seed needs `worst_case`. */
void ht_load(struct ht *ht);
/* Loads new data for another dispatch and combine by the same plan, with the fewest arrays. */
void ht_load_replay(struct ht *ht);

/* The scene that gives the data, as opposed to the routes. */
struct scene ht_data(const struct ht *ht);
bool ht_is_grouped(const struct ht *ht);
bool ht_is_by_slot(const struct ht *ht);
size_t ht_row_bytes(const struct ht *ht);
size_t ht_scale_width(const struct ht *ht);
/* The bytes of a token's row, in a buffer with room for FP32. */
void ht_token(const struct ht *ht, struct origin origin, void *row);
/* Stores a token's scale as element `at` of an array. */
void ht_scale_put(const struct ht *ht, struct origin origin, uint32_t scale, void *array,
		  size_t at);
/* Each local expert's count of the tokens that are due, and that rounded up. */
void ht_count_experts(const struct ht *ht, int32_t *counts, int32_t *aligned);
/* The weight that `maker` returns for a slot. */
float ht_answer_weight(const struct ht *ht, int maker, struct origin origin, uint32_t slot);

/* With the layout before it. */
int ht_plan(struct ht *ht);
int ht_dispatch(struct ht *ht);
int ht_combine(struct ht *ht);

/* These wait for the stream, which must have no fault. */
void ht_check_layout(struct ht *ht);
void ht_check_plan(struct ht *ht);
/* Of the buffer's latest plan. */
void ht_check_counts(struct ht *ht);
void ht_check_dispatch(struct ht *ht);
void ht_check_combine(struct ht *ht);
/* The call has failed, so all these outputs must be all ones. */
void ht_check_failed_plan(struct ht *ht);
void ht_check_failed_dispatch(struct ht *ht);
void ht_check_failed_combine(struct ht *ht);
/* For after a fault, when the outputs may hold anything. */
void ht_check_guards(struct ht *ht);

/* A call and its checks. */
void ht_run_plan(struct ht *ht);
void ht_run_dispatch(struct ht *ht);
void ht_run_combine(struct ht *ht);
/* All of it. The arrays' room is given back. */
void ht_round_as(struct rank *rank, struct scene scene, struct ht_form form, uint64_t absent);
void ht_round(struct rank *rank, struct scene scene, uint64_t absent);

#endif
