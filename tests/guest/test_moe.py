"""MoE with ranks that take turns at two daemons on Soft-RoCE. Its jobs ask for no atomics."""

import pytest
from guest.cluster import spread_over
from moe.settings import variables_for


@pytest.mark.parametrize(("where", "world"), [("proxy", 2), ("auto", 3)])
@pytest.mark.parametrize("rounds", [2, pytest.param(40, marks=pytest.mark.long)])
def test_random_shapes(nodes, where, world, rounds):
    variables = variables_for(nodes[0].prefix, where, world=world, rounds=rounds, elements=2**12)
    nodes[0].run("tests/moe", "random_shapes", **spread_over(nodes) | variables)
