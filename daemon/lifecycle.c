#include "daemon/lifecycle.h"

#include <sys/random.h>
#include <unistd.h>

#include "daemon/base/event_log.h"
#include "daemon/base/worker.h"
#include "daemon/job/ambiguous_names.h"
#include "daemon/job/rank.h"
#include "daemon/job/sampler.h"
#include "daemon/nic/nics.h"
#include "daemon/server/handover.h"
#include "daemon/server/predecessors.h"
#include "daemon/server/session.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

enum {
	CLEAN_UP_MS = 20000
};

int daemon_open(struct daemon *daemon, const struct options *options)
{
	int error;

	*daemon = (struct daemon){.options = options,
				  .on_port_change = ranks_show_ports,
				  .on_connection = session_new,
				  .started_ns = clock_now()};
	TAILQ_INIT(&daemon->jobs);
	error = uv_loop_init(&daemon->loop);
	if (error)
		return fail(EPD_ERR_SYSTEM, "starting the loop: %s", uv_strerror(error));
	daemon->loop.data = daemon;
	if (getrandom(&daemon->node, sizeof(daemon->node), 0) != sizeof(daemon->node))
		return fail_errno("getrandom");
	daemon->counters = calloc(1, sizeof(*daemon->counters));
	if (!daemon->counters)
		return fail_no_memory();
	TRY(event_log_open(daemon));
	TRY(sampler_open(daemon));
	TRY(workers_open(daemon));
	return nics_open(daemon);
}

static void on_clean_up_deadline(uv_timer_t *timer)
{
	log_error("a driver or a client's fd holds up the clean-up, which is left to the kernel");
	_exit(EXIT_FAILURE);
}

void daemon_close(struct daemon *daemon)
{
	uv_timer_t deadline;
	struct job *job;

	if (!daemon->loop.data)
		return;
	daemon->phase = DAEMON_ENDING;
	uv_timer_init(&daemon->loop, &deadline);
	uv_timer_start(&deadline, on_clean_up_deadline, CLEAN_UP_MS, 0);
	uv_unref((uv_handle_t *)&deadline);
	TAILQ_FOREACH (job, &daemon->jobs, list_entry)
		job_cut_off(job);
	sessions_free_all(daemon);
	handover_close(daemon);
	tenants_close_ledger(daemon);
	predecessors_free(daemon);
	sampler_close(daemon);
	ambiguous_names_free(daemon);
	nics_stop(daemon);
	uv_run(&daemon->loop, UV_RUN_DEFAULT);
	workers_close(daemon);
	uv_close((uv_handle_t *)&deadline, NULL);
	uv_run(&daemon->loop, UV_RUN_DEFAULT);
	nics_close(daemon);
	event_log_close(daemon);
	free(daemon->counters);
	uv_loop_close(&daemon->loop);
}
