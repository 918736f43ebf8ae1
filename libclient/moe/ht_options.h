/* Takes the program's arguments of high-throughput calls, and checks all of them but the arrays. */
#ifndef EPD_CLIENT_MOE_HT_OPTIONS_H
#define EPD_CLIENT_MOE_HT_OPTIONS_H

#include "libclient/moe/ht_abi.h"

/* Each copies `args` to a zeroed `given`, and resolves the defaults that need no buffer. */
int moe_ht_take_plan(const void *args, struct epd_moe_ht_plan_args *given);
/* These two also begin `ht`: its parameters, its counts, and the size of a row and its extras. */
int moe_ht_take_dispatch(const void *args, struct epd_moe_ht_dispatch_args *given,
			 struct moe_ht *ht);
int moe_ht_take_combine(const void *args, struct epd_moe_ht_combine_args *given, struct moe_ht *ht);

#endif
