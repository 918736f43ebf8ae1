"""epctl drain, evict and config. tests/trust/test_operators.py has who may use them."""

import pytest
from epctl.exposition import parse_metrics
from epctl.planted import IDLE, json_of, part, pick, planted, start_rank, text_of, waits_for

from support.rig import HANG_SECONDS


def test_a_drained_node_keeps_its_jobs_and_refuses_new_ones(daemon):
    with planted(daemon, IDLE) as (running,):
        assert json_of(daemon, "drain") == {"drained": True, "jobs": 1}
        for world in (1, 2):
            with start_rank(daemon, 0, world, IDLE) as late:
                assert "this node is drained" in late.stderr.read()
        assert "drained: new jobs are refused" in text_of(daemon, "--check", expect=5)
        assert "still run: 1" in text_of(daemon, "drain", "--wait", 0.1, expect=5)
        with daemon.spawn("bin/epctl", "drain", "--wait", HANG_SECONDS) as waiter:
            running.kill()
            assert "still run: 0" in waiter.stdout.read() and waiter.wait() == 0
    assert parse_metrics(text_of(daemon, "metrics"))["epd_accepting_jobs"] == 0
    assert json_of(daemon, "drain", "--undo") == {"drained": False, "jobs": 0}
    with planted(daemon, IDLE):
        assert json_of(daemon, "--check")["healthy"]


@pytest.mark.parametrize("path", ["store", "soft"])
def test_eviction_ends_one_jobs_waits_and_frees_its_queues(daemon, path):
    parts = [waits_for(1), part("allgather"), IDLE]
    with planted(daemon, *parts, EPD_PATH=path) as ranks, planted(daemon, IDLE, EPD_JOB="other"):
        evicted = json_of(daemon, "evict", "train")
        assert pick(evicted, "id", "pids") == (1, [rank.pid for rank in ranks])
        for rank in ranks[:2]:
            assert "the job was evicted from this node" in rank.stdout.readline()
        assert {queue["job"] for queue in daemon.ask("queues")} == {"other"}
        kinds = [event["kind"] for event in json_of(daemon, "events", "--job", "train")]
        assert "evicted" in kinds and "rank_died" not in kinds
        ended = parse_metrics(text_of(daemon, "metrics"))['epd_ranks_ended_total{reason="evicted"}']
        assert ended == 3
        daemon.run("bin/epctl", "evict", "train", expect=4)


def test_a_word_that_fits_two_jobs_evicts_neither(node):
    with planted(node, IDLE), planted(node, IDLE, EPD_JOB="1"):
        assert "several jobs fit" in node.run("bin/epctl", "evict", 1, expect=1).stderr
        assert node.ask("status")["jobs"] == 2
        assert json_of(node, "evict", "id:1")["name"] == "train"


def test_config_gives_each_value_and_its_origin(start_daemon, prefix, folder):
    path = folder / "epd.conf"
    path.write_text("# a comment\nmax-pinned = 4 GiB\nmax-fds = 99\n")
    daemon = start_daemon(prefix, "--config", path, "--max-fds", 77)
    config = daemon.ask("config")
    settings = {each["key"]: pick(each, "value", "origin", "line") for each in config["settings"]}
    assert config["file"] == str(path)
    assert settings["max-pinned"] == (str(4 << 30), "file", 2)
    assert settings["max-fds"] == ("77", "flag", None)
    assert settings["pool"] == ("2", "default", None)
    rows = [line.split() for line in text_of(daemon, "config").splitlines()]
    assert ["max-fds", "77", "flag", "-", "yes"] in rows
