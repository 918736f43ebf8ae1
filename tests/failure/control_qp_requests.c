/* Requests for control QPs that libepd would never make. The daemon has one NIC. */
#include "tests/rigs/raw/client.h"

enum {
	NODES = 2,
	MAX_NUMBERS = 3,
	OUTGOING_MAX_BYTES = 64 << 20,
};

/* For rank 0 of the two that raw_join has. */
struct shape {
	size_t n_ranks;
	uint32_t nodes[MAX_NUMBERS];
	size_t n_nodes;
	uint32_t nics[MAX_NUMBERS];
	uint32_t own_node;
};

static const struct shape sound = {2, {0, 1}, NODES};

static int open_and_get_ends(struct raw_client *client, struct shape shape,
			     struct control_qp_addr ends[NODES])
{
	Wire__OpenControlQps request = WIRE__OPEN_CONTROL_QPS__INIT;
	struct packet reply;

	request.n_nodes = shape.n_ranks;
	request.nodes = shape.nodes;
	request.n_nics = shape.n_nodes;
	request.nics = shape.nics;
	request.own_node = shape.own_node;
	TRY(connection_call(&client->connection,
			    &PACKET_OF(OPEN_CONTROL_QPS, open_control_qps, &request), -1,
			    WIRE__PACKET__BODY_CONTROL_QPS_OPENED, &reply));
	memcpy(ends, reply.message->control_qps_opened->ends.data, NODES * sizeof(*ends));
	packet_release(&reply);
	return 0;
}

static int open_control_qps(struct raw_client *client, struct shape shape)
{
	struct control_qp_addr ends[NODES];

	return open_and_get_ends(client, shape, ends);
}

/* On the daemon's own port. */
static int connect_to(struct raw_client *client, struct control_qp_addr *ends, size_t n_ends,
		      size_t n_ports)
{
	struct port_address ports[MAX_NUMBERS] = {client->connection.ports[0],
						  client->connection.ports[0]};
	Wire__ConnectControlQps request = WIRE__CONNECT_CONTROL_QPS__INIT;

	request.ends = (ProtobufCBinaryData){n_ends * sizeof(*ends), (uint8_t *)ends};
	request.ports = (ProtobufCBinaryData){n_ports * sizeof(*ports), (uint8_t *)ports};
	return raw_call(client, PACKET_OF(CONNECT_CONTROL_QPS, connect_control_qps, &request), -1);
}

/* To a queue that is not there. */
static int connect_control_qps(struct raw_client *client, size_t n_ends, size_t n_ports)
{
	struct control_qp_addr ends[MAX_NUMBERS] = {[1] = {.qpn = 1, .heartbeat_ms = UINT32_MAX}};

	return connect_to(client, ends, n_ends, n_ports);
}

static int start_control_qps(struct raw_client *client)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;

	return raw_call(client, PACKET_OF(START_CONTROL_QPS, start_control_qps, &nothing), -1);
}

CASE(shapes_that_cannot_be)
{
	static const struct {
		struct shape shape;
		const char *words;
	} cases[] = {
		{{0}, "a node for each of 2 ranks"},
		{{1, {0}, NODES}, "a node for each of 2 ranks"},
		{{3, {0, 1, 1}, NODES}, "a node for each of 2 ranks"},
		{{2, {0, 0}, 1}, "at least two nodes"},
		{{2, {0, 1}, 3}, "a NIC for each"},
		{{2, {0, 1}, NODES, {0, 1}}, "no NIC 1"},
		{{2, {0, 1}, NODES, {UINT32_MAX, 0}}, "no NIC 4294967295"},
		{{2, {0, 1}, NODES, .own_node = NODES}, "no node 2"},
		{{2, {0, NODES}, NODES}, "rank 1 is on node 2"},
		{{2, {0, 0}, NODES}, "node 1 has no rank"},
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		struct raw_client client;

		raw_join(&client, 0, (uint8_t)i);
		CHECK_ANSWER(open_control_qps(&client, cases[i].shape), EPD_ERR_INVALID,
			     cases[i].words);
		CHECK_ANSWER(connect_control_qps(&client, NODES, NODES), EPD_ERR_INVALID,
			     "no control QPs");
		CHECK_DONE(raw_leave(&client));
	}
}

CASE(the_wrong_number_of_addresses)
{
	static const size_t counts[][2] = {{0, 0}, {1, NODES}, {NODES, 1}, {3, 3}};

	for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
		struct raw_client client;

		raw_join(&client, 0, (uint8_t)i);
		CHECK_DONE(open_control_qps(&client, sound));
		CHECK_ANSWER(connect_control_qps(&client, counts[i][0], counts[i][1]),
			     EPD_ERR_INVALID, "with 2 addresses");
		CHECK_ANSWER(start_control_qps(&client), EPD_ERR_INVALID,
			     "no connected control QPs");
	}
}

