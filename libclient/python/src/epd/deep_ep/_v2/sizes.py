"""The size of a V2 buffer, and DeepEP's alignments."""

import functools

import torch

from ..._base import checks, structs
from ..._moe.buffer import MAX_EXPERTS, MAX_TOKENS, MAX_TOPK, check_hidden
from ..._moe.token_major import Combining, Inputs, Names, Options, buffer_bytes

NAMES = Names(
    "x",
    "x[1]",
    "topk_idx",
    "topk_weights",
    "num_max_tokens_per_rank",
    "cumulative_local_expert_recv_stats",
)
_LEAST_SCALE_BLOCK = 32  # MXFP8's


def get_num_allocation_alignment() -> int:
    return 2 << 20


def get_num_rdma_alignment() -> int:
    return 64


def get_num_tma_alignment() -> int:
    return 32


def sums_for(allow_hybrid_mode: bool, allow_multiple_reduction: bool) -> int:
    if not allow_multiple_reduction:
        return structs.NO_SUMS
    return structs.SUMS_BY_NODE if allow_hybrid_mode else structs.SUMS_BY_RANK


def size_hint(world: int, cap: int, hidden: int, topk: int, is_fp8: bool, sums: int) -> int:
    """Returns a size for both layouts, any experts, and any cap up to this one."""
    return _checked_hint(
        world,
        checks.integer(NAMES.cap, cap, 1, MAX_TOKENS),
        check_hidden("hidden", hidden),
        checks.integer("num_topk", topk, 0, MAX_TOPK) or MAX_TOPK,
        bool(is_fp8),
        sums,
    )


@functools.lru_cache  # trainers ask before each dispatch
def _checked_hint(world: int, cap: int, hidden: int, topk: int, is_fp8: bool, sums: int) -> int:
    inputs = Inputs(NAMES, torch.bfloat16, hidden, torch.int64, topk, has_weights=True)
    if is_fp8:
        scale_count = -(-hidden // _LEAST_SCALE_BLOCK)
        inputs = inputs._replace(dtype=torch.float8_e4m3fn, scale_count=scale_count)
    combining = Combining(torch.bfloat16, hidden, sums)
    size = max(
        buffer_bytes(world, inputs, Options(MAX_EXPERTS, cap, grouped, syncs=True), combining)
        for grouped in (False, True)
    )
    return size + -size % get_num_allocation_alignment()
