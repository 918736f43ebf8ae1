/*
 * Low-latency dispatch, the send. Each token's row goes once to each rank that has any of its
 * experts. One block meanwhile writes each rank's mail, which lists the experts that get the rows.
 */
#ifndef EPD_MOE_LL_DISPATCH_SEND_H
#define EPD_MOE_LL_DISPATCH_SEND_H

#include "kernels/moe/fp8.h"
#include "kernels/moe/ll.h"

constexpr uint32_t MOE_BATCH_CHOICES = 1024;

/* A batch of whole tokens' choices. */
struct moe_choices {
	struct {
		uint16_t rank; /* MOE_NO_RANK if the place is empty, or repeats an expert */
		uint16_t expert;
	} of[MOE_BATCH_CHOICES];
};
MOE_SHARED(moe_choices)
constexpr uint16_t MOE_NO_RANK = UINT16_MAX;

struct moe_tallies {
	uint32_t by_expert[EPD_MOE_MAX_EXPERTS];
	uint32_t by_rank[EPD_MOE_MAX_RANKS];
};
MOE_SHARED(moe_tallies)

EPD_DEVICE uint32_t moe_batch_tokens(const struct moe_ll *ll)
{
	return moe_min(MOE_BATCH_CHOICES / moe_topk(ll), MOE_TABLE_ROWS);
}

/* Needs no call number, and does not sync. */
EPD_DEVICE void moe_load_choices(const struct moe_ll *ll, uint32_t first, uint32_t tokens)
{
	uint32_t topk = moe_topk(ll);

	MOE_FOR_EACH_APART(i, tokens * topk)
	{
		uint32_t at = first * topk + i;
		uint32_t expert = moe_expert_at(&ll->buffer, ll->topk_idx, ll->index_is_32,
						ll->terms.of[MOE_TERM_EXPERTS], topk, at);
		bool empty = expert == MOE_NONE ||
			     moe_named_before(ll->topk_idx, ll->index_is_32, topk, at, expert, 1);

		moe_choices_get()->of[i] = {empty ? MOE_NO_RANK
						  : (uint16_t)(expert / ll->local_experts),
					    (uint16_t)expert};
	}
}

/* A bit for each of the token's choices that goes to the same rank as choice i, if i is the first.
 */
EPD_DEVICE uint32_t moe_run_led_by(uint32_t i, uint32_t topk)
{
	const struct moe_choices *choices = moe_choices_get();
	uint32_t rank = choices->of[i].rank, own = i % topk, run = 0;

	if (rank == MOE_NO_RANK || moe_absent(rank))
		return 0;
	for (uint32_t k = 0; k < topk; k++)
		run |= (uint32_t)(choices->of[i - own + k].rank == rank) << k;
	return epd_lowest_bit(run) == own ? run : 0;
}

/* Where this rank writes its mail to a peer: in the peer's heap, or else in the outbox. */
EPD_DEVICE char *moe_mail_to(const struct moe_ll_dispatch_args *args, uint32_t peer)
{
	const struct moe_ll *ll = &args->ll;
	char *heap = ll->buffer.peers[peer].heap;

	if (heap)
		return moe_theirs(&ll->buffer, moe_segment(ll, moe_rank(&ll->buffer), peer), heap);
	return moe_outbox(ll) + (size_t)peer * args->mail_bytes;
}

/* Enters the run that choice i of a batch leads. `at` is the choice's place in [T, K]. */
EPD_DEVICE void moe_list_run(const struct moe_ll_dispatch_args *args, uint32_t i, uint32_t at,
			     uint32_t run)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_tallies *tallies = moe_tallies_get();
	uint32_t rank = moe_choices_get()->of[i].rank, own = i % moe_topk(ll);
	struct moe_entry *entries =
		(struct moe_entry *)(moe_mail_to(args, rank) + args->entries_at);
	uint32_t first = epd_shared_add(&tallies->by_rank[rank], epd_count_bits(run));

	for (uint32_t entry = first; run; run &= run - 1, entry++) {
		uint32_t after = epd_lowest_bit(run) - own;
		uint32_t expert = moe_choices_get()->of[i + after].expert;
		uint32_t slot = ll->buffer.shrink ? entry : at + after;

		entries[entry] = {at / moe_topk(ll),
				  slot,
				  epd_shared_add(&tallies->by_expert[expert], 1),
				  (uint16_t)(expert - rank * ll->local_experts),
				  (uint8_t)epd_count_bits(run),
				  entry == first};
		moe_handle_choices(ll)[at + after] = {expert, slot};
	}
}

EPD_DEVICE void moe_list_batch(const struct moe_ll_dispatch_args *args, uint32_t first,
			       uint32_t tokens)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t topk = moe_topk(ll);

	MOE_FOR_EACH_APART(i, tokens * topk)
	{
		uint32_t rank = moe_choices_get()->of[i].rank, run = moe_run_led_by(i, topk);

		if (run)
			moe_list_run(args, i, first * topk + i, run);
		else if (rank == MOE_NO_RANK || moe_absent(rank))
			moe_handle_choices(ll)[first * topk + i] = {
				rank == MOE_NO_RANK ? MOE_NONE : moe_choices_get()->of[i].expert,
				MOE_NONE};
	}
}

