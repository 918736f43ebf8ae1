"""Trains a small MoE layer whose experts are spread over the ranks, beside one process's model.

torchrun --nproc-per-node 2 train_moe.py
"""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn

import epd

TOKENS, HIDDEN, EXPERTS, TOPK, STEPS = 64, 64, 8, 2, 8
RATE = 30.0
TOLERANCE = 0.02  # of a gradient's norm: tokens travel as BF16, and the sums differ in order


class Layer(nn.Module):
    """With a `moe`, it keeps only this rank's experts."""

    def __init__(self) -> None:
        super().__init__()
        self.moe: epd.MoE | None = None
        self.embed = nn.Linear(HIDDEN, HIDDEN)
        self.router = nn.Linear(HIDDEN, EXPERTS, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN))
            for _ in range(EXPERTS)
        )

    def spread(self, moe: epd.MoE) -> None:
        self.moe = moe
        self.experts = nn.ModuleList(self.experts[index] for index in moe.local_experts)

    def run_experts(
        self, x: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        y = x * weights.sum() * 0  # so that a rank with no experts joins the backward pass too
        for index, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == index)
            y = y.index_add(0, rows, expert(x[rows]) * weights[rows, slots, None])
        return y

    def forward(self, tokens: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        weights = self.router(tokens).softmax(-1).gather(1, chosen)
        x = self.embed(tokens).bfloat16()
        if self.moe is None:
            return self.run_experts(x.float(), chosen, weights)
        got = self.moe.dispatch(x, chosen, weights)
        y = self.run_experts(got.x.float(), got.topk_idx, got.topk_weights)
        return self.moe.combine(y.bfloat16(), got.route).float()

    def shared_parameters(self) -> list[nn.Parameter]:
        return [*self.embed.parameters(), *self.router.parameters()]


def distance(found: torch.Tensor | None, due: torch.Tensor | None) -> float:
    assert found is not None and due is not None
    return float((found - due).norm() / due.norm().clamp(min=1e-12))


def train(job: epd.Job) -> None:
    torch.manual_seed(0)
    whole = Layer().to(job.device)
    layer = copy.deepcopy(whole)
    moe = epd.MoE(job, hidden=HIDDEN, experts=EXPERTS, topk=TOPK)
    layer.spread(moe)
    pairs = list(zip(layer.shared_parameters(), whole.shared_parameters(), strict=True))
    for expert, index in zip(layer.experts, moe.local_experts, strict=True):
        pairs += zip(expert.parameters(), whole.experts[index].parameters(), strict=True)
    optimizer = torch.optim.SGD([*layer.parameters(), *whole.parameters()], lr=RATE)
    tokens = torch.randn(job.world * TOKENS, HIDDEN).to(job.device)
    targets = tokens.roll(1, 1).sin()
    mine = slice(job.rank * TOKENS, (job.rank + 1) * TOKENS)

    for step in range(STEPS):
        optimizer.zero_grad()
        # Chosen once, since rounding could break a tie differently in the two models.
        chosen = whole.router(tokens).topk(TOPK).indices
        due = (whole(tokens, chosen) - targets).square().mean()
        due.backward()
        share = (layer(tokens[mine], chosen[mine]) - targets[mine]).square().mean() / job.world
        share.backward()
        loss = share.detach()
        epd.all_reduce(loss, group=job)
        for parameter in layer.shared_parameters():
            assert parameter.grad is not None
            epd.all_reduce(parameter.grad, group=job)
        worst = max(distance(loss, due.detach()), *(distance(a.grad, b.grad) for a, b in pairs))
        if job.rank == 0:
            print(
                f"step {step}: loss {loss:.5f}, in one process {due:.5f};",
                f"gradients within {worst:.1e}",
            )
        if not worst <= TOLERANCE:
            raise SystemExit(f"rank {job.rank} differs from the model of one process by {worst}")
        optimizer.step()


if __name__ == "__main__":
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    with epd.Job() as job:
        train(job)
    dist.destroy_process_group()
