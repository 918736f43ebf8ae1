/*
 * The handshake of a buffer that has QPs only to its rails. Nodes are then equal, so a rank's rail
 * on another node is both its forwarder there, and a source that it holds for. All other ranks of
 * that node are indirect peers. Source S sends its control messages for them in one bundle:
 *
 *   S --- bundle, rows, control, DATA_READY ---> holder F --- control, DATA_READY ---> member M
 *
 * F stores both where S would have put them, so the rest of M's call is as with a QP to S. F first
 * waits for all its sources, which needs only their sends, and so the waits have no cycle. That F
 * takes part is why such a buffer's calls have no ticket.
 *
 * Releases. BUFFER_FREE is not relayed. Calls go one at a time, so each DATA_READY stands for the
 * release of the call before.
 *
 * Failure. M gets no keepalives from S, so it waits for F (moe_wait_for). If F loses S, it sets the
 * DATA_READY to MOE_READY_LOST and the status, and M loses S too. So M names the rank that failed,
 * whether that is S or F.
 */
#ifndef EPD_MOE_COMMON_RELAY_H
#define EPD_MOE_COMMON_RELAY_H

#include "kernels/moe/common/controls.h"

/*
 * Bundles have a message for each place in the order of ranks. An outgoing one is that of its
 * target. An incoming one is that of the rank with its target's index, on the source's node.
 */
EPD_DEVICE struct epd_wide *moe_bundled(const struct moe_buffer *buffer, uint32_t place,
					bool is_outgoing)
{
	uint32_t row = MOE_CONTROL_MESSAGES + is_outgoing * MOE_HALVES + moe_parity();

	return (struct epd_wide *)(epd_global(buffer->controls) +
				   (size_t)(row * moe_world(buffer) + place) *
					   buffer->control_bytes);
}

EPD_DEVICE uint32_t moe_rank_at(const struct moe_state *state, uint32_t node, uint32_t member)
{
	return epd_global(state->nodes.order)[node * state->nodes.size + member];
}

EPD_DEVICE uint32_t moe_rail_on(const struct moe_state *state, uint32_t node)
{
	return moe_rank_at(state, node, state->nodes.member);
}

EPD_DEVICE uint64_t *moe_data_ready_from(const struct moe_buffer *buffer, uint32_t peer)
{
	return &moe_mailbox_of(buffer, peer)->signals[moe_parity()][MOE_DATA_READY];
}

EPD_DEVICE_COLD void moe_pack_bundles(const struct moe_state *state, uint32_t bytes)
{
	const struct moe_buffer *buffer = &epd_global(state)->buffer;
	uint32_t units = moe_ceil_div(bytes, MOE_UNIT);

	MOE_FOR_EACH (at, moe_world(buffer) * units) {
		uint32_t place = at / units, peer = moe_rank_at(state, 0, place);

		if (epd_global(buffer->peers)[peer].is_indirect)
			epd_wide_store(
				moe_bundled(buffer, place, true) + at % units,
				epd_wide_load((const struct epd_wide *)moe_header_to(buffer, peer) +
					      at % units));
	}
}

/* This and the next keep their counters in memory, as a post or a wait takes nearly all registers.
 */
EPD_DEVICE_COLD void moe_post_bundles(struct moe_state *state, uint32_t bytes)
{
	struct moe_state *volatile kept = state;
	volatile uint32_t length = (state->nodes.size - 1) * state->buffer.control_bytes + bytes;

	for (volatile uint32_t node = epd_thread_x(); node < kept->nodes.count;
	     node = node + epd_threads_x())
		if (node != kept->nodes.own)
			moe_put(kept, moe_bundled(&kept->buffer, kept->nodes.first, false),
				moe_bundled(&kept->buffer, node * kept->nodes.size, true), length,
				moe_rail_on(kept, node));
}

