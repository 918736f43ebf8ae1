#include "libclient/bootstrap/restart.h"

#include <stdlib.h>

#include "proto/util/failure.h"

static int compare_nodes(const void *first, const void *second)
{
	uint64_t one = *(const uint64_t *)first, other = *(const uint64_t *)second;

	return (one > other) - (one < other);
}

int restart_if_split(const struct bootstrap *bootstrap, int word)
{
	uint64_t *nodes = calloc((size_t)bootstrap->world, sizeof(*nodes));
	bool is_split = false;

	if (!nodes)
		return fail_no_memory();
	for (int rank = 0; rank < bootstrap->world; rank++)
		nodes[rank] = bootstrap_payload(bootstrap, rank)[word];
	qsort(nodes, (size_t)bootstrap->world, sizeof(*nodes), compare_nodes);
	for (int i = 1; i < bootstrap->world; i++)
		is_split |= nodes[i] != nodes[i - 1] &&
			    node_lineage(nodes[i]) == node_lineage(nodes[i - 1]);
	free(nodes);
	return is_split ? fail_replaced() : 0;
}

bool restart_is_due(int *status, int *tries)
{
	if (*status != STATUS_REPLACED)
		return false;
	*status = EPD_ERR_DAEMON_LOST;
	return ++*tries <= MAX_RECONNECTS;
}
