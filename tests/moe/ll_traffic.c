/*
 * What low latency posts to each peer, by the queues' counters. Each call is made with two hidden
 * sizes, so that the difference in bytes counts its rows exactly. Nodes must be equal.
 */
#include <stdio.h>

#include "tests/moe/buffer.h"
#include "tests/moe/ll.h"

enum {
	NARROW = 32,
	WIDE = 64,
	SHRINK_BYTES = 8 * MIB,
	CONTROL_WQES = 2,    /* for each QP and call */
	SECOND_QP_ROWS = 16, /* or more */
	SECOND_QP_NODES = 4, /* or fewer */
};

/* TEST_ROUTE */
enum route_kind {
	WHOLE_CALLS,
	TICKETS,
	SHRINK,
};

struct traffic {
	struct epd_counters to[2][MAX_WORLD]; /* in the dispatch, and in the combine */
};

static enum route_kind route_kind(void)
{
	return case_setting("TEST_ROUTE", WHOLE_CALLS);
}

static void measure(struct ll *ll, int (*send)(struct ll *, uint64_t *), struct epd_counters *to)
{
	struct rank *rank = ll->rank;
	struct epd_counters after;

	for (int peer = 0; peer < rank->world; peer++)
		CHECK_OK(epd_peer_counters(rank->job, peer, &to[peer]));
	rank_meet(rank);
	ll_make(ll, send, route_kind() == TICKETS);
	EXPECT_OK(rank, epd_sync(rank->job));
	for (int peer = 0; peer < rank->world; peer++) {
		CHECK_OK(epd_peer_counters(rank->job, peer, &after));
		to[peer] = (struct epd_counters){
			after.bytes - to[peer].bytes, after.wqes - to[peer].wqes,
			after.doorbells - to[peer].doorbells, after.queues};
	}
}

static struct traffic traffic_of(struct rank *rank, struct scene scene, uint32_t hidden)
{
	struct traffic traffic;
	struct ll ll;

	scene.shape.hidden = hidden;
	ll = ll_new(rank, scene);
	measure(&ll, ll_dispatch, traffic.to[0]);
	ll_check_dispatch(&ll);
	ll_answer(&ll);
	measure(&ll, ll_combine, traffic.to[1]);
	ll_check_combine(&ll);
	arenas_reset(rank);
	return traffic;
}

/* The tokens of `source` that have an expert on these ranks, or else all their choices there. */
static uint64_t count_rows(const struct scene *scene, int source, uint64_t ranks, bool by_choice)
{
	uint64_t rows = 0;

	for (uint32_t token = 0; token < scene_tokens(scene, source); token++) {
		struct route route = scene_route(scene, source, token);
		uint32_t choices = 0;

		for (uint32_t slot = 0; slot < scene->shape.topk; slot++)
			choices += ranks >> scene_owner(scene, route.experts[slot]) & 1;
		rows += by_choice ? choices : !!choices;
	}
	return rows;
}

static bool goes_by_node(const struct scene *scene, bool in_combine)
{
	return route_kind() == WHOLE_CALLS && (!in_combine || scene->sums == EPD_MOE_SUMS_BY_NODE);
}

static uint64_t rows_due(const struct rank *rank, const struct scene *scene, bool in_combine,
			 int peer)
{
	int source = in_combine ? peer : rank->rank, owner = in_combine ? rank->rank : peer;
	uint64_t node = 0;

	if (rank_node_of(rank, source) == rank_node_of(rank, owner))
		return 0;
	if (!goes_by_node(scene, in_combine))
		return count_rows(scene, source, BIT(owner),
				  in_combine && scene->layout != EPD_MOE_PLAIN &&
					  scene->sums == EPD_MOE_NO_SUMS);
	if (rank_rail_of(rank, source) != rank_rail_of(rank, owner))
		return 0;
	for (int member = 0; member < rank->world; member++)
		node |= rank_node_of(rank, member) == rank_node_of(rank, owner) ? BIT(member) : 0;
	return count_rows(scene, source, node, false);
}

static void check_posts(struct rank *rank, const struct epd_counters *posted, uint64_t rows,
			bool has_second_qp)
{
	uint64_t qps = has_second_qp && rows >= SECOND_QP_ROWS ? 2 : 1;

	EXPECT(rank, posted->wqes <= rows + qps * CONTROL_WQES, "%ju WQEs for %ju rows on %ju QPs",
	       (uintmax_t)posted->wqes, (uintmax_t)rows, (uintmax_t)qps);
	EXPECT(rank, posted->doorbells == qps && posted->queues >= qps,
	       "%ju rows took %ju doorbells, where %ju QPs are due and %ju have been used",
	       (uintmax_t)rows, (uintmax_t)posted->doorbells, (uintmax_t)qps,
	       (uintmax_t)posted->queues);
}

