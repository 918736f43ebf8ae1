"""How a process ends after a fault."""

import json
import signal
import sys
from pathlib import Path

import pytest

from support.rig import CHECKOUT_SITE, HANG_SECONDS, process_group

CAUSE = "token 0 names expert 99"
UNRAISED = {"keeps_the_buffer": 1, "drops_the_buffer": 1, "never_destroys_the_buffer": 1}


def check_endings(ranks, on_fault, codes):
    """Gives each program's stderr."""
    variables = ranks.variables() | {"EPD_ON_FAULT": on_fault, "PYTHONPATH": CHECKOUT_SITE}
    command = [sys.executable, Path(__file__).with_name("endings.py"), *codes]
    with process_group(command, variables) as process:
        endings = json.loads(process.communicate(timeout=HANG_SECONDS)[0])
    assert {name: code for name, (code, _) in endings.items()} == codes, endings
    return {name: errors for name, (_, errors) in endings.items()}


def test_a_fault_that_is_never_raised_spoils_only_an_exit_with_0(on_store, device):
    codes = UNRAISED | {"exits_with_3": 3, "has_exit_handlers": 1, "is_a_forked_worker": 1}
    if device == "cpu":  # CUDA itself does not survive a fork
        codes["forks_afterwards"] = 1
    errors = check_endings(on_store, "continue", codes | {"catches_it": 0})
    assert "epd:" not in errors.pop("catches_it")
    for text in errors.values():
        assert CAUSE in text and "Traceback" not in text
    assert "Python's handler" in errors["has_exit_handlers"]
    assert "libc's handler" in errors["has_exit_handlers"]
    assert device != "cpu" or "the child's status is 0" in errors["forks_afterwards"]


@pytest.mark.parametrize("device", ["cpu"])
def test_a_stop_on_the_cpu_aborts_and_says_why(on_store):
    errors = check_endings(on_store, "stop", {"catches_it": -signal.SIGABRT})["catches_it"]
    assert "stops its stream" in errors and CAUSE in errors


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_process_with_a_stopped_gpu_ends_in_order_and_says_why(on_store):
    codes = UNRAISED | {"catches_it": 0, "exits_with_3": 3, "ends_with_torchs_error": 1}
    for text in check_endings(on_store, None, codes).values():
        assert "stops its stream" in text and CAUSE in text
        assert "Exception ignored" not in text
