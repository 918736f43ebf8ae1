/*
 * Posting to a send queue, step by step:
 *
 *   reserve  takes the next slots, and waits until the ring has room for them
 *   fill     writes a WQE into each
 *   publish  makes them ready, in order with other writers' slots (marks.h)
 *   ring     rings the doorbell for all that is ready
 *
 * One lane takes the steps, and any lane may fill if it then syncs with that one. Between reserve
 * and ring, wait for nothing, since later slots cannot be sent before these.
 */
#ifndef EPD_DEVICE_STEPS_H
#define EPD_DEVICE_STEPS_H

#include <epd/device/check.h>
#include <epd/device/completion.h>
#include <epd/device/marks.h>

/* Kernels that are compiled with this at 0 count nothing, and epctl shows no traffic of theirs. */
#ifndef EPD_COUNTERS
#define EPD_COUNTERS 1
#endif

/* A reservation: the slots from `first` up to `end`. */
struct epd_slots {
	struct epd_queue *queue;
	uint64_t first;
	uint64_t end;
	uint64_t rung;	/* for the holder of the lock: what was rung before it published */
	uint64_t ready; /* and what is published now */
	struct epd_marks marks;
	struct epd_doorbell doorbell;
	bool alone;  /* nobody else can be posting, so no atomics are needed */
	bool locked; /* this writer holds the publisher's lock */
	bool has_room;
};

/* For the lanes that do not reserve. */
EPD_DEVICE struct epd_slots epd_slots_none(struct epd_queue *queue)
{
	struct epd_slots slots = {queue, 0,	0,    0, 0, {NULL, 0}, {NULL, NULL, NULL, 0},
				  false, false, false};

	return slots;
}

/* Whether a call by `group` is the only one that can be using the context. */
EPD_DEVICE bool epd_is_alone(const struct epd_view *view, enum epd_group group)
{
	return view->owner <=
	       (uint32_t)(EPD_WAVE_SIZE == 1 && group == EPD_THREAD ? EPD_WAVE : group);
}

/* Adds to one of a queue's counters, and returns the old value. */
EPD_DEVICE uint64_t epd_counter_add(uint64_t *counter, uint64_t amount, bool alone)
{
	uint64_t old;

	if (!alone)
		return epd_word_add(counter, amount, EPD_SCOPE_DEVICE);
	old = epd_word_load(counter, EPD_SCOPE_BLOCK);
	epd_word_store(counter, old + amount, EPD_SCOPE_BLOCK);
	return old;
}

/*
 * Adds to a traffic counter. A GPU does not wait for the atomic, but a CPU does, so there a sole
 * owner uses a plain add.
 */
EPD_DEVICE void epd_tally(uint64_t *counter, uint64_t amount, bool alone)
{
	if (EPD_COUNTERS && EPD_WAVE_SIZE == 1 && alone)
		epd_counter_add(counter, amount, true);
	else if (EPD_COUNTERS)
		epd_word_count(counter, amount);
}

/*
 * Takes the next `count` slots, and checks in the same round trip whether they can be written. No
 * fence follows that check: a store that depends on a branch is never made early.
 */
EPD_DEVICE struct epd_slots epd_slots_claim(const struct epd_view *view, struct epd_queue *queue,
					    uint32_t count, bool alone)
{
	struct epd_marks marks = {queue->marks, view->depth};
	/* An owner has written these itself, or has acquired since anyone else did. */
	enum epd_scope scope = alone ? EPD_SCOPE_BLOCK : EPD_SCOPE_DEVICE;
	uint64_t completed = epd_word_load(&queue->completed, scope);
	uint64_t failure = epd_word_load(&queue->failure, scope);
	uint64_t lock_left_at = alone ? 0 : epd_word_load(&queue->lock_left_at, scope);
	uint64_t first = epd_counter_add(&queue->reserved, count, alone);
	struct epd_slots slots = {queue,
				  first,
				  first + count,
				  first,
				  first,
				  marks,
				  {NULL, NULL, NULL, 0},
				  alone,
				  alone || lock_left_at == first,
				  !failure && first + count <= completed + view->depth};

	return slots;
}

EPD_DEVICE struct epd_wait epd_room_wait_begin(const struct epd_view *view,
					       const struct epd_slots *slots)
{
	return epd_queue_wait_begin(slots->queue, EPD_WAIT_ROOM,
				    slots->end > view->depth ? slots->end - view->depth : 0);
}

/*
 * One step of the wait for room. An error fails the queue, since slots that are never filled would
 * block all later ones.
 */
EPD_DEVICE int epd_room_step(const struct epd_view *view, const struct epd_slots *slots,
			     struct epd_wait *wait)
{
	int status =
		epd_wait_step(view, wait, epd_completion_poll(view, slots->queue, &wait->record));

	if (status < 0)
		epd_queue_fail(slots->queue, status);
	return status;
}

EPD_DEVICE int epd_room_wait(const struct epd_view *view, const struct epd_slots *slots)
{
	struct epd_wait wait;
	int status;

	if (__builtin_expect(slots->has_room, 1))
		return EPD_OK;
	wait = epd_room_wait_begin(view, slots);
	do
		status = epd_room_step(view, slots, &wait);
	while (status == EPD_PENDING);
	return status;
}

/* Reserves 1 to `view->depth` slots on the queue to `peer`, and waits until the ring has room. */
EPD_DEVICE int epd_reserve(const struct epd_view *view, int peer, uint32_t count,
			   struct epd_slots *slots)
{
	int status = epd_check_peer(view, peer);

	if (!status)
		status = epd_check_queue(view, peer);
	if (!status && (count == 0 || count > view->depth))
		status = epd_fault(view, EPD_ERR_INVALID,
				   epd_record_of(EPD_FAULT_RESERVE, peer, 0, count, view->depth));
	if (status)
		return status;
	*slots = epd_slots_claim(view, &view->queues[peer], count, epd_is_alone(view, EPD_THREAD));
	return epd_room_wait(view, slots);
}

