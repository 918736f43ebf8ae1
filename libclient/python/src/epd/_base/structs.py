"""libepd's argument structs, field by field as in its headers.

Packing one takes a third of the time that filling a ctypes.Structure does. Reserved bytes at a
struct's end or between its fields are left to alignment, which zeroes them. The MoE calls'
structs have a short form too, which ends before their options. libepd then takes those as 0.
tests/python/test_structs.py compares these formats and constants with the headers.
"""

import ctypes
import functools
import struct
from collections.abc import Callable

import torch

_SHAPE = "IIII"  # hidden, experts, topk, token_cap
_SPLIT = "PQPP"  # data, rows, counts, offsets


def _sized(fields: str) -> Callable[..., bytes]:
    """Returns a function that packs the struct's size and then `fields`, padded to 8 bytes."""
    layout = struct.Struct(f"@N {fields} 0Q")
    return functools.partial(layout.pack, layout.size)


class Named:
    """A struct with many options, given as "CODE member member, CODE member".

    Calling it packs members by name, and the rest as 0. `pack` takes all of them in order, in less
    than half the time. `x_0` stands for x[0].
    """

    def __init__(self, members: str) -> None:
        groups = [group.split() for group in members.split(",")]
        self._codes = {name: code for code, *names in groups for name in names}
        self.zeros = dict.fromkeys(self._codes, 0)
        self.pack = _sized(" ".join(self._codes.values()))

    def __call__(self, **members: int) -> bytes:
        return self.pack(*(self.zeros | members).values())

    def template(self, varying: str, **constants: int) -> tuple[Callable[..., bytes], list[bytes]]:
        """Returns a function that packs only the `varying` members, and the rest, already packed.

        The rest is one bytes object for each run of other members that has the size or one of
        `constants`. The function takes those and the varying members, all in the struct's order.
        """
        names, whole = varying.split(), self(**constants)
        assert names == [name for name in self._codes if name in names]
        before, format, runs, start, has_constant = "@N", "@", [], 0, True
        for name, code in (*self._codes.items(), (None, "0Q")):
            before += code
            if name is not None and name not in names:
                has_constant |= name in constants
                continue
            end = struct.calcsize(before)
            run = whole[start : end - struct.calcsize(code)]
            format += f"{len(run)}{'s' if has_constant else 'x'}{code}"
            if has_constant:
                runs.append(run)
            start, has_constant = end, False
        return struct.Struct(format).pack, runs


join_options = _sized("PPPP iii I QQ PPP PP II")
contexts_options = _sized("IIII P ??")
coll_options = _sized("QQ PP I?")
coll_args = _sized("PP Q II PPQ QQ ?B")
alltoallv_args = _sized(f"{_SPLIT} {_SPLIT} Q II ?")

moe_shape = struct.Struct(_SHAPE).pack
moe_mask = struct.Struct("III")  # times, cause, is_masked
moe_options = _sized("QQ PP I ??? Q")
ll_dispatch_args = _sized(f"{_SHAPE} IIII PP PPPP PPPP")
ll_combine_args = _sized(f"{_SHAPE} II ?? PQ PPP PP")
layout_args = _sized("IIII P PPPP")
ht_dispatch_args = _sized(f"{_SHAPE} IIIIII PPP QQ PP PPPPP")
ht_combine_args = _sized("IIIIII PPPP PP PP")

full_ll_dispatch_args = Named(
    """I hidden experts topk token_cap tokens index format layout,
    P x topk_idx out out_scales counts handle source_tokens ranges total_counts wait_ns scales,
    I scale_words scale_width,
    Q scale_strides_0 scale_strides_1 out_scale_strides_0 out_scale_strides_1, P global_scale,
    ? tiled_scales acquires has_weights global_indices zero_padding, I rows expert_alignment,
    P topk_weights out_weights out_idx expert_ends source_ends token_rows"""
)
full_ll_combine_args = Named(
    """I hidden experts topk token_cap tokens index, ? logfmt zero_copy in_place has_weights,
    P x, Q x_stride, P topk_idx topk_weights handle out wait_ns,
    I layout sums type wire rows blocks, P biases_0 biases_1 row_weights out_weights signals,
    I signals_per_expert signal_rows signal_value"""
)
full_ht_plan_args = Named(
    """I experts tokens expert_alignment blocks,
    P token_in_rank tokens_per_expert plan expert_rows rank_prefix counts total_counts expert_ends
    source_ends, I layout topk index, P topk_idx"""
)
full_ht_dispatch_args = Named(
    """I hidden experts topk token_cap tokens rows index format scale_words blocks,
    P plan x scales, Q scale_strides_0 scale_strides_1,
    P topk_idx topk_weights out out_scales out_idx out_weights source_tokens,
    Q out_scale_strides_0 out_scale_strides_1, I scale_width layout,
    ? tiled_scales has_weights global_indices zero_padding, I received, P token_rows"""
)
full_ht_combine_args = Named(
    """I hidden topk tokens rows blocks type,
    P plan source_tokens x topk_weights biases_0 biases_1 out out_weights, I layout sums,
    P token_rows, I received, ? has_weights"""
)

# struct epd_record, two of its words, and one value of enum epd_activity
Record = ctypes.c_uint64 * 8
RECORD_ACTIVITY, RECORD_PEER = 1, 2
FAULT_STOPPED = 17

# enum epd_on_fault
ON_FAULT_DEFAULT, STOP, CONTINUE = range(3)

# enum epd_type. Any other type travels as bytes.
SUMMED_TYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
REDUCED_TYPES = SUMMED_TYPES | {torch.int8: 5, torch.uint8: 6, torch.int32: 7, torch.int64: 8}
BYTE = 4

# enum epd_reduction, by the names of torch's functional collectives
REDUCTIONS = {"sum": 0, "avg": 0, "min": 1, "max": 2}

# enum epd_moe_index, and enum epd_moe_format
INDEX_TYPES = {torch.int64: 0, torch.int32: 1}
BF16, FP8, FP8_ROUNDED, FP8_UE8M0, MXFP8, NVFP4, BITS4, BITS8, BITS16, BITS32 = range(10)

# enum epd_moe_rows, enum epd_moe_sums, enum epd_moe_type and enum epd_moe_wire
DEFAULT_ROWS, PADDED, PLAIN, GROUPED = range(4)
DEFAULT_SUMS, NO_SUMS, SUMS_BY_RANK, SUMS_BY_NODE = range(4)
COMBINED_TYPES = {torch.bfloat16: 0, torch.float16: 1, torch.float32: 2}
WIRE_EXACT, WIRE_FP8, WIRE_FP8_BLOCKS, WIRE_FP4_BLOCKS = range(4)
CHOICE_BITS = 12  # of a word of a low-latency handle's choices
