/*
 * A dispatch's routing, which one block works out while the others stage the rows. It gives each
 * choice its position among this rank's tokens for the same expert, rank and node, which are its
 * keys. From those follow the words behind each staged row, the lists of puts and the control
 * messages.
 *
 * Positions go by token. In a round of up to 32 * `mask_words` tokens, each sets its bit in the
 * masks of its keys. A position is then the key's count from earlier rounds plus the bits below.
 */
#ifndef EPD_MOE_LL_ROUTING_H
#define EPD_MOE_LL_ROUTING_H

#include "kernels/moe/ll/post.h"
#include "kernels/moe/ll/rows.h"

/* The words of a token slot from `extras_at`: the token, and then arrays of K words. */
constexpr uint32_t MOE_EXTRA_TOKEN = 0, MOE_EXTRA_CHOICES = 1;
constexpr uint32_t MOE_MOST_EXTRAS = MOE_EXTRA_CHOICES + 3 * EPD_MOE_MAX_TOPK;

/* Only with GROUPED, whose choice words have no room for them: positions by rank. */
EPD_DEVICE uint32_t moe_extra_rank_positions(const struct moe_ll *ll)
{
	return MOE_EXTRA_CHOICES + moe_topk(ll);
}

EPD_DEVICE uint32_t moe_extra_weights(const struct moe_ll_dispatch_args *args)
{
	return args->extra_words - moe_topk(&args->ll);
}

/* In a round's list, above 1 + the expert: no other choice of the token has set this key's bit. */
enum moe_first {
	MOE_FIRST_FOR_EXPERT = 1 << MOE_EXPERT_BITS,
	MOE_FIRST_FOR_RANK = MOE_FIRST_FOR_EXPERT << 1,
	MOE_FIRST_FOR_NODE = MOE_FIRST_FOR_RANK << 1,
};

struct moe_routing {
	uint32_t counts[MOE_ROUTING_KEYS];
	uint32_t masks[MOE_ROUTING_KEYS];
	uint16_t choices[MOE_ROUND_CHOICES];
};

/* What a worker wave of the receive knows of its token slot. */
struct moe_slot_state {
	uint32_t extras[MOE_MOST_EXTRAS];
	uint32_t rows[EPD_MOE_MAX_TOPK];       /* of the output, or MOE_NONE */
	uint32_t places[EPD_MOE_MAX_TOPK + 1]; /* within the expert's group */
};

struct moe_receiving {
	uint32_t totals[EPD_MOE_MAX_EXPERTS];
	uint32_t starts[EPD_MOE_MAX_EXPERTS + 1]; /* of the aligned groups */
	struct moe_slot_state waves[MOE_WAVES];
};

/* A block has synced between its send and its receive, so the two share their memory. */
struct moe_dispatching {
	union {
		struct moe_routing routing;
		struct moe_receiving receiving;
	};
	uint32_t has_starts;
};
MOE_SHARED(moe_dispatching)

EPD_DEVICE struct moe_routing *moe_routing_get(void)
{
	return &moe_dispatching_get()->routing;
}

/* Token slot `index` of the segment that our rows have in `owner`'s half, in our own heap. */
EPD_DEVICE char *moe_our_slot(const struct moe_ll *ll, uint32_t owner, uint32_t index)
{
	return moe_own_half() + moe_segment_offset(ll, moe_rank(&ll->buffer), owner) +
	       (uint64_t)index * ll->slot_bytes;
}

/* Our own segment holds all our tokens, for queues and mapped peers to read. */
EPD_DEVICE char *moe_staged_slot(const struct moe_ll *ll, uint32_t token)
{
	return moe_our_slot(ll, moe_rank(&ll->buffer), token);
}

EPD_DEVICE uint32_t moe_rank_key(const struct moe_ll *ll, uint32_t rank)
{
	return ll->params.of[MOE_PARAM_EXPERTS] + rank;
}

EPD_DEVICE uint32_t moe_node_key(const struct moe_ll *ll, uint32_t rank)
{
	return moe_rank_key(ll, moe_world(&ll->buffer)) + epd_global(ll->buffer.peers)[rank].node;
}

EPD_DEVICE void moe_clear_masks(const struct moe_ll_dispatch_args *args, uint32_t key)
{
	MOE_FOR_FROM (word, 0, args->mask_words, 1)
		moe_routing_get()->masks[word * args->keys + key] = 0;
}

