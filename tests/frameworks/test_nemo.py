"""NeMo AutoModel's token dispatcher, with its replay of a dispatch under recomputation."""

import functools
import itertools

from torch.utils.checkpoint import checkpoint

from frameworks.launcher import bytes_sent
from frameworks.scaling_layer import TOKENS, ScalingLayer
from support.rig import wait_until


def make_dispatcher(rank, scene, is_async):
    from nemo_automodel.components.moe.megatron import token_dispatcher

    config = token_dispatcher.TokenDispatcherConfig(
        moe_flex_dispatcher_backend="deepep",
        moe_deepep_async_dispatch=is_async,
        moe_router_topk=scene.topk,
        num_moe_experts=scene.experts,
    )
    own = list(range(rank.rank * scene.local, (rank.rank + 1) * scene.local))
    return token_dispatcher.MoEFlexTokenDispatcher(scene.local, own, config, rank.group)


def forward(dispatcher, layer, x, weights):
    rows, counts, row_weights = dispatcher.token_permutation2(x, TOKENS, weights, layer.topk_idx)
    results = layer.experts(rows, counts) * row_weights[:, None]
    return dispatcher.token_unpermutation(results.bfloat16())


def test_outputs_and_gradients(ranks):
    def work(rank):
        from nemo_automodel.components.moe.megatron import fused_a2a

        for seed, (is_async, recomputes) in enumerate(itertools.product([False, True], repeat=2)):
            layer = ScalingLayer(rank, seed)
            run = functools.partial(forward, make_dispatcher(rank, layer.scene, is_async), layer)
            recorder = fused_a2a.DispatchReplayRecorder()
            if recomputes:
                scopes = [
                    fused_a2a.dispatch_replay_scope(recorder, m) for m in ("record", "replay")
                ]
                run = functools.partial(
                    checkpoint, run, use_reentrant=False, context_fn=scopes.copy
                )
            layer.check_with_gradients(run(layer.x, layer.weights))
            assert recorder._cursor == recomputes  # the dispatches that it replayed
            assert bytes_sent(ranks, rank) > layer.x.nbytes
            # This hides any error of `destroy`, so the daemon is asked.
            fused_a2a.free_buffer()
            wait_until(lambda: not ranks.daemon.ask("queues"), "the queues to go")
            rank.barrier()

    ranks(2, work, using=["nemo"])
