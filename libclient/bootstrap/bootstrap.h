/*
 * The bootstrap: how the ranks of a job talk on the host, with no NIC or GPU. It has one primitive,
 * an all-gather, which goes through the program's callback, over TCP (tcp.h), or through the daemon
 * if all ranks share one.
 *
 * A collective call is a sequence of steps. In a step (bootstrap_agree) each rank contributes one
 * message of a fixed size, and receives those of all ranks:
 *
 *	+---------+------+------+--------+-----------+------------+------------+
 *	| version | rank | step | status | params[6] | payload[3] | error text |
 *	+---------+------+------+--------+-----------+------------+------------+
 *	                                  must match   may differ
 *
 * A rank whose local work has failed still takes the step, with its status and text. All ranks then
 * return that error, so none waits for a rank that has given up. Data of a varying size is gathered
 * (bootstrap_gather) only after a step in which all ranks agreed on that size.
 *
 * What concerns only a pair of ranks goes in an exchange (exchange.h), so that a rank gets no more
 * than a fixed amount from each other. epd_join takes these steps:
 *
 *	step           each rank's work before it            gathered or exchanged
 *	STEP_JOIN      opens its device, creates its heap    -
 *	STEP_REGISTER  hands its heap to its daemon          -
 *	STEP_PATHS     maps its neighbours' heaps            whom it has mapped
 *	STEP_NICS *    probes ports, opens NICs, and has     ports, probes' results,
 *	               the daemons connect control QPs       rkeys, control QPs
 *	STEP_CONTEXTS  checks the options of its contexts    -
 *	STEP_QUEUES    has its daemon create the QPs         QPNs, PSNs and ECEs
 *	STEP_CONNECT   connects them, builds device state    -
 *
 * (*) Several steps, and none in a job that needs no QPs. epd_contexts_create takes the last three.
 */
#ifndef EPD_CLIENT_BOOTSTRAP_BOOTSTRAP_H
#define EPD_CLIENT_BOOTSTRAP_BOOTSTRAP_H

#include <epd/epd.h>

#include "libclient/base/connection.h"
#include "libclient/bootstrap/job_identity.h"
#include "libclient/peer_state.h"

/* A step's id tells that a rank is in another call than the others, and which. */
enum step_id {
	STEP_JOIN,
	STEP_REGISTER,
	STEP_NICS,
	STEP_PATHS,
	STEP_CONTEXTS,
	STEP_QUEUES,
	STEP_CONNECT,
	STEP_ALLOC,
	STEP_ALLGATHER,
	STEP_MOE,
	STEP_COLL,
};

enum {
	STEP_MAX_PARAMS = 6,
	STEP_PAYLOAD_WORDS = 3,
};

/* A value that must be the same on every rank. */
struct step_param {
	const char *what;
	uint64_t value;
	const char *(*name)(uint64_t value); /* formats it; NULL for a plain number */
};

/* One rank's contribution to a step. The params end at the first that has no `what`. */
struct step_args {
	enum step_id id;
	int status; /* of the local work; if not 0, failure_text() goes to the others */
	struct step_param params[STEP_MAX_PARAMS];
	uint64_t payload[STEP_PAYLOAD_WORDS]; /* read afterwards with bootstrap_payload */
};

struct bootstrap {
	int rank;
	int world;
	uint64_t timeout_ns;
	struct connection *connection; /* to the daemon; open by the first gather that needs it */
	const struct peer_states *states;

	epd_allgather_fn *allgather;
	void *context;
	struct tcp_group *tcp; /* NULL with a callback, or if gathers go through the daemon */
	struct job_identity identity;
	bool has_gathered;
	struct step_msg *msgs; /* of the latest step, by rank */
	uint64_t steps;	       /* rises with each, and is the same on all ranks after one */
	uint64_t exchanges;    /* since the rank got its report page */
};

/* `connection` and `states` must outlive it. bootstrap_deinit must follow, even on failure. */
int bootstrap_init(struct bootstrap *bootstrap, const struct epd_join_options *options,
		   struct connection *connection, const struct peer_states *states);
void bootstrap_deinit(struct bootstrap *bootstrap);
/* Returns false if a rank that cannot reach its daemon can still tell the others so. */
bool bootstrap_needs_daemon(const struct bootstrap *bootstrap);

/* Collective. Takes a step, and fails on all ranks if any has failed or a param differs. */
int bootstrap_agree(struct bootstrap *bootstrap, const struct step_args *step);
/* Returns a rank's payload of the latest step. The next step overwrites it. */
const uint64_t *bootstrap_payload(const struct bootstrap *bootstrap, int rank);
/* Returns the bits that any rank has set in one word of that payload. */
uint64_t bootstrap_any(const struct bootstrap *bootstrap, int word);
/* Collective. All ranks must be known to pass the same `bytes`. */
int bootstrap_gather(struct bootstrap *bootstrap, const void *mine, void *all, size_t bytes);
/* The body of epd_allgather: a step that agrees on `bytes`, and then the gather. */
int bootstrap_allgather(struct bootstrap *bootstrap, const void *mine, void *all, size_t bytes);

#endif
