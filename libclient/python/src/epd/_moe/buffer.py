"""libepd's MoE buffer: its size, its launches, its masks, and the checks that both modes share.

A low-latency call with a hook only sends, and gets a ticket from libepd. Calling the hook enqueues
the receive for that ticket.
"""

import contextlib
import ctypes
import errno
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .._base import checks, structs
from .._base.library import lib, size_from
from .._bootstrap.transports import Transport
from .._runtime.fault_log import MaskLog
from .._runtime.faults import Faults
from .._runtime.job_handle import Function, JobHandle
from .._runtime.streams import Stream, StreamOrder
from .._runtime.torch_fast import increment_versions
from .._runtime.tracing import opaque, refuse_tracing
from ..errors import Error

MAX_RANKS = 2048
MAX_EXPERTS = 2048
MAX_TOPK = 32
MAX_TOKENS = 1_000_000
MAX_HIDDEN = 1 << 20
MAX_BLOCKS = 320
HIDDEN_MULTIPLE = 8
ROW_ALIGNMENT = 16
RANKS_PER_NODE = 8  # assumed for buffer sizes. Other nodes work with the same buffer
SHAPES_KEPT = 1024  # in a cache of checked inputs
MASK_SECONDS = 100.0  # of a drop-in with shrink: about DeepEP's

# A barrier is a dispatch of no tokens, with the least shape: hidden, experts, top-k and token cap.
_BARRIER_SHAPE = HIDDEN_MULTIPLE, 1, 1, 1

Hook = Callable[[], None]
# For a call that has only sent: the tensors that its receive will write, and what it will read.
Inflight = tuple[tuple[torch.Tensor, ...], tuple[Any, ...]]


def check_hidden(name: str, hidden: int) -> int:
    hidden = checks.integer(name, hidden, HIDDEN_MULTIPLE, MAX_HIDDEN)
    if hidden % HIDDEN_MULTIPLE:
        raise ValueError(f"{name} is {hidden}; it must be a multiple of {HIDDEN_MULTIPLE}")
    return hidden


def low_latency_bytes(
    hidden: int, experts: int, topk: int, cap: int, world: int, shrink: bool
) -> int:
    shape = structs.moe_shape(hidden, experts, topk, cap)
    return size_from(lib.epd_moe_ll_bytes, shape, world, shrink)


def least_low_latency_bytes(hidden: int, experts: int, topk: int, cap: int, world: int) -> int:
    """Returns what padded rows of any format need without shrink, with the least outbox."""
    shape = {"hidden": hidden, "experts": experts, "topk": topk, "token_cap": cap}
    combine = structs.full_ll_combine_args(**shape, logfmt=True)  # which has the longest slots
    dispatches = (
        structs.full_ll_dispatch_args(**shape, format=each) for each in (structs.BF16, structs.FP8)
    )
    return max(
        size_from(lib.epd_moe_ll_bytes_for, each, combine, world, world, False)
        for each in dispatches
    )


def high_throughput_bytes(
    hidden: int, experts: int, topk: int, world: int, blocks: int, shrink: bool
) -> int:
    shape = structs.moe_shape(hidden, experts, topk, 0)
    return size_from(lib.epd_moe_ht_bytes, shape, world, RANKS_PER_NODE, blocks, shrink)


def least_bytes(world: int) -> int:
    """Returns a size with room for a barrier and for any plan."""
    return high_throughput_bytes(HIDDEN_MULTIPLE, MAX_EXPERTS, 1, world, 1, True)


