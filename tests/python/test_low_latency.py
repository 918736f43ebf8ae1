"""deep_ep's low-latency calls."""

import time

import pytest
import torch
from deep_ep import Buffer

import epd
from python.buffers import CAP, low_latency_round, make_buffer, masks_of
from python.reference import Scene, assert_rounded, assert_same, quantised


def as_ue8m0(scales):
    exponents = (scales.view(torch.int32) >> 23).to(torch.uint8)
    return exponents.view(torch.int32)


def test_each_format_with_its_shapes_and_strides(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank, hidden=1024), Scene(rank, hidden=1024)
        x, topk_idx, _ = scene.inputs()
        rows = rank.world * CAP
        low_latency_round(buffer, scene)
        for options, words in [
            ({}, 8),
            ({"round_scale": True}, 8),
            ({"round_scale": True, "use_ue8m0": True}, 2),
        ]:
            (data, scales), counts, handle, event, hook = buffer.low_latency_dispatch(
                x, topk_idx, CAP, scene.experts, **options
            )
            assert (event.event, hook) == (None, None)
            assert data.shape == (scene.local, rows, 1024) and data.is_contiguous()
            assert scales.shape == (scene.local, rows, words)
            assert scales.stride() == (rows * words, 1, rows)
            assert isinstance(handle, tuple) and len(handle) == 5
            sources, ranges, *_ = handle
            assert sources is handle[0] is (handle + ())[0] and ranges is tuple(handle)[1]  # noqa: RUF005
            assert handle == tuple(handle) and handle != () and handle in [handle]
            assert (0,) + handle == (0, *handle)  # noqa: RUF005
            assert type(handle)(range(5))[4] == 4
            assert sources.is_contiguous() and ranges.is_contiguous()
            assert handle[0].shape == (scene.local, rows)
            assert handle[2:] == (CAP, 1024, scene.experts)
            due, due_scales = zip(*(quantised(x, bool(options)) for x in scene.xs), strict=True)
            if "use_ue8m0" in options:
                due_scales = list(map(as_ue8m0, due_scales))
            scene.check_by_expert(counts, handle, (data, due), (scales, due_scales))

    ranks(3, work)


def test_shapes_that_deep_ep_refuses_and_empty_ranks(ranks):
    def work(rank):
        buffer = make_buffer(rank, hidden=2880, experts=40)
        for seed, (cap, shape) in enumerate(
            [
                (CAP, {"hidden": 2880, "experts": 40, "topk": 32}),
                (11, {"hidden": 8, "experts": 7, "topk": 1}),
                (1500, {"hidden": 8, "tokens": [0, 1500, 0], "topk": 1}),
                (1, {"tokens": [0, 0, 0]}),
            ]
        ):
            low_latency_round(buffer, Scene(rank, seed, **shape), cap)
        scene = Scene(rank)
        scene.choices = [choices.int() for choices in scene.choices]
        low_latency_round(buffer, scene)

    ranks(3, work)


@pytest.mark.parametrize("enable_shrink", [False, True])
@pytest.mark.parametrize("experts", [2, 64, 256])
def test_the_size_hint_suffices_for_a_topk_of_32(on_store, experts, enable_shrink):
    def work(rank):
        size = Buffer.get_low_latency_rdma_size_hint(CAP, 512, rank.world, experts)
        buffer = Buffer(rank.group, 0, size, True, enable_shrink=enable_shrink)
        low_latency_round(buffer, Scene(rank, hidden=512, experts=experts, topk=32))

    on_store(2, work)


