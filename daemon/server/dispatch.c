#include "daemon/server/dispatch.h"

#include <sys/param.h>

#include "daemon/job/exchange.h"
#include "daemon/job/heartbeat.h"
#include "daemon/job/rendezvous.h"
#include "daemon/server/arrivals.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handover.h"
#include "daemon/server/listing.h"
#include "daemon/server/predecessors.h"
#include "proto/util/failure.h"

/*
 * A handler returns this if it has replied, or will later. Any other result is sent as the reply.
 */
#define REPLY_HANDLED EPD_PENDING

/* For the handlers that reply on success, and leave only a failure to be sent. */
static int replied_unless(int failure)
{
	return failure ? failure : REPLY_HANDLED;
}

static int serve_hello(struct client *client, const Wire__Hello *hello)
{
	Wire__Welcome welcome = WIRE__WELCOME__INIT;
	const struct daemon *daemon = client->daemon;
	struct port_address ports[EPD_MAX_NICS];
	Wire__Sibling *predecessors[MAX_DAEMONS];

	welcome.protocol_version = PROTOCOL_VERSION;
	welcome.layout_version = EPD_LAYOUT_VERSION;
	TRY(versions_check(hello, &welcome));
	if (hello->predecessor)
		return client->greeted
			       ? fail(EPD_ERR_INVALID, "this connection has a daemon already")
			       : replied_unless(predecessors_forward(client, hello->predecessor));
	client->greeted = true;
	welcome.predecessors = predecessors;
	welcome.n_predecessors = predecessors_list(daemon, predecessors, NULL);
	for (uint32_t n = 0; n < daemon->n_nics; n++)
		ports[n] = daemon->nics[n]->port.state.address;
	welcome.node = daemon->node;
	welcome.queue_path = daemon->backend->path;
	welcome.ports = (ProtobufCBinaryData){daemon->n_nics * sizeof(ports[0]), (uint8_t *)ports};
	welcome.routed = daemon->options->routed;
	welcome.why_not_direct = (char *)(client_why_not_direct(client) ?: "");
	client_reply(client, &PACKET_OF(WELCOME, welcome, &welcome), NULL, 0);
	return REPLY_HANDLED;
}

static int serve_join(struct client *client, struct packet *request)
{
	Wire__Joined joined = WIRE__JOINED__INIT;
	int fds[2] = {-1, -1};
	int status = client->rank ? fail(EPD_ERR_INVALID, "this connection is in a job already")
				  : rank_new(client, request->message->join, packet_fd(request, 0),
					     &fds[0], &fds[1]);

	if (!status) {
		arrival_free(client);
		packet_keep_fds(request);
		joined.report_fd = 1;
		joined.nearest_nic = client->rank->nearest_nic->number;
		client_reply(client, &PACKET_OF(JOINED, joined, &joined), fds, 2);
	}
	fd_close(&fds[0]);
	fd_close(&fds[1]);
	return replied_unless(status);
}

static int serve_get_heaps(struct client *client, const Wire__GetHeaps *request)
{
	const struct job *job = client->rank->base.job;
	Wire__Heap heaps[PACKET_MAX_FDS], *pointers[PACKET_MAX_FDS];
	Wire__Heaps reply = WIRE__HEAPS__INIT;
	int fds[PACKET_MAX_FDS];
	uint32_t n_fds = 0, end = MIN(request->end_rank ?: job->world, job->world);
	/*
	 * The kernel counts unread fds against the daemon, and past a limit lets it send no more.
	 * So a tenant that leaves too many unread gets one heap at a time.
	 */
	size_t most = tenant_has_too_many(client->tenant, UNREAD_FDS) ? 1 : PACKET_MAX_FDS;

	reply.heaps = pointers;
	for (reply.next_rank = request->first_rank; reply.next_rank < end && reply.n_heaps < most;
	     reply.next_rank++) {
		struct rank *rank = rank_of(job->ranks[reply.next_rank]);
		Wire__Heap *heap = &heaps[reply.n_heaps];

		if (!rank || rank == client->rank)
			continue;
		wire__heap__init(heap);
		heap->rank = rank->base.number;
		heap->kind = rank->heap.kind;
		heap->length = rank->heap.length;
		heap->handle = (ProtobufCBinaryData){rank->heap.handle_size, rank->heap.handle};
		heap->has_fd = rank->heap.fd >= 0;
		heap->fd = n_fds;
		if (heap->has_fd)
			fds[n_fds++] = rank->heap.fd;
		pointers[reply.n_heaps++] = heap;
	}
	client_reply(client, &PACKET_OF(HEAPS, heaps, &reply), fds, n_fds);
	return REPLY_HANDLED;
}

