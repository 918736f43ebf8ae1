#include "tests/device/batch_plan.h"

#include <stdlib.h>

struct plan *plan_new(struct epd_join_options options, uint32_t depth)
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

void plan_free(struct plan *plan)
{
	fixture_free(plan->fixture);
	free(plan);
}

bool plan_caller(struct plan *plan, uint32_t caller, uint32_t blocks, uint32_t threads)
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
void plan_words(struct plan *plan, uint32_t words)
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

void plan_move_to_region(struct plan *plan, size_t item)
{
	struct fixture *fixture = plan->fixture;
	uint64_t word = fixture_word(fixture, plan->items[item].from);
	struct epd_region *region;

	CHECK_OK(epd_region_alloc(fixture->job, sizeof(word), EPD_MEMORY_DEFAULT, &region));
	CHECK_OK(epd_copy(fixture->job, epd_region_pointer(region), &word, sizeof(word)));
	plan->items[item].from = epd_region_pointer(region);
}

void plan_upload(struct plan *plan)
{
	struct fixture *fixture = plan->fixture;

	CHECK_OK(epd_copy(fixture->job, fixture->args.batches, plan->batches,
			  sizeof(plan->batches)));
	CHECK_OK(epd_copy(fixture->job, plan->device_items, plan->items, sizeof(plan->items)));
}

void plan_renew_heap(struct plan *plan)
{
	struct fixture *fixture = plan->fixture;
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

int plan_post(struct plan *plan)
{
	plan_upload(plan);
	return fixture_launch(plan->fixture, "post_batches", plan->blocks, plan->threads);
}

void plan_run(struct plan *plan)
{
	CHECK_OK(plan_post(plan));
	fixture_run(plan->fixture, "quiet", 1, 1);
}

struct epd_counters plan_counters(const struct plan *plan, int peer)
{
	struct epd_counters counters;

	CHECK_OK(epd_peer_counters(plan->fixture->job, peer, &counters));
	return counters;
}

void plan_check_arrived(struct plan *plan)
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
