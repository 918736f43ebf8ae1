"""DeepEP's APIs on epd. docs/deep-ep.md and docs/deep-ep-v2.md say where they differ."""

import torch

from . import comm, utils
from ._v2.buffers import BufferBase, ElasticBuffer, EPBuffer
from ._v2.handle import EPHandle
from ._v2.refused import BucketBuffer, BucketSession, BufferAllocator, EngramBuffer, PPBuffer
from ._v2.sizes import get_num_allocation_alignment, get_num_rdma_alignment, get_num_tma_alignment
from .buffer import Buffer
from .comm import destroy_all_managed_nccl_comm, get_logical_domain_size, get_physical_domain_size
from .config import Config
from .utils import EventHandle, EventOverlap

__version__ = "2.1.0"  # the last release of DeepEP that has both Buffer and ElasticBuffer
topk_idx_t = torch.int64

__all__ = [
    "BucketBuffer",
    "BucketSession",
    "Buffer",
    "BufferAllocator",
    "BufferBase",
    "Config",
    "EPBuffer",
    "EPHandle",
    "ElasticBuffer",
    "EngramBuffer",
    "EventHandle",
    "EventOverlap",
    "PPBuffer",
    "comm",
    "destroy_all_managed_nccl_comm",
    "get_logical_domain_size",
    "get_num_allocation_alignment",
    "get_num_rdma_alignment",
    "get_num_tma_alignment",
    "get_physical_domain_size",
    "topk_idx_t",
    "utils",
]
