"""Runs a case of tests/moe with a daemon of its own."""

import re

import pytest
from moe.settings import DEADLINES_MS, variables_for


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
            # A late innocent rank can also show in whom a timeout names.
            if result.returncode == 0 or not re.search("innocent|deadline passed", result.stderr):
                break
        assert result.returncode == 0, result.stderr

    return run
