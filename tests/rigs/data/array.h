/* Arrays that kernels use, each between guard bands and with a copy on the host. */
#ifndef EPD_TESTS_RIGS_DATA_ARRAY_H
#define EPD_TESTS_RIGS_DATA_ARRAY_H

#include "tests/rigs/data/rank.h"

enum {
	POISON = 0xa5
};

struct array {
	const char *name;
	void *device; /* NULL if it has no elements */
	void *host;
	size_t bytes;
	size_t guard; /* the bytes of each band */
};

void arenas_open(struct rank *rank, size_t bytes);
void arenas_close(struct rank *rank);
/* End the life of all arrays in one place, and in all. */
void arena_reset(struct rank *rank, enum place place);
void arenas_reset(struct rank *rank);

/*
 * Aligned to 16 bytes but no more. It is poisoned, unless it lies in PLACE_IN_PLACE, which peers
 * may still be reading.
 */
struct array array_new(struct rank *rank, const char *name, enum place place, size_t bytes);
/* Where the scene has this rank put an array. */
enum place array_place(const struct rank *rank, const struct scene *scene, enum choice choice);
void array_poison(struct rank *rank, const struct array *array);
void array_store(struct rank *rank, const struct array *array);
/* Refreshes the host's copy and gives it. The guard bands must be whole. */
void *array_fetch(struct rank *rank, const struct array *array);
bool is_filled(const void *start, size_t bytes, uint8_t value);

size_t index_bytes(enum epd_moe_index index);
void index_set(const struct array *array, enum epd_moe_index index, size_t at, int64_t value);
int64_t index_get(const struct array *array, enum epd_moe_index index, size_t at);

/* Zeroed host memory for free(). */
void *zeroed(size_t count, size_t size);

#endif
