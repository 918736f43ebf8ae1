/* How often a token crosses the network, by the queues' byte counters. */
#include "tests/moe/calls.h"

enum {
	HIDDEN = 2048,
	ROW_BYTES = HIDDEN * 2,
	EXTRA_BYTES_A_ROW = 192, /* its entries in tables, its weights and its scales */
	EXTRA_BYTES_A_PAIR = 1024,
};

static struct scene busy_scene(const struct rank *rank)
{
	struct scene scene = scene_plain(rank->world, 1);

	scene.shape = (struct epd_moe_shape){HIDDEN, 4 * (uint32_t)rank->world, 8, 16};
	scene.below_one = true;
	return scene;
}

/* All that the job's ranks have put into queues so far. */
static uint64_t job_bytes(struct rank *rank)
{
	uint64_t own = 0, each[MAX_WORLD], all = 0;

	for (int peer = 0; peer < rank->world; peer++) {
		struct epd_counters counters;

		CHECK_OK(epd_peer_counters(rank->job, peer, &counters));
		EXPECT(rank, peer != rank->rank || counters.bytes < EXTRA_BYTES_A_PAIR,
		       "its own rows went through a queue");
		own += counters.bytes;
	}
	CHECK_OK(epd_allgather(rank->job, &own, each, sizeof(own)));
	for (int peer = 0; peer < rank->world; peer++)
		all += each[peer];
	return all;
}

/* How many places on other nodes the job's tokens go to. */
struct crossings {
	uint64_t experts;
	uint64_t ranks;
	uint64_t nodes;
};

static void count_token(const struct rank *rank, const struct scene *scene, int source,
			uint32_t token, struct crossings *crossings)
{
	struct route route = scene_route(scene, source, token);
	uint64_t ranks = 0, nodes = 0;

	for (uint32_t slot = 0; slot < scene->shape.topk; slot++) {
		int owner = scene_owner(scene, route.experts[slot]);

		if (rank_node_of(rank, owner) == rank_node_of(rank, source))
			continue;
		crossings->experts++;
		ranks |= BIT(owner);
		nodes |= BIT(rank_node_of(rank, owner));
	}
	crossings->ranks += (uint64_t)__builtin_popcountll(ranks);
	crossings->nodes += (uint64_t)__builtin_popcountll(nodes);
}

static struct crossings count_crossings(const struct rank *rank, const struct scene *scene)
{
	struct crossings crossings = {0};

	for (int source = 0; source < rank->world; source++)
		for (uint32_t token = 0; token < scene_tokens(scene, source); token++)
			count_token(rank, scene, source, token, &crossings);
	return crossings;
}

/* The call must move `rows` rows, which the counters can tell from `naive_rows` of BF16. */
static void check_traffic(struct calls *calls, enum call call, uint64_t rows, uint64_t row_bytes,
			  uint64_t naive_rows)
{
	struct rank *rank = calls->ll.rank;
	uint64_t pairs = (uint64_t)rank->world * (uint64_t)rank->world, before = job_bytes(rank);
	uint64_t most = rows * (row_bytes + EXTRA_BYTES_A_ROW) + pairs * EXTRA_BYTES_A_PAIR, moved;

	CHECK(most < naive_rows * ROW_BYTES);
	calls_run(calls, call, 0);
	moved = job_bytes(rank) - before;
	EXPECT(rank, moved >= rows * row_bytes && moved <= most,
	       "call %d moved %ju bytes, not %ju to %ju", call, (uintmax_t)moved,
	       (uintmax_t)(rows * row_bytes), (uintmax_t)most);
}

static void count_low_latency(struct rank *rank)
{
	struct scene scene = busy_scene(rank);
	struct crossings due = count_crossings(rank, &scene);
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.bytes = 8 * MIB, .ll_blocks = 2});
	calls = calls_new(rank, scene);
	check_traffic(&calls, LL_DISPATCH, due.nodes, ROW_BYTES, due.experts);
	arenas_reset(rank);

	scene.format = EPD_MOE_FP8;
	scene.logfmt = true;
	calls = calls_new(rank, scene);
	check_traffic(&calls, LL_DISPATCH, due.nodes, ROW_BYTES / 2, due.nodes);
	check_traffic(&calls, LL_COMBINE, due.experts, ROW_BYTES * 10 / 16, due.experts);
	buffer_close(rank);
}

CASE(low_latency_crosses_in_its_format)
{
	ranks_play((struct setup){3, .arena = 6 * MIB}, count_low_latency);
}

static void count_high_throughput(struct rank *rank)
{
	struct scene scene = busy_scene(rank);
	struct crossings due = count_crossings(rank, &scene);

	buffer_open(rank, (struct epd_moe_options){.bytes = 8 * MIB});
	for (scene.placing = PLACING_PRIVATE; scene.placing <= PLACING_HEAP; scene.placing++) {
		struct calls calls = calls_new(rank, scene);

		calls_run(&calls, HT_PLAN, 0);
		check_traffic(&calls, HT_DISPATCH, due.nodes, ROW_BYTES, due.ranks);
		check_traffic(&calls, HT_COMBINE, due.nodes, ROW_BYTES, due.ranks);
		arenas_reset(rank);
	}
	buffer_close(rank);
}

/* It needs nodes of several ranks. */
CASE(high_throughput_crosses_once_a_node)
{
	ranks_play((struct setup){4, .arena = 6 * MIB}, count_high_throughput);
}
