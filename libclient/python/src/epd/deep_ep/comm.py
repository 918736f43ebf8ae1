"""DeepEP's module `comm`: a group's nodes, and what all kinds of V2 buffer have."""

from typing import Any

import torch

from .._runtime.streams import Stream
from .._runtime.tracing import opaque
from ._v2 import domains
from ._v2.buffers import BufferBase, EPBuffer
from ._v2.refused import NCCLCommHandle, create_nccl_comm_handle, get_nccl_comm_handle

__all__ = [
    "NCCLCommHandle",
    "barrier",
    "create_nccl_comm_handle",
    "destroy_all_managed_nccl_comm",
    "get_comm_stream",
    "get_logical_domain_size",
    "get_nccl_comm_handle",
    "get_physical_domain_size",
]

barrier = EPBuffer.barrier


def get_comm_stream(buffer: EPBuffer) -> Stream | torch.cpu.Stream:
    return buffer.get_comm_stream()


@opaque
def get_physical_domain_size(group: Any) -> tuple[int, int]:
    """Returns the nodes and the ranks of one. Collective, unless the group has had a buffer."""
    return domains.of_group(group.group if isinstance(group, BufferBase) else group)


@opaque
def get_logical_domain_size(group: Any, allow_hybrid_mode: bool = True) -> tuple[int, int]:
    if isinstance(group, BufferBase):
        group, allow_hybrid_mode = group.group, group.allow_hybrid_mode
    return domains.of_group(group, allow_hybrid_mode)


def destroy_all_managed_nccl_comm() -> None:
    """Has nothing to do, since epd makes no NCCL communicator."""
