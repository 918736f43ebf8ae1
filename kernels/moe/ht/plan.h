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
 * A peer's control message has only the counts that concern it.
 *
 * `rank_prefix` needs every source's counts for every rank. A rank that has that output asks for
 * them in its header, and each source then writes its own into a segment of that rank's half.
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
 * many tokens the source sends to each rank.
 */
EPD_DEVICE moe_word *moe_counts_at(const struct moe_plan_args *args, uint32_t source,
				   uint32_t owner)
{
	return (moe_word *)(moe_own_half() +
			    moe_segment_of(&args->buffer, source, owner) * args->segment_bytes);
}

EPD_DEVICE const uint32_t *moe_own_counts(const struct moe_plan_args *args)
{
	return moe_tokens_sent((const struct moe_plan *)args->given.plan, moe_world(&args->buffer));
}

/* Step 2 of the handshake. */
EPD_DEVICE void moe_send_counts(const struct moe_plan_args *args, bool refused)
{
	const struct moe_buffer *buffer = &args->buffer;
	uint32_t world = moe_world(buffer), bytes = moe_counts_bytes(args->local_experts);

	MOE_FOR_EACH_APART (expert, refused ? 0 : world * args->local_experts)
		if (!moe_absent(expert / args->local_experts))
			moe_expert_words(moe_control_for(
				buffer,
				expert / args->local_experts))[expert % args->local_experts] =
				expert < args->given.experts
					? (uint32_t)args->given.tokens_per_expert[expert]
					: 0;
	MOE_FOR_EACH (peer, world)
		if (!moe_absent(peer))
			*moe_control_for(buffer, peer) = {refused ? moe_params{{MOE_REFUSED}}
								  : args->params,
							  0,
							  args->given.rank_prefix != NULL,
							  MOE_NO_DST_OFFSET,
							  0,
							  moe_own_counts(args)[peer]};
	epd_block_sync();
	MOE_FOR_EACH (peer, world)
		if (!moe_heap(buffer, peer))
			moe_put(buffer->state, moe_header_from(buffer, moe_rank(buffer)),
				moe_header_to(buffer, peer), bytes, peer);
	moe_signal_data_ready(buffer, refused ? 0 : args->params_hash, bytes);
	epd_block_sync();
}

EPD_DEVICE bool moe_asks_for_all(const struct moe_plan_args *args, uint32_t peer)
{
	return args->segment_bytes && !moe_absent(peer) &&
	       moe_header_from(&args->buffer, peer)->dst_rows;
}

/* Queues read our counts from our own segment, so that is written for any peer that asks. */
EPD_DEVICE void moe_send_all_counts(const struct moe_plan_args *args)
{
	const struct moe_buffer *buffer = &args->buffer;
	uint32_t world = moe_world(buffer), rank = moe_rank(buffer);

	MOE_FOR_EACH (at, world * world) {
		uint32_t peer = at / world;
		char *heap = moe_heap(buffer, peer);

		if (heap && (peer == rank || moe_asks_for_all(args, peer)))
			moe_theirs(buffer, moe_counts_at(args, rank, peer), heap)[at % world] =
				moe_own_counts(args)[at % world];
	}
	epd_block_sync();
	MOE_FOR_EACH (peer, world) {
		if (!moe_asks_for_all(args, peer))
			continue;
		if (!moe_heap(buffer, peer))
			moe_put(buffer->state, moe_counts_at(args, rank, peer),
				moe_counts_at(args, rank, rank), world * sizeof(moe_word), peer);
		moe_signal(buffer, &moe_mailbox_of(buffer, rank)->second_qp[moe_parity()],
			   moe_signal_value(moe_number(), 0), peer, true,
			   moe_signal_source(buffer, peer, MOE_ON_SECOND_QP));
	}
}

