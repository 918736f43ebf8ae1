"""High throughput's layouts, payloads, types and orders of sums. TEST_SEED repeats a failure."""

import pytest
from moe.settings import GPU, cases_of
from moe.test_shapes import FEW_JOBS, GPU_JOBS, JOBS, LEAST_ROOM, seed_of

RANDOM = "random_options_of_high_throughput"
LIMITS = "grouped_rows_at_the_limits"
MODEL = "each_order_of_sums_in_the_shape_of_a_model"
BAD_INPUT = cases_of("ht_bad_input")
GRAPH = "a_graph_replays_with_new_inputs_between_eager_calls"
TWINS = "high_throughput_sums_have_the_same_bits_on_every_rank"
DEATHS = [
    "a_dead_rank_is_named_by_every_survivor",
    "a_dead_rank_is_masked_and_the_rest_is_right",
    "a_dead_rank_that_is_unmasked_fails_no_combine",
]
HT_CALLS = 0b11100
# The values of epd_moe_rows and epd_moe_sums that make the other suites' cases use them.
FORMS = {
    "plain": {"ht_rows": 2, "ht_sums": 1},
    "grouped": {"ht_rows": 3, "ht_sums": 1},
    "grouped_by_node": {"ht_rows": 3, "ht_sums": 3},
}


@pytest.mark.parametrize(("where", "world"), JOBS)
def test_random_options(run_case, where, world):
    run_case(RANDOM, where, world=world, seed=seed_of(where, world), rounds=24)


@pytest.mark.parametrize("wave", [32, 64])
@pytest.mark.parametrize(("where", "world"), FEW_JOBS)
def test_random_options_with_wide_waves(run_case, where, world, wave):
    run_case(RANDOM, where, wave, world=world, seed=seed_of(where, wave), rounds=6, elements=2**12)


@pytest.mark.gpu
@pytest.mark.parametrize("goes_on", [0, 1])
@pytest.mark.parametrize(("where", "world"), GPU_JOBS)
def test_random_options_on_a_gpu(run_case, where, world, goes_on):
    settings = {"rounds": 32, "elements": 2**18, "buffer_mib": 32, "goes_on": goes_on}
    run_case(RANDOM, where, None, world=world, seed=seed_of(where, world, goes_on), **settings)


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize("where", ["store", "aabb"])
def test_random_options_under_sanitizers(run_case, prefix, where):
    seed = seed_of(where, prefix.root.name)
    run_case(RANDOM, where, prefix=prefix, world=3, seed=seed, rounds=8, elements=2**12)


@pytest.mark.long
@pytest.mark.parametrize(("wave", "rounds"), [(1, 400), (32, 40), (64, 40)])
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_many_random_options(run_case, where, world, wave, rounds):
    run_case(RANDOM, where, wave, world=world, seed=10**6, rounds=rounds, seconds=1800)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["store", "ababc"])
@pytest.mark.parametrize("case", [LIMITS, MODEL])
def test_edges(run_case, case, where, wave):
    run_case(case, where, wave)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["store", "aab"])
def test_bad_input(run_case, where, wave):
    run_case("several", where, wave, cases=" ".join(BAD_INPUT))


@pytest.mark.parametrize("prefix", ["asan"], indirect=True)
def test_bad_input_under_asan(run_case, prefix):
    run_case("several", "aab", prefix=prefix, cases=" ".join(BAD_INPUT))


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("form", FORMS)
def test_graphs_and_equal_bits_on_all_ranks(run_case, form, wave):
    run_case("several", "abab", wave, cases=f"{GRAPH} {TWINS}", **FORMS[form])


@pytest.mark.parametrize("form", FORMS)
def test_the_least_room(run_case, form):
    run_case(LEAST_ROOM, "aab", **FORMS[form])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", DEATHS)
def test_deaths(run_case, case, form):
    run_case(case, "abbb", victim=2, calls=HT_CALLS, **FORMS[form])


def test_a_death_in_the_middle_of_a_call(run_case):
    settings = FORMS["grouped_by_node"] | {"victim": 2, "calls": HT_CALLS}
    run_case("a_rank_dies_in_the_middle_of_a_call", "abbb", **settings)
