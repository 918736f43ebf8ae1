/* A rank is alive, and late. */
#include <signal.h>

#include "proto/util/clock.h"
#include "tests/moe/victim.h"

enum {
	WORLD = 3
};

static void stop_victim(struct rank *rank)
{
	rank_meet(rank);
	victim_gets_signal(rank, SIGCONT, short_deadline_ns());
	if (rank->rank == victim())
		raise(SIGSTOP);
}

static void check_wait(struct rank *rank, const struct array *array, uint64_t took_ns)
{
	const uint64_t *waits = array->host;
	uint64_t waited = waits[victim()] - LL_EARLIER_TOTAL;

	if (rank->rank == victim())
		return;
	EXPECT(rank, waited <= took_ns, "it waited %ju ns of %ju", (uintmax_t)waited,
	       (uintmax_t)took_ns);
	EXPECT(rank, waited > took_ns / 4 && waits[rank->rank] < waits[victim()],
	       "only %ju ns of %ju went to rank %d, as if it were innocent", (uintmax_t)waited,
	       (uintmax_t)took_ns, victim());
}

static void pause_at(struct rank *rank, enum call call)
{
	size_t bytes = rank->world * sizeof(int64_t);
	struct array waits = array_new(rank, "wait_ns", PLACE_PRIVATE, bytes);
	struct calls calls;
	uint64_t start;

	buffer_open(rank, (struct epd_moe_options){.shrink = true});
	calls = calls_new(rank, scene_plain(rank->world, call));
	calls_lead_up_to(&calls, call);
	for (int peer = 0; peer < rank->world; peer++)
		index_set(&waits, EPD_MOE_INT64, (size_t)peer, LL_EARLIER_TOTAL);
	array_store(rank, &waits);
	calls.ll.dispatch.wait_ns = calls.ll.combine.wait_ns = waits.device;
	stop_victim(rank);
	start = clock_now();
	calls_run(&calls, call, 0);
	array_fetch(rank, &waits);
	if (call < HT_PLAN)
		check_wait(rank, &waits, clock_now() - start);
	calls_round(rank, scene_plain(rank->world, 100), 0);
	buffer_close(rank);
}

/* Here $TEST_DEADLINE_MS is how long it is stopped, and the deadline is far off. */
CASE(a_stopped_rank_loses_nothing_and_its_wait_is_counted)
{
	play_each_call(WORLD, false, pause_at);
}

static void take_time_out(struct rank *rank, bool waited)
{
	struct epd_record record;

	epd_sync(rank->job);
	epd_fault_get(rank->job, &record);
	EXPECT(rank, !record.status || record.peer == (uint64_t)victim(),
	       "rank %ju is blamed, though innocent", (uintmax_t)record.peer);
	CHECK_FAILS(epd_sync(rank->job), EPD_ERR_TIMEOUT, "EPD_TIMEOUT");
	record = rank_take_blame(rank, EPD_ERR_TIMEOUT, victim());
	CHECK(waited ? record.waited_ns >= short_deadline_ns() : !record.waited_ns);
}

/* Once the masks are cleared, a call waits again, and so finds what has become of the victim. */
static void time_out_at(struct rank *rank, enum call call)
{
	bool late = rank->rank == victim();
	struct calls calls = begin_with_short_deadline(rank, call);

	for (int attempt = 0; attempt < 2 && !late; attempt++) {
		EXPECT_OK(rank, calls_make(&calls, attempt ? HT_PLAN : call));
		take_time_out(rank, !attempt);
	}
	calls_check_guards(&calls);
	/* By node, clearing waits for the victim. */
	if (rank->by_node) {
		rank_meet(rank);
		buffer_close(rank);
		return;
	}
	if (!late) {
		EXPECT_OK(rank, epd_moe_mask_clear(rank->moe, rank->stream));
		buffer_check_masks(rank, 0);
	}
	rank_meet(rank);
	if (late)
		rank_die(rank);
	rank_await_end(rank, victim());
	EXPECT_OK(rank, calls_make(&calls, HT_PLAN));
	rank_take_blame(rank, EPD_ERR_PEER_DEAD, victim());
	buffer_close(rank);
}

CASE(a_late_rank_is_named_and_later_calls_fail_at_once)
{
	play_each_call(WORLD, true, time_out_at);
}

/*
 * The victim's own deadline is too far off to end a wait. It finds what the others had sent before
 * they gave up, so one call may still succeed. Its rows must reach none of their arrays.
 */
static void give_up_at(struct rank *rank, enum call call)
{
	struct scene scene = scene_plain(rank->world, call);
	bool late = rank->rank == victim();
	struct calls calls;

	scene.placing = PLACING_HEAP;
	buffer_open(rank, (struct epd_moe_options){.timeout_ns = late ? 0 : short_deadline_ns()});
	calls = calls_new(rank, scene);
	rank_meet(rank);
	calls_lead_up_to(&calls, call);
	rank_meet(rank);
	if (!late) {
		EXPECT_OK(rank, calls_make(&calls, call));
		take_time_out(rank, true);
	}
	rank_meet(rank);
	if (late) {
		EXPECT_OK(rank, calls_make(&calls, call) ?: calls_make(&calls, HT_PLAN));
		rank_take_fault(rank, EPD_ERR_TIMEOUT, "has given up waiting for it");
	}
	rank_meet(rank);
	if (!late)
		calls_check_failed(&calls, call);
	buffer_close(rank);
}

CASE(a_rank_that_was_given_up_hears_so_and_writes_no_outputs)
{
	play_each_call(WORLD, true, give_up_at);
}

