/*
 * The state that all parts of the daemon share. Only the loop's thread may touch it.
 *
 * The daemon has three kinds of thread:
 *
 *   the loop  runs libuv, and owns clients, jobs, ranks, tenants and quotas. It never blocks.
 *   workers   make one blocking call each, such as creating QPs, for the loop (base/worker.h).
 *   engines   one for each NIC, poll the queues' doorbell indices (queue/engine.h).
 *
 * This header is below every folder, so it only declares the types that it points to.
 */
#ifndef EPD_DAEMON_DAEMON_H
#define EPD_DAEMON_DAEMON_H

#include <stdbool.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <uv.h>

#include <epd/proto/layout.h>

enum daemon_phase {
	DAEMON_SERVING,
	DAEMON_DRAINING,
	DAEMON_ENDING,
};

/* A connection is accepted by this daemon, or forwarded by the one that has replaced it. */
enum connection_origin {
	ACCEPTED,
	FORWARDED_TENANT,
	FORWARDED_ADMINISTRATOR,
};

struct daemon {
	uv_loop_t loop;
	struct workers *workers;
	enum daemon_phase phase;
	bool is_drained; /* by `epctl drain`: it takes no new job, but keeps running */
	struct event_log *event_log;
	struct counters *counters;
	struct sampler *sampler;
	const struct options *options;
	const struct backend *backend;
	struct nic *nics[EPD_MAX_NICS];
	uint32_t n_nics;
	struct inventory *inventory; /* has copies of the ports of `nics`; none on `soft` */
	/* Called after any change to a port's state, so that nic/ need not know about ranks. */
	void (*on_port_change)(struct daemon *daemon);
	/* Takes each new connection, so that its sources need not know about requests. */
	void (*on_connection)(struct daemon *daemon, int socket, enum connection_origin origin);
	uint64_t node; /* a random id, by which clients tell whether they share a daemon */
	uint64_t started_ns;
	uint64_t last_job_id; /* while it has no ledger */
	LIST_HEAD(, tenant) tenants;
	uint32_t tenants_throttled;
	LIST_HEAD(, client) clients;
	TAILQ_HEAD(, job) jobs;
	LIST_HEAD(, rendezvous) forming; /* the rendezvous that still lack members */
	LIST_HEAD(, rendezvous) parts;	 /* complete and healthy ones of named parts of a launch */
	struct ambiguous_name *ambiguous_names;

	/* For `epd --replace`: see server/handover.h. */
	bool is_service;	 /* it is the main process of a systemd unit */
	bool is_replaced;	 /* it accepts no connection, and ends after its last job */
	uv_prepare_t idle_check; /* runs once it is replaced */
	struct listener *listener;
	struct ledger *ledger;
	struct client *newcomer;     /* has got a Handover, and has yet to commit */
	struct successor *successor; /* from a Commit on */
	struct sd_pipe *sd_pipe;
	LIST_HEAD(, predecessor) predecessors;
};

static inline void handle_free_data(uv_handle_t *handle)
{
	free(handle->data);
}

/* Closes a libuv handle, and frees the object in its `data` once the loop has released it. */
static inline void handle_close_and_free(void *handle)
{
	uv_close(handle, handle_free_data);
}

#endif
