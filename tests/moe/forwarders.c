/*
 * A low-latency forwarder or member is lost in mid-call. Nodes must be equal and have several
 * ranks, so that each rank is both. Some ranks hold their calls back, which fixes how far the
 * victim gets.
 */
#include <signal.h>
#include <stdio.h>

#include "proto/util/clock.h"
#include "tests/moe/victim.h"
#include "tests/rigs/data/random.h"

#define HELD_NS (10 * NS_PER_MS)

enum {
	LATEST_LOSS_NS = 1500000,
	STOPPED_DEADLINES = 3,
	LATER_CALLS = 3, /* enough to reuse both halves of the buffer */
};

/* Who holds back. */
enum stage {
	BEFORE_THE_CALL, /* the victim itself */
	AFTER_ITS_SEND,	 /* all others */
	AWAITS_SOURCE,	 /* a rank that it forwards for. In a combine its node has then met */
	AWAITS_MEMBER,	 /* a rank of its node */
	AT_RANDOM,	 /* none */
	STAGE_COUNT,
};

static uint64_t variant;

static enum call call_of_variant(void)
{
	return variant % 2 ? LL_COMBINE : LL_DISPATCH;
}

static enum stage stage_of_variant(void)
{
	return variant / 2 < STAGE_COUNT ? variant / 2 : AT_RANDOM;
}

/* The victim's lowest member, or else source. */
static int neighbour(const struct rank *rank, bool is_member)
{
	for (int peer = 0;; peer++) {
		CHECK(peer < rank->world);
		if (peer != victim() &&
		    (is_member ? rank_node_of(rank, peer) == rank_node_of(rank, victim())
			       : rank_rail_of(rank, peer) == rank_rail_of(rank, victim())))
			return peer;
	}
}

static bool holds_back(const struct rank *rank, enum stage stage)
{
	if (stage == AWAITS_SOURCE || stage == AWAITS_MEMBER)
		return rank->rank == neighbour(rank, stage == AWAITS_MEMBER);
	return stage != AT_RANDOM;
}

static uint64_t loss_ns(enum stage stage)
{
	return stage == AT_RANDOM ? 1 + mix(variant, 0) % LATEST_LOSS_NS : HELD_NS;
}

static struct calls calls_by_node(struct rank *rank, uint64_t seed)
{
	struct scene scene = scene_plain(rank->world, seed);

	scene.shape.token_cap = 40;
	return (struct calls){ll_new(
		rank, scene_laid_out(scene, mix(variant, 1) % 2 ? EPD_MOE_PLAIN : EPD_MOE_GROUPED,
				     EPD_MOE_SUMS_BY_NODE))};
}

/* Gives the call's fault, or 0 once its outputs have been found right. */
static int check_outcome(struct calls *calls, enum call call)
{
	struct rank *rank = calls->ll.rank;
	int status = epd_sync(rank->job);

	if (status)
		(call == LL_DISPATCH ? ll_check_failed_dispatch
				     : ll_check_failed_combine)(&calls->ll);
	else
		calls_check(calls, call);
	ll_check_guards(&calls->ll);
	return status;
}

static struct calls begin_variant(struct rank *rank, uint64_t timeout_ns, struct calls *later)
{
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.timeout_ns = timeout_ns, .ll_blocks = 2});
	*later = calls_by_node(rank, ~variant);
	calls = calls_by_node(rank, variant);
	snprintf(rank->doing, sizeof(rank->doing), "call %d at stage %d, variant %ju",
		 call_of_variant(), stage_of_variant(), (uintmax_t)variant);
	rank_meet(rank);
	calls_lead_up_to(&calls, call_of_variant());
	rank_meet(rank);
	if (rank->rank == victim())
		rank_retire(rank);
	return calls;
}

/* The deadline is long, so a wait that the news did not end shows as a time-out. */
static void kill_at_stage(struct rank *rank)
{
	struct calls later, calls = begin_variant(rank, 0, &later);
	enum stage stage = stage_of_variant();
	enum call call = call_of_variant();

	if (rank->rank == victim()) {
		victim_gets_signal_once(rank, SIGKILL, loss_ns(stage));
		if (stage != BEFORE_THE_CALL)
			EXPECT_OK(rank, calls_make(&calls, call) ?: epd_sync(rank->job));
		rank_die(rank);
	}
	if (holds_back(rank, stage))
		rank_await_end(rank, victim());
	EXPECT_OK(rank, calls_make(&calls, call));
	if (check_outcome(&calls, call))
		rank_take_blame(rank, EPD_ERR_PEER_DEAD, victim());
	else
		EXPECT(rank, stage != BEFORE_THE_CALL, "the call did not miss the victim");
	EXPECT_OK(rank, calls_make(&later, LL_DISPATCH));
	rank_take_blame(rank, EPD_ERR_PEER_DEAD, victim());
	rank_meet(rank);
	buffer_close(rank);
}

static void play_variants(void (*body)(struct rank *rank))
{
	uint64_t first = case_setting("TEST_SEED", 0);

	for (variant = first; variant < first + case_setting("TEST_ROUNDS", 2ULL * STAGE_COUNT + 4);
	     variant++)
		ranks_play((struct setup){.processes = true, .arena = 2 * MIB, .goes_on = true},
			   body);
}

CASE(survivors_of_a_killed_forwarder_are_right_or_name_it)
{
	play_variants(kill_at_stage);
}

/* At the first stage it has sent with a ticket, and its rows wait in its peers' heaps. */
static void be_late(struct calls *calls, enum call call, enum stage stage)
{
	struct rank *rank = calls->ll.rank;
	uint64_t ticket;

	if (stage != BEFORE_THE_CALL) {
		victim_gets_signal_once(rank, SIGSTOP, loss_ns(stage));
		EXPECT_OK(rank, calls_make(calls, call));
	} else {
		EXPECT_OK(rank,
			  (call == LL_DISPATCH ? ll_dispatch : ll_combine)(&calls->ll, &ticket));
		EXPECT_OK(rank, epd_sync(rank->job));
		raise(SIGSTOP);
		ll_receive(&calls->ll, ticket);
	}
	check_outcome(calls, call);
}

/* The others give the victim up, and write other tokens over all that it has yet to read. */
static void outlast(struct calls *calls, struct calls *later, enum call call)
{
	struct rank *rank = calls->ll.rank;

	EXPECT_OK(rank, calls_make(calls, call));
	check_outcome(calls, call);
	for (int i = 0; i < LATER_CALLS; i++)
		EXPECT_OK(rank, calls_make(later, LL_DISPATCH));
	CHECK(epd_sync(rank->job));
	ll_check_failed_dispatch(&later->ll);
}

static void stop_at_stage(struct rank *rank)
{
	struct calls later, calls = begin_variant(rank, short_deadline_ns(), &later);
	enum stage stage = stage_of_variant();

	victim_gets_signal(rank, SIGCONT, 2 * HELD_NS + STOPPED_DEADLINES * short_deadline_ns());
	if (rank->rank == victim()) {
		be_late(&calls, call_of_variant(), stage);
		return;
	}
	if (holds_back(rank, stage))
		clock_sleep(2 * HELD_NS);
	outlast(&calls, &later, call_of_variant());
	rank_await_end(rank, victim());
	rank_meet(rank);
}

CASE(a_rank_that_is_given_up_in_mid_call_gets_and_gives_no_wrong_rows)
{
	play_variants(stop_at_stage);
}
