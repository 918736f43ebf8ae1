"""The process group of the backend "epd". docs/torch-distributed.md is the manual.

A call goes to epd or to the fallback by what torch requires to be the same on all ranks: the
collective, the reduce op, and the tensors' type, layout and kind of device.

The fallback's backends are registered in this group too. So a method that is not overridden here
reaches them, as does a C++ caller of one that torch does not let Python override.
"""

import contextvars
import errno
import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from _epd_backend import NAME

from .. import collectives
from .._base import checks
from .._runtime.communicator import heap_bytes
from .._runtime.operators import HAS_OPERATORS, LEAST_TORCH
from .._runtime.streams import is_capturing
from .._runtime.tracing import active_tracer, opaque
from ..errors import Error
from ..job import Job
from . import staging
from .fallback import Fallback, FallbackTransport
from .sequence import CallSequence
from .staging import is_plain
from .work import GlooTransferPart, GroupWork

Method = Callable[..., Any]
Tensors = Sequence[torch.Tensor]

_c10d: Any = torch._C._distributed_c10d
_Base: Any = dist.ProcessGroup
_REDUCE_OPS = dict(collectives.REDUCE_OPS)
_called_back: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("works")


def _tensors_in(arguments: Iterable[object]) -> Iterator[torch.Tensor]:
    for each in arguments:
        if isinstance(each, torch.Tensor):
            yield each
        elif isinstance(each, list | tuple):
            yield from _tensors_in(each)


def _waited(argument: Any) -> Any:
    """Unwraps the results of functional collectives, which only some ranks may hold."""
    if isinstance(argument, list | tuple):
        return [_waited(each) for each in argument]
    return checks.waited(argument) if isinstance(argument, torch.Tensor) else argument


