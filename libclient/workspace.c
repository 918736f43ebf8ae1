#include "libclient/workspace.h"

#include <stdlib.h>

#include "libclient/transport/contexts.h"
#include "proto/util/deadline.h"

enum {
	/*
	 * The slots in all rings of a set that is made for workspaces: 8 MiB with their CQs. A
	 * call's rows are spread over its peers, so the more there are, the fewer slots each needs.
	 */
	SET_SLOTS = 1 << 16,
	LEAST_DEPTH = 64, /* a NIC pins a page for each ring anyway */
};

enum {
	PAYLOAD_HAS_CONTEXTS,
	PAYLOAD_UNFIT_SETS,
	PAYLOAD_DEPTH,
};

/* The ranks that a workspace needs, in rising order. */
struct needs {
	int *peers;
	uint32_t count;
	uint32_t queued; /* those that are not on `store` */
};

void workspace_init(struct workspace *workspace, const struct workspace_ops *ops,
		    struct epd_job *job)
{
	*workspace = (struct workspace){.ops = ops, .job = job};
}

int workspace_check_not_recording(const struct workspace *workspace, const char *action)
{
	if (job_is_recording(workspace->job))
		return fail(EPD_ERR_INVALID, "%s cannot be %s while a graph is recorded",
			    workspace->ops->object_name, action);
	return 0;
}

int workspace_prepare(struct workspace *workspace, struct epd_contexts *contexts, const char *stem)
{
	struct epd_job *job = workspace->job;

	workspace->contexts = contexts;
	if (contexts &&
	    (contexts->transport != &job->transport || contexts->platform != &job->platform))
		return fail(EPD_ERR_INVALID, "the contexts must be this job's, and not `for_host`");
	return library_load_or_own(&job->libraries, stem, workspace->ops->kernels_name,
				   &workspace->library);
}

static int list_needs(const struct epd_job *job, const int *peers, uint32_t n_peers,
		      struct needs *needs)
{
	int *listed = needs->peers = calloc((size_t)job->world, sizeof(*listed));

	if (!listed)
		return fail_no_memory();
	for (uint32_t i = 0; peers && i < n_peers; i++)
		listed[peers[i]] = true;
	/* The list overwrites the marks, and never overtakes them. */
	for (int rank = 0; rank < job->world; rank++) {
		bool is_mapped = job->transport.paths.peers[rank].path == EPD_PATH_STORE;

		if (!is_mapped && (rank == job->rank || (peers && !listed[rank])))
			continue;
		listed[needs->count++] = rank;
		needs->queued += !is_mapped;
	}
	return 0;
}

static int check_reach(const struct workspace *workspace, const struct epd_contexts *set,
		       const struct needs *needs)
{
	for (uint32_t i = 0; i < needs->count; i++)
		if (needs->peers[i] != workspace->job->rank &&
		    set->positions[needs->peers[i]] == NOT_A_PEER)
			return fail(
				EPD_ERR_INVALID,
				"%s needs contexts with %s ranks, and rank %d is no peer of these",
				workspace->ops->user_name,
				needs->count + 1 < (uint32_t)workspace->job->world ? "more" : "all",
				needs->peers[i]);
	return 0;
}

/* Returns a bit for each id whose set the workspace cannot take. */
static uint64_t unfit_sets(const struct workspace *workspace, const struct needs *needs)
{
	const struct epd_job *job = workspace->job;
	uint64_t unfit = UINT64_MAX;

	for (int id = 0; id < EPD_MAX_SETS; id++) {
		const struct epd_contexts *set = job->transport.sets[id];

		if (set && (set == job->own_contexts || set->is_shared) &&
		    set->platform == &job->platform && !check_reach(workspace, set, needs))
			unfit &= ~(1ULL << id);
	}
	return unfit;
}

/* The depth of the job's own set is the most. */
static uint32_t depth_for(const struct epd_job *job, const struct needs *needs)
{
	uint32_t depth = job->own_contexts->view.depth;

	while (depth > LEAST_DEPTH && (uint64_t)depth * needs->queued > SET_SLOTS)
		depth /= 2;
	return depth;
}

static int create_shared_set(struct workspace *workspace, const struct needs *needs)
{
	struct epd_contexts_options options = epd_contexts_defaults();
	uint64_t depths = bootstrap_any(&workspace->job->bootstrap, PAYLOAD_DEPTH);

	options.depth = (uint32_t)(depths & -depths);
	options.peers = needs->peers;
	options.n_peers = needs->count;
	options.no_atomics = true;
	TRY(monitor_create_contexts(&workspace->job->monitor, &options, &workspace->contexts));
	workspace->contexts->is_shared = true;
	return 0;
}

