"""`epd --replace` under running jobs. trust/test_replacing.py has the tenants' side of it."""

import contextlib
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from epctl.exposition import parse_metrics
from epctl.scripted import verdict_with
from rigs.nic_model.daemon import nodes_on
from rigs.nic_model.machine import Machine, infiniband, on_hosts
from rigs.scripted.rank import PEER_DEAD, launch_job, spread_over
from service.manager import is_alive

from support.rig import HANG_SECONDS, SOURCE, Prefix, held_address, process_group, wait_until

MAX_DAEMONS = 16


@pytest.fixture
def cleanup(start_daemon):
    """It ends before the daemons do."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def replace(start_daemon):
    """replace(daemon, *flags) is its successor, of the same build."""
    return lambda old, *flags, **options: start_daemon(old.prefix, *flags, replaces=old, **options)


@pytest.fixture
def start_job(cleanup):
    def start(daemon, name, world=2):
        return launch_job(daemon, cleanup, world, EPD_JOB=name, EPD_PATH="soft").join()

    return start


def control_socket():
    made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    made.settimeout(HANG_SECONDS)
    return made


def placement(daemon):
    """Each job's name, with the pid of the daemon that runs it."""
    return [(job["name"], job["daemon_pid"]) for job in daemon.ask("jobs")]


def ends_cleanly(daemon):
    return daemon.process.wait(HANG_SECONDS) == 0


def try_to_replace(prefix, path, *flags, expect=1, **variables):
    flags = ["--replace", "--socket", path, "--backend", "soft", *flags]
    return prefix.run("bin/epd", *flags, expect=expect, **variables).stderr


def test_jobs_stay_with_their_daemons_through_two_upgrades(daemon, replace, start_job):
    daemons, jobs = [daemon], [start_job(daemon, "job0")]
    for name in ("job1", "job2"):
        daemons.append(replace(daemons[-1]))
        jobs.append(start_job(daemon, name))
    pids = [each.process.pid for each in daemons]
    assert placement(daemon) == [(f"job{n}", pid) for n, pid in enumerate(pids)]
    assert [job["id"] for job in daemon.ask("jobs")] == [1, 2, 3]
    status = daemon.ask("status")
    assert (status["pid"], status["jobs"], status["ranks"]) == (pids[2], 3, 6)
    assert [(old["pid"], old["jobs"]) for old in status["replaced"]] == [(pids[1], 1), (pids[0], 1)]
    for n in (1, 0):
        jobs[n].do("contexts")
        jobs[n].check_data_moves()
        jobs[n][0].do("leave")
        assert daemons[n].process.poll() is None
        jobs[n][1].do("leave")
        assert ends_cleanly(daemons[n])
    jobs[2].check_data_moves()
    assert placement(daemon) == [("job2", pids[2])]
    daemons[2].stop()
    assert not daemon.socket.exists()


def test_a_running_programs_next_job_goes_to_the_new_daemon(start_daemon, plain, replace, cleanup):
    old = start_daemon(plain)
    ranks = launch_job(old, cleanup, 2, EPD_PATH="soft")
    ranks.do("job", "a")
    ranks.join()
    new = replace(old)
    ranks.do("job", "b")
    ranks.join().check_data_moves()
    assert [pid for _, pid in placement(new)] == [old.process.pid, new.process.pid]
    ranks.do("job", "a")
    ranks.check_data_moves()
    ranks.do("leave")
    assert ends_cleanly(old)


def start_forming(daemon, cleanup, world=3, **variables):
    """All ranks but the last wait in epd_join."""
    job = launch_job(daemon, cleanup, world, EPD_JOB="forming", EPD_PATH="soft", **variables)
    job.without(world - 1).send("join")

    def have_arrived():
        shown = daemon.run("bin/epctl", "explain", "forming", expect=None).stdout
        return all(str(rank.process.pid) in shown for rank in job[:-1])

    wait_until(have_arrived, "the first ranks")
    return job


def finish_forming(job):
    job[-1].send("join")
    for answer in job.receive():
        answer.check()


