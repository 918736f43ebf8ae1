"""epctl alone, and its status, nics, jobs, queues and dump."""

import contextlib
import os
import signal
import subprocess

import pytest
from epctl.planted import IDLE, SOON, json_of, part, pick, planted, text_of, text_with, waits_for

from support.rig import environment, wait_until

SUBJECT = "tests/epctl-subject"
COMMANDS = [
    *("health", "status", "nics", "jobs", "queues", "top", "explain", "dump 1", "events"),
    *("events --follow", "metrics", "drain", "evict 1", "config"),
]


@contextlib.contextmanager
def job(daemon, case="rank_0_sends", path="soft", name="demo"):
    """Gives the processes of two ranks, once they have done their part."""
    with contextlib.ExitStack() as stack:
        variables = {"WORLD_SIZE": 2, "EPD_PATH": path, "EPD_JOB": name}
        ranks = [
            stack.enter_context(daemon.spawn(SUBJECT, case, RANK=rank, **variables))
            for rank in range(2)
        ]
        for rank in ranks:
            assert rank.stdout.readline() == "ready\n", rank.stderr.read()
        yield ranks


def table(daemon, *arguments):
    return [line.split() for line in daemon.run("bin/epctl", *arguments).stdout.splitlines()]


def reporting_ranks(daemon):
    """Asks until every rank has answered in time."""

    def if_fresh():
        (only,) = daemon.ask("jobs")
        return all(rank["messages"] is not None for rank in only["ranks"]) and only["ranks"]

    return wait_until(if_fresh, "fresh counters")


def test_an_idle_daemon(daemon):
    status = daemon.ask("status")
    assert pick(status, "pid", "socket") == (daemon.process.pid, str(daemon.socket))
    assert pick(status, "backend", "engine", "jobs", "queues") == ("soft", "parked", 0, 0)
    assert daemon.ask("jobs") == daemon.ask("queues") == []
    assert ["engine", "parked"] in table(daemon)
    assert table(daemon, "jobs") + table(daemon, "queues") == [["no", "jobs"], ["no", "queues"]]


@pytest.mark.parametrize(("path", "queues"), [("store", 0), ("soft", 4)])
def test_jobs_counts_traffic_by_peer(daemon, path, queues):
    with job(daemon, path=path) as processes:
        assert pick(*daemon.ask("jobs"), "name", "uid", "world") == ("demo", os.getuid(), 2)
        sender, receiver = reporting_ranks(daemon)
        assert pick(sender, "rank", "pid", "queues") == (0, processes[0].pid, queues)
        assert pick(receiver, "rank", "pid", "messages") == (1, processes[1].pid, 0)
        assert sender["peers"] == [
            {"rank": 0, "path": path, "messages": 0, "bytes": 0},
            {"rank": 1, "path": path, "messages": 3, "bytes": 3000},
        ]
        rows = wait_until(
            lambda: (rows := table(daemon, "jobs"))[1][-1] != "-" and rows, "fresh counters"
        )
        assert rows[0][-3:] == ["PATHS*", "MESSAGES*", "MOVED*"]
        assert {"messages", "bytes", "peers"} <= set(sender["client_reported"])
        assert pick(sender, "posted", "errors") == ((2, 0) if queues else (None, None))
        assert rows[1][-4:] == [path, "3", "2.9", "KiB"]
    wait_until(lambda: daemon.ask("jobs") == [], "the job to go")


def test_queues_shows_progress(daemon):
    with job(daemon):
        queues = daemon.ask("queues")
        assert [pick(queue, "rank", "context", "peer") for queue in queues] == [
            (rank, context, peer) for rank in (0, 1) for context in (0, 1) for peer in (0, 1)
        ]
        assert {pick(queue, "job", "path", "state") for queue in queues} == {
            ("demo", "soft", "ready")
        }
        assert [queue["posted"] for queue in queues] == [0, 2, 0, 0, 0, 0, 0, 0]
        assert pick(queues[1], "completed", "outstanding", "bytes") == (2, 0, 2000)
        row = table(daemon, "queues")[2]
        assert row[:9] == f"demo 0 1 0 0 soft soft {queues[1]['qpn']:#x} 1024".split()
        assert row[10:16] + row[-1:] == ["2", "2", "0", "2.0", "KiB", "0", "ready"]
        (nic,) = daemon.ask("nics")
        assert pick(nic, "queues", "posted", "outstanding", "bytes", "errors") == (8, 2, 0, 2000, 0)
        assert pick(daemon.ask("status"), "jobs", "ranks", "queues", "wqes") == (1, 2, 8, 3)


