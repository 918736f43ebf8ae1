#include "libclient/coll/rails.h"

#include <sys/param.h>

enum {
	BLOCK_BYTES = 4096,	 /* of each part, that are worth one more block */
	LEAST_CHUNK_BYTES = 512, /* below which fewer blocks, with longer puts, are faster */
};

void coll_layout_find(struct coll_layout *layout, const struct nodes *nodes, uint32_t rank,
		      uint32_t world)
{
	if (!nodes->are_whole || nodes->count == 1 || nodes->count == world)
		return;
	layout->nodes = nodes->count;
	layout->node = nodes->node_of[rank];
	layout->first = nodes->firsts[layout->node];
	layout->size = layout->rails = nodes_size_of(nodes, layout->node);
	while (nodes->order[layout->first + layout->member] != rank)
		layout->member++;
	for (uint32_t node = 0; node < nodes->count; node++) {
		layout->rails = MIN(layout->rails, nodes_size_of(nodes, node));
		layout->widest = MAX(layout->widest, nodes_size_of(nodes, node));
	}
}

uint32_t coll_rail_list(const struct coll_layout *layout, const struct nodes *nodes, int *peers)
{
	if (layout->member >= layout->rails)
		return 0;
	for (uint32_t node = 0; node < layout->nodes; node++)
		peers[node] = (int)nodes->order[nodes->firsts[node] + layout->member];
	return layout->nodes;
}

static struct coll_node_plan shape_of(const struct coll_layout *layout, enum coll_pattern pattern,
				      uint32_t partial_growth)
{
	bool is_for_all = pattern == COLL_GATHER || pattern == COLL_REDUCE_ALL;

	return (struct coll_node_plan){
		.pattern = pattern,
		.chunks = 1,
		.layers = pattern == COLL_REDUCE_ALL ? 1 : howmany(layout->widest, layout->rails),
		.messages = is_for_all ? 1 : layout->nodes,
		.growth = pattern == COLL_GATHER    ? 1
			  : pattern == COLL_SCATTER ? layout->widest
						    : partial_growth};
}

/* The chunks in one block's slots, which kernels/coll/node_chunks.h draws. */
static uint64_t chunks_held(const struct coll_layout *layout, const struct coll_node_plan *plan)
{
	uint64_t directions = plan->messages == 1 ? 1 : 2;

	return (uint64_t)COLL_INBOXES * layout->widest * plan->messages +
	       directions * COLL_RAIL_SLOTS * layout->nodes * plan->growth;
}

/* A scatter needs most, since some node has two ranks and partial sums at most double. */
uint64_t coll_rails_least_bytes(const struct coll_layout *layout)
{
	if (!layout->nodes)
		return 0;
	struct coll_node_plan plan = shape_of(layout, COLL_SCATTER, 1);

	return roundup(chunks_held(layout, &plan) * COLL_CHUNK_ALIGNMENT, EPD_COLL_ALIGNMENT);
}

static uint64_t round_down(uint64_t bytes)
{
	return bytes -
	       bytes % (bytes < EPD_COLL_ALIGNMENT ? COLL_CHUNK_ALIGNMENT : EPD_COLL_ALIGNMENT);
}

/* The longest that epd_coll_part gives a block. */
static uint64_t span_of(uint64_t bytes, uint32_t blocks)
{
	return blocks == 1 ? bytes : roundup(howmany(bytes, blocks), EPD_COLL_ALIGNMENT);
}

struct coll_node_plan coll_rails_plan(const struct coll_layout *layout,
				      const struct epd_coll_view *view, enum coll_pattern pattern,
				      uint32_t partial_growth, uint64_t longest, uint32_t *blocks)
{
	struct coll_node_plan plan = shape_of(layout, pattern, partial_growth);
	uint64_t whole = roundup(longest, COLL_CHUNK_ALIGNMENT), held = chunks_held(layout, &plan);
	uint64_t room = 2 * view->incoming_bytes / held;

	plan.longest = longest;
	plan.is_inline = plan.layers == 1 &&
			 whole <= EPD_COLL_INLINE_BYTES(view) / MAX(plan.messages, plan.growth);
	if (plan.is_inline) {
		*blocks = 1;
		plan.chunk_bytes = (uint32_t)whole;
		return plan;
	}
	*blocks =
		(uint32_t)MIN(*blocks, MIN(howmany(longest, BLOCK_BYTES), room / LEAST_CHUNK_BYTES))
			?: 1;
	plan.chunk_bytes = (uint32_t)round_down(MIN(room / *blocks, EPD_COLL_MAX_SLOT_BYTES));
	plan.chunks = (uint32_t)howmany(span_of(longest, *blocks), plan.chunk_bytes) ?: 1;
	plan.channel_bytes = held * plan.chunk_bytes;
	return plan;
}
