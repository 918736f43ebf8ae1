#include "libclient/nodes.h"

#include "libclient/base/groups.h"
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

bool nodes_has_queues(const struct epd_job *job)
{
	bool found = false;

	for (uint32_t rank = 0; rank < (uint32_t)job->world; rank++)
		found |= !on_store(job, rank);
	return found;
}

static uint64_t payload_of(const struct epd_job *job, uint32_t rank, int word)
{
	return bootstrap_payload(&job->bootstrap, (int)rank)[word];
}

/*
 * Each rank names the lowest rank that it has mapped as its leader, and a node is the ranks with
 * one leader. In a second step, a rank that has not mapped all of its node becomes a node of its
 * own, and names R.
 */
static int agree_on_leaders(struct epd_job *job, struct step_args step)
{
	uint32_t world = (uint32_t)job->world, leader = 0;

	while (!on_store(job, leader))
		leader++;
	step.payload[PAYLOAD_LEADER] = leader;
	step.payload[PAYLOAD_DEVICE] = job_device_mark(job);
	for (uint32_t rank = 0; rank < world; rank++)
		step.payload[PAYLOAD_MAPPED] += on_store(job, rank);
	TRY(bootstrap_agree(&job->bootstrap, &step));
	for (uint32_t rank = 0; rank < world; rank++)
		if (payload_of(job, rank, PAYLOAD_LEADER) == leader && !on_store(job, rank))
			step.payload[PAYLOAD_LEADER] = world;
	return bootstrap_agree(&job->bootstrap, &step);
}

/* The ranks that name R each get a value of their own. */
static uint64_t leader_of(const void *context, uint32_t rank)
{
	const struct epd_job *job = context;
	uint64_t leader = payload_of(job, rank, PAYLOAD_LEADER), world = (uint64_t)job->world;

	return leader < world ? leader : world + rank;
}

/* A counting sort, in which firsts[n + 1] is the size of node n, then its start, then its end. */
static void sort_ranks(struct nodes *nodes, uint32_t world)
{
	for (uint32_t rank = 0; rank < world; rank++)
		nodes->firsts[nodes->node_of[rank] + 1]++;
	for (uint32_t node = 0, first = 0; node < nodes->count; node++) {
		uint32_t size = nodes->firsts[node + 1];

		nodes->firsts[node + 1] = first;
		first += size;
	}
	for (uint32_t rank = 0; rank < world; rank++)
		nodes->order[nodes->firsts[nodes->node_of[rank] + 1]++] = rank;
}

int nodes_find(struct nodes *nodes, struct epd_job *job, enum step_id step, uint32_t *words)
{
	uint32_t world = (uint32_t)job->world;
	int status = agree_on_leaders(job, (struct step_args){step, words ? 0 : fail_no_memory()});

	if (status || !words)
		return status;
	*nodes = (struct nodes){.are_whole = true};
	nodes->node_of = words;
	nodes->order = words + world;
	nodes->firsts = nodes->order + world;
	nodes->count = groups_find(world, leader_of, job, nodes->node_of, nodes->order);
	sort_ranks(nodes, world);
	for (uint32_t rank = 0; rank < world; rank++) {
		nodes->device_sharers +=
			payload_of(job, rank, PAYLOAD_DEVICE) == job_device_mark(job);
		nodes->are_whole &= payload_of(job, rank, PAYLOAD_MAPPED) ==
				    nodes_size_of(nodes, nodes->node_of[rank]);
	}
	return 0;
}
