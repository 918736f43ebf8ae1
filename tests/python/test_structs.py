"""The package packs libepd's structs and repeats its enums by hand. The C compiler checks both."""

import ctypes
import functools
import itertools
import re
import struct
import subprocess

import pytest
import torch

from epd._base import structs
from epd._bootstrap.handshake import PEER_STATES

SHAPE = "shape.hidden shape.experts shape.topk shape.token_cap"
SPLIT = "{0}.data {0}.rows {0}.counts {0}.offsets"

# By the name in structs.py: the C struct, and its members in the order in which they are packed.
MEMBERS = {
    "join_options": """epd_join_options size name socket platform path rank world device memory
        heap_size timeout_ns allgather allgather_context contexts bootstrap launch on_fault
        unused""",
    "contexts_options": """epd_contexts_options size depth block_contexts explicit_contexts n_peers
        peers for_host no_atomics""",
    "coll_options": "epd_coll_options size bytes timeout_ns contexts kernels blocks rails_only",
    "coll_args": """epd_coll_args size send recv count type blocks send_scales recv_scales
        scale_bytes row_count row_stride average reduction""",
    "alltoallv_args": f"""epd_coll_alltoallv_args size {SPLIT.format("send")} {SPLIT.format("recv")}
        row_count type blocks counts_on_device""",
    "moe_shape": "epd_moe_shape hidden experts topk token_cap",
    "moe_mask": "epd_moe_mask times cause is_masked",
    "moe_options": """epd_moe_options size bytes timeout_ns contexts kernels ll_blocks shrink
        by_node no_second_qps in_place_bytes""",
    "ll_dispatch_args": f"""epd_moe_ll_dispatch_args size {SHAPE} tokens index format layout x
        topk_idx out out_scales counts handle source_tokens ranges total_counts wait_ns""",
    "ll_combine_args": f"""epd_moe_ll_combine_args size {SHAPE} tokens index logfmt zero_copy x
        x_stride topk_idx topk_weights handle out wait_ns""",
    "layout_args": """epd_moe_layout_args size experts topk tokens index topk_idx tokens_per_rank
        tokens_per_node tokens_per_expert token_in_rank""",
    "ht_dispatch_args": f"""epd_moe_ht_dispatch_args size {SHAPE} tokens rows index format
        scale_words blocks plan x scales scale_strides[0] scale_strides[1] topk_idx topk_weights
        out out_scales out_idx out_weights source_tokens""",
    "ht_combine_args": """epd_moe_ht_combine_args size hidden topk tokens rows blocks type plan
        source_tokens x topk_weights biases[0] biases[1] out out_weights""",
}


def members_of(name, named):
    """Returns what MEMBERS has for a struct whose format names its members."""
    tag = name.replace("full_", "epd_moe_")
    in_shape = SHAPE.split() if "token_cap" in named.zeros else []
    members = [f"shape.{each}" if f"shape.{each}" in in_shape else each for each in named.zeros]
    return re.sub(r"_(\d)\b", r"[\1]", " ".join([tag, "size", *members]))


MEMBERS |= {
    name: members_of(name, value)
    for name, value in vars(structs).items()
    if isinstance(value, structs.Named)
}
MOE_ENUMS = """BF16 FP8 FP8_ROUNDED FP8_UE8M0 MXFP8 NVFP4 BITS4 BITS8 BITS16 BITS32 DEFAULT_ROWS
    PADDED PLAIN GROUPED DEFAULT_SUMS NO_SUMS SUMS_BY_RANK SUMS_BY_NODE WIRE_EXACT WIRE_FP8
    WIRE_FP8_BLOCKS WIRE_FP4_BLOCKS CHOICE_BITS"""

# The short forms end before this member. libepd takes the rest as 0.
FIRST_LEFT_OUT = {
    "ll_dispatch_args": "scales",
    "ll_combine_args": "layout",
    "ht_dispatch_args": "out_scale_strides",
    "ht_combine_args": "layout",
}

