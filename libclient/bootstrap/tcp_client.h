/* A client's side of a gather over TCP. See tcp.h for the protocol. */
#ifndef EPD_CLIENT_BOOTSTRAP_TCP_CLIENT_H
#define EPD_CLIENT_BOOTSTRAP_TCP_CLIENT_H

#include "libclient/bootstrap/tcp_tree.h"

/* Connects once, and takes the handshake. Returns TCP_AGAIN unless this job's root answers. */
int tcp_client_connect(const struct tcp_rendezvous *rendezvous, uint64_t deadline, int *fd);

/* Connects first, with retries, if `*fd` is -1. */
int tcp_client_gather(const struct tcp_rendezvous *rendezvous, int *fd, struct tcp_tree *tree,
		      const void *mine, void *all, size_t bytes);

#endif
