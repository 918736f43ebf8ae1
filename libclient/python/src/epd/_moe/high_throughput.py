"""High-throughput layout, dispatch and combine. Outputs belong to torch's current stream.

A dispatch first launches a plan, in which the ranks exchange their counts. The host waits for those
to size the outputs, and then launches the transfer. The resulting Route drives the combine, and any
replay of the dispatch.
"""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._base import checks, structs
from .._base.library import check, lib, size_from
from .._runtime.faults import raises_stop
from .._runtime.streams import Stream, is_capturing
from .buffer import (
    MAX_EXPERTS,
    MAX_TOKENS,
    MAX_TOPK,
    ROW_ALIGNMENT,
    MoeBuffer,
    check_hidden,
)

# By the bytes of a value. One that is wider than any format travels as two.
_FORMATS = {1: structs.BITS8, 2: structs.BITS16, 4: structs.BITS32, 8: structs.BITS32}
_WIDEST_FORMAT = 4
_SCALE_TYPES = (torch.float32, torch.int32)

Tensor = torch.Tensor
Rows = Tensor | tuple[Tensor, Tensor]  # of any real type, and perhaps their scales


class Layout(NamedTuple):
    tokens_per_rank: Tensor
    tokens_per_node: Tensor | None
    tokens_per_expert: Tensor
    token_in_rank: Tensor


class Route(NamedTuple):
    """A dispatch's routing. It stays valid through any later calls."""

    plan: Tensor
    token_in_rank: Tensor
    source_tokens: Tensor
    rank_prefix: Tensor  # [ranks, ranks] with `has_all_prefixes`, or else this rank's column
    is_padded: bool = False  # the rows beyond those received are zeroed


class Received(NamedTuple):
    x: Rows
    topk_idx: Tensor | None
    topk_weights: Tensor | None
    expert_counts: list[int]
    route: Route


class _Payload(NamedTuple):
    x: Tensor
    scales: Tensor | None


class _Choices(NamedTuple):
    topk_idx: Tensor
    topk_weights: Tensor
    experts: int