def test_faults_and_long_waits_are_shown(daemon):
    with job(daemon, "rank_0_fails_a_queue_and_rank_1_waits"):
        (wait,) = wait_until(lambda: reporting_ranks(daemon)[1]["waits"], "the wait to show")
        (fault,) = reporting_ranks(daemon)[0]["faults"]
        assert pick(wait, "status", "peer") == ("waiting", 0)
        assert pick(fault, "status", "peer") == ("completion error", 1)
        text = daemon.run("bin/epctl", "jobs").stdout
        assert "rank 0 has not raised the signal at heap offset 0 to 5 (it is 0)" in text
        assert "failed with syndrome 0x13 (remote access error)" in text
        assert pick(daemon.ask("queues")[1], "state", "error") == ("failed", "remote access error")
        assert daemon.ask("status")["failed_queues"] == 1


def test_a_stopped_ranks_counters_are_unknown(start_daemon, plain):
    daemon = start_daemon(plain)
    with job(daemon) as (sender, _):
        assert reporting_ranks(daemon)[0]["messages"] == 3
        sender.send_signal(signal.SIGSTOP)
        os.waitpid(sender.pid, os.WUNTRACED)
        stopped = daemon.ask("jobs")[0]["ranks"][0]
        assert pick(stopped, "messages", "bytes") == (None, None)
        assert stopped["peers"][1] == {"rank": 1, "path": "soft", "messages": None, "bytes": None}
        assert table(daemon, "jobs")[1][-2:] == ["-", "-"]
        assert pick(daemon.ask("queues")[1], "posted", "reserved") == (2, None)


def test_one_screen_shows_the_node(daemon):
    assert text_of(daemon, "--check").split()[:2] == ["node", "healthy"]
    with planted(daemon, part("bad_key", to=1, wait_for=1), IDLE):
        text = text_with(daemon, "has failed: remote access error", "--check")
        health = json_of(daemon)
        assert daemon.ask("status").keys() < health.keys()
        assert pick(health, "healthy", "problems") == (True, [])
        assert pick(*health["job_list"], "name", "errors", "stall") == ("train", 1, "failed")
        assert health["recent_errors"][0]["kind"] == "queue_failed"
        assert "epctl explain 1" in text and "\x1b" not in text
        assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80


def test_filters(node):
    def queues(*flags):
        return [pick(each, "job", "rank", "peer") for each in json_of(node, "queues", *flags)]

    def ranks(*flags):
        jobs = json_of(node, "jobs", *flags)
        return [(job["name"], rank["rank"]) for job in jobs for rank in job["ranks"]]

    with planted(node, IDLE, waits_for(0)), planted(node, IDLE, EPD_JOB="near", EPD_PATH="store"):
        assert queues("--job", "train", "--rank", 1, "--peer", 0) == [("train", 1, 0)] * 2
        assert len(queues("--path", "soft", "--nic", "soft")) == 8
        assert queues("--path", "relay") == queues("--job", 2) == queues("--stalled") == []
        assert ranks("--job", "near") == ranks("--path", "store") == [("near", 0)]
        assert ranks("--nic", "soft", "--rank", 0) == [("train", 0)]
        assert wait_until(lambda: ranks("--stalled", *SOON), "the wait") == [("train", 1)]
        assert json_of(node, "nics", "--stalled") == json_of(node, "nics", "--job", "near") == []
        assert json_of(node, "nics", "--rank", 0)[0]["queues"] == 4
        assert "no job 'far'" in node.run("bin/epctl", "jobs", "--job", "far", expect=4).stderr
        assert "no NIC 'sof'" in node.run("bin/epctl", "queues", "--nic", "sof", expect=4).stderr


def test_time_since_progress_is_each_queues_own(node):
    with planted(node, part("stream")):
        wait_until(lambda: node.ask("queues")[1]["idle_ns"] > 5e8, "a queue to have been idle")

        def is_apart():
            busy, idle = node.ask("queues")
            return busy["idle_ns"] + 4e8 < idle["idle_ns"]

        wait_until(is_apart, "the busy queue to show progress")


