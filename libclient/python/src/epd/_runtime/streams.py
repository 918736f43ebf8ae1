"""Streams. On the CPU there are none: a call has finished when it returns."""

import collections
import functools
from typing import Any

import torch

from .torch_fast import (
    current_device,
    current_stream_pointer,
    is_current_stream_capturing,
    record_event,
    set_stream,
    wait_event,
)
from .tracing import opaque

Stream = torch.cuda.Stream
Used = tuple[torch.Tensor | None, ...]  # all that a call's kernels read or write

_NO_STREAM = -1  # as a pointer, since 0 is the default stream


class _Streams(dict[int, Stream]):
    """One device's streams by pointer. Only the current one may be looked up."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.spare_events: collections.deque[torch.cuda.Event] = collections.deque(maxlen=64)

    def __missing__(self, pointer: int) -> Stream:
        return self.setdefault(pointer, torch.cuda.current_stream(self.index))


# Making a Stream or an Event takes longer than a launch, so each device caches them.
_streams_of = functools.cache(_Streams)


def current_stream(index: int) -> Stream:
    return _streams_of(index)[current_stream_pointer(index)]


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and _captures(current_stream(device.index))


def _captures(stream: Stream) -> bool:
    """torch answers only for the current stream, so another one is made current meanwhile."""
    if stream.device_index != current_device():
        with torch.cuda.stream(stream):
            return is_current_stream_capturing()
    current = current_stream(stream.device_index)
    if stream is current:
        return is_current_stream_capturing()
    set_stream(stream)
    try:
        return is_current_stream_capturing()
    finally:
        set_stream(current)


class StreamEvent:
    """An event recorded at the present end of a stream. It comes from a pool, and returns there.

    `order` is given if the event follows that object's latest call, on its side stream. The event
    holds that call's `used` tensors until the stream that it was forked from, to which they belong,
    has waited. That takes less time than recording them on the side stream.
    """

    __slots__ = ("_calls", "_home", "_order", "_streams", "_used", "event")

    def __init__(
        self, stream: Stream, streams: _Streams, order: "StreamOrder | None" = None, used: Used = ()
    ) -> None:
        self._streams, self._order, self._used = streams, order, used
        if order is not None:
            self._calls, self._home = order.calls, order.forked_from
        try:
            self.event = event = streams.spare_events.pop()
        except IndexError:
            self.event = event = torch.cuda.Event()
        record_event(event, stream)

    @classmethod
    def on_current_stream(cls, index: int) -> "StreamEvent":
        streams = _streams_of(index)
        return cls(streams[current_stream_pointer(index)], streams)

    def current_stream_wait(self) -> None:
        streams, order = self._streams, self._order
        pointer = current_stream_pointer(streams.index)
        wait_event(self.event, streams[pointer])
        if order is not None:
            if order.calls == self._calls:
                order.follower = pointer
            if pointer == self._home:
                self._used = ()

    @opaque  # since it may run in the midst of a compiled function
    def __del__(self) -> None:
        # Reuse is safe: an enqueued wait refers to the recording that the event had then.
        self._streams.spare_events.append(self.event)
        for tensor in self._used:
            if tensor is not None and self._order and self._order.side is not None:
                tensor.record_stream(self._order.side)


class StreamOrder:
    """Orders one libepd object's calls across streams, as libepd requires.

    When a call comes on another stream than the last, that stream first waits for the last one,
    unless it has done so already. Each object also has a side stream, for asynchronous calls.
    """

    def __init__(self, device: torch.device) -> None:
        self._index = device.index if device.type == "cuda" else None
        self._device = device
        self._streams = _streams_of(device.index)
        self.calls = 0
        self.last: Stream | None = None
        self._pointer = _NO_STREAM  # of `last`
        self.follower = _NO_STREAM  # a stream that has waited for the latest call
        self.forked_from = self._side_pointer = _NO_STREAM
        self._switch_event: Any = None if self._index is None else torch.cuda.Event()
        # The event of `mark`, the number of its call, and whether it was captured.
        self._mark: tuple[StreamEvent, int, bool] | None = None

    @functools.cached_property
    def side(self) -> Stream | None:
        """The stream for calls beside the caller's work. Its blocks are scheduled first."""
        if self._index is None:
            return None
        side = Stream(self._index, priority=-1)
        self._side_pointer = side.cuda_stream
        return side

    def enter(self, stream: Stream | None = None) -> int:
        """Orders `stream`, or else the current one, after the last call. Returns its pointer."""
        if self._index is None:
            return 0
        pointer = current_stream_pointer(self._index) if stream is None else stream.cuda_stream
        if pointer != self._pointer:
            if stream is None:
                stream = self._streams[pointer]
            # A graph can neither wait for work outside it, nor be waited for.
            last = self.last
            if (
                pointer != self.follower
                and last is not None
                and _captures(last) == _captures(stream)
            ):
                record_event(self._switch_event, last)
                wait_event(self._switch_event, stream)
            self.last, self._pointer = stream, pointer
        self.calls += 1
        self.follower = _NO_STREAM
        return pointer

    def enter_side(self) -> int:
        """Is enter(fork()), in one step if the current stream is known to follow the last call."""
        side, index = self.side, self._index
        if side is None or index is None:
            return 0
        pointer = current_stream_pointer(index)
        if pointer != self.follower and pointer != self._pointer:
            return self.enter(self.fork())
        record_event(self._switch_event, self._streams[pointer])
        wait_event(self._switch_event, side)
        self.forked_from, self.follower, self.last = pointer, _NO_STREAM, side
        self.calls += 1
        self._pointer = pointer = self._side_pointer
        return pointer

    def mark(self) -> None:
        """Records an event right behind the call that was just enqueued, for `follow_mark`."""
        if self.last is not None and self._index is not None:
            self._mark = StreamEvent(self.last, self._streams), self.calls, _captures(self.last)

    def follow_mark(self) -> None:
        """Makes the current stream wait for the latest call, if that was marked.

        The next call then waits for nothing that the program has enqueued behind that one.
        """
        if self._mark and self._mark[1:] == (self.calls, is_capturing(self._device)):
            self._mark[0].current_stream_wait()
            self.follower = current_stream_pointer(self._device.index)

    def fork(self, after: StreamEvent | None = None) -> Stream | None:
        """Returns the side stream, which now waits for `after` or else for the current stream."""
        side = self.side
        if side is None or self._index is None:
            return None
        if after is not None:
            wait_event(after.event, side)
            return side
        self.forked_from = pointer = current_stream_pointer(self._index)
        record_event(self._switch_event, self._streams[pointer])
        wait_event(self._switch_event, side)
        if pointer == self.follower or pointer == self._pointer:
            self.follower = self._side_pointer
        return side

    def join(self) -> None:
        """Makes the current stream wait for the side stream."""
        if end := self.record_side():
            end.current_stream_wait()

    def record_side(self, used: Used = ()) -> StreamEvent | None:
        """`used` are the tensors of the latest call, which has followed the current stream."""
        side = self.side
        if side is None:
            return None
        if self._pointer == self._side_pointer:
            return StreamEvent(side, self._streams, self, used)
        self.record_streams(used, used)
        return StreamEvent(side, self._streams)

    def record_streams(self, on_side: Used, on_current: Used) -> None:
        """Keeps the allocator from reusing the tensors until that stream has finished with them.

        A current stream that is about to wait for the side stream stands for both.
        """
        if (side := self.side) is not None and self._index is not None:
            for tensor in on_side:
                if tensor is not None:
                    tensor.record_stream(side)
            current = self._streams[current_stream_pointer(self._index)]
            for tensor in on_current:
                if tensor is not None:
                    tensor.record_stream(current)


class OnSideStream:
    """Forks for a `with` block. With `allocate_there`, new tensors belong to the side stream."""

    __slots__ = ("_device", "_order", "_previous")

    def __init__(self, order: StreamOrder, after: StreamEvent | None, allocate_there: bool) -> None:
        self._order = order
        self._previous: Stream | None = None
        side = order.fork(after)
        # In deterministic mode torch fills new tensors, on the stream that they belong to.
        if side is not None and (allocate_there or torch.are_deterministic_algorithms_enabled()):
            # As torch.cuda.stream does, in a fraction of its time.
            self._previous, self._device = current_stream(side.device_index), current_device()
            set_stream(side)

    def __enter__(self) -> Stream | None:
        return self._order.side

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if (previous := self._previous) is not None:
            set_stream(previous)
            if self._device != previous.device_index:
                torch.cuda.set_device(self._device)
        if isinstance(error, Exception):
            self._order.join()  # a graph's capture must not end with an unjoined stream
