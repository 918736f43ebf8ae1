#include "tests/rigs/data/array.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
	ALIGNMENT = 16,
	GUARD_BYTES = 17 * ALIGNMENT,
};

void *zeroed(size_t count, size_t size)
{
	void *memory = calloc(count ?: 1, size ?: 1);

	CHECK(memory);
	return memory;
}

void arenas_open(struct rank *rank, size_t bytes)
{
	struct arena *arenas = rank->arenas;
	struct epd_region *region;

	for (int place = 0; place < PLACE_COUNT; place++)
		arenas[place] = (struct arena){.host = zeroed(bytes, 1), .size = bytes};
	CHECK_OK(epd_scratch_alloc(rank->job, bytes, (void **)&arenas[PLACE_PRIVATE].device));
	CHECK_OK(epd_region_alloc(rank->job, bytes, epd_heap_memory(rank->job), &region));
	arenas[PLACE_REGION].device = epd_region_pointer(region);
	CHECK_OK(epd_alloc(rank->job, bytes, (void **)&arenas[PLACE_HEAP].device));
}

void arenas_close(struct rank *rank)
{
	arenas_reset(rank);
	for (int place = 0; place < PLACE_COUNT; place++)
		free(rank->arenas[place].host);
}

void arena_reset(struct rank *rank, enum place place)
{
	struct arena *arena = &rank->arenas[place];

	ASAN_UNPOISON_MEMORY_REGION(arena->device, arena->used);
	arena->used = 0;
}

void arenas_reset(struct rank *rank)
{
	for (enum place place = 0; place < PLACE_COUNT; place++)
		arena_reset(rank, place);
	while (rank->n_apart)
		CHECK_OK(epd_scratch_free(rank->job, rank->apart[--rank->n_apart]));
}

/* With the guard bands. Between these copies, ASan also catches a kernel that reads one. */
static void copy_whole(struct rank *rank, const struct array *array, bool to_host)
{
	char *device = (char *)array->device - array->guard,
	     *host = (char *)array->host - array->guard;
	size_t bytes = array->guard + array->bytes + array->guard;

	ASAN_UNPOISON_MEMORY_REGION(device, bytes);
	CHECK_OK(epd_copy(rank->job, to_host ? host : device, to_host ? device : host, bytes));
	ASAN_POISON_MEMORY_REGION(device, array->guard);
	ASAN_POISON_MEMORY_REGION(device + bytes - array->guard, array->guard);
}

struct array array_new(struct rank *rank, const char *name, enum place place, size_t bytes)
{
	struct arena *arena = &rank->arenas[place];
	size_t start = arena->used + GUARD_BYTES;
	struct array array = {name, bytes ? arena->device + start : NULL, arena->host + start,
			      bytes, GUARD_BYTES};

	arena->used = roundup(start + bytes + GUARD_BYTES, ALIGNMENT);
	EXPECT(rank, arena->used <= arena->size, "the test has no room for %s", name);
	if (bytes && place == PLACE_PRIVATE && case_setting("TEST_APART", 0)) {
		CHECK(rank->n_apart < MAX_ARRAYS_APART);
		CHECK_OK(epd_scratch_alloc(rank->job, bytes, &array.device));
		rank->apart[rank->n_apart++] = array.device;
		array.guard = 0;
	}
	if (place != PLACE_IN_PLACE)
		array_poison(rank, &array);
	return array;
}

enum place array_place(const struct rank *rank, const struct scene *scene, enum choice choice)
{
	static const enum place places[] = {PLACE_PRIVATE, PLACE_PRIVATE, PLACE_HEAP, PLACE_HEAP,
					    PLACE_REGION};

	if (scene->placing != PLACING_ANY)
		return scene->placing == PLACING_HEAP ? PLACE_HEAP : PLACE_PRIVATE;
	return places[scene_choice(scene, rank->rank, choice, sizeof(places) / sizeof(*places))];
}

void array_poison(struct rank *rank, const struct array *array)
{
	if (!array->device)
		return;
	memset((char *)array->host - array->guard, POISON,
	       array->guard + array->bytes + array->guard);
	copy_whole(rank, array, false);
}

void array_store(struct rank *rank, const struct array *array)
{
	CHECK_OK(epd_copy(rank->job, array->device, array->host, array->bytes));
}

void *array_fetch(struct rank *rank, const struct array *array)
{
	const char *host = array->host;

	if (!array->device)
		return array->host;
	copy_whole(rank, array, true);
	EXPECT(rank, is_filled(host - array->guard, array->guard, POISON), "a write before %s",
	       array->name);
	EXPECT(rank, is_filled(host + array->bytes, array->guard, POISON), "a write past %s",
	       array->name);
	return array->host;
}

bool is_filled(const void *start, size_t bytes, uint8_t value)
{
	const uint8_t *first = start;

	return !bytes || (*first == value && !memcmp(first, first + 1, bytes - 1));
}

size_t index_bytes(enum epd_moe_index index)
{
	return index == EPD_MOE_INT32 ? sizeof(int32_t) : sizeof(int64_t);
}

void index_set(const struct array *array, enum epd_moe_index index, size_t at, int64_t value)
{
	if (index == EPD_MOE_INT32)
		((int32_t *)array->host)[at] = (int32_t)value;
	else
		((int64_t *)array->host)[at] = value;
}

int64_t index_get(const struct array *array, enum epd_moe_index index, size_t at)
{
	return index == EPD_MOE_INT32 ? ((int32_t *)array->host)[at] : ((int64_t *)array->host)[at];
}
