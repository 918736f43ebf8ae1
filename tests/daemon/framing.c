/* Packets that break the protocol: the sender is told why, and dropped. */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <epd/proto/layout.h>

#include "tests/rigs/raw/client.h"

static Wire__Empty nothing = WIRE__EMPTY__INIT;
#define GET_STATUS PACKET_OF(GET_STATUS, get_status, &nothing)

static int ungreeted(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct sockaddr_un address;

	CHECK_DONE(socket_address(socket_path_default(), &address));
	CHECK(fd >= 0 && !connect(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

static int greeted(void)
{
	struct raw_client client;

	raw_connect(&client);
	return client.connection.socket;
}

/* The status of the Failure that comes next, or that of the connection's end. */
static int next_failure(int socket)
{
	struct packet reply;
	int status;

	AWAIT((status = packet_receive(socket, REPLY_MAX_BYTES, &reply)) != EPD_PENDING);
	if (status)
		return status;
	CHECK_EQUAL(reply.message->body_case, WIRE__PACKET__BODY_FAILURE);
	status = fail(reply.message->failure->status, "%s", reply.message->failure->text);
	packet_release(&reply);
	return status;
}

static void check_dropped(int socket, int status, const char *words)
{
	CHECK_ANSWER(next_failure(socket), status, words);
	CHECK_ANSWER(next_failure(socket), EPD_ERR_DAEMON_LOST, "closed");
	close(socket);
}

static int after_sending(int socket, Wire__Packet packet, int fd)
{
	CHECK_DONE(packet_send(socket, &packet, &fd, fd >= 0));
	return socket;
}

static int after_bytes(const void *bytes, size_t size)
{
	int socket = greeted();

	CHECK_EQUAL(send(socket, bytes, size, 0), size);
	return socket;
}

static int after_hello(uint32_t protocol, uint32_t layout)
{
	Wire__Hello hello = WIRE__HELLO__INIT;

	hello.protocol_version = protocol;
	hello.layout_version = layout;
	return after_sending(ungreeted(), PACKET_OF(HELLO, hello, &hello), -1);
}

CASE(a_version_mismatch_names_both_sides)
{
	int socket = after_hello(77, EPD_LAYOUT_VERSION);

	CHECK_ANSWER(next_failure(socket), EPD_ERR_VERSION, "the client has protocol 77");
	CHECK(strstr(failure_text(), "the daemon has protocol 3 and layout"));
	CHECK(strstr(failure_text(), "install libepd and epd from one release"));
	check_dropped(after_sending(socket, GET_STATUS, -1), EPD_ERR_PROTOCOL, "must be a Hello");
	CHECK_ANSWER(next_failure(after_hello(PROTOCOL_VERSION, 88)), EPD_ERR_VERSION, "layout 88");
}

CASE(garbage_is_dropped)
{
	static const char oversize[PACKET_MAX_BYTES + 1];

	check_dropped(after_bytes("\xff\xff\xff", 3), EPD_ERR_PROTOCOL, "not a control message");
	check_dropped(after_bytes(oversize, sizeof(oversize)), EPD_ERR_PROTOCOL, "is over 65536");
	CHECK_ANSWER(next_failure(after_bytes("", 0)), EPD_ERR_DAEMON_LOST, "closed");
}

CASE(a_request_from_the_future_is_not_supported)
{
	static const uint8_t empty_field_1000[] = {0xc2, 0x3e, 0x00};

	CHECK_ANSWER(next_failure(after_bytes(empty_field_1000, sizeof(empty_field_1000))),
		     EPD_ERR_UNSUPPORTED, "upgrade");
}

CASE(surplus_fds_are_closed)
{
	Wire__AddRegion region = WIRE__ADD_REGION__INIT;
	int ends[2], fds[PACKET_MAX_FDS], socket = greeted();

	CHECK(!pipe2(ends, O_NONBLOCK));
	for (int i = 0; i < PACKET_MAX_FDS; i++)
		fds[i] = ends[1];
	CHECK_DONE(packet_send(socket, &GET_STATUS, fds, PACKET_MAX_FDS));
	check_dropped(socket, EPD_ERR_PROTOCOL, "128 fds where 0 were due");
	close(ends[1]);
	AWAIT(read(ends[0], &(char){0}, 1) == 0);

	check_dropped(after_sending(greeted(), PACKET_OF(ADD_REGION, add_region, &region), -1),
		      EPD_ERR_PROTOCOL, "0 fds where 1 were due");
}

static int after_spill(uint64_t bytes, int fd)
{
	Wire__Packet pointer = WIRE__PACKET__INIT;

	pointer.spilled_bytes = bytes;
	return after_sending(greeted(), pointer, fd);
}

CASE(a_large_message_must_be_what_it_claims)
{
	int memfd = raw_memfd(8, 0), ends[2];

	CHECK(!pipe(ends));
	check_dropped(after_spill(8, -1), EPD_ERR_PROTOCOL, "without its memfd");
	check_dropped(after_spill(8, ends[0]), EPD_ERR_PROTOCOL, "without its memfd");
	check_dropped(after_spill(9, memfd), EPD_ERR_PROTOCOL, "shorter than it claims");
	check_dropped(after_spill(8, memfd), EPD_ERR_PROTOCOL, "not a control message");
	check_dropped(after_spill(UINT64_MAX, memfd), EPD_ERR_LIMIT, "over the limit");
}

CASE(a_request_must_wait_for_the_last_reply)
{
	Wire__Gather gather = WIRE__GATHER__INIT;
	int socket;

	gather.world = 2;
	gather.timeout_ms = HANG_NS / NS_PER_MS;
	socket = after_sending(greeted(), PACKET_OF(GATHER, gather, &gather), -1);
	check_dropped(after_sending(socket, GET_STATUS, -1), EPD_ERR_PROTOCOL,
		      "before the last one was answered");
}

CASE(a_client_that_never_reads_is_cut_off)
{
	struct pollfd room = {greeted(), POLLOUT};
	int status;

	while ((status = packet_send(room.fd, &GET_STATUS, NULL, 0)) >= 0)
		AWAIT(poll(&room, 1, 0));
	CHECK_ANSWER(status, EPD_ERR_DAEMON_LOST, "closed");
	close(greeted());
}
