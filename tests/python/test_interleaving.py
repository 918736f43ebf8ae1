"""A `Buffer`'s calls while others are in flight, and its handles on a later buffer."""

import gc

import torch
from deep_ep import Buffer, Config

from python.buffers import (
    CAP,
    dispatch,
    high_throughput_round,
    layout_of,
    low_latency_round,
    make_buffer,
)
from python.reference import Scene, assert_rounded, assert_same, quantised


def micro_batch(buffer, scene):
    """Yields between each send and its receive."""
    x, topk_idx, weights = scene.inputs()
    (data, scales), counts, handle, _, hook = buffer.low_latency_dispatch(
        x, topk_idx, CAP, scene.experts, round_scale=True, use_ue8m0=True, return_recv_hook=True
    )
    yield
    hook()
    due, due_scales = zip(*(quantised(each, rounded=True) for each in scene.xs), strict=True)
    scene.check_by_expert(counts, handle, (data, due))
    factors = (scales.flatten().view(torch.uint8).int() << 23).view(torch.float32)
    rows = (data.float() * factors.repeat_interleave(128).view(data.shape)).bfloat16()
    out = torch.empty_like(x)
    _, _, hook = buffer.low_latency_combine(
        scene.scaled_by_expert(rows), topk_idx, weights, handle, return_recv_hook=True, out=out
    )
    yield
    hook()
    own = due[scene.rank].float() * due_scales[scene.rank].repeat_interleave(128, 1)
    scene.xs[scene.rank] = own
    assert_rounded(out, scene.weighted_sum())
    yield


def test_two_micro_batches_alternate_in_inference_mode(ranks):
    @torch.inference_mode()
    def work(rank):
        buffer = make_buffer(rank, hidden=512)
        for layer in range(3):
            scenes = [Scene(rank, 2 * layer + batch, hidden=512) for batch in range(2)]
            turns = zip(*(micro_batch(buffer, scene) for scene in scenes), strict=True)
            assert len(list(turns)) == 3
        scene = Scene(rank)
        scene.choices = [each.masked_fill(each >= scene.local, -1) for each in scene.choices]
        assert rank.rank == 0 or not len(scene.gathered(scene.xs))
        high_throughput_round(buffer, scene, config=Buffer.get_dispatch_config(rank.world))

    ranks(2, work)


def test_low_latency_follows_a_combine_that_was_not_waited_for(ranks):
    def work(rank):
        buffer = make_buffer(rank, allow_mnnvl=True)
        config = Config(num_sms=24, num_max_nvl_chunked_send_tokens=16)
        chained = {"config": config, "async_finish": True, "allocate_on_comm_stream": True}
        for step in range(3):
            scene = Scene(rank, step)
            _, topk_idx, weights = scene.inputs()
            data, scales = zip(*map(quantised, scene.xs), strict=True)
            (rows, _), _, _, counts, handle, event = buffer.dispatch(
                tuple(rank.put(data[rank.rank], scales[rank.rank])),
                topk_idx=topk_idx,
                topk_weights=weights,
                **layout_of(buffer, topk_idx, scene.experts),
                expert_alignment=128,
                previous_event=Buffer.capture(),
                **chained,
            )
            event.current_stream_wait()
            assert_same(rows, scene.gathered(data))
            assert counts == scene.expert_counts(128)
            results = rank.put(scene.scaled_by_rank(scene.gathered(scene.xs)))
            combined, _, event = buffer.combine(
                results, handle, previous_event=Buffer.capture(), **chained
            )
            buffer.clean_low_latency_buffer(CAP, scene.hidden, scene.experts)
            low_latency_round(buffer, scene)
            event.current_stream_wait()
            assert_same(combined, scene.unweighted_sum())

    ranks(2, work)


def test_many_handles_outlive_their_buffer(ranks):
    """As when a trainer's later layer needs a larger buffer, which backward then uses for all."""

    def work(rank):
        first = make_buffer(rank, hidden=64)
        scenes = [Scene(rank, layer, hidden=64) for layer in range(8)]
        dispatched = [dispatch(first, scene) for scene in scenes]
        second = make_buffer(rank, hidden=1024)
        high_throughput_round(first, Scene(rank, hidden=64))
        del first
        gc.collect()
        high_throughput_round(second, Scene(rank, hidden=1024))
        for scene, (rows, _, _, _, handle, _) in zip(scenes[::-1], dispatched[::-1], strict=True):
            assert_same(second.dispatch(scene.inputs()[0], handle=handle)[0], rows)
            combined, _, _ = second.combine(scene.scaled_by_rank(rows), handle)
            assert_same(combined, scene.unweighted_sum())

    ranks(2, work)
