/* The operations that create, connect and destroy a rank's queues. */
#include "daemon/client/reply.h"
#include "daemon/job/sampler.h"
#include "daemon/server/handlers.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

static int check_count(size_t nics)
{
	return nics ? 0 : fail(EPD_ERR_INVALID, "a set has queues on at least one NIC");
}

/* `named` has a bit for each NIC that the request has named so far. */
static int check_nic(const struct rank *rank, uint32_t nic, uint32_t *named)
{
	if (nic >= EPD_MAX_NICS || !rank->nics[nic])
		return fail(EPD_ERR_INVALID, "this rank has not opened NIC %u", nic);
	if (*named >> nic & 1)
		return fail(EPD_ERR_INVALID, "the request names NIC %u twice", nic);
	*named |= 1U << nic;
	return 0;
}

/* A firmware command takes far longer than a thread's start, and each NIC has its own firmware. */
static int work_on_nics(struct operation *operation, size_t count, Wire__SetupPhase phase,
			int (*work)(void *operation, size_t index))
{
	const struct rank_base *rank = &operation->rank->base;
	uint64_t began = clock_now();
	int status = 0;

	if (rank->daemon->backend->never_blocks)
		for (size_t i = 0; i < count && !status; i++)
			status = work(operation, i);
	else
		status = parallel_for(count, &rank->tenant->threads, work, operation);
	operation->took_ns[phase] = clock_now() - began;
	return status;
}

static int fail_no_set(uint32_t id)
{
	return fail(EPD_ERR_INVALID, "this rank has no set of queues with id %u", id);
}

static int check_creation(struct operation *operation, const Wire__CreateQueues *request)
{
	const struct rank *rank = operation->rank;

	if (request->id >= EPD_MAX_SETS || rank->nics[request->nic]->sets[request->id])
		return fail(EPD_ERR_INVALID, "set id %u is taken, or not below %d", request->id,
			    EPD_MAX_SETS);
	if (rank->is_closed)
		return fail(EPD_ERR_INVALID, "a failed call has stopped this rank's GPU");
	if (request->direct && !rank->has_doorbells)
		return fail(EPD_ERR_DENIED,
			    "path direct needs the NICs opened with their doorbells");
	return queue_set_check_request(request, rank->base.job->world);
}

static int create_check(struct operation *operation)
{
	const Wire__CreateSet *set = operation->request.message->create_set;
	const struct rank *rank = operation->rank;
	struct amounts total = {0};
	uint32_t named = 0;

	TRY(check_count(set->n_nics));
	for (size_t i = 0; i < set->n_nics; i++) {
		const Wire__CreateQueues *request = set->nics[i];
		struct amounts cost;

		TRY(check_nic(rank, request->nic, &named));
		if (request->id != set->nics[0]->id || request->direct != set->nics[0]->direct)
			return fail(EPD_ERR_INVALID, "a set has one id and one path on all NICs");
		TRY(check_creation(operation, request));
		cost = queue_set_cost(rank->base.daemon->backend, request);
		for (int quota = 0; quota < N_QUOTAS; quota++)
			total.of[quota] += cost.of[quota];
	}
	return charge_take(&operation->charge, rank->base.tenant, total);
}

static int create_on_nic(void *owner, size_t index)
{
	struct operation *operation = owner;
	const Wire__CreateQueues *request = operation->request.message->create_set->nics[index];

	return rank_nic_create_set(operation->rank->nics[request->nic], request,
				   &operation->sets[request->nic]);
}

static int free_sets(struct operation *operation)
{
	for (int n = 0; n < EPD_MAX_NICS; n++)
		queue_set_free(operation->sets[n]);
	return 0;
}

static int create_work(struct operation *operation)
{
	int status = work_on_nics(operation, operation->request.message->create_set->n_nics,
				  WIRE__SETUP_PHASE__CREATE, create_on_nic);

	if (status)
		free_sets(operation);
	return status;
}

static int create_publish(struct operation *operation)
{
	uint32_t id = operation->request.message->create_set->nics[0]->id;

	charge_move(&operation->rank->set_charges[id], &operation->charge);
	for (int n = 0; n < EPD_MAX_NICS; n++)
		if (operation->sets[n])
			operation->rank->nics[n]->sets[id] = operation->sets[n];
	return 0;
}

/* `areas` has room for N_AREAS, and `numbers` for two for each queue. */
static void describe_created(struct queue_set *set, Wire__QueuesCreated *created,
			     Wire__Area **areas, uint32_t *numbers)
{
	uint32_t count = set->group.count;

	wire__queues_created__init(created);
	created->areas = areas;
	for (int kind = 0; kind < N_AREAS; kind++)
		if (set->path == EPD_PATH_DIRECT || kind != WIRE__AREA_KIND__DOORBELL_RECORDS)
			areas[created->n_areas++] = &set->areas[kind];
	created->n_qpns = created->n_psns = count;
	created->qpns = numbers;
	created->psns = numbers + count;
	for (uint32_t n = 0; n < count; n++) {
		created->qpns[n] = set->group.queues[n].qpn;
		created->psns[n] = set->group.queues[n].psn;
	}
	created->ece = set->group.queues[0].ece;
	created->first_index = set->first_index;
	created->results_lkey = set->results.lkey;
}

