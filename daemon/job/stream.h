/*
 * A stream of bytes in each direction of a control QP, one chunk at a time. Each node has a
 * struct stream_area (mailbox.h) for each other:
 *
 *   sender                                            receiver
 *   copies a chunk to `outgoing`, and writes it ----> `incoming`
 *   once that has completed, writes its total ------> `sent` has risen: copies the chunk
 *   `taken` has caught up: the next chunk <---------- writes its total
 *
 * A total is written only after its chunk's completion, so the writes may land in any order.
 */
#ifndef EPD_DAEMON_JOB_STREAM_H
#define EPD_DAEMON_JOB_STREAM_H

#include "daemon/client/byte_queue.h"

struct control_qps;

/* Starts zeroed. The totals count bytes since then. */
struct stream {
	struct byte_queue outgoing; /* until the other node has taken them */
	size_t chunk_bytes;	    /* of the chunk that is on its way, or 0 */
	uint64_t chunk_number;	    /* of its write, among those of the QP */
	uint64_t sent;
	uint64_t sent_told;

	struct byte_queue incoming;
	uint64_t taken;
	uint64_t taken_told;
	uint64_t next_try; /* to take a chunk that did not fit */
};

/* Advances both directions as far as they go now. Returns whether `incoming` has grown. */
bool stream_poll(struct control_qps *qps, uint32_t node);
/* Frees what the stream holds, for a node that will not use it again. */
void stream_clear(struct stream *stream);

#endif
