"""Ranks that die or are late, with shrink and without."""

import signal

import pytest
from moe.settings import DEADLINES_MS, GROUPED_BY_NODE, OUT_OF_ORDER, PLAIN_BY_NODE, cases_of
from moe.stopping import CAUSES, STOPS, check_stop

LEAVER = "a_rank_that_has_finished_and_left_fails_no_zero_copy_combine"
DEATHS = [case for case in cases_of("deaths") if case != LEAVER]
STOPPED = "a_stopped_rank_loses_nothing_and_its_wait_is_counted"
WAITER = "a_rank_that_waits_for_a_third_is_not_masked"
MISSED_DEADLINES = [case for case in cases_of("lateness") if case not in (STOPPED, WAITER)]
KILLED_FORWARDER = "survivors_of_a_killed_forwarder_are_right_or_name_it"
LATE_FORWARDER = "a_rank_that_is_given_up_in_mid_call_gets_and_gives_no_wrong_rows"
LOW_LATENCY_CALLS = 0b00011


# Across nodes each rank is a gateway for some other.
@pytest.mark.parametrize(("where", "victim"), [("store", 0), ("soft", 3), ("abbb", 2)])
@pytest.mark.parametrize("case", DEATHS)
def test_deaths(run_case, case, where, victim):
    run_case(case, where, victim=victim)


@pytest.mark.parametrize("prefix", ["asan"], indirect=True)
@pytest.mark.parametrize("case", DEATHS)
def test_deaths_under_a_sanitizer(run_case, prefix, case):
    run_case(case, "aabb", prefix=prefix, rounds=4)


@pytest.mark.parametrize(("where", "form"), [("aab", PLAIN_BY_NODE), ("abab", GROUPED_BY_NODE)])
@pytest.mark.parametrize(
    "case",
    ["a_dead_rank_is_named_by_every_survivor", "a_dead_rank_is_masked_and_the_rest_is_right"],
)
def test_deaths_with_sums_by_node(run_case, case, where, form):
    run_case(case, where, calls=LOW_LATENCY_CALLS, **form)


@pytest.mark.parametrize(
    ("where", "victim", "flags"), [("aabb", 0, []), ("abcabc", 4, OUT_OF_ORDER)]
)
def test_a_killed_forwarder(run_case, where, victim, flags):
    run_case(KILLED_FORWARDER, where, flags=flags, victim=victim)


def test_a_late_forwarder(run_with_deadline):
    run_with_deadline(LATE_FORWARDER, "aabb")


@pytest.mark.long
@pytest.mark.parametrize("victim", range(4))
@pytest.mark.parametrize("where", ["aabb", "aaabbb", "abcabc"])
@pytest.mark.parametrize("case", [KILLED_FORWARDER, LATE_FORWARDER])
def test_the_loss_of_each_forwarder(run_with_deadline, case, where, victim):
    run_with_deadline(case, where, victim=victim, rounds=40, seconds=600)


@pytest.mark.parametrize("where", ["store", "soft", "ab"])
def test_a_rank_that_leaves_early(run_case, where):
    run_case(LEAVER, where)


@pytest.mark.long
@pytest.mark.parametrize("victim", range(4))
@pytest.mark.parametrize("where", ["store", "soft", "aabb", "abbb", "aabbcc"])
@pytest.mark.parametrize("case", DEATHS)
def test_the_death_of_each_rank(run_case, case, where, victim):
    run_case(case, where, victim=victim, rounds=40)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    ["a_dead_rank_is_named_by_every_survivor", "a_dead_rank_is_masked_and_the_rest_is_right"],
)
def test_a_death_on_a_gpu(run_case, case):
    before_each_combine = 0b10010
    run_case(case, "store", None, world=2, calls=before_each_combine)


@pytest.mark.parametrize("where", ["store", "abb"])
@pytest.mark.parametrize("case", [*MISSED_DEADLINES, WAITER])
def test_missed_deadlines(run_with_deadline, case, where):
    run_with_deadline(case, where)


@pytest.mark.parametrize("case", MISSED_DEADLINES)
def test_missed_deadlines_with_sums_by_node(run_with_deadline, case):
    run_with_deadline(case, "aabb", calls=LOW_LATENCY_CALLS, **GROUPED_BY_NODE)


@pytest.mark.gpu
def test_a_missed_deadline_on_a_gpu(run_with_deadline):
    run_with_deadline(WAITER, "store", None, deadlines=DEADLINES_MS[1:])


def test_a_stopped_rank(run_with_deadline):
    run_with_deadline(STOPPED, "abb")


@pytest.mark.long
@pytest.mark.parametrize("where", ["store", "soft", "abb"])
def test_a_rank_that_is_stopped_for_two_seconds(run_with_deadline, where):
    run_with_deadline(STOPPED, where, deadlines=[2000])


@pytest.mark.parametrize(("cause", "graph", "where", "wave"), STOPS)
def test_a_failed_call_stops_its_stream(run_case, cause, graph, where, wave):
    # With a late rank, only calls that need none before them, which could miss the short deadline.
    calls = 0b00101 if cause == "is_late" else 0b11111 if wave else 0b01000 << graph | 0b10 >> graph
    settings = {"cause": CAUSES.index(cause), "graph": graph, "calls": calls, "deadline_ms": 100}
    result = run_case("a_failed_call_stops_its_stream", where, wave, expect=None, **settings)
    check_stop(result, cause, calls.bit_count())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGSTOP])
def test_the_loss_of_its_own_daemon_masks_no_peer(run_case, number):
    run_case("the_loss_of_its_own_daemon_masks_no_peer", "soft", signal=int(number), deadline_ms=40)


def test_stores_carry_on_with_shrink_and_no_daemon(run_case):
    run_case("the_loss_of_its_own_daemon_masks_no_peer", "store")


def test_a_stalled_queue_sends_no_rows_that_have_changed(run_with_deadline):
    case = "rows_that_a_stalled_queue_sends_after_a_failed_call_are_not_taken"
    run_with_deadline(case, "soft", calls=LOW_LATENCY_CALLS)


def test_a_mask_by_hand_revokes_no_earlier_signal(run_case):
    run_case("a_mask_by_hand_lets_the_signals_of_earlier_calls_out", "soft", deadline_ms=200)


@pytest.mark.parametrize("case", cases_of("revocations"))
def test_revocations(run_case, case):
    run_case(case, "soft", deadline_ms=400)
