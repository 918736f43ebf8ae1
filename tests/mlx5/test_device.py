"""The device API's own cases, from tests/device, through libmlx5 and the model."""

from pathlib import Path

import pytest
from rigs.nic_model.daemon import gpu_variables
from rigs.nic_model.machine import infiniband, roce

from support.rig import cases_in

DEVICE = Path(__file__).parents[1] / "device"
DATA = cases_in(DEVICE / "data.c", DEVICE / "host.c", DEVICE / "batches.c")
CASES = DATA + cases_in(DEVICE / "failures.c", DEVICE / "queues.c", DEVICE / "batch_queues.c")
FLOOD = "many_writers_share_small_rings"
SIGNALS = "signals_follow_their_data"
GETS = "gets_of_any_size_and_alignment"
REGIONS = "regions_are_sources_and_targets"
KILLS_THE_DAEMON = "a_lost_daemon_ends_only_the_waits_that_need_it"
# That case expects waits to end with the daemon. test_paths.py has what holds on direct.
ON_EACH_PATH = [
    (case, path)
    for path in ("direct", "relay", "proxy")
    for case in CASES
    if (case, path) != (KILLS_THE_DAEMON, "direct")
]
WARM = ["--pool", 1, "--pool-queues", 8]


def run_case(daemon, case, path, wave=1, expect=0, **variables):
    """A wave of None is the platform's own."""
    kernels = "device-kernels-wave64" if wave == 64 else "device-kernels"
    kernels = daemon.prefix.root / "tests" / kernels
    variables |= {"EPD_PATH": path, "TEST_KERNELS": kernels, "TEST_WAVE": wave}
    result = daemon.run("tests/device", case, expect=expect, **variables)
    assert "a doorbell names" not in daemon.log()
    return result


@pytest.mark.parametrize(("case", "path"), ON_EACH_PATH)
def test_on_infiniband_from_the_pool(start_on, case, path):
    run_case(start_on(infiniband(2), *WARM, path=path), case, path)


@pytest.mark.parametrize(("case", "path"), ON_EACH_PATH)
def test_on_roce_with_a_process_for_each_rank(start_on, case, path):
    daemon = start_on(roce(2), path=path)
    before = daemon.idle_holdings()
    run_case(daemon, case, path, TEST_PROCESSES=int(case in DATA))
    if case != KILLS_THE_DAEMON:
        daemon.await_holdings(before)


@pytest.mark.parametrize(
    "case",
    [
        FLOOD,
        "no_flush_returns_early",
        "each_kind_of_context",
        "a_batch_takes_one_doorbell_and_one_cqe",
    ],
)
def test_wide_waves_ring_doorbells(start_on, case):
    run_case(start_on(), case, "direct", wave=64)


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize(
    "case",
    [
        FLOOD,
        REGIONS,
        "a_wait_on_a_killed_rank_ends",
        "a_bad_wqe_fails_its_own_queue_only",
    ],
)
def test_under_sanitizers(start_on, prefix, case, path):
    run_case(start_on(roce(2), *WARM, path=path, prefix=prefix), case, path)


@pytest.mark.parametrize("depth", [1024, 32768])
def test_floods_past_the_16_bit_wrap(start_on, path, depth):
    settings = {"TEST_DEPTH": depth, "TEST_MESSAGES": 40_000, "TEST_WORLD": 1}
    run_case(start_on(path=path), FLOOD, path, **settings)


@pytest.mark.gpu
@pytest.mark.parametrize(("case", "path"), ON_EACH_PATH)
def test_a_gpu_drives_each_path(start_on, plain, case, path):
    run_case(start_on(infiniband(2), path=path), case, path, None, **gpu_variables(plain))


@pytest.mark.gpu
@pytest.mark.parametrize("case", [SIGNALS, GETS])
def test_a_gpu_flushes(start_on, plain, case):
    variables = {"EPD_PLATFORM": plain.gpu_platform, "TEST_HOST_HEAP": 1, "EPD_FLUSH": "always"}
    run_case(start_on(infiniband(3), setup=["late 1"]), case, "relay", None, **variables)


@pytest.mark.gpu
def test_a_gpus_heap_is_registered_as_a_dmabuf(start_on, start_job, plain):
    daemon = start_on()
    start_job(daemon, 1, EPD_PLATFORM=plain.gpu_platform, EPD_PATH="relay").join().do("region")
    assert daemon.machine.state()["dmabufs_registered"] == 2
