#include "daemon/server/sibling.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <epd/proto/layout.h>

#include "proto/util/failure.h"
#include "proto/util/memfd.h"

enum {
	ANSWER_SECONDS = 5,
	ANSWER_MS = 1000 * ANSWER_SECONDS,
	NO_TIMEOUT = -1,
};

Wire__Sibling sibling_of(uint64_t node)
{
	Wire__Sibling self = WIRE__SIBLING__INIT;

	self.handover_version = HANDOVER_VERSION;
	self.version = EPD_VERSION;
	self.node = node;
	self.pid = (uint32_t)getpid();
	return self;
}

/* On success `reply`, if given, must be released. */
static int call(int link, const Wire__Packet *request, int timeout_ms,
		Wire__Packet__BodyCase expected, struct packet *reply)
{
	struct packet unwanted, *packet = reply ?: &unwanted;
	int status;

	/* If this fails, the daemon has closed the connection, and its reason may be queued. */
	(void)packet_send(link, request, NULL, 0);
	while ((status = packet_receive(link, PACKET_MAX_BYTES, packet)) == EPD_PENDING)
		if (!poll(&(struct pollfd){link, POLLIN}, 1, timeout_ms))
			return fail(EPD_ERR_TIMEOUT,
				    "it did not answer in %d s; see if it is stopped or hung",
				    ANSWER_SECONDS);
	if (status)
		return status;
	status = packet_check_reply(packet->message, expected);
	if (status || !reply)
		packet_release(packet);
	return status;
}

/* The listener gets to see and to set the tenants' use, so it must be no tenant itself. */
static int check_listener(int link)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return fail_errno("SO_PEERCRED");
	if (peer.uid != 0 && peer.uid != geteuid())
		return fail(EPD_ERR_DENIED, "it belongs to uid %u; run this as that user",
			    peer.uid);
	return 0;
}

static int greet(int link, const char *path)
{
	struct timeval backlog_timeout = {.tv_sec = ANSWER_SECONDS};
	Wire__Hello hello = WIRE__HELLO__INIT;
	struct sockaddr_un address;

	TRY(socket_address(path, &address));
	setsockopt(link, SOL_SOCKET, SO_SNDTIMEO, &backlog_timeout, sizeof(backlog_timeout));
	if (connect(link, (struct sockaddr *)&address, sizeof(address)))
		return errno == ENOENT || errno == ECONNREFUSED
			       ? fail(EPD_ERR_NO_DAEMON, "no daemon listens on %s", path)
			       : fail_errno("connecting");
	TRY(check_listener(link));
	hello.protocol_version = PROTOCOL_VERSION;
	hello.layout_version = EPD_LAYOUT_VERSION;
	return call(link, &PACKET_OF(HELLO, hello, &hello), ANSWER_MS, WIRE__PACKET__BODY_WELCOME,
		    NULL);
}

int sibling_ask(const char *path, const Wire__Packet *request, int *link, struct packet *handover)
{
	int status;

	*link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	status = *link < 0 ? fail_errno("socket") : greet(*link, path);
	if (!status)
		status = call(*link, request, ANSWER_MS, WIRE__PACKET__BODY_HANDOVER, handover);
	if (status)
		fd_close(link);
	return status;
}

int sibling_commit(int link)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;

	return call(link, &PACKET_OF(COMMIT, commit, &nothing), NO_TIMEOUT, WIRE__PACKET__BODY_DONE,
		    NULL);
}
