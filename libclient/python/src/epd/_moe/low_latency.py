"""Low-latency dispatch and combine. Host time counts here, so each shape's layouts are cached."""

import errno
import functools
import math
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from .._base import checks, structs
from .._base.checks import address
from .._base.library import lib, size_from
from .._bootstrap.handshake import peer_state
from .._runtime import memory
from .._runtime.faults import raises_stop
from .._runtime.streams import is_capturing
from .._runtime.torch_fast import (
    Layout,
    Matcher,
    allocators,
    current_device,
    increment_versions,
    matcher_of,
)
from .._runtime.tracing import opaque
from ..errors import MismatchError
from .buffer import (
    HIDDEN_MULTIPLE,
    MAX_EXPERTS,
    MAX_HIDDEN,
    MAX_TOKENS,
    MAX_TOPK,
    ROW_ALIGNMENT,
    SHAPES_KEPT,
    Hook,
    MoeBuffer,
    check_hidden,
    least_low_latency_bytes,
)

_SCALE_BLOCK = 128
_NVFP4_BLOCK = 16
_WORD = 4  # scales of one byte
# A tile has a word of scales of each of its rows. Row r's is word r % 32 * 4 + r // 32.
_TILE_ROWS, _TILE_LINES = 128, 32
_SIGNAL_TYPES = (torch.int32, torch.uint32)
_CHANNELS_PER_SPARE = 64  # of a zero-copy row, as in DeepEP
_LINE_BYTES = 128
_HOOK_AND_EVENT = "async_finish and return_recv_hook are both set; they exclude each other"

# The members that differ between the dispatches of one shape.
_OF_A_DISPATCH = """tokens index format x topk_idx out out_scales counts handle source_tokens ranges
    total_counts wait_ns global_scale tiled_scales"""

_NVFP4 = structs.NVFP4
_BF16, _INT32, _INT64 = torch.bfloat16, torch.int32, torch.int64
_dispatch, _combine = lib.epd_moe_ll_dispatch, lib.epd_moe_ll_combine

Tensor = torch.Tensor
# Each row's token on its source; each source's first row << 32 | count; the cap, hidden, experts.
Handle = tuple[Tensor, Tensor, int, int, int]

# Every buffer's zero-copy tensors, by address.
_all_registered: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class Names(NamedTuple):
    """What the caller's API calls these arguments, for error messages."""

    cap: str
    experts: str
    total_counts: str
    dispatch_waits: str
    combine_waits: str


class Signals(NamedTuple):
    """Of the experts' kernel, which is still writing a combine's rows."""

    name: str  # in the caller's API
    words: Tensor  # each expert's, one after the other
    rows: int  # that a word stands for. 0: all of an expert's
    value: int  # that a word reaches once its rows are written
    blocks: int  # for the send, so that the experts' kernel has the other SMs


def _dense(dtype: torch.dtype, *shape: int) -> Layout:
    return shape, tuple(math.prod(shape[place + 1 :]) for place in range(len(shape))), dtype


def _bytes_of(layout: Layout) -> int:
    return math.prod(layout[0]) * layout[2].itemsize


