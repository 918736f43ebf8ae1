/*
 * The part of a plan that places grouped rows, one for each token and local expert:
 *
 *   as a sender    choices[t][k]       the expert, and below it the position: token t's index among
 *                                      our tokens that name that expert. MOE_NONE for no expert
 *   as a receiver  group_firsts[l][s]  the first row from rank s in the group of local expert l.
 *                                      Entry R is the end of the group, before its padding
 *
 * So a choice of rank s becomes row group_firsts[l][s] + its position. A dispatch sends the choices
 * in place of the indices, and so knows each row's place as it arrives, with no second pass.
 */
#ifndef EPD_MOE_HT_GROUPS_H
#define EPD_MOE_HT_GROUPS_H

#include "kernels/moe/common/experts.h"
#include "kernels/moe/ht/plan_arrays.h"

/* At least one for each expert. */
constexpr uint32_t MOE_BITMAP_WORDS = EPD_MOE_MAX_EXPERTS;
constexpr uint32_t MOE_WORD_BITS = 32;
/* Loads of indices that a thread keeps in flight. */
constexpr uint32_t MOE_INDICES_HELD = 4;

struct moe_groups {
	/* For each of the block's experts, a bit for each token of a tile that names it. */
	uint32_t bitmaps[MOE_BITMAP_WORDS];
	uint32_t sums[MOE_BITMAP_WORDS + 1]; /* the result of a scan */
	uint32_t counts[EPD_MOE_MAX_EXPERTS];
};
MOE_SHARED(moe_groups)

EPD_DEVICE int64_t moe_given_index(const struct epd_moe_ht_plan_args *given, uint32_t token,
				   uint32_t k)
{
	return moe_index_at(given->topk_idx, given->index == EPD_MOE_INT32,
			    token * given->topk + k);
}

/* Calls visit(token, k, expert) for each choice of these tokens. A bad index gives MOE_NONE. */
template <typename Visit>
EPD_DEVICE void moe_for_choices(const struct epd_moe_ht_plan_args *given, struct moe_span tokens,
				Visit visit)
{
	moe_map<MOE_INDICES_HELD>(
		tokens.end - tokens.first, given->topk,
		[&](uint32_t i, uint32_t k) {
			uint64_t index = (uint64_t)moe_given_index(given, tokens.first + i, k);

			return index < given->experts ? (uint32_t)index : MOE_NONE;
		},
		[&](uint32_t i, uint32_t k, uint32_t expert) {
			visit(tokens.first + i, k, expert);
		});
}

/* Returns whether an earlier choice of the token names this expert too. */
EPD_DEVICE bool moe_is_repeated(const struct epd_moe_ht_plan_args *given, uint32_t token,
				uint32_t k, uint32_t expert)
{
	bool is_repeated = false;

	MOE_FOR_FROM (before, 0, k, 1)
		is_repeated |= moe_given_index(given, token, before) == expert;
	return is_repeated;
}

/*
 * Fills in the choices of a tile of tokens that name these experts. A position is the expert's
 * count before the tile, plus the bits before the token's in its bitmap. Block 0 also takes the
 * choices of no expert. Sets `bad` to the place in topk_idx of an index that is repeated or out of
 * range.
 */
EPD_DEVICE void moe_number_tile(const struct moe_plan_args *args, struct moe_span experts,
				struct moe_span tile, uint32_t *bad)
{
	const struct epd_moe_ht_plan_args *given = &args->given;
	struct moe_groups *groups = moe_groups_get();
	uint32_t own = experts.end - experts.first,
		 words = moe_ceil_div(tile.end - tile.first, MOE_WORD_BITS);
	uint32_t *choices = moe_choices((const struct moe_plan *)given->plan,
					moe_world(&args->buffer), given->tokens);
	auto word_of = [&](uint32_t token, uint32_t expert) {
		return (expert - experts.first) * words + (token - tile.first) / MOE_WORD_BITS;
	};

