/* What one call leaves behind must never show in another. */
#include <string.h>

#include "proto/util/clock.h"
#include "tests/moe/calls.h"
#include "tests/rigs/data/random.h"

enum {
	REPLAYS = 4,
	LIVE_PLANS = 6,
	MOST_SKEW_NS = 200000,
};

static struct scene echo_scene(const struct rank *rank, uint64_t seed)
{
	struct scene scene = scene_plain(rank->world, seed);

	scene.echo = scene.worst_case = true;
	scene.load = LOAD_RAGGED;
	return scene;
}

/* Gives a graph of five calls, an odd number, of which the second is in two phases. */
static struct epd_graph *record(struct rank *rank, struct calls *calls)
{
	struct epd_graph *graph;
	uint64_t ticket;

	rank_meet(rank);
	CHECK_OK(epd_graph_begin(rank->job));
	EXPECT_OK(rank, ll_dispatch(&calls->ll, NULL) ?: ll_combine(&calls->ll, &ticket));
	ll_receive(&calls->ll, ticket);
	for (enum call call = HT_PLAN; call < CALL_COUNT; call++)
		EXPECT_OK(rank, calls_make(calls, call));
	CHECK_OK(epd_graph_end(rank->job, &graph));
	rank_meet(rank);
	return graph;
}

static void replay(struct rank *rank, struct calls *calls, struct epd_graph *graph, int times)
{
	calls->ht.scene.seed = ++calls->ll.scene.seed;
	ll_load(&calls->ll);
	ll_answer(&calls->ll);
	ht_load(&calls->ht);
	calls->ll.dispatches = times;
	while (times--)
		EXPECT_OK(rank, epd_graph_launch(graph));
	ll_check_dispatch(&calls->ll);
	ll_check_combine(&calls->ll);
	ht_check_counts(&calls->ht);
	for (enum call call = HT_PLAN; call < CALL_COUNT; call++)
		calls_check(calls, call);
}

static void replay_graphs(struct rank *rank)
{
	struct epd_graph *graph;
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	calls = calls_new(rank, echo_scene(rank, 1));
	graph = record(rank, &calls);
	for (int round = 0; round < REPLAYS; round++) {
		struct scene other = scene_plain(rank->world, 100 + round);
		struct calls eager;

		replay(rank, &calls, graph, 1 + round % 3);
		other.shape.hidden += 8 * round;
		eager = calls_new(rank, other);
		calls_go_on_from(&eager, round % 2 ? LL_DISPATCH : HT_PLAN, 0);
	}
	rank_meet(rank);
	epd_graph_free(graph);
	buffer_close(rank);
}

CASE(a_graph_replays_with_new_inputs_between_eager_calls)
{
	ranks_play((struct setup){3, .arena = 2 * MIB}, replay_graphs);
}

static struct epd_graph *record_receive(struct rank *rank, struct ll *ll, uint64_t ticket)
{
	struct epd_graph *graph;

	CHECK_OK(epd_graph_begin(rank->job));
	ll_receive(ll, ticket);
	CHECK_OK(epd_graph_end(rank->job, &graph));
	return graph;
}

static void replay_phases(struct rank *rank)
{
	struct epd_graph *send, *receive;
	uint64_t ticket;
	struct ll ll;

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 1});
	ll = ll_new(rank, scene_plain(rank->world, 2));
	rank_meet(rank);
	CHECK_OK(epd_graph_begin(rank->job));
	EXPECT_OK(rank, ll_dispatch(&ll, &ticket));
	CHECK_OK(epd_graph_end(rank->job, &send));
	receive = record_receive(rank, &ll, ticket);
	rank_meet(rank);
	for (int round = 0; round < REPLAYS; round++) {
		ll.scene.seed++;
		ll_load(&ll);
		EXPECT_OK(rank, epd_graph_launch(send) ?: epd_graph_launch(receive));
		ll_check_dispatch(&ll);
		if (round % 2)
			ll_run_combine(&ll);
	}
	if (rank->rank == 0) {
		EXPECT_OK(rank, epd_graph_launch(receive));
		rank_take_fault(rank, EPD_ERR_INVALID, "a receive with no send");
	}
	ll_round(rank, scene_plain(rank->world, 1), 0);
	buffer_close(rank);
}

