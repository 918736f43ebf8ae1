/* Reading top-k indices. */
#ifndef EPD_MOE_EXPERTS_H
#define EPD_MOE_EXPERTS_H

#include "kernels/moe/peers.h"

EPD_DEVICE int64_t moe_index_at(const void *indices, bool is_32, uint64_t at)
{
	return is_32 ? ((const int32_t *)indices)[at] : ((const int64_t *)indices)[at];
}

/* The expert at a place of [T, K], or MOE_NONE for -1, and after a fault for a bad one. */
EPD_DEVICE uint32_t moe_expert_at(const struct moe_buffer *buffer, const void *indices, bool is_32,
				  uint32_t experts, uint32_t topk, uint32_t at)
{
	int64_t expert = moe_index_at(indices, is_32, at);

	if (expert < -1 || expert >= experts) {
		moe_fault(buffer->state, EPD_ERR_INVALID, EPD_FAULT_MOE_EXPERT, moe_rank(buffer),
			  at / topk, experts, (uint64_t)expert);
		return MOE_NONE;
	}
	return (uint32_t)expert;
}

/* Whether the token has named an expert from `first` to `first + count - 1` before this place. */
EPD_DEVICE bool moe_named_before(const void *indices, bool is_32, uint32_t topk, uint32_t at,
				 uint32_t first, uint32_t count)
{
	bool named = false;

	for (uint32_t before = at - at % topk; before < at; before++)
		named |= (uint64_t)(moe_index_at(indices, is_32, before) - first) < count;
	return named;
}

#endif
