/* Sorts a job's ranks into nodes: groups in which each rank has mapped every other's heap. */
#ifndef EPD_CLIENT_NODES_H
#define EPD_CLIENT_NODES_H

#include "libclient/job.h"

#define NODES_WORDS(world) (3 * (world) + 1)

/* Nodes are numbered in the order of their lowest ranks. The arrays lie one after another. */
struct nodes {
	uint32_t *node_of; /* by rank */
	uint32_t *order;   /* the ranks by node, rising within each */
	uint32_t *firsts;  /* each node's first place in `order`, and then the number of ranks */
	uint32_t count;
	bool are_whole;		 /* no rank has mapped the heap of one outside its node */
	uint32_t device_sharers; /* ranks of this process on this rank's device, itself included */
};

/*
 * Collective, for a caller that holds the job's `api_lock`. `words` are NODES_WORDS zeroes for the
 * arrays, or NULL if there was no memory for them.
 */
int nodes_find(struct nodes *nodes, struct epd_job *job, enum step_id step, uint32_t *words);
/* Returns whether this rank reaches any other by a queue. */
bool nodes_has_queues(const struct epd_job *job);

static inline uint32_t nodes_size_of(const struct nodes *nodes, uint32_t node)
{
	return nodes->firsts[node + 1] - nodes->firsts[node];
}

#endif
