#include "daemon/backend/completions.h"

#include "proto/cq_scan.h"

void queue_break(struct queue *queue)
{
	for (uint32_t i = 0; i < queue->depth; i++)
		queue_complete(queue, EPD_OP_NOP, 1, true,
			       queue->syndrome ? EPD_SYNDROME_FLUSHED : EPD_SYNDROME_QP_OPERATION);
	queue->index_broken = true;
}

static uint64_t *cqe_word(const struct queue *queue, uint64_t index, size_t word)
{
	return &queue->cq[(index & (queue->depth - 1)) * EPD_BLOCK_WORDS + word];
}

void completions_mark_unwritten(const struct queue *queue)
{
	for (uint32_t slot = 0; slot < queue->depth; slot++)
		*cqe_word(queue, slot, EPD_CQE_TAIL_WORD) =
			epd_cqe_tail(EPD_CQE_KIND_UNWRITTEN, 0, 0, 0, 0);
}

uint64_t completions_sample(const struct queue *queue, uint64_t first, uint64_t posted,
			    uint32_t *syndrome, uint64_t *errors)
{
	struct cq_ring ring = {queue->cq, queue->depth, first};
	uint64_t end = cq_completed(ring, posted), newest;

	if (end != first && cq_find_newest(ring, &newest) &&
	    epd_cqe_kind(cq_tail(ring, newest)) != EPD_CQE_KIND_SUCCESS) {
		uint64_t cause = cq_first_error(ring, newest);
		uint64_t failed = (end - epd_cqe_counter(cq_tail(ring, cause))) & EPD_COUNTER_MASK;

		/* More would mean that the errors have all come since `end` was found. */
		if (failed && failed <= queue->depth) {
			*syndrome = cq_syndrome(ring, cause);
			*errors = failed;
		}
	}
	return end;
}

const uint64_t *completions_find(const struct queue *queue, uint64_t first, uint64_t posted,
				 uint64_t index)
{
	struct cq_ring ring = {queue->cq, queue->depth, first};
	uint64_t position;

	if (index >= posted || !cq_find_newest(ring, &position))
		return NULL;
	/* Each later WQE has one CQE at most. */
	for (uint64_t step = 0; step < posted - index && step < queue->depth; step++, position--) {
		uint64_t tail = cq_tail(ring, position);
		uint64_t ahead = epd_cqe_index(tail, index) - index;

		if (!epd_cqe_written(tail, position, queue->depth) || ahead >= queue->depth)
			return NULL;
		if (!ahead)
			return cq_entry(ring, position);
	}
	return NULL;
}
