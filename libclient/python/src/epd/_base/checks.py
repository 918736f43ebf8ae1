"""Checks of arguments, made before anything is sent.

Errors name the value given and the one wanted.
"""

import operator
from collections.abc import Collection
from typing import Any

import torch

_Tensor = torch.Tensor
# What unwraps the tensor subclasses that programs are likely to pass, by their names.
_UNWRAPPERS = {"DTensor": "to_local", "AsyncCollectiveTensor": "wait"}


def integer(name: str, value: Any, least: int, most: int) -> int:
    """Returns `value` as an int. Accepts whatever has __index__, except a bool."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is of type {type(value).__name__}; it must be an int")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}; it must be from {least} to {most}")
    return number


def size(name: str, value: Any, least: int, most: int) -> Any:
    """Like `integer`, but a size that is traced as a symbol stays one. dynamo calls that an int."""
    if type(value) in (int, torch.SymInt) and least <= value <= most:
        return value
    return integer(name, value, least, most)


def instance(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} is of type {type(value).__name__}; it must be a {kind.__name__}")


def has_memory(name: str, tensor: torch.Tensor) -> None:
    """Refuses a subclass that stands for other tensors. Its data_ptr() is an offset from NULL."""
    kind = type(tensor)
    if kind.__torch_dispatch__ is not _Tensor.__torch_dispatch__:
        method = _UNWRAPPERS.get(kind.__name__)
        remedy = f"pass its {method}()" if method else "pass a plain tensor"
        raise TypeError(
            f"{name} is of type {kind.__name__}, which has no memory of its own; {remedy}"
        )


def is_local(name: str, value: object) -> None:
    """Refuses a DTensor. Unlike `has_memory`, accepts the subclasses that torch traces with."""
    # By name, since its module is slow to import, and dynamo hides a subclass's attributes.
    if isinstance(value, _Tensor) and type(value).__name__ == "DTensor":
        has_memory(name, value)


def waited(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a functional collective's result once the stream waits for it, and else `tensor`."""
    if type(tensor) is _Tensor or not hasattr(tensor, "trigger_wait"):
        return tensor
    result: torch.Tensor = tensor.trigger_wait()
    return result


def dtype_of(name: str, tensor: torch.Tensor, dtypes: Collection[torch.dtype]) -> torch.dtype:
    instance(name, tensor, torch.Tensor)
    if tensor.dtype not in dtypes:
        wanted = " or ".join(map(str, dtypes))
        raise TypeError(f"{name} has dtype {tensor.dtype}; it must have {wanted}")
    return tensor.dtype


def device_of(name: str, tensor: torch.Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on device {tensor.device}; it must be on {device}")


def has_shape(name: str, tensor: torch.Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {list(tensor.shape)}; it must have {list(shape)}")


def shape_of(name: str, tensor: torch.Tensor, *dimensions: str) -> torch.Size:
    """Returns the shape of a tensor whose sizes the caller chooses, and checks their number."""
    if not isinstance(tensor, torch.Tensor):
        instance(name, tensor, torch.Tensor)
    shape = tensor.shape
    if len(shape) != len(dimensions):
        raise ValueError(f"{name} has shape {list(shape)}; it must have [{', '.join(dimensions)}]")
    return shape


def kind(
    name: str,
    tensor: torch.Tensor,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    device: torch.device,
) -> None:
    """Checks a tensor's dtype, device, layout and shape, but not its strides."""
    dtype_of(name, tensor, [dtype])
    has_memory(name, tensor)
    device_of(name, tensor, device)
    if tensor.layout != torch.strided:
        raise ValueError(f"{name} has layout {tensor.layout}; it must have {torch.strided}")
    has_shape(name, tensor, shape)


def aligned(name: str, tensor: torch.Tensor, alignment: int) -> int:
    """Returns the tensor's address, which must be a multiple of `alignment`."""
    pointer = tensor.data_ptr()
    if pointer % alignment:
        raise ValueError(
            f"{name} starts at {pointer:#x}; it must be aligned to {alignment} bytes, so clone it"
        )
    return pointer


def address(
    name: str,
    tensor: torch.Tensor,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    device: torch.device,
    alignment: int = 1,
) -> int:
    """Returns the address of a contiguous tensor of exactly this dtype, shape and device.

    Every call takes this path, so one expression accepts a good tensor. The slower checks after it
    run only for a subclass, or to word the error.
    """
    try:
        pointer = tensor.data_ptr()
        if (
            type(tensor) is _Tensor
            and tensor.dtype is dtype
            and tensor.shape == shape
            and tensor.device == device
            and tensor.is_contiguous()
            and not pointer % alignment
        ):
            return pointer
    except (AttributeError, RuntimeError):
        pass  # no tensor, or one without memory: the checks below say which
    kind(name, tensor, dtype, shape, device)
    if not tensor.is_contiguous():
        wanted = torch.empty(shape, device="meta").stride()
        raise ValueError(
            f"{name} has strides {list(tensor.stride())}; it must be contiguous, with "
            f"strides {list(wanted)}"
        )
    return aligned(name, tensor, alignment)


def address_if_given(
    name: str,
    tensor: torch.Tensor | None,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    device: torch.device,
    alignment: int = 1,
) -> int:
    return 0 if tensor is None else address(name, tensor, dtype, shape, device, alignment)