class MoeBuffer:
    def __init__(
        self,
        job_handle: JobHandle,
        size: int,
        shrink: bool,
        mask_seconds: float,
        remedy: str,
        in_place_bytes: int = 0,
        call_seconds: float = 0,
        is_high_throughput: bool = False,
    ) -> None:
        """With `shrink`, a late peer is masked after `mask_seconds`, unless a timeout was given.

        `call_seconds` is the timeout of calls but not of the join. 0 is the job's.
        `remedy` is the advice, in the caller's API, for a buffer that is too small.
        A buffer that `is_high_throughput` has fewer QPs, and no low-latency call but the barrier.
        """
        self.job_handle = job_handle
        self.rank, self.world, self.device = job_handle.rank, job_handle.world, job_handle.device
        self.order = StreamOrder(self.device)
        self.size = size
        self.inflight: dict[int, Inflight] = {}  # by ticket
        self.marks_calls = False  # whether low-latency calls end with StreamOrder.mark
        self._shrink = shrink
        self.remedy = remedy
        masks_sooner = shrink and not job_handle.given_timeout and mask_seconds < job_handle.timeout
        timeout_ns = math.ceil((mask_seconds if masks_sooner else call_seconds) * 1e9)
        self.is_by_node = is_high_throughput and not shrink and not job_handle.is_on_one_node
        options = structs.moe_options(
            size, timeout_ns, 0, 0, 0, shrink, self.is_by_node, is_high_throughput, in_place_bytes
        )
        self.pointer = job_handle.create(lib.epd_moe_create, options)
        self.faults = Faults(job_handle.faults, "moe", self.pointer)
        if shrink:
            self.faults.mask_log = MaskLog(self.faults.c_pointer, self.rank, self.world)
        # To libepd, ranks that are forced onto queues are each a node.
        self.nodes: int = 1 if job_handle.is_on_one_node else lib.epd_moe_nodes(self.pointer)
        self.multiprocessors: int = lib.epd_multiprocessors(job_handle.pointer)
        is_fnuz = lib.epd_moe_fp8_is_fnuz(self.pointer)
        self.fp8 = torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn

    def launch(self, function: Function, stream: Stream | None, *arguments: object) -> None:
        """Enqueues a call, and leaves any fault for a later one to raise."""
        try:
            self.job_handle.launch(function, self.pointer, *arguments, self.order.enter(stream))
        except RuntimeError as error:
            raise self.reworded(error) from None

    def reworded(self, error: RuntimeError) -> RuntimeError:
        """Returns the error in the Python API's words. Raises a stop, which torch cannot name."""
        self.job_handle.raise_stop()
        if not isinstance(error, Error):
            return error
        if not self.pointer:
            return Error("the MoE buffer is closed", error.status)
        if error.status == -errno.ENOMEM:
            return Error(f"{str(error).partition(';')[0]}; {self.remedy}", error.status)
        return error

    def enqueue(self, function: Function, stream: Stream | None, *arguments: object) -> None:
        """Enqueues a call, and raises the buffer's fault if it has one."""
        self.launch(function, stream, *arguments)
        self.faults.check()

    def start(
        self,
        function: Function,
        packed: bytes,
        inflight: Inflight | None = None,
        on_side: bool = False,
    ) -> Hook | None:
        """Launches a low-latency call, on the current stream or, after that, on the side one.

        With `inflight` it only sends, and returns the hook that receives.
        """
        order, faults = self.order, self.faults
        ticket = None if inflight is None else ctypes.c_uint64()
        try:
            stream = order.enter_side() if on_side else order.enter()
            self.job_handle.launch(function, faults.c_pointer, packed, ticket, stream)
            if self.marks_calls:
                order.mark()
            if inflight is None or ticket is None:
                faults.check()
                return None
        except RuntimeError as error:
            reworded = self.reworded(error)
            if on_side:
                order.join()
            raise reworded from None
        self.inflight[ticket.value] = inflight
        # The hook raises a send's fault. Raised here, it would cost the caller the hook, and the
        # call could never be finished.
        if self.job_handle.is_on_cpu:
            faults.defer(ticket.value)
        return functools.partial(self.receive, ticket.value)

    @opaque
    def receive(self, ticket: int) -> None:
        refuse_tracing("a receive hook")
        faults, inflight = self.faults, self.inflight.pop(ticket, None)
        if inflight is None:
            self.job_handle.check_open()
            self.job_handle.raise_stop()
            raise ValueError("this hook's call is received already; a hook must be called once")
        increment_versions(inflight[0])
        try:
            stream = self.order.enter()
            self.job_handle.launch(lib.epd_moe_ll_receive, faults.c_pointer, ticket, stream)
            if self.marks_calls:
                self.order.mark()
        except RuntimeError as error:
            raise self.reworded(error) from None
        if faults.deferred and ticket in faults.deferred:
            faults.pending.insert(0, faults.deferred.pop(ticket))
        faults.check()

    def barrier(self, stream: Stream | None = None) -> None:
        """Enqueues a wait for all ranks, which with shrink masks those that do not come."""
        self.job_handle.raise_stop()
        shape = structs.moe_shape(*_BARRIER_SHAPE)
        handle_bytes = size_from(lib.epd_moe_ll_handle_bytes, shape, self.world)
        # The count, the rows and the handle. Only the barrier's kernel uses them, so they belong
        # to its stream.
        with torch.cuda.stream(stream) if stream is not None else contextlib.nullcontext():
            counts, out, handle = (
                torch.empty(size, dtype=torch.uint8, device=self.device)
                for size in (torch.int32.itemsize, self.world * ROW_ALIGNMENT, handle_bytes)
            )
        packed = structs.ll_dispatch_args(
            *_BARRIER_SHAPE, 0, 0, structs.BF16, 0, 0, 0,
            out.data_ptr(), 0, counts.data_ptr(), handle.data_ptr(), 0, 0, 0, 0,
        )  # fmt: skip
        self.enqueue(lib.epd_moe_ll_dispatch, stream, packed, None)

    def set_mask(self, name: str, rank: int, masked: bool) -> None:
        rank = checks.integer(name, rank, 0, self.world - 1)
        if masked and not self._shrink:
            raise ValueError(
                f"{name} is {rank}; to mask a rank the buffer must be made with shrink"
            )
        if masked and rank == self.rank:
            raise ValueError(f"{name} is {rank}; it must be another rank than this one")
        self.launch(lib.epd_moe_mask_set, None, rank, bool(masked))

    def get_masks(self, name: str, masks: torch.Tensor) -> None:
        address = checks.address(name, masks, torch.int32, (self.world,), self.device)
        increment_versions((masks,))
        self.enqueue(lib.epd_moe_mask_get, None, address)

    def masks(self) -> torch.Tensor:
        self.job_handle.raise_stop()
        masks = torch.empty(self.world, dtype=torch.int32, device=self.device)
        self.get_masks("masks", masks)
        return masks

    def clear_masks(self) -> None:
        self.launch(lib.epd_moe_mask_clear, None)

    def close(self) -> None:
        self.pointer = 0
        self.faults.close(lib.epd_moe_destroy)


def open_buffer(
    transport: Transport,
    device: torch.device,
    size: int,
    remedy: str,
    *,
    in_place_bytes: int = 0,
    timeout: float | None = None,
    path: str | None = None,
    shrink: bool = False,
    call_seconds: float = 0,
    is_high_throughput: bool = False,
) -> MoeBuffer:
    """Collective. Joins a job whose whole heap is one buffer, as each drop-in's is.

    Closing the buffer's `job_handle` frees both.
    """
    size = max(size, least_bytes(transport.world))
    may_go_by_node = is_high_throughput and not shrink
    options = structs.moe_options(size, 0, 0, 0, 0, shrink, may_go_by_node, False, in_place_bytes)
    heap_size = size_from(lib.epd_moe_heap_bytes, options, transport.world)
    job_handle = JobHandle(transport, device, heap_size, path=path, timeout=timeout)
    try:
        return MoeBuffer(
            job_handle, size, shrink, MASK_SECONDS, remedy, in_place_bytes, call_seconds,
            is_high_throughput,
        )  # fmt: skip
    except BaseException:
        job_handle.drop()
        raise
