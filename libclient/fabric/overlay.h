/*
 * How each node's data for each other node travels while only a few control QPs are connected.
 *
 * Nodes form a ring. The distance from an item's origin to its target is written in base 7, with
 * digits from -3 to 3, and hop h moves the item by its digit h times 7^h:
 *
 *	node 0 to node 19 of 64:  19 = -2 + 3 * 7,  so  0 --hop 0--> 62 --hop 1--> 19
 *
 * So a node has at most 6 neighbours for each hop, and holds one item for each distance throughout.
 */
#ifndef EPD_CLIENT_FABRIC_OVERLAY_H
#define EPD_CLIENT_FABRIC_OVERLAY_H

#include <stdint.h>

enum {
	OVERLAY_MAX_DIGIT = 3,
	OVERLAY_BASE = 2 * OVERLAY_MAX_DIGIT + 1,
	OVERLAY_MAX_HOPS = 5,
	OVERLAY_MAX_NODES = 16807, /* the base to the power of the hops */
	/* Neighbours are numbered by hop and digit. Numbers n and n ^ 1 are opposite directions. */
	OVERLAY_HOP_NEIGHBOURS = 2 * OVERLAY_MAX_DIGIT,
	OVERLAY_MAX_NEIGHBOURS = OVERLAY_MAX_HOPS * OVERLAY_HOP_NEIGHBOURS,
};

uint32_t overlay_hops(uint32_t n_nodes);
/* Two numbers may give one node, and a number may give `node` itself. */
uint32_t overlay_neighbour(uint32_t n_nodes, uint32_t node, uint32_t number);
/* Returns where a hop takes an item that is at `node`, which may be that node again. */
uint32_t overlay_next(uint32_t n_nodes, uint32_t node, uint32_t hop, uint32_t origin,
		      uint32_t target);

#endif
