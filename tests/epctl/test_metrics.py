"""epctl metrics."""

import shutil
import subprocess

import pytest
from epctl.exposition import parse_metrics
from epctl.planted import IDLE, part, planted, start_rank, text_of

from support.rig import wait_until

SOFT = 'device="soft",port="1"'
AWKWARD_NAME = 'a"b\\\n}é'


def metrics(daemon):
    return parse_metrics(text_of(daemon, "metrics"))


def test_totals_survive_their_clients(daemon):
    with planted(daemon, part("each_kind"), part("bad_key", wait_for=0)) as ranks:
        assert ranks[0].stdout.readline() == "done\n"
        wait_until(lambda: metrics(daemon)["epd_failed_queues"], "the queue to fail")
        assert metrics(daemon)['epd_job_stalled{job_id="1",job_name="train"}'] == 1
    # Nobody asks this one for its counters while it runs.
    with planted(daemon, part("send_and_leave"), EPD_PATH="store") as (rank,):
        assert rank.stdout.readline() == "done\n"
    wait_until(lambda: not daemon.ask("status")["jobs"], "the jobs to end")
    due = {
        "epd_jobs": 0,
        "epd_failed_queues": 0,
        "epd_jobs_started_total": 2,
        'epd_ranks_ended_total{reason="left"}': 1,
        'epd_ranks_ended_total{reason="died"}': 2,
        f"epd_completed_wqes_total{{{SOFT}}}": 6,
        f"epd_moved_bytes_total{{{SOFT}}}": 24 + 16 + 2 + 8 + 8,
        f'epd_queue_failures_total{{{SOFT},reason="remote access error"}}': 1,
        'epd_reported_bytes_total{path="store"}': 1000,
        'epd_reported_messages_total{path="store"}': 1,
        'epd_setup_seconds_count{phase="connect"}': 2,
        'epd_setup_seconds_bucket{phase="connect",le="+Inf"}': 2,
    }
    found = metrics(daemon)
    assert {name: found[name] for name in due} == due
    assert not any("speed" in name or "job_stalled" in name for name in found)
    as_json = [sample for family in daemon.ask("metrics") for sample in family["samples"]]
    assert [sample["name"] for sample in as_json] == [name.split("{")[0] for name in found]


def test_refusals_and_the_loops_lag_are_counted(start_daemon, plain):
    node = start_daemon(plain, "--max-queues", 1)
    with start_rank(node, 0, 1, IDLE) as rank:
        assert "quota exceeded" in rank.stderr.read()
    assert metrics(node)['epd_quota_refusals_total{quota="max-queues"}'] == 1
    assert "quota_exceeded" in text_of(node, "events")
    wait_until(lambda: metrics(node)["epd_loop_lag_seconds_count"], "a look at the loop")


def test_a_name_stays_one_label(node):
    with planted(node, IDLE, EPD_JOB=AWKWARD_NAME):
        assert r'epd_job_stalled{job_id="1",job_name="a\"b\\\\x0a}é"}' in metrics(node)


@pytest.fixture
def promtool(plain):
    """From Debian's package, which is unpacked, since installing it would start a server."""
    home = plain.root / "promtool"
    program = shutil.which("promtool") or home / "usr/bin/promtool"
    if not shutil.which(program):
        if not shutil.which("apt-get"):
            pytest.skip("it needs promtool, or apt-get to fetch it")
        home.mkdir(exist_ok=True)
        subprocess.run(["apt-get", "-q", "download", "prometheus"], cwd=home, check=True)
        subprocess.run(["dpkg", "-x", *home.glob("prometheus_*.deb"), home], check=True)
    return program


@pytest.mark.long
def test_promtool_accepts_them(node, promtool):
    def check(text):
        command = [promtool, "check", "metrics"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    with planted(node, part("bad_key"), EPD_JOB=AWKWARD_NAME):
        text = text_of(node, "metrics")
    result = check(text)
    assert (result.returncode, result.stderr) == (0, "")
    assert check(text.replace("_total", "")).returncode