@pytest.mark.parametrize("bootstrap", ["daemon", "tcp"])
def test_a_forming_job_ends_up_whole_on_the_new_daemon(daemon, replace, cleanup, bootstrap):
    variables = {"EPD_BOOTSTRAP": held_address(cleanup)} if bootstrap == "tcp" else {}
    job = start_forming(daemon, cleanup, **variables)
    newest = replace(replace(daemon))
    finish_forming(job)
    job.check_data_moves()
    assert placement(newest) == [("forming", newest.process.pid)]
    assert ends_cleanly(daemon) and "starts, with" not in daemon.log()


def test_a_node_whose_ranks_have_all_connected_keeps_them(start_daemon, plain, cleanup, folder):
    old, other = cleanup.enter_context(nodes_on(plain, folder, on_hosts(2), ["--backend", "verbs"]))
    variables = spread_over([old, old, other], cleanup) | {"EPD_JOB": "forming"}
    job = launch_job(old, cleanup, 3, **variables)
    job.without(2).send("join")
    wait_until(lambda: old.ask("status")["clients"] == 2, "the first node's ranks")
    new = start_daemon(plain, replaces=old)
    finish_forming(job)
    job.check_data_moves()
    assert placement(new) == [("forming", old.process.pid)]
    job.do("leave")
    assert ends_cleanly(old)


def test_an_idle_epctl_neither_keeps_an_old_daemon_nor_loses_its_next_request(
    daemon, replace, start_job
):
    job = start_job(daemon, "old", world=1)
    with daemon.spawn("bin/epctl", "events", "--follow", "--json") as follower:
        events = map(json.loads, follower.stdout)
        next(event for event in events if event["job"] == "old")
        follower.send_signal(signal.SIGSTOP)
        new = replace(daemon)
        job.do("leave")
        assert ends_cleanly(daemon)
        start_job(new, "new", world=1)
        follower.send_signal(signal.SIGCONT)
        assert any(event["job"] == "new" for event in events)


@pytest.mark.parametrize("bootstrap", ["daemon", "tcp"])
def test_a_rank_that_has_only_connected_starts_over_on_the_new_daemon(
    daemon, replace, cleanup, folder, bootstrap
):
    """A relay holds back rank 0's Welcome, so that the rank is idle while the old daemon ends."""
    relay, to_daemon = (cleanup.enter_context(control_socket()) for _ in range(2))
    path = folder / "relay.sock"
    relay.bind(str(path))
    relay.listen()
    variables = {"EPD_BOOTSTRAP": held_address(cleanup)} if bootstrap == "tcp" else {}
    job = launch_job(daemon, cleanup, 2, EPD_SOCKET=path, EPD_PATH="soft", **variables)
    job[0].send("join")
    with relay.accept()[0] as to_rank:
        to_daemon.connect(str(daemon.socket))
        to_daemon.send(to_rank.recv(4096))
        welcome = to_daemon.recv(4096)
        new = replace(daemon)
        assert ends_cleanly(daemon)
        path.unlink()
        path.symlink_to(new.socket)
        job[0].process.send_signal(signal.SIGSTOP)
        to_rank.send(welcome)
        to_rank.send(to_daemon.recv(4096))
    job[0].process.send_signal(signal.SIGCONT)
    finish_forming(job)
    job.check_data_moves()
    assert [pid for _, pid in placement(new)] == [new.process.pid]


