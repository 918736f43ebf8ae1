"""The shipped MoE kernels, with the cases of tests/moe."""

import pytest
from amdgpu.settings import JOBS, LAZY, TARGETS, in_turn, seed_of
from moe.settings import GROUPED_BY_NODE, LEAST_HEAP, cases_of
from moe.stopping import CAUSES, check_stop
from moe.test_calls import CASES, UNTIDY
from moe.test_failures import DEATHS, KILLED_FORWARDER, MISSED_DEADLINES
from moe.test_numbers import EVERY_SCALE
from moe.test_relays import GROUPED, ROUNDS
from moe.test_routes import CASES as ROUTE_CASES
from moe.test_shapes import EDGES

PLACES = ["store", "aab"]
SPLIT_GRAPHS = "a_send_and_its_receive_replay_from_two_graphs"


def on_each_place(cases):
    return in_turn(*((case, where) for case in cases for where in PLACES))


@pytest.mark.parametrize("rounds", [8, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_random_shapes_in_both_modes(run_case, target, where, world, rounds):
    seed = seed_of(target, where, rounds)
    run_case(target, "moe", "random_shapes", where, world=world, seed=seed, rounds=rounds)


@pytest.mark.parametrize(("target", "where", "world"), in_turn(*JOBS))
def test_low_latency_in_the_least_heap(run_case, target, where, world):
    settings = {"world": world, "seed": seed_of(target, where), "rounds": 16, "elements": 2**13}
    run_case(target, "moe", "random_shapes", where, **settings, **LEAST_HEAP)


@pytest.mark.parametrize(("target", "case"), in_turn(*((case,) for case in ROUTE_CASES)))
def test_routes_of_low_latency(run_case, target, case):
    run_case(target, "moe", case, "aab", rounds=4)


@pytest.mark.parametrize(("target",), in_turn(()))
def test_a_buffer_by_node(run_case, target):
    run_case(target, "moe", ROUNDS, "aabb", rounds=2, **GROUPED)


@pytest.mark.parametrize(("target",), in_turn(()))
def test_a_killed_forwarder(run_case, target):
    run_case(target, "moe", KILLED_FORWARDER, "aabb", rounds=8)


@pytest.mark.parametrize(("target", "where"), in_turn(("store",), ("soft",), ("aab",)))
def test_a_process_for_each_rank(run_case, target, where):
    settings = {"world": 2, "seed": seed_of(target, where), "rounds": 4, "processes": 1}
    run_case(target, "moe", "random_shapes", where, **settings)


@pytest.mark.parametrize("target", TARGETS)
def test_every_bf16_value_as_fp8_and_bf16(run_case, target):
    run_case(target, "moe", "every_bf16_value_is_converted_to_the_nearest", "store")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", cases_of("encodings"))
def test_encodings(run_case, plain, target, case):
    run_case(target, "moe", case, "store", probes=plain.root / "tests/moe-encodings")


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
def test_values_far_below_their_peak(run_case, plain, target):
    probes = plain.root / "tests/moe-encodings"
    run_case(target, "moe", EVERY_SCALE, "store", probes=probes, every_value=1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("where", PLACES)
def test_shapes_of_models(run_case, target, where):
    run_case(target, "moe", "shapes_of_models", where, world=2, cap=1)


@pytest.mark.parametrize(("target", "case", "where"), on_each_place(EDGES))
def test_edges(run_case, target, case, where):
    run_case(target, "moe", case, where, world=2)


@pytest.mark.parametrize(
    ("target", "case", "where"), on_each_place(case for case in CASES if case != UNTIDY)
)
def test_calls(run_case, target, case, where):
    run_case(target, "moe", case, where)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", [*cases_of("graphs"), SPLIT_GRAPHS])
def test_graphs(run_case, target, case):
    """Work runs only when something waits for it, so a missing wait shows."""
    run_case(target, "moe", case, "store", variables=LAZY, world=2)


@pytest.mark.parametrize(("target", "case", "where"), on_each_place(cases_of("twins")))
def test_sums_have_the_same_bits(run_case, target, case, where):
    run_case(target, "moe", case, where)


@pytest.mark.parametrize(
    ("target", "where", "form"), in_turn(("store", {}), ("aab", GROUPED_BY_NODE))
)
def test_more_blocks_than_fit(run_case, target, where, form):
    run_case(target, "moe", "more_blocks_than_fit_beside_another_kernel", where, **form)


@pytest.mark.parametrize(("target", "case"), in_turn(*((case,) for case in DEATHS)))
def test_deaths(run_case, target, case):
    run_case(target, "moe", case, "abb", victim=1, rounds=4)


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", MISSED_DEADLINES)
def test_missed_deadlines(run_case, target, case):
    run_case(target, "moe", case, "abb", deadline_ms=4000)


@pytest.mark.parametrize(
    ("target", "cause", "graph", "where"),
    in_turn(("dies", 0, "store"), ("is_late", 1, "ab"), ("differs", 1, "store")),
)
def test_a_failed_call_traps(run_case, target, cause, graph, where):
    # With a late rank, only calls that need none before them, which could miss the short deadline.
    calls = 0b00101 if cause == "is_late" else 0b11111
    settings = {"cause": CAUSES.index(cause), "graph": graph, "calls": calls, "deadline_ms": 100}
    result = run_case(target, "moe", "a_failed_call_stops_its_stream", where, **settings)
    check_stop(result, cause, calls.bit_count())
