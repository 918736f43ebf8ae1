/*
 * The fast path for an inline exchange among ranks on `store`, where every instruction and every
 * load shows in the latency. A wave takes a peer, and writes the same header as handshake.h does.
 * If a peer is late, lost, reports a loss or has other parameters, the general path takes over.
 */
#ifndef EPD_COLL_FAST_PATH_H
#define EPD_COLL_FAST_PATH_H

#include <epd/coll/handshake.h>

#include "kernels/coll/reduce.h"

enum coll_fast_result {
	COLL_FAST_UNSENT, /* the general path must send the headers */
	COLL_FAST_SENT,
	COLL_FAST_DONE,
};

/* A thread of a sum keeps loads from this many ranks in flight. */
constexpr uint32_t COLL_FAST_SUM_RANKS = 4;

/* The start of a message, loaded at the same time as the words that say where it goes. */
struct coll_preload {
	struct epd_wide wides[EPD_COLL_PRELOAD_WIDES];
};

EPD_DEVICE struct coll_preload coll_preload_begin(const struct epd_coll_fast_args *fast,
						  const char *from)
{
	struct coll_preload preload = {};

	EPD_UNROLL
	for (uint32_t i = 0, at = epd_lane(); i < EPD_COLL_PRELOAD_WIDES; i++, at += EPD_WAVE_SIZE)
		preload.wides[i] = epd_bulk_load((const struct epd_wide *)from, (int32_t)at,
						 (int32_t)fast->preload_wides);
	return preload;
}

/* Stores the preloaded start, and copies the rest. */
EPD_DEVICE void coll_preload_finish(const struct epd_coll_fast_args *fast,
				    struct coll_preload preload, char *to, const char *from)
{
	uint32_t done = fast->preload_wides * (uint32_t)sizeof(struct epd_wide);

	EPD_UNROLL
	for (struct epd_wide wide : preload.wides)
		epd_bulk_await(wide);
	EPD_UNROLL
	for (uint32_t i = 0, at = epd_lane(); i < EPD_COLL_PRELOAD_WIDES; i++, at += EPD_WAVE_SIZE)
		epd_bulk_store((struct epd_wide *)to, (int32_t)at, (int32_t)fast->preload_wides,
			       preload.wides[i]);
	if (done < fast->bytes)
		epd_coll_copy(EPD_WAVE, to + done, from + done, fast->bytes - done);
}

EPD_DEVICE uint64_t coll_fast_number(uint64_t ticket)
{
	return (ticket >> EPD_COLL_TICKET_BITS) + 1;
}

/* The heap offset of the header from `writer`. */
EPD_DEVICE uint64_t coll_fast_header(const struct epd_coll_fast_args *fast, uint64_t ticket,
				     uint32_t writer)
{
	return fast->headers +
	       (uint64_t)((uint32_t)coll_fast_number(ticket) % 2 * fast->world + writer) *
		       fast->header_stride;
}

template <bool SUMS>
EPD_DEVICE void coll_fast_copy_inline(const struct epd_coll_fast_args *fast, uint64_t ticket,
				      uint32_t peer)
{
	const char *from = fast->send + (size_t)peer * fast->send_stride;
	struct epd_coll_peer known = epd_global(fast->peers)[peer];
	struct coll_preload preload = coll_preload_begin(fast, from);
	char *to = peer == fast->rank ? fast->recv + (size_t)peer * fast->bytes
				      : known.heap + coll_fast_header(fast, ticket, fast->rank) +
						sizeof(struct epd_coll_header);

	if (!known.lost && !(SUMS && peer == fast->rank))
		coll_preload_finish(fast, preload, to, from);
}

/* By one thread. The lanes of a wave share one fence, which takes most of the time. */
EPD_DEVICE void coll_fast_send_header(const struct epd_coll_fast_args *fast, uint64_t ticket,
				      char *heap)
{
	struct epd_coll_header *header =
		(struct epd_coll_header *)(epd_global(heap) +
					   coll_fast_header(fast, ticket, fast->rank));

	header->maps = 1;
	header->params = fast->params;
	header->out = header->in = {fast->bytes, EPD_COLL_NOWHERE};
	epd_peer_store_signal(&header->number, coll_fast_number(ticket));
}

EPD_DEVICE const struct epd_coll_header *coll_fast_incoming(const struct epd_coll_fast_args *fast,
							    uint64_t ticket, uint32_t peer)
{
	return (const struct epd_coll_header *)(epd_global(fast->heap) +
						coll_fast_header(fast, ticket, peer));
}

/* What the fast path checks of a header. It is loaded beside the message, and checked later. */
struct coll_fast_terms {
	struct epd_coll_params params;
	int16_t status;
};

/* Only the general path writes a status, and a rank that has one never leaves that path. */
EPD_DEVICE bool coll_fast_agrees(const struct epd_coll_fast_args *fast,
				 struct coll_fast_terms terms)
{
	return !terms.status && epd_coll_params_agree(fast->params, terms.params);
}

/* Waits for a header. Unless the message is to be summed, it checks that and copies this out. */
template <bool SUMS>
EPD_DEVICE bool coll_fast_receive(const struct epd_coll_fast_args *fast, uint64_t ticket,
				  uint32_t peer)
{
	const struct epd_coll_header *header = coll_fast_incoming(fast, ticket, peer);

	if (!epd_coll_spin_on(&header->number, coll_fast_number(ticket)))
		return false;
	if (SUMS)
		return true;
	struct coll_fast_terms terms = {header->params, header->status};
	struct coll_preload preload = coll_preload_begin(fast, (const char *)(header + 1));

	if (!coll_fast_agrees(fast, terms))
		return false;
	coll_preload_finish(fast, preload, fast->recv + (size_t)peer * fast->bytes,
			    (const char *)(header + 1));
	return true;
}

