"""The tuning of high-throughput calls, and the size of their buffer."""

import dataclasses

import torch

from .._base import checks
from .._moe.buffer import (
    HIDDEN_MULTIPLE,
    MAX_BLOCKS,
    MAX_EXPERTS,
    MAX_HIDDEN,
    MAX_RANKS,
    MAX_TOPK,
    RANKS_PER_NODE,
    high_throughput_bytes,
)

MAX_SETTING = (1 << 31) - 1
DEFAULT_SMS = 64 if torch.version.hip else 20
_BF16_BYTES = 2


@dataclasses.dataclass(frozen=True)
class Config:
    """`num_sms` caps a call's SMs. The rest have no effect: the buffer's size sets the chunks."""

    num_sms: int = DEFAULT_SMS
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            number = checks.integer(field.name, getattr(self, field.name), 1, MAX_SETTING)
            object.__setattr__(self, field.name, number)

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Returns a size that serves any experts and top-k, with or without shrink."""
        hidden_bytes = checks.integer("hidden_bytes", hidden_bytes, 1, _BF16_BYTES * MAX_HIDDEN)
        hidden = -(-hidden_bytes // (_BF16_BYTES * HIDDEN_MULTIPLE)) * HIDDEN_MULTIPLE
        world = checks.integer("num_ranks", num_ranks, 1, MAX_RANKS)
        blocks = min(self.num_sms, MAX_BLOCKS)
        return max(
            high_throughput_bytes(hidden, MAX_EXPERTS, MAX_TOPK, world, blocks, shrink)
            for shrink in (False, True)
        )

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Returns the NVLink hint, or as in DeepEP 0 for ranks that fit on one node.

        A Buffer uses the larger of the two sizes.
        """
        size = self.get_nvl_buffer_size_hint(hidden_bytes, num_ranks)
        return size if num_ranks > RANKS_PER_NODE else 0
