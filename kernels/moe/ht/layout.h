/*
 * The layout step: which ranks each token goes to, and how many tokens go to each rank, node and
 * expert. It is local, and sends nothing.
 */
#ifndef EPD_MOE_HT_LAYOUT_H
#define EPD_MOE_HT_LAYOUT_H

#include "kernels/moe/common/experts.h"
#include "libclient/moe/ht_abi.h"

/* The counts of one block's tokens, laid out as moe_state's `tallies`. */
struct moe_block_tallies {
	uint32_t of[EPD_MOE_MAX_EXPERTS + 2 * EPD_MOE_MAX_RANKS];
};
MOE_SHARED(moe_block_tallies)

/* Counts entry `at` of topk_idx. A rank or a node counts only for a token's first choice there. */
EPD_DEVICE void moe_tally_choice(const struct moe_layout_args *args, uint32_t at)
{
	const struct epd_moe_layout_args *given = &args->given;
	uint32_t *tallies = moe_block_tallies_get()->of, world = moe_world(&args->buffer);
	uint32_t local_experts = moe_ceil_div(given->experts, world);
	bool is_32 = given->index == EPD_MOE_INT32, rank_is_new = true, node_is_new = true;
	uint32_t expert = moe_expert_of(&args->buffer, moe_index_at(given->topk_idx, is_32, at),
					given->experts, at / given->topk);
	uint32_t rank = expert / local_experts;

	if (expert == MOE_NONE)
		return;
	for (uint32_t before = at - at % given->topk; before < at; before++) {
		uint64_t other = (uint64_t)moe_index_at(given->topk_idx, is_32, before);

		if (other < given->experts) {
			rank_is_new &= (uint32_t)other / local_experts != rank;
			node_is_new &= args->node_of[(uint32_t)other / local_experts] !=
				       args->node_of[rank];
		}
	}
	epd_shared_add(&tallies[expert], 1);
	if (rank_is_new) {
		given->token_in_rank[(size_t)(at / given->topk) * world + rank] = 1;
		epd_shared_add(&tallies[given->experts + rank], 1);
	}
	if (node_is_new)
		epd_shared_add(&tallies[given->experts + world + args->node_of[rank]], 1);
}

MOE_KERNEL(moe_ht_layout, struct moe_layout_args)
{
	const struct epd_moe_layout_args *given = &args.given;
	struct moe_state *state = args.buffer.state;
	struct moe_span own = moe_part(given->tokens, epd_block_x(), epd_blocks_x());
	uint32_t *tallies = moe_block_tallies_get()->of, world = moe_world(&args.buffer);
	uint32_t nodes_at = given->experts + world, count = nodes_at + args.nodes;

	MOE_FOR_EACH (i, count)
		tallies[i] = 0;
	MOE_FOR_EACH (i, (own.end - own.first) * world)
		given->token_in_rank[(size_t)own.first * world + i] = 0;
	epd_block_sync();
	MOE_FOR_EACH (i, (own.end - own.first) * given->topk)
		moe_tally_choice(&args, own.first * given->topk + i);
	epd_block_sync();
	MOE_FOR_EACH (i, count)
		if (tallies[i])
			epd_word_add(&state->tallies[i], tallies[i], EPD_SCOPE_DEVICE);
	if (!moe_is_last_block(state))
		return;
	MOE_FOR_EACH (i, count) {
		int32_t sum = (int32_t)epd_word_and(&state->tallies[i], 0, EPD_SCOPE_DEVICE);

		if (i < given->experts)
			given->tokens_per_expert[i] = sum;
		else if (i < nodes_at)
			given->tokens_per_rank[i - given->experts] = sum;
		else if (given->tokens_per_node)
			given->tokens_per_node[i - nodes_at] = sum;
	}
}

#endif
