/* Low-latency calls that overlap, on ranks that differ in tickets, order and pace. */
#include <stdio.h>

#include "proto/util/clock.h"
#include "tests/moe/buffer.h"
#include "tests/moe/ll.h"
#include "tests/rigs/data/random.h"

#define DAWDLE_NS (20 * NS_PER_MS)

enum {
	ROUNDS_A_BUFFER = 8, /* a buffer's first overlap is unlike its later ones */
	MOST_SKEW_NS = 300000,
	SCHEDULE_STRIDE = 1000003, /* a prime, so that enough rounds meet every mix */
};

/* All ways to make calls 0 and 1: each is whole (w), or sent (s) and later received (r). */
static const char *const schedules[] = {"w0w1",	  "s0s1r0r1", "s0s1r1r0", "s0w1r0",
					"w0s1r1", "s0r0w1",   "s0r0s1r1"};

struct call {
	struct ll *ll;
	int (*send)(struct ll *ll, uint64_t *ticket);
};

/* A digit of `number` is each rank's schedule. */
static void make_two(struct call first, struct call second, uint64_t number)
{
	const struct call calls[] = {first, second};
	struct rank *rank = first.ll->rank;
	uint64_t state = mix(number, (uint64_t)rank->rank), tickets[2] = {0};

	for (int peer = 0; peer < rank->rank; peer++)
		number /= COUNT_OF(schedules);
	for (const char *step = schedules[number % COUNT_OF(schedules)]; *step; step += 2) {
		int which = step[1] - '0';
		struct ll *ll = calls[which].ll;

		clock_sleep(draw(&state, 2) ? 0 : draw(&state, MOST_SKEW_NS));
		if (*step == 'r')
			ll_receive(ll, tickets[which]);
		else
			EXPECT_OK(rank,
				  calls[which].send(ll, *step == 's' ? &tickets[which] : NULL));
	}
	for (int i = 0; i < 2; i++)
		(calls[i].send == ll_dispatch ? ll_check_dispatch : ll_check_combine)(calls[i].ll);
}

static struct scene batch(const struct rank *rank, uint64_t seed)
{
	static const enum epd_moe_rows layouts[] = {EPD_MOE_PADDED, EPD_MOE_PLAIN, EPD_MOE_GROUPED};
	struct scene scene = scene_plain(rank->world, seed);
	enum epd_moe_rows layout = layouts[mix(seed, 0) % COUNT_OF(layouts)];

	scene.shape.hidden = 24 + 16 * (seed % 3);
	scene.shape.token_cap = seed % 5 ? 6 : 24;
	scene.zero_copy = seed % 4 == 0;
	return scene_laid_out(scene, layout,
			      layout == EPD_MOE_PADDED ? EPD_MOE_NO_SUMS : EPD_MOE_SUMS_BY_NODE);
}

/* Each kind of call overlaps each kind. */
static void overlap_batches(struct rank *rank, uint64_t round)
{
	uint64_t number = round * SCHEDULE_STRIDE;
	struct call dispatches[4], combines[4];
	struct ll lls[4];

	for (size_t i = 0; i < COUNT_OF(lls); i++) {
		lls[i] = ll_new(rank, batch(rank, COUNT_OF(lls) * round + i));
		ll_answer(&lls[i]);
		dispatches[i] = (struct call){&lls[i], ll_dispatch};
		combines[i] = (struct call){&lls[i], ll_combine};
	}
	snprintf(rank->doing, sizeof(rank->doing), "round %ju", (uintmax_t)round);
	make_two(dispatches[0], dispatches[1], number);
	make_two(combines[1], dispatches[2], number + SCHEDULE_STRIDE / 2);
	make_two(dispatches[3], combines[0], number + SCHEDULE_STRIDE / 3);
	make_two(combines[2], combines[3], number + SCHEDULE_STRIDE / 4);
	arenas_reset(rank);
}

static void mix_schedules(struct rank *rank)
{
	uint64_t round = case_setting("TEST_SEED", 0);
	uint64_t end = round + case_setting("TEST_ROUNDS", ROUNDS_A_BUFFER);

	while (round < end) {
		buffer_open(rank, (struct epd_moe_options){.ll_blocks = 1 + round % 3});
		do
			overlap_batches(rank, round++);
		while (round < end && round % ROUNDS_A_BUFFER);
		buffer_close(rank);
	}
}

