#include "libclient/fabric/control_qps.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "libclient/bootstrap/exchange.h"
#include "libclient/fabric/overlay.h"
#include "proto/util/failure.h"

static_assert((int)OVERLAY_MAX_NODES >= (int)EPD_MAX_RANKS, "each rank may be a node");

/* The address of the QP that node `origin` has to node `target`. */
struct item {
	uint32_t rank;
	uint32_t origin;
	uint32_t target;
	struct control_qp_addr end;
};

struct neighbour_ends {
	struct control_qp_addr to[OVERLAY_MAX_NEIGHBOURS];
};

struct plan {
	const struct fabric *fabric;
	uint32_t n_nodes;
	uint32_t own_node;
	bool leads;
	uint32_t *nics; /* by node, as are the next three */
	struct port_address *ports;
	struct control_qp_addr *ends;
	struct control_qp_addr *their_ends; /* zero where that is not known yet */
	struct neighbour_ends *gathered;    /* by rank */
	struct exchange held;		    /* the items that are at this node */
};

static int plan_init(struct plan *plan)
{
	size_t count = plan->n_nodes;

	plan->nics = calloc(count, sizeof(*plan->nics));
	plan->ports = calloc(count, sizeof(*plan->ports));
	plan->ends = calloc(count, sizeof(*plan->ends));
	plan->their_ends = calloc(count, sizeof(*plan->their_ends));
	plan->gathered = calloc((size_t)plan->fabric->world, sizeof(*plan->gathered));
	if (!plan->nics || !plan->ports || !plan->ends || !plan->their_ends || !plan->gathered)
		return fail_no_memory();
	for (size_t node = 0; node < count; node++) {
		const struct peer *leader = &plan->fabric->peers[plan->fabric->nodes[node].leader];

		plan->nics[node] = leader->own_nic;
		plan->ports[node] = leader->port;
	}
	return 0;
}

static void plan_deinit(struct plan *plan)
{
	free(plan->nics);
	free(plan->ports);
	free(plan->ends);
	free(plan->their_ends);
	free(plan->gathered);
	exchange_deinit(&plan->held);
}

static int open_qps(struct bootstrap *bootstrap, struct plan *plan)
{
	Wire__OpenControlQps request = WIRE__OPEN_CONTROL_QPS__INIT;
	ProtobufCBinaryData ends;
	struct packet reply;
	int status;

	request.nodes = plan->fabric->node_of;
	request.n_nodes = (size_t)bootstrap->world;
	request.own_node = plan->own_node;
	request.nics = plan->nics;
	request.n_nics = plan->n_nodes;
	status = connection_call(bootstrap->connection,
				 &PACKET_OF(OPEN_CONTROL_QPS, open_control_qps, &request), -1,
				 WIRE__PACKET__BODY_CONTROL_QPS_OPENED, &reply);
	if (status)
		return status;
	ends = reply.message->control_qps_opened->ends;
	if (ends.len == plan->n_nodes * sizeof(*plan->ends))
		memcpy(plan->ends, ends.data, ends.len);
	else
		status =
			fail(EPD_ERR_PROTOCOL, "the daemon opened the wrong number of control QPs");
	packet_release(&reply);
	return status;
}

static int connect_qps(struct bootstrap *bootstrap, struct plan *plan)
{
	Wire__ConnectControlQps request = WIRE__CONNECT_CONTROL_QPS__INIT;
	size_t count = plan->n_nodes;

	request.ends = (ProtobufCBinaryData){count * sizeof(*plan->their_ends),
					     (uint8_t *)plan->their_ends};
	request.ports = (ProtobufCBinaryData){count * sizeof(*plan->ports), (uint8_t *)plan->ports};
	return connection_call(bootstrap->connection,
			       &PACKET_OF(CONNECT_CONTROL_QPS, connect_control_qps, &request), -1,
			       WIRE__PACKET__BODY_DONE, NULL);
}

static int start_qps(struct bootstrap *bootstrap)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;

	return connection_call(bootstrap->connection,
			       &PACKET_OF(START_CONTROL_QPS, start_control_qps, &nothing), -1,
			       WIRE__PACKET__BODY_DONE, NULL);
}

static int agree(struct bootstrap *bootstrap, int status)
{
	return bootstrap_agree(bootstrap, &(struct step_args){STEP_NICS, status}) ?: status;
}

