/*
 * The second step of a combine by node. Each member has left its rows for remote tokens in its own
 * outbox (combine_send.h), and has sent the members DATA_READY. Now each forwarder reads those for
 * its sources, sums them in its own outbox, and returns one row for each token:
 *
 *   member: x --> outbox --read by--> forwarder: sum --put--> the token's slot on its own rank
 *
 * That needs every member to be in a call with no ticket, as its DATA_READY says. Otherwise each
 * posts its own rows, and the token's rank makes the node's sum, with the same bits. Remote ranks
 * get DATA_READY only now, and it tells them which of the two it is.
 *
 * Blocks take the step's items from a counter, so it too needs only those that are running.
 */
#ifndef EPD_MOE_LL_COMBINE_NODE_H
#define EPD_MOE_LL_COMBINE_NODE_H

#include "kernels/moe/ll/combine_send.h"
#include "kernels/moe/ll/watch.h"

/* By a whole wave: lists the members' rows for a token, by their highest choice. Returns a mask of
 * those choices. */
EPD_DEVICE uint32_t moe_list_members(const struct moe_ll_combine_args *args, size_t index,
				     bool with_weights)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_nodes *nodes = &epd_global(ll->buffer.state)->nodes;
	struct moe_summing *summing = moe_summing_get();
	char *ours = moe_outbox_slot(args, index);
	uint32_t tops;

	moe_wave_sync();
	MOE_FOR_LANES (k, moe_topk(ll))
		summing->ranks[k] = MOE_NONE;
	moe_wave_sync();
	MOE_FOR_LANES (member, nodes->size) {
		uint32_t peer = epd_global(nodes->order)[nodes->first + member];
		uint32_t mask = *(const moe_word *)moe_mapped(
					ll, (const char *)(moe_choice_table(args) + index), peer) &
				(uint32_t)epd_low_bits(moe_topk(ll));

		if (mask)
			summing->ranks[epd_highest_bit(mask)] = peer;
		EPD_ROLLED
		for (; mask && with_weights && peer != moe_rank(&ll->buffer); mask &= mask - 1)
			((moe_word *)ours)[epd_lowest_bit(mask)] = ((const moe_word *)moe_mapped(
				ll, ours, peer))[epd_lowest_bit(mask)];
	}
	moe_wave_sync();
	tops = moe_choices_where(ll, [&](uint32_t k) { return summing->ranks[k] != MOE_NONE; });
	MOE_FOR_LANES (k, moe_topk(ll))
		if (tops >> k & 1)
			summing->terms[epd_count_bits(tops & epd_low_bits(k))] = {
				moe_mapped(ll, ours, summing->ranks[k]) + args->row_at, 1, 0};
	moe_wave_sync();
	return tops;
}

/* By a whole wave. Rows count the tokens of all our sources, with the source varying fastest. */
EPD_DEVICE void moe_sum_for_source(const struct moe_ll_combine_args *args, struct moe_sum_task task)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	const struct moe_nodes *nodes = &epd_global(buffer->state)->nodes;
	uint32_t token = task.row / args->sources,
		 outside = task.row % args->sources * nodes->size + nodes->member;
	uint32_t source = epd_global(
		nodes->order)[(nodes->first + nodes->size + outside) % moe_world(buffer)];

	if (token >= epd_global(ll->handle.sources)[source].tokens)
		return;
	size_t index = moe_table_index(ll, outside, token);
	uint32_t tops = moe_list_members(args, index, ll->has_weights && !task.units.first);
	char *slot = moe_outbox_slot(args, index);

	if (!tops)
		return;
	if (!task.units.first && moe_lane() == 0)
		moe_list_append(ll, MOE_SUMS_LIST, source,
				{moe_own_half() + moe_return_slot(args, 0, 0, token,
								  epd_highest_bit(tops), 0),
				 slot, args->row_at + args->row_bytes});
	MOE_FOR_LANES (k, task.units.first ? 0 : moe_topk(ll))
		if (tops >> k & 1)
			moe_count(buffer, ll->slot_bytes, moe_summing_get()->ranks[k]);
	/* Our own row alone is in place already. */
	if ((tops & (tops - 1)) || moe_summing_get()->terms[0].row != slot + args->row_at)
		moe_sum_span<true, MOE_PARTIAL_WAYS, MOE_PARTIAL_HELD>(
			args, slot + args->row_at, epd_count_bits(tops), task.units, true);
}

/* By a whole block: returns the next item of the step, which may be past the last. */
EPD_DEVICE uint32_t moe_take_sum_item(const struct moe_ll *ll)
{
	epd_block_sync();
	if (epd_thread_x() == 0)
		moe_ll_block_get()->item = (uint32_t)epd_word_add(
			&moe_launch_counts_of(ll)->sums_taken, 1, EPD_SCOPE_DEVICE);
	epd_block_sync();
	return epd_uniform(moe_ll_block_get()->item);
}

/* By a whole block. Returns whether it is to post, and in `by_node` which lists. */
EPD_DEVICE bool moe_sum_node(const struct moe_ll_combine_args *args, bool *by_node)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t item = moe_take_sum_item(ll), items = args->node_items;
	bool goes_directly = false;

	if (moe_wave() == 0 && (item < items || moe_ticket() == 0))
		moe_watch_peers(ll, false, true);
	if (item >= items)
		return false;
	epd_block_sync();
	MOE_FOR_EACH (peer, moe_world(&ll->buffer))
		goes_directly |=
			moe_heap(&ll->buffer, peer) && !(moe_arrival_of(peer) & MOE_BY_NODE);
	if (epd_thread_x() == 0)
		moe_ll_block_get()->refuses =
			!(moe_arrival_of(moe_rank(&ll->buffer)) & MOE_PRESENT);
	*by_node = !epd_block_any(goes_directly);
	if (!*by_node)
		return item == 0;
	EPD_ROLLED
	for (; item < items; item = moe_take_sum_item(ll)) {
		MOE_FOR_FROM (task, moe_wave() * items + item,
			      args->sources * moe_cap(ll) * args->node_sums.parts,
			      MOE_WAVES * items)
			moe_sum_for_source(args, moe_sum_task_at(args, args->node_sums, task));
		if (moe_is_last_of(&moe_launch_counts_of(ll)->sums_done, items))
			return true;
	}
	return false;
}

/*
 * By the leader's first wave, after its watch. Members choose alike unless one has given another
 * up, and then the rows of both routes may have met in one slot.
 */
EPD_DEVICE void moe_check_routes(const struct moe_ll *ll)
{
	const struct moe_buffer *buffer = &ll->buffer;

	MOE_FOR_LANES (peer, moe_world(buffer)) {
		if (moe_heap(buffer, peer))
			continue;
		uint32_t own = moe_arrival_of(peer),
			 forwarders = moe_arrival_of(epd_global(buffer->peers)[peer].forwarder);

		if ((own & forwarders & MOE_PRESENT) && ((own ^ forwarders) & MOE_BY_NODE))
			moe_fault(buffer->state, EPD_ERR_MISMATCH, EPD_FAULT_MOE_SPLIT_NODE, peer,
				  0, 0, 0);
	}
}

#endif
