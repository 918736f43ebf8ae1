/* How high-throughput calls lay out a half of the buffer. kernels/moe/ht/channel.h draws it. */
#ifndef EPD_CLIENT_MOE_HT_GEOMETRY_H
#define EPD_CLIENT_MOE_HT_GEOMETRY_H

#include "libclient/moe/geometry.h"
#include "libclient/moe/ht_abi.h"

/* Both functions take what ht_options.h has set, and fail if it does not fit. */
int moe_lay_out_plan(const struct moe_space *space, struct moe_plan_args *args);
/* Picks the largest chunk that fits, and lowers the blocks in the parameters if none does. */
int moe_lay_out_ht(const struct moe_space *space, struct moe_ht *ht);

#endif
