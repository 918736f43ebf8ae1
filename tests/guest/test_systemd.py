"""The package's life on a node: systemd is the first process, and the NIC is Soft-RoCE.

These share one boot, and the last of them removes the package.
"""

import json
import shlex
import sys
from pathlib import Path

import pytest
from guest import network
from guest.cluster import BRIEFLY, JOB_VARIABLES
from guest.machine import HANG_SECONDS, Guest, cable

from support.make import make

pytestmark = pytest.mark.long

USER = 4321
AS_USER = ["setpriv", "--reuid", USER, "--regid", USER, "--clear-groups"]
PATIENTLY = ["--timeout", HANG_SECONDS // 2]
# Other packages' triggers, such as man-db's, would take most of the time, and so would the
# engines of running jobs, which poll on the guest's one core. `nice` does not hold them back.
DPKG = ["chrt", "--rr", 1, "dpkg", "--no-triggers"]
SETTINGS = "/etc/epd/epd.conf"
FOREIGN_NAME = "ours\nPRIORITY=0\x1b[2J"


@pytest.fixture(scope="module")
def package(plain):
    return make(plain, "deb").stdout.strip()


@pytest.fixture(scope="module")
def node(plain, package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    with cable() as ends, Guest(plain.root / "guest", folder, 0, ends[0], systemd=True) as guest:
        network.add_nic(guest, "rxe0", "eth0", "198.51.100.1/24", 1500)
        guest.run(*DPKG, "--install", package)
        yield guest


def unit(node, *names):
    shown = node.run("systemctl", "show", "epd.service", "--property", ",".join(names)).stdout
    values = dict(line.split("=", 1) for line in shown.splitlines())
    return [values[name] for name in names]


def ask(node, command, *wrapper):
    return json.loads(node.run(*wrapper, "epctl", command, "--json", *PATIENTLY).stdout)


def journal(node, *matches):
    lines = node.run("journalctl", "--output", "json", *matches).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_installing_starts_the_hardened_unit_with_a_warm_pool(node):
    state, enabled, text, pid = unit(node, "ActiveState", "UnitFileState", "StatusText", "MainPID")
    assert (state, enabled) == ("active", "enabled"), journal(node, "--unit", "epd")
    assert text == "Serving: 0 jobs, backend verbs, 1 of 1 ports up"
    process = node.start(f"cd /proc/{pid}; cat status limits /proc/1/comm").wait().stdout
    facts = " ".join(process.split())
    for fact in ("CapBnd: 0000000000000000", "NoNewPrivs: 1", "Seccomp: 2", "memory unlimited"):
        assert fact in facts
    assert f"Uid: {node.run('id', '-u', 'epd').stdout.strip()} " in facts
    assert facts.endswith(" systemd")
    assert [nic["warm_bundles"] for nic in ask(node, "nics")] == [2]


def test_a_user_runs_a_job_over_proxy_and_the_journal_has_its_fields(node):
    bench = ["epbench", "put", "--path", "proxy", "--json", *BRIEFLY]
    report = json.loads(node.run(*AS_USER, *bench, **JOB_VARIABLES, EPD_JOB=FOREIGN_NAME).stdout)
    assert (report["path"], report["ranks"], report["verified"]) == ("proxy", 2, True)
    name = r"ours\x0aPRIORITY=0\x1b[2J"
    entries = node.wait_until(lambda: journal(node, f"EPD_JOB={name}"), "the job's entries")
    assert f"'{name}' of uid {USER} starts" in entries[0]["MESSAGE"]
    assert (entries[0]["PRIORITY"], entries[0]["_SYSTEMD_UNIT"]) == ("6", "epd.service")


def test_the_doctor_examines_a_real_driver_as_a_user(node):
    checks = {check["check"]: check for check in ask(node, "doctor", *AS_USER)["checks"]}
    for name in ("socket", "memlock", "config", "devices", "port", "gid", "loopback", "transfer"):
        assert checks[name]["result"] == "pass", checks[name]
    assert "198.51.100.1/24" in checks["gid"]["detail"]
    assert "path proxy" in checks["transfer"]["detail"]
    assert (checks["mtu"]["result"], checks["mtu"]["detail"][:10]) == ("warn", "1024 bytes")


def test_a_reload_takes_a_good_file_and_fails_on_a_bad_one(node):
    before = main_pid(node)
    node.shell(f"echo 'max-queues = 5000' >>{SETTINGS}; systemctl reload epd")
    node.wait_until(
        lambda: journal(node, "MESSAGE=max-queues is now 5000, and was 262144"), "the reload"
    )
    node.shell(f"""
        echo 'max-queus = 1' >>{SETTINGS}
        if systemctl reload epd; then exit 1; fi
        sed -i '$d' {SETTINGS}
        systemctl is-active epd
    """)
    assert main_pid(node) == before


def main_pid(node):
    return int(unit(node, "MainPID")[0])


def await_end(node, pid):
    node.start(f"while [ -e /proc/{pid} ]; do sleep 0.2; done").wait()


def await_rounds(node, job):
    """The job checks every word of each round."""
    so_far = job.stdout.count("checked")
    node.wait_until(lambda: job.code is not None or job.stdout.count("checked") > so_far, "a round")
    assert job.code is None, job.stdout + job.stderr


@pytest.fixture
def start_job(node, plain, undo):
    """start_job(name) exchanges data over Soft-RoCE until /run/stop-NAME exists."""

    def start(name):
        case = [plain.root / "tests/guest", "every_word_arrives_until_the_test_ends_it"]
        variables = {"EPD_JOB": name, "EPD_PATH": "proxy", "TEST_STOP_FILE": f"/run/stop-{name}"}
        job = undo.enter_context(node.spawn(*case, **JOB_VARIABLES, **variables))
        await_rounds(node, job)
        return job

    return start


def test_jobs_check_their_data_through_two_upgrades(node, package, start_job):
    invocation, jobs, pids = unit(node, "InvocationID", "NRestarts"), {}, {}
    for name in ("first", "second"):
        jobs[name], pids[name] = start_job(name), main_pid(node)
        so_far = jobs["first"].stdout.count("checked")
        assert "old version" not in node.run(*DPKG, "--install", package).stdout, journal(node)
        assert jobs["first"].stdout.count("checked") > so_far
        assert ask(node, "status")["pid"] == main_pid(node) != pids[name]
    jobs["third"], pids["third"] = start_job("third"), main_pid(node)
    assert {job["name"]: job["daemon_pid"] for job in ask(node, "jobs")} == pids
    facts = " ".join(node.start(f"cat /proc/{pids['third']}/status").wait().stdout.split())
    assert "CapBnd: 0000000000000000" in facts and "Seccomp: 2" in facts and "PPid: 1 " in facts
    fed = unit(node, "WatchdogTimestampMonotonic")
    node.wait_until(lambda: unit(node, "WatchdogTimestampMonotonic") != fed, "the watchdog")
    for name, job in jobs.items():
        await_rounds(node, job)
        node.run("touch", f"/run/stop-{name}")
        job.wait()
    await_end(node, pids["first"])
    await_end(node, pids["second"])
    assert unit(node, "InvocationID", "NRestarts") == invocation
    assert main_pid(node) == pids["third"]
    assert not [entry for entry in journal(node) if "not our child" in str(entry["MESSAGE"])]
    assert "max-queues = 5000" in node.run("cat", SETTINGS).stdout


def test_a_job_outlives_a_new_daemon_that_is_killed_at_its_commit(node, start_job):
    def hold_commit(action):
        script = Path(__file__).with_name("hold_commit.py")
        return int(node.run(sys.executable, "-S", script, old, action).stdout)

    job, old = start_job("held"), main_pid(node)
    hold_commit("kill-new")
    node.wait_until(lambda: unit(node, "NFileDescriptorStore") == ["1"], "the old daemon's pipe")
    fed = unit(node, "WatchdogTimestampMonotonic")
    node.wait_until(lambda: unit(node, "WatchdogTimestampMonotonic") != fed, "the watchdog")
    assert main_pid(node) == ask(node, "status")["pid"] == old

    new = hold_commit("stop-old")
    node.wait_until(lambda: main_pid(node) == new, "systemd to take the new daemon")
    assert unit(node, "NFileDescriptorStore") == ["0"]
    node.start(f"kill -KILL {new}; while [ -e /proc/{new} ]; do sleep 0.1; done").wait()
    node.start(f"kill -CONT {old}").wait()
    node.wait_until(lambda: ask(node, "status")["replaced"], "the old daemon to attach")
    assert main_pid(node) == ask(node, "status")["pid"] != old
    await_rounds(node, job)
    node.run("touch", "/run/stop-held")
    job.wait()
    await_end(node, old)


def test_a_job_outlives_a_failed_upgrade_and_a_crash_but_not_a_stop(node, package, start_job):
    job, old = start_job("survivor"), main_pid(node)
    assert "systemctl reload epd" in node.run("epd", "--replace", expect=1).stderr
    node.shell(f"echo 'nics = none_such' >>{SETTINGS}")
    assert "keeps running in its old version" in node.run(*DPKG, "--install", package).stdout
    assert main_pid(node) == ask(node, "status")["pid"] == old
    await_rounds(node, job)

    node.shell(f"sed -i '$d' {SETTINGS}; echo 'grace = 1' >>{SETTINGS}; systemctl reload epd")
    crashed = main_pid(node)
    assert crashed != old
    node.start(f"kill -KILL {crashed}").wait()
    await_end(node, crashed)
    node.wait_until(lambda: [old] == [each["daemon_pid"] for each in ask(node, "jobs")], "the job")
    await_rounds(node, job)

    node.shell("systemctl stop epd.service")
    await_end(node, old)
    assert job.wait(None).code != 0
    assert unit(node, "ActiveState") == ["inactive"]


def test_the_socket_starts_the_daemon_and_the_watchdog_restarts_a_stopped_one(node):
    quick = shlex.quote("[Service]\nWatchdogSec=4\nRestartSec=0.1\n[Unit]\nStartLimitIntervalSec=0")
    node.shell(f"""
        systemctl stop epd.service
        mkdir /run/systemd/system/epd.service.d
        echo {quick} >/run/systemd/system/epd.service.d/quick.conf
        systemctl daemon-reload
    """)
    stopped = ask(node, "status")["pid"]
    node.wait_until(lambda: unit(node, "ActiveState") == ["active"], "the daemon to be ready")
    node.start(f"kill -STOP {stopped}").wait(None)
    await_end(node, stopped)
    assert ask(node, "status")["pid"] != stopped
    node.wait_until(lambda: journal(node, "UNIT_RESULT=watchdog"), "systemd's verdict")


def test_removing_the_package_leaves_nothing(node):
    files = node.run("dpkg", "--listfiles", "epd").stdout.split()
    assert {"/usr/bin/epd", "/usr/bin/epctl", "/usr/bin/epbench", SETTINGS} <= set(files)
    node.run("rm", "-rf", "/run/systemd/system/epd.service.d")
    node.run(*DPKG, "--purge", "epd")
    own = [file for file in files if "ep" in file.rpartition("/")[2]]
    assert node.run("ls", "-d", "/run/epd", *own, expect=2).stdout == ""
    assert node.run("find", "/etc/systemd", "/var/lib/systemd", "-name", "epd*").stdout == ""
    assert node.run("systemctl", "list-units", "--all", "--no-legend", "epd*").stdout == ""
    assert node.start("pidof epd").wait(1).stdout == ""