/* It keeps its counter in memory, as a wait takes nearly all registers. */
EPD_DEVICE_COLD void moe_await_all_counts(struct moe_state *state)
{
	struct moe_state *volatile kept = state;

	for (volatile uint32_t peer = epd_thread_x(); peer < moe_world(&kept->buffer);
	     peer = peer + epd_threads_x())
		if (!moe_absent(peer) &&
		    !moe_wait_for(
			    kept, &moe_mailbox_of(&kept->buffer, peer)->second_qp[moe_parity()],
			    moe_signal_value(moe_number(), 0), peer, moe_number(), NULL, false))
			moe_call_state_get()->peers[peer] = MOE_MISSING;
}

/*
 * After step 3, for `rank_prefix`. The counts are followed by the signal of the second QP, which a
 * plan has no other use for. A rank that has refused the call sends none, and is not waited for.
 */
EPD_DEVICE void moe_exchange_all_counts(const struct moe_plan_args *args)
{
	const struct moe_buffer *buffer = &args->buffer;
	bool is_asked = false;

	if (moe_absent(moe_rank(buffer)))
		return;
	MOE_FOR_EACH (peer, moe_world(buffer))
		is_asked |= moe_asks_for_all(args, peer);
	if (!epd_block_any(is_asked))
		return;
	moe_send_all_counts(args);
	epd_block_sync();
	if (args->given.rank_prefix)
		moe_await_all_counts(buffer->state);
	epd_block_sync();
}

EPD_DEVICE uint32_t moe_count_from(const struct moe_plan_args *args, uint32_t source,
				   uint32_t local)
{
	return moe_absent(source) ? 0
				  : moe_expert_words(moe_header_from(&args->buffer, source))[local];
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
			sum += moe_count_from(args, source, local);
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
				(int32_t)(sum += moe_absent(source)
							 ? 0
							 : moe_counts_at(args, source, rank)[to]);
	moe_scan(moe_first_rows(plan), world, [&](uint32_t source) {
		return moe_absent(source)
			       ? 0
			       : moe_min(moe_header_from(&args->buffer, source)->tokens_sent,
					 EPD_MOE_MAX_TOKENS);
	});
	MOE_FOR_EACH (source, given->source_ends ? world : 0)
		given->source_ends[source] = (int32_t)moe_first_rows(plan)[source + 1];
	if (is_grouped || given->expert_ends)
		grouped_rows = moe_place_groups(args, [&](uint32_t source, uint32_t local) {
			return moe_count_from(args, source, local);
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

/*
 * In the last block: whether any block has found a bad choice. The peers' plans must then fail too,
 * since a rank whose counts are a fault makes no dispatch, and they would wait for that.
 */
EPD_DEVICE bool moe_numbering_failed(const struct moe_plan_args *args)
{
	return args->given.layout == EPD_MOE_GROUPED &&
	       epd_block_any(
		       epd_thread_x() == 0 &&
		       epd_word_load(&args->buffer.state->faults.call_failed, EPD_SCOPE_DEVICE));
}

MOE_CHANNEL_KERNEL(moe_ht_plan, struct moe_plan_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	for (uint32_t rank = epd_block_x(); rank < moe_world(buffer); rank += epd_blocks_x())
		moe_number_tokens(&args, rank);
	if (args.given.layout == EPD_MOE_GROUPED)
		moe_number_choices(&args);
	if (!moe_is_last_block(buffer->state))
		return;
	bool refuses = moe_numbering_failed(&args) || moe_layout_failed(&args);

	if (!moe_wait_buffer_free(buffer))
		return;
	if (moe_layout_failed(&args) && epd_thread_x() == 0)
		moe_fault(buffer->state, EPD_ERR_INVALID, EPD_FAULT_MOE_FAILED_INPUT,
			  moe_rank(buffer), 0, 0, 0);
	moe_send_counts(&args, refuses || moe_must_not_write(buffer));
	moe_wait_data_ready(buffer, args.params_hash);
	moe_check_params(buffer, args.params);
	epd_block_sync();
	moe_exchange_all_counts(&args);
	moe_sum_counts(&args);
	moe_finish(buffer);
}

#endif
