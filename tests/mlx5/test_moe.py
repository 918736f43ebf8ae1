"""MoE through libmlx5 and the model, on NICs that have no atomics."""

import pytest
from moe.settings import LEAST_HEAP, variables_for
from moe.test_routes import FLOOD, SCHEDULES
from rigs.nic_model.machine import roce
from rigs.scripted.rank import DEADLINE_SECONDS, LAYERS_HEAP, TIMEOUT

from support.rig import wait_until

ROW_BYTES = 256
# For a wait that must run out. However slow the machine is, it then does.
DEADLINE_MS = 200
PATIENT_MS = 1000 * DEADLINE_SECONDS


@pytest.mark.parametrize("layout", [None, "aab"], ids=["all-on-queues", "two-nodes"])
def test_random_shapes_need_no_atomics(start_on, plain, path, layout):
    daemon = start_on(roce(2, atomics=False), path=path, direct_group=path != "relay")
    variables = variables_for(plain, layout or path, world=2, rounds=4, elements=2**14)
    daemon.run("tests/moe", "random_shapes", **variables)
    assert "a doorbell names" not in daemon.log()


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("random_shapes", {"rounds": 12, "elements": 2**13, **LEAST_HEAP}),
        (SCHEDULES, {"rounds": 4}),
        pytest.param(FLOOD, {}, marks=pytest.mark.long),
    ],
    ids=["shapes", "schedules", "flood"],
)
def test_low_latency_through_forwarders(start_on, plain, path, case, settings):
    daemon = start_on(roce(2, atomics=False), path=path, direct_group=path != "relay")
    seed = sum(path.encode())
    daemon.run("tests/moe", case, **variables_for(plain, "abab", seed=seed, **settings))
    assert "a doorbell names" not in daemon.log()


@pytest.mark.parametrize("shrink", [0, 1], ids=["continue", "shrink"])
def test_a_stall_in_mid_dispatch_delivers_no_stale_row(start_on, start_job, path, shrink):
    """The sender's DATA_READY lands, and its row and tail stay on the queue past its deadline.

    It may then reuse the row's buffer, so the receiver must not take the row when that does land.
    """
    daemon = start_on(path=path, direct_group=path != "relay")
    forced = "relay" if path == "relay" else None
    job = start_job(daemon, 2, EPD_NODE=["a", "b"], EPD_PATH=forced, **LAYERS_HEAP).join()
    sender, receiver = job
    job.do("layers", PATIENT_MS, shrink)
    job.do("plan")
    assert job.do("ht_dispatch", 1) == [[1] * ROW_BYTES] * 2
    # A second buffer, so that only the stalled call has the short deadline.
    sender.send("layers", DEADLINE_MS, shrink)
    receiver.do("layers", PATIENT_MS, shrink)
    sender.receive().check()

    daemon.machine.tell("payloads_wait", ROW_BYTES - 1)  # headers are shorter
    receiver.send("ht_dispatch", 2)
    wait_until(lambda: daemon.ranks()[1]["waits"], "the receiver to have sent DATA_READY")
    stalled = sender.ask("ht_dispatch", 2)
    daemon.machine.tell("payloads_wait", 0)
    # With shrink the sender masks the receiver, unless its own daemon could be the cause.
    assert stalled.status in ((0, TIMEOUT) if shrink else (TIMEOUT,)), stalled.text
    # The rows of a masked source are zeros, and those of a failed call all ones.
    row = receiver.receive().check(0 if shrink else TIMEOUT)
    assert row == [0 if shrink else 0xFF] * ROW_BYTES
