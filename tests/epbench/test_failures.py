"""Runs that must not pass: a benchmark that cannot fail verifies nothing."""

import json
import os
import signal

import pytest
from epbench.spoiler import spoil_heaps

from support.rig import HANG_SECONDS, wait_until

EXIT_FAILED = 1
EXIT_NO_DAEMON = 3


def error_in(stdout):
    report = json.loads(stdout)
    assert report["verified"] is False
    return report["error"]


def start_long_run(daemon, line):
    """It outlasts any test that fails to stop it."""
    return daemon.spawn("bin/epbench", *line.split(), "--seconds", 10 * HANG_SECONDS, "--json")


def final_error(run):
    stdout, stderr = run.communicate(timeout=HANG_SECONDS)
    assert run.returncode == EXIT_FAILED, stdout + stderr
    return error_in(stdout)


def pids_of_both_ranks(daemon):
    pids = [rank["pid"] for job in daemon.ask("jobs") for rank in job["ranks"]]
    return pids if len(pids) == 2 else None


@pytest.mark.parametrize(
    "line",
    [
        "put --path store --size 64K",
        "put --path soft --size 64K",
        "get --path store --size 64K",
        "get --path soft --size 64K",
        "atomic --path store",
        "atomic --path soft",
        "post --waves 1",
        "setup",
    ],
)
def test_wrong_data(start_daemon, plain, line):
    daemon = start_daemon(plain)
    with start_long_run(daemon, line) as run:
        wait_until(lambda: spoil_heaps(daemon) or run.poll() is not None, "the check to fail")
        assert "wrong data" in final_error(run)


@pytest.mark.parametrize("path", ["store", "soft"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank(daemon, path, victim):
    with start_long_run(daemon, f"atomic --path {path}") as run:
        pids = wait_until(lambda: pids_of_both_ranks(daemon), "the ranks")
        os.kill(pids[victim], signal.SIGKILL)
        assert f"rank {victim}" in final_error(run)


def test_a_killed_daemon(daemon):
    with start_long_run(daemon, "atomic --path soft") as run:
        wait_until(lambda: pids_of_both_ranks(daemon), "the ranks")
        daemon.process.kill()
        assert "daemon" in final_error(run)


def test_no_daemon(prefix):
    result = prefix.run("bin/epbench", "put", "--json", expect=EXIT_NO_DAEMON)
    assert "/nonexistent/epd.sock" in error_in(result.stdout)


def test_the_table_of_a_failed_run_never_says_verified(prefix):
    assert "verified" not in prefix.run("bin/epbench", "put", expect=EXIT_NO_DAEMON).stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("put --path direct", "path direct is forced"),
        ("put --path store --idle-queues 4", "--idle-queues needs queues"),
        ("put --size 1T", "free"),
    ],
)
def test_what_cannot_be_had_is_named(daemon, line, words):
    result = daemon.run("bin/epbench", *line.split(), "--json", expect=None)
    assert result.returncode != 0
    assert words in error_in(result.stdout)
    assert words in result.stderr
