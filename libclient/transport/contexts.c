#include "libclient/transport/contexts.h"

#include <stdlib.h>
#include <string.h>

#include "libclient/base/settings.h"
#include "libclient/transport/device_state.h"
#include "libclient/transport/qp_exchange.h"
#include "libclient/transport/report.h"
#include "proto/util/deadline.h"
#include "proto/util/failure.h"

enum {
	PAYLOAD_IDS_IN_USE,
	PAYLOAD_HAS_PEER_SET,
};

enum {
	PAYLOAD_WRITES_IN_ORDER
};

/*
 * State that only creation needs. All of it is allocated before the first step, so that no rank
 * drops out between two gathers.
 */
struct plan {
	struct epd_contexts_options options;
	struct rank_matrix peer_sets;
	struct qp_exchange exchange;
};

static int choose_platform(struct epd_contexts *set, bool for_host)
{
	struct transport *transport = set->transport;

	set->platform = transport->platform;
	if (!for_host || !transport->platform->ops->is_gpu)
		return 0;
	if (!transport->heap.memory.host)
		return fail(EPD_ERR_UNSUPPORTED, "host threads cannot reach a heap in GPU memory; "
						 "join with EPD_MEMORY_HOST");
	set->platform = &transport->host;
	return transport->host.ops ? 0 : platform_open(&transport->host, "cpu", DEVICE_CURRENT);
}

static int plan_init(struct plan *plan, struct epd_contexts *set,
		     const struct epd_contexts_options *given)
{
	struct transport *transport = set->transport;
	const struct epd_contexts_options *options = &plan->options;

	TRY(settings_for_contexts(given, transport->paths.world, &plan->options));
	TRY(choose_platform(set, options->for_host));
	TRY(rank_matrix_init(&plan->peer_sets, transport->paths.world));
	set->count = 1 + options->block_contexts + options->explicit_contexts;
	set->positions = calloc((size_t)transport->paths.world, sizeof(int));
	if (!set->positions)
		return fail_no_memory();
	for (int i = 0; i < (options->peers ? (int)options->n_peers : transport->paths.world); i++)
		rank_matrix_set(&plan->peer_sets, transport->paths.rank,
				options->peers ? options->peers[i] : i);
	return qp_exchange_init(&plan->exchange, set, transport->bootstrap);
}

static void plan_deinit(struct plan *plan)
{
	free(plan->peer_sets.bits);
	qp_exchange_deinit(&plan->exchange);
}

static int check_peer_sets(struct transport *transport, struct rank_matrix *peer_sets)
{
	int status = rank_matrix_gather(peer_sets, transport->bootstrap);

	for (int one = 0; one < transport->paths.world && !status; one++)
		for (int other = 0; other < transport->paths.world; other++)
			if (rank_matrix_get(peer_sets, one, other) &&
			    !rank_matrix_get(peer_sets, other, one))
				return fail(EPD_ERR_MISMATCH,
					    "rank %d has rank %d in its peer set, but not the "
					    "other way round; list them in both",
					    one, other);
	return status;
}

/* Each rank destroys sets on its own, so a new set takes an id that is free on every rank. */
static int agree_on_plan(struct epd_contexts *set, struct plan *plan, int status)
{
	const struct epd_contexts_options *options = &plan->options;
	struct transport *transport = set->transport;
	struct step_args step = {STEP_CONTEXTS,
				 status,
				 {{"the queue depth", options->depth},
				  {"block_contexts", options->block_contexts},
				  {"explicit_contexts", options->explicit_contexts},
				  {"no_atomics", options->no_atomics}},
				 {[PAYLOAD_HAS_PEER_SET] = options->peers != NULL}};
	uint64_t in_use = 0, peer_sets = 0;

	for (int id = 0; id < EPD_MAX_SETS; id++)
		step.payload[PAYLOAD_IDS_IN_USE] |= (uint64_t)(transport->sets[id] != NULL) << id;
	status = bootstrap_agree(transport->bootstrap, &step) ?: status;
	if (status)
		return status;
	for (int rank = 0; rank < transport->paths.world; rank++) {
		in_use |= bootstrap_payload(transport->bootstrap, rank)[PAYLOAD_IDS_IN_USE];
		peer_sets |= bootstrap_payload(transport->bootstrap, rank)[PAYLOAD_HAS_PEER_SET];
	}
	set->id = (uint32_t)__builtin_ctzll(~in_use);
	if (set->id >= EPD_MAX_SETS)
		return fail(EPD_ERR_LIMIT,
			    "a job has at most %d sets of contexts; destroy one on all ranks",
			    EPD_MAX_SETS);
	return peer_sets ? check_peer_sets(transport, &plan->peer_sets) : 0;
}