static int serve_start_heartbeats(const struct job *job)
{
	if (!job->control_qps || job->control_qps->n_unconnected)
		return fail(EPD_ERR_INVALID, "this job has no connected control QPs to start");
	heartbeat_start(job->control_qps);
	return 0;
}

static const struct operation_kind *operation_for(const Wire__Packet *message)
{
	switch (message->body_case) {
	case WIRE__PACKET__BODY_OPEN_NICS:
		return &open_nics_operation;
	case WIRE__PACKET__BODY_ADD_REGION:
		return &add_region_operation;
	case WIRE__PACKET__BODY_REMOVE_REGION:
		return &remove_region_operation;
	case WIRE__PACKET__BODY_CREATE_SET:
		return &create_set_operation;
	case WIRE__PACKET__BODY_CONNECT_SET:
		return &connect_set_operation;
	case WIRE__PACKET__BODY_DESTROY_QUEUES:
		return &destroy_queues_operation;
	case WIRE__PACKET__BODY_OPEN_CONTROL_QPS:
		return &open_control_qps_operation;
	case WIRE__PACKET__BODY_CONNECT_CONTROL_QPS:
		return &connect_control_qps_operation;
	case WIRE__PACKET__BODY_OPEN_PROBES:
		return &open_probes_operation;
	case WIRE__PACKET__BODY_CONNECT_PROBES:
		return &connect_probes_operation;
	case WIRE__PACKET__BODY_SEND_PROBES:
		return &send_probes_operation;
	case WIRE__PACKET__BODY_CLOSE_PROBES:
		return &close_probes_operation;
	default:
		return NULL;
	}
}

static int serve_for_rank(struct client *client, struct packet *request)
{
	const Wire__Packet *message = request->message;

	if (!client->rank || !client->rank->base.job)
		return fail(EPD_ERR_INVALID, "request %d needs a job; join one first",
			    message->body_case);
	if (operation_for(message))
		return replied_unless(
			operation_start(operation_for(message), client->rank, request));
	switch (message->body_case) {
	case WIRE__PACKET__BODY_LEAVE:
		rank_leave(client->rank);
		return REPLY_HANDLED;
	case WIRE__PACKET__BODY_GET_HEAPS:
		return serve_get_heaps(client, message->get_heaps);
	case WIRE__PACKET__BODY_START_CONTROL_QPS:
		return serve_start_heartbeats(client->rank->base.job);
	case WIRE__PACKET__BODY_SEND_ITEMS:
		return replied_unless(exchange_send(&client->rank->base, message->send_items));
	case WIRE__PACKET__BODY_RECEIVE_ITEMS:
		return replied_unless(
			exchange_receive(&client->rank->base, message->receive_items->exchange));
	case WIRE__PACKET__BODY_NOTE:
		return rank_add_note(client->rank, message->note->text);
	default:
		return fail(EPD_ERR_INVALID, "message %d is no request", message->body_case);
	}
}

/*
 * Returns whether a replaced daemon leaves the request to the serving one. It still takes the Join
 * of a rank that had connected in time, since the job's other ranks may have joined already.
 */