EPD_DEVICE_COLD void moe_await_bundles(struct moe_state *state, int64_t *wait_ns)
{
	struct moe_state *volatile kept = state;
	int64_t *volatile kept_wait_ns = wait_ns;

	for (volatile uint32_t node = epd_thread_x(); node < kept->nodes.count;
	     node = node + epd_threads_x())
		if (node != kept->nodes.own)
			moe_wait_for(kept,
				     moe_data_ready_from(&kept->buffer, moe_rail_on(kept, node)),
				     moe_signal_value(moe_number(), 0), moe_rail_on(kept, node),
				     moe_number(), kept_wait_ns, false);
}

/* The way of one incoming message. */
struct moe_relaying {
	uint32_t source;
	char *heap; /* of its target; NULL if it is not to be relayed */
};

/* A member that is lost may not have released its control messages. */
EPD_DEVICE struct moe_relaying moe_relaying_at(const struct moe_state *state, uint32_t place)
{
	const struct moe_nodes *nodes = &state->nodes;
	uint32_t node = place / nodes->size, member = place % nodes->size;
	uint32_t target = moe_rank_at(state, nodes->own, member);
	bool is_due =
		node != nodes->own && member != nodes->member && !moe_lost(&state->buffer, target);

	return {moe_rail_on(state, node), is_due ? moe_peer_heap(&state->buffer, target) : NULL};
}

EPD_DEVICE_COLD void moe_unpack_bundles(const struct moe_state *state, uint32_t bytes)
{
	const struct moe_buffer *buffer = &epd_global(state)->buffer;
	uint32_t units = moe_ceil_div(bytes, MOE_UNIT);

	MOE_FOR_EACH (at, moe_world(buffer) * units) {
		struct moe_relaying way = moe_relaying_at(epd_global(state), at / units);

		if (way.heap)
			epd_wide_store(
				(struct epd_wide *)moe_theirs(
					buffer, moe_header_from(buffer, way.source), way.heap) +
					at % units,
				epd_wide_load(moe_bundled(buffer, at / units, false) + at % units));
	}
}

/* The second QP's signal is the holder's alone, which relays a dispatch's rows only after it. */
EPD_DEVICE_COLD void moe_relay_data_ready(const struct moe_state *state)
{
	const struct moe_buffer *buffer = &epd_global(state)->buffer;

	epd_order_data_before_flag();
	MOE_FOR_EACH (place, moe_world(buffer)) {
		struct moe_relaying way = moe_relaying_at(epd_global(state), place);
		uint64_t *signal = moe_data_ready_from(buffer, way.source);
		int loss = moe_lost(buffer, way.source);

		if (way.heap)
			epd_word_store(moe_theirs(buffer, signal, way.heap),
				       loss ? moe_signal_value(moe_number(),
							       MOE_READY_LOST | (uint16_t)-loss)
					    : epd_word_load(signal, EPD_SCOPE_SYSTEM) &
						       ~(uint64_t)MOE_READY_SECOND_QP,
				       EPD_SCOPE_SYSTEM);
	}
}

/* By a whole block, which has written the control messages, before it posts DATA_READY. */
EPD_DEVICE void moe_send_bundles(const struct moe_buffer *buffer, uint32_t bytes)
{
	if (__builtin_expect(!buffer->relays, 1))
		return;
	epd_block_sync();
	moe_pack_bundles(buffer->state, bytes);
	epd_block_sync();
	moe_post_bundles(buffer->state, bytes);
	epd_block_sync();
}

/*
 * By one whole block of the call, which has waited for the releases, before it waits for any
 * indirect peer. A source that makes another call has at least the header that says so.
 */
EPD_DEVICE void moe_relay_bundles(const struct moe_buffer *buffer, uint32_t bytes, int64_t *wait_ns)
{
	if (__builtin_expect(!buffer->relays, 1))
		return;
	epd_block_sync();
	moe_await_bundles(buffer->state, wait_ns);
	epd_block_sync();
	moe_unpack_bundles(buffer->state, bytes);
	epd_block_sync();
	moe_relay_data_ready(buffer->state);
	epd_block_sync();
}

#endif
