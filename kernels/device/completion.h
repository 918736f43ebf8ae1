/*
 * Polling the CQ, which any lane can do with no lock. A CQE names its WQE, and retires all before
 * it. Each poll crosses PCIe, so the queue caches the result in `completed` and `cq_cursor`.
 *
 * A batch signals only its last WQE, so CQEs are fewer than WQEs:
 *
 *   WQE        4 5 6 7 8 9        the cursor: 4 slots are complete, and the next CQE is number 2
 *   signaled   x . . x . x
 *   CQE        2     3   4
 *
 * A poller counts on from the cursor, less the unsignaled WQEs since then. That is the position of
 * its CQE, unless later batches are counted too, and it then finds an earlier one. Either way it
 * believes only what the CQE says.
 */
#ifndef EPD_DEVICE_COMPLETION_H
#define EPD_DEVICE_COMPLETION_H

#include <epd/device/wait.h>

/*
 * A writer that waits for room polls the CQ itself if it lacks at most EPD_FREE_POLLERS slots, and
 * at most EPD_SHORT_LINE slots are reserved beyond the ring's end.
 */
enum {
	EPD_FREE_POLLERS = 16,
	EPD_SHORT_LINE = 64,
};

/* A poller's copy of the cursor. */
struct epd_cursor {
	uint64_t completed;
	uint32_t position;
	uint32_t unsignaled; /* WQEs from `completed` on */
};

EPD_DEVICE struct epd_cursor epd_cursor_load(const struct epd_view *view,
					     const struct epd_queue *queue)
{
	uint64_t word = epd_word_load(&queue->cq_cursor, EPD_SCOPE_DEVICE);
	uint32_t unsignaled = (uint32_t)epd_word_load(&queue->unsignaled, EPD_SCOPE_DEVICE);
	uint32_t mask = 2 * view->depth - 1;
	struct epd_cursor cursor = {word >> epd_count_bits(mask), (uint32_t)word & mask, 0};

	/* The slots below the cursor outnumber their CQEs by those that were unsignaled. */
	cursor.unsignaled = (unsignaled - ((uint32_t)cursor.completed - cursor.position)) & mask;
	return cursor;
}

/*
 * Where to look for the CQE that completes the slots below `end`. It is always within a lap from
 * the cursor, where the owner bit tells a new CQE from an old one.
 */
EPD_DEVICE uint32_t epd_cursor_aim(const struct epd_view *view, struct epd_cursor cursor,
				   uint64_t end)
{
	uint64_t ahead = end - cursor.completed;
	uint32_t slots = ahead < view->depth ? (uint32_t)ahead : view->depth;

	return cursor.position + (slots > cursor.unsignaled ? slots - cursor.unsignaled - 1 : 0);
}

/* By a writer, before it publishes WQEs that ask for no CQE. A signaled one must follow them. */
EPD_DEVICE void epd_count_unsignaled(struct epd_queue *queue, uint32_t count)
{
	epd_word_count(&queue->unsignaled, count);
}

EPD_DEVICE uint64_t epd_cqe_load(const struct epd_view *view, const struct epd_queue *queue,
				 uint32_t position, uint32_t word)
{
	return epd_word_load(
		&queue->completions[(position & (view->depth - 1)) * EPD_BLOCK_WORDS + word],
		EPD_SCOPE_SYSTEM);
}

EPD_DEVICE void epd_queue_fail(struct epd_queue *queue, int status)
{
	epd_word_cas(&queue->failure, 0, (uint64_t)status, EPD_SCOPE_DEVICE);
}

/*
 * The CQE at `position` is an error, perhaps only a flush. Successes precede errors, and the ring
 * holds all of those, so bisect for the cause. An unsignaled WQE that fails has a CQE too.
 */
EPD_DEVICE int epd_completion_error(const struct epd_view *view, struct epd_queue *queue,
				    uint64_t completed, uint32_t position)
{
	int status = EPD_OK;
	uint32_t syndrome;
	uint64_t index;

	epd_order_flag_before_data();
	for (uint32_t step = view->depth / 2; step; step /= 2)
		if (epd_cqe_fails(epd_cqe_load(view, queue, position - step, EPD_CQE_TAIL_WORD),
				  position - step, view->depth))
			position -= step;
	index = epd_cqe_index(epd_cqe_load(view, queue, position, EPD_CQE_TAIL_WORD), completed);
	syndrome = epd_cqe_syndrome(epd_cqe_load(view, queue, position, EPD_CQE_SYNDROME_WORD));
	if (syndrome == EPD_SYNDROME_RETRIES_EXCEEDED)
		status = epd_peer_status(view, (uint64_t)queue->peer, queue->queue_path);
	status = status ? status : EPD_ERR_COMPLETION;
	epd_fault(view, status,
		  epd_record_of(EPD_FAULT_CQE, queue->peer, queue->qpn, index, syndrome));
	epd_word_store(&queue->syndrome, syndrome, EPD_SCOPE_DEVICE);
	epd_order_work_before_sharing();
	epd_queue_fail(queue, status);
	return status;
}

