/*
 * One connection, and the ways to send on it. Everything that a client holds is reached from here,
 * and is freed when the connection closes. server/session.c reads its requests.
 */
#ifndef EPD_DAEMON_CLIENT_CLIENT_H
#define EPD_DAEMON_CLIENT_CLIENT_H

#include "daemon/client/tenant.h"
#include "proto/packet.h"

struct client {
	LIST_ENTRY(client) list_entry;
	struct daemon *daemon;
	struct tenant *tenant;
	struct charge charge;
	struct charge unread_fds; /* the last reply's fds, until the next request */
	struct waiter waiter;

	int socket;
	int process; /* a pidfd, or -1 where none can be had */
	uv_poll_t poll;
	uv_poll_t process_poll;
	uv_timer_t hello_timer;
	int open_handles;

	pid_t pid; /* for messages only; never for access checks */
	bool greeted;
	bool reply_is_due;
	bool nudged; /* a nudge was sent after the client had read the last reply */
	bool cut_off;
	bool is_forwarded; /* by the serving daemon, for epctl. It starts no job here */
	bool is_handed_on; /* the socket lives on elsewhere, so the session ends without a shutdown
			    */
	struct rendezvous_slot *rendezvous_slot;
	struct arrival *arrival;
	struct rank *rank;
	struct listing *listing;
};

/*
 * None of the functions below frees the client. One that cannot be reached is cut off, and is freed
 * in a later iteration of the loop.
 */
void client_reply(struct client *client, const Wire__Packet *reply, const int *fds, size_t n_fds);
/* Replies `done` for status 0, and otherwise with the status and failure_text(). */
void client_reply_status(struct client *client, int status);
void client_nudge(struct client *client);
void client_cut_off(struct client *client);
/* Counts and logs that the daemon drops the client. */
void client_log_dropped(const struct client *client, const char *why);

/* Whether the client may see what belongs to `owner`. */
bool client_may_see(const struct client *client, const struct tenant *owner);
/* Returns NULL if the client may have path `direct`. */
const char *client_why_not_direct(const struct client *client);

#endif
