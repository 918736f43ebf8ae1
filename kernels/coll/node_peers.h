/*
 * A block's dealings with its neighbours in an exchange by node: the members of its node, and for a
 * forwarder the other forwarders on its rail. Every thread of the block makes these calls.
 *
 * A rank passes on the data of others, so it cannot go on without a neighbour. After a loss it
 * gives up all ranks, and tells those to which it is connected which rank was lost. They do the
 * same in turn.
 */
#ifndef EPD_COLL_NODE_PEERS_H
#define EPD_COLL_NODE_PEERS_H

#include <epd/coll/end.h>
#include <epd/coll/pipeline.h>

#include "libclient/coll/node_abi.h"

#define COLL_FOR_EACH(index, count)                                                                \
	EPD_ROLLED                                                                                 \
	for (uint32_t index = epd_thread(); (index) < (count); (index) += epd_block_threads())

constexpr uint32_t COLL_NOBODY = UINT32_MAX;

/* The channel's `conns` are by member. They have its heap, and in `addend` its `send` or NULL. */
struct coll_node {
	struct epd_coll_channel channel;
	const struct coll_layout *layout;
	const struct coll_node_plan *plan;
};

enum coll_neighbours {
	COLL_MEMBERS,
	COLL_RAIL,
};

EPD_DEVICE uint32_t coll_member_rank(const struct coll_layout *layout, uint32_t member)
{
	return epd_global(layout->order)[layout->first + member];
}

/* Returns COLL_NOBODY if the node has no such member. */
EPD_DEVICE uint32_t coll_rank_on(const struct coll_layout *layout, uint32_t node, uint32_t member)
{
	uint32_t place = epd_global(layout->firsts)[node] + member;

	return place < epd_global(layout->firsts)[node + 1] ? epd_global(layout->order)[place]
							    : COLL_NOBODY;
}

EPD_DEVICE bool coll_forwards(const struct coll_layout *layout)
{
	return layout->member < layout->rails;
}

/* Calls `work(index, rank)` for each neighbour, in a thread of its own. Returns any error. */
template <class Work>
EPD_DEVICE int coll_for_neighbours(const struct coll_layout *layout, enum coll_neighbours which,
				   Work work)
{
	bool are_members = which == COLL_MEMBERS;
	int first = EPD_OK;

	COLL_FOR_EACH(index, are_members ? layout->size : coll_forwards(layout) ? layout->nodes : 0)
	{
		int status = index == (are_members ? layout->member : layout->node)
				     ? (int)EPD_OK
				     : work(index, are_members ? coll_member_rank(layout, index)
							       : coll_rank_on(layout, index,
									      layout->member));

		first = first ? first : status;
	}
	/* All lanes send before any waits: a waiting lane can hold up its siblings. */
	epd_group_sync(EPD_WAVE);
	return first;
}

/* Translates an address in our heap to a member's. */
EPD_DEVICE char *coll_in_member(const struct coll_node *node, uint32_t member, const void *ours)
{
	return epd_peer_address(node->channel.view->heap, node->channel.conns[member].heap, ours);
}

/* By one thread, for a peer that need not be mapped. */
EPD_DEVICE int coll_node_put(const struct coll_node *node, uint32_t peer, void *to,
			     const void *from, uint64_t bytes, uint64_t *signal, uint64_t value)
{
	const struct epd_coll_view *view = node->channel.view;
	int status = epd_peer_put_signal(&view->state->view, to, from, bytes, signal, value, peer);

	if (status)
		epd_coll_give_up(view, peer, EPD_COLL_LOSS(peer, status));
	return status;
}

/* By one thread. With `number` 0 the wait does not end for a rank other than `peer` that is gone.
 */
EPD_DEVICE int coll_node_wait(const struct coll_node *node, enum coll_neighbours which,
			      uint32_t peer, const uint64_t *signal, uint64_t value,
			      uint64_t number, uint8_t timeout_shift)
{
	if (which == COLL_MEMBERS && epd_coll_spin_on(signal, value))
		return EPD_OK;
	return epd_coll_wait_long(node->channel.view->state, signal, value, peer, number,
				  {node->channel.exchange->params.op, true, timeout_shift});
}

/* Waits for the step that we have last sent to each of these neighbours. */
EPD_DEVICE int coll_await_steps(const struct coll_node *node, enum coll_neighbours which)
{
	return coll_for_neighbours(node->layout, which, [=](uint32_t, uint32_t peer) {
		return coll_node_wait(node, which, peer, epd_coll_step_from(&node->channel, peer),
				      *epd_coll_steps_taken(&node->channel, peer), 0, 0);
	});
}

/* A barrier of this channel's blocks on all members. Returns false after any thread's error. */
EPD_DEVICE bool coll_node_barrier(const struct coll_node *node, int status)
{
	const struct epd_coll_channel *channel = &node->channel;

	if (epd_block_any(status))
		return false;
	coll_for_neighbours(node->layout, COLL_MEMBERS, [=](uint32_t member, uint32_t peer) {
		epd_peer_store_signal(
			(uint64_t *)coll_in_member(
				node, member, epd_coll_step_from(channel, channel->view->rank)),
			++*epd_coll_steps_taken(channel, peer));
		return EPD_OK;
	});
	return !epd_block_any(coll_await_steps(node, COLL_MEMBERS));
}

/*
 * After a failure, if that was a loss. Ranks that are no neighbours are given up too: this exchange
 * has not shown that they have finished the one before, whose headers the next would overwrite.
 */
EPD_DEVICE_COLD void coll_give_up_peers(struct epd_coll_state *state, uint64_t number)
{
	uint64_t loss = epd_word_load(&state->first_loss, EPD_SCOPE_DEVICE);

	EPD_COLL_FOR_PEERS (peer, &state->own) {
		if (!loss || peer == state->own.rank)
			continue;
		epd_coll_give_up(&state->own, peer, loss);
		epd_coll_tell_given_up(state, peer, number, true);
	}
}

#endif
