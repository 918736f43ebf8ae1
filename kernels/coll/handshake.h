/*
 * How an exchange begins. A collective is one or more exchanges, in each of which every rank may
 * send one message to every peer. Exchanges are numbered from 1. A communicator's heap range is:
 *
 *   | steps | give_ups | headers in [2][R] | headers out [2][R] | slots in | slots out |
 *
 *   a header: | number | parameters | out: bytes, offset | in: bytes, offset | inline message |
 *             |<------------------------- 64 bytes ------------------------->| about 4 KiB    |
 *
 * Each pair of ranks does this in exchange n, with the headers of parity n % 2:
 *
 *   this rank                                                    the peer
 *   sends      ------ header and inline message, number = n -->
 *   waits for  <----- header and inline message, number = n ---
 *   compares the parameters and the sizes
 *   chooses a protocol for each direction
 *   moves long messages (pipeline.h), then ends (end.h)
 *
 * The offsets say where a rank's buffers lie in its heap, if they do. Both ends have both headers,
 * so they choose the same protocol with no further message. The first that applies is taken:
 *
 *   INLINE  the message fits behind the header, and has arrived with it
 *   PUSHED  the receiver's buffer is in its heap, and the sender's stores or NIC can write it
 *   PULLED  the sender's buffer is in its heap, and the receiver has mapped that
 *   STAGED  in chunks, through the slots
 *
 * A header also shows that its sender has finished exchange n - 1. So its buffers and slots may be
 * used, and two headers for each peer, used alternately, need no acknowledgement. The outgoing
 * headers and slots are the sources of puts, for peers whose heaps are not mapped.
 *
 * Each block is a channel. It takes one part of each message, and talks only to the same channel of
 * other ranks. Channels go to blocks in the order in which they start, so blocks need not be
 * resident together. Channel 0 writes the headers, and all channels read them.
 */
#ifndef EPD_COLL_HANDSHAKE_H
#define EPD_COLL_HANDSHAKE_H

#include <epd/coll/copy.h>
#include <epd/coll/peer.h>

#define EPD_COLL_FOR_PEERS(peer, view)                                                             \
	EPD_ROLLED                                                                                 \
	for (uint32_t peer = epd_thread(); (peer) < (view)->world; (peer) += epd_block_threads())
#define EPD_COLL_FOR_PEERS_BY_WAVE(peer, view)                                                     \
	EPD_ROLLED                                                                                 \
	for (uint32_t peer = epd_thread() / EPD_WAVE_SIZE; (peer) < (view)->world;                 \
	     (peer) += (epd_block_threads() + EPD_WAVE_SIZE - 1) / EPD_WAVE_SIZE)

struct epd_coll_channel {
	const struct epd_coll_view *view;
	const struct epd_coll_exchange *exchange;
	struct epd_coll_conn *conns; /* by peer */
	uint64_t number;
	uint32_t index;
};

struct epd_coll_shared {
	uint64_t ticket;
	struct epd_coll_conn conns[EPD_COLL_SHARED_CONNS];
};

EPD_DEVICE struct epd_coll_shared *epd_coll_shared_get(void)
{
	EPD_SHARED struct epd_coll_shared one;

	return &one;
}

/* Returns the exchange's number << TICKET_BITS | the block's channel, from one counter. */
EPD_DEVICE uint64_t epd_coll_take_ticket(struct epd_coll_state *state, uint32_t blocks)
{
	const uint64_t lap = 1 << EPD_COLL_TICKET_BITS;
	uint64_t ticket = blocks == 1 ? epd_word_load(&state->tickets, EPD_SCOPE_DEVICE)
				      : epd_word_add(&state->tickets, 1, EPD_SCOPE_DEVICE);

	if (ticket % lap == blocks - 1)
		epd_word_store(&state->tickets, (ticket / lap + 1) * lap, EPD_SCOPE_DEVICE);
	return ticket + lap;
}

EPD_DEVICE struct epd_coll_header *epd_coll_header_at(const struct epd_coll_channel *channel,
						      bool outgoing, uint32_t peer)
{
	return epd_coll_header_in(channel->view, channel->number, outgoing, peer);
}

/* Where to write our header for a peer: in its heap if that is mapped, else in ours for a put. */
EPD_DEVICE struct epd_coll_header *epd_coll_outgoing_header(const struct epd_coll_channel *channel,
							    uint32_t peer)
{
	const struct epd_coll_view *view = channel->view;

	if (!channel->conns[peer].heap)
		return epd_coll_header_at(channel, true, peer);
	return (struct epd_coll_header *)epd_peer_address(
		view->heap, channel->conns[peer].heap,
		epd_coll_header_at(channel, false, view->rank));
}

