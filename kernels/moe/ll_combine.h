/* Low-latency combine: each row returns to the slot that its source named, where it is summed. */
#ifndef EPD_MOE_LL_COMBINE_H
#define EPD_MOE_LL_COMBINE_H

#include "kernels/moe/ll.h"
#include "kernels/moe/logfmt.h"

/* The call's terms, which are a refusal unless the handle is of a dispatch of this shape. */
struct moe_claim {
	struct moe_terms terms;
	uint32_t rows;
};

EPD_DEVICE struct moe_claim moe_claim_of(const struct moe_ll *ll)
{
	struct moe_ll_handle head = *ll->handle;
	struct moe_claim claim = {ll->terms,
				  moe_min(head.rows, moe_world(&ll->buffer) * ll->most_entries)};
	const uint32_t *ours = ll->terms.of, *theirs = head.terms.of;

	claim.terms.of[MOE_TERM_ROUTING] = theirs[MOE_TERM_ROUTING];
	if (theirs[MOE_TERM_KIND] != MOE_LL_DISPATCH || head.tokens != ll->tokens ||
	    theirs[MOE_TERM_EXPERTS] != ours[MOE_TERM_EXPERTS] ||
	    theirs[MOE_TERM_TOPK] != ours[MOE_TERM_TOPK] ||
	    theirs[MOE_TERM_TOKEN_CAP] != ours[MOE_TERM_TOKEN_CAP]) {
		claim.terms.of[MOE_TERM_KIND] = MOE_REFUSED;
		claim.rows = 0;
	}
	return claim;
}

/* A batch of rows on their way back. */
struct moe_returns {
	struct moe_route routes[MOE_TABLE_ROWS];
	const char *staged[MOE_TABLE_ROWS]; /* what a put has to send, if one does */
	uint32_t overflows[MOE_TABLE_ROWS];
};
MOE_SHARED(moe_returns)

/* Needs no call number, and does not sync. */
EPD_DEVICE void moe_load_routes(const struct moe_ll_combine_args *args, uint32_t first,
				uint32_t rows)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t world = moe_world(&ll->buffer);

	MOE_FOR_EACH_APART(i, rows)
	{
		struct moe_route route = moe_handle_routes(ll)[first + i];
		const char *row = (const char *)ll->x + route.row * args->x_stride_bytes;

		if (route.row >= ll->local_experts * world * moe_cap(ll) || route.source >= world ||
		    route.slot >= args->slots)
			route.source = MOE_NONE;
		else if (i == 0)
			epd_prefetch(row, moe_bf16_bytes(ll));
		moe_returns_get()->routes[i] = route;
		moe_table_get()->hubs[i] = (char *)row;
	}
}

EPD_DEVICE char *moe_slot(const struct moe_ll *ll, uint32_t slot, uint32_t source, uint32_t owner)
{
	return moe_segment(ll, source, owner) + (size_t)slot * ll->cell_bytes;
}

/* `cell` is the first of the block's outbox cells that the batch may use. */
template <bool LOGFMT>
EPD_DEVICE void moe_return_batch(const struct moe_ll_combine_args *args, uint32_t rows,
				 uint32_t cell)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	struct moe_returns *returns = moe_returns_get();
	struct moe_table *table = moe_table_get();
	uint32_t units = moe_bf16_bytes(ll) / MOE_UNIT;

	MOE_FOR_EACH(i, rows)
	{
		struct moe_route route = returns->routes[i];
		bool wanted = route.source != MOE_NONE && !moe_absent(route.source);
		char *heap = wanted ? buffer->peers[route.source].heap : NULL;

		table->counts[i] = heap || (wanted && !args->zero_copy);
		table->spokes[i] =
			moe_outbox(ll) +
			(size_t)(epd_block() * args->block_cells + cell + i) * ll->cell_bytes;
		returns->staged[i] = !wanted || heap   ? NULL
				     : args->zero_copy ? table->hubs[i]
						       : table->spokes[i];
		returns->overflows[i] = 0;
		if (heap) {
			table->spokes[i] = moe_theirs(
				buffer, moe_slot(ll, route.slot, moe_rank(buffer), route.source),
				heap);
			moe_count(buffer, ll->cell_bytes, route.source);
		}
	}
	epd_block_sync();
	if (LOGFMT)
		moe_spread_as_logfmt(rows, units, returns->overflows);
	else
		moe_spread_wide(rows, 1, moe_bf16_bytes(ll));
	epd_block_sync();
	MOE_FOR_EACH(i, rows)
	{
		struct moe_route route = returns->routes[i];
		uint32_t bytes = LOGFMT ? moe_log_cell_bytes(moe_ceil_div(units, MOE_BLOCK_UNITS),
							     returns->overflows[i])
					: moe_bf16_bytes(ll);

		if (returns->staged[i])
			moe_put(buffer->state,
				moe_slot(ll, route.slot, moe_rank(buffer), route.source),
				returns->staged[i], bytes, route.source);
	}
}

/* Waits until the queues have read all that this block has put. */
EPD_DEVICE void moe_flush_queues(const struct moe_buffer *buffer)
{
	MOE_FOR_EACH(peer, moe_world(buffer))
	if (!buffer->peers[peer].heap)
		moe_flush(buffer->state, peer);
}

