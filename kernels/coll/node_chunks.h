/*
 * The three ways in which a round's chunks move within a node. Each is cut into tiles, which the
 * block's waves take in turn, and none syncs. A channel's slots are:
 *
 *   | inboxes [2][member][message] | messages in [3][node] | messages out [3][node] |
 *
 * An inline exchange has the same three kinds behind its headers instead.
 */
#ifndef EPD_COLL_NODE_CHUNKS_H
#define EPD_COLL_NODE_CHUNKS_H

#include "kernels/coll/node_handshake.h"
#include "kernels/coll/reduce.h"

constexpr uint32_t COLL_TILE_BYTES =
	(EPD_WAVE_SIZE > 32 ? EPD_WAVE_SIZE : 32) * EPD_COLL_HELD * COLL_WIDE;

/* One chunk of the parts of one layer's owners. */
struct coll_round {
	uint32_t number;
	uint32_t layer;
	struct epd_coll_span chunk; /* of the longest part */
};

/* Some bytes of one owner's part. */
struct coll_piece {
	uint64_t in_all;  /* where they start in the buffer of all parts */
	uint64_t in_part; /* in one that has only this part */
	uint32_t bytes;
};

/* The rank or rail whose part travels on a rail, as the owner on a node. It may be COLL_NOBODY. */
EPD_DEVICE uint32_t coll_owner(const struct coll_node *node, const struct coll_round *round,
			       uint32_t on_node, uint32_t rail)
{
	return node->plan->pattern == COLL_REDUCE_ALL
		       ? rail
		       : coll_rank_on(node->layout, on_node,
				      round->layer * node->layout->rails + rail);
}

/* The owner whose part a rail's forwarder here sends to a node. */
EPD_DEVICE uint32_t coll_owner_sent(const struct coll_node *node, const struct coll_round *round,
				    uint32_t to_node, uint32_t rail)
{
	return coll_owner(node, round,
			  node->plan->pattern == COLL_GATHER ? node->layout->node : to_node, rail);
}

/* Up to `most` bytes, from byte `first` of the round's chunk on. */
EPD_DEVICE struct coll_piece coll_piece_of(const struct coll_node *node,
					   const struct coll_round *round, uint32_t owner,
					   uint32_t first, uint32_t most = COLL_TILE_BYTES)
{
	const struct epd_coll_exchange *exchange = node->channel.exchange;
	const struct epd_coll_side *all =
		node->plan->pattern == COLL_GATHER ? &exchange->recv : &exchange->send;
	struct epd_coll_span part = epd_coll_clip(owner * all->stride, all->bytes, all->total);
	struct epd_coll_span chunk =
		epd_coll_clip(round->chunk.first, round->chunk.bytes, part.bytes);

	return {part.first + chunk.first + first, chunk.first + first,
		owner == COLL_NOBODY ? 0 : (uint32_t)epd_coll_clip(first, most, chunk.bytes).bytes};
}

/* A scatter's message has a chunk from each member, so far apart. */
EPD_DEVICE uint32_t coll_pitch_of(const struct coll_round *round)
{
	return ((uint32_t)round->chunk.bytes + COLL_CHUNK_ALIGNMENT - 1) / COLL_CHUNK_ALIGNMENT *
	       COLL_CHUNK_ALIGNMENT;
}

/* Of this forwarder's message for a node. */
EPD_DEVICE uint32_t coll_message_bytes(const struct coll_node *node, const struct coll_round *round,
				       uint32_t to_node)
{
	uint32_t owner = coll_owner_sent(node, round, to_node, node->layout->member);
	uint32_t bytes = coll_piece_of(node, round, owner, 0, UINT32_MAX).bytes;

	return bytes && node->plan->pattern == COLL_SCATTER
		       ? node->layout->size * coll_pitch_of(round)
		       : bytes * node->plan->growth;
}

/* The slots, counted in chunks. */
EPD_DEVICE char *coll_slot_at(const struct coll_node *node, size_t chunks)
{
	return epd_global(node->channel.view->slots) +
	       node->channel.index * node->plan->channel_bytes + chunks * node->plan->chunk_bytes;
}

EPD_DEVICE char *coll_inbox(const struct coll_node *node, uint32_t round, uint32_t member,
			    uint32_t message)
{
	const struct coll_node_plan *plan = node->plan;

	if (plan->is_inline)
		return (char *)(epd_coll_header_at(&node->channel, false,
						   coll_member_rank(node->layout, member)) +
				1) +
		       (size_t)message * plan->chunk_bytes;
	return coll_slot_at(node, (size_t)(round % COLL_INBOXES * node->layout->widest + member) *
						  plan->messages +
					  message);
}

