"""Recording and replaying launches: on the CPU, on a GPU, and on the stand-in for HIP."""

import pytest
from moe.settings import cases_of, variables_for

GRAPHS = cases_of("graphs")


@pytest.mark.parametrize("case", GRAPHS)
def test_on_the_cpu(run_case, prefix, case):
    run_case(case, "store", prefix=prefix)


@pytest.mark.gpu
@pytest.mark.parametrize("case", GRAPHS)
def test_on_a_gpu(run_case, case):
    run_case(case, "store", None)


@pytest.mark.parametrize("case", [*GRAPHS, "a_send_and_its_receive_replay_from_two_graphs"])
def test_on_the_stand_in_for_hip(start_daemon, plain, case):
    runtime = plain.root / "tests/stand-in/rocm7/lib"
    if not runtime.exists():
        pytest.skip("the stand-in needs HIP's headers; run `make deps`")
    start_daemon(plain).run(
        "tests/moe",
        case,
        EPD_PLATFORM="hip",
        LD_LIBRARY_PATH=runtime,
        ROCM_PATH="/nonexistent",
        STAND_IN_KERNELS=plain.root / "tests",
        **variables_for(plain, "store", 64, world=2),
    )
