"""DeepEP's Buffer. Each is a job of its own, whose heap is the buffer."""

import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from .._base import checks, structs
from .._base.settings import MAX_BYTES, choose_device
from .._bootstrap.transports import MpiTransport, transport_of
from .._moe.buffer import (
    MAX_BLOCKS,
    MAX_EXPERTS,
    MAX_RANKS,
    MAX_TOKENS,
    Hook,
    MoeBuffer,
    check_hidden,
    open_buffer,
)
from .._moe.high_throughput import HighThroughput, Rows
from .._moe.low_latency import Handle as LowLatencyHandle
from .._moe.low_latency import LowLatency, Names
from .._runtime.faults import raises_stop
from .._runtime.streams import OnSideStream, Stream
from .._runtime.tracing import opaque, refuse_tracing
from . import _memory
from ._handles import Handle, handle_of, route_of
from ._signals import signals_of
from .config import DEFAULT_SMS, MAX_SETTING, Config
from .utils import CallEnd, EventHandle, EventOverlap

Tensor = torch.Tensor

_NAMES = Names(
    "num_max_dispatch_tokens_per_rank",
    "num_experts",
    "cumulative_local_expert_recv_stats",
    "dispatch_wait_recv_cost_stats",
    "combine_wait_recv_cost_stats",
)
_REMEDY = "raise num_nvl_bytes or num_rdma_bytes to the size hint for this shape"
_MAX_ALIGNMENT = 1 << 20
_BIASES = 2


def _tensors_in(*things: object) -> Iterator[Tensor]:
    for thing in things:
        if isinstance(thing, Tensor):
            yield thing
        elif isinstance(thing, tuple | list):
            yield from _tensors_in(*thing)


def _check_low_latency_shape(cap: int, hidden: int, experts: int) -> tuple[int, int, int]:
    return (
        checks.integer(_NAMES.cap, cap, 1, MAX_TOKENS),
        check_hidden("hidden", hidden),
        checks.integer(_NAMES.experts, experts, 1, MAX_EXPERTS),
    )


