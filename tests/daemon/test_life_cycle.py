"""Starting, idling, cleaning up and stopping."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from support.rig import Daemon, wait_until

QUIET_SECONDS = 0.3


def test_help_and_version_start_nothing(plain):
    text = plain.run("bin/epd", "--help").stdout
    assert all(flag in text for flag in ("--socket PATH", "--backend NAME", "--log-level"))
    assert plain.run("bin/epd", "--version").stdout.startswith("epd 0.")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--bogus"], "there is no option --bogus; see --help"),
        (["-x"], "there is no option -x"),
        (["--socket"], "--socket needs a value"),
        (["stray"], "unexpected argument 'stray'"),
        (["--backend", "tcp"], "there is no backend 'tcp'; use auto, mlx5"),
        (["--log-level", "loud"], "use error, warning or info"),
        (["--soft-delay", "-1"], "--soft-delay must be a whole number from 0 to"),
        (["--soft-seed", 2**64], "--soft-seed must be a whole number"),
    ],
)
def test_wrong_usage(plain, folder, flags, words):
    assert words in plain.run("bin/epd", *flags, expect=2, EPD_SOCKET=folder / "unused").stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [("file", "is not a socket"), ("file/below", "cannot listen"), ("n" * 200, "1 to 107 bytes")],
    ids=["file", "below_a_file", "too_long"],
)
def test_an_unusable_path_is_left_alone(prefix, folder, name, words):
    (folder / "file").write_text("precious")
    complaint = prefix.run("bin/epd", "--socket", folder / name, expect=1).stderr
    assert words in complaint and "choose another" in complaint
    assert (folder / "file").read_text() == "precious"


def test_a_second_daemon_leaves_the_first_in_place(daemon):
    assert "already in use; stop that daemon" in daemon.run("bin/epd", expect=1).stderr
    assert daemon.ask("status")["pid"] == daemon.process.pid


@contextlib.contextmanager
def successor_of(daemon):
    successor = Daemon(daemon.prefix, daemon.socket)
    try:
        yield successor
    finally:
        successor.stop()


def test_a_stale_socket_is_taken_over(daemon):
    daemon.process.kill()
    daemon.process.wait()
    assert daemon.socket.is_socket()
    with successor_of(daemon) as successor:
        assert successor.ask("status")["pid"] == successor.process.pid


def test_stopping_spares_the_socket_of_a_successor(daemon):
    daemon.socket.unlink()
    with successor_of(daemon) as successor:
        daemon.stop()
        assert successor.ask("status")["pid"] == successor.process.pid


@contextlib.contextmanager
def busy_job(daemon):
    with daemon.spawn("tests/daemon", "copy_until_killed") as job:
        assert job.stdout.readline() == "started\n"
        yield


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_under_traffic(start_daemon, prefix, number):
    daemon = start_daemon(prefix, "--grace", 0 if number == signal.SIGTERM else 1000)
    with busy_job(daemon):
        daemon.process.send_signal(number)
        assert wait_until(lambda: daemon.process.poll() is not None, "the daemon's end")
    assert daemon.process.returncode == 0
    assert not daemon.socket.exists()
    assert "went without leaving" not in daemon.log()


def holdings(daemon):
    """Its open files, and its mappings of shared memory."""
    process = Path(f"/proc/{daemon.process.pid}")
    return len(os.listdir(process / "fd")), (process / "maps").read_text().count("/memfd:")


def test_all_that_clients_held_is_freed(daemon):
    daemon.ask("status")
    # That connection may still count here, so up to two files less are as good.
    files, _ = holdings(daemon)
    for _ in range(3):
        with busy_job(daemon):
            assert holdings(daemon) > (files, 0)
        for case in ("a_join_is_checked", "a_region_is_checked"):
            daemon.run("tests/daemon", case)
        wait_until(lambda: holdings(daemon) in [(files - n, 0) for n in range(3)], "the clean-up")
    assert "went without leaving" in daemon.log()


def cpu_use(daemon):
    """Each thread's clock ticks and context switches."""
    return [
        (
            (thread / "stat").read_text().rpartition(")")[2].split()[11:13],
            [line for line in (thread / "status").read_text().splitlines() if "ctxt" in line],
        )
        for thread in sorted(Path(f"/proc/{daemon.process.pid}/task").iterdir())
    ]


def test_no_client_means_no_cpu(start_daemon, plain):
    def stands_still():
        try:
            before = cpu_use(daemon)
            time.sleep(QUIET_SECONDS)
            return cpu_use(daemon) == before
        except (FileNotFoundError, ProcessLookupError):  # a thread has ended meanwhile
            return False

    daemon = start_daemon(plain)
    with busy_job(daemon):
        wait_until(lambda: not stands_still(), "the engine to work")
    wait_until(stands_still, "the daemon to use no CPU")


def test_the_log_level_filters(start_daemon, plain):
    daemon = start_daemon(plain, "--log-level", "warning")
    daemon.run("tests/daemon", "a_wrong_length_or_alignment")
    assert "to rank 1 failed: local length error" in daemon.log()
    assert "info" not in daemon.log()