def test_events_out_and_logfmt(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        rows, counts, handle, event, hook = buffer.low_latency_dispatch(
            x, topk_idx, CAP, scene.experts, None, None, False, async_finish=True
        )
        assert hook is None
        event.current_stream_wait()
        scene.check_by_expert(counts, handle, (rows, scene.xs))
        out, rows = torch.empty_like(x), scene.scaled_by_expert(rows)
        combined, event, _ = buffer.low_latency_combine(
            rows, topk_idx, weights, tuple(handle), async_finish=True, out=out
        )
        event.current_stream_wait()
        assert combined is out
        assert_rounded(out, scene.weighted_sum())
        # Only blocks whose magnitudes are all below 1 are encoded.
        rebuilt = type(handle)(item for item in handle)  # as code that walks tuples does
        lossy, _, _ = buffer.low_latency_combine(rows / 128, topk_idx, weights, rebuilt, True)
        assert not torch.equal(lossy * 128, out)
        assert_rounded(lossy * 128, scene.weighted_sum(), ulps=8)

    ranks(2, work)


def test_zero_copy_reads_the_registered_rows_of_each_call_in_flight(ranks):
    def work(rank):
        buffer = make_buffer(rank, hidden=512)
        scenes = [Scene(rank, seed, hidden=512) for seed in range(2)]
        dispatched, started, addresses = [], [], []
        for scene in scenes:
            x, topk_idx, weights = scene.inputs()
            rows, _, handle, _, _ = buffer.low_latency_dispatch(
                x, topk_idx, CAP, scene.experts, use_fp8=False
            )
            dispatched.append((scene.scaled_by_expert(rows), topk_idx, weights, handle))
        for rows, *rest in dispatched:
            registered = buffer.get_next_low_latency_combine_buffer(rest[-1])
            assert (registered.dtype, registered.shape) == (torch.bfloat16, rows.shape)
            assert registered.stride() == (rank.world * CAP * 520, 520, 1)
            addresses.append(registered.copy_(rows).data_ptr())
            started.append(
                buffer.low_latency_combine(
                    torch.zeros_like(rows), *rest, zero_copy=True, return_recv_hook=True
                )
            )
        assert addresses[0] != addresses[1]
        for scene, (combined, _, hook) in zip(scenes, started, strict=True):
            hook()
            assert_rounded(combined, scene.weighted_sum())
        for zero_copy in (False, True):
            registered = buffer.get_next_low_latency_combine_buffer(dispatched[0][-1])
            assert registered.data_ptr() in addresses
            combined, _, _ = buffer.low_latency_combine(
                registered.copy_(dispatched[0][0]), *dispatched[0][1:], zero_copy=zero_copy
            )
            assert_rounded(combined, scenes[0].weighted_sum())
        _, event, _ = buffer.low_latency_combine(*dispatched[0], zero_copy=True, async_finish=True)
        following = buffer.get_next_low_latency_combine_buffer(dispatched[0][-1])
        assert {registered.data_ptr(), following.data_ptr()} == set(addresses)
        event.current_stream_wait()

    ranks(2, work)


def test_stats_accumulate_and_name_the_late_rank(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        totals = rank.put(torch.ones(scene.local, dtype=torch.int32))
        waits = rank.put(torch.ones(2, rank.world, dtype=torch.int64))

        def in_turn(news, call):
            """Rank 1 starts each call well after rank 0."""
            if rank.rank == 1:
                rank.await_news(news)
                time.sleep(0.2)
            rank.announce(news)
            return call()

        for step in range(2):
            rows, _, handle, _, _ = in_turn(
                f"dispatch{step}",
                lambda: buffer.low_latency_dispatch(
                    x, topk_idx, CAP, scene.experts, totals, waits[0], False
                ),
            )
            rank.barrier()
            in_turn(
                f"combine{step}",
                lambda rows=rows, handle=handle: buffer.low_latency_combine(
                    rows, topk_idx, weights, handle, combine_wait_recv_cost_stats=waits[1]
                ),
            )
            rank.barrier()
        assert_same(totals, 1 + 2 * torch.tensor(scene.expert_counts(), dtype=torch.int32))
        assert (waits >= 1).all()
        assert rank.rank == 1 or (waits[:, 1] > waits[:, 0]).all()

    ranks(2, work)


def test_cleaning_is_a_barrier_that_with_shrink_masks_a_silent_rank(ranks):
    def work(rank):
        buffer = make_buffer(rank)
        if rank.rank == 1:
            time.sleep(0.2)
            rank.announce("coming")
        buffer.clean_low_latency_buffer(CAP, 256, 12)
        rank.synchronize()
        assert (rank.folder / "coming").exists()
        low_latency_round(buffer, Scene(rank))

        epd._moe.buffer.MASK_SECONDS = 0.2
        buffer = make_buffer(rank, enable_shrink=True)
        if rank.rank == 0:
            buffer.clean_low_latency_buffer(CAP, 256, 12)
            assert masks_of(buffer, rank) == [0, 1]

    ranks(2, work)