/* Gives the rows that the rank has sent. */
static uint64_t check_call(struct rank *rank, const struct scene *scene,
			   const struct traffic *traffic, bool in_combine)
{
	uint64_t step = (WIDE - NARROW) * (in_combine ? sizeof(uint16_t) : 1), all = 0;

	for (int peer = 0; peer < rank->world; peer++) {
		const struct epd_counters *narrow = &traffic[0].to[in_combine][peer];
		const struct epd_counters *wide = &traffic[1].to[in_combine][peer];
		uint64_t rows = rows_due(rank, scene, in_combine, peer);
		bool has_second_qp = rank_rail_of(rank, peer) == rank_rail_of(rank, rank->rank) &&
				     rank_nodes(rank) <= SECOND_QP_NODES;

		snprintf(rank->doing, sizeof(rank->doing),
			 "the %s of %u tokens, layout %d, sums %d, to rank %d",
			 in_combine ? "combine" : "dispatch", scene->shape.token_cap, scene->layout,
			 scene->sums, peer);
		EXPECT(rank, wide->bytes - narrow->bytes == rows * step, "%.2f rows, not %ju",
		       (double)(wide->bytes - narrow->bytes) / (double)step, (uintmax_t)rows);
		if (rank_node_of(rank, peer) == rank_node_of(rank, rank->rank)) {
			CHECK_EQUAL(wide->wqes, 0);
			continue;
		}
		check_posts(rank, narrow, rows, has_second_qp);
		check_posts(rank, wide, rows, has_second_qp);
		all += rows;
	}
	return all;
}

/* TEST_MOST_ROWS bounds the mean over the ranks. */
static void check_mean(struct rank *rank, uint64_t rows)
{
	uint64_t each[MAX_WORLD], all = 0;

	CHECK_OK(epd_allgather(rank->job, &rows, each, sizeof(rows)));
	for (int peer = 0; peer < rank->world; peer++)
		all += each[peer];
	EXPECT(rank, all && all <= case_setting("TEST_MOST_ROWS", UINT32_MAX) * rank->world,
	       "the ranks sent %ju rows", (uintmax_t)all);
}

static void count_form(struct rank *rank, enum epd_moe_rows layout, enum epd_moe_sums sums)
{
	static const uint32_t caps[] = {1, 128};
	struct scene scene = scene_laid_out(scene_plain(rank->world, 1), layout, sums);
	struct epd_moe_options options;

	scene.shape = (struct epd_moe_shape){WIDE, 256, 8, caps[1]};
	scene.format = EPD_MOE_FP8;
	scene.worst_case = false;
	options = buffer_options_for(rank, &scene, route_kind() == SHRINK);
	/* With shrink the least outbox is one source's segment, and further rows go one by one. */
	if (options.shrink)
		options.bytes = SHRINK_BYTES;
	options.ll_blocks = (uint32_t)case_setting("TEST_BLOCKS", 3);
	buffer_open(rank, options);
	for (int i = 0; i < 2; i++) {
		struct traffic traffic[2];

		scene.shape.token_cap = caps[i];
		traffic[0] = traffic_of(rank, scene, NARROW);
		traffic[1] = traffic_of(rank, scene, WIDE);
		check_mean(rank, check_call(rank, &scene, traffic, false));
		check_mean(rank, check_call(rank, &scene, traffic, true));
	}
	buffer_close(rank);
}

static void count_sums_by_node(struct rank *rank)
{
	count_form(rank, EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_NODE);
}

CASE(a_token_crosses_once_a_node_along_its_rail)
{
	ranks_play((struct setup){.arena = 4 * MIB, .buffer = 16 * MIB}, count_sums_by_node);
}

static void count_each_form(struct rank *rank)
{
	for (const struct ll_form *form = ll_forms; form < ll_forms + LL_FORMS; form++)
		count_form(rank, form->layout, form->sums);
}

CASE(each_form_and_route_posts_its_rows_behind_one_doorbell)
{
	ranks_play((struct setup){.arena = 8 * MIB}, count_each_form);
}
