/* What dispatch and combine both know of rows: a token's choices, and how waves share the rows. */
#ifndef EPD_MOE_LL_ROWS_H
#define EPD_MOE_LL_ROWS_H

#include "kernels/moe/ll/call.h"

/*
 * A choice word has 1 + the expert, or 0 for none, and above it the token's position among the
 * source's tokens for that expert. With PLAIN it is the position among those for the expert's rank.
 */
constexpr uint32_t MOE_EXPERT_BITS = 12;
/* The position of a choice whose expert has another choice of the same token. */
constexpr uint32_t MOE_REPEATED = MOE_NONE >> MOE_EXPERT_BITS;
static_assert(EPD_MOE_MAX_EXPERTS < 1 << MOE_EXPERT_BITS && EPD_MOE_MAX_TOKENS < MOE_REPEATED,
	      "a choice fits a word");

EPD_DEVICE uint32_t moe_choice_word(uint32_t expert, uint32_t position)
{
	return position << MOE_EXPERT_BITS | (expert + 1);
}

EPD_DEVICE uint32_t moe_position_in(uint32_t choice)
{
	return choice >> MOE_EXPERT_BITS;
}

/* Returns MOE_NONE for none. */
EPD_DEVICE uint32_t moe_named_expert(uint32_t choice)
{
	return choice % (1 << MOE_EXPERT_BITS) - 1;
}

/* Returns MOE_NONE for a choice that has no row of its own. */
EPD_DEVICE uint32_t moe_routed_expert(uint32_t choice)
{
	return moe_position_in(choice) == MOE_REPEATED ? MOE_NONE : moe_named_expert(choice);
}

/* By a whole wave: a bit for each choice k of a token for which holds(k). */
template <typename Test> EPD_DEVICE uint32_t moe_choices_where(const struct moe_ll *ll, Test holds)
{
	uint32_t mask = 0;

	MOE_FOR_FROM (first, 0, MOE_WAVE == 1 ? moe_topk(ll) : 1, 1) {
		uint32_t k = first + moe_lane();

		mask |= (uint32_t)epd_lanes_ballot(epd_wave_lanes(), k < moe_topk(ll) && holds(k))
			<< first;
	}
	return mask;
}

EPD_DEVICE uint32_t *moe_record_at(const struct moe_ll *ll, uint32_t record)
{
	return epd_global(ll->handle.records) + (size_t)record * (MOE_RECORD_ROWS + moe_topk(ll));
}

struct moe_work_slice {
	uint32_t source;
	uint32_t task; /* the first */
};

/* Sources count from this rank on, so that ranks start on different links. */
EPD_DEVICE struct moe_work_slice moe_work_slice_at(const struct moe_ll *ll, uint32_t index)
{
	uint32_t world = moe_world(&ll->buffer), task = moe_divide(index, ll->work_slices.by_ranks);
	uint32_t source = index - task * world + moe_rank(&ll->buffer);

	return {source < world ? source : source - world, task};
}

EPD_DEVICE struct moe_span moe_bytes_of_task(const struct moe_ll *ll, uint32_t task,
					     uint32_t row_bytes)
{
	uint32_t first =
		(task & ((1U << ll->work_slices.part_shift) - 1)) * ll->work_slices.part_bytes;

	return {first, moe_min(first + ll->work_slices.part_bytes, row_bytes)};
}

/* Whether a task is its token's first. */
EPD_DEVICE bool moe_leads_token(const struct moe_ll *ll, uint32_t task)
{
	return !(task & ((1U << ll->work_slices.token_shift) - 1));
}

/* By a whole wave: those of a token's choices that a task has. They are dealt in turn. */
EPD_DEVICE uint32_t moe_choices_of_task(const struct moe_ll *ll, uint32_t task, uint32_t mask)
{
	uint32_t turns = (1U << (ll->work_slices.token_shift - ll->work_slices.part_shift)) - 1;

	return moe_choices_where(ll, [&](uint32_t k) {
		return (mask >> k & 1) && !((epd_count_bits(mask & ((1U << k) - 1)) ^
					     task >> ll->work_slices.part_shift) &
					    turns);
	});
}

#endif
