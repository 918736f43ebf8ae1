"""The schedules of `epbench moe` for ranks that share a GPU, which here is the interpreter's."""

import json
import re

import pytest
from amdgpu.counts import read_launches
from amdgpu.settings import gpu_variables

SMALL = "moe --ranks 3 --tokens 2 --hidden 128 --experts 6 --topk 2 --iters 1 --json"
HALVES = {"dispatch send", "dispatch receive", "combine send", "combine receive"}


@pytest.fixture
def on_one_gpu(start_daemon, plain, folder):
    def run(flags):
        variables = {"STAND_IN_GPUS": "0000:1b:00.0", "STAND_IN_CUS": 3}
        variables |= {"STAND_IN_COUNTS": folder / "counts"} | gpu_variables(plain, "gfx942")
        line = f"{SMALL} {flags}"
        report = json.loads(
            start_daemon(plain).run("bin/epbench", *line.split(), **variables).stdout
        )
        assert report["verified"]
        kernels = [each.kernel for each in read_launches(folder / "counts")]
        return report["method"], {each["name"] for each in report["results"]}, kernels

    return run


def test_the_default_times_the_last_ranks_call_after_the_others_have_settled(on_one_gpu):
    method, names, kernels = on_one_gpu("--path soft")
    assert "whole call" in method and not names & {"dispatch rate", *HALVES}
    letters = "".join("m" if "dispatch" in name else name[0] for name in kernels)
    # Two sends, two quiets, three stamps, the call, a stamp, and two receives.
    assert re.search("mmqqsssm+smm", letters)


def test_split_times_each_half(on_one_gpu):
    method, names, _ = on_one_gpu("--method split")
    assert "over the ranks" in method and names >= HALVES


def test_threads_on_pretended_nodes_count_the_wire(on_one_gpu):
    _, names, _ = on_one_gpu("--ranks-per-node 2 --layout grouped --sums node --in-place")
    assert "dispatch wire rows" in names
