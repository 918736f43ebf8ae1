"""The dispatchers that SGLang builds from its server's arguments, around `layer`.

Only the experts, the quantisers and the group are ours, and the answers about the kind of GPU.
"""

import contextlib
import json
import os
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist
from sglang.srt.batch_overlap import single_batch_overlap
from sglang.srt.layers import deep_gemm_wrapper
from sglang.srt.layers.dp_attention import set_dp_buffer_len, set_is_extend_in_batch
from sglang.srt.layers.moe import utils
from sglang.srt.layers.moe.fused_moe_triton.layer import create_moe_dispatcher
from sglang.srt.layers.moe.moe_runner import MoeRunnerConfig
from sglang.srt.layers.moe.token_dispatcher import deepep, deepep_v2, moriep
from sglang.srt.layers.moe.topk import StandardTopKOutput
from sglang.srt.layers.quantization.unquant import UnquantizedFusedMoEMethod
from sglang.srt.runtime_context import get_context, get_parallel, get_resources

from frameworks.serving import formats
from frameworks.serving.layer import (
    HIDDEN,
    LOCAL_EXPERTS,
    ROUNDING,
    TOP_K,
    TWO_ROUNDINGS,
    Batch,
    check_graphs,
    check_steps,
    experts_by_slab,
    experts_by_token,
    globalise,
    run_cases,
)

MAX_PREFILL_TOKENS = 512
# A combine in FP8 or FP4 also rounds each row to that type.
COMBINE_TOLERANCES = {"bf16": 0, "fp8": 2**-4, "fp8_direct_cast": 2**-4, "fp4": 2**-2}


class Group:
    """What the dispatchers use of a `GroupCoordinator`."""

    def __init__(self, group):
        self.device_group = self.cpu_group = group

    def broadcast_object(self, value, src):
        values = [value]
        dist.broadcast_object_list(values, src, self.cpu_group)
        return values[0]


def quantise_input(x, block, column_major_scales, scale_tma_aligned, scale_ue8m0):
    rows, scales = formats.quantise(x, block)
    if scale_ue8m0:
        scales = formats.to_e8m0(scales).view(torch.int32)
    return rows, formats.column_major(scales) if column_major_scales else scales


@contextlib.contextmanager
def server(rank, *, blackwell=False, nvlink_across_nodes=False, variables=(), **arguments):
    """The state of a server with these arguments and variables. Its buffers go when it ends."""
    deep_gemm = {
        "ENABLE_JIT_DEEPGEMM": True,
        "DEEPGEMM_BLACKWELL": blackwell,
        "DEEPGEMM_SCALE_UE8M0": blackwell,
    }
    sizes = dict.fromkeys(["tp_size", "ep_size", "attn_dp_size"], rank.world)
    ranks = dict.fromkeys(["tp_rank", "moe_ep_rank", "attn_dp_rank"], rank.rank)
    arguments = {"moe_runner_backend": "deep_gemm"} | sizes | arguments
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.multiple(deep_gemm_wrapper, **deep_gemm),
        mock.patch.object(single_batch_overlap, "is_blackwell", lambda: blackwell),
        mock.patch.multiple(
            deepep,
            is_blackwell=lambda: blackwell,
            _is_mnnvl_fabric_supported=lambda: nvlink_across_nodes,
        ),
        get_context().override_server_args(**arguments),
        get_parallel().override(tp_group=Group(rank.group), attn_tp_rank=0, **ranks),
    ):
        utils.initialize_moe_config()
        try:
            yield
        finally:
            rank.synchronize()
            get_resources().buffers.clear()
            deepep.DeepEPConfig._instance = None
            moriep.init_mori_op.cache_clear()
            moriep.init_mori_epv2_op.cache_clear()


class Layer:
    def __init__(self, rank, has_fp8_weights=True, **quant_config):
        self.rank = rank
        self.config = MoeRunnerConfig(
            num_experts=LOCAL_EXPERTS * rank.world,
            num_local_experts=LOCAL_EXPERTS,
            hidden_size=HIDDEN,
            top_k=TOP_K,
            params_dtype=torch.bfloat16,
            runner_backend=utils.get_moe_runner_backend(),
        )
        method = None if has_fp8_weights else mock.Mock(UnquantizedFusedMoEMethod)
        self.dispatcher = create_moe_dispatcher(self.config, method)
        self.dispatcher.set_quant_config(quant_config)

    def __call__(self, batch):
        received = self.dispatcher.dispatch(**self.begin(batch))
        return self.dispatcher.combine(combine_input=self.experts(received))

    def begin(self, batch):
        """Announces the step as SGLang's scheduler does, and gives the dispatch's arguments."""
        set_is_extend_in_batch(batch.is_prefill)
        set_dp_buffer_len(sum(batch.counts), len(batch.x), False, list(batch.counts))
        routing = StandardTopKOutput(batch.weights, batch.choices.int(), None)
        return {"hidden_states": batch.x, "topk_output": routing}


