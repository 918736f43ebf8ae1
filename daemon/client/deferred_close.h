/*
 * Closes fds that came from a client on a worker. The client can make close() block for ever, with
 * a file on FUSE, so the fds stay charged to its tenant until they are closed.
 */
#ifndef EPD_DAEMON_CLIENT_DEFERRED_CLOSE_H
#define EPD_DAEMON_CLIENT_DEFERRED_CLOSE_H

#include "daemon/client/tenant.h"
#include "proto/packet.h"

/* As packet_release, but closes the packet's fds on a worker. */
void deferred_close_packet(struct packet *packet, struct tenant *tenant);

/*
 * Closes a socket, and takes over its charge. Fds that the client has not read count against the
 * daemon's limit for as long as the client likes. So if `fds_unread` is set, the charge is kept
 * until the socket has no unread data.
 */
void deferred_close_socket(int socket, struct charge *charge, bool fds_unread);

/* Whether the other end has yet to read something that was sent. */
bool socket_has_unread(int socket);

#endif
