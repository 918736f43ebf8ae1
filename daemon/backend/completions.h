/* The daemon's side of a CQ: writing CQEs as a NIC would, and reading those that a NIC wrote. */
#ifndef EPD_DAEMON_BACKEND_COMPLETIONS_H
#define EPD_DAEMON_BACKEND_COMPLETIONS_H

#include <epd/proto/wqe.h>

#include "daemon/backend/backend.h"

/* Retires the WQE at `cons_index`. */
static inline void queue_complete(struct queue *queue, uint32_t opcode, uint32_t blocks,
				  bool signaled, uint32_t syndrome)
{
	if (syndrome || signaled) {
		uint64_t position = queue->next_cqe++;
		uint64_t *cqe = queue->cq + (position & (queue->depth - 1)) * EPD_BLOCK_WORDS;

		__atomic_store_n(&cqe[EPD_CQE_SYNDROME_WORD], epd_wire_pair(0, syndrome),
				 __ATOMIC_RELAXED);
		/* Release: the data and the syndrome come before the word that the client polls. */
		shared_store(&cqe[EPD_CQE_TAIL_WORD],
			     epd_cqe_tail(syndrome ? EPD_CQE_KIND_ERROR : EPD_CQE_KIND_SUCCESS,
					  epd_cqe_owner(position, queue->depth), opcode, queue->qpn,
					  queue->cons_index));
	}
	if (syndrome) {
		__atomic_store_n(&queue->syndrome, queue->syndrome ?: syndrome, __ATOMIC_RELAXED);
		queue_count(&queue->errors, 1);
	}
	queue_count(&queue->cons_index, blocks);
}

/*
 * Fails a queue whose doorbell index was impossible, after which no index can be trusted. It fills
 * the whole CQ with error CQEs, which ends every wait of the client.
 */
void queue_break(struct queue *queue);

/* Marks every CQE as unwritten, since on the first lap a zeroed one reads as a success. */
void completions_mark_unwritten(const struct queue *queue);

/*
 * Returns the index up to which a NIC has completed the WQEs from `first` to `posted`. If the CQ
 * still holds errors, it sets the number of WQEs that failed, and the first one's syndrome. The
 * client can write the CQ, so the results are for display only.
 */
uint64_t completions_sample(const struct queue *queue, uint64_t first, uint64_t posted,
			    uint32_t *syndrome, uint64_t *errors);

/* Returns the CQE of WQE `index`, one of the last ring's worth, or NULL if it has none. */
const uint64_t *completions_find(const struct queue *queue, uint64_t first, uint64_t posted,
				 uint64_t index);

#endif
