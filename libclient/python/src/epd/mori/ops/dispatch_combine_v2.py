"""MORI's second EpDispatchCombineOp, whose ranks are those of a mori.cco.Communicator."""

import dataclasses
from typing import Any

import torch

from ..._base import checks, structs
from ..._base.settings import choose_device
from ..._runtime.tracing import opaque, refuse_tracing
from .._exchange import EpDispatchRoutingHandle, Exchange
from .._options import Options, check_choice, check_hints
from ..cco.communicator import transport_of

__all__ = ["EpDispatchCombineConfig", "EpDispatchCombineOp", "EpDispatchRoutingHandle"]

Tensor = torch.Tensor

_SCALE_BLOCK = 128  # values that share a scale in fp8_blockwise
_LOW_LATENCY_BY_KERNEL = {"auto": None, "v2": False, "v2_ll": True}
_UNUSED_HINTS = (
    "warp_num_per_block",
    "combine_warp_num_per_block",
    "dispatch_rdma_block_num",
    "combine_rdma_block_num",
    "num_qp_per_pe",
    "max_token_type_size",
    "internode_auto_ll_max_tokens",
)


@dataclasses.dataclass
class EpDispatchCombineConfig:
    rank: int
    world_size: int
    hidden_dim: int
    max_num_inp_token_per_rank: int
    num_experts_per_rank: int
    num_experts_per_token: int
    data_type: torch.dtype = torch.bfloat16
    dispatch_data_type: torch.dtype | None = None
    combine_data_type: torch.dtype | None = None
    scale_dim: int = 0
    scale_type_size: int = 0
    combine_mode: str = "gather"
    quant_type: str = "none"
    dispatch_block_num: int | None = None
    combine_block_num: int | None = None
    warp_num_per_block: int | None = None
    combine_warp_num_per_block: int | None = None
    schedule: None = None
    enable_std_moe: bool = False
    max_total_recv_tokens: int = 0
    gpu_per_node: int | None = None
    num_qp_per_pe: int = 2
    max_token_type_size: int | None = None
    dispatch_rdma_block_num: int | None = None
    combine_rdma_block_num: int | None = None
    internode_kernel: str = "auto"
    internode_auto_ll_max_tokens: int = 512
    kernel_backend: str | None = None

    def __post_init__(self) -> None:
        if self.gpu_per_node is None:
            self.gpu_per_node = self.world_size
        _options_of(self)
        if self.quant_type != "none":
            self.combine_mode = "scatter"

    @property
    def dispatch_dtype(self) -> torch.dtype:
        return self.dispatch_data_type or self.data_type

    @property
    def combine_dtype(self) -> torch.dtype:
        return self.combine_data_type or self.data_type

    @property
    def token_nbytes(self) -> int:
        is_pairs = self.dispatch_dtype is getattr(torch, "float4_e2m1fn_x2", None)
        return self.hidden_dim // 2 if is_pairs else self.hidden_dim * self.dispatch_dtype.itemsize

    @property
    def combine_token_nbytes(self) -> int:
        return self.hidden_dim * self.combine_dtype.itemsize

    @property
    def effective_max_recv(self) -> int:
        return _options_of(self).rows

    @property
    def is_internode(self) -> bool:
        return (self.gpu_per_node or self.world_size) < self.world_size

    @property
    def is_scatter(self) -> bool:
        return self.combine_mode == "scatter"

    @property
    def fp8_blockwise(self) -> bool:
        return self.quant_type == "fp8_blockwise"

    @property
    def combine_scale_dim(self) -> int:
        return self.hidden_dim // _SCALE_BLOCK if self.fp8_blockwise else 0

    @property
    def wire_elem_size(self) -> int:
        return 1 if self.quant_type.startswith("fp8") else self.combine_dtype.itemsize


def _options_of(cfg: EpDispatchCombineConfig) -> Options:
    options = Options.of(
        cfg, dispatch_block_num=cfg.dispatch_block_num, combine_block_num=cfg.combine_block_num
    )
    checks.instance("the dispatch's data type", cfg.dispatch_dtype, torch.dtype)
    summed = structs.COMBINED_TYPES if cfg.quant_type == "none" else [torch.bfloat16]
    check_choice("the combine's data type", cfg.combine_dtype, summed)
    check_choice("combine_mode", cfg.combine_mode, ("gather", "scatter"))
    check_choice("internode_kernel", cfg.internode_kernel, _LOW_LATENCY_BY_KERNEL)
    check_choice("kernel_backend", cfg.kernel_backend, (None, "flydsl", "hip"))
    check_hints(**{name: getattr(cfg, name) for name in _UNUSED_HINTS})
    for name in ("schedule", "enable_std_moe"):
        if getattr(cfg, name):
            raise NotImplementedError(f"{name} is set, which epd does not have; leave it out")
    return options._replace(
        row_bytes=cfg.token_nbytes,
        combined_type=cfg.combine_dtype,
        dispatched_type=cfg.dispatch_dtype,
        low_latency=_LOW_LATENCY_BY_KERNEL[cfg.internode_kernel],
        is_second_op=True,
    )


@opaque
class EpDispatchCombineOp:
    def __init__(self, cfg: EpDispatchCombineConfig, comm: Any) -> None:
        checks.instance("cfg", cfg, EpDispatchCombineConfig)
        self.cfg, self.comm = cfg, comm
        # SGLang trims the rows that its experts read only for MORI's two names, which tell it that
        # a token comes to a rank once. So it does here.
        self.backend_name = cfg.kernel_backend or "hip"
        self._exchange = Exchange(transport_of(comm), choose_device(None), _options_of(cfg))

    def dispatch(
        self,
        input: Tensor,
        weights: Tensor | None,
        scales: Tensor | None,
        indices: Tensor,
        *,
        routing: EpDispatchRoutingHandle | None = None,
        return_routing: bool = False,
    ) -> tuple[Any, ...]:
        refuse_tracing("EpDispatchCombineOp.dispatch")
        return self._exchange.dispatch(input, weights, scales, indices, routing, return_routing)

    def combine(
        self,
        input: Tensor,
        weights: None = None,
        indices: Tensor | None = None,
        *,
        routing: EpDispatchRoutingHandle,
    ) -> tuple[Tensor, None]:
        refuse_tracing("EpDispatchCombineOp.combine")
        exchange = self._exchange
        sums = exchange.combine(input, weights, exchange.checked(routing), False)
        return sums[: routing.cur_rank_num_token], None

    def combine_in_view(self) -> Tensor:
        return self._exchange.in_place_rows()

    def local_expert_count(self) -> Tensor:
        return self._exchange.counts()

    def close(self) -> None:
        self._exchange.close()

    def __enter__(self) -> "EpDispatchCombineOp":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
