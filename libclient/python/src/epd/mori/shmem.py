"""The call of mori.shmem that names the first op's process group. There is no heap here."""

import functools
from types import ModuleType
from typing import Any, cast

import torch
import torch.distributed as dist

from .._base import checks

_group_name: str | None = None


def shmem_torch_process_group_init(group_name: str) -> int:
    global _group_name
    checks.instance("group_name", group_name, str)
    _resolve(group_name)
    _group_name = group_name
    return 0


def shmem_finalize() -> int:
    """Each op frees its own memory, so this only forgets the group."""
    global _group_name
    _group_name = None
    return 0


def _resolve(name: str) -> dist.ProcessGroup:
    registry: Any = torch._C._distributed_c10d
    return cast(dist.ProcessGroup, registry._resolve_process_group(name))


def process_group() -> dist.ProcessGroup:
    if _group_name is None:
        raise RuntimeError(
            "the op does not know its ranks; call mori.shmem.shmem_torch_process_group_init first"
        )
    return _resolve(_group_name)


def observe(real: ModuleType) -> None:
    """Makes the real mori.shmem.api tell this module its group, and set up its heap as before."""
    real_init = real.shmem_torch_process_group_init

    @functools.wraps(real_init)
    def init(group_name: str) -> int:
        status: int = real_init(group_name)
        shmem_torch_process_group_init(group_name)
        return status

    vars(real).update(shmem_torch_process_group_init=init)
