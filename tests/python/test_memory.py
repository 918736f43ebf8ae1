"""The memory that deep_ep's Buffer takes, of the sizes that it is given."""

import gc
import types
from pathlib import Path

import pytest
import torch
from deep_ep import Buffer

import epd
from python.buffers import CAP, high_throughput_round, low_latency_round
from python.reference import Scene, assert_rounded

MIB = 1 << 20
TOKENS, HIDDEN, EXPERTS = 128, 7168, 256
DEEP_EPS_BYTES = 1820 * MIB  # for that shape, on any number of ranks
VLLMS_BYTES = 1024 * MIB


def low_latency_hint(world):
    return Buffer.get_low_latency_rdma_size_hint(TOKENS, HIDDEN, world, EXPERTS)


def vllm_decoding(world):
    return VLLMS_BYTES, low_latency_hint(world), True


def vllm_prefilling(world):
    return VLLMS_BYTES, VLLMS_BYTES if world > 8 else 0, False


def sglang_decoding(world):
    return 0, low_latency_hint(world), True


def sglang_in_both_modes(world):
    config = Buffer.get_dispatch_config(world)
    rdma = max(config.get_rdma_buffer_size_hint(2 * HIDDEN, world), low_latency_hint(world))
    return config.get_nvl_buffer_size_hint(2 * HIDDEN, world), rdma, True


def mapped_heaps():
    """The bytes of host memory that hold heaps, of this rank and of its peers on `store`."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if "memfd:epd-heap" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.mark.parametrize("device", ["cpu"])  # a GPU's free memory changes with all who use it
def test_8_ranks_take_a_quarter_of_deep_eps_memory_with_vllms_arguments(on_store):
    def work(rank):
        buffer = Buffer(rank.group, *vllm_decoding(rank.world))
        assert buffer.num_rdma_bytes <= mapped_heaps() / rank.world <= DEEP_EPS_BYTES / 4

    on_store(8, work)


@pytest.mark.parametrize(("world", "share"), [(8, 1 / 4), (64, 1 / 2)])
@pytest.mark.parametrize(
    "arguments", [vllm_decoding, vllm_prefilling, sglang_decoding, sglang_in_both_modes]
)
def test_the_heap_that_a_servers_buffer_joins_with(monkeypatch, arguments, world, share):
    """No test machine has the memory for 64 such ranks, so this stops at the join."""

    def refuse_to_join(_transport, _device, heap_size, **_):
        raise MemoryError(heap_size)

    monkeypatch.setattr(epd._moe.buffer, "JobHandle", refuse_to_join)
    monkeypatch.setattr(epd.deep_ep.buffer, "choose_device", lambda _: torch.device("cpu"))
    nvl, rdma, is_low_latency = arguments(world)
    with pytest.raises(MemoryError) as join:
        Buffer(types.SimpleNamespace(rank=lambda: 0, size=lambda: world), nvl, rdma, is_low_latency)
    (heap_size,) = join.value.args
    assert heap_size <= DEEP_EPS_BYTES * share
    if is_low_latency:
        needed = epd._moe.buffer.low_latency_bytes(HIDDEN, EXPERTS, 8, TOKENS, world, False)
        assert heap_size >= needed


def test_a_shape_that_fits_only_the_limit_gets_a_second_buffer(ranks):
    cap, shape = 256, {"hidden": 4096, "topk": 8, "experts": 16}

    def work(rank):
        # So that a limit of 64 MiB is more than high throughput can use, as vLLM's is.
        epd.deep_ep._memory._FULL_SPEED_HIDDEN = 8
        hint = Buffer.get_low_latency_rdma_size_hint(CAP, 256, rank.world, 8)
        buffer, heaps = (
            Buffer(rank.group, 64 * MIB, hint, True),
            epd._runtime.job_handle._job_handles,
        )
        small, large = Scene(rank), Scene(rank, **shape)
        x, topk_idx, weights = large.inputs()
        low_latency_round(buffer, small)
        with pytest.raises(epd.Error, match=r"needs a MoE buffer of .* num_rdma_bytes"):
            buffer.low_latency_dispatch(x, topk_idx, 8 * cap, 2)
        if rank.device.type == "cuda":
            with (
                torch.cuda.graph(torch.cuda.CUDAGraph()),
                pytest.raises(ValueError, match="cannot take more in a graph"),
            ):
                buffer.low_latency_dispatch(x + 0, topk_idx, cap, large.experts)
        assert len(heaps) == 1

        *_, hook = buffer.low_latency_dispatch(*small.inputs()[:2], CAP, 8, return_recv_hook=True)
        rows, counts, handle, event, _ = buffer.low_latency_dispatch(
            x, topk_idx, cap, large.experts, use_fp8=False, async_finish=True
        )
        hook()
        event.current_stream_wait()
        large.check_by_expert(counts, handle, (rows, large.xs))
        buffer.get_next_low_latency_combine_buffer(handle).copy_(large.scaled_by_expert(rows))
        combined, _, _ = buffer.low_latency_combine(rows, topk_idx, weights, handle, zero_copy=True)
        assert_rounded(combined, large.weighted_sum())
        high_throughput_round(buffer, small)
        low_latency_round(buffer, large, cap)
        assert len(heaps) == 2
        rank.barrier()
        if rank.rank == 0:
            buffer.destroy()
        else:
            del buffer, event, hook
            gc.collect()
        assert not heaps

    ranks(2, work, EPD_ON_FAULT="continue")


def test_with_shrink_a_rounded_hint_serves_a_first_call_that_lacks_a_rank(on_store):
    def work(rank):
        hint = Buffer.get_low_latency_rdma_size_hint(CAP, 512, rank.world, 128)
        buffer = Buffer(rank.group, 0, hint + 4096, True, enable_shrink=True)
        rank.lose(1)
        low_latency_round(buffer, Scene(rank, hidden=512, experts=128, topk=32, lost=[1]))

    on_store(3, work, dying=[1])


def test_with_shrink_the_largest_of_two_hints_serves_both_shapes(on_store):
    def work(rank):
        many, few = (
            Buffer.get_low_latency_rdma_size_hint(CAP, hidden, rank.world, experts)
            for hidden, experts in ((512, 64), (576, 2))
        )
        assert many < few
        buffer = Buffer(rank.group, 0, few, True, enable_shrink=True)
        low_latency_round(buffer, Scene(rank, hidden=512, experts=64, topk=32))
        low_latency_round(buffer, Scene(rank, hidden=576, experts=2, topk=2))

    on_store(2, work)


def test_without_shrink_a_hint_does_not_raise_the_limit(on_store):
    """Only one rank asks for it, and would otherwise wait alone for a second buffer."""

    def work(rank):
        hints = [None if rank.rank else Buffer.get_low_latency_rdma_size_hint(CAP, 512, 2, 64)]
        torch.distributed.broadcast_object_list(hints)
        buffer = Buffer(rank.group, 0, hints[0], True)
        with pytest.raises(epd.Error, match=r"needs a MoE buffer of .* num_rdma_bytes"):
            low_latency_round(buffer, Scene(rank, hidden=512, experts=64, topk=32), 2 * CAP)

    on_store(2, work)
