"""deep_ep's layout, dispatch and combine."""

import pytest
import torch
from deep_ep import Buffer, Config, EventOverlap

from python.buffers import dispatch, high_throughput_round, layout_of, make_buffer
from python.reference import Scene, assert_same, quantised, random


def check_layout(buffer, scene, nodes=None):
    choices, in_rank = scene.choices[scene.rank], scene.token_in_rank(scene.rank)
    by_rank, by_node, by_expert, found, event = buffer.get_dispatch_layout(
        scene.inputs()[1], scene.experts
    )
    assert_same(found, in_rank)
    assert_same(by_rank, in_rank.sum(0).int())
    assert_same(by_expert, choices[choices >= 0].bincount(minlength=scene.experts).int())
    assert event.event is None
    if nodes is None:
        assert by_node is None
    else:
        due = [in_rank[:, torch.tensor(nodes) == node].any(1).sum() for node in sorted(set(nodes))]
        assert_same(by_node, torch.stack(due).int())


def test_layout_dispatch_replay_and_combine(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        check_layout(buffer, scene)
        rows, indices, weights, counts, handle, event = dispatch(buffer, scene, expert_alignment=4)
        scene.check_received(rows, indices, weights)
        assert counts == scene.expert_counts(4)
        assert event.event is None
        assert len(handle) == 6
        assert_same(handle[0], scene.rank_prefix())

        others = [random(source + 50, count, 64) for source, count in enumerate(scene.tokens)]
        replayed, *middle, _ = buffer.dispatch(rank.put(others[rank.rank]), handle)
        assert middle == [None] * 4
        assert_same(replayed, scene.gathered(others))

        combined, summed, _ = buffer.combine(scene.scaled_by_rank(rows), handle, weights)
        assert_same(combined, scene.unweighted_sum())
        assert_same(summed, scene.weights[rank.rank] * (scene.choices[rank.rank] >= 0))
        biases = [random(seed, *combined.shape) for seed in (1, 2)]
        for bias, count in [(rank.put(biases[0]), 1), (tuple(rank.put(*biases)), 2)]:
            combined, summed, _ = buffer.combine(scene.scaled_by_rank(rows), handle, bias=bias)
            assert_same(combined, scene.unweighted_sum(*biases[:count]))
            assert summed is None

    ranks(3, work)


def test_fp8_travels_with_its_scales_whatever_their_strides(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank, hidden=512)
        data, scales = zip(*map(quantised, scene.xs), strict=True)
        own, own_scales = rank.put(data[rank.rank], scales[rank.rank])
        for given in (own_scales, own_scales.t().contiguous().t(), own_scales.view(torch.int32)):
            (rows, row_scales), *_, handle, _ = dispatch(buffer, scene, (own, given))
            (again, again_scales), *_ = buffer.dispatch((own, given), handle)
            for found, found_scales in ((rows, row_scales), (again, again_scales)):
                assert_same(found, scene.gathered(data))
                assert found_scales.dtype == given.dtype
                assert_same(found_scales.view(torch.float32), scene.gathered(scales))

    ranks(2, work)


def test_worst_case_rows_need_no_counts(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        worst, due = sum(scene.tokens), len(scene.gathered(scene.xs))
        rows, indices, weights, counts, handle, _ = dispatch(buffer, scene, num_worst_tokens=worst)
        assert (len(rows), len(indices), len(weights), counts) == (worst, worst, worst, [])
        scene.check_received(rows[:due], indices[:due], weights[:due])
        assert (indices[due:] == -1).all()
        combined, _, _ = buffer.combine(scene.scaled_by_rank(rows), handle)
        assert_same(combined, scene.unweighted_sum())

    ranks(2, work)


def test_shapes_that_deep_ep_refuses_and_empty_ranks(ranks):
    def work(rank):
        buffer = make_buffer(rank, hidden=2880)
        for seed, shape in enumerate(
            [
                {"hidden": 2880, "experts": 40, "topk": 32},
                {"hidden": 8, "experts": 7, "topk": 1},
                {"experts": 2, "topk": 2},
                {"tokens": [0, 300, 0]},
                {"tokens": [0, 0, 0]},
            ]
        ):
            high_throughput_round(buffer, Scene(rank, seed, **shape))
        scene = Scene(rank)
        scene.choices = [choices.int() for choices in scene.choices]
        high_throughput_round(buffer, scene)
        x, topk_idx, _ = scene.inputs()
        rows, indices, weights, counts, _, _ = buffer.dispatch(
            x, **layout_of(buffer, topk_idx, scene.experts)
        )
        assert_same(rows, scene.gathered(scene.xs))
        assert (indices, weights, counts) == (None, None, scene.expert_counts())

    ranks(3, work)


def test_across_nodes_the_handle_has_ten_items(on_store):
    nodes = [0, 0, 1, 1]

    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        check_layout(buffer, scene, nodes)
        *_, handle, _ = dispatch(buffer, scene)
        assert len(handle) == 10
        assert_same(handle[-4], scene.rank_prefix()[:, rank.rank])
        high_throughput_round(buffer, scene, nodes=[(0, 1), (2, 3)])

    on_store(4, work, nodes=nodes)


@pytest.mark.parametrize("allocate_on_comm_stream", [False, True])
def test_events_chain_asynchronous_calls(ranks, allocate_on_comm_stream):
    options = {"async_finish": True, "allocate_on_comm_stream": allocate_on_comm_stream}

    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        *layout, event = buffer.get_dispatch_layout(
            topk_idx, scene.experts, Buffer.capture(), **options
        )
        assert isinstance(event, EventOverlap) and event.event is not None
        by_rank, by_node, by_expert, in_rank = layout
        *received, _, handle, event = buffer.dispatch(
            *(x, None, by_rank, by_node, in_rank, by_expert, topk_idx, weights, 1, 0),
            *(Config(4), event),
            **options,
        )
        with event:
            unrelated = x.float().sum()
        scene.check_received(*received)
        combined, _, event = buffer.combine(scene.scaled_by_rank(received[0]), handle, **options)
        event.current_stream_wait()
        assert_same(combined, scene.unweighted_sum())
        torch.testing.assert_close(
            unrelated.cpu(), scene.xs[rank.rank].float().sum(), atol=0.1, rtol=0
        )

    ranks(2, work)


def test_rows_of_any_type_travel_and_three_types_are_summed(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        *_, handle, _ = dispatch(buffer, scene)
        came = torch.cat([scene.token_in_rank(s)[:, rank.rank] for s in scene.sources])
        scales = torch.arange(2 * len(came), dtype=torch.int32).view(-1, 2)
        own = slice(sum(scene.tokens[: rank.rank]), sum(scene.tokens[: rank.rank + 1]))
        bits = random(0, len(came), 64, dtype=torch.float32).view(torch.uint8)
        for dtype in (torch.uint8, torch.float8_e5m2, torch.int16, torch.float32, torch.float64):
            x = rank.put(bits[own]).view(dtype)
            assert_same(dispatch(buffer, scene, x)[0], bits[came].view(dtype))
            (rows, their_scales), *_ = buffer.dispatch((x, rank.put(scales[own])), handle)
            assert_same(rows, bits[came].view(dtype))
            assert_same(their_scales, scales[came])
        copies = scene.token_in_rank(rank.rank).sum(1, keepdim=True)
        for dtype in (torch.float16, torch.float32):
            x, bias = (random(seed, len(copies), 256, dtype=dtype) for seed in (rank.rank, 9))
            rows = buffer.dispatch(rank.put(x), handle)[0]
            combined, _, _ = buffer.combine(rows, handle, bias=rank.put(bias))
            assert_same(combined, (x.float() * copies + bias).to(dtype))

    ranks(2, work)