def _whole_lines(layout: Layout) -> int:
    return -(-_bytes_of(layout) // _LINE_BYTES) * _LINE_BYTES


def _permuted(layout: Layout, *order: int) -> Layout:
    shape, strides, dtype = layout
    return tuple(shape[each] for each in order), tuple(strides[each] for each in order), dtype


def _nvfp4_outputs(local: int, rows: int, hidden: int) -> tuple[Layout, Layout]:
    """Returns the views that block-scaled GEMMs take, which have the experts last."""
    tiles, words = -(-rows // _TILE_ROWS), -(-hidden // (_NVFP4_BLOCK * _WORD))
    scales = _dense(torch.uint8, local, tiles, words, _TILE_LINES, _TILE_ROWS // _TILE_LINES, _WORD)
    pairs = _dense(torch.uint8, local, rows, hidden // 2)
    return _permuted(pairs, 1, 2, 0), _permuted(scales, 3, 4, 1, 5, 2, 0)


class _Geometry:
    """The shapes, strides and types of a dispatch's outputs, for one struct epd_moe_shape."""

    def __init__(self, buffer: MoeBuffer, hidden: int, experts: int, topk: int, cap: int) -> None:
        self.home = world, _ = buffer.world, buffer.device
        local, rows = -(-experts // world), world * cap
        self.fields = (hidden, experts, topk, cap)
        self.least_bytes = least_low_latency_bytes(*self.fields, world)
        self.dispatch_template = structs.full_ll_dispatch_args.template(
            _OF_A_DISPATCH, hidden=hidden, experts=experts, topk=topk, token_cap=cap
        )
        # By the tokens: the test for inputs like a combine's good ones, x's stride, the index type.
        self.known_combines: dict[int, tuple[Matcher, int, bool]] = {}
        self.rows = (local, rows, hidden)
        self.counts = _dense(torch.int32, local)
        self.sources = _dense(torch.int32, local, rows)
        self.ranges = _dense(torch.int64, local, world)
        shape = structs.moe_shape(*self.fields)
        self.routes = _dense(torch.uint8, size_from(lib.epd_moe_ll_handle_bytes, shape, world))
        # For a _LazyHandle: the offsets of the sources and ranges behind the routes, and all three.
        self.sources_at = _whole_lines(self.routes)
        self.ranges_at = self.sources_at + _whole_lines(self.sources)
        self.whole_handle = _dense(torch.uint8, self.ranges_at + _whole_lines(self.ranges))
        fp8, blocks = _dense(buffer.fp8, *self.rows), -(-hidden // _SCALE_BLOCK)
        # By format: the rows and their scales. FP8's scales have tokens varying fastest.
        self.outputs: dict[int, tuple[Layout, Layout | None]] = {
            format: (fp8, ((local, rows, words), (rows * words, 1, rows), dtype))
            for format, words, dtype in (
                (structs.FP8, blocks, torch.float32),
                (structs.FP8_ROUNDED, blocks, torch.float32),
                (structs.FP8_UE8M0, -(-blocks // _WORD), torch.int32),
            )
        }
        self.outputs[structs.BF16] = _dense(torch.bfloat16, *self.rows), None
        self.outputs[structs.NVFP4] = _nvfp4_outputs(*self.rows)


@opaque
class _LazyHandle(tuple[Any, ...]):
    """A Handle whose two tensors are made when they are first read, as views of libepd's own.

    Servers only pass a handle on, and each tensor would cost a dispatch a microsecond. The tuple
    itself is empty, since torch.compile would take any items that it had for the real ones.
    """

    @functools.cached_property
    def epd_routing(self) -> tuple[_Geometry, int, Tensor]:
        """A dispatch sets it. This is for a copy that is made as `type(handle)(items)`."""
        routing: tuple[_Geometry, int, Tensor] = super().__getitem__(1).epd_routing
        return routing

    @functools.cached_property
    def _items(self) -> Handle:
        if super().__len__():
            return tuple(super().__iter__())
        geometry, _, whole = self.epd_routing
        sources, ranges = (
            whole[at : at + _bytes_of(layout)].view(layout[2]).view(layout[0])
            for at, layout in (
                (geometry.sources_at, geometry.sources),
                (geometry.ranges_at, geometry.ranges),
            )
        )
        ranges.epd_routing = self.epd_routing  # type: ignore[attr-defined]
        hidden, experts, _, cap = geometry.fields
        return sources, ranges, cap, hidden, experts

    def __getitem__(self, place: Any) -> Any:
        return self._items[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __eq__(self, other: object) -> bool:
        return self is other or self._items == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._items)

    def __add__(self, more: Any) -> Any:
        return self._items + more

    def __radd__(self, others: Any) -> Any:
        return others + self._items

    def __repr__(self) -> str:
        return repr(self._items)


class LowLatency:
    def __init__(
        self,
        buffer: MoeBuffer,
        names: Names,
        limit: int = 0,
        open_larger: Callable[[int], MoeBuffer] | None = None,
    ) -> None:
        """`open_larger` makes a second buffer of `limit` bytes, for shapes that fit only that."""
        self._size = 0 if buffer.is_by_node else buffer.size  # which these calls cannot use
        self._limit, self._open_larger = limit, open_larger
        self._larger: LowLatency | None = None
        self.has_lazy_handles = False  # which share storage, as a torch operator's outputs may not
        self._buffer = buffer
        self._job_handle = buffer.job_handle
        self._device = buffer.device
        self._names = names
        self._by_rank = (buffer.world,)
        self._home = buffer.world, buffer.device
        self._index: int | None = buffer.device.index
        self._allocate_here, self._allocate_anywhere = allocators(buffer.device)
        self._geometries: dict[tuple[int, ...], _Geometry] = {}  # by the shape's fields
        # The test for inputs like a dispatch's good ones, their geometry, tokens and index type.
        # The key has the types of `cap` and `experts`, so that a float or a bool that equals a
        # cached int still reaches the checks.
        self._known: dict[tuple[object, ...], tuple[Matcher, _Geometry, int, bool]] = {}
        self._inflight = buffer.inflight
        # The zero-copy tensor that the latest combine on the side stream reads.
        self._read_on_side: Tensor | None = None
        # By shape: the zero-copy tensors, with the one that was handed out last in front.
        self._registered: dict[tuple[int, ...], list[Tensor]] = {}

    def _geometry_for(self, x: Tensor, topk_idx: Tensor, cap: int, experts: int) -> _Geometry:
        fields = (
            check_hidden("x's hidden size", checks.shape_of("x", x, "tokens", "hidden")[1]),
            checks.integer(self._names.experts, experts, 1, MAX_EXPERTS),
            checks.shape_of("topk_idx", topk_idx, "tokens", "topk")[1],
            checks.integer(self._names.cap, cap, 1, MAX_TOKENS),
        )
        checks.integer("topk_idx's topk", fields[2], 1, MAX_TOPK)
        if fields not in self._geometries:
            if len(self._geometries) >= SHAPES_KEPT:
                self._geometries.clear()
            self._geometries[fields] = _Geometry(self._buffer, *fields)
        return self._geometries[fields]

    def _check_inputs(
        self, x: Tensor, topk_idx: Tensor, cap: int, experts: int
    ) -> tuple[_Geometry, int, bool]:
        """Returns the geometry, the tokens and whether the indices are int32, and notes them."""
        geometry = self._geometry_for(x, topk_idx, cap, experts)
        tokens, (_, _, topk, most) = len(x), geometry.fields
        if tokens > most:
            raise ValueError(
                f"x has {tokens} tokens; it must have at most {self._names.cap}, {most}"
            )
        is_32 = topk_idx.dtype is _INT32
        address("x", x, _BF16, x.shape, self._device, ROW_ALIGNMENT)
        address("topk_idx", topk_idx, _INT32 if is_32 else _INT64, (tokens, topk), self._device)
        if len(self._known) >= SHAPES_KEPT:
            self._known.clear()
        key = x.shape, most, geometry.fields[1], int, int
        self._known[key] = matcher_of(x, topk_idx), geometry, tokens, is_32
        return geometry, tokens, is_32

    def dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        cap: int,
        experts: int,
        format: int,
        total_counts: Tensor | None,
        waits: Tensor | None,
        with_hook: bool,
        on_side: bool,
        global_scale: Tensor | None = None,
    ) -> tuple[Tensor | tuple[Tensor, Tensor], Tensor, Handle, Hook | None]:
        """Returns rows, counts, a handle and the hook. `on_side` selects the side stream.

        The first value of `global_scale` is NVFP4's.
        """
        if with_hook and on_side:
            raise ValueError(_HOOK_AND_EVENT)
        device = self._device
        try:
            key = x.shape, cap, experts, type(cap), type(experts)
            matches, geometry, tokens, is_32 = self._known[key]
            is_like = matches(x, topk_idx) and not (x_at := x.data_ptr()) % ROW_ALIGNMENT
        except (AttributeError, KeyError, TypeError):
            is_like = False
        if not is_like:
            geometry, tokens, is_32 = self._check_inputs(x, topk_idx, cap, experts)
            x_at = x.data_ptr()
        if self._size < geometry.least_bytes <= self._limit:
            return self._on_larger(geometry).dispatch(
                x, topk_idx, cap, experts, format, total_counts, waits, with_hook, on_side,
                global_scale,
            )  # fmt: skip
        hidden, experts, _, cap = geometry.fields
        totals_at = waits_at = scales_at = 0
        given: tuple[Tensor, ...] = ()  # the caller's tensors that the call writes
        if total_counts is not None:
            name = self._names.total_counts
            totals_at = address(name, total_counts, _INT32, geometry.counts[0], device)
            given = (total_counts,)
        if waits is not None:
            waits_at = address(self._names.dispatch_waits, waits, _INT64, self._by_rank, device)
            given += (waits,)

        global_scale_at = 0 if global_scale is None else self._global_scale(global_scale)
        is_nvfp4 = format == _NVFP4
        if is_nvfp4 and hidden % _NVFP4_BLOCK:
            raise ValueError(
                f"x's hidden size is {hidden}; for NVFP4 it must be a multiple of {_NVFP4_BLOCK}"
            )

        is_current = self._index is None or current_device() == self._index
        empty = self._allocate_here if is_current else self._allocate_anywhere
        rows_layout, scales_layout = geometry.outputs[format]
        received: Tensor | tuple[Tensor, Tensor]
        try:
            received = out = scales = empty(*rows_layout)
            if scales_layout:
                scales = empty(*scales_layout)
                received, scales_at = (out, scales), scales.data_ptr()
            counts = empty(*geometry.counts)
            if self.has_lazy_handles:
                routes = sources = ranges = empty(*geometry.whole_handle)
            else:
                routes = empty(*geometry.routes)
                sources, ranges = empty(*geometry.sources), empty(*geometry.ranges)
        except RuntimeError:
            self._job_handle.raise_stop()
            raise
        routes_at = routes.data_ptr()
        handle: Any
        if self.has_lazy_handles:
            handle = _LazyHandle()
            handle.epd_routing = geometry, tokens, routes
            sources_at, ranges_at = routes_at + geometry.sources_at, routes_at + geometry.ranges_at
        else:
            # DeepEP's tuple has no place for libepd's own handle, so it rides on a tensor.
            ranges.epd_routing = geometry, tokens, routes  # type: ignore[attr-defined]
            handle = sources, ranges, cap, hidden, experts
            sources_at, ranges_at = sources.data_ptr(), ranges.data_ptr()
        pack, (shape,) = geometry.dispatch_template
        packed = pack(
            shape, tokens, is_32, format, x_at, topk_idx.data_ptr(), out.data_ptr(), scales_at,
            counts.data_ptr(), routes_at, sources_at, ranges_at, totals_at, waits_at,
            global_scale_at if is_nvfp4 else 0, is_nvfp4,
        )  # fmt: skip
        if given:
            increment_versions(given)
        inflight = ((out, scales, counts, sources, ranges, *given), ()) if with_hook else None
        return received, counts, handle, self._buffer.start(_dispatch, packed, inflight, on_side)

    def combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: Handle,
        logfmt: bool,
        zero_copy: bool,
        out: Tensor | None,
        waits: Tensor | None,
        with_hook: bool,
        on_side: bool,
        signals: Signals | None = None,
    ) -> tuple[Tensor, Hook | None]:
        if with_hook and on_side:
            raise ValueError(_HOOK_AND_EVENT)
        device = self._device
        geometry, tokens, routes = self._routing_of(handle)
        if self._size < geometry.least_bytes <= self._limit:
            return self._on_larger(geometry).combine(
                x, topk_idx, topk_weights, handle, logfmt, zero_copy, out, waits, with_hook,
                on_side, signals,
            )  # fmt: skip
        hidden, experts, topk, cap = geometry.fields
        if zero_copy:
            x = self._filled_rows(x, geometry, logfmt)
        known = geometry.known_combines.get(tokens)
        if (
            known is None
            or not known[0](x, topk_idx, topk_weights)
            or (x_at := x.data_ptr()) % ROW_ALIGNMENT
        ):
            known = self._check_combined(x, topk_idx, topk_weights, geometry, tokens)
            x_at = x.data_ptr()
        _, x_stride, is_32 = known
        waits_at = 0
        given: tuple[Tensor, ...] = ()  # as in dispatch
        if waits is not None:
            waits_at = address(self._names.combine_waits, waits, _INT64, self._by_rank, device)
            given = (waits,)
        if out is None:
            is_current = self._index is None or current_device() == self._index
            empty = self._allocate_here if is_current else self._allocate_anywhere
            try:
                out = empty((tokens, hidden), (hidden, 1), _BF16)
            except RuntimeError:
                self._job_handle.raise_stop()
                raise
            out_at = out.data_ptr()
        else:
            out_at = address("out", out, _BF16, (tokens, hidden), device, ROW_ALIGNMENT)
            if not with_hook:
                given += (out,)
        head = hidden, experts, topk, cap, tokens, is_32, logfmt, zero_copy
        topk_idx_at, weights_at = topk_idx.data_ptr(), topk_weights.data_ptr()
        arrays = x_at, x_stride, topk_idx_at, weights_at, routes.data_ptr(), out_at, waits_at
        if signals is None:
            packed = structs.ll_combine_args(*head, *arrays)
        else:
            options = self._signal_options(signals, geometry)
            packed = structs.full_ll_combine_args.pack(*head, False, False, *arrays, *options)
            self._pass_the_experts()
        self._read_on_side = x if zero_copy and on_side else self._read_on_side
        if given:
            increment_versions(given)
        inflight = None
        if with_hook:
            inflight = (out, *given), (x if zero_copy else None, topk_idx, topk_weights, handle)
        return out, self._buffer.start(_combine, packed, inflight, on_side)

    def _check_combined(
        self, x: Tensor, topk_idx: Tensor, topk_weights: Tensor, geometry: _Geometry, tokens: int
    ) -> tuple[Matcher, int, bool]:
        """Returns what it notes in the geometry's `known_combines`."""
        device, by_choice = self._device, (tokens, geometry.fields[2])
        stride = self._row_stride(x, geometry)
        is_32 = getattr(topk_idx, "dtype", None) is _INT32
        address("topk_idx", topk_idx, _INT32 if is_32 else _INT64, by_choice, device)
        address("topk_weights", topk_weights, torch.float32, by_choice, device)
        if len(geometry.known_combines) >= SHAPES_KEPT:
            geometry.known_combines.clear()
        known = matcher_of(x, topk_idx, topk_weights), stride, is_32
        geometry.known_combines[tokens] = known
        return known

    def _on_larger(self, geometry: _Geometry) -> "LowLatency":
        """Collective the first time. All ranks have the same shapes, and so come here together."""
        if self._larger is None:
            assert self._open_larger
            self._job_handle.check_open()
            self._job_handle.raise_stop()
            if is_capturing(self._device):
                raise ValueError(
                    f"this shape needs {geometry.least_bytes} bytes, and the buffer has "
                    f"{self._size} for low latency and cannot take more in a graph; make one "
                    f"such call first, or {self._buffer.remedy}"
                )
            buffer = self._open_larger(self._limit)
            buffer.order = self._buffer.order  # so that both have one side stream
            self._larger = LowLatency(buffer, self._names)
        return self._larger

    def check_counts(self, name: str, counts: Tensor, handle: Handle) -> None:
        address(name, counts, _INT32, self._routing_of(handle)[0].counts[0], self._device)

    def _global_scale(self, scale: Tensor) -> int:
        name = "x_global_scale"
        checks.instance(name, scale, Tensor)
        checks.kind(name, scale, torch.float32, scale.shape, self._device)
        if not scale.numel():
            raise ValueError(f"{name} has shape {list(scale.shape)}; it must have a value")
        return scale.data_ptr()

    def _signal_options(self, signals: Signals, geometry: _Geometry) -> tuple[int, ...]:
        """Returns a combine's fields from `layout` on."""
        name, words, rows, value, blocks = signals
        local, most_rows, _ = geometry.rows
        per_expert = -(-most_rows // rows) if rows else 1
        dtype = checks.dtype_of(name, words, _SIGNAL_TYPES)
        words_at = address(name, words, dtype, words.shape, self._device)
        if words.numel() < local * per_expert:
            raise ValueError(
                f"{name} has {words.numel()} signals; it must have {per_expert} for each of "
                f"{local} experts"
            )
        return 0, 0, 0, 0, 0, blocks, 0, 0, 0, 0, words_at, per_expert, rows, value

    @raises_stop
    def _pass_the_experts(self) -> None:
        """Keeps a combine from waiting for the experts' kernel, which follows the dispatch.

        That needs an event behind each call, which a buffer records from its first such combine on.
        """
        self._buffer.marks_calls = True
        self._buffer.order.follow_mark()

    def _routing_of(self, handle: Handle) -> tuple[_Geometry, int, Tensor]:
        """Returns the geometry, the number of tokens and libepd's own handle."""
        try:
            holder: Any = handle
            holder = holder if type(holder) is _LazyHandle else holder[1]
            routing: tuple[_Geometry, int, Tensor] = holder.epd_routing
        except (AttributeError, LookupError, TypeError):
            raise TypeError(
                f"handle is a {type(handle).__name__} of something else; it must be what a "
                "low-latency dispatch gave"
            ) from None
        if routing[0].home != self._home:
            raise ValueError(
                f"handle is for the ranks and device {routing[0].home}; it must be for {self._home}"
            )
        return routing

    def routes_of(self, handle: Handle) -> Tensor:
        """Returns libepd's own handle, for a caller whose tensors lose their attributes."""
        return self._routing_of(handle)[2]

    def handle_of(self, routes: Tensor, x: Tensor, topk_idx: Tensor, cap: int, experts: int) -> Any:
        """Returns a handle to combine `x` with, around what `routes_of` gave."""
        hidden = checks.shape_of("x", x, "experts", "rows", "hidden")[2]
        tokens, topk = checks.shape_of("topk_idx", topk_idx, "tokens", "topk")
        geometry = self._geometries.get((hidden, experts, topk, cap))
        geometry = geometry or self._geometry_for(x.flatten(0, 1), topk_idx, cap, experts)
        address("handle", routes, torch.uint8, geometry.routes[0], self._device, ROW_ALIGNMENT)
        return None, types.SimpleNamespace(epd_routing=(geometry, tokens, routes))

    def _row_stride(self, x: Tensor, geometry: _Geometry) -> int:
        """Checks a combine's x. Returns the stride of its rows, or 0 if they are contiguous."""
        shape = _, rows, hidden = geometry.rows
        if not isinstance(x, Tensor) or x.layout is not torch.strided or x.is_contiguous():
            address("x", x, torch.bfloat16, shape, self._device, ROW_ALIGNMENT)
            return 0
        checks.kind("x", x, torch.bfloat16, shape, self._device)
        stride = x.stride(1 if rows > 1 else 0)
        wanted = (rows * stride, stride, 1)
        if (
            any(
                size > 1 and one != other
                for size, one, other in zip(shape, x.stride(), wanted, strict=True)
            )
            or stride % HIDDEN_MULTIPLE
            or not hidden <= stride <= 2 * MAX_HIDDEN
        ):
            raise ValueError(
                f"x has strides {list(x.stride())}; it must be contiguous, or have evenly spaced "
                f"rows that are a multiple of {HIDDEN_MULTIPLE} elements apart"
            )
        checks.aligned("x", x, ROW_ALIGNMENT)
        return stride

    def clear_masks(self) -> None:
        if self._larger:
            self._larger.clear_masks()
        self._finish_all()
        self._buffer.clear_masks()

    @raises_stop
    def _finish_all(self) -> None:
        """Receives the calls whose hooks were dropped, for example by an exception."""
        if not self._inflight:
            return
        job_handle, before = self._job_handle, self._buffer.masks()
        for ticket in list(self._inflight):
            self._buffer.receive(ticket)
        after = self._buffer.masks()
        job_handle.wait_for_device()
        for rank in (after > before).nonzero().flatten().tolist():
            if peer_state(job_handle.pointer, rank) == "alive":
                # That peer would take what this rank has sent for part of its next call.
                job_handle.interrupt()
                raise MismatchError(
                    f"rank {rank} has not sent its part of a call whose hook was dropped here, so "
                    "the ranks are out of step; replace the buffer on all of them",
                    -errno.EBADE,
                    rank,
                )

    @raises_stop
    def zero_copy_rows(self, handle: Handle) -> Tensor:
        """Returns registered memory for the next combine, and not one that a call still reads."""
        geometry = self._routing_of(handle)[0]
        if self._size < geometry.least_bytes <= self._limit:
            return self._on_larger(geometry).zero_copy_rows(handle)
        shape = local, rows, hidden = geometry.rows
        registered = self._registered.setdefault(shape, [])
        busy = [self._read_on_side, *(each for _, read in self._inflight.values() for each in read)]
        for place, tensor in enumerate(registered):
            if not any(each is tensor for each in busy):
                registered.insert(0, registered.pop(place))
                return tensor.detach()
        spare = -(-hidden // (_CHANNELS_PER_SPARE * HIDDEN_MULTIPLE)) * HIDDEN_MULTIPLE
        size = local * rows * (hidden + spare) * torch.bfloat16.itemsize
        with torch.inference_mode(False):
            region = memory.region(self._buffer.job_handle, size).view(torch.bfloat16)
            registered.insert(0, region.view(local, rows, -1)[..., :hidden])
        _all_registered[region.data_ptr()] = registered[0]
        return registered[0].detach()

    def _filled_rows(self, x: Tensor, geometry: _Geometry, logfmt: bool) -> Tensor:
        """Returns the zero-copy tensor to send. As in DeepEP, x only needs the right shape."""
        checks.kind("x", x, torch.bfloat16, geometry.rows, self._device)
        if logfmt:
            raise ValueError("zero_copy and use_logfmt are both set; they exclude each other")
        registered = self._registered.get(geometry.rows)
        if not registered:
            raise ValueError(
                "zero_copy is set, and no zero-copy buffer has been asked for; fill the one for "
                "this handle first"
            )
        for each in registered:
            if each.data_ptr() == x.data_ptr():
                return each
        if x.data_ptr() in _all_registered:
            raise ValueError(
                "x is another buffer's zero-copy tensor; it must be the one that this buffer gave"
            )
        return registered[0]

    def close(self) -> None:
        """Closes the buffer's job, and drops the references to its memory so that it can leave."""
        try:
            self._job_handle.close()
        finally:
            self._inflight.clear()
            self._registered.clear()
            self._read_on_side = None
            if self._larger:
                self._larger.close()
