"""Trains a pair of tensor-parallel Linears with overlap, beside one process's model.

torchrun --nproc-per-node 2 tensor_parallel.py
"""

import os

import torch
import torch.distributed as dist
from torch.nn.functional import gelu

import epd

TOKENS, HIDDEN, INNER, STEPS = 32, 256, 128, 8  # the first and third are each rank's
RATE = 4.0
TOLERANCE = 1e-4  # of a gradient's norm, since the sums differ in order


def distance(found: torch.Tensor | None, due: torch.Tensor) -> float:
    assert found is not None
    return float((found - due).norm() / due.norm())


def train(job: epd.Job) -> None:
    def random(rows: int, columns: int, scale: float) -> torch.Tensor:
        return (torch.randn(rows, columns) * scale).to(job.device).requires_grad_()

    def shard(whole: torch.Tensor | None, dimension: int) -> torch.Tensor:
        assert whole is not None
        return whole.detach().chunk(job.world, dimension)[job.rank].clone()

    torch.manual_seed(0)
    inner = job.world * INNER
    # The tokens are split by rows, the first Linear by columns, and the second by rows.
    wholes = [
        random(job.world * TOKENS, HIDDEN, 1),
        random(HIDDEN, inner, HIDDEN**-0.5),
        random(inner, HIDDEN, inner**-0.5),
    ]
    splits = [0, 1, 0]
    parts = [shard(*each).requires_grad_() for each in zip(wholes, splits, strict=True)]
    targets = wholes[0].detach().roll(1, 1).sin()
    optimizer = torch.optim.SGD([*wholes, *parts], lr=RATE)
    overlap = epd.Overlap(job, wholes[0].nbytes)

    for step in range(STEPS):
        optimizer.zero_grad()
        x, up, down = wholes
        due = (gelu(x @ up) @ down - targets).square().mean()
        due.backward()
        x, up, down = parts
        y = overlap.matmul_reduce_scatter(gelu(overlap.all_gather_matmul(x, up)), down)
        share = (y - shard(targets, 0)).square().mean() / job.world
        share.backward()
        loss = share.detach()
        epd.all_reduce(loss, group=job)
        worst = max(
            distance(loss, due.detach()),
            *(
                distance(part.grad, shard(whole.grad, split))
                for part, whole, split in zip(parts, wholes, splits, strict=True)
            ),
        )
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
