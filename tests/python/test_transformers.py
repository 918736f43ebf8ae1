"""A block of a real model, with its experts spread over the ranks."""

import copy

import pytest
import torch

import epd
from python.buffers import make_buffer

EXPERTS, TOPK, HIDDEN, TOKENS = 8, 3, 128, 16


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.long),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def device(request):
    return request.param


class SpreadExperts(torch.nn.Module):
    """Stands in for the block's experts, and keeps only this rank's."""

    def __init__(self, experts, moe):
        super().__init__()
        self.moe, self.local = moe, experts
        own = slice(moe.local_experts.start, moe.local_experts.stop)
        experts.num_experts = len(moe.local_experts)
        for name, parameter in list(experts.named_parameters()):
            setattr(experts, name, torch.nn.Parameter(parameter[own].clone()))

    def forward(self, x, topk_idx, weights):
        got = self.moe.dispatch(x, topk_idx, weights.float())
        # Slots of other ranks' experts have a weight of 0.
        rows = self.local(got.x, got.topk_idx.clamp(min=0), got.topk_weights.to(x.dtype))
        return self.moe.combine(rows, got.route)


class ServedExperts(torch.nn.Module):
    """The same, through deep_ep's low-latency calls."""

    def __init__(self, local, buffer):
        super().__init__()
        self.local, self.buffer = local, buffer

    def forward(self, x, topk_idx, weights):
        rows, counts, handle, _, _ = self.buffer.low_latency_dispatch(
            x, topk_idx, TOKENS, EXPERTS, use_fp8=False
        )
        for expert, count in enumerate(counts.tolist()):
            chosen = topk_idx.new_full((count, 1), expert)
            rows[expert, :count] = self.local(rows[expert, :count], chosen, x.new_ones(count, 1))
        return self.buffer.low_latency_combine(rows, topk_idx, weights.float(), handle)[0]


def assert_near(found, due):
    assert (found.float() - due.float()).norm() < 0.02 * due.float().norm()


def test_a_qwen3_block_matches_the_unsharded_one(ranks):
    qwen = pytest.importorskip(
        "transformers.models.qwen3_moe.modeling_qwen3_moe", reason="it needs transformers 5"
    )

    def work(rank):
        torch.manual_seed(0)
        config = qwen.Qwen3MoeConfig(
            hidden_size=HIDDEN,
            moe_intermediate_size=64,
            num_experts=EXPERTS,
            num_experts_per_tok=TOPK,
        )
        whole = qwen.Qwen3MoeSparseMoeBlock(config)
        for parameter in whole.parameters():
            torch.nn.init.normal_(parameter, std=HIDDEN**-0.5)
        whole.to(rank.device, torch.bfloat16)
        block, moe = (
            copy.deepcopy(whole),
            epd.MoE(epd.Job(), hidden=HIDDEN, experts=EXPERTS, topk=TOPK),
        )
        block.experts = SpreadExperts(block.experts, moe)
        batches = rank.put(torch.randn(rank.world, 1, TOKENS, HIDDEN).bfloat16()).requires_grad_()
        x = batches[rank.rank].detach().requires_grad_()

        due = [whole(batch) for batch in batches]
        sum(each.float().square().sum() for each in due).backward()
        y = block(x)
        y.float().square().sum().backward()
        assert_near(y, due[rank.rank])
        assert_near(x.grad, batches.grad[rank.rank])
        epd.all_reduce(block.gate.weight.grad)
        assert_near(block.gate.weight.grad, whole.gate.weight.grad)
        for name, parameter in block.experts.local.named_parameters():
            assert_near(parameter.grad, getattr(whole.experts, name).grad[list(moe.local_experts)])

        block.experts = ServedExperts(
            block.experts.local, make_buffer(rank, HIDDEN, TOKENS, EXPERTS)
        )
        with torch.no_grad():
            assert_near(block(x), due[rank.rank])

    ranks(2, work)
