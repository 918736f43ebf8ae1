/*
 * The ranks of one job that are on this node, and the states of all its ranks. The job exists for
 * as long as any of the local ranks does.
 */
#ifndef EPD_DAEMON_JOB_JOB_H
#define EPD_DAEMON_JOB_JOB_H

#include "daemon/base/event_log.h"
#include "daemon/client/byte_queue.h"
#include "daemon/client/client.h"
#include "proto/cause.h"

enum {
	KEPT_LAST_FAULTS = 16,
	RANK_INBOXES = 2,
};

/* The items that a rank has been sent in one exchange; see exchange.h. */
struct inbox {
	uint64_t exchange;
	int status; /* if an item did not fit */
	struct byte_queue items;
};

/*
 * The part of a `struct rank_base` that its job needs: who the rank is, and its two shared pages.
 * The modules that rank.h builds on get this and their own state, and never see the whole rank.
 */
struct rank_base {
	LIST_ENTRY(rank_base) list_entry; /* in its job's `members` */
	struct daemon *daemon;
	struct tenant *tenant;
	struct charge charge;  /* for its pages, its heap and its NICs */
	struct client *client; /* NULL once the connection has closed */
	struct job *job;       /* NULL once the rank is ending */
	uint32_t number;
	struct mapping status_page; /* only the daemon writes it */
	struct mapping report_page; /* the client writes it, so nothing on it is trusted */
	struct inbox inboxes[RANK_INBOXES];
	uint64_t send_deadline; /* not 0 while its items are on their way to other nodes */
};

/* The faults and masks of a job's local ranks, including those that have ended. Starts zeroed. */
struct job_incidents {
	uint64_t faults;
	uint64_t masks;
	/* The faults on which ranks have ended. They explain why other ranks then wait in vain. */
	struct epd_record last_faults[KEPT_LAST_FAULTS];
	uint32_t last_fault_ranks[KEPT_LAST_FAULTS];
	uint32_t n_last_faults;
};

struct job {
	TAILQ_ENTRY(job) list_entry;
	struct daemon *daemon;
	uint64_t id;
	uid_t uid;
	uint64_t started_ns;
	bool is_evicted;
	char name[EPD_MAX_NAME_BYTES + 1];
	uint8_t secret[JOB_SECRET_BYTES];
	uint32_t world;
	uint32_t present;
	LIST_HEAD(, rank_base) members;
	struct rank_base **ranks; /* the members by rank; NULL if not on this node */
	uint8_t *rank_states;	  /* epd_rank_state */
	uint64_t changes;	  /* counts the changes to `rank_states` */
	uint64_t *causes;	  /* this and the next two are copied to the status pages */
	uint64_t first_dead;
	uint64_t first_cause;
	struct control_qps *control_qps; /* to its other nodes */
	struct job_incidents incidents;
};

/* Puts `rank` into the job that has this uid and secret, which it creates if need be. */
int job_add_rank(struct rank_base *rank, const Wire__Join *join);
/* Sets the rank's state and tells the other ranks on every node, unless its state is final. */
void job_announce(struct rank_base *rank, enum epd_rank_state state);
/* Calls job_announce, takes the rank out of its job, and frees the job if it was the last. */
void job_remove_rank(struct rank_base *rank, enum epd_rank_state state);
/* Tells the ranks on every node that this daemon's queues are about to be destroyed. */
void job_cut_off(struct job *job);
/*
 * Ends every wait of the job's local ranks, and their connections. The job is freed in a later
 * iteration of the loop.
 */
void job_evict(struct job *job);

/* Applies a state that another node has sent. job_nudge_all must follow. */
void job_set_remote_state(struct job *job, uint32_t rank, enum epd_rank_state state,
			  struct cause cause);
void job_nudge_all(const struct job *job);

/* A job can span containers, and is visible to the tenants of all its ranks. */
bool job_shows_to(const struct job *job, const struct client *client);
/* Returns the job with this id, or NULL if there is none that the client may see. */
struct job *job_seen_by(const struct client *client, uint64_t id);
/*
 * Returns an id that is the same on all nodes. It reveals too little of the secret to help a guess.
 */
uint32_t job_key(const struct job *job);
/* Whether a rank on this node has reported a fault, or a rank anywhere has stopped for one. */
bool job_has_failed(const struct job *job);

/*
 * As event_log_add, for an event about a job or a rank, either of which may be NULL. It completes
 * `attr`, and makes the event visible to the tenants of the rank and of the job's members.
 */
void job_event(const struct job *job, const struct rank_base *rank, struct event_attr *attr,
	       const char *format, ...) __attribute__((format(printf, 4, 5)));

/* A service also answers for the jobs of the daemons that it has replaced. */
bool daemon_has_jobs(const struct daemon *daemon);
/* Refuses new jobs from now on, and stops the loop once the last job has ended. */
void daemon_drain(struct daemon *daemon);
/* Returns 0 if the daemon takes new jobs, and otherwise fails with the reason. */
int daemon_check_serving(const struct daemon *daemon);

#endif
