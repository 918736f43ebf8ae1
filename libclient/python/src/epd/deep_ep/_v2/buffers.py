"""ElasticBuffer and EPBuffer, which differ in their signatures. Each is a job of its own."""

import numbers
from typing import Any

import torch
import torch.distributed as dist

from ..._base import checks
from ..._base.settings import MAX_BYTES, choose_device
from ..._bootstrap.transports import group_or_default, transport_of
from ..._moe.buffer import MAX_EXPERTS, MAX_HIDDEN, MAX_TOKENS, MAX_TOPK, open_buffer
from ..._runtime.faults import raises_stop
from ..._runtime.streams import Stream
from ..._runtime.tracing import opaque, refuse_tracing
from ..config import DEFAULT_SMS, MAX_SETTING
from ..utils import EventHandle
from . import domains, refused, tuning
from .calls import Bias, Calls, Rows
from .handle import EPHandle, regrouping
from .sizes import NAMES, size_hint, sums_for
from .streams import shared_order

_REMEDY = "raise num_bytes to what get_buffer_size_hint gives for this shape"
_LEAST_SMS, _SMS_ALONE = 4, 64  # the second is for a call that overlaps nothing

Tensor = torch.Tensor


@opaque
class BufferBase:
    """Collective. It uses the current GPU, or the CPU where there is none."""

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None,
        shape: tuple[int, int, int, bool],
        deterministic: bool,
        allow_hybrid_mode: bool,
        allow_multiple_reduction: bool,
        prefer_overlap_with_compute: bool,
        sl_idx: int | None,
        num_allocated_qps: int,
        timeouts: tuple[float, float],
        explicitly_destroy: bool,
    ) -> None:
        """`shape` is the cap, hidden, top-k and FP8. `timeouts` are the CPU's and the GPU's."""
        device = choose_device(None)
        self.group = group_or_default(group)
        transport = transport_of(self.group, device)
        self.rank_idx, self.num_ranks = transport.rank, transport.world
        self.num_max_tokens_per_rank = checks.integer(NAMES.cap, shape[0], 0, MAX_TOKENS)
        hidden = checks.integer("hidden", shape[1], 0, MAX_HIDDEN)
        checks.integer("num_topk", shape[2], 0, MAX_TOPK)
        self.deterministic = deterministic
        self.allow_hybrid_mode = allow_hybrid_mode
        self.allow_multiple_reduction = allow_multiple_reduction
        self.prefer_overlap_with_compute = prefer_overlap_with_compute
        self.explicitly_destroy = explicitly_destroy
        network = tuning.Network.of(sl_idx, num_allocated_qps)
        self.num_allocated_qps = network.qps or 1
        seconds = tuning.call_seconds(*timeouts)
        sums = sums_for(allow_hybrid_mode, allow_multiple_reduction)
        if num_bytes is None:
            num_bytes = size_hint(self.num_ranks, *shape, sums)
        self.num_bytes = checks.integer("num_bytes", num_bytes, 0, MAX_BYTES)

        buffer = open_buffer(transport, device, self.num_bytes, _REMEDY, call_seconds=seconds)
        buffer.order = shared_order(device)
        self._buffer, self._job_handle = buffer, buffer.job_handle
        if not explicitly_destroy:
            self._job_handle.close_with(self)
        if buffer.nodes > 1:
            network.warn()
        domains.remember(self.group, buffer)
        self.num_rdma_ranks, self.num_nvlink_ranks = domains.divided(self.num_ranks, buffer.nodes)
        nodes, node_size = domains.divided(self.num_ranks, buffer.nodes if allow_hybrid_mode else 1)
        self.num_scaleout_ranks, self.num_scaleup_ranks = nodes, node_size
        self.scaleout_rank_idx, self.scaleup_rank_idx = divmod(self.rank_idx, node_size)
        wanted = DEFAULT_SMS if prefer_overlap_with_compute else max(DEFAULT_SMS, _SMS_ALONE)
        self._num_sms = max(_LEAST_SMS, min(wanted, buffer.multiprocessors // 2 * 2))
        factors = regrouping(self.num_ranks, node_size, device) if nodes > 1 else None
        self._calls = Calls(type(self).__name__, buffer, sums, hidden, self._num_sms, factors)

    def destroy(self) -> None:
        """Waits for the device, and needs no other rank."""
        self._job_handle.close()

    @staticmethod
    def get_buffer_size_hint(
        group: dist.ProcessGroup,
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        """Needs no other rank."""
        world = group_or_default(group).size()
        sums = sums_for(allow_hybrid_mode, allow_multiple_reduction)
        return size_hint(world, num_max_tokens_per_rank, hidden, num_topk, use_fp8_dispatch, sums)

    @staticmethod
    def capture() -> EventHandle:
        return EventHandle()

    def get_comm_stream(self) -> Stream | torch.cpu.Stream:
        side = self._buffer.order.side
        return torch.cpu.current_stream() if side is None else side

    def get_physical_domain_size(self) -> tuple[int, int]:
        return self.num_rdma_ranks, self.num_nvlink_ranks

    def get_logical_domain_size(self) -> tuple[int, int]:
        return self.num_scaleout_ranks, self.num_scaleup_ranks

    def get_theoretical_num_sms(
        self,
        num_experts: int,
        num_topk: int,
        num_scaleout_topk: int = 0,
        rdma_gbs: float = 0,
        nvlink_gbs: float = 0,
        sm_read_gbs: float = 200,
        sm_write_gbs: float = 50,
    ) -> int:
        """Returns the SMs of a high-throughput call that names none, which no argument changes."""
        checks.integer("num_experts", num_experts, 1, MAX_EXPERTS)
        checks.integer("num_topk", num_topk, 1, MAX_TOPK)
        checks.integer("num_scaleout_topk", num_scaleout_topk, 0, 0)
        for name, rate in (
            ("rdma_gbs", rdma_gbs),
            ("nvlink_gbs", nvlink_gbs),
            ("sm_read_gbs", sm_read_gbs),
            ("sm_write_gbs", sm_write_gbs),
        ):
            if not isinstance(rate, numbers.Real) or rate < 0:
                raise ValueError(f"{name} is {rate!r}; it must be a number, 0 or more")
        return self._num_sms

    def get_theoretical_num_qps(self, num_sms: int) -> int:
        """Returns 1, since all SMs share the queue to a peer."""
        checks.integer("num_sms", num_sms, 0, MAX_SETTING)
        return 1

    def print_memory_usage(self) -> None:
        print(f"rank {self.rank_idx}: {type(self).__name__} of {self._buffer.size} bytes")

    @raises_stop
    def _barrier(self, after_comm_stream: bool, with_cpu_sync: bool) -> None:
        refuse_tracing(f"{type(self).__name__}.barrier")
        if with_cpu_sync:
            self._job_handle.synchronize()
        if after_comm_stream:
            # A graph can wait only for a stream that it has forked.
            self._buffer.order.fork()
            self._buffer.order.join()
        self._buffer.barrier()
        if with_cpu_sync:
            self._job_handle.synchronize()


@opaque
class ElasticBuffer(BufferBase):
    """DeepEP 2.1's."""

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int = tuning.SL_IDX,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = tuning.CPU_SECONDS,
        num_gpu_timeout_secs: int = tuning.GPU_SECONDS,
        explicitly_destroy: bool = False,
    ) -> None:
        if num_cpu_bytes:
            raise refused.refusal("num_cpu_bytes", refused.ENGRAM)
        super().__init__(
            group, num_bytes, (num_max_tokens_per_rank, hidden, num_topk, use_fp8_dispatch),
            deterministic, allow_hybrid_mode, allow_multiple_reduction, prefer_overlap_with_compute,
            sl_idx, num_allocated_qps, (num_cpu_timeout_secs, num_gpu_timeout_secs),
            explicitly_destroy,
        )  # fmt: skip

    def barrier(
        self, use_comm_stream: bool = True, with_cpu_sync: bool = False, sequential: bool = True
    ) -> None:
        self._barrier(use_comm_stream, with_cpu_sync)

    def dispatch(
        self,
        x: Rows,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
    ) -> Any:
        """Returns rows (with scales if x has them), indices, weights, a handle and an event."""
        if num_max_tokens_per_rank is None and handle is None:
            num_max_tokens_per_rank = self.num_max_tokens_per_rank
        options = (
            num_experts, num_max_tokens_per_rank, expert_alignment, num_sms, num_qps,
            do_cpu_sync, do_expand, do_zero_padding, use_tma_aligned_col_major_sf, None,
        )  # fmt: skip
        return self._calls.dispatch(
            x, topk_idx, topk_weights, cumulative_local_expert_recv_stats, options,
            previous_event, previous_event_before_epilogue, async_with_compute_stream,
            allocate_on_comm_stream, handle, do_handle_copy, False, False,
        )  # fmt: skip

    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> Any:
        """Returns the unweighted sums, the weight that each choice's owner holds, and an event."""
        return self._calls.combine(
            x, handle, topk_weights, bias, num_sms, num_qps, previous_event,
            previous_event_before_epilogue, async_with_compute_stream, allocate_on_comm_stream,
            False,
        )  # fmt: skip

    get_pp_buffer_size_hint = refused.Method(refused.PIPELINE)
    pp_set_config = refused.Method(refused.PIPELINE)
    pp_send = refused.Method(refused.PIPELINE)
    pp_recv = refused.Method(refused.PIPELINE)
    get_engram_storage_size_hint = refused.Method(refused.ENGRAM)
    engram_write = refused.Method(refused.ENGRAM)
    engram_fetch = refused.Method(refused.ENGRAM)
    get_agrs_num_max_session_bytes = refused.Method(refused.ALL_GATHER)
    get_agrs_buffer_size_hint = refused.Method(refused.ALL_GATHER)
    create_agrs_session = refused.Method(refused.ALL_GATHER)
    destroy_agrs_session = refused.Method(refused.ALL_GATHER)
    agrs_new_session = refused.Method(refused.ALL_GATHER)
    agrs_set_config = refused.Method(refused.ALL_GATHER)
    agrs_get_inplace_tensor = refused.Method(refused.ALL_GATHER)
    all_gather = refused.Method(refused.ALL_GATHER)


@opaque
class EPBuffer(BufferBase):
    """DeepEP 2.5's. With `defer_epilogue` a call returns its event, whose wait gives the rest."""

    num_lb_bytes = 0

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None = None,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        lb_allocation_plan_or_num_bytes: int = 0,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int | None = None,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = tuning.CPU_SECONDS,
        num_gpu_timeout_secs: int = tuning.GPU_SECONDS,
        explicitly_destroy: bool = False,
    ) -> None:
        if lb_allocation_plan_or_num_bytes:
            raise refused.refusal("lb_allocation_plan_or_num_bytes", refused.BALANCING)
        super().__init__(
            group, num_bytes, (num_max_tokens_per_rank, hidden, num_topk, use_fp8_dispatch),
            deterministic, allow_hybrid_mode, allow_multiple_reduction, prefer_overlap_with_compute,
            sl_idx, num_allocated_qps, (num_cpu_timeout_secs, num_gpu_timeout_secs),
            explicitly_destroy,
        )  # fmt: skip

    def barrier(
        self,
        wait_comm_stream: bool = True,
        with_cpu_sync: bool = False,
        sequential: bool = True,
        context_idx: int | None = None,
    ) -> None:
        if context_idx is not None:
            checks.integer("context_idx", context_idx, 0, 0)
        self._barrier(wait_comm_stream, with_cpu_sync)

    def dispatch(
        self,
        x: Rows,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = False,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
        defer_epilogue: bool = False,
    ) -> Any:
        if do_handle_copy:
            raise ValueError("do_handle_copy is set; EPBuffer never copies, so it must be False")
        if num_max_tokens_per_rank is None and handle is None:
            num_max_tokens_per_rank = self.num_max_tokens_per_rank
        options = (
            num_experts, num_max_tokens_per_rank, expert_alignment, num_sms, num_qps,
            do_cpu_sync, do_expand, do_zero_padding, use_tma_aligned_col_major_sf, None,
        )  # fmt: skip
        return self._calls.dispatch(
            x, topk_idx, topk_weights, cumulative_local_expert_recv_stats, options,
            previous_event, None, async_with_compute_stream, allocate_on_comm_stream, handle,
            False, True, defer_epilogue,
        )  # fmt: skip

    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        defer_epilogue: bool = False,
    ) -> Any:
        return self._calls.combine(
            x, handle, topk_weights, bias, num_sms, num_qps, previous_event, None,
            async_with_compute_stream, allocate_on_comm_stream, defer_epilogue,
        )  # fmt: skip

    resize = refused.Method(refused.RESIZING)
    lb_get_theoretical_num_sms = refused.Method(refused.BALANCING)
    lb_prefetch_weights = refused.Method(refused.BALANCING)
    lb_reduce_grads = refused.Method(refused.BALANCING)
