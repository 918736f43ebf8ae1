"""The surface of deep_ep, and bad input to it and to the package."""

import inspect
import re

import deep_ep
import pytest
import torch
import torch.distributed as dist
from deep_ep import Buffer, Config, EventOverlap

import epd
import epd.deep_ep
from python.buffers import (
    CAP,
    dispatch,
    high_throughput_round,
    layout_of,
    low_latency_round,
    make_buffer,
)
from python.reference import Scene, quantised

EVENTS = "previous_event=None async_finish=False allocate_on_comm_stream=False"
SURFACE = {
    Buffer: "group num_nvl_bytes=0 num_rdma_bytes=0 low_latency_mode=False num_qps_per_rank=24 "
    "allow_nvlink_for_low_latency_mode=True allow_mnnvl=False explicitly_destroy=False "
    "enable_shrink=False comm=None use_fabric=None",
    Config: "num_sms=20 num_max_nvl_chunked_send_tokens=6 num_max_nvl_chunked_recv_tokens=256 "
    "num_max_rdma_chunked_send_tokens=6 num_max_rdma_chunked_recv_tokens=256",
    Buffer.get_dispatch_layout: f"self topk_idx num_experts {EVENTS}",
    Buffer.dispatch: "self x handle=None num_tokens_per_rank=None num_tokens_per_rdma_rank=None "
    "is_token_in_rank=None num_tokens_per_expert=None topk_idx=None topk_weights=None "
    f"expert_alignment=1 num_worst_tokens=0 config=None {EVENTS}",
    Buffer.combine: f"self x handle topk_weights=None bias=None config=None {EVENTS}",
    Buffer.low_latency_dispatch: "self x topk_idx num_max_dispatch_tokens_per_rank num_experts "
    "cumulative_local_expert_recv_stats=None dispatch_wait_recv_cost_stats=None use_fp8=True "
    "round_scale=False use_ue8m0=False async_finish=False return_recv_hook=False "
    "use_nvfp4=False x_global_scale=None",
    Buffer.low_latency_combine: "self x topk_idx topk_weights handle use_logfmt=False "
    "zero_copy=False async_finish=False return_recv_hook=False out=None "
    "combine_wait_recv_cost_stats=None overlap=False src_signals=None src_signal_expect_value=0 "
    "packed_recv_count=None comp_signal=None block_m=64 threshold=0 num_sms=None",
    Buffer.get_low_latency_rdma_size_hint: "num_max_dispatch_tokens_per_rank hidden num_ranks "
    "num_experts",
    Buffer.get_local_buffer_tensor: "self dtype size=None offset=0 use_rdma_buffer=False",
    Buffer.clean_low_latency_buffer: "self num_max_dispatch_tokens_per_rank hidden num_experts",
    Buffer.get_next_low_latency_combine_buffer: "self handle",
    Buffer.low_latency_update_mask_buffer: "self rank_to_mask mask=False",
    Buffer.low_latency_query_mask_buffer: "self mask_status",
    EventOverlap: "event=None extra_tensors=None",
}


def test_names_order_and_defaults_are_deep_eps():
    for function, due in SURFACE.items():
        parameters = inspect.signature(function).parameters.values()
        assert " ".join(str(each.replace(annotation=each.empty)) for each in parameters) == due
    for name in ("Buffer", "Config", "EventOverlap", "EventHandle", "topk_idx_t"):
        assert getattr(deep_ep, name) is getattr(epd.deep_ep, name)
    assert deep_ep.utils.EventHandle is epd.deep_ep.utils.EventHandle
    assert (deep_ep.topk_idx_t, Buffer.num_sms, Buffer.is_sm90_compiled()) == (
        torch.int64,
        20,
        True,
    )


def refused(call, kind, *words):
    with pytest.raises(kind) as caught:
        call()
    assert all(word in str(caught.value) for word in words), caught.value


def spoilt(tensor, is_shape_free=False, is_type_free=False):
    """Each way in which it can be wrong: the argument, the exception, what came, what is wanted."""
    yield tensor.tolist(), TypeError, "list", "Tensor"
    yield tensor.cfloat(), TypeError, "complex64", "real" if is_type_free else str(tensor.dtype)
    yield tensor.to("meta"), ValueError, "meta", str(tensor.device)
    if tensor.is_cuda:
        yield tensor.cpu(), ValueError, "cpu", str(tensor.device)
    if not is_shape_free:
        yield tensor[None], ValueError, str([1, *tensor.shape]), "must have"
    spaced = torch.stack([tensor, tensor], -1)[..., 0]
    yield spaced, ValueError, str(list(spaced.stride())), "contiguous"


