"""Puts a group's collectives on one device in one order, whichever library runs each.

    synchronous    current stream:  --- epd --- NCCL ---
    asynchronous   current stream:  -+------------------------+- wait()
                   side stream:      +--- epd --- NCCL -------+

A stream waits for the group's last call before it gets the next. So each call sees the results of
those before it, as on NCCL's own stream, and the group's kernels never spin beside each other.

gloo ends its calls on threads, where no stream can wait for them. So the host waits for those
that are under way before epd's next call. gloo runs two calls at once, so the host also waits
before a call of gloo's that shares memory with an earlier one.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._runtime.streams import OnSideStream, StreamEvent, StreamOrder
from .staging import is_plain
from .work import GroupWork, NcclPart, Part


class CallSequence:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.order = StreamOrder(device)
        self._in_gloo: dict[Any, set[int]] = {}  # each call's future, and its storages' addresses

    def run(
        self,
        call: Callable[[], object],
        outputs: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        part_of: Callable[[StreamEvent], Part] | None,
    ) -> GroupWork:
        """`call` enqueues on the current stream. `part_of` is given if it is asynchronous."""
        order = self.order
        self._retire_gloo_calls(None)
        if part_of is None or order.side is None:
            order.enter()
            call()
            return GroupWork(outputs)
        with OnSideStream(order, None, allocate_there=True) as side:
            order.enter(side)
            call()
        done = order.record_side((*outputs, *inputs))
        assert done
        return GroupWork(outputs, [part_of(done)], side)

    def run_on_nccl(
        self,
        call: Callable[[], Any],
        outputs: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        is_async: bool,
    ) -> GroupWork:
        """NCCL returns no work for a call that it has put on the current stream."""
        work: Any = None

        def call_and_join() -> None:
            nonlocal work
            if (work := call()) is not None:
                work.wait()

        def part_of(done: StreamEvent) -> Part:
            return NcclPart(GroupWork(()) if work is None else work, done)

        return self.run(call_and_join, outputs, inputs, part_of if is_async else None)

    def run_on_gloo(
        self,
        call: Callable[[], Any],
        outputs: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        is_async: bool,
    ) -> Any:
        """`call` returns no work if it has waited itself."""
        storages = {each.untyped_storage().data_ptr() for each in inputs if is_plain(each)}
        self._retire_gloo_calls(storages)
        self.order.enter()
        if (work := call()) is None:
            return GroupWork(outputs)
        if is_async:
            # A reduce-scatter has no future, and writes its output in each `wait`.
            with contextlib.suppress(RuntimeError):
                self._in_gloo[work.get_future()] = storages
                return work
        work.wait()
        return GroupWork(outputs)

    def _retire_gloo_calls(self, storages: set[int] | None) -> None:
        """Waits for the calls that use any of `storages`, or with None for all.

        A call that has completed may still be copying to the GPU, which `wait` orders.
        """
        for future, used in list(self._in_gloo.items()):
            if storages is None or used & storages or future.done():
                with contextlib.suppress(RuntimeError):  # which the caller's own wait raises
                    future.wait()
                self._in_gloo.pop(future, None)

    def drain(self) -> None:
        """Blocks until the group's calls, and all else on the current stream, have ended."""
        if self.device.type == "cuda":
            self.order.enter()
            torch.cuda.current_stream(self.device).synchronize()
