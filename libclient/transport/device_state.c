#include "libclient/transport/device_state.h"

#include <stdlib.h>
#include <string.h>

#include <epd/proto/wqe.h>

#include "libclient/transport/region.h"
#include "proto/util/failure.h"

struct image {
	struct epd_set_state state;
	struct epd_queue
		queues[]; /* by context and rank, then a loopback for each NIC, then marks */
};

/* Hands out the marks, which only entries with a QP have. */
struct builder {
	const struct epd_contexts *set;
	struct image *image;
	size_t marks_used;
};

static size_t entry_count(const struct epd_contexts *set)
{
	return (size_t)set->count * (size_t)set->paths->world;
}

static size_t marks_offset(const struct epd_contexts *set, size_t queue)
{
	size_t words = EPD_MARK_WORDS(set->view.depth);
	size_t entries = entry_count(set) + set->paths->connection->n_ports;
	/* Whole cache lines, so that the writers of two queues never share one. */
	size_t stride =
		(words * sizeof(uint64_t) + EPD_LINE_BYTES - 1) / EPD_LINE_BYTES * EPD_LINE_BYTES;

	return sizeof(struct image) + entries * sizeof(struct epd_queue) + queue * stride;
}

static size_t image_bytes(const struct epd_contexts *set)
{
	size_t queues = 0;

	for (int nic = 0; nic < EPD_MAX_NICS; nic++)
		queues += set->qp_groups[nic] ? qp_group_count(set->qp_groups[nic]) : 0;
	return marks_offset(set, queues);
}

static void describe_qp(struct builder *builder, struct epd_queue *queue,
			const struct qp_group *group, size_t number)
{
	const struct epd_contexts *set = builder->set;
	const struct transport *transport = set->transport;
	const struct own_nic *nic = &transport->nics.of[group->nic];
	size_t marks_at = marks_offset(set, builder->marks_used++);
	uint64_t *marks = (uint64_t *)((char *)builder->image + marks_at);
	uint64_t first = group->first_index;

	queue->ring = qp_group_area(group, WIRE__AREA_KIND__SEND_RINGS, number);
	queue->completions = qp_group_area(group, WIRE__AREA_KIND__COMPLETION_RINGS, number);
	queue->doorbell = qp_group_area(group, WIRE__AREA_KIND__DOORBELL_INDICES, number);
	if (transport->paths.queue_path == EPD_PATH_DIRECT) {
		queue->doorbell_record =
			qp_group_area(group, WIRE__AREA_KIND__DOORBELL_RECORDS, number);
		queue->doorbell_register = set->platform == transport->platform
						   ? nic_kernel_doorbell(nic)
						   : nic_host_doorbell(nic);
	}
	queue->results = qp_group_area(group, WIRE__AREA_KIND__RESULTS, 0);
	queue->results_key = group->results_lkey;
	queue->marks = (uint64_t *)(set->state.address + marks_at);
	queue->qpn = group->qpns[number];
	queue->queue_path = (uint8_t)transport->paths.queue_path;
	queue->signal_fence = set->writes_in_order ? 0 : EPD_WQE_ORDERED;
	queue->nic = (uint16_t)group->nic;
	queue->local_heap_key = nic->lkey;
	queue->reserved = queue->ready = queue->lock_left_at = queue->completed = first;
	queue->flushed = first;
	queue->cq_cursor = EPD_CQ_CURSOR(first, first, set->view.depth);
	marks[EPD_MARK_WORD(first, set->view.depth)] = EPD_LOCK_BIT(first);
}

static void describe_entry(struct builder *builder, size_t context, size_t rank)
{
	const struct epd_contexts *set = builder->set;
	const struct transport *transport = set->transport;
	const struct peer *peer = &transport->paths.peers[rank];
	struct epd_queue *queue =
		&builder->image->queues[context * (size_t)transport->paths.world + rank];

	queue->peer = (int32_t)rank;
	if (set->positions[rank] == NOT_A_PEER)
		return;
	queue->path = (uint16_t)peer->path;
	queue->heap_key = peer->heap_key;
	queue->has_atomics = peer->has_atomics;
	if (peer->path == EPD_PATH_STORE) {
		queue->peer_heap = memory_seen_by(
			(int)rank == transport->paths.rank ? &transport->heap.memory : &peer->heap,
			set->platform);
	} else if (transport->paths.flushes_gets) {
		queue->loopback = &set->view.queues[entry_count(set) + peer->own_nic];
		queue->flushes_signals = transport->paths.flushes_signals;
	}
	if (set->positions[rank] != PEER_WITHOUT_QUEUE)
		describe_qp(builder, queue, contexts_qp_group_to(set, rank),
			    contexts_queue_to(set, context, rank));
}

