"""The package's life on a node: systemd is the first process, and the NIC is Soft-RoCE.

These share one boot, and the last of them removes the package.
"""

import json
import shlex

import pytest
from guest import network
from guest.cluster import BRIEFLY, JOB_VARIABLES
from guest.machine import HANG_SECONDS, Guest, cable

from support.make import make

pytestmark = pytest.mark.long

USER = 4321
AS_USER = ["setpriv", "--reuid", USER, "--regid", USER, "--clear-groups"]
PATIENTLY = ["--timeout", HANG_SECONDS // 2]
# Other packages' triggers, such as man-db's, would take most of the time.
DPKG = ["dpkg", "--no-triggers"]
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


def test_an_upgrade_leaves_a_running_job_alone(node, package):
    def completed():
        return sum(queue["completed"] or 0 for queue in ask(node, "queues"))

    before = unit(node, "MainPID", "InvocationID")
    bench = ["epbench", "put", "--path", "proxy", "--ranks", 1, "--seconds", HANG_SECONDS]
    with node.spawn(*AS_USER, *bench, "--depth", 16, **JOB_VARIABLES) as job:
        node.wait_until(completed, "the job's traffic")
        job.signal("STOP")  # the guest has one slow core
        assert "keeps running" in node.run(*DPKG, "--install", package).stdout
        so_far = completed()
        job.signal("CONT")
        node.wait_until(lambda: completed() > so_far, "more traffic")
    assert unit(node, "MainPID", "InvocationID") == before
    assert "max-queues = 5000" in node.run("cat", SETTINGS).stdout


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
    node.start(f"while [ -e /proc/{stopped} ]; do sleep 0.2; done").wait()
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
