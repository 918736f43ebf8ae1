/*
 * An exchange by node, in which data crosses the network once for each node, along rails:
 *
 *   members --stage--> forwarder's inboxes --forward--> message --put--> the same rail's forwarder
 *                                                                        on each other node
 *   members <--------------------------deliver------------------------------'
 *
 * A forwarder reads a `send` that lies in the heap in place. It copies or reduces the members'
 * chunks into messages, and the members of the other nodes copy or reduce those into `recv`. No
 * peer ever writes the program's buffers. node_abi.h defines forwarders, layers and patterns.
 *
 * Each block is a channel, with its part of every owner's data, which it moves in rounds. After the
 * handshake a channel does this in step s, for those rounds that exist:
 *
 *   forwards round s - 1, and stages round s
 *   waits for the rail's messages of round s - 2
 *   passes a barrier with the members
 *   puts the messages of round s - 1
 *   delivers round s - 2
 *
 * So the NIC works on one round while the block delivers the one before and forwards the next. No
 * slot needs an acknowledgement. A peer puts round r after it has our round r - 1, and so our
 * members have delivered round r - 3. We make round r after we have its round r - 2, and so it has
 * our round r - 3. The handshake shows that all ranks have finished with the slots' last layout.
 *
 * A short exchange is inline. Its one round travels with the handshake's three steps.
 */
#ifndef EPD_COLL_NODE_H
#define EPD_COLL_NODE_H

#include "kernels/coll/node_chunks.h"

/* Takes the block's ticket, and syncs the block. */
EPD_DEVICE struct coll_node coll_node_begin(const struct coll_node_args *args)
{
	const struct epd_coll_view *view = &args->kernel.view;
	const struct coll_layout *layout = &args->layout;

	if (epd_thread() == 0) {
		epd_coll_shared_get()->ticket =
			epd_coll_take_ticket(view->state, args->kernel.exchange.params.blocks);
		*coll_dissent() = NULL;
	}
	epd_block_sync();
	struct coll_node node = {epd_coll_channel_of(view, &args->kernel.exchange), layout,
				 &args->plan};

	COLL_FOR_EACH(member, layout->size)
	{
		node.channel.conns[member].heap =
			view->peers[coll_member_rank(layout, member)].heap;
		node.channel.conns[member].addend =
			member == layout->member ? args->kernel.exchange.send.data : NULL;
	}
	return node;
}

/* Returns whether a rank was lost in an earlier exchange, or by another block. Syncs the block. */
EPD_DEVICE bool coll_node_is_broken(const struct coll_node *node)
{
	struct epd_coll_state *state = node->channel.view->state;
	uint64_t loss = epd_thread() ? 0 : epd_word_load(&state->first_loss, EPD_SCOPE_DEVICE);

	if (loss)
		epd_coll_fault(state, (int)loss, epd_coll_activity_of(loss),
			       EPD_COLL_FAILED_RANK(loss), node->channel.exchange->params.op, 1, 0);
	return epd_block_any(loss);
}

/* Notes the members' `send` that lie in their heaps. Returns whether any member has to stage. */
EPD_DEVICE bool coll_take_offers(const struct coll_node *node)
{
	const struct coll_layout *layout = node->layout;
	bool stages = coll_offer_of_send(node) == EPD_COLL_NOWHERE;

	stages |= coll_for_neighbours(layout, COLL_MEMBERS, [=](uint32_t member, uint32_t peer) {
		struct epd_coll_conn *conn = &node->channel.conns[member];
		uint64_t offset = epd_coll_header_at(&node->channel, false, peer)->out.offset;

		conn->addend = offset == EPD_COLL_NOWHERE ? NULL : conn->heap + offset;
		return (int)!conn->addend;
	});
	return epd_block_any(stages) &&
	       (node->plan->pattern != COLL_GATHER || node->plan->layers > 1);
}

/*
 * A channel's rounds are the chunks of its span, for one layer after another. One that does not
 * exist has no such layer, and no bytes.
 */
