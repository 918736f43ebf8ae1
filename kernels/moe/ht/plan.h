/*
 * The plan, which fixes the place of every row before any row moves. It has two parts:
 *
 *   as a sender    positions[r][t]  token t's index among the tokens that we send to rank r
 *   as a receiver  first_rows[s]    the first row of our output that comes from rank s
 *
 * So token t of rank s becomes row first_rows[s] + positions[r][t] on rank r, where each term comes
 * from the rank that knows it. An output is sorted by source and then by token. groups.h does the
 * same for grouped rows.
 *
 * The blocks compute the positions from token_in_rank, which layout.h produces. The last block to
 * finish then exchanges counts with all peers, in one handshake, and derives first_rows from them.
 * The plan's half of the buffer has one segment for each source's counts, and then an outbox.
 */
#ifndef EPD_MOE_HT_PLAN_H
#define EPD_MOE_HT_PLAN_H

#include "kernels/moe/common/handshake.h"
#include "kernels/moe/ht/groups.h"

/* Fills in positions[rank], and the count of tokens sent there. */
EPD_DEVICE void moe_number_tokens(const struct moe_plan_args *args, uint32_t rank)
{
	const struct moe_plan *plan = (const struct moe_plan *)args->given.plan;
	uint32_t world = moe_world(&args->buffer), tokens = args->given.tokens, count = 0, total;
	uint32_t *positions = moe_positions(plan, world, tokens, rank);
	struct moe_span own = moe_part(tokens, epd_thread_x(), epd_threads_x());
	const uint8_t *goes = args->given.token_in_rank;

	for (uint32_t token = own.first; token < own.end; token++)
		count += goes[(size_t)token * world + rank] != 0;
	count = moe_prefix(count, &total);
	for (uint32_t token = own.first; token < own.end; token++)
		positions[token] = goes[(size_t)token * world + rank] ? count++ : MOE_NONE;
	if (epd_thread_x() == 0)
		moe_tokens_sent(plan, world)[rank] = total;
}

/*
 * The segment that `source` writes in `owner`'s half, as an address in our own heap. It holds how
 * many tokens the source sends to each rank, and then to each of the owner's experts.
 */
EPD_DEVICE moe_word *moe_counts_at(const struct moe_plan_args *args, uint32_t source,
				   uint32_t owner)
{
	return (moe_word *)(moe_own_half() +
			    moe_segment_of(&args->buffer, source, owner) * args->segment_bytes);
}

/* Step 2 of the handshake, with the counts as its data. */
EPD_DEVICE void moe_send_counts(const struct moe_plan_args *args, bool refused)
{
	const struct moe_buffer *buffer = &args->buffer;
	uint32_t world = moe_world(buffer), words = world + args->local_experts;
	const uint32_t *sent = moe_tokens_sent((const struct moe_plan *)args->given.plan, world);
	char *outbox = moe_own_half() + world * args->segment_bytes;

	MOE_FOR_EACH (i, refused ? 0 : world * words) {
		uint32_t peer = i / words, word = i % words;
		uint32_t expert = peer * args->local_experts + word - world;
		char *heap = moe_peer_heap(buffer, peer);
		moe_word *counts =
			heap ? moe_theirs(buffer, moe_counts_at(args, moe_rank(buffer), peer), heap)
			     : (moe_word *)(outbox + (size_t)peer * args->routing_bytes);

		if (moe_absent(peer))
			continue;
		if (word < world)
			counts[word] = sent[word];
		else
			counts[word] = expert < args->given.experts
					       ? (uint32_t)args->given.tokens_per_expert[expert]
					       : 0;
	}
	epd_block_sync();
	MOE_FOR_EACH (peer, world)
		if (!refused && !moe_peer_heap(buffer, peer))
			moe_put(buffer->state, moe_counts_at(args, moe_rank(buffer), peer),
				outbox + (size_t)peer * args->routing_bytes, args->routing_bytes,
				peer);
	moe_send_headers(buffer, refused ? moe_params{{MOE_REFUSED}} : args->params);
	epd_block_sync();
	moe_signal_data_ready(buffer, refused ? 0 : args->params_hash);
	epd_block_sync();
}

