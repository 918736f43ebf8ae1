/* The program `epd`: its settings, resource limits and signals, and the run of the loop. */
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/event_log.h"
#include "daemon/base/signals.h"
#include "daemon/client/ledger.h"
#include "daemon/detach.h"
#include "daemon/job/job.h"
#include "daemon/lifecycle.h"
#include "daemon/sd_notify.h"
#include "daemon/server/predecessors.h"
#include "daemon/takeover.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"
#include "proto/util/text.h"

enum {
	EXIT_USAGE = 2
};

struct process {
	struct options options;
	struct daemon daemon;
	struct listener listener;
	struct notifier notifier;
	struct takeover takeover;
	int detach_channel; /* -1 unless a caller of --detach waits */
	uv_signal_t interrupt;
	uv_signal_t terminate;
	uv_signal_t hang_up;
	uv_timer_t grace;
};

static void on_grace_over(uv_timer_t *timer)
{
	log_warning("the grace time is over, so the jobs that still run lose their queues");
	uv_stop(timer->loop);
}

/*
 * systemd signals only the unit's main process (KillMode=process), so that the replaced daemons
 * outlive its crash. A stop has to be passed on to them.
 */
static void signal_service(const struct daemon *daemon, int number)
{
	if (daemon->is_service)
		predecessors_signal(daemon, number);
}

static void on_stop_signal(uv_signal_t *handle, int number)
{
	struct process *process = handle->data;
	struct daemon *daemon = &process->daemon;
	uint64_t grace_ns = process->options.grace_ns;

	notifier_announce_stop(&process->notifier);
	if (number == SIGINT || uv_is_active((uv_handle_t *)&process->grace) ||
	    (!daemon->is_replaced && !daemon_has_jobs(daemon))) {
		log_info("stopping on signal %d", number);
		uv_stop(handle->loop);
		return;
	}
	log_info("stopping on signal %d: new jobs are refused, and running ones have %g s", number,
		 (double)grace_ns / NS_PER_S);
	/* A replaced daemon stops by itself, and still admits a job whose ranks have arrived. */
	if (!daemon->is_replaced)
		daemon_drain(daemon);
	signal_service(daemon, SIGTERM);
	uv_timer_start(&process->grace, on_grace_over, grace_ns / NS_PER_MS, 0);
}

/* Each rank costs several fds, and as many again may be waiting to be closed. */
static void warn_of_few_files(const struct options *options)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) &&
	    limit.rlim_cur <= 2 * options->quotas.of[QUOTA_FDS])
		log_warning("one tenant can use up all %ju open files; raise ulimit -n, or lower "
			    "--max-fds",
			    (uintmax_t)limit.rlim_cur);
}

/*
 * Reloads the settings. Only administrators see the events, because those name the file and may
 * quote it, and tenants may have no right to read it.
 */
static void on_hang_up(uv_signal_t *handle, int number)
{
	struct event_attr reload = {"reload", LOG_LEVEL_INFO, .is_for_administrators = true};
	struct process *process = handle->data;

	if (options_reload(&process->options)) {
		reload.level = LOG_LEVEL_ERROR;
		event_log_add(&process->daemon, &reload, "the old settings stay in force: %s",
			      failure_text());
		return;
	}
	daemon_share_settings(&process->daemon);
	warn_of_few_files(&process->options);
	event_log_add(&process->daemon, &reload, "reloaded %s", process->options.config_path);
}

static void watch_signal(struct process *process, uv_signal_t *handle, uv_signal_cb callback,
			 int number)
{
	uv_signal_init(&process->daemon.loop, handle);
	handle->data = process;
	uv_signal_start(handle, callback, number);
}

/*
 * Ignores the signal from now on: the daemon is stopping, and the clean-up has its own timeout. It
 * is blocked first, since closing the handle restores its default action.
 */
static void ignore_signal(uv_signal_t *handle)
{
	int number = handle->signum;

	signals_block();
	uv_close((uv_handle_t *)handle, NULL);
	signal(number, SIG_IGN);
}

static int serve(struct process *process)
{
	struct daemon *daemon = &process->daemon;

	if (!daemon->listener)
		TRY(listener_open(&process->listener, daemon, &process->options));
	log_about(LOG_LEVEL_INFO,
		  LOG_FIELDS({"VERSION", EPD_VERSION}, {"BACKEND", daemon->backend->name}),
		  "version " EPD_VERSION ", backend %s, listening on %s", daemon->backend->name,
		  process->options.socket);
	notifier_open(&process->notifier, daemon);
	detach_finish(&process->detach_channel);
	uv_run(&daemon->loop, UV_RUN_DEFAULT);
	signal_service(daemon, SIGINT);
	notifier_close(&process->notifier);
	return 0;
}

