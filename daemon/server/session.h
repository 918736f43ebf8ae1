/* A connection's life: identifying the client, reading its requests, and freeing what it held. */
#ifndef EPD_DAEMON_SERVER_SESSION_H
#define EPD_DAEMON_SERVER_SESSION_H

#include "daemon/daemon.h"

/* Creates a `struct client` for the socket, or logs why not and closes it. */
void session_new(struct daemon *daemon, int socket, enum connection_origin origin);
void sessions_free_all(struct daemon *daemon);

#endif
