/*
 * An unweighted combine's sum by its definition, sharing no code with the kernels.
 *
 * A term is a row that is returned for a token. To merge terms is to add them in FP32 by rising
 * slot, round to the rows' type, and give the result the highest of their slots.
 *
 *   1. With sums by rank or by node, merge each rank's terms.
 *   2. With sums by node, in a job of several nodes, merge each node's, the token's own too.
 *   3. Add to +0 in FP32 the first bias, the second, and the terms by rising slot. Round once.
 */
#ifndef EPD_TESTS_RIGS_DATA_SUMS_H
#define EPD_TESTS_RIGS_DATA_SUMS_H

#include "tests/rigs/data/rank.h"

struct term {
	uint32_t slot; /* which of the token's choices it stands for */
	int rank;
	int node;
	void *row;
	bool is_decoded; /* from a lossy format, and so in FP32 whatever the others' type */
};

/* One token's, by rising slot. */
struct terms {
	enum epd_moe_type type;
	uint32_t hidden;
	int nodes; /* of the job */
	bool is_merged_by_rank;
	uint32_t count;
	struct term each[EPD_MOE_MAX_TOPK];
};

/*
 * The terms of one of this rank's tokens, but for those of the ranks in `lost`. Each is the
 * scene_answer of a rank if `layout` is PLAIN, and otherwise of an expert.
 */
struct terms terms_of_token(const struct rank *rank, const struct scene *scene,
			    enum epd_moe_rows layout, uint32_t token, uint64_t lost);
/* Step 1 alone, for a caller that encodes the ranks' rows. terms_sum then finds it done. */
void terms_merge_ranks(struct terms *terms);
/* Replaces each row by what is left of it in this format. */
void terms_encode(struct terms *terms, enum epd_moe_wire wire, bool fnuz);
float term_value(const struct terms *terms, const struct term *term, size_t at);
/* All steps, into `out`. Frees the terms. A bias may be NULL, and `sums` is not the default. */
void terms_sum(struct terms *terms, enum epd_moe_sums sums, const void *const biases[2], void *out);
void terms_free(struct terms *terms);

size_t type_bytes(enum epd_moe_type type);
float type_get(enum epd_moe_type type, const void *row, size_t at);
/* Rounds to the nearest, and a tie to even. */
void type_set(enum epd_moe_type type, void *row, size_t at, float value);
/* The first place at which the bits differ, or `hidden`. Any NaN equals any other. */
uint32_t rows_differ_at(enum epd_moe_type type, const void *one, const void *other,
			uint32_t hidden);

#endif
