/* Creates, connects and frees a job's control QPs. heartbeat.c sends and receives on them. */
#include "daemon/job/control_qps.h"

#include <string.h>

#include "daemon/backend/verbs/domain.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

#define MAX_HEARTBEAT_MS 60000U
#define HEARTBEATS_PER_TIMEOUT 20

uint64_t heartbeat_period_ns(const struct daemon *daemon)
{
	return daemon->options->heartbeat_timeout_ns / HEARTBEATS_PER_TIMEOUT;
}

static int take_nics(struct control_qps *qps, const Wire__OpenControlQps *request, uint64_t *n_used)
{
	uint32_t used = 0;

	for (uint32_t node = 0; node < request->n_nics; node++) {
		if (request->nics[node] >= qps->daemon->n_nics)
			return fail(EPD_ERR_INVALID, "this node has no NIC %u",
				    request->nics[node]);
		qps->to[node].nic = request->nics[node];
		used |= 1U << request->nics[node];
	}
	*n_used = (uint64_t)__builtin_popcount(used);
	return 0;
}

static int control_qps_init(struct control_qps *qps, struct tenant *tenant,
			    const Wire__OpenControlQps *request)
{
	uint64_t nodes = request->n_nics, nics = 0;

	TRY(take_nics(qps, request, &nics));
	TRY(mailbox_init(&qps->mailbox, request->nodes, (uint32_t)request->n_nodes, (uint32_t)nodes,
			 request->own_node));
	qps->notices = calloc(request->n_nodes, sizeof(*qps->notices));
	if (!qps->notices)
		return fail_no_memory();
	return charge_take(
		&qps->charge, tenant,
		AMOUNTS([QUOTA_QUEUES] = nodes - 1, [QUOTA_FDS] = 2 * nics,
			[QUOTA_PINNED] = qps->mailbox.bytes + nodes * RC_SHORT_QUEUE_BYTES));
}

int control_qps_new(struct tenant *tenant, const Wire__OpenControlQps *request, uint32_t world,
		    struct control_qps **out)
{
	struct control_qps *qps;
	int status;

	if (request->n_nodes != world || request->n_nics < 2 || request->n_nics > world)
		return fail(EPD_ERR_INVALID,
			    "control QPs need a node for each of %u ranks, and a NIC for each of "
			    "at least two nodes",
			    world);
	qps = calloc(1, sizeof(*qps) + request->n_nics * sizeof(struct remote_node));
	if (!qps)
		return fail_no_memory();
	qps->daemon = tenant->daemon;
	qps->holders = 1;
	qps->n_unconnected = (uint32_t)request->n_nics - 1;
	uv_timer_init(&qps->daemon->loop, &qps->timer);
	qps->timer.data = qps;
	status = control_qps_init(qps, tenant, request);
	if (status)
		control_qps_free(qps);
	else
		*out = qps;
	return status;
}

/* Opens a PD with plain verbs, whatever the backend, since no client ever sees these QPs' rings. */
static int open_domain(struct control_qps *qps, uint32_t nic)
{
	struct mr_attr mailbox = {qps->mailbox.words, qps->mailbox.bytes, true};

	if (qps->domains[nic])
		return 0;
	TRY(proxy_backend.domain_open(qps->daemon->nics[nic], &qps->domains[nic]));
	return verbs_memory_register(qps->domains[nic], &mailbox, &qps->mrs[nic]);
}

int control_qps_open(struct control_qps *qps)
{
	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++) {
		struct remote_node *remote = &qps->to[node];

		if (node == qps->mailbox.own_node)
			continue;
		TRY(open_domain(qps, remote->nic));
		TRY(control_qp_create(&remote->qp, qps->domains[remote->nic],
				      qps->mailbox.from[node].first_rank));
	}
	return 0;
}

struct control_qp_addr control_qps_own_addr(const struct control_qps *qps, uint32_t node)
{
	const struct remote_node *remote = &qps->to[node];

	return (struct control_qp_addr){remote->qp.base.qpn, remote->qp.base.psn,
					qps->mrs[remote->nic].rkey,
					(uint32_t)(heartbeat_period_ns(qps->daemon) / NS_PER_MS)};
}

static struct control_qp_addr end_of(const Wire__ConnectControlQps *request, uint32_t node)
{
	struct control_qp_addr end;

	memcpy(&end, request->ends.data + node * sizeof(end), sizeof(end));
	return end;
}

static bool is_to_connect(const struct control_qps *qps, const Wire__ConnectControlQps *request,
			  uint32_t node)
{
	return node != qps->mailbox.own_node && !qps->to[node].is_connected &&
	       end_of(request, node).qpn;
}

static int connect_remote(struct control_qps *qps, const Wire__ConnectControlQps *request,
			  uint32_t node)
{
	struct remote_node *remote = &qps->to[node];
	struct route route = {&qps->ports[remote->nic]};
	struct control_qp_addr end = end_of(request, node);

	memcpy(&route.remote, request->ports.data + node * sizeof(route.remote),
	       sizeof(route.remote));
	route.qpn = end.qpn;
	route.psn = end.psn;
	remote->rkey = end.key;
	remote->heartbeat_ns =
		(end.heartbeat_ms < MAX_HEARTBEAT_MS ? end.heartbeat_ms : MAX_HEARTBEAT_MS) *
		NS_PER_MS;
	return rc_queue_connect(&remote->qp.base, &route);
}

int control_qps_connect(struct control_qps *qps, const Wire__ConnectControlQps *request)
{
	uint32_t nodes = qps->mailbox.n_nodes;

	if (request->ends.len != nodes * sizeof(struct control_qp_addr) ||
	    request->ports.len != nodes * sizeof(struct port_address))
		return fail(EPD_ERR_INVALID, "control QPs are connected with %u addresses", nodes);
	for (uint32_t node = 0; node < nodes; node++)
		if (is_to_connect(qps, request, node))
			TRY(connect_remote(qps, request, node));
	return 0;
}

void control_qps_mark_connected(struct control_qps *qps, const Wire__ConnectControlQps *request)
{
	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++) {
		if (is_to_connect(qps, request, node)) {
			qps->to[node].is_connected = true;
			qps->n_unconnected--;
		}
	}
}

static int destroy(void *owner)
{
	struct control_qps *qps = owner;

	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++)
		control_qp_destroy(&qps->to[node].qp);
	for (int nic = 0; nic < EPD_MAX_NICS; nic++) {
		if (qps->mrs[nic].driver)
			verbs_memory_deregister(&qps->mrs[nic]);
		if (qps->domains[nic])
			proxy_backend.domain_close(qps->domains[nic]);
	}
	mailbox_deinit(&qps->mailbox);
	free(qps->notices);
	return 0;
}

static void on_destroyed(void *owner, int status)
{
	struct control_qps *qps = owner;

	charge_return(&qps->charge);
	handle_close_and_free(&qps->timer);
}

void control_qps_free(struct control_qps *qps)
{
	if (!qps || --qps->holders)
		return;
	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++)
		stream_clear(&qps->to[node].stream);
	task_start(&qps->task, qps->daemon, destroy, on_destroyed, qps);
}
