/* What ranks send, and reductions of it by other means than the kernels' own. */
#ifndef EPD_TESTS_COLL_VALUES_H
#define EPD_TESTS_COLL_VALUES_H

#include <stdbool.h>

#include <epd/coll.h>

#include "tests/rigs/data/rank.h"

/* An element's bits. Most are numbers of such different sizes that the order of a sum shows. */
uint64_t value_at(uint64_t seed, enum epd_type type, int rank, uint64_t at);
/* Floats are summed within each node, and then over the nodes. */
uint64_t value_reduced(const struct rank *rank, const struct epd_coll_args *args, uint64_t seed,
		       uint64_t at);
bool value_is_nan(uint64_t bits, enum epd_type type);

#endif
