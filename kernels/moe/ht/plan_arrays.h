/* Where a plan's arrays lie. plan.h and groups.h say what they hold. */
#ifndef EPD_MOE_HT_PLAN_ARRAYS_H
#define EPD_MOE_HT_PLAN_ARRAYS_H

#include "kernels/moe/common/block.h"
#include "libclient/moe/ht_abi.h"

EPD_DEVICE uint32_t *moe_first_rows(const struct moe_plan *plan)
{
	return (uint32_t *)(epd_global(plan) + 1);
}

EPD_DEVICE uint32_t *moe_tokens_sent(const struct moe_plan *plan, uint32_t world)
{
	return moe_first_rows(plan) + world + 1;
}

/* Returns positions[rank]. A token that does not go to that rank has MOE_NONE. */
EPD_DEVICE uint32_t *moe_positions(const struct moe_plan *plan, uint32_t world, uint32_t tokens,
				   uint32_t rank)
{
	return moe_tokens_sent(plan, world) + world + (size_t)rank * tokens;
}

/* Only a grouped plan has this array, and the next. */
EPD_DEVICE uint32_t *moe_choices(const struct moe_plan *plan, uint32_t world, uint32_t tokens)
{
	return moe_positions(plan, world, tokens, world);
}

/* Returns group_firsts[local]. */
EPD_DEVICE uint32_t *moe_group_firsts(const struct moe_plan *plan, uint32_t world, uint32_t tokens,
				      uint32_t topk, uint32_t local)
{
	return moe_choices(plan, world, tokens) + (size_t)tokens * topk +
	       (size_t)local * (world + 1);
}

#endif
