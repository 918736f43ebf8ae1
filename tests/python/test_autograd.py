"""MoE and the overlap helpers, with their gradients, beside one process's."""

import pytest
import torch

import epd
from python.buffers import CAP
from python.reference import Scene, assert_rounded, assert_same, quantised, random


@pytest.mark.parametrize("rows", [None, 40])
def test_moe_gives_gradients_of_tokens_and_weights(ranks, rows):
    def work(rank):
        scene = Scene(rank, experts=7)
        moe = epd.MoE(epd.Job(), hidden=scene.hidden, experts=7, topk=scene.topk)
        assert list(moe.local_experts) == [[0, 1, 2], [3, 4, 5], [6]][rank.rank]
        x, topk_idx, weights = scene.inputs()
        got = moe.dispatch(x.requires_grad_(), topk_idx, weights.requires_grad_(), rows=rows)
        count = len(scene.gathered(scene.xs))
        scene.check_received(*(each[:count] for each in got[:3]))
        assert got.expert_counts == ([] if rows else scene.expert_counts())
        assert len(got.x) == (rows or count)
        # The sum takes in other ranks' slots too, which must get no gradient from here.
        factors = got.topk_weights.sum(1, keepdim=True) * (rank.rank + 1)
        bias = rank.put(torch.zeros(len(got.x), 1)).requires_grad_()
        y = moe.combine((got.x.float() * factors + bias).bfloat16(), got.route)
        grad = random(7, *y.shape)
        torch.full_like(got.x, torch.nan)  # which the next allocation is likely to get
        y.backward(rank.put(grad))
        assert not any(each[count:].any() for each in (got.x, got.topk_weights, bias.grad))

        own = scene.xs[rank.rank].float().requires_grad_()
        own_weights = scene.weights[rank.rank].requires_grad_()
        due = own * (own_weights * (scene.owners(rank.rank) + 1)).sum(1, keepdim=True)
        due.backward(grad.float())
        assert_rounded(y.detach(), due.detach(), ulps=2)
        assert_rounded(x.grad, own.grad, ulps=2)
        torch.testing.assert_close(weights.grad.cpu(), own_weights.grad, atol=1e-2, rtol=1e-4)

    ranks(3, work)


def test_moe_takes_lazy_gradients(on_store):
    def work(rank):
        moe = epd.MoE(epd.Job(), hidden=128, experts=2, topk=1)
        x, weights = rank.put(torch.ones(1, 128), torch.ones(1, 1))
        got = moe.dispatch(x.requires_grad_(), rank.put(torch.tensor([[0]])), weights)
        y = moe.combine(got.x, got.route)
        if rank.rank:
            y.sgn().sum().backward()  # whose gradient has no memory
        else:
            y.backward(torch._neg_view(torch.ones_like(y)))
        assert x.grad.unique().tolist() == [0 if rank.rank else -1]

    on_store(2, work)


def test_moe_at_low_latency_and_with_masks(ranks):
    def work(rank):
        job, scene = epd.Job(), Scene(rank)
        moe = epd.MoE(job, hidden=256, experts=scene.experts, topk=3, token_cap=CAP, shrink=True)
        x, topk_idx, weights = scene.inputs()
        (data, scales), counts, handle = moe.low_latency_dispatch(x, topk_idx, format="fp8")
        due, due_scales = zip(*map(quantised, scene.xs), strict=True)
        scene.check_by_expert(counts, handle, (data, due), (scales, due_scales))
        moe.set_mask(1 - rank.rank)
        for lost in ([1 - rank.rank], []):
            assert moe.masks().tolist() == [peer in lost for peer in range(2)]
            scene = Scene(rank, lost=lost)
            rows, _, handle = moe.low_latency_dispatch(x, topk_idx)
            y = moe.low_latency_combine(scene.scaled_by_expert(rows), topk_idx, weights, handle)
            assert_rounded(y, scene.weighted_sum())
            moe.clear_masks()
        with pytest.raises(ValueError, match="x requires a gradient"):
            moe.low_latency_dispatch(x.requires_grad_(), topk_idx)
        moe.close()
        with pytest.raises(epd.Error, match="closed"):
            moe.masks()

    ranks(2, work)


def whole_numbers(seed, *shape):
    """Their products are exact, in any order."""
    return random(seed, *shape, dtype=torch.float32).div(4).round()


@pytest.mark.parametrize(("rows", "inner", "columns"), [(6, 20, 300), (1, 3, 5), (0, 8, 8)])
def test_overlapped_products_and_their_gradients(ranks, rows, inner, columns):
    def work(rank):
        world, mine = rank.world, slice(rank.rank * rows, (rank.rank + 1) * rows)
        overlap = epd.Overlap(epd.Job(), 4 * world * rows * columns, pieces=3)
        x = whole_numbers(0, world * rows, columns).requires_grad_()
        ups = whole_numbers(1, world, columns, inner).requires_grad_()
        downs = whole_numbers(2, world, columns, inner).requires_grad_()
        grad = whole_numbers(3, world * rows, columns)
        hidden = x @ ups
        due = (hidden @ downs.mT).sum(0)
        due.backward(grad)

        for _ in range(2):
            parts = rank.put(
                *(each.detach() for each in (x[mine], ups[rank.rank], downs[rank.rank]))
            )
            shard, up, down = (part.requires_grad_() for part in parts)
            gathered = overlap.all_gather_matmul(shard, up)
            y = overlap.matmul_reduce_scatter(gathered, down.t())
            y.backward(rank.put(grad[mine]))
            for found, wanted in [
                (gathered, hidden[rank.rank]),
                (y, due[mine]),
                (shard.grad, x.grad[mine]),
                (up.grad, ups.grad[rank.rank]),
                (down.grad, downs.grad[rank.rank]),
            ]:
                assert_same(found + 0, wanted + 0)  # the sum makes -0 a 0

    ranks(3, work)
