"""Collectives between two daemons on Soft-RoCE. They ask for no atomics."""

import pytest
from coll.settings import variables_for
from guest.cluster import spread_over


@pytest.mark.parametrize(("where", "world"), [("proxy", 2), ("auto", 3)])
@pytest.mark.parametrize("rounds", [1, pytest.param(30, marks=pytest.mark.long)])
def test_random_calls(nodes, where, world, rounds):
    settings = {"world": world, "rounds": rounds, "most_bytes": 12000, "seed": 6 * world}
    variables = variables_for(nodes[0].prefix, where, **settings)
    nodes[0].run("tests/coll", "random_calls", **spread_over(nodes) | variables)


@pytest.mark.parametrize(
    "case",
    [
        "ring_and_bulk_chunks_are_ready_on_the_stream",
        *(
            pytest.param(case, marks=pytest.mark.long)
            for case in [
                "a_pipeline_scatters_each_piece_after_its_compute",
                "sizes_from_nothing_to_past_the_staging",
                "back_to_back_reuse_with_skewed_ranks",
                "graphs_replay",
                "all_to_all_inside_a_kernel",
                "ranks_that_disagree_are_named_with_their_values",
                "bad_counts_on_the_device_fail_both_ends",
                "a_refused_call_releases_the_others",
                "a_dead_rank_ends_each_call_with_its_rank",
            ]
        ),
    ],
)
def test_case(nodes, case):
    nodes[0].run("tests/coll", case, **spread_over(nodes) | variables_for(nodes[0].prefix, "proxy"))
