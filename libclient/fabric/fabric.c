#include "libclient/fabric/fabric.h"

#include <stdlib.h>
#include <sys/param.h>

#include "libclient/base/groups.h"
#include "proto/util/failure.h"

static uint64_t daemon_of(const void *peers, uint32_t rank)
{
	return ((const struct peer *)peers)[rank].daemon;
}

static int number_nodes(struct fabric *fabric)
{
	const struct peer *peers = fabric->peers;
	uint32_t *scratch = calloc((size_t)fabric->world, sizeof(*scratch));

	if (!scratch)
		return fail_no_memory();
	fabric->n_nodes =
		groups_find((uint32_t)fabric->world, daemon_of, peers, fabric->node_of, scratch);
	free(scratch);
	for (int rank = fabric->world - 1; rank >= 0; rank--)
		fabric->nodes[fabric->node_of[rank]].leader = rank;
	for (int rank = 0; rank < fabric->world; rank++) {
		int leader = fabric->nodes[fabric->node_of[rank]].leader;

		if (peers[rank].n_ports != peers[leader].n_ports)
			return fail(EPD_ERR_PROTOCOL,
				    "ranks %d and %d share a daemon, but not its number of ports",
				    leader, rank);
	}
	return 0;
}

/* A port is probed by the lowest rank that it is nearest to, so a node's ranks share the work. */
static void choose_probers(struct fabric *fabric)
{
	fabric->n_ports = fabric->n_nodes * fabric->most_ports;
	for (uint32_t port = 0; port < fabric->n_ports; port++)
		fabric->ports[port].prober = fabric->nodes[fabric_port_node(fabric, port)].leader;
	for (int rank = fabric->world - 1; rank >= 0; rank--)
		fabric->ports[fabric_port_of(fabric, rank, fabric->peers[rank].nearest_nic)] =
			(struct fabric_port){rank, .is_nearest = true, .is_probed = true};
}

int fabric_init(struct fabric *fabric, struct peer *peers, int own_rank, int n_ranks)
{
	size_t world = (size_t)n_ranks;
	int status;

	*fabric = (struct fabric){
		.rank = own_rank, .world = n_ranks, .peers = peers, .most_ports = 1};
	for (size_t rank = 0; rank < world; rank++)
		fabric->most_ports = MAX(fabric->most_ports, peers[rank].n_ports);
	fabric->addresses = calloc(world, fabric->most_ports * sizeof(*fabric->addresses));
	fabric->ports = calloc(world, fabric->most_ports * sizeof(*fabric->ports));
	fabric->islands = calloc(world, fabric->most_ports * sizeof(*fabric->islands));
	fabric->node_of = calloc(world, sizeof(*fabric->node_of));
	fabric->nodes = calloc(world, sizeof(*fabric->nodes));
	if (!fabric->addresses || !fabric->ports || !fabric->islands || !fabric->node_of ||
	    !fabric->nodes)
		return fail_no_memory();
	status = number_nodes(fabric);
	if (!status)
		choose_probers(fabric);
	return status;
}

void fabric_deinit(struct fabric *fabric)
{
	free(fabric->addresses);
	free(fabric->ports);
	free(fabric->islands);
	free(fabric->node_of);
	free(fabric->nodes);
	free(fabric->probes);
}

struct fabric_probe fabric_pair(uint32_t one, uint32_t other)
{
	return (struct fabric_probe){MIN(one, other), MAX(one, other)};
}

int fabric_compare_probes(const void *one, const void *other)
{
	const struct fabric_probe *left = one, *right = other;

	return (int)left->one - (int)right->one ?: (int)left->other - (int)right->other;
}

struct fabric_probe *fabric_find_probe(const struct fabric *fabric, struct fabric_probe pair)
{
	if (!fabric->n_probes)
		return NULL;
	return bsearch(&pair, fabric->probes, fabric->n_probes, sizeof(pair),
		       fabric_compare_probes);
}

/* Union-find: for now a port's `island` is a lower port of its island, or the port itself. */
static uint32_t lowest_joined(struct fabric_port *ports, uint32_t port)
{
	while (ports[port].island != port)
		port = ports[port].island = ports[ports[port].island].island;
	return port;
}

