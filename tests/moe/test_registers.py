"""The tuned kernels keep their values in registers."""

import re
import subprocess
from pathlib import Path

import pytest
from ordering.listing import ask_make

from support.rig import SOURCE

TUNED = re.compile(r"moe_(ll|ht)_\w+(?<!_logfmt)")


def kernels_of(hsaco, target, folder):
    """Each kernel's numbers, by name."""
    llvm = Path(ask_make("$(LLVM)")[0])
    code = folder / f"{target}.o"
    unbundle = [llvm / "clang-offload-bundler", "--unbundle", "--type=o", f"--input={hsaco}"]
    targets = f"--targets=hipv4-amdgcn-amd-amdhsa--{target}"
    subprocess.run([*unbundle, targets, f"--output={code}"], check=True)
    notes = subprocess.check_output([llvm / "llvm-readelf", "--notes", code], text=True)
    entries = re.split(r"^  - ", notes.partition("amdhsa.kernels:")[2], flags=re.M)
    fields = [dict(re.findall(r"^ {4}\.(\w+): +(\w+)$", entry, re.M)) for entry in entries]
    return {each["name"]: each for each in fields if "name" in each}


def test_no_tuned_kernel_spills_on_gfx942(plain, tmp_path):
    hsaco = plain.root / "lib/epd/moe.hip.hsaco"
    if not hsaco.exists():
        pytest.skip("there is no HIP compiler; run `make deps`")
    spills = {
        name: int(fields["vgpr_spill_count"])
        for name, fields in kernels_of(hsaco, "gfx942", tmp_path).items()
        if TUNED.fullmatch(name)
    }
    assert {name.split("_")[1] for name in spills} == {"ll", "ht"}
    assert spills == dict.fromkeys(spills, 0)


@pytest.mark.long
def test_no_tuned_kernel_spills_on_sm_90(plain, tmp_path):
    nvcc = ask_make("$(NVCC)")
    if not nvcc:
        pytest.skip("there is no nvcc")
    flags = ["-x", "cu", "-std=c++17", "-O3", "-arch=sm_90", "-cubin", "--resource-usage"]
    files = [f"-I{plain.root}/include", f"-I{SOURCE}", "-o", tmp_path / "moe.cubin"]
    command = [*nvcc, *flags, *files, SOURCE / "kernels/moe/moe.hip"]
    report = subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)
    found = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", report)
    spills = {name: int(stored) for name, stored in found if TUNED.fullmatch(name)}
    assert {name.split("_")[1] for name in spills} == {"ll", "ht"}
    assert spills == dict.fromkeys(spills, 0)
