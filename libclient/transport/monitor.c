#include "libclient/transport/monitor.h"

#include <stdio.h>
#include <stdlib.h>

#include <epd/proto/wqe.h>

#include "libclient/base/threads.h"
#include "libclient/bootstrap/process.h"
#include "libclient/transport/contexts.h"
#include "proto/util/clock.h"

/* A stopping kernel holds its GPU for up to this long, and its peers learn no sooner. */
#define PERIOD_NS (EPD_HOST_TICK_NS / 2)

static bool is_direct(const struct transport *transport, int rank)
{
	return !transport->states->peers[rank].needed_daemon;
}

static bool is_remote(const struct transport *transport, int rank)
{
	return transport->paths.peers[rank].daemon !=
	       transport->paths.peers[transport->paths.rank].daemon;
}

/*
 * Returns the same on every rank. A job with two daemons has opened its NICs, and so knows which
 * ranks are on `direct`.
 */
static bool needs_probes(const struct transport *transport)
{
	bool has_remote = false, has_direct = false;

	for (int rank = 0; rank < transport->paths.world; rank++) {
		has_remote |= is_remote(transport, rank);
		has_direct |= is_direct(transport, rank);
	}
	return has_remote && has_direct;
}

/* A QP has two ends, so a rank on `direct` has one to each rank that may probe it. */
static bool needs_probe(const struct epd_contexts *set, int rank)
{
	const struct transport *transport = set->transport;

	return set->positions[rank] >= 0 && is_remote(transport, rank) &&
	       (is_direct(transport, rank) || is_direct(transport, transport->paths.rank));
}

static bool has_probe(const struct monitor *monitor, int rank)
{
	return monitor->probes && monitor->probes->positions[rank] >= 0;
}

static int replace_probes(struct monitor *monitor, const int *peers, uint32_t n_peers)
{
	struct epd_contexts_options options = epd_contexts_defaults();
	struct epd_contexts *old = monitor->probes, *fresh;

	options.depth = EPD_MIN_DEPTH;
	options.peers = peers;
	options.n_peers = n_peers;
	TRY(contexts_create(monitor->transport, &options, &fresh));
	pthread_mutex_lock(&monitor->probing);
	monitor->probes = fresh;
	pthread_mutex_unlock(&monitor->probing);
	/* This fails only for a probe that is stuck, which the new set repeats. */
	if (old)
		(void)contexts_destroy(old, monitor->faults);
	return 0;
}

static int extend_probes(struct monitor *monitor, const struct epd_contexts *set)
{
	struct transport *transport = monitor->transport;
	int *peers = calloc((size_t)transport->paths.world, sizeof(*peers));
	struct step_args step = {STEP_CONTEXTS, peers ? 0 : fail_no_memory()};
	uint32_t count = 0;
	int status;

	for (int rank = 0; peers && rank < transport->paths.world; rank++) {
		step.payload[0] |= needs_probe(set, rank) && !has_probe(monitor, rank);
		if (needs_probe(set, rank) || has_probe(monitor, rank))
			peers[count++] = rank;
	}
	status = bootstrap_agree(transport->bootstrap, &step);
	if (!status && bootstrap_any(transport->bootstrap, 0))
		status = replace_probes(monitor, peers, count);
	free(peers);
	return status;
}

int monitor_create_contexts(struct monitor *monitor, const struct epd_contexts_options *options,
			    struct epd_contexts **contexts)
{
	char reason[FAILURE_TEXT_BYTES];
	struct epd_contexts *set;
	int status;

	TRY(contexts_create(monitor->transport, options, &set));
	status = needs_probes(monitor->transport) ? extend_probes(monitor, set) : 0;
	if (!status) {
		*contexts = set;
		return 0;
	}
	snprintf(reason, sizeof(reason), "%s", failure_text());
	(void)contexts_destroy(set, monitor->faults);
	return fail(status, "%s", reason);
}

/* Returns whether a kernel has waited long enough to record it, or the host is in a gather. */
static bool is_waiting(const struct transport *transport)
{
	const struct report_ext *ext = peer_states_report_ext(transport->states);

	for (int id = 0; id < EPD_MAX_SETS; id++)
		for (int slot = 0; slot < EPD_WAIT_SLOTS; slot++)
			if (shared_load(&transport->states->report->sets[id].waits[slot].status))
				return true;
	return shared_load(&ext->exchanges_begun) != shared_load(&ext->exchanges_ended);
}

/*
 * A failed probe puts its QP in the error state for good. So an idle job sends none, and outlasts
 * an outage of any length. Any wait starts probes of all peers, since only a few waits are
 * recorded, and their peers may be waiting for others.
 */
static void probe_peers(const struct epd_contexts *set)
{
	struct transport *transport = set->transport;
	bool may_post = is_waiting(transport);

	for (int rank = 0; rank < transport->paths.world; rank++) {
		const struct qp_group *group = contexts_qp_group_to(set, (size_t)rank);
		uint32_t syndrome;
		size_t queue;

		if (set->positions[rank] < 0 || !peer_state_is_unwatched(transport->states, rank))
			continue;
		queue = contexts_queue_to(set, 0, (size_t)rank);
		if (!qp_group_poll(group, queue, &syndrome))
			continue;
		if (syndrome)
			peer_state_probe_failed(transport->states, rank,
						syndrome == EPD_SYNDROME_RETRIES_EXCEEDED);
		else if (may_post)
			qp_group_post_probe(group, &transport->nics.of[group->nic], queue);
	}
}

/* A pidfd is opened anew each time, so that a healthy job holds no fd for each neighbour. */
static void check_neighbours(struct transport *transport)
{
	for (int rank = 0; rank < transport->paths.world; rank++) {
		pid_t pid = transport->paths.peers[rank].pid;

		if (pid && !peer_state_has_ended(transport->states, rank) && process_has_ended(pid))
			peer_state_process_ended(transport->states, rank);
	}
}

static void *run(void *argument)
{
	struct monitor *monitor = argument;
	struct transport *transport = monitor->transport;
	struct epd_report_page *report = transport->states->report;
	struct timespec next;

	do {
		if (transport->platform->ops->is_gpu)
			shared_store(&report->host_ticks, shared_load(&report->host_ticks) + 1);
		faults_poll(monitor->faults);
		pthread_mutex_lock(&monitor->probing);
		if (monitor->probes && shared_load(&report->fault_word))
			probe_peers(monitor->probes);
		pthread_mutex_unlock(&monitor->probing);
		if (shared_load(&report->fault_word) & EPD_ALARM_DAEMON_LOST)
			check_neighbours(transport);
		next = clock_timespec(clock_now() + PERIOD_NS);
	} while (sem_clockwait(&monitor->ending, CLOCK_MONOTONIC, &next));
	return NULL;
}

int monitor_start(struct monitor *monitor)
{
	sem_init(&monitor->ending, 0, 0);
	TRY(thread_start(&monitor->thread, "epd-monitor", run, monitor));
	monitor->is_running = true;
	return 0;
}

void monitor_end(struct monitor *monitor)
{
	if (!monitor->is_running)
		return;
	sem_post(&monitor->ending);
	pthread_join(monitor->thread, NULL);
	sem_destroy(&monitor->ending);
	monitor->is_running = false;
	faults_poll(monitor->faults);
}
