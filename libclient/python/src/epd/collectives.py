"""Collectives that take the arguments of torch.distributed's.

`group` may also be a Job. A process group gets a job of its own at its first call.

They write into the caller's tensor and, as in torch.distributed, give no gradient. An operator
that is ordered with others may write none of its arguments, so a traced call is an operator that
returns a new tensor, and a copy. Called directly, those operators have gradients.
"""

import array
import datetime
import errno
import weakref
from collections.abc import Callable, Collection, Sequence, Sized
from typing import Any, cast

import torch
import torch.distributed as dist

from ._base import checks, structs
from ._base.interruptible import Stopwatch, poll
from ._base.library import lib
from ._base.settings import choose_device
from ._bootstrap.transports import group_or_default
from ._runtime.communicator import Communicator, arguments, elements, heap_bytes
from ._runtime.faults import raises_stop
from ._runtime.job_handle import Function
from ._runtime.operators import Gradient, Operator, is_traced, traceable
from ._runtime.streams import StreamEvent
from ._runtime.torch_fast import increment_versions
from ._runtime.tracing import opaque, refuse_tracing
from .errors import DeadlineError
from .job import Job

Group = dist.ProcessGroup | Job | None
ReduceOp = dist.ReduceOp | dist.ReduceOp.RedOpType

REDUCE_OPS = (
    (dist.ReduceOp.SUM, "sum"),
    (dist.ReduceOp.AVG, "avg"),
    (dist.ReduceOp.MIN, "min"),
    (dist.ReduceOp.MAX, "max"),
)

_jobs: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[torch.device, Job]] = (
    weakref.WeakKeyDictionary()
)


@opaque
class Work:
    """The handle of a call with async_op=True."""

    def __init__(self, job: Job, communicator: Communicator, done: StreamEvent | None) -> None:
        self._job = job  # kept alive, since a job leaves when it is collected
        self._job_handle = job._job_handle
        self._faults = communicator.faults
        self._earlier_fault = self._faults.latest
        self._done = done

    @raises_stop
    def is_completed(self) -> bool:
        return self._done is None or bool(self._done.event.query())

    @raises_stop
    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """The current stream waits for the call. With a `timeout` the host does too."""
        if timeout:
            waited = Stopwatch()
            poll(lambda: self.is_completed() or waited.read() > timeout.total_seconds())
            if not self.is_completed():
                raise DeadlineError(
                    f"the call has not ended within {timeout}, and goes on until the job's own "
                    "deadline, which EPD_TIMEOUT sets",
                    -errno.ETIMEDOUT,
                )
        self._job_handle.check_open()
        if self._done is None:  # on the CPU, where the call has raised its own fault
            return True
        self._done.current_stream_wait()
        self._faults.check()
        # Nothing tells which of the calls that were under way has had a fault, so all raise it.
        if self._faults.latest and self._faults.latest is not self._earlier_fault:
            raise self._faults.latest.deliver()
        return True


class _Call:
    """One collective call. It checks the tensors first, since a group's first call joins a job."""

    def __init__(
        self, group: Group, send: tuple[str, torch.Tensor], recv: tuple[str, torch.Tensor]
    ) -> None:
        for name, tensor in (send, recv):
            checks.instance(name, tensor, torch.Tensor)
            if tensor.is_conj() or tensor.is_neg():
                raise ValueError(f"{name} is lazily conjugated or negated; it must be resolved")
        self._written = (recv[1],)
        self._tensors = checks.waited(send[1]), checks.waited(recv[1])
        self._group = group if isinstance(group, Job) else group_or_default(group)
        if isinstance(self._group, Job):
            self.world, self._device = self._group.world, self._group.device
        else:
            self.world, self._device = self._group.size(), choose_device(send[1].device)
        self.dtype = send[1].dtype
        self.send, self.recv = (
            checks.address(name, tensor, self.dtype, tensor.shape, self._device)
            for name, tensor in zip((send[0], recv[0]), self._tensors, strict=True)
        )

    def _job(self) -> Job:
        if isinstance(self._group, Job):
            return self._group
        jobs = _jobs.setdefault(self._group, {})
        if self._device not in jobs:
            heap_size = heap_bytes(self.world)
            jobs[self._device] = Job(self._group, heap_size=heap_size, device=self._device)
        return jobs[self._device]

    def make(
        self, function: Function, packed: bytes, async_op: bool, is_all_to_all: bool = False
    ) -> Work | None:
        job = self._job()
        made = job._communicators
        communicator = made.for_all_to_all() if is_all_to_all else made.for_other_calls()
        increment_versions(self._written)
        if async_op:
            return Work(job, communicator, communicator.start(function, packed, *self._tensors))
        communicator.run(function, packed)
        return None


def _check_whole(name: str, whole: torch.Tensor, shard: torch.Tensor, world: int) -> None:
    if whole.numel() != world * shard.numel():
        raise ValueError(
            f"{name} has shape {list(whole.shape)}; it must have {world * shard.numel()} "
            f"elements, which is {world} ranks times {list(shard.shape)}"
        )


