#include "daemon/job/exchange.h"

#include <string.h>

#include "daemon/job/control_qps.h"
#include "proto/util/deadline.h"
#include "proto/util/failure.h"

/*
 * The loop copies an inbox or a stream whenever it grows, so the quota alone would let one tenant
 * stall it for seconds. A rank receives about as much as it sends in one request.
 */
enum {
	MIB_SHIFT = 20,
	INBOX_MAX_BYTES = REQUEST_MAX_BYTES,
	OUTGOING_MAX_BYTES = 64 << MIB_SHIFT,
};

/* On a stream, this precedes each item. The other node may write anything, so it is checked. */
struct item_header {
	uint64_t exchange;
	uint32_t source;
	uint32_t bytes;
};

static uint32_t rank_in(const uint8_t *item)
{
	uint32_t rank;

	memcpy(&rank, item, sizeof(rank));
	return rank;
}

static void inbox_reset(struct inbox *inbox, uint64_t exchange)
{
	byte_queue_clear(&inbox->items);
	*inbox = (struct inbox){exchange};
}

/* Takes over the older inbox for a new exchange. Returns NULL for one that is older than both. */
static struct inbox *inbox_for(struct rank_base *rank, uint64_t exchange)
{
	struct inbox *older = &rank->inboxes[rank->inboxes[1].exchange < rank->inboxes[0].exchange];

	for (int i = 0; i < RANK_INBOXES; i++)
		if (rank->inboxes[i].exchange == exchange)
			return &rank->inboxes[i];
	if (exchange < older->exchange)
		return NULL;
	inbox_reset(older, exchange);
	return older;
}

/* An item for a rank that has gone is dropped, since the ranks' next step fails anyway. */
static void deliver(const struct job *job, struct item_header header, const uint8_t *item)
{
	struct rank_base *target = rank_in(item) < job->world ? job->ranks[rank_in(item)] : NULL;
	struct inbox *inbox = target ? inbox_for(target, header.exchange) : NULL;
	uint8_t *copy;

	if (!inbox || inbox->status)
		return;
	inbox->status =
		inbox->items.size + header.bytes > INBOX_MAX_BYTES
			? EPD_ERR_RANGE
			: byte_queue_grow(&inbox->items, target->tenant, header.bytes, &copy);
	if (inbox->status)
		return;
	memcpy(copy, item, header.bytes);
	memcpy(copy, &header.source, sizeof(header.source));
}

static int send_item(const struct rank_base *rank, struct item_header header, const uint8_t *item)
{
	struct control_qps *qps = rank->job->control_qps;
	uint32_t target = rank_in(item);
	struct remote_node *remote;
	uint8_t *copy;

	if (target >= rank->job->world)
		return fail(EPD_ERR_INVALID, "there is no rank %u in a job of %u", target,
			    rank->job->world);
	if (!qps || qps->mailbox.nodes[target] == qps->mailbox.own_node) {
		deliver(rank->job, header, item);
		return 0;
	}
	remote = &qps->to[qps->mailbox.nodes[target]];
	if (!remote->is_connected)
		return fail(EPD_ERR_INVALID, "the control QP to rank %u's node is not connected",
			    target);
	if (remote->stream.outgoing.size + sizeof(header) + header.bytes > OUTGOING_MAX_BYTES)
		return fail(EPD_ERR_LIMIT,
			    "at most %d MiB of addresses can wait for rank %u's node; use fewer "
			    "contexts or peers",
			    OUTGOING_MAX_BYTES >> MIB_SHIFT, target);
	TRY(byte_queue_grow(&remote->stream.outgoing, rank->tenant, sizeof(header) + header.bytes,
			    &copy));
	memcpy(copy, &header, sizeof(header));
	memcpy(copy + sizeof(header), item, header.bytes);
	return 0;
}

int exchange_send(struct rank_base *rank, const Wire__SendItems *request)
{
	struct item_header header = {request->exchange, rank->number, request->item_bytes};
	struct job *job = rank->job;

	if (header.bytes < sizeof(uint32_t) || header.bytes > EXCHANGE_ITEM_MAX_BYTES ||
	    request->items.len % header.bytes)
		return fail(EPD_ERR_INVALID,
			    "items have %zu to %d bytes each, not %u of %zu in all",
			    sizeof(uint32_t), EXCHANGE_ITEM_MAX_BYTES, header.bytes,
			    request->items.len);
	for (size_t at = 0; at < request->items.len; at += header.bytes)
		TRY(send_item(rank, header, request->items.data + at));
	if (!job->control_qps) {
		client_reply_status(rank->client, 0);
		return 0;
	}
	rank->send_deadline = deadline_now() + request->timeout_ms * NS_PER_MS;
	exchange_poll(job);
	return 0;
}

