/* Lays out batches on the host, for the kernels of kernels/batches.h. */
#ifndef EPD_TESTS_DEVICE_BATCH_PLAN_H
#define EPD_TESTS_DEVICE_BATCH_PLAN_H

#include <epd/device.h>

#include "tests/device/fixture.h"

enum {
	MOST_BATCHES = 256,
	MOST_ITEMS = 1 << 14,
	CALLERS = EPD_BLOCK + 1, /* the groups; teams follow them */
};

/* Batches as the host builds them, and where kernels read them. */
struct plan {
	struct fixture *fixture;
	struct epd_batch batches[MOST_BATCHES];
	struct epd_put_item items[MOST_ITEMS];
	struct epd_put_item *device_items;
	uint32_t blocks;
	uint32_t threads;
	uint32_t count; /* of batches */
};

struct plan *plan_new(struct epd_join_options options, uint32_t depth);
void plan_free(struct plan *plan);
/* Callers are numbered: the three groups, then teams of 1, 2, 4 and so on. False past the last. */
bool plan_caller(struct plan *plan, uint32_t caller, uint32_t blocks, uint32_t threads);
void plan_words(struct plan *plan, uint32_t words);
/* Gives one item a source with the same word in a new region. */
void plan_move_to_region(struct plan *plan, size_t item);
void plan_upload(struct plan *plan);
/* On all ranks: a new seed, new words in `source`, and zeros in `target` and the signals. */
void plan_renew_heap(struct plan *plan);
int plan_post(struct plan *plan);
void plan_run(struct plan *plan);
struct epd_counters plan_counters(const struct plan *plan, int peer);
void plan_check_arrived(struct plan *plan);

#endif
