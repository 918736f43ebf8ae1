/*
 * A combine whose x is still being written. A thread stands for the experts' kernel; x and the
 * signals are in host memory, so that it needs no stream.
 */
#include <pthread.h>
#include <string.h>
#include <sys/param.h>

#include "proto/util/clock.h"
#include "tests/moe/buffer.h"
#include "tests/moe/ll.h"
#include "tests/rigs/data/sums.h"

#define STEP_NS (NS_PER_MS / 2)
#define PATIENCE_NS (60 * NS_PER_S)

enum {
	HIDDEN = 1024, /* so that one row is more than a call's other bytes to a peer */
	LOCAL_EXPERTS = 3,
	SIGNAL_BYTES = 4096,
};

struct producer {
	struct ll *ll;
	char *x;
	uint32_t *signals;
	bool watches; /* it holds the last expert back until the others' rows have been posted */
	struct epd_counters before;
};

static struct epd_counters posted(const struct rank *rank)
{
	struct epd_counters all = {0}, each;

	for (int peer = 0; peer < rank->world; peer++) {
		CHECK_OK(epd_peer_counters(rank->job, peer, &each));
		all.bytes += each.bytes;
		all.doorbells += each.doorbells;
	}
	return all;
}

static void await_early_rows(const struct producer *producer)
{
	const struct rank *rank = producer->ll->rank;
	uint64_t start = clock_now(), bytes = 0;

	for (struct arrivals at = arrivals_start(producer->ll); arrivals_next(&at);)
		for (uint32_t slot = 0; slot < at.ll->scene.shape.topk; slot++)
			if (rank_node_of(rank, at.source) != rank_node_of(rank, rank->rank) &&
			    at.locals[slot] >= 0 && at.locals[slot] < LOCAL_EXPERTS - 1)
				bytes += HIDDEN * sizeof(uint16_t);
	CHECK(bytes);
	while (posted(rank).bytes < producer->before.bytes + bytes ||
	       posted(rank).doorbells == producer->before.doorbells) {
		EXPECT(rank, clock_now() - start < PATIENCE_NS,
		       "the early experts' rows wait for the last expert's signal");
		clock_sleep(STEP_NS);
	}
}

/* A signal first rises to one short of its value. */
static void *produce(void *context)
{
	const struct producer *producer = context;
	const struct ll *ll = producer->ll;
	size_t stride = (ll->combine.x_stride ?: HIDDEN) * type_bytes(ll->scene.type);
	struct arrivals at = arrivals_start(ll);

	for (size_t local = 0; local < LOCAL_EXPERTS; local++) {
		uint32_t *signal = &producer->signals[local * ll->combine.signals_per_expert];
		size_t count = at.counts[local], step = ll->combine.signal_rows ?: count;

		if (producer->watches && local == LOCAL_EXPERTS - 1)
			await_early_rows(producer);
		for (size_t row = 0; row < count; row += step, signal++) {
			size_t offset = (at.firsts[local] + row) * stride;

			__atomic_store_n(signal, LL_SIGNAL_VALUE - 1, __ATOMIC_RELEASE);
			clock_sleep(STEP_NS);
			memcpy(producer->x + offset, (char *)ll->answers.host + offset,
			       MIN(step, count - row) * stride);
			__atomic_store_n(signal, LL_SIGNAL_VALUE, __ATOMIC_RELEASE);
		}
	}
	return NULL;
}

static struct scene scene_of(const struct rank *rank, uint64_t variant)
{
	struct scene scene = scene_plain(rank->world, variant);

	scene.shape = (struct epd_moe_shape){HIDDEN, LOCAL_EXPERTS * (uint32_t)rank->world, 3, 8};
	scene.zero_copy = variant % 3 == 1;
	scene.wire = variant == 5 ? EPD_MOE_WIRE_FP8_BLOCKS : EPD_MOE_WIRE_EXACT;
	return scene_laid_out(scene, variant % 2 ? EPD_MOE_GROUPED : EPD_MOE_PADDED,
			      EPD_MOE_NO_SUMS);
}

static void combine_early(struct rank *rank, char *memory, uint64_t variant, bool watches)
{
	struct ll ll = ll_new(rank, scene_of(rank, variant));
	char *host = epd_host_pointer(rank->job, memory);
	struct producer producer = {&ll, host + SIGNAL_BYTES, (uint32_t *)host, watches};
	bool split = scene_choice(&ll.scene, rank->rank, CHOICE_COMBINE_SPLIT, 2);
	uint32_t most = (uint32_t)rank->world * ll.scene.shape.token_cap;
	pthread_t thread;

	ll_run_dispatch(&ll);
	ll_answer(&ll);
	CHECK(SIGNAL_BYTES + ll.answers.bytes <= MIB);
	memset(producer.signals, 0, SIGNAL_BYTES);
	memset(producer.x, POISON, ll.answers.bytes);
	ll.combine.x = memory + SIGNAL_BYTES;
	ll.combine.signals = (uint32_t *)memory;
	ll.combine.signal_rows = (uint32_t)(variant / 2 % 3 * 2);
	ll.combine.signals_per_expert = howmany(most, ll.combine.signal_rows ?: most);
	ll.combine.signal_value = LL_SIGNAL_VALUE;
	producer.before = posted(rank);
	CHECK(!pthread_create(&thread, NULL, produce, &producer));
	ll_make(&ll, ll_combine, split);
	CHECK(!pthread_join(thread, NULL));
	ll_check_combine(&ll);
	arenas_reset(rank);
}

static void combine_each_variant(struct rank *rank, uint64_t variants, bool watches)
{
	struct epd_region *region;

	CHECK_OK(epd_region_alloc(rank->job, MIB, EPD_MEMORY_HOST, &region));
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 3});
	for (uint64_t variant = 0; variant < variants; variant++)
		combine_early(rank, epd_region_pointer(region), variant, watches);
	buffer_close(rank);
}

static void signal_late(struct rank *rank)
{
	combine_each_variant(rank, 6, false);
}

CASE(rows_are_read_only_after_their_signals)
{
	ranks_play((struct setup){3, .arena = 2 * MIB}, signal_late);
}

static void signal_the_last_expert_late(struct rank *rank)
{
	combine_each_variant(rank, 4, true);
}

/* It needs several nodes. */
CASE(early_experts_rows_do_not_wait_for_late_ones)
{
	ranks_play((struct setup){3, .arena = 2 * MIB}, signal_the_last_expert_late);
}