class DeepEPLayer(Layer):
    def experts(self, received):
        rows, scales, choices, weights = received[:4]
        if rows.dtype == torch.uint8:
            rows = formats.dequantise_nvfp4(rows.permute(2, 0, 1), scales)
        else:
            rows = formats.dequantise(rows, scales)
        if received.format.is_deepep_ll():
            return deepep.DeepEPLLCombineInput(experts_by_slab(self.rank, rows), choices, weights)
        results = experts_by_token(self.rank, rows, globalise(self.rank, choices), weights)
        return deepep.DeepEPNormalCombineInput(results, choices, weights)


class SingleBatchOverlapLayer(DeepEPLayer):
    """The combine starts on another stream before the experts have written their results."""

    BLOCK_ROWS = 64
    DELAY_CYCLES = 10**7

    def __init__(self, rank, **quant_config):
        super().__init__(rank, **quant_config)
        self.stream = torch.cuda.Stream()

    def experts(self, received):
        late = super().experts(received)
        combine, gemm, shared = single_batch_overlap.compute_overlap_args(
            received, self.stream, self.config.runner_backend
        )
        self.dispatcher.set_overlap_args(combine, shared)
        if gemm is None:
            shared["record_event_after_down"].record()
            return late
        results = torch.full_like(late.hidden_states, torch.nan)
        gemm.start_event.record()
        if results.is_cuda:
            torch.cuda._sleep(self.DELAY_CYCLES)
        results.copy_(late.hidden_states)
        self.signal(gemm, shared, received.masked_m)
        return late._replace(hidden_states=results)

    def signal(self, gemm, shared, counts):
        """On Blackwell each SM counts itself for each expert. Hopper counts blocks with rows."""
        if gemm.signal.dtype == torch.uint32:
            gemm.signal.view(torch.int32)[:LOCAL_EXPERTS] = gemm.num_sms
            return
        shared.update(block_m=self.BLOCK_ROWS, threshold=HIDDEN // 128)
        by_block = gemm.signal.view(LOCAL_EXPERTS, -1)
        starts = torch.arange(by_block.shape[1], device=counts.device) * self.BLOCK_ROWS
        by_block.copy_((starts < counts[:, None]) * shared["threshold"])


class DeepEPV2Layer(Layer):
    def experts(self, received):
        rows = formats.dequantise(received.hidden_states, received.hidden_states_scale)
        choices, weights = received.topk_ids, received.topk_weights
        if received.is_expanded:
            # An expert's rows end at its entry, and the next expert's come after the padding.
            ends = received.psum_num_recv_tokens_per_expert
            numbers = torch.arange(len(rows), dtype=ends.dtype, device=ends.device)
            choices, weights = torch.bucketize(numbers, ends, right=True)[:, None], weights[:, None]
        results = experts_by_token(self.rank, rows, globalise(self.rank, choices), weights)
        return deepep_v2.DeepEPv2CombineInput(results, received.topk_weights)


class MoriLayer(Layer):
    def experts(self, received):
        """As AITER's: they skip the rows past the count, and write in place where they can."""
        rows, scales, choices, weights = (
            each if each is None else each[: received.recv_cap or None] for each in received[:4]
        )
        results = experts_by_token(self.rank, formats.dequantise(rows, scales), choices, weights)
        numbers = torch.arange(len(results), device=results.device)
        results.masked_fill_((numbers >= received.num_recv_tokens_per_expert)[:, None], torch.nan)
        if getattr(received, "expert_output", None) is not None:
            results = received.expert_output[: len(results)].copy_(results)
        return moriep.MoriEPNormalCombineInput(
            results, received.origin_topk_ids, received.origin_topk_weights
        )


def check_two_batch_overlap(rank, layer):
    """Each half of a call is made for both batches before the next half."""
    dispatcher = layer.dispatcher
    for is_prefill in (True, False, False):
        batches = [Batch(rank, counts, is_prefill=is_prefill) for counts in ((9, 12), (14, 5))]
        for index, batch in enumerate(batches):
            dispatcher.dispatch_a(tbo_subbatch_index=index, **layer.begin(batch))
        for index in range(len(batches)):
            results = layer.experts(dispatcher.dispatch_b(tbo_subbatch_index=index))
            dispatcher.combine_a(tbo_subbatch_index=index, combine_input=results)
        outputs = [dispatcher.combine_b(tbo_subbatch_index=index) for index in range(len(batches))]
        for batch, y in zip(batches, outputs, strict=True):
            batch.check(y[: len(batch.x)])


def check(rank, make_layer, arguments, tolerance=TWO_ROUNDINGS):
    with server(rank, **arguments):
        layer = make_layer(rank)
        if utils.is_tbo_enabled():
            check_two_batch_overlap(rank, layer)
            return
        is_v1 = utils.get_moe_a2a_backend().is_deepep()
        prefills = not is_v1 or utils.get_deepep_mode().enable_normal()
        check_steps(rank, layer, prefills=prefills, tolerance=tolerance)
        waits = is_v1 and utils.get_deepep_mode().is_normal()
        if rank.device.type == "cuda" and not waits:
            # SGLang's graph runner switches V1's buffer to low latency before each replay.
            switch = deepep.DeepEPBuffer.set_dispatch_mode_as_low_latency
            check_graphs(rank, layer, prefills=prefills, tolerance=tolerance, before_replay=switch)


def case(rank, make_layer, backend, tolerance=TWO_ROUNDINGS, **arguments):
    arguments["moe_a2a_backend"] = backend
    return f"{arguments}, {make_layer}", partial(check, rank, make_layer, arguments, tolerance)


def deep_ep_cases(rank):
    plain = partial(case, rank, DeepEPLayer, "deepep")
    yield plain()
    yield plain(deepep_dispatcher_output_dtype="bf16")
    yield plain(blackwell=True, nvlink_across_nodes=True)
    yield plain(enable_two_batch_overlap=True)
    config = {"num_sms": 24, "num_max_nvl_chunked_send_tokens": 16}
    configs = json.dumps({"normal_dispatch": config, "normal_combine": config})
    yield plain(deepep_mode="normal", deepep_config=configs)

    global_scale = torch.tensor([formats.NVFP4_GLOBAL_SCALE], device=rank.device)
    nvfp4 = {"blackwell": True, "moe_runner_backend": "flashinfer_cutedsl"}
    yield case(rank, partial(DeepEPLayer, input_global_scale=global_scale), "deepep", **nvfp4)

    overlap = {
        "backend": "deepep",
        "deepep_mode": "low_latency",
        "enable_single_batch_overlap": True,
    }
    yield case(rank, SingleBatchOverlapLayer, **overlap)
    yield case(rank, SingleBatchOverlapLayer, **overlap, blackwell=True)
    make_layer = partial(SingleBatchOverlapLayer, input_global_scale=global_scale)
    yield case(rank, make_layer, **overlap, **nvfp4)


def deep_ep_v2_cases(rank):
    variables = {"SGLANG_DEEPEP_V2_NUM_MAX_DISPATCH_TOKENS_PER_RANK": str(MAX_PREFILL_TOKENS)}
    # In the expanded layout, combine also rounds the sum of each rank's rows.
    common = {"backend": "deepep_v2", "tolerance": 3 * ROUNDING, "variables": variables}
    yield case(rank, DeepEPV2Layer, **common)
    yield case(rank, DeepEPV2Layer, **common, blackwell=True)
    bf16_layer = partial(DeepEPV2Layer, has_fp8_weights=False)
    yield case(rank, bf16_layer, **common, deepep_v2_mode="hybrid")


def mori_cases(rank):
    def mori(is_second_op, dispatch="bf16", combine="bf16", trims=False, mode="auto", **arguments):
        settings = {
            "EP_V2": is_second_op,
            "DISPATCH_DTYPE": dispatch,
            "COMBINE_DTYPE": combine,
            "RECV_BOUND": trims,
            "NUM_MAX_DISPATCH_TOKENS_PER_RANK": MAX_PREFILL_TOKENS,
        }
        variables = {f"SGLANG_MORI_{name}": str(value) for name, value in settings.items()}
        variables["EPD_MORI_MODE"] = mode
        tolerance = TWO_ROUNDINGS + COMBINE_TOLERANCES[combine]
        return case(rank, MoriLayer, "mori", tolerance, variables=variables, **arguments)

    for is_second_op in (False, True):
        for dispatch in ("bf16", "fp8", "mxfp8", "fp4"):
            yield mori(is_second_op, dispatch)
        yield mori(is_second_op, combine="fp8", deepep_mode="normal")
        yield mori(is_second_op, combine="fp8_direct_cast", deepep_mode="normal")
        yield mori(is_second_op, trims=True)
        yield mori(is_second_op, "fp8", enable_two_batch_overlap=True)
        # The mode that epd chooses for a large model and SGLang's default cap on tokens
        large = partial(mori, is_second_op, mode="high_throughput")
        yield large("mxfp8", trims=True)
        yield large("fp4", combine="fp8", deepep_mode="normal")
        yield large("fp8", enable_two_batch_overlap=True)
    yield mori(False, "fp4", combine="fp4", deepep_mode="normal")


def check_api(rank, api):
    deepep.sglang_per_token_group_quant_fp8 = quantise_input
    deepep.get_cuda_version = lambda: (13, 0)
    deepep_v2.sglang_per_token_group_quant_fp8 = quantise_input
    deepep_v2._validate_direct_mode_nvlink_domain = lambda group: None  # it asks NVML
    moriep.get_hip_quant, moriep.QuantType = formats.AITER.get_hip_quant, formats.AITER.QuantType
    moriep._use_aiter = True
    moriep._aiter_supports_mxfp8_dispatch = lambda: True
    cases = {"deep_ep": deep_ep_cases, "deep_ep_v2": deep_ep_v2_cases, "mori": mori_cases}
    run_cases(rank, cases[api](rank))