CASE(no_mix_of_tickets_and_orders_deadlocks)
{
	ranks_play((struct setup){4}, mix_schedules);
}

/*
 * Ranks with a ticket send before any other has begun, and receive only when the others' whole
 * calls have ended. So a forwarder with a ticket cannot be needed for more than its send.
 */
static void split_around(struct ll *ll, int (*send)(struct ll *, uint64_t *), bool split)
{
	struct rank *rank = ll->rank;
	uint64_t ticket = 0;

	if (split)
		EXPECT_OK(rank, send(ll, &ticket) ?: epd_sync(rank->job));
	rank_meet(rank);
	if (!split)
		EXPECT_OK(rank, send(ll, NULL) ?: epd_sync(rank->job));
	rank_meet(rank);
	if (split)
		ll_receive(ll, ticket);
}

static void split_each_set(struct rank *rank)
{
	CHECK(rank->world < 8);
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (uint64_t ranks = 1; ranks < BIT(rank->world); ranks++) {
		struct ll ll = ll_new(rank, batch(rank, ranks));

		split_around(&ll, ll_dispatch, ranks & BIT(rank->rank));
		ll_check_dispatch(&ll);
		ll_answer(&ll);
		split_around(&ll, ll_combine, ranks & BIT(rank->rank));
		ll_check_combine(&ll);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

CASE(a_send_waits_for_no_send_and_a_whole_call_for_no_receive)
{
	ranks_play((struct setup){4}, split_each_set);
}

/* Here some waves get no source, so they reach the padding before the late rank comes. */
static void pad_around_a_late_rank(struct rank *rank)
{
	struct scene scene =
		scene_laid_out(scene_plain(rank->world, 1), EPD_MOE_GROUPED, EPD_MOE_NO_SUMS);
	bool has_padded = false;

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2 * (uint32_t)rank->world - 1});
	scene.varied = true;
	for (scene.form = 0; scene.form < ROUNDS_A_BUFFER; scene.form++) {
		struct ll ll = ll_new(rank, scene);

		ll.dispatch.zero_padding = true;
		has_padded |= ll.dispatch.expert_alignment > 1;
		rank_meet(rank);
		clock_sleep(scene.form % (uint64_t)rank->world == (uint64_t)rank->rank ? DAWDLE_NS
										       : 0);
		ll_run_dispatch(&ll);
		arenas_reset(rank);
	}
	CHECK(has_padded);
	buffer_close(rank);
}

CASE(padding_is_zeroed_by_the_counts_of_a_late_rank_too)
{
	ranks_play((struct setup){3}, pad_around_a_late_rank);
}

/* The slow rank has sent, so the others' combines end. They spoil their rows as soon as they may.
 */
static void outrun(struct rank *rank, uint64_t seed, bool by_dispatch)
{
	struct scene scene = batch(rank, seed);
	bool is_slow = seed % (uint64_t)rank->world == (uint64_t)rank->rank;
	uint64_t tickets[2] = {0};
	struct ll ll, next;

	scene.zero_copy = false;
	next = ll_new(rank, scene);
	next.dispatch.acquires = true;
	scene.in_place = true;
	ll = ll_new(rank, scene);
	ll_run_dispatch(&ll);
	ll_answer(&ll);
	EXPECT_OK(rank, ll_combine(&ll, is_slow ? &tickets[0] : NULL));
	if (by_dispatch)
		EXPECT_OK(rank, ll_dispatch(&next, is_slow ? &tickets[1] : NULL));
	if (is_slow) {
		EXPECT_OK(rank, epd_sync(rank->job));
		clock_sleep(DAWDLE_NS);
		for (int i = 0; i <= by_dispatch; i++)
			ll_receive(&ll, tickets[i]);
	}
	if (by_dispatch)
		ll_check_dispatch(&next);
	else
		ll_acquire(&ll);
	array_poison(rank, &ll.answers);
	ll_check_combine(&ll);
	arenas_reset(rank);
}

static void outrun_each_rank(struct rank *rank)
{
	for (int by_dispatch = 0; by_dispatch < 2; by_dispatch++) {
		buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .in_place_bytes = MIB});
		for (uint64_t seed = 0; seed < 6; seed++)
			outrun(rank, seed, by_dispatch);
		buffer_close(rank);
	}
}

