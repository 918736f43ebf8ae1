"""Signals follow their data and no doorbell is lost, and both fail with their safeguard out."""

import errno

import pytest
from rigs.scripted.rank import BUFFER_BYTES

from support.rig import wait_until

# For a wait that must run out. However slow the machine is, it then does.
DEADLINE_MS = 50
ROUNDS = 300


@pytest.fixture
def delayed(start_on, start_job, path):
    """A daemon whose NIC delays every write of over 8 bytes until it is told, and two ranks."""
    daemon = start_on(path=path, setup=["payloads_wait 8"])
    return daemon, start_job(daemon, 2, EPD_PATH=path).join()


@pytest.mark.parametrize("call", ["put", "batch"])
def test_a_signal_waits_for_its_data(delayed, call):
    daemon, (sender, receiver) = delayed
    sender.do(call, 1, BUFFER_BYTES)
    wait_until(lambda: any(qp["peak_bytes"] for qp in daemon.lent_qps()), "the NIC to get the put")
    receiver.do("deadline", DEADLINE_MS)
    assert receiver.error_of("await", 0).status == -errno.ETIMEDOUT
    daemon.machine.tell("payloads_wait", 0)
    sender.do("quiet")
    receiver.do("await", 0)
    assert receiver.value("arrived", 0) == BUFFER_BYTES


@pytest.mark.parametrize("call", ["put", "batch"])
def test_without_its_fence_a_signal_passes_its_data(delayed, call):
    daemon, (sender, receiver) = delayed
    sender.do("unfence", 1)
    sender.do(call, 1, BUFFER_BYTES)
    receiver.do("await", 0)
    assert receiver.value("arrived", 0) == 0
    daemon.machine.tell("payloads_wait", 0)


def test_a_waiting_signal_does_not_stall_the_puts_behind_it(delayed):
    daemon, (sender, _) = delayed
    puts, size = 20, 1000
    for _ in range(puts):
        sender.do("put", 1, size)
    wait_until(
        lambda: max(qp["peak_bytes"] for qp in daemon.lent_qps()) >= puts * size,
        "the NIC to get every put",
    )
    daemon.machine.tell("payloads_wait", 0)
    sender.do("quiet")


def test_a_signal_with_no_data_is_one_wqe(start_on, start_job, path):
    daemon = start_on(path=path)
    sender, receiver = start_job(daemon, 2, EPD_PATH=path).join()
    sender.do("put", 1, 0)
    sender.do("quiet")
    receiver.do("await", 0)
    assert sum(qp["wqes"] for qp in daemon.lent_qps()) == 1


def check_only_the_fence_keeps_a_signal_rising(rank):
    assert rank.value("falls", ROUNDS) == 0
    rank.do("unfence", 0)
    assert rank.value("falls", ROUNDS) > 0


def test_a_signal_never_falls(start_on, start_job, path):
    [rank] = start_job(start_on(path=path), 1, EPD_PATH=path).join()
    check_only_the_fence_keeps_a_signal_rising(rank)


def test_the_test_mode_of_soft_reorders_too(start_daemon, start_job, plain):
    daemon = start_daemon(plain, "--soft-delay", 200, "--soft-seed", 5)
    [rank] = start_job(daemon, 1, EPD_PATH="soft").join()
    check_only_the_fence_keeps_a_signal_rising(rank)


@pytest.mark.parametrize(("kernels", "woken"), [("lanes-in-turn", 4), ("lanes-together", 1)])
def test_lanes_ring_for_a_peer_each(start_on, start_job, plain, kernels, woken):
    daemon = start_on()
    job = start_job(daemon, 4, EPD_PATH="direct").join()
    lanes = ("run", plain.root / "tests" / kernels, "signal_each_peer")
    if woken < len(job):
        job[0].do("deadline", DEADLINE_MS)
        assert job[0].error_of(*lanes).status == -errno.ETIMEDOUT
    else:
        job[0].do(*lanes)
    wait_until(lambda: any(qp["wqes"] for qp in daemon.lent_qps()), "a WQE to be executed")
    assert sum(qp["wqes"] for qp in daemon.lent_qps()) == woken
    job[0].kill()  # Leaving would wait for the WQEs that were never rung.


@pytest.mark.parametrize("path", ["direct", "relay"])
def test_a_host_without_write_combining(start_on, start_job, path):
    daemon = start_on(setup=["write_combining 0"])
    job = start_job(daemon, 3, EPD_PATH=path).join()
    job.check_data_moves()
    job.do("barrier")
