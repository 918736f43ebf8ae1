"""Conversions and sizes, which need no second rank."""

import pytest
from moe.settings import GPU, cases_of


@pytest.mark.parametrize("wave", [1, GPU])
def test_conversions(run_case, wave):
    run_case("every_bf16_value_is_converted_to_the_nearest", "store", wave)


@pytest.mark.parametrize("case", cases_of("sizes"))
def test_sizes(plain, case):
    plain.run("tests/moe", case)