/* Only the victim's deadline is short, so the others' calls end only if it releases them. */
static void never_signal(struct rank *rank)
{
	bool is_victim = rank->rank == victim();
	struct epd_moe_ll_combine_args *args;
	struct calls calls;

	buffer_open(rank,
		    (struct epd_moe_options){.timeout_ns = is_victim ? short_deadline_ns() : 0,
					     .ll_blocks = 2});
	calls = calls_new(rank, scene_laid_out(scene_plain(rank->world, 1), EPD_MOE_GROUPED,
					       EPD_MOE_NO_SUMS));
	rank_meet(rank);
	calls_lead_up_to(&calls, LL_COMBINE);
	args = &calls.ll.combine;
	if (is_victim) {
		args->signals = calls.ll.counts.device;
		args->signals_per_expert = 1;
		args->signal_value = 1000;
	}
	rank_meet(rank);
	EXPECT_OK(rank, calls_make(&calls, LL_COMBINE));
	if (is_victim)
		rank_take_fault(rank, EPD_ERR_TIMEOUT,
				"signal for local expert 0 has not reached 1000");
	else
		rank_take_blame(rank, EPD_ERR_MISMATCH, victim());
	calls_check_failed(&calls, LL_COMBINE);
	rank_meet(rank);
	buffer_close(rank);
}

CASE(a_signal_that_never_comes_is_a_named_timeout)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, never_signal);
}

/* The calls that it is behind with. It masks the others in turn, and not as being late. */
static void wake_up(struct rank *rank, struct calls *calls, enum call call)
{
	rank_meet(rank);
	for (enum call each = call; each < CALL_COUNT; each++)
		EXPECT_OK(rank, calls_make(calls, each));
	EXPECT_OK(rank, epd_sync(rank->job));
	calls_check_guards(calls);
	for (int peer = 0; peer < rank->world; peer++) {
		enum epd_mask_cause cause = buffer_mask_of(rank, peer).cause;

		EXPECT(rank, cause == EPD_MASK_NONE || cause == EPD_MASK_GIVEN_UP,
		       "rank %d is masked for cause %d, though innocent", peer, cause);
	}
	rank_meet(rank);
}

/* The next round reuses the arrays' room, and has a call in flight when the victim wakes. */
static void outlast(struct rank *rank, struct scene scene)
{
	uint64_t lost = BIT(victim()), ticket;
	struct calls calls;

	arenas_reset(rank);
	scene.seed++;
	calls = calls_new(rank, scene);
	calls_lose(&calls, LL_DISPATCH, lost);
	calls_go_on_from(&calls, HT_PLAN, lost);
	EXPECT_OK(rank, ll_dispatch(&calls.ll, &ticket) ?: epd_sync(rank->job));
	rank_meet(rank);
	rank_meet(rank);
	ll_receive(&calls.ll, ticket);
	buffer_check_masks(rank, lost);
	calls_check(&calls, LL_DISPATCH);
	calls_check(&calls, HT_DISPATCH);
	calls_check(&calls, HT_COMBINE);
	calls_run(&calls, LL_COMBINE, lost);
	calls_round(rank, scene, lost);
}

static void mask_at(struct rank *rank, enum call call)
{
	struct scene scene = scene_plain(rank->world, call);
	struct calls calls;

	scene.placing = PLACING_HEAP;
	buffer_open(rank,
		    (struct epd_moe_options){.timeout_ns = short_deadline_ns(), .shrink = true});
	calls = calls_new(rank, scene);
	rank_meet(rank);
	calls_lead_up_to(&calls, call);
	rank_meet(rank);
	if (rank->rank == victim()) {
		wake_up(rank, &calls, call);
	} else {
		calls_lose(&calls, call, BIT(victim()));
		calls_go_on_from(&calls, call, BIT(victim()));
		CHECK_EQUAL(buffer_mask_of(rank, victim()).cause, EPD_MASK_LATE);
		outlast(rank, scene);
	}
	rank_meet(rank);
	buffer_close(rank);
}

CASE(a_late_rank_is_masked_and_spoils_nothing_when_it_wakes)
{
	play_each_call(WORLD, false, mask_at);
}

/*
 * Rank 0 masks the victim by hand and goes ahead. Rank 2 sits out its deadline, so it comes to the
 * second call a little after rank 0's deadline has passed.
 */
static void wait_for_a_waiter(struct rank *rank)
{
	uint64_t lost = BIT(1);
	struct calls calls;

	buffer_open(rank,
		    (struct epd_moe_options){.timeout_ns = short_deadline_ns(), .shrink = true});
	calls = calls_new(rank, scene_plain(rank->world, 1));
	calls_lose(&calls, LL_DISPATCH, lost);
	if (rank->rank == 0)
		EXPECT_OK(rank, epd_moe_mask_set(rank->moe, 1, true, rank->stream));
	rank_meet(rank);
	if (rank->rank != 1) {
		uint64_t ticket;

		EXPECT_OK(rank, ll_dispatch(&calls.ll, &ticket));
		clock_sleep(rank->rank == 2 ? short_deadline_ns() / 4 : 0);
		ll_receive(&calls.ll, ticket);
		buffer_check_masks(rank, lost);
		calls_check(&calls, LL_DISPATCH);
		calls_run(&calls, LL_COMBINE, lost);
	}
	rank_meet(rank);
	buffer_close(rank);
}

CASE(a_rank_that_waits_for_a_third_is_not_masked)
{
	ranks_play((struct setup){WORLD}, wait_for_a_waiter);
}
