"""Both modes against the reference. A failure names its seed, which TEST_SEED repeats."""

import pytest
from moe.settings import GPU, GROUPED_BY_NODE, LEAST_HEAP, OUT_OF_ORDER, PLACES, cases_of

# A path and a number of ranks, or a letter for each rank's node.
JOBS = [
    ("store", 1),
    ("store", 3),
    ("store", 8),
    ("soft", 1),
    ("soft", 4),
    ("aabb", None),
    ("abab", None),
    ("abbbc", None),
    ("aaabbb", None),
]
FEW_JOBS = [("store", 2), ("aba", None)]
GPU_JOBS = [("store", 3), ("store", 8), ("soft", 4), ("abab", None), ("abbbc", None)]
LEAST_ROOM = "high_throughput_works_in_the_least_room"
EDGES = ["shapes_at_the_limits", "ranks_without_tokens", LEAST_ROOM]


def seed_of(*job):
    """So that each job meets other scenes."""
    return 100 * sum(repr(job).encode())


@pytest.mark.parametrize(("where", "world"), JOBS)
def test_random_shapes(run_case, where, world):
    run_case("random_shapes", where, world=world, seed=seed_of(where, world), rounds=16)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_low_latency_in_the_least_heap(run_case, where, world, wave):
    settings = {"world": world, "seed": seed_of(where, world, "least"), "elements": 2**13}
    run_case("random_shapes", where, wave, rounds=32, **settings, **LEAST_HEAP)


@pytest.mark.parametrize("where", ["soft", "abab", "aaabbb"])
def test_low_latency_on_queues_that_lag_each_other(run_case, where):
    settings = {"world": 3, "seed": seed_of(where, "lag"), "elements": 2**13}
    run_case("random_shapes", where, flags=OUT_OF_ORDER, rounds=24, modes=1, **settings)


@pytest.mark.parametrize("wave", [1, pytest.param(None, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("where", "world"), FEW_JOBS)
def test_random_shapes_in_a_job_that_goes_on_after_faults(run_case, where, world, wave):
    run_case("random_shapes", where, wave, world=world, seed=seed_of(where), rounds=8, goes_on=1)


@pytest.mark.parametrize("wave", [32, 64])
@pytest.mark.parametrize(("where", "world"), FEW_JOBS)
def test_random_shapes_with_wide_waves(run_case, where, world, wave):
    seed = seed_of(where, wave)
    run_case("random_shapes", where, wave, world=world, seed=seed, rounds=3, elements=2**13)


@pytest.mark.gpu
@pytest.mark.parametrize(("where", "world"), GPU_JOBS)
def test_random_shapes_on_a_gpu(run_case, where, world):
    seed = seed_of(where, world)
    run_case(
        "random_shapes",
        where,
        None,
        world=world,
        seed=seed,
        rounds=32,
        elements=2**19,
        buffer_mib=32,
    )


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize("where", PLACES)
def test_random_shapes_under_sanitizers(run_case, prefix, where):
    seed = seed_of(where, prefix.root.name)
    run_case("random_shapes", where, prefix=prefix, world=3, seed=seed, rounds=6, elements=2**13)


@pytest.mark.parametrize("prefix", ["asan"], indirect=True)
def test_wide_waves_under_a_sanitizer(run_case, prefix):
    run_case("random_shapes", "store", 64, prefix=prefix, world=2, rounds=2, elements=2**12)


@pytest.mark.long
@pytest.mark.parametrize(("wave", "rounds"), [(1, 400), (32, 40), (64, 40)])
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_many_random_shapes(run_case, where, world, wave, rounds):
    run_case(
        "random_shapes",
        where,
        wave,
        world=world,
        seed=10**6,
        rounds=rounds,
        buffer_mib=32,
        seconds=1800,
    )


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["soft", "aab"])
def test_queues_of_two_slots(run_case, where, wave):
    run_case("random_shapes", where, wave, world=2, rounds=4, seed=seed_of(where), depth=2)


@pytest.mark.parametrize("where", ["store", "aabb"])
def test_a_process_for_each_rank(run_case, where):
    run_case("random_shapes", where, rounds=4, processes=1)


@pytest.mark.parametrize("where", ["store", "aab"])
@pytest.mark.parametrize("case", EDGES)
def test_edges(run_case, case, where):
    run_case(case, where)


@pytest.mark.parametrize("wave", [GPU, pytest.param(64, marks=pytest.mark.long)])
@pytest.mark.parametrize("where", PLACES)
def test_edges_with_wide_waves(run_case, where, wave):
    run_case("several", where, wave, cases=" ".join(EDGES), seconds=1800 if wave else 120)


@pytest.mark.parametrize("where", ["store", "aab"])
def test_shapes_of_models(run_case, where):
    run_case("shapes_of_models", where, world=2, cap=1)


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["store", "aabb"])
def test_shapes_of_models_on_a_gpu(run_case, where):
    run_case("shapes_of_models", where, None, cap=4, rounds=3, buffer_mib=128)


@pytest.mark.parametrize("wave", [pytest.param(1, marks=pytest.mark.long), GPU])
@pytest.mark.parametrize(
    "case", ["a_decode_step_at_full_size", "the_widest_rows", *cases_of("huge")]
)
def test_large_shapes(run_case, case, wave):
    run_case(case, "store", wave, rounds=2, buffer_mib=256, seconds=1800)


@pytest.mark.long
@pytest.mark.parametrize("case", ["the_widest_rows", "the_most_tokens", *cases_of("huge")])
def test_large_shapes_through_queues(run_case, case):
    run_case(case, "soft", buffer_mib=256, seconds=1800)


def test_64_ranks_as_8_nodes(run_case):
    run_case("many_ranks", "".join(node * 8 for node in "abcdefgh"))


@pytest.mark.gpu
def test_as_many_ranks_as_a_gpu_has_queues_for(run_case):
    run_case("many_ranks", "abcd" * 3, None)


def test_the_least_room_on_uneven_nodes(run_case):
    run_case(LEAST_ROOM, "abbab", rounds=2)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize(("where", "form"), [("store", {}), ("aabb", GROUPED_BY_NODE)])
def test_more_blocks_than_fit(run_case, where, form, wave):
    run_case("more_blocks_than_fit_beside_another_kernel", where, wave, **form)
