/*
 * A job's life: joining, dropping dead peers, and leaving. This file calls each layer in order.
 * bootstrap/bootstrap.h lists the steps of a join, whose number does not depend on the number of
 * QPs.
 */
#include "libclient/job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "libclient/base/forks.h"
#include "libclient/base/settings.h"
#include "libclient/bootstrap/arrival.h"
#include "libclient/bootstrap/join_options.h"
#include "libclient/bootstrap/restart.h"
#include "libclient/transport/contexts.h"
#include "libclient/transport/device_state.h"
#include "libclient/transport/region.h"
#include "libclient/workspace.h"
#include "proto/util/deadline.h"
#include "proto/util/failure.h"

enum {
	PAYLOAD_SECRET, /* two words */
	PAYLOAD_DAEMON = 2,
};

enum {
	PAYLOAD_NODE,
	PAYLOAD_NICS,
	PAYLOAD_ROUTED,
};

/* What a rank needs only while it joins. The job's secret is the one that rank 0 draws. */
struct offer {
	const struct epd_join_options *options;
	struct device_export heap;
	uint64_t secret[JOB_SECRET_BYTES / sizeof(uint64_t)];
};

static int job_prepare(struct epd_job *job, struct offer *offer)
{
	const struct epd_join_options *options = offer->options;
	struct paths *paths = &job->transport.paths;
	struct symmetric_heap *heap = &job->transport.heap;

	/* Read before the first all-gather, so that ranks that are threads can take turns to set
	 * it. */
	paths->peers[job->rank].node = settings_node(job->connection.node);
	TRY(paths_force(paths, options->path));
	TRY(platform_open(&job->platform, options->platform, options->device));
	job->faults.stops = options->on_fault ? options->on_fault == EPD_ON_FAULT_STOP
					      : job->platform.ops->is_gpu;
	TRY(heap_create(heap, &job->platform, options->memory, paths_will_use_soft(paths),
			&offer->heap));
	heap->is_unpinned = !job->platform.ops->is_gpu && paths->queue_path == EPD_PATH_SOFT;
	TRY(paths_plan_flushes(paths, &heap->memory));
	if (getrandom(offer->secret, sizeof(offer->secret), 0) != sizeof(offer->secret))
		return fail_errno("getrandom");
	return 0;
}

static const char *on_fault_name(uint64_t stops)
{
	return stops ? "stop" : "continue";
}

/* STEP_JOIN: opens the device, creates the heap, and compares the ranks' options. */
static int job_agree(struct epd_job *job, struct offer *offer)
{
	int status = job_prepare(job, offer); /* first, since it sets what the step compares */
	struct step_args step = {STEP_JOIN,
				 status,
				 {{"the number of ranks", (uint64_t)job->world},
				  {"the heap size", job->transport.heap.size},
				  {"the platform", job->platform.number, platform_name},
				  {"the path", job->transport.paths.forced, forced_path_name},
				  {"the heap's memory", epd_heap_memory(job), heap_memory_name},
				  {"on_fault", job->faults.stops, on_fault_name}},
				 {offer->secret[0], offer->secret[1], job->connection.node}};

	TRY(bootstrap_agree(&job->bootstrap, &step));
	TRY(restart_if_split(&job->bootstrap, PAYLOAD_DAEMON));
	memcpy(offer->secret, &bootstrap_payload(&job->bootstrap, 0)[PAYLOAD_SECRET],
	       sizeof(offer->secret));
	for (int rank = 0; rank < job->world; rank++)
		job->transport.paths.peers[rank].daemon =
			bootstrap_payload(&job->bootstrap, rank)[PAYLOAD_DAEMON];
	return 0;
}

