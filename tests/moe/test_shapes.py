"""Both modes against the reference. A failure names its seed, which TEST_SEED repeats."""

import pytest
from moe.settings import GPU, PLACES, cases_of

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
FEW_JOBS = [("store", 3), ("soft", 2), ("abab", None)]


def seed_of(*job):
    """So that each job meets other scenes."""
    return 100 * sum(repr(job).encode())


@pytest.mark.parametrize(("where", "world"), JOBS)
def test_random_shapes(run_case, where, world):
    run_case("random_shapes", where, world=world, seed=seed_of(where, world), rounds=16)


@pytest.mark.parametrize("wave", [32, 64])
@pytest.mark.parametrize(("where", "world"), FEW_JOBS)
def test_random_shapes_with_wide_waves(run_case, where, world, wave):
    seed = seed_of(where, wave)
    run_case("random_shapes", where, wave, world=world, seed=seed, rounds=6, elements=2**14)


@pytest.mark.gpu
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_random_shapes_on_a_gpu(run_case, where, world):
    seed = seed_of(where, world)
    run_case("random_shapes", where, None, world=world, seed=seed, rounds=40, elements=2**19)


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize(
    ("where", "wave", "rounds"), [("store", 1, 8), ("soft", 1, 4), ("abab", 1, 6), ("aab", 64, 1)]
)
def test_random_shapes_under_sanitizers(run_case, prefix, where, wave, rounds):
    settings = {"world": 3, "seed": seed_of(where, prefix.root.name), "elements": 2**13}
    run_case("random_shapes", where, wave, prefix=prefix, rounds=rounds, **settings)


@pytest.mark.long
@pytest.mark.parametrize(("wave", "rounds"), [(1, 400), (32, 40), (64, 40)])
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_many_random_shapes(run_case, where, world, wave, rounds):
    run_case("random_shapes", where, wave, world=world, seed=10**6, rounds=rounds, seconds=1800)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["soft", "aab"])
def test_queues_of_two_slots(run_case, where, wave):
    run_case("random_shapes", where, wave, world=2, rounds=4, seed=seed_of(where), depth=2)


@pytest.mark.parametrize("where", ["store", "aabb"])
def test_a_process_for_each_rank(run_case, where):
    run_case("random_shapes", where, rounds=4, processes=1)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("case", ["shapes_at_the_limits", "ranks_without_tokens"])
def test_edges(run_case, case, where, wave):
    run_case(case, where, wave)


@pytest.mark.parametrize("where", ["store", "aab"])
def test_shapes_of_models(run_case, where):
    run_case("shapes_of_models", where, world=2, cap=1)


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["store", "aabb"])
def test_shapes_of_models_on_a_gpu(run_case, where):
    run_case("shapes_of_models", where, None, cap=4, rounds=3)


@pytest.mark.parametrize("wave", [pytest.param(1, marks=pytest.mark.long), GPU])
@pytest.mark.parametrize(
    "case", ["a_decode_step_at_full_size", "the_widest_rows", *cases_of("huge")]
)
def test_large_shapes(run_case, case, wave):
    run_case(case, "store", wave, rounds=3, seconds=1800)


@pytest.mark.long
@pytest.mark.parametrize("case", ["the_widest_rows", "the_most_tokens", *cases_of("huge")])
def test_large_shapes_through_queues(run_case, case):
    run_case(case, "soft", seconds=1800)


@pytest.mark.parametrize("wave", [1, GPU])
def test_64_ranks_as_8_nodes(run_case, wave):
    run_case("many_ranks", "".join(node * 8 for node in "abcdefgh"), wave)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["store", "soft", "abbab"])
def test_the_least_room(run_case, where, wave):
    run_case("high_throughput_works_in_the_least_room", where, wave)


@pytest.mark.parametrize("wave", [1, GPU])
def test_more_blocks_than_fit(run_case, wave):
    run_case("more_blocks_than_fit_beside_another_kernel", "store", wave)