static void join_ports(struct fabric *fabric)
{
	struct fabric_port *ports = fabric->ports;

	for (uint32_t port = 0; port < fabric->n_ports; port++)
		ports[port].island =
			ports[port].is_probed && !ports[port].is_suspect ? port : NO_ISLAND;
	for (size_t n = 0; n < fabric->n_probes; n++) {
		struct fabric_probe probe = fabric->probes[n];
		uint32_t one, other;

		if (probe.outcome.result != PROBE_ANSWERED || fabric_is_local(fabric, probe) ||
		    ports[probe.one].is_suspect || ports[probe.other].is_suspect)
			continue;
		one = lowest_joined(ports, probe.one);
		other = lowest_joined(ports, probe.other);
		ports[MAX(one, other)].island = MIN(one, other);
	}
}

/* Goes in rising order, so that the lower port that each points to already has its island. */
static void number_islands(struct fabric *fabric)
{
	fabric->n_islands = 0;
	for (uint32_t port = 0; port < fabric->n_ports; port++) {
		uint32_t *number = &fabric->ports[port].island;

		if (*number == port) {
			*number = fabric->n_islands++;
			fabric->islands[*number] = (struct fabric_island){port, port, 1};
		} else if (*number != NO_ISLAND) {
			struct fabric_island *island;

			*number = fabric->ports[*number].island;
			island = &fabric->islands[*number];
			island->n_nodes +=
				!fabric_is_local(fabric, fabric_pair(island->last, port));
			island->last = port;
		}
	}
}

static void record_failure(struct fabric *fabric, uint32_t port, struct fabric_probe probe)
{
	uint32_t island = fabric->ports[port].island;

	if (island != NO_ISLAND &&
	    probe.outcome.result > fabric->islands[island].best_failure.outcome.result)
		fabric->islands[island].best_failure = probe;
}

void fabric_find_islands(struct fabric *fabric)
{
	join_ports(fabric);
	number_islands(fabric);
	for (size_t n = 0; n < fabric->n_probes; n++) {
		struct fabric_probe probe = fabric->probes[n];

		if (probe.outcome.result == PROBE_ANSWERED || fabric_is_local(fabric, probe))
			continue;
		record_failure(fabric, probe.one, probe);
		record_failure(fabric, probe.other, probe);
	}
}

/*
 * For two islands that each span all nodes, the pair is a port of the last node and one of the
 * first.
 */
struct fabric_probe fabric_pair_between(const struct fabric *fabric, uint32_t one_island,
					uint32_t other_island)
{
	const struct fabric_island *one = &fabric->islands[MIN(one_island, other_island)];
	const struct fabric_island *other = &fabric->islands[MAX(one_island, other_island)];
	struct fabric_probe pair = fabric_pair(one->first, other->first);

	if (fabric_is_local(fabric, pair))
		pair = fabric_pair(one->last, other->first);
	return fabric_is_local(fabric, pair) ? fabric_pair(one->first, other->last) : pair;
}

/* Without a probe between two islands, returns the worse of their best failures with others. */
static struct fabric_probe evidence_between(const struct fabric *fabric, uint32_t one,
					    uint32_t other)
{
	const struct fabric_probe *probe =
		fabric_find_probe(fabric, fabric_pair_between(fabric, one, other));
	struct fabric_probe first = fabric->islands[one].best_failure;
	struct fabric_probe second = fabric->islands[other].best_failure;

	if (probe && !fabric_is_local(fabric, *probe))
		return *probe;
	return first.outcome.result <= second.outcome.result ? first : second;
}

struct fabric_probe fabric_evidence(const struct fabric *fabric, uint32_t one, uint32_t other)
{
	struct fabric_probe pair = fabric_pair(one, other);
	const struct fabric_probe *probe = fabric_find_probe(fabric, pair);
	uint32_t first = fabric->ports[pair.one].island, second = fabric->ports[pair.other].island;

	if (probe)
		return *probe;
	if (!fabric->n_probes || one == other || (first == second && first != NO_ISLAND))
		pair.outcome.result = PROBE_ANSWERED;
	else if (first != NO_ISLAND && second != NO_ISLAND)
		return evidence_between(fabric, first, second);
	return pair;
}
