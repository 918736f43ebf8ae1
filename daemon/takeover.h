/* The new daemon's side of `epd --replace`. server/handover.h has the steps. */
#ifndef EPD_DAEMON_TAKEOVER_H
#define EPD_DAEMON_TAKEOVER_H

#include "daemon/server/listener.h"
#include "proto/packet.h"

struct takeover {
	int link; /* to the old daemon; -1 if there is none to replace */
	struct packet offer;
};

/*
 * With --replace, asks the daemon on the socket for its Handover, which changes nothing there. It
 * may set environment variables, so no other thread may run yet. takeover_deinit must follow.
 */
int takeover_init(struct takeover *takeover, const struct options *options);
void takeover_deinit(struct takeover *takeover);

/* Makes the old daemon stop accepting, and opens `listener` on its socket. */
int takeover_commit(struct takeover *takeover, struct daemon *daemon, struct listener *listener);

#endif
