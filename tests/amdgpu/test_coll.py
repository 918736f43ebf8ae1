"""The shipped collectives' kernels, with the cases of tests/coll."""

import pytest
from amdgpu.settings import JOBS, LAZY, TARGETS, in_turn, seed_of
from coll.test_coll import ABSENCE, BY_NODE, FAULTS, LIFE, OVERLAPS, SHAPES
from moe.stopping import CAUSES, check_stop

CASES = [
    *((case, where) for case in SHAPES + OVERLAPS + FAULTS for where in ("store", "aab")),
    *((case, where) for case in [*LIFE, ABSENCE] for where in ("store", "soft")),
    *((case, "aabb") for case in BY_NODE),
    ("a_dead_rank_ends_each_call_with_its_rank", "aab"),
    ("a_call_inside_a_kernel_stops_nothing", "store"),
]


@pytest.mark.parametrize("rounds", [20, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_random_calls(run_case, target, where, world, rounds):
    seed = seed_of(target, where, rounds)
    run_case(target, "coll", "random_calls", where, world=world, seed=seed, rounds=rounds)


@pytest.mark.parametrize(("target", "where"), in_turn(("store",), ("soft",), ("aab",)))
def test_long_messages_between_processes(run_case, target, where):
    sizes = {"most_bytes": 2**20, "bytes": 2**22, "blocks": 8}
    settings = {"world": 2, "seed": seed_of(target, where), "rounds": 6, "processes": 1}
    run_case(target, "coll", "random_calls", where, **settings, **sizes)


@pytest.mark.parametrize(("target", "case", "where"), in_turn(*CASES))
def test_case(run_case, target, case, where):
    run_case(target, "coll", case, where)


@pytest.mark.parametrize("case", OVERLAPS)
def test_streams_and_events(run_case, case):
    """Work runs only when something waits for it, so a missing wait shows."""
    run_case("gfx942", "coll", case, "store", variables=LAZY, world=2)


@pytest.mark.parametrize(
    ("target", "cause", "graph", "where"),
    in_turn(("dies", 1, "ab"), ("is_late", 0, "soft"), ("differs", 0, "store")),
)
def test_a_failed_call_traps(run_case, target, cause, graph, where):
    settings = {"cause": CAUSES.index(cause), "graph": graph, "calls": 0b111111}
    result = run_case(target, "coll", "a_failed_call_stops_its_stream", where, **settings)
    check_stop(result, cause, settings["calls"].bit_count())
