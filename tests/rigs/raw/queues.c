#include "tests/rigs/raw/queues.h"

#include <sys/stat.h>

static void *area_part(const struct mapping *arena, const Wire__QueuesCreated *created,
		       Wire__AreaKind kind, size_t queue)
{
	const Wire__Area *area = created->areas[kind];

	CHECK_EQUAL(area->kind, kind);
	return (char *)arena->address + area->offset + queue * area->stride;
}

static void set_map(struct raw_set *set, const Wire__QueuesCreated *created)
{
	struct mapping arena;
	struct stat file;

	CHECK(!fstat(set->arena_fd, &file));
	CHECK_DONE(shared_map(set->arena_fd, 0, (uint64_t)file.st_size, SHARED_WRITE, &arena));
	CHECK_EQUAL(created->n_qpns, RAW_QUEUES);
	set->results_lkey = created->results_lkey;
	for (size_t n = 0; n < RAW_QUEUES; n++) {
		set->qpns[n] = created->qpns[n];
		set->queues[n] = (struct raw_queue){
			area_part(&arena, created, WIRE__AREA_KIND__SEND_RINGS, n),
			area_part(&arena, created, WIRE__AREA_KIND__COMPLETION_RINGS, n),
			area_part(&arena, created, WIRE__AREA_KIND__DOORBELL_INDICES, n),
			created->qpns[n],
			created->first_index,
			created->first_index};
	}
}

void raw_set_create(struct raw_client *client, struct raw_set *set)
{
	Wire__CreateQueues request = WIRE__CREATE_QUEUES__INIT;
	uint32_t peer = 1 - client->rank;
	struct packet reply;

	request.depth = RAW_DEPTH;
	request.contexts = RAW_QUEUES;
	request.n_peers = 1;
	request.peers = &peer;
	CHECK_DONE(connection_call(&client->connection, &RAW_CREATE_SET(&request), -1,
				   WIRE__PACKET__BODY_SET_CREATED, &reply));
	set->arena_fd = reply.fds[--reply.n_fds];
	set_map(set, reply.message->set_created->nics[0]);
	packet_release(&reply);
}

int raw_set_connect(struct raw_client *client, uint32_t *remote_qpns, size_t count)
{
	Wire__ConnectQueues request = WIRE__CONNECT_QUEUES__INIT;

	request.n_remote_qpns = count;
	request.remote_qpns = remote_qpns;
	return raw_connect_queues(client, request);
}

int raw_set_destroy(struct raw_client *client, uint32_t id)
{
	Wire__Handle handle = WIRE__HANDLE__INIT;

	handle.id = id;
	return raw_call(client, PACKET_OF(DESTROY_QUEUES, destroy_queues, &handle), -1);
}

void raw_job_start(struct raw_job *job, uint8_t secret)
{
	raw_join(&job->sender, 0, secret);
	raw_join(&job->target, 1, secret);
	raw_set_create(&job->sender, &job->out);
	raw_set_create(&job->target, &job->back);
	CHECK_DONE(raw_set_connect(&job->sender, job->back.qpns, RAW_QUEUES));
	CHECK_DONE(raw_set_connect(&job->target, job->out.qpns, RAW_QUEUES));
	for (uint64_t word = 0; word < RAW_HEAP_BYTES / sizeof(word); word++)
		((uint64_t *)job->sender.heap)[word] =
			word * 0x9e3779b97f4a7c15 | 0x0101010101010101;
}

uint64_t raw_fill(struct raw_queue *queue, struct epd_wqe wqe)
{
	wqe.words[0] ^= epd_wqe_position(queue->next, queue->qpn);
	queue->ring[queue->next % RAW_DEPTH] = wqe;
	return queue->next++;
}

uint64_t raw_fill_inline(struct raw_queue *queue, struct epd_address remote, const void *payload,
			 uint32_t length)
{
	uint64_t index = raw_fill(queue, epd_wqe_inline(remote, payload, length, 0));

	for (uint32_t block = 1; block * EPD_BLOCK_SEGMENTS < epd_inline_segments(length); block++)
		queue->ring[queue->next++ % RAW_DEPTH] =
			epd_wqe_inline(remote, payload, length, block);
	return index;
}

void raw_ring(struct raw_queue *queue)
{
	shared_store(queue->doorbell, queue->next);
}

uint32_t raw_complete(struct raw_queue *queue, uint64_t index)
{
	uint64_t position = queue->next_cqe++, tail;
	const uint64_t *cqe = queue->completions + position % RAW_DEPTH * EPD_BLOCK_WORDS;
	uint32_t syndrome;

	AWAIT(epd_cqe_written(tail = shared_load(&cqe[EPD_CQE_TAIL_WORD]), position, RAW_DEPTH));
	syndrome = epd_cqe_syndrome(cqe[EPD_CQE_SYNDROME_WORD]);
	CHECK_EQUAL(epd_cqe_counter(tail), index & EPD_COUNTER_MASK);
	CHECK_EQUAL(epd_cqe_qpn(tail), queue->qpn);
	CHECK_EQUAL(epd_cqe_kind(tail), syndrome ? EPD_CQE_KIND_ERROR : EPD_CQE_KIND_SUCCESS);
	return syndrome;
}

uint32_t raw_execute(struct raw_queue *queue, struct epd_wqe wqe)
{
	uint64_t index = raw_fill(queue, wqe);

	raw_ring(queue);
	return raw_complete(queue, index);
}
