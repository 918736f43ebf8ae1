"""A MoE layer's forward and backward pass: eager, compiled whole, and compiled into CUDA graphs.

torchrun --nproc-per-node 1 compiled_moe.py
"""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters

import epd

TOKENS, HIDDEN, INNER, EXPERTS, TOPK = 512, 1024, 256, 8, 2
ROUNDS, STEPS = 9, 20

Tensor = torch.Tensor


class Layer(torch.nn.Module):
    """Each local expert multiplies every row, so that no shape depends on the routing."""

    def __init__(self, moe: epd.MoE) -> None:
        super().__init__()
        self.moe, self.local = moe, len(moe.local_experts)
        self.router = torch.nn.Linear(HIDDEN, EXPERTS, bias=False)
        self.up = torch.nn.Linear(HIDDEN, 2 * self.local * INNER, bias=False)
        self.down = torch.nn.Linear(self.local * INNER, HIDDEN, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        weights, topk_idx = self.router(x).float().softmax(1).topk(TOPK)
        got = self.moe.dispatch(x, topk_idx, weights, rows=TOKENS * self.moe.job.world)
        is_chosen = got.topk_idx[:, :, None] == torch.arange(self.local, device=x.device)
        factors = (got.topk_weights[:, :, None] * is_chosen).sum(1).to(x.dtype)
        gate, up = self.up(got.x).view(-1, 2, self.local, INNER).unbind(1)
        inner = torch.nn.functional.silu(gate) * up * factors[:, :, None]
        return x + self.moe.combine(self.down(inner.flatten(1)), got.route)


def time_steps(job: epd.Job, layer: Layer, run: Callable[[Tensor], Tensor]) -> float:
    """Returns the microseconds of a step. Each has other tokens, and so another routing."""
    batches = torch.randn(STEPS, TOKENS, HIDDEN, dtype=torch.bfloat16, device=job.device)
    inputs, grad = [x.clone().requires_grad_() for x in batches], torch.ones_like(batches[0])
    parameters = list(layer.parameters())
    job.synchronize()
    dist.barrier()
    started = time.perf_counter()
    for x in inputs:
        torch.autograd.grad(run(x), [x, *parameters], grad)
    if job.device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / STEPS * 1e6


def main(job: epd.Job) -> None:
    moe = epd.MoE(job, hidden=HIDDEN, experts=EXPERTS, topk=TOPK)
    layer = Layer(moe).to(job.device, torch.bfloat16)
    ways: dict[str, Any] = {"eager": layer, "compiled": torch.compile(layer, fullgraph=True)}
    if job.device.type == "cuda":
        ways["in CUDA graphs"] = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for run in ways.values():
        time_steps(job, layer, run)
    graphs = counters["stats"]["unique_graphs"]
    # The ways take turns, so that a change in the machine's load falls on all of them.
    rounds = [[time_steps(job, layer, run) for run in ways.values()] for _ in range(ROUNDS)]
    if job.rank == 0:
        for name, times in zip(ways, zip(*rounds, strict=True), strict=True):
            median = statistics.median(times)
            print(f"{name:16}{median:9.0f} us a step ({min(times):.0f} to {max(times):.0f})")
        print(f"{counters['stats']['unique_graphs'] - graphs} recompilations")


if __name__ == "__main__":
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    with epd.Job() as joined:
        main(joined)
    dist.destroy_process_group()