def check_each_tensor(call, good, names=None, of_any_type=None):
    for name in names or [name for name, value in good.items() if torch.is_tensor(value)]:
        for bad, kind, *words in spoilt(good[name], is_type_free=name == of_any_type):
            with pytest.raises(kind, match=rf"^{name}\b") as caught:
                call(**good | {name: bad})
            assert all(word in str(caught.value) for word in words), caught.value


def check_each(call, good, cases):
    for change, kind, text in cases:
        with pytest.raises(kind, match=re.escape(text)):
            call(**good | change)


def shifted(tensor):
    return torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)


def test_a_rank_that_is_refused_sends_nothing_at_low_latency(on_store):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        totals, waits = rank.put(torch.zeros(scene.local, dtype=torch.int32), torch.zeros(2).long())
        good = {
            "x": x,
            "topk_idx": topk_idx,
            "num_max_dispatch_tokens_per_rank": CAP,
            "num_experts": scene.experts,
            "cumulative_local_expert_recv_stats": totals,
            "dispatch_wait_recv_cost_stats": waits,
            "use_fp8": False,
        }
        rows, _, handle, _, hook = buffer.low_latency_dispatch(**good, return_recv_hook=True)
        hook()
        if rank.rank == 0:
            refused(hook, ValueError, "once")
            check_each_tensor(buffer.low_latency_dispatch, good)
            both = {"async_finish": True, "return_recv_hook": True}
            nvfp4 = {"use_nvfp4": True}
            check_each(
                buffer.low_latency_dispatch,
                good,
                [
                    ({"x": shifted(x)}, ValueError, "aligned to 16 bytes"),
                    ({"x": x[:, :12].contiguous()}, ValueError, "hidden size is 12"),
                    ({"topk_idx": topk_idx[1:]}, ValueError, "[4, 3]; it must have [5, 3]"),
                    (
                        {"topk_idx": topk_idx.repeat(1, 11)},
                        ValueError,
                        "33; it must be from 1 to 32",
                    ),
                    ({"num_max_dispatch_tokens_per_rank": 4}, ValueError, "x has 5 tokens"),
                    ({"num_experts": 8.0}, TypeError, "num_experts is of type float"),
                    ({"num_experts": 1 << 40}, ValueError, "num_experts is 1099511627776"),
                    ({"use_fp8": True, "use_ue8m0": True}, ValueError, "round_scale"),
                    (both, ValueError, "async_finish and return_recv_hook"),
                    (nvfp4 | {"use_fp8": True}, ValueError, "use_nvfp4 and use_fp8"),
                    (nvfp4 | {"use_ue8m0": True}, ValueError, "use_nvfp4 and use_ue8m0"),
                    (nvfp4 | {"x": x[:, :24].contiguous()}, ValueError, "multiple of 16"),
                    ({"x_global_scale": x}, TypeError, "x_global_scale has dtype"),
                    ({"x_global_scale": weights[:0]}, ValueError, "x_global_scale has shape"),
                ],
            )
            good = {
                "x": rows,
                "topk_idx": topk_idx,
                "topk_weights": weights,
                "handle": handle,
                "out": x,
                "combine_wait_recv_cost_stats": waits,
            }
            check_each_tensor(buffer.low_latency_combine, good)
            by_expert = {"overlap": True, "src_signals": totals, "src_signal_expect_value": 1}
            by_block = {"overlap": True, "comp_signal": totals, "threshold": 1}
            check_each(
                buffer.low_latency_combine,
                good,
                [
                    ({"handle": None}, TypeError, "handle"),
                    ({"handle": (x, x, 1, 2, 3)}, TypeError, "handle"),
                    ({"zero_copy": True}, ValueError, "no zero-copy buffer"),
                    ({"zero_copy": True, "use_logfmt": True}, ValueError, "use_logfmt"),
                    (both, ValueError, "async_finish and return_recv_hook"),
                    ({"overlap": True}, ValueError, "exactly one of src_signals"),
                    (by_expert | by_block, ValueError, "exactly one of src_signals"),
                    (by_expert | {"src_signal_expect_value": 0}, ValueError, "expect_value is 0"),
                    (by_expert | {"src_signals": totals[1:]}, ValueError, "src_signals has 3"),
                    (by_expert | {"src_signals": weights}, TypeError, "src_signals has dtype"),
                    (by_block | {"block_m": 31}, ValueError, "have 2 for each of 4 experts"),
                    (by_block | {"threshold": 0}, ValueError, "threshold is 0"),
                    (by_block | {"num_sms": 0}, ValueError, "num_sms is 0"),
                    (by_block | {"packed_recv_count": waits}, TypeError, "packed_recv_count"),
                ],
            )
            check_each_tensor(buffer.low_latency_query_mask_buffer, {"mask_status": waits.int()})
            refused(lambda: buffer.low_latency_update_mask_buffer(1, True), ValueError, "shrink")
            refused(lambda: buffer.low_latency_update_mask_buffer(2), ValueError, "rank_to_mask")
        low_latency_round(buffer, scene)
        refused(
            lambda: buffer.low_latency_dispatch(x, topk_idx, 20000, 2),
            epd.Error,
            "needs a MoE buffer of",
            "num_rdma_bytes",
        )

    on_store(2, work, EPD_ON_FAULT="continue")


