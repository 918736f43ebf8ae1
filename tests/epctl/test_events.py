"""epctl events."""

import datetime
import json
import socket

from epctl.planted import IDLE, json_of, part, pick, planted, text_of, waits_for

from support.rig import HANG_SECONDS, wait_until

HISTORY_EVENTS = 1024


def await_event(daemon, kind):
    wait_until(lambda: any(event["kind"] == kind for event in daemon.ask("events")), kind)


def test_the_history_outlives_the_job(daemon):
    assert text_of(daemon, "events") == "no events\n"
    before = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=1)
    with planted(daemon, part("bad_key", to=1, wait_for=1), IDLE) as ranks:
        await_event(daemon, "queue_failed")
        ranks[1].kill()
        assert "rank 1 has died" in ranks[0].stdout.readline()
    await_event(daemon, "job_ended")
    with planted(daemon, IDLE, EPD_JOB="later"):
        events = json_of(daemon, "events", "--job", "train")
        assert [pick(event, "kind", "rank", "client_reported") for event in events] == [
            ("job_started", None, False),
            ("queue_failed", 0, False),
            ("rank_died", 1, False),
            ("fault", 0, True),
            ("rank_died", 0, False),
            ("job_ended", None, False),
        ]
        assert "remote access error" in events[1]["text"]
        assert before < datetime.datetime.fromisoformat(events[0]["time"])
        assert json_of(daemon, "events", "--rank", 1) == [events[2]]
        assert pick(*json_of(daemon, "events", "--last", 1), "job") == ("later",)


def test_follow_prints_each_event_once_and_ends_with_the_daemon(node):
    node.run("bin/epctl", "drain")
    with node.spawn("bin/epctl", "events", "--follow", "--json") as follower:
        assert json.loads(follower.stdout.readline())["kind"] == "drained"
        node.run("bin/epctl", "drain", "--undo")
        assert json.loads(follower.stdout.readline())["kind"] == "undrained"
        node.stop()
        rest, error = follower.communicate(timeout=HANG_SECONDS)
    assert (follower.returncode, rest) == (1, "") and "daemon lost" in error


def test_follow_ends_with_its_reader(node):
    with node.spawn("bin/epctl", "events", "-f") as follower:
        follower.stdout.close()
        assert follower.wait(HANG_SECONDS) == 0


def test_a_long_wait_is_told_once(node):
    with planted(node, waits_for(1), IDLE) as ranks:
        await_event(node, "long_wait")
        assert node.ask("health")["recent_errors"] == []
        ranks[0].kill()
        await_event(node, "rank_died")
    (event,) = [event for event in node.ask("events") if event["kind"] == "long_wait"]
    assert "rank 0 reports: waiting after" in event["text"]


def test_a_flood_is_bounded_and_pushes_out_only_itself(daemon):
    daemon.run("bin/epctl", "drain")
    for _ in range(HISTORY_EVENTS + 10):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.connect(str(daemon.socket))
            client.send(b"\xff")
            assert client.recv(1024)
    events = daemon.ask("events")
    assert [event["kind"] for event in events] == ["drained"] + ["client_dropped"] * 1023
    assert events[-1]["number"] == HISTORY_EVENTS + 11
