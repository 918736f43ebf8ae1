/*
 * Jobs too large for the NIC model: the plan of probes, on networks that are a function, and the
 * routes of the control QPs' addresses.
 */
#include <stdio.h>
#include <stdlib.h>

#include "libclient/fabric/overlay.h"
#include "libclient/fabric/probe_plan.h"
#include "tests/support/case.h"

enum {
	NODES = 128,
	RAILS = 8,
	WORLD = NODES * RAILS, /* a rank for each port, with that port's number */
	RING_PROBES = NODES * RAILS * RAILS,
	BAD_PORT = 40 * RAILS + 3,
	BAD_PORTS_NEIGHBOUR = BAD_PORT + RAILS,
};

typedef enum probe_result network(struct fabric_probe probe);

struct cost {
	size_t probes; /* with each try */
	size_t bytes;  /* that each rank gathers */
};

static void init_fabric(struct fabric *fabric)
{
	static struct peer peers[WORLD];

	for (uint32_t rank = 0; rank < WORLD; rank++)
		peers[rank] = (struct peer){
			.daemon = rank / RAILS, .n_ports = RAILS, .nearest_nic = rank % RAILS};
	CHECK(!fabric_init(fabric, peers, 0, WORLD));
}

static void run_round(struct fabric *fabric, network *result_of, struct cost *cost)
{
	for (struct fabric_probe *probe = fabric->probes; probe < fabric->probes + fabric->n_probes;
	     probe++) {
		if (!probe->is_due)
			continue;
		probe->outcome.result = result_of(*probe);
		probe->tries++;
		probe->is_due = false;
		cost->probes++;
	}
}

/* What the job concludes of each pair of ports must be what one more probe would show. */
static void check_conclusions(const struct fabric *fabric, network *result_of)
{
	for (uint32_t one = 0; one < WORLD; one++) {
		for (uint32_t other = (one / RAILS + 1) * RAILS; other < WORLD; other++) {
			struct fabric_probe evidence = fabric_evidence(fabric, one, other);

			CHECK_EQUAL(evidence.outcome.result,
				    result_of((struct fabric_probe){one, other, .tries = 1}));
			CHECK(evidence.tries || evidence.outcome.result == PROBE_ANSWERED);
		}
	}
}

static void explore(network *result_of, struct cost most)
{
	struct probe_round round;
	struct fabric fabric;
	struct cost cost = {0};

	init_fabric(&fabric);
	do {
		CHECK(!probe_plan_round(&fabric, &round));
		CHECK(round.width <= PROBES_MAX_BATCH);
		cost.bytes += (sizeof(struct queue_end) + sizeof(struct probe_outcome)) * WORLD *
			      round.width;
		run_round(&fabric, result_of, &cost);
	} while (round.width);
	printf("%zu probes, %zu bytes\n", cost.probes, cost.bytes);
	CHECK(cost.probes <= most.probes && cost.bytes <= most.bytes);
	check_conclusions(&fabric, result_of);
	fabric_deinit(&fabric);
}

static enum probe_result answered_if(bool condition)
{
	return condition ? PROBE_ANSWERED : PROBE_UNANSWERED;
}

static enum probe_result rails(struct fabric_probe probe)
{
	return answered_if(probe.one % RAILS == probe.other % RAILS);
}

CASE(isolated_rails_take_only_the_ring)
{
	explore(rails, (struct cost){RING_PROBES, 160 << 10});
}

static enum probe_result lost_probe(struct fabric_probe probe)
{
	return answered_if(probe.one != BAD_PORT || probe.other != BAD_PORTS_NEIGHBOUR ||
			   probe.tries);
}

CASE(a_lost_probe_costs_one_more)
{
	explore(lost_probe, (struct cost){RING_PROBES + 1, 170 << 10});
}

static enum probe_result bad_pair(struct fabric_probe probe)
{
	return answered_if(probe.one != BAD_PORT || probe.other != BAD_PORTS_NEIGHBOUR);
}

CASE(only_the_ports_of_a_bad_pair_probe_all_others)
{
	explore(bad_pair, (struct cost){RING_PROBES + 2 * WORLD, 11 << 20});
}

static bool is_dead(uint32_t port)
{
	return port == BAD_PORT || port == BAD_PORT + NODES / 2 * RAILS;
}

static enum probe_result cut_rail(struct fabric_probe probe)
{
	return is_dead(probe.one) || is_dead(probe.other) ? PROBE_UNANSWERED : rails(probe);
}

CASE(a_rail_that_is_cut_twice_is_joined)
{
	explore(cut_rail, (struct cost){RING_PROBES + 100, 400 << 10});
}

static enum probe_result halves(struct fabric_probe probe)
{
	return answered_if(probe.one / (WORLD / 2) == probe.other / (WORLD / 2) ||
			   (probe.one == WORLD / 2 - 1 && probe.other == WORLD / 2));
}

CASE(one_answer_does_not_join_two_fabrics)
{
	explore(halves, (struct cost){RING_PROBES + 6 * RAILS * WORLD, 20 << 20});
}

static enum probe_result no_answers(struct fabric_probe probe)
{
	return PROBE_UNANSWERED;
}

CASE(probes_stay_linear_if_nothing_answers)
{
	explore(no_answers, (struct cost){RING_PROBES + 2 * EPD_MAX_NICS * WORLD, 2 << 20});
}

static bool is_neighbour(uint32_t nodes, uint32_t node, uint32_t other)
{
	for (uint32_t n = 0; n < overlay_hops(nodes) * OVERLAY_HOP_NEIGHBOURS; n++)
		if (overlay_neighbour(nodes, node, n) == other)
			return overlay_neighbour(nodes, other, n ^ 1) == node;
	return node == other;
}

/* Routes are the same from every node, but for where they pass the ring's end. */
static void check_overlay(uint32_t nodes)
{
	uint32_t origin = nodes / 3;

	CHECK(overlay_hops(nodes) <= OVERLAY_MAX_HOPS);
	for (uint32_t target = 0; target < nodes; target++) {
		uint32_t at = origin;

		for (uint32_t hop = 0; hop < overlay_hops(nodes); hop++) {
			uint32_t next = overlay_next(nodes, at, hop, origin, target);

			CHECK(is_neighbour(nodes, at, next));
			at = next;
		}
		CHECK_EQUAL(at, target);
	}
}

CASE(every_address_reaches_its_node_by_way_of_neighbours)
{
	for (uint32_t nodes = 1; nodes < 400; nodes++)
		check_overlay(nodes);
	check_overlay(EPD_MAX_RANKS);
}
