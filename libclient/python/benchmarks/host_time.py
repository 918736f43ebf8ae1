"""The host's and the GPU's time in the drop-ins' low-latency calls, and the time to build a Buffer.

It needs a GPU, and is one rank. A call's GPU time is that of a graph of such calls. Beside it is a
graph of only libepd's calls, with the very structs and streams that the drop-in has used.
"""

import argparse
import cProfile
import ctypes
import pstats
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.distributed as dist

from epd import deep_ep
from epd._base.library import check, lib
from epd._moe.buffer import MoeBuffer
from epd._runtime import torch_fast
from epd.mori import cco, ops, shmem
from epd.mori.ops import dispatch_combine_v2

TOKENS, HIDDEN, EXPERTS, TOPK = 128, 7168, 256, 8
SCALE_BLOCK = 128
# A batch is short enough for the launch queue, so that no call waits for the GPU.
BATCHES, CALLS, BUILDS = 9, 32, 9
CAPTURED, REPLAYS = 16, 15


class Case(NamedTuple):
    name: str
    call: Callable[[], Any]
    finish: Callable[[Any], object] | None = None  # given the call's results: receives, or waits


class Batch(NamedTuple):
    x: torch.Tensor
    fp8: torch.Tensor
    scales: torch.Tensor
    topk_idx: torch.Tensor
    weights: torch.Tensor


def run(case: Case, times: int) -> None:
    for _ in range(times):
        results = case.call()
        if case.finish:
            case.finish(results)
        del results


def host_times(case: Case) -> tuple[list[float], list[float]]:
    """Returns the microseconds of each call, and of finishing it."""
    calls, finishes = [], []
    for _ in range(1 + BATCHES):
        torch.cuda.synchronize()
        for _ in range(CALLS):
            started = time.perf_counter_ns()
            results = case.call()
            between = time.perf_counter_ns()
            if case.finish:
                case.finish(results)
            finishes.append((time.perf_counter_ns() - between) / 1e3)
            calls.append((between - started) / 1e3)
            del results
    return calls[CALLS:], finishes[CALLS:]


def profile(case: Case) -> list[str]:
    """Returns each function's own microseconds in one call, with the profiler's overhead."""
    profiler = cProfile.Profile()
    for _ in range(BATCHES):
        torch.cuda.synchronize()
        profiler.runcall(run, case, CALLS)
    stats: Any = pstats.Stats(profiler).strip_dirs()
    return [
        f"{own * 1e6 / (BATCHES * CALLS):6.2f} {count / (BATCHES * CALLS):3.0f} x {file}:{name}"
        for (file, _, name), (count, _, own, *_) in sorted(
            stats.stats.items(), key=lambda item: -item[1][2]
        )
    ]


def captured(step: Callable[[], None]) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # as torch.cuda.graph does, less its garbage collection
        graph.capture_begin()
        step()
        graph.capture_end()
    return graph


def replay_time(graph: torch.cuda.CUDAGraph) -> float:
    """Returns the microseconds of one call. A first replay keeps the GPU busy for the launch."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3 / CAPTURED


def beside_c(case: Case) -> list[float]:
    """Returns the host's time in libepd's call, and the GPU's in the drop-in's and libepd's."""
    start = MoeBuffer.start
    launches: list[tuple[Any, int, bytes, Any]] = []
    sides: list[Any] = []

    def noting(
        buffer: MoeBuffer, function: Any, packed: bytes, inflight: Any = None, on_side: bool = False
    ) -> Any:
        ticket = None if inflight is None else ctypes.c_uint64()
        launches.append((function, buffer.pointer, packed, ticket))
        side = buffer.order.side
        sides.append(side if on_side or side == torch.cuda.current_stream() else None)
        return start(buffer, function, packed, inflight, on_side)

    def in_c(function: Any, moe: int, packed: bytes, ticket: Any, side: Any = None) -> Case:
        stream = torch.cuda.current_stream().cuda_stream
        return Case(
            case.name,
            partial(function, moe, packed, ticket, stream if side is None else side.cuda_stream),
            lambda status: check(
                status if status or ticket is None else lib.epd_moe_ll_receive(moe, ticket, stream)
            ),
        )

    def through_c() -> None:
        current = torch.cuda.current_stream()
        for launch, side in zip(launches, sides, strict=True):
            _, call, finish = in_c(*launch, side)
            if side is not None:
                side.wait_stream(current)
            status = call()
            if side is not None:
                current.wait_stream(side)
            assert finish
            finish(status)

    with mock.patch.object(MoeBuffer, "start", noting):
        drop_in = captured(partial(run, case, CAPTURED))
    assert len(launches) == CAPTURED, f"{case.name} is not one low-latency call"
    graphs = drop_in, captured(through_c)
    times = [[replay_time(graph) for graph in graphs] for _ in range(REPLAYS)]
    host, _ = host_times(in_c(*launches[-1]))
    torch.cuda.synchronize()  # before the graph's memory goes
    return [statistics.median(each) for each in (host, *zip(*times, strict=True))]


