/*
 * A job's control QPs: one RC QP to each of the job's other nodes. They carry heartbeats,
 * notices of ranks that end, and the ranks' exchanges, as RDMA writes into the other node's mailbox
 * (mailbox.h). Their PDs are the daemon's own, and hold no MR but this job's mailbox.
 *
 * They may be connected in several requests, so that the first QPs can carry the addresses of the
 * rest. The loop uses only those with `is_connected`, and a worker only the others.
 */
#ifndef EPD_DAEMON_JOB_CONTROL_QPS_H
#define EPD_DAEMON_JOB_CONTROL_QPS_H

#include "daemon/backend/verbs/control_qp.h"
#include "daemon/base/worker.h"
#include "daemon/client/tenant.h"
#include "daemon/job/mailbox.h"
#include "daemon/job/stream.h"
#include "proto/packet.h"

struct remote_node {
	struct control_qp qp;
	uint32_t nic;
	uint32_t rkey;
	uint64_t heartbeat_ns; /* the heartbeat period that the other node asks for */
	uint64_t next_heartbeat;
	uint32_t n_notices_posted; /* how many of `notices` were posted to it */
	uint64_t last_heartbeat_ns;
	bool is_silent;
	bool is_connected;
	struct stream stream;
};

struct control_qps {
	struct daemon *daemon;
	struct job *job;  /* from heartbeat_attach to heartbeat_detach */
	uint32_t holders; /* its rank or job, and an operation that connects more of it */
	uint32_t n_unconnected;
	struct charge charge;
	struct mailbox mailbox;
	struct domain *domains[EPD_MAX_NICS];
	struct mr mrs[EPD_MAX_NICS];
	struct port_state ports[EPD_MAX_NICS]; /* a copy for the worker, made when it starts */

	uint64_t *notices; /* of this node's ranks, in order */
	uint32_t n_notices;
	bool sends_heartbeats;
	uint64_t linger_until;
	uv_timer_t timer;
	struct task task;
	struct remote_node to[]; /* by node; our own is unused */
};

/* How often this daemon wants a heartbeat from each other node. */
uint64_t heartbeat_period_ns(const struct daemon *daemon);

/* Checks the request, and charges the tenant. control_qps_free must follow a success. */
int control_qps_new(struct tenant *tenant, const Wire__OpenControlQps *request, uint32_t world,
		    struct control_qps **out);
/* control_qps_open and control_qps_connect may block, so they run on a worker. */
int control_qps_open(struct control_qps *qps);
int control_qps_connect(struct control_qps *qps, const Wire__ConnectControlQps *request);
/* On the loop, after control_qps_connect has succeeded. */
void control_qps_mark_connected(struct control_qps *qps, const Wire__ConnectControlQps *request);
struct control_qp_addr control_qps_own_addr(const struct control_qps *qps, uint32_t node);

/* Frees the QPs if the caller is their last holder. Accepts NULL. */
void control_qps_free(struct control_qps *qps);

#endif
