#include "daemon/server/session.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/client/deferred_close.h"
#include "daemon/job/rank.h"
#include "daemon/job/rendezvous.h"
#include "daemon/server/arrivals.h"
#include "daemon/server/dispatch.h"
#include "daemon/server/listing.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

static void on_handle_closed(uv_handle_t *handle)
{
	struct client *client = handle->data;

	if (!--client->open_handles)
		free(client);
}

static void close_handle(struct client *client, void *handle)
{
	if (((uv_handle_t *)handle)->data != client)
		return;
	client->open_handles++;
	uv_close(handle, on_handle_closed);
}

static void session_free(struct client *client)
{
	struct daemon *daemon = client->daemon;
	bool fds_unread = client->unread_fds.tenant != NULL;

	listing_free(client->listing);
	rank_abandon(client->rank);
	rendezvous_leave(client->rendezvous_slot);
	arrival_free(client);
	throttle_withdraw(client->tenant->throttle, &client->waiter);
	LIST_REMOVE(client, list_entry);
	close_handle(client, &client->poll);
	close_handle(client, &client->process_poll);
	close_handle(client, &client->hello_timer);
	fd_close(&client->process);
	charge_move(&client->charge, &client->unread_fds);
	if (!client->is_handed_on)
		shutdown(client->socket, SHUT_RDWR);
	deferred_close_socket(client->socket, &client->charge, fds_unread);
	if (daemon->newcomer == client)
		daemon->newcomer = NULL;
}

/* Sends the client the status and failure_text(), and frees it. */
static void session_drop(struct client *client, int status)
{
	if (status != EPD_ERR_DAEMON_LOST) {
		client_log_dropped(client, failure_text());
		client_reply_status(client, status);
	}
	session_free(client);
}

void sessions_free_all(struct daemon *daemon)
{
	while (!LIST_EMPTY(&daemon->clients))
		session_free(LIST_FIRST(&daemon->clients));
}

static int check_last_reply_read(struct client *client)
{
	if (!client->nudged && socket_has_unread(client->socket))
		return fail(EPD_ERR_PROTOCOL, "a request came before the last reply was read");
	charge_return(&client->unread_fds);
	return 0;
}

static void serve_waiting(struct client *client, const Wire__Waiting *waiting)
{
	rendezvous_check_timeout(client->rendezvous_slot, waiting->waited_ms);
	if (client->reply_is_due)
		client_nudge(client);
}

/* An error means that the client must be dropped. */
static int serve_packet(struct client *client, struct packet *request)
{
	if (client->greeted && !request->n_fds &&
	    request->message->body_case == WIRE__PACKET__BODY_WAITING) {
		serve_waiting(client, request->message->waiting);
		return 0;
	}
	TRY(check_last_reply_read(client));
	return request_serve(client, request);
}

static void session_serve(struct client *client)
{
	uint64_t began = clock_now();
	struct packet request = {0};
	int status =
		tenant_has_too_many(client->tenant, CLOSING_FDS)
			? fail(EPD_ERR_LIMIT, "quota exceeded: the fds that this user has sent "
					      "do not close, and are over epd's --max-fds")
			: packet_take(client->socket, REQUEST_MAX_BYTES, &request);

	if (status == EPD_PENDING)
		return;
	if (!status)
		status = serve_packet(client, &request);
	deferred_close_packet(&request, client->tenant);
	throttle_spend(client->tenant->throttle, began);
	if (status)
		session_drop(client, status);
	else if (client->is_handed_on)
		session_free(client);
}

/* While a client is throttled, only its disconnection is polled for, which is never delayed. */
static void on_socket_event(uv_poll_t *poll, int error, int events)
{
	struct client *client = poll->data;

	if (error || client->cut_off || client->waiter.is_waiting || events & UV_DISCONNECT)
		session_free(client);
	else if (throttle_admit(client->tenant->throttle, &client->waiter))
		session_serve(client);
	else
		uv_poll_start(poll, UV_DISCONNECT, on_socket_event);
}

static void listen_for_requests(struct client *client)
{
	uv_poll_start(&client->poll, UV_READABLE | UV_DISCONNECT, on_socket_event);
}

static void on_admitted(void *owner)
{
	listen_for_requests(owner);
	session_serve(owner);
}