static void create_answer(struct operation *operation)
{
	const Wire__CreateSet *request = operation->request.message->create_set;
	Wire__QueuesCreated created[EPD_MAX_NICS], *pointers[EPD_MAX_NICS];
	Wire__SetCreated reply = WIRE__SET_CREATED__INIT;
	Wire__Area *areas[EPD_MAX_NICS][N_AREAS];
	int fds[2 * EPD_MAX_NICS];
	size_t n_fds = 0;

	for (reply.nics = pointers; reply.n_nics < request->n_nics; reply.n_nics++) {
		size_t i = reply.n_nics;
		struct queue_set *set = operation->sets[request->nics[i]->nic];
		uint32_t *numbers = calloc(set->group.count, 2 * sizeof(*numbers));

		if (!numbers)
			break;
		pointers[i] = &created[i];
		describe_created(set, &created[i], areas[i], numbers);
		fds[n_fds++] = set->fds[0];
		if (set->path == EPD_PATH_DIRECT)
			fds[n_fds++] = set->fds[1];
	}
	if (reply.n_nics < request->n_nics)
		client_reply_status(operation->rank->base.client, fail_no_memory());
	else
		client_reply(operation->rank->base.client,
			     &PACKET_OF(SET_CREATED, set_created, &reply), fds, n_fds);
	for (size_t i = 0; i < reply.n_nics; i++) {
		struct queue_set *set = operation->sets[request->nics[i]->nic];

		fd_close(&set->fds[0]);
		fd_close(&set->fds[1]);
		free(created[i].qpns);
	}
}

const struct operation_kind create_set_operation = {create_check, create_work, create_publish,
						    create_answer};

static int connect_check(struct operation *operation)
{
	const Wire__ConnectSet *set = operation->request.message->connect_set;
	uint32_t named = 0;

	TRY(check_count(set->n_nics));
	for (size_t i = 0; i < set->n_nics; i++) {
		const Wire__ConnectQueues *request = set->nics[i];
		const struct rank_nic *rank_nic;

		TRY(check_nic(operation->rank, request->nic, &named));
		rank_nic = operation->rank->nics[request->nic];
		if (request->id >= EPD_MAX_SETS || !rank_nic->sets[request->id])
			return fail_no_set(request->id);
		operation->sets[request->nic] = rank_nic->sets[request->id];
		operation->ports[request->nic] = rank_nic->nic->port.state;
	}
	return 0;
}

static int connect_on_nic(void *owner, size_t index)
{
	struct operation *operation = owner;
	const Wire__ConnectQueues *request = operation->request.message->connect_set->nics[index];

	return queue_set_connect(operation->sets[request->nic], request,
				 &operation->ports[request->nic]);
}

static int connect_work(struct operation *operation)
{
	return work_on_nics(operation, operation->request.message->connect_set->n_nics,
			    WIRE__SETUP_PHASE__CONNECT, connect_on_nic);
}

static int connect_publish(struct operation *operation)
{
	const Wire__ConnectSet *set = operation->request.message->connect_set;

	for (size_t i = 0; i < set->n_nics && operation->rank->base.job; i++)
		if (!set->nics[i]->lower_ranks_only)
			queue_set_start(operation->sets[set->nics[i]->nic],
					&operation->rank->base.tenant->scheds[set->nics[i]->nic]);
	return 0;
}

static void connect_answer(struct operation *operation)
{
	const Wire__ConnectSet *request = operation->request.message->connect_set;
	Wire__SetConnected reply = WIRE__SET_CONNECTED__INIT;
	struct reply_memory memory = {0};

	reply.nics = reply_repeat(&memory, request->n_nics, &wire__queues_connected__descriptor);
	while (reply.nics && reply.n_nics < request->n_nics) {
		const struct queue_set *set = operation->sets[request->nics[reply.n_nics]->nic];
		Wire__QueuesConnected *connected = reply.nics[reply.n_nics++];

		connected->eces = reply_alloc(&memory, set->n_peers, sizeof(*connected->eces));
		/* The first context's queues are in the order of the peers. */
		for (; connected->eces && connected->n_eces < set->n_peers; connected->n_eces++)
			connected->eces[connected->n_eces] =
				set->group.queues[connected->n_eces].ece;
		connected->writes_in_order = queue_set_writes_in_order(set);
	}
	reply_send(&memory, operation->rank->base.client,
		   &PACKET_OF(SET_CONNECTED, set_connected, &reply));
}

const struct operation_kind connect_set_operation = {connect_check, connect_work, connect_publish,
						     connect_answer};

static int destroy_check(struct operation *operation)
{
	uint32_t id = operation->request.message->destroy_queues->id;
	bool found = false;

	for (int n = 0; n < EPD_MAX_NICS && id < EPD_MAX_SETS; n++) {
		struct rank_nic *rank_nic = operation->rank->nics[n];

		if (!rank_nic || !rank_nic->sets[id])
			continue;
		found = true;
		operation->sets[n] = rank_nic->sets[id];
		rank_nic->sets[id] = NULL;
		queue_set_stop(operation->sets[n]);
		sample_set(&operation->rank->base, operation->sets[n]);
	}
	if (!found)
		return fail_no_set(id);
	charge_move(&operation->charge, &operation->rank->set_charges[id]);
	return 0;
}

const struct operation_kind destroy_queues_operation = {destroy_check, free_sets,
							.frees_memory = true};
