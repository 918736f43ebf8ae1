#include "proto/packet.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/util/failure.h"
#include "proto/util/memfd.h"
#include "proto/util/spelling.h"

union fd_space {
	struct cmsghdr aligned;
	char bytes[CMSG_SPACE(KERNEL_MAX_FDS * sizeof(int))];
};

const char *socket_path_default(void)
{
	return variable_get("EPD_SOCKET") ?: DEFAULT_SOCKET_PATH;
}

int socket_address(const char *path, struct sockaddr_un *address)
{
	size_t length = strlen(path);

	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if (length == 0 || length >= sizeof(address->sun_path))
		return fail(
			EPD_ERR_INVALID,
			"a socket's path has 1 to %zu bytes, and this one has %zu; choose another",
			sizeof(address->sun_path) - 1, length);
	memcpy(address->sun_path, path, length);
	return 0;
}

int versions_check(const Wire__Hello *client, const Wire__Welcome *daemon)
{
	if (client->protocol_version == daemon->protocol_version &&
	    client->layout_version == daemon->layout_version)
		return 0;
	return fail(EPD_ERR_VERSION,
		    "version mismatch: the client has protocol %u and layout %u, and the daemon "
		    "has protocol %u and layout %u; install libepd and epd from one release, "
		    "and recompile kernels with its headers",
		    client->protocol_version, client->layout_version, daemon->protocol_version,
		    daemon->layout_version);
}

static int socket_failure(const char *call)
{
	if (errno == EAGAIN || errno == EINTR)
		return EPD_PENDING;
	if (errno == EPIPE || errno == ECONNRESET)
		return fail(EPD_ERR_DAEMON_LOST, "the connection was closed");
	return fail_errno(call);
}

static int send_bytes(int socket, void *bytes, size_t size, const int *fds, size_t n_fds)
{
	struct iovec vector = {bytes, size};
	struct msghdr header = {.msg_iov = &vector, .msg_iovlen = 1};
	union fd_space space = {0};

	if (n_fds) {
		header.msg_control = space.bytes;
		header.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
		space.aligned.cmsg_level = SOL_SOCKET;
		space.aligned.cmsg_type = SCM_RIGHTS;
		space.aligned.cmsg_len = CMSG_LEN(n_fds * sizeof(int));
		memcpy(space.bytes + CMSG_LEN(0), fds, n_fds * sizeof(int));
	}
	if (sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
		return socket_failure("sendmsg");
	return 0;
}

static int send_spilled(int socket, const void *bytes, size_t size, const int *fds, size_t n_fds)
{
	Wire__Packet pointer = WIRE__PACKET__INIT;
	uint8_t packed[16];
	int all_fds[PACKET_MAX_FDS + 1];
	int spill, status = shared_check_file_limit("a message", size);

	if (status)
		return status;
	spill = memfd_create("epd-message", MFD_CLOEXEC);
	if (spill < 0)
		return fail_errno("memfd_create");
	for (size_t i = 0; i < n_fds; i++)
		all_fds[i] = fds[i];
	all_fds[n_fds] = spill;
	pointer.spilled_bytes = size;
	if (write(spill, bytes, size) == (ssize_t)size)
		status = send_bytes(socket, packed, wire__packet__pack(&pointer, packed), all_fds,
				    n_fds + 1);
	else
		status = fail_no_memory();
	close(spill);
	return status;
}

int packet_send(int socket, const Wire__Packet *message, const int *fds, size_t n_fds)
{
	size_t size = wire__packet__get_packed_size(message);
	uint8_t *bytes = malloc(size);
	int status;

	assert(n_fds <= PACKET_MAX_FDS);
	if (!bytes)
		return fail_no_memory();
	wire__packet__pack(message, bytes);
	if (size <= PACKET_MAX_BYTES)
		status = send_bytes(socket, bytes, size, fds, n_fds);
	else
		status = send_spilled(socket, bytes, size, fds, n_fds);
	free(bytes);
	return status;
}

static int collect_fds(struct msghdr *header, struct packet *packet)
{
	for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
		size_t count = (part->cmsg_len - CMSG_LEN(0)) / sizeof(int);

		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		assert(packet->n_fds + count <= KERNEL_MAX_FDS);
		memcpy(packet->fds + packet->n_fds, CMSG_DATA(part), count * sizeof(int));
		packet->n_fds += count;
	}
	if (header->msg_flags & MSG_CTRUNC)
		return fail(EPD_ERR_LIMIT,
			    "a packet's fds were lost: the limit on open files "
			    "(ulimit -n) is reached, or a security module refuses them");
	if (packet->n_fds > PACKET_MAX_FDS + 1)
		return fail(EPD_ERR_PROTOCOL, "a packet came with too many fds");
	return 0;
}

