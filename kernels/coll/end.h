/*
 * How an exchange ends: it tells lost peers that they are given up, and checks that a `send` that
 * it read in place was still valid. This comes last, where a thread holds no other state, since a
 * post needs most of its registers.
 */
#ifndef EPD_COLL_END_H
#define EPD_COLL_END_H

#include <epd/coll/handshake.h>

/*
 * Fails if a peer whose `send` we have read in place has given this rank up. It may have sent its
 * last signal, timed out on ours, and let its program change `send`.
 */
EPD_DEVICE_COLD int epd_coll_check_read(struct epd_coll_state *state, uint32_t peer, uint32_t op)
{
	if (!epd_word_load(&state->give_ups[peer], EPD_SCOPE_SYSTEM))
		return EPD_OK;
	return epd_coll_fail_for(state, peer, epd_coll_find_give_up(state),
				 epd_record_of(EPD_FAULT_COLL_LOST, 0, op, 0, 0));
}

/*
 * Tells a lost peer, once, that it is given up and why. A late one then neither waits for this rank
 * nor blames it, and one that still reads our `send` learns that the program may have changed it.
 * A peer that is not mapped reads nothing, so it hears of another's loss only if it `relies` on us.
 */
EPD_DEVICE_COLD void epd_coll_tell_given_up(struct epd_coll_state *state, uint32_t peer,
					    uint64_t number, bool relies)
{
	struct epd_coll_peer *known = &state->own.peers[peer];
	uint64_t loss = epd_coll_loss_to_tell(&state->own, epd_peer_loss(&known->lost));
	bool listens = EPD_COLL_FAILED_RANK(loss) == peer ? (int)loss == EPD_ERR_TIMEOUT : relies;

	if (loss)
		epd_word_cas(&state->broken_at, 0, number, EPD_SCOPE_DEVICE);
	if (!loss || !(listens || known->heap) ||
	    epd_word_or(&known->lost, EPD_COLL_TOLD, EPD_SCOPE_DEVICE) & EPD_COLL_TOLD)
		return;
	if (!epd_peer_put_signal(&state->short_view, NULL, NULL, 0,
				 &state->give_ups[state->own.rank], loss, peer))
		epd_peer_flush(&state->short_view, peer);
	epd_order_revocation_before_reuse();
}

/* By a whole block, with no sync. Returns the first error among this thread's peers. */
EPD_DEVICE int epd_coll_end(const struct epd_coll_channel *channel)
{
	const struct epd_coll_view *view = channel->view;
	int first = EPD_OK;

	EPD_COLL_FOR_PEERS (peer, view) {
		const struct epd_coll_conn *conn = &channel->conns[peer];
		int status = conn->status;

		if (!view->accepts_writes && conn->in.protocol == EPD_COLL_PULLED &&
		    peer != view->rank)
			status = epd_coll_check_read(view->state, peer,
						     channel->exchange->params.op);
		if (status)
			epd_coll_tell_given_up(view->state, peer, channel->number, false);
		first = first ? first : status;
	}
	return first;
}

#endif