def test_dump_decodes_each_kind(daemon):
    with planted(daemon, part("each_kind")) as (rank,):
        assert rank.stdout.readline() == "done\n"
        qpn = daemon.ask("queues")[0]["qpn"]
        slots = json_of(daemon, "dump", hex(qpn))["slots"]
        keys = ("opcode", "length", "remote_offset", "value", "compare")
        assert [tuple(map(slot["wqe"].get, keys)) for slot in slots] == [
            ("write", 24, "0x20", None, None),
            ("read", 16, "0x10", None, None),
            ("write", 2, "0x8", "0x7788", None),
            ("fetch_add", 8, "0x10", "0x5", None),
            ("compare_swap", 8, "0x18", "0x7", "0x6"),
        ]
        assert [slot["wqe"]["local_offset"] for slot in slots[:2]] == ["0x8", "0x20"]
        assert {pick(slot["cqe"], "status", "qpn") for slot in slots} == {("success", qpn)}
        rows = table(daemon, "dump", qpn, "--last", 2)[3:]
        assert [(row[0], row[1], row[-1]) for row in rows] == [
            ("1027", "fetch_add", "success"),
            ("1028", "compare_swap", "success"),
        ]
        assert "no queue 0xffffff" in daemon.run("bin/epctl", "dump", "0xffffff", expect=4).stderr


def test_a_table_has_a_foreign_name_as_the_locale_allows(daemon):
    with job(daemon, name="größe"):
        assert "größe " in text_of(daemon, "queues", LC_ALL="C.UTF-8")
        assert r"gr\xc3\xb6\xc3\x9fe " in text_of(daemon, "queues", LC_ALL="C")


@pytest.mark.parametrize(
    ("name", "shown", "in_json"),
    [
        ('a\n\x1b[2J"%n\\\x7f', 'a\\x0a\\x1b[2J"%n\\\\x7f', 'a\n\x1b[2J"%n\\\x7f'),
        ("a\u202e\x9b", r"a\xe2\x80\xae\xc2\x9b", "a\u202e\x9b"),
        (os.fsdecode(b"a\xff\xc0\xaf\xe2"), r"a\xff\xc0\xaf\xe2", r"a\xff\xc0\xaf\xe2"),
    ],
    ids=["controls", "reordering", "bad_utf8"],
)
def test_a_hostile_name_stays_text(daemon, name, shown, in_json):
    with job(daemon, name=name):
        as_json = daemon.run("bin/epctl", "queues", "--json").stdout
        assert daemon.ask("jobs")[0]["name"] == in_json
        assert f"'{shown}'" in daemon.log()
        for command, column in (("jobs", 1), ("queues", 0)):
            assert table(daemon, command)[1][column] == shown
        for command in ("health", "explain", "events", "metrics", "top --interval 0.1", "evict 1"):
            lines = text_of(daemon, *command.split()).split("\n")
            assert all(line.isprintable() for line in lines) and any(
                r"\x" in line for line in lines
            )
        assert all(line.isascii() for line in as_json.splitlines())


@pytest.mark.parametrize("command", COMMANDS)
def test_no_daemon_has_its_own_exit_code(plain, folder, command):
    arguments = [*command.split(), "--json", "--socket", folder / "none"]
    result = plain.run("bin/epctl", *arguments, expect=3)
    assert not result.stdout
    assert f"no socket at {folder}/none; start epd" in result.stderr


def test_a_stopped_daemon_is_a_failure(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.process.pid, os.WUNTRACED)
    result = daemon.run("bin/epctl", "--timeout", "0.1", "status", expect=1)
    assert "did not answer in 0.1 s; see if it is stopped" in result.stderr


def test_every_command_has_the_time_out(node):
    node.process.send_signal(signal.SIGSTOP)
    os.waitpid(node.process.pid, os.WUNTRACED)
    for command in COMMANDS:
        result = node.run("bin/epctl", *command.split(), "--timeout", 0.01, expect=1)
        assert "did not answer" in result.stderr


def test_lost_output_is_a_failure(daemon):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [daemon.prefix.root / "bin/epctl", "status"],
            env=environment(**daemon.variables()),
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert result.returncode == 1 and "writing the output" in result.stderr