static int job_map_pages(struct epd_job *job, const struct packet *reply)
{
	const Wire__Joined *joined = reply->message->joined;
	size_t world = (size_t)job->world;

	job->transport.paths.peers[job->rank].nearest_nic = joined->nearest_nic;
	TRY(shared_map(packet_fd(reply, joined->status_fd), 0, EPD_STATUS_PAGE_BYTES(world),
		       SHARED_READ, &job->status_page));
	job->states.own_daemon = job->connection.node;
	job->states.status = job->status_page.address;
	TRY(memory_map_fd(&job->report_page, &job->platform, packet_fd(reply, joined->report_fd), 0,
			  REPORT_BYTES_WITH_EXT(world)));
	job->states.report = job_report(job);
	return 0;
}

static int job_ask_to_join(struct epd_job *job, struct offer *offer)
{
	Wire__Heap heap = WIRE__HEAP__INIT;
	Wire__Join join = WIRE__JOIN__INIT;
	struct packet reply;
	int status;

	heap.rank = (uint32_t)job->rank;
	heap.kind =
		job->transport.heap.memory.host ? WIRE__HEAP_KIND__HOST : WIRE__HEAP_KIND__DEVICE;
	heap.length = job->transport.heap.memory.length;
	heap.has_fd = offer->heap.fd >= 0;
	heap.handle = (ProtobufCBinaryData){offer->heap.handle_size, offer->heap.handle};
	join.name = job->bootstrap.identity.name;
	join.secret = (ProtobufCBinaryData){sizeof(offer->secret), (uint8_t *)offer->secret};
	join.world = (uint32_t)job->world;
	join.heap = &heap;
	join.gpu = job->platform.info.pci_address;
	join.platform = (char *)epd_platform(job);
	TRY(connection_call(&job->connection, &PACKET_OF(JOIN, join, &join), offer->heap.fd,
			    WIRE__PACKET__BODY_JOINED, &reply));
	status = job_map_pages(job, &reply);
	packet_release(&reply);
	if (status)
		return status;
	TRY(report_start(&job->reporter, &job->transport));
	return connection_watch(&job->connection, report_on_update, &job->reporter);
}

/* STEP_REGISTER: joins at the daemon, and learns each rank's node and nearest NIC. */
static int job_register(struct epd_job *job, struct offer *offer)
{
	int status = job_ask_to_join(job, offer);
	const struct connection *connection = &job->connection;
	struct step_args step = {
		STEP_REGISTER, status,
		.payload = {[PAYLOAD_NODE] = job->transport.paths.peers[job->rank].node,
			    [PAYLOAD_NICS] = (uint64_t)connection->n_ports << 32 |
					     job->transport.paths.peers[job->rank].nearest_nic,
			    [PAYLOAD_ROUTED] = connection->routed}};

	status = bootstrap_agree(&job->bootstrap, &step);
	for (int rank = 0; rank < job->world && !status; rank++) {
		const uint64_t *payload = bootstrap_payload(&job->bootstrap, rank);
		struct peer *peer = &job->transport.paths.peers[rank];

		peer->node = payload[PAYLOAD_NODE];
		peer->n_ports = (uint32_t)(payload[PAYLOAD_NICS] >> 32);
		peer->nearest_nic = (uint32_t)payload[PAYLOAD_NICS];
		peer->routed = payload[PAYLOAD_ROUTED];
		if (peer->n_ports > EPD_MAX_NICS || peer->nearest_nic >= peer->n_ports)
			status = fail(EPD_ERR_PROTOCOL, "rank %d has a NIC that cannot be", rank);
	}
	return status;
}

static int job_connect(struct epd_job *job, const struct epd_join_options *options)
{
	int status = connection_open_for_rank(&job->connection, options->socket, job->timeout_ns);

	forks_guard(job->connection.socket);
	if (!status && job->world > 1 && !bootstrap_needs_daemon(&job->bootstrap))
		status = arrival_announce(&job->connection, options);
	/*
	 * If the bootstrap needs no daemon, pass the error to the other ranks, so they do not wait.
	 */
	if (status && !bootstrap_needs_daemon(&job->bootstrap))
		return bootstrap_agree(&job->bootstrap, &(struct step_args){STEP_JOIN, status});
	return status;
}

