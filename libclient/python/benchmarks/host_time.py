"""The host's time in deep_ep's low-latency calls, and in building a Buffer. It needs a GPU.

torchrun --nproc-per-node 2 host_time.py
"""

import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from epd.deep_ep import Buffer

TOKENS, HIDDEN, EXPERTS, TOPK = 128, 7168, 256, 8
# A batch is short enough for the launch queue, so that no call waits for the GPU.
BATCHES, CALLS, BUILDS = 9, 32, 9


def report(what: str, samples: list[float], unit: str) -> None:
    """The median, and the first and last tenths."""
    low, middle, high = (sorted(samples)[len(samples) * tenth // 10] for tenth in (1, 5, 9))
    if dist.get_rank() == 0:
        print(f"{what:36}{middle:8.1f} {unit} ({low:.1f} to {high:.1f})")


def settle() -> None:
    torch.cuda.synchronize()
    dist.barrier()


def measure(
    what: str, call: Callable[[], Any], then: Callable[[Any], object] | None = None
) -> None:
    """`then` finishes a call that only sends, and is timed apart."""
    firsts, seconds = [], []
    for _ in range(BATCHES):
        settle()
        for _ in range(CALLS):
            started = time.perf_counter_ns()
            result = call()
            between = time.perf_counter_ns()
            if then:
                then(result)
            seconds.append((time.perf_counter_ns() - between) / 1e3)
            firsts.append((between - started) / 1e3)
            del result
    report(what, firsts, "us")
    if then:
        report("  and then", seconds, "us")


def build() -> Buffer:
    group = dist.group.WORLD
    size = Buffer.get_low_latency_rdma_size_hint(TOKENS, HIDDEN, dist.get_world_size(), EXPERTS)
    return Buffer(group, 0, size, low_latency_mode=True, explicitly_destroy=True)


def measure_builds() -> None:
    times = []
    for _ in range(1 + BUILDS):
        settle()
        started = time.perf_counter()
        buffer = build()
        times.append((time.perf_counter() - started) * 1e3)
        buffer.destroy()
    report("the first Buffer", times[:1], "ms")
    report(f"a Buffer of {buffer.num_rdma_bytes >> 20} MiB", times[1:], "ms")


def measure_calls(buffer: Buffer) -> None:
    x = torch.randn(TOKENS, HIDDEN, dtype=torch.bfloat16, device="cuda")
    weights, topk_idx = torch.rand(TOKENS, EXPERTS, device="cuda").topk(TOPK)
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, topk_idx, TOKENS, EXPERTS, use_fp8=False)
    assert isinstance(rows, torch.Tensor)

    def dispatch(**options: Any) -> Callable[[], Any]:
        return lambda: buffer.low_latency_dispatch(x, topk_idx, TOKENS, EXPERTS, **options)

    def combine(**options: Any) -> Callable[[], Any]:
        return lambda: buffer.low_latency_combine(rows, topk_idx, weights, handle, **options)

    measure("torch's add, for scale", lambda: weights + weights)
    for name, call in (("dispatch", dispatch), ("combine", combine)):
        measure(name, call())
        measure(f"{name} with a hook", call(return_recv_hook=True), lambda result: result[-1]())
        measure(
            f"{name} with an event",
            call(async_finish=True),
            lambda result: result[-2].current_stream_wait(),
        )
    settle()
    for name, calls in (
        ("one add", [lambda: weights + weights]),
        ("16 calls", [dispatch(), combine()] * 8),
    ):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for each in calls:
                each()
        measure(f"replaying a graph of {name}", graph.replay)


if __name__ == "__main__":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    torch.zeros(1, device="cuda")
    measure_builds()
    measure_calls(build())
    settle()
    dist.destroy_process_group()
