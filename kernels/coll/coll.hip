/* The kernels behind <epd/coll.h>. */
#include <epd/coll/move.h>

#include "kernels/coll/quick.h"
#include "kernels/coll/sum.h"

#define COLL_KERNEL(name, type) EPD_KERNEL_OF(name, type, EPD_BLOCK_THREADS)

/* For one thread. It runs again when peers' heaps have been unmapped. */
COLL_KERNEL(coll_setup, struct epd_coll_view)
{
	struct epd_view view = args.state->view;

	view.unrecorded = 1;
	args.state->contract_version = EPD_COLL_CONTRACT_VERSION;
	args.state->threads = EPD_BLOCK_THREADS;
	args.state->wave_size = EPD_WAVE_SIZE;
	for (int rank = 0; rank < view.world; rank++) {
		struct epd_coll_peer *peer = &args.peers[rank];
		char *heap = rank == view.rank ? view.heap
					       : (char *)epd_peer_pointer(&view, view.heap, rank);

		if (peer->heap && !heap)
			epd_coll_give_up(&args, (uint32_t)rank,
					 EPD_COLL_LOSS(rank, EPD_ERR_PEER_DEAD));
		peer->heap = heap;
	}
}

/* If two ranks differ, every rank differs from one of them, so all leave out the same. */
EPD_DEVICE bool coll_is_left_out(const struct epd_coll_kernel_args *args)
{
	const struct epd_coll_state *state = args->view.state;
	bool left_out = false;

	if (!args->exchange.follows)
		return false;
	if (epd_thread() == 0)
		left_out = epd_word_load(&state->mismatched, EPD_SCOPE_DEVICE) ==
			   epd_word_load(&state->tickets, EPD_SCOPE_DEVICE) >> EPD_COLL_TICKET_BITS;
	return epd_block_any(left_out);
}

/* One kernel for both, since each would compile the queues' code again. */
COLL_KERNEL(coll_exchange, struct epd_coll_kernel_args)
{
	if (args.quick.world ? coll_quick_move(&args.quick) : coll_is_left_out(&args))
		return;
	struct epd_coll_channel channel =
		epd_coll_begin(&args.view, &args.exchange, args.quick.world);

	if (args.exchange.sums)
		coll_sum_exchange(&channel, args.row_bytes, args.row_stride);
	else
		epd_coll_move(&channel);
}

/* Arguments are taken at the launch, so the host's counts need not outlive the call. */
COLL_KERNEL(coll_upload, struct epd_coll_upload_args)
{
	for (uint64_t i = epd_thread(); i < args.count; i += epd_block_threads())
		args.to[i] = args.words[i];
}

COLL_KERNEL(coll_copy_locally, struct epd_coll_local_args)
{
	struct epd_coll_span part = epd_coll_part(args.bytes, epd_block(), epd_blocks());

	epd_coll_copy(EPD_BLOCK, args.to + part.first, args.from + part.first, part.bytes);
}
