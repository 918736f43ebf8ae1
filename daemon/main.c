#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "daemon/life.h"
#include "daemon/listener.h"
#include "proto/clock.h"
#include "proto/failure.h"
#include "proto/text.h"

enum {
	EXIT_USAGE = 2
};

struct stopper {
	uv_signal_t interrupt;
	uv_signal_t terminate;
	uv_timer_t grace;
};

static void on_grace_over(uv_timer_t *timer)
{
	log_warning("the grace time is over, so the jobs that still run lose their queues");
	uv_stop(timer->loop);
}

static void on_stop_signal(uv_signal_t *handle, int number)
{
	struct daemon *daemon = handle->loop->data;
	struct stopper *stopper = handle->data;
	uint64_t grace_ns = daemon->options->grace_ns;

	if (number == SIGINT || daemon->phase == DAEMON_DRAINING || TAILQ_EMPTY(&daemon->jobs)) {
		log_info("stopping on signal %d", number);
		uv_stop(handle->loop);
		return;
	}
	log_info("stopping on signal %d: new jobs are refused, and running ones have %g s", number,
		 (double)grace_ns / NS_PER_S);
	daemon_drain(daemon);
	uv_timer_start(&stopper->grace, on_grace_over, grace_ns / NS_PER_MS, 0);
}

static void stopper_open(struct stopper *stopper, uv_loop_t *loop)
{
	uv_timer_init(loop, &stopper->grace);
	uv_signal_init(loop, &stopper->interrupt);
	uv_signal_init(loop, &stopper->terminate);
	stopper->interrupt.data = stopper->terminate.data = stopper;
	uv_signal_start(&stopper->interrupt, on_stop_signal, SIGINT);
	uv_signal_start(&stopper->terminate, on_stop_signal, SIGTERM);
}

static void stopper_close(struct stopper *stopper)
{
	uv_close((uv_handle_t *)&stopper->grace, NULL);
	uv_close((uv_handle_t *)&stopper->interrupt, NULL);
	uv_close((uv_handle_t *)&stopper->terminate, NULL);
	/* It is stopping already, and the clean-up has a deadline of its own. */
	signal(SIGINT, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
}

static int serve(struct daemon *daemon, struct listener *listener)
{
	const char *socket = daemon->options->socket;
	int status = listener_open(listener, daemon, socket);

	if (status)
		return status;
	log_info("version " EPD_VERSION ", backend %s, listening on %s", daemon->backend->name,
		 socket);
	uv_run(&daemon->loop, UV_RUN_DEFAULT);
	listener_close(listener);
	return 0;
}

static int run(const struct options *options)
{
	struct listener listener;
	struct stopper stopper;
	struct daemon daemon;
	int status = daemon_open(&daemon, options);

	if (!status) {
		stopper_open(&stopper, &daemon.loop);
		status = serve(&daemon, &listener);
		stopper_close(&stopper);
	}
	if (status)
		log_error("%s", failure_text());
	daemon_close(&daemon);
	return status;
}

/* Gives the limit that holds then. */
static uint64_t raise_limit(int resource)
{
	struct rlimit limit = {0};

	if (!getrlimit(resource, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resource, &limit);
	}
	return limit.rlim_cur;
}

/* What differs from a daemon with no settings, as a clean file would have it. */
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
	struct options options;
	uint64_t open_files;

	log_find_journal();
	if (options_parse(&options, argc, argv)) {
		log_error("%s", failure_text());
		return EXIT_USAGE;
	}
	if (options.purpose == PURPOSE_CHECK)
		print_settings(&options);
	if (options.purpose != PURPOSE_SERVE)
		return EXIT_SUCCESS;
	log_set_level(options.log_level);
	signal(SIGPIPE, SIG_IGN); /* the log's reader may go away */
	/* Each rank costs several fds, and what it registers is charged to the daemon. */
	open_files = raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
	/* As many again may be waiting to be closed. */
	if (open_files <= 2 * options.quotas.of[QUOTA_FDS])
		log_warning("one tenant can use up all %ju open files; raise ulimit -n, or lower "
			    "--max-fds",
			    (uintmax_t)open_files);
	return run(&options) ? EXIT_FAILURE : EXIT_SUCCESS;
}
