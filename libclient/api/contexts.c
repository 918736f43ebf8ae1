/* The public calls for sets of contexts, and for the faults that their kernels record. */
#include "libclient/transport/contexts.h"
#include "libclient/job.h"

int epd_contexts_create(struct epd_job *job, const struct epd_contexts_options *options,
			struct epd_contexts **contexts)
{
	REQUIRE_JOB(job);
	REQUIRE(contexts);
	*contexts = NULL;
	pthread_mutex_lock(&job->api_lock);
	return job_unlock(job, monitor_create_contexts(&job->monitor, options, contexts));
}

int epd_contexts_destroy(struct epd_contexts *contexts)
{
	struct epd_job *job;

	if (!contexts || job_is_inherited(JOB_OF(contexts->transport, transport)))
		return 0;
	job = JOB_OF(contexts->transport, transport);
	if (contexts == job->own_contexts)
		return fail(EPD_ERR_INVALID, "the job's own contexts last until epd_leave");
	pthread_mutex_lock(&job->api_lock);
	if (contexts->workspaces)
		return job_unlock(job,
				  fail(EPD_ERR_INVALID, "a MoE buffer or a communicator still uses "
							"these contexts; destroy that first"));
	return job_unlock(job, contexts_destroy(contexts, &job->faults));
}

int epd_view_for_layout(const struct epd_contexts *contexts, uint32_t layout_version,
			struct epd_view *view)
{
	REQUIRE(contexts);
	REQUIRE(view);
	REQUIRE_JOB(JOB_OF(contexts->transport, transport));
	if (layout_version != EPD_LAYOUT_VERSION)
		return fail(
			EPD_ERR_VERSION,
			"the program's device headers have layout version %u and libepd has %d; "
			"recompile the program and its kernels with this libepd's headers",
			layout_version, EPD_LAYOUT_VERSION);
	*view = contexts->view;
	return 0;
}

int epd_peer_counters(struct epd_job *job, int peer, struct epd_counters *counters)
{
	REQUIRE_JOB(job);
	REQUIRE(counters);
	*counters = (struct epd_counters){0};
	if (peer < 0 || peer >= job->world)
		return fail(EPD_ERR_INVALID, "there is no rank %d in a job of %d", peer,
			    job->world);
	pthread_mutex_lock(&job->api_lock);
	return job_unlock(job, contexts_count_posted(&job->transport, peer, counters));
}

int epd_fault_get(struct epd_job *job, struct epd_record *record)
{
	REQUIRE_JOB(job);
	return faults_get(&job->faults, record);
}

int epd_fault_clear(struct epd_job *job)
{
	REQUIRE_JOB(job);
	TRY(faults_clear_logs(&job->faults));
	TRY(contexts_clear_faults(&job->transport, &job->faults));
	job_after_clear(job);
	return 0;
}

int epd_nic_check(struct epd_job *job)
{
	REQUIRE_JOB(job);
	return nics_check(&job->transport.paths, job->states.status);
}
