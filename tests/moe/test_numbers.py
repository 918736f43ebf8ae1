"""Conversions and sizes, which need no second rank."""

import pytest
from moe.settings import GPU, cases_of

EVERY_PEAK = "every_magnitude_scales_its_block"
EVERY_SCALE = "every_value_is_encoded_under_every_scale"


@pytest.mark.parametrize("wave", [1, GPU])
def test_conversions(run_case, wave):
    run_case("every_bf16_value_is_converted_to_the_nearest", "store", wave)


def encodings_for(prefix, wave):
    return prefix.root / ("tests/moe-encodings" + (f"-wave{wave}" if wave in (32, 64) else ""))


@pytest.mark.parametrize(
    ("case", "wave"),
    [
        pytest.param(case, wave, marks=[pytest.mark.long] * (case == EVERY_PEAK and wave > 1))
        for case in cases_of("encodings")
        for wave in (1, 32, 64)
    ],
)
def test_encodings(run_case, plain, case, wave):
    run_case(case, "store", wave, probes=encodings_for(plain, wave))


@pytest.mark.gpu
@pytest.mark.parametrize("case", cases_of("encodings"))
def test_encodings_on_a_gpu(run_case, plain, case):
    run_case(case, "store", None, probes=encodings_for(plain, None), every_value=1)


@pytest.mark.long
@pytest.mark.parametrize("wave", [1, 32, 64])
def test_values_far_below_their_peak(run_case, plain, wave):
    """With one lane, it tries every pair of a value and a peak."""
    settings = {"probes": encodings_for(plain, wave), "every_octave": int(wave == 1)}
    run_case(EVERY_SCALE, "store", wave, seconds=1800, every_value=1, **settings)


@pytest.mark.parametrize("case", cases_of("sizes", "format_table"))
def test_sizes(plain, case):
    plain.run("tests/moe", case)
