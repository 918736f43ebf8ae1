/* What a client on `relay` is handed, and can ask for, below libepd. */
#include <fcntl.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "tests/rigs/raw/client.h"
#include "tests/support/user.h"

static int create_queues(struct raw_client *client, bool direct, struct packet *reply)
{
	Wire__CreateQueues request = WIRE__CREATE_QUEUES__INIT;
	uint32_t peer = 1;

	request.depth = 16;
	request.contexts = request.n_peers = 1;
	request.peers = &peer;
	request.direct = direct;
	return connection_call(&client->connection, &RAW_CREATE_SET(&request), -1,
			       WIRE__PACKET__BODY_SET_CREATED, reply);
}

static void join_without_nics(struct raw_client *client)
{
	struct raw_join request;

	raw_connect(client);
	raw_join_init(&request, 0, (uint8_t)case_setting("TEST_SECRET", 1));
	CHECK_DONE(raw_join_send(client, &request, raw_memfd(RAW_HEAP_BYTES, F_SEAL_SHRINK)));
}

static int open_nic(struct raw_client *client, bool doorbells, struct packet *reply)
{
	Wire__OpenNics request = WIRE__OPEN_NICS__INIT;

	request.nics = 1;
	request.doorbells = doorbells;
	return connection_call(&client->connection, &PACKET_OF(OPEN_NICS, open_nics, &request), -1,
			       WIRE__PACKET__BODY_NICS_OPENED, reply);
}

CASE(relay_hands_out_only_the_rings)
{
	struct raw_client client;
	struct packet reply;

	join_without_nics(&client);
	CHECK_DONE(open_nic(&client, false, &reply));
	CHECK_EQUAL(reply.n_fds, 0);
	packet_release(&reply);
	CHECK_ANSWER(create_queues(&client, true, &reply), EPD_ERR_DENIED, "doorbells");
	CHECK_DONE(create_queues(&client, false, &reply));
	CHECK_EQUAL(reply.n_fds, 1);
	for (size_t i = 0; i < reply.message->set_created->nics[0]->n_areas; i++)
		CHECK(reply.message->set_created->nics[0]->areas[i]->kind !=
		      WIRE__AREA_KIND__DOORBELL_RECORDS);
	packet_release(&reply);
}

static int open_probes(struct raw_client *client, uint32_t nic, size_t count)
{
	Wire__OpenProbes request = WIRE__OPEN_PROBES__INIT;
	uint32_t nics[PROBES_MAX_BATCH + 1] = {nic};

	request.nics = nics;
	request.n_nics = count;
	return connection_call(&client->connection, &PACKET_OF(OPEN_PROBES, open_probes, &request),
			       -1, WIRE__PACKET__BODY_PROBES_OPENED, NULL);
}

/* The daemon allows one queue. The probe that is left open must go with the client. */
CASE(probes_are_checked)
{
	Wire__ConnectProbes no_addresses = WIRE__CONNECT_PROBES__INIT;
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	Wire__Packet connect = PACKET_OF(CONNECT_PROBES, connect_probes, &no_addresses);
	Wire__Packet close = PACKET_OF(CLOSE_PROBES, close_probes, &nothing);
	struct raw_client client;

	join_without_nics(&client);
	CHECK_ANSWER(raw_call(&client, connect, -1), EPD_ERR_INVALID, "opened, connected and sent");
	CHECK_ANSWER(raw_call(&client, close, -1), EPD_ERR_INVALID, "no probes");
	CHECK_ANSWER(open_probes(&client, 0, 0), EPD_ERR_INVALID, "1 to 256 probes");
	CHECK_ANSWER(open_probes(&client, 0, PROBES_MAX_BATCH + 1), EPD_ERR_INVALID,
		     "1 to 256 probes");
	CHECK_ANSWER(open_probes(&client, 1, 1), EPD_ERR_INVALID, "no NIC 1");
	CHECK_ANSWER(open_probes(&client, 0, 2), EPD_ERR_LIMIT, "--max-queues");
	CHECK_DONE(open_probes(&client, 0, 1));
	CHECK_ANSWER(open_probes(&client, 0, 1), EPD_ERR_INVALID, "one batch");
	CHECK_ANSWER(raw_call(&client, connect, -1), EPD_ERR_INVALID, "with 1 addresses");
	CHECK_ANSWER(raw_call(&client, PACKET_OF(SEND_PROBES, send_probes, &nothing), -1),
		     EPD_ERR_INVALID, "opened, connected and sent");
	CHECK_DONE(raw_call(&client, close, -1));
	CHECK_DONE(open_probes(&client, 0, 1));
}

/* As user TEST_UID, TEST_PROBES probes to a RoCE address that no port has. */
CASE(probes_to_nowhere)
{
	Wire__ConnectProbes request = WIRE__CONNECT_PROBES__INIT;
	struct port_address ports[PROBES_MAX_BATCH];
	struct queue_end ends[PROBES_MAX_BATCH] = {0};
	size_t count = case_setting("TEST_PROBES", PROBES_MAX_BATCH);
	uid_t own = geteuid();
	struct raw_client client;

	CHECK(!seteuid((uid_t)case_setting("TEST_UID", own)));
	setfsuid(own);
	join_without_nics(&client);
	CHECK(!seteuid(own));
	for (size_t n = 0; n < count; n++) {
		ports[n] = client.connection.ports[0];
		ports[n].gid[GID_BYTES - 1] = UINT8_MAX - 1;
	}
	request.ends = (ProtobufCBinaryData){count * sizeof(*ends), (uint8_t *)ends};
	request.ports = (ProtobufCBinaryData){count * sizeof(*ports), (uint8_t *)ports};
	CHECK_DONE(open_probes(&client, 0, count));
	CHECK_DONE(raw_call(&client, PACKET_OF(CONNECT_PROBES, connect_probes, &request), -1));
}

CASE(the_daemon_itself_refuses_doorbells)
{
	struct raw_client client;
	struct packet reply;

	user_drop_privileges();
	join_without_nics(&client);
	CHECK_ANSWER(open_nic(&client, true, &reply), EPD_ERR_DENIED, "--direct-group");
}
