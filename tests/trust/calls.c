#include "tests/trust/calls.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static uid_t connecting_uid;

void connect_as(uid_t uid)
{
	connecting_uid = uid;
}

void call_connect(struct raw_client *client)
{
	uid_t own = geteuid();

	CHECK(!seteuid(connecting_uid ?: own));
	raw_connect(client);
	CHECK(!seteuid(own));
}

int call_join(struct raw_client *client, uint32_t rank, uint32_t world, uint8_t secret, int heap)
{
	struct raw_join request;
	struct stat file;
	int status;

	CHECK(!fstat(heap, &file));
	raw_join_init(&request, rank, secret);
	request.join.world = world;
	request.heap.length = (uint64_t)file.st_size;
	status = raw_join_send(client, &request, heap);
	if (!status) {
		fd_close(&client->status_fd);
		fd_close(&client->report_fd);
	}
	return status;
}

int call_open(struct raw_client *client)
{
	Wire__OpenNics first_nic = WIRE__OPEN_NICS__INIT;

	first_nic.nics = 1;
	return raw_open_nics(client, first_nic, -1);
}

int call_create(struct raw_client *client, Wire__CreateQueues request, struct packet *reply)
{
	return connection_call(&client->connection, &RAW_CREATE_SET(&request), -1,
			       WIRE__PACKET__BODY_SET_CREATED, reply);
}

uint64_t call_count_queues(struct raw_client *client)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	struct packet reply;
	uint64_t queues;

	CHECK_DONE(connection_call(&client->connection,
				   &PACKET_OF(GET_STATUS, get_status, &nothing), -1,
				   WIRE__PACKET__BODY_DAEMON_STATUS, &reply));
	queues = reply.message->daemon_status->queues;
	packet_release(&reply);
	return queues;
}

void send_only(const struct raw_client *client, Wire__Packet request)
{
	CHECK_DONE(packet_send(client->connection.socket, &request, NULL, 0));
}

bool take_reply(const struct raw_client *client)
{
	struct packet reply;
	int status = packet_receive(client->connection.socket, REPLY_MAX_BYTES, &reply);
	bool is_reply;

	if (status == EPD_PENDING)
		return false;
	CHECK_DONE(status);
	CHECK(reply.message->body_case != WIRE__PACKET__BODY_FAILURE);
	is_reply = reply.message->body_case != WIRE__PACKET__BODY_NUDGE;
	packet_release(&reply);
	return is_reply;
}

void say(const char *line)
{
	puts(line);
	fflush(stdout);
}