CASE(a_send_and_its_receive_replay_from_two_graphs)
{
	ranks_play((struct setup){2, .goes_on = true}, replay_phases);
}

/* Each rank chooses which of two calls it receives first. */
static void receive_pair(struct ll *pair, const uint64_t *tickets, uint64_t seed)
{
	size_t first = mix(seed, (uint64_t)pair->rank->rank) % 2;

	ll_receive(&pair[first], tickets[first]);
	ll_receive(&pair[!first], tickets[!first]);
}

static void overlap_batches(struct rank *rank, uint64_t seed)
{
	struct scene wide = scene_plain(rank->world, seed + 100);
	struct ll pair[2] = {ll_new(rank, scene_plain(rank->world, seed))};
	uint64_t tickets[2];

	wide.shape.hidden *= 3;
	wide.format = EPD_MOE_FP8;
	wide.zero_copy = seed % 2;
	pair[1] = ll_new(rank, wide);
	for (int i = 0; i < 2; i++)
		EXPECT_OK(rank, ll_dispatch(&pair[i], &tickets[i]));
	receive_pair(pair, tickets, seed);
	for (int i = 0; i < 2; i++) {
		ll_check_dispatch(&pair[i]);
		ll_answer(&pair[i]);
	}
	for (int i = 2; i--;)
		EXPECT_OK(rank, ll_combine(&pair[i], &tickets[i]));
	receive_pair(pair, tickets, ~seed);
	for (int i = 0; i < 2; i++)
		ll_check_combine(&pair[i]);
	arenas_reset(rank);
}

/* One whole call, of either mode, lies between a send and its receive. */
static void straddle(struct rank *rank, enum call call)
{
	struct calls calls = calls_new(rank, scene_plain(rank->world, call));
	struct ll outer = ll_new(rank, scene_plain(rank->world, 50 + call));
	uint64_t ticket;

	calls_lead_up_to(&calls, call);
	EXPECT_OK(rank, ll_dispatch(&outer, &ticket));
	calls_run(&calls, call, 0);
	ll_receive(&outer, ticket);
	ll_check_dispatch(&outer);
	arenas_reset(rank);
}

static void overlap_calls(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 3});
	for (uint64_t seed = 0; seed < 4; seed++)
		overlap_batches(rank, seed);
	for (enum call call = 0; call < CALL_COUNT; call++)
		straddle(rank, call);
	buffer_close(rank);
}

CASE(two_calls_are_in_flight)
{
	ranks_play((struct setup){3}, overlap_calls);
}

/* In its turn, a rank's kernel must end while no other rank makes a call. */
static void take_turns(struct rank *rank, struct ll *ll, int (*send)(struct ll *, uint64_t *))
{
	uint64_t ticket = 0;

	for (int turn = 0; turn < 2 * rank->world; turn++) {
		if (turn == rank->rank)
			EXPECT_OK(rank, send(ll, &ticket));
		else if (turn == rank->world + rank->rank)
			ll_receive(ll, ticket);
		EXPECT_OK(rank, epd_sync(rank->job));
		rank_meet(rank);
	}
}

