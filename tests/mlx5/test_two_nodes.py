"""MoE, the collectives and the device API on two nodes of several ranks, on NICs that reorder."""

import pytest
from coll import settings as coll
from moe import settings as moe
from rigs.nic_model.daemon import gpu_variables
from rigs.nic_model.machine import on_hosts

from support.rig import held_address

PATHS = ["direct", "relay", "proxy"]
# Lanes matter only where they ring the NIC themselves.
PATHS_AND_WAVES = [
    *((path, 1) for path in PATHS),
    ("direct", 64),
    *(pytest.param(path, None, marks=pytest.mark.gpu, id=f"{path}-gpu") for path in PATHS),
]


@pytest.fixture
def run_on_nodes(start_nodes, cleanup, path):
    """Ranks alternate between the nodes, so each has `world` / 2 peers behind its NIC."""

    def run(program, case, wave, can_reorder=True, **variables):
        daemons = start_nodes(on_hosts(2, 2, atomics=program == "device"), path=path)
        variables |= {f"TEST_SOCKET_{n}": daemon.socket for n, daemon in enumerate(daemons)}
        # Root may always have `direct`, so `relay` is forced, and then serves neighbours too.
        variables["EPD_PATH"] = "relay" if path == "relay" else "auto"
        if wave is None:
            variables |= gpu_variables(daemons[0].prefix)
        daemons[0].run(
            f"tests/{program}", case, TEST_NODES=2, EPD_BOOTSTRAP=held_address(cleanup), **variables
        )
        for daemon in daemons:
            assert not can_reorder or any(qp["passes"] for qp in daemon.machine.qps())
            assert "a doorbell names" not in daemon.log()
            assert any(nic["wqes"] for nic in daemon.ask("nics")) == (path != "direct")

    return run


@pytest.mark.parametrize(("path", "wave"), PATHS_AND_WAVES)
def test_moe(run_on_nodes, plain, wave):
    size = {"rounds": 20} if wave is None else {"rounds": 3, "elements": 2**14}
    run_on_nodes(
        "moe", "random_shapes", wave, **moe.variables_for(plain, "auto", wave, world=6, **size)
    )


@pytest.mark.parametrize(("path", "wave"), PATHS_AND_WAVES)
def test_collectives(run_on_nodes, plain, wave):
    rounds = 40 if wave is None else 6
    run_on_nodes(
        "coll",
        "random_calls",
        wave,
        **coll.variables_for(plain, "auto", wave, world=6, rounds=rounds),
    )


@pytest.mark.parametrize("path", ["direct"])
def test_collectives_on_rails_alone(run_on_nodes, plain):
    variables = coll.variables_for(plain, "auto", world=6, rounds=3)
    run_on_nodes("coll", "rails_alone_carry_every_size", 1, **variables)


@pytest.mark.parametrize(
    ("case", "can_reorder"),
    [("signals_follow_their_data", True), ("barriers_complete_earlier_puts", False)],
)
def test_device_api_with_wide_waves(run_on_nodes, plain, case, can_reorder):
    kernels = plain.root / "tests/device-kernels-wave64"
    run_on_nodes("device", case, 64, can_reorder, TEST_KERNELS=kernels, TEST_WAVE=64)