/*
 * Sends all messages and headers. If any peer is lost it sends no header and returns false, since
 * only the general path's header tells the other peers of the loss.
 */
template <bool SUMS>
EPD_DEVICE bool coll_fast_send(const struct epd_coll_fast_args *fast, uint64_t ticket)
{
	const struct epd_coll_peer *peers = epd_global(fast->peers);
	struct epd_coll_peer first = peers[epd_thread() < fast->world ? epd_thread() : 0];
	bool has_lost = false;

	EPD_COLL_FOR_PEERS_BY_WAVE (peer, fast)
		coll_fast_copy_inline<SUMS>(fast, ticket, peer);
	EPD_COLL_FOR_PEERS (peer, fast)
		has_lost |= (peer == epd_thread() ? first.lost : peers[peer].lost) != 0;
	if (epd_block_any(has_lost))
		return false;
	EPD_COLL_FOR_PEERS (peer, fast)
		if (peer != fast->rank)
			coll_fast_send_header(fast, ticket,
					      peer == epd_thread() ? first.heap : peers[peer].heap);
	epd_group_sync(EPD_WAVE);
	return true;
}

/* Updates the traffic counters, in the wave that has no peer to wait for. */
EPD_DEVICE void coll_fast_count(const struct epd_coll_fast_args *fast)
{
	EPD_ROLLED
	for (uint32_t peer = epd_lane(); peer < fast->world; peer += EPD_WAVE_SIZE)
		if (peer != fast->rank)
			epd_count_transfers(&fast->state->view, 1, fast->bytes, (int)peer);
}

/* Returns where a rank's share of a sum lies: behind its header, or for our own in `send`. */
EPD_DEVICE const struct epd_wide *coll_fast_addend(const struct epd_coll_fast_args *fast,
						   uint64_t ticket, uint32_t rank)
{
	return (const struct epd_wide *)(rank == fast->rank
						 ? fast->send + (size_t)rank * fast->send_stride
						 : fast->heap +
							   coll_fast_header(fast, ticket, rank) +
							   sizeof(struct epd_coll_header));
}

/* Sums wide `at` of the messages where they lie, in the order and with the rounding of reduce.h. */
EPD_DEVICE struct epd_wide coll_fast_sum_at(const struct epd_coll_fast_args *fast, uint64_t ticket,
					    uint32_t at)
{
	uint32_t type = fast->params.type;
	struct coll_pair pairs[COLL_WIDE_WORDS];

	EPD_UNROLL
	for (struct coll_pair &pair : pairs)
		pair = {COLL_NO_SUM, COLL_NO_SUM};
	EPD_ROLLED
	for (uint32_t first = 0; first < fast->world; first += COLL_FAST_SUM_RANKS) {
		struct epd_wide held[COLL_FAST_SUM_RANKS];

		EPD_UNROLL
		for (uint32_t i = 0; i < COLL_FAST_SUM_RANKS; i++)
			held[i] = epd_bulk_load(
				coll_fast_addend(fast, ticket, first + i), (int32_t)at,
				first + i < fast->world ? (int32_t)(fast->bytes / COLL_WIDE) : 0);
		EPD_UNROLL
		for (uint32_t i = 0; i < COLL_FAST_SUM_RANKS; i++)
			if (first + i < fast->world)
				coll_add_wide(pairs, held[i], type);
	}
	return coll_finish_wide(pairs, coll_sum_factor(fast->params, fast->world), type);
}

/* Returns false, and has stored nothing, if a header differs. The last waves check those. */
EPD_DEVICE bool coll_fast_sum(const struct epd_coll_fast_args *fast, uint64_t ticket)
{
	uint32_t wides = fast->bytes / COLL_WIDE, at = epd_thread();
	bool differs = false;

	EPD_ROLLED
	for (uint32_t peer = epd_block_threads() - 1 - at; peer < fast->world;
	     peer += epd_block_threads()) {
		const struct epd_coll_header *header = coll_fast_incoming(fast, ticket, peer);

		differs |= peer != fast->rank &&
			   !coll_fast_agrees(fast, {header->params, header->status});
	}
	EPD_ROLLED
	do {
		struct epd_wide sum = at < wides ? coll_fast_sum_at(fast, ticket, at) : epd_wide{};

		if (at == epd_thread() && epd_block_any(differs))
			return false;
		epd_bulk_store((struct epd_wide *)fast->recv, (int32_t)at, (int32_t)wides, sum);
		at += epd_block_threads();
	} while (at < wides);
	return true;
}

/* With SUMS the messages are whole wides, and only their sum goes to `recv`. */
template <bool SUMS>
EPD_DEVICE enum coll_fast_result coll_fast_exchange(const struct epd_coll_fast_args *fast)
{
	uint64_t ticket = epd_word_load(&fast->state->tickets, EPD_SCOPE_DEVICE);
	bool is_stuck = false;

	if (!coll_fast_send<SUMS>(fast, ticket))
		return COLL_FAST_UNSENT;
	EPD_COLL_FOR_PEERS_BY_WAVE (peer, fast) {
		if (peer == fast->rank)
			coll_fast_count(fast);
		else
			is_stuck = is_stuck || !coll_fast_receive<SUMS>(fast, ticket, peer);
	}
	if (epd_block_any(is_stuck) || (SUMS && !coll_fast_sum(fast, ticket)))
		return COLL_FAST_SENT;
	if (epd_thread() == 0)
		epd_word_store(&fast->state->tickets, ticket + (1 << EPD_COLL_TICKET_BITS),
			       EPD_SCOPE_DEVICE);
	return COLL_FAST_DONE;
}

#endif
