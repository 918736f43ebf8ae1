"""The tuned kernels keep their values in registers on CUDA. tests/amdgpu has the checks for AMD."""

import re
import subprocess

import pytest
from ordering.listing import ask_make

from support.rig import SOURCE

# A low-latency kernel sends and receives in 128 registers, and saves a few around its slow waits.
MOST_SPILLED_BYTES = {"moe_ht_": 0, "_ZN3epd": 128}


@pytest.mark.long
def test_spills_on_sm_90(plain, tmp_path):
    nvcc = ask_make("$(NVCC)")
    if not nvcc:
        pytest.skip("there is no nvcc")
    flags = ["-x", "cu", "-std=c++17", "-O3", "-arch=sm_90", "-cubin", "--resource-usage"]
    files = [f"-I{plain.root}/include", f"-I{SOURCE}", "-o", tmp_path / "moe.cubin"]
    command = [*nvcc, *flags, *files, SOURCE / "kernels/moe/moe.hip"]
    report = subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)
    found = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", report)
    for start, most in MOST_SPILLED_BYTES.items():
        assert max(int(stored) for name, stored in found if name.startswith(start)) <= most, start
