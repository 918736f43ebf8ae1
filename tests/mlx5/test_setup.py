"""How a job's QPs come about: their addresses' way between daemons, and several NICs at once."""

import errno
import signal

import pytest
from mlx5.test_connecting import with_eces
from mlx5.test_fabrics import two_fabrics
from rigs.nic_model.machine import on_hosts
from rigs.scripted.rank import spread_over

from support.rig import wait_until


@pytest.fixture
def job_on(start_job, cleanup):
    def start(places, **variables):
        return start_job(places[0], len(places), **spread_over(places, cleanup), **variables)

    return start


@pytest.mark.parametrize("hosts", [8, pytest.param(15, marks=pytest.mark.long)])
def test_more_nodes_than_are_neighbours(start_nodes, job_on, hosts):
    """The addresses of their control QPs take two hops."""
    daemons = start_nodes(on_hosts(hosts))
    job = job_on(daemons, TEST_NO_ATOMICS=1).join()
    for peer in range(1, hosts):
        job[peer].do("put", 0, 8)
        job[peer].do("quiet")
        job[0].do("await", peer)
    job[hosts // 2].kill()
    for rank in job.without(hosts // 2):
        wait_until(lambda rank=rank: rank.state_of(hosts // 2), "the notice")


def test_addresses_that_take_several_chunks(start_nodes, job_on, prefix):
    daemons = start_nodes(on_hosts(2), prefix=prefix)
    before = [daemon.idle_holdings() for daemon in daemons]
    job = job_on(daemons, TEST_NO_ATOMICS=1, TEST_BLOCK_CONTEXTS=600).join()
    job.check_data_moves()
    ends = [{(qp["qpn"], qp["peer_qpn"]) for qp in each.lent_qps()} for each in daemons]
    assert len(ends[0]) > 600
    assert {(theirs, ours) for ours, theirs in ends[0]} == ends[1]
    job.do("leave")
    for daemon, due in zip(daemons, before, strict=True):
        daemon.await_holdings(due)


def test_a_node_that_takes_no_addresses_is_named(start_nodes, job_on):
    """Its daemon stops while it creates QPs, by when the control QPs are connected."""
    daemons = start_nodes(on_hosts(2), "--heartbeat-timeout", 2)
    job = job_on(daemons, TEST_NO_ATOMICS=1).join()
    daemons[1].process.send_signal(signal.SIGSTOP)
    job.send("contexts")
    wait_until(lambda: "is silent" in daemons[0].log(), "the silence")
    daemons[1].process.send_signal(signal.SIGCONT)
    waiter, stopped = job.receive()
    waiter.check(-errno.ECONNRESET, "the node of rank 1 does not take the addresses")
    assert stopped.status


@pytest.mark.parametrize("eces", [(6, 6, 6), (3, 5, 6)], ids=["one exchange", "two"])
def test_new_contexts_need_no_control_qp(start_nodes, job_on, prefix, eces):
    daemons = start_nodes(with_eces(*eces), prefix=prefix)
    job = job_on(daemons, TEST_NO_ATOMICS=1).join()
    before = [{qp["qpn"] for qp in each.lent_qps()} for each in daemons]
    for qp in daemons[1].machine.qps():
        if qp["state"] == "RTS" and qp["qpn"] not in before[1]:
            daemons[1].machine.tell("fatal", "mlx5_0", qp["qpn"])
    for _ in range(2):
        job.do("contexts")
    daemons[1].await_log("the control QP to rank 0's node has failed")
    fresh = [
        [qp for qp in each.lent_qps() if qp["qpn"] not in old]
        for each, old in zip(daemons, before, strict=True)
    ]
    ends = sorted((qp["qpn"], qp["peer_qpn"], qp["ece"]) for qps in fresh for qp in qps)
    assert len(ends) >= 2 * 3 * 2
    assert ends == sorted((theirs, ours, ece) for ours, theirs, ece in ends)


def test_a_rank_creates_its_qps_on_all_nics_at_once(start_nodes, job_on):
    daemons = start_nodes(**two_fabrics(rails=4))
    job = job_on([daemons[0], *[daemons[1]] * 4], TEST_NO_ATOMICS=1).join()
    nics = len(daemons[0].ranks()[0]["nics"])
    assert nics >= 2
    daemons[0].machine.tell("hold", "mlx5dv_create_qp")
    job.send("contexts")
    wait_until(lambda: daemons[0].machine.state()["calls_held"] == nics, "a call on each NIC")
    daemons[0].machine.tell("hold", "nothing")
    for answer in job.receive():
        answer.check()
