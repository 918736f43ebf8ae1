#include "libclient/transport/qp_group.h"

#include <stdlib.h>
#include <string.h>

#include <epd/proto/io.h>
#include <epd/proto/wqe.h>

#include "proto/cq_scan.h"
#include "proto/util/deadline.h"
#include "proto/util/failure.h"

#define DRAIN_PAUSE_NS (20 * NS_PER_US)

enum {
	NUMBERS_A_QUEUE = 4 /* its QPN and PSN, and the other end's */
};

/* One mapping covers all the areas in an fd, since each costs a GPU a call into its driver. */
static int map_areas(struct qp_group *group, const struct platform *platform,
		     const Wire__QueuesCreated *created, const struct packet *reply, size_t nth)
{
	bool direct = group->paths->queue_path == EPD_PATH_DIRECT;
	struct memory *memories[] = {&group->arena, &group->dbrecs};
	uint64_t ends[] = {0, 0};
	unsigned seen = direct ? 0 : 1U << WIRE__AREA_KIND__DOORBELL_RECORDS;
	int status = 0;

	for (size_t i = 0; i < created->n_areas; i++) {
		const Wire__Area *area = created->areas[i];

		if ((unsigned)area->kind >= N_AREAS || area->fd > 1)
			return fail(EPD_ERR_PROTOCOL,
				    "the daemon sent an area that libepd cannot map");
		group->areas[area->kind] =
			(struct area){memories[area->fd], area->offset, area->stride};
		if (area->offset + area->length > ends[area->fd])
			ends[area->fd] = area->offset + area->length;
		seen |= 1U << area->kind;
	}
	if (seen != (1U << N_AREAS) - 1 || created->n_qpns != qp_group_count(group) ||
	    created->n_psns != created->n_qpns)
		return fail(EPD_ERR_PROTOCOL,
			    "the daemon did not create the queues that were asked for");
	for (size_t fd = 0; fd < 2 && !status; fd++)
		if (ends[fd])
			status = memory_map_fd(memories[fd], platform,
					       packet_fd(reply, nth * (1 + direct) + fd), 0,
					       ends[fd]);
	return status;
}

/* Lists the groups that are not NULL, and returns how many those are. */
static size_t list_groups(struct qp_group *const *by_nic, struct qp_group **listed)
{
	size_t count = 0;

	for (int nic = 0; nic < EPD_MAX_NICS; nic++)
		if (by_nic[nic])
			listed[count++] = by_nic[nic];
	return count;
}

static int ask_to_create(struct qp_group *group, uint32_t id, Wire__CreateQueues *request)
{
	size_t count = qp_group_count(group);

	group->qpns = calloc(count, NUMBERS_A_QUEUE * sizeof(uint32_t));
	group->eces = calloc(group->n_peers, 2 * sizeof(uint64_t));
	group->ports = calloc(group->n_peers, sizeof(*group->ports));
	if (!group->qpns || !group->eces || !group->ports)
		return fail_no_memory();
	group->accepted_eces = group->eces + group->n_peers;
	group->psns = group->qpns + count;
	group->remote_qpns = group->psns + count;
	group->remote_psns = group->remote_qpns + count;
	wire__create_queues__init(request);
	request->id = id;
	request->nic = group->nic;
	request->depth = group->depth;
	request->contexts = group->contexts;
	request->n_peers = group->n_peers;
	request->peers = group->peers;
	request->loopback = group->has_loopback;
	request->direct = group->paths->queue_path == EPD_PATH_DIRECT;
	return 0;
}

static int take_created(struct qp_group *group, const struct platform *platform,
			const struct packet *reply, size_t nth)
{
	const Wire__SetCreated *set = reply->message->set_created;
	const Wire__QueuesCreated *created;

	if (nth >= set->n_nics)
		return fail(EPD_ERR_PROTOCOL, "the daemon created queues on too few NICs");
	created = set->nics[nth];
	TRY(map_areas(group, platform, created, reply, nth));
	memcpy(group->qpns, created->qpns, created->n_qpns * sizeof(uint32_t));
	memcpy(group->psns, created->psns, created->n_psns * sizeof(uint32_t));
	group->first_index = created->first_index;
	group->results_lkey = created->results_lkey;
	group->offered_ece = created->ece;
	return 0;
}

