"""What both ops are: one buffer, the memory of the outputs, and plain token-major calls into it.

As in MORI, each call writes the same outputs again. So a call allocates nothing, and callers may
use its results on other streams without telling torch's allocator, as SGLang does.
"""

from typing import Any, NamedTuple

import torch

from .._base import checks, settings, structs
from .._base.library import lib
from .._bootstrap.handshake import Handshake
from .._bootstrap.transports import Transport
from .._moe.buffer import ROW_ALIGNMENT, Hook, MoeBuffer, open_buffer
from .._moe.token_major import Form, HighThroughputForm, Inputs, LowLatencyForm, Routing
from .._moe.token_major.form import Addresses, Outputs
from .._runtime import memory
from .._runtime.streams import Stream
from .._runtime.torch_fast import part_of
from ._options import NAMES, Options
from ._sizes import choose_mode

Tensor = torch.Tensor

_REMEDY = "give every rank the same config, with the largest sizes that its calls have"


class EpDispatchRoutingHandle:
    """A dispatch's routing, for its combine."""

    __slots__ = ("_buffer", "_routing", "_stream", "cur_rank_num_token", "total_recv_token_num")

    def __init__(self, buffer: MoeBuffer, routing: Routing, received: Tensor) -> None:
        self._buffer, self._routing = buffer, routing
        self._stream: Stream | None = buffer.order.last  # to which its memory belongs
        self.cur_rank_num_token = routing.tokens
        self.total_recv_token_num = received


class _Kind(NamedTuple):
    """For the dispatches whose tensors have the same types and widths."""

    form: Form
    outputs: Outputs
    addresses: Addresses
    written: tuple[Tensor, ...]
    results: tuple[Tensor | None, ...]  # rows, weights, scales and indices


def _as_rows(memory: Tensor, dtype: torch.dtype, rows: int, width: int) -> Tensor:
    # A view that is made in inference mode could not be written outside it.
    with torch.inference_mode(False):
        return memory[: rows * width * dtype.itemsize].view(dtype).view(rows, width)