	MOE_FOR_EACH (word, own * words)
		groups->bitmaps[word] = 0;
	epd_block_sync();
	moe_for_choices(given, tile, [&](uint32_t token, uint32_t k, uint32_t expert) {
		if (expert - experts.first >= own)
			return;
		if (moe_is_repeated(given, token, k, expert))
			*bad = token * given->topk + k;
		else
			epd_shared_add(&groups->bitmaps[word_of(token, expert)],
				       1U << token % MOE_WORD_BITS);
	});
	epd_block_sync();
	moe_scan(groups->sums, own * words,
		 [&](uint32_t word) { return epd_count_bits(groups->bitmaps[word]); });
	moe_for_choices(given, tile, [&](uint32_t token, uint32_t k, uint32_t expert) {
		uint32_t *choice = &choices[token * given->topk + k];

		if (expert - experts.first < own) {
			uint32_t word = word_of(token, expert),
				 earlier = (1U << token % MOE_WORD_BITS) - 1;

			*choice = expert << MOE_POSITION_BITS |
				  (groups->counts[expert - experts.first] + groups->sums[word] -
				   groups->sums[word_of(tile.first, expert)] +
				   epd_count_bits(groups->bitmaps[word] & earlier));
		} else if (expert == MOE_NONE && epd_block_x() == 0) {
			*choice = MOE_NONE;
			*bad = moe_given_index(given, token, k) == -1 ? *bad
								      : token * given->topk + k;
		}
	});
	epd_block_sync();
	MOE_FOR_EACH (i, own)
		groups->counts[i] +=
			groups->sums[(size_t)(i + 1) * words] - groups->sums[(size_t)i * words];
}

EPD_DEVICE void moe_fault_choice(const struct moe_plan_args *args, uint32_t at)
{
	const struct epd_moe_ht_plan_args *given = &args->given;
	int64_t index = moe_given_index(given, 0, at);

	moe_fault(args->buffer.state, EPD_ERR_INVALID,
		  (uint64_t)index < given->experts ? EPD_FAULT_MOE_TWICE : EPD_FAULT_MOE_EXPERT,
		  moe_rank(&args->buffer), at / given->topk, given->experts, (uint64_t)index);
}

/* Each block takes some of the experts, and goes through all tokens, so none waits for another. */
EPD_DEVICE void moe_number_choices(const struct moe_plan_args *args)
{
	struct moe_span experts = moe_part(args->given.experts, epd_block_x(), epd_blocks_x());
	uint32_t own = experts.end - experts.first, tokens = own ? args->given.tokens : 0;
	uint32_t tile = MOE_BITMAP_WORDS / moe_max(own, 1) * MOE_WORD_BITS, bad = MOE_NONE;

	MOE_FOR_EACH (i, own)
		moe_groups_get()->counts[i] = 0;
	MOE_FOR_FROM (first, 0, tokens, tile)
		moe_number_tile(args, experts, {first, moe_min(first + tile, tokens)}, &bad);
	if (bad != MOE_NONE)
		moe_fault_choice(args, bad);
}

EPD_DEVICE uint32_t moe_aligned_count(const struct epd_moe_ht_plan_args *given, uint32_t count)
{
	return moe_ceil_div(count, given->expert_alignment) * given->expert_alignment;
}

/*
 * Once `counts` has each local expert's: fills in `expert_ends`, and a grouped plan's group_firsts
 * from count_of(source, local). Returns the rows of all groups, or MOE_NONE if they overflow a
 * word.
 */
template <typename Count>
EPD_DEVICE uint32_t moe_place_groups(const struct moe_plan_args *args, Count count_of)
{
	const struct epd_moe_ht_plan_args *given = &args->given;
	struct moe_groups *groups = moe_groups_get();
	uint32_t world = moe_world(&args->buffer);
	bool is_grouped = given->layout == EPD_MOE_GROUPED, overflows = false;

	moe_scan(groups->sums, args->local_experts,
		 [&](uint32_t local) { return moe_aligned_count(given, groups->counts[local]); });
	MOE_FOR_EACH (local, args->local_experts) {
		uint32_t row = groups->sums[local], end = groups->sums[local + 1], *firsts;

		overflows |= end < row;
		if (given->expert_ends)
			given->expert_ends[local] =
				(int32_t)(is_grouped ? row + groups->counts[local] : end);
		if (!is_grouped)
			continue;
		firsts = moe_group_firsts((const struct moe_plan *)given->plan, world,
					  given->tokens, given->topk, local);
		MOE_FOR_FROM (source, 0, world, 1) {
			firsts[source] = row;
			row += count_of(source, local);
		}
		firsts[world] = row;
	}
	return epd_block_any(overflows) ? MOE_NONE : groups->sums[args->local_experts];
}

#endif
