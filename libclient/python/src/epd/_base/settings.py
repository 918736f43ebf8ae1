"""Checks and encodes a job's settings: its device, name, timeout and fault policy."""

import os
from ctypes import c_uint64

import torch

from . import checks, structs
from .library import lib

MAX_BYTES = 1 << 60
MAX_NAME_BYTES = 128
MAX_TIMEOUT = 1e6
_ON_FAULT = {None: structs.ON_FAULT_DEFAULT, "stop": structs.STOP, "continue": structs.CONTINUE}


def variable(name: str) -> str | None:
    """Returns an environment variable as libepd reads it, or None if it is unset or blank."""
    text: bytes | None = lib.epd_variable(name.encode())
    return None if text is None else os.fsdecode(text)


def timeout_of_environment() -> float | None:
    """Returns EPD_TIMEOUT in seconds. None if it is unset, or invalid, which the join reports."""
    nanoseconds = c_uint64()
    return (
        None if lib.epd_timeout_from_environment(nanoseconds) else nanoseconds.value / 1e9 or None
    )


def choose_device(device: torch.device | str | int | None) -> torch.device:
    """Returns the CPU, or a GPU with an explicit index. None means the current GPU, if any."""
    if device is None:
        on_gpu = variable("EPD_PLATFORM") != "cpu" and torch.cuda.is_available()
        device = "cuda" if on_gpu else "cpu"
    chosen = torch.device(device)
    if chosen.type == "cpu":
        return torch.device("cpu")
    if chosen.type != "cuda" or not torch.cuda.is_available():
        raise ValueError(f"device is {chosen}; it must be the CPU, or a GPU that torch has")
    torch.cuda.init()
    index: int | None = chosen.index
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def encode(name: str, text: str | None) -> bytes | None:
    if text is None:
        return None
    checks.instance(name, text, str)
    encoded = os.fsencode(text)
    if len(encoded) > MAX_NAME_BYTES or b"\0" in encoded:
        raise ValueError(
            f"{name} has {len(encoded)} bytes; it must have no NUL, and {MAX_NAME_BYTES} at most"
        )
    return encoded


def check_timeout(timeout: float | None, name: str = "timeout") -> None:
    if timeout is None:
        return
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise TypeError(f"{name} is of type {type(timeout).__name__}; it must be seconds")
    if not 0 < timeout <= MAX_TIMEOUT:
        raise ValueError(f"{name} is {timeout}; it must be over 0, and {MAX_TIMEOUT:.0f} at most")


def encode_on_fault(on_fault: str | None) -> int:
    if on_fault is not None:
        checks.instance("on_fault", on_fault, str)
    if on_fault not in _ON_FAULT:
        raise ValueError(f"on_fault is {on_fault!r}; it must be 'stop' or 'continue'")
    return _ON_FAULT[on_fault]
