#include "libclient/workspace.h"

#include <stdlib.h>

#include "libclient/transport/contexts.h"
#include "proto/util/deadline.h"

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

	workspace->contexts = contexts ?: job->own_contexts;
	TRY(contexts_check_whole(workspace->contexts, &job->transport, workspace->ops->user_name));
	return library_load_or_own(&job->libraries, stem, workspace->ops->kernels_name,
				   &workspace->library);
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
