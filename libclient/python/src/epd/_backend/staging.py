"""torch's forms of the four collectives, as calls of epd's, which take two contiguous tensors.

Lists, and tensors that are not contiguous, are copied. Strides may differ between ranks,
so they must not send a call to the fallback. Everything runs on the current stream.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch

from .. import collectives
from .._base import checks
from ..job import Job

Tensors = Sequence[torch.Tensor]


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.data.resolve_conj().resolve_neg().contiguous()


@contextlib.contextmanager
def _writable(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Gives `tensor`, or memory that is then copied to it.

    `data` has a version counter of its own. torch's backends bump none, and FSDP relies on that.
    """
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        yield tensor.data
        return
    staged = tensor.new_empty(tensor.shape)
    yield staged
    _copy([tensor], [staged])


def _copy(targets: Tensors, sources: Tensors) -> None:
    with torch.inference_mode():  # which may write any tensor
        for target, source in zip(targets, sources, strict=True):
            target.data.copy_(source.view(target.shape))


def _sizes(name: str, parts: Tensors, like: torch.Tensor, job: Job) -> list[int]:
    """Checks a list that has a tensor for each rank, and returns their numbers of elements."""
    if len(parts) != job.world:
        raise ValueError(f"{name} has {len(parts)} tensors; it must have {job.world}")
    for part in parts:
        checks.dtype_of(f"a tensor in {name}", part, [like.dtype])
        checks.device_of(f"a tensor in {name}", part, like.device)
    return [part.numel() for part in parts]


def _padded(
    name: str, parts: Tensors, own: torch.Tensor, job: Job
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Returns a new matrix with a row for each part, and the start of each row that it fills."""
    sizes = _sizes(name, parts, own, job)
    if sizes[job.rank] != own.numel():
        raise ValueError(
            f"{name}[{job.rank}] has {sizes[job.rank]} elements; it must have this rank's "
            f"{own.numel()}"
        )
    rows = own.new_empty(job.world, max(sizes))
    return rows, [row[:size] for row, size in zip(rows, sizes, strict=True)]


def _of_tensors(collective: Callable[..., object]) -> Callable[..., None]:
    def staged(job: Job, output: torch.Tensor, input: torch.Tensor, *rest: object) -> None:
        with _writable(output) as written:
            collective(job, written, _readable(input), *rest)

    return staged


all_reduce = _of_tensors(collectives._all_reduce)
all_gather = _of_tensors(collectives._all_gather)
reduce_scatter = _of_tensors(collectives._reduce_scatter)
all_to_all = _of_tensors(collectives._all_to_all)


def all_gather_list(job: Job, outputs: Tensors, input: torch.Tensor) -> None:
    rows, parts = _padded("tensor_list", outputs, input, job)
    parts[job.rank].view(input.shape).copy_(input.data)
    collectives._all_gather(job, rows, rows[job.rank])
    _copy(outputs, parts)


def reduce_scatter_list(job: Job, output: torch.Tensor, inputs: Tensors, reduce_op: str) -> None:
    rows, parts = _padded("input_list", inputs, output, job)
    for part, input in zip(parts, inputs, strict=True):
        part.view(input.shape).copy_(input.data)
    collectives._reduce_scatter(job, rows[job.rank], rows, reduce_op)
    _copy([output], [parts[job.rank]])


def all_to_all_list(job: Job, outputs: Tensors, inputs: Tensors) -> None:
    like = (inputs or outputs)[0]
    sent = _sizes("input_tensor_list", inputs, like, job)
    received = _sizes("output_tensor_list", outputs, like, job)
    packed = torch.cat([_readable(each).view(-1) for each in inputs])
    arrived = like.new_empty(sum(received))
    collectives._all_to_all(job, arrived, packed, received, sent)
    _copy(outputs, arrived.split(received))
