/* The kernels of one block that move no rows: set-up, masks and refusals. */
#ifndef EPD_MOE_CONTROL_H
#define EPD_MOE_CONTROL_H

#include "kernels/moe/call.h"
#include "kernels/moe/rows.h"

/* For one thread. It runs again when peers' heaps have been unmapped. */
MOE_KERNEL(moe_setup, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;
	struct epd_view view = buffer->view;

	view.unrecorded = 1;
	buffer->state->unrecorded = view;
	view.timeout_ns = view.timeout_ns / 2 + 1;
	buffer->state->brief = view;
	buffer->state->build = {
		MOE_CONTRACT_VERSION, MOE_THREADS, EPD_ROOMY_BLOCK_THREADS, MOE_WAVE, MOE_WORKERS,
		MOE_HELD * MOE_WAVE,  EPD_FP8_FNUZ};
	for (int rank = 0; rank < view.world; rank++) {
		struct moe_peer *peer = &buffer->peers[rank];
		char *heap = rank == view.rank ? view.heap
					       : (char *)epd_peer_pointer(&view, view.heap, rank);

		if (peer->heap && !heap)
			peer->dropped = moe_lose_if(buffer, (uint32_t)rank, EPD_ERR_PEER_DEAD);
		peer->heap = heap;
	}
}

/* The latest call on a half that has been received, or 0. */
EPD_DEVICE uint64_t moe_latest_on(const struct moe_state *state, uint32_t half)
{
	uint64_t back = (state->calls + MOE_HALVES - half) % MOE_HALVES +
			(state->pending[half] ? MOE_HALVES : 0);

	return state->calls > back ? state->calls - back : 0;
}

MOE_KERNEL(moe_mask_set, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	MOE_FOR_EACH (i, (uint32_t)(args.end_rank - args.first_rank)) {
		uint32_t peer = (uint32_t)args.first_rank + i;

		if (args.masked) {
			moe_lose_if(buffer, peer, EPD_ERR_PEER_DEAD);
		} else if (moe_lost(buffer, peer) && !buffer->peers[peer].dropped) {
			epd_word_store(&buffer->peers[peer].lost, 0, EPD_SCOPE_DEVICE);
			/* It has heard of no release meanwhile. */
			MOE_FOR_FROM (half, 0, MOE_HALVES, 1)
				if (moe_latest_on(buffer->state, half))
					moe_release_to(buffer, peer,
						       moe_latest_on(buffer->state, half));
		}
	}
}

MOE_KERNEL(moe_mask_get, struct moe_control_args)
{
	MOE_FOR_EACH (peer, moe_world(&args.buffer))
		args.masks[peer] = moe_lost(&args.buffer, peer) != 0;
}

MOE_KERNEL(moe_refuse, struct moe_control_args)
{
	const struct moe_buffer *buffer = &args.buffer;

	if (!moe_await_release(buffer))
		return;
	moe_send_headers(buffer, {{MOE_REFUSED}});
	moe_announce(buffer, 0);
	epd_block_sync();
	moe_await_arrival(buffer, MOE_NEXT, 0, NULL);
	moe_finish(buffer);
}

#endif