/* Returns a peer's part of a buffer of `rows`. Both numbers count rows, and are not checked. */
EPD_DEVICE struct epd_coll_span epd_coll_counted_rows(const int64_t *counts, const int64_t *offsets,
						      uint64_t rows, uint32_t peer)
{
	struct epd_coll_span part = {offsets ? (uint64_t)offsets[peer] : 0, (uint64_t)counts[peer]};

	for (uint32_t before = 0; !offsets && before < peer; before++)
		part.first += (uint64_t)counts[before] <= rows ? (uint64_t)counts[before] : 0;
	return part;
}

/* Returns a peer's part in bytes. A part outside the buffer is a fault, and has NOWHERE bytes. */
EPD_DEVICE_COLD struct epd_coll_span epd_coll_counted_part(struct epd_coll_state *state,
							   const int64_t *counts,
							   const int64_t *offsets, uint64_t total,
							   uint64_t row_bytes, uint32_t peer)
{
	uint64_t rows = total / row_bytes;
	struct epd_coll_span part = epd_coll_counted_rows(counts, offsets, rows, peer);
	struct epd_coll_span span = {0, EPD_COLL_NOWHERE};

	if (part.bytes && !epd_range_fits(part.first, part.bytes, rows)) {
		epd_coll_fault(state, EPD_ERR_RANGE, EPD_FAULT_COLL_PART, peer, part.first,
			       part.bytes, rows);
		return span;
	}
	span.first = part.bytes ? part.first * row_bytes : 0;
	span.bytes = part.bytes * row_bytes;
	return span;
}

EPD_DEVICE struct epd_coll_flow epd_coll_flow_of(const struct epd_coll_view *view,
						 const struct epd_coll_side *side, uint32_t peer)
{
	struct epd_coll_span span = epd_coll_clip(peer * side->stride, side->bytes, side->total);
	struct epd_coll_flow flow = {NULL, NULL, 0, EPD_COLL_NO_PROTOCOL, 0};

	if (side->counts)
		span = epd_coll_counted_part(view->state, side->counts, side->offsets, side->total,
					     side->bytes, peer);
	flow.own = side->data + span.first;
	flow.bytes = side->only && side->only != peer + 1 ? 0 : span.bytes;
	flow.in_heap = epd_range_fits((uintptr_t)flow.own - (uintptr_t)view->heap, flow.bytes,
				      view->heap_size);
	return flow;
}

EPD_DEVICE void epd_coll_conn_open(const struct epd_coll_channel *channel, uint32_t peer)
{
	const struct epd_coll_view *view = channel->view;
	struct epd_coll_peer known = view->peers[peer];
	struct epd_coll_conn conn = {epd_coll_flow_of(view, &channel->exchange->send, peer),
				     epd_coll_flow_of(view, &channel->exchange->recv, peer),
				     known.heap,
				     NULL,
				     0,
				     0,
				     (int)known.lost};

	/*
	 * A sum's shares must not be written into the result. Where calls go on after a failure, a
	 * queue could still read `send` when the call is over.
	 */
	conn.in.in_heap &= !channel->exchange->sums && view->accepts_writes;
	conn.out.in_heap &= view->accepts_writes || known.heap;
	channel->conns[peer] = conn;
	if (known.lost)
		epd_coll_fault(view->state, (int)known.lost, epd_coll_activity_of(known.lost),
			       EPD_COLL_FAILED_RANK(known.lost), channel->exchange->params.op, 1,
			       0);
}

EPD_DEVICE struct epd_coll_range epd_coll_range_of(const struct epd_coll_view *view,
						   const struct epd_coll_flow *flow)
{
	struct epd_coll_range range = {
		flow->bytes, flow->in_heap ? (uint64_t)(flow->own - view->heap) : EPD_COLL_NOWHERE};

	return range;
}

/*
 * Returns the loss of an earlier exchange, or 0; all channels get the same answer. After a loss a
 * rank sends no more data: an earlier result that it would pass on is spoiled, and the lost peer's
 * queue may still read the slots.
 */
