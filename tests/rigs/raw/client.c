#include "tests/rigs/raw/client.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

void raw_check(const char *file, int line, int found, int due, const char *words)
{
	if (found != due || !strstr(failure_text(), words))
		case_fail(file, line, "got %d (%s), not %d (%s)", found, failure_text(), due,
			  words);
}

int raw_memfd(size_t bytes, int seals)
{
	int fd = memfd_create("test", MFD_ALLOW_SEALING);

	CHECK(fd >= 0 && !ftruncate(fd, (off_t)bytes) && !fcntl(fd, F_ADD_SEALS, seals));
	return fd;
}

void raw_connect(struct raw_client *client)
{
	CHECK_DONE(connection_open(&client->connection, socket_path_default(), HANG_NS));
}

int raw_call(struct raw_client *client, Wire__Packet request, int fd)
{
	return connection_call(&client->connection, &request, fd, WIRE__PACKET__BODY_DONE, NULL);
}

int raw_connect_queues(struct raw_client *client, Wire__ConnectQueues request)
{
	return connection_call(&client->connection, &RAW_CONNECT_SET(&request), -1,
			       WIRE__PACKET__BODY_SET_CONNECTED, NULL);
}

void raw_join_init(struct raw_join *request, uint32_t rank, uint8_t secret)
{
	*request = (struct raw_join){WIRE__JOIN__INIT, WIRE__HEAP__INIT};
	request->secret[JOB_SECRET_BYTES - 1] = secret;
	request->heap.rank = rank;
	request->heap.length = RAW_HEAP_BYTES;
	request->heap.has_fd = true;
	request->join.name = "raw";
	request->join.secret = (ProtobufCBinaryData){JOB_SECRET_BYTES, request->secret};
	request->join.world = 2;
	request->join.heap = &request->heap;
}

int raw_join_send(struct raw_client *client, struct raw_join *request, int heap_fd)
{
	struct packet reply;
	int status = connection_call(&client->connection, &PACKET_OF(JOIN, join, &request->join),
				     heap_fd, WIRE__PACKET__BODY_JOINED, &reply);

	if (status)
		return status;
	client->rank = request->heap.rank;
	client->status_fd = packet_fd(&reply, reply.message->joined->status_fd);
	client->report_fd = packet_fd(&reply, reply.message->joined->report_fd);
	reply.n_fds = 0;
	packet_release(&reply);
	return 0;
}

int raw_open_nics(struct raw_client *client, Wire__OpenNics request, int fd)
{
	struct packet reply;
	int status =
		connection_call(&client->connection, &PACKET_OF(OPEN_NICS, open_nics, &request), fd,
				WIRE__PACKET__BODY_NICS_OPENED, &reply);

	if (!status) {
		client->heap_key = reply.message->nics_opened->nics[0]->rkey;
		packet_release(&reply);
	}
	return status;
}

void raw_join(struct raw_client *client, uint32_t rank, uint8_t secret)
{
	int fd = raw_memfd(RAW_HEAP_BYTES, F_SEAL_SHRINK);
	Wire__OpenNics first_nic = WIRE__OPEN_NICS__INIT;
	struct raw_join request;
	struct mapping heap;

	raw_connect(client);
	raw_join_init(&request, rank, secret);
	CHECK_DONE(raw_join_send(client, &request, fd));
	first_nic.nics = 1;
	CHECK_DONE(raw_open_nics(client, first_nic, -1));
	CHECK_DONE(shared_map(fd, 0, RAW_HEAP_BYTES, SHARED_WRITE, &heap));
	client->heap = heap.address;
	close(fd);
}

int raw_add_region(struct raw_client *client, int fd, uint64_t offset, uint64_t length,
		   struct raw_region *added)
{
	Wire__AddRegion request = WIRE__ADD_REGION__INIT;
	struct packet reply;
	int status;

	request.offset = offset;
	request.length = length;
	*added = (struct raw_region){0};
	status = connection_call(&client->connection, &PACKET_OF(ADD_REGION, add_region, &request),
				 fd, WIRE__PACKET__BODY_REGION_ADDED, &reply);
	if (!status) {
		*added = (struct raw_region){reply.message->region_added->id,
					     reply.message->region_added->keys[0]};
		packet_release(&reply);
	}
	return status;
}

int raw_remove_region(struct raw_client *client, uint32_t id)
{
	Wire__Handle handle = WIRE__HANDLE__INIT;

	handle.id = id;
	return raw_call(client, PACKET_OF(REMOVE_REGION, remove_region, &handle), -1);
}

int raw_leave(struct raw_client *client)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;

	return raw_call(client, PACKET_OF(LEAVE, leave, &nothing), -1);
}
