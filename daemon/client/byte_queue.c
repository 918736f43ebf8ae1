#include "daemon/client/byte_queue.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/failure.h"

static int move_to_room(struct byte_queue *queue, struct tenant *tenant, size_t room)
{
	struct charge charge = {0};
	uint8_t *memory;

	TRY(charge_take(&charge, tenant, AMOUNTS([QUOTA_PINNED] = room)));
	memory = malloc(room);
	if (!memory) {
		charge_return(&charge);
		return fail_no_memory();
	}
	if (queue->size)
		memcpy(memory, queue->data, queue->size);
	free(queue->memory);
	charge_return(&queue->charge);
	*queue = (struct byte_queue){memory, queue->size, memory, room, charge};
	return 0;
}

int byte_queue_grow(struct byte_queue *queue, struct tenant *tenant, size_t bytes, uint8_t **added)
{
	if (!queue->memory ||
	    (size_t)(queue->data - queue->memory) + queue->size + bytes > queue->room)
		TRY(move_to_room(queue, tenant, 2 * queue->size + bytes));
	*added = queue->data + queue->size;
	queue->size += bytes;
	return 0;
}

void byte_queue_drop(struct byte_queue *queue, size_t bytes)
{
	if (bytes < queue->size) {
		queue->data += bytes;
		queue->size -= bytes;
		return;
	}
	free(queue->memory);
	charge_return(&queue->charge);
	*queue = (struct byte_queue){0};
}
