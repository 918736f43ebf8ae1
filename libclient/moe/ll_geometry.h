/* How low-latency calls lay out a half of the buffer, and a handle. kernels/moe/ll/call.h draws the
 * half. */
#ifndef EPD_CLIENT_MOE_LL_GEOMETRY_H
#define EPD_CLIENT_MOE_LL_GEOMETRY_H

#include "libclient/moe/geometry.h"
#include "libclient/moe/ll_abi.h"

/* Each copies the caller's struct, which may be of the first release's size. */
int moe_take_ll_dispatch(const void *given, struct epd_moe_ll_dispatch_args *taken);
int moe_take_ll_combine(const void *given, struct epd_moe_ll_combine_args *taken);

/* Each checks a call's shape and options, and sets what follows from them alone. The rest is 0. */
int moe_shape_ll_dispatch(const struct epd_moe_ll_dispatch_args *given, uint32_t ranks,
			  struct moe_ll_dispatch_args *args);
int moe_shape_ll_combine(const struct epd_moe_ll_combine_args *given, uint32_t ranks, bool shrink,
			 struct moe_ll_combine_args *args);

/* Each places a shaped call in the half, and sets `*list_bytes`. It fails if that is too small. */
int moe_lay_out_ll_dispatch(const struct moe_space *space, struct moe_ll_dispatch_args *args,
			    uint64_t *list_bytes);
/* `node_size` is 0 unless the call could go by node, which it does if there is room for that. */
int moe_lay_out_ll_combine(const struct moe_space *space, uint32_t node_size,
			   struct moe_ll_combine_args *args, uint64_t *list_bytes);

/* Points the parts of a shaped call's handle into `handle`. */
void moe_place_handle(struct moe_ll *ll, uint32_t ranks, const void *handle);

#endif