def _positional(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Moves tensors from `keywords` to the arguments. Each method of torch's starts with them.

    Their names differ between methods and versions, but not in their first word.
    """
    for first_word in ("tensor", "output", "input"):
        for name in list(keywords):
            if name.startswith(first_word) and not name.endswith("_sizes"):
                arguments += (keywords.pop(name),)
    return arguments


def _through_binding(name: str, *arguments: Any, **keywords: Any) -> Any:
    """Has torch's binding convert the arguments and call back, and returns the work of that call.

    The binding wraps it in a work that never reports completion, and has no result.
    """
    works: list[Any] = []
    token = _called_back.set(works)
    try:
        wrapped = getattr(_Base, name)(*arguments, **keywords)
    finally:
        _called_back.reset(token)
    return works[-1] if works else wrapped


def _is_reducible(dtype: torch.dtype, reduce_op: str) -> bool:
    if dtype.is_complex and reduce_op in ("sum", "avg"):
        dtype = dtype.to_real()
    return dtype in collectives.reduced_types(reduce_op)


def _is_async(options: Any) -> bool:
    """A compiled graph can wait only for works in torch's registry, which has none of ours."""
    return bool(options.asyncOp) and not _c10d._allow_inflight_collective_as_graph_input()


class _Refused(Exception):
    """epd does not run this call, and has done nothing."""


def _on_epd(name: str, options_type: Any = None) -> Callable[[Method], Method]:
    """Makes a method of torch's from a function whose last argument is the call's options.

    `name` is the fallback's method. `options_type` is for a method that has no overloads. Other
    forms go through torch's own binding.
    """

    def decorate(run: Method) -> Method:
        positional = run.__code__.co_argcount - 1

        def method(self: "EpdProcessGroup", *arguments: Any, **keywords: Any) -> Any:
            if keywords:
                arguments = _positional(arguments, keywords)
            if list(keywords) == ["opts"]:
                arguments = (*arguments, keywords.pop("opts"))
            if options_type and len(arguments) == positional - 1:
                arguments = (*arguments, options_type())
            if keywords or len(arguments) != positional or not hasattr(arguments[-1], "asyncOp"):
                return _through_binding(name, self, *arguments, **keywords)
            try:
                work = self._collect(run(self, *map(_waited, arguments)))
            except _Refused:
                work = None
            if work is None:
                work = self._hand_over(name, *arguments)
            _called_back.get([]).append(work)
            return work

        return method

    return decorate


def _on_fallback(name: str) -> Method:
    def method(self: "EpdProcessGroup", *arguments: Any, **keywords: Any) -> Any:
        return self._hand_over(name, *_positional(arguments, keywords), **keywords)

    return method


def _batch_length() -> int:
    """Returns the length of the batch_isend_irecv that has made this send or receive, or else 0.

    torch coalesces a batch only for a group whose type is exactly ProcessGroup. Without that, NCCL
    deadlocks when two ranks each send before they receive. Nothing but the stack shows the batch.
    Function modes put any number of frames above it, and programs replace the function by wrappers.
    """
    torch_globals = vars(dist.distributed_c10d)
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals is torch_globals and frame.f_code.co_name == "batch_isend_irecv":
            return len(frame.f_locals["p2p_op_list"])
    return 0


class _Coalesced:
    """The calls between _start_coalescing and _end_coalescing."""

    def __init__(self) -> None:
        self.works: list[Any] = []
        self.is_open_in_nccl = False
        self.tensors: list[torch.Tensor] = []  # of NCCL's collectives, not of sends and receives
        self.left_in_batch = 0


class _PerThread(threading.local):
    """One thread's calls are no part of another's batch, as in NCCL's own groups."""

    coalesced: _Coalesced | None = None


@opaque
class EpdProcessGroup(dist.ProcessGroup):
    def __init__(self, options: Any, nccl_options: object) -> None:
        if not HAS_OPERATORS:
            raise RuntimeError(f'the backend "epd" needs torch {LEAST_TORCH} or later')
        # A subclass cannot use the constructor that takes a store.
        _Base.__init__(self, options.group_rank, options.group_size)
        fallback = Fallback(options, nccl_options)
        fallback.register_in(self)
        self.fallback = fallback.group
        self._device_type, self._has_nccl = fallback.device_type, fallback.has_nccl
        self._sequences: dict[torch.device, CallSequence] = {}
        self._thread = _PerThread()
        self._aborted = threading.Event()
        self._job: Job | None = None
        self._why_ended: str | None = None

    def getBackendName(self) -> str:
        return NAME

    def get_group_store(self) -> Any:
        return self.fallback.get_group_store()

    def epd_transport(self, device: torch.device) -> FallbackTransport:
        """How the ranks of a job over this group meet."""
        return FallbackTransport(self.fallback, device, self._aborted)

    def split_group(self, *_: Any, **__: Any) -> NoReturn:
        """torch's would follow a null pointer, since a subclass has no store in C++."""
        raise NotImplementedError('a group of the backend "epd" cannot be split; use new_group')

    def shutdown(self) -> None:
        self._why_ended = self._why_ended or "destroyed"
        job, self._job = self._job, None
        try:
            if job:
                job.close()
        finally:
            self._sequences.clear()
            self.fallback.shutdown()

    def abort(self) -> None:
        """Ends all waits, from any thread. The job leaves once the group is dropped.

        Leaving waits for the GPU, where kernels of groups that are yet to be aborted may spin.
        """
        self._why_ended = "aborted"
        self._aborted.set()
        if job := self._job:
            job._job_handle.interrupt()
        self.fallback.abort()

    # ---- On epd ----

    def _joined(self, device: torch.device) -> Job:
        """Returns the group's job. The first call joins it, and takes its heap."""
        if self._job is None and not self._why_ended:
            if is_capturing(device):
                raise Error(
                    "a group's first collective cannot be captured in a graph; make the same call "
                    "once before the capture",
                    -errno.EINVAL,
                )
            communicators = 2 if device.type == "cuda" else 1
            size = communicators * heap_bytes(self.size())
            self._job = Job(self, heap_size=size, device=device)
            self._job._communicators.starts_on_rails = True
        if self._why_ended or self._job is None:
            raise Error(f"the process group is {self._why_ended}", -errno.EINVAL)
        return self._job

    def _sequence(self, device: torch.device) -> CallSequence:
        if device not in self._sequences:
            self._sequences[device] = CallSequence(device)
        return self._sequences[device]

    def _run(
        self,
        collective: Callable[..., None],
        outputs: Sequence[Any],
        inputs: Sequence[Any],
        options: Any,
        *rest: object,
    ) -> GroupWork:
        """Calls `collective` for each output and its input, which are tensors or lists of them."""
        written, read = list(_tensors_in(outputs)), list(_tensors_in(inputs))
        tensors = written + read
        if not written or not read or len(outputs) != len(inputs):
            raise _Refused  # for torch to word the error
        device = read[0].device
        if device.type != self._device_type or not all(map(is_plain, tensors)) or active_tracer():
            raise _Refused  # tracers and subclasses see only the operators that the fallback calls
        if hasattr(options, "reduceOp"):
            reduce_op = _REDUCE_OPS.get(options.reduceOp.op)
            if not reduce_op or not all(_is_reducible(each.dtype, reduce_op) for each in read):
                raise _Refused
            rest = (reduce_op,)
        job = self._joined(device)
        checks.device_of("a tensor", read[0], job.device)
        made = job._communicators
        is_all_to_all = isinstance(options, _c10d.AllToAllOptions)
        communicator = made.for_all_to_all() if is_all_to_all else made.for_other_calls()

        def call() -> None:
            with torch._C._DisableFuncTorch():  # which would wrap the tensors that staging makes
                for output, input in zip(outputs, inputs, strict=True):
                    collective(job, output, input, *rest)

        part_of = functools.partial(collectives.Work, job, communicator)
        try:
            return self._sequence(device).run(
                call, written, read, part_of if _is_async(options) else None
            )
        except RuntimeError:
            job._job_handle.raise_stop()
            raise

    @_on_epd("allreduce")
    def allreduce(self, tensors: Tensors, options: Any) -> GroupWork:
        if len(tensors) != 1:  # gloo also sums a rank's tensors with each other
            raise _Refused
        return self._run(staging.all_reduce, tensors, tensors, options)

    @_on_epd("allreduce_coalesced")
    def allreduce_coalesced(self, tensors: Tensors, options: Any) -> GroupWork:
        return self._run(staging.all_reduce, tensors, tensors, options)

    @_on_epd("allgather")
    def allgather(self, lists: Sequence[Tensors], inputs: Tensors, options: Any) -> GroupWork:
        if len(inputs) != 1:
            raise _Refused
        return self._run(staging.all_gather_list, lists, inputs, options)

    @_on_epd("allgather_coalesced", _c10d.AllgatherOptions)
    def allgather_coalesced(
        self, by_rank: Sequence[Tensors], inputs: Tensors, options: Any
    ) -> GroupWork:
        if any(len(each) != len(inputs) for each in by_rank):
            raise _Refused
        return self._run(staging.all_gather_list, list(zip(*by_rank, strict=True)), inputs, options)

    @_on_epd("_allgather_base", _c10d.AllgatherOptions)
    def _allgather_base(self, output: torch.Tensor, input: torch.Tensor, options: Any) -> GroupWork:
        return self._run(staging.all_gather, [output], [input], options)

    @_on_epd("allgather_into_tensor_coalesced")
    def allgather_into_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Any
    ) -> GroupWork:
        return self._run(staging.all_gather, outputs, inputs, options)

    @_on_epd("reduce_scatter")
    def reduce_scatter(self, outputs: Tensors, lists: Sequence[Tensors], options: Any) -> GroupWork:
        if len(outputs) != 1:
            raise _Refused
        return self._run(staging.reduce_scatter_list, outputs, lists, options)

    @_on_epd("_reduce_scatter_base", _c10d.ReduceScatterOptions)
    def _reduce_scatter_base(
        self, output: torch.Tensor, input: torch.Tensor, options: Any
    ) -> GroupWork:
        return self._run(staging.reduce_scatter, [output], [input], options)

    @_on_epd("reduce_scatter_tensor_coalesced")
    def reduce_scatter_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Any
    ) -> GroupWork:
        return self._run(staging.reduce_scatter, outputs, inputs, options)

    @_on_epd("alltoall_base")
    def alltoall_base(
        self,
        output: torch.Tensor,
        input: torch.Tensor,
        output_split_sizes: Any,
        input_split_sizes: Any,
        options: Any,
    ) -> GroupWork:
        sizes = (_as_list(each) for each in (output_split_sizes, input_split_sizes))
        return self._run(staging.all_to_all, [output], [input], options, *sizes)

    @_on_epd("alltoall", _c10d.AllToAllOptions)
    def alltoall(self, outputs: Tensors, inputs: Tensors, options: Any) -> GroupWork:
        return self._run(staging.all_to_all_list, [outputs], [inputs], options)

    # Their names since torch 2.13.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    # ---- On the fallback ----

    def _hand_over(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        method = functools.partial(getattr(self.fallback, name), **keywords)
        given = _waited(arguments)
        call = functools.partial(method, *given)
        tensors = list(_tensors_in(given))
        if (
            not tensors
            or tensors[0].device.type not in ("cpu", self._device_type)
            or active_tracer()
        ):
            return self._collect(call())
        sequence = self._sequence(tensors[0].device)
        outputs = list(_tensors_in(given[:1]))
        options = (each for each in (*given, *keywords.values()) if hasattr(each, "asyncOp"))
        is_async = all(map(_is_async, options))
        if not (self._has_nccl and tensors[0].is_cuda):
            call = functools.partial(staging.call_gloo, method, *given)
            return self._collect(sequence.run_on_gloo(call, outputs, tensors, is_async))
        if not all(map(is_plain, tensors)):  # which no stream can be recorded on
            return self._collect(sequence.run_on_nccl(call, (), (), is_async=False))
        if coalesced := self._open_in_nccl(tensors[0]):
            sequence.order.enter()
            coalesced.tensors += tensors
            return call()
        return sequence.run_on_nccl(call, outputs, tensors, is_async)

    broadcast = _on_fallback("broadcast")
    reduce = _on_fallback("reduce")
    gather = _on_fallback("gather")
    scatter = _on_fallback("scatter")

    @_on_epd("barrier")
    def barrier(self, options: Any) -> Any:
        """As NCCL's does, it follows the GPU's work. gloo then needs no NCCL communicator."""
        has_gpu_calls = any(each.type == "cuda" for each in self._sequences)
        if self._device_type == "cuda" and not has_gpu_calls and torch.cuda.is_initialized():
            index = options.device_ids[0] if options.device_ids else torch.cuda.current_device()
            self._sequence(torch.device("cuda", index))
        for sequence in list(self._sequences.values()):
            sequence.drain()
        on_host = _c10d.BarrierOptions()
        on_host.device, on_host.timeout = torch.device("cpu"), options.timeout
        return self.fallback.barrier(on_host)

    def _point_to_point(self, name: str, tensors: Tensors, peer: int, tag: int) -> Any:
        """Takes no place among the collectives, which a posted receive would hold up."""
        if not self._thread.coalesced and (length := _batch_length()):
            self._thread.coalesced = _Coalesced()
            self._thread.coalesced.left_in_batch = length
        coalesced = self._thread.coalesced
        try:
            is_in_nccl = self._open_in_nccl(tensors[0])
            work = getattr(self.fallback, name)(tensors, peer, tag)
        except BaseException:
            if coalesced and coalesced.left_in_batch:
                self._end_coalescing(tensors[0].device)
            raise
        if not coalesced:
            return work
        if not coalesced.left_in_batch:
            return work if is_in_nccl else self._collect(GroupWork((), [GlooTransferPart(work)]))
        coalesced.left_in_batch -= 1
        last = None if coalesced.left_in_batch else self._end_coalescing(tensors[0].device)
        return last if is_in_nccl else work

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Any:
        return self._point_to_point("send", tensors, dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Any:
        return self._point_to_point("recv", tensors, srcRank, tag)

    # ---- Coalescing ----

    def _start_coalescing(self, device: torch.device) -> None:
        self._thread.coalesced = _Coalesced()

    def _collect(self, work: Any) -> Any:
        """torch's coalescing manager drops each call's work, and waits only for the last one."""
        if self._thread.coalesced and work is not None:
            self._thread.coalesced.works.append(work)
        return work

    def _open_in_nccl(self, tensor: torch.Tensor) -> _Coalesced | None:
        """Returns the coalesced calls if this tensor's is to be one of NCCL's among them."""
        coalesced = self._thread.coalesced
        if not coalesced or not self._has_nccl or not tensor.is_cuda:
            return None
        if not coalesced.is_open_in_nccl:
            self.fallback._start_coalescing(tensor.device)
            coalesced.is_open_in_nccl = True
        return coalesced

    def _end_coalescing(self, device: torch.device) -> Any:
        coalesced, self._thread.coalesced = self._thread.coalesced, None
        if coalesced is None:
            raise RuntimeError("_end_coalescing is called without _start_coalescing")
        if coalesced.is_open_in_nccl:
            work = ended = self.fallback._end_coalescing(torch.device("cuda"))
            if tensors := coalesced.tensors:
                work = self._sequence(tensors[0].device).run_on_nccl(
                    lambda: ended, tensors, (), is_async=True
                )
            if not coalesced.works:
                return work
            coalesced.works.append(work)
        return GroupWork((), [each for each in coalesced.works if each is not None])


def _as_list(sizes: Any) -> Any:
    """torch's bindings take split sizes in a tensor or an array too."""
    return sizes.tolist() if hasattr(sizes, "tolist") else sizes