EPD_DEVICE uint64_t epd_coll_earlier_loss(const struct epd_coll_channel *channel)
{
	const struct epd_coll_state *state = channel->view->state;
	uint64_t broken_at;

	if (channel->view->accepts_writes)
		return 0; /* the loss has stopped the stream */
	broken_at = epd_word_load(&state->broken_at, EPD_SCOPE_DEVICE);
	return broken_at && broken_at < channel->number
		       ? epd_word_load(&state->first_loss, EPD_SCOPE_DEVICE)
		       : 0;
}

EPD_DEVICE void epd_coll_header_fill(const struct epd_coll_channel *channel, uint32_t peer,
				     struct epd_coll_header *header)
{
	const struct epd_coll_conn *conn = &channel->conns[peer];
	struct epd_coll_range out = epd_coll_range_of(channel->view, &conn->out);
	struct epd_coll_range in = epd_coll_range_of(channel->view, &conn->in);
	uint64_t loss = epd_coll_earlier_loss(channel);

	if (channel->exchange->result)
		in.offset = (uint64_t)(channel->exchange->result - channel->view->heap);
	header->maps = conn->heap != NULL;
	header->accepts_writes = (uint8_t)channel->view->accepts_writes;
	header->status = (int16_t)loss;
	header->failed_rank =
		(uint16_t)EPD_COLL_FAILED_RANK(epd_coll_loss_to_tell(channel->view, loss));
	header->offers_result = channel->exchange->result != NULL;
	header->params = channel->exchange->params;
	header->out = out;
	header->in = in;
}

EPD_DEVICE void epd_coll_header_send(const struct epd_coll_channel *channel, uint32_t peer)
{
	const struct epd_coll_view *view = channel->view;
	struct epd_coll_header *to = epd_coll_header_at(channel, false, view->rank);
	struct epd_coll_header *outgoing = epd_coll_outgoing_header(channel, peer);
	struct epd_coll_conn *conn = &channel->conns[peer];
	uint64_t inline_bytes =
		conn->out.bytes <= EPD_COLL_INLINE_BYTES(view) ? conn->out.bytes : 0;

	epd_coll_header_fill(channel, peer, outgoing);
	if (conn->heap) {
		epd_coll_signal(view, conn, peer, &to->number, channel->number);
		if (conn->out.bytes != EPD_COLL_NOWHERE)
			epd_count_on_queue(&view->queues[peer], 1, conn->out.bytes);
		return;
	}
	epd_coll_lose_if(view, conn, peer,
			 epd_peer_put_signal(&view->state->view, &to->maps, &outgoing->maps,
					     sizeof(*to) - sizeof(to->number) + inline_bytes,
					     &to->number, channel->number, peer));
}

EPD_DEVICE void epd_coll_write_headers(const struct epd_coll_channel *channel)
{
	const struct epd_coll_view *view = channel->view;

	EPD_COLL_FOR_PEERS_BY_WAVE (peer, view) {
		const struct epd_coll_conn *conn = &channel->conns[peer];

		if (peer != view->rank && !conn->status &&
		    conn->out.bytes <= EPD_COLL_INLINE_BYTES(view))
			epd_coll_copy(EPD_WAVE,
				      (char *)(epd_coll_outgoing_header(channel, peer) + 1),
				      conn->out.own, conn->out.bytes);
	}
	epd_block_sync();
	EPD_COLL_FOR_PEERS (peer, view)
		if (peer != view->rank && !channel->conns[peer].status)
			epd_coll_header_send(channel, peer);
	/* All lanes send before any waits: a waiting lane can hold up its siblings. */
	epd_group_sync(EPD_WAVE);
}

EPD_DEVICE uint32_t epd_coll_reduction_of(struct epd_coll_params params)
{
	return params.flags & EPD_COLL_REDUCTION;
}

