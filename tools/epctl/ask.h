/*
 * A command's connection to the daemon. Most commands are two functions that are passed to ask():
 * one turns the daemon's replies into JSON, and the other prints that JSON as a table. So --json
 * and the table always show the same facts.
 *
 * A session also has a connection to each daemon that has been replaced and still runs. Listings
 * and the status cover them all. If the serving daemon is replaced meanwhile, it connects again.
 */
#ifndef EPD_EPCTL_ASK_H
#define EPD_EPCTL_ASK_H

#include "libclient/base/connection.h"
#include "proto/util/failure.h"
#include "tools/common/output.h"
#include "tools/epctl/epctl.h"

enum {
	KEPT_REPLIES = 4
};

struct predecessor {
	struct replaced_daemon daemon;
	struct connection connection;
	int status;    /* not 0 once it has ended (EPD_ERR_DAEMON_LOST), or has failed to answer */
	uint32_t jobs; /* as of the last session_status */
	uint64_t last_event;
};

struct session {
	const struct invocation *invocation;
	struct connection connection; /* to the serving daemon */
	uint64_t last_event;
	struct predecessor predecessors[MAX_DAEMONS - 1];
	size_t n_predecessors;
	struct packet replies[KEPT_REPLIES];
	size_t n_replies;
	bool is_unmet; /* the command exits with EXIT_UNMET */
};

/* session_close must follow, even on failure, and returns the exit code for `status`. */
int session_open(struct session *session, const struct invocation *invocation);
int session_close(struct session *session, int status);

/* The session owns the reply, which stays valid until KEPT_REPLIES more have come. */
int session_call(struct session *session, const Wire__Packet *request,
		 Wire__Packet__BodyCase expected, const Wire__Packet **reply);
/* As session_call, to the daemon that runs `job`. */
int session_call_for(struct session *session, const Wire__JobInfo *job, const Wire__Packet *request,
		     Wire__Packet__BodyCase expected, const Wire__Packet **reply);
/*
 * Returns whether the predecessor has answered, and then `reply` must be released. One that hangs
 * is reported and left out from then on, since it must not hide the other daemons' jobs.
 */
bool predecessor_call(struct predecessor *predecessor, const Wire__Packet *request,
		      Wire__Packet__BodyCase expected, struct packet *reply);
/* Returns whether a daemon runs that this session cannot ask. */
bool session_is_partial(const struct session *session);

int session_status(struct session *session, const Wire__DaemonStatus **status);

enum listing_part {
	WITH_REPORTS = 1,
	WITH_QUEUES = 2,
	WITH_UNSETTLED_QUEUES = 4,
};

/* `parts` is a set of enum listing_part. `job` is an id, or 0 for all jobs. */
int session_list(struct session *session, unsigned parts, uint64_t job,
		 const Wire__Listing **listing);

/* Prints the answer as JSON or with `print`. Accepts NULL, from a failed allocation. */
int session_print(const struct session *session, const json_t *answer,
		  int (*print)(const json_t *answer));

/* Runs a whole command: connects, calls `answer`, and prints. Returns an exit code. */
int ask(const struct invocation *invocation, int (*answer)(struct session *session, json_t **json),
	int (*print)(const json_t *answer));

#endif
