"""Under compute-sanitizer. It may run a process's kernels one by one, so ranks are processes."""

import shutil

import pytest
from moe.settings import LEAST_HEAP, variables_for

SANITIZER = shutil.which("compute-sanitizer") or shutil.which(
    "/usr/local/cuda/bin/compute-sanitizer"
)
# libepd probes for what the driver has, so an API call that fails is no finding.
FLAGS = [
    "--tool=memcheck",
    "--target-processes=all",
    "--report-api-errors=no",
    "--error-exitcode=1",
]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "where", "settings"),
    [
        ("random_shapes", "store", {"world": 1, "rounds": 16}),
        ("random_shapes", "store", {"world": 2, "rounds": 8, "seed": 100, "processes": 1}),
        ("random_shapes", "aab", {"rounds": 8, "seed": 200, "processes": 1}),
        ("random_shapes", "store", {"world": 1, "rounds": 32, "seed": 300, **LEAST_HEAP}),
        ("random_shapes", "abab", {"rounds": 16, "seed": 400, "processes": 1, **LEAST_HEAP}),
        ("graphs_of_every_layout_replay_with_new_routings", "store", {"world": 1}),
        ("random_options_of_high_throughput", "store", {"world": 1, "rounds": 16}),
        ("random_options_of_high_throughput", "aab", {"rounds": 16, "seed": 300, "processes": 1}),
        ("shapes_of_models", "soft", {"world": 1}),
        ("a_graph_replays_with_new_inputs_between_eager_calls", "store", {"world": 1}),
    ],
)
def test_memcheck_finds_nothing(start_daemon, plain, case, where, settings):
    if plain.gpu_platform != "cuda" or not SANITIZER:
        pytest.skip("this needs an NVIDIA GPU and compute-sanitizer")
    variables = variables_for(plain, where, None, apart=1, **settings)
    program = plain.root / "tests/moe"
    result = start_daemon(plain).run(SANITIZER, *FLAGS, program, case, seconds=300, **variables)
    assert "ERROR SUMMARY: 0 errors" in result.stdout
