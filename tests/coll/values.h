/* What ranks send, and sums of it by other means than the kernels' own. */
#ifndef EPD_TESTS_COLL_VALUES_H
#define EPD_TESTS_COLL_VALUES_H

#include <stdbool.h>

#include <epd/proto/coll.h>

/* An element's bits. Most are numbers of such different sizes that the order of a sum shows. */
uint32_t value_at(uint64_t seed, enum epd_type type, int rank, uint64_t at);
uint32_t value_sum(uint64_t seed, enum epd_type type, int world, uint64_t at, bool average);
bool value_is_nan(uint32_t bits, enum epd_type type);

#endif
