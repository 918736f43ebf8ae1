"""Private torch functions, which its generated code also calls, that are several times faster.

Each falls back to the public function on a torch that lacks it.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

# Shape, strides and type
Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]
Allocate = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]
Matcher = Callable[..., bool]

_guards: Any = getattr(getattr(torch._C, "_dynamo", None), "guards", None)

current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream_pointer: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)
is_current_stream_capturing: Callable[[], bool] = getattr(
    torch._C, "_cuda_isCurrentStreamCapturing", torch.cuda.is_current_stream_capturing
)
# An Event's methods without their Python wrappers, which only supply a default stream.
_OnStream = Callable[[torch.cuda.Event, torch.cuda.Stream], None]
record_event: _OnStream = getattr(torch._C._CudaEventBase, "record", torch.cuda.Event.record)
wait_event: _OnStream = getattr(torch._C._CudaEventBase, "wait", torch.cuda.Event.wait)


def _set_stream(stream: torch.cuda.Stream) -> None:
    torch._C._cuda_setStream(stream.stream_id, stream.device_index, stream.device_type)


# Makes the stream's device the current one too.
set_stream = _set_stream if hasattr(torch._C, "_cuda_setStream") else torch.cuda.set_stream


def _allocate_on(
    device: torch.device, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def allocators(device: torch.device) -> tuple[Allocate, Allocate]:
    """Returns a fast allocator for while `device` is the current one, and one for any time."""
    anywhere = functools.partial(_allocate_on, device)
    return getattr(_guards, f"_empty_strided_{device.type}", anywhere), anywhere


def _offset_view(
    tensor: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> torch.Tensor:
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


# Part of a tensor's memory, in half the time of a slice. Autograd may not know the two as related.
part_of: Callable[..., torch.Tensor] = getattr(_guards, "_reinterpret_tensor", _offset_view)


def _never(*_: object) -> bool:
    return False


def matcher_of(*tensors: torch.Tensor) -> Matcher:
    """Returns a test of whether as many other tensors are like these, which it does not keep.

    Like means the same class, dtype, device, layout, shape and strides. The test takes less time
    than reading those of one tensor in Python. It may also fail for tensors that are alike.
    """
    try:
        guard = _guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    except (AttributeError, TypeError):
        return _never
    matches: Matcher = guard.check
    return matches


def _increment_each(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        if not tensor.is_inference():  # which has no version
            torch.autograd.graph.increment_version(tensor)


def _choose_increment() -> Callable[[Iterable[torch.Tensor]], None]:
    """Prefers torch's function for many tensors, which also skips inference tensors."""
    try:
        torch._C._increment_version(())
    except (AttributeError, RuntimeError, TypeError):
        return _increment_each
    return torch._C._increment_version


# For tensors that a kernel writes. Autograd then refuses one that it has saved before.
increment_versions = _choose_increment()