def report(case: Case, is_exchange: bool = True) -> float:
    calls, finishes = host_times(case)
    median, tenths = statistics.median(calls), statistics.quantiles(calls, n=10)
    line = f"{case.name:40}{median:6.1f} ({tenths[0]:4.1f} to {tenths[-1]:4.1f})"
    line += f"{statistics.median(finishes):7.1f}" if case.finish else " " * 7
    if is_exchange:
        host_in_c, gpu, gpu_in_c = beside_c(case)
        line += f"{host_in_c:7.1f}{gpu:7.1f}{gpu_in_c:7.1f}{gpu / gpu_in_c:7.3f}"
    print(line, flush=True)
    return median


def torch_cases(batch: Batch) -> Iterator[Case]:
    """What torch takes, for scale."""
    weights, stream, event = batch.weights, torch.cuda.Stream(), torch.cuda.Event()
    allocate, _ = torch_fast.allocators(weights.device)
    layout = (TOKENS, TOPK), (TOPK, 1), weights.dtype
    yield Case("torch's a + a", lambda: weights + weights)
    yield Case("torch's allocation", lambda: allocate(*layout))
    yield Case(
        "torch's event: record, then wait",
        lambda: torch_fast.record_event(event, stream),
        lambda _: torch_fast.wait_event(event, stream),
    )


wait_for = deep_ep.EventOverlap.current_stream_wait


def v1_buffer() -> deep_ep.Buffer:
    size = deep_ep.Buffer.get_low_latency_rdma_size_hint(TOKENS, HIDDEN, 1, EXPERTS)
    return deep_ep.Buffer(dist.group.WORLD, 0, size, low_latency_mode=True)


def v1_cases(batch: Batch) -> Iterator[Case]:
    buffer, (x, _, _, topk_idx, weights) = v1_buffer(), batch
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, topk_idx, TOKENS, EXPERTS, use_fp8=False)
    assert isinstance(rows, torch.Tensor)

    def dispatch(hook: bool, event: bool) -> Any:
        return buffer.low_latency_dispatch(
            x, topk_idx, TOKENS, EXPERTS, async_finish=event, return_recv_hook=hook
        )

    def combine(hook: bool, event: bool) -> Any:
        return buffer.low_latency_combine(
            rows, topk_idx, weights, handle, async_finish=event, return_recv_hook=hook
        )

    for call in (dispatch, combine):
        name = f"V1 {call.__name__}"
        yield Case(name, partial(call, False, False))
        yield Case(f"{name}, hook", partial(call, True, False), lambda got: got[-1]())
        yield Case(f"{name}, async", partial(call, False, True), lambda got: wait_for(got[-2]))


def v2_cases(batch: Batch) -> Iterator[Case]:
    """Plain rows as vLLM has them, and expanded ones as SGLang does."""
    _, fp8, scales, topk_idx, weights = batch
    shape: dict[str, Any] = {"num_max_tokens_per_rank": TOKENS, "hidden": HIDDEN, "num_topk": TOPK}
    assert dist.group.WORLD
    buffer = deep_ep.ElasticBuffer(dist.group.WORLD, use_fp8_dispatch=True, **shape)
    later = deep_ep.EPBuffer(dist.group.WORLD, use_fp8_dispatch=True, **shape)

    def dispatch(expands: bool, is_async: bool, after: Any = None) -> Any:
        return buffer.dispatch(
            (fp8, scales), topk_idx, weights, None, EXPERTS, do_cpu_sync=False, do_expand=expands,
            async_with_compute_stream=is_async, previous_event=after,
        )  # fmt: skip

    def combine(expands: bool, is_async: bool, after: Any = None) -> Any:
        rows, handle = combined[expands]
        return buffer.combine(
            rows, handle, async_with_compute_stream=is_async, previous_event=after
        )

    def deferred_dispatch() -> Any:
        return later.dispatch(
            (fp8, scales), topk_idx, weights, None, EXPERTS, do_cpu_sync=False,
            async_with_compute_stream=True, defer_epilogue=True,
        )  # fmt: skip

    def deferred_combine() -> Any:
        rows = combined[False][0]
        return later.combine(rows, its_handle, async_with_compute_stream=True, defer_epilogue=True)

    def after_event(call: Callable[..., Any]) -> Any:
        return call(False, True, buffer.capture())

    combined = [
        (torch.zeros_like(rows, dtype=torch.bfloat16), handle)
        for (rows, _), _, _, handle, _ in (dispatch(False, False), dispatch(True, False))
    ]
    its_handle = wait_for(deferred_dispatch())[-1]
    for call, deferred in ((dispatch, deferred_dispatch), (combine, deferred_combine)):
        name = f"V2 {call.__name__}"
        yield Case(name, partial(call, False, False))
        yield Case(f"{name}, expanded", partial(call, True, False))
        yield Case(f"{name}, async", partial(call, False, True), lambda got: wait_for(got[-1]))
        yield Case(f"{name}, deferred", deferred, wait_for)
        name += ", after capture()"
        yield Case(name, partial(after_event, call), lambda got: wait_for(got[-1]))


