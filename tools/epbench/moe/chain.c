/* Records a graph for each kind of link, times them, and reports the differences. */
#include "tools/epbench/moe/chain.h"

#include "proto/util/clock.h"

enum {
	GPU_LINKS = 40,
	CPU_LINKS = 4,
	LEAD_LINKS = 4, /* untimed, in which the ranks fall into step */
	ROUNDS = 21,
};

struct graphs {
	struct ll_calls *calls;
	uint32_t links;
	const struct epd_kernel *nothing;
	int64_t *wait_ns; /* [R], on the device */
	struct epd_graph *of[N_LINKS];
};

/* Sums over pairs of a rank and a source on another node. */
struct waits {
	double ns[2]; /* where the rank is the source's forwarder, and where it is a member */
	double pairs[2];
};

static int enqueue_link(struct graphs *graphs, enum link link)
{
	struct ll_calls *calls = graphs->calls;
	void *stream = epd_stream(calls->rank->bench->job);

	if (link == LINK_EMPTY)
		return stopwatch_launch_plain(&calls->rank->watch, stream, graphs->nothing, NULL,
					      NULL, 0);
	TRY(link == LINK_DIRECT_DISPATCH
		    ? ll_send_dispatch(calls, stream) ?: ll_receive(calls, stream)
		    : ll_dispatch(calls, stream));
	return link == LINK_DIRECT_COMBINE
		       ? ll_send_combine(calls, stream) ?: ll_receive(calls, stream)
		       : ll_combine(calls, stream);
}

static int record(struct graphs *graphs, enum link link)
{
	struct rank *rank = graphs->calls->rank;

	EPD_TRY(epd_graph_begin(rank->bench->job));
	for (uint32_t i = 0; i < LEAD_LINKS; i++)
		TRY(enqueue_link(graphs, link));
	TRY(stopwatch_restart(&rank->watch));
	graphs->calls->dispatch.wait_ns = link == LINK_WITH_WAITS ? graphs->wait_ns : NULL;
	for (uint32_t i = 0; i < graphs->links; i++)
		TRY(enqueue_link(graphs, link));
	graphs->calls->dispatch.wait_ns = NULL;
	return bench_adopt(epd_graph_end(rank->bench->job, &graphs->of[link]));
}

/* The links take turns, so that a drift in the clocks or the load affects all alike. */
struct replay {
	const struct graphs *graphs;
	uint64_t turn;
};

static int replay_next(void *context, void *stream)
{
	struct replay *replay = context;

	return bench_adopt(epd_graph_launch(replay->graphs->of[replay->turn++ % N_LINKS]));
}

static int time_links(const struct graphs *graphs, struct chain *chain)
{
	struct stopwatch watch = graphs->calls->rank->watch;
	struct replay replay = {graphs};
	struct step steps[N_LINKS];

	for (int link = 0; link < N_LINKS; link++)
		steps[link] = (struct step){{replay_next}};
	watch.rank = &replay;
	watch.rounds = ROUNDS;
	TRY(stopwatch_time(&watch, steps, N_LINKS, chain->timings));
	for (int link = 0; link < N_LINKS; link++) {
		chain->timings[link].p50_us /= graphs->links;
		chain->timings[link].p99_us /= graphs->links;
	}
	return 0;
}

/* Only on equal nodes is a source's forwarder the rank on its rail. */
static int compare_waits(const struct graphs *graphs, struct chain *chain)
{
	struct rank *rank = graphs->calls->rank;
	struct bench *bench = rank->bench;
	/* The round that warms up has added its waits too. */
	double dispatches = (double)(chain->timings[LINK_WITH_WAITS].rounds + 1) * graphs->links;
	struct waits own = {0}, all[EPD_MOE_MAX_RANKS], sum = {0};

	if (epd_moe_nodes(rank->moe) * rank->largest_node != rank->routing.ranks)
		return 0;
	TRY(bench_fetch(bench, graphs->wait_ns, rank->routing.ranks * sizeof(int64_t)));
	for (uint32_t source = 0; source < rank->routing.ranks; source++) {
		if (rank->nodes[source] == rank->nodes[bench->rank])
			continue;
		bool is_member = rank->rails[source] != rank->rails[bench->rank];

		own.ns[is_member] += (double)bench->staging[source] / dispatches;
		own.pairs[is_member]++;
	}
	EPD_TRY(epd_allgather(bench->job, &own, all, sizeof(own)));
	for (uint32_t peer = 0; peer < rank->routing.ranks; peer++) {
		for (int is_member = 0; is_member < 2; is_member++) {
			sum.ns[is_member] += all[peer].ns[is_member];
			sum.pairs[is_member] += all[peer].pairs[is_member];
		}
	}
	chain->has_members = sum.pairs[true] > 0;
	if (chain->has_members)
		chain->later_us =
			(sum.ns[true] / sum.pairs[true] - sum.ns[false] / sum.pairs[false]) /
			NS_PER_US;
	return 0;
}

/* The job frees the graphs when it is left. */
int chain_measure(struct ll_calls *calls, struct chain *chain)
{
	struct rank *rank = calls->rank;
	struct graphs graphs = {calls, rank->on_gpu ? GPU_LINKS : CPU_LINKS};

	EPD_TRY(epd_kernel_find(rank->bench->library, "nothing", &graphs.nothing));
	TRY(rank_alloc(rank, rank->routing.ranks * sizeof(int64_t), &graphs.wait_ns));
	for (int link = 0; link < N_LINKS; link++)
		TRY(record(&graphs, link));
	TRY(time_links(&graphs, chain));
	return compare_waits(&graphs, chain);
}

void chain_report(const struct rank *rank, const struct chain *chain)
{
	static const struct result named[] = {{"pair"},
					      {"pair, direct dispatch"},
					      {"pair, direct combine"},
					      {"chained empty kernel"}};
	const struct timing *timings = chain->timings;
	double with_launch_us = timings[LINK_WHOLE].p50_us + timings[LINK_EMPTY].p50_us;

	for (int link = 0; link < LINK_WITH_WAITS; link++)
		rank_report_time(rank, named[link], &timings[link]);
	for (int call = 0; call < N_CALLS; call++)
		trip_report_figure(
			rank, call,
			(struct result){"hop", "us",
					with_launch_us -
						timings[LINK_DIRECT_DISPATCH + call].p50_us});
	if (chain->has_members)
		trip_report_figure(rank, DISPATCH,
				   (struct result){"hop, by waits", "us", chain->later_us});
}
