/*
 * In a large job the root sends a gather's result only to ranks 1 to TCP_FAN_OUT, and each rank
 * passes it on to as many more. So no rank sends more than a fixed multiple of what it receives.
 *
 *	root                       parent                    child
 *	                   <-----  TCP_PARENT: its port      (once, after the handshake)
 *	TCP_RELAYED: the parent's port ------------------->  connects, in the first gather only
 *	                           TCP_PROOF         <---->  the two nonces that came with the port
 *	TCP_DATA           ----->  TCP_DATA          ----->
 *	                   <-------------------------------  TCP_RECEIVED, or TCP_RESEND
 *
 * A child that cannot reach its parent, or whose parent has gone or is slow, asks the root, which
 * from then on serves it directly. So the ranks need no way to each other, and only the root's
 * connections decide whether a gather fails, and whom the error names.
 */
#ifndef EPD_CLIENT_BOOTSTRAP_TCP_TREE_H
#define EPD_CLIENT_BOOTSTRAP_TCP_TREE_H

#include <netinet/in.h>

#include "libclient/bootstrap/tcp_frame.h"

enum {
	TCP_FAN_OUT = 16
};

/* Where a rank waits for its children. Zeroed if it does not. */
struct tcp_parent {
	char host[INET6_ADDRSTRLEN];
	uint16_t port;
	struct tcp_nonce from_child;
	struct tcp_nonce to_child;
};

/* A client's connections within the tree. */
struct tcp_tree {
	struct tcp_parent own;
	int listener; /* until the end of the first gather */
	int parent;
	uint32_t n_children; /* that have connected */
	int children[TCP_FAN_OUT];
};

static inline uint32_t tcp_parent_of(uint32_t rank)
{
	return (rank - 1) / TCP_FAN_OUT;
}

void tcp_tree_init(struct tcp_tree *tree);
void tcp_tree_close(struct tcp_tree *tree);

/* If this rank has children, listens for them and tells the root where. */
void tcp_tree_offer(struct tcp_tree *tree, const struct tcp_rendezvous *rendezvous, int root);
/* Returns whether the result has come from the parent. */
bool tcp_tree_receive(struct tcp_tree *tree, const struct tcp_rendezvous *rendezvous,
		      const struct tcp_parent *parent, void *all, size_t bytes);
/* Sends the result to the children. A child that does not take it gets it from the root. */
void tcp_tree_pass_on(struct tcp_tree *tree, const struct tcp_rendezvous *rendezvous,
		      const void *all, size_t bytes);

#endif