@pytest.mark.parametrize("upgrades", [4, pytest.param(200, marks=pytest.mark.long)])
def test_no_connection_join_or_query_fails_during_upgrades(
    start_daemon, plain, replace, cleanup, upgrades
):
    first = newest = start_daemon(plain)
    is_over, rounds = threading.Event(), {}

    def repeat(name, action):
        rounds[name] = 0
        while not is_over.is_set():
            action()
            rounds[name] += 1

    def connect():
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            probe.connect(str(first.socket))
        is_over.wait(0.001)

    def joiner(name, **variables):
        job = launch_job(first, cleanup, 3, EPD_JOB=name, EPD_PATH="soft", **variables)
        return lambda: job.join().do("leave")

    actions = {
        "connect": connect,
        "health": lambda: first.run("bin/epctl", "--check"),
        "daemon": joiner("daemon"),
        "tcp": joiner("tcp", EPD_BOOTSTRAP=held_address(cleanup)),
    }
    with ThreadPoolExecutor(len(actions)) as pool:
        loops = [pool.submit(repeat, *item) for item in actions.items()]
        try:
            for _ in range(upgrades):
                old, newest = newest, replace(newest)
                before = dict(rounds)
                wait_until(
                    lambda before=before: (
                        any(loop.done() for loop in loops)
                        or all(rounds.get(name, 0) > before.get(name, 0) for name in actions)
                    ),
                    "a round of each client",
                )
                assert ends_cleanly(old)
        finally:
            is_over.set()
        for loop in loops:
            loop.result()


def test_epctl_covers_the_old_daemons_jobs(daemon, replace, start_job):
    stuck = start_job(daemon, "old")
    stuck.check_data_moves()
    new = replace(daemon)
    start_job(new, "new", world=1)
    version = new.ask("status")["version"]
    rows = new.run("bin/epctl", "jobs").stdout.splitlines()
    assert "DAEMON" in rows[0]
    assert [f"{version} (old)" in row for row in rows[1:4]] == [True, True, False]
    assert f"pid {daemon.process.pid}, ends after its jobs: 1" in new.run("bin/epctl").stdout
    assert new.ask("nics")[0]["ranks"] == 3
    started = [event["job"] for event in new.ask("events") if event["kind"] == "job_started"]
    assert started == ["old", "new"]
    queue = next(queue for queue in new.ask("queues") if queue["completed"])
    dump = new.run("bin/epctl", "dump", queue["qpn"], "--job", "old", "--json").stdout
    assert json.loads(dump)["slots"]

    metrics = parse_metrics(new.run("bin/epctl", "metrics").stdout)
    old = f'replaced_pid="{daemon.process.pid}"'
    assert (metrics["epd_jobs"], metrics["epd_ranks"]) == (2, 3)
    assert metrics["epd_jobs_started_total"] == metrics[f"epd_jobs_started_total{{{old}}}"] == 1
    assert metrics[f'epd_build_info{{version="{version}",backend="soft",{old}}}'] == 1
    assert metrics[f'epd_moved_bytes_total{{device="soft",port="1",{old}}}'] > 0
    assert 'epd_job_failed{job_id="1",job_name="old"}' in metrics

    stuck[0].send("barrier")
    assert verdict_with(new, "waiting_on_signal", "old")["guilty_rank"] == 1
    new.run("bin/epctl", "evict", "old")
    stuck[0].receive().check(PEER_DEAD)
    assert ends_cleanly(daemon)
    assert placement(new) == [("new", new.process.pid)]
    assert "DAEMON" not in new.run("bin/epctl", "jobs").stdout


def test_following_the_events_goes_on_with_the_new_daemon(start_daemon, plain, replace, start_job):
    old = start_daemon(plain)
    start_job(old, "old", world=1)
    with old.spawn("bin/epctl", "events", "--follow", "--json") as follower:
        events = map(json.loads, follower.stdout)
        next(event for event in events if event["job"] == "old")
        start_job(replace(old), "new", world=1)
        seen = [next(events), next(events)]
    assert {(each["kind"], each["job"]) for each in seen} == {
        ("replaced", None),
        ("job_started", "new"),
    }


def test_a_drain_carries_over_and_waits_for_the_old_daemon(start_daemon, plain, replace, start_job):
    old = start_daemon(plain)
    job = start_job(old, "old", world=1)
    old.run("bin/epctl", "drain")
    new = replace(old)
    assert new.ask("status")["drained"]
    new.run("bin/epctl", "drain", "--wait", 0.01, expect=5)
    job.do("leave")
    new.run("bin/epctl", "drain", "--wait", HANG_SECONDS)


