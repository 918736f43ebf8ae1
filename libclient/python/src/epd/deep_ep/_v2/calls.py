"""V2's dispatch and combine, with the arguments of both releases.

Host time counts in low latency. So a set of shapes and options is checked once, and kept with its
form. A low-latency call that is no replay then goes straight to that form.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..._base import checks, structs
from ..._moe.buffer import MAX_BLOCKS, MAX_EXPERTS, MAX_TOKENS, MoeBuffer
from ..._moe.token_major import (
    Combining,
    HighThroughputForm,
    Inputs,
    Options,
    Outputs,
    Routing,
    form_for,
)
from ..._runtime.streams import Used
from ..._runtime.tracing import refuse_tracing
from ..config import MAX_SETTING
from ..utils import EventHandle, EventOverlap
from .handle import EPHandle, Setup
from .sizes import NAMES
from .streams import call_on_side, end_forked, end_on_side, run
from .tuning import warn_of_qps

_MAX_ALIGNMENT = 1 << 20
_PAIR = 2
_SETUPS_KEPT = 256
_DEFERS_ONLY = "defer_epilogue is set; async_with_compute_stream must be set too"

Tensor = torch.Tensor
Rows = Tensor | tuple[Tensor, Tensor]  # without scales, or with them
Bias = Tensor | tuple[Tensor | None, Tensor | None] | None
Dispatched = tuple[Rows, Tensor | None, Tensor | None, EPHandle]
# Gives a call's results. With `defer_epilogue` the first wait for the call's event calls it.
Epilogue = Callable[[], tuple[Any, ...]]


def _check_pair(name: str, pair: Any, meaning: str) -> None:
    if len(pair) != _PAIR:
        raise ValueError(f"{name} has {len(pair)} items; it must be a tensor, or {meaning}")


def _dispatched(outputs: Outputs, handle: EPHandle) -> Dispatched:
    x, scales, topk_idx, weights = outputs
    return x if scales is None else (x, scales), topk_idx, weights, handle


def _results(epilogue: Epilogue, event: EventOverlap, defers: bool) -> Any:
    if not defers:
        return *epilogue(), event
    event.register_hook_after_wait(epilogue)
    return event


class Calls:
    def __init__(
        self,
        name: str,
        buffer: MoeBuffer,
        sums: int,
        hidden: int,
        default_sms: int,
        regrouping: Tensor | None,
    ) -> None:
        """`name` is the public class's. `hidden` is the constructor's, or 0."""
        self._dispatch_name, self._combine_name = f"{name}.dispatch", f"{name}.combine"
        self._buffer = buffer
        self._home = buffer.world, buffer.device
        self._sums = sums
        self._hidden = hidden
        self._default_sms = default_sms
        self._regrouping = regrouping
        self._setups: dict[tuple[object, ...], Setup] = {}
        self._latest: dict[tuple[object, ...], Setup] = {}  # by the options alone

    def _blocks_for(self, num_sms: int, num_qps: int) -> int:
        """Returns 0 for a `num_sms` of 0."""
        num_qps = checks.integer("num_qps", num_qps, 0, MAX_SETTING)
        if self._buffer.nodes > 1:
            warn_of_qps("num_qps", num_qps)
        num_sms = checks.integer("num_sms", num_sms, 0, MAX_SETTING)
        return min(num_sms, MAX_BLOCKS, self._buffer.multiprocessors)

    def _new_setup(self, inputs: Inputs, given: tuple[Any, ...]) -> Setup:
        experts, cap, alignment, num_sms, num_qps, syncs, expands, pads, column_major, mode = given
        if pads and not expands:
            raise ValueError("do_zero_padding is set; do_expand must be set too")
        alignment = 1 if alignment is None else alignment
        num_sms = checks.integer("num_sms", num_sms, 0, MAX_SETTING) or self._default_sms
        options = Options(
            checks.integer("num_experts", experts, 1, MAX_EXPERTS),
            checks.integer(NAMES.cap, cap, 1, MAX_TOKENS),
            grouped=bool(expands),
            alignment=checks.integer("expert_alignment", alignment, 1, _MAX_ALIGNMENT),
            zero_padding=bool(pads),
            column_major=bool(column_major),
            syncs=syncs is None or bool(syncs),
            whole_rows=not expands,
            lists_tokens=mode is None,
            blocks=self._blocks_for(num_sms, num_qps),
        )
        buffer = self._buffer
        if mode is not None:
            form = mode(buffer, inputs, options)
        elif inputs.dtype in structs.COMBINED_TYPES:
            combining = Combining(inputs.dtype, inputs.width, self._sums)
            form = form_for(buffer, inputs, options, combining)
        else:  # the values may be packed, and return as BF16
            combining = Combining(torch.bfloat16, max(inputs.width, self._hidden), self._sums)
            form = form_for(buffer, inputs, options, combining)
        return Setup(form, num_sms, buffer.order, self._regrouping)

    def _setup_for(
        self,
        x: Tensor,
        scales: Tensor | None,
        topk_idx: Tensor,
        weights: Tensor | None,
        given: tuple[Any, ...],
    ) -> Setup:
        """`given` is the options as they were passed, and for a replay the class of its form."""
        try:
            key = (
                given, x.dtype, x.shape[1], topk_idx.dtype, topk_idx.shape[1], weights is None,
                scales is None or (scales.dtype, scales.shape[1]),
            )  # fmt: skip
            setup = self._latest[given] = self._setups[key]
            return setup
        except (AttributeError, LookupError, TypeError):
            pass  # a new kind of call, or a bad one, which the checks below name
        setup = self._new_setup(Inputs.of(NAMES, x, scales, topk_idx, weights), given)
        if len(self._setups) >= _SETUPS_KEPT:
            self._setups.clear()
            self._latest.clear()
        if not any(isinstance(each, Tensor) for each in given):  # whose value could change
            self._setups[key] = setup
        return setup

    def _routing_of(self, handle: EPHandle) -> Routing:
        if not isinstance(handle, EPHandle):
            checks.instance("handle", handle, EPHandle)
        routing = handle._routing
        if routing.form.home != self._home:
            raise ValueError(
                f"handle is for the ranks and device {routing.form.home}; it must be for "
                f"{self._home}"
            )
        return routing

    def dispatch(
        self,
        x: Any,
        topk_idx: Any,
        weights: Tensor | None,
        totals: Tensor | None,
        given: tuple[Any, ...],
        previous: EventHandle | None,
        before_epilogue: EventHandle | None,
        is_async: bool,
        allocates_there: bool,
        handle: EPHandle | None,
        copies: bool,
        watches: bool,
        defers: bool,
    ) -> Any:
        """With `copies` the handle has its own indices. With `watches` it notices their change."""
        refuse_tracing(self._dispatch_name)
        if defers and not is_async:
            raise ValueError(_DEFERS_ONLY)
        buffer, scales = self._buffer, None
        if isinstance(x, tuple):
            if len(x) != _PAIR:
                _check_pair("x", x, "rows and their scales")
            x, scales = x
        if handle is not None:
            call = self._replay(x, scales, topk_idx, weights, totals, given, handle, defers)
            form = handle._routing.form
        else:
            try:
                setup = self._latest[given]
                checked = setup.form.recall(x, scales, topk_idx, weights)
            except (KeyError, TypeError):
                checked = None
            if not checked:
                setup = self._setup_for(x, scales, topk_idx, weights, given)
            form = setup.form
            if form.is_low_latency:
                if previous is None and before_epilogue is None:
                    outputs, routing, hook = form.dispatch(
                        buffer, x, scales, topk_idx, weights, totals, None, defers, is_async,
                        checked,
                    )  # fmt: skip
                    if is_async:
                        inputs = x, scales, topk_idx, weights, totals
                        event = end_forked(buffer, (*outputs, routing.state), inputs)
                    else:
                        event = EventOverlap()
                else:
                    outputs, routing, hook = call_on_side(
                        buffer, previous, before_epilogue, form.dispatch,
                        buffer, x, scales, topk_idx, weights, totals, None, defers, False, checked,
                    )  # fmt: skip
                    made, inputs = (*outputs, routing.state), (x, scales, topk_idx, weights, totals)
                    event = end_on_side(buffer, made, inputs, is_async, defers)
                rows, out_scales, out_idx, out_weights = outputs
                handle = EPHandle(setup, routing, None if copies else topk_idx)
                if watches and not topk_idx.is_inference():
                    handle._version = topk_idx._version
                received = rows if scales is None else (rows, out_scales)
                if not defers:
                    return received, out_idx, out_weights, handle, event
                event.hook_after_wait = _after(hook, (received, out_idx, out_weights, handle))
                return event
            call = self._first(
                setup, (x, scales, topk_idx, weights), totals, copies, watches, defers
            )
        allocates_there = allocates_there and not form.is_low_latency
        return _results(
            *run(buffer, call, previous, before_epilogue, is_async, allocates_there), defers
        )

    def _first(
        self,
        setup: Setup,
        inputs: tuple[Tensor, Tensor | None, Tensor, Tensor | None],
        totals: Tensor | None,
        copies: bool,
        watches: bool,
        defers: bool,
    ) -> Callable[[bool], tuple[Epilogue, Used]]:
        """Returns the high-throughput call that makes a new routing."""
        buffer, form, topk_idx = self._buffer, setup.form, inputs[2]
        assert isinstance(form, HighThroughputForm)
        if form.options.syncs and buffer.job_handle.is_capturing():
            raise ValueError(
                "do_cpu_sync is not False; in a graph it must be, as the host cannot wait there"
            )

        def handle_of(routing: Routing) -> EPHandle:
            handle = EPHandle(setup, routing, topk_idx.clone() if copies else topk_idx)
            if watches and not topk_idx.is_inference():
                handle._version = topk_idx._version
            return handle

        def plan_only(on_side: bool) -> tuple[Epilogue, Used]:
            routing = form.plan(buffer, *inputs, totals, None, on_side)
            handle = handle_of(routing)

            def epilogue() -> Dispatched:
                form.await_counts(buffer, routing, is_latest=False)
                return _dispatched(form.transfer(buffer, routing, *inputs, None, False), handle)

            return epilogue, (*inputs, totals, routing.state)

        def send(on_side: bool) -> tuple[Epilogue, Used]:
            outputs, routing, hook = form.dispatch(buffer, *inputs, totals, None, defers, on_side)
            handle = handle_of(routing)
            used = *inputs, totals, *outputs, routing.state, routing.listed, handle._topk_idx
            return _after(hook, _dispatched(outputs, handle)), used

        return plan_only if defers and form.options.syncs else send

    def _replay(
        self,
        x: Tensor,
        scales: Tensor | None,
        given_idx: Tensor | None,
        weights: Tensor | None,
        totals: Tensor | None,
        given: tuple[Any, ...],
        handle: EPHandle,
        defers: bool,
    ) -> Callable[[bool], tuple[Epilogue, Used]]:
        """Returns the call that sends other rows along a handle's routing.

        In low latency that is a new dispatch of the same indices, whose rows have the same order.
        """
        buffer, routing = self._buffer, self._routing_of(handle)
        first = routing.form
        *numbers, num_sms, num_qps, syncs, expands, pads, column_major, _ = given
        if given_idx is not None:
            raise ValueError("topk_idx is given; with a handle it must be None")
        if syncs:
            raise ValueError("do_cpu_sync is set; with a handle it must not be")
        if expands and not first.options.grouped:
            raise ValueError("do_expand is set; the handle's dispatch must have had it too")
        kept = first.options.experts, first.cap, first.options.alignment
        names = "num_experts", NAMES.cap, "expert_alignment"
        for name, number, wanted in zip(names, numbers, kept, strict=True):
            if number is not None and number != wanted:
                raise ValueError(f"{name} is {number}; it must be None or the handle's {wanted}")
        tokens = checks.shape_of("x", x, "tokens", "hidden")[0]
        if tokens != routing.tokens:
            raise ValueError(f"x has {tokens} tokens; it must have the handle's {routing.tokens}")
        checks.address_if_given(NAMES.totals, totals, torch.int32, (first.local,), buffer.device)
        syncs = first.options.syncs
        given = *kept, num_sms, num_qps, syncs, expands, pads, column_major, type(first)

        def send(on_side: bool) -> tuple[Epilogue, Used]:
            inputs = x, scales, handle.topk_idx, weights
            form, scratch, hook = self._setup_for(*inputs, given).form, routing, None
            if isinstance(form, HighThroughputForm):
                outputs = form.transfer(buffer, routing, *inputs, None, on_side)
            else:
                outputs, scratch, hook = form.dispatch(buffer, *inputs, None, None, defers, on_side)
            used = *inputs, *outputs, routing.state, scratch.state
            return _after(hook, _dispatched(outputs, handle)), used

        return send

    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        weights: Tensor | None,
        bias: Bias,
        num_sms: int,
        num_qps: int,
        previous: EventHandle | None,
        before_epilogue: EventHandle | None,
        is_async: bool,
        allocates_there: bool,
        defers: bool,
    ) -> Any:
        refuse_tracing(self._combine_name)
        if defers and not is_async:
            raise ValueError(_DEFERS_ONLY)
        buffer, routing = self._buffer, self._routing_of(handle)
        form, blocks = routing.form, 0
        biases: tuple[Tensor | None, ...] = ()
        if num_sms or num_qps:
            blocks = self._blocks_for(num_sms, num_qps)
        if bias is not None:
            biases = tuple(bias) if isinstance(bias, tuple | list) else (bias, None)
            _check_pair("bias", biases, "two")
        if not form.is_low_latency:
            call = self._combining(routing, x, weights, biases, blocks, defers)
            return _results(
                *run(buffer, call, previous, before_epilogue, is_async, allocates_there), defers
            )
        if previous is None and before_epilogue is None:
            out, out_weights, hook = form.combine(
                buffer, routing, x, self._sums, weights, biases, defers, is_async
            )
            if not is_async:
                return out, out_weights, EventOverlap()
            event = end_forked(buffer, (out, out_weights, routing.state), (x, weights, *biases))
        else:
            out, out_weights, hook = call_on_side(
                buffer, previous, before_epilogue, form.combine,
                buffer, routing, x, self._sums, weights, biases, defers,
            )  # fmt: skip
            inputs = x, weights, routing.state, *biases
            event = end_on_side(buffer, (out, out_weights), inputs, is_async, defers)
        if not defers:
            return out, out_weights, event
        event.hook_after_wait = _after(hook, (out, out_weights))
        return event

    def _combining(
        self,
        routing: Routing,
        x: Tensor,
        weights: Tensor | None,
        biases: tuple[Tensor | None, ...],
        blocks: int,
        defers: bool,
    ) -> Callable[[bool], tuple[Epilogue, Used]]:
        """Returns a high-throughput call."""
        form = routing.form
        arguments = self._buffer, routing, x, self._sums, weights, biases, defers
        blocks = blocks or form.options.blocks

        def send(on_side: bool) -> tuple[Epilogue, Used]:
            out, out_weights, hook = form.combine(*arguments, on_side, blocks)
            used = x, weights, out, out_weights, routing.state, routing.listed, *biases
            return _after(hook, (out, out_weights)), used

        def postpone(_: bool) -> tuple[Epilogue, Used]:
            return lambda: send(False)[0](), ()

        # A deferred call reads its bias only at the wait, and high throughput is one kernel.
        has_bias = any(each is not None for each in biases)
        return postpone if defers and has_bias else send


def _after(hook: Callable[[], None] | None, results: tuple[Any, ...]) -> Epilogue:
    """Returns the epilogue that receives, if the call has only sent."""

    def epilogue() -> tuple[Any, ...]:
        if hook is not None:
            hook()
        return results

    return epilogue
