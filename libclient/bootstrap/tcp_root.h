/* The root's side of a gather over TCP. See tcp.h for the protocol. */
#ifndef EPD_CLIENT_BOOTSTRAP_TCP_ROOT_H
#define EPD_CLIENT_BOOTSTRAP_TCP_ROOT_H

#include "libclient/bootstrap/tcp_frame.h"

struct tcp_root;

/* `rendezvous` must outlive the root. tcp_root_free must follow, even on failure. */
int tcp_root_new(const struct tcp_rendezvous *rendezvous, struct tcp_root **out);
void tcp_root_free(struct tcp_root *root);

/* Passes a failure on to the clients. After one, the root can only be freed. */
int tcp_root_gather(struct tcp_root *root, const void *mine, void *all, size_t bytes);

#endif
