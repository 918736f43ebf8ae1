/*
 * A set of contexts, as libepd holds it. A context has one QP to each peer that needs one. The QPs
 * are grouped by the NIC that they are on. contexts.c creates and destroys sets.
 */
#ifndef EPD_CLIENT_TRANSPORT_CONTEXT_SET_H
#define EPD_CLIENT_TRANSPORT_CONTEXT_SET_H

#include "libclient/transport/qp_group.h"
#include "libclient/transport/transport.h"

enum {
	NOT_A_PEER = -2,
	PEER_WITHOUT_QUEUE = -1,
};

struct epd_contexts {
	struct transport *transport;
	const struct paths *paths;	 /* the transport's */
	const struct platform *platform; /* whose code uses it */
	uint32_t id;
	uint32_t count;
	uint32_t workspaces; /* that use it; under the job's `api_lock` */
	bool is_shared;	     /* libepd has made it for workspaces, and keeps it until epd_leave */
	/* By rank: its index among the peers of its NIC's group, or one of the two values above. */
	int *positions;
	struct qp_group *qp_groups[EPD_MAX_NICS]; /* NULL where it has no queues */
	bool writes_in_order; /* on every queue of every rank, so that a signal needs no fence */

	struct memory state; /* on the device; see device_state.c */
	struct epd_view view;
};

/* Returns the group that holds the QPs to a peer, which must have some. */
static inline struct qp_group *contexts_qp_group_to(const struct epd_contexts *set, size_t peer)
{
	return set->qp_groups[set->paths->peers[peer].own_nic];
}

static inline size_t contexts_queue_to(const struct epd_contexts *set, size_t context, size_t peer)
{
	return queue_number(context, (size_t)set->positions[peer],
			    contexts_qp_group_to(set, peer)->n_peers);
}

#endif