static int run(struct process *process)
{
	struct takeover *takeover = &process->takeover;
	int status = takeover_init(takeover, &process->options);

	if (!status)
		status = daemon_open(&process->daemon, &process->options);
	/* Before the signals are caught, so that they can end a wait for a hung old daemon. */
	if (!status && takeover->link >= 0)
		status = takeover_commit(takeover, &process->daemon, &process->listener);
	takeover_deinit(takeover);
	if (!status) {
		uv_timer_init(&process->daemon.loop, &process->grace);
		watch_signal(process, &process->interrupt, on_stop_signal, SIGINT);
		watch_signal(process, &process->terminate, on_stop_signal, SIGTERM);
		watch_signal(process, &process->hang_up, on_hang_up, SIGHUP);
		status = serve(process);
		uv_close((uv_handle_t *)&process->grace, NULL);
		ignore_signal(&process->interrupt);
		ignore_signal(&process->terminate);
		ignore_signal(&process->hang_up);
	}
	if (status)
		log_error("%s", failure_text());
	listener_close(process->daemon.listener);
	daemon_close(&process->daemon);
	return status;
}

/*
 * The kernel gives an mlx5 context rights by the capabilities of the thread that opens it: raw
 * packets with CAP_NET_RAW, and the NIC's internal resources with CAP_SYS_RAWIO. The rights stay
 * with the context, which path `direct` hands to a client. The daemon needs neither.
 * Capabilities belong to a thread, so this must run before any other thread has started.
 */
static int drop_capabilities(void)
{
	const __u32 lent = CAP_TO_MASK(CAP_NET_RAW) | CAP_TO_MASK(CAP_SYS_RAWIO);
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	if (syscall(SYS_capget, &header, sets))
		return fail_errno("reading the daemon's capabilities");
	/* epd.service grants neither capability, and its system call filter forbids capset. */
	if (!(sets[0].permitted & lent))
		return 0;
	sets[0].effective &= ~lent;
	sets[0].permitted &= ~lent;
	sets[0].inheritable &= ~lent;
	return syscall(SYS_capset, &header, sets)
		       ? fail_errno("dropping CAP_NET_RAW and CAP_SYS_RAWIO")
		       : 0;
}

static void raise_limit(int resource)
{
	struct rlimit limit;

	if (!getrlimit(resource, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resource, &limit);
	}
}

/* Prints the settings that differ from the defaults, in the syntax of the file. */
static void print_settings(const struct options *options)
{
	char escaped[TEXT_ESCAPED_BYTES(OPTION_TEXT_BYTES)];

	printf("# %s %s\n", text_escape(options->config_path, escaped, sizeof(escaped)),
	       options->config_is_missing ? "does not exist, so the defaults hold" : "is valid");
	for (size_t i = 0; i < N_OPTIONS; i++) {
		struct option_description option = options_describe(options, i);

		if (option.origin != ORIGIN_DEFAULT)
			printf("%s = %s\n", option.key,
			       text_escape(option.value, escaped, sizeof(escaped)));
	}
}

int main(int argc, char **argv)
{
	struct process process = {.detach_channel = -1};
	struct options *options = &process.options;

	log_find_journal();
	if (options_parse(options, argc, argv)) {
		log_error("%s", failure_text());
		return EXIT_USAGE;
	}
	if (options->purpose == PURPOSE_CHECK)
		print_settings(options);
	if (options->purpose != PURPOSE_SERVE)
		return EXIT_SUCCESS;
	log_set_level(options->log_level);
	if (drop_capabilities() || (options->detaches && detach_start(&process.detach_channel))) {
		log_error("%s", failure_text());
		return EXIT_FAILURE;
	}
	signal(SIGPIPE, SIG_IGN); /* the log's reader may go away */
	signal(SIGXFSZ, SIG_IGN); /* or its file may reach the size limit */
	signal(SIGHUP, SIG_IGN);  /* until the loop handles it */
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_FSIZE);   /* rings and pages are memfds */
	raise_limit(RLIMIT_MEMLOCK); /* what a rank registers is charged to the daemon */
	warn_of_few_files(options);
	return run(&process) ? EXIT_FAILURE : EXIT_SUCCESS;
}