def test_a_rank_that_is_refused_sends_nothing_at_high_throughput(on_store):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        rows, _, row_weights, _, handle, _ = dispatch(buffer, scene)
        if rank.rank == 0:
            check_each_tensor(buffer.get_dispatch_layout, {"topk_idx": topk_idx, "num_experts": 8})
            good = {"x": x, "topk_idx": topk_idx, "topk_weights": weights}
            good |= layout_of(buffer, topk_idx, scene.experts)
            check_each_tensor(buffer.dispatch, good, of_any_type="x")
            data, scales = rank.put(*quantised(scene.xs[0]))
            check_each(
                buffer.dispatch,
                good,
                [
                    ({"x": x[1:]}, ValueError, "[4, 256]; it must have [5, 256]"),
                    ({"x": (data, scales.half())}, TypeError, "x[1] has dtype torch.float16"),
                    ({"x": (data, scales[1:])}, ValueError, "x[1] has shape [4, 2]"),
                    ({"x": (data,)}, ValueError, "x has 1 items"),
                    ({"topk_weights": None}, ValueError, "topk_weights"),
                    ({"is_token_in_rank": None}, ValueError, "is_token_in_rank"),
                    ({"handle": handle}, ValueError, "topk_idx is given"),
                    ({"expert_alignment": 0}, ValueError, "expert_alignment is 0"),
                    ({"num_worst_tokens": -1}, ValueError, "num_worst_tokens is -1"),
                    ({"previous_event": EventOverlap(1)}, TypeError, "EventHandle"),
                    ({"config": {}}, TypeError, "config is of type dict"),
                    ({"previous_event": 1}, TypeError, "previous_event is of type int"),
                ],
            )
            good = {"x": rows, "handle": handle, "topk_weights": row_weights}
            check_each_tensor(buffer.combine, good)
            check_each(
                buffer.combine,
                good,
                [
                    ({"x": rows.double()}, TypeError, "x has dtype torch.float64"),
                    ({"bias": x.float()}, TypeError, "bias has dtype torch.float32"),
                    ({"bias": (x, x[1:])}, ValueError, "bias has shape [4, 256]"),
                    ({"bias": (x, x, x)}, ValueError, "bias has 3 items"),
                    ({"handle": handle[1:]}, TypeError, "handle"),
                    ({"handle": handle[::-1]}, (TypeError, ValueError), "handle"),
                ],
            )
            refused(EventOverlap().current_stream_wait, ValueError, "async_finish")
        high_throughput_round(buffer, scene)

    on_store(2, work)


def test_the_exposed_buffer_and_the_settings(on_store):
    def work(rank):
        buffer = Buffer(rank.group, 4096, 1002)
        assert (buffer.num_nvl_bytes, buffer.num_rdma_bytes) == (4096, 1002)
        assert (buffer.group, buffer.group_size, buffer.low_latency_mode) == (rank.group, 1, False)
        part = buffer.get_local_buffer_tensor(torch.int32, torch.Size([2, 3]), 5)
        assert (part.shape, part.device) == ((2, 3), rank.device)
        part.fill_(1)
        whole = buffer.get_local_buffer_tensor(torch.int32)
        assert whole.tolist() == [0] * 5 + [1] * 6 + [0] * 1013
        assert buffer.get_local_buffer_tensor(torch.int32, None, 1, True).tolist() == [0] * 249
        refused(lambda: buffer.get_local_buffer_tensor(torch.int32, [1024], 1), ValueError, "1023")
        stream = buffer.get_comm_stream()
        assert stream.priority < 0 if rank.device.type == "cuda" else stream is not None

        Buffer.set_num_sms(6)
        assert Buffer.get_dispatch_config(3).num_sms == Buffer.get_combine_config(512).num_sms == 6
        assert (
            Config().get_rdma_buffer_size_hint(512, 8)
            == 0
            < Config().get_rdma_buffer_size_hint(512, 9)
        )
        refused(lambda: Buffer.set_num_sms(7), ValueError, "new_num_sms is 7", "even")
        refused(lambda: Config(num_sms="4"), TypeError, "num_sms", "str")
        check_each(
            Buffer,
            {"group": rank.group},
            [
                ({"group": None}, ValueError, "group and comm"),
                ({"group": "world"}, TypeError, "group is of type str"),
                ({"group": None, "comm": 1}, TypeError, "comm is of type int"),
                ({"num_nvl_bytes": 1e9}, TypeError, "num_nvl_bytes is of type float"),
                ({"num_rdma_bytes": -1}, ValueError, "num_rdma_bytes is -1"),
                ({"num_rdma_bytes": 1, "num_qps_per_rank": 0}, ValueError, "num_qps_per_rank"),
                ({"num_rdma_bytes": 1 << 50, "low_latency_mode": True}, epd.Error, "ask for less"),
            ],
        )

    on_store(1, work)


