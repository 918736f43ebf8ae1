"""Buffers with `by_node`, which have QPs only to their rails."""

import pytest
from moe.settings import DEADLINES_MS, GPU, GROUPED_BY_NODE, LEAST_HEAP, OUT_OF_ORDER, PLAIN_BY_NODE

ROUNDS = "calls_by_node_are_right_and_post_only_to_rails"
GIVEN_UP = "a_rank_that_was_given_up_hears_so_and_writes_no_outputs"
PLAIN = PLAIN_BY_NODE | {"by_node": 1}
GROUPED = GROUPED_BY_NODE | {"by_node": 1}


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize(
    ("where", "form"), [("aabb", PLAIN), ("abcabc", GROUPED), ("aaabbb", GROUPED)]
)
def test_rounds(run_case, where, form, wave):
    run_case(ROUNDS, where, wave, **form)


def test_rounds_on_queues_that_lag_each_other(run_case):
    run_case(ROUNDS, "aabbcc", flags=OUT_OF_ORDER, seed=100, **PLAIN)


@pytest.mark.parametrize("where", ["store", "soft", "abbab"])
def test_other_nodes_do_without_the_relay(run_case, where):
    run_case(ROUNDS, where, world=3, unequal=1, rounds=2, **PLAIN)


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
def test_under_sanitizers(run_case, prefix):
    run_case(ROUNDS, "aabb", prefix=prefix, rounds=2, **GROUPED)


@pytest.mark.parametrize("wave", [32, pytest.param(64, marks=pytest.mark.long)])
def test_with_wide_waves(run_case, wave):
    run_case(ROUNDS, "aabb", wave, rounds=1, **GROUPED)


def test_random_shapes_in_the_least_heap(run_case):
    run_case("random_shapes", "abcabc", by_node=1, rounds=16, elements=2**13, **LEAST_HEAP)


def test_the_heap_that_a_buffer_takes(run_case):
    run_case("a_buffer_takes_the_heap_that_its_options_ask_for", "aabb")


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize(
    "case",
    ["what_cannot_go_by_node_is_refused", "a_rank_that_refuses_a_combine_is_named_on_other_nodes"],
)
def test_refusals(run_case, case, wave):
    run_case(case, "aabb", wave, **PLAIN)


@pytest.mark.parametrize(
    "case",
    [
        "a_dead_rank_is_named_by_every_survivor",
        "survivors_of_a_killed_forwarder_are_right_or_name_it",
    ],
)
def test_deaths(run_case, case):
    run_case(case, "aabbcc", victim=2, **GROUPED)


@pytest.mark.parametrize(
    "case",
    [
        "a_late_rank_is_named_and_later_calls_fail_at_once",
        GIVEN_UP,
        "calls_go_on_after_a_late_rank_once_masks_are_cleared",
    ],
)
def test_late_ranks(run_with_deadline, case):
    run_with_deadline(case, "aabb", **PLAIN)


@pytest.mark.gpu
def test_a_late_forwarder_on_a_gpu(run_with_deadline):
    run_with_deadline(GIVEN_UP, "aabb", None, deadlines=DEADLINES_MS[1:], **PLAIN)
