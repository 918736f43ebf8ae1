/* Copies of a queue's latest slots, for `epctl dump`, which decodes them. */
#include <string.h>

#include "daemon/backend/completions.h"
#include "daemon/client/reply.h"
#include "daemon/job/rank.h"
#include "daemon/server/handlers.h"
#include "proto/util/failure.h"

enum {
	SLOTS_BEYOND = 8 /* the doorbell index: WQEs there were written but never rung */
};

static const struct queue_set *find_queue(const struct client *client, const Wire__GetRing *request,
					  uint32_t *number)
{
	const struct job *job = job_seen_by(client, request->job);
	const struct rank *rank =
		job && request->rank < job->world ? rank_of(job->ranks[request->rank]) : NULL;

	for (int n = 0; rank && n < EPD_MAX_NICS; n++)
		if (rank->nics[n] && !strcmp(rank->nics[n]->nic->name, request->nic))
			return rank_nic_find_queue(rank->nics[n], request->qpn, number);
	return NULL;
}

static ProtobufCBinaryData copy_block(struct reply_memory *memory, const uint64_t *block)
{
	uint64_t *copy = reply_alloc(memory, EPD_BLOCK_WORDS, sizeof(*copy));

	/* The last word is read first, since it is the one that marks a CQE as written. */
	for (size_t word = EPD_BLOCK_WORDS; copy && word--;)
		copy[word] = shared_load(&block[word]);
	return (ProtobufCBinaryData){EPD_BLOCK_BYTES, (uint8_t *)copy};
}

static void add_slot(struct reply_memory *memory, const struct queue *queue, uint64_t first,
		     uint64_t index, Wire__Ring *ring)
{
	const uint64_t *cqe = completions_find(queue, first, ring->db_index, index);
	Wire__Slot *slot = ring->slots[ring->n_slots++];

	slot->index = index;
	slot->wqe = copy_block(memory, queue->sq + (index & (queue->depth - 1)) * EPD_BLOCK_WORDS);
	if (cqe)
		slot->cqe = copy_block(memory, cqe);
}

static void describe_ring(struct reply_memory *memory, const struct queue_set *set, uint32_t number,
			  uint64_t count, Wire__Ring *ring)
{
	const struct queue *queue = &set->group.queues[number];
	struct queue_progress progress = queue_set_sample(set, number);
	uint64_t held = progress.posted < set->depth ? progress.posted : set->depth;
	uint64_t unfinished = progress.posted - progress.completed + progress.errors;
	uint64_t beyond = set->depth < SLOTS_BEYOND ? set->depth : SLOTS_BEYOND;

	count = count < held ? count : held;
	ring->db_index = set->first_index + progress.posted;
	ring->slots = reply_repeat(memory, 1 + count + beyond, &wire__slot__descriptor);
	if (!ring->slots)
		return;
	if (unfinished > count && unfinished <= held)
		add_slot(memory, queue, set->first_index, ring->db_index - unfinished, ring);
	for (uint64_t i = 0; i < count + beyond; i++)
		add_slot(memory, queue, set->first_index, ring->db_index - count + i, ring);
}

int ring_dump_reply(struct client *client, const Wire__GetRing *request)
{
	Wire__Ring ring = WIRE__RING__INIT;
	struct reply_memory memory = {0};
	uint32_t number = 0;
	const struct queue_set *set = find_queue(client, request, &number);

	if (!set)
		return fail(EPD_ERR_RANGE, "there is no queue 0x%x", request->qpn);
	if (request->slots > RING_MAX_SLOTS)
		return fail(EPD_ERR_LIMIT, "at most %d slots are shown at once", RING_MAX_SLOTS);
	engine_pause(set->domain->nic->engine);
	describe_ring(&memory, set, number, request->slots, &ring);
	engine_resume(set->domain->nic->engine);
	reply_send(&memory, client, &PACKET_OF(RING, ring, &ring));
	return 0;
}
