/* What libepd tells the kernels of an exchange by node. kernels/coll/node.h draws the protocol. */
#ifndef EPD_CLIENT_COLL_NODE_ABI_H
#define EPD_CLIENT_COLL_NODE_ABI_H

#include <epd/proto/coll.h>

enum {
	COLL_INBOXES = 2,    /* chunks under way from a member to a forwarder */
	COLL_RAIL_SLOTS = 3, /* and from one forwarder to another */
	COLL_CHUNK_ALIGNMENT = 16,
};

/* Each rank owns a part, but in the last of these each rail does. */
enum coll_pattern {
	COLL_GATHER,	 /* each owner's part goes to all ranks */
	COLL_SCATTER,	 /* each owner gets its part from all ranks */
	COLL_REDUCE,	 /* each owner gets the reduction of those */
	COLL_REDUCE_ALL, /* all ranks get the reduction of every part */
};

/*
 * The first `rails` members of each node are its forwarders, and rail r joins member r of every
 * node. Member m lies in layer m / rails, and its forwarder is member m % rails. Equal nodes have
 * one layer, in which each rank is its own forwarder.
 */
struct coll_layout {
	const uint32_t *node_of; /* these three are those of libclient/nodes.h, on the device */
	const uint32_t *order;
	const uint32_t *firsts;
	uint32_t nodes;
	uint32_t node;	 /* this rank's */
	uint32_t first;	 /* that node's first place in `order` */
	uint32_t size;	 /* of that node */
	uint32_t member; /* this rank's index in it */
	uint32_t rails;	 /* the size of the smallest node */
	uint32_t widest; /* that of the largest */
	uint32_t rails_only;
};

struct coll_node_plan {
	uint64_t longest;	/* part, in bytes */
	uint64_t channel_bytes; /* of the slots, for each block */
	uint32_t pattern;
	uint32_t is_inline; /* there is one round, whose chunks lie behind the headers */
	uint32_t layers;
	uint32_t chunks; /* of a channel's span of a part, and at least 1 */
	uint32_t unused;
	uint32_t messages; /* that a forwarder makes in a round: one for all nodes, or for each */
	uint32_t chunk_bytes; /* of a part, in a round */
	uint32_t growth;      /* a message's most bytes, over `chunk_bytes` */
};

struct coll_node_args {
	struct epd_coll_kernel_args kernel;
	struct coll_layout layout;
	struct coll_node_plan plan;
};

#endif
