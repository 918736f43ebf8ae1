"""Runs a case of tests/moe with a daemon of its own."""

import pytest
from moe.settings import variables_for


@pytest.fixture
def run_case(start_daemon, plain):
    """run_case(case, where, wave). The other keywords become TEST_ variables."""

    def run(case, where, wave=1, flags=(), prefix=plain, seconds=120, expect=0, **settings):
        variables = variables_for(prefix, where, wave, **settings)
        daemon = start_daemon(prefix, *flags)
        return daemon.run("tests/moe", case, seconds=seconds, expect=expect, **variables)

    return run
