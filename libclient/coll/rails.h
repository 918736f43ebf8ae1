/* A communicator's nodes and rails, and the plan of an exchange that goes along them. */
#ifndef EPD_CLIENT_COLL_RAILS_H
#define EPD_CLIENT_COLL_RAILS_H

#include "libclient/coll/node_abi.h"
#include "libclient/nodes.h"

/* Sets all of the layout but its arrays. It has no nodes if every exchange is to go directly. */
void coll_layout_find(struct coll_layout *layout, const struct nodes *nodes, uint32_t rank,
		      uint32_t world);
/* Lists this rank's rail, itself included, and returns how many ranks that has. */
uint32_t coll_rail_list(const struct coll_layout *layout, const struct nodes *nodes, int *peers);
/* The slots' bytes with which one block can make any exchange. */
uint64_t coll_rails_least_bytes(const struct coll_layout *layout);

/*
 * An exchange whose longest part has `longest` bytes, and whose partial results are
 * `partial_growth` times as long. Lowers `*blocks` to those that it takes.
 */
struct coll_node_plan coll_rails_plan(const struct coll_layout *layout,
				      const struct epd_coll_view *view, enum coll_pattern pattern,
				      uint32_t partial_growth, uint64_t longest, uint32_t *blocks);

#endif
