"""The arguments that SGLang's builds of DeepEP add: NVFP4, and a combine beside the experts."""

import threading

import pytest
import torch

import epd
from python.buffers import CAP, make_buffer
from python.reference import Scene, assert_rounded, assert_same

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
DELAY_CYCLES = 20_000_000


def as_nvfp4(x, global_scale):
    """Pairs of codes, and the bytes of their scales, by the steps of docs/moe-formats.md."""
    blocks = x.float().unflatten(1, (-1, 16))
    scales = (global_scale * (blocks.abs().amax(2) * (1 / 6))).to(torch.float8_e4m3fn)
    scaled = blocks * (1 / (scales.float() * (1 / global_scale)))[..., None]
    # Ties go to even codes, which come first here.
    codes = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    nearest = codes[(scaled.abs()[..., None] - FP4_VALUES[codes]).abs().argmin(-1)]
    nibbles = (nearest + 8 * scaled.signbit()).flatten(1)
    return (nibbles[:, ::2] + 16 * nibbles[:, 1::2]).to(torch.uint8), scales.view(torch.uint8)


def test_nvfp4_has_the_views_of_block_scaled_gemms(ranks):
    cap, hidden = 96, 192

    def work(rank):
        buffer = make_buffer(rank, hidden, cap, 4, use_fabric=True)
        scene = Scene(rank, hidden=hidden, experts=4, topk=4, tokens=[cap, cap - 1])
        x, topk_idx, weights = scene.inputs()
        for scale in (None, torch.tensor(64.0), torch.tensor([0.5, 0.5])):
            (pairs, scales), counts, handle, _, hook = buffer.low_latency_dispatch(
                *(x, topk_idx, cap, scene.experts),
                use_fp8=False,
                use_nvfp4=True,
                x_global_scale=scale if scale is None else rank.put(scale),
                return_recv_hook=True,
            )
            hook()
            assert counts.min() > 128, "the rows must reach a second tile"
            assert (pairs.shape, scales.shape) == ((2 * cap, hidden // 2, 2), (32, 4, 2, 4, 3, 2))
            assert pairs.permute(2, 0, 1).is_contiguous()
            assert scales.permute(5, 2, 4, 0, 1, 3).is_contiguous()
            by_row = scales.permute(5, 2, 1, 0, 4, 3).reshape(2, 256, hidden // 16)
            value = 1.0 if scale is None else scale.flatten()[0]
            due, due_scales = zip(*(as_nvfp4(x, value) for x in scene.xs), strict=True)
            scene.check_by_expert(
                counts, handle, (pairs.permute(2, 0, 1), due), (by_row, due_scales)
            )
        rows, counts, handle, _, _ = buffer.low_latency_dispatch(
            x, topk_idx, cap, scene.experts, use_fp8=False, x_global_scale=rank.put(scale)
        )
        scene.check_by_expert(counts, handle, (rows, scene.xs))
        ones = rank.put(torch.ones(2, 2 * cap, hidden, dtype=torch.bfloat16))
        combined, _, _ = buffer.low_latency_combine(ones, topk_idx, weights, handle)
        due = (scene.weights[rank.rank] * (scene.choices[rank.rank] >= 0)).sum(1, keepdim=True)
        assert_rounded(combined, due.expand(-1, hidden))

    ranks(2, work)


def signal_forms(scene, counts, value):
    """The keywords of each form, with the key of its signals, and how many of them are used."""
    yield {"src_signal_expect_value": value}, "src_signals", scene.local
    by_block = {"packed_recv_count": counts, "block_m": 5, "threshold": value, "num_sms": 3}
    yield by_block, "comp_signal", scene.local * -(-scene.world * CAP // 5)


def combine_beside_experts(rank, write_rows, combine):
    """Starts the combine, whose rows the experts write a while later. Returns its result."""
    if rank.device.type == "cpu":
        experts = threading.Timer(0.05, write_rows)
        experts.start()
        combined, _, hook = combine()
        experts.join()
    else:
        beside = torch.cuda.Stream()
        beside.wait_stream(torch.cuda.current_stream())
        torch.cuda._sleep(DELAY_CYCLES)
        write_rows()
        with torch.cuda.stream(beside):
            combined, _, hook = combine()
    hook()
    return combined


def test_a_combine_with_overlap_sends_rows_only_once_they_are_signalled(ranks):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank, tokens=[CAP, CAP])
        x, topk_idx, weights = scene.inputs()
        rows, counts, handle, _, _ = buffer.low_latency_dispatch(
            x, topk_idx, CAP, scene.experts, use_fp8=False
        )
        results = scene.scaled_by_expert(rows)
        for keywords, key, used in signal_forms(scene, counts, 7):
            signals = rank.put(torch.full([used + 3], 6, dtype=torch.int32))
            keywords[key] = signals.view(torch.uint32) if key == "src_signals" else signals
            rows.fill_(float("nan"))
            combined = combine_beside_experts(
                rank,
                lambda signals=signals[:used]: (rows.copy_(results), signals.fill_(7)),
                lambda keywords=keywords: buffer.low_latency_combine(
                    rows, topk_idx, weights, handle, return_recv_hook=True, overlap=True, **keywords
                ),
            )
            assert_rounded(combined, scene.weighted_sum())
            # Without `overlap` the signals do not count, and SGLang passes None and 0.
            keywords |= {key: None, "threshold": 0, "overlap": False}
            plain, _, _ = buffer.low_latency_combine(rows, topk_idx, weights, handle, **keywords)
            assert_same(plain, combined)

    ranks(2, work)


def test_each_block_of_rows_has_a_signal_of_its_own(on_store):
    def work(rank):
        buffer = make_buffer(rank, experts=2)
        x = rank.put(torch.ones(11, 256, dtype=torch.bfloat16))
        topk_idx, weights = rank.put(torch.ones(11, 1).long(), torch.ones(11, 1))
        rows, _, handle, _, _ = buffer.low_latency_dispatch(x, topk_idx, CAP, 2, use_fp8=False)

        def combine(*signals):
            keywords = {"comp_signal": rank.put(torch.tensor(signals).int()), "threshold": 1}
            return buffer.low_latency_combine(
                rows, topk_idx, weights, handle, overlap=True, block_m=5, **keywords
            )[0]

        assert_same(combine(0, 0, 0, 0, 1, 1, 1, 0), x)
        with pytest.raises(epd.DeadlineError):
            combine(1, 1, 1, 1, 1, 1, 0, 1)
            buffer.destroy()

    on_store(1, work, EPD_ON_FAULT="continue", EPD_TIMEOUT=2)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_combine_with_overlap_does_not_wait_for_the_dispatchs_stream(on_store):
    def work(rank):
        buffer, scene, beside = make_buffer(rank), Scene(rank), torch.cuda.Stream()
        x, topk_idx, weights = scene.inputs()
        signals = rank.put(torch.ones(scene.local, dtype=torch.int32))
        sent, computed = (torch.cuda.Event(enable_timing=True) for _ in range(2))

        def step(is_timed=False):
            rows, _, handle, _, _ = buffer.low_latency_dispatch(
                x, topk_idx, CAP, scene.experts, use_fp8=False
            )
            results = scene.scaled_by_expert(rows)
            beside.wait_stream(torch.cuda.current_stream())
            if is_timed:
                torch.cuda._sleep(50 * DELAY_CYCLES)
                computed.record()
            with torch.cuda.stream(beside):
                combined, _, hook = buffer.low_latency_combine(
                    *(results, topk_idx, weights, handle),
                    return_recv_hook=True,
                    overlap=True,
                    src_signals=signals,
                    src_signal_expect_value=1,
                )
                if is_timed:
                    sent.record()
            hook()
            return combined

        for is_timed in (False, True):
            assert_rounded(step(is_timed), scene.weighted_sum())
        assert sent.elapsed_time(computed) > 0
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            combined = step()
        graph.replay()
        assert_rounded(combined, scene.weighted_sum())

    on_store(1, work)
