/*
 * How all ranks learn whether they make the same exchange by node, though each talks only to its
 * neighbours. Channel 0 takes three steps, with the headers of handshake.h:
 *
 *   1. members exchange headers
 *   2. the forwarders on each rail exchange headers
 *   3. members that agreed in step 1 exchange a second header
 *
 * A rank that has met other parameters names their rank, the witness, in its later headers. Any two
 * ranks are joined by such a chain of steps, so if two differ, all ranks know it after step 3.
 *
 * A rank that differs may be in a direct exchange, and wait for a header from every rank. So after
 * a mismatch each rank also exchanges headers with all that are not its neighbours.
 *
 * A wait in step 2 may last two timeouts, and one in step 3 four. The members of a late rank thus
 * time out first, and the others hear its name from them instead of blaming a forwarder.
 */
#ifndef EPD_COLL_NODE_HANDSHAKE_H
#define EPD_COLL_NODE_HANDSHAKE_H

#include "kernels/coll/node_peers.h"

/* A received header that tells of other parameters, its writer's or a witness's; or NULL. */
EPD_DEVICE const struct epd_coll_header **coll_dissent(void)
{
	EPD_SHARED const struct epd_coll_header *one;

	return &one;
}

/* A witness's parameters take the place of `in`. */
EPD_DEVICE struct epd_coll_params coll_witnessed(const struct epd_coll_header *header)
{
	struct epd_coll_params params;

	__builtin_memcpy(&params, &header->in, sizeof(params));
	return params;
}

struct coll_witness {
	uint32_t rank; /* or COLL_NOBODY */
	struct epd_coll_params params;
};

/* The witness of a header from an exchange that need not be by node. */
EPD_DEVICE struct coll_witness coll_witness_of(const struct coll_node *node,
					       const struct epd_coll_header *header)
{
	const struct epd_coll_view *view = node->channel.view;

	if (!header)
		return {COLL_NOBODY, {}};
	if (!epd_coll_params_agree(header->params, node->channel.exchange->params))
		return {(uint32_t)((uint64_t)((const char *)header - view->headers) /
				   view->header_stride) %
				view->world,
			header->params};
	return {header->status ? header->failed_rank : COLL_NOBODY, coll_witnessed(header)};
}

/* Where members may read our `send`, if they may. A failure must stop the stream for that. */
EPD_DEVICE uint64_t coll_offer_of_send(const struct coll_node *node)
{
	const struct epd_coll_view *view = node->channel.view;
	const struct epd_coll_side *send = &node->channel.exchange->send;
	uint64_t offset = (uintptr_t)send->data - (uintptr_t)view->heap;

	return !node->plan->is_inline && view->accepts_writes &&
			       epd_range_fits(offset, send->total, view->heap_size)
		       ? offset
		       : EPD_COLL_NOWHERE;
}

/* Writes all but the number. */
EPD_DEVICE void coll_node_header_fill(const struct coll_node *node, struct epd_coll_header *header,
				      struct coll_witness witness)
{
	header->status = witness.rank == COLL_NOBODY ? 0 : (int16_t)EPD_ERR_MISMATCH;
	header->failed_rank = (uint16_t)witness.rank;
	header->params = node->channel.exchange->params;
	header->out = {0, coll_offer_of_send(node)};
	__builtin_memcpy(&header->in, &witness.params, sizeof(witness.params));
}

/* By one thread: waits for the header of a step, and notes whether it tells of other parameters. */
EPD_DEVICE int coll_read_header(const struct coll_node *node, enum coll_neighbours which,
				uint32_t peer, const struct epd_coll_header *header, uint8_t step)
{
	uint64_t number = node->channel.number;
	int status = coll_node_wait(node, which, peer, &header->number, number,
				    step < 3 ? number : 0, (uint8_t)(step - 1));

	if (!status && coll_witness_of(node, header).rank != COLL_NOBODY)
		*coll_dissent() = header;
	return status;
}

/* Returns the witness so far. The block has synced, and does so again. */
EPD_DEVICE struct coll_witness coll_take_witness(const struct coll_node *node)
{
	struct coll_witness witness = coll_witness_of(node, *coll_dissent());

	epd_block_sync();
	return witness;
}

/*
 * Step 1 or 3. A second header lies among the receiver's outgoing ones, where a member has no other
 * use for its place. Returns false after a loss.
 */
EPD_DEVICE bool coll_meet_members(const struct coll_node *node, uint8_t step)
{
	const struct epd_coll_channel *channel = &node->channel;
	struct coll_witness witness = coll_take_witness(node);
	bool is_second = step == 3;
	auto takes_part = [=](uint32_t peer) {
		return !is_second ||
		       epd_coll_params_agree(epd_coll_header_at(channel, false, peer)->params,
					     channel->exchange->params);
	};

	coll_for_neighbours(node->layout, COLL_MEMBERS, [=](uint32_t member, uint32_t peer) {
		struct epd_coll_header *header = (struct epd_coll_header *)coll_in_member(
			node, member, epd_coll_header_at(channel, is_second, channel->view->rank));

		if (takes_part(peer)) {
			coll_node_header_fill(node, header, witness);
			epd_peer_store_signal(&header->number, channel->number);
		}
		return EPD_OK;
	});
	return !epd_block_any(
		coll_for_neighbours(node->layout, COLL_MEMBERS, [=](uint32_t, uint32_t peer) {
			return takes_part(peer)
				       ? coll_read_header(
						 node, COLL_MEMBERS, peer,
						 epd_coll_header_at(channel, is_second, peer), step)
				       : (int)EPD_OK;
		}));
}

