"""The shipped high-throughput kernels with their options, on the cases of tests/moe/test_ht.py."""

import pytest
from amdgpu.settings import JOBS, TARGETS, in_turn, seed_of
from moe.test_ht import BAD_INPUT, FORMS, GRAPH, LIMITS, MODEL, RANDOM


@pytest.mark.parametrize(("target", "where", "world"), in_turn(*JOBS))
def test_random_options(run_case, target, where, world):
    run_case(target, "moe", RANDOM, where, world=world, seed=seed_of(target, where), rounds=8)


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_many_random_options(run_case, target, where, world):
    run_case(target, "moe", RANDOM, where, world=world, seed=10**6, rounds=100)


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
def test_limits(run_case, target):
    run_case(target, "moe", LIMITS, "aab")


@pytest.mark.parametrize(("target", "case"), in_turn(*((case,) for case in [MODEL, *BAD_INPUT])))
def test_a_model_and_bad_input(run_case, target, case):
    run_case(target, "moe", case, "aab")


@pytest.mark.parametrize(("target", "form"), in_turn(*((form,) for form in FORMS)))
def test_graphs(run_case, target, form):
    run_case(target, "moe", GRAPH, "store", world=2, **FORMS[form])