/* The end of the process ends the session, since a forked child may keep the socket open. */
static void on_process_end(uv_poll_t *poll, int error, int events)
{
	session_free(poll->data);
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){fd, POLLIN}, 1, 0) > 0;
}

static void on_hello_timeout(uv_timer_t *timer)
{
	struct client *client = timer->data;

	/* A Hello that has arrived but waits for the loop is not the client's delay. */
	if (client->greeted)
		uv_timer_stop(timer);
	else if (!is_readable(client->socket))
		session_drop(client, fail(EPD_ERR_TIMEOUT,
					  "it sent no Hello within epd's --hello-timeout"));
}

/*
 * Opens a pidfd for the client. If the process is still alive, it has had its pid all along, so its
 * identity was read from the right process. Before Linux 6.5 a pid that was reused between connect
 * and accept cannot be detected.
 */
static int open_process(struct client *client)
{
	socklen_t size = sizeof(client->process);

	if (getsockopt(client->socket, SOL_SOCKET, SO_PEERPIDFD, &client->process, &size)) {
		client->process = -1;
		if (errno == EINVAL || errno == ESRCH)
			return EPD_ERR_DAEMON_LOST;
		if (errno != ENOPROTOOPT)
			return fail_errno("watching the client's process");
		client->process = (int)syscall(SYS_pidfd_open, client->pid, 0);
		if (client->process < 0)
			return errno == ESRCH ? EPD_ERR_DAEMON_LOST : 0;
	}
	return is_readable(client->process) ? EPD_ERR_DAEMON_LOST : 0;
}

static int watch(struct client *client, uv_poll_t *poll, int fd)
{
	int error = uv_poll_init(&client->daemon->loop, poll, fd);

	if (error)
		return fail(EPD_ERR_SYSTEM, "cannot poll a connection: %s", uv_strerror(error));
	poll->data = client;
	return 0;
}

static int session_start(struct client *client)
{
	uint64_t timeout_ms = client->daemon->options->hello_timeout_ns / NS_PER_MS + 1;

	TRY(charge_take(&client->charge, client->tenant,
			AMOUNTS([QUOTA_CONNECTIONS] = 1, [QUOTA_FDS] = 2)));
	TRY(open_process(client));
	TRY(watch(client, &client->poll, client->socket));
	if (client->process >= 0) {
		TRY(watch(client, &client->process_poll, client->process));
		uv_poll_start(&client->process_poll, UV_READABLE, on_process_end);
	}
	uv_timer_start(&client->hello_timer, on_hello_timeout, timeout_ms, timeout_ms);
	listen_for_requests(client);
	return 0;
}

static int session_identify(struct client *client, enum connection_origin origin)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	struct identity identity;

	if (getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return fail_errno("SO_PEERCRED");
	client->pid = peer.pid;
	identity = identity_of(peer.pid, peer.uid);
	/* In the serving daemon's container, epctl is an administrator only to that daemon. */
	if (origin == FORWARDED_ADMINISTRATOR)
		identity = (struct identity){.uid = peer.uid};
	return charge_open(&client->charge, client->daemon, &identity);
}

/* Answers the Hello that the serving daemon has read. The two have the same versions. */
static int greet_forwarded(struct client *client)
{
	Wire__Hello hello = WIRE__HELLO__INIT;

	hello.protocol_version = PROTOCOL_VERSION;
	hello.layout_version = EPD_LAYOUT_VERSION;
	return request_serve(client, &(struct packet){&PACKET_OF(HELLO, hello, &hello)});
}

void session_new(struct daemon *daemon, int socket, enum connection_origin origin)
{
	struct client *client = malloc(sizeof(*client));
	int status;

	if (client)
		*client = (struct client){.daemon = daemon,
					  .waiter = {.resume = on_admitted, .owner = client},
					  .socket = socket,
					  .process = -1,
					  .is_forwarded = origin != ACCEPTED};
	status = client ? session_identify(client, origin) : fail_no_memory();
	if (status) {
		log_warning("a connection was refused: %s", failure_text());
		close(socket);
		free(client);
		return;
	}
	client->tenant = client->charge.tenant;
	uv_timer_init(&daemon->loop, &client->hello_timer);
	client->hello_timer.data = client;
	LIST_INSERT_HEAD(&daemon->clients, client, list_entry);
	status = session_start(client);
	if (!status && client->is_forwarded)
		status = greet_forwarded(client);
	if (status)
		session_drop(client, status);
}