static int add_peer_on_nic(struct epd_contexts *set, const struct plan *plan, int peer,
			   uint32_t nic)
{
	const struct transport *transport = set->transport;
	struct qp_group *group = set->qp_groups[nic];

	if (!group) {
		group = set->qp_groups[nic] = malloc(sizeof(*group));
		if (!group)
			return fail_no_memory();
		*group = (struct qp_group){
			.paths = set->paths,
			.nic = nic,
			.peers = calloc((size_t)transport->paths.world, sizeof(uint32_t)),
			.contexts = set->count,
			.depth = plan->options.depth};
	}
	if (!group->peers)
		return fail_no_memory();
	group->has_loopback |= transport->paths.flushes_gets &&
			       transport->paths.peers[peer].path != EPD_PATH_STORE;
	if (nic == transport->paths.peers[peer].own_nic)
		set->positions[peer] = (int)group->n_peers;
	group->peers[group->n_peers++] = (uint32_t)peer;
	return 0;
}

static int add_queued_peer(struct epd_contexts *set, const struct plan *plan, int peer)
{
	const struct transport *transport = set->transport;
	int status = add_peer_on_nic(set, plan, peer, transport->paths.peers[peer].own_nic);

	if (status || !transport->paths.peers[peer].is_split)
		return status;
	return add_peer_on_nic(
		set, plan, peer,
		peer_serving_nic(transport->paths.peers, transport->paths.rank, peer));
}

static int create_queues(struct epd_contexts *set, const struct plan *plan)
{
	struct transport *transport = set->transport;
	bool atomics_need_queues = !transport->paths.atomics_by_store && !plan->options.no_atomics;
	int status = 0;

	for (int peer = 0; peer < transport->paths.world && !status; peer++) {
		if (!rank_matrix_get(&plan->peer_sets, transport->paths.rank, peer))
			set->positions[peer] = NOT_A_PEER;
		else if (transport->paths.peers[peer].path == EPD_PATH_STORE &&
			 !atomics_need_queues)
			set->positions[peer] = PEER_WITHOUT_QUEUE;
		else
			status = add_queued_peer(set, plan, peer);
	}
	for (int nic = 0; nic < EPD_MAX_NICS && !status; nic++)
		if (set->qp_groups[nic])
			status = qp_group_create(set->qp_groups[nic], set->id, set->platform);
	return status;
}

static int connect_queues(struct epd_contexts *set)
{
	int status = 0;

	set->writes_in_order = true;
	for (int nic = 0; nic < EPD_MAX_NICS && !status; nic++) {
		if (!set->qp_groups[nic])
			continue;
		status = qp_group_connect(set->qp_groups[nic], set->id, false);
		set->writes_in_order &= set->qp_groups[nic]->writes_in_order;
	}
	return status;
}

/*
 * Connects the QPs and builds the device state. It is the receiving NIC that places writes out of
 * order, so signals may go without fences only if every rank's NICs keep the order. Each rank first
 * builds its state by what its own NICs say, which is nearly always what all say. If ranks differ,
 * all build it again with fences.
 */
static int start_queues(struct epd_contexts *set, const struct epd_contexts_options *options)
{
	struct transport *transport = set->transport;
	int status = connect_queues(set);
	bool differ = false;

	if (!status)
		status = device_state_create(set, options);
	status = bootstrap_agree(
		transport->bootstrap,
		&(struct step_args){STEP_CONNECT, status,
				    .payload = {[PAYLOAD_WRITES_IN_ORDER] = set->writes_in_order}});
	for (int rank = 0; rank < transport->paths.world && !status; rank++)
		differ |= bootstrap_payload(transport->bootstrap, rank)[PAYLOAD_WRITES_IN_ORDER] !=
			  set->writes_in_order;
	if (!differ)
		return status;
	set->writes_in_order = false;
	memory_release(&set->state);
	return bootstrap_agree(
		transport->bootstrap,
		&(struct step_args){STEP_CONNECT, device_state_create(set, options)});
}

static bool has_queues(const struct epd_contexts *set)
{
	for (int nic = 0; nic < EPD_MAX_NICS; nic++)
		if (set->qp_groups[nic])
			return true;
	return false;
}

