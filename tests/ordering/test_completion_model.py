"""Polling is right in every state of the model, and not with any part taken out."""

import pytest
from ordering.verifier import removable_parts, search

PROPERTIES = ["nothing_is_early", "polls_advance", "one_read", "cause_is_first"]

# What is taken out, and the property that then fails.
REMOVALS = [
    ("count", "polls_advance"),
    ("count", "one_read"),
    ("last_signal", "polls_advance"),
    ("counter", "nothing_is_early"),
    ("lap_limit", "nothing_is_early"),
    ("bisection", "cause_is_first"),
]


@pytest.fixture
def broken_by(plain, tmp_path):
    def run(*switches):
        return search(plain, "completions", tmp_path, dict.fromkeys(switches, 1)).broken

    return run


def test_every_property_holds(broken_by):
    assert broken_by(*PROPERTIES) is None


@pytest.mark.parametrize(("part", "broken"), REMOVALS)
def test_a_removal_breaks_its_property(broken_by, part, broken):
    assert broken_by(f"no_{part}", broken) == broken


@pytest.mark.parametrize("claim", ["never_short", "never_lapped"])
def test_the_search_reaches_each_case(broken_by, claim):
    assert broken_by(claim) == claim


def test_every_part_is_taken_out_and_every_property_can_fail():
    assert {part for part, _ in REMOVALS} == removable_parts("completions")
    assert {broken for _, broken in REMOVALS} == set(PROPERTIES)