static void describe_queues(const struct epd_contexts *set, struct image *image)
{
	const struct transport *transport = set->transport;
	struct builder builder = {set, image};

	for (size_t context = 0; context < set->count; context++)
		for (size_t rank = 0; rank < (size_t)transport->paths.world; rank++)
			describe_entry(&builder, context, rank);
	for (size_t nic = 0; nic < transport->paths.connection->n_ports; nic++) {
		const struct qp_group *group = set->qp_groups[nic];
		struct epd_queue *loopback = &image->queues[entry_count(set) + nic];

		if (!group || !group->has_loopback)
			continue;
		loopback->peer = transport->paths.rank;
		loopback->heap_key = transport->nics.of[nic].rkey;
		describe_qp(&builder, loopback, group, qp_group_count(group) - 1);
	}
}

static uint64_t regions_used(const struct transport *transport)
{
	uint64_t used = EPD_MAX_REGIONS;

	while (used && !transport->regions[used - 1])
		used--;
	return used;
}

static void describe_set(const struct epd_contexts *set, struct epd_set_state *state)
{
	const struct transport *transport = set->transport;

	state->report =
		(struct epd_report_page *)memory_seen_by(transport->report_page, set->platform);
	state->set_report = &state->report->sets[set->id];
	state->faults.first = &state->set_report->fault;
	state->barrier_offset = heap_barrier_offset(&transport->heap, set->id);
	state->regions_used = regions_used(transport);
	for (uint32_t slot = 0; slot < state->regions_used; slot++)
		state->regions[slot] = region_entry(transport->regions[slot], set->platform);
}

static int upload(struct epd_contexts *set)
{
	size_t bytes = image_bytes(set);
	int status = memory_create_device(&set->state, set->platform, bytes, NULL);
	struct image *image;

	if (status)
		return status;
	image = (struct image *)set->state.address;
	set->view.state = &image->state;
	set->view.faults = &image->state.faults;
	set->view.queues = image->queues;
	if (set->platform->ops->is_gpu) {
		image = aligned_alloc(EPD_LINE_BYTES, bytes);
		if (!image)
			return fail_no_memory();
		memset(image, 0, bytes);
	}
	describe_set(set, &image->state);
	describe_queues(set, image);
	if (set->platform->ops->is_gpu) {
		status = PLATFORM_CALL(set->platform, copy, set->state.address, image, bytes);
		free(image);
	}
	return status;
}

int device_state_create(struct epd_contexts *set, const struct epd_contexts_options *options)
{
	const struct transport *transport = set->transport;

	set->view =
		(struct epd_view){.rank = transport->paths.rank,
				  .world = transport->paths.world,
				  .heap = memory_seen_by(&transport->heap.memory, set->platform),
				  .heap_size = transport->heap.size,
				  .timeout_ns = transport->timeout_ns,
				  .layout_version = EPD_LAYOUT_VERSION,
				  .owner = EPD_ANYONE,
				  .block_contexts = (uint16_t)options->block_contexts,
				  .explicit_contexts = (uint16_t)options->explicit_contexts,
				  .depth = options->depth,
				  .atomics_by_store = transport->paths.atomics_by_store};
	TRY(memory_zero(&transport->heap.memory, heap_barrier_offset(&transport->heap, set->id),
			(size_t)transport->paths.world * sizeof(uint64_t)));
	return upload(set);
}

static int store_word(const struct epd_contexts *set, uint64_t *word, uint64_t value)
{
	if (set->platform->ops->is_gpu)
		return PLATFORM_CALL(set->platform, copy, word, &value, sizeof(value));
	shared_store(word, value);
	return 0;
}

/*
 * Stores the length last, and only the length for a removal, so that a running kernel never sees
 * half an entry.
 */
