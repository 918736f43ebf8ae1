/*
 * The collectives' rules for waits and lost peers, around <epd/device/peer.h> and peer_wait.h.
 *
 * After a timeout or an error a peer is lost for good: nothing more is sent to it or awaited from
 * it. The exchange goes on with the others, so that none of them waits for this rank and blames it.
 */
#ifndef EPD_COLL_PEER_H
#define EPD_COLL_PEER_H

#include <epd/device.h>
#include <epd/device/peer.h>
#include <epd/device/peer_wait.h>
#include <epd/proto/coll.h>

enum {
	EPD_COLL_SPIN_POLLS = 2048, /* of a signal, before a wait that keeps time and yields */
	EPD_COLL_WAIT_INTERVAL_NS = 500000000, /* between checks of all other peers */
};

EPD_DEVICE struct epd_coll_header *epd_coll_header_in(const struct epd_coll_view *view,
						      uint64_t number, bool outgoing, uint32_t peer)
{
	uint32_t index = (2U * outgoing + (uint32_t)number % 2) * view->world + peer;

	return (struct epd_coll_header *)(view->headers + (size_t)index * view->header_stride);
}

EPD_DEVICE enum epd_activity epd_coll_activity_of(uint64_t loss)
{
	return loss & EPD_COLL_GIVEN_UP ? EPD_FAULT_COLL_GIVEN_UP : EPD_FAULT_COLL_LOST;
}

EPD_DEVICE_COLD int epd_coll_fault(struct epd_coll_state *state, int status,
				   enum epd_activity activity, uint32_t peer, uint64_t place,
				   uint64_t wanted, uint64_t found)
{
	return epd_fault(&state->view, status,
			 epd_record_of(activity, (int)peer, place, wanted, found));
}

EPD_DEVICE void epd_coll_give_up(const struct epd_coll_view *view, uint32_t peer, uint64_t loss)
{
	epd_peer_lose(&view->peers[peer].lost, loss);
	epd_peer_lose(&view->state->first_loss, loss);
}

/* What peers are told of a loss. If this rank was the late one, that names this rank. */
EPD_DEVICE uint64_t epd_coll_loss_to_tell(const struct epd_coll_view *view, uint64_t loss)
{
	return loss & EPD_COLL_GIVEN_UP ? EPD_COLL_LOSS(view->rank, (int)loss)
					: loss & ~EPD_COLL_TOLD;
}

/* Returns the loss for which some rank has given this one up, or 0. Our own lateness goes first. */
EPD_DEVICE uint64_t epd_coll_find_give_up(const struct epd_coll_state *state)
{
	uint64_t found = 0;

	EPD_ROLLED
	for (uint32_t peer = 0; peer < state->own.world; peer++) {
		uint64_t loss = epd_word_load(&state->give_ups[peer], EPD_SCOPE_SYSTEM);

		if (loss == EPD_COLL_LOSS(state->own.rank, EPD_ERR_TIMEOUT))
			return EPD_COLL_LOSS(peer, EPD_ERR_TIMEOUT) | EPD_COLL_GIVEN_UP;
		if (loss && !found)
			found = EPD_COLL_FAILED_RANK(loss) == state->own.rank
					? EPD_COLL_LOSS(peer, (int)loss)
					: loss;
	}
	return found;
}

/* What a wait is for. */
struct epd_coll_waiting {
	uint8_t op;
	uint8_t by_node;       /* most ranks then send us no header, and may have finished */
	uint8_t timeout_shift; /* the timeout is doubled so many times */
};

/* Returns the loss of any rank that is lost or has gone without sending its header, or 0. */
EPD_DEVICE uint64_t epd_coll_find_loss(const struct epd_coll_state *state, uint64_t number,
				       bool by_node)
{
	const struct epd_coll_view *view = &state->own;
	uint64_t alarms = epd_fault_word(state->view.state, epd_clock_ns()), loss = 0;

	EPD_ROLLED
	for (uint32_t peer = 0; peer < view->world && !loss; peer++) {
		const uint64_t *header = &epd_coll_header_in(view, number, false, peer)->number;
		uint32_t path = state->view.queues[peer].path;
		int status =
			epd_path_status(&state->view, alarms, peer,
					path == EPD_PATH_NONE ? (uint32_t)EPD_PATH_DIRECT : path);

		loss = epd_peer_loss(&view->peers[peer].lost) & ~EPD_COLL_TOLD;
		if (loss || !status || peer == view->rank ||
		    (by_node && epd_peer_state_word(&state->view, peer) == EPD_RANK_LEFT))
			continue;
		/* A header that the peer sent before it went must be visible. */
		epd_order_flag_before_data();
		if (epd_word_load(header, EPD_SCOPE_SYSTEM) < number)
			loss = EPD_COLL_LOSS(peer, status);
	}
	return loss;
}