class Exchange:
    def __init__(self, transport: Transport, device: torch.device, options: Options) -> None:
        """Collective."""
        if (options.rank, options.world) != (transport.rank, transport.world):
            raise ValueError(
                f"the config has rank {options.rank} and world_size {options.world}, and this "
                f"process is rank {transport.rank} of {transport.world}"
            )
        self.options = options
        handshake = Handshake(transport, settings.timeout_of_environment() or transport.timeout)
        self.is_low_latency, size = choose_mode(options, handshake.node_sizes())
        combined_bytes = options.hidden * options.combined_type.itemsize
        self._in_place_bytes = options.rows * combined_bytes if options.is_second_op else 0
        self._buffer = buffer = open_buffer(
            transport,
            device,
            size,
            _REMEDY,
            in_place_bytes=self._in_place_bytes,
            is_high_throughput=not self.is_low_latency,
        )
        buffer.job_handle.close_with(self)
        self._in_place_rows: Tensor | None = None
        self._in_place_at = lib.epd_moe_in_place_rows(buffer.pointer) or 0
        self._combines_in_place = False
        self._form_type = LowLatencyForm if self.is_low_latency else HighThroughputForm
        self._kinds: dict[tuple[Any, ...], _Kind] = {}
        self._sums: dict[tuple[Any, ...], Tensor] = {}
        self.latest: EpDispatchRoutingHandle | None = None
        self._latest_call = ""  # "dispatch" or "combine", until it is received
        self._hook: Hook | None = None

        form = self._form_type(buffer, options.largest_inputs(), options.for_forms())
        sizes = {
            "rows": options.rows * options.row_bytes,
            "scales": options.rows * options.scale_row_bytes,
            "indices": options.rows * options.topk * torch.int32.itemsize,
            "weights": options.rows * options.topk * torch.float32.itemsize,
            "sums": options.cap * combined_bytes,
        }
        # Zeros, since experts may read rows past the last one that was received.
        with torch.inference_mode(False):
            self._memory = {
                name: torch.zeros(size, dtype=torch.uint8, device=device)
                for name, size in sizes.items()
            }
            self._state = form.empty(buffer, form.state_layout).zero_()
            self._own = Routing(form, 0, self._state)
            self._received = self._own.source_ends()[-1:]
        # A first call may be on another stream.
        buffer.job_handle.wait_for_device()

    def _kind_of(
        self, x: Tensor, weights: Tensor | None, scales: Tensor | None, indices: Tensor
    ) -> _Kind:
        """Checks the types and widths against the config. The form checks each call's tensors."""
        self._buffer.job_handle.check_open()
        options, rows = self.options, self.options.rows
        inputs = Inputs.of(NAMES, x, scales, indices, weights)
        options.check_inputs(inputs)
        form = self._form_type(self._buffer, inputs, options.for_forms())

        def output(name: str, dtype: torch.dtype, width: int) -> Tensor:
            return _as_rows(self._memory[name], dtype, rows, width)

        out_x = output("rows", inputs.dtype, inputs.width)
        out_indices = output("indices", torch.int32, options.topk)
        out_weights = None if weights is None else output("weights", torch.float32, options.topk)
        out_scales = None
        if scales is not None:
            dtype = torch.int32 if options.is_second_op else scales.dtype
            out_scales = output("scales", dtype, options.scale_row_bytes // dtype.itemsize)
        outputs = out_x, out_scales, out_indices, out_weights
        first, second, third, fourth = (0 if each is None else each.data_ptr() for each in outputs)
        written = tuple(each for each in outputs if each is not None)
        results = out_x, out_weights, out_scales, out_indices
        return _Kind(form, outputs, (first, second, third, fourth), written, results)

    def _refuse_unreceived(self, call: str) -> None:
        raise RuntimeError(
            f"{call} is called after {self._latest_call}_send; call {self._latest_call}_recv first"
        )

    def checked(self, routing: EpDispatchRoutingHandle | None) -> EpDispatchRoutingHandle:
        if type(routing) is EpDispatchRoutingHandle and routing._buffer is self._buffer:
            return routing
        self._buffer.job_handle.check_open()
        if routing is None:
            raise ValueError("there is no routing; a combine needs that of a dispatch")
        checks.instance("routing", routing, EpDispatchRoutingHandle)
        raise ValueError("routing is another op's; it must come from this op's dispatch")

    def dispatch(
        self,
        x: Tensor,
        weights: Tensor | None,
        scales: Tensor | None,
        indices: Tensor,
        replayed: EpDispatchRoutingHandle | None,
        returns_routing: bool,
        splits: bool = False,
    ) -> tuple[Any, ...]:
        if self._hook:
            self._refuse_unreceived("dispatch")
        key: tuple[Any, ...] = ()
        try:
            key = x.dtype, x.shape[1], weights is None, scales is None or scales.dtype
            kind = self._kinds[key]
        except (AttributeError, IndexError, KeyError, TypeError):
            kind = self._kinds[key] = self._kind_of(x, weights, scales, indices)
        form, outputs, addresses, written, results = kind
        buffer, state, received = self._buffer, self._state, self._received
        if replayed is not None:
            # Rows go by source rank and token, so the same indices give the same rows again.
            self._check_replay(replayed, x, returns_routing)
            state = replayed._routing.state
            received = replayed.total_recv_token_num
        elif returns_routing:
            state = form.empty(buffer, form.state_layout)
            received = part_of(state, (1,), (1,), form.counts_end - 1)
        _, routing, self._hook = form.dispatch(
            buffer, x, scales, indices, weights, None, (outputs, addresses, state, written), splits
        )
        self._latest_call = "dispatch"
        if replayed is None:
            self.latest = EpDispatchRoutingHandle(buffer, routing, received)
        else:
            self._keep_for_this_stream(replayed)
            replayed._routing, self.latest = routing, replayed
        return (*results, received, self.latest) if returns_routing else (*results, received)

    def _check_replay(self, routing: EpDispatchRoutingHandle, x: Tensor, returns: bool) -> None:
        if returns:
            raise ValueError("routing and return_routing are both given; give at most one")
        if x.size(0) != self.checked(routing).cur_rank_num_token:
            raise ValueError(
                f"input has {x.size(0)} tokens; it must have the routing's "
                f"{routing.cur_rank_num_token}"
            )

    def _keep_for_this_stream(self, routing: EpDispatchRoutingHandle) -> None:
        """Keeps torch from reusing the routing's memory while the latest call reads it."""
        stream = self._buffer.order.last
        if stream is not None:
            for tensor in (routing._routing.state, routing._routing.listed):
                if tensor is not None:
                    tensor.record_stream(stream)
            # A replay has memory of two streams.
            routing._stream = None

    def counts(self) -> Tensor:
        return (self.latest._routing if self.latest else self._own).counts()

    def _sums_for(self, x: Tensor) -> Tensor:
        self._buffer.job_handle.check_open()
        hidden = self.options.check_combined(x)
        return _as_rows(self._memory["sums"], x.dtype, self.options.cap, hidden)

    def combine(
        self, x: Tensor, weights: Tensor | None, routing: EpDispatchRoutingHandle, splits: bool
    ) -> Tensor:
        """Returns a row for each token that the rank could have sent."""
        if self._hook:
            self._refuse_unreceived("combine")
        if weights is not None:
            raise NotImplementedError("weights is given, and combine sums none; pass None")
        key: tuple[Any, ...] = ()
        try:
            key = x.dtype, x.shape[1]
            out = self._sums[key]
        except (AttributeError, IndexError, KeyError, TypeError):
            out = self._sums[key] = self._sums_for(x)
        buffer, options, in_place = self._buffer, self.options, self._combines_in_place
        if in_place and not 0 <= x.data_ptr() - self._in_place_at < self._in_place_bytes:
            x = self._copy_in_place(x)
        _, _, self._hook = routing._routing.form.combine(
            buffer, routing._routing, x, structs.SUMS_BY_NODE, None, None, splits, False,
            options.blocks[-1], out, options.wire, in_place,
        )  # fmt: skip
        self._latest_call = "combine"
        if buffer.order.last is not routing._stream:
            self._keep_for_this_stream(routing)
        return out

    def receive(self, call: str) -> None:
        """A call that was whole, as all are in high throughput, has nothing left to receive."""
        if self._latest_call != call:
            raise RuntimeError(f"{call}_recv is called with no {call}_send before it")
        hook, self._hook, self._latest_call = self._hook, None, ""
        if hook:
            hook()

    def in_place_rows(self) -> Tensor:
        """From now on low-latency combines are in place, which all ranks' must be, or none's."""
        if self._in_place_rows is None:
            job_handle, options = self._buffer.job_handle, self.options
            job_handle.check_open()
            with torch.inference_mode(False):
                rows = memory.view(job_handle, self._in_place_at, self._in_place_bytes)
            self._in_place_rows = _as_rows(
                rows, options.combined_type, options.rows, options.hidden
            )
            self._combines_in_place = self.is_low_latency and options.wire == structs.WIRE_EXACT
        return self._in_place_rows

    def _copy_in_place(self, x: Tensor) -> Tensor:
        """For a rank whose experts have written elsewhere, as they may if it got no tokens."""
        rows = self.in_place_rows()[: x.size(0)]
        checks.address(NAMES.x, x, rows.dtype, rows.shape, rows.device, ROW_ALIGNMENT)
        # No dispatch need have come since the last combine, whose rows peers may still be reading.
        self._buffer.launch(lib.epd_moe_in_place_acquire, None)
        return rows.copy_(x.detach())

    def close(self) -> None:
        self._in_place_rows = self.latest = self._hook = None
        for memo in (self._kinds, self._sums, self._memory):
            memo.clear()
        self._buffer.job_handle.close()