EPD_DEVICE char *coll_rail_slot(const struct coll_node *node, uint32_t round, bool outgoing,
				uint32_t of_node)
{
	const struct coll_layout *layout = node->layout;
	uint32_t index =
		(outgoing * COLL_RAIL_SLOTS + round % COLL_RAIL_SLOTS) * layout->nodes + of_node;

	return coll_slot_at(node, (size_t)COLL_INBOXES * layout->widest * node->plan->messages +
					  (size_t)index * node->plan->growth);
}

/* Where a rail's forwarder here has the message from a node, which may be its own. */
EPD_DEVICE const char *coll_message_from(const struct coll_node *node, uint32_t round,
					 uint32_t from_node, uint32_t rail)
{
	if (!node->plan->is_inline)
		return coll_in_member(node, rail, coll_rail_slot(node, round, false, from_node));
	return coll_in_member(node, rail,
			      epd_coll_header_at(&node->channel, false,
						 coll_rank_on(node->layout, from_node, rail)) +
				      1);
}

/* Where this forwarder makes its message for a node. Its own node's counts as received. */
EPD_DEVICE char *coll_message_for(const struct coll_node *node, uint32_t round, uint32_t to_node)
{
	const struct coll_layout *layout = node->layout;
	bool is_own = node->plan->messages == 1 || to_node == layout->node;

	if (node->plan->is_inline)
		return (char *)(coll_header_for(node,
						coll_rank_on(layout, to_node, layout->member)) +
				1);
	return coll_rail_slot(node, round, !is_own, is_own ? layout->node : to_node);
}

EPD_DEVICE uint64_t coll_place_in_send(const struct coll_node *node, struct coll_piece piece)
{
	return node->plan->pattern == COLL_GATHER ? piece.in_part : piece.in_all;
}

/* Calls `work(index, first)` by a whole wave, for each tile of so many chunks. */
template <class Work>
EPD_DEVICE void coll_for_tiles(const struct coll_round *round, uint32_t chunks, Work work)
{
	uint32_t tiles = ((uint32_t)round->chunk.bytes + COLL_TILE_BYTES - 1) / COLL_TILE_BYTES;

	EPD_ROLLED
	for (uint32_t task = epd_uniform(epd_thread() / EPD_WAVE_SIZE); task < chunks * tiles;
	     task += epd_block_threads() / EPD_WAVE_SIZE)
		work(task % chunks, task / chunks * COLL_TILE_BYTES);
}

/* By a whole wave, for what it reads from a member or writes there. */
EPD_DEVICE void coll_count_tile(const struct coll_node *node, uint32_t member, uint32_t bytes)
{
	if (epd_lane() == 0 && member != node->layout->member)
		epd_count_on_queue(
			&epd_global(
				node->channel.view->queues)[coll_member_rank(node->layout, member)],
			1, bytes);
}

/* A member copies what the forwarders need of its `send` into their inboxes. */
EPD_DEVICE void coll_stage_round(const struct coll_node *node, const struct coll_round *round)
{
	const struct coll_layout *layout = node->layout;
	const struct coll_node_plan *plan = node->plan;

	if (coll_offer_of_send(node) != EPD_COLL_NOWHERE)
		return;
	coll_for_tiles(round, layout->rails * plan->messages, [=](uint32_t index, uint32_t first) {
		uint32_t rail = index % layout->rails, message = index / layout->rails;
		uint32_t owner = coll_owner_sent(node, round, message, rail);
		struct coll_piece piece = coll_piece_of(node, round, owner, first);

		if (!piece.bytes || rail == layout->member ||
		    (plan->pattern == COLL_GATHER && owner != node->channel.view->rank))
			return;
		epd_coll_copy(
			EPD_WAVE,
			coll_in_member(node, rail,
				       coll_inbox(node, round->number, layout->member, message) +
					       first),
			node->channel.exchange->send.data + coll_place_in_send(node, piece),
			piece.bytes);
		coll_count_tile(node, rail, piece.bytes);
	});
}

