"""The handle that a group's call returns, to Python and to C++ callers such as DDP's reducer."""

import datetime
from collections.abc import Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist

from .._runtime.streams import Stream, StreamEvent
from .._runtime.tracing import opaque

_NO_TIMEOUT = datetime.timedelta(0)


class Part(Protocol):
    """epd's own Work, gloo's, NCCL's or one of the classes here."""

    def wait(self, timeout: datetime.timedelta, /) -> bool: ...
    def is_completed(self) -> bool: ...


@opaque
class NcclPart:
    """A call of NCCL's, which the group's side stream has waited for before `done`."""

    def __init__(self, work: Part, done: StreamEvent) -> None:
        self._work, self._done = work, done

    def wait(self, timeout: datetime.timedelta) -> bool:
        if timeout:
            self._work.wait(timeout)
        self._done.current_stream_wait()
        return True

    def is_completed(self) -> bool:
        return bool(self._done.event.query())


@opaque
class GlooTransferPart:
    """A send or receive of gloo's, whose second `wait` would wait for a second message."""

    def __init__(self, work: Part) -> None:
        self._work: Part | None = work

    def wait(self, timeout: datetime.timedelta) -> bool:
        if self._work is not None:
            self._work.wait(timeout)
            self._work = None
        return True

    def is_completed(self) -> bool:
        return self._work is None or self._work.is_completed()


@opaque
class GroupWork(dist.Work):
    """`side` is the stream on which `parts` end, if they all end on one.

    A call with no parts has ended, or is on the current stream.
    """

    def __init__(
        self,
        outputs: Sequence[torch.Tensor],
        parts: Sequence[Part] = (),
        side: Stream | None = None,
    ) -> None:
        super().__init__()
        self._outputs, self._parts, self._side = list(outputs), parts, side
        self._error: RuntimeError | None = None

    def wait(self, timeout: datetime.timedelta = _NO_TIMEOUT) -> bool:
        """The current stream waits for the call. With a `timeout` the host does too."""
        self._error = None
        try:
            for part in self._parts:
                part.wait(timeout)
        except RuntimeError as error:
            self._error = error
            raise
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> RuntimeError | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        return self._outputs

    def get_future(self) -> "torch.futures.Future[Any]":
        """As with NCCL it is complete at once, and holds an event that its users wait for."""
        gpus: list[Any] = list({each.device for each in self._outputs if each.is_cuda})
        future: torch.futures.Future[Any] = torch.futures.Future(devices=gpus)
        if self._side is None:
            self.wait()
            future.set_result(self._outputs)
        else:
            with torch.cuda.stream(self._side):
                future.set_result(self._outputs)
        return future
