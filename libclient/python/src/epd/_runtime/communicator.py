"""libepd's communicator, and the packing of epd_coll_args, which overlaps use too."""

import torch

from .._base import structs
from .._base.library import lib
from .faults import Faults, raises_stop
from .job_handle import Function, JobHandle
from .streams import StreamEvent, StreamOrder

# Room for a communicator's default size.
_HEAP_BYTES, _HEAP_BYTES_PER_RANK = 17 << 20, 160 << 10


def heap_bytes(world: int) -> int:
    """Returns the most that a communicator takes from the heap."""
    return max(_HEAP_BYTES, _HEAP_BYTES_PER_RANK * world)


def elements(dtype: torch.dtype, count: int) -> tuple[int, int]:
    """Returns libepd's count and epd_type. A type that it cannot sum travels as bytes."""
    if dtype in structs.SUMMED_TYPES:
        return count, structs.SUMMED_TYPES[dtype]
    return count * dtype.itemsize, structs.BYTE


def arguments(
    send: int,
    recv: int,
    dtype: torch.dtype,
    count: int,
    *,
    average: bool = False,
    row_count: int = 0,
    row_stride: int = 0,
) -> bytes:
    """Packs a struct epd_coll_args. `send` and `recv` are addresses."""
    return structs.coll_args(
        send, recv, *elements(dtype, count), 0, 0, 0, 0, row_count, row_stride, average, 0
    )


class Communicator:
    def __init__(self, job_handle: JobHandle) -> None:
        self._job_handle = job_handle
        self._order = StreamOrder(job_handle.device)
        self.faults = Faults(
            job_handle.faults, "coll", job_handle.create(lib.epd_coll_create, None)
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
        with self._order.on_side_stream(None, allocate_there=False) as side:
            self._order.record_streams(tensors)
            self._job_handle.launch(
                function, self.faults.c_pointer, packed, self._order.enter(side)
            )
            self.faults.check()
        return self._order.record_side()
