/*
 * An all-gather over TCP. Rank 0 is the root. Every other rank is a client, and keeps one
 * connection to it. No thread serves the root, so it acts only while rank 0 is itself in a gather.
 *
 *	client (tcp_client.c)                       root (tcp_root.c)
 *
 *	  in the first gather only:
 *	connects, and retries until the timeout     listens (tcp_listener.c)
 *	TCP_HELLO ... TCP_PROOF            <---->   the handshake (tcp_handshake.h)
 *	                                   <-----   TCP_WELCOME; once all have one,
 *	                                            it closes the listener
 *	  in every gather:
 *	TCP_DATA: its own part             ----->   waits for all parts
 *	TCP_TIMED_OUT, if it waits too long ---->   stops waiting
 *	                                   <-----   TCP_DATA: all parts, by rank; or
 *	                                            TCP_FAILURE: a status and a text
 *
 * Only the root knows which ranks are missing. So a client whose timeout has passed tells the root,
 * and waits a little longer for the root's error. Each message is a frame (tcp_frame.h). In a
 * large job, most clients get the parts from other clients (tcp_tree.h).
 */
#ifndef EPD_CLIENT_BOOTSTRAP_TCP_H
#define EPD_CLIENT_BOOTSTRAP_TCP_H

#include <epd/epd.h>

#include "libclient/bootstrap/job_identity.h"
#include "libclient/bootstrap/tcp_socket.h"
#include "libclient/peer_state.h"

struct tcp_group;

/*
 * Opens no socket: the ranks connect in the first gather. tcp_group_free must follow, even on
 * failure.
 */
int tcp_group_new(const struct tcp_address *address, const struct job_identity *identity,
		  const struct peer_states *states, struct tcp_group **out);
void tcp_group_free(struct tcp_group *group);

/* Once a gather has failed, all later ones return the same error. */
int tcp_group_gather(struct tcp_group *group, const void *mine, void *all, size_t bytes,
		     uint64_t timeout_ns);

#endif