def _pointer(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


class HighThroughput:
    """Makes one buffer's calls on one stream. None stands for the current stream."""

    def __init__(
        self, buffer: MoeBuffer, stream: Stream | None, blocks: int, has_all_prefixes: bool = False
    ) -> None:
        self._has_all_prefixes = has_all_prefixes
        self._buffer = buffer
        self._job_handle = buffer.job_handle
        self._device = buffer.device
        self._stream = stream
        self._blocks = min(blocks, buffer.multiprocessors)

    def _empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self._device)

    def _check_indices(self, topk_idx: Tensor, tokens: int | None = None) -> None:
        given, topk = checks.shape_of("topk_idx", topk_idx, "tokens", "topk")
        dtype = checks.dtype_of("topk_idx", topk_idx, structs.INDEX_TYPES)
        checks.integer("topk_idx's tokens", given, 0, MAX_TOKENS)
        checks.integer("topk_idx's topk", topk, 1, MAX_TOPK)
        shape = (given if tokens is None else tokens, topk)
        checks.address("topk_idx", topk_idx, dtype, shape, self._device)

    @raises_stop
    def layout(self, topk_idx: Tensor, experts: int) -> Layout:
        self._check_indices(topk_idx)
        (tokens, topk), world, nodes = topk_idx.shape, self._buffer.world, self._buffer.nodes
        layout = Layout(
            self._empty(torch.int32, world),
            self._empty(torch.int32, nodes) if nodes > 1 else None,
            self._empty(torch.int32, experts),
            self._empty(torch.bool, tokens, world),
        )
        index = structs.INDEX_TYPES[topk_idx.dtype]
        packed = structs.layout_args(
            experts, topk, tokens, index, topk_idx.data_ptr(), *map(_pointer, layout)
        )
        # A fault is not raised until the dispatch, since the peers wait for that call.
        self._buffer.launch(lib.epd_moe_layout, self._stream, packed)
        return layout

    def _check_rows(self, name: str, x: Tensor, tokens: int) -> int:
        """Returns the hidden size."""
        hidden = checks.shape_of(name, x, "tokens", "hidden")[1]
        check_hidden(f"{name}'s hidden size", hidden)
        if x.is_complex() or x.is_quantized:
            raise TypeError(f"{name} has dtype {x.dtype}; it must have a plain, real one")
        checks.address(name, x, x.dtype, (tokens, hidden), self._device, ROW_ALIGNMENT)
        return hidden

    def _check_payload(self, x: Rows, tokens: int) -> _Payload:
        if not isinstance(x, tuple):
            self._check_rows("x", x, tokens)
            return _Payload(x, None)
        if len(x) != len(_Payload._fields):
            raise ValueError(f"x has {len(x)} items; it must be a tensor, or one and its scales")
        data, scales = x
        hidden = self._check_rows("x[0]", data, tokens)
        dtype = checks.dtype_of("x[1]", scales, _SCALE_TYPES)
        words = checks.shape_of("x[1]", scales, "tokens", "scales")[1]
        checks.integer("x[1]'s scales", words, 1, hidden)
        checks.kind("x[1]", scales, dtype, (tokens, words), self._device)
        if scales.stride() == (0, 0):  # which libepd takes for contiguous
            raise ValueError("x[1] has strides [0, 0]; it must have a stride that is not 0")
        return _Payload(data, scales)

    def _check_token_in_rank(self, token_in_rank: Tensor) -> int:
        tokens = checks.shape_of("is_token_in_rank", token_in_rank, "tokens", "ranks")[0]
        checks.integer("is_token_in_rank's tokens", tokens, 0, MAX_TOKENS)
        shape = (tokens, self._buffer.world)
        checks.address("is_token_in_rank", token_in_rank, torch.bool, shape, self._device)
        return tokens

    @raises_stop
    def dispatch(
        self,
        x: Rows,
        token_in_rank: Tensor,
        tokens_per_expert: Tensor,
        topk_idx: Tensor | None,
        topk_weights: Tensor | None,
        expert_alignment: int,
        worst_rows: int,
        is_padded: bool = False,
    ) -> Received:
        """With `worst_rows` the outputs have that many rows, and the host does not wait."""
        tokens = self._check_token_in_rank(token_in_rank)
        payload = self._check_payload(x, tokens)
        name = "num_tokens_per_expert"
        (experts,) = checks.shape_of(name, tokens_per_expert, "experts")
        checks.integer(f"{name}'s length", experts, 1, MAX_EXPERTS)
        checks.address(name, tokens_per_expert, torch.int32, (experts,), self._device)
        choices = None
        if topk_idx is not None and topk_weights is not None:
            self._check_indices(topk_idx, tokens)
            checks.address(
                "topk_weights", topk_weights, torch.float32, topk_idx.shape, self._device
            )
            choices = _Choices(topk_idx, topk_weights, experts)
        elif topk_idx is not None or topk_weights is not None:
            raise ValueError("one of topk_idx and topk_weights is None; give both, or neither")
        if not worst_rows and is_capturing(self._device):
            raise ValueError(
                "num_worst_tokens is 0; in a graph it must be given, as the host cannot wait there"
            )
        plan, rank_prefix = self._plan(token_in_rank, tokens_per_expert, expert_alignment)
        rows, expert_counts = (
            (worst_rows, []) if worst_rows else self._await_counts(experts, rank_prefix)
        )
        route = Route(plan, token_in_rank, self._empty(torch.int32, rows), rank_prefix, is_padded)
        return Received(*self._send(payload, route, choices, True), expert_counts, route)

    @raises_stop
    def replay(self, x: Rows, route: Route) -> Rows:
        """Dispatches other rows along an earlier dispatch's route."""
        return self._send(self._check_payload(x, len(route.token_in_rank)), route, None, False)[0]

    def _plan(
        self, token_in_rank: Tensor, tokens_per_expert: Tensor, expert_alignment: int
    ) -> tuple[Tensor, Tensor]:
        tokens, world = token_in_rank.shape
        plan = self._empty(torch.uint8, plan_bytes(tokens, world))
        is_whole = self._has_all_prefixes
        rank_prefix = self._empty(torch.int32, *((world, world) if is_whole else (world,)))
        packed = structs.full_ht_plan_args(
            experts=len(tokens_per_expert),
            tokens=tokens,
            expert_alignment=expert_alignment,
            blocks=self._blocks,
            token_in_rank=_pointer(token_in_rank),
            tokens_per_expert=_pointer(tokens_per_expert),
            plan=_pointer(plan),
            rank_prefix=_pointer(rank_prefix if is_whole else None),
            source_ends=_pointer(None if is_whole else rank_prefix),
        )
        self._buffer.launch(lib.epd_moe_ht_plan, self._stream, packed)
        return plan, rank_prefix

    def _await_counts(self, experts: int, rank_prefix: Tensor) -> tuple[int, list[int]]:
        """Waits for the plan. Returns the number of rows to receive, and each local expert's."""
        buffer = self._buffer
        rows = ctypes.c_uint32()
        counts = (ctypes.c_int32 * MAX_EXPERTS)()
        buffer.job_handle.wait_for_stream(buffer.order.last)
        status = lib.epd_moe_ht_counts(
            buffer.pointer, rows, counts, buffer.order.enter(self._stream)
        )
        if status or buffer.faults.pending:
            self._job_handle.raise_stop()
            # A plan that has failed is all ones. If the fault is an earlier call's, the peers go on
            # to the dispatch, so this rank does too, and raises it there.
            column = rank_prefix[:, buffer.rank] if self._has_all_prefixes else rank_prefix
            if (planned := int(column[-1])) < 0:
                buffer.faults.check()
                check(status)
            rows.value = max(planned, 0)
        return rows.value, counts[: -(-experts // buffer.world)]

    def _send(
        self, payload: _Payload, route: Route, choices: _Choices | None, is_first: bool
    ) -> tuple[Rows, Tensor | None, Tensor | None]:
        x, scales = payload
        (tokens, hidden), rows = x.shape, len(route.source_tokens)
        words = 0 if scales is None else scales.shape[1]
        out = self._empty(x.dtype, rows, hidden)
        out_scales = None if scales is None else self._empty(scales.dtype, rows, words)
        topk_idx = topk_weights = out_idx = out_weights = None
        experts = topk = index = 0
        if choices:
            topk_idx, topk_weights, experts = choices
            topk, index = topk_idx.shape[1], structs.INDEX_TYPES[topk_idx.dtype]
            out_idx = self._empty(topk_idx.dtype, rows, topk)
            out_weights = self._empty(torch.float32, rows, topk)
        for padded in (out, out_weights) if route.is_padded else ():
            if padded is not None:
                padded.zero_()
        format = structs.BF16 if x.dtype is torch.bfloat16 else _FORMATS[x.itemsize]
        packed = structs.ht_dispatch_args(
            *(hidden * -(-x.itemsize // _WIDEST_FORMAT), experts, topk, 0),
            *(tokens, rows, index, format),
            *(words, self._blocks),
            *map(_pointer, (route.plan, x, scales)),
            *((0, 0) if scales is None else scales.stride()),
            *map(_pointer, (topk_idx, topk_weights, out, out_scales, out_idx, out_weights)),
            _pointer(route.source_tokens if is_first else None),
        )
        self._buffer.enqueue(lib.epd_moe_ht_dispatch, self._stream, packed)
        return out if out_scales is None else (out, out_scales), out_idx, out_weights

    @raises_stop
    def combine(
        self, x: Tensor, route: Route, topk_weights: Tensor | None, biases: Sequence[Tensor | None]
    ) -> tuple[Tensor, Tensor | None]:
        """`biases` has two items."""
        device, tokens, rows = self._device, len(route.token_in_rank), len(route.source_tokens)
        hidden = check_hidden("x's hidden size", checks.shape_of("x", x, "rows", "hidden")[1])
        dtype = checks.dtype_of("x", x, structs.COMBINED_TYPES)
        checks.address("x", x, dtype, (rows, hidden), device, ROW_ALIGNMENT)
        for bias in biases:
            checks.address_if_given("bias", bias, dtype, (tokens, hidden), device, ROW_ALIGNMENT)
        topk, out_weights = 0, None
        if topk_weights is not None:
            topk = checks.shape_of("topk_weights", topk_weights, "rows", "topk")[1]
            checks.integer("topk_weights's topk", topk, 1, MAX_TOPK)
            checks.address("topk_weights", topk_weights, torch.float32, (rows, topk), device)
            out_weights = self._empty(torch.float32, tokens, topk)
        out = self._empty(dtype, tokens, hidden)
        packed = structs.ht_combine_args(
            *(hidden, topk, tokens, rows, self._blocks, structs.COMBINED_TYPES[dtype]),
            *map(_pointer, (route.plan, route.source_tokens, x, topk_weights, *biases)),
            *map(_pointer, (out, out_weights)),
        )
        self._buffer.enqueue(lib.epd_moe_ht_combine, self._stream, packed)
        return out, out_weights


def plan_bytes(tokens: int, world: int) -> int:
    return size_from(lib.epd_moe_ht_plan_bytes, tokens, world)


def check_route(name: str, route: Route, buffer: MoeBuffer) -> None:
    """Checks that kernels will stay within the route's tensors. They check its contents."""
    device, world = buffer.device, buffer.world
    tokens = checks.shape_of(f"{name}'s is_token_in_rank", route.token_in_rank, "tokens", "ranks")[
        0
    ]
    shape = (plan_bytes(tokens, world),)
    checks.address(f"{name}'s plan", route.plan, torch.uint8, shape, device, ROW_ALIGNMENT)
    name = f"{name}'s source tokens"
    rows = checks.shape_of(name, route.source_tokens, "rows")
    checks.address(name, route.source_tokens, torch.int32, rows, device)
