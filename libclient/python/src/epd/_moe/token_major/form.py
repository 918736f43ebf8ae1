"""What both modes share: the checks of the tensors, the outputs, and a dispatch's routing.

An allocation costs about a fifth of a launch. So all that a routing has on the device is in one
int32 tensor, its state, and a view of a part is made only when it is asked for:

    | counts [L] | expert_ends [L] | source_ends [R] | libepd's handle or plan, and more, by mode |
"""

import abc
import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..._base import checks, structs
from ..._base.checks import address
from ..._base.library import check, lib
from ..._runtime.torch_fast import (
    Layout,
    Matcher,
    allocators,
    current_device,
    increment_versions,
    matcher_of,
)
from ..buffer import (
    HIDDEN_MULTIPLE,
    MAX_HIDDEN,
    ROW_ALIGNMENT,
    SHAPES_KEPT,
    Hook,
    Inflight,
    MoeBuffer,
    check_hidden,
)
from .shapes import Inputs, Options

WORD = torch.int32.itemsize
TOKEN_ROWS_AT = 2  # in a line of token_rows
_COLUMN_MULTIPLE = 4  # of rows, so that columns of 4-byte scales are aligned as TMA needs
_F32 = torch.float32
_NO_BIASES = 0, 0

Tensor = torch.Tensor
# Rows, scales, indices and weights
Outputs = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]
Addresses = tuple[int, int, int, int]  # of those
# The memory that a dispatch writes: the outputs, their addresses, the state, and those outputs that
# an earlier dispatch has written too
Given = tuple[Outputs, Addresses, Tensor, tuple[Tensor, ...]]
# Of a dispatch's inputs: the tokens, the four addresses, and the two strides of the scales
Checked = tuple[int, int, int, int, int, int, int]


class Layouts(NamedTuple):
    """Of a dispatch's outputs."""

    x: Layout
    scales: Layout | None
    topk_idx: Layout | None
    weights: Layout | None


class Routing:
    """A dispatch's routing, for its combine and for replays. It stays valid through later calls."""

    expert_rows: list[int] | None = None  # the aligned counts, if the host has waited for them
    listed: Tensor | None = None  # token_rows, if it is no part of the state

    def __init__(self, form: "Form", tokens: int, state: Tensor) -> None:
        self.form, self.tokens, self.state = form, tokens, state
        # Without the host's wait these are what the outputs have room for.
        self.rows, self.received = form.rows, form.received

    def counts(self) -> Tensor:
        return self.state[: self.form.local]

    def expert_ends(self) -> Tensor:
        return self.state[self.form.local : 2 * self.form.local]

    def source_ends(self) -> Tensor:
        return self.state[2 * self.form.local : self.form.counts_end]

    def token_rows(self) -> Tensor:
        """Needs Options.lists_tokens."""
        if self.listed is not None:
            return self.listed
        line = TOKEN_ROWS_AT + self.form.topk
        return self.state[-self.received * line :].view(self.received, line)