static bool is_for_successor(const struct client *client, const Wire__Packet *message)
{
	switch (message->body_case) {
	case WIRE__PACKET__BODY_HELLO:
		return message->hello->predecessor != 0;
	case WIRE__PACKET__BODY_GATHER:
		return !client->rendezvous_slot;
	case WIRE__PACKET__BODY_ARRIVE:
	case WIRE__PACKET__BODY_JOIN:
		return client->is_forwarded;
	case WIRE__PACKET__BODY_GET_STATUS:
	case WIRE__PACKET__BODY_LIST:
	case WIRE__PACKET__BODY_GET_EVENTS:
	case WIRE__PACKET__BODY_GET_TOTALS:
	case WIRE__PACKET__BODY_GET_RING:
	case WIRE__PACKET__BODY_EVICT:
		return !client->is_forwarded;
	case WIRE__PACKET__BODY_DRAIN:
	case WIRE__PACKET__BODY_GET_CONFIG:
	case WIRE__PACKET__BODY_REPLACE:
	case WIRE__PACKET__BODY_ATTACH:
		return true;
	default:
		return false;
	}
}

static int dispatch(struct client *client, struct packet *request)
{
	const Wire__Packet *message = request->message;

	if (client->daemon->is_replaced && is_for_successor(client, message))
		return fail_replaced();
	switch (message->body_case) {
	case WIRE__PACKET__BODY__NOT_SET:
		return fail(EPD_ERR_UNSUPPORTED,
			    "epd " EPD_VERSION " knows no such request; upgrade it");
	case WIRE__PACKET__BODY_HELLO:
		return serve_hello(client, message->hello);
	case WIRE__PACKET__BODY_GATHER:
		return replied_unless(rendezvous_gather(client, message->gather));
	case WIRE__PACKET__BODY_ARRIVE:
		return arrival_new(client, message->arrive);
	case WIRE__PACKET__BODY_JOIN:
		return serve_join(client, request);
	case WIRE__PACKET__BODY_GET_STATUS:
		status_reply(client);
		return REPLY_HANDLED;
	case WIRE__PACKET__BODY_LIST:
		return replied_unless(listing_new(client, message->list));
	case WIRE__PACKET__BODY_GET_EVENTS:
		events_reply(client, message->get_events);
		return REPLY_HANDLED;
	case WIRE__PACKET__BODY_GET_TOTALS:
		totals_reply(client);
		return REPLY_HANDLED;
	case WIRE__PACKET__BODY_GET_RING:
		return replied_unless(ring_dump_reply(client, message->get_ring));
	case WIRE__PACKET__BODY_DRAIN:
		return admin_drain(client, message->drain);
	case WIRE__PACKET__BODY_EVICT:
		return admin_evict(client, message->evict);
	case WIRE__PACKET__BODY_GET_CONFIG:
		return replied_unless(admin_reply_config(client));
	case WIRE__PACKET__BODY_REPLACE:
		return replied_unless(handover_offer(client, message->replace));
	case WIRE__PACKET__BODY_COMMIT:
		return replied_unless(handover_commit(client));
	case WIRE__PACKET__BODY_ATTACH:
		return replied_unless(handover_attach(client, message->attach));
	default:
		return serve_for_rank(client, request);
	}
}

static size_t fds_due(const Wire__Packet *message)
{
	if (message->body_case == WIRE__PACKET__BODY_JOIN)
		return message->join->heap && message->join->heap->has_fd;
	if (message->body_case == WIRE__PACKET__BODY_OPEN_NICS)
		return message->open_nics->has_dmabuf;
	return message->body_case == WIRE__PACKET__BODY_ADD_REGION;
}

int request_serve(struct client *client, struct packet *request)
{
	const Wire__Packet *message = request->message;
	int status;

	if (client->reply_is_due)
		return fail(EPD_ERR_PROTOCOL, "a request came before the last one was answered");
	if (!client->greeted && message->body_case != WIRE__PACKET__BODY_HELLO)
		return fail(EPD_ERR_PROTOCOL, "the first request must be a Hello");
	if (request->n_fds != fds_due(message))
		return fail(EPD_ERR_PROTOCOL, "a request came with %zu fds where %zu were due",
			    request->n_fds, fds_due(message));
	client->reply_is_due = true;
	status = dispatch(client, request);
	if (status != REPLY_HANDLED)
		client_reply_status(client, status);
	return 0;
}
