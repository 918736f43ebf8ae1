"""vLLM's all-to-all managers, prepare-and-finalize classes and modular kernel, around `layer`.

vLLM chooses the class and every argument. Only the experts, the quantisers and the groups are ours.
"""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import torch
from vllm._aiter_ops import rocm_aiter_ops
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.distributed.device_communicators import all2all
from vllm.forward_context import DPMetadata, ForwardContext, override_forward_context
from vllm.model_executor.layers.fused_moe import config, modular_kernel, topk_weight_and_reduce
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.all2all_utils import maybe_make_prepare_finalize
from vllm.model_executor.layers.fused_moe.prepare_finalize import deepep_ht, deepep_v2
from vllm.model_executor.layers.quantization.utils.quant_utils import kMxfp8Dynamic
from vllm.v1.worker import ubatching, workspace

from frameworks.serving import formats
from frameworks.serving.layer import (
    HIDDEN,
    LOCAL_EXPERTS,
    TOP_K,
    Batch,
    check_graphs,
    check_steps,
    experts_by_slab,
    experts_by_token,
    run_cases,
)

LOW_LATENCY, HIGH_THROUGHPUT = "deepep_low_latency", "deepep_high_throughput"
MAX_BATCHED_TOKENS = 512


def quant_config(name, device):
    make = config.FusedMoEQuantConfig.make
    if name == "mxfp8 in aiter":
        quant = make()
        quant.deferred_activation_key = kMxfp8Dynamic
        return quant
    global_scale = torch.full([LOCAL_EXPERTS], formats.NVFP4_GLOBAL_SCALE, device=device)
    return {
        "bf16": make,
        "fp8": partial(make, formats.FP8, block_shape=[128, 128]),
        "fp8 by token": partial(make, formats.FP8, per_act_token_quant=True),
        "mxfp8": partial(make, "mxfp8", is_scale_swizzled=False),
        "mxfp4": partial(make, "mxfp4", weight_dtype="mxfp4"),
        "nvfp4": partial(make, "nvfp4", a1_gscale=global_scale),
    }[name]()


def quantise_input(x, _scale, quant_dtype, **_):
    if quant_dtype == "mxfp8":
        rows, scales = formats.quantise(x, 32)
        return rows, formats.to_e8m0(scales)
    return formats.quantise(x, 128) if quant_dtype else (x, None)


class Experts:
    """What the modular kernel asks of a `FusedMoEExpertsModular`."""

    a2_scale = None

    def __init__(self, rank, moe, quant, wants_ue8m0, quantises_itself):
        self.rank, self.moe_config, self.quant_config = rank, moe, quant
        self.wants_ue8m0, self.expects_unquantized_inputs = wants_ue8m0, quantises_itself
        self.has_slabs = moe.use_batched_activation_format

    def supports_packed_ue8m0_act_scales(self):
        return self.wants_ue8m0

    def router_weight_application(self):
        return None

    def output_hidden_dim(self, _):
        return HIDDEN

    def workspace_dtype(self, dtype):
        return dtype

    def moe_problem_size(self, rows, *_):
        return LOCAL_EXPERTS, rows.shape[-2], HIDDEN, HIDDEN, self.moe_config.experts_per_token

    def workspace_shapes(self, rows, *_):
        return (1,), (1,), (LOCAL_EXPERTS, rows, HIDDEN) if self.has_slabs else (rows, HIDDEN)

    def finalize_weight_and_reduce_impl(self):
        if self.has_slabs:
            return topk_weight_and_reduce.TopKWeightAndReduceDelegate()
        return topk_weight_and_reduce.TopKWeightAndReduceNoOP()

    def apply(self, output, hidden_states, a1q_scale, topk_ids, topk_weights, **_):
        is_nvfp4 = self.quant_config.quant_dtype == "nvfp4"
        dequantise = formats.dequantise_nvfp4 if is_nvfp4 else formats.dequantise
        rows = dequantise(hidden_states, a1q_scale)
        if self.has_slabs:
            output.copy_(experts_by_slab(self.rank, rows))
        else:
            output.copy_(experts_by_token(self.rank, rows, topk_ids, topk_weights))


