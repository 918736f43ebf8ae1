/* The listening SOCK_SEQPACKET socket. It is polled directly, since uv_pipe silently drops fds. */
#ifndef EPD_DAEMON_SERVER_LISTENER_H
#define EPD_DAEMON_SERVER_LISTENER_H

#include <sys/un.h>

#include "daemon/config/options.h"
#include "daemon/daemon.h"

struct listener {
	struct daemon *daemon;
	const char *path; /* the file to remove at the end; NULL if systemd's */
	int socket;
	ino_t inode;
	struct sockaddr_un passed;
	uv_poll_t poll;
	uv_timer_t retry;
};

/*
 * Uses the socket that systemd has passed, and puts its path in `options`. If there is none, binds
 * `options->socket`. `daemon->listener` is set for as long as it is open.
 */
int listener_open(struct listener *listener, struct daemon *daemon, struct options *options);
/* As listener_open, on a copy of another daemon's socket. It accepts once the loop runs. */
int listener_inherit(struct listener *listener, struct daemon *daemon, int socket);
/* Makes listener_close remove the inherited socket's file. `path` must last. */
void listener_own_file(struct listener *listener, const char *path);

/* Accepts NULL. The loop must run once more before `listener` goes. */
void listener_close(struct listener *listener);
/* Closes it, and leaves the file to the daemon that has inherited the socket. */
void listener_give_up(struct listener *listener);

#endif
