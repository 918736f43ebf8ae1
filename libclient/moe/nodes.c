#include "libclient/moe/nodes.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/failure.h"

enum {
	PAYLOAD_LEADER,
	PAYLOAD_DEVICE,
	PAYLOAD_MAPPED, /* how many heaps the rank has mapped, its own included */
};

static bool on_store(const struct epd_job *job, uint32_t rank)
{
	return rank == (uint32_t)job->rank ||
	       job->transport.paths.peers[rank].path == EPD_PATH_STORE;
}

static int propose_leader(struct epd_job *job, uint32_t leader, int status)
{
	uint64_t mapped = 0;

	for (uint32_t rank = 0; rank < (uint32_t)job->world; rank++)
		mapped += on_store(job, rank);
	return bootstrap_agree(
		&job->bootstrap,
		&(struct step_args){STEP_MOE, status,
				    .payload = {leader, job_device_mark(job), mapped}});
}

/*
 * Each rank names the lowest rank that it has mapped as its leader, and a node is the ranks with
 * one leader. In a second step, a rank that has not mapped all of its node becomes a node of its
 * own.
 */
static int agree_on_leaders(struct epd_job *job, int status)
{
	uint32_t world = (uint32_t)job->world, leader = 0;
	bool reaches_all = true;

	while (!on_store(job, leader))
		leader++;
	TRY(propose_leader(job, leader, status));
	for (uint32_t rank = 0; rank < world; rank++)
		reaches_all &=
			bootstrap_payload(&job->bootstrap, (int)rank)[PAYLOAD_LEADER] != leader ||
			on_store(job, rank);
	return propose_leader(job, reaches_all ? leader : world + (uint32_t)job->rank, 0);
}

int moe_grouping_find(struct moe_grouping *grouping, struct epd_job *job)
{
	uint32_t world = (uint32_t)job->world, placed = 0;
	uint32_t *node_of = calloc(MOE_GROUPING_WORDS((size_t)world), sizeof(*node_of));
	uint32_t *order, *firsts, *counting;
	struct moe_peer *peers = aligned_alloc(_Alignof(struct moe_peer), world * sizeof(*peers));
	int status = agree_on_leaders(job, node_of && peers ? 0 : fail_no_memory());

	*grouping = (struct moe_grouping){.words = node_of, .peers = peers};
	if (status || !node_of || !peers)
		return status;
	memset(peers, 0, world * sizeof(*peers));
	order = node_of + world;
	firsts = order + world;
	counting = firsts + world + 1;
	for (uint32_t rank = 0; rank < world; rank++) {
		const uint64_t *payload = bootstrap_payload(&job->bootstrap, (int)rank);
		uint32_t lowest = 0;

		while (bootstrap_payload(&job->bootstrap, (int)lowest)[PAYLOAD_LEADER] !=
		       payload[PAYLOAD_LEADER])
			lowest++;
		node_of[rank] = lowest == rank ? grouping->nodes++ : node_of[lowest];
		counting[rank + 1] = rank + 1;
		grouping->device_sharers += payload[PAYLOAD_DEVICE] == job_device_mark(job);
	}
	for (uint32_t node = 0; node < grouping->nodes; node++) {
		for (uint32_t rank = 0; rank < world; rank++)
			if (node_of[rank] == node)
				order[placed++] = rank;
		firsts[node + 1] = placed;
	}
	grouping->has_whole_nodes = true;
	for (uint32_t rank = 0; rank < world; rank++)
		grouping->has_whole_nodes &=
			bootstrap_payload(&job->bootstrap, (int)rank)[PAYLOAD_MAPPED] ==
			firsts[node_of[rank] + 1] - firsts[node_of[rank]];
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

	for (uint32_t rank = 0; rank < world; rank++) {
		grouping->peers[rank].node = node_of[rank];
		moe->buffer.has_queues |= !on_store(moe->workspace.job, rank);
	}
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