def _name_of(op: ReduceOp) -> str:
    """Checks a reduction's op, and returns its name."""
    for known, name in REDUCE_OPS:
        if op is known:  # dynamo has no == for them before 2.13
            return name
    for known, name in REDUCE_OPS:
        if isinstance(op, ReduceOp) and op == known:
            return name
    raise ValueError(f"op is {getattr(op, 'op', op)}; it must be ReduceOp.SUM, AVG, MIN or MAX")


def reduced_types(reduce_op: str) -> Collection[torch.dtype]:
    if reduce_op not in structs.REDUCTIONS:
        raise ValueError(f"reduce_op is {reduce_op!r}; it must be 'sum', 'avg', 'min' or 'max'")
    return structs.SUMMED_TYPES if reduce_op == "avg" else structs.REDUCED_TYPES


def _parts(name: str, tensor: torch.Tensor, sizes: Sequence[int] | None, world: int) -> list[int]:
    """Returns the number of the tensor's elements that go to, or come from, each rank."""
    if not tensor.dim():
        raise ValueError(f"{name} has shape []; it must have rows")
    rows = len(tensor)
    if sizes is not None:
        checks.instance(f"{name}_split_sizes", sizes, Sized)
    if sizes is None or not len(sizes):
        if rows % world:
            raise ValueError(
                f"{name} has {rows} rows; without {name}_split_sizes it must have a multiple of "
                f"the {world} ranks"
            )
        return [tensor.numel() // world] * world
    sizes = [checks.integer(f"a size in {name}_split_sizes", size, 0, rows) for size in sizes]
    if len(sizes) != world or sum(sizes) != rows:
        raise ValueError(
            f"{name}_split_sizes has {len(sizes)} sizes that sum to {sum(sizes)}; it must have "
            f"{world} that sum to {name}'s {rows} rows"
        )
    return [size and size * (tensor.numel() // rows) for size in sizes]


def _all_to_all(
    group: Group,
    output: torch.Tensor,
    input: torch.Tensor,
    output_split_sizes: Sequence[int] | None,
    input_split_sizes: Sequence[int] | None,
    async_op: bool = False,
) -> Work | None:
    call = _Call(group, ("input", input), ("output", output))
    sent = _parts("input", input, input_split_sizes, call.world)
    received = _parts("output", output, output_split_sizes, call.world)
    if all(sizes is None or not len(sizes) for sizes in (input_split_sizes, output_split_sizes)):
        if sent != received:
            raise ValueError(
                f"output has shape {list(output.shape)}; it must have as many elements as input, "
                f"{list(input.shape)}"
            )
        packed = arguments(call.send, call.recv, call.dtype, sent[0])
        return call.make(lib.epd_coll_alltoall, packed, async_op, is_all_to_all=True)
    counts = array.array("q", sent), array.array("q", received)
    packed = structs.alltoallv_args(
        *(call.send, input.numel(), counts[0].buffer_info()[0], 0),
        *(call.recv, output.numel(), counts[1].buffer_info()[0], 0),
        *elements(call.dtype, 1),
        0,
        False,
    )
    return call.make(lib.epd_coll_alltoallv, packed, async_op, is_all_to_all=True)


def _all_gather(
    group: Group, output: torch.Tensor, input: torch.Tensor, async_op: bool = False
) -> Work | None:
    call = _Call(group, ("input_tensor", input), ("output_tensor", output))
    _check_whole("output_tensor", output, input, call.world)
    packed = arguments(call.send, call.recv, call.dtype, input.numel())
    return call.make(lib.epd_coll_allgather, packed, async_op)


def _reduce_scatter(
    group: Group, output: torch.Tensor, input: torch.Tensor, reduce_op: str, async_op: bool = False
) -> Work | None:
    checks.dtype_of("input", input, reduced_types(reduce_op))
    call = _Call(group, ("input", input), ("output", output))
    _check_whole("input", input, output, call.world)
    packed = arguments(call.send, call.recv, call.dtype, output.numel(), reduce_op=reduce_op)
    return call.make(lib.epd_coll_reduce_scatter, packed, async_op)


def _all_reduce(
    group: Group, output: torch.Tensor, input: torch.Tensor, reduce_op: str, async_op: bool = False
) -> Work | None:
    checks.dtype_of("tensor", input, reduced_types(reduce_op))
    call = _Call(group, ("tensor", input), ("tensor", output))
    packed = arguments(call.send, call.recv, call.dtype, input.numel(), reduce_op=reduce_op)
    return call.make(lib.epd_coll_allreduce, packed, async_op)


@traceable
def all_to_all_single(
    output: torch.Tensor,
    input: torch.Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """As in torch.distributed. Either every rank gives split sizes, or none does."""
    sizes = output_split_sizes, input_split_sizes
    if not is_traced():
        return _all_to_all(group, output, input, *sizes, async_op)
    if async_op:
        return _start(_all_to_all, group, output, input, *sizes)
    _check_pair("output", output, "input", input)
    lists = [[] if each is None else list(each) for each in sizes]
    _trace(_ALL_TO_ALL, group, output, input, output.shape, *lists)
    return None


@traceable
def all_gather_into_tensor(
    output_tensor: torch.Tensor,
    input_tensor: torch.Tensor,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    if not is_traced():
        return _all_gather(group, output_tensor, input_tensor, async_op)
    if async_op:
        return _start(_all_gather, group, output_tensor, input_tensor)
    _check_pair("output_tensor", output_tensor, "input_tensor", input_tensor)
    _trace(_ALL_GATHER, group, output_tensor, input_tensor, output_tensor.shape)
    return None


@traceable
def reduce_scatter_tensor(
    output: torch.Tensor,
    input: torch.Tensor,
    op: ReduceOp = dist.ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    if not is_traced():
        return _reduce_scatter(group, output, input, _name_of(op), async_op)
    if async_op:
        return _start(_reduce_scatter, group, output, input, _name_of(op))
    _check_pair("output", output, "input", input)
    _trace(_REDUCE_SCATTER, group, output, input, output.shape, _name_of(op))
    return None


@traceable
def all_reduce(
    tensor: torch.Tensor,
    op: ReduceOp = dist.ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    if not is_traced():
        return _all_reduce(group, tensor, tensor, _name_of(op), async_op)
    if async_op:
        return _start(_all_reduce, group, tensor, tensor, _name_of(op))
    _check_pair("tensor", tensor, "tensor", tensor)
    _trace(_ALL_REDUCE, group, tensor, tensor, _name_of(op))
    return None


# ---- Operators ----


@opaque
def _start(collective: Callable[..., Work | None], *arguments: object) -> Work | None:
    refuse_tracing("a collective with async_op=True", "leave that argument out")
    return collective(*arguments, async_op=True)


def _check_pair(
    output_name: str, output: torch.Tensor, input_name: str, input: torch.Tensor
) -> None:
    """Checks what the operator cannot, since it never sees `output`."""
    for name, tensor in ((input_name, input), (output_name, output)):
        checks.instance(name, tensor, torch.Tensor)
        checks.is_local(name, tensor)
    checks.dtype_of(output_name, output, [input.dtype])
    checks.device_of(output_name, output, input.device)


def _trace(
    operator: Operator, group: Group, output: torch.Tensor, input: torch.Tensor, *rest: object
) -> None:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, Job):
        checks.instance("in a traced call, group", group, dist.ProcessGroup)
    output.detach().copy_(operator(cast(Any, group), input.detach(), *rest))


def _returning(collective: Callable[..., object]) -> Callable[..., torch.Tensor]:
    """Makes a kernel that allocates the collective's output, of a given shape."""

    def kernel(group: Group, input: torch.Tensor, shape: list[int], *rest: object) -> torch.Tensor:
        output = input.new_empty(shape)
        collective(group, output, input.contiguous(), *rest)
        return output

    return kernel


def _of_shape(input: torch.Tensor, shape: list[int], *_: object) -> torch.Tensor:
    return input.new_empty(shape)


def _save(ctx: Any, inputs: tuple[Any, ...], _: object) -> None:
    ctx.shape, ctx.rest = inputs[0].shape, inputs[1:]


def _all_to_all_backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor]:
    _, output_split_sizes, input_split_sizes = ctx.rest
    return (_ALL_TO_ALL(ctx.owner, grad, ctx.shape, input_split_sizes, output_split_sizes),)


def _all_gather_backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor]:
    return (_REDUCE_SCATTER(ctx.owner, grad, ctx.shape, "sum"),)


def _check_linear(reduce_op: str) -> None:
    if reduce_op not in ("sum", "avg"):
        raise NotImplementedError(
            f"a reduction with {reduce_op!r} has no gradient; detach its input"
        )


def _reduce_scatter_backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor]:
    _check_linear(ctx.rest[1])
    if ctx.rest[1] == "avg":
        grad = grad / (ctx.owner.world if isinstance(ctx.owner, Job) else ctx.owner.size())
    return (_ALL_GATHER(ctx.owner, grad, ctx.shape),)


def _all_reduce_backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor]:
    _check_linear(*ctx.rest)
    return (_ALL_REDUCE(ctx.owner, grad, *ctx.rest),)


_ALL_TO_ALL = Operator(
    "all_to_all(str group, Tensor input, SymInt[] shape, SymInt[] output_split_sizes, "
    "SymInt[] input_split_sizes) -> Tensor",
    _returning(_all_to_all),
    _of_shape,
    Gradient(_save, _all_to_all_backward),
)
_ALL_GATHER = Operator(
    "all_gather(str group, Tensor input, SymInt[] shape) -> Tensor",
    _returning(_all_gather),
    _of_shape,
    Gradient(_save, _all_gather_backward),
)
_REDUCE_SCATTER = Operator(
    "reduce_scatter(str group, Tensor input, SymInt[] shape, str reduce_op) -> Tensor",
    _returning(_reduce_scatter),
    _of_shape,
    Gradient(_save, _reduce_scatter_backward),
)
_ALL_REDUCE = Operator(
    "all_reduce(str group, Tensor input, str reduce_op) -> Tensor",
    lambda group, input, op: _returning(_all_reduce)(group, input, input.shape, op),
    lambda input, _: input.new_empty(input.shape),
    Gradient(_save, _all_reduce_backward),
)