@opaque
class Buffer:
    """Collective. It uses the current GPU, or the CPU where there is none.

    Both modes share one buffer, for which the two sizes are a limit. `allow_mnnvl` and `use_fabric`
    have no effect, and `num_qps_per_rank` is only checked: a rank has one or two queues for each
    peer. The keyword-only arguments are those of SGLang's builds of DeepEP.
    """

    num_sms: ClassVar[int] = DEFAULT_SMS

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: Any = None,
        *,
        use_fabric: bool | None = None,
    ) -> None:
        if (group is None) == (comm is None):
            raise ValueError("group and comm are both None, or both given; give one of them")
        device = choose_device(None)
        transport = MpiTransport(comm) if group is None else transport_of(group, device)
        self.group = comm if group is None else group
        self.rank, self.group_size = transport.rank, transport.world
        self.num_nvl_bytes = checks.integer("num_nvl_bytes", num_nvl_bytes, 0, MAX_BYTES)
        self.num_rdma_bytes = checks.integer("num_rdma_bytes", num_rdma_bytes, 0, MAX_BYTES)
        self.low_latency_mode = low_latency_mode
        self.explicitly_destroy = explicitly_destroy
        self.enable_shrink = enable_shrink
        uses_rdma = bool(low_latency_mode or num_rdma_bytes)
        checks.integer("num_qps_per_rank", num_qps_per_rank, int(uses_rdma), MAX_SETTING)
        shrink = bool(enable_shrink)
        sizes = _memory.sizes_of(
            self.group_size, self.num_nvl_bytes, self.num_rdma_bytes, bool(low_latency_mode), shrink
        )
        path = "queue" if low_latency_mode and not allow_nvlink_for_low_latency_mode else None
        owner = weakref.ref(self)  # so that the buffers are freed as soon as this object is

        def open_one(size: int, is_high_throughput: bool = False) -> MoeBuffer:
            buffer = open_buffer(
                transport, device, size, _REMEDY,
                path=path, shrink=shrink, is_high_throughput=is_high_throughput,
            )  # fmt: skip
            if not explicitly_destroy:
                buffer.job_handle.close_with(owner())
            return buffer

        self._buffer = open_one(sizes.first, not low_latency_mode)
        self._job_handle = self._buffer.job_handle
        self._low_latency = LowLatency(self._buffer, _NAMES, sizes.limit, open_one)
        self._low_latency.has_lazy_handles = True
        self._exposed: dict[bool, Tensor] = {}
        if enable_shrink and device.type == "cuda":
            # Allocated now: a server asks for this tensor while it recovers from a failure, when
            # its cache has taken the free memory.
            self.get_local_buffer_tensor(torch.uint8, use_rdma_buffer=True)

    def destroy(self) -> None:
        """Waits for the device, and needs no other rank."""
        try:
            self._low_latency.close()
        finally:
            self._exposed.clear()

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Callers ask this to learn whether there is FP8, which every platform has here."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        count = checks.integer("new_num_sms", new_num_sms, 2, MAX_SETTING)
        if count % 2:
            raise ValueError(f"new_num_sms is {count}; it must be even")
        Buffer.num_sms = count

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap(EventHandle())

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """Returns a size that serves any top-k. A Buffer with shrink takes more for it."""
        cap, hidden, experts = _check_low_latency_shape(
            num_max_dispatch_tokens_per_rank, hidden, num_experts
        )
        world = checks.integer("num_ranks", num_ranks, 1, MAX_RANKS)
        return _memory.low_latency_hint(cap, hidden, world, experts)

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        checks.integer("num_ranks", num_ranks, 1, MAX_RANKS)
        return Config(Buffer.num_sms)

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        return Buffer.get_dispatch_config(num_ranks)

    def get_comm_stream(self) -> Stream | torch.cpu.Stream:
        side = self._buffer.order.side
        return torch.cpu.current_stream() if side is None else side

    @raises_stop
    def get_local_buffer_tensor(
        self,
        dtype: torch.dtype,
        size: Sequence[int] | None = None,
        offset: int = 0,
        use_rdma_buffer: bool = False,
    ) -> Tensor:
        """Returns scratch memory, allocated on first use.

        No call uses it, so writing it is safe.
        """
        self._job_handle.check_open()
        checks.instance("dtype", dtype, torch.dtype)
        is_rdma = bool(use_rdma_buffer)
        total = self.num_rdma_bytes if is_rdma else self.num_nvl_bytes
        count = total // dtype.itemsize
        offset = checks.integer("offset", offset, 0, count)
        if size is not None:
            checks.instance("size", size, Sequence)
            size = [checks.integer("an item of size", each, 0, MAX_BYTES) for each in size]
            if math.prod(size) > count - offset:
                raise ValueError(
                    f"size is {size}; it must have at most the {count - offset} elements that "
                    "follow the offset"
                )
        if is_rdma not in self._exposed:
            with torch.inference_mode(False):
                self._exposed[is_rdma] = torch.zeros(
                    total, dtype=torch.uint8, device=self._buffer.device
                )
        rest = self._exposed[is_rdma][: count * dtype.itemsize].view(dtype)[offset:]
        return rest if size is None else rest[: math.prod(size)].view(size)

    # ---- High throughput ----

    @contextlib.contextmanager
    def _on_comm_stream(
        self, config: Config | None, previous_event: EventOverlap | None, allocate_there: bool
    ) -> Iterator[HighThroughput]:
        if config is not None:
            checks.instance("config", config, Config)
        if previous_event is not None:
            checks.instance("previous_event", previous_event, EventOverlap)
            if previous_event.event is not None:
                checks.instance("previous_event's event", previous_event.event, EventHandle)
        after = (
            previous_event.event._stream_event if previous_event and previous_event.event else None
        )
        blocks = min(Buffer.num_sms if config is None else config.num_sms, MAX_BLOCKS)
        try:
            with OnSideStream(self._buffer.order, after, bool(allocate_there)) as stream:
                yield HighThroughput(self._buffer, stream, blocks, self._buffer.nodes == 1)
        except RuntimeError:
            self._job_handle.raise_stop()
            raise

    @raises_stop
    def _finish(self, async_finish: bool, *used: object) -> EventOverlap:
        """Ends a call on the side stream: returns an event, or makes the current stream wait."""
        order, tensors = self._buffer.order, tuple(_tensors_in(*used))
        order.record_streams(tensors if async_finish else (), tensors)
        if async_finish:
            return EventOverlap(CallEnd(self._buffer))
        order.join()
        return EventOverlap()

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor, EventOverlap]:
        """Returns tokens by rank, node (None on one) and expert; is_token_in_rank; an event."""
        refuse_tracing("Buffer.get_dispatch_layout")
        experts = checks.integer("num_experts", num_experts, 1, MAX_EXPERTS)
        with self._on_comm_stream(None, previous_event, allocate_on_comm_stream) as calls:
            layout = calls.layout(topk_idx, experts)
        return *layout, self._finish(async_finish, topk_idx, layout)

    def dispatch(
        self,
        x: Rows,
        handle: Handle | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Rows, Tensor | None, Tensor | None, list[int] | None, Handle | None, EventOverlap]:
        """Returns rows, their local indices and weights, each expert's count, a handle, an event.

        With `handle` it replays that routing, and the four in the middle are None.
        """
        refuse_tracing("Buffer.dispatch")
        alignment = checks.integer("expert_alignment", expert_alignment, 1, _MAX_ALIGNMENT)
        worst_rows = checks.integer("num_worst_tokens", num_worst_tokens, 0, MAX_SETTING)
        if handle is not None:
            for name, given in (("topk_idx", topk_idx), ("topk_weights", topk_weights)):
                if given is not None:
                    raise ValueError(f"{name} is given; with a handle it must be None")
            route = route_of(handle, self._buffer)
            with self._on_comm_stream(config, previous_event, allocate_on_comm_stream) as calls:
                rows = calls.replay(x, route)
            return rows, None, None, None, None, self._finish(async_finish, x, route, rows)

        if num_tokens_per_rank is None or is_token_in_rank is None or num_tokens_per_expert is None:
            raise ValueError(
                "num_tokens_per_rank, is_token_in_rank or num_tokens_per_expert is None; without "
                "a handle they must be what get_dispatch_layout gave"
            )
        # These two follow from is_token_in_rank, which is what the kernels count.
        for name, counts, length in (
            ("num_tokens_per_rank", num_tokens_per_rank, self.group_size),
            ("num_tokens_per_rdma_rank", num_tokens_per_rdma_rank, None),
        ):
            if counts is not None:
                shape = checks.shape_of(name, counts, "ranks" if length else "nodes")
                checks.address(
                    name, counts, torch.int32, (length or shape[0],), self._buffer.device
                )
        inputs = (x, is_token_in_rank, num_tokens_per_expert, topk_idx, topk_weights)
        with self._on_comm_stream(config, previous_event, allocate_on_comm_stream) as calls:
            received = calls.dispatch(*inputs, alignment, worst_rows)
        event = self._finish(async_finish, inputs, received[:3], received.route)
        return *received[:4], handle_of(received.route, self._buffer), event

    def combine(
        self,
        x: Tensor,
        handle: Handle,
        topk_weights: Tensor | None = None,
        bias: Tensor | tuple[Tensor | None, Tensor | None] | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Returns the unweighted sums of x and of `topk_weights`, and the event."""
        refuse_tracing("Buffer.combine")
        route = route_of(handle, self._buffer)
        biases = bias if isinstance(bias, tuple | list) else (bias, None)
        if len(biases) != _BIASES:
            raise ValueError(f"bias has {len(biases)} items; it must be a tensor or a pair")
        with self._on_comm_stream(config, previous_event, allocate_on_comm_stream) as calls:
            sums = calls.combine(x, route, topk_weights, biases)
        return *sums, self._finish(async_finish, x, route, topk_weights, biases, sums)

    # ---- Low latency ----

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """Is a barrier on the current stream. Neither mode leaves anything to clean."""
        refuse_tracing("Buffer.clean_low_latency_buffer")
        _check_low_latency_shape(num_max_dispatch_tokens_per_rank, hidden, num_experts)
        self._buffer.barrier()

    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        *,
        use_nvfp4: bool = False,
        x_global_scale: Tensor | None = None,
    ) -> tuple[Rows, Tensor, LowLatencyHandle, EventOverlap, Hook | None]:
        """Returns rows by expert (with any scales), their counts, a handle, an event, a hook."""
        refuse_tracing("Buffer.low_latency_dispatch")
        if use_fp8 and use_ue8m0 and not round_scale:
            raise ValueError("use_ue8m0 is set and round_scale is not; it must be set too")
        if use_nvfp4:
            if use_fp8 or use_ue8m0:
                other = "use_fp8" if use_fp8 else "use_ue8m0"
                raise ValueError(f"use_nvfp4 and {other} are both set; pass {other}=False")
            format = structs.NVFP4
        elif not use_fp8:
            format = structs.BF16
        elif round_scale:
            format = structs.FP8_UE8M0 if use_ue8m0 else structs.FP8_ROUNDED
        else:
            format = structs.FP8
        totals, waits = cumulative_local_expert_recv_stats, dispatch_wait_recv_cost_stats
        rows, counts, handle, hook = self._low_latency.dispatch(
            x, topk_idx, num_max_dispatch_tokens_per_rank, num_experts, format, totals, waits,
            return_recv_hook, async_finish, x_global_scale,
        )  # fmt: skip
        if not async_finish:
            return rows, counts, handle, EventOverlap(), hook
        kept = x, topk_idx, x_global_scale, totals, waits, rows, counts, handle
        return rows, counts, handle, EventOverlap(CallEnd(self._buffer), kept), None

    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: LowLatencyHandle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
        *,
        overlap: bool = False,
        src_signals: Tensor | None = None,
        src_signal_expect_value: int = 0,
        packed_recv_count: Tensor | None = None,
        comp_signal: Tensor | None = None,
        block_m: int = 64,
        threshold: int = 0,
        num_sms: int | None = None,
    ) -> tuple[Tensor, EventOverlap, Hook | None]:
        """Returns the weighted sum, the event and the hook.

        With `overlap` it sends each row once the experts' kernel has signalled it, through either
        `src_signals` or `comp_signal`.
        """
        refuse_tracing("Buffer.low_latency_combine")
        waits = combine_wait_recv_cost_stats
        signals = None
        if overlap:
            signals = signals_of(
                src_signals, src_signal_expect_value, comp_signal, block_m, threshold, num_sms
            )
            if packed_recv_count is not None:  # which the handle has too
                self._low_latency.check_counts("packed_recv_count", packed_recv_count, handle)
        combined, hook = self._low_latency.combine(
            x, topk_idx, topk_weights, handle, use_logfmt, zero_copy, out, waits,
            return_recv_hook, async_finish, signals,
        )  # fmt: skip
        if not async_finish:
            return combined, EventOverlap(), hook
        kept = x, topk_idx, topk_weights, handle, waits, signals, combined
        return combined, EventOverlap(CallEnd(self._buffer), kept), None

    def get_next_low_latency_combine_buffer(self, handle: LowLatencyHandle) -> Tensor:
        """Returns the tensor to fill for a zero_copy combine. It is registered on first use."""
        self._job_handle.check_open()
        return self._low_latency.zero_copy_rows(handle)

    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        refuse_tracing("Buffer.low_latency_update_mask_buffer")
        self._buffer.set_mask("rank_to_mask", rank_to_mask, mask)

    def low_latency_query_mask_buffer(self, mask_status: Tensor) -> None:
        refuse_tracing("Buffer.low_latency_query_mask_buffer")
        self._buffer.get_masks("mask_status", mask_status)

    def low_latency_clean_mask_buffer(self) -> None:
        """Unmasks all ranks.

        It also finishes the calls that a failed step has left, and passes over those it skipped.
        """
        refuse_tracing("Buffer.low_latency_clean_mask_buffer")
        self._low_latency.clear_masks()
