"""torch's forms of the four collectives, as calls of epd's, which take two contiguous tensors.

Lists are copied, and so are tensors that are strided, unaligned or overlapping. Those properties
may differ between ranks, so they must neither fail a call nor send it to the fallback. Everything
runs on the current stream.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import collectives
from .._base import checks
from ..job import Job

Tensors = Sequence[torch.Tensor]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is dense and has memory, unlike a fake tensor, a DTensor or torch.func's."""
    return (
        tensor.layout is torch.strided
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not tensor.is_quantized
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _is_array(tensor: torch.Tensor) -> bool:
    """Whether the memory at its address is an aligned array of its values."""
    return (
        tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
        and not tensor.data_ptr() % tensor.itemsize
    )


def _blank_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.data if _is_array(tensor) else _blank_like(tensor).copy_(tensor.data)


@contextlib.contextmanager
def _writable(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Gives `tensor`, or memory that is then copied to it.

    `data` has a version counter of its own. torch's backends bump none, and FSDP relies on that.
    """
    if _is_array(tensor):
        yield tensor.data
        return
    staged = _blank_like(tensor)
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


def _real(tensor: torch.Tensor) -> torch.Tensor:
    """Only some of torch's entry points convert complex tensors, and ranks may mix them."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _apart(
    input: torch.Tensor, output: torch.Tensor, in_place_at: int | None = None
) -> torch.Tensor:
    """Clones an input that overlaps the output, unless it starts `in_place_at` bytes into that."""
    offset = input.data_ptr() - output.data_ptr()
    overlaps = -input.nbytes < offset < output.nbytes
    return input.clone() if overlaps and offset != in_place_at else input


def all_reduce(job: Job, output: torch.Tensor, input: torch.Tensor, reduce_op: str) -> None:
    with _writable(output) as written:
        collectives._all_reduce(job, _real(written), _real(_readable(input)), reduce_op)


def all_gather(job: Job, output: torch.Tensor, input: torch.Tensor) -> None:
    with _writable(output) as written:
        read = _apart(_readable(input), written, job.rank * input.nbytes)
        collectives._all_gather(job, _real(written), _real(read))


def reduce_scatter(job: Job, output: torch.Tensor, input: torch.Tensor, reduce_op: str) -> None:
    with _writable(output) as written:
        read = _apart(_readable(input), written, -job.rank * output.nbytes)
        collectives._reduce_scatter(job, _real(written), _real(read), reduce_op)


def all_to_all(
    job: Job,
    output: torch.Tensor,
    input: torch.Tensor,
    received: Sequence[int],
    sent: Sequence[int],
) -> None:
    with _writable(output) as written:
        read = _apart(_readable(input), written)
        collectives._all_to_all(job, _real(written), _real(read), received, sent)


def all_gather_list(job: Job, outputs: Tensors, input: torch.Tensor) -> None:
    rows, parts = _padded("tensor_list", outputs, input, job)
    parts[job.rank].view(input.shape).copy_(input.data)
    all_gather(job, rows, rows[job.rank])
    _copy(outputs, parts)


def reduce_scatter_list(job: Job, output: torch.Tensor, inputs: Tensors, reduce_op: str) -> None:
    rows, parts = _padded("input_list", inputs, output, job)
    for part, input in zip(parts, inputs, strict=True):
        part.view(input.shape).copy_(input.data)
    reduce_scatter(job, rows[job.rank], rows, reduce_op)
    _copy([output], [parts[job.rank]])


def all_to_all_list(job: Job, outputs: Tensors, inputs: Tensors) -> None:
    like = (inputs or outputs)[0]
    sent = _sizes("input_tensor_list", inputs, like, job)
    received = _sizes("output_tensor_list", outputs, like, job)
    packed = torch.cat([_readable(each).view(-1) for each in inputs])
    arrived = like.new_empty(sum(received))
    all_to_all(job, arrived, packed, received, sent)
    _copy(outputs, arrived.split(received))


def call_gloo(method: Callable[..., Any], outputs: Any, *rest: Any) -> Any:
    """gloo takes any tensor's memory for an array, and would read and write the wrong elements.

    So it gets copies of tensors that are none. Such a call has ended on return, and has no work.
    """
    originals: list[torch.Tensor] = []
    copies: list[torch.Tensor] = []

    def staged(argument: Any) -> Any:
        if isinstance(argument, list):
            return [staged(each) for each in argument]
        if not isinstance(argument, torch.Tensor) or not is_plain(argument) or _is_array(argument):
            return argument
        originals.append(argument)
        copies.append(_readable(argument))
        return copies[-1]

    outputs = staged(outputs)
    written = len(copies)
    work = method(outputs, *map(staged, rest))
    if not copies:
        return work
    work.wait()
    _copy(originals[:written], copies[:written])
    return None
