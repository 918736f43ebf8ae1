"""The plain process group that runs what epd does not: gloo on the CPU, and NCCL on a GPU.

Under ROCm torch's NCCL backend is RCCL. NCCL connects at its first call, and so takes no memory in
a group that never needs it.
"""

import errno
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .._base.settings import variable
from .._bootstrap.transports import GroupTransport
from ..errors import Error

_CPU, _GPU = torch.device("cpu"), torch.device("cuda")
_CHOICES = ("nccl", "gloo")
_c10d: Any = torch._C._distributed_c10d


class Fallback:
    """Collective. `options` are torch's _DistributedBackendOptions.

    `device_type` is that of the tensors which go to epd. The ranks agree on it here, so that each
    can later choose between epd and `group` on its own.
    """

    def __init__(self, options: Any, nccl_options: Any) -> None:
        has_nccl = dist.is_nccl_available()
        if nccl_options is not None and not (
            has_nccl and isinstance(nccl_options, _c10d.ProcessGroupNCCL.Options)
        ):
            raise TypeError(
                f"pg_options is of type {type(nccl_options).__name__}; it must be None or a "
                "ProcessGroupNCCL.Options"
            )
        self.group = _c10d.ProcessGroup(options.store, options.group_rank, options.group_size)
        gloo = _c10d.ProcessGroupGloo(*_place("gloo", options), timeout=options.timeout)
        _describe(gloo.options, options)
        self.device_type, choice = _agree(gloo)
        self.has_nccl = choice == "nccl" and has_nccl and torch.cuda.is_available()
        kinds = _c10d.ProcessGroup.BackendType
        self._backends = {_CPU: (kinds.GLOO, gloo), _GPU: (kinds.GLOO, gloo)}
        if self.has_nccl:
            self._backends[_GPU] = kinds.NCCL, _nccl(options, nccl_options)
        self.register_in(self.group)

    def register_in(self, group: Any) -> None:
        for device, (kind, backend) in self._backends.items():
            group._register_backend(device, kind, backend)
        group._set_default_backend(self._backends[_GPU][0])


class FallbackTransport(GroupTransport):
    """Ends a job's set-up once `aborted` is set. Until it has joined, it cannot be interrupted."""

    def __init__(
        self, group: dist.ProcessGroup, device: torch.device, aborted: threading.Event
    ) -> None:
        super().__init__(group, device)
        self._aborted = aborted

    def _watching(self, watch: Callable[[], None]) -> Callable[[], None]:
        def watch_both() -> None:
            if self._aborted.is_set():
                raise Error("the process group is aborted", -errno.EINTR)
            watch()

        return watch_both

    def barrier(self, timeout: float, watch: Callable[[], None]) -> None:
        super().barrier(timeout, self._watching(watch))

    def gather(self, mine: bytes, timeout: float, watch: Callable[[], None]) -> bytes:
        return super().gather(mine, timeout, self._watching(watch))


def _place(name: str, options: Any) -> tuple[object, int, int]:
    return _c10d.PrefixStore(f"{name}/", options.store), options.group_rank, options.group_size


def _describe(backend_options: Any, options: Any) -> None:
    """Names the group for torch's logs and its flight recorder."""
    backend_options.global_ranks_in_group = options.global_ranks_in_group
    backend_options.group_name = options.group_id


def _agree(gloo: Any) -> tuple[str, str]:
    """Returns "cuda" if any rank has a GPU and else "cpu", and the value of EPD_FALLBACK."""
    has_gpu = variable("EPD_PLATFORM") != "cpu" and torch.cuda.is_available()
    given = variable("EPD_FALLBACK")
    choice = (given or _CHOICES[0]).lower()
    with torch.inference_mode(False):  # as gloo's threads are, which write the tensor
        votes = torch.tensor(
            [has_gpu, choice not in _CHOICES, *(choice == each for each in _CHOICES)],
            dtype=torch.int32,
            device=_CPU,
        )
        gloo.allreduce([votes]).wait()
    gpus, *choices = votes.tolist()
    if choices[0] or max(choices) != gloo.size():
        here = "unset" if given is None else repr(given)
        raise ValueError(
            f"EPD_FALLBACK is {here} on this rank; it must be nccl on all ranks, or gloo on all"
        )
    return "cuda" if gpus else "cpu", choice


def _nccl(options: Any, nccl_options: Any) -> Any:
    if nccl_options is None:
        nccl_options = _c10d.ProcessGroupNCCL.Options()
    nccl_options._timeout = options.timeout
    _describe(nccl_options, options)
    # torch has the other ranks split a default group that is bound to a GPU, and they wait for us.
    c10d: Any = dist.distributed_c10d
    default = dist.group.WORLD
    if default and default.bound_device_id and (source := c10d._get_split_source(default)):
        nccl_options.split_from = source
        nccl_options.split_color = c10d._process_group_color(options.global_ranks_in_group)
    nccl = _c10d.ProcessGroupNCCL(*_place("nccl", options), nccl_options)
    nccl._set_sequence_number_for_group()
    return nccl