/* A forwarder makes its messages from the members' chunks, in their inboxes or in place. */
template <bool SUMS>
EPD_DEVICE void coll_forward_round(const struct coll_node *node, const struct coll_round *round)
{
	const struct coll_layout *layout = node->layout;
	const struct coll_node_plan *plan = node->plan;
	const struct epd_coll_conn *members = node->channel.conns;
	uint32_t each = !SUMS && plan->pattern == COLL_SCATTER ? layout->size : 1;

	coll_for_tiles(
		round, coll_forwards(layout) ? plan->messages * each : 0,
		[=](uint32_t index, uint32_t first) {
			uint32_t message = index / each, nth = index % each;
			struct coll_piece piece = coll_piece_of(
				node, round, coll_owner_sent(node, round, message, layout->member),
				first);
			char *to = coll_message_for(node, round->number, message);
			auto input = [=](uint32_t member) -> const char * {
				return members[member].addend
					       ? members[member].addend +
							 coll_place_in_send(node, piece)
					       : coll_inbox(node, round->number, member, message) +
							 first;
			};

			if (!piece.bytes)
				return;
			if (SUMS) {
				struct coll_sum sum = {EPD_WAVE, node->channel.exchange->params,
						       1.0F,	 layout->size,
						       1,	 (uint64_t)first * plan->growth,
						       0,	 0};

				coll_reduce_range<COLL_TO_PARTIAL>(
					&sum, input, [=](uint32_t) { return to; }, piece.bytes);
				EPD_ROLLED
				for (uint32_t member = 0; member < layout->size; member++)
					if (members[member].addend)
						coll_count_tile(node, member, piece.bytes);
				return;
			}
			uint32_t member = plan->pattern == COLL_GATHER
						  ? round->layer * layout->rails + layout->member
						  : nth;

			epd_coll_copy(EPD_WAVE, to + (size_t)nth * coll_pitch_of(round) + first,
				      input(member), piece.bytes);
			if (members[member].addend)
				coll_count_tile(node, member, piece.bytes);
		});
}

/* Returns whether this rank is an owner in the round's layer. */
EPD_DEVICE bool coll_owns(const struct coll_node *node, const struct coll_round *round)
{
	return node->layout->member / node->layout->rails == round->layer;
}

/* A member copies its chunks out of the forwarders' messages. */
EPD_DEVICE void coll_deliver_copies(const struct coll_node *node, const struct coll_round *round)
{
	const struct coll_layout *layout = node->layout;
	bool gathers = node->plan->pattern == COLL_GATHER;
	uint32_t chunks = gathers		   ? layout->nodes * layout->rails
			  : coll_owns(node, round) ? node->channel.view->world
						   : 0;

	coll_for_tiles(round, chunks, [=](uint32_t index, uint32_t first) {
		uint32_t rail = (layout->member + (gathers ? index : 0)) % layout->rails;
		uint32_t source = gathers ? coll_owner(node, round, index / layout->rails, rail)
					  : epd_global(layout->order)[index];
		uint32_t from =
			gathers ? index / layout->rails : epd_global(layout->node_of)[source];
		uint32_t nth = gathers ? 0 : index - epd_global(layout->firsts)[from];
		struct coll_piece piece = coll_piece_of(node, round, source, first);

		if (!piece.bytes)
			return;
		epd_coll_copy(EPD_WAVE, node->channel.exchange->recv.data + piece.in_all,
			      coll_message_from(node, round->number, from, rail) +
				      (size_t)nth * coll_pitch_of(round) + first,
			      piece.bytes);
		coll_count_tile(node, rail, piece.bytes);
	});
}

/* A member reduces the nodes' partial results, in the order of the nodes. */
EPD_DEVICE void coll_deliver_sums(const struct coll_node *node, const struct coll_round *round,
				  uint64_t row_bytes, uint64_t row_stride)
{
	const struct coll_layout *layout = node->layout;
	const struct epd_coll_exchange *exchange = node->channel.exchange;
	bool takes_all = node->plan->pattern == COLL_REDUCE_ALL;
	uint32_t growth = node->plan->growth;

	coll_for_tiles(
		round, takes_all ? layout->rails : coll_owns(node, round),
		[=](uint32_t index, uint32_t first) {
			uint32_t rail = (layout->member + index) % layout->rails;
			struct coll_piece piece = coll_piece_of(
				node, round, coll_owner(node, round, layout->node, rail), first);
			struct coll_sum sum = {
				EPD_WAVE,
				exchange->params,
				coll_sum_factor(exchange->params, node->channel.view->world),
				layout->nodes,
				1,
				takes_all ? piece.in_all : piece.in_part,
				row_bytes,
				row_stride};

			if (!piece.bytes)
				return;
			coll_reduce_range<COLL_FROM_PARTIALS>(
				&sum,
				[=](uint32_t from) {
					return coll_message_from(node, round->number, from, rail) +
					       (size_t)first * growth;
				},
				[=](uint32_t) { return exchange->recv.data; },
				(uint64_t)piece.bytes * growth);
			coll_count_tile(node, rail, piece.bytes * growth * layout->nodes);
		});
}

#endif
