"""How the ranks of a job swap bytes while they set up: through a process group, or mpi4py."""

import abc
import errno
import logging
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from . import _checks
from ._waiting import poll
from .errors import Error, error_of

_REMARK_SECONDS = 60.0


def group_or_default(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if group is None:
        group = dist.group.WORLD
    if group is None:
        raise ValueError("group is None, and there is no default; call init_process_group first")
    if isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError("group does not have this rank; only its members make this call")
    _checks.instance("group", group, dist.ProcessGroup)
    return group


class Peers(abc.ABC):
    rank: int
    world: int

    @abc.abstractmethod
    def gather(self, mine: bytes, timeout: float | None, watch: Callable[[], None]) -> bytes:
        """All ranks' bytes in order. `watch` is called while it waits, and may raise."""


class GroupPeers(Peers):
    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        self.rank = group.rank()
        self.world = group.size()
        # So that destroy_process_group really ends it.
        self._group = weakref.ref(group)
        takes_cpu = any(each.type == "cpu" for each in group._device_types)
        if not takes_cpu and device.type == "cpu":
            raise ValueError("group takes only GPU tensors; a job on the CPU needs a gloo group")
        self._device = torch.device("cpu") if takes_cpu else device

    def gather(self, mine: bytes, timeout: float | None, watch: Callable[[], None]) -> bytes:
        group = self._group()
        if group is None:
            raise Error("the job's process group is destroyed, and this call needs it")
        with torch.inference_mode(False):  # the backend's threads write these tensors
            sent = torch.frombuffer(bytearray(mine), dtype=torch.uint8).to(self._device)
            everyone = bytearray(self.world * len(mine))
            on_host = torch.frombuffer(everyone, dtype=torch.uint8).view(self.world, -1)
            received = on_host.to(self._device)
            try:
                work = dist.all_gather(list(received), sent, group, async_op=True)
                _await(work, timeout, watch)
            except Error:
                raise
            except RuntimeError as error:
                raise Error(f"the process group failed while the ranks met: {error}") from error
            on_host.copy_(received)
        return bytes(everyone)


def _await(work: Any, timeout: float | None, watch: Callable[[], None]) -> None:
    started = time.monotonic()
    has_remarked = False

    def is_done() -> bool:
        nonlocal has_remarked
        if work.is_completed():
            return True
        watch()
        waited = time.monotonic() - started
        if timeout is not None and waited > timeout:
            raise error_of(
                -errno.ETIMEDOUT,
                f"not every rank of the group has made this call within {timeout:g} s; make it on "
                "all of them, or raise EPD_TIMEOUT",
            )
        if waited > _REMARK_SECONDS and not has_remarked:
            has_remarked = True
            logging.getLogger("epd").warning("epd: still waiting for the group's other ranks")
        return False

    poll(is_done)
    work.wait()


class MpiPeers(Peers):
    """MPI has no deadline, and ends the whole job itself if a rank dies."""

    def __init__(self, comm: Any) -> None:
        if not all(hasattr(comm, name) for name in ("Get_rank", "Get_size", "allgather")):
            raise TypeError(f"comm is of type {type(comm).__name__}; it must be an mpi4py Comm")
        self.rank = comm.Get_rank()
        self.world = comm.Get_size()
        self._comm = comm

    def gather(self, mine: bytes, timeout: float | None, watch: Callable[[], None]) -> bytes:
        return b"".join(self._comm.allgather(mine))
