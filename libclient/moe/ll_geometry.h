/* How low-latency calls lay out a half of the buffer. kernels/moe/ll/call.h draws it. */
#ifndef EPD_CLIENT_MOE_LL_GEOMETRY_H
#define EPD_CLIENT_MOE_LL_GEOMETRY_H

#include "libclient/moe/geometry.h"
#include "libclient/moe/ll_abi.h"

int moe_lay_out_ll_dispatch(const struct moe_space *space, struct moe_ll_dispatch_args *args);
int moe_lay_out_ll_combine(const struct moe_space *space, struct moe_ll_combine_args *args,
			   uint64_t *token_slots);

#endif
