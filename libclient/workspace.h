/*
 * What a library on top of the core, such as MoE or the collectives, holds for one of its objects:
 * a range of the heap, a set of contexts, a file of kernels, state on the device and a fault log.
 * The core knows such objects only as workspaces, and reaches the rest through workspace_ops.
 *
 * Creation is collective, and takes this order:
 *
 *	workspace_init
 *	with api_lock:  workspace_prepare, then a step in which the ranks agree on the options,
 *	                then workspace_connect
 *	without it:     workspace_alloc
 *	with api_lock:  create `state`, open `faults` and start the kernels; workspace_commit
 *
 * After a failure at any point, workspace_free undoes it. Destruction is not collective.
 */
#ifndef EPD_CLIENT_WORKSPACE_H
#define EPD_CLIENT_WORKSPACE_H

#include "libclient/job.h"
#include "libclient/transport/context_set.h"

struct workspace;

struct workspace_ops {
	const char *object_name;  /* for messages, as in "<object_name> cannot be created" */
	const char *user_name;	  /* for messages, as in "<user_name> needs contexts" */
	const char *kernels_name; /* of the file of kernels that comes with libepd */

	/* Makes the device state forget the peers that were dropped. Called with `api_lock`. */
	int (*drop_peers)(struct workspace *workspace);
	/* Waits for the object's own streams, as the rank leaves. NULL if it has none. */
	int (*sync)(struct workspace *workspace);
	/* Releases what the object holds besides its workspace. It may be half built. */
	void (*release)(struct workspace *workspace);
};

/* The first member of an object from malloc, so that both have one address. */
struct workspace {
	LIST_ENTRY(workspace) link;
	const struct workspace_ops *ops;
	struct epd_job *job;
	struct epd_contexts *contexts;
	struct epd_contexts *own_contexts; /* a further set that goes with the object, or NULL */
	struct epd_library *library;
	void *heap; /* the start of its range */
	struct memory state;
	struct fault_log faults;
};

void workspace_init(struct workspace *workspace, const struct workspace_ops *ops,
		    struct epd_job *job);
/* Fails while the job records a graph. `action` is "created" or "destroyed". */
int workspace_check_not_recording(const struct workspace *workspace, const char *action);
/* Takes `contexts` and loads the kernels at `stem`. Either may be NULL, for libepd's own. */
int workspace_prepare(struct workspace *workspace, struct epd_contexts *contexts, const char *stem);
/*
 * Collective. Settles `contexts`, through which the kernels reach the ranks on `store` and `peers`,
 * or all ranks if that is NULL. Two ranks list each other, or neither does. Unless the program has
 * given a set, it takes the first that has those peers, and otherwise makes one with no others.
 */
int workspace_connect(struct workspace *workspace, const int *peers, uint32_t n_peers);
/* Collective. Allocates the range of the heap, which is zeroed. */
int workspace_alloc(struct workspace *workspace, uint64_t bytes);
/* `state` is zeroed memory on the device. */
int workspace_open_faults(struct workspace *workspace, struct epd_faults *state, bool has_masks);
/* Collective. Takes creation's last step and, if all ranks pass it, adds it to the job. */
int workspace_commit(struct workspace *workspace, const struct step_args *step);
/* Frees an object that is not in the job's list, with its range of the heap. */
void workspace_free(struct workspace *workspace);
/* Waits for the job's stream and the contexts' QPs, and then frees a committed object. */
int workspace_destroy(struct workspace *workspace);

int workspace_clear_fault(struct workspace *workspace);
/* Returns whether the kernel that fills a failed call's outputs must follow the latest launch. */
bool workspace_needs_fill(const struct workspace *workspace, bool has_failed_before);
/* Returns whether peers may write straight into the outputs of the program's calls. */
bool workspace_allows_peer_writes(const struct workspace *workspace);

/* Both calls go through all of the job's workspaces, and return the last error. */
int workspaces_drop_peers(struct epd_job *job);
int workspaces_sync_all(struct epd_job *job);
/* For a job that is being freed, whose heap goes as a whole. */
void workspaces_free_all(struct epd_job *job);

#endif
