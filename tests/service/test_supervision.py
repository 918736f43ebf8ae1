"""What the daemon says to systemd and takes from it. A socket of the test's own stands in."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from rigs.nic_model.machine import Machine, infiniband

from support.rig import HANG_SECONDS, Daemon, process_group, wait_until

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000
WATCHDOG = {"WATCHDOG_USEC": 400_000}
# After this, a daemon is ready even with a cold pool.
WARM_UP_SECONDS = 10


@contextlib.contextmanager
def running_job(daemon):
    bench = ["put", "--path", "soft", "--ranks", 1, "--seconds", HANG_SECONDS]
    with daemon.spawn("bin/epbench", *bench) as job:
        wait_until(lambda: daemon.ask("status")["wqes"], "the job's traffic")
        os.killpg(job.pid, signal.SIGSTOP)
        yield


def test_it_says_when_it_is_ready_what_it_holds_and_that_it_stops(start_daemon, prefix, manager):
    daemon = start_daemon(prefix, "--grace", 1000, variables=manager.variables | WATCHDOG)
    assert "STATUS=Serving: 0 jobs, backend soft" in manager.hear("READY=1")
    with running_job(daemon):
        manager.hear("STATUS=Serving: 1 job,")
        manager.hear("WATCHDOG=1")
        daemon.process.terminate()
        manager.hear("STOPPING=1\nEXTEND_TIMEOUT_USEC=1030000000\n")
    assert daemon.process.wait(HANG_SECONDS) == 0


def test_it_is_ready_only_once_its_pool_is_warm(plain, folder, manager):
    machine = Machine(folder, infiniband(), setup=["hold ibv_alloc_pd"])
    variables = machine.variables(plain) | manager.variables
    daemon = Daemon(plain, folder / "epd.sock", backend=None, variables=variables)
    try:
        assert "READY" not in manager.hear("STATUS=Warming up")
        wait_until(lambda: machine.state()["calls_held"], "the pool's first call")
        said = manager.said
        assert "READY" not in said or daemon.ask("status")["uptime_seconds"] >= WARM_UP_SECONDS
        machine.tell("hold", "nothing")
        manager.hear("READY=1")
    finally:
        machine.tell("hold", "nothing")
        daemon.stop()


@contextlib.contextmanager
def frozen(thread):
    """Stops that thread alone."""
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, thread, None, None):
        pytest.skip("this machine does not let a process trace its child")
    try:
        assert ptrace(PTRACE_INTERRUPT, thread, None, None) == 0
        os.waitpid(thread, WAIT_FOR_THREADS)
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)


def thread_named(daemon, name):
    threads = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    return next(int(each.name) for each in threads if (each / "comm").read_text() == f"{name}\n")


@pytest.mark.parametrize("thread", ["epd", "epd-engine"])
def test_the_watchdog_starves_if_the_loop_or_an_engine_hangs(start_daemon, plain, manager, thread):
    daemon = start_daemon(plain, variables=manager.variables | WATCHDOG)
    with running_job(daemon):
        manager.hear("WATCHDOG=1")
        with frozen(thread_named(daemon, thread)):
            if thread == "epd-engine":
                wait_until(lambda: "engine of soft stands still" in daemon.log(), "the log")
            wait_until(manager.is_silent, "the feeding to end")
        manager.hear("WATCHDOG=1")


def test_an_engine_with_no_queue_sleeps_and_does_not_starve_it(start_daemon, plain, manager):
    daemon = start_daemon(plain, variables=manager.variables | WATCHDOG)
    with running_job(daemon):
        manager.hear("STATUS=Serving: 1 job,")
    manager.hear("STATUS=Serving: 0 jobs")
    for _ in range(6):
        manager.hear("WATCHDOG=1")


def test_it_does_not_speak_for_the_service_that_started_it(start_daemon, plain, manager):
    inherited = manager.variables | {"LISTEN_PID": os.getpid(), "LISTEN_FDS": 1}
    daemon = start_daemon(plain, variables=inherited | {"SYSTEMD_EXEC_PID": os.getpid()})
    assert daemon.ask("status")["pid"] == daemon.process.pid
    daemon.stop()
    plain.run("bin/epctl", "run", "--private", "true", **inherited)
    assert manager.close() == ""


@contextlib.contextmanager
def activated(prefix, path, kind, *flags):
    """The daemon, with a listening socket as its fd 3."""
    with socket.socket(socket.AF_UNIX, kind) as listening:
        listening.bind(str(path))
        listening.listen()
        script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
        command = ["sh", "-c", script, "sh", prefix.root / "bin/epd", "--backend", "soft", *flags]
        options = {"stdin": listening, "stderr": subprocess.PIPE}
        with process_group(command, {"EPD_SOCKET": None}, **options) as daemon:
            yield daemon


def test_a_passed_socket_is_served_and_left_in_place(prefix, folder):
    path, other = folder / "passed", folder / "other"
    with activated(prefix, path, socket.SOCK_SEQPACKET, "--socket", other) as daemon:
        asked = ["config", "--json", "--timeout", HANG_SECONDS]
        shown = json.loads(prefix.run("bin/epctl", *asked, EPD_SOCKET=path).stdout)["settings"][0]
        assert (shown["value"], shown["origin"]) == (str(path), "systemd")
        daemon.terminate()
        log = daemon.communicate(timeout=HANG_SECONDS)[1]
    assert daemon.returncode == 0, log
    assert f"{other} is not used" in log and f"listening on {path}" in log
    assert path.is_socket() and not other.exists()


def test_a_passed_socket_of_the_wrong_kind_is_refused(plain, folder):
    with activated(plain, folder / "passed", socket.SOCK_STREAM) as daemon:
        log = daemon.communicate(timeout=HANG_SECONDS)[1]
    assert daemon.returncode == 1 and "ListenSequentialPacket=" in log
