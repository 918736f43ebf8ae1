#include "libclient/fabric/overlay.h"

static uint32_t moved(uint32_t n_nodes, uint32_t node, uint32_t hop, int digit)
{
	int distance = digit, ring = (int)n_nodes;

	while (hop--)
		distance *= OVERLAY_BASE;
	return (uint32_t)(((int)node + distance % ring + ring) % ring);
}

uint32_t overlay_hops(uint32_t n_nodes)
{
	uint32_t hops = 0;

	for (uint32_t reach = 1; reach < n_nodes; reach *= OVERLAY_BASE)
		hops++;
	return hops;
}

uint32_t overlay_neighbour(uint32_t n_nodes, uint32_t node, uint32_t number)
{
	int digit = (int)(number % OVERLAY_HOP_NEIGHBOURS / 2) + 1;

	return moved(n_nodes, node, number / OVERLAY_HOP_NEIGHBOURS, number % 2 ? -digit : digit);
}

/* Adding a number whose digits are all 3 turns digits from -3 to 3 into ordinary ones. */
uint32_t overlay_next(uint32_t n_nodes, uint32_t node, uint32_t hop, uint32_t origin,
		      uint32_t target)
{
	uint32_t ahead = (target + n_nodes - origin) % n_nodes;
	uint32_t digits = OVERLAY_MAX_NODES / 2 + ahead - (ahead > n_nodes / 2 ? n_nodes : 0);

	for (uint32_t earlier = 0; earlier < hop; earlier++)
		digits /= OVERLAY_BASE;
	return moved(n_nodes, node, hop, (int)(digits % OVERLAY_BASE) - OVERLAY_MAX_DIGIT);
}