/* What filling needs. Fetched before reserving, it costs no round trip of its own. */
struct epd_send_ring {
	struct epd_wide *segments;
	uint32_t depth;
	uint32_t qpn;
};

EPD_DEVICE struct epd_send_ring epd_send_ring_of(const struct epd_view *view,
						 const struct epd_queue *queue)
{
	struct epd_send_ring ring = {(struct epd_wide *)queue->ring, view->depth, queue->qpn};

	return ring;
}

/* Writes one 16-byte segment of slot `index`. Masks, not indexing, keep `wqe` in registers. */
EPD_DEVICE void epd_fill_segment(struct epd_send_ring ring, uint64_t index, struct epd_wqe wqe,
				 uint32_t segment)
{
	struct epd_wide *block = ring.segments + (index & (ring.depth - 1)) * EPD_BLOCK_SEGMENTS;
	struct epd_wide value = {0, 0};

	wqe.words[0] |= epd_wqe_position(index, ring.qpn);
	for (size_t each = 0; each < EPD_BLOCK_SEGMENTS; each++) {
		uint64_t chosen = -(uint64_t)(segment == each);

		value.low |= wqe.words[2 * each] & chosen;
		value.high |= wqe.words[2 * each + 1] & chosen;
	}
	epd_wide_store(block + segment, value);
}

/* A WQE for `queue` that sets a signal, after all the queue's earlier WQEs have landed. */
EPD_DEVICE struct epd_wqe epd_wqe_signal(const struct epd_queue *queue, struct epd_address remote,
					 uint64_t value)
{
	struct epd_wqe wqe = epd_wqe_value(remote, value, sizeof(value));

	epd_wqe_set_flags(&wqe, epd_order_wqes_before_signal(queue));
	return wqe;
}

/* Tells later flushes that this queue fetches data. */
EPD_DEVICE void epd_note_reads(struct epd_queue *queue, struct epd_wqe wqe)
{
	if ((epd_wire_first(wqe.words[0]) & 0xff) == EPD_OP_READ)
		epd_word_store(&queue->has_read, 1, EPD_SCOPE_DEVICE);
}

/* Writes a signaled WQE of one block into slot `index`, which the caller has reserved. */
EPD_DEVICE void epd_fill(const struct epd_view *view, struct epd_queue *queue, uint64_t index,
			 struct epd_wqe wqe)
{
	struct epd_send_ring ring = epd_send_ring_of(view, queue);

	epd_note_reads(queue, wqe);
	for (uint32_t segment = 0; segment < EPD_BLOCK_SEGMENTS; segment++)
		epd_fill_segment(ring, index, wqe, segment);
}

EPD_DEVICE void epd_publish_index(struct epd_slots *slots, uint64_t ready)
{
	slots->doorbell = epd_doorbell_of(slots->queue);
	epd_word_store(&slots->queue->ready, ready, EPD_SCOPE_DEVICE);
	epd_order_ready_before_doorbell();
	slots->ready = ready;
}

/* For the holder of the lock: publishes the finished prefix, if it has grown. */
EPD_DEVICE void epd_publish_prefix(struct epd_slots *slots)
{
	uint64_t ready;

	epd_order_marks_before_publishing();
	slots->rung = slots->ready = epd_word_load(&slots->queue->ready, EPD_SCOPE_DEVICE);
	ready = epd_marks_collect(slots->marks, slots->rung);
	epd_order_marks_before_publishing();
	if (ready != slots->rung)
		epd_publish_index(slots, ready);
}

/* Offers the filled slots. It never waits for another writer. epd_ring must follow. */
EPD_DEVICE void epd_publish(struct epd_slots *slots)
{
	uint64_t *marks = epd_marks_word(slots->marks, slots->first);

	epd_order_wqes_before_ready();
	if (!slots->locked) {
		slots->locked = epd_marks_set(slots->marks, slots->first, slots->end);
		if (slots->locked)
			epd_publish_prefix(slots);
		return;
	}
	/* The lock lay here all along, so these slots are next and need no marks. */
	if (slots->alone) {
		epd_word_store(marks, 0, EPD_SCOPE_DEVICE);
	} else {
		epd_order_marks_before_publishing();
		epd_word_and(marks, ~EPD_LOCK_BIT(slots->first), EPD_SCOPE_DEVICE);
	}
	epd_publish_index(slots, slots->end);
}

EPD_DEVICE void epd_ring_by(struct epd_slots *slots, enum epd_ringers ringers)
{
	if (slots->alone) {
		epd_doorbell_ring(slots->doorbell, slots->ready, ringers);
		epd_tally(&slots->queue->doorbells, 1, true);
		/* The lock moves on all the same, so that the queue can be shared again later. */
		epd_word_store(epd_marks_word(slots->marks, slots->ready),
			       EPD_LOCK_BIT(slots->ready), EPD_SCOPE_DEVICE);
		return;
	}
	while (slots->locked) {
		if (slots->ready != slots->rung) {
			epd_doorbell_ring(slots->doorbell, slots->ready, ringers);
			epd_tally(&slots->queue->doorbells, 1, true);
		}
		epd_order_doorbell_before_unlock();
		slots->locked = !epd_lock_pass(slots->queue, slots->marks, slots->ready);
		if (slots->locked)
			epd_publish_prefix(slots);
	}
}

/* Rings for all that epd_publish published. If it left that to another writer, does nothing. */
EPD_DEVICE void epd_ring(struct epd_slots *slots)
{
	epd_ring_by(slots, EPD_ANY_LANES);
}

#endif