def test_an_old_daemon_that_hangs_hides_only_its_own_jobs(start_daemon, plain, replace, start_job):
    old = start_daemon(plain)
    start_job(old, "old", world=1)
    new = replace(old)
    old.process.send_signal(signal.SIGSTOP)
    start_job(new, "new", world=1).do("leave")
    briefly = ["--timeout", 0.3]

    def answer(*arguments):
        """A loaded machine can make the serving daemon miss so short a timeout."""
        result = new.run("bin/epctl", *arguments, *briefly, expect=None)
        return result.returncode != 1 and result

    status = wait_until(lambda: answer("status", "--json"), "the status")
    assert f"pid {old.process.pid} is left out" in status.stderr
    assert json.loads(status.stdout)["replaced"][0]["jobs"] is None
    assert wait_until(lambda: answer("drain", "--wait", 0.01), "the drain").returncode == 5
    old.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [(["--backend", "mlx5", "--nics", "none_such"], 1, "none_such"), (["--pool", "x"], 2, "pool")],
)
def test_the_old_daemon_goes_on_if_the_new_one_fails_to_start(
    daemon, replace, start_job, flags, code, words
):
    assert words in try_to_replace(daemon.prefix, daemon.socket, *flags, expect=code)
    start_job(daemon, "job", world=1)
    assert daemon.ask("status")["pid"] == daemon.process.pid
    assert replace(daemon).ask("status")["jobs"] == 1


@contextlib.contextmanager
def held_before_its_commit(prefix, old, folder):
    """A new daemon that has the old one's offer, and is held while it opens its NICs."""

    def is_held():
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return machine.state()["calls_held"]

    machine = Machine(folder, infiniband(), setup=["hold ibv_query_port"])
    flags = ["--replace", "--socket", old.socket]
    with prefix.spawn("bin/epd", *flags, **machine.variables(prefix)) as new:
        wait_until(is_held, "the new daemon to open a NIC")
        yield new, lambda: machine.tell("hold", "nothing")


def test_a_new_daemon_that_hangs_or_is_killed_changes_nothing(
    daemon, plain, folder, replace, start_job
):
    with held_before_its_commit(plain, daemon, folder) as (new, _):
        job = start_job(daemon, "job")
        assert f"pid {new.pid} is replacing it already" in try_to_replace(plain, daemon.socket)
    assert placement(daemon) == [("job", daemon.process.pid)]
    newest = replace(daemon)
    job.check_data_moves()
    start_job(newest, "next", world=1)
    assert [each["id"] for each in newest.ask("jobs")] == [1, 2]


def test_the_new_daemon_fails_if_the_old_one_dies_before_the_commit(start_daemon, plain, folder):
    old = start_daemon(plain)
    with held_before_its_commit(plain, old, folder) as (new, release):
        old.process.kill()
        old.process.wait()
        release()
        log = new.communicate(timeout=HANG_SECONDS)[1]
    assert new.returncode == 1 and "cannot replace the daemon" in log
    assert "none to replace" in start_daemon(plain, replaces=old).log()


def test_old_daemons_outlive_a_crash_of_the_new_one_and_attach_to_the_next(
    daemon, replace, start_job
):
    jobs = [start_job(daemon, "first")]
    second = replace(daemon)
    jobs.append(start_job(daemon, "second"))
    crashed = replace(second)
    daemon.process.send_signal(signal.SIGSTOP)
    crashed.process.kill()
    crashed.process.wait()
    jobs[1].check_data_moves()
    restarted = replace(crashed)
    start_job(restarted, "third", world=1)
    daemon.process.send_signal(signal.SIGCONT)
    wait_until(lambda: all("attached" in old.log() for old in (daemon, second)), "both")
    assert len({job["id"] for job in restarted.ask("jobs")}) == 3
    jobs[0].check_data_moves()
    restarted.run("bin/epctl", "evict", "first")
    assert ends_cleanly(daemon)


def test_a_stopping_daemon_is_not_replaced(start_daemon, plain, start_job):
    old = start_daemon(plain, "--grace", 1000)
    start_job(old, "job", world=1)
    old.process.terminate()
    wait_until(lambda: old.ask("status")["stopping"], "the stop")
    assert "it is stopping" in try_to_replace(plain, old.socket)


