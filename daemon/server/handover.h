/*
 * The serving daemon's side of `epd --replace`. takeover.h is the new daemon's.
 *
 *	new                          old
 *	Replace ------------------>  checks who asks; goes on serving
 *	        <------------------  Handover: ledger, listening socket, links to its predecessors
 *	opens its NICs
 *	Commit ------------------->  tells systemd the new pid, and waits until it has read that
 *	                             stops accepting
 *	        <------------------  done
 *	starts accepting             the connection becomes its link (successor.h)
 *
 * Until Commit nothing has changed, so the new daemon may fail at any point. The socket stays open
 * throughout, so a connection that comes between the two waits in its backlog.
 */
#ifndef EPD_DAEMON_SERVER_HANDOVER_H
#define EPD_DAEMON_SERVER_HANDOVER_H

#include "daemon/client/client.h"

/* These three reply on success, now or later. */
int handover_offer(struct client *client, const Wire__Sibling *newcomer);
int handover_commit(struct client *client);
/* Takes in a replaced daemon whose successor has ended. */
int handover_attach(struct client *client, const Wire__Sibling *orphan);

/* For a daemon that ends. The loop must run to its end. */
void handover_close(struct daemon *daemon);

#endif
