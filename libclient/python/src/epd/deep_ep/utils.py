"""Events. On the CPU a call has finished when it returns, so there they do nothing."""

from collections.abc import Callable
from typing import Any

import torch

from .._moe.buffer import MoeBuffer
from .._runtime.job_handle import JobHandle
from .._runtime.streams import StreamEvent, Used
from .._runtime.torch_fast import current_device
from .._runtime.tracing import opaque

__all__ = ["EventHandle", "EventOverlap"]


@opaque
class EventHandle:
    """An event recorded at the present end of the current stream."""

    _job_handle: JobHandle | None = None  # set if the event ends a call of that job

    def __init__(self) -> None:
        self.record_current_stream()

    def record_current_stream(self) -> None:
        index = current_device() if torch.cuda.is_initialized() else None
        self._stream_event = None if index is None else StreamEvent.on_current_stream(index)

    def current_stream_wait(self) -> None:
        try:
            if self._stream_event is not None:
                self._stream_event.current_stream_wait()
        except RuntimeError:
            if self._job_handle:
                self._job_handle.raise_stop()
            raise


@opaque
class CallEnd(EventHandle):
    """The end of a buffer's latest call, on the side stream. See StreamEvent for `used`."""

    def __init__(self, buffer: MoeBuffer, used: Used = ()) -> None:
        self._job_handle = buffer.job_handle
        try:
            self._stream_event = buffer.order.record_side(used)
        except RuntimeError:
            buffer.job_handle.raise_stop()
            raise


@opaque
class EventOverlap:
    """The end of a call, or None for one that has been waited for. `with` waits on leaving."""

    hook_after_wait: Callable[[], Any] | None = None
    _releases = False  # at the end of the next `with`

    def __init__(
        self, event: EventHandle | None = None, extra_tensors: tuple[object, ...] | None = None
    ) -> None:
        self.event = event
        self.extra_tensors = extra_tensors  # only kept alive

    def current_stream_wait(self, release_handle: bool = False) -> Any:
        """Returns what the hook returns, if this wait is the first since it was registered."""
        if self.event is None:
            raise ValueError(
                "there is no event to wait for; the call must have async_finish or "
                "async_with_compute_stream set, and its event must not have been released"
            )
        self.event.current_stream_wait()
        if release_handle:
            self.event = None
        hook = self.hook_after_wait
        if hook is None:
            return None
        self.hook_after_wait = None
        result = hook()
        if self.event is not None:
            self.event.record_current_stream()  # so that later waits cover the hook's work
        return result

    def wait(self) -> Any:
        return self.current_stream_wait()

    def register_hook_after_wait(self, hook_after_wait: Callable[[], Any]) -> None:
        if self.hook_after_wait is not None:
            raise ValueError("this event has a hook already; it must be waited for first")
        self.hook_after_wait = hook_after_wait

    def __call__(self, release_handle: bool = False) -> "EventOverlap":
        self._releases = release_handle
        return self

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *_: object) -> None:
        releases, self._releases = self._releases, False
        if self.event is not None:
            self.current_stream_wait(releases)
