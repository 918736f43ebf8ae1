/*
 * An operation is a request that calls the backend, and so may block. It runs in four steps:
 *
 *   check (loop) -> work (worker) -> publish (loop) -> answer (loop)
 *
 * `work` uses only objects that the loop does not look at meanwhile, and `publish` puts its
 * results into the rank. The client may be gone by then. A rank runs one operation at a time.
 * On a backend with `never_blocks`, `work` runs on the loop too, unless it `frees_memory`.
 */
#ifndef EPD_DAEMON_JOB_OPERATION_H
#define EPD_DAEMON_JOB_OPERATION_H

#include "daemon/job/rank.h"

struct operation {
	const struct operation_kind *kind;
	struct rank *rank;
	struct packet request;
	uint64_t job;
	uint64_t took_ns[N_SETUP_PHASES];
	struct port_state ports[EPD_MAX_NICS];
	uint32_t region;
	struct rank_nic *nics[EPD_MAX_NICS];
	struct queue_set *sets[EPD_MAX_NICS];
	struct probes *probes;
	/* The next two are released at the end, unless `publish` has moved them elsewhere. */
	struct charge charge;
	struct control_qps *control_qps;
};

struct operation_kind {
	int (*check)(struct operation *operation); /* `work` follows if it returns 0 */
	int (*work)(struct operation *operation);
	/* The next two run only after a success, and may be NULL. The default answer is `done`. */
	int (*publish)(struct operation *operation);
	void (*answer)(struct operation *operation);
	bool frees_memory; /* always use a worker: unmapping touched pages is slow */
};

/* Starts the operation. On success it takes over the request, and the reply is sent later. */
int operation_start(const struct operation_kind *kind, struct rank *rank, struct packet *request);

#endif