CONSTANTS = {
    "sizeof(struct epd_record)": ctypes.sizeof(structs.Record),
    "offsetof(struct epd_record, activity)": 8 * structs.RECORD_ACTIVITY,
    "offsetof(struct epd_record, peer)": 8 * structs.RECORD_PEER,
    "EPD_FAULT_STOPPED": structs.FAULT_STOPPED,
    "EPD_ON_FAULT_DEFAULT": structs.ON_FAULT_DEFAULT,
    "EPD_ON_FAULT_STOP": structs.STOP,
    "EPD_ON_FAULT_CONTINUE": structs.CONTINUE,
    "EPD_FP32": structs.SUMMED_TYPES[torch.float32],
    "EPD_BF16": structs.SUMMED_TYPES[torch.bfloat16],
    "EPD_FP16": structs.SUMMED_TYPES[torch.float16],
    "EPD_INT8": structs.REDUCED_TYPES[torch.int8],
    "EPD_UINT8": structs.REDUCED_TYPES[torch.uint8],
    "EPD_INT32": structs.REDUCED_TYPES[torch.int32],
    "EPD_INT64": structs.REDUCED_TYPES[torch.int64],
    "EPD_REDUCE_SUM": structs.REDUCTIONS["sum"],
    "EPD_REDUCE_MIN": structs.REDUCTIONS["min"],
    "EPD_REDUCE_MAX": structs.REDUCTIONS["max"],
    "EPD_BYTE": structs.BYTE,
    "EPD_MOE_INT64": structs.INDEX_TYPES[torch.int64],
    "EPD_MOE_INT32": structs.INDEX_TYPES[torch.int32],
    "EPD_MOE_TYPE_BF16": structs.COMBINED_TYPES[torch.bfloat16],
    "EPD_MOE_TYPE_FP16": structs.COMBINED_TYPES[torch.float16],
    "EPD_MOE_TYPE_FP32": structs.COMBINED_TYPES[torch.float32],
    **{f"EPD_MOE_{name}": getattr(structs, name) for name in MOE_ENUMS.split()},
    **{f"EPD_RANK_{name.upper().replace(' ', '_')}": n for n, name in enumerate(PEER_STATES)},
}


def layout_of(packer):
    """Returns the struct.Struct behind a name of structs.py, or None if it has none."""
    packer = packer.pack if isinstance(packer, structs.Named) else packer
    packer = packer.func if isinstance(packer, functools.partial) else packer
    layout = getattr(packer, "__self__", packer)
    return layout if isinstance(layout, struct.Struct) else None


def facts_of(name):
    """Yields C expressions about a struct, each with the value that its format implies."""
    layout, (tag, *members) = layout_of(getattr(structs, name)), MEMBERS[name].split()
    codes = re.sub(r"[@ ]|0Q$", "", layout.format)
    end = FIRST_LEFT_OUT.get(name)
    yield f"offsetof(struct {tag}, {end})" if end else f"sizeof(struct {tag})", layout.size
    for place, (member, code) in enumerate(zip(members, codes, strict=True)):
        size = struct.calcsize(code)
        yield f"sizeof(((struct {tag} *)0)->{member})", size
        yield f"offsetof(struct {tag}, {member})", struct.calcsize(codes[: place + 1]) - size


def complaints(prefix, facts):
    """Returns what the compiler says about the facts, which is nothing if they all hold."""
    lines = [f"#include <{name}.h>" for name in ("stddef", "epd/epd", "epd/moe", "epd/coll")]
    lines += [f'_Static_assert({c} == {value}, "Python has {c} == {value}");' for c, value in facts]
    command = ["cc", "-fsyntax-only", "-I", prefix.root / "include", "-x", "c", "-"]
    return subprocess.run(command, input="\n".join(lines), capture_output=True, text=True).stderr


def test_every_format_is_listed():
    assert {name for name, value in vars(structs).items() if layout_of(value)} == set(MEMBERS)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_format_matches_its_struct(plain, name):
    assert complaints(plain, facts_of(name)) == ""


def test_the_constants_match_the_headers(plain):
    assert complaints(plain, CONSTANTS.items()) == ""


def test_a_wrong_format_is_noticed(plain, monkeypatch):
    monkeypatch.setattr(structs, "moe_mask", struct.Struct("IIH"))
    assert "Python has sizeof(struct epd_moe_mask) == 10" in complaints(plain, facts_of("moe_mask"))


def test_members_are_packed_by_name_in_any_order():
    options = structs.Named("Q bytes timeout_ns, ? shrink, Q in_place_bytes")
    assert options(in_place_bytes=7, bytes=5) == options.pack(5, 0, False, 7)
    with pytest.raises(struct.error):
        options(no_such_member=1)


def test_a_template_packs_what_the_whole_format_does():
    named = structs.Named("I a b, ? c, P d, I e, ? f, Q g, I h i")
    for choices in itertools.product(("zero", "constant", "varying"), repeat=5):
        roles = dict(zip("acdfi", choices, strict=True))
        values = {name: ord(name) for name, role in roles.items() if role != "zero"}
        varying = [name for name in values if roles[name] == "varying"]
        constants = {name: values[name] for name in values if name not in varying}
        pack, runs = named.template(" ".join(varying), **constants)
        by_code = {"s": iter(runs), "": (values[name] for name in varying)}
        codes = re.findall(r"(s)|[IP?]", pack.__self__.format)
        assert pack(*(next(by_code[code]) for code in codes)) == named(**values), roles
