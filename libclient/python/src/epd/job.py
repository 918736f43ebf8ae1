"""A job: the ranks of a process group, each with a heap that the others can reach."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.distributed as dist

from ._base import checks
from ._base.settings import MAX_BYTES, choose_device
from ._bootstrap.handshake import peer_state
from ._bootstrap.transports import transport_of
from ._runtime.communicator import Communicators
from ._runtime.faults import raises_stop
from ._runtime.job_handle import JobHandle
from ._runtime.memory import Heap
from ._runtime.operators import Keyed

_LEAST_DEFAULT_HEAP, _DEFAULT_HEAP_PER_RANK = 512 << 20, 1 << 20


def default_heap_size(world: int) -> int:
    """Has room for the collectives, and for a MoE of DeepSeek-V3's shape at full speed."""
    return max(_LEAST_DEFAULT_HEAP, _DEFAULT_HEAP_PER_RANK * world)


class Job(Keyed):
    """Joins; collective over `group`, which by default is the whole world.

    `heap_size` is by default 512 MiB, or 1 MiB for each rank if that is more.
    `device` is by default the current GPU, or the CPU where there is none. `timeout` is the
    deadline of every wait, in seconds: by default EPD_TIMEOUT, or else the group's own. `on_fault`
    says what follows a call that fails: by default EPD_ON_FAULT, or else "stop" on a GPU and
    "continue" on the CPU. `path` and `name` default to EPD_PATH and EPD_JOB.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        *,
        heap_size: int | None = None,
        device: torch.device | str | int | None = None,
        timeout: float | None = None,
        path: str | None = None,
        name: str | None = None,
        on_fault: Literal["stop", "continue"] | None = None,
    ) -> None:
        super().__init__()
        if heap_size is not None:
            heap_size = checks.integer("heap_size", heap_size, 1, MAX_BYTES)
        self.device = choose_device(device)
        transport = transport_of(group, self.device)
        self.rank = transport.rank
        self.world = transport.world
        self._job_handle = JobHandle(
            transport,
            self.device,
            heap_size or default_heap_size(self.world),
            name=name,
            path=path,
            timeout=timeout,
            on_fault=on_fault,
        )
        self._job_handle.close_with(self)
        self._heap = Heap(self._job_handle)
        self._communicators = Communicators(self._job_handle, self._heap)

    @raises_stop
    def zeros(self, shape: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
        """Collective. A tensor in the heap, which transfers use in place.

        Its memory is reused once no rank has it or a view of it.
        """
        dtype = torch.get_default_dtype() if dtype is None else dtype
        checks.instance("dtype", dtype, torch.dtype)
        sizes = [
            checks.integer("a size in shape", size, 0, MAX_BYTES)
            for size in (shape if isinstance(shape, Sequence) else [shape])
        ]
        size = checks.integer("shape's bytes", math.prod(sizes) * dtype.itemsize, 0, MAX_BYTES)
        return self._heap.allocate(size).view(dtype).view(sizes).detach()

    def path_to(self, peer: int) -> str:
        """Returns the name of the path to a peer, such as "store" or "relay"."""
        return self._job_handle.path_to(checks.integer("peer", peer, 0, self.world - 1))

    def peer_state(self, peer: int) -> str:
        """One of "alive", "left", "died", "failed", "unreachable" and "cut off". Never waits."""
        self._job_handle.check_open()
        return peer_state(self._job_handle.pointer, checks.integer("peer", peer, 0, self.world - 1))

    def synchronize(self) -> None:
        """Waits for the device, and raises what its kernels found wrong."""
        self._job_handle.synchronize()

    def close(self) -> None:
        """Synchronizes and leaves, which needs no other rank. Heap tensors stay valid."""
        self._job_handle.close()

    def __enter__(self) -> "Job":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        if kind:
            self._job_handle.abort(error)
        else:
            self.close()