/*
 * Looks at up to three CQEs in one round trip: those for the slots below `near`, below `far`, and
 * halfway. Moves the cursor, here and in the queue, past the furthest that is there.
 */
EPD_DEVICE int epd_completions_read(const struct epd_view *view, struct epd_queue *queue,
				    uint64_t near, uint64_t far, struct epd_cursor *cursor)
{
	uint32_t position = epd_cursor_aim(view, *cursor, near);
	uint32_t last = epd_cursor_aim(view, *cursor, far), middle = (position + last) / 2;
	uint64_t tail = epd_cqe_load(view, queue, position, EPD_CQE_TAIL_WORD);

	if (last > position) {
		uint64_t middle_tail = epd_cqe_load(view, queue, middle, EPD_CQE_TAIL_WORD);
		uint64_t last_tail = epd_cqe_load(view, queue, last, EPD_CQE_TAIL_WORD);

		if (epd_cqe_written(last_tail, last, view->depth)) {
			position = last;
			tail = last_tail;
		} else if (epd_cqe_written(middle_tail, middle, view->depth)) {
			position = middle;
			tail = middle_tail;
		}
	}
	if (!epd_cqe_written(tail, position, view->depth))
		return EPD_OK;
	if (epd_cqe_kind(tail) != EPD_CQE_KIND_SUCCESS)
		return epd_completion_error(view, queue, cursor->completed, position);
	cursor->completed = epd_cqe_index(tail, cursor->completed) + 1;
	epd_order_flag_before_data();
	epd_order_work_before_sharing();
	epd_word_max(&queue->cq_cursor, EPD_CQ_CURSOR(cursor->completed, position + 1, view->depth),
		     EPD_SCOPE_DEVICE);
	epd_word_max(&queue->completed, cursor->completed, EPD_SCOPE_DEVICE);
	return EPD_OK;
}

/*
 * Returns EPD_OK once all slots below the wait's `wanted` are complete. Thousands of lanes can be
 * waiting for room, so only one of those far back reads CQEs at a time, and it looks ahead to save
 * later reads.
 */
EPD_DEVICE int epd_completion_poll(const struct epd_view *view, struct epd_queue *queue,
				   struct epd_record *wait)
{
	uint64_t ready = epd_word_load(&queue->ready, EPD_SCOPE_DEVICE);
	struct epd_cursor cursor = epd_cursor_load(view, queue);
	uint64_t completed = cursor.completed;
	uint64_t reserved = epd_word_load(&queue->reserved, EPD_SCOPE_DEVICE);
	int status = (int)epd_word_load(&queue->failure, EPD_SCOPE_DEVICE);
	bool is_next = wait->wanted - completed <= EPD_FREE_POLLERS &&
		       reserved <= completed + view->depth + EPD_SHORT_LINE;

	if (!status && completed < wait->wanted && completed < ready) {
		if (wait->activity != EPD_WAIT_ROOM) {
			/* Behind later batches the aim falls short, so look further too. */
			if (wait->wanted <= ready)
				status = epd_completions_read(
					view, queue, wait->wanted,
					cursor.unsignaled ? ready : wait->wanted, &cursor);
		} else if (is_next || (!epd_word_load(&queue->polling, EPD_SCOPE_DEVICE) &&
				       !epd_word_or(&queue->polling, 1, EPD_SCOPE_DEVICE))) {
			/* The poller may be far back in the line: look for early progress too. */
			uint64_t near = completed + (ready - completed + 3) / 4;

			status = epd_completions_read(view, queue,
						      wait->wanted < near ? wait->wanted : near,
						      ready, &cursor);
			if (!is_next)
				epd_word_store(&queue->polling, 0, EPD_SCOPE_DEVICE);
		}
	}
	wait->found = cursor.completed;
	if (status)
		return status;
	return cursor.completed >= wait->wanted ? EPD_OK : EPD_PENDING;
}

EPD_DEVICE struct epd_wait epd_queue_wait_begin(const struct epd_queue *queue,
						enum epd_activity activity, uint64_t end)
{
	return epd_wait_begin(epd_record_of(activity, queue->peer, queue->qpn, end, 0),
			      queue->queue_path);
}

/* Waits until all slots below `end` are complete, and what they fetched is visible. */
EPD_DEVICE int epd_completion_wait(const struct epd_view *view, struct epd_queue *queue,
				   uint64_t end)
{
	struct epd_wait wait = epd_queue_wait_begin(queue, EPD_WAIT_COMPLETION, end);
	int status;

	do
		status = epd_wait_step(view, &wait, epd_completion_poll(view, queue, &wait.record));
	while (status == EPD_PENDING);
	epd_order_flag_before_data();
	return status;
}

#endif
