"""Tensors in a job's own memory: the symmetric heap, and registered regions."""

import ctypes
import errno
import gc
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from .._base.library import check, lib
from ..errors import Error
from .faults import Faults
from .job_handle import JobHandle

_MEMORY_OF_THE_HEAP = 0

_Made = TypeVar("_Made")


class _DeviceBytes:
    """Shows device memory to torch by the CUDA array interface, which ROCm's torch reads too."""

    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def _wrap(job_handle: JobHandle, address: int, size: int) -> tuple[torch.Tensor, object]:
    """Returns a byte tensor at `address`, and an object that lives as long as any view of it."""
    owner: object
    if job_handle.device.type == "cpu":
        owner = (ctypes.c_uint8 * size).from_address(address)
        tensor = torch.frombuffer(owner, dtype=torch.uint8)
    else:
        owner = _DeviceBytes(address, size)
        tensor = torch.as_tensor(owner, device=job_handle.device)
    job_handle.add_ref(owner)
    return tensor, owner


def view(job_handle: JobHandle, address: int, size: int) -> torch.Tensor:
    """Returns bytes of the job's memory. The job does not leave while they are in use."""
    return _wrap(job_handle, address, size)[0]


def region(job_handle: JobHandle, size: int) -> torch.Tensor:
    """Returns registered bytes that queues can send from. Not collective; freed with the job."""
    made = job_handle.create(lib.epd_region_alloc, size, _MEMORY_OF_THE_HEAP)
    return view(job_handle, lib.epd_region_pointer(made), size)


class _Allocation(NamedTuple):
    owner: weakref.ref[object]
    free: Callable[[], object]
    faults: Faults | None  # of a libepd object that lies in the heap

    def is_used(self, is_dropped: bool) -> bool:
        """An object that was dropped stays until its fault is raised, as `synchronize` does."""
        if self.faults is None:
            return not is_dropped
        if not self.faults.c_pointer:  # closed
            return False
        if not is_dropped:
            return True
        self.faults.take()
        return any(fault.is_new_here() for fault in self.faults.all_taken())


class Heap:
    """Allocates in the symmetric heap, and frees what the program has dropped.

    All ranks must free the same allocations, but their garbage collectors run at different times.
    So nothing is freed until the next allocation, before which the ranks all-gather which
    allocations each still uses.
    """

    def __init__(self, job_handle: JobHandle) -> None:
        self._job_handle = job_handle
        self._allocations: list[_Allocation] = []

    def allocate(self, size: int) -> torch.Tensor:
        """Collective."""
        job_handle = self._job_handle
        address = self.with_room(lambda: job_handle.create(lib.epd_alloc, size))
        tensor, owner = _wrap(job_handle, address, max(size, 1))
        self.free_with(owner, lambda: check(lib.epd_free(job_handle.pointer, address)))
        return tensor[:size]

    def with_room(self, make: Callable[[], _Made]) -> _Made:
        """Collective. Frees what no rank uses, and calls `make`, which allocates in the heap.

        A full heap fails on all ranks alike. They then collect their reference cycles, which may
        hold what the program has dropped, and try once more.
        """
        self._reclaim()
        try:
            return make()
        except Error as error:
            if error.status != -errno.ENOMEM or not self._allocations:
                raise
        gc.collect()
        self._reclaim()
        return make()

    def free_with(
        self, owner: object, free: Callable[[], object], faults: Faults | None = None
    ) -> None:
        """Calls `free`, which must not refer to `owner`, once no rank has its `owner`."""
        self._allocations.append(_Allocation(weakref.ref(owner), free, faults))

    def _reclaim(self) -> None:
        job_handle, count = self._job_handle, len(self._allocations)
        if not count:
            return
        job_handle.check_open()
        # Kernels that are under way may use what this rank has dropped, or fail on it.
        dropped = [each.owner() is None for each in self._allocations]
        if any(dropped):
            job_handle.wait_for_device()
        used_here = bytes(map(_Allocation.is_used, self._allocations, dropped))
        used = ctypes.create_string_buffer(count * job_handle.world)
        job_handle.call(lib.epd_allgather, job_handle.pointer, used_here, used, count)
        votes = used.raw
        for index in reversed(range(count)):
            if not any(votes[index::count]):
                self._allocations.pop(index).free()
