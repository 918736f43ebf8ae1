/*
 * The QPs that a set of contexts has on one NIC. The daemon creates them. libepd maps their SQs,
 * CQs and doorbell records, and can post to and poll them from the host.
 */
#ifndef EPD_CLIENT_TRANSPORT_QP_GROUP_H
#define EPD_CLIENT_TRANSPORT_QP_GROUP_H

#include "libclient/transport/nics.h"
#include "proto/queue_order.h"

/* One kind of memory, such as the SQs, with a part for each QP. */
struct area {
	const struct memory *memory;
	size_t offset;
	size_t stride;
};

/* The QPs are numbered as in proto/queue_order.h. The loopback QP, if there is one, comes last. */
struct qp_group {
	const struct paths *paths;
	uint32_t nic;
	uint32_t *peers; /* ranks, rising */
	uint32_t n_peers;
	uint32_t contexts;
	uint32_t depth;
	bool has_loopback;

	struct memory arena;
	struct memory dbrecs; /* `direct` only */
	struct area areas[N_AREAS];
	uint64_t first_index;
	uint32_t results_lkey;
	uint32_t *qpns;
	uint32_t *psns;
	uint64_t offered_ece;
	uint32_t *remote_qpns; /* the caller fills this, remote_psns and eces before it connects */
	uint32_t *remote_psns;
	uint64_t *eces; /* by index in `peers`, as accepted_eces is */
	uint64_t *accepted_eces;
	struct port_address *ports; /* of the other ends, likewise */
	bool writes_in_order;
};

static inline size_t qp_group_count(const struct qp_group *group)
{
	return (size_t)group->contexts * group->n_peers + group->has_loopback;
}

/* Returns the address at which the platform's code sees a QP's part of an area. */
static inline uint64_t *qp_group_area(const struct qp_group *group, Wire__AreaKind kind,
				      size_t queue)
{
	const struct area *area = &group->areas[kind];

	return (uint64_t *)(area->memory->address + area->offset + queue * area->stride);
}

/*
 * Both take a set's groups, by NIC and NULL for a NIC that has none, and the set's id. The daemon
 * works on the NICs in parallel.
 *
 * The first has the QPs created, and maps them. Each group's first seven fields are set.
 */
int qp_groups_create(struct qp_group *const *by_nic, uint32_t id, const struct platform *platform);
/* After a call with `lower_ranks_only`, another connects the rest. */
int qp_groups_connect(struct qp_group *const *by_nic, uint32_t id, bool lower_ranks_only);

/* Returns the index that the QP's doorbell was last rung with. */
uint64_t qp_group_db_index(const struct qp_group *group, size_t queue);
/*
 * Posts an RDMA write of no bytes, which the peer's NIC acknowledges only while the peer's QP
 * exists. No kernel may use the QP, and its previous probe must have completed. `nic` is the
 * group's.
 */
void qp_group_post_probe(const struct qp_group *group, const struct own_nic *nic, size_t queue);
/* Returns false while the QP's last WQE has no CQE. Else sets its syndrome: 0 for success. */
bool qp_group_poll(const struct qp_group *group, size_t queue, uint32_t *syndrome);

/*
 * Waits until every WQE whose doorbell was rung has a CQE, good or bad, or its peer has gone. The
 * deadline is by deadline_now().
 */
int qp_group_drain(const struct qp_group *group, const struct peer_states *states,
		   uint64_t deadline);
/* Frees libepd's side of the group, and sends the daemon no request. Accepts NULL. */
void qp_group_free(struct qp_group *group);

#endif
