/* The symmetric heap, and the first-fit allocator that every rank runs alike. */
#ifndef EPD_CLIENT_TRANSPORT_HEAP_H
#define EPD_CLIENT_TRANSPORT_HEAP_H

#include <sys/queue.h>

#include "libclient/base/memory.h"
#include "libclient/bootstrap/bootstrap.h"

enum {
	HEAP_ALIGNMENT = 256
};

struct symmetric_heap {
	struct memory memory; /* the user's `size` bytes, then each set's barrier signals */
	uint64_t size;
	int world;
	bool is_unpinned; /* no NIC or GPU maps it */
	TAILQ_HEAD(, allocation) allocations;
	bool may_be_written_late; /* peers may still write what was freed, until they free it too */
};

void heap_init(struct symmetric_heap *heap, uint64_t size, int world);
/*
 * `is_for_soft` says that path soft must reach it. `export` is what the daemon and the neighbours
 * get, and the caller closes its fd.
 */
int heap_create(struct symmetric_heap *heap, const struct platform *platform,
		enum epd_memory memory, bool is_for_soft, struct device_export *export);
void heap_destroy(struct symmetric_heap *heap);

/* Collective. */
int heap_alloc(struct symmetric_heap *heap, struct bootstrap *bootstrap, size_t bytes,
	       void **pointer);
int heap_free(struct symmetric_heap *heap, void *pointer);

static inline enum epd_memory heap_memory_kind(const struct symmetric_heap *heap)
{
	return heap->memory.host ? EPD_MEMORY_HOST : EPD_MEMORY_DEVICE;
}

/* Returns the heap offset of a set's barrier signals, which lie after the user's bytes. */
uint64_t heap_barrier_offset(const struct symmetric_heap *heap, uint32_t set);
const char *heap_memory_name(uint64_t memory);

/* Turns EPD_MEMORY_DEFAULT into `otherwise`, and anything on the CPU into host memory. */
int heap_resolve_memory(const struct platform *platform, enum epd_memory otherwise,
			enum epd_memory *memory);

#endif