/* By one thread: sends a header that is filled in, and `inline_bytes` behind it. */
EPD_DEVICE int coll_put_header(const struct coll_node *node, uint32_t peer,
			       const struct epd_coll_header *from, uint64_t inline_bytes)
{
	struct epd_coll_header *to =
		epd_coll_header_at(&node->channel, false, node->channel.view->rank);

	return coll_node_put(node, peer, &to->maps, &from->maps,
			     sizeof(*to) - sizeof(to->number) + inline_bytes, &to->number,
			     node->channel.number);
}

/* The header in front of our message for a forwarder. One for all nodes lies in our own place. */
EPD_DEVICE struct epd_coll_header *coll_header_for(const struct coll_node *node, uint32_t peer)
{
	const struct epd_coll_channel *channel = &node->channel;
	bool is_own = node->plan->messages == 1 || peer == channel->view->rank;

	return epd_coll_header_at(channel, !is_own, is_own ? channel->view->rank : peer);
}

/* Step 2. `bytes_for(node)` is the length of an inline message. Returns false after a loss. */
template <class Bytes> EPD_DEVICE bool coll_meet_rail(const struct coll_node *node, Bytes bytes_for)
{
	struct coll_witness witness = coll_take_witness(node);
	int status = coll_for_neighbours(node->layout, COLL_RAIL, [=](uint32_t to, uint32_t peer) {
		struct epd_coll_header *header = coll_header_for(node, peer);

		coll_node_header_fill(node, header, witness);
		return coll_put_header(node, peer, header, bytes_for(to));
	});

	return !epd_block_any(status) &&
	       !epd_block_any(
		       coll_for_neighbours(node->layout, COLL_RAIL, [=](uint32_t, uint32_t peer) {
			       return coll_read_header(
				       node, COLL_RAIL, peer,
				       epd_coll_header_at(&node->channel, false, peer), 2);
		       }));
}

EPD_DEVICE bool coll_is_neighbour(const struct coll_layout *layout, uint32_t peer)
{
	uint32_t its = epd_global(layout->node_of)[peer];

	return its == layout->node ||
	       (coll_forwards(layout) && peer == coll_rank_on(layout, its, layout->member));
}

EPD_DEVICE void coll_meet_the_rest(const struct coll_node *node)
{
	const struct epd_coll_channel *channel = &node->channel;

	EPD_COLL_FOR_PEERS (peer, channel->view) {
		struct epd_coll_header *header = epd_coll_header_at(channel, true, peer);

		if (coll_is_neighbour(node->layout, peer))
			continue;
		coll_node_header_fill(node, header, {COLL_NOBODY, {}});
		coll_put_header(node, peer, header, 0);
	}
	epd_group_sync(EPD_WAVE);
	EPD_COLL_FOR_PEERS (peer, channel->view)
		if (!coll_is_neighbour(node->layout, peer))
			coll_node_wait(node, COLL_RAIL, peer,
				       &epd_coll_header_at(channel, false, peer)->number,
				       channel->number, channel->number, 0);
	epd_block_sync();
}

/* Steps 2 and 3. Returns whether all ranks agree, and otherwise a fault has been recorded. */
template <class Bytes>
EPD_DEVICE bool coll_finish_handshake(const struct coll_node *node, Bytes bytes_for)
{
	const struct epd_coll_channel *channel = &node->channel;

	if (!coll_meet_rail(node, bytes_for) || !coll_meet_members(node, 3))
		return false;
	struct coll_witness witness = coll_witness_of(node, *coll_dissent());

	if (witness.rank == COLL_NOBODY)
		return true;
	if (epd_thread() == 0)
		epd_coll_differ(channel->view->state, channel->number, witness.rank,
				channel->exchange->params, witness.params, 0, 0, 0, 0);
	if (!node->layout->rails_only)
		coll_meet_the_rest(node);
	return false;
}

/* The handshake of an exchange in rounds. The other channels wait for channel 0, which is running.
 */
EPD_DEVICE bool coll_agree(const struct coll_node *node, bool is_broken)
{
	const struct epd_coll_channel *channel = &node->channel;
	uint64_t *verdict = &channel->view->state->verdict, found = 0;

	if (channel->index == 0) {
		bool agrees = !is_broken && coll_meet_members(node, 1) &&
			      coll_finish_handshake(node, [](uint32_t) { return 0U; });

		if (epd_thread() == 0)
			epd_peer_store_signal(verdict, channel->number << 1 | agrees);
		return agrees;
	}
	while (epd_thread() == 0 &&
	       (found = epd_word_load(verdict, EPD_SCOPE_SYSTEM)) >> 1 != channel->number)
		epd_pause();
	epd_order_flag_before_data();
	return epd_block_any(found & 1);
}

#endif
