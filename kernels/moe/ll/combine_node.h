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
 * The leader has the step's first item, and blocks take the others from a counter, so it too needs
 * only those that are running. A few rows are one item. The block that sees the members' signals
 * then also sums and posts, with no counter or fence in between.
 */
#ifndef EPD_MOE_LL_COMBINE_NODE_H
#define EPD_MOE_LL_COMBINE_NODE_H

#include "kernels/moe/ll/combine_send.h"
#include "kernels/moe/ll/watch.h"

/* By a whole wave, which waits for the members. Returns whether all of them go by node. */
EPD_DEVICE bool moe_members_go_by_node(const struct moe_ll *ll)
{
	const struct moe_nodes *nodes = &epd_global(ll->buffer.state)->nodes;
	bool goes_directly = false;

	MOE_FOR_LANES (member, nodes->size) {
		uint32_t peer = epd_global(nodes->order)[nodes->first + member];

		/* A member whose heap has been unmapped is not watched. */
		goes_directly |= !moe_heap(&ll->buffer, peer) || !(moe_await(peer) & MOE_BY_NODE);
	}
	moe_wave_sync();
	return !moe_wave_any(goes_directly);
}

/*
 * By a whole wave: lists the members' rows for a token, by their highest choice. Returns a mask of
 * those choices. The table is stale unless the token `exists`, but its loads need not wait for
 * that.
 */
EPD_DEVICE uint32_t moe_list_members(const struct moe_ll_combine_args *args, size_t index,
				     bool exists, bool with_weights)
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
				(uint32_t)epd_low_bits(exists ? moe_topk(ll) : 0);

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

	size_t index = moe_table_index(ll, outside, token);
	char *slot = moe_outbox_slot(args, index);

	if (!moe_members_go_by_node(ll))
		return;
	uint32_t tops =
		moe_list_members(args, index, token < epd_global(ll->handle.sources)[source].tokens,
				 ll->has_weights && !task.units.first);

	if (!tops)
		return;
	MOE_FOR_LANES (k, task.units.first ? 0 : moe_topk(ll))
		if (tops >> k & 1)
			moe_count(buffer, ll->slot_bytes, moe_summing_get()->ranks[k]);
	/* Our own row alone is in place already. */
	if ((tops & (tops - 1)) || moe_summing_get()->terms[0].row != slot + args->row_at)
		moe_sum_span<true, MOE_PARTIAL_WAYS, MOE_PARTIAL_HELD>(
			args, slot + args->row_at, epd_count_bits(tops), task.units, true);
	if (!task.units.first && moe_lane() == 0)
		moe_list_append(ll, MOE_SUMS_LIST, source,
				{moe_own_half() + moe_return_slot(args, 0, 0, token,
								  epd_highest_bit(tops), 0),
				 slot, args->row_at + args->row_bytes});
}

/* How the step is shared. A task is `span` units of a row. */
struct moe_node_work {
	uint32_t span;
	uint32_t parts; /* of a row */
	uint32_t tasks;
	uint32_t items;
};

/*
 * Cuts the rows into spans of whole pieces, so that there are about as many as the grid has waves.
 * Only the device knows the sources' tokens, and a wave reads the pieces of its span in series.
 */
EPD_DEVICE struct moe_node_work moe_node_work_of(const struct moe_ll_combine_args *args)
{
	constexpr uint32_t PIECE = MOE_PARTIAL_HELD * MOE_WAVE;
	uint32_t rows =
		args->sources * moe_min(moe_ll_handle_get()->most_tokens, moe_cap(&args->ll));
	uint32_t pieces = moe_ceil_div(args->row_bytes / MOE_UNIT, PIECE);
	uint32_t each =
		moe_ceil_div(pieces, moe_max(epd_blocks_x() * MOE_WAVES / moe_max(rows, 1), 1));
	uint32_t parts = moe_ceil_div(pieces, each), tasks = rows * parts;

	return {each * PIECE, parts, tasks,
		tasks <= MOE_WORKERS
			? 1
			: moe_min(epd_blocks_x(), moe_ceil_div(tasks, MOE_LEAST_ITEM_TASKS))};
}

/* By a whole block: returns the next item of the step, which may be past the last. */
EPD_DEVICE uint32_t moe_take_sum_item(const struct moe_ll *ll)
{
	if (epd_thread_x() == 0)
		moe_ll_block_get()->item =
			1 + (uint32_t)epd_word_add(&moe_launch_counts_of(ll)->sums_taken, 1,
						   EPD_SCOPE_DEVICE);
	epd_block_sync();
	return epd_uniform(moe_ll_block_get()->item);
}

/* By a whole block. Returns whether it is to post, and in `by_node` which lists. */
EPD_DEVICE bool moe_sum_node(const struct moe_ll_combine_args *args, bool *by_node)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_node_work work = moe_node_work_of(args);

	epd_block_sync();
	uint32_t item = moe_ticket() == 0 ? 0 : moe_take_sum_item(ll);

	if (item >= work.items)
		return false;
	if (moe_wave() == 0)
		moe_watch_peers(ll, false, true);
	if (epd_thread_x() == 0)
		moe_ll_block_get()->refuses =
			!(moe_arrival_of(moe_rank(&ll->buffer)) & MOE_PRESENT);
	EPD_ROLLED
	for (; item < work.items; item = moe_take_sum_item(ll)) {
		MOE_FOR_FROM (task, (MOE_WAVES - 1 - moe_wave()) * work.items + item, work.tasks,
			      MOE_WAVES * work.items) {
			uint32_t first = task % work.parts * work.span;

			moe_sum_for_source(args, {task / work.parts,
						  {first, moe_min(first + work.span,
								  args->row_bytes / MOE_UNIT)}});
		}
		if (moe_is_last_of(&moe_launch_counts_of(ll)->sums_done, work.items)) {
			*by_node = moe_members_go_by_node(ll);
			return true;
		}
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
