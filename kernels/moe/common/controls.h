/* Where the control messages lie. handshake.h has a drawing. */
#ifndef EPD_MOE_COMMON_CONTROLS_H
#define EPD_MOE_COMMON_CONTROLS_H

#include "kernels/moe/common/poll.h"

EPD_DEVICE struct moe_header *moe_control_at(const struct moe_buffer *buffer, uint32_t peer,
					     bool is_outgoing)
{
	uint32_t index = peer * MOE_CONTROL_MESSAGES + is_outgoing * MOE_HALVES + moe_parity();

	return (struct moe_header *)(epd_global(buffer->controls) +
				     (size_t)(index * buffer->control_bytes));
}

EPD_DEVICE struct moe_header *moe_header_from(const struct moe_buffer *buffer, uint32_t peer)
{
	return moe_control_at(buffer, peer, false);
}

/* Our own copy of the header for a peer. A queue sends from there, as a put's source is in the
 * heap. */
EPD_DEVICE struct moe_header *moe_header_to(const struct moe_buffer *buffer, uint32_t peer)
{
	return moe_control_at(buffer, peer, true);
}

/* The word of each local expert that follows a header. */
EPD_DEVICE moe_word *moe_expert_words(struct moe_header *header)
{
	return (moe_word *)(header + 1);
}

/* The bytes of a control message that has those words. */
EPD_DEVICE uint32_t moe_counts_bytes(uint32_t local_experts)
{
	return (uint32_t)(sizeof(struct moe_header) + local_experts * sizeof(moe_word));
}

#endif
