"""Calls that torch's tracers cannot record, since they reach libepd through no torch operator.

torch.compile runs such a call between two graphs. The other tracers have no way to, and would leave
it out of their graph, so they are refused.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch._ops import _get_dispatch_mode_pre_dispatch

_Code = TypeVar("_Code", bound=Callable[..., Any])

_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack
_is_jit_tracing = torch._C._is_tracing
_active_mode = torch._C._get_dispatch_mode
_MODE = torch._C._TorchDispatchModeKey
_REMEDY = "call it eagerly or under torch.compile, or use epd.MoE, whose calls are torch operators"


def _mark(function: Any) -> Any:
    """Does what torch.compiler.disable does, without its wrapper, which costs each eager call.

    The attribute keeps a compiled caller from inlining the function. The strategy keeps its frame,
    and all frames below that, from being compiled when the caller then runs it.
    """
    frames: Any = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):  # before torch 2.7
        return torch.compiler.disable(function)
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    function._torchdynamo_disable = True
    return function


def opaque(code: _Code) -> _Code:
    """Makes a function, or each method that a class defines, one graph break to torch.compile."""
    if not inspect.isclass(code):
        return cast(_Code, _mark(code))
    for name, member in list(vars(code).items()):
        if inspect.isfunction(member):
            setattr(code, name, _mark(member))
        elif isinstance(member, staticmethod | classmethod):
            setattr(code, name, type(member)(_mark(member.__func__)))
    return code


def active_tracer() -> str | None:
    """Modes that run each operator, such as those of activation checkpointing, are no tracers."""
    if _is_jit_tracing():
        return "torch.jit.trace"
    if not (_dispatch_modes() or _function_modes()):
        return None
    if _active_mode(_MODE.PROXY) or _get_dispatch_mode_pre_dispatch(_MODE.PROXY):
        return "make_fx or torch.export"
    return "fake tensors" if _active_mode(_MODE.FAKE) else None


def refuse_tracing(call: str, remedy: str = _REMEDY) -> None:
    if tracer := active_tracer():
        raise NotImplementedError(
            f"{call} is called under {tracer}, which would leave out its exchange; {remedy}"
        )
