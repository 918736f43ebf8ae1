"""Sequences of calls, bad input, and the life of a buffer."""

import pytest
from moe.settings import GPU, GROUPED_BY_NODE, OUT_OF_ORDER, PLAIN_BY_NODE, cases_of

from support.rig import wait_until

SOAK = "skewed_ranks_are_exact_in_every_round"
UNTIDY = "ranks_exit_without_destroying"
CASES = cases_of("state", "refusals", "mismatches", "faults", "life")


@pytest.mark.parametrize("where", ["store", "aab", pytest.param("soft", marks=pytest.mark.long)])
@pytest.mark.parametrize("case", CASES)
def test_on_each_path(run_case, case, where):
    run_case(case, where)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize(("where", "form"), [("aab", PLAIN_BY_NODE), ("abab", GROUPED_BY_NODE)])
def test_with_sums_by_node(run_case, where, form, wave):
    cases = " ".join(case for case in cases_of("state", "life") if case != UNTIDY)
    run_case("several", where, wave, cases=cases, **form)


@pytest.mark.parametrize("prefix", ["asan"], indirect=True)
@pytest.mark.parametrize("case", CASES)
def test_under_asan(run_case, prefix, case):
    run_case(case, "aab", prefix=prefix, rounds=3)


# Not "mismatches": ranks with different layouts write over each other, within the buffer.
@pytest.mark.parametrize("prefix", ["tsan"], indirect=True)
@pytest.mark.parametrize("case", cases_of("state", "life"))
def test_under_tsan(run_case, prefix, case):
    run_case(case, "store", prefix=prefix, rounds=3)


@pytest.mark.parametrize("wave", [GPU, pytest.param(32, marks=pytest.mark.long)])
@pytest.mark.parametrize("where", ["store", "aab"])
def test_with_wide_waves(run_case, where, wave):
    cases = " ".join(case for case in CASES if case != UNTIDY)
    run_case("several", where, wave, cases=cases, seconds=1800 if wave else 120)


@pytest.mark.parametrize("where", ["soft", "aabb"])
@pytest.mark.parametrize(
    ("wave", "rounds"),
    [
        (1, 20),
        pytest.param(1, 1000, marks=pytest.mark.long),
        pytest.param(None, 100, marks=pytest.mark.gpu),
    ],
)
def test_queues_that_lag_each_other(run_case, where, wave, rounds):
    run_case(SOAK, where, wave, OUT_OF_ORDER, rounds=rounds, seconds=1800)


@pytest.mark.parametrize("wave", [pytest.param(1, marks=pytest.mark.long), GPU])
def test_soak_of_stores(run_case, wave):
    run_case(SOAK, "store", wave, rounds=1000, seconds=1800)


def test_ranks_that_exit_untidily_leave_nothing_in_the_daemon(start_daemon, plain):
    daemon = start_daemon(plain)
    daemon.run("tests/moe", UNTIDY, TEST_LAYOUT="aab")
    wait_until(lambda: not daemon.ask("jobs") and not daemon.ask("queues"), "the job to go")
