/* The job's nodes, as the MoE kernels take them. */
#ifndef EPD_CLIENT_MOE_NODES_H
#define EPD_CLIENT_MOE_NODES_H

#include "libclient/moe/buffer.h"

/* Each rank's node, the ranks in order of node, each node's first place there, and 0 to R. */
#define MOE_GROUPING_WORDS(world) (4 * (world) + 2)

struct moe_grouping {
	uint32_t *words;	/* the caller frees them */
	struct moe_peer *peers; /* and these, which are to be uploaded */
	uint32_t nodes;
	bool has_whole_nodes;	 /* no rank has mapped the heap of one outside its node */
	uint32_t device_sharers; /* ranks of this process on this rank's device, itself included */
};

/* Collective, for a caller that holds the job's `api_lock`. */
int moe_grouping_find(struct moe_grouping *grouping, struct epd_job *job);
/* Tells the buffer and its peers of their nodes, given where kernels will find the words. */
void moe_grouping_place(const struct moe_grouping *grouping, struct epd_moe *moe,
			const uint32_t *uploaded);

#endif