EPD_DEVICE uint32_t moe_count_from(const struct moe_plan_args *args, uint32_t source, uint32_t word)
{
	return moe_absent(source) ? 0 : moe_counts_at(args, source, moe_rank(&args->buffer))[word];
}

/* Turns the counts received into first_rows and the caller's outputs. */
EPD_DEVICE void moe_sum_counts(const struct moe_plan_args *args)
{
	const struct epd_moe_ht_plan_args *given = &args->given;
	struct moe_plan *plan = (struct moe_plan *)given->plan;
	uint32_t world = moe_world(&args->buffer), rank = moe_rank(&args->buffer), grouped_rows = 0;
	bool is_grouped = given->layout == EPD_MOE_GROUPED;

	MOE_FOR_EACH_APART (local, args->local_experts) {
		uint32_t sum = 0;

		for (uint32_t source = 0; source < world; source++)
			sum += moe_count_from(args, source, world + local);
		moe_groups_get()->counts[local] = sum;
		if (given->counts)
			given->counts[local] = (int32_t)sum;
		if (given->total_counts)
			((uint32_t *)given->total_counts)[local] += sum;
		sum = moe_aligned_count(given, sum);
		args->counts->expert_rows[local] = (int32_t)sum;
		if (given->expert_rows)
			given->expert_rows[local] = (int32_t)sum;
	}
	MOE_FOR_EACH (to, given->rank_prefix ? world : 0)
		for (uint32_t source = 0, sum = 0; source < world; source++)
			given->rank_prefix[source * world + to] =
				(int32_t)(sum += moe_count_from(args, source, to));
	moe_scan(moe_first_rows(plan), world, [&](uint32_t source) {
		return moe_min(moe_count_from(args, source, rank), EPD_MOE_MAX_TOKENS);
	});
	MOE_FOR_EACH (source, given->source_ends ? world : 0)
		given->source_ends[source] = (int32_t)moe_first_rows(plan)[source + 1];
	if (is_grouped || given->expert_ends)
		grouped_rows = moe_place_groups(args, [&](uint32_t source, uint32_t local) {
			return moe_count_from(args, source, world + local);
		});
	if (epd_thread_x() == 0) {
		*plan = {moe_routing_id(&args->buffer),
			 given->tokens,
			 world,
			 rank,
			 is_grouped ? given->experts : 0,
			 given->topk,
			 is_grouped ? grouped_rows : 0,
			 0};
		args->counts->rows = moe_first_rows(plan)[world];
		args->counts->experts = args->local_experts;
	}
}

/* A layout step that has failed leaves -1, which must not reach other ranks as a count. */
EPD_DEVICE bool moe_layout_failed(const struct moe_plan_args *args)
{
	return args->given.tokens_per_expert[0] < 0;
}

MOE_KERNEL(moe_ht_plan, struct moe_plan_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	for (uint32_t rank = epd_block_x(); rank < moe_world(buffer); rank += epd_blocks_x())
		moe_number_tokens(&args, rank);
	if (args.given.layout == EPD_MOE_GROUPED)
		moe_number_choices(&args);
	if (!moe_is_last_block(buffer->state) || !moe_wait_buffer_free(buffer))
		return;
	if (moe_layout_failed(&args) && epd_thread_x() == 0)
		moe_fault(buffer->state, EPD_ERR_INVALID, EPD_FAULT_MOE_FAILED_INPUT,
			  moe_rank(buffer), 0, 0, 0);
	moe_send_counts(&args, moe_layout_failed(&args) || moe_must_not_write(buffer));
	moe_wait_data_ready(buffer, args.params_hash);
	moe_check_params(buffer, args.params);
	epd_block_sync();
	moe_sum_counts(&args);
	moe_finish(buffer);
}

#endif
