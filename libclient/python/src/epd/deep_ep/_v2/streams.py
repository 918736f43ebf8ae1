"""Which stream a V2 call runs on, and what keeps its tensors from being reused too early.

| The call | Runs on | Allocates on | Its tensors are |
|---|---|---|---|
| Is synchronous | The current stream | The current stream | |
| Is asynchronous | The side stream | The current stream | Held by its event, until the wait |
| Follows an event, or allocates there | The side stream | The side stream | Recorded on both |

The first two switch no stream and record no tensor, which would take more time than the launch.
"""

import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from ..._base import checks
from ..._moe.buffer import MoeBuffer
from ..._runtime.streams import StreamOrder
from ..._runtime.torch_fast import current_stream_pointer
from ..._runtime.tracing import opaque
from ..utils import EventHandle, EventOverlap

Used = tuple[torch.Tensor | None, ...]  # all that a call's kernels read or write
_Result = TypeVar("_Result")

# As in DeepEP, the calls of all buffers on a device run one after another. Two spinning kernels
# could otherwise start in one order here and in the other on a peer, with no room for the second.
shared_order = functools.cache(StreamOrder)


def _tensors_in(used: Used) -> Iterator[torch.Tensor]:
    return (each for each in used if each is not None)


@opaque
class CallEnd(EventHandle):
    """The end of a call on the side stream. It holds the tensors until their stream has waited."""

    _used: Used = ()

    def __init__(self, buffer: MoeBuffer, used: Used) -> None:
        self._job_handle = buffer.job_handle
        try:
            self._stream_event = buffer.order.record_side()
        except RuntimeError:
            buffer.job_handle.raise_stop()
            raise
        if self._stream_event is not None:
            self._index = index = buffer.device.index
            self._home, self._side = current_stream_pointer(index), buffer.order.side
            self._used = used

    def current_stream_wait(self) -> None:
        EventHandle.current_stream_wait(self)
        if self._used and current_stream_pointer(self._index) == self._home:
            self._used = ()

    def __del__(self) -> None:
        for tensor in self._used:
            if tensor is not None and self._side is not None:
                tensor.record_stream(self._side)


def run(
    buffer: MoeBuffer,
    call: Callable[[bool], tuple[_Result, Used]],
    previous: EventHandle | None,
    before_epilogue: EventHandle | None,
    is_async: bool,
    allocates_there: bool,
) -> tuple[_Result, EventOverlap]:
    """Makes a call, which is told whether it must itself go to the side stream."""
    if previous is not None:
        checks.instance("previous_event", previous, EventHandle)
    if before_epilogue is not None:
        checks.instance("previous_event_before_epilogue", before_epilogue, EventHandle)
    order = buffer.order
    try:
        if previous is None and before_epilogue is None and not allocates_there:
            result, used = call(is_async)
            return result, EventOverlap(CallEnd(buffer, used) if is_async else None)
        # Memory of the current stream may have been freed after `previous`, and still be in use.
        with order.on_side_stream(previous._stream_event if previous else None, True):
            if before_epilogue is not None:
                before_epilogue.current_stream_wait()
            result, used = call(False)
        order.record_streams(_tensors_in(used), is_joined=not is_async)
        if not is_async:
            order.join()
    except RuntimeError:
        buffer.job_handle.raise_stop()
        raise
    return result, EventOverlap(CallEnd(buffer, ()) if is_async else None)