CASE(steps_out_of_order)
{
	struct raw_client stranger, client;

	raw_connect(&stranger);
	CHECK_ANSWER(open_control_qps(&stranger, sound), EPD_ERR_INVALID, "needs a job");
	CHECK_ANSWER(connect_control_qps(&stranger, NODES, NODES), EPD_ERR_INVALID, "needs a job");
	CHECK_ANSWER(start_control_qps(&stranger), EPD_ERR_INVALID, "needs a job");

	raw_join(&client, 0, 1);
	CHECK_ANSWER(start_control_qps(&client), EPD_ERR_INVALID, "no connected control QPs");
	CHECK_ANSWER(connect_control_qps(&client, NODES, NODES), EPD_ERR_INVALID, "no control QPs");
	CHECK_DONE(open_control_qps(&client, sound));
	CHECK_ANSWER(open_control_qps(&client, sound), EPD_ERR_INVALID, "once");
	CHECK_ANSWER(start_control_qps(&client), EPD_ERR_INVALID, "no connected control QPs");
	CHECK_DONE(connect_control_qps(&client, NODES, NODES));
	CHECK_ANSWER(connect_control_qps(&client, NODES, NODES), EPD_ERR_INVALID, "no control QPs");
	CHECK_DONE(start_control_qps(&client));
}

CASE(items_for_a_node_that_takes_none_are_limited)
{
	static uint32_t item[EXCHANGE_ITEM_MAX_BYTES / sizeof(uint32_t)] = {1};
	Wire__SendItems request = WIRE__SEND_ITEMS__INIT;
	struct raw_client client;
	int status = 0;

	request.item_bytes = sizeof(item);
	request.items = (ProtobufCBinaryData){sizeof(item), (uint8_t *)item};
	raw_join(&client, 0, 1);
	CHECK_DONE(open_control_qps(&client, sound));
	CHECK_DONE(connect_control_qps(&client, NODES, NODES));
	for (size_t sent = 0; sent < OUTGOING_MAX_BYTES; sent += sizeof(item))
		status = raw_call(&client, PACKET_OF(SEND_ITEMS, send_items, &request), -1);
	CHECK_ANSWER(status, EPD_ERR_LIMIT, "at most 64 MiB");
}

/* Makes the two clients, each in a job of its own, the two nodes of one job. */
static void connect_nodes(struct raw_client clients[NODES])
{
	struct control_qp_addr ends[NODES][NODES];

	for (uint32_t node = 0; node < NODES; node++) {
		raw_join(&clients[node], node, (uint8_t)node);
		CHECK_DONE(open_and_get_ends(&clients[node],
					     (struct shape){2, {0, 1}, NODES, .own_node = node},
					     ends[node]));
	}
	for (uint32_t node = 0; node < NODES; node++) {
		struct control_qp_addr towards[NODES] = {ends[0][1], ends[1][0]};

		CHECK_DONE(connect_to(&clients[node], towards, NODES, NODES));
	}
}

static uint64_t quota_refusals(struct raw_client *client)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	struct packet reply;
	uint64_t count = 0;

	CHECK_DONE(connection_call(&client->connection,
				   &PACKET_OF(GET_TOTALS, get_totals, &nothing), -1,
				   WIRE__PACKET__BODY_TOTALS, &reply));
	for (size_t i = 0; i < reply.message->totals->n_quota_refusals; i++)
		count += reply.message->totals->quota_refusals[i]->count;
	packet_release(&reply);
	return count;
}

/* The daemon's --max-pinned has room for the item at its sender, but not also at its receiver. */
CASE(an_item_over_the_receivers_quota)
{
	static uint32_t item[EXCHANGE_ITEM_MAX_BYTES / sizeof(uint32_t)] = {1};
	Wire__SendItems request = WIRE__SEND_ITEMS__INIT;
	uint64_t started = clock_now(), refusals;
	struct raw_client clients[NODES];

	connect_nodes(clients);
	request.item_bytes = sizeof(item);
	request.items = (ProtobufCBinaryData){sizeof(item), (uint8_t *)item};
	CHECK_ANSWER(raw_call(&clients[0], PACKET_OF(SEND_ITEMS, send_items, &request), -1),
		     EPD_ERR_TIMEOUT, "does not take");
	AWAIT(quota_refusals(&clients[1]));
	request.items.len = 0;
	request.timeout_ms = 100;
	CHECK_ANSWER(raw_call(&clients[0], PACKET_OF(SEND_ITEMS, send_items, &request), -1),
		     EPD_ERR_TIMEOUT, "--max-pinned");
	refusals = quota_refusals(&clients[1]);
	CHECK(refusals <= 1 + (clock_now() - started) / NS_PER_S);
}

CASE(two_ranks_of_a_node_both_lead)
{
	struct raw_client first, second;

	for (uint8_t both_open = 0; both_open < 2; both_open++) {
		raw_join(&first, 0, both_open);
		raw_join(&second, 1, both_open);
		CHECK_DONE(open_control_qps(&first, sound));
		if (both_open)
			CHECK_DONE(open_control_qps(&second, sound));
		CHECK_DONE(connect_control_qps(&first, NODES, NODES));
		CHECK_ANSWER(both_open ? connect_control_qps(&second, NODES, NODES)
				       : open_control_qps(&second, sound),
			     EPD_ERR_INVALID, "has its control QPs already");
	}
}

CASE(control_qps_that_are_never_connected)
{
	struct raw_client leaves, dies;

	raw_join(&leaves, 0, 1);
	raw_join(&dies, 0, 2);
	CHECK_DONE(open_control_qps(&leaves, sound));
	CHECK_DONE(open_control_qps(&dies, sound));
	CHECK_DONE(raw_leave(&leaves));
}
