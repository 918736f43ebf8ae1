"""How the ranks of a job exchange bytes on the host: through a process group, or mpi4py."""

import abc
import contextlib
import errno
import weakref
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
import torch.distributed as dist

from .._base import checks
from .._base.interruptible import Stopwatch, poll
from .._base.settings import MAX_TIMEOUT
from ..errors import Error, error_of
from .store_barrier import barrier


def group_or_default(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if group is None:
        group = dist.group.WORLD
    if group is None:
        raise ValueError("group is None, and there is no default; call init_process_group first")
    if isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError("group does not have this rank; only its members make this call")
    if not all(callable(getattr(group, name, None)) for name in ("rank", "size")):
        checks.instance("group", group, dist.ProcessGroup)
    return group


class Transport(abc.ABC):
    """A barrier and an all-gather among a job's ranks."""

    rank: int
    world: int
    timeout = 600.0  # seconds: the group's own, or else this, which is libepd's default

    def barrier(self, timeout: float, watch: Callable[[], None]) -> None:  # noqa: B027
        """Waits for all ranks, in order to name late ones. `watch` is called meanwhile.

        A transport that cannot name them does nothing, since the gather that follows waits too.
        """

    @abc.abstractmethod
    def gather(self, mine: bytes, timeout: float, watch: Callable[[], None]) -> bytes:
        """Returns all ranks' bytes, in rank order."""


@contextlib.contextmanager
def _naming_the_group() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except RuntimeError as error:
        raise Error(f"the process group failed while the ranks met: {error}") from error


class GroupTransport(Transport):
    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        self.rank = group.rank()
        self.world = group.size()
        # A weak reference, so that destroy_process_group really ends the group.
        self._group = weakref.ref(group)
        takes_cpu = any(each.type == "cpu" for each in group._device_types)
        if not takes_cpu and device.type == "cpu":
            raise ValueError("group takes only GPU tensors; a job on the CPU needs a gloo group")
        self._device = torch.device("cpu") if takes_cpu else device
        self.timeout = _timeout_of(group, device) or self.timeout

    @contextlib.contextmanager
    def _using_the_group(self) -> Iterator[dist.ProcessGroup]:
        group = self._group()
        if group is None:
            raise Error("the job's process group is destroyed, and this call needs it")
        with _naming_the_group():
            yield group

    def barrier(self, timeout: float, watch: Callable[[], None]) -> None:
        with self._using_the_group() as group:
            barrier(group, timeout, watch)

    def gather(self, mine: bytes, timeout: float, watch: Callable[[], None]) -> bytes:
        # The backend's threads write these tensors, and are not in inference mode.
        with self._using_the_group() as group, torch.inference_mode(False):
            sent = torch.frombuffer(bytearray(mine), dtype=torch.uint8).to(self._device)
            everyone = bytearray(self.world * len(mine))
            on_host = torch.frombuffer(everyone, dtype=torch.uint8).view(self.world, -1)
            received = on_host.to(self._device)
            _await(dist.all_gather(list(received), sent, group, async_op=True), timeout, watch)
            on_host.copy_(received)
        return bytes(everyone)


def _timeout_of(group: dist.ProcessGroup, device: torch.device) -> float | None:
    """Returns the timeout of the group's backend for the device, or else of another backend.

    torch has no public way to read it.
    """
    for each in (device, *group._device_types):
        with contextlib.suppress(AttributeError, RuntimeError):
            backend: Any = group._get_backend(each)
            backend = getattr(backend, "wrapped_pg", backend)  # with TORCH_DISTRIBUTED_DEBUG
            seconds: float = backend.options._timeout.total_seconds()
            return min(seconds, MAX_TIMEOUT) if seconds > 0 else None
    return None


def _await(work: Any, timeout: float, watch: Callable[[], None]) -> None:
    waited = Stopwatch()

    def is_done() -> bool:
        if work.is_completed():
            return True
        watch()
        if waited.read() > timeout:
            text = (
                f"a rank has stood still for {timeout:g} s in the middle of this call; if it is "
                "only slow, raise EPD_TIMEOUT"
            )
            raise error_of(-errno.ETIMEDOUT, text)
        return False

    poll(is_done)
    work.wait()


class WrapperTransport(Transport):
    """For an object that stands for a process group, as RL trainers pass in order to replace it.

    Such a trainer wraps the functions of torch.distributed too, so the all-gather is looked up at
    each call. It blocks, and only the real group's timeout ends it.
    """

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.rank = group.rank()
        self.world = group.size()
        self._group = group

    def gather(self, mine: bytes, timeout: float, watch: Callable[[], None]) -> bytes:
        everyone = [b""] * self.world
        with _naming_the_group():
            dist.all_gather_object(everyone, mine, self._group)
        return b"".join(everyone)


def transport_of(group: dist.ProcessGroup | None, device: torch.device) -> Transport:
    """A wrapper is told from a real group by having no backend, even if it has a group's type."""
    group = group_or_default(group)
    if hasattr(type(group), "epd_transport"):  # the backend's, whose collectives would need a job
        return cast(Transport, cast(Any, group).epd_transport(device))
    is_real = issubclass(type(group), dist.ProcessGroup) and group._device_types
    return GroupTransport(group, device) if is_real else WrapperTransport(group)


class MpiTransport(Transport):
    """Has no timeout, since MPI has none, and ends the whole job itself if a rank dies."""

    def __init__(self, comm: Any) -> None:
        if not all(hasattr(comm, name) for name in ("Get_rank", "Get_size", "allgather")):
            raise TypeError(f"comm is of type {type(comm).__name__}; it must be an mpi4py Comm")
        self.rank = comm.Get_rank()
        self.world = comm.Get_size()
        self._comm = comm

    def gather(self, mine: bytes, timeout: float, watch: Callable[[], None]) -> bytes:
        return b"".join(self._comm.allgather(mine))
