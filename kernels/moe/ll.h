/* The places that low-latency dispatch and combine share. */
#ifndef EPD_MOE_LL_H
#define EPD_MOE_LL_H

#include "kernels/moe/call.h"
#include "kernels/moe/experts.h"
#include "kernels/moe/rows.h"

EPD_DEVICE uint32_t moe_topk(const struct moe_ll *ll)
{
	return ll->terms.of[MOE_TERM_TOPK];
}

EPD_DEVICE uint32_t moe_cap(const struct moe_ll *ll)
{
	return ll->terms.of[MOE_TERM_TOKEN_CAP];
}

EPD_DEVICE uint32_t moe_bf16_bytes(const struct moe_ll *ll)
{
	return ll->terms.of[MOE_TERM_HIDDEN] * (uint32_t)sizeof(uint16_t);
}

/* As an address in our own heap. */
EPD_DEVICE char *moe_segment(const struct moe_ll *ll, uint32_t source, uint32_t owner)
{
	return moe_own_half(&ll->buffer) +
	       moe_segment_of(&ll->buffer, source, owner) * ll->segment_bytes;
}

EPD_DEVICE char *moe_outbox(const struct moe_ll *ll)
{
	return moe_own_half(&ll->buffer) + ll->outbox;
}

EPD_DEVICE struct moe_choice *moe_handle_choices(const struct moe_ll *ll)
{
	return (struct moe_choice *)(ll->handle + 1);
}

EPD_DEVICE struct moe_route *moe_handle_routes(const struct moe_ll *ll)
{
	return (struct moe_route *)(moe_handle_choices(ll) + (size_t)moe_cap(ll) * moe_topk(ll));
}

#endif