int qp_groups_create(struct qp_group *const *by_nic, uint32_t id, const struct platform *platform)
{
	Wire__CreateQueues requests[EPD_MAX_NICS], *pointers[EPD_MAX_NICS];
	Wire__CreateSet set = WIRE__CREATE_SET__INIT;
	struct qp_group *groups[EPD_MAX_NICS];
	struct packet reply;
	int status = 0;

	set.nics = pointers;
	set.n_nics = list_groups(by_nic, groups);
	if (!set.n_nics)
		return 0;
	for (size_t i = 0; i < set.n_nics; i++)
		TRY(ask_to_create(groups[i], id, pointers[i] = &requests[i]));
	TRY(connection_call(groups[0]->paths->connection, &PACKET_OF(CREATE_SET, create_set, &set),
			    -1, WIRE__PACKET__BODY_SET_CREATED, &reply));
	for (size_t i = 0; i < set.n_nics && !status; i++)
		status = take_created(groups[i], platform, &reply, i);
	packet_release(&reply);
	return status;
}

static void ask_to_connect(struct qp_group *group, uint32_t id, bool lower_ranks_only,
			   Wire__ConnectQueues *request)
{
	for (uint32_t i = 0; i < group->n_peers; i++) {
		const struct peer *peer = &group->paths->peers[group->peers[i]];

		group->ports[i] =
			peer->is_split ? group->paths->connection->ports[group->nic] : peer->port;
	}
	wire__connect_queues__init(request);
	request->lower_ranks_only = lower_ranks_only;
	request->n_remote_eces = group->n_peers;
	request->remote_eces = group->eces;
	request->id = id;
	request->nic = group->nic;
	request->n_remote_qpns = request->n_remote_psns =
		qp_group_count(group) - group->has_loopback;
	request->remote_qpns = group->remote_qpns;
	request->remote_psns = group->remote_psns;
	request->remote_ports = (ProtobufCBinaryData){group->n_peers * sizeof(*group->ports),
						      (uint8_t *)group->ports};
}

static int take_connected(struct qp_group *group, const Wire__SetConnected *set, size_t nth)
{
	if (nth >= set->n_nics || set->nics[nth]->n_eces != group->n_peers)
		return fail(EPD_ERR_PROTOCOL, "the daemon connected the wrong number of peers");
	memcpy(group->accepted_eces, set->nics[nth]->eces, group->n_peers * sizeof(uint64_t));
	group->writes_in_order = set->nics[nth]->writes_in_order;
	return 0;
}

int qp_groups_connect(struct qp_group *const *by_nic, uint32_t id, bool lower_ranks_only)
{
	Wire__ConnectQueues requests[EPD_MAX_NICS], *pointers[EPD_MAX_NICS];
	Wire__ConnectSet set = WIRE__CONNECT_SET__INIT;
	struct qp_group *groups[EPD_MAX_NICS];
	struct packet reply;
	int status = 0;

	set.nics = pointers;
	set.n_nics = list_groups(by_nic, groups);
	if (!set.n_nics)
		return 0;
	for (size_t i = 0; i < set.n_nics; i++)
		ask_to_connect(groups[i], id, lower_ranks_only, pointers[i] = &requests[i]);
	TRY(connection_call(groups[0]->paths->connection,
			    &PACKET_OF(CONNECT_SET, connect_set, &set), -1,
			    WIRE__PACKET__BODY_SET_CONNECTED, &reply));
	for (size_t i = 0; i < set.n_nics && !status; i++)
		status = take_connected(groups[i], reply.message->set_connected, i);
	packet_release(&reply);
	return status;
}

static uint64_t *host_words(const struct qp_group *group, Wire__AreaKind kind, size_t queue)
{
	const struct area *area = &group->areas[kind];

	return (uint64_t *)(area->memory->host + area->offset + queue * area->stride);
}

static uint64_t *host_block(const struct qp_group *group, Wire__AreaKind kind, size_t queue,
			    uint64_t index)
{
	return host_words(group, kind, queue) + (index & (group->depth - 1)) * EPD_BLOCK_WORDS;
}

uint64_t qp_group_db_index(const struct qp_group *group, size_t queue)
{
	return shared_load(host_words(group, WIRE__AREA_KIND__DOORBELL_INDICES, queue));
}

