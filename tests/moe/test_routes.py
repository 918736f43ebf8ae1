"""Low latency on each of its routes, with calls that overlap and rows that come late."""

import pytest
from moe.settings import GPU, OUT_OF_ORDER, cases_of

EARLY_EXPERTS = "early_experts_rows_do_not_wait_for_late_ones"
FLOOD = "one_rank_returns_all_rows_through_the_least_heap"
SCHEDULES = "no_mix_of_tickets_and_orders_deadlocks"
CASES = [case for case in cases_of("routes", "overlap", "signals") if case != EARLY_EXPERTS]
MIXES_OF_4_RANKS = 7**4


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["store", "aabb", "abbab"])
@pytest.mark.parametrize("case", CASES)
def test_on_each_place(run_case, case, where, wave):
    run_case(case, where, wave)


@pytest.mark.parametrize("case", CASES)
def test_on_queues_that_lag_each_other(run_case, case):
    run_case(case, "abab", flags=OUT_OF_ORDER, seed=100, goes_on=1)


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize("case", CASES)
def test_under_sanitizers(run_case, prefix, case):
    run_case(case, "aab", prefix=prefix, seed=200, rounds=2)


def test_padding_by_waves_that_do_not_watch(run_case):
    run_case("padding_is_zeroed_by_the_counts_of_a_late_rank_too", "store", 32)


@pytest.mark.long
@pytest.mark.parametrize("wave", [32, 64])
@pytest.mark.parametrize("case", CASES)
def test_with_wide_waves(run_case, case, wave):
    run_case(case, "aabb", wave, seconds=1800)


@pytest.mark.long
@pytest.mark.parametrize("where", ["aabb", "abbb"])
def test_every_mix_of_tickets_and_orders(run_case, where):
    run_case(SCHEDULES, where, rounds=MIXES_OF_4_RANKS, seconds=1800)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["soft", "aabb"])
def test_many_rows_on_queues_of_two_slots(run_case, where, wave):
    run_case(FLOOD, where, wave, depth=2)


@pytest.mark.parametrize("where", ["soft", "aabb"])
def test_early_experts(run_case, where):
    run_case(EARLY_EXPERTS, where)
