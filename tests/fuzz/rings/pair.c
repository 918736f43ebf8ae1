#include "tests/fuzz/rings/pair.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
	GUARD_BYTES = 64 << 10, /* a whole number of pages on any machine */
	FILE_BYTES = 3 * GUARD_BYTES,
	GUARD = 0xa5,
};

static uint8_t *map_guarded(int fd)
{
	struct mapping file;

	CHECK_DONE(shared_map(fd, 0, FILE_BYTES, SHARED_WRITE, &file));
	close(fd);
	return memset(file.address, GUARD, FILE_BYTES);
}

static void open_nic(struct member *member)
{
	Wire__OpenNics request = WIRE__OPEN_NICS__INIT;
	struct packet reply;

	request.nics = 1;
	CHECK_DONE(connection_call(&member->client.connection,
				   &PACKET_OF(OPEN_NICS, open_nics, &request), -1,
				   WIRE__PACKET__BODY_NICS_OPENED, &reply));
	member->client.heap_key = reply.message->nics_opened->nics[0]->rkey;
	member->lkey = reply.message->nics_opened->nics[0]->lkey;
	packet_release(&reply);
}

static void member_join(struct member *member, uint32_t rank, uint8_t secret)
{
	int heap = raw_memfd(FILE_BYTES, F_SEAL_SHRINK);
	int region = raw_memfd(FILE_BYTES, F_SEAL_SHRINK);
	struct raw_region added;
	struct raw_join request;

	raw_connect(&member->client);
	raw_join_init(&request, rank, secret);
	request.heap.length = MEMORY_BYTES;
	CHECK_DONE(raw_join_send(&member->client, &request, heap));
	open_nic(member);
	CHECK_DONE(raw_add_region(&member->client, region, GUARD_BYTES, MEMORY_BYTES, &added));
	member->client.heap = memset(map_guarded(heap), 0, MEMORY_BYTES);
	member->region = map_guarded(region) + GUARD_BYTES;
	member->region_key = added.key;
}

void pair_join(struct pair *pair, uint8_t secret)
{
	member_join(&pair->sender, 0, secret);
	member_join(&pair->target, 1, secret);
}

static void *area_part(const struct member *member, Wire__AreaKind kind, size_t queue)
{
	const Wire__Area *area = member->created.message->set_created->nics[0]->areas[kind];

	return (char *)member->arena.address + area->offset + queue * area->stride;
}

static void create_queues(struct member *member)
{
	Wire__CreateQueues request = WIRE__CREATE_QUEUES__INIT;
	uint32_t peer = 1 - member->client.rank;
	const Wire__QueuesCreated *created;
	struct stat file;

	request.depth = RAW_DEPTH;
	request.contexts = PAIR_QUEUES;
	request.n_peers = 1;
	request.peers = &peer;
	CHECK_DONE(connection_call(&member->client.connection, &RAW_CREATE_SET(&request), -1,
				   WIRE__PACKET__BODY_SET_CREATED, &member->created));
	created = member->created.message->set_created->nics[0];
	CHECK(!fstat(member->created.fds[0], &file));
	CHECK_DONE(shared_map(member->created.fds[0], 0, (uint64_t)file.st_size, SHARED_WRITE,
			      &member->arena));
	member->results = area_part(member, WIRE__AREA_KIND__RESULTS, 0);
	member->results_lkey = created->results_lkey;
	for (size_t n = 0; n < PAIR_QUEUES; n++)
		member->queues[n] =
			(struct raw_queue){area_part(member, WIRE__AREA_KIND__SEND_RINGS, n),
					   area_part(member, WIRE__AREA_KIND__COMPLETION_RINGS, n),
					   area_part(member, WIRE__AREA_KIND__DOORBELL_INDICES, n),
					   created->qpns[n],
					   created->first_index,
					   created->first_index};
}

static void connect_queues(struct member *member, struct member *other)
{
	const Wire__QueuesCreated *created = other->created.message->set_created->nics[0];
	Wire__ConnectQueues request = WIRE__CONNECT_QUEUES__INIT;

	request.n_remote_qpns = request.n_remote_psns = PAIR_QUEUES;
	request.remote_qpns = created->qpns;
	request.remote_psns = created->psns;
	request.remote_ports = (ProtobufCBinaryData){sizeof(struct port_address),
						     (uint8_t *)other->client.connection.ports};
	CHECK_DONE(raw_connect_queues(&member->client, request));
}

void pair_connect(struct pair *pair)
{
	create_queues(&pair->sender);
	create_queues(&pair->target);
	connect_queues(&pair->sender, &pair->target);
	connect_queues(&pair->target, &pair->sender);
}

static void destroy_queues(struct member *member)
{
	CHECK_DONE(raw_set_destroy(&member->client, 0));
	shared_unmap(&member->arena);
	packet_release(&member->created);
}

void pair_disconnect(struct pair *pair)
{
	destroy_queues(&pair->sender);
	destroy_queues(&pair->target);
}

static bool is_all(uint8_t value, const void *start, const void *end)
{
	const uint8_t *bytes = start;

	return *bytes == value && !memcmp(bytes, bytes + 1, (size_t)((uint8_t *)end - bytes) - 1);
}

void pair_check_guards(const struct pair *pair)
{
	const struct member *sender = &pair->sender, *target = &pair->target;
	const size_t rest = FILE_BYTES - GUARD_BYTES;

	CHECK(is_all(GUARD, sender->client.heap + MEMORY_BYTES, sender->client.heap + FILE_BYTES));
	CHECK(is_all(GUARD, target->client.heap + MEMORY_BYTES, target->client.heap + FILE_BYTES));
	CHECK(is_all(GUARD, sender->region - GUARD_BYTES, sender->region));
	CHECK(is_all(GUARD, sender->region + MEMORY_BYTES, sender->region + rest));
	CHECK(is_all(GUARD, target->region - GUARD_BYTES, target->region + rest));
	CHECK(is_all(0, &sender->results[EPD_FLUSH_SLOT + 1], sender->queues[0].doorbell));
	CHECK(is_all(0, target->results, target->queues[0].doorbell));
}