int exchange_receive(struct rank_base *rank, uint64_t exchange)
{
	struct inbox *inbox = inbox_for(rank, exchange);
	Wire__Items reply = WIRE__ITEMS__INIT;
	int status;

	if (!inbox)
		return fail(EPD_ERR_INVALID, "exchange %ju is over", (uintmax_t)exchange);
	status = inbox->status;
	reply.items = (ProtobufCBinaryData){inbox->items.size, inbox->items.data};
	if (!status)
		client_reply(rank->client, &PACKET_OF(ITEMS, items, &reply), NULL, 0);
	inbox_reset(inbox, exchange);
	if (status == EPD_ERR_RANGE)
		return fail(EPD_ERR_LIMIT, "a rank can receive at most %d MiB in one exchange",
			    INBOX_MAX_BYTES >> MIB_SHIFT);
	if (status == EPD_ERR_LIMIT)
		return fail(status,
			    "quota exceeded: the addresses of this rank's peers do not fit; "
			    "free some memory, or raise epd's --max-pinned");
	return status ? fail_no_memory() : 0;
}

/* Delivers the whole items that a node has sent. An invalid header drops all that has come. */
static void deliver_from(const struct control_qps *qps, uint32_t node, struct byte_queue *incoming)
{
	struct item_header header;

	while (incoming->size >= sizeof(header)) {
		memcpy(&header, incoming->data, sizeof(header));
		if (header.source >= qps->mailbox.world ||
		    qps->mailbox.nodes[header.source] != node || header.bytes < sizeof(uint32_t) ||
		    header.bytes > EXCHANGE_ITEM_MAX_BYTES) {
			byte_queue_clear(incoming);
			return;
		}
		if (incoming->size < sizeof(header) + header.bytes)
			return;
		deliver(qps->job, header, incoming->data + sizeof(header));
		byte_queue_drop(incoming, sizeof(header) + header.bytes);
	}
}

static bool is_lost(const struct remote_node *remote)
{
	return remote->is_silent || remote->qp.has_failed;
}

/* Ranks can do without a QP that an outage has failed. One that never worked shows a dead route. */
static bool has_failed_in_outage(const struct remote_node *remote)
{
	return remote->qp.has_failed && remote->qp.has_worked;
}

static int fail_for_node(const struct remote_node *behind)
{
	if (has_failed_in_outage(behind))
		return fail(EPD_ERR_COMPLETION, "the control QP to the node of rank %u has failed",
			    behind->qp.base.peer);
	return fail(is_lost(behind) ? EPD_ERR_DAEMON_LOST : EPD_ERR_TIMEOUT,
		    "the node of rank %u does not take the addresses of this rank's queues; see if "
		    "its daemon runs, %s",
		    behind->qp.base.peer,
		    is_lost(behind) ? "and its link is up"
				    : "its link is up, and its --max-pinned is not reached");
}

/* `behind` is a node that has yet to take items, or NULL. */
static void answer_senders(struct job *job, const struct remote_node *behind)
{
	struct rank_base *member;

	LIST_FOREACH (member, &job->members, list_entry) {
		if (!member->send_deadline ||
		    (behind && !is_lost(behind) && deadline_now() < member->send_deadline))
			continue;
		member->send_deadline = 0;
		client_reply_status(member->client, behind ? fail_for_node(behind) : 0);
	}
}

void exchange_poll(struct job *job)
{
	struct control_qps *qps = job->control_qps;
	const struct remote_node *behind = NULL;

	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++) {
		struct remote_node *remote = &qps->to[node];

		if (!remote->is_connected)
			continue;
		/* A node whose ranks have all ended takes nothing more. */
		if (mailbox_is_spent(&qps->mailbox, node)) {
			stream_clear(&remote->stream);
			continue;
		}
		if (stream_poll(qps, node))
			deliver_from(qps, node, &remote->stream.incoming);
		if (remote->stream.outgoing.size && (!behind || is_lost(remote)))
			behind = remote;
		/* After an outage the ranks gather these items instead, as they are told below. */
		if (has_failed_in_outage(remote))
			byte_queue_clear(&remote->stream.outgoing);
	}
	answer_senders(job, behind);
}

void exchange_forget(struct rank_base *rank)
{
	for (int i = 0; i < RANK_INBOXES; i++)
		inbox_reset(&rank->inboxes[i], 0);
}
