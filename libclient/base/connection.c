#include "libclient/base/connection.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include <epd/proto/layout.h>

#include "libclient/base/threads.h"
#include "proto/util/deadline.h"
#include "proto/util/failure.h"
#include "proto/util/memfd.h"

/*
 * Added to a rank's timeout, so that the daemon's error, which names the missing ranks, comes
 * first.
 */
#define DAEMON_SLACK_NS (5 * NS_PER_S)

static int explain_refusal(const char *path)
{
	switch (errno) {
	case ENOENT:
	case ENOTDIR:
		return fail(
			EPD_ERR_NO_DAEMON,
			"no daemon: there is no socket at %s; start epd, set EPD_SOCKET, or run "
			"the program under 'epctl run'",
			path);
	case ECONNREFUSED:
		return fail(
			EPD_ERR_NO_DAEMON,
			"no daemon: the socket %s is stale, as nothing listens on it; start epd "
			"again, or run the program under 'epctl run'",
			path);
	case EPROTOTYPE:
		return fail(EPD_ERR_NO_DAEMON,
			    "no daemon: %s is some other program's socket; set EPD_SOCKET to epd's",
			    path);
	case EACCES:
		return fail(EPD_ERR_DENIED,
			    "no permission for %s; ask for access to the socket and its folder",
			    path);
	case EAGAIN:
		return fail(EPD_ERR_TIMEOUT, "the daemon at %s accepts no connections; restart it",
			    path);
	default:
		return fail_errno(path);
	}
}

static int adopt_welcome(struct connection *connection, const Wire__Welcome *welcome)
{
	if (!welcome->ports.len || welcome->ports.len > sizeof(connection->ports))
		return fail(EPD_ERR_PROTOCOL, "the daemon has no NIC, or over %d", EPD_MAX_NICS);
	connection->node = welcome->node;
	connection->queue_path = welcome->queue_path;
	connection->routed = welcome->routed;
	connection->n_ports = (uint32_t)(welcome->ports.len / sizeof(connection->ports[0]));
	memcpy(connection->ports, welcome->ports.data, welcome->ports.len);
	snprintf(connection->why_not_direct, sizeof(connection->why_not_direct), "%s",
		 welcome->why_not_direct);
	for (size_t i = 0; i < welcome->n_predecessors && i < MAX_DAEMONS - 1; i++) {
		struct replaced_daemon *daemon =
			&connection->predecessors[connection->n_predecessors++];

		daemon->node = welcome->predecessors[i]->node;
		daemon->pid = welcome->predecessors[i]->pid;
		snprintf(daemon->version, sizeof(daemon->version), "%s",
			 welcome->predecessors[i]->version);
	}
	return 0;
}

static int say_hello(struct connection *connection, uint64_t predecessor)
{
	Wire__Hello hello = WIRE__HELLO__INIT;
	const Wire__Welcome *welcome;
	struct packet reply;
	int status;

	hello.protocol_version = PROTOCOL_VERSION;
	hello.layout_version = EPD_LAYOUT_VERSION;
	hello.predecessor = predecessor;
	status = connection_call(connection, &PACKET_OF(HELLO, hello, &hello), -1,
				 WIRE__PACKET__BODY_WELCOME, &reply);
	if (status)
		return status;
	welcome = reply.message->welcome;
	status = versions_check(&hello, welcome);
	if (!status)
		status = adopt_welcome(connection, welcome);
	packet_release(&reply);
	return status;
}

static int connection_start(struct connection *connection, const char *path, uint64_t timeout_ns,
			    bool is_of_rank)
{
	uint64_t silence_ns = timeout_ns < DAEMON_SILENCE_NS ? timeout_ns : DAEMON_SILENCE_NS;
	struct timeval send_timeout = {.tv_sec = (time_t)(silence_ns / NS_PER_S + 1)};
	struct sockaddr_un address;

	*connection = (struct connection){.socket = -1,
					  .reading = PTHREAD_MUTEX_INITIALIZER,
					  .timeout_ns = timeout_ns,
					  .silence_ns = silence_ns,
					  .is_of_rank = is_of_rank};
	TRY(socket_address(path, &address));
	connection->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (connection->socket < 0)
		return fail_errno("socket");
	/* The send timeout is what bounds connect when the daemon's backlog is full. */
	setsockopt(connection->socket, SOL_SOCKET, SO_SNDTIMEO, &send_timeout,
		   sizeof(send_timeout));
	while (connect(connection->socket, (struct sockaddr *)&address, sizeof(address)))
		if (errno != EINTR)
			return explain_refusal(path);
	return 0;
}

int connection_open(struct connection *connection, const char *path, uint64_t timeout_ns)
{
	return connection_open_to_predecessor(connection, path, timeout_ns, 0);
}

int connection_open_to_predecessor(struct connection *connection, const char *path,
				   uint64_t timeout_ns, uint64_t node)
{
	TRY(connection_start(connection, path, timeout_ns, false));
	return say_hello(connection, node);
}

int connection_open_for_rank(struct connection *connection, const char *path, uint64_t timeout_ns)
{
	TRY(connection_start(connection, path, timeout_ns + DAEMON_SLACK_NS, true));
	return say_hello(connection, 0);
}

void connection_close(struct connection *connection)
{
	/* Not just close: that would neither wake the watcher nor reach a forked child's copy. */
	if (connection->socket >= 0)
		shutdown(connection->socket, SHUT_RDWR);
	if (connection->watched)
		pthread_join(connection->watcher, NULL);
	connection->watched = false;
	fd_close(&connection->socket);
}