/* STEP_PATHS, and STEP_NICS if the job needs QPs. */
static int job_choose_paths(struct epd_job *job, bool wants_atomics)
{
	const struct memory *heap = &job->transport.heap.memory;
	struct paths *paths = &job->transport.paths;

	TRY(paths_choose_stores(paths, &job->bootstrap, heap));
	/* A job that needs no queue pins no memory, and works while the NICs are down. */
	if (!paths->atomics_by_store)
		TRY(nics_open(&job->transport.nics, heap, paths, &job->bootstrap, &job->states,
			      wants_atomics));
	paths_assign_queues(paths, job_report(job));
	return 0;
}

static int job_start(struct epd_job *job, const struct epd_join_options *options)
{
	struct offer offer = {.options = options, .heap.fd = -1};
	int status;

	TRY(paths_init(&job->transport.paths, job->rank, job->world, &job->connection));
	job->states.peers = calloc((size_t)job->world, sizeof(*job->states.peers));
	job->transport.past_traffic =
		calloc((size_t)job->world, sizeof(*job->transport.past_traffic));
	if (!job->states.peers || !job->transport.past_traffic)
		return fail_no_memory();
	TRY(bootstrap_init(&job->bootstrap, options, &job->connection, &job->states));
	TRY(job_connect(job, options));
	status = job_agree(job, &offer);
	if (!status)
		status = job_register(job, &offer);
	fd_close(&offer.heap.fd);
	if (status)
		return status;
	TRY(job_choose_paths(job, settings_want_atomics(options->contexts)));
	TRY(epd_contexts_create(job, options->contexts, &job->own_contexts));
	job->states.has_joined = true;
	return monitor_start(&job->monitor);
}

/* Closing the socket makes the daemon free its side, so nothing here sends a request. */
static void job_free(struct epd_job *job)
{
	monitor_end(&job->monitor);
	forks_forget(job->connection.socket);
	connection_close(&job->connection);
	report_end(&job->reporter);
	for (int id = 0; id < EPD_MAX_SETS; id++)
		contexts_free(job->transport.sets[id]);
	nics_unmap_doorbells(&job->transport.nics);
	regions_free_all(&job->transport);
	workspaces_free_all(job);
	trap_lock_release(&job->faults.trap_lock);
	graphs_free_all(&job->graphs);
	libraries_unload_all(&job->libraries);
	scratch_free_all(&job->scratch);
	paths_deinit(&job->transport.paths);
	heap_destroy(&job->transport.heap);
	memory_release(&job->report_page);
	shared_unmap(&job->status_page);
	platform_close(&job->transport.host);
	platform_close(&job->platform);
	bootstrap_deinit(&job->bootstrap);
	free(job->states.peers);
	free(job->transport.past_traffic);
	free(job);
}

static void job_init(struct epd_job *job, const struct epd_join_options *resolved)
{
	*job = (struct epd_job){.rank = resolved->rank,
				.world = resolved->world,
				.pid = forks_pid(),
				.timeout_ns = resolved->timeout_ns,
				.connection.socket = -1,
				.api_lock = PTHREAD_MUTEX_INITIALIZER,
				.states = {.rank = resolved->rank,
					   .world = resolved->world,
					   .publishing = PTHREAD_MUTEX_INITIALIZER}};
	job->transport = (struct transport){&job->platform,
					    &job->bootstrap,
					    &job->states,
					    &job->report_page,
					    job->timeout_ns,
					    .table_lock = PTHREAD_MUTEX_INITIALIZER,
					    .report_lock = PTHREAD_MUTEX_INITIALIZER};
	heap_init(&job->transport.heap, resolved->heap_size, job->world);
	faults_init(&job->faults, &job->platform, &job->transport.paths, &job->states,
		    job->bootstrap.identity.name);
	job->monitor = (struct monitor){&job->transport, &job->faults, PTHREAD_MUTEX_INITIALIZER};
	job->libraries = (struct libraries){&job->platform, PTHREAD_MUTEX_INITIALIZER};
	job->graphs = (struct graphs){&job->platform, PTHREAD_MUTEX_INITIALIZER};
	job->scratch = (struct scratch){&job->platform, PTHREAD_MUTEX_INITIALIZER};
}