def test_bad_input_to_jobs_collectives_and_overlap(on_store):
    def work(rank):
        job = epd.Job()
        overlap, moe = epd.Overlap(job, 64), epd.MoE(job, hidden=8, experts=2, topk=1)
        shard, whole = rank.put(torch.ones(2, 4), torch.ones(4, 4))
        if rank.rank == 0:
            check_each(
                epd.Job,
                {},
                [
                    ({"heap_size": 0}, ValueError, "heap_size is 0"),
                    ({"timeout": float("nan")}, ValueError, "timeout is nan"),
                    ({"timeout": "1"}, TypeError, "timeout is of type str"),
                    ({"name": "x" * 129}, ValueError, "name has 129 bytes"),
                    ({"device": "meta"}, ValueError, "device is meta"),
                    ({"on_fault": "go on"}, ValueError, "on_fault is 'go on'"),
                    ({"on_fault": True}, TypeError, "on_fault is of type bool"),
                ],
            )
            refused(lambda: job.zeros([2, -1]), ValueError, "shape", "-1")
            refused(lambda: job.zeros([1 << 40] * 2), ValueError, "shape")
            refused(lambda: job.path_to(2), ValueError, "peer is 2")
            good = {"output": shard, "input": whole, "group": job}
            for bad, kind, *words in spoilt(shard, is_shape_free=True):
                refused(
                    lambda bad=bad: epd.reduce_scatter_tensor(bad, whole), kind, "output", *words
                )
            check_each(
                epd.reduce_scatter_tensor,
                good,
                [
                    ({"input": shard}, ValueError, "input has shape [2, 4]; it must have 16"),
                    ({"input": whole.short()}, TypeError, "input has dtype torch.int16"),
                    ({"input": whole.int(), "op": dist.ReduceOp.AVG}, TypeError, "torch.int32"),
                    ({"op": dist.ReduceOp.PRODUCT}, ValueError, "PRODUCT"),
                    ({"op": "sum"}, ValueError, "op is sum"),
                    ({"group": "world"}, TypeError, "group is of type str"),
                ],
            )
            check_each(
                epd.all_to_all_single,
                good,
                [
                    ({}, ValueError, "output has shape [2, 4]"),
                    ({"input": whole[:3]}, ValueError, "input has 3 rows"),
                    ({"input_split_sizes": 4}, TypeError, "input_split_sizes is of type int"),
                    ({"input": whole.cfloat().conj()}, ValueError, "input is lazily conjugated"),
                    ({"input_split_sizes": [4]}, ValueError, "input_split_sizes has 1 sizes"),
                    ({"output_split_sizes": [3, -1]}, ValueError, "output_split_sizes is 3"),
                ],
            )
            refused(lambda: epd.all_gather_into_tensor(shard, shard), ValueError, "output_tensor")
            refused(lambda: overlap.all_gather_matmul(shard, shard), ValueError, "weight", "[4, 4]")
            refused(lambda: overlap.all_gather_matmul(whole, whole), ValueError, "128 bytes", "64")
            refused(lambda: overlap.matmul_reduce_scatter(whole[:3], whole), ValueError, "3 rows")
            refused(lambda: epd.MoE(job, hidden=9, experts=2, topk=1), ValueError, "hidden is 9")
            refused(lambda: moe.combine(whole, None), TypeError, "route")
            refused(lambda: moe.low_latency_dispatch(whole, whole, format="fp4"), ValueError, "fp4")
        assert overlap.all_gather_matmul(shard, whole).tolist() == [[4] * 4] * 4
        overlap.close()
        refused(lambda: overlap.all_gather_matmul(shard, whole), epd.Error, "closed")

    on_store(2, work)