/* By the first MOE_WORKERS waves. It needs no ticket, and a sync before the routing. */
EPD_DEVICE void moe_clear_keys(const struct moe_ll_dispatch_args *args)
{
	MOE_FOR_FROM (key, epd_thread_x(), args->keys, MOE_WORKERS * MOE_WAVE) {
		moe_routing_get()->counts[key] = 0;
		moe_clear_masks(args, key);
	}
}

/* Sets the bit of a round's token number `nth`, and returns whether it was clear. */
EPD_DEVICE bool moe_mark(const struct moe_ll_dispatch_args *args, uint32_t key, uint32_t nth)
{
	uint32_t bit = 1U << nth % MOE_MASK_TOKENS;

	return !(epd_shared_or(&moe_routing_get()->masks[nth / MOE_MASK_TOKENS * args->keys + key],
			       bit) &
		 bit);
}

/* The tokens with this key before the round's number `nth`, which may be one past its last. */
EPD_DEVICE uint32_t moe_tokens_before(const struct moe_ll_dispatch_args *args, uint32_t key,
				      uint32_t nth)
{
	const struct moe_routing *routing = moe_routing_get();
	uint32_t count = routing->counts[key];

	MOE_FOR_FROM (first, 0, nth, MOE_MASK_TOKENS)
		count += epd_count_bits(
			routing->masks[first / MOE_MASK_TOKENS * args->keys + key] &
			(uint32_t)epd_low_bits(moe_min(nth - first, MOE_MASK_TOKENS)));
	return count;
}

/* `at` counts the choices of the round that starts with token `first`. */
EPD_DEVICE void moe_mark_choice(const struct moe_ll_dispatch_args *args, uint32_t first,
				uint32_t at, int64_t index)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t nth = moe_divide(at, args->by_topk);
	uint32_t expert =
		moe_expert_of(&ll->buffer, index, ll->params.of[MOE_PARAM_EXPERTS], first + nth);
	uint32_t rank = moe_divide(expert, ll->by_local_experts), marked = expert + 1;

	if (expert != MOE_NONE) {
		marked |= moe_mark(args, expert, nth) ? MOE_FIRST_FOR_EXPERT : 0;
		marked |= moe_mark(args, moe_rank_key(ll, rank), nth) ? MOE_FIRST_FOR_RANK : 0;
		if (ll->by_node && moe_mark(args, moe_node_key(ll, rank), nth))
			marked |= MOE_FIRST_FOR_NODE;
		if (__builtin_expect(
			    ll->layout == EPD_MOE_GROUPED && !(marked & MOE_FIRST_FOR_EXPERT), 0))
			moe_fault(ll->buffer.state, EPD_ERR_INVALID, EPD_FAULT_MOE_TWICE,
				  moe_rank(&ll->buffer), first + nth, 0, expert);
	}
	moe_routing_get()->choices[at] = (uint16_t)marked;
}

/* Lists the put of a token to a rank behind a queue, or to our forwarder on that rank's node. */
EPD_DEVICE void moe_list_token(const struct moe_ll_dispatch_args *args, uint32_t first,
			       uint32_t nth, uint32_t rank)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t peer = ll->by_node ? epd_global(ll->buffer.peers)[rank].forwarder : rank;
	uint32_t index = moe_tokens_before(
		args, ll->by_node ? moe_node_key(ll, rank) : moe_rank_key(ll, rank), nth);

	moe_list_for(&ll->buffer, moe_lists_of(ll), MOE_TOKENS_LIST, peer)[index] = {
		moe_our_slot(ll, peer, index), moe_staged_slot(ll, first + nth), ll->slot_bytes};
}