/* Records the first field in which two headers differ, and returns the status. */
EPD_DEVICE_COLD int epd_coll_differ(struct epd_coll_state *state, uint64_t number, uint32_t peer,
				    struct epd_coll_params ours, struct epd_coll_params theirs,
				    uint64_t sent, uint64_t taken, uint64_t expected,
				    uint64_t offered)
{
	/* In the order of epd_coll_param. */
	const uint64_t pairs[][2] = {
		{ours.op, theirs.op},
		{ours.type, theirs.type},
		{ours.count, theirs.count},
		{ours.scale_bytes, theirs.scale_bytes},
		{(ours.flags & EPD_COLL_AVERAGES) != 0, (theirs.flags & EPD_COLL_AVERAGES) != 0},
		{epd_coll_reduction_of(ours), epd_coll_reduction_of(theirs)},
		{(ours.flags & EPD_COLL_BY_NODE) != 0, (theirs.flags & EPD_COLL_BY_NODE) != 0},
		{ours.blocks, theirs.blocks},
		{sent, taken},
		{expected, offered}};
	uint32_t param = 0;

	if (sent == EPD_COLL_NOWHERE || expected == EPD_COLL_NOWHERE)
		return EPD_ERR_RANGE; /* recorded already */
	while (param < EPD_COLL_PARAM_RECEIVED && pairs[param][0] == pairs[param][1])
		param++;
	if (param < EPD_COLL_PARAM_SENT)
		epd_word_store(&state->ended_call, number, EPD_SCOPE_DEVICE);
	return epd_coll_fault(state, EPD_ERR_MISMATCH, EPD_FAULT_COLL_TERM, peer, param,
			      pairs[param][0], pairs[param][1]);
}

EPD_DEVICE bool epd_coll_params_agree(struct epd_coll_params one, struct epd_coll_params other)
{
	uint64_t words[2][2];

	static_assert(sizeof(one) == sizeof(words[0]), "parameters are two words, with no gaps");
	__builtin_memcpy(words[0], &one, sizeof(one));
	__builtin_memcpy(words[1], &other, sizeof(other));
	return words[0][0] == words[1][0] && words[0][1] == words[1][1];
}

EPD_DEVICE bool epd_coll_headers_agree(const struct epd_coll_header *ours,
				       const struct epd_coll_header *theirs)
{
	return epd_coll_params_agree(ours->params, theirs->params) &&
	       ours->out.bytes == theirs->in.bytes && ours->in.bytes == theirs->out.bytes &&
	       ours->out.bytes != EPD_COLL_NOWHERE && ours->in.bytes != EPD_COLL_NOWHERE;
}

/* Returns whether the writer of a header lets its peer write the message in place. */
EPD_DEVICE bool epd_coll_takes_in_place(const struct epd_coll_header *header)
{
	return header->in.offset != EPD_COLL_NOWHERE && !header->offers_result;
}

EPD_DEVICE enum epd_coll_protocol epd_coll_protocol_of(const struct epd_coll_view *view,
						       const struct epd_coll_header *sender,
						       const struct epd_coll_header *receiver)
{
	bool from_heap = sender->out.offset != EPD_COLL_NOWHERE;

	if (sender->out.bytes <= EPD_COLL_INLINE_BYTES(view))
		return EPD_COLL_INLINE;
	if (epd_coll_takes_in_place(receiver) && (sender->maps || from_heap))
		return EPD_COLL_PUSHED;
	/* Only a rank that accepts no writes itself checks what it has read. */
	return from_heap && receiver->maps && sender->accepts_writes >= receiver->accepts_writes
		       ? EPD_COLL_PULLED
		       : EPD_COLL_STAGED;
}

/* Cuts the flow to this channel's part. `theirs` is where the whole message is, or NULL. */
EPD_DEVICE void epd_coll_flow_narrow(const struct epd_coll_channel *channel,
				     struct epd_coll_flow *flow, enum epd_coll_protocol protocol,
				     char *theirs)
{
	struct epd_coll_span part = {0, channel->index ? 0 : flow->bytes};

	if (protocol != EPD_COLL_INLINE)
		part = epd_coll_part(flow->bytes, channel->index, channel->exchange->params.blocks);
	flow->own += part.first;
	flow->theirs = theirs ? theirs + part.first : NULL;
	flow->bytes = part.bytes;
	flow->protocol = part.bytes ? protocol : EPD_COLL_NO_PROTOCOL;
}

EPD_DEVICE void epd_coll_choose_protocols(const struct epd_coll_channel *channel, uint32_t peer,
					  const struct epd_coll_header *ours,
					  const struct epd_coll_header *theirs)
{
	const struct epd_coll_view *view = channel->view;
	struct epd_coll_conn conn = channel->conns[peer];
	enum epd_coll_protocol out = epd_coll_protocol_of(view, ours, theirs);
	enum epd_coll_protocol in = epd_coll_protocol_of(view, theirs, ours);
	char *heap = conn.heap ? conn.heap : view->heap, *from = NULL;

	if (peer == view->rank) {
		out = EPD_COLL_NO_PROTOCOL;
		in = in == EPD_COLL_INLINE ? in : EPD_COLL_PULLED;
		from = conn.out.own;
	} else if (in == EPD_COLL_INLINE) {
		from = (char *)(epd_coll_header_at(channel, false, peer) + 1);
	} else if (in == EPD_COLL_PULLED) {
		from = heap + theirs->out.offset;
	}
	epd_coll_flow_narrow(channel, &conn.in, in, from);
	epd_coll_flow_narrow(channel, &conn.out, out,
			     epd_coll_takes_in_place(theirs) ? heap + theirs->in.offset : NULL);
	channel->conns[peer] = conn;
}