def whole_units(words: int) -> int:
    """Rounds up a number of words, so that what follows them is aligned as libepd needs."""
    return words + -words % (ROW_ALIGNMENT // WORD)


class Form(abc.ABC):
    """Its calls work on any buffer with the same ranks and device.

    They allocate on the current stream, and run on it or, with `on_side`, on the side stream after
    it. The caller then keeps all tensors alive, the routing's too, until it has waited for that.
    With `split`, a low-latency call only sends, and returns the hook that receives. A
    high-throughput call is whole anyway, and returns None.
    """

    is_low_latency: bool
    state_layout: Layout

    def __init__(self, buffer: MoeBuffer, inputs: Inputs, options: Options) -> None:
        self.inputs, self.options, self.names = inputs, options, inputs.names
        self.home = world, self.device = buffer.world, buffer.device
        self.topk, self.cap = inputs.topk, options.cap
        self.local = -(-options.experts // world)
        self.counts_end = 2 * self.local + world
        self.received = world * options.cap
        self.rows = 0 if options.syncs else options.rows or self.most_rows(options.layout)
        self.layouts = self.layouts_for(self.rows)
        self._index: int | None = buffer.device.index
        self._allocate_here, self._allocate_anywhere = allocators(buffer.device)
        # By x's shape: the test for inputs like the latest good ones, the tokens and the strides.
        self._known: dict[tuple[int, ...], tuple[Matcher, int, int, int]] = {}
        self._lacks = not inputs.scale_count, not inputs.has_weights

    def most_rows(self, layout: int) -> int:
        """Returns the rows that no routing exceeds."""
        rows, options = ctypes.c_uint32(), self.options
        shape = structs.moe_shape(HIDDEN_MULTIPLE, options.experts, self.topk, self.cap)
        check(lib.epd_moe_ll_most_rows(shape, self.home[0], layout, options.alignment, rows))
        return rows.value

    def layouts_for(self, rows: int) -> Layouts:
        inputs, options, count = self.inputs, self.options, self.inputs.scale_count
        by_choice = (rows, self.topk), (self.topk, 1)
        by_row = ((rows,), (1,)) if options.grouped else by_choice
        by_column = 1, rows + -rows % _COLUMN_MULTIPLE
        strides = by_column if options.column_major else (options.scale_stride or count, 1)
        return Layouts(
            ((rows, inputs.width), (inputs.width, 1), inputs.dtype),
            ((rows, count), strides, inputs.scale_dtype) if count else None,
            None if options.grouped else (*by_choice, inputs.index_dtype),
            (*by_row, _F32) if inputs.has_weights else None,
        )

    def empty(self, buffer: MoeBuffer, layout: Layout) -> Tensor:
        is_current = self._index is None or current_device() == self._index
        try:
            return (self._allocate_here if is_current else self._allocate_anywhere)(*layout)
        except RuntimeError:
            buffer.job_handle.raise_stop()
            raise

    def allocate(self, buffer: MoeBuffer, layouts: Layouts, state: Tensor | None = None) -> Given:
        """Allocates a state too, unless one is given."""
        is_current = self._index is None or current_device() == self._index
        empty = self._allocate_here if is_current else self._allocate_anywhere
        of_x, of_scales, of_indices, of_weights = layouts
        scales = topk_idx = weights = None
        scales_at = topk_idx_at = weights_at = 0
        try:
            x = empty(*of_x)
            if state is None:
                state = empty(*self.state_layout)
            if of_scales:
                scales_at = (scales := empty(*of_scales)).data_ptr()
            if of_indices:
                topk_idx_at = (topk_idx := empty(*of_indices)).data_ptr()
            if of_weights:
                weights_at = (weights := empty(*of_weights)).data_ptr()
        except RuntimeError:
            buffer.job_handle.raise_stop()
            raise
        addresses = x.data_ptr(), scales_at, topk_idx_at, weights_at
        return (x, scales, topk_idx, weights), addresses, state, ()

    def recall(
        self, x: Tensor, scales: Tensor | None, topk_idx: Tensor, weights: Tensor | None
    ) -> Checked | None:
        """Returns None unless the inputs are like some that `check_inputs` has accepted."""
        try:
            matches, tokens, by_token, by_scale = self._known[x.shape]
        except (AttributeError, KeyError, TypeError):
            return None
        if (scales is None, weights is None) != self._lacks:
            return None
        if scales is None:
            is_like = matches(x, topk_idx) if weights is None else matches(x, topk_idx, weights)
        elif weights is None:
            is_like = matches(x, scales, topk_idx)
        else:
            is_like = matches(x, scales, topk_idx, weights)
        if not is_like or (x_at := x.data_ptr()) % ROW_ALIGNMENT:
            return None
        scales_at = 0 if scales is None else scales.data_ptr()
        weights_at = 0 if weights is None else weights.data_ptr()
        return tokens, x_at, scales_at, topk_idx.data_ptr(), weights_at, by_token, by_scale

    def check_inputs(
        self, x: Tensor, scales: Tensor | None, topk_idx: Tensor, weights: Tensor | None
    ) -> Checked:
        if checked := self.recall(x, scales, topk_idx, weights):
            return checked
        names, dtype, width, index_dtype, topk, _, scale_dtype, count = self.inputs
        device, tokens = self.device, x.size(0)
        if tokens > self.cap:
            raise ValueError(
                f"{names.x} has {tokens} tokens; it must have at most {names.cap}, {self.cap}"
            )
        by_choice = tokens, topk
        x_at = address(names.x, x, dtype, (tokens, width), device, ROW_ALIGNMENT)
        topk_idx_at = address(names.topk_idx, topk_idx, index_dtype, by_choice, device)
        weights_at = checks.address_if_given(names.weights, weights, _F32, by_choice, device)
        scales_at = by_token = by_scale = 0
        if scales is not None:
            checks.kind(names.scales, scales, scale_dtype, (tokens, count), device)
            scales_at, (by_token, by_scale) = scales.data_ptr(), scales.stride()
            if by_token == by_scale == 0 and tokens * count > 1:  # to libepd that is contiguous
                raise ValueError(f"{names.scales} has strides [0, 0]; one of them must not be 0")
        if len(self._known) >= SHAPES_KEPT:
            self._known.clear()
        matches = matcher_of(*(each for each in (x, scales, topk_idx, weights) if each is not None))
        self._known[x.shape] = matches, tokens, by_token, by_scale
        return tokens, x_at, scales_at, topk_idx_at, weights_at, by_token, by_scale

    def check_totals(self, totals: Tensor) -> int:
        """Returns the address of counts that a dispatch is about to add to."""
        totals_at = address(self.names.totals, totals, torch.int32, (self.local,), self.device)
        increment_versions((totals,))
        return totals_at

    @abc.abstractmethod
    def dispatch(
        self,
        buffer: MoeBuffer,
        x: Tensor,
        scales: Tensor | None,
        topk_idx: Tensor,
        weights: Tensor | None,
        totals: Tensor | None = None,
        into: Given | None = None,
        split: bool = False,
        on_side: bool = False,
        checked: Checked | None = None,
    ) -> tuple[Outputs, Routing, Hook | None]:
        """The tensors must be of the form's `inputs`. Each expert's count is added to `totals`.

        `checked` is what `recall` has just returned for them.
        """

    def combine(
        self,
        buffer: MoeBuffer,
        routing: Routing,
        x: Tensor,
        sums: int,
        weights: Tensor | None = None,
        biases: Sequence[Tensor | None] | None = None,
        split: bool = False,
        on_side: bool = False,
        blocks: int = 0,
        out: Tensor | None = None,
        wire: int = structs.WIRE_EXACT,
        in_place: bool = False,
    ) -> tuple[Tensor, Tensor | None, Hook | None]:
        """Returns the sums, the weights that their owners hold, and the hook.

        x needs only the rows that the routing has used. `out` has a row for each token, or more.
        `blocks` is for high throughput. `wire` and `in_place` are for low latency: high throughput
        sends rows exactly, and reads them in place whenever they lie in the heap.
        """
        device, tokens, names = self.device, routing.tokens, self.names
        try:
            rows, hidden = shape = x.shape
            dtype = x.dtype
            kind = structs.COMBINED_TYPES[dtype]
        except (AttributeError, KeyError, ValueError):
            hidden = 0
        if hidden % HIDDEN_MULTIPLE or not 0 < hidden <= MAX_HIDDEN:
            checks.dtype_of(names.x, x, structs.COMBINED_TYPES)
            hidden = checks.shape_of(names.x, x, "rows", "hidden")[1]
            check_hidden(f"{names.x}'s hidden size", hidden)
        if rows != routing.rows and (
            self.options.whole_rows or (self.options.syncs and rows < routing.rows)
        ):
            raise ValueError(
                f"{names.x} has {rows} rows; it must have the dispatch's {routing.rows}"
            )
        x_at = address(names.x, x, dtype, shape, device, ROW_ALIGNMENT)
        by_token, biases_at = (tokens, hidden), _NO_BIASES
        if biases:
            first, second = (
                checks.address_if_given("bias", each, dtype, by_token, device, ROW_ALIGNMENT)
                for each in biases
            )
            biases_at = first, second
        out_weights, weights_at, out_weights_at = None, 0, 0
        if weights is not None:
            by_row = (rows,) if self.options.grouped else (rows, self.topk)
            weights_at = address(names.weights, weights, _F32, by_row, device)
            out_weights = self.empty(buffer, ((tokens, self.topk), (self.topk, 1), _F32))
            out_weights_at = out_weights.data_ptr()
        if out is None:
            out = self.empty(buffer, (by_token, (hidden, 1), dtype))
            out_at = out.data_ptr()
        else:
            room = max(out.shape[0], tokens), hidden
            out_at = address("the output", out, dtype, room, device, ROW_ALIGNMENT)
            increment_versions((out,))
        call = (
            hidden, kind, rows, sums, wire, in_place, blocks, weights is not None,
            x_at, weights_at, *biases_at, out_at, out_weights_at,
        )  # fmt: skip
        inflight = ((out,), (routing, x, biases, out_weights)) if split else None
        return out, out_weights, self.launch_combine(buffer, routing, call, inflight, on_side)

    @abc.abstractmethod
    def launch_combine(
        self,
        buffer: MoeBuffer,
        routing: Routing,
        call: tuple[int, ...],
        inflight: Inflight | None,
        on_side: bool,
    ) -> Hook | None:
        """`call` is the checked arguments, as numbers."""
