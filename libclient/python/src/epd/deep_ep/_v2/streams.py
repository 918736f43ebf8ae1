"""Which stream a V2 call runs on, and what keeps its tensors from being reused too early.

| The call | Runs on | Allocates on | Its tensors are |
|---|---|---|---|
| Is synchronous | The current stream | The current stream | |
| Is asynchronous | The side stream | The current stream | Recorded, or its outputs held |
| Follows an event, or allocates there | The side stream | The side stream | Recorded with torch |

The first two switch no stream. An event holds outputs until its wait, which is faster than
recording them.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

from ..._base import checks
from ..._moe.buffer import MoeBuffer
from ..._runtime.streams import OnSideStream, StreamOrder, Used
from ..utils import CallEnd, EventHandle, EventOverlap

_Result = TypeVar("_Result")

# As in DeepEP, the calls of all buffers on a device run one after another. Two spinning kernels
# could otherwise start in one order here and in the other on a peer, with no room for the second.
shared_order = functools.cache(StreamOrder)


def call_on_side(
    buffer: MoeBuffer,
    previous: EventHandle | None,
    before_epilogue: EventHandle | None,
    call: Callable[..., _Result],
    *arguments: object,
) -> _Result:
    """Makes a call while the side stream is the current one. `end_on_side` must follow.

    It allocates there, since the caller's memory may have been freed after `previous`, and still
    be in use.
    """
    if previous is not None:
        checks.instance("previous_event", previous, EventHandle)
    if before_epilogue is not None:
        checks.instance("previous_event_before_epilogue", before_epilogue, EventHandle)
    try:
        with OnSideStream(buffer.order, previous._stream_event if previous else None, True):
            if before_epilogue is not None:
                before_epilogue.current_stream_wait()
            return call(*arguments)
    except RuntimeError:
        buffer.job_handle.raise_stop()
        raise


def end_on_side(
    buffer: MoeBuffer, made: Used, others: Used, is_async: bool, uses_others_later: bool
) -> EventOverlap:
    """`made` belong to the side stream and go to the current one. `others` may belong to any."""
    order = buffer.order
    try:
        if is_async:
            order.record_streams(others, made + others if uses_others_later else made)
            return EventOverlap(CallEnd(buffer))
        order.record_streams((), made + others)
        order.join()
    except RuntimeError:
        buffer.job_handle.raise_stop()
        raise
    return EventOverlap()


def end_forked(buffer: MoeBuffer, made: Used, others: Used) -> EventOverlap:
    """`made` belong to the current stream. `others` may belong to one that waits for nothing."""
    buffer.order.record_streams(others, ())
    return EventOverlap(CallEnd(buffer, made))


def run(
    buffer: MoeBuffer,
    call: Callable[[bool], tuple[_Result, Used]],
    previous: EventHandle | None,
    before_epilogue: EventHandle | None,
    is_async: bool,
    allocates_there: bool,
) -> tuple[_Result, EventOverlap]:
    """Makes a call, which is told whether it must itself go to the side stream."""
    if previous is not None or before_epilogue is not None or allocates_there:
        result, used = call_on_side(buffer, previous, before_epilogue, call, False)
        return result, end_on_side(buffer, (), used, is_async, uses_others_later=True)
    try:
        result, used = call(is_async)
    except RuntimeError:
        buffer.job_handle.raise_stop()
        raise
    return result, end_forked(buffer, (), used) if is_async else EventOverlap()