/* Follows the step of workspace_connect. */
static int choose_set(struct workspace *workspace, const struct needs *needs)
{
	struct epd_job *job = workspace->job;
	uint64_t fit = ~bootstrap_any(&job->bootstrap, PAYLOAD_UNFIT_SETS);

	if (bootstrap_any(&job->bootstrap, PAYLOAD_HAS_CONTEXTS)) {
		workspace->contexts = workspace->contexts ?: job->own_contexts;
		return bootstrap_agree(
			&job->bootstrap,
			&(struct step_args){STEP_CONTEXTS,
					    check_reach(workspace, workspace->contexts, needs)});
	}
	if (!fit)
		return create_shared_set(workspace, needs);
	workspace->contexts = job->transport.sets[__builtin_ctzll(fit)];
	return 0;
}

int workspace_connect(struct workspace *workspace, const int *peers, uint32_t n_peers)
{
	struct needs needs = {0};
	struct step_args step = {STEP_CONTEXTS, list_needs(workspace->job, peers, n_peers, &needs)};
	int status;

	if (!step.status) {
		step.payload[PAYLOAD_HAS_CONTEXTS] = workspace->contexts != NULL;
		step.payload[PAYLOAD_UNFIT_SETS] = unfit_sets(workspace, &needs);
		step.payload[PAYLOAD_DEPTH] = depth_for(workspace->job, &needs);
	}
	status =
		bootstrap_agree(&workspace->job->bootstrap, &step) ?: choose_set(workspace, &needs);
	free(needs.peers);
	return status;
}

int workspace_alloc(struct workspace *workspace, uint64_t bytes)
{
	return epd_alloc(workspace->job, bytes, &workspace->heap);
}

int workspace_open_faults(struct workspace *workspace, struct epd_faults *state, bool has_masks)
{
	return fault_log_open(&workspace->faults, &workspace->job->faults, state, has_masks);
}

int workspace_clear_fault(struct workspace *workspace)
{
	TRY(fault_log_clear(&workspace->faults));
	job_after_clear(workspace->job);
	return 0;
}

bool workspace_needs_fill(const struct workspace *workspace, bool has_failed_before)
{
	return fault_log_needs_fill(&workspace->faults,
				    has_failed_before || job_is_recording(workspace->job));
}

bool workspace_allows_peer_writes(const struct workspace *workspace)
{
	return faults_allow_peer_writes(&workspace->job->faults,
					&workspace->job->transport.heap.memory);
}

int workspace_commit(struct workspace *workspace, const struct step_args *step)
{
	struct epd_job *job = workspace->job;

	TRY(bootstrap_agree(&job->bootstrap, step));
	LIST_INSERT_HEAD(&job->workspaces, workspace, link);
	workspace->contexts->workspaces++;
	return 0;
}

static void free_all_but_heap(struct workspace *workspace)
{
	workspace->ops->release(workspace);
	fault_log_close(&workspace->faults);
	memory_release(&workspace->state);
	free(workspace);
}

/* A job that is being freed frees all its sets itself. */
static int destroy_own_contexts(struct workspace *workspace)
{
	struct epd_contexts *set = workspace->own_contexts;
	struct epd_job *job = workspace->job;

	if (!set)
		return 0;
	workspace->own_contexts = NULL;
	pthread_mutex_lock(&job->api_lock);
	return job_unlock(job, contexts_destroy(set, &job->faults));
}

void workspace_free(struct workspace *workspace)
{
	destroy_own_contexts(workspace);
	epd_free(workspace->job, workspace->heap);
	free_all_but_heap(workspace);
}

/*
 * The drain is for this rank's own puts, which may still read the range. A peer that is late or was
 * given up may still write it, so the heap's next allocation takes care; see heap_alloc.
 */
int workspace_destroy(struct workspace *workspace)
{
	struct epd_job *job = workspace->job;
	int status;

	if (job_is_inherited(job))
		return 0;
	TRY(workspace_check_not_recording(workspace, "destroyed"));
	status = job_sync(job);
	if (!status)
		status = contexts_drain(workspace->contexts, deadline_now() + job->timeout_ns);
	if (!status)
		status = destroy_own_contexts(workspace);
	pthread_mutex_lock(&job->api_lock);
	job->transport.heap.may_be_written_late = true;
	LIST_REMOVE(workspace, link);
	workspace->contexts->workspaces--;
	pthread_mutex_unlock(&job->api_lock);
	workspace_free(workspace);
	return status;
}

int workspaces_drop_peers(struct epd_job *job)
{
	struct workspace *each;
	int status = 0;

	LIST_FOREACH (each, &job->workspaces, link)
		status = each->ops->drop_peers(each) ?: status;
	return status;
}

int workspaces_sync_all(struct epd_job *job)
{
	struct workspace *each;
	int status = 0;

	LIST_FOREACH (each, &job->workspaces, link)
		if (each->ops->sync)
			status = each->ops->sync(each) ?: status;
	return status;
}

void workspaces_free_all(struct epd_job *job)
{
	struct workspace *next;

	for (struct workspace *each = LIST_FIRST(&job->workspaces); each; each = next) {
		next = LIST_NEXT(each, link);
		free_all_but_heap(each);
	}
}