static struct cq_ring cq_of(const struct qp_group *group, size_t queue)
{
	return (struct cq_ring){host_words(group, WIRE__AREA_KIND__COMPLETION_RINGS, queue),
				group->depth, group->first_index};
}

static bool queue_drained(const struct qp_group *group, size_t queue)
{
	uint64_t db_index = qp_group_db_index(group, queue);

	return cq_completed(cq_of(group, queue), db_index) == db_index;
}

/* Each store is a release, and they come in the order of epd_doorbell_ring. */
void qp_group_post_probe(const struct qp_group *group, const struct own_nic *nic, size_t queue)
{
	const struct peer *peer =
		&group->paths->peers[group->peers[queue_position(queue, group->n_peers)]];
	struct epd_wqe wqe = epd_wqe_transfer(EPD_OP_WRITE, (struct epd_address){0, peer->heap_key},
					      (struct epd_address){0}, 0);
	uint64_t index = qp_group_db_index(group, queue);

	wqe.words[0] |= epd_wqe_position(index, group->qpns[queue]);
	memcpy(host_block(group, WIRE__AREA_KIND__SEND_RINGS, queue, index), &wqe, sizeof(wqe));
	if (group->paths->queue_path == EPD_PATH_DIRECT) {
		shared_store(host_words(group, WIRE__AREA_KIND__DOORBELL_RECORDS, queue),
			     epd_doorbell_record(index + 1));
		epd_cpu_io_store(nic_host_doorbell(nic),
				 epd_wqe_position(index + 1, group->qpns[queue]));
	}
	shared_store(host_words(group, WIRE__AREA_KIND__DOORBELL_INDICES, queue), index + 1);
}

bool qp_group_poll(const struct qp_group *group, size_t queue, uint32_t *syndrome)
{
	uint64_t newest;

	*syndrome = EPD_SYNDROME_NONE;
	if (!queue_drained(group, queue))
		return false;
	if (cq_find_newest(cq_of(group, queue), &newest))
		*syndrome = cq_syndrome(cq_of(group, queue), newest);
	return true;
}

/*
 * A drain skips the QPs to ranks that have gone, since a NIC may retry for long before it gives up.
 */
static bool peer_gone(const struct qp_group *group, const struct peer_states *states, size_t queue)
{
	return queue < qp_group_count(group) - group->has_loopback &&
	       peer_state_get(states, (int)group->peers[queue_position(queue, group->n_peers)]) !=
		       EPD_RANK_ALIVE;
}

/*
 * A slow rank does not delay CQEs, so a QP that makes no progress fails after the daemon's silence
 * limit, even before the deadline.
 */
static int queue_drain(const struct qp_group *group, const struct peer_states *states, size_t queue,
		       uint64_t deadline)
{
	uint64_t head = group->first_index, moved = deadline_now();

	while (!queue_drained(group, queue) && !peer_gone(group, states, queue)) {
		uint64_t now = deadline_now(), before = head;

		if (group->paths->queue_path != EPD_PATH_DIRECT &&
		    (shared_load(&states->report->fault_word) & EPD_ALARM_DAEMON_LOST))
			return fail(EPD_ERR_DAEMON_LOST,
				    "daemon lost: queue 0x%x still had work, which is lost too",
				    group->qpns[queue]);
		head = cq_completed(cq_of(group, queue), qp_group_db_index(group, queue));
		moved = head == before ? moved : now;
		if (now > deadline || now - moved > group->paths->connection->silence_ns)
			return fail(
				EPD_ERR_TIMEOUT,
				"queue 0x%x still had work %s; see if the daemon is stopped, or a "
				"link is down",
				group->qpns[queue],
				now > deadline ? "at the deadline that EPD_TIMEOUT sets"
					       : "and had long stood still");
		clock_sleep(DRAIN_PAUSE_NS);
	}
	return 0;
}

int qp_group_drain(const struct qp_group *group, const struct peer_states *states,
		   uint64_t deadline)
{
	for (size_t queue = 0; queue < qp_group_count(group); queue++)
		TRY(queue_drain(group, states, queue, deadline));
	return 0;
}

void qp_group_free(struct qp_group *group)
{
	if (!group)
		return;
	memory_release(&group->arena);
	memory_release(&group->dbrecs);
	free(group->peers);
	free(group->qpns);
	free(group->eces);
	free(group->ports);
	free(group);
}
