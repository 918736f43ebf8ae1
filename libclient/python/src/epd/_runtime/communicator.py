"""libepd's communicators, and the packing of epd_coll_args, which overlaps use too."""

import errno

import torch

from .._base import structs
from .._base.library import lib
from ..errors import Error
from .faults import Faults, raises_stop
from .job_handle import Function, JobHandle
from .memory import Heap
from .streams import OnSideStream, StreamEvent, StreamOrder

# Room for a communicator's default size.
_HEAP_BYTES, _HEAP_BYTES_PER_RANK = 17 << 20, 160 << 10


def heap_bytes(world: int) -> int:
    """Returns the most that a communicator takes from the heap."""
    return max(_HEAP_BYTES, _HEAP_BYTES_PER_RANK * world)


def elements(dtype: torch.dtype, count: int) -> tuple[int, int]:
    """Returns libepd's count and epd_type. A type that it cannot reduce travels as bytes."""
    if dtype in structs.REDUCED_TYPES:
        return count, structs.REDUCED_TYPES[dtype]
    return count * dtype.itemsize, structs.BYTE


def arguments(
    send: int,
    recv: int,
    dtype: torch.dtype,
    count: int,
    *,
    reduce_op: str = "sum",
    row_count: int = 0,
    row_stride: int = 0,
) -> bytes:
    """Packs a struct epd_coll_args. `send` and `recv` are addresses."""
    reduction = reduce_op == "avg", structs.REDUCTIONS[reduce_op]
    return structs.coll_args(
        send, recv, *elements(dtype, count), 0, 0, 0, 0, row_count, row_stride, *reduction
    )


class Communicator:
    def __init__(self, job_handle: JobHandle, order: StreamOrder, rails_only: bool) -> None:
        self._job_handle = job_handle
        self._order = order
        options = structs.coll_options(0, 0, 0, 0, 0, rails_only)
        self.faults = Faults(
            job_handle.faults, "coll", job_handle.create(lib.epd_coll_create, options)
        )

    def run(self, function: Function, packed: bytes) -> None:
        """Enqueues a collective on the current stream."""
        try:
            self._job_handle.launch(function, self.faults.c_pointer, packed, self._order.enter())
        except RuntimeError:
            self._job_handle.raise_stop()
            raise
        self.faults.check()

    @raises_stop
    def start(
        self, function: Function, packed: bytes, *tensors: torch.Tensor
    ) -> StreamEvent | None:
        """Enqueues a collective on the side stream, and returns an event at its end."""
        with OnSideStream(self._order, None, allocate_there=False) as side:
            self._order.record_streams(tensors, tensors)
            self._job_handle.launch(
                function, self.faults.c_pointer, packed, self._order.enter(side)
            )
            self.faults.check()
        return self._order.record_side()


class Communicators:
    """Makes a job's communicators as calls need them, which is collective.

    Across nodes only an all-to-all needs a QP to every peer. With `starts_on_rails`, the calls
    before the first one use a communicator that is connected only along rails. On the CPU that is
    then replaced. On a GPU it stays, and serves the same calls as before: a graph may hold it, and
    one rank may replay that graph where another calls eagerly.

    A GPU job does not start on rails unless its owner asks, since the second communicator takes
    more of the heap, and cannot be made while a graph is captured.
    """

    def __init__(self, job_handle: JobHandle, heap: Heap) -> None:
        self.starts_on_rails = job_handle.is_on_cpu
        self._job_handle, self._heap = job_handle, heap
        self._order = StreamOrder(job_handle.device)
        self._on_rails: Communicator | None = None
        self._to_all: Communicator | None = None

    def for_all_to_all(self) -> Communicator:
        if self._to_all is None:
            if self._on_rails and self._job_handle.is_on_cpu:
                replaced, self._on_rails = self._on_rails, None
                replaced.faults.close(lib.epd_coll_destroy)
            self._to_all = self._make(rails_only=False)
        return self._to_all

    def for_other_calls(self) -> Communicator:
        if made := self._on_rails or self._to_all:
            return made
        if not self.starts_on_rails or self._job_handle.is_on_one_node:
            return self.for_all_to_all()
        self._on_rails = self._make(rails_only=True)
        return self._on_rails

    def _make(self, rails_only: bool) -> Communicator:
        if self._job_handle.is_capturing():
            raise Error(
                "this collective needs a new communicator, which cannot be made while a graph is "
                "captured; make the same call once before the capture",
                -errno.EINVAL,
            )
        return self._heap.with_room(lambda: Communicator(self._job_handle, self._order, rails_only))
