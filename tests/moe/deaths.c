/*
 * A rank is killed. The deadline is long, so a wait that the news did not end shows as a time-out.
 */
#include <signal.h>

#include "tests/moe/victim.h"
#include "tests/rigs/data/random.h"

enum {
	WORLD = 4,
	CRAMPED_BYTES = 128 << 10, /* so that a call takes many steps */
	LATEST_DEATH_NS = 3000000,
	HELD_NS = 10000000,
};

static void fail_at(struct rank *rank, enum call call)
{
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	calls = calls_new(rank, scene_plain(rank->world, call));
	calls_lead_up_to(&calls, call);
	victim_dies(rank);
	for (enum call each = call; each < call + CALL_COUNT; each++) {
		if (each != call && each % CALL_COUNT != LL_DISPATCH &&
		    each % CALL_COUNT != HT_PLAN)
			continue;
		EXPECT_OK(rank, calls_make(&calls, each % CALL_COUNT));
		rank_take_blame(rank, EPD_ERR_PEER_DEAD, victim());
		calls_check_failed(&calls, each % CALL_COUNT);
	}
	calls_check_guards(&calls);
	buffer_close(rank);
}

CASE(a_dead_rank_is_named_by_every_survivor)
{
	play_each_call(WORLD, true, fail_at);
}

static void shrink_at(struct rank *rank, enum call call)
{
	uint64_t lost = BIT(victim());
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .shrink = true});
	calls = calls_new(rank, scene_plain(rank->world, call + CALL_COUNT * victim()));
	calls_lead_up_to(&calls, call);
	victim_dies(rank);
	calls_lose(&calls, call, lost);
	calls_go_on_from(&calls, call, lost);
	calls_round(rank, scene_plain(rank->world, 100 + call), lost);

	/* Unmasked, it is found dead again; and its heap can be unmapped under the buffer. */
	EXPECT_OK(rank, epd_moe_mask_clear(rank->moe, rank->stream));
	buffer_check_masks(rank, 0);
	rank_await_end(rank, victim());
	CHECK_OK(epd_drop_dead_peers(rank->job));
	calls_round(rank, scene_plain(rank->world, 200 + call), lost);
	CHECK_EQUAL(buffer_mask_of(rank, victim()).times, 2);
	CHECK_EQUAL(buffer_mask_of(rank, victim()).cause, EPD_MASK_DEAD);
	buffer_close(rank);
}

CASE(a_dead_rank_is_masked_and_the_rest_is_right)
{
	play_each_call(WORLD, false, shrink_at);
}

static void unmask_before_the_combine(struct rank *rank)
{
	uint64_t lost = BIT(victim());
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.shrink = true});
	calls = calls_new(rank, scene_plain(rank->world, 1));
	calls_lead_up_to(&calls, HT_DISPATCH);
	victim_dies(rank);
	calls_lose(&calls, HT_DISPATCH, lost);
	calls_run(&calls, HT_DISPATCH, lost);
	rank_await_end(rank, victim());
	EXPECT_OK(rank, epd_moe_mask_clear(rank->moe, rank->stream));
	calls_run(&calls, HT_COMBINE, lost);
	buffer_close(rank);
}

CASE(a_dead_rank_that_is_unmasked_fails_no_combine)
{
	ranks_play((struct setup){WORLD, .processes = true}, unmask_before_the_combine);
}

/* The survivors have sent, and the victim has not. */
static void lose_between_phases(struct rank *rank, enum call call, bool shrink)
{
	struct calls calls;
	uint64_t ticket = 0;

	buffer_open(rank, (struct epd_moe_options){.shrink = shrink});
	calls = calls_new(rank, scene_plain(rank->world, call));
	calls_lead_up_to(&calls, call);
	if (rank->rank != victim())
		EXPECT_OK(rank,
			  (call == LL_DISPATCH ? ll_dispatch : ll_combine)(&calls.ll, &ticket));
	EXPECT_OK(rank, epd_sync(rank->job));
	victim_dies(rank);
	ll_receive(&calls.ll, ticket);
	if (shrink) {
		calls_lose(&calls, call, BIT(victim()));
		calls_check(&calls, call);
	} else {
		rank_take_blame(rank, EPD_ERR_PEER_DEAD, victim());
	}
	buffer_close(rank);
}

