/*
 * A rank's rails: its forwarder on each other node, and the ranks that it forwards for. The ranks
 * outside a node are dealt to its members in turn, from the next node on. So on equal nodes a rail
 * joins ranks with the same index, whose NICs share a switch on a rail-optimised fabric.
 */
#ifndef EPD_CLIENT_MOE_RAILS_H
#define EPD_CLIENT_MOE_RAILS_H

#include "libclient/moe/nodes.h"

/* Fills in `rails`, and the fields of the grouping's peers that tell of routes. */
void moe_rails_find(struct moe_rails *rails, const struct moe_grouping *grouping,
		    const struct epd_job *job, const struct epd_moe_options *options);
/* With `are_only_peers`: lists the rails, one on each other node, and returns their number. */
uint32_t moe_rails_list(const struct moe_grouping *grouping, const struct epd_job *job, int *peers);
/* Collective, with the job's `api_lock`. Makes the second QPs, if the job has few nodes. */
int moe_rails_connect(struct moe_rails *rails, const struct moe_grouping *grouping,
		      struct epd_job *job, uint32_t depth);

#endif
