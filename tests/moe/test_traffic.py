"""What crosses the network, by the queues' counters."""

import pytest
from moe.settings import GPU

EACH_FORM = "each_form_and_route_posts_its_rows_behind_one_doorbell"
ROUTES = ["whole_calls", "tickets", "shrink"]


@pytest.mark.parametrize("where", ["soft", "aab"])
def test_low_latency(run_case, where):
    run_case("low_latency_crosses_in_its_format", where)


@pytest.mark.parametrize("where", ["aabb", "abcabc", "abbb"])
def test_high_throughput(run_case, where):
    run_case("high_throughput_crosses_once_a_node", where)


@pytest.mark.parametrize(("nodes", "most_rows"), [("ab", 128), ("abcdefgh", 600)])
def test_low_latency_on_nodes_of_8(run_case, nodes, most_rows):
    where = "".join(node * 8 for node in nodes)
    settings = {"most_rows": most_rows, "blocks": 1, "seconds": 600}
    run_case("a_token_crosses_once_a_node_along_its_rail", where, **settings)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("where", ["aabb", pytest.param("abcabc", marks=pytest.mark.long)])
def test_each_form_of_low_latency(run_case, where, route, wave):
    run_case(EACH_FORM, where, wave, route=ROUTES.index(route))