/* The victim has sent, and never receives. What it delivered counts, and the next call finds it. */
static void lose_after_its_send(struct rank *rank)
{
	struct calls calls;
	uint64_t ticket;

	buffer_open(rank, (struct epd_moe_options){.shrink = true});
	calls = calls_new(rank, scene_plain(rank->world, 1));
	EXPECT_OK(rank, ll_dispatch(&calls.ll, &ticket));
	if (rank->rank != victim()) {
		ll_receive(&calls.ll, ticket);
		calls_check(&calls, LL_DISPATCH);
	}
	victim_dies(rank);
	calls_lose(&calls, LL_COMBINE, BIT(victim()));
	calls_run(&calls, LL_COMBINE, BIT(victim()));
	calls_round(rank, scene_plain(rank->world, 2), BIT(victim()));
	buffer_close(rank);
}

static uint64_t variant;

static void lose_in_variant(struct rank *rank)
{
	lose_between_phases(rank, variant % 2 ? LL_COMBINE : LL_DISPATCH, variant / 2);
}

CASE(a_rank_dies_between_send_and_receive)
{
	for (variant = 0; variant < 4; variant++)
		ranks_play((struct setup){WORLD, .processes = true, .goes_on = variant < 2},
			   lose_in_variant);
	ranks_play((struct setup){WORLD, .processes = true}, lose_after_its_send);
}

/* Without shrink, a survivor either has all that it needs or names the victim. */
static void check_outcome(struct calls *calls, enum call call, bool shrink)
{
	struct rank *rank = calls->ht.rank;

	calls->ht.doubtful = shrink ? BIT(victim()) : 0;
	if (!shrink && epd_sync(rank->job))
		rank_take_blame(rank, EPD_ERR_PEER_DEAD, victim());
	else
		calls_check(calls, call);
	calls_check_guards(calls);
}

/* In the first variants a rank holds back, so that the victim has begun and cannot have ended. */
static void lose_in_mid_call(struct rank *rank)
{
	struct scene scene = scene_plain(rank->world, variant);
	enum call call = variant % 2 ? HT_COMBINE : HT_DISPATCH;
	bool shrink = variant / 2 % 2, held = variant < 4;
	struct calls calls;

	scene.shape.token_cap = 100;
	buffer_open(rank, (struct epd_moe_options){.bytes = CRAMPED_BYTES, .shrink = shrink});
	calls = calls_new(rank, scene);
	calls_lead_up_to(&calls, call);
	rank_meet(rank);
	if (rank->rank == victim())
		rank_retire(rank);
	victim_gets_signal(rank, SIGKILL, held ? HELD_NS : 1 + mix(variant, 0) % LATEST_DEATH_NS);
	if (held && rank->rank == (victim() + 1) % rank->world)
		rank_await_end(rank, victim());
	EXPECT_OK(rank, calls_make(&calls, call));
	if (rank->rank == victim())
		rank_die(rank);
	check_outcome(&calls, call, shrink);
	if (shrink) {
		ht_round(rank, scene_plain(rank->world, variant), BIT(victim()));
	} else {
		EXPECT_OK(rank, calls_make(&calls, HT_PLAN));
		rank_take_blame(rank, EPD_ERR_PEER_DEAD, victim());
	}
	buffer_close(rank);
}

CASE(a_rank_dies_in_the_middle_of_a_call)
{
	for (variant = 0; variant < case_setting("TEST_ROUNDS", 8); variant++)
		ranks_play((struct setup){WORLD, .processes = true, .arena = 4 * MIB,
					  .goes_on = variant / 2 % 2 == 0},
			   lose_in_mid_call);
}

/* The late rank's releases then fail, on the queues that its receives flush. */
static void leave_before_the_receives(struct rank *rank)
{
	uint64_t tickets[2];
	struct ll pair[2];

	buffer_open(rank, (struct epd_moe_options){0});
	for (int i = 0; i < 2; i++) {
		struct scene scene = scene_plain(rank->world, (uint64_t)i);

		scene.zero_copy = true;
		pair[i] = ll_new(rank, scene);
		ll_run_dispatch(&pair[i]);
		ll_answer(&pair[i]);
	}
	for (int i = 0; i < 2; i++)
		EXPECT_OK(rank, ll_combine(&pair[i], &tickets[i]));
	if (rank->rank == 1)
		rank_await_end(rank, 0);
	for (int i = 0; i < 2; i++) {
		ll_receive(&pair[i], tickets[i]);
		ll_check_combine(&pair[i]);
	}
	if (rank->rank == 0)
		rank_retire(rank);
}

CASE(a_rank_that_has_finished_and_left_fails_no_zero_copy_combine)
{
	ranks_play((struct setup){2}, leave_before_the_receives);
}
