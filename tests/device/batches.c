/* Batches, by every group and by teams of every size. */
#include <stdlib.h>
#include <string.h>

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

static struct plan *plan_new(struct epd_join_options options, uint32_t depth)
{
	struct plan *plan = calloc(1, sizeof(*plan));
	struct fixture *fixture = fixture_new(options, depth, MOST_ITEMS);

	CHECK(plan);
	plan->fixture = fixture;
	CHECK_OK(epd_scratch_alloc(fixture->job, sizeof(plan->batches),
				   (void **)&fixture->args.batches));
	CHECK_OK(
		epd_scratch_alloc(fixture->job, sizeof(plan->items), (void **)&plan->device_items));
	return plan;
}

static void plan_free(struct plan *plan)
{
	fixture_free(plan->fixture);
	free(plan);
}

/* Callers are numbered: the three groups, then teams of 1, 2, 4 and so on. False past the last. */
static bool plan_caller(struct plan *plan, uint32_t caller, uint32_t blocks, uint32_t threads)
{
	struct test_args *args = &plan->fixture->args;
	uint32_t sizes[] = {1, plan->fixture->wave, threads};
	uint32_t size = caller < CALLERS ? sizes[caller] : 1U << (caller - CALLERS);

	args->group = caller < CALLERS ? (enum epd_group)caller : EPD_THREAD;
	args->variant = caller < CALLERS ? 0 : size;
	plan->blocks = blocks;
	plan->threads = threads;
	plan->count = blocks * ((threads + size - 1) / size);
	return args->variant <= plan->fixture->wave;
}

/* Each batch sends `words` words of its own to the next rank, one in each put, the last by value.
 */
static void plan_words(struct plan *plan, uint32_t words)
{
	struct test_args *args = &plan->fixture->args;

	CHECK(plan->count <= MOST_BATCHES && plan->count * words <= MOST_ITEMS);
	args->stride = words;
	for (size_t at = 0; at < (size_t)plan->count * words; at++)
		plan->items[at] = (struct epd_put_item){&args->target[at], &args->source[at],
							sizeof(uint64_t)};
	for (size_t i = 0; i < plan->count; i++)
		plan->batches[i] =
			(struct epd_batch){.peer = args->peer,
					   .count = words - 1,
					   .puts = &plan->device_items[i * words],
					   .last = plan->items[(i + 1) * words - 1],
					   .signal = &args->signals[3 * i],
					   .value = args->seed,
					   .word = i % 2 ? &args->signals[3 * i + 2] : NULL};
}

static void plan_upload(struct plan *plan)
{
	struct fixture *fixture = plan->fixture;

	CHECK_OK(epd_copy(fixture->job, fixture->args.batches, plan->batches,
			  sizeof(plan->batches)));
	CHECK_OK(epd_copy(fixture->job, plan->device_items, plan->items, sizeof(plan->items)));
}

/* On all ranks: a new seed, new words in `source`, and zeros in `target` and the signals. */
static void renew_heap(struct fixture *fixture)
{
	uint64_t *words = calloc(fixture->words, sizeof(*words));

	CHECK(words);
	fixture_meet(fixture);
	fixture->args.seed++;
	fixture_clear_target(fixture);
	CHECK_OK(epd_copy(fixture->job, fixture->args.signals, words,
			  sizeof(*words) * 3 * MOST_BATCHES));
	for (size_t i = 0; i < fixture->words; i++)
		words[i] = word_for(fixture->args.seed, fixture->args.view.rank, i);
	CHECK_OK(epd_copy(fixture->job, fixture->args.source, words,
			  fixture->words * sizeof(*words)));
	free(words);
	fixture_meet(fixture);
}

static int plan_post(struct plan *plan)
{
	plan_upload(plan);
	return fixture_launch(plan->fixture, "post_batches", plan->blocks, plan->threads);
}

static void plan_run(struct plan *plan)
{
	CHECK_OK(plan_post(plan));
	fixture_run(plan->fixture, "quiet", 1, 1);
}

static struct epd_counters counters_of(const struct fixture *fixture, int peer)
{
	struct epd_counters counters;

	CHECK_OK(epd_peer_counters(fixture->job, peer, &counters));
	return counters;
}

static void check_all_arrived(struct plan *plan)
{
	struct fixture *fixture = plan->fixture;
	size_t words = plan->count * fixture->args.stride;

	fixture_check_target(fixture, fixture->previous, words, words + 1);
	for (size_t i = 0; i < plan->count; i++) {
		CHECK_EQUAL(fixture_word(fixture, plan->batches[i].signal), fixture->args.seed);
		if (plan->batches[i].word)
			CHECK_EQUAL(fixture_word(fixture, plan->batches[i].word),
				    fixture->args.seed);
	}
}

static void post_in_every_shape(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, (uint32_t)case_setting("TEST_DEPTH", 8));
	struct fixture *fixture = plan->fixture;

	/* The short wave has 3 lanes, or 4, which write in fours. */
	for (uint32_t caller = 0; plan_caller(plan, caller, 1, fixture->threads + caller % 2);
	     caller++) {
		struct epd_counters before = counters_of(fixture, fixture->args.peer), after;
		uint32_t words = 200 / plan->count + 1;
		uint64_t wqes = fixture_on_queues(fixture) ? plan->count * (words + 1) : 0;

		renew_heap(fixture);
		plan_words(plan, words);
		plan_run(plan);
		check_all_arrived(plan);
		after = counters_of(fixture, fixture->args.peer);
		CHECK_EQUAL(after.wqes - before.wqes, wqes);
		CHECK_EQUAL(after.bytes - before.bytes, wqes * sizeof(uint64_t));
		CHECK_EQUAL(after.queues, wqes != 0);
	}
	plan_free(plan);
}

CASE(batches_arrive_from_every_group_and_team)
{
	ranks_run(2, post_in_every_shape);
}

static void exchange_batches(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, (uint32_t)case_setting("TEST_DEPTH", 64));
	struct fixture *fixture = plan->fixture;
	uint32_t quads = fixture->wave == 1 ? CALLERS : CALLERS + 2;
	const uint32_t callers[] = {EPD_BLOCK, quads};

	fixture->args.count = case_setting("TEST_ROUNDS", 5);
	for (size_t i = 0; i < sizeof(callers) / sizeof(*callers); i++) {
		plan_caller(plan, callers[i], BLOCKS, fixture->wave);
		renew_heap(fixture);
		plan_words(plan, 11);
		plan_upload(plan);
		fixture_run(fixture, "exchange_batches", plan->blocks, plan->threads);
	}
	plan_free(plan);
}

CASE(a_batchs_signal_follows_its_puts)
{
	ranks_run(2, exchange_batches);
}