EPD_DEVICE uint64_t *epd_coll_steps_taken(const struct epd_coll_channel *channel, uint32_t peer)
{
	return epd_global(channel->view->steps_taken) +
	       (size_t)channel->index * channel->view->world + peer;
}

/* By one thread: waits for a peer's header, checks it, and chooses the protocols. */
EPD_DEVICE void epd_coll_header_read(const struct epd_coll_channel *channel, uint32_t peer)
{
	const struct epd_coll_view *view = channel->view;
	const struct epd_coll_header *incoming = epd_coll_header_at(channel, false, peer);
	struct epd_coll_conn *conn = &channel->conns[peer];
	struct epd_coll_header ours = {0, 0, 0, 0, 0, 0, {0, 0, 0, 0, 0, 0}, {0, 0}, {0, 0}},
			       theirs;

	epd_coll_header_fill(channel, peer, &ours);
	if (peer != view->rank && !conn->status)
		epd_coll_wait(view, conn, peer, &incoming->number, channel->number, channel->number,
			      ours.params.op);
	if (conn->status)
		return;
	theirs = ours;
	if (peer != view->rank)
		theirs = *incoming;
	/* Loaded beside the header, since after an acquire each load goes to the L2 cache. */
	conn->steps = *epd_coll_steps_taken(channel, peer);
	if (!epd_coll_headers_agree(&ours, &theirs))
		epd_coll_conn_cancel(conn, epd_coll_differ(view->state, channel->number, peer,
							   ours.params, theirs.params,
							   ours.out.bytes, theirs.in.bytes,
							   ours.in.bytes, theirs.out.bytes));
	else if (ours.status | theirs.status)
		epd_coll_conn_cancel(
			conn, epd_coll_fault(view->state, ours.status ? ours.status : theirs.status,
					     EPD_FAULT_COLL_LOST,
					     ours.status ? ours.failed_rank : theirs.failed_rank,
					     ours.params.op, ours.status != 0, 0));
	else
		epd_coll_choose_protocols(channel, peer, &ours, &theirs);
}

/* Returns the block's channel, from the ticket in shared memory. */
EPD_DEVICE struct epd_coll_channel epd_coll_channel_of(const struct epd_coll_view *view,
						       const struct epd_coll_exchange *exchange)
{
	struct epd_coll_shared *shared = epd_coll_shared_get();
	uint64_t ticket = shared->ticket;
	uint32_t index = (uint32_t)(ticket % (1 << EPD_COLL_TICKET_BITS));
	struct epd_coll_channel channel = {view, exchange,
					   view->world <= EPD_COLL_SHARED_CONNS
						   ? shared->conns
						   : view->global_conns +
							     (size_t)index * view->world,
					   ticket >> EPD_COLL_TICKET_BITS, index};

	return channel;
}

/* Runs the handshake, and syncs the block. `has_written` if the fast path has sent the headers. */
EPD_DEVICE struct epd_coll_channel epd_coll_begin(const struct epd_coll_view *view,
						  const struct epd_coll_exchange *exchange,
						  bool has_written)
{
	struct epd_coll_shared *shared = epd_coll_shared_get();
	struct epd_coll_channel channel = {view, exchange, shared->conns, 0, 0};

	/* The last thread, so that its load overlaps those of the first threads. */
	if (epd_thread() == epd_block_threads() - 1)
		shared->ticket = epd_coll_take_ticket(view->state, exchange->params.blocks);
	if (view->world > EPD_COLL_SHARED_CONNS) {
		epd_block_sync();
		channel = epd_coll_channel_of(view, exchange);
	}
	EPD_COLL_FOR_PEERS (peer, view)
		epd_coll_conn_open(&channel, peer);
	epd_block_sync();
	channel = epd_coll_channel_of(view, exchange);
	if (channel.index == 0 && !has_written)
		epd_coll_write_headers(&channel);
	EPD_COLL_FOR_PEERS (peer, view)
		epd_coll_header_read(&channel, peer);
	epd_block_sync();
	return channel;
}

#endif