/* After a sync that follows the last batch. */
EPD_DEVICE void moe_send_mail(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	const struct moe_tallies *tallies = moe_tallies_get();
	uint32_t counts = ll->local_experts + 1;

	MOE_FOR_EACH(i, moe_world(buffer) * counts)
	{
		uint32_t peer = i / counts, local = i % counts, expert = i - peer;
		uint32_t count =
			expert < ll->terms.of[MOE_TERM_EXPERTS] ? tallies->by_expert[expert] : 0;

		if (!moe_absent(peer))
			((moe_word *)moe_mail_to(args, peer))[local] =
				local == ll->local_experts ? tallies->by_rank[peer] : count;
	}
	epd_block_sync();
	MOE_FOR_EACH(peer, moe_world(buffer))
	if (!buffer->peers[peer].heap && !moe_absent(peer))
		moe_put(buffer->state, moe_segment(ll, moe_rank(buffer), peer),
			moe_mail_to(args, peer),
			args->entries_at + tallies->by_rank[peer] * sizeof(struct moe_entry), peer);
}

EPD_DEVICE char *moe_cell_for(const struct moe_ll_dispatch_args *args, uint32_t token,
			      uint32_t peer)
{
	const struct moe_ll *ll = &args->ll;

	return moe_segment(ll, moe_rank(&ll->buffer), peer) + args->mail_bytes +
	       (size_t)token * ll->cell_bytes;
}

/* All the peers behind queues are sent the same copy. */
EPD_DEVICE char *moe_staged_cell(const struct moe_ll_dispatch_args *args, uint32_t token)
{
	return moe_outbox(&args->ll) + (size_t)moe_world(&args->ll.buffer) * args->mail_bytes +
	       (size_t)token * args->ll.cell_bytes;
}

/* Of each token of a batch: its spokes so far, and above those its peers behind queues. */
struct moe_fans {
	uint32_t of[MOE_TABLE_ROWS];
};
MOE_SHARED(moe_fans)
constexpr uint32_t MOE_ONE_QUEUE = 1 << 16;

EPD_DEVICE void moe_send_batch(const struct moe_ll_dispatch_args *args, uint32_t first,
			       uint32_t tokens)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	uint32_t topk = moe_topk(ll), *fans = moe_fans_get()->of;

	MOE_FOR_EACH(i, tokens * topk)
	{
		uint32_t row = i / topk, peer = moe_choices_get()->of[i].rank;
		char *heap, *cell = moe_staged_cell(args, first + row);

		if (!moe_run_led_by(i, topk))
			continue;
		if ((heap = buffer->peers[peer].heap)) {
			cell = moe_theirs(buffer, moe_cell_for(args, first + row, peer), heap);
			moe_count(buffer, ll->cell_bytes, peer);
		} else if (epd_shared_add(&fans[row], MOE_ONE_QUEUE) >= MOE_ONE_QUEUE) {
			continue;
		}
		moe_table_get()
			->spokes[row * topk + epd_shared_add(&fans[row], 1) % MOE_ONE_QUEUE] = cell;
	}
	epd_block_sync();
	MOE_FOR_EACH(row, tokens)
	moe_table_set(row, (const char *)ll->x + (size_t)(first + row) * moe_bf16_bytes(ll),
		      fans[row] % MOE_ONE_QUEUE);
	epd_block_sync();
	if (args->scale_words)
		moe_spread_as_fp8(args, tokens, topk);
	else
		moe_spread_wide(tokens, topk, args->row_bytes);
	epd_block_sync();
	MOE_FOR_EACH(i, tokens * topk)
	{
		uint32_t row = i / topk, peer = moe_choices_get()->of[i].rank;

		if (fans[row] >= MOE_ONE_QUEUE && moe_run_led_by(i, topk) &&
		    !buffer->peers[peer].heap)
			moe_put(buffer->state, moe_cell_for(args, first + row, peer),
				moe_staged_cell(args, first + row), ll->cell_bytes, peer);
	}
}

/* Block 0 writes the mail. The others share the rows, which it also takes if it is alone. */
MOE_KERNEL(moe_ll_dispatch_send, struct moe_ll_dispatch_args)
{
	const struct moe_ll *ll = &args.ll;
	const struct moe_buffer *buffer = &ll->buffer;
	bool lists = epd_block() == 0, sends = !lists || epd_blocks() == 1;
	struct moe_span own = lists ? moe_span{0, ll->tokens}
				    : moe_part(ll->tokens, epd_block() - 1, epd_blocks() - 1);
	uint32_t first = own.first, batch = moe_batch_tokens(ll);

	if (sends && own.end > first && epd_thread() == MOE_THREADS / 2)
		epd_prefetch((const char *)ll->x + (size_t)first * moe_bf16_bytes(ll),
			     moe_bf16_bytes(ll));
	MOE_FOR_EACH_APART(expert, lists ? ll->terms.of[MOE_TERM_EXPERTS] : 0)
	moe_tallies_get()->by_expert[expert] = 0;
	MOE_FOR_EACH_APART(peer, lists ? moe_world(buffer) : 0)
	moe_tallies_get()->by_rank[peer] = 0;
	do {
		uint32_t tokens = moe_min(batch, own.end - first);

		MOE_FOR_EACH(row, tokens)
		moe_fans_get()->of[row] = 0;
		moe_load_choices(ll, first, tokens);
		if (first != own.first)
			epd_block_sync();
		else if (!moe_await(buffer, MOE_RELEASED, MOE_NEXT, NULL))
			return;
		if (lists)
			moe_list_batch(&args, first, tokens);
		if (sends)
			moe_send_batch(&args, first, tokens);
		epd_block_sync();
	} while ((first += batch) < own.end);
	if (lists)
		moe_send_mail(&args);
	if (!moe_is_last_block(buffer->state))
		return;
	moe_leave_pending(buffer);
	moe_announce(buffer, ll->terms);
}

#endif
