/* What the host's sides of low-latency dispatch and combine share. */
#ifndef EPD_CLIENT_MOE_LL_CALL_H
#define EPD_CLIENT_MOE_LL_CALL_H

#include "libclient/moe/arguments.h"
#include "libclient/moe/call.h"

static inline struct moe_divisor moe_divisor_of(uint32_t divisor)
{
	return (struct moe_divisor){(1ULL << 63) / divisor + 1};
}

/* Fails, naming the argument, if it `is_set` though the call's other arguments give it no use. */
int moe_ll_refuse_if(bool is_set, const char *name, const char *needs);
/* Fails for a call that cannot go by node, if the buffer has no other way. */
int moe_ll_check_whole(const struct epd_moe *moe, const struct moe_call *call);

/*
 * Completes a call that is shaped and laid out, and whose `tokens`, `wait_ns` and `by_node` are
 * set. Its lists of puts take `list_bytes`.
 */
int moe_ll_complete(const struct epd_moe *moe, struct moe_ll *ll, const void *handle,
		    uint64_t list_bytes);

/* Whether these bytes overlap one of a call's outputs. `start` may be NULL. */
bool moe_ll_overlaps(const struct moe_fill_args *outputs, const void *start, uint64_t bytes);

/* How a token's rows on one rank may be divided among waves. */
struct moe_ll_split {
	uint32_t row_bytes;
	uint32_t part_bytes; /* that a wave moves at once; 0 to keep rows whole */
	bool by_row;	     /* a token's several rows may go to several waves */
};

/* Divides each token as far as `waves` allow, if other ranks have about as many tokens as this one.
 */
struct moe_work_slices moe_ll_work_slices(const struct epd_moe *moe, uint32_t waves,
					  uint32_t tokens, struct moe_ll_split split);

/* Describes the launch of the send, or of the whole call. `inflight` has the arguments and blocks.
 */
void moe_ll_describe_launch(const struct epd_moe *moe, struct moe_call *call);

#endif