int device_state_update_region(const struct epd_contexts *set, uint32_t slot)
{
	struct epd_region_entry entry = region_entry(set->transport->regions[slot], set->platform);
	struct epd_region_entry *target = &set->view.state->regions[slot];

	if (entry.length) {
		TRY(store_word(set, &target->start, entry.start));
		TRY(store_word(set, &target->offset, entry.offset));
		for (uint32_t nic = 0; nic < EPD_MAX_NICS; nic++)
			if (set->qp_groups[nic])
				TRY(store_word(set, &target->keys[nic], entry.keys[nic]));
	}
	TRY(store_word(set, &target->length, entry.length));
	return store_word(set, &set->view.state->regions_used, regions_used(set->transport));
}

int device_state_clear_fault(const struct epd_contexts *set)
{
	return store_word(set, &set->view.faults->recorded, 0);
}

int device_state_drop_peer(const struct epd_contexts *set, int rank)
{
	static const uint16_t dropped = EPD_PATH_DROPPED;
	int status = 0;

	if (set->positions[rank] == NOT_A_PEER)
		return 0;
	for (size_t entry = (size_t)rank; entry < entry_count(set) && !status;
	     entry += (size_t)set->paths->world)
		status = PLATFORM_CALL(set->platform, copy, &set->view.queues[entry].path, &dropped,
				       sizeof(dropped));
	return status;
}

static void add_unrung(const struct epd_queue *queue, uint64_t db_index, struct unrung_list *unrung)
{
	struct unrung_queue entry = {unrung_queue_name(queue->nic, queue->qpn)};

	/* Load `ready` first, so that no more seems published than reserved. */
	entry.ready = shared_load(&queue->ready);
	entry.reserved = shared_load(&queue->reserved);
	entry.failure = shared_load(&queue->failure);
	if (unrung->count < REPORT_UNRUNG_QUEUES && (entry.failure || entry.reserved > db_index))
		unrung->of[unrung->count++] = entry;
}

static void add_traffic(const struct epd_contexts *set, const struct epd_queue *queues,
			struct traffic *totals, struct unrung_list *unrung)
{
	for (size_t entry = 0; entry < entry_count(set); entry++) {
		const struct epd_queue *queue = &queues[entry];
		size_t context = entry / (size_t)set->paths->world;
		size_t peer = entry % (size_t)set->paths->world;
		struct traffic *total = &totals[peer];
		const struct qp_group *group;

		total->bytes += shared_load(&queue->bytes) + shared_load(&queue->holders_bytes);
		total->messages += shared_load(&queue->stores);
		if (!queue->ring)
			continue;
		group = contexts_qp_group_to(set, peer);
		total->messages += shared_load(&queue->reserved) - group->first_index;
		add_unrung(queue, qp_group_db_index(group, contexts_queue_to(set, context, peer)),
			   unrung);
	}
}

int device_state_count(const struct epd_contexts *set, struct traffic *totals,
		       struct unrung_list *unrung)
{
	size_t bytes = entry_count(set) * sizeof(struct epd_queue);
	struct epd_queue *copy;
	int status;

	if (!set->platform->ops->is_gpu) {
		add_traffic(set, set->view.queues, totals, unrung);
		return 0;
	}
	copy = aligned_alloc(EPD_LINE_BYTES, bytes);
	if (!copy)
		return fail_no_memory();
	status = PLATFORM_CALL(set->platform, copy, copy, set->view.queues, bytes);
	if (!status)
		add_traffic(set, copy, totals, unrung);
	free(copy);
	return status;
}

int device_state_count_posted(const struct epd_contexts *set, int peer,
			      struct epd_counters *counters)
{
	if (set->positions[peer] == NOT_A_PEER || set->positions[peer] == PEER_WITHOUT_QUEUE)
		return 0;
	for (size_t entry = (size_t)peer; entry < entry_count(set);
	     entry += (size_t)set->paths->world) {
		struct epd_queue queue;
		uint64_t wqes;

		TRY(PLATFORM_CALL(set->platform, copy, &queue, &set->view.queues[entry],
				  sizeof(queue)));
		wqes = queue.reserved - contexts_qp_group_to(set, (size_t)peer)->first_index;
		/* The QP to a peer on `store` carries only atomics, and `bytes` has the stores too.
		 */
		counters->bytes += set->paths->peers[peer].path == EPD_PATH_STORE
					   ? wqes * sizeof(uint64_t)
					   : queue.bytes + queue.holders_bytes;
		counters->wqes += wqes;
		counters->doorbells += queue.doorbells;
		counters->queues += wqes != 0;
	}
	return 0;
}