/* Receives one packet. Returns EPD_PENDING if there is none, or if it is only a Nudge. */
static int receive(struct connection *connection, struct packet *packet)
{
	int status = packet_receive(connection->socket, REPLY_MAX_BYTES, packet);

	if (status != EPD_PENDING && connection->on_update)
		connection->on_update(connection->context, status == EPD_ERR_DAEMON_LOST);
	if (!status && packet->message->body_case == WIRE__PACKET__BODY_NUDGE) {
		packet_release(packet);
		return EPD_PENDING;
	}
	return status;
}

static void *watch(void *argument)
{
	struct connection *connection = argument;
	struct pollfd readable = {.fd = connection->socket, .events = POLLIN};
	int status = 0;

	while (status != EPD_ERR_DAEMON_LOST) {
		struct packet stray;

		poll(&readable, 1, -1);
		pthread_mutex_lock(&connection->reading);
		status = receive(connection, &stray);
		pthread_mutex_unlock(&connection->reading);
		if (!status)
			packet_release(&stray);
	}
	return NULL;
}

int connection_watch(struct connection *connection, void (*on_update)(void *context, bool lost),
		     void *context)
{
	int status;

	connection->on_update = on_update;
	connection->context = context;
	status = thread_start(&connection->watcher, "epd-watch", watch, connection);
	connection->watched = !status;
	return status;
}

/* Sends a Waiting. An error is ignored: if the daemon has gone, the next receive shows that. */
static void say_waiting(const struct connection *connection, uint64_t waited_ns)
{
	Wire__Waiting waiting = WIRE__WAITING__INIT;

	waiting.waited_ms = waited_ns / NS_PER_MS;
	(void)packet_send(connection->socket, &PACKET_OF(WAITING, waiting, &waiting), NULL, 0);
}

static int fail_daemon_timeout(const struct connection *connection, uint64_t limit_ns)
{
	bool can_be_raised = connection->is_of_rank && limit_ns == connection->timeout_ns;

	/* A late reply would be taken for that of the next request. */
	shutdown(connection->socket, SHUT_RDWR);
	return fail(EPD_ERR_TIMEOUT,
		    "the daemon did not answer in %.1f s; see if it is stopped or hung%s",
		    (double)limit_ns / NS_PER_S, can_be_raised ? ", or raise EPD_TIMEOUT" : "");
}

/*
 * Waits for a reply. Meanwhile it sends Waiting packets, whose answers show that the daemon is
 * alive. At most one is unanswered, and none precedes the Welcome, which settles the version.
 */
static int await_reply(struct connection *connection, struct packet *reply)
{
	struct pollfd readable = {.fd = connection->socket, .events = POLLIN};
	uint64_t began = deadline_now(), last_received = began, last_sent = began;
	int status;

	while ((status = receive(connection, reply)) == EPD_PENDING) {
		uint64_t now = deadline_now();

		if (now - began >= connection->timeout_ns)
			return fail_daemon_timeout(connection, connection->timeout_ns);
		if (now - last_received >= connection->silence_ns)
			return fail_daemon_timeout(connection, connection->silence_ns);
		if (connection->n_ports && last_received >= last_sent &&
		    now - last_sent >= DEADLINE_SLICE_NS) {
			last_sent = now;
			say_waiting(connection, now - began);
		}
		if (deadline_poll(&readable, 1, now + DEADLINE_SLICE_NS) > 0)
			last_received = deadline_now();
	}
	return status;
}

/*
 * A daemon that refuses a connection, or ends because it has been replaced, says so and closes the
 * connection, and the close can be noticed first. Returns that reason if it is still queued, or 0.
 */
static int find_refusal(const struct connection *connection)
{
	int refusal = 0;

	/* Up to the second error, since the first may only be the socket's pending one. */
	for (int errors = 0; errors < 2 && !refusal;) {
		struct packet queued;

		if (packet_receive(connection->socket, PACKET_MAX_BYTES, &queued)) {
			errors++;
			continue;
		}
		if (queued.message->body_case == WIRE__PACKET__BODY_FAILURE &&
		    (!connection->n_ports || queued.message->failure->status == STATUS_REPLACED))
			refusal = packet_check_reply(queued.message, WIRE__PACKET__BODY_WELCOME);
		packet_release(&queued);
	}
	return refusal;
}

int connection_call(struct connection *connection, const Wire__Packet *request, int fd,
		    Wire__Packet__BodyCase expected, struct packet *reply)
{
	struct packet unwanted, *packet = reply ?: &unwanted;
	int status;

	pthread_mutex_lock(&connection->reading);
	status = packet_send(connection->socket, request, &fd, fd >= 0);
	if (status == EPD_PENDING)
		status =
			fail(EPD_ERR_TIMEOUT, "the daemon reads no requests; see if it is stopped");
	if (!status)
		status = await_reply(connection, packet);
	pthread_mutex_unlock(&connection->reading);
	if (status == EPD_ERR_DAEMON_LOST && !connection->watched)
		TRY(find_refusal(connection));
	if (status == EPD_ERR_DAEMON_LOST)
		return fail(status, "daemon lost: it closed the connection; see its log, and join "
				    "again once it runs");
	if (status)
		return status;
	status = packet_check_reply(packet->message, expected);
	if (status || !reply)
		packet_release(packet);
	return status;
}
