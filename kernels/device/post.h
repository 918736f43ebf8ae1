/* The steps of posting, taken by a thread, a wave or a block. */
#ifndef EPD_DEVICE_POST_H
#define EPD_DEVICE_POST_H

#include <epd/device/steps.h>

/* One WQE, or a put and its signal, which are reserved together and rung once. */
struct epd_message {
	struct epd_wqe first;
	struct epd_wqe second;
	uint32_t count;
	uint64_t bytes; /* for the counters */
};

EPD_DEVICE struct epd_message epd_message_of(struct epd_wqe wqe, uint64_t bytes)
{
	struct epd_message message = {wqe, wqe, 1, bytes};

	return message;
}

/* A lane for each segment makes a WQE one 64-byte write on PCIe, and not four small ones. */
EPD_DEVICE void epd_fill_by_wave(struct epd_send_ring ring, uint64_t index, struct epd_wqe wqe)
{
	for (uint32_t segment = epd_lane(); segment < EPD_BLOCK_SEGMENTS;
	     segment += epd_wave_threads())
		epd_fill_segment(ring, index, wqe, segment);
}

/*
 * By lane 0. On a CPU, the lock's holder counts with a plain add, in a word that the lock guards.
 */
EPD_DEVICE void epd_ring_and_count(struct epd_slots *slots, uint64_t bytes)
{
	bool under_lock = EPD_WAVE_SIZE == 1 && slots->locked;

	if (under_lock)
		epd_tally(&slots->queue->holders_bytes, bytes, true);
	epd_ring_by(slots, EPD_LANE_0);
	if (!under_lock)
		epd_tally(&slots->queue->bytes, bytes, false);
}

/* Every lane of a wave passes the same message, which is posted once. */
EPD_DEVICE int epd_post_by_wave(const struct epd_view *view, struct epd_queue *queue,
				const struct epd_message *message, bool alone, uint64_t *end)
{
	uint64_t lanes = epd_wave_lanes(), first = 0;
	struct epd_send_ring ring = epd_send_ring_of(view, queue);
	struct epd_slots slots = epd_slots_none(queue);

	if (epd_lane() == 0) {
		int status;

		slots = epd_slots_claim(view, queue, message->count, alone);
		status = epd_room_wait(view, &slots);
		first = status ? (uint64_t)status : slots.first;
	}
	/* No index is negative, so one shuffle carries either. */
	first = epd_lanes_shuffle(lanes, first, 0);
	if ((int64_t)first < 0)
		return (int)first;
	epd_fill_by_wave(ring, first, message->first);
	if (message->count > 1)
		epd_fill_by_wave(ring, first + 1, message->second);
	epd_lanes_sync(lanes);
	if (epd_lane() == 0) {
		epd_note_reads(queue, message->first);
		epd_publish(&slots);
		epd_ring_and_count(&slots, message->bytes);
	}
	*end = first + message->count;
	return EPD_OK;
}

/*
 * Each lane of `lanes` posts its own message, with the lanes of its `team`, who share its queue.
 * Teams take turns at looking for room, so one that has it never waits for one that has not: on a
 * GPU whose lanes share a program counter, that could deadlock with another wave.
 */
EPD_DEVICE int epd_post_in_teams(const struct epd_view *view, struct epd_queue *queue,
				 const struct epd_message *message, uint64_t lanes, uint64_t team,
				 uint64_t *end)
{
	uint32_t leader = epd_lowest_bit(team);
	uint64_t index = (uint64_t)epd_count_bits(team & epd_low_bits(epd_lane())) * message->count;
	struct epd_slots slots = epd_slots_none(queue);
	struct epd_wait wait;
	int status = EPD_PENDING;

	if (epd_lane() == leader)
		slots = epd_slots_claim(view, queue, epd_count_bits(team) * message->count, false);
	index += epd_lanes_shuffle(team, slots.first, leader);
	wait = epd_room_wait_begin(view, &slots);
	do {
		if (status != EPD_PENDING)
			continue;
		if (epd_lane() == leader)
			status = slots.has_room ? EPD_OK : epd_room_step(view, &slots, &wait);
		status = (int)epd_lanes_shuffle(team, (uint32_t)status, leader);
		if (status != EPD_OK)
			continue;
		epd_fill(view, queue, index, message->first);
		if (message->count > 1)
			epd_fill(view, queue, index + 1, message->second);
		epd_lanes_sync(team);
		if (epd_lane() == leader) {
			epd_publish(&slots);
			epd_ring(&slots);
		}
		epd_tally(&queue->bytes, message->bytes, false);
	} while (epd_lanes_ballot(lanes, status == EPD_PENDING));
	*end = index + message->count;
	return status;
}

/* The lanes that happen to be here together share reservations, of at most one ring each. */
EPD_DEVICE int epd_post_by_thread(const struct epd_view *view, struct epd_queue *queue,
				  const struct epd_message *message, uint64_t *end)
{
	uint64_t lanes = epd_lanes_active();
	uint64_t alike = epd_lanes_match(lanes, (uintptr_t)queue | message->count);
	uint32_t my_round =
		epd_count_bits(alike & epd_low_bits(epd_lane())) * message->count / view->depth;
	int status = EPD_OK;

	for (uint32_t round = 0;; round++) {
		uint64_t posting = epd_lanes_ballot(lanes, round == my_round);

		if (!posting)
			return status;
		if (round == my_round)
			status = epd_post_in_teams(view, queue, message, posting, posting & alike,
						   end);
	}
}

/*
 * Posts for a group that has synced since it wrote the payload, and syncs it again. Only the
 * group's first wave gets `end`, the index after the message.
 */
EPD_DEVICE int epd_post(const struct epd_view *view, enum epd_group group, struct epd_queue *queue,
			struct epd_message message, uint64_t *end)
{
	int status = EPD_OK;

	if (group == EPD_THREAD && EPD_WAVE_SIZE > 1)
		return epd_post_by_thread(view, queue, &message, end);
	if (group != EPD_BLOCK || epd_thread() < EPD_WAVE_SIZE)
		status = epd_post_by_wave(view, queue, &message, epd_is_alone(view, group), end);
	if (group == EPD_BLOCK)
		return epd_group_status(group, status);
	epd_group_sync(group);
	return status;
}

/* Counts an operation on the `store` path. */
EPD_DEVICE void epd_count_store(const struct epd_view *view, enum epd_group group,
				struct epd_queue *queue, uint64_t bytes)
{
	if (epd_group_index(group) == 0) {
		epd_tally(&queue->stores, 1, epd_is_alone(view, group));
		epd_tally(&queue->bytes, bytes, epd_is_alone(view, group));
	}
}

#endif