def test_a_replaced_daemon_keeps_its_jobs_for_its_grace_time(
    start_daemon, plain, replace, start_job
):
    old = start_daemon(plain, "--grace", 1000)
    job = start_job(old, "job")
    new = replace(old)
    old.process.terminate()
    wait_until(lambda: "running ones have 1000 s" in old.log(), "the signal")
    job.check_data_moves()
    old.process.terminate()
    assert ends_cleanly(old)
    start_job(new, "next", world=1)


def test_the_number_of_daemons_is_limited(start_daemon, plain, replace, cleanup):
    newest, holders = start_daemon(plain, "--hello-timeout", 1000), []
    for _ in range(MAX_DAEMONS - 1):
        holders.append(cleanup.enter_context(control_socket()))
        holders[-1].connect(str(newest.socket))
        newest = replace(newest, "--hello-timeout", 1000)
    assert "16 daemons run already" in try_to_replace(plain, newest.socket)
    holders[3].close()
    wait_until(lambda: "has ended" in newest.log(), "an old daemon to end")
    assert len(replace(newest).ask("status")["replaced"]) >= MAX_DAEMONS - 2


def failure_packet(status, text):
    """A Packet's `failure` (field 4), whose form is the same in every version."""
    body = bytes([0x08, -2 * status - 1 & 0x7F | 0x80, -2 * status - 1 >> 7, 0x12, len(text)])
    body += text.encode()
    return bytes([0x22, len(body) & 0x7F | 0x80, len(body) >> 7]) + body


WELCOME = bytes([0x1A, 0])
MISMATCH = "version mismatch: the client has protocol 2 and layout 2, and the daemon has 1 and 1"


@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ([failure_packet(-93, f"{MISMATCH}; install libepd")], f"{MISMATCH}. It goes on"),
        ([WELCOME, failure_packet(-95, "epd knows no such request")], "predates --replace"),
    ],
)
def test_a_daemon_of_another_version_is_left_alone(prefix, folder, replies, words):
    """The replies are those that such daemons give."""
    path = folder / "epd.sock"
    with control_socket() as listening:
        listening.bind(str(path))
        listening.listen()
        inode = path.stat().st_ino
        flags = ["--replace", "--socket", path]
        with prefix.spawn("bin/epd", *flags) as new, listening.accept()[0] as connection:
            for reply in replies:
                assert connection.recv(4096)
                connection.send(reply)
            log = new.communicate(timeout=HANG_SECONDS)[1]
    assert new.returncode == 1 and words in log and "Drain the node" in log and "restart" in log
    assert path.stat().st_ino == inode


@contextlib.contextmanager
def killing(pid):
    """For a daemon that has detached. It is no child, so its pid may be another's once it ends."""
    process = os.open(f"/proc/{pid}", os.O_DIRECTORY)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            os.stat("stat", dir_fd=process)
            os.kill(pid, signal.SIGKILL)
        os.close(process)


def test_detach_returns_once_it_serves_or_has_failed(plain, folder):
    path = folder / "epd.sock"
    command = [plain.root / "bin/epd", "--detach", "--backend", "soft", "--socket", path]
    with process_group(command, {}) as starter:
        pid = int(starter.communicate(timeout=HANG_SECONDS)[0])
    with killing(pid):
        status = json.loads(plain.run("bin/epctl", "status", "--json", EPD_SOCKET=path).stdout)
        assert (starter.returncode, status["pid"]) == (0, pid)
        assert "already in use" in plain.run(*command, expect=1).stderr


