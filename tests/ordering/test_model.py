"""The protocol holds in every state of the model, and fails with any part of it taken out."""

import time

import pytest
from ordering.fences import RULES
from ordering.verifier import CutShortError, removable_parts, search

PROPERTIES = [
    "wqes_are_written",
    "slots_are_free",
    "doorbell_rises",
    "all_is_rung",
    "holder_advances",
    "chain_is_whole",
]

# The ring and the marks both wrap. Writers are always three.
ENGINE = {
    "total_slots": 3,
    "largest_claim": 1,
    "ring_depth": 2,
    "marks_per_word": 1,
    "mark_words": 2,
}
SHAPES = {
    "engine": ENGINE,
    "direct": ENGINE | {"direct": 1, "largest_claim": 2, "marks_per_word": 2},
    "private": ENGINE | {"private_turns": 1, "largest_claim": 2},
    "batches": ENGINE | {"batches": 1, "largest_claim": 2},
    # Shallower than any real ring, so that three slots can put a writer two laps behind.
    "one_slot": ENGINE | {"ring_depth": 1},
    "split": ENGINE | {"separate_lock": 1, "total_slots": 2},
}
LARGE_SHAPES = {
    "engine": ENGINE | {"total_slots": 4},
    "direct": SHAPES["direct"] | {"total_slots": 4, "largest_claim": 1},
    "split": ENGINE | {"separate_lock": 1},
}

# What is taken out, of which shape, and the property that then fails.
REMOVALS = [
    ("wqes_before_ready", "engine", "wqes_are_written"),
    ("acquire_after_lock", "engine", "doorbell_rises"),
    ("acquire_after_marks", "engine", "chain_is_whole"),
    ("acquire_after_hint", "engine", "chain_is_whole"),
    ("ready_before_doorbell", "engine", "wqes_are_written"),
    ("ready_before_doorbell", "engine", "holder_advances"),
    ("ready_before_doorbell", "direct", "chain_is_whole"),
    ("record_before_doorbell", "direct", "all_is_rung"),
    ("doorbell_before_unlock", "engine", "doorbell_rises"),
    ("fence_after_mark", "split", "all_is_rung"),
    ("fence_after_unlock", "split", "all_is_rung"),
    ("work_before_sharing", "private", "doorbell_rises"),
    ("sharing_before_work", "private", "doorbell_rises"),
    ("wait_for_room", "engine", "slots_are_free"),
    ("room_check_in_pass", "one_slot", "all_is_rung"),
]
FALSE_CLAIMS = {
    "never_fast": "engine",
    "never_passed": "engine",
    "never_combined": "engine",
    "never_full": "engine",
    "never_private": "private",
}


@pytest.fixture
def verify(plain, tmp_path):
    def run(shape, *switches, **limits):
        settings = shape | dict.fromkeys(switches, 1)
        return search(plain, "posting", tmp_path, settings, **limits)

    return run


@pytest.mark.parametrize("shape", SHAPES)
def test_every_property_holds(verify, shape):
    assert verify(SHAPES[shape], *PROPERTIES).broken is None


@pytest.mark.long
@pytest.mark.parametrize("shape", LARGE_SHAPES)
def test_every_property_holds_with_one_more_slot(verify, shape, capsys):
    began = time.monotonic()
    verdict = verify(LARGE_SHAPES[shape], *PROPERTIES, hash_bits=24)
    assert verdict.broken is None
    with capsys.disabled():
        print(f"\n{shape}: {verdict.states:,} states in {time.monotonic() - began:.0f} s")


@pytest.mark.parametrize(("part", "shape", "broken"), REMOVALS)
def test_a_removal_breaks_its_property(verify, part, shape, broken):
    assert verify(SHAPES[shape], f"no_{part}", broken).broken == broken


@pytest.mark.parametrize("claim", FALSE_CLAIMS)
def test_the_search_reaches_each_case(verify, claim):
    assert verify(SHAPES[FALSE_CLAIMS[claim]], claim).broken == claim


def test_a_search_that_is_cut_short_proves_nothing(verify):
    with pytest.raises(CutShortError):
        verify(ENGINE, *PROPERTIES, depth=50)


def test_every_part_is_taken_out_and_every_property_can_fail():
    parts = {part for part, _, _ in REMOVALS}
    assert parts == removable_parts("posting")
    assert parts >= set(RULES)
    assert {broken for _, _, broken in REMOVALS} == set(PROPERTIES)
