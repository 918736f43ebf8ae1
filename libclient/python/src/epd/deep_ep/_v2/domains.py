"""A group's domain: the number of its nodes, and the ranks of one."""

import contextlib
import weakref

import torch.distributed as dist

from ..._base.settings import choose_device
from ..._bootstrap.transports import group_or_default, transport_of
from ..._moe.buffer import MoeBuffer, open_buffer

_nodes_of: weakref.WeakKeyDictionary[dist.ProcessGroup, int] = weakref.WeakKeyDictionary()


def divided(world: int, nodes: int) -> tuple[int, int]:
    return nodes, -(-world // nodes)


def remember(group: dist.ProcessGroup, buffer: MoeBuffer) -> None:
    with contextlib.suppress(TypeError):  # a wrapper that cannot be a key
        _nodes_of[group] = buffer.nodes


def of_group(group: dist.ProcessGroup | None, by_node: bool = True) -> tuple[int, int]:
    """Only a job knows which ranks share memory, so one is joined if the group has had none."""
    group = group_or_default(group)
    with contextlib.suppress(KeyError, TypeError):
        return divided(group.size(), _nodes_of[group] if by_node else 1)
    device = choose_device(None)
    buffer = open_buffer(transport_of(group, device), device, 0, remedy="")
    buffer.job_handle.close()
    remember(group, buffer)
    return divided(buffer.world, buffer.nodes)
