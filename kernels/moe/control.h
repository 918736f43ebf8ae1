/* The kernels of one block that move no rows: set-up, masks, refusals and closing. */
#ifndef EPD_MOE_CONTROL_H
#define EPD_MOE_CONTROL_H

#include "kernels/moe/call.h"

/* For one thread. It runs again when peers' heaps have been unmapped. */
MOE_KERNEL(moe_setup, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;
	struct epd_view view = buffer->view;

	view.unrecorded = 1;
	buffer->state->build = {MOE_CONTRACT_VERSION, MOE_THREADS, MOE_WAVE, EPD_FP8_FNUZ};
	for (int rank = 0; rank < view.world; rank++) {
		struct moe_peer *peer = &buffer->peers[rank];
		char *heap = rank == view.rank ? view.heap
					       : (char *)epd_peer_pointer(&view, view.heap, rank);

		if (peer->heap && !heap)
			peer->dropped = moe_lose_if(buffer, (uint32_t)rank, EPD_ERR_PEER_DEAD);
		peer->heap = heap;
	}
}

/* The latest call on a half that has been sent, or with `received`, that is over; or 0. */
EPD_DEVICE uint64_t moe_latest_on(const struct moe_state *state, uint32_t half, bool received)
{
	uint64_t back = (state->calls + MOE_HALVES - half) % MOE_HALVES;

	back += received && state->pending[half] ? MOE_HALVES : 0;
	return state->calls > back ? state->calls - back : 0;
}

EPD_DEVICE void moe_release_latest(const struct moe_buffer *buffer, uint32_t peer, bool received)
{
	for (uint32_t half = 0; half < MOE_HALVES; half++)
		if (moe_latest_on(buffer->state, half, received))
			moe_release_to(buffer, peer, moe_latest_on(buffer->state, half, received));
}

MOE_KERNEL(moe_mask_set, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	MOE_FOR_EACH(i, (uint32_t)(args.end_rank - args.first_rank))
	{
		uint32_t peer = (uint32_t)args.first_rank + i;

		if (args.masked) {
			moe_lose_if(buffer, peer, EPD_ERR_PEER_DEAD);
		} else if (moe_lost(buffer, peer) && !buffer->peers[peer].dropped) {
			epd_word_store(&buffer->peers[peer].lost, 0, EPD_SCOPE_DEVICE);
			moe_release_latest(buffer, peer, true); /* it has heard of none meanwhile */
		}
	}
}

MOE_KERNEL(moe_mask_get, struct moe_control_args)
{
	MOE_FOR_EACH(peer, moe_world(&args.buffer))
	args.masks[peer] = moe_lost(&args.buffer, peer) != 0;
}

MOE_KERNEL(moe_refuse, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	if (!moe_await(buffer, MOE_RELEASED, MOE_NEXT, NULL))
		return;
	moe_announce(buffer, {{MOE_REFUSED}});
	epd_block_sync();
	moe_await(buffer, MOE_ARRIVED, MOE_NEXT, NULL);
	moe_finish(buffer);
}

/* A peer's release is the last that it writes of a call. After those, the memory can be reused. */
MOE_KERNEL(moe_close, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;
	const struct moe_state *state = buffer->state;

	if (state->pending[0] || state->pending[1])
		MOE_FOR_EACH(peer, moe_world(buffer))
	moe_release_latest(buffer, peer, false);
	epd_block_sync();
	MOE_FOR_EACH(peer, moe_world(buffer))
	for (uint32_t half = 0; half < MOE_HALVES; half++)
		moe_wait(buffer->state, &buffer->mailboxes[peer].signals[MOE_RELEASED][half],
			 moe_latest_on(state, half, false), peer, 0);
}

#endif
