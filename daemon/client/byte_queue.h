/* Bytes that the daemon holds for a tenant, first in and first out. They count as pinned. */
#ifndef EPD_DAEMON_CLIENT_BYTE_QUEUE_H
#define EPD_DAEMON_CLIENT_BYTE_QUEUE_H

#include "daemon/client/tenant.h"

/* Starts zeroed, and holds no memory while it is empty. */
struct byte_queue {
	uint8_t *data; /* the first byte */
	size_t size;
	uint8_t *memory;
	size_t room; /* of `memory` */
	struct charge charge;
};

/* Adds `bytes` at the end, and points `*added` to them for the caller to fill. */
int byte_queue_grow(struct byte_queue *queue, struct tenant *tenant, size_t bytes, uint8_t **added);
/* Removes the first `bytes`. */
void byte_queue_drop(struct byte_queue *queue, size_t bytes);

static inline void byte_queue_clear(struct byte_queue *queue)
{
	byte_queue_drop(queue, queue->size);
}

#endif
