"""The queues between a job's nodes: what they can reach, and that nothing of them is left."""

import errno
from pathlib import Path

import pytest
from failure.marks import sanitized_by
from mlx5.test_failing_calls import calls_made, each_call_in

from support.rig import cases_in

PAGE_BYTES = 4096
STREAM_BYTES = 2 * PAGE_BYTES


def live_qps(daemon):
    return [qp for qp in daemon.machine.qps() if qp["state"] != "destroyed"]


@pytest.mark.parametrize("path", ["direct", "proxy"])
def test_each_has_a_domain_with_only_its_jobs_mailbox(model, path):
    cluster = model(path, (), (), ())
    daemon = cluster.daemons[0]
    cluster.job([0, 0, 1, 2])
    cluster.job([0, 1])
    lent = daemon.lent_qps()
    lent_numbers = {qp["qpn"] for qp in lent}
    peers_by_domain = {}
    for qp in live_qps(daemon):
        # A loopback queue, for flushes, is not listed as lent.
        if qp["qpn"] not in lent_numbers and qp["peer_device"] != qp["device"]:
            peers_by_domain.setdefault(qp["pd"], []).append(qp["peer_device"])
            assert qp["context"] not in {each["context"] for each in lent}
    assert sorted(peers_by_domain.values()) == [["mlx5_1"], ["mlx5_1", "mlx5_2"]]
    for domain, peers in peers_by_domain.items():
        keys = [key for key in daemon.machine.tell("mrs") if key["pd"] == domain]
        assert [key["bytes"] for key in keys] == [PAGE_BYTES + (len(peers) + 1) * STREAM_BYTES]


@sanitized_by("asan")
@pytest.mark.parametrize("ending", ["leave", "kill"])
def test_they_are_freed_with_the_job(model, prefix, ending):
    cluster = model("direct", (), ())
    before = [daemon.idle_holdings() for daemon in cluster.daemons.values()]
    job = cluster.job([0, 1, 1])
    for rank in job:
        rank.do("leave") if ending == "leave" else rank.kill()
    for daemon, holdings in zip(cluster.daemons.values(), before, strict=True):
        daemon.await_holdings(holdings)


@sanitized_by("asan")
@pytest.mark.parametrize("case", cases_in(Path(__file__).parent / "control_qp_requests.c"))
def test_bad_requests(model, prefix, case):
    # The control QPs of these cases lead nowhere, and would wait long to pass on their last news.
    quota = ["--max-pinned", "10752K"] if case.endswith("quota") else []
    daemon = model("proxy", ["--ack-timeout", 1, *quota]).daemons[0]
    before = daemon.idle_holdings()
    daemon.run("tests/failure-control-qps", case)
    daemon.await_holdings(before)


@sanitized_by("asan")
def test_each_verbs_call_of_the_set_up_fails_once(model, prefix):
    cluster = model("proxy", (), ())
    daemon = cluster.daemons[1]
    before = [each.idle_holdings() for each in cluster.daemons.values()]
    job, earlier = cluster.ranks([0, 1]), calls_made(daemon)
    job.join().do("leave")
    counts = calls_made(daemon) - earlier
    assert counts["ibv_alloc_pd"] == 3, "one each for the rank, the probes and the control QPs"
    # Of the many on the ranks' own queues, tests/mlx5 fails each. Control QPs come earlier.
    for call, nth in (each for each in each_call_in(counts) if each[1] <= 3):
        daemon.machine.tell("fail", call, nth, errno.ENOMEM)
        for answer in job.try_to_join():
            assert answer.status and f"{call} " in answer.text, (call, nth, answer)
            assert "mlx5_1" in answer.text
        for each, holdings in zip(cluster.daemons.values(), before, strict=True):
            each.await_holdings(holdings)
    job.join().check_kernels_talk()


def test_they_count_against_the_quota(model):
    """Each rank asks for its own queues only later, so the control QP is refused first."""
    cluster = model("proxy", (), (), ["--max-queues", 1])
    before = cluster.daemons[2].idle_holdings()
    for answer in cluster.ranks([0, 1, 2]).try_to_join():
        answer.check(-errno.EDQUOT, "--max-queues")
    assert not cluster.daemons[2].machine.qps()
    cluster.daemons[2].await_holdings(before)


@pytest.mark.parametrize("case", cases_in(Path(__file__).parent / "mailbox.c"))
def test_their_writes_may_land_in_any_order(plain, case):
    plain.run("tests/failure-mailbox", case)