def mori_cases(batch: Batch) -> Iterator[Case]:
    indices = batch.topk_idx.int()
    inputs = batch.fp8, batch.weights, batch.scales, indices
    rows = torch.zeros_like(batch.x)
    shape: dict[str, Any] = {
        "rank": 0,
        "world_size": 1,
        "hidden_dim": HIDDEN,
        "max_num_inp_token_per_rank": TOKENS,
        "num_experts_per_rank": EXPERTS,
        "num_experts_per_token": TOPK,
        "scale_dim": HIDDEN // SCALE_BLOCK,
        "scale_type_size": batch.scales.itemsize,
    }
    shmem.shmem_torch_process_group_init(dist.distributed_c10d._get_default_group().group_name)
    first = ops.EpDispatchCombineOp(
        ops.EpDispatchCombineConfig(batch.fp8.dtype, max_token_type_size=rows.itemsize, **shape)
    )
    yield Case("MORI's first, dispatch", partial(first.dispatch, *inputs))
    send = partial(first.dispatch_send, *inputs)
    yield Case("MORI's first, dispatch, split", send, lambda _: first.dispatch_recv())
    first.dispatch(*inputs)
    yield Case("MORI's first, combine", partial(first.combine, rows, None, indices))
    first.dispatch(*inputs)
    send = partial(first.combine_send, rows, None, indices)
    yield Case("MORI's first, combine, split", send, lambda _: first.combine_recv())

    config = dispatch_combine_v2.EpDispatchCombineConfig(
        dispatch_data_type=batch.fp8.dtype, combine_data_type=rows.dtype, **shape
    )
    comm = cco.Communicator.init(1, 0, cco.Communicator.get_unique_id())
    second = dispatch_combine_v2.EpDispatchCombineOp(config, comm)
    yield Case("MORI's second, dispatch", lambda: second.dispatch(*inputs, return_routing=True))
    routing = second.dispatch(*inputs, return_routing=True)[-1]
    yield Case("MORI's second, combine", lambda: second.combine(rows, routing=routing))
    rows, routing = second.combine_in_view(), second.dispatch(*inputs, return_routing=True)[-1]
    yield Case("MORI's second, combine in its view", lambda: second.combine(rows, routing=routing))


def report_builds() -> None:
    """The memory is right only while no other process uses the GPU."""
    times, taken = [], []
    for _ in range(1 + BUILDS):
        free, started = torch.cuda.mem_get_info()[0], time.perf_counter()
        buffer = v1_buffer()
        times.append((time.perf_counter() - started) * 1e3)
        taken.append((free - torch.cuda.mem_get_info()[0]) >> 20)
        buffer.destroy()
    print(
        f"for a hint of {buffer.num_rdma_bytes >> 20} MiB, the first Buffer takes {times[0]:.1f} ms"
        f" and {taken[0]} MiB, and a later one {statistics.median(times[1:]):.1f} ms and"
        f" {taken[-1]} MiB"
    )


def main() -> None:
    apis = {"v1": v1_cases, "v2": v2_cases, "mori": mori_cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--api", choices=apis, action="append", help="only this one")
    parser.add_argument("--profile", action="store_true", help="of each API's slowest call")
    options = parser.parse_args()
    dist.init_process_group(
        "gloo", store=torch._C._distributed_c10d.HashStore(), rank=0, world_size=1
    )
    x = torch.randn(TOKENS, HIDDEN, device="cuda").bfloat16()
    fp8 = torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn
    weights, topk_idx = torch.rand(TOKENS, EXPERTS, device="cuda").topk(TOPK)
    scales = torch.ones(TOKENS, HIDDEN // SCALE_BLOCK, device="cuda")
    batch = Batch(x, x.to(fp8), scales, topk_idx, weights)
    print(torch.cuda.get_device_name(), "and torch", torch.__version__)
    report_builds()
    print(f"{'us':40}{'host':>6} (1st, 9th 10th)  then   in C    GPU   in C  ratio")
    for case in torch_cases(batch):
        report(case, is_exchange=False)
    for api in options.api or apis:
        # Each is profiled in its turn, since a case may depend on the calls before it.
        results = [
            (report(case), case.name, profile(case) if options.profile else [])
            for case in apis[api](batch)
        ]
        if options.profile:
            _, name, lines = max(results)
            print(f"{name}:", *lines, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
