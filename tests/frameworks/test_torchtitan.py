"""torchtitan's DeepEPTokenDispatcher, in training and in inference."""

import functools
import sys
from importlib.util import find_spec, module_from_spec

import pytest
import torch
from torch.distributed.device_mesh import DeviceMesh

from frameworks.launcher import bytes_sent
from frameworks.scaling_layer import ScalingLayer

# Without the host's sync, the first takes the low-latency kernels and the last does not.
TOKEN_COUNTS = (24, 1, 300)
# The regions that activation checkpointing saves. None is without checkpointing.
SAVED_REGIONS = (None, ["*ep_communication*"], [])


def launch(ranks, work):
    def start_and_work(rank):
        from torchtitan.distributed.deepep import deepep
        from torchtitan.distributed.spmd_types import set_spmd_meshes

        # These import all of its layers, whose attention needs a later torch than the dispatcher.
        for name in ("torchtitan.models.common", "torchtitan.models.common.moe"):
            sys.modules[name] = module_from_spec(find_spec(name))  # without running __init__.py
        if rank.device.type == "cpu":  # it registers its two operators for CUDA only
            deepep._lib.impl("dispatch", deepep._dispatch_op_impl, "CPU")
            deepep._lib.impl("combine", deepep._combine_op_impl, "CPU")
        mesh = DeviceMesh.from_group(rank.group, "cpu", mesh_dim_names=("ep",))
        set_spmd_meshes(dense_mesh=mesh, sparse_mesh=mesh, dense_sp_enabled=False)
        # As its trainer does, since only this thread knows the meshes.
        torch.autograd.set_multithreading_enabled(False)
        work(rank)

    ranks(2, start_and_work, using=["torchtitan"])


def make_dispatcher(scene, saved_regions=None):
    from torchtitan.models.base.module import Module
    from torchtitan.models.common.moe.token_dispatcher import DeepEPTokenDispatcher

    dispatcher = DeepEPTokenDispatcher.Config(
        num_experts=scene.experts,
        top_k=scene.topk,
        hidden_dim=scene.hidden,
        num_max_tokens_per_rank=max(TOKEN_COUNTS),
        cuda_graph_compatible=True,  # which has an effect only without gradients
    ).build()
    if saved_regions is not None:
        model = Module()
        model.dispatcher = dispatcher
        model.configure_remat_regions(saved_regions)
    dispatcher.init_buffer()
    return dispatcher


def forward(dispatcher, layer, x, weights):
    rows, counts, metadata = dispatcher.dispatch(x, weights, layer.topk_idx, None)
    return dispatcher.combine(layer.experts(rows, counts), metadata, x)


def test_outputs_and_gradients(ranks):
    def work(rank):
        import torch_remat

        for seed, saved_regions in enumerate(SAVED_REGIONS):
            layers = [ScalingLayer(rank, seed, tokens) for tokens in TOKEN_COUNTS]
            dispatcher, outputs = make_dispatcher(layers[0].scene, saved_regions), []
            assert dispatcher._replays_communication() == (saved_regions == [])
            before = bytes_sent(ranks, rank)
            for layer in layers:
                run = functools.partial(forward, dispatcher, layer)
                if saved_regions is not None:
                    run = torch_remat.checkpoint()(run)
                outputs.append(run(layer.x, layer.weights))
            # As in a model, each layer's handle has outlived the later layers' calls.
            for layer, y in reversed(list(zip(layers, outputs, strict=True))):
                layer.check_with_gradients(y)
            assert bytes_sent(ranks, rank) - before > 4 * sum(layer.x.nbytes for layer in layers)

    launch(ranks, work)


def test_inference(on_store):
    @torch.inference_mode()
    def infer(dispatcher, layer):
        return forward(dispatcher, layer, layer.x, layer.weights)

    def work(rank):
        for seed, tokens in enumerate(TOKEN_COUNTS):
            layer = ScalingLayer(rank, seed, tokens)
            dispatcher = make_dispatcher(layer.scene)
            layer.check_output(infer(dispatcher, layer))
            # In RL, one buffer serves generation and training in turn.
            layer.check_with_gradients(forward(dispatcher, layer, layer.x, layer.weights))

    launch(on_store, work)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_inference_in_a_graph(ranks):
    @torch.no_grad()
    def work(rank):
        for tokens in TOKEN_COUNTS:
            layer, graph = ScalingLayer(rank, 0, tokens), torch.cuda.CUDAGraph()
            dispatcher = make_dispatcher(layer.scene)
            layer.check_output(forward(dispatcher, layer, layer.x, layer.weights))
            with torch.cuda.graph(graph):
                y = forward(dispatcher, layer, layer.x, layer.weights)
            for seed in (1, 2, 3):
                step = ScalingLayer(rank, seed, tokens)
                for name in ("x", "topk_idx", "weights", "vectors"):
                    getattr(layer, name).copy_(getattr(step, name))
                graph.replay()
                step.check_output(y)

    launch(ranks, work)
