#include "tests/trust/fleet.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "tests/trust/calls.h"

static uint32_t rank_of(const struct fleet *fleet, uint32_t queue)
{
	return queue / (fleet->sets * fleet->set_queues);
}

/* By exclusive or, so that a queue has the same place among its rank's as its far end has. */
static uint32_t peer_of(const struct fleet *fleet, uint32_t queue)
{
	CHECK(fleet->world > 1);
	return rank_of(fleet, queue) ^ (1 + queue % fleet->set_queues % (fleet->world - 1));
}

static void *part(const struct mapping *arena, const Wire__Area *area, size_t queue)
{
	return (char *)arena->address + area->offset + queue * area->stride;
}

static void map_set(struct raw_queue *queues, const Wire__QueuesCreated *created, int fd)
{
	Wire__Area **areas = created->areas;
	struct mapping arena;
	struct stat file;

	CHECK(!fstat(fd, &file));
	CHECK_DONE(shared_map(fd, 0, (uint64_t)file.st_size, SHARED_WRITE, &arena));
	for (size_t n = 0; n < created->n_qpns; n++)
		queues[n] = (struct raw_queue){
			part(&arena, areas[WIRE__AREA_KIND__SEND_RINGS], n),
			part(&arena, areas[WIRE__AREA_KIND__COMPLETION_RINGS], n),
			part(&arena, areas[WIRE__AREA_KIND__DOORBELL_INDICES], n),
			created->qpns[n],
			created->first_index,
			created->first_index};
}

/* `first` is the set's first queue. */
static void create_set(struct fleet *fleet, uint32_t first)
{
	Wire__CreateQueues request = WIRE__CREATE_QUEUES__INIT;
	uint32_t peers[FLEET_MAX_SET_QUEUES];
	struct packet reply;

	request.id = first / fleet->set_queues % fleet->sets;
	for (uint32_t n = 0; n < fleet->set_queues; n++)
		peers[n] = peer_of(fleet, first + n);
	request.depth = RAW_DEPTH;
	request.contexts = 1;
	request.peers = peers;
	request.n_peers = fleet->set_queues;
	CHECK_DONE(call_create(&fleet->ranks[rank_of(fleet, first)], request, &reply));
	map_set(&fleet->queues[first], reply.message->set_created->nics[0], reply.fds[0]);
	packet_release(&reply);
}

static void connect_set(struct fleet *fleet, uint32_t first)
{
	Wire__ConnectQueues request = WIRE__CONNECT_QUEUES__INIT;
	uint32_t of_a_rank = fleet->sets * fleet->set_queues, qpns[FLEET_MAX_SET_QUEUES];

	request.id = first / fleet->set_queues % fleet->sets;
	for (uint32_t n = 0; n < fleet->set_queues; n++)
		qpns[n] = fleet->queues[peer_of(fleet, first + n) * of_a_rank +
					(first + n) % of_a_rank]
				  .qpn;
	request.remote_qpns = qpns;
	request.n_remote_qpns = fleet->set_queues;
	CHECK_DONE(raw_connect_queues(&fleet->ranks[rank_of(fleet, first)], request));
}

void fleet_start(struct fleet *fleet, int heap)
{
	CHECK(fleet->set_queues <= FLEET_MAX_SET_QUEUES);
	fleet->n_queues = fleet->world * fleet->sets * fleet->set_queues;
	fleet->ranks = calloc(fleet->world, sizeof(*fleet->ranks));
	fleet->queues = calloc(fleet->n_queues, sizeof(*fleet->queues));
	CHECK(fleet->ranks && fleet->queues);
	for (uint32_t rank = 0; rank < fleet->world; rank++) {
		call_connect(&fleet->ranks[rank]);
		CHECK_DONE(call_join(&fleet->ranks[rank], rank, fleet->world, fleet->secret, heap));
		CHECK_DONE(call_open(&fleet->ranks[rank]));
	}
	for (uint32_t first = 0; first < fleet->n_queues; first += fleet->set_queues)
		create_set(fleet, first);
	for (uint32_t first = 0; first < fleet->n_queues; first += fleet->set_queues)
		connect_set(fleet, first);
}

struct epd_address fleet_local(const struct fleet *fleet, uint32_t queue, uint64_t offset)
{
	return heap_at(&fleet->ranks[rank_of(fleet, queue)], offset);
}

struct epd_address fleet_remote(const struct fleet *fleet, uint32_t queue, uint64_t offset)
{
	return heap_at(&fleet->ranks[peer_of(fleet, queue)], offset);
}
