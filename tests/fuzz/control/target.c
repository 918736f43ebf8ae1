/*
 * Three clients talk to a new daemon, whose loop this thread turns. Every request must be answered,
 * and once the clients have gone nothing may be left. TEST_FUZZ_BACKEND is for the NIC model.
 */
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "daemon/job/rank.h"
#include "daemon/lifecycle.h"
#include "daemon/server/listener.h"
#include "proto/util/clock.h"
#include "tests/fuzz/control/caller.h"
#include "tests/fuzz/control/files.h"

enum {
	N_CALLERS = 3,
	TICK_MS = 1,
};

static struct options options;

static void turn_loop(struct daemon *daemon, int patience_ms)
{
	poll(&(struct pollfd){uv_backend_fd(&daemon->loop), POLLIN}, 1, patience_ms);
	uv_run(&daemon->loop, UV_RUN_NOWAIT);
}

static bool is_at_work(const struct daemon *daemon)
{
	const struct client *client;

	LIST_FOREACH (client, &daemon->clients, list_entry)
		if (client->waiter.is_waiting || (client->rank && client->rank->is_busy))
			return true;
	return false;
}

/* Only a gather, a listing and items for another node may wait for others. */
static void settle(struct daemon *daemon)
{
	const struct client *client;

	turn_loop(daemon, 0);
	while (is_at_work(daemon))
		turn_loop(daemon, TICK_MS);
	LIST_FOREACH (client, &daemon->clients, list_entry)
		CHECK(!client->reply_is_due || client->rendezvous_slot || client->listing ||
		      (client->rank && client->rank->base.send_deadline));
}

static void act(struct daemon *daemon, struct caller *callers, const struct step *step)
{
	struct caller *caller = &callers[step->header.client % N_CALLERS];

	switch (step->header.action % N_ACTIONS) {
	case ACTION_SCRIBBLE:
		caller_scribble(caller, step->payload);
		break;
	case ACTION_HANG_UP:
		caller_hang_up(caller);
		break;
	case ACTION_SHUT_DOWN:
		if (caller->socket >= 0)
			shutdown(caller->socket, step->header.fd_kind % 2 ? SHUT_WR : SHUT_RD);
		break;
	case ACTION_WAIT:
		clock_sleep(TICK_MS * NS_PER_MS);
		break;
	case ACTION_DRAIN:
		daemon_drain(daemon);
		break;
	default:
		if (caller->socket < 0)
			caller_connect(caller, daemon, step->header.identity);
		caller_send(caller, &callers[caller == callers], step);
	}
}

/* False if the daemon is to stop under its clients. A replaced one may do so by itself. */
static bool converse(struct daemon *daemon, struct caller *callers, struct input input)
{
	while (input.size && daemon->phase != DAEMON_ENDING) {
		struct step step = step_read(&input);

		if (step.header.action % N_ACTIONS == ACTION_STOP)
			return false;
		act(daemon, callers, &step);
		turn_loop(daemon, 0);
		if (!(step.header.flags & STEP_HURRIES))
			settle(daemon);
		for (int i = 0; i < N_CALLERS && !(step.header.flags & STEP_LEAVES_UNREAD); i++)
			caller_read(&callers[i]);
	}
	return !daemon->is_replaced;
}

static void hang_up_all(struct caller *callers)
{
	for (int i = 0; i < N_CALLERS; i++)
		caller_hang_up(&callers[i]);
}

static void check_empty(const struct daemon *daemon)
{
	CHECK(LIST_EMPTY(&daemon->tenants) && !daemon->tenants_throttled);
	CHECK(LIST_EMPTY(&daemon->clients));
	CHECK(TAILQ_EMPTY(&daemon->jobs));
	CHECK(LIST_EMPTY(&daemon->forming));
}

static void run_daemon(struct input input)
{
	struct caller callers[N_CALLERS] = {CALLER_INIT, CALLER_INIT, CALLER_INIT};
	int never_readable = eventfd(0, 0); /* only a daemon with a listener can be replaced */
	struct listener listener;
	struct daemon daemon;

	CHECK(!daemon_open(&daemon, &options));
	CHECK(!listener_inherit(&listener, &daemon, never_readable));
	fd_close(&never_readable);
	if (converse(&daemon, callers, input)) {
		hang_up_all(callers);
		listener_close(daemon.listener);
		/* A NIC's monitor keeps the loop alive, so there a leak shows as a time-out. */
		while (!LIST_EMPTY(&daemon.tenants) && uv_loop_alive(&daemon.loop))
			turn_loop(&daemon, TICK_MS);
		check_empty(&daemon);
		CHECK(!daemon.nics[0]->ranks);
	}
	listener_close(daemon.listener);
	daemon_close(&daemon);
	check_empty(&daemon);
	hang_up_all(callers);
}

/*
 * The quotas are low enough for an input to reach, and keep each input small. A replaced daemon
 * whose link closes connects to the socket, which must be no real daemon's.
 */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	char *backend = getenv("TEST_FUZZ_BACKEND") ?: "soft";
	char *flags[] = {"epd",
			 "--backend",
			 backend,
			 "--socket=/nonexistent/epd.sock",
			 "--max-connections=3",
			 "--max-queues=64",
			 "--max-pinned=16M",
			 "--max-fds=48",
			 "--pool=1",
			 "--pool-queues=2",
			 "--heartbeat-timeout=0.1"};

	CHECK(!options_parse(&options, sizeof(flags) / sizeof(flags[0]), flags));
	log_set_level(LOG_LEVEL_ERROR);
	/* The symbolizer is a child process, and must not start a model of its own. */
	unsetenv("LD_PRELOAD");
	/* Libraries keep some fds from their first use on. */
	run_daemon((struct input){0});
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct census before = census_take(), after;

	run_daemon((struct input){data, size});
	after = census_take();
	CHECK(after.fds == before.fds);
	CHECK(after.memfd_mappings == before.memfd_mappings);
	return 0;
}
