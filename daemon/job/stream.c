#include "daemon/job/stream.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/job/control_qps.h"
#include "proto/util/deadline.h"

/* Each refusal is an event, so a try in every poll would push the tenant's other events out. */
#define RETRY_NS NS_PER_S

/* The offset of a field that this node writes in the other nodes' mailboxes. */
#define OUR_FIELD(qps, field)                                                                      \
	(mailbox_stream_offset(&(qps)->mailbox, (qps)->mailbox.own_node) +                         \
	 offsetof(struct stream_area, field))

static void tell(struct remote_node *remote, uint64_t offset, uint64_t total, uint64_t *told)
{
	if (*told != total && control_qp_write(&remote->qp, offset, remote->rkey, total))
		*told = total;
}

static void start_chunk(struct control_qps *qps, uint32_t node)
{
	struct remote_node *remote = &qps->to[node];
	struct stream *stream = &remote->stream;
	size_t bytes = MIN(stream->outgoing.size, STREAM_CHUNK_BYTES);
	struct ibv_sge source = {mailbox_stream_offset(&qps->mailbox, node) +
					 offsetof(struct stream_area, outgoing),
				 (uint32_t)bytes, qps->mrs[remote->nic].lkey};

	memcpy(mailbox_stream_area(&qps->mailbox, node)->outgoing, stream->outgoing.data, bytes);
	if (!control_qp_write_from(&remote->qp, OUR_FIELD(qps, incoming), remote->rkey, source))
		return;
	stream->chunk_bytes = bytes;
	stream->chunk_number = remote->qp.completed + remote->qp.in_flight;
	stream->sent += bytes;
}

static void send_some(struct control_qps *qps, uint32_t node)
{
	struct remote_node *remote = &qps->to[node];
	struct stream *stream = &remote->stream;

	/* `outgoing` may have been cleared, and then no longer holds the chunk. */
	if (remote->qp.has_failed)
		return;
	if (stream->chunk_bytes &&
	    shared_load(&mailbox_stream_area(&qps->mailbox, node)->taken) == stream->sent) {
		byte_queue_drop(&stream->outgoing, stream->chunk_bytes);
		stream->chunk_bytes = 0;
	}
	if (!stream->chunk_bytes && stream->outgoing.size)
		start_chunk(qps, node);
	if (remote->qp.completed >= stream->chunk_number)
		tell(remote, OUR_FIELD(qps, sent), stream->sent, &stream->sent_told);
}

/* A chunk that is over the tenant's quota stays where it is, and its sender waits. */
static bool take_chunk(struct control_qps *qps, uint32_t node)
{
	const struct stream_area *area = mailbox_stream_area(&qps->mailbox, node);
	struct stream *stream = &qps->to[node].stream;
	uint64_t bytes = shared_load(&area->sent) - stream->taken;
	uint8_t *copy;

	if (!bytes || bytes > STREAM_CHUNK_BYTES || deadline_now() < stream->next_try)
		return false;
	if (byte_queue_grow(&stream->incoming, qps->charge.tenant, bytes, &copy)) {
		stream->next_try = deadline_now() + RETRY_NS;
		return false;
	}
	memcpy(copy, area->incoming, bytes);
	stream->taken += bytes;
	return true;
}

bool stream_poll(struct control_qps *qps, uint32_t node)
{
	struct remote_node *remote = &qps->to[node];
	bool has_grown = take_chunk(qps, node);

	control_qp_reap(&remote->qp);
	tell(remote, OUR_FIELD(qps, taken), remote->stream.taken, &remote->stream.taken_told);
	send_some(qps, node);
	return has_grown;
}

void stream_clear(struct stream *stream)
{
	byte_queue_clear(&stream->outgoing);
	byte_queue_clear(&stream->incoming);
	stream->chunk_bytes = 0;
}
