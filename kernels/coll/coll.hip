/* The kernels behind <epd/coll.h>. Start with handshake.h, then pipeline.h, then node.h. */
#include <epd/coll/end.h>
#include <epd/coll/move.h>

#include "kernels/coll/fast_path.h"
#include "kernels/coll/node.h"
#include "kernels/coll/sum.h"
#include "kernels/common/failed_call.h"

/* Roomy blocks, since a value that is spilled around a post misses the cache after each acquire. */
#define COLL_KERNEL(name, type) EPD_KERNEL_OF(name, type, EPD_ROOMY_BLOCK_THREADS)

/* Launched with one thread at creation, and again whenever peers' heaps have been unmapped. */
COLL_KERNEL(coll_setup, struct epd_coll_view)
{
	struct epd_view view = args.state->view;

	view.unrecorded = 1;
	view.timeout_ns = EPD_COLL_WAIT_INTERVAL_NS;
	args.state->short_view = view;
	args.state->contract_version = EPD_COLL_CONTRACT_VERSION;
	args.state->threads = EPD_ROOMY_BLOCK_THREADS;
	args.state->wave_size = EPD_WAVE_SIZE;
	for (int rank = 0; rank < view.world; rank++) {
		struct epd_coll_peer *peer = &args.peers[rank];
		char *heap = epd_peer_heap(&view, rank);

		if (peer->heap && !heap)
			epd_coll_give_up(&args, (uint32_t)rank,
					 EPD_COLL_LOSS(rank, EPD_ERR_PEER_DEAD));
		peer->heap = heap;
	}
}

/*
 * Whether to skip this exchange because the one before has ended the call. If two ranks differ,
 * every rank learns so, and so all skip the same exchanges.
 */
EPD_DEVICE bool coll_is_left_out(const struct epd_coll_kernel_args *args)
{
	const struct epd_coll_state *state = args->view.state;
	bool left_out = false;

	if (!args->exchange.follows)
		return false;
	if (epd_thread() == 0)
		left_out = epd_word_load(&state->ended_call, EPD_SCOPE_DEVICE) ==
			   epd_word_load(&state->tickets, EPD_SCOPE_DEVICE) >> EPD_COLL_TICKET_BITS;
	return epd_block_any(left_out);
}

/* Moving and summing are two kernels, so that neither holds the other's registers or code. */
template <bool SUMS> EPD_DEVICE void coll_exchange(const struct epd_coll_kernel_args *args)
{
	enum coll_fast_result fast =
		args->fast.world ? coll_fast_exchange<SUMS>(&args->fast) : COLL_FAST_UNSENT;

	if (fast == COLL_FAST_DONE || coll_is_left_out(args))
		return;
	struct epd_coll_channel channel =
		epd_coll_begin(&args->view, &args->exchange, fast == COLL_FAST_SENT);

	if (SUMS)
		coll_sum_exchange(&channel, args);
	else
		epd_coll_move(&channel);
	/* Read again, so that it takes no registers during the exchange. */
	channel = epd_coll_channel_of(&args->view, &args->exchange);
	if (epd_coll_end(&channel))
		call_fail(&args->view.state->faults);
}

COLL_KERNEL(coll_move, struct epd_coll_kernel_args)
{
	coll_exchange<false>(epd_hold_args(&args));
}

COLL_KERNEL(coll_reduce, struct epd_coll_kernel_args)
{
	coll_exchange<true>(epd_hold_args(&args));
}

/* The last thread fails the call, since the first one's mask would be held in registers until then.
 */
template <bool SUMS> EPD_DEVICE void coll_exchange_by_node(const struct coll_node_args *args)
{
	if (!coll_is_left_out(&args->kernel) && !coll_node_exchange<SUMS>(args) &&
	    epd_thread() == epd_block_threads() - 1)
		call_fail(&args->kernel.view.state->faults);
}

COLL_KERNEL(coll_node_move, struct coll_node_args)
{
	coll_exchange_by_node<false>(epd_hold_args(&args));
}

COLL_KERNEL(coll_node_reduce, struct coll_node_args)
{
	coll_exchange_by_node<true>(epd_hold_args(&args));
}

/*
 * Fills only the parts, since what lies between them is the program's. If a part lies outside the
 * buffer, as when the counts come from a failed call, its place is unknown and the whole buffer is
 * filled.
 */
EPD_DEVICE void coll_fill_parts(const struct epd_coll_side *recv, uint32_t world)
{
	uint64_t rows = recv->total / recv->bytes;

	for (uint32_t peer = 0; peer < world; peer++) {
		struct epd_coll_span part =
			epd_coll_counted_rows(recv->counts, recv->offsets, rows, peer);

		if (part.bytes && !epd_range_fits(part.first, part.bytes, rows)) {
			call_fill(recv->data, recv->total);
			return;
		}
		call_fill(recv->data + part.first * recv->bytes, part.bytes * recv->bytes);
	}
}

COLL_KERNEL(coll_fill, struct epd_coll_fill_args)
{
	uint64_t row_bytes = args.row_bytes ? args.row_bytes : args.recv.total;

	if (!epd_block_any(epd_thread() == 0 && call_take_failure(&args.state->faults)))
		return;
	call_fill(args.scales, args.scales_bytes);
	if (args.recv.counts) {
		coll_fill_parts(&args.recv, args.state->own.world);
		return;
	}
	for (uint64_t row = 0; row * row_bytes < args.recv.total; row++)
		call_fill(args.recv.data + row * args.row_stride, row_bytes);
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