template <bool LOGFMT> EPD_DEVICE void moe_combine_send(const struct moe_ll_combine_args *args)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	struct moe_claim claim = moe_claim_of(ll);
	struct moe_span own = moe_part(claim.rows, epd_block(), epd_blocks());
	uint32_t first = own.first, batch = moe_min(args->block_cells, MOE_TABLE_ROWS), cell = 0;

	do {
		uint32_t rows = moe_min(batch, own.end - first);

		if (cell + rows > args->block_cells) {
			moe_flush_queues(buffer);
			cell = 0;
		}
		moe_load_routes(args, first, rows);
		if (first != own.first)
			epd_block_sync();
		else if (!moe_await(buffer, MOE_RELEASED, MOE_NEXT, NULL))
			return;
		moe_return_batch<LOGFMT>(args, rows, cell);
		cell += rows;
		epd_block_sync();
	} while ((first += batch) < own.end);
	if (!moe_is_last_block(buffer->state))
		return;
	if (claim.terms.of[MOE_TERM_KIND] == MOE_REFUSED && epd_thread() == 0)
		moe_fault(buffer->state, EPD_ERR_INVALID, EPD_FAULT_MOE_HANDLE, moe_rank(buffer), 0,
			  0, 0);
	moe_leave_pending(buffer);
	moe_announce(buffer, claim.terms);
}

/* A batch of tokens' choices, by spoke. */
struct moe_shares {
	float weights[MOE_TABLE_SPOKES];
	uint32_t slots[MOE_TABLE_SPOKES];
	uint16_t ranks[MOE_TABLE_SPOKES];
};
MOE_SHARED(moe_shares)

/* Finds each index among those that its token was dispatched to. Does not sync. */
EPD_DEVICE void moe_load_shares(const struct moe_ll_combine_args *args, uint32_t first,
				uint32_t tokens)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_shares *shares = moe_shares_get();
	uint32_t topk = moe_topk(ll);

	MOE_FOR_EACH_APART(i, tokens * topk)
	{
		uint32_t at = first * topk + i;
		const struct moe_choice *choices = moe_handle_choices(ll);
		struct moe_choice choice = choices[at];
		float weight = args->topk_weights[at];
		uint32_t expert = moe_expert_at(&ll->buffer, ll->topk_idx, ll->index_is_32,
						ll->terms.of[MOE_TERM_EXPERTS], topk, at);

		for (uint32_t k = 0; k < topk && expert != MOE_NONE && choice.expert != expert; k++)
			choice = choices[at - at % topk + k];
		if (expert != MOE_NONE && choice.expert != expert)
			moe_fault(ll->buffer.state, EPD_ERR_INVALID, EPD_FAULT_MOE_NOT_SENT,
				  moe_rank(&ll->buffer), at / topk, 0, expert);
		shares->weights[i] = weight;
		shares->slots[i] =
			expert != MOE_NONE && choice.expert == expert ? choice.slot : MOE_NONE;
		shares->ranks[i] = (uint16_t)(expert / ll->local_experts);
	}
}

template <bool LOGFMT>
EPD_DEVICE void moe_sum_batch(const struct moe_ll_combine_args *args, uint32_t first,
			      uint32_t tokens, struct moe_span units)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_shares *shares = moe_shares_get();
	uint32_t topk = moe_topk(ll);

	MOE_FOR_EACH(i, tokens * topk)
	{
		bool came = shares->slots[i] < args->slots && !moe_absent(shares->ranks[i]);

		moe_table_get()->spokes[i] = came ? moe_slot(ll, shares->slots[i], shares->ranks[i],
							     moe_rank(&ll->buffer))
						  : NULL;
		shares->weights[i] = came ? shares->weights[i] : 0;
	}
	MOE_FOR_EACH_APART(row, tokens)
	moe_table_set(row, (char *)ll->out + (size_t)(first + row) * moe_bf16_bytes(ll), topk);
	epd_block_sync();
	if (LOGFMT)
		moe_sum_logfmt(tokens, topk,
			       moe_ceil_div(ll->terms.of[MOE_TERM_HIDDEN], EPD_MOE_SCALE_BLOCK),
			       units, shares->weights);
	else
		moe_sum<MOE_HELD>(tokens, topk, units, shares->weights);
}

/* With more blocks than tokens, several share each token's row. */
template <bool LOGFMT> EPD_DEVICE void moe_combine_receive(const struct moe_ll_combine_args *args)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	uint32_t parts = moe_max(epd_blocks() / moe_max(ll->tokens, 1), 1);
	struct moe_span own = moe_part(ll->tokens, epd_block() / parts, epd_blocks() / parts);
	struct moe_span units = moe_part(moe_bf16_bytes(ll) / MOE_UNIT, epd_block() % parts, parts);
	uint32_t first = own.first,
		 batch = moe_min(MOE_TABLE_SPOKES / moe_topk(ll), MOE_TABLE_ROWS);
	struct moe_claim claim = moe_claim_of(ll);

	do {
		uint32_t tokens = moe_min(batch, own.end - first);

		moe_load_shares(args, first, tokens);
		if (first == own.first) {
			if (!moe_await(buffer, MOE_ARRIVED, ll->which, ll->wait_ns))
				return;
			moe_compare_terms(buffer, claim.terms);
		}
		epd_block_sync();
		moe_sum_batch<LOGFMT>(args, first, tokens, units);
		epd_block_sync();
	} while ((first += batch) < own.end);
	if (!moe_is_last_block(buffer->state))
		return;
	moe_release(buffer);
	if (args->zero_copy)
		moe_flush_queues(buffer);
}

MOE_KERNEL(moe_ll_combine_send, struct moe_ll_combine_args)
{
	moe_combine_send<false>(&args);
}

MOE_KERNEL(moe_ll_combine_receive, struct moe_ll_combine_args)
{
	moe_combine_receive<false>(&args);
}

MOE_KERNEL(moe_ll_combine_send_logfmt, struct moe_ll_combine_args)
{
	moe_combine_send<true>(&args);
}

MOE_KERNEL(moe_ll_combine_receive_logfmt, struct moe_ll_combine_args)
{
	moe_combine_receive<true>(&args);
}

#endif
