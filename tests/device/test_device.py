"""The device API: the same cases and kernels on the CPU, with three wave sizes, and on a GPU."""

from pathlib import Path

import pytest

from support.rig import cases_in

HERE = Path(__file__).parent
DATA = cases_in(HERE / "data.c", HERE / "host.c", HERE / "batches.c")
FAILURES = cases_in(HERE / "failures.c")
QUEUES = cases_in(HERE / "queues.c", HERE / "batch_queues.c")
PATHS = ["store", "soft"]
ON_EACH_PATH = [(case, path) for case in DATA + FAILURES for path in PATHS] + [
    (case, "soft") for case in QUEUES
]
GPU = pytest.param(None, marks=pytest.mark.gpu, id="gpu")
WAVES = [1, 32, 64, GPU]
FLOOD = "many_writers_share_small_rings"
BATCH_FLUSHES = "no_flush_of_batches_returns_early"
WRAPS = [2**16 - 8, 2**24 - 8, 2**32 - 8]


@pytest.fixture
def run_case(start_daemon, plain):
    """A wave of None means the GPU. The other keywords become TEST_ variables."""

    def run(case, path, wave, flags=(), prefix=plain, seconds=120, **settings):
        kernels = "device-kernels" if wave in (None, 1) else f"device-kernels-wave{wave}"
        platform = "cpu" if wave else prefix.gpu_platform
        start_daemon(prefix, *flags).run(
            "tests/device",
            case,
            seconds=seconds,
            EPD_PATH=path,
            EPD_PLATFORM=platform,
            TEST_KERNELS=prefix.root / "tests" / kernels,
            TEST_WAVE=wave,
            **{f"TEST_{name.upper()}": value for name, value in settings.items()},
        )

    return run


@pytest.mark.parametrize("wave", WAVES)
@pytest.mark.parametrize(("case", "path"), ON_EACH_PATH)
def test_ranks_in_one_process(run_case, case, path, wave):
    run_case(case, path, wave)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", DATA)
def test_a_process_for_each_rank(run_case, case, path, wave):
    run_case(case, path, wave, processes=1)


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["signals_follow_their_data", "atomics_count_exactly"])
def test_stores_to_a_heap_in_host_memory(run_case, case):
    run_case(case, "store", None, host_heap=1)


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize(("case", "path"), ON_EACH_PATH)
def test_under_sanitizers(run_case, prefix, case, path):
    run_case(case, path, 1, prefix=prefix)


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize("case", [FLOOD, "each_kind_of_context"])
def test_wide_waves_under_sanitizers(run_case, prefix, case):
    run_case(case, "soft", 64, prefix=prefix, messages=500, world=2)


@pytest.mark.parametrize("wave", [1, 64, GPU])
@pytest.mark.parametrize("first", [0, *WRAPS])
@pytest.mark.parametrize(
    "case",
    ["no_flush_returns_early", "nothing_completes_while_the_nic_is_stalled", FLOOD, BATCH_FLUSHES],
)
def test_counters_wrap(run_case, case, first, wave):
    run_case(case, "soft", wave, ["--soft-first-index", first], first_index=first, world=1)


@pytest.mark.parametrize("wave", [1, 32, GPU])
@pytest.mark.parametrize(
    "case",
    [
        "signals_follow_their_data",
        "barriers_complete_earlier_puts",
        "no_flush_returns_early",
        "a_batchs_signal_follows_its_puts",
        BATCH_FLUSHES,
    ],
)
def test_queues_that_lag_each_other(run_case, case, wave):
    run_case(case, "soft", wave, ["--soft-delay", 200, "--soft-seed", 5], depth=64, rounds=20)


@pytest.mark.parametrize("wave", [1, 64, GPU])
@pytest.mark.parametrize("case", ["batches_arrive_from_every_group_and_team", BATCH_FLUSHES])
def test_batches_on_the_smallest_ring(run_case, case, wave):
    run_case(case, "soft", wave, depth=2)


@pytest.mark.parametrize("depth", [1024, 32768])
def test_batches_past_the_16_bit_wrap(run_case, depth):
    """The CQ's last lap then holds the counters of more than 65,536 WQEs."""
    run_case(BATCH_FLUSHES, "soft", 1, depth=depth, rounds=300, words=256)


@pytest.mark.parametrize("depth", [2, 256, 32768])
def test_floods_past_the_16_bit_wrap(run_case, depth):
    run_case(FLOOD, "soft", 1, depth=depth, messages=40_000, world=1)


@pytest.mark.gpu
@pytest.mark.parametrize(("processes", "depth"), [(0, 256), (1, 32768)])
def test_millions_of_messages(run_case, processes, depth):
    run_case(
        FLOOD,
        "soft",
        None,
        depth=depth,
        messages=2_000_000,
        blocks=256,
        world=2,
        processes=processes,
    )


@pytest.mark.long
@pytest.mark.parametrize(("wave", "messages"), [(1, 20_000_000), (32, 300_000), (64, 200_000)])
def test_soak_of_many_writers(run_case, wave, messages):
    run_case(FLOOD, "soft", wave, depth=256, messages=messages, processes=1, seconds=1800)


@pytest.mark.long
@pytest.mark.parametrize("path", PATHS)
def test_soak_of_signals(run_case, path):
    run_case("signals_follow_their_data", path, 1, depth=64, rounds=20_000, seconds=1800)


@pytest.mark.long
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", cases_in(HERE / "huge.c"))
def test_huge_shapes(run_case, case, path):
    run_case(case, path, 1, seconds=1800)