CASE(rows_in_place_are_kept_until_a_slow_peer_has_read_them)
{
	ranks_play((struct setup){4}, outrun_each_rank);
}

/* The dispatch is sent before the combine, and received after it. */
static void acquire_a_later_combine(struct rank *rank)
{
	struct scene scene = batch(rank, 1);
	uint64_t dispatch_ticket, combine_ticket;
	struct ll ll, next;

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .in_place_bytes = MIB});
	scene.zero_copy = false;
	next = ll_new(rank, scene);
	next.dispatch.acquires = true;
	scene.in_place = true;
	ll = ll_new(rank, scene);
	ll_run_dispatch(&ll);
	ll_answer(&ll);
	EXPECT_OK(rank, ll_dispatch(&next, &dispatch_ticket) ?: ll_combine(&ll, &combine_ticket) ?: epd_sync(rank->job));
	if (rank->rank == 0)
		clock_sleep(DAWDLE_NS);
	ll_receive(&ll, combine_ticket);
	ll_receive(&next, dispatch_ticket);
	ll_check_dispatch(&next);
	array_poison(rank, &ll.answers);
	ll_check_combine(&ll);
	buffer_close(rank);
}

CASE(a_dispatch_acquires_a_combine_that_was_sent_after_it)
{
	ranks_play((struct setup){4}, acquire_a_later_combine);
}

/* The dispatch has shown that all have finished the combine before it. */
static void acquire_in_turn(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .in_place_bytes = MIB});
	for (int turn = 0; turn < rank->world; turn++) {
		struct scene scene = batch(rank, (uint64_t)turn);
		struct ll ll;

		scene.zero_copy = false;
		scene.in_place = true;
		ll = ll_new(rank, scene);
		ll_run_dispatch(&ll);
		if (rank->rank == turn)
			ll_acquire(&ll);
		rank_meet(rank);
		ll_run_combine(&ll);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

CASE(an_acquire_after_a_dispatch_waits_for_nobody)
{
	ranks_play((struct setup){4}, acquire_in_turn);
}

static struct epd_graph *record_step(struct ll *ll)
{
	struct rank *rank = ll->rank;
	bool split = scene_choice(&ll->scene, rank->rank, CHOICE_SPLIT, 2);
	struct epd_graph *graph;

	rank_meet(rank);
	CHECK_OK(epd_graph_begin(rank->job));
	ll_make(ll, ll_dispatch, split);
	ll_make(ll, ll_combine, split);
	if (ll->scene.in_place)
		EXPECT_OK(rank, epd_moe_in_place_acquire(rank->moe, rank->stream));
	CHECK_OK(epd_graph_end(rank->job, &graph));
	rank_meet(rank);
	return graph;
}

/* The answers are there before the dispatch, since the reference knows each token's rows. */
static void replay_scene(struct rank *rank, struct scene scene)
{
	struct ll ll = ll_new(rank, scene);
	struct epd_graph *graph = record_step(&ll);

	for (int round = 0; round < 3; round++) {
		ll.scene.seed++;
		ll_load(&ll);
		ll_answer(&ll);
		ll.dispatches = 1 + round % 2;
		for (int i = 0; i < ll.dispatches; i++)
			EXPECT_OK(rank, epd_graph_launch(graph));
		ll_check_dispatch(&ll);
		ll_check_combine(&ll);
	}
	rank_meet(rank);
	epd_graph_free(graph);
	arenas_reset(rank);
}

static void replay_scenes(struct rank *rank)
{
	uint64_t first = case_setting("TEST_SEED", 0);

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2, .in_place_bytes = 2 * MIB});
	for (uint64_t seed = first; seed < first + case_setting("TEST_ROUNDS", 8); seed++) {
		struct scene scene = scene_plain(rank->world, seed);

		scene.routing = mix(seed, 0) % ROUTING_COUNT;
		scene.load = LOAD_RAGGED;
		scene.worst_case = true;
		replay_scene(rank, scene_with_ll_options(scene));
	}
	buffer_close(rank);
}

CASE(graphs_of_every_layout_replay_with_new_routings)
{
	ranks_play((struct setup){3, .arena = 2 * MIB}, replay_scenes);
}