/* Ignores an error, and keeps the caller's failure text. If the daemon is gone, so are the QPs. */
static void destroy_queues(struct epd_contexts *set)
{
	Wire__Handle handle = WIRE__HANDLE__INIT;
	char reason[FAILURE_TEXT_BYTES];

	if (!has_queues(set))
		return;
	handle.id = set->id;
	memcpy(reason, failure_text(), sizeof(reason));
	(void)connection_call(set->paths->connection,
			      &PACKET_OF(DESTROY_QUEUES, destroy_queues, &handle), -1,
			      WIRE__PACKET__BODY_DONE, NULL);
	failure_set("%s", reason);
}

static int contexts_build(struct epd_contexts *set, const struct epd_contexts_options *given)
{
	struct transport *transport = set->transport;
	struct plan plan = {0};
	int status = agree_on_plan(set, &plan, plan_init(&plan, set, given));

	if (!status)
		status = bootstrap_agree(
			transport->bootstrap,
			&(struct step_args){STEP_QUEUES, create_queues(set, &plan)});
	if (!status && !transport->paths.atomics_by_store)
		status = qp_exchange_run(&plan.exchange);
	if (!status)
		status = start_queues(set, &plan.options);
	plan_deinit(&plan);
	return status;
}

int contexts_create(struct transport *transport, const struct epd_contexts_options *options,
		    struct epd_contexts **contexts)
{
	struct epd_contexts *set = calloc(1, sizeof(*set));
	int status;

	if (!set)
		return bootstrap_agree(transport->bootstrap,
				       &(struct step_args){STEP_CONTEXTS, fail_no_memory()});
	set->transport = transport;
	set->paths = &transport->paths;
	status = contexts_build(set, options);
	if (status) {
		destroy_queues(set);
		contexts_free(set);
		return status;
	}
	pthread_mutex_lock(&transport->report_lock);
	pthread_mutex_lock(&transport->table_lock);
	*contexts = transport->sets[set->id] = set;
	pthread_mutex_unlock(&transport->table_lock);
	pthread_mutex_unlock(&transport->report_lock);
	return 0;
}

int contexts_check_whole(const struct epd_contexts *set, const struct transport *transport,
			 const char *user)
{
	if (set->transport != transport || set->platform != transport->platform)
		return fail(EPD_ERR_INVALID, "the contexts must be this job's, and not `for_host`");
	for (int rank = 0; rank < transport->paths.world; rank++)
		if (rank != transport->paths.rank && set->positions[rank] == NOT_A_PEER)
			return fail(
				EPD_ERR_INVALID,
				"%s needs contexts with all ranks, and rank %d is no peer of these",
				user, rank);
	return 0;
}

int contexts_drain(const struct epd_contexts *set, uint64_t deadline)
{
	for (int nic = 0; nic < EPD_MAX_NICS; nic++)
		if (set->qp_groups[nic])
			TRY(qp_group_drain(set->qp_groups[nic], set->transport->states, deadline));
	return 0;
}

void contexts_free(struct epd_contexts *set)
{
	if (!set)
		return;
	memory_release(&set->state);
	for (int nic = 0; nic < EPD_MAX_NICS; nic++)
		qp_group_free(set->qp_groups[nic]);
	free(set->positions);
	free(set);
}

int contexts_destroy(struct epd_contexts *set, struct faults *faults)
{
	struct transport *transport = set->transport;
	int status = contexts_drain(set, deadline_now() + transport->timeout_ns);

	pthread_mutex_lock(&transport->report_lock);
	report_retire(set);
	faults_retire(faults, set->id);
	pthread_mutex_lock(&transport->table_lock);
	transport->sets[set->id] = NULL;
	pthread_mutex_unlock(&transport->table_lock);
	pthread_mutex_unlock(&transport->report_lock);
	destroy_queues(set);
	contexts_free(set);
	return status;
}

int contexts_count_posted(const struct transport *transport, int peer,
			  struct epd_counters *counters)
{
	for (uint32_t id = 0; id < EPD_MAX_SETS; id++)
		if (transport->sets[id])
			TRY(device_state_count_posted(transport->sets[id], peer, counters));
	return 0;
}

int contexts_clear_faults(struct transport *transport, struct faults *faults)
{
	int status = 0;

	pthread_mutex_lock(&transport->table_lock);
	for (uint32_t id = 0; id < EPD_MAX_SETS && !status; id++) {
		faults_retire(faults, id);
		if (transport->sets[id])
			status = device_state_clear_fault(transport->sets[id]);
	}
	pthread_mutex_unlock(&transport->table_lock);
	return status;
}
