/*
 * The serving daemon's links to its predecessors: the daemons that were replaced and still have
 * jobs. A link is a socket on which only the serving daemon sends, and which closes when either
 * ends. `daemon->predecessors` is their list.
 */
#ifndef EPD_DAEMON_SERVER_PREDECESSORS_H
#define EPD_DAEMON_SERVER_PREDECESSORS_H

#include "daemon/client/client.h"

struct predecessor {
	LIST_ENTRY(predecessor) list_entry;
	struct daemon *daemon;
	Wire__Sibling sibling;
	char version[VERSION_TEXT_BYTES];
	int link;
	uv_poll_t poll;
};

/* Keeps a copy of `link`. The daemon must have a ledger. */
int predecessor_new(struct daemon *daemon, const Wire__Sibling *sibling, int link);
/* Closes this daemon's ends of the links. The loop must run once more. */
void predecessors_free(struct daemon *daemon);

/* Fills both arrays, which stay valid for this iteration of the loop. `links` may be NULL. */
size_t predecessors_list(const struct daemon *daemon, Wire__Sibling *siblings[MAX_DAEMONS],
			 int *links);
/* Finds a slot of the ledger that no daemon has. */
int predecessors_find_free_slot(const struct daemon *daemon, uint32_t *slot);
void predecessors_signal(const struct daemon *daemon, int number);

/* Gives the client's connection to the predecessor with this node id, which then sends Welcome. */
int predecessors_forward(struct client *client, uint64_t node);

#endif
