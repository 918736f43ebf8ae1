/* What batches do to rings, doorbells and CQs. These cases need a queue path. */
#include <pthread.h>

#include "proto/cq_scan.h"
#include "proto/util/clock.h"
#include "tests/device/batch_plan.h"

enum {
	DEPTH = 64,
	WORLD = 3,
};

static struct epd_queue queue_to(struct fixture *fixture, int peer)
{
	struct epd_queue queue;

	CHECK_OK(epd_copy(fixture->job, &queue, &fixture->args.view.queues[peer], sizeof(queue)));
	return queue;
}

static uint64_t *cqe_tail(const struct epd_queue *queue, uint64_t position)
{
	return &queue->completions[position % DEPTH * EPD_BLOCK_WORDS + EPD_CQE_TAIL_WORD];
}

/* On the CQ's first lap. */
static uint32_t count_cqes(struct fixture *fixture, int peer)
{
	struct epd_queue queue = queue_to(fixture, peer);
	uint32_t count = 0;

	for (uint32_t slot = 0; slot < DEPTH; slot++)
		count += !cq_is_blank(fixture_word(fixture, cqe_tail(&queue, slot)));
	return count;
}

/* The teams of one wave, and one more that has nothing to do, post to a rank each. */
static void post_to_each_rank(struct plan *plan, uint32_t words)
{
	if (plan->fixture->wave == 1)
		plan_caller(plan, CALLERS, 1, WORLD + 1);
	else
		plan_caller(plan, CALLERS + 2, 1, 4 * (WORLD + 1));
	plan_words(plan, words);
	for (int i = 0; i <= WORLD; i++)
		plan->batches[i].peer = i - 1;
	plan_run(plan);
}

static void count_doorbells(struct epd_join_options options)
{
	/* With its signal, the third batch fills the ring, and the last is one WQE too long. */
	static const struct {
		uint32_t words, doorbells;
	} steps[] = {{1, 1}, {20, 1}, {DEPTH - 1, 1}, {2 * DEPTH, 3}};
	struct plan *plan = plan_new(options, DEPTH);
	struct fixture *fixture = plan->fixture;
	struct epd_contexts *second;
	uint64_t wqes = 0, doorbells = 0;

	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		post_to_each_rank(plan, steps[i].words);
		wqes += steps[i].words + 1;
		doorbells += steps[i].doorbells;
		for (int peer = 0; peer < WORLD; peer++) {
			CHECK_EQUAL(plan_counters(plan, peer).wqes, wqes);
			CHECK_EQUAL(plan_counters(plan, peer).doorbells, doorbells);
			CHECK_EQUAL(count_cqes(fixture, peer), doorbells);
		}
	}
	/* The counters cover every set. A context that is one team's own takes no atomics. */
	CHECK_OK(epd_contexts_create(fixture->job, NULL, &second));
	CHECK_OK(epd_view_get(second, &fixture->args.view));
	fixture->args.view.owner = EPD_THREAD;
	post_to_each_rank(plan, 2);
	CHECK_EQUAL(plan_counters(plan, 0).bytes, (wqes + 3) * sizeof(uint64_t));
	CHECK_EQUAL(plan_counters(plan, 0).doorbells, doorbells + 1);
	CHECK_EQUAL(plan_counters(plan, 0).queues, 2);
	plan_free(plan);
}

CASE(a_batch_takes_one_doorbell_and_one_cqe)
{
	ranks_run(WORLD, count_doorbells);
}

/* With all CQEs but the last hidden, a flush that needed any other would never return. */
static void flush_with_one_cqe(struct epd_join_options options)
{
	const uint64_t unwritten = epd_cqe_tail(EPD_CQE_KIND_UNWRITTEN, 0, 0, 0, 0);
	struct plan *plan = plan_new(options, DEPTH);
	struct fixture *fixture = plan->fixture;
	struct epd_queue queue = fixture_queue(fixture);
	uint64_t tails[4];
	uint32_t hidden = sizeof(tails) / sizeof(*tails);

	plan_caller(plan, EPD_WAVE, 1, 1);
	for (uint32_t i = 0; i <= hidden; i++) {
		plan_words(plan, 2 + i);
		CHECK_OK(plan_post(plan));
	}
	while (count_cqes(fixture, 0) <= hidden)
		clock_sleep(NS_PER_MS);
	for (uint32_t i = 0; i < hidden; i++) {
		tails[i] = fixture_word(fixture, cqe_tail(&queue, queue.reserved + i));
		CHECK_OK(epd_copy(fixture->job, cqe_tail(&queue, queue.reserved + i), &unwritten,
				  sizeof(unwritten)));
	}
	fixture_run(fixture, "quiet", 1, 1);
	CHECK_EQUAL(fixture_queue(fixture).completed, fixture_queue(fixture).reserved);
	for (uint32_t i = 0; i < hidden; i++)
		CHECK_OK(epd_copy(fixture->job, cqe_tail(&queue, queue.reserved + i), &tails[i],
				  sizeof(*tails)));
	/* Leaving must see this one complete with no kernel's help. */
	CHECK_OK(plan_post(plan));
	plan_free(plan);
}

