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
from ..._runtime.streams import OnSideStream, StreamOrder, Used
from ..utils import CallEnd, EventHandle, EventOverlap

_Result = TypeVar("_Result")

# As in DeepEP, the calls of all buffers on a device run one after another. Two spinning kernels
# could otherwise start in one order here and in the other on a peer, with no room for the second.
shared_order = functools.cache(StreamOrder)


def _tensors_in(used: Used) -> Iterator[torch.Tensor]:
    return (each for each in used if each is not None)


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
        with OnSideStream(order, previous._stream_event if previous else None, True):
            if before_epilogue is not None:
                before_epilogue.current_stream_wait()
            result, used = call(False)
        order.record_streams(_tensors_in(used), is_joined=not is_async)
        if not is_async:
            order.join()
    except RuntimeError:
        buffer.job_handle.raise_stop()
        raise
    return result, EventOverlap(CallEnd(buffer) if is_async else None)
