#include "daemon/sd_notify.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/job/job.h"
#include "daemon/nic/pool.h"
#include "proto/util/clock.h"

/* A pool that cannot be filled only slows jobs' starts, and must not fail the unit. */
#define WARM_UP_NS (10 * NS_PER_S)
#define CLEAN_UP_NS (30 * NS_PER_S)

enum {
	WARM_UP_POLL_MS = 20,
	STATUS_MS = 1000,
	FEEDS_A_TIMEOUT = 4,
};

/*
 * A daemon that another service has started inherits that service's NOTIFY_SOCKET, and must not
 * send notifications in its name.
 */
static bool has_a_manager(void)
{
	const char *started = getenv("SYSTEMD_EXEC_PID");

	return getenv("NOTIFY_SOCKET") && (!started || strtol(started, NULL, 10) == getpid());
}

static bool pools_are_warm(const struct daemon *daemon)
{
	for (uint32_t n = 0; n < daemon->n_nics; n++) {
		const struct nic *nic = daemon->nics[n];

		if (nic->pool && nic->port.state.address.is_usable &&
		    pool_count(nic->pool) < daemon->options->pool_entries)
			return false;
	}
	return true;
}

static const char *state_of(const struct notifier *notifier)
{
	if (notifier->is_stopping)
		return "Stopping";
	if (!notifier->is_ready)
		return "Warming up";
	return notifier->daemon->is_drained ? "Drained" : "Serving";
}

static void update_status(struct notifier *notifier)
{
	const struct daemon *daemon = notifier->daemon;
	char status[STATUS_TEXT_BYTES];
	unsigned jobs = 0, up = 0;
	const struct job *job;

	TAILQ_FOREACH (job, &daemon->jobs, list_entry)
		jobs++;
	for (uint32_t n = 0; n < daemon->n_nics; n++)
		up += daemon->nics[n]->port.state.is_up;
	snprintf(status, sizeof(status), "STATUS=%s: %u job%s, backend %s, %u of %u ports up",
		 state_of(notifier), jobs, jobs == 1 ? "" : "s", daemon->backend->name, up,
		 daemon->n_nics);
	if (strcmp(status, notifier->status) != 0 && sd_notify(false, status) > 0)
		memcpy(notifier->status, status, sizeof(status));
}

/*
 * Returns the first NIC whose engine has queues but has not finished a pass for half of the
 * watchdog's timeout, or NULL.
 */
static const struct nic *find_stuck_engine(struct notifier *notifier)
{
	const struct daemon *daemon = notifier->daemon;
	const struct nic *stuck = NULL;
	uint64_t now = clock_now();

	for (uint32_t n = 0; n < daemon->n_nics; n++) {
		struct engine_watch *watch = &notifier->engines[n];
		uint64_t last_pass_ns = engine_last_pass_ns(daemon->nics[n]->engine);

		if (last_pass_ns == ENGINE_PARKED || last_pass_ns != watch->last_pass_ns)
			*watch = (struct engine_watch){last_pass_ns, now};
		else if (!stuck && now - watch->moved_ns >= notifier->watchdog_ns / 2)
			stuck = daemon->nics[n];
	}
	return stuck;
}

/* Runs on the loop, so a fed watchdog shows that both the loop and the engines are alive. */
static void feed_watchdog(struct notifier *notifier)
{
	const struct nic *stuck = find_stuck_engine(notifier);

	if (!stuck)
		sd_notify(false, "WATCHDOG=1");
	else if (!notifier->starves_watchdog)
		log_about(LOG_LEVEL_ERROR, LOG_FIELDS({"NIC", stuck->name}),
			  "the engine of %s stands still, so the watchdog is not fed", stuck->name);
	notifier->starves_watchdog = stuck != NULL;
}

static void on_tick(uv_timer_t *timer)
{
	struct notifier *notifier = timer->data;
	const struct daemon *daemon = notifier->daemon;
	bool becomes_ready =
		!notifier->is_ready && !notifier->is_stopping &&
		(pools_are_warm(daemon) || clock_now() - daemon->started_ns >= WARM_UP_NS);

	/* Once it is replaced, its successor speaks for the unit. */
	if (!daemon->is_service)
		return;
	notifier->is_ready |= becomes_ready;
	update_status(notifier);
	if (becomes_ready)
		sd_notify(false, "READY=1");
	if (notifier->watchdog_ns)
		feed_watchdog(notifier);
	uv_timer_start(timer, on_tick,
		       notifier->is_ready ? notifier->period_ms
					  : MIN(WARM_UP_POLL_MS, notifier->period_ms),
		       0);
}

void notifier_open(struct notifier *notifier, struct daemon *daemon)
{
	uint64_t watchdog_us;

	*notifier = (struct notifier){daemon, .is_there = has_a_manager(), .period_ms = STATUS_MS};
	daemon->is_service = notifier->is_there;
	if (!notifier->is_there)
		return;
	if (sd_watchdog_enabled(false, &watchdog_us) > 0) {
		notifier->watchdog_ns = watchdog_us * NS_PER_US;
		notifier->period_ms =
			MIN(STATUS_MS, notifier->watchdog_ns / FEEDS_A_TIMEOUT / NS_PER_MS + 1);
	}
	uv_timer_init(&daemon->loop, &notifier->timer);
	notifier->timer.data = notifier;
	uv_timer_start(&notifier->timer, on_tick, 0, 0);
}

void notifier_announce_stop(struct notifier *notifier)
{
	uint64_t time_ns = notifier->daemon->options->grace_ns + CLEAN_UP_NS;

	if (!notifier->daemon->is_service || notifier->is_stopping)
		return;
	notifier->is_stopping = true;
	update_status(notifier);
	sd_notifyf(false, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%ju", (uintmax_t)(time_ns / NS_PER_US));
}

void notifier_close(struct notifier *notifier)
{
	if (notifier->is_there)
		uv_close((uv_handle_t *)&notifier->timer, NULL);
}
