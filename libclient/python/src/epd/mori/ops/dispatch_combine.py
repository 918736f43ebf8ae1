"""MORI's first EpDispatchCombineOp, whose ranks are the group that mori.shmem was given."""

import dataclasses
import enum
from typing import Any

import torch

from ..._base import checks
from ..._base.settings import choose_device
from ..._bootstrap.transports import transport_of
from ..._runtime.tracing import opaque, refuse_tracing
from .. import shmem
from .._exchange import EpDispatchRoutingHandle, Exchange
from .._options import Options, check_hints

__all__ = [
    "EpDispatchCombineConfig",
    "EpDispatchCombineKernelType",
    "EpDispatchCombineOp",
    "EpDispatchRoutingHandle",
]

Tensor = torch.Tensor


class EpDispatchCombineKernelType(enum.Enum):
    IntraNode = 0
    InterNode = 1
    InterNodeV1 = 2
    InterNodeV1LL = 3
    AsyncLL = 4
    IntraNodeLL = 5

    def __str__(self) -> str:
        return self.name


@dataclasses.dataclass
class EpDispatchCombineConfig:
    data_type: torch.dtype
    rank: int
    world_size: int
    hidden_dim: int
    scale_dim: int
    scale_type_size: int
    max_token_type_size: int
    max_num_inp_token_per_rank: int
    num_experts_per_rank: int
    num_experts_per_token: int
    warp_num_per_block: int = 8
    block_num: int = 80
    max_total_recv_tokens: int = 0
    use_external_inp_buf: bool = True
    kernel_type: EpDispatchCombineKernelType = EpDispatchCombineKernelType.IntraNode
    gpu_per_node: int = 8
    rdma_block_num: int = 0
    num_qp_per_pe: int = 1
    quant_type: str = "none"


def _refuse_registered_input() -> None:
    raise NotImplementedError(
        "use_external_inp_buf is off, and this op has no registered input; leave it on, or use "
        "combine_in_view of mori.ops.dispatch_combine_v2"
    )


def _options_of(config: EpDispatchCombineConfig) -> Options:
    checks.instance("config", config, EpDispatchCombineConfig)
    checks.instance("data_type", config.data_type, torch.dtype)
    checks.instance("kernel_type", config.kernel_type, EpDispatchCombineKernelType)
    unused = "warp_num_per_block", "rdma_block_num", "num_qp_per_pe"
    check_hints(**{name: getattr(config, name) for name in unused})
    if not config.use_external_inp_buf:
        _refuse_registered_input()
    value_bytes = checks.integer("max_token_type_size", config.max_token_type_size, 1, 4)
    options = Options.of(config, block_num=config.block_num)
    is_exact = config.quant_type == "none"
    return options._replace(
        row_bytes=options.hidden * value_bytes,
        combined_type=torch.float32 if value_bytes == 4 and is_exact else torch.bfloat16,
        low_latency=config.kernel_type.name.endswith("LL") or None,
    )


@opaque
class EpDispatchCombineOp:
    def __init__(self, config: EpDispatchCombineConfig) -> None:
        options, device = _options_of(config), choose_device(None)
        self.config = config
        self._exchange = Exchange(transport_of(shmem.process_group(), device), device, options)

    @property
    def local_expert_count(self) -> Tensor:
        """Every dispatch counts, at no cost, whatever its `call_local_expert_count`."""
        return self._exchange.counts()

    def max_num_tokens_to_recv(self) -> int:
        return self._exchange.options.rows

    def max_num_tokens_to_recv_per_rank(self) -> int:
        return self._exchange.options.rows // self.config.world_size

    def max_num_tokens_to_send(self) -> int:
        return self._exchange.options.cap * self.config.world_size

    def max_num_tokens_to_send_per_rank(self) -> int:
        return self._exchange.options.cap

    def dispatch(
        self,
        input: Tensor,
        weights: Tensor | None,
        scales: Tensor | None,
        indices: Tensor,
        block_num: int = -1,
        rdma_block_num: int = -1,
        warp_per_block: int = -1,
        call_local_expert_count: bool = False,
        *,
        routing: EpDispatchRoutingHandle | None = None,
        return_routing: bool = False,
    ) -> tuple[Any, ...]:
        refuse_tracing("EpDispatchCombineOp.dispatch")
        if not block_num == rdma_block_num == warp_per_block == -1:
            check_hints(
                block_num=block_num, rdma_block_num=rdma_block_num, warp_per_block=warp_per_block
            )
        return self._exchange.dispatch(input, weights, scales, indices, routing, return_routing)

    def dispatch_send(
        self,
        input: Tensor,
        weights: Tensor | None,
        scales: Tensor | None,
        indices: Tensor,
        block_num: int = -1,
        warp_per_block: int = -1,
        call_local_expert_count: bool = False,
    ) -> tuple[Any, ...]:
        refuse_tracing("EpDispatchCombineOp.dispatch_send")
        if not block_num == warp_per_block == -1:
            check_hints(block_num=block_num, warp_per_block=warp_per_block)
        return self._exchange.dispatch(input, weights, scales, indices, None, False, splits=True)

    def dispatch_recv(
        self, block_num: int = -1, warp_per_block: int = -1, call_local_expert_count: bool = False
    ) -> None:
        refuse_tracing("EpDispatchCombineOp.dispatch_recv")
        if not block_num == warp_per_block == -1:
            check_hints(block_num=block_num, warp_per_block=warp_per_block)
        self._exchange.receive("dispatch")

    def combine(
        self,
        input: Tensor,
        weights: None,
        indices: Tensor,
        block_num: int = -1,
        rdma_block_num: int = -1,
        warp_per_block: int = -1,
        use_external_inp_buf: int = -1,
        call_reset: bool = False,
        *,
        routing: EpDispatchRoutingHandle | None = None,
    ) -> tuple[Tensor, None]:
        refuse_tracing("EpDispatchCombineOp.combine")
        if not block_num == rdma_block_num == warp_per_block == -1:
            check_hints(
                block_num=block_num, rdma_block_num=rdma_block_num, warp_per_block=warp_per_block
            )
        if not use_external_inp_buf:
            _refuse_registered_input()
        return self._combine(input, weights, indices, routing, False)

    def combine_send(
        self,
        input: Tensor,
        weights: None,
        indices: Tensor,
        block_num: int = -1,
        warp_per_block: int = -1,
    ) -> tuple[Tensor, None]:
        refuse_tracing("EpDispatchCombineOp.combine_send")
        if not block_num == warp_per_block == -1:
            check_hints(block_num=block_num, warp_per_block=warp_per_block)
        return self._combine(input, weights, indices, None, True)

    def combine_recv(self, block_num: int = -1, warp_per_block: int = -1) -> None:
        refuse_tracing("EpDispatchCombineOp.combine_recv")
        if not block_num == warp_per_block == -1:
            check_hints(block_num=block_num, warp_per_block=warp_per_block)
        self._exchange.receive("combine")

    def _combine(
        self,
        input: Tensor,
        weights: None,
        indices: Tensor,
        routing: EpDispatchRoutingHandle | None,
        splits: bool,
    ) -> tuple[Tensor, None]:
        exchange = self._exchange
        routing = exchange.checked(exchange.latest if routing is None else routing)
        tokens = checks.shape_of("indices", indices, "tokens", "topk")[0]
        if tokens != routing.cur_rank_num_token:
            raise ValueError(
                f"indices has {tokens} rows, and this rank has dispatched "
                f"{routing.cur_rank_num_token} tokens; pass the indices that dispatch was given"
            )
        return exchange.combine(input, weights, routing, splits), None