static int job_new(const struct epd_join_options *resolved, bool timeout_is_default,
		   struct epd_job **job)
{
	struct epd_job *fresh = malloc(sizeof(*fresh));
	int status;

	if (!fresh)
		return fail_no_memory();
	job_init(fresh, resolved);
	fresh->timeout_is_default = timeout_is_default;
	status = job_start(fresh, resolved);
	if (status)
		job_free(fresh);
	else
		*job = fresh;
	return status;
}

int epd_join(const struct epd_join_options *options, struct epd_job **job)
{
	struct epd_join_options resolved;
	int status, tries = 0;

	REQUIRE(job);
	*job = NULL;
	TRY(join_options_resolve(options, &resolved));
	do
		status = job_new(&resolved, !join_options_give_timeout(options), job);
	while (restart_is_due(&status, &tries));
	return status;
}

static bool job_is_interrupted(const struct epd_job *job)
{
	return shared_load(&job_report(job)->fault_word) & EPD_ALARM_INTERRUPTED;
}

/* No lock and no failure text, so that a signal handler can call it. */
void epd_interrupt(struct epd_job *job)
{
	if (job && !job_is_inherited(job))
		__atomic_fetch_or(&job_report(job)->fault_word, EPD_ALARM_INTERRUPTED,
				  __ATOMIC_RELEASE);
}

static int finish_launches(struct epd_job *job)
{
	TRY(graphs_abandon_recording(&job->graphs));
	TRY(job_sync(job));
	return workspaces_sync_all(job);
}

int epd_leave(struct epd_job *job)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	uint64_t deadline;
	int status;

	if (!job || job_is_inherited(job))
		return 0;
	job_identity_count_losses(&job->states);
	status = finish_launches(job);
	deadline = deadline_now() + job->timeout_ns;
	for (int id = 0;
	     id < EPD_MAX_SETS && !job_is_interrupted(job) && !stop_find(&job->platform); id++)
		if (job->transport.sets[id] && job->transport.sets[id] != job->monitor.probes &&
		    status != EPD_ERR_TIMEOUT)
			status = contexts_drain(job->transport.sets[id], deadline) ?: status;
	status = report_copy_counters(&job->transport) ?: status;
	/* This publishes the last faults. It precedes Leave, at which the daemon reads them. */
	monitor_end(&job->monitor);
	/* Leave only makes the others see "left" in place of "died", so it may fail. */
	if (!status && !job_is_interrupted(job))
		(void)connection_call(&job->connection, &PACKET_OF(LEAVE, leave, &nothing), -1,
				      WIRE__PACKET__BODY_DONE, NULL);
	job_free(job);
	return status;
}

static int drop_peer(struct epd_job *job, int rank)
{
	int status = 0;

	for (int id = 0; id < EPD_MAX_SETS && !status; id++)
		if (job->transport.sets[id])
			status = device_state_drop_peer(job->transport.sets[id], rank);
	if (status)
		return status;
	memory_release(&job->transport.paths.peers[rank].heap);
	__atomic_store_n(&job->states.peers[rank].is_dropped, true, __ATOMIC_RELAXED);
	return 0;
}

int epd_drop_dead_peers(struct epd_job *job)
{
	int status;

	REQUIRE_JOB(job);
	pthread_mutex_lock(&job->api_lock);
	status = job_sync(job);
	for (int rank = 0; rank < job->world && !status; rank++)
		if (peer_state_can_be_dropped(&job->states, rank))
			status = drop_peer(job, rank);

	return job_unlock(job, workspaces_drop_peers(job) ?: status);
}
