"""What token-major calls are, apart from their tensors, and the buffer that they need."""

from typing import NamedTuple

import torch

from ..._base import checks, structs
from ..._base.library import lib, size_from
from ..buffer import MAX_TOPK, RANKS_PER_NODE, MoeBuffer, check_hidden

# The largest token cap for the low-latency kernels, whose buffer grows with the cap and the ranks.
LOW_LATENCY_CAP = 256

_FORMATS = {1: structs.BITS8, 2: structs.BITS16, 4: structs.BITS32}  # by the bytes of a value
# Of all nodes, these need the largest outbox: for a direct combine, and for one by node.
_LEAST_NODES = 1, 2
# A high-throughput size has room for EPD_MOE_DEFAULT_BLOCKS, or for fewer if all the tokens fit in
# their first chunks. More blocks share it in shorter chunks.
_HINTED_BLOCKS, _TOKENS_PER_BLOCK = 20, 32

Tensor = torch.Tensor


class Names(NamedTuple):
    """What the caller's API calls these arguments, for error messages."""

    x: str
    scales: str
    topk_idx: str
    weights: str
    cap: str
    totals: str = "totals"


def _carried_type(name: str, tensor: Tensor) -> torch.dtype:
    if tensor.dtype.itemsize not in _FORMATS:
        raise TypeError(f"{name} has dtype {tensor.dtype}; it must have one of 1, 2 or 4 bytes")
    return tensor.dtype


class Inputs(NamedTuple):
    """The types and widths of a dispatch's tensors. Nothing is cast; an FP4 pair is one value."""

    names: Names
    dtype: torch.dtype
    width: int
    index_dtype: torch.dtype
    topk: int
    has_weights: bool
    scale_dtype: torch.dtype = torch.float32
    scale_count: int = 0

    @classmethod
    def of(
        cls,
        names: Names,
        x: Tensor,
        scales: Tensor | None,
        topk_idx: Tensor,
        weights: Tensor | None,
    ) -> "Inputs":
        width = checks.shape_of(names.x, x, "tokens", "hidden")[1]
        topk = checks.shape_of(names.topk_idx, topk_idx, "tokens", "topk")[1]
        inputs = cls(
            names,
            _carried_type(names.x, x),
            check_hidden(f"{names.x}'s hidden size", width),
            checks.dtype_of(names.topk_idx, topk_idx, structs.INDEX_TYPES),
            checks.integer(f"{names.topk_idx}'s topk", topk, 1, MAX_TOPK),
            weights is not None,
        )
        if scales is None:
            return inputs
        count = checks.shape_of(names.scales, scales, "tokens", "scales")[1]
        return inputs._replace(
            scale_dtype=_carried_type(names.scales, scales),
            scale_count=checks.integer(f"{names.scales}'s scales", count, 1, width),
        )


class Options(NamedTuple):
    """A dispatch's other arguments, which the caller has checked."""

    experts: int
    cap: int
    grouped: bool = False
    alignment: int = 1
    zero_padding: bool = False  # of grouped rows
    global_indices: bool = False  # of plain rows
    column_major: bool = False  # of the scales, whose columns then start at multiples of 4 rows
    scale_stride: int = 0  # of their rows otherwise, in scales. 0: no gaps
    rows: int = 0  # of the outputs, where the host does not wait. 0: as many as any routing needs
    syncs: bool = False  # the host waits for the counts, and the outputs have just those rows
    whole_rows: bool = False  # a combine must be given exactly the outputs' rows
    lists_tokens: bool = False  # Routing.token_rows is wanted
    acquires: bool = False  # in low latency, as epd_moe_ll_dispatch_args's
    blocks: int = 0  # in high throughput. 0: libepd's default

    @property
    def layout(self) -> int:
        return structs.GROUPED if self.grouped else structs.PLAIN


class Combining(NamedTuple):
    """The combine that a buffer must have room for."""

    dtype: torch.dtype
    hidden: int
    sums: int
    wire: int = structs.WIRE_EXACT


def dispatch_members(inputs: Inputs, options: Options) -> dict[str, int]:
    """Returns the members that both modes' dispatch structs have, and that no tensor changes."""
    return {
        "hidden": inputs.width,
        "experts": options.experts,
        "topk": inputs.topk,
        "token_cap": options.cap,
        "index": structs.INDEX_TYPES[inputs.index_dtype],
        "format": _FORMATS[inputs.dtype.itemsize],
        "layout": options.layout,
        "scale_words": inputs.scale_count,
        "scale_width": inputs.scale_dtype.itemsize,
        "has_weights": inputs.has_weights,
        "global_indices": options.global_indices,
        "zero_padding": options.zero_padding,
    }


def _combine_members(inputs: Inputs, options: Options, combining: Combining) -> dict[str, int]:
    return {
        "hidden": combining.hidden,
        "topk": inputs.topk,
        "layout": options.layout,
        "sums": combining.sums,
        "type": structs.COMBINED_TYPES[combining.dtype],
        "has_weights": True,
    }


def _low_latency_bytes(
    world: int, node_size: int, inputs: Inputs, options: Options, combining: Combining
) -> int:
    dispatch = structs.full_ll_dispatch_args(**dispatch_members(inputs, options))
    combine = structs.full_ll_combine_args(
        experts=options.experts,
        token_cap=options.cap,
        wire=combining.wire,
        **_combine_members(inputs, options, combining),
    )
    return size_from(lib.epd_moe_ll_bytes_for, dispatch, combine, world, node_size, False)


def fits(buffer: MoeBuffer, inputs: Inputs, options: Options, combining: Combining) -> bool:
    """Whether the buffer has room for these calls in low latency, on any nodes."""
    return _low_latency_bytes(buffer.world, 1, inputs, options, combining) <= buffer.size


def low_latency_bytes(
    world: int,
    inputs: Inputs,
    options: Options,
    combining: Combining,
    node_sizes: tuple[int, ...] = _LEAST_NODES,
) -> int:
    return max(_low_latency_bytes(world, node, inputs, options, combining) for node in node_sizes)


def high_throughput_bytes(
    world: int, inputs: Inputs, options: Options, combining: Combining
) -> int:
    blocks = min(_HINTED_BLOCKS, -(-options.cap // _TOKENS_PER_BLOCK))
    dispatch = structs.full_ht_dispatch_args(blocks=blocks, **dispatch_members(inputs, options))
    combine = structs.full_ht_combine_args(
        blocks=blocks, **_combine_members(inputs, options, combining)
    )
    return size_from(lib.epd_moe_ht_bytes_for, dispatch, combine, world, RANKS_PER_NODE, False)


def buffer_bytes(world: int, inputs: Inputs, options: Options, combining: Combining) -> int:
    """Returns the size for these calls, and for the same with any smaller cap.

    High throughput counts only if `options` needs it. It streams through a buffer of any size.
    """
    small = options._replace(cap=min(options.cap, LOW_LATENCY_CAP))
    size = low_latency_bytes(world, inputs, small, combining)
    if options.syncs or options.cap > LOW_LATENCY_CAP:
        return max(size, high_throughput_bytes(world, inputs, options, combining))
    return size
