"""The environment through which a case of tests/moe is varied."""

from pathlib import Path

import pytest

from support.rig import cases_in

GPU = pytest.param(None, marks=pytest.mark.gpu, id="gpu")
PATHS = ["store", "soft", "direct", "relay", "proxy", "auto"]
PLACES = ["store", "soft", "aab"]
OUT_OF_ORDER = ["--soft-delay", 200, "--soft-seed", 5]
# Waiting burns a core, so deadlines start short.
DEADLINES_MS = [40, 400, 4000]
# For low-latency scenes that name no layout: an epd_moe_rows and an epd_moe_sums.
PLAIN_BY_NODE = {"rows": 2, "sums": 3}
GROUPED_BY_NODE = {"rows": 3, "sums": 3}
# Random shapes in low latency alone, each on a buffer of just the size that it asks for.
LEAST_HEAP = {"modes": 1, "scenes_a_buffer": 1}


def cases_of(*names):
    return cases_in(*(Path(__file__).parent / f"{name}.c" for name in names))


def variables_for(prefix, where, wave=1, **settings):
    """`where` is a path, or a letter for each rank's node. A wave of None means the GPU."""
    variables = {"EPD_PATH": where} if where in PATHS else {"TEST_LAYOUT": where}
    variables["TEST_PROBES"] = variables["TEST_MOE_PROBES"] = prefix.root / "tests/moe-probes"
    if wave is None:
        variables["EPD_PLATFORM"] = prefix.gpu_platform
        # Streams that share a hardware queue could put a rank's kernel behind one that awaits it.
        variables |= {"CUDA_DEVICE_MAX_CONNECTIONS": 32, "GPU_MAX_HW_QUEUES": 32}
    else:
        variables["TEST_FNUZ"] = int(wave == 64)
    if wave in (32, 64):
        variables["TEST_KERNELS"] = prefix.root / f"tests/moe-kernels-wave{wave}"
    return variables | {f"TEST_{name.upper()}": value for name, value in settings.items()}
