/*
 * All-to-all from inside a kernel. One whole block of each rank makes the call, with the same
 * arguments in every thread, and all get the same status. It is one of the communicator's calls, so
 * it must be ordered with the others, and a peer may answer it from the host with `blocks` = 1.
 * A failure is that status and a fault: it stops no stream, and fills no output.
 * `send` and `recv` lie apart, and in global memory: not in a block's or a thread's own.
 */
#ifndef EPD_COLL_DEVICE_H
#define EPD_COLL_DEVICE_H

#include <epd/coll/end.h>
#include <epd/coll/move.h>

/* `valid` is false for bad arguments. The handshake then still runs, to release the other ranks. */
EPD_DEVICE_COLD int epd_coll_by_block(struct epd_coll_view view, struct epd_coll_exchange exchange,
				      bool valid)
{
	const struct epd_coll_exchange refused = {{0, 0, EPD_COLL_REFUSED, 0, 0, 1},
						  {NULL, 0, 0, 0, NULL, NULL, 0, 0},
						  {NULL, 0, 0, 0, NULL, NULL, 0, 0},
						  0,
						  0,
						  NULL};
	struct epd_coll_channel channel;
	int status;

	if (!valid && epd_thread() == 0)
		epd_coll_fault(view.state, EPD_ERR_INVALID, EPD_FAULT_COLL_ARGUMENTS, view.rank, 0,
			       0, 0);
	if (!valid)
		exchange = refused;
	epd_block_sync();
	channel = epd_coll_begin(&view, &exchange, false);
	epd_coll_move(&channel);
	status = epd_coll_end(&channel);
	return epd_group_status(EPD_BLOCK, valid ? status : EPD_ERR_INVALID);
}

EPD_DEVICE bool epd_coll_are_apart(const void *send, uint64_t send_bytes, const void *recv,
				   uint64_t recv_bytes)
{
	return !send_bytes || !recv_bytes ||
	       ((uintptr_t)recv - (uintptr_t)send >= send_bytes &&
		(uintptr_t)send - (uintptr_t)recv >= recv_bytes);
}

/* send [R, count] to recv [R, count]. */
EPD_DEVICE int epd_block_alltoall(const struct epd_coll_view *view, void *recv, const void *send,
				  uint64_t count, enum epd_type type)
{
	uint64_t bytes = count * EPD_TYPE_BYTES(type), total = bytes * view->world;
	struct epd_coll_exchange exchange = {{count, 0, EPD_COLL_ALLTOALL, (uint8_t)type, 0, 1},
					     {(char *)send, total, bytes, bytes, NULL, NULL, 0, 0},
					     {(char *)recv, total, bytes, bytes, NULL, NULL, 0, 0},
					     0,
					     0,
					     NULL};
	bool apart = epd_coll_are_apart(send, total, recv, total);

	return epd_coll_by_block(*view, exchange,
				 (uint32_t)type <= EPD_LAST_TYPE && apart &&
					 (!count || (send && recv)) &&
					 count <= EPD_COLL_MAX_BYTES / view->world);
}

EPD_DEVICE bool epd_coll_split_is_valid(const struct epd_coll_split *split, uint64_t row_count)
{
	return split->counts && (split->data || !split->rows) &&
	       split->rows <= EPD_COLL_MAX_BYTES / row_count;
}

/* All-to-all with a count for each peer, in rows of `row_count` elements. 0 stands for 1. */
EPD_DEVICE int epd_block_alltoallv(const struct epd_coll_view *view, struct epd_coll_split recv,
				   struct epd_coll_split send, uint64_t row_count,
				   enum epd_type type)
{
	uint64_t count = row_count ? row_count : 1, row = count * EPD_TYPE_BYTES(type);
	struct epd_coll_exchange exchange = {
		{count, 0, EPD_COLL_ALLTOALLV, (uint8_t)type, 0, 1},
		{(char *)send.data, send.rows * row, row, 0, send.counts, send.offsets, 0, 0},
		{(char *)recv.data, recv.rows * row, row, 0, recv.counts, recv.offsets, 0, 0},
		0,
		0,
		NULL};

	return epd_coll_by_block(
		*view, exchange,
		(uint32_t)type <= EPD_LAST_TYPE && count <= EPD_COLL_MAX_BYTES &&
			epd_coll_split_is_valid(&send, count) &&
			epd_coll_split_is_valid(&recv, count) &&
			epd_coll_are_apart(send.data, send.rows * row, recv.data, recv.rows * row));
}

#endif
