/* A rank's MoE buffer, with a guard band after it. */
#ifndef EPD_TESTS_MOE_BUFFER_H
#define EPD_TESTS_MOE_BUFFER_H

#include "tests/rigs/data/rank.h"

/* What epd_moe_ht_bytes asks for, but no more than $TEST_BUFFER_MIB. */
uint64_t buffer_ht_bytes(const struct scene *scene, int nodes, bool shrink);
/* What epd_moe_ll_bytes_for asks for on this job's nodes; if those differ, the most for any. */
uint64_t buffer_ll_bytes(const struct rank *rank, const struct scene *scene, bool shrink);
/* The least that the scene's low-latency calls may be given. */
struct epd_moe_options buffer_options_for(const struct rank *rank, const struct scene *scene,
					  bool shrink);

/* Collective. `size` and `kernels` are filled in, and `bytes` of 0 suits a plain scene. */
void buffer_open(struct rank *rank, struct epd_moe_options options);
/* The same, but it may fail. */
int buffer_try_open(struct rank *rank, struct epd_moe_options options);
void buffer_close(struct rank *rank);

/* Waits for the stream, which must have no fault. `due` has a bit for each masked rank. */
void buffer_check_masks(struct rank *rank, uint64_t due);
/* What the host is told of one rank's masks. */
struct epd_moe_mask buffer_mask_of(struct rank *rank, int peer);

#endif
