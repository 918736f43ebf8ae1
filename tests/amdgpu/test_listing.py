"""What decides the speed of MoE and the collectives on AMD, read from the shipped code objects."""

import functools
import itertools
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from ordering.listing import ask_make, list_kernels

from support.rig import SOURCE

TARGETS = ["gfx90a", "gfx942", "gfx950"]
# Those that move rows. coll_move and coll_node_move call epd_coll_copy for theirs.
MOVERS = [
    "epd::dispatch",
    "epd::combine",
    "epd::general::combine",
    "moe_ht_dispatch",
    "moe_ht_combine",
    "moe_ht_dispatch_general",
    "moe_ht_combine_general",
    "coll_reduce",
    "coll_node_reduce",
]
TUNED = [*MOVERS, "coll_move", "coll_node_move", "moe_ht_layout", "moe_ht_plan"]
MOST_VGPRS = 168
NON_TEMPORAL = r"\b(nt|glc slc)\b"
ACCESS = r"(global|flat|scratch|buffer)_(load|store|atomic)"


class Code(NamedTuple):
    functions: dict  # the instructions of each, by name
    kernels: dict  # the metadata of each, by name


def read_code(hsaco, target, folder):
    llvm = Path(ask_make("$(LLVM)")[0])
    code = folder / f"{hsaco.name}.{target}"
    unbundle = [llvm / "clang-offload-bundler", "--unbundle", "--type=o", f"--input={hsaco}"]
    targets = f"--targets=hipv4-amdgcn-amd-amdhsa--{target}"
    subprocess.run([*unbundle, targets, f"--output={code}"], check=True)
    listing = subprocess.check_output([llvm / "llvm-objdump", "-dC", code], text=True)
    bodies = re.findall(r"^\w+ <([\w:]+).*>:\n((?:\t.*\n)+)", listing, re.M)
    notes = subprocess.check_output([llvm / "llvm-readelf", "--notes", code], text=True)
    notes = subprocess.check_output([llvm / "llvm-cxxfilt", "-p"], input=notes, text=True)
    entries = re.split(r"^  - ", notes.partition("amdhsa.kernels:")[2], flags=re.M)
    fields = [dict(re.findall(r"^ {4}\.(\w+): +([\w:]+)$", entry, re.M)) for entry in entries]
    return Code(
        {name: re.findall(r"^\t(.*?) *//", body, re.M) for name, body in bodies},
        {each["name"]: each for each in fields if "name" in each},
    )


@pytest.fixture(scope="module")
def shipped(plain, tmp_path_factory):
    """shipped(target) has the code of both MoE and the collectives."""
    files = [plain.root / f"lib/epd/{stem}.hip.hsaco" for stem in ("moe", "coll")]
    if not files[0].exists():
        pytest.skip("there is no HIP compiler; run `make deps`")

    @functools.cache
    def read(target):
        moe, coll = (read_code(each, target, tmp_path_factory.mktemp(target)) for each in files)
        return Code(moe.functions | coll.functions, moe.kernels | coll.kernels)

    return read


@pytest.fixture(scope="module")
def listed(plain, tmp_path_factory):
    """The instructions of each kernel of listed.hip, on gfx950."""
    source = SOURCE / "tests/amdgpu/kernels/listed.hip"
    kernels = list_kernels(plain.root, "gfx950", source, tmp_path_factory.mktemp("listed"))
    return {name: [each.text for each in body] for name, body in kernels.items()}


def matching(instructions, pattern):
    return [text for text in instructions if re.match(pattern, text)]


def waits_between_row_stores(instructions):
    """For each two stores of rows with no other access between them, the waits for memory there."""
    accesses = [at for at, text in enumerate(instructions) if re.match(ACCESS, text)]
    return [
        len(matching(instructions[one:other], r"s_waitcnt vmcnt"))
        for one, other in itertools.pairwise(accesses)
        if len(matching([instructions[one], instructions[other]], rf"global_store.*{NON_TEMPORAL}"))
        == 2
    ]


def barriers_with_stores_in_flight(instructions):
    """A branch counts as a store, since the check does not follow it."""
    events = matching(instructions, rf"s_barrier|s_waitcnt vmcnt\(0\)|s_c?branch|{ACCESS}")
    return sum(
        text == "s_barrier" and not before.startswith("s_waitcnt")
        for before, text in itertools.pairwise(events)
    )


@pytest.mark.parametrize("name", TUNED)
def test_registers_on_gfx942(shipped, name):
    """A kernel's VGPRs include those of the functions that it calls."""
    kernel = shipped("gfx942").kernels[name]
    assert int(kernel["vgpr_count"]) <= MOST_VGPRS
    assert int(kernel["vgpr_spill_count"]) == 0
    assert int(kernel["sgpr_spill_count"]) < 32


@pytest.mark.parametrize("name", [name for name in MOVERS if not name.startswith("coll")])
def test_moe_has_few_flat_accesses(shipped, name):
    assert len(matching(shipped("gfx942").functions[name], "flat_")) < 30


@pytest.mark.parametrize("name", [*MOVERS, "epd_coll_copy"])
@pytest.mark.parametrize("target", TARGETS)
def test_rows_are_non_temporal_and_their_stores_do_not_wait(shipped, target, name):
    instructions = shipped(target).functions[name]
    assert matching(instructions, rf"global_load_dwordx4.*{NON_TEMPORAL}")
    assert set(waits_between_row_stores(instructions)) == {0}


def test_stores_wait_for_each_other_without_the_await(listed):
    assert max(waits_between_row_stores(listed["copy_unawaited"])) > 0


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize("target", TARGETS)
def test_a_wave_completes_its_stores_before_each_barrier(shipped, target, name):
    instructions = shipped(target).functions[name]
    assert "s_barrier" in instructions
    assert barriers_with_stores_in_flight(instructions) == 0


def test_a_block_fence_alone_leaves_stores_in_flight(listed):
    assert barriers_with_stores_in_flight(listed["barrier_unawaited"]) == 1


def test_gfx950_packs_bf16_in_one_instruction(shipped, listed):
    arithmetic = matching(listed["pack"], r"v_(?!mov|lshl_add_u64|lshlrev_b64)")  # not addresses
    assert [text.split()[0] for text in arithmetic] == ["v_cvt_pk_bf16_f32"]
    for name in ("epd::combine", "moe_ht_combine", "coll_reduce"):
        assert matching(shipped("gfx950").functions[name], "v_cvt_pk_bf16_f32")