CASE(a_flush_after_batches_reads_one_cqe)
{
	ranks_run(1, flush_with_one_cqe);
}

static void flush_from_many_waves(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, (uint32_t)case_setting("TEST_DEPTH", 16));
	struct fixture *fixture = plan->fixture;

	plan_caller(plan, EPD_WAVE, BLOCKS, fixture->wave + 4);
	plan_words(plan, (uint32_t)case_setting("TEST_WORDS", 13));
	for (size_t i = 0; i < plan->count; i++) {
		plan->batches[i].last.bytes = 0;
		plan->batches[i].signal = NULL;
	}
	plan_upload(plan);
	fixture->args.count = case_setting("TEST_ROUNDS", 24);
	fixture_run(fixture, "flush_each_batch", plan->blocks, plan->threads);
	CHECK_EQUAL(fixture_queue(fixture).completed, fixture_queue(fixture).reserved);
	plan_free(plan);
}

CASE(no_flush_of_batches_returns_early)
{
	ranks_run(1, flush_from_many_waves);
}

/* One put in the middle of a batch has an lkey that was never given out. */
static void fail_unsignaled_wqe(struct plan *plan, uint32_t item)
{
	struct fixture *fixture = plan->fixture;
	struct epd_queue queue = fixture_queue(fixture);
	uint64_t *key = &fixture->args.view.state->regions[0].keys[queue.nic], wrong;
	struct epd_record record;

	plan_move_to_region(plan, item);
	wrong = ~fixture_word(fixture, key);
	CHECK_OK(epd_copy(fixture->job, key, &wrong, sizeof(wrong)));
	CHECK_OK(plan_post(plan));
	CHECK_FAILS(fixture_launch(fixture, "quiet", 1, 1), EPD_ERR_COMPLETION, "local protection");
	CHECK_EQUAL(epd_fault_get(fixture->job, &record), EPD_ERR_COMPLETION);
	CHECK_EQUAL(record.wanted, queue.reserved + item);
	CHECK_OK(epd_fault_clear(fixture->job));
	CHECK_EQUAL(plan_post(plan), EPD_ERR_COMPLETION);
	CHECK_OK(epd_fault_clear(fixture->job));
}

static void post_one_bad_key(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, DEPTH);
	struct fixture *fixture = plan->fixture;

	plan_caller(plan, EPD_WAVE, 1, fixture->wave);
	plan_words(plan, 30);
	plan_run(plan);
	plan_renew_heap(plan);
	plan_words(plan, 30);
	if (options.rank == 0)
		fail_unsignaled_wqe(plan, 17);
	fixture_meet(fixture);
	CHECK_EQUAL(fixture_word(fixture, fixture->args.signals), 0);
	plan_free(plan);
}

CASE(an_unsignaled_wqe_that_fails_is_named)
{
	ranks_run(2, post_one_bad_key);
}

static void *post_until_interrupted(void *argument)
{
	CHECK_EQUAL(plan_post(argument), EPD_ERR_INTERRUPTED);
	return NULL;
}

/* The first team's queue never gets room, since a slot before its own is never filled. */
static void wait_beside_another_team(struct plan *plan)
{
	struct fixture *fixture = plan->fixture;
	struct epd_queue other = queue_to(fixture, 0);
	pthread_t poster;

	fixture->args.count = 1;
	CHECK_OK(fixture_launch(fixture, "overtake", 1, 1));
	plan_caller(plan, CALLERS, 1, 2);
	plan_words(plan, 9);
	plan->batches[1].peer = 0;
	CHECK(!pthread_create(&poster, NULL, post_until_interrupted, plan));
	while (fixture_word(fixture, other.doorbell) != other.reserved + 10)
		clock_sleep(NS_PER_MS);
	epd_interrupt(fixture->job);
	pthread_join(poster, NULL);
	CHECK_EQUAL(fixture->notes[NOTE_FIRST], EPD_ERR_INTERRUPTED);
	CHECK_EQUAL(fixture->notes[NOTE_FIRST + 1], EPD_OK);
}

static void post_beside_a_full_queue(struct epd_join_options options)
{
	struct plan *plan = plan_new(options, 4);
	enum epd_rank_state state = EPD_RANK_ALIVE;

	if (options.rank == 0)
		wait_beside_another_team(plan);
	while (options.rank == 1 && state == EPD_RANK_ALIVE) {
		clock_sleep(NS_PER_MS);
		CHECK_OK(epd_peer_state(plan->fixture->job, 0, &state));
	}
	plan_free(plan);
}

CASE(a_team_without_room_holds_up_no_other)
{
	ranks_run(2, post_beside_a_full_queue);
}
