/* One daemon as a client of another. These calls block, so the loop makes none while it serves. */
#ifndef EPD_DAEMON_SERVER_SIBLING_H
#define EPD_DAEMON_SERVER_SIBLING_H

#include "proto/packet.h"

/* Of the messages between daemons, of the links and of the ledger's layout. */
#define HANDOVER_VERSION 1

/* The fds of a Handover. The answer to Attach has only the first. */
enum {
	HANDOVER_LEDGER,
	HANDOVER_LISTENER,
	HANDOVER_FIRST_LINK,
};

/* Describes this process, but for its slot in the ledger. */
Wire__Sibling sibling_of(uint64_t node);

/*
 * Connects to the daemon at `path`, and sends it a request that a Handover answers. On success
 * `*link` and `handover` are the caller's. Returns EPD_ERR_NO_DAEMON if nothing listens there.
 */
int sibling_ask(const char *path, const Wire__Packet *request, int *link, struct packet *handover);

/*
 * Sends Commit, and waits for as long as the other daemon lives. With a timeout, a slow one could
 * stop accepting after this one has given up.
 */
int sibling_commit(int link);

#endif
