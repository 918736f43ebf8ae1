/* Batches, by every group and by teams of every size. Each case holds on every path. */
#include "tests/device/batch_plan.h"

static void post_in_every_shape(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, (uint32_t)case_setting("TEST_DEPTH", 8));
	struct fixture *fixture = plan->fixture;

	/* The short wave has 3 lanes, or 4, which write in fours. */
	for (uint32_t caller = 0; plan_caller(plan, caller, 1, fixture->threads + caller % 2);
	     caller++) {
		struct epd_counters before = plan_counters(plan, fixture->args.peer), after;
		uint32_t words = 200 / plan->count + 1;
		uint64_t wqes = fixture_on_queues(fixture) ? plan->count * (words + 1) : 0;

		plan_renew_heap(plan);
		plan_words(plan, words);
		plan_run(plan);
		plan_check_arrived(plan);
		after = plan_counters(plan, fixture->args.peer);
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
		plan_renew_heap(plan);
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

/* A source in a region, an empty put, and batches that lack each part. */
static void post_odd_batches(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, 0);
	struct fixture *fixture = plan->fixture;
	struct epd_batch *batches = plan->batches;
	const uint64_t *target = fixture->args.target;
	const bool arrives[5][4] = {{1, 1, 0, 1}, {1, 1, 1, 0}, {0, 0, 0, 1}, {0}, {0}};

	plan_caller(plan, CALLERS, 1, 5);
	plan_renew_heap(plan);
	plan_words(plan, 4);
	plan_move_to_region(plan, 1);
	plan->items[2] = (struct epd_put_item){NULL, NULL, 0};
	batches[1].last.bytes = batches[3].last.bytes = batches[4].last.bytes = 0;
	batches[2].count = batches[3].count = batches[4].count = 0;
	batches[2].puts = NULL;
	batches[2].signal = batches[4].signal = NULL;
	plan_run(plan);
	for (size_t i = 0; i < plan->count; i++) {
		for (size_t at = 4 * i; at < 4 * i + 4; at++)
			CHECK_EQUAL(fixture_word(fixture, &target[at]),
				    arrives[i][at % 4] ? word_for(1, fixture->previous, at) : 0);
		CHECK_EQUAL(fixture_word(fixture, &fixture->args.signals[3 * i]),
			    batches[i].signal != NULL);
	}
	plan_free(plan);
}

CASE(every_part_of_a_batch_is_optional)
{
	ranks_run(2, post_odd_batches);
}

enum {
	BAD_WORDS = 11,
	BAD_ITEM = 5, /* in the second of three rounds, at a depth of 4 */
};

/* The first batch is bad. It alone must fail, and leave its queue fit for the others. */
static void check_first_is_refused(struct plan *plan, int status, const char *words)
{
	struct fixture *fixture = plan->fixture;
	struct test_args *args = &fixture->args;
	uint32_t members = plan->threads / plan->count;

	CHECK_FAILS(plan_post(plan), status, words);
	for (uint32_t thread = 0; thread < plan->threads; thread++)
		CHECK_EQUAL(fixture->notes[NOTE_FIRST + thread], thread < members ? status : 0);
	CHECK_OK(epd_fault_clear(fixture->job));
	fixture_run(fixture, "quiet", 1, 1);
	CHECK_EQUAL(fixture_word(fixture, &args->target[BAD_ITEM]), 0);
	CHECK_EQUAL(fixture_word(fixture, &args->signals[2]), 0);
	for (size_t i = 0; i < plan->count; i++)
		CHECK_EQUAL(fixture_word(fixture, &args->signals[3 * i]), i ? args->seed : 0);
	plan_words(plan, BAD_WORDS);
	plan->batches[0].word = &args->signals[2];
}

static void refuse_each_mistake(struct plan *plan)
{
	struct test_args *args = &plan->fixture->args;
	struct epd_put_item *item = &plan->items[BAD_ITEM];
	struct epd_batch *batch = plan->batches;

	plan_renew_heap(plan);
	plan_words(plan, BAD_WORDS);
	batch->word = &args->signals[2];
	item->to = args->view.heap + args->view.heap_size - 1;
	check_first_is_refused(plan, EPD_ERR_RANGE, "outside the heap");
	item->from = args->notes;
	check_first_is_refused(plan, EPD_ERR_RANGE, "neither the heap nor a region");
	item->bytes = SIZE_MAX;
	check_first_is_refused(plan, EPD_ERR_RANGE, "outside the heap");
	batch->peer = args->view.world;
	check_first_is_refused(plan, EPD_ERR_INVALID, "is not a peer");
	batch->puts = NULL;
	check_first_is_refused(plan, EPD_ERR_INVALID, "`puts` is NULL");
	batch->signal = (uint64_t *)((char *)args->signals + 1);
	check_first_is_refused(plan, EPD_ERR_INVALID, "aligned to 8");
	batch->word = args->notes;
	check_first_is_refused(plan, EPD_ERR_RANGE, "outside the heap");
	/* The kernel is told of a larger heap, and must refuse the put before it touches any. */
	args->view.heap_size += 2ULL * EPD_CHUNK_BYTES;
	item->bytes = EPD_CHUNK_BYTES + 1;
	check_first_is_refused(plan, EPD_ERR_INVALID, "split it into puts of at most 1073741824");
	args->view.heap_size -= 2ULL * EPD_CHUNK_BYTES;
}

static void post_bad_batches(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, 4);
	struct fixture *fixture = plan->fixture;
	const uint32_t bad_teams[] = {3, 2 * fixture->wave};
	struct epd_counters counters;

	plan_caller(plan, EPD_BLOCK, 1, fixture->threads);
	refuse_each_mistake(plan);
	if (fixture->wave == 1)
		plan_caller(plan, CALLERS, 1, 2);
	else
		plan_caller(plan, CALLERS + 2, 1, 8);
	refuse_each_mistake(plan);
	for (size_t i = 0; i < sizeof(bad_teams) / sizeof(*bad_teams); i++) {
		fixture->args.variant = bad_teams[i];
		CHECK_FAILS(plan_post(plan), EPD_ERR_INVALID, "a team's size is a power of two");
		CHECK_OK(epd_fault_clear(fixture->job));
	}
	CHECK_FAILS(epd_peer_counters(fixture->job, 1, &counters), EPD_ERR_INVALID, "no rank 1");
	plan_free(plan);
}

CASE(a_bad_batch_is_named_and_sets_no_signal)
{
	ranks_run(1, post_bad_batches);
}