class Layer:
    def __init__(self, rank, manager, backend, quant="bf16", *, top_k=TOP_K, **options):
        """`options` are `ue8m0`, `quantises_itself`, `expand`, `cpu_sync` and `alignment`."""
        moe = moe_config(rank, backend, top_k, isinstance(manager, all2all.MoriEPv2All2AllManager))
        quant = quant_config(quant, rank.device)
        experts = Experts(
            rank, moe, quant, options.pop("ue8m0", False), options.pop("quantises_itself", False)
        )
        kernels = all2all.get_current_vllm_config().kernel_config
        kernels.deepep_v2_do_expand = options.pop("expand", False)
        kernels.deepep_v2_do_cpu_sync = options.pop("cpu_sync", False)
        with rank.device:  # as vLLM does while it builds a model
            self.exchange = maybe_make_prepare_finalize(
                moe, quant, all2all_manager=manager, **options
            )
        self.exchange.post_init_setup(experts)
        self.kernel = modular_kernel.FusedMoEKernelModularImpl(self.exchange, experts)
        self.experts = moe.num_experts

    def __call__(self, batch):
        with override_forward_context(context_of(batch)):
            return self.forward(batch)

    def forward(self, batch):
        choices = batch.choices.to(self.exchange.topk_indices_dtype())
        unused = torch.empty(LOCAL_EXPERTS, 0, 0)
        return self.kernel.apply(
            batch.x, unused, unused, choices, batch.weights, global_num_experts=self.experts
        )


def context_of(batch):
    return ForwardContext({}, {}, {}, DPMetadata(torch.tensor(batch.counts)))


def moe_config(rank, backend, top_k, is_mori_v2):
    parallel = config.FusedMoEParallelConfig.make_no_parallel()
    parallel.dp_size = parallel.ep_size = rank.world
    parallel.dp_rank = parallel.ep_rank = rank.rank
    parallel.use_ep, parallel.all2all_backend, parallel.mori_ep_v2 = True, backend, is_mori_v2
    return config.FusedMoEConfig(
        num_experts=LOCAL_EXPERTS * rank.world,
        experts_per_token=top_k,
        hidden_dim=HIDDEN,
        intermediate_size=HIDDEN,
        num_local_experts=LOCAL_EXPERTS,
        num_logical_experts=LOCAL_EXPERTS * rank.world,
        activation=MoEActivation.SILU,
        device=rank.device,
        routing_method=config.RoutingMethodType.Default,
        moe_parallel_config=parallel,
        in_dtype=torch.bfloat16,
        **({} if backend == LOW_LATENCY else {"max_num_tokens": MAX_BATCHED_TOKENS}),
    )


def overlap_two_batches(rank, layers, batches, around):
    """vLLM's dual-batch overlap: a thread for each batch, and the threads take turns."""
    compute, ready = torch.cuda.current_stream(), threading.Barrier(len(batches) + 1)
    contexts = ubatching.make_ubatch_contexts(
        len(batches), compute, torch.cuda.Stream(), [context_of(each) for each in batches], ready
    )

    @torch.inference_mode()
    def forward(context, batch):
        torch.cuda.set_device(rank.device)
        with context:
            return [(batch, layer.forward(batch)) for layer in layers]

    with ThreadPoolExecutor(len(batches)) as threads:
        outputs = threads.map(forward, contexts, batches)
        ready.wait()
        with around:
            contexts[0].cpu_wait_event.set()
            return [pair for pairs in outputs for pair in pairs]


def check_dual_batch_overlap(rank, make_layer, in_graph):
    layers, batches = [make_layer(), make_layer()], [Batch(rank, (11, 9)), Batch(rank, (13, 16))]
    for _ in range(2):
        for batch, y in overlap_two_batches(rank, layers, batches, contextlib.nullcontext()):
            batch.check(y)
    if in_graph:
        graph = torch.cuda.CUDAGraph()
        capture = torch.cuda.graph(graph, stream=torch.cuda.current_stream())
        outputs = overlap_two_batches(rank, layers, batches, capture)
        for _ in range(2):
            for batch in batches:
                batch.refill(Batch(rank, batch.counts))
            graph.replay()
            for batch, y in outputs:
                batch.check(y)


def cases_of(rank, backend, manager, variants, overlaps):
    """Each variant is a quantisation and the options of a `Layer`."""
    prefills, is_gpu = backend != LOW_LATENCY, rank.device.type == "cuda"

    def check(quant, options):
        layer, top_k = Layer(rank, manager, backend, quant, **options), options.get("top_k", TOP_K)
        check_steps(rank, layer, prefills=prefills, top_k=top_k)
        waits = backend == HIGH_THROUGHPUT or options.get("cpu_sync")
        if is_gpu and not waits and top_k == TOP_K:
            check_graphs(rank, layer, prefills=prefills)

    name = type(manager).__name__
    for quant, options in variants:
        yield f"{name}, {quant}, {options}", partial(check, quant, options)
    if overlaps:
        make_layer = partial(Layer, rank, manager, backend, "fp8")
        in_graph = is_gpu and backend != HIGH_THROUGHPUT
        yield f"{name}, two batches", partial(check_dual_batch_overlap, rank, make_layer, in_graph)
    yield f"{name}, destroy", manager.destroy