def test_a_service_is_replaced_by_a_reload_once_its_program_has_changed(
    start_daemon, plain, folder, manager, start_job, cleanup
):
    def install(new_version):
        code = (plain.root / "bin/epd").read_bytes()
        program.unlink(missing_ok=True)
        program.write_bytes(code.replace(f"{version}\0".encode(), f"{new_version}\0".encode()))
        program.chmod(0o755)

    def reload(pid):
        with process_group([SOURCE / "systemd/reload.sh", str(pid)], {}) as script:
            assert script.wait(HANG_SECONDS) == 0
        return ask("status")["pid"]

    def ask(command):
        return json.loads(plain.run("bin/epctl", command, "--json", **old.variables()).stdout)

    program = folder / "bin/epd"
    program.parent.mkdir()
    version = plain.run("bin/epd", "--version").stdout.split()[1]
    install(version)
    variables = manager.variables | {"WATCHDOG_USEC": 400_000}
    old = start_daemon(Prefix(folder), "--grace", 1000, variables=variables)
    old.prefix = plain
    job = start_job(old, "job")
    pid = manager.main_pid = old.process.pid
    assert reload(pid) == pid
    for major in "89":
        install(major + version[1:])
        before, pid = pid, reload(pid)
        assert pid != before
        cleanup.enter_context(killing(pid))
        manager.hear(f"MAINPID={pid}")
        manager.hear("READY=1")
        manager.hear("WATCHDOG=1")
    assert (ask("status")["version"][0], ask("jobs")[0]["daemon_version"]) == ("9", version)
    assert Path(f"/proc/{pid}/cmdline").read_text().count("--replace") == 1
    assert {each["key"]: each["value"] for each in ask("config")["settings"]}["grace"] == "1000"

    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: "running ones have 1000 s" in old.log(), "the stop to be passed on")
    job.check_data_moves()
    assert ask("status")["stopping"]
    job.do("leave")
    assert ends_cleanly(old)
    wait_until(lambda: not old.socket.exists(), "the new daemon to stop")


@pytest.fixture
def service(start_daemon, prefix, manager):
    """A daemon that is its unit's main process."""
    variables = manager.variables | {"WATCHDOG_USEC": 400_000}
    daemon = start_daemon(prefix, "--grace", 1000, variables=variables)
    manager.main_pid = daemon.process.pid
    return daemon


def kill_and_wait(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), "the new daemon to end")


def test_a_service_serves_on_if_systemd_finds_the_new_daemon_dead(
    service, manager, replace, start_job
):
    assert "\nFileDescriptorStoreMax=1\n" in (SOURCE / "systemd/epd.service.in").read_text()
    job = start_job(service, "job")
    for attempt in range(2):
        manager.do_before("MAINPID", lambda pid: kill_and_wait(int(pid)))
        try_to_replace(service.prefix, service.socket, expect=-signal.SIGKILL)
        manager.hear("FDSTORE=1")
        manager.hear("WATCHDOG=1")
        start_job(service, f"next{attempt}", world=1).do("leave")
    assert placement(service) == [("job", manager.main_pid)] == [("job", service.process.pid)]
    assert replace(service).process.pid == manager.main_pid
    job.check_data_moves()
    job.do("leave")
    assert ends_cleanly(service)


def test_a_service_stops_serving_if_the_new_daemon_dies_as_the_main_process(
    service, manager, replace, start_job
):
    job = start_job(service, "job")
    manager.do_before("BARRIER", lambda _: kill_and_wait(manager.main_pid))
    try_to_replace(service.prefix, service.socket, expect=-signal.SIGKILL)
    wait_until(lambda: "waits for the next" in service.log(), "the old daemon to stop serving")
    restarted = replace(service)
    wait_until(lambda: placement(restarted) == [("job", service.process.pid)], "the old job")
    job.check_data_moves()


def test_a_service_that_is_stopped_during_the_commit_leaves_no_daemon(service, manager, start_job):
    def stop(_):
        manager.is_stopping = True
        service.process.terminate()
        wait_until(lambda: service.ask("status")["stopping"], "the stop")

    job = start_job(service, "job", world=1)
    manager.do_before("MAINPID", stop)
    with service.spawn("bin/epd", "--replace", "--backend", "soft") as new:
        manager.hear("FDSTORE=1")
        job.do("leave")
        log = new.communicate(timeout=HANG_SECONDS)[1]
    assert ends_cleanly(service) and new.returncode == 1 and "cannot replace" in log