EPD_DEVICE void moe_place_choice(const struct moe_ll_dispatch_args *args, uint32_t first,
				 uint32_t at)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t nth = moe_divide(at, args->by_topk), k = at - nth * moe_topk(ll);
	uint32_t marked = moe_routing_get()->choices[at], expert = moe_named_expert(marked);
	uint32_t rank = moe_divide(expert, ll->by_local_experts), by_rank = 0, position = 0;
	size_t of_all = (size_t)first * moe_topk(ll) + at;
	moe_word *extras = (moe_word *)(moe_staged_slot(ll, first + nth) + args->extras_at);

	if (ll->has_weights)
		extras[moe_extra_weights(args) + k] =
			((const moe_word *)epd_global(ll->topk_weights))[of_all];
	if (expert != MOE_NONE) {
		if (ll->layout != EPD_MOE_PADDED)
			position = by_rank = moe_tokens_before(args, moe_rank_key(ll, rank), nth);
		if (ll->layout != EPD_MOE_PLAIN)
			position = marked & MOE_FIRST_FOR_EXPERT
					   ? moe_tokens_before(args, expert, nth)
					   : MOE_REPEATED;
		if (ll->buffer.has_queues &&
		    (marked & (ll->by_node ? MOE_FIRST_FOR_NODE : MOE_FIRST_FOR_RANK)) &&
		    !moe_heap(&ll->buffer, rank))
			moe_list_token(args, first, nth, rank);
	}
	if (k == 0)
		extras[MOE_EXTRA_TOKEN] = first + nth;
	if (ll->layout == EPD_MOE_GROUPED)
		extras[moe_extra_rank_positions(ll) + k] = by_rank;
	epd_global(ll->handle.choices)[of_all] = extras[MOE_EXTRA_CHOICES + k] =
		moe_choice_word(expert, position);
}

/* Moves a round's masks into the counts, between two syncs. */
EPD_DEVICE void moe_end_round(const struct moe_ll_dispatch_args *args)
{
	epd_block_sync();
	MOE_FOR_EACH (key, args->keys) {
		moe_routing_get()->counts[key] = moe_tokens_before(args, key, args->round_tokens);
		moe_clear_masks(args, key);
	}
	epd_block_sync();
}

/* Writes each peer's control message: how many slots it has to look at, and its experts' counts. */
EPD_DEVICE void moe_write_controls(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;

	MOE_FOR_EACH_APART (expert, ll->local_experts * moe_world(buffer)) {
		uint32_t peer = moe_divide(expert, ll->by_local_experts);

		if (!moe_absent(peer))
			moe_expert_words(
				moe_control_for(buffer, peer))[expert - peer * ll->local_experts] =
				expert < ll->params.of[MOE_PARAM_EXPERTS]
					? moe_tokens_before(args, expert, args->round_tokens)
					: 0;
	}
	MOE_FOR_EACH (peer, moe_world(buffer)) {
		if (moe_absent(peer))
			continue;
		uint32_t sent = moe_tokens_before(args, moe_rank_key(ll, peer), args->round_tokens),
			 slots = ll->tokens;

		if (!moe_heap(buffer, peer)) {
			struct moe_peer *about = &epd_global(buffer->peers)[peer];

			slots = ll->by_node ? moe_tokens_before(args, moe_node_key(ll, peer),
								args->round_tokens)
					    : sent;
			epd_word_store(&about->listed[MOE_TOKENS_LIST],
				       !ll->by_node || about->forwarder == peer ? slots : 0,
				       EPD_SCOPE_DEVICE);
		}
		*moe_control_for(buffer, peer) = {ll->params,	     ll->tokens, 0,
						  MOE_NO_DST_OFFSET, slots,	 sent};
	}
}

/* A thread's index in the first round, which every block loads before it knows its item. */
EPD_DEVICE int64_t moe_first_index(const struct moe_ll_dispatch_args *args)
{
	const struct moe_ll *ll = &args->ll;

	return ll->items && epd_thread_x() < moe_min(ll->tokens, args->round_tokens) * moe_topk(ll)
		       ? moe_index_at(ll->topk_idx, ll->index_is_32, epd_thread_x())
		       : -1;
}

/*
 * By a whole block, whose keys are clear. It does not end with a sync. The choices of a few tokens
 * are all the first wave's, which then goes through them while the others are still staging rows.
 */
EPD_DEVICE void moe_route(const struct moe_ll_dispatch_args *args, int64_t first_index)
{
	const struct moe_ll *ll = &args->ll;
	bool are_few = ll->tokens * moe_topk(ll) <= MOE_WAVE;

	MOE_FOR_FROM (first, 0, ll->tokens, args->round_tokens) {
		uint32_t choices = moe_min(ll->tokens - first, args->round_tokens) * moe_topk(ll);

		if (first)
			moe_end_round(args);
		MOE_FOR_EACH (at, choices)
			moe_mark_choice(args, first, at,
					first || at >= MOE_THREADS
						? moe_index_at(ll->topk_idx, ll->index_is_32,
							       first * moe_topk(ll) + at)
						: first_index);
		if (are_few)
			moe_wave_sync();
		else
			epd_block_sync();
		MOE_FOR_EACH (at, choices)
			moe_place_choice(args, first, at);
	}
	if (are_few)
		epd_block_sync();
	moe_write_controls(args);
}

#endif
