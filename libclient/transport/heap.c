#include "libclient/transport/heap.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "proto/util/failure.h"

#define MAX_HEAP_BYTES (1ULL << 60) /* so that sums of sizes cannot overflow */

/* Kept in order of offset. */
struct allocation {
	TAILQ_ENTRY(allocation) link;
	uint64_t offset;
	uint64_t bytes;
};

static uint64_t align_up(uint64_t bytes)
{
	return (bytes + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT * HEAP_ALIGNMENT;
}

uint64_t heap_barrier_offset(const struct symmetric_heap *heap, uint32_t set)
{
	return align_up(heap->size) + (uint64_t)set * (uint64_t)heap->world * sizeof(uint64_t);
}

const char *heap_memory_name(uint64_t memory)
{
	return memory == EPD_MEMORY_HOST ? "host memory" : "GPU memory";
}

int heap_resolve_memory(const struct platform *platform, enum epd_memory otherwise,
			enum epd_memory *memory)
{
	if ((unsigned)*memory > EPD_MEMORY_DEVICE)
		return fail(EPD_ERR_INVALID, "%d is no epd_memory", (int)*memory);
	if (!platform->ops->is_gpu)
		*memory = EPD_MEMORY_HOST;
	else if (*memory == EPD_MEMORY_DEFAULT)
		*memory = otherwise;
	return 0;
}

void heap_init(struct symmetric_heap *heap, uint64_t size, int world)
{
	*heap = (struct symmetric_heap){.size = size, .world = world};
	TAILQ_INIT(&heap->allocations);
}

int heap_create(struct symmetric_heap *heap, const struct platform *platform,
		enum epd_memory memory, bool is_for_soft, struct device_export *export)
{
	int status = heap_resolve_memory(
		platform, is_for_soft ? EPD_MEMORY_HOST : EPD_MEMORY_DEVICE, &memory);
	size_t length = heap_barrier_offset(heap, EPD_MAX_SETS);

	if (status)
		return status;
	if (!heap->size || heap->size > MAX_HEAP_BYTES)
		return fail(EPD_ERR_INVALID, "a heap has 1 to 2^60 bytes, not %ju; set heap_size",
			    (uintmax_t)heap->size);
	if (memory == EPD_MEMORY_HOST)
		return memory_create_host(&heap->memory, platform, length, &export->fd);
	if (is_for_soft)
		return fail(EPD_ERR_UNSUPPORTED,
			    "path soft cannot reach a heap in GPU memory; use EPD_MEMORY_HOST, or "
			    "neither force the path nor set EPD_NODE");
	return memory_create_device(&heap->memory, platform, length, export);
}

void heap_destroy(struct symmetric_heap *heap)
{
	struct allocation *next;

	for (struct allocation *each = TAILQ_FIRST(&heap->allocations); each; each = next) {
		next = TAILQ_NEXT(each, link);
		free(each);
	}
	memory_release(&heap->memory);
}

/* Sets `wanted->offset`, and `*next` to the allocation that will follow it, if one will. */
static int heap_find_room(struct symmetric_heap *heap, struct allocation *wanted,
			  struct allocation **next)
{
	uint64_t start = 0, largest = 0;

	for (*next = TAILQ_FIRST(&heap->allocations);; *next = TAILQ_NEXT(*next, link)) {
		uint64_t end = *next ? (*next)->offset : heap->size;
		uint64_t gap = end > start ? end - start : 0;

		if (gap >= wanted->bytes) {
			wanted->offset = start;
			return 0;
		}
		largest = gap > largest ? gap : largest;
		if (!*next)
			break;
		start = align_up((*next)->offset + (*next)->bytes);
	}
	return fail(
		EPD_ERR_NO_MEMORY,
		"%ju bytes are wanted, and the largest free stretch of the heap of %ju has %ju; "
		"raise heap_size",
		(uintmax_t)wanted->bytes, (uintmax_t)heap->size, (uintmax_t)largest);
}

/* Where no device holds the pages, freeing them zeroes them, and only those in use take memory. */
static int heap_zero(const struct symmetric_heap *heap, uint64_t offset, uint64_t bytes)
{
	uint64_t first = page_round_up(offset), page = page_round_up(1);
	uint64_t end = (offset + bytes) / page * page;

	if (!heap->is_unpinned || first >= end ||
	    madvise(heap->memory.host + first, end - first, MADV_REMOVE))
		return memory_zero(&heap->memory, offset, bytes);
	TRY(memory_zero(&heap->memory, offset, first - offset));
	return memory_zero(&heap->memory, end, offset + bytes - end);
}

/*
 * Zeroes the range before the step, so that no peer's first put can precede the zeroing. If any
 * rank has freed memory that peers may still have written, all zero it again and take a second
 * step: after the first, no such write is left.
 */
int heap_alloc(struct symmetric_heap *heap, struct bootstrap *bootstrap, size_t bytes,
	       void **pointer)
{
	struct allocation wanted = {.bytes = bytes ?: 1}, *next = NULL,
			  *kept = malloc(sizeof(*kept));
	int status = kept ? heap_find_room(heap, &wanted, &next) : fail_no_memory();
	struct step_args step = {
		STEP_ALLOC,
		status,
		{{"the size of an allocation", bytes},
		 {"an allocation's offset, and so on what has been freed", wanted.offset}},
		{heap->may_be_written_late}};

	/* Until all ranks are here, one may also be reading what a freed MoE buffer has left. */
	if (!status && !heap->may_be_written_late)
		step.status = heap_zero(heap, wanted.offset, wanted.bytes);
	status = bootstrap_agree(bootstrap, &step);
	if (!status && bootstrap_any(bootstrap, 0)) {
		step.status = heap_zero(heap, wanted.offset, wanted.bytes);
		status = bootstrap_agree(bootstrap, &step);
		heap->may_be_written_late = status != 0;
	}
	if (status || !kept) {
		free(kept);
		return status;
	}
	*kept = wanted;
	if (next)
		TAILQ_INSERT_BEFORE(next, kept, link);
	else
		TAILQ_INSERT_TAIL(&heap->allocations, kept, link);
	*pointer = heap->memory.address + kept->offset;
	return 0;
}

int heap_free(struct symmetric_heap *heap, void *pointer)
{
	struct allocation *each;

	TAILQ_FOREACH (each, &heap->allocations, link) {
		if (heap->memory.address + each->offset == pointer) {
			TAILQ_REMOVE(&heap->allocations, each, link);
			free(each);
			return 0;
		}
	}
	return fail(EPD_ERR_INVALID,
		    "%p did not come from this job's epd_alloc, or is freed already", pointer);
}
