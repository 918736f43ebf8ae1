/*
 * An exchange that reduces what it receives, from rank 0 up. Paths, buffers and blocks change only
 * where the addends are read from, so they never change a bit of the result.
 *
 * An all-reduce is such an exchange of shards, and then one that gathers them. If every rank offers
 * its result in its header, the first stores each sum into all results, and the second is skipped.
 */
#ifndef EPD_COLL_SUM_H
#define EPD_COLL_SUM_H

#include <epd/coll/pipeline.h>

#include "kernels/coll/reduce.h"

/*
 * Sets each `addend` to the peer's share of the chunk `first` bytes into the block's part. Returns
 * whether all shares are there.
 */
EPD_DEVICE bool coll_find_addends(const struct epd_coll_channel *channel, uint32_t slot_bytes,
				  uint32_t round, uint64_t first)
{
	bool is_missing = false;

	EPD_COLL_FOR_PEERS (peer, channel->view) {
		struct epd_coll_conn *conn = &channel->conns[peer];

		if (conn->in.protocol == EPD_COLL_STAGED)
			conn->addend = epd_coll_slot(channel, slot_bytes, peer, round);
		else
			conn->addend = conn->in.protocol ? conn->in.theirs + first : NULL;
		is_missing |= !conn->addend;
	}
	return !epd_block_any(is_missing);
}

/*
 * Returns whether all ranks offer their results, and sets each `out.theirs` to our shard of that. A
 * rank offers only if it has mapped all heaps and every shard is long.
 */
EPD_DEVICE bool coll_find_results(const struct epd_coll_channel *channel)
{
	const struct epd_coll_exchange *exchange = channel->exchange;
	bool is_missing = false;

	if (!exchange->result)
		return false;
	EPD_COLL_FOR_PEERS (peer, channel->view) {
		const struct epd_coll_header *header = epd_coll_header_at(channel, false, peer);
		struct epd_coll_conn *conn = &channel->conns[peer];

		if (peer == channel->view->rank)
			conn->out.theirs = exchange->recv.data;
		else if (conn->status || !header->offers_result)
			is_missing = true;
		else
			conn->out.theirs = conn->heap + header->in.offset +
					   (exchange->recv.data - exchange->result);
	}
	if (epd_block_any(is_missing))
		return false;
	if (channel->index == 0 && epd_thread() == 0)
		epd_word_store(&channel->view->state->ended_call, channel->number,
			       EPD_SCOPE_DEVICE);
	return true;
}

/*
 * In one pass each pair ends with a step, which says that the shard has been stored. After a loss
 * it has not, and a peer that has lost nobody may still be in one pass. So this rank then takes no
 * more steps, and gives all peers up, which tells them of the loss.
 */
EPD_DEVICE void coll_plan_last_steps(const struct epd_coll_channel *channel, bool stores_to_all)
{
	const struct epd_coll_view *view = channel->view;

	EPD_COLL_FOR_PEERS (peer, view) {
		struct epd_coll_conn *conn = &channel->conns[peer];
		uint64_t loss = epd_peer_loss(&view->state->first_loss);

		if (loss && peer != view->rank) {
			epd_coll_give_up(view, peer, loss);
			/* Another block that has found the loss may not have recorded it yet. */
			epd_coll_conn_cancel(conn, epd_coll_fault(view->state, (int)loss,
								  epd_coll_activity_of(loss),
								  EPD_COLL_FAILED_RANK(loss),
								  EPD_COLL_ALLREDUCE, 0, 0));
		} else if (stores_to_all) {
			conn->out.protocol = EPD_COLL_PUSHED;
		}
	}
}

/* With a share missing there is no sum, and the result stays as it is. */
EPD_DEVICE void coll_sum_exchange(const struct epd_coll_channel *channel,
				  const struct epd_coll_kernel_args *args)
{
	const struct epd_coll_exchange *exchange = channel->exchange;
	const struct epd_coll_view *view = channel->view;
	const struct epd_coll_conn *conns = channel->conns;
	const struct epd_coll_flow *own = &conns[view->rank].in;
	bool is_long = epd_coll_has_long_flows(channel);
	uint32_t slot_bytes = 0, rounds = is_long ? epd_coll_plan_rounds(channel, &slot_bytes) : 0;
	uint64_t chunk_bytes = rounds ? slot_bytes : own->bytes;
	bool stores_to_all = coll_find_results(channel);

	EPD_ROLLED
	for (uint32_t round = 0; round < rounds || round * chunk_bytes < own->bytes; round++) {
		if (rounds)
			epd_coll_step(channel, slot_bytes, round);
		/* Made only now, so that none of it takes registers during the step. */
		struct epd_coll_span chunk =
			epd_coll_clip(round * chunk_bytes, chunk_bytes, own->bytes);
		struct coll_sum sum = {EPD_BLOCK,
				       exchange->params,
				       coll_sum_factor(exchange->params, view->world),
				       view->world,
				       stores_to_all ? view->world : 1,
				       (uint64_t)(own->own - exchange->recv.data) + chunk.first,
				       args->row_bytes,
				       args->row_stride};

		if (coll_find_addends(channel, slot_bytes, round, chunk.first))
			coll_reduce_range<COLL_WHOLE_SUM>(
				&sum, [=](uint32_t rank) { return conns[rank].addend; },
				[=](uint32_t rank) {
					return stores_to_all ? conns[rank].out.theirs
							     : exchange->recv.data;
				},
				chunk.bytes);
	}
	if (exchange->result)
		coll_plan_last_steps(channel, stores_to_all);
	if (is_long || stores_to_all)
		epd_coll_close(channel);
}

#endif
