#include "libclient/moe/rails.h"

#include "libclient/transport/contexts.h"

enum {
	/* One QP does not fill a NIC. With more nodes, a rank has enough of them anyway. */
	MOST_NODES_FOR_TWO_QPS = 4
};

/* The index of the rank at `place` of the order among the ranks outside `node`. */
static uint32_t outside_index(const uint32_t *firsts, uint32_t world, uint32_t node, uint32_t place)
{
	return (place + world - firsts[node + 1]) % world;
}

/* The member of `node` that forwards for the rank at `place`. */
static uint32_t forwarder_on(const uint32_t *order, const uint32_t *firsts, uint32_t world,
			     uint32_t node, uint32_t place)
{
	return order[firsts[node] +
		     outside_index(firsts, world, node, place) % (firsts[node + 1] - firsts[node])];
}

static bool has_equal_nodes(const uint32_t *firsts, uint32_t nodes)
{
	for (uint32_t node = 1; node <= nodes; node++)
		if (firsts[node] != node * firsts[1])
			return false;
	return true;
}

void moe_rails_find(struct moe_rails *rails, const struct moe_grouping *grouping,
		    const struct epd_job *job, const struct epd_moe_options *options)
{
	struct moe_peer *peers = grouping->peers;
	uint32_t world = (uint32_t)job->world, rank = (uint32_t)job->rank, own_place = 0, count = 0;
	const uint32_t *node_of = grouping->words, *order = node_of + world,
		       *firsts = order + world;
	uint32_t own = node_of[rank], size = firsts[own + 1] - firsts[own];

	rails->by_node = !options->shrink && grouping->has_whole_nodes && grouping->nodes > 1 &&
			 grouping->nodes < world && grouping->nodes <= MOE_MOST_LL_NODES;
	rails->are_only_peers =
		options->by_node && rails->by_node && has_equal_nodes(firsts, grouping->nodes);
	while (order[own_place] != rank)
		own_place++;
	for (uint32_t place = 0; place < world; place++) {
		uint32_t node = node_of[order[place]];
		struct moe_peer *peer = &peers[order[place]];

		peer->sum_node = (uint16_t)node;
		if (node == own)
			continue;
		peer->forwarder = (uint16_t)forwarder_on(order, firsts, world, node, own_place);
		peer->holder = (uint16_t)forwarder_on(order, firsts, world, own, place);
		peer->outside = (uint16_t)outside_index(firsts, world, own, place);
		peer->source_index = (uint16_t)(peer->holder == rank ? peer->outside / size : 0);
		peer->is_indirect = rails->are_only_peers && peer->holder != rank;
		if (grouping->has_whole_nodes &&
		    (peer->forwarder == order[place] || peer->holder == rank) &&
		    count++ < MOE_MOST_RAILS)
			rails->peers[count - 1] = order[place];
	}
	rails->count = count <= MOE_MOST_RAILS ? count : 0;
	for (uint32_t i = 0; i < rails->count; i++)
		peers[rails->peers[i]].is_rail = true;
}

uint32_t moe_rails_list(const struct moe_grouping *grouping, const struct epd_job *job, int *peers)
{
	const uint32_t *node_of = grouping->words;
	uint32_t count = 0;

	for (int rank = 0; rank < job->world; rank++)
		if (node_of[rank] != node_of[job->rank] && !grouping->peers[rank].is_indirect)
			peers[count++] = rank;
	return count;
}

int moe_rails_connect(struct moe_rails *rails, const struct moe_grouping *grouping,
		      struct epd_job *job, uint32_t depth)
{
	const uint32_t *firsts = grouping->words + 2 * (size_t)job->world;
	struct epd_contexts_options options = epd_contexts_defaults();
	int peers[MOE_MOST_RAILS];

	if (!grouping->has_whole_nodes || grouping->nodes == 1 ||
	    grouping->nodes > MOST_NODES_FOR_TWO_QPS)
		return 0;
	/* Two ranks must list each other, so no rank may have more rails than fit. */
	for (uint32_t node = 0; node < grouping->nodes; node++)
		if (ceil_div((uint64_t)job->world, firsts[node + 1] - firsts[node]) +
			    grouping->nodes >
		    MOE_MOST_RAILS)
			return 0;
	for (uint32_t i = 0; i < rails->count; i++)
		peers[i] = (int)rails->peers[i];
	options.depth = depth;
	options.peers = peers;
	options.n_peers = rails->count;
	options.no_atomics = true;
	return contexts_create(&job->transport, &options, &rails->second_set);
}