static int leader_of(const struct plan *plan, uint32_t node)
{
	return plan->fabric->nodes[node].leader;
}

/* Collective. Sets `their_ends` for the neighbours, and `*is_complete` if those are all nodes. */
static int gather_neighbours(struct bootstrap *bootstrap, struct plan *plan, bool *is_complete)
{
	uint32_t count = overlay_hops(plan->n_nodes) * OVERLAY_HOP_NEIGHBOURS, known = 0;
	struct neighbour_ends own = {0};

	for (uint32_t n = 0; n < count; n++)
		own.to[n] = plan->ends[overlay_neighbour(plan->n_nodes, plan->own_node, n)];
	TRY(bootstrap_gather(bootstrap, &own, plan->gathered, sizeof(own)));
	for (uint32_t n = 0; n < count; n++) {
		uint32_t node = overlay_neighbour(plan->n_nodes, plan->own_node, n);

		known += node != plan->own_node && !plan->their_ends[node].qpn;
		plan->their_ends[node] = plan->gathered[leader_of(plan, node)].to[n ^ 1];
	}
	*is_complete = known == plan->n_nodes - 1;
	return 0;
}

static int hold_own_items(struct bootstrap *bootstrap, struct plan *plan)
{
	TRY(exchange_init(&plan->held, bootstrap, sizeof(struct item), plan->n_nodes));
	for (uint32_t node = 0; node < plan->n_nodes; node++)
		*(struct item *)exchange_add(&plan->held, 0) =
			(struct item){0, plan->own_node, node, plan->ends[node]};
	return 0;
}

static int receive_hop(struct plan *plan)
{
	TRY(exchange_receive(&plan->held));
	for (size_t i = 0; i < plan->held.count; i++) {
		const struct item *item = exchange_item(&plan->held, i);

		if (item->origin >= plan->n_nodes || item->target >= plan->n_nodes)
			return fail(EPD_ERR_PROTOCOL, "rank %u sent the address of no node",
				    item->rank);
	}
	return 0;
}

/* An item that stays at this node is sent to this rank, so that the next hop finds all together. */
static int send_hop(struct bootstrap *bootstrap, struct plan *plan, uint32_t hop)
{
	TRY(hop ? receive_hop(plan) : hold_own_items(bootstrap, plan));
	plan->held.number = bootstrap->steps;
	for (size_t i = 0; i < plan->held.count; i++) {
		struct item *item = exchange_item(&plan->held, i);

		item->rank =
			(uint32_t)leader_of(plan, overlay_next(plan->n_nodes, plan->own_node, hop,
							       item->origin, item->target));
	}
	return exchange_send(&plan->held);
}

static int connect_rest(struct bootstrap *bootstrap, struct plan *plan)
{
	TRY(receive_hop(plan));
	for (size_t i = 0; i < plan->held.count; i++) {
		const struct item *item = exchange_item(&plan->held, i);

		plan->their_ends[item->origin] = item->end;
	}
	return connect_qps(bootstrap, plan);
}

static int set_up(struct bootstrap *bootstrap, struct plan *plan)
{
	int status = plan_init(plan);
	bool is_complete = false;

	TRY(agree(bootstrap, !status && plan->leads ? open_qps(bootstrap, plan) : status));
	TRY(gather_neighbours(bootstrap, plan, &is_complete));
	TRY(agree(bootstrap, plan->leads ? connect_qps(bootstrap, plan) : 0));
	for (uint32_t hop = 0; !is_complete && hop < overlay_hops(plan->n_nodes); hop++)
		TRY(agree(bootstrap, plan->leads ? send_hop(bootstrap, plan, hop) : 0));
	if (!is_complete)
		TRY(agree(bootstrap, plan->leads ? connect_rest(bootstrap, plan) : 0));
	return agree(bootstrap, plan->leads ? start_qps(bootstrap) : 0);
}

int control_qps_set_up(struct bootstrap *bootstrap, const struct fabric *fabric)
{
	struct plan plan = {fabric, fabric->n_nodes, fabric->node_of[bootstrap->rank]};
	int status;

	plan.leads = leader_of(&plan, plan.own_node) == bootstrap->rank;
	status = plan.n_nodes > 1 ? set_up(bootstrap, &plan) : 0;
	plan_deinit(&plan);
	return status;
}
