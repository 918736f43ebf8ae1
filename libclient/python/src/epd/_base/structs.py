"""libepd's argument structs, field by field as in its headers.

Packing one takes a third of the time that filling a ctypes.Structure does. Reserved bytes at a
struct's end or between its fields are left to alignment, which zeroes them. The MoE structs end
before the options that the package does not use, which libepd then takes as 0.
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


join_options = _sized("PPPP iii I QQ PPP PP II")
contexts_options = _sized("IIII P ??")
coll_options = _sized("QQ PP II")
coll_args = _sized("PP Q II PPQ QQ ?")
alltoallv_args = _sized(f"{_SPLIT} {_SPLIT} Q II ?")

moe_shape = struct.Struct(_SHAPE).pack
moe_mask = struct.Struct("III")  # times, cause, is_masked
moe_options = _sized("QQ PP I ? Q")
ll_dispatch_args = _sized(f"{_SHAPE} IIII PP PPPP PPPP")
ll_combine_args = _sized(f"{_SHAPE} II ?? PQ PPP PP")
layout_args = _sized("IIII P PPPP")
ht_plan_args = _sized("IIII PP PPP")
ht_dispatch_args = _sized(f"{_SHAPE} IIIIII PPP QQ PP PPPPP")
ht_combine_args = _sized("IIIIII PPPP PP PP")

# struct epd_record, two of its words, and one value of enum epd_activity
Record = ctypes.c_uint64 * 8
RECORD_ACTIVITY, RECORD_PEER = 1, 2
FAULT_STOPPED = 17

# enum epd_on_fault
ON_FAULT_DEFAULT, STOP, CONTINUE = range(3)

# enum epd_type. Any other type travels as bytes.
SUMMED_TYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
BYTE = 4

# enum epd_moe_index, and enum epd_moe_format
INDEX_TYPES = {torch.int64: 0, torch.int32: 1}
BF16, FP8, FP8_ROUNDED, FP8_UE8M0 = range(4)
