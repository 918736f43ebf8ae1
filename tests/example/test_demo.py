"""What `make demo` runs."""

import re

import pytest

from support.rig import SOURCE


def run_demo(prefix, **options):
    script = SOURCE / "tools/scripts/demo.sh"
    return prefix.run("bin/epctl", "run", "--private", "--", script, prefix.root, **options)


def check_output(text, platforms):
    assert re.search(r"^JOB .* QPN .* COMPLETED", text, re.M)
    assert len(re.findall(r"^epbench .* soft ", text, re.M)) == 2
    for benchmark in ("put", "moe"):
        assert re.search(rf"{benchmark}: 2 ranks on .* \(({platforms})\), path soft", text)
    assert text.splitlines()[-1].startswith("verified")


def test_it_shows_the_queues_and_verifies(plain):
    check_output(run_demo(plain).stdout, "cpu")


@pytest.mark.gpu
def test_it_uses_the_gpu(plain):
    check_output(run_demo(plain, EPD_PLATFORM=None).stdout, "cuda|hip")


def test_it_fails_if_the_job_does(plain):
    result = run_demo(plain, expect=1, EPD_PLATFORM="tpu")
    assert "verified" not in result.stdout
    assert result.stderr.count("no platform 'tpu'") == 1
