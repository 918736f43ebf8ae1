#include "libclient/moe/nodes.h"

#include <stdlib.h>
#include <string.h>

#include "libclient/nodes.h"
#include "proto/util/failure.h"

int moe_grouping_find(struct moe_grouping *grouping, struct epd_job *job)
{
	size_t world = (size_t)job->world;
	uint32_t *words = calloc(MOE_GROUPING_WORDS(world), sizeof(*words));
	struct moe_peer *peers = aligned_alloc(_Alignof(struct moe_peer), world * sizeof(*peers));
	struct nodes nodes = {0};
	int status = nodes_find(&nodes, job, STEP_MOE, peers ? words : NULL);

	*grouping = (struct moe_grouping){words, peers, nodes.count, nodes.are_whole,
					  nodes.device_sharers};
	if (status || !words || !peers)
		return status;
	memset(peers, 0, world * sizeof(*peers));
	for (uint32_t rank = 0; rank <= world; rank++)
		words[NODES_WORDS(world) + rank] = rank;
	return 0;
}

void moe_grouping_place(const struct moe_grouping *grouping, struct epd_moe *moe,
			const uint32_t *uploaded)
{
	size_t world = (size_t)moe->workspace.job->world, counting_at = 3 * world + 1;
	/* With shrink no rank forwards, since its death would lose rows of the living. */
	bool alone = moe->buffer.shrink;
	size_t order_at = alone ? counting_at : world, firsts_at = alone ? counting_at : 2 * world;
	const uint32_t *node_of = grouping->words + (alone ? counting_at : 0);
	const uint32_t *order = grouping->words + order_at, *firsts = grouping->words + firsts_at;
	struct moe_nodes *nodes = &moe->nodes;
	struct moe_ranks_shape *shape = &moe->space.ranks;

	moe->node_of = uploaded;
	moe->n_nodes = grouping->nodes;

	for (uint32_t rank = 0; rank < world; rank++)
		grouping->peers[rank].node = node_of[rank];
	moe->buffer.has_queues = nodes_has_queues(moe->workspace.job);
	*nodes = (struct moe_nodes){.order = uploaded + order_at,
				    .firsts = uploaded + firsts_at,
				    .count = alone ? (uint32_t)world : grouping->nodes,
				    .own = node_of[moe->workspace.job->rank]};
	nodes->first = firsts[nodes->own];
	nodes->size = firsts[nodes->own + 1] - nodes->first;
	nodes->max_sources = (uint32_t)ceil_div(world, nodes->size);
	while (order[nodes->first + nodes->member] != (uint32_t)moe->workspace.job->rank)
		nodes->member++;
	*shape = (struct moe_ranks_shape){(uint32_t)world, nodes->count, nodes->size, nodes->size};
	for (uint32_t node = 0; node < nodes->count; node++) {
		uint32_t size = firsts[node + 1] - firsts[node];

		shape->widest = size > shape->widest ? size : shape->widest;
		shape->narrowest = size < shape->narrowest ? size : shape->narrowest;
	}
}
