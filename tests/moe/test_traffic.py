"""What crosses the network, by the queues' byte counters."""

import pytest


@pytest.mark.parametrize("where", ["soft", "aab"])
def test_low_latency(run_case, where):
    run_case("low_latency_crosses_once_a_rank_and_in_its_format", where)


@pytest.mark.parametrize("where", ["aabb", "abcabc", "abbb"])
def test_high_throughput(run_case, where):
    run_case("high_throughput_crosses_once_a_node", where)
