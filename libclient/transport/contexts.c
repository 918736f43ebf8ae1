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

/* State that only creation needs. */
struct plan {
	struct epd_contexts_options options;
	bool has_peer_sets; /* on any rank */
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
	set->count = 1 + options->block_contexts + options->explicit_contexts;
	set->positions = calloc((size_t)transport->paths.world, sizeof(int));
	if (!set->positions)
		return fail_no_memory();
	for (int rank = 0; rank < transport->paths.world; rank++)
		set->positions[rank] = options->peers ? NOT_A_PEER : PEER_WITHOUT_QUEUE;
	for (uint32_t i = 0; options->peers && i < options->n_peers; i++)
		set->positions[options->peers[i]] = PEER_WITHOUT_QUEUE;
	return 0;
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

	for (int id = 0; id < EPD_MAX_SETS; id++)
		step.payload[PAYLOAD_IDS_IN_USE] |= (uint64_t)(transport->sets[id] != NULL) << id;
	status = bootstrap_agree(transport->bootstrap, &step) ?: status;
	if (status)
		return status;
	plan->has_peer_sets = bootstrap_any(transport->bootstrap, PAYLOAD_HAS_PEER_SET);
	set->id =
		(uint32_t)__builtin_ctzll(~bootstrap_any(transport->bootstrap, PAYLOAD_IDS_IN_USE));
	if (set->id >= EPD_MAX_SETS)
		return fail(EPD_ERR_LIMIT,
			    "a job has at most %d sets of contexts; destroy one on all ranks",
			    EPD_MAX_SETS);
	return 0;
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

	for (int peer = 0; peer < transport->paths.world; peer++)
		if (set->positions[peer] != NOT_A_PEER &&
		    (transport->paths.peers[peer].path != EPD_PATH_STORE || atomics_need_queues))
			TRY(add_queued_peer(set, plan, peer));
	return qp_groups_create(set->qp_groups, set->id, set->platform);
}

static int connect_queues(struct epd_contexts *set)
{
	TRY(qp_groups_connect(set->qp_groups, set->id, false));
	set->writes_in_order = true;
	for (int nic = 0; nic < EPD_MAX_NICS; nic++)
		if (set->qp_groups[nic])
			set->writes_in_order &= set->qp_groups[nic]->writes_in_order;
	return 0;
}

/*
 * Connects the QPs and builds the device state. It is the receiving NIC that places writes out of
 * order, so signals may go without fences only if every rank's NICs keep the order. Each rank first
 * builds its state by what its own NICs say, which is nearly always what all say. If ranks differ,
 * all build it again with fences.
 */
static int start_queues(struct epd_contexts *set, const struct epd_contexts_options *options,
			int status)
{
	struct transport *transport = set->transport;
	bool differ = false;

	if (!status)
		status = connect_queues(set);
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
	struct plan plan = {0};
	int own_status;

	TRY(agree_on_plan(set, &plan, plan_init(&plan, set, given)));
	own_status = create_queues(set, &plan);
	TRY(qp_exchange_run(set, plan.has_peer_sets, &own_status));
	return start_queues(set, &plan.options, own_status);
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
