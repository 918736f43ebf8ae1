"""Runs a case of tests/moe with a daemon of its own."""

import re

import pytest
from moe.settings import DEADLINES_MS, variables_for

# A case says so itself, or it finds a timeout that names another rank than the one that was due.
LATE_BYSTANDER = "innocent|the fault is 'deadline passed'"


@pytest.fixture
def run_case(start_daemon, plain):
    """run_case(case, where, wave). The other keywords become TEST_ variables."""

    def run(case, where, wave=1, flags=(), prefix=plain, seconds=120, expect=0, **settings):
        variables = variables_for(prefix, where, wave, **settings)
        daemon = start_daemon(prefix, *flags)
        return daemon.run("tests/moe", case, seconds=seconds, expect=expect, **variables)

    return run


@pytest.fixture
def run_with_deadline(run_case):
    """A loaded machine can hold up any rank. Only then does the case get a longer deadline."""

    def run(case, where, wave=1, deadlines=DEADLINES_MS, **settings):
        for deadline in deadlines:
            result = run_case(case, where, wave, expect=None, deadline_ms=deadline, **settings)
            if result.returncode == 0 or not re.search(LATE_BYSTANDER, result.stderr):
                break
        assert result.returncode == 0, result.stderr

    return run