static void drive_in_order(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (uint64_t seed = 0; seed < 4; seed++) {
		struct scene scene = scene_plain(rank->world, seed);
		struct ll ll;

		scene.format = seed;
		scene.logfmt = seed == 1;
		scene.zero_copy = seed == 2;
		ll = ll_new(rank, scene);
		take_turns(rank, &ll, ll_dispatch);
		ll_check_dispatch(&ll);
		ll_answer(&ll);
		take_turns(rank, &ll, ll_combine);
		ll_check_combine(&ll);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

CASE(a_send_waits_for_nobody_and_a_receive_only_for_sends)
{
	ranks_play((struct setup){3}, drive_in_order);
}

/* As training does: all layers forwards, then backwards, each with a routing of its own. */
static void keep_plans(struct rank *rank)
{
	struct ht layers[LIVE_PLANS];

	buffer_open(rank, (struct epd_moe_options){0});
	for (int i = 0; i < LIVE_PLANS; i++) {
		struct scene scene = scene_plain(rank->world, i);

		scene.shape.token_cap += 5 * i;
		scene.load = LOAD_RAGGED;
		layers[i] = ht_new(rank, scene, 0);
		ht_run_plan(&layers[i]);
		ht_run_dispatch(&layers[i]);
	}
	for (int i = LIVE_PLANS; i--;) {
		ht_run_combine(&layers[i]);
		ht_load_replay(&layers[i]);
		layers[i].dispatch.blocks = layers[i].combine.blocks = 1 + i % 3;
		ht_run_dispatch(&layers[i]);
		ht_run_combine(&layers[i]);
	}
	buffer_close(rank);
}

CASE(plans_outlive_later_calls)
{
	ranks_play((struct setup){4, .arena = 2 * MIB}, keep_plans);
}

static void soak(struct rank *rank)
{
	uint64_t first = case_setting("TEST_SEED", 0), rounds = case_setting("TEST_ROUNDS", 10);

	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (uint64_t seed = first; seed < first + rounds; seed++) {
		struct scene scene =
			seed % 2 ? echo_scene(rank, seed) : scene_plain(rank->world, seed);

		scene.routing = mix(seed, 0) % ROUTING_COUNT;
		clock_sleep(mix(seed, (uint64_t)rank->rank) % MOST_SKEW_NS);
		ll_round(rank, scene, 0);
		ht_round(rank, scene, 0);
	}
	buffer_close(rank);
}

CASE(skewed_ranks_are_exact_in_every_round)
{
	ranks_play((struct setup){4}, soak);
}

/* The rows of the first expert that no token came for still hold x, where the check expects poison.
 */
static void poison_unused_rows(struct ll *ll)
{
	size_t used = *(int32_t *)array_fetch(ll->rank, &ll->counts) * ll_row_bytes(&ll->scene);
	char *rows = array_fetch(ll->rank, &ll->out);

	if (used < ll->x.bytes)
		memset(rows + used, POISON, ll->x.bytes - used);
	array_store(ll->rank, &ll->out);
}

/* The dispatch's x lies at the start of its `out`, and the combine's `out` at the start of its x.
 */
static void overwrite_inputs(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	for (int round = 0; round < 4; round++) {
		struct ll ll = ll_new(rank, scene_laid_out(scene_plain(rank->world, 1 + round),
							   EPD_MOE_PADDED, EPD_MOE_NO_SUMS));

		ll.dispatch.x = ll.out.device;
		ll.combine.out = ll.answers.device;
		memcpy(array_fetch(rank, &ll.out), ll.x.host, ll.x.bytes);
		array_store(rank, &ll.out);
		ll_make(&ll, ll_dispatch, round % 2);
		EXPECT_OK(rank, epd_sync(rank->job));
		poison_unused_rows(&ll);
		ll_check_dispatch(&ll);
		ll_answer(&ll);
		ll_make(&ll, ll_combine, round / 2);
		EXPECT_OK(rank, epd_sync(rank->job));
		memcpy(ll.sums.host, array_fetch(rank, &ll.answers), ll.sums.bytes);
		array_store(rank, &ll.sums);
		ll_check_combine(&ll);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

CASE(outputs_may_overwrite_inputs)
{
	ranks_play((struct setup){3}, overwrite_inputs);
}
