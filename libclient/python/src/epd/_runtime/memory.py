"""Tensors in a job's own memory: the symmetric heap, and registered regions."""

import ctypes
import weakref

import torch

from .._base.library import check, lib
from .job_handle import JobHandle

_MEMORY_OF_THE_HEAP = 0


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


class Heap:
    """Allocates in the symmetric heap.

    All ranks must free the same allocations, but their garbage collectors run at different times.
    So `reclaim` all-gathers which allocations each rank still uses.
    """

    def __init__(self, job_handle: JobHandle) -> None:
        self._job_handle = job_handle
        self._allocations: list[tuple[int, weakref.ref[object]]] = []

    def allocate(self, size: int) -> torch.Tensor:
        """Collective."""
        self.reclaim()
        address = self._job_handle.create(lib.epd_alloc, size)
        tensor, owner = _wrap(self._job_handle, address, max(size, 1))
        self._allocations.append((address, weakref.ref(owner)))
        return tensor[:size]

    def reclaim(self) -> None:
        """Collective. Frees what no rank has a tensor in."""
        job_handle, count = self._job_handle, len(self._allocations)
        if not count:
            return
        used_here = bytes(owner() is not None for _, owner in self._allocations)
        used = ctypes.create_string_buffer(count * job_handle.world)
        job_handle.call(lib.epd_allgather, job_handle.pointer, used_here, used, count)
        votes = used.raw
        unused = [index for index in range(count) if not any(votes[index::count])]
        if unused:
            job_handle.wait_for_device()
        for index in reversed(unused):
            check(lib.epd_free(job_handle.pointer, self._allocations.pop(index)[0]))
