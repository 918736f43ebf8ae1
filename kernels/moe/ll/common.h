/*
 * What the low-latency kernels share. A call is a send kernel and a receive kernel, which split the
 * handshake of common/handshake.h between them. Every rank writes straight to every other, into
 * space that is sized for the worst case:
 *
 *   a half:               | segment of a source | ... | our own segment | outbox |
 *   a dispatch's segment: | L + 1 counts | entries | token slot 0 | token slot 1 | ...
 *   a combine's segment:  | slot 0 | slot 1 | ...     as the dispatch's entries named them
 *
 * The counts and entries are the routing (routing.h). The outbox is the source of puts to peers
 * whose heaps are not mapped.
 *
 * These kernels take as long as one wave needs to run through the code, at several cycles an
 * instruction. So they avoid division, sync seldom, and start loads early.
 */
#ifndef EPD_MOE_LL_COMMON_H
#define EPD_MOE_LL_COMMON_H

#include "kernels/moe/common/experts.h"
#include "kernels/moe/common/handshake.h"
#include "kernels/moe/common/rows.h"
#include "libclient/moe/ll_abi.h"

/* The top-k choices that a block prepares at once. */
constexpr uint32_t MOE_BATCH_CHOICES = 512;
constexpr uint32_t MOE_AT_ONCE = 1 << MOE_LEAST_TOPK_SHIFT;

EPD_DEVICE uint32_t moe_topk(const struct moe_ll *ll)
{
	return ll->params.of[MOE_PARAM_TOPK];
}

EPD_DEVICE uint32_t moe_cap(const struct moe_ll *ll)
{
	return ll->params.of[MOE_PARAM_TOKEN_CAP];
}

EPD_DEVICE uint32_t moe_bf16_bytes(const struct moe_ll *ll)
{
	return ll->params.of[MOE_PARAM_HIDDEN] * (uint32_t)sizeof(uint16_t);
}

EPD_DEVICE uint64_t moe_segment_offset(const struct moe_ll *ll, uint32_t source, uint32_t owner)
{
	return moe_segment_of(&ll->buffer, source, owner) * ll->segment_bytes;
}

/* Where a source writes to us. */
EPD_DEVICE char *moe_segment_from(const struct moe_ll *ll, uint32_t source)
{
	return moe_own_half() + moe_segment_offset(ll, source, moe_rank(&ll->buffer));
}

/* Where we write to a peer, as a put wants it: an address in our own heap. */
EPD_DEVICE char *moe_segment_at(const struct moe_ll *ll, uint32_t peer)
{
	return moe_own_half() + moe_segment_offset(ll, moe_rank(&ll->buffer), peer);
}

/* Where we write to a peer, in its mapped heap; NULL if that is not mapped. */
EPD_DEVICE char *moe_mapped_segment(const struct moe_ll *ll, uint32_t peer)
{
	char *heap = moe_heap(&ll->buffer, peer);

	return heap ? moe_theirs(&ll->buffer, moe_segment_at(ll, peer), heap) : NULL;
}

template <typename Hash>
EPD_DEVICE void moe_end_send(const struct moe_ll *ll, Hash hash_for, enum moe_peers_ready readiness)
{
	struct moe_block_ending ending =
		moe_end_block(ll->buffer.state, readiness != MOE_ALL_READY);

	if (!ending.is_last)
		return;
	moe_signal_data_ready_with(&ll->buffer, hash_for, ending.any_absent);
	moe_count_call(&ll->buffer, true);
}

/*
 * The hashes have kept out nearly every peer that differs. One wave finds the rest, and records
 * what differs.
 */
EPD_DEVICE void moe_end_receive(const struct moe_ll *ll, bool is_combine)
{
	if (epd_block_x() == 0 && moe_wave() == 0) {
		struct moe_params params = ll->params;

		params.of[MOE_PARAM_ROUTING_ID] = is_combine ? ll->handle->routing_id : 0;
		MOE_FOR_FROM (peer, moe_lane(), moe_world(&ll->buffer), MOE_WAVE)
			moe_params_differ(&ll->buffer, &params, peer);
	}
	moe_finish_receive(&ll->buffer);
}

EPD_DEVICE char *moe_outbox(const struct moe_ll *ll)
{
	return moe_own_half() + ll->outbox;
}

EPD_DEVICE struct moe_choice *moe_handle_choices(const struct moe_ll *ll)
{
	return (struct moe_choice *)(ll->handle + 1);
}

EPD_DEVICE struct moe_route *moe_handle_routes(const struct moe_ll *ll, uint32_t source)
{
	return (struct moe_route *)(moe_handle_choices(ll) + (size_t)moe_cap(ll) * moe_topk(ll)) +
	       (size_t)source * ll->most_entries;
}

EPD_DEVICE moe_word *moe_handle_counts(const struct moe_ll *ll)
{
	return (moe_word *)moe_handle_routes(ll, moe_world(&ll->buffer));
}

struct moe_work_slice {
	uint32_t source;
	uint32_t part; /* the first, counted through all of the source's rows */
};

EPD_DEVICE struct moe_work_slice moe_work_slice_at(const struct moe_ll *ll, uint32_t index)
{
	uint32_t part = moe_divide(index, ll->work_slices.by_ranks);

	return {index - part * moe_world(&ll->buffer), part};
}

/* Which of a source's rows a part belongs to. It is safe to load before their count is known. */
EPD_DEVICE uint32_t moe_row_of_part(const struct moe_ll *ll, uint32_t part)
{
	return moe_min(part >> ll->work_slices.part_shift, ll->most_entries - 1);
}

EPD_DEVICE struct moe_span moe_bytes_of_part(const struct moe_ll *ll, uint32_t part,
					     uint32_t row_bytes)
{
	uint32_t first =
		(part & ((1U << ll->work_slices.part_shift) - 1)) * ll->work_slices.part_bytes;

	return {first, moe_min(first + ll->work_slices.part_bytes, row_bytes)};
}

/* A place of [T, K], as a thread of a batch has it. */
struct moe_place {
	uint32_t token;
	uint32_t k;
	bool exists;
};

EPD_DEVICE struct moe_place moe_place_of(const struct moe_ll *ll, uint32_t token, uint32_t k)
{
	return {token, k, token < ll->tokens && k < moe_topk(ll)};
}

/* Place i of a batch, whose tokens are `first` and every `token_blocks` after it. */
EPD_DEVICE struct moe_place moe_place_at(const struct moe_ll *ll, uint32_t first, uint32_t i)
{
	return moe_place_of(ll, first + (i >> ll->topk_shift) * ll->token_blocks,
			    i & ((1U << ll->topk_shift) - 1));
}

EPD_DEVICE int64_t moe_index_in(const struct moe_ll *ll, struct moe_place place)
{
	return place.exists ? moe_index_at(ll->topk_idx, ll->index_is_32,
					   place.token * moe_topk(ll) + place.k)
			    : -1;
}

EPD_DEVICE uint32_t moe_expert_in(const struct moe_ll *ll, struct moe_place place, int64_t index)
{
	return moe_expert_of(&ll->buffer, index, ll->params.of[MOE_PARAM_EXPERTS], place.token);
}

#endif