/* Marks the peer lost because of `loss`, which may name another rank, and records the fault. */
EPD_DEVICE int epd_coll_fail_for(struct epd_coll_state *state, uint32_t peer, uint64_t loss,
				 struct epd_record record)
{
	epd_coll_give_up(&state->own, peer, loss);
	record.activity = epd_coll_activity_of(loss);
	record.peer = EPD_COLL_FAILED_RANK(loss);
	record.waited_ns = loss & EPD_COLL_GIVEN_UP ? 0 : record.waited_ns;
	return epd_fault(&state->view, (int)loss, record);
}

/* Returns 0 once the wait has timed out. */
EPD_DEVICE uint64_t epd_coll_interval_ns(const struct epd_coll_state *state, uint64_t waited_ns,
					 struct epd_coll_waiting waiting)
{
	uint64_t counted = waited_ns >> waiting.timeout_shift;
	uint64_t left = counted < state->view.timeout_ns ? state->view.timeout_ns - counted : 0;

	return left < (uint64_t)EPD_COLL_WAIT_INTERVAL_NS >> waiting.timeout_shift
		       ? left << waiting.timeout_shift
		       : (uint64_t)EPD_COLL_WAIT_INTERVAL_NS;
}

/*
 * The check between intervals. Besides the timeout and the peer's own failure, the loss of any
 * other rank ends the wait, since a living peer that has seen that loss may never signal.
 */
EPD_DEVICE_COLD int epd_coll_check_wait(struct epd_coll_state *state,
					volatile struct epd_peer_wait *wait, int status,
					uint64_t number, struct epd_coll_waiting waiting)
{
	struct epd_record record = epd_record_of(EPD_FAULT_COLL_LOST, 0, waiting.op, 0, 0);
	uint64_t loss = epd_coll_find_give_up(state);

	record.waited_ns = wait->waited_ns;
	wait->interval_ns = epd_coll_interval_ns(state, record.waited_ns, waiting);
	if (!loss && status == EPD_ERR_TIMEOUT)
		loss = epd_coll_find_loss(state, number, waiting.by_node);
	if (!loss && (status != EPD_ERR_TIMEOUT || !wait->interval_ns))
		loss = EPD_COLL_LOSS(wait->peer, status);
	return loss ? epd_coll_fail_for(state, wait->peer, loss, record) : EPD_PENDING;
}

EPD_DEVICE_COLD int epd_coll_wait_long(struct epd_coll_state *state, const uint64_t *signal,
				       uint64_t value, uint32_t peer, uint64_t number,
				       struct epd_coll_waiting waiting)
{
	volatile struct epd_peer_wait wait =
		epd_peer_wait_begin(&state->short_view, signal, value, peer,
				    epd_coll_interval_ns(state, 0, waiting), EPD_WAIT_COLL_SIGNAL);
	int status;

	do {
		status = epd_peer_wait_resume(&wait);
		if (status)
			status = epd_coll_check_wait(state, &wait, status, number, waiting);
	} while (epd_peer_wait_goes_on(&wait, status));
	return status;
}

/* Leaves the connection with nothing more to do in this exchange. */
EPD_DEVICE void epd_coll_conn_cancel(struct epd_coll_conn *conn, int status)
{
	conn->status = status;
	conn->out.protocol = conn->in.protocol = EPD_COLL_NO_PROTOCOL;
	conn->rounds = 0;
}

EPD_DEVICE void epd_coll_lose_if(const struct epd_coll_view *view, struct epd_coll_conn *conn,
				 uint32_t peer, int status)
{
	if (status) {
		epd_coll_give_up(view, peer, EPD_COLL_LOSS(peer, status));
		epd_coll_conn_cancel(conn, status);
	}
}

/*
 * Sets the peer's copy of `signal`, ordered after all that this thread has written, read or synced
 * with.
 */
EPD_DEVICE void epd_coll_signal(const struct epd_coll_view *view, struct epd_coll_conn *conn,
				uint32_t peer, uint64_t *signal, uint64_t value)
{
	if (conn->heap)
		epd_peer_store_signal((uint64_t *)epd_peer_address(view->heap, conn->heap, signal),
				      value);
	else
		epd_coll_lose_if(view, conn, peer,
				 epd_peer_put_signal(&view->state->view, NULL, NULL, 0, signal,
						     value, peer));
}

/* Polls briefly, for a peer on `store`. Returns whether the signal came, and with it the data. */
EPD_DEVICE bool epd_coll_spin_on(const uint64_t *signal, uint64_t value)
{
	uint32_t polls = EPD_COLL_SPIN_POLLS;

	EPD_ROLLED
	while (polls && epd_word_load(signal, EPD_SCOPE_SYSTEM) < value)
		polls--;
	epd_order_flag_before_data();
	return polls;
}

EPD_DEVICE void epd_coll_wait(const struct epd_coll_view *view, struct epd_coll_conn *conn,
			      uint32_t peer, const uint64_t *signal, uint64_t value,
			      uint64_t number, uint32_t op)
{
	struct epd_coll_waiting waiting = {(uint8_t)op, false, 0};

	/* What a NIC brought may need a flush, which only the device API's wait makes. */
	if (!conn->heap || !epd_coll_spin_on(signal, value))
		epd_coll_lose_if(
			view, conn, peer,
			epd_coll_wait_long(view->state, signal, value, peer, number, waiting));
}

#endif
