/*
 * `--method chained`: what the second hop, from a forwarder to its node, adds to a call.
 *
 * All ranks at once replay a graph of back-to-back pairs of dispatch and combine, so that they
 * really wait for each other. A call with a ticket goes directly. The hop is therefore the time of
 * a pair of whole calls, less that of a pair in which one call has a ticket and is received at
 * once, plus an empty kernel for that call's second launch.
 */
#ifndef EPD_EPBENCH_MOE_CHAIN_H
#define EPD_EPBENCH_MOE_CHAIN_H

#include "tools/epbench/moe/ll_calls.h"

enum link {
	LINK_WHOLE,
	LINK_DIRECT_DISPATCH,
	LINK_DIRECT_COMBINE,
	LINK_EMPTY,
	LINK_WITH_WAITS, /* whole, and the dispatch notes its waits */
	N_LINKS,
};

struct chain {
	struct timing timings[N_LINKS]; /* of one link */
	bool has_members;		/* which wait for another rank to forward to them */
	double later_us;		/* a member's mean wait for a source, less a forwarder's */
};

/* Collective, for ranks that run at once. */
int chain_measure(struct ll_calls *calls, struct chain *chain);
void chain_report(const struct rank *rank, const struct chain *chain);

#endif