def deep_ep_cases(rank):
    plain = [("bf16", {}), ("fp8", {})]
    manager = all2all.DeepEPHTAll2AllManager(rank.group)
    yield from cases_of(rank, HIGH_THROUGHPUT, manager, plain, overlaps=True)

    manager = all2all.DeepEPLLAll2AllManager(rank.group)
    variants = [*plain, ("fp8", {"ue8m0": True}), ("nvfp4", {})]
    yield from cases_of(rank, LOW_LATENCY, manager, variants, overlaps=True)


def deep_ep_v2_cases(rank):
    manager = all2all.DeepEPV2All2AllManager(rank.group, device_group=rank.group)
    variants = [
        ("bf16", {}),
        ("fp8", {}),
        ("fp8", {"quantises_itself": True}),
        ("mxfp8", {}),
        ("bf16", {"cpu_sync": True}),
        ("bf16", {"expand": True}),
        ("fp8", {"expand": True, "expert_input_alignment": 128}),
        ("fp8", {"expand": True, "expert_input_alignment": 128, "cpu_sync": True}),
    ]
    yield from cases_of(rank, "deepep_v2", manager, variants, overlaps=False)


def mori_cases(rank):
    # vLLM takes the first op only on AMD's GPUs, and only with AITER's experts.
    sys.modules["vllm.platforms.rocm"] = SimpleNamespace(
        on_gfx942=lambda: False, on_gfx950=lambda: True
    )
    sys.modules["aiter"] = formats.AITER
    rocm_aiter_ops.is_fused_moe_enabled = lambda: True
    # epd would choose high throughput only for a larger model than this.
    for mode in ("low_latency", "high_throughput"):
        os.environ["EPD_MORI_MODE"] = mode
        for name, case in cases_of_both_mori_ops(rank):
            yield f"{name}, {mode}", case
        torch._C._distributed_c10d._unregister_process_group("mori")  # vLLM registers it


def cases_of_both_mori_ops(rank):
    manager = all2all.MoriAll2AllManager(rank.group, "mori")
    variants = [(quant, {}) for quant in ("bf16", "fp8", "fp8 by token", "mxfp8 in aiter", "mxfp4")]
    variants.append(("fp8", {"quantises_itself": True}))
    yield from cases_of(rank, "mori", manager, variants, overlaps=False)

    # vLLM sends padding to the rank's own experts, so a larger top-k names one of them twice.
    variants = [("bf16", {}), ("bf16", {"top_k": LOCAL_EXPERTS + 1})]
    manager = all2all.MoriEPv2All2AllManager(rank.group)
    yield from cases_of(rank, "mori", manager, variants, overlaps=False)


@torch.inference_mode()
def check_fault_tolerance(rank):
    """Rank 1 dies, and rank 0 goes on with its own experts."""
    all2all.get_current_vllm_config().parallel_config.enable_fault_tolerance = True
    manager = all2all.DeepEPLLAll2AllManager(rank.group)
    layer = Layer(rank, manager, LOW_LATENCY)
    for _ in range(2):
        check_steps(rank, layer, prefills=False)
        assert not manager.query_fault()
        rank.barrier()
        manager.clean_buffers()
        rank.barrier()
    rank.lose(1)
    layer(Batch(rank, (8, 0)))
    assert manager.query_fault()
    assert manager.query_active_mask().tolist() == [0, 1]

    manager.clean_buffers()
    manager.update_mask(1)
    batch = Batch(rank, (8, 0))
    y = layer(batch)
    batch.weights *= batch.choices < LOCAL_EXPERTS
    batch.check(y)
    assert not manager.query_fault()


def check_api(rank, api):
    """With V1, rank 1 dies at the end."""
    deepep_ht.moe_kernel_quantize_input = deepep_v2.moe_kernel_quantize_input = quantise_input
    parallel_state._DP = SimpleNamespace(rank_in_group=rank.rank, world_size=rank.world)
    parallel_state._TP = SimpleNamespace(rank_in_group=0, world_size=1)
    workspace.init_workspace_manager(rank.device, 2)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    cases = {"deep_ep": deep_ep_cases, "deep_ep_v2": deep_ep_v2_cases, "mori": mori_cases}
    with set_current_vllm_config(VllmConfig()):
        run_cases(rank, cases[api](rank))
        if api == "deep_ep":
            check_fault_tolerance(rank)