static int unpack(struct packet *packet, const uint8_t *bytes, size_t size)
{
	packet->message = wire__packet__unpack(NULL, size, bytes);
	return packet->message ? 0 : fail(EPD_ERR_PROTOCOL, "a packet is not a control message");
}

/* Reads a private copy: the sender can still write to the memfd. */
static int unpack_spilled(struct packet *packet, size_t max_bytes)
{
	uint64_t size = packet->message->spilled_bytes;
	int spill = packet_fd(packet, packet->n_fds - 1);
	uint8_t *bytes;
	int status;

	wire__packet__free_unpacked(packet->message, NULL);
	packet->message = NULL;
	if (size > max_bytes)
		return fail(EPD_ERR_LIMIT, "a message of %ju bytes is over the limit of %zu",
			    (uintmax_t)size, max_bytes);
	/* Only memory has seals, and a read from memory cannot block. */
	if (fcntl(spill, F_GET_SEALS) < 0)
		return fail(EPD_ERR_PROTOCOL, "a large message came without its memfd");
	bytes = malloc(size);
	if (!bytes)
		return fail_no_memory();
	if (pread(spill, bytes, size, 0) == (ssize_t)size)
		status = unpack(packet, bytes, size);
	else
		status = fail(EPD_ERR_PROTOCOL, "a large message is shorter than it claims");
	free(bytes);
	packet->n_fds--;
	packet->has_spill = true;
	return status;
}

int packet_take(int socket, size_t max_bytes, struct packet *packet)
{
	uint8_t bytes[PACKET_MAX_BYTES];
	union fd_space space;
	struct iovec vector = {bytes, sizeof(bytes)};
	struct msghdr header = {.msg_iov = &vector,
				.msg_iovlen = 1,
				.msg_control = space.bytes,
				.msg_controllen = sizeof(space.bytes)};
	ssize_t size = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	int status;

	packet->message = NULL;
	packet->n_fds = 0;
	packet->has_spill = false;
	if (size < 0)
		return socket_failure("recvmsg");
	status = collect_fds(&header, packet);
	if (!status && size == 0)
		status = fail(EPD_ERR_DAEMON_LOST, "the connection was closed");
	if (!status && (header.msg_flags & MSG_TRUNC))
		status = fail(EPD_ERR_PROTOCOL, "a packet is over %d bytes", PACKET_MAX_BYTES);
	if (!status)
		status = unpack(packet, bytes, (size_t)size);
	if (!status && packet->message->spilled_bytes)
		status = unpack_spilled(packet, max_bytes);
	return status;
}

int packet_receive(int socket, size_t max_bytes, struct packet *packet)
{
	int status = packet_take(socket, max_bytes, packet);

	if (status)
		packet_release(packet);
	return status;
}

int packet_check_reply(const Wire__Packet *reply, Wire__Packet__BodyCase expected)
{
	if (reply->body_case == expected)
		return 0;
	if (reply->body_case == WIRE__PACKET__BODY_FAILURE && reply->failure->status < 0)
		return fail(reply->failure->status, "%s", reply->failure->text);
	return fail(EPD_ERR_PROTOCOL, "the daemon sent reply %d where %d was due", reply->body_case,
		    expected);
}

int packet_fd(const struct packet *packet, size_t position)
{
	return position < packet->n_fds ? packet->fds[position] : -1;
}

void packet_keep_fds(struct packet *packet)
{
	if (packet->has_spill)
		packet->fds[0] = packet->fds[packet->n_fds];
	packet->n_fds = 0;
}

void packet_release(struct packet *packet)
{
	packet->n_fds += packet->has_spill;
	packet->has_spill = false;
	while (packet->n_fds)
		close(packet->fds[--packet->n_fds]);
	if (packet->message)
		wire__packet__free_unpacked(packet->message, NULL);
	packet->message = NULL;
}