EPD_DEVICE struct coll_round coll_round_at(const struct coll_node *node, uint32_t number)
{
	const struct coll_node_plan *plan = node->plan;
	struct epd_coll_span span = epd_coll_part(plan->longest, node->channel.index,
						  node->channel.exchange->params.blocks);
	uint32_t layer = number / plan->chunks;
	struct epd_coll_span chunk =
		epd_coll_clip((uint64_t)(number % plan->chunks) * plan->chunk_bytes,
			      plan->chunk_bytes, layer < plan->layers ? span.bytes : 0);

	return {number, layer, {span.first + chunk.first, chunk.bytes}};
}

/* The signals of one step. `made` is the round that has just been forwarded. */
EPD_DEVICE bool coll_node_step(const struct coll_node *node, const struct coll_round *made,
			       uint32_t step, bool stages)
{
	const struct epd_coll_channel *channel = &node->channel;

	if (step < 2 && !stages)
		epd_block_sync();
	else if (!coll_node_barrier(node, step < 2 ? EPD_OK : coll_await_steps(node, COLL_RAIL)))
		return false;
	return made->layer >= node->plan->layers ||
	       !epd_block_any(coll_for_neighbours(
		       node->layout, COLL_RAIL, [=](uint32_t to, uint32_t peer) {
			       return coll_node_put(
				       node, peer,
				       coll_rail_slot(node, made->number, false,
						      node->layout->node),
				       coll_message_for(node, made->number, to),
				       coll_message_bytes(node, made, to),
				       epd_coll_step_from(channel, channel->view->rank),
				       ++*epd_coll_steps_taken(channel, peer));
		       }));
}

EPD_DEVICE bool coll_node_step_inline(const struct coll_node *node, const struct coll_round *made,
				      uint32_t step)
{
	if (step == 0)
		return coll_meet_members(node, 1);
	return step > 1 || coll_finish_handshake(node, [=](uint32_t to) {
		       return coll_message_bytes(node, made, to);
	       });
}

/*
 * Where members read each other's messages, a last barrier keeps those until all have finished. A
 * forwarder that timed out on it may have freed them already, and then it has said so.
 */
EPD_DEVICE bool coll_node_close(const struct coll_node *node)
{
	const struct coll_node_plan *plan = node->plan;

	if (plan->layers == 1 && (plan->pattern == COLL_SCATTER || plan->pattern == COLL_REDUCE))
		return true;
	return coll_node_barrier(node, EPD_OK) &&
	       !epd_block_any(coll_for_neighbours(
		       node->layout, COLL_MEMBERS, [=](uint32_t, uint32_t peer) {
			       return epd_coll_check_read(node->channel.view->state, peer,
							  node->channel.exchange->params.op);
		       }));
}

template <bool SUMS>
EPD_DEVICE bool coll_node_run(const struct coll_node *node, const struct epd_coll_kernel_args *args)
{
	const bool is_inline = node->plan->is_inline, is_broken = coll_node_is_broken(node);

	if (is_inline ? is_broken : !coll_agree(node, is_broken))
		return false;
	const bool stages = is_inline || coll_take_offers(node);

	EPD_ROLLED
	for (uint32_t step = 0; step < node->plan->chunks * node->plan->layers + 2; step++) {
		struct coll_round round = coll_round_at(node, step);

		coll_stage_round(node, &round);
		round = coll_round_at(node, step - 1);
		coll_forward_round<SUMS>(node, &round);
		if (!(is_inline ? coll_node_step_inline(node, &round, step)
				: coll_node_step(node, &round, step, stages)))
			return false;
		round = coll_round_at(node, step - 2);
		if (SUMS)
			coll_deliver_sums(node, &round, args->row_bytes, args->row_stride);
		else
			coll_deliver_copies(node, &round);
	}
	return coll_node_close(node);
}

/* Returns whether the exchange has succeeded. */
template <bool SUMS> EPD_DEVICE bool coll_node_exchange(const struct coll_node_args *args)
{
	struct coll_node node = coll_node_begin(args);

	if (coll_node_run<SUMS>(&node, &args->kernel))
		return true;
	coll_give_up_peers(args->kernel.view.state,
			   epd_coll_shared_get()->ticket >> EPD_COLL_TICKET_BITS);
	epd_block_sync();
	return false;
}

#endif
