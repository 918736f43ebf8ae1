/* Takes over a collective's arguments, and checks all that the host can. */
#ifndef EPD_CLIENT_COLL_ARGUMENTS_H
#define EPD_CLIENT_COLL_ARGUMENTS_H

#include "libclient/coll/communicator.h"

int coll_take_args(const struct epd_coll *coll, enum epd_coll_op op,
		   const struct epd_coll_args *given, struct epd_coll_args *args);
/* `row_count` is at least 1 afterwards. */
int coll_take_alltoallv_args(const struct epd_coll *coll,
			     const struct epd_coll_alltoallv_args *given,
			     struct epd_coll_alltoallv_args *args);

static inline bool coll_op_sums(enum epd_coll_op op)
{
	return op == EPD_COLL_REDUCE_SCATTER || op == EPD_COLL_ALLREDUCE;
}

/* Of a reduction: whether it is made in FP32, and rounded. */
static inline bool coll_sums_floats(const struct epd_coll_args *args)
{
	return args->type <= EPD_FP16 && args->reduction == EPD_REDUCE_SUM;
}

static inline bool coll_op_gathers(enum epd_coll_op op)
{
	return op == EPD_COLL_ALLGATHER || op == EPD_COLL_RING;
}

#endif
