"""The surface of DeepEP's V2 API, its sizes and timeouts, and bad input to it."""

import functools
import inspect

import deep_ep
import pytest
import torch
from deep_ep import ElasticBuffer, EPBuffer, EventOverlap

import epd
from python.elastic import MODES, Step, ints, make_buffer, scene_of
from python.ranks import epd_log
from python.test_arguments import check_each, check_each_tensor, shifted

SHAPE = "num_max_tokens_per_rank=0 hidden=0 num_topk=0 use_fp8_dispatch=False"
SUMS = "allow_hybrid_mode=True allow_multiple_reduction=True"
FLAGS = f"deterministic=False {SUMS} prefer_overlap_with_compute=True"
REST = (
    "num_allocated_qps=0 num_cpu_timeout_secs=300 num_gpu_timeout_secs=100 explicitly_destroy=False"
)
DISPATCH = (
    "self x topk_idx=None topk_weights=None cumulative_local_expert_recv_stats=None "
    "num_experts=None num_max_tokens_per_rank=None expert_alignment=None"
)
COMBINE = "self x handle topk_weights=None bias=None"
START = "num_sms=0 num_qps=0 previous_event=None"
STREAMS = "async_with_compute_stream=False allocate_on_comm_stream=False"
LAYOUT = "do_cpu_sync=None do_expand=False do_zero_padding=False use_tma_aligned_col_major_sf=False"
SURFACE = {
    ElasticBuffer: f"group num_bytes=None num_cpu_bytes=0 {SHAPE} {FLAGS} sl_idx=3 {REST}",
    ElasticBuffer.dispatch: f"{DISPATCH} {START} previous_event_before_epilogue=None {STREAMS} "
    f"handle=None do_handle_copy=True {LAYOUT}",
    ElasticBuffer.combine: f"{COMBINE} {START} previous_event_before_epilogue=None {STREAMS}",
    ElasticBuffer.barrier: "self use_comm_stream=True with_cpu_sync=False sequential=True",
    ElasticBuffer.get_buffer_size_hint: "group num_max_tokens_per_rank hidden num_topk=0 "
    f"use_fp8_dispatch=False {SUMS}",
    ElasticBuffer.get_theoretical_num_sms: "self num_experts num_topk num_scaleout_topk=0 "
    "rdma_gbs=0 nvlink_gbs=0 sm_read_gbs=200 sm_write_gbs=50",
    EPBuffer: f"group num_bytes=None {SHAPE} lb_allocation_plan_or_num_bytes=0 {FLAGS} "
    f"sl_idx=None {REST}",
    EPBuffer.dispatch: f"{DISPATCH} {START} {STREAMS} handle=None do_handle_copy=False {LAYOUT} "
    "defer_epilogue=False",
    EPBuffer.combine: f"{COMBINE} {START} {STREAMS} defer_epilogue=False",
    EPBuffer.barrier: "self wait_comm_stream=True with_cpu_sync=False sequential=True "
    "context_idx=None",
    EventOverlap.current_stream_wait: "self release_handle=False",
}
GO_ON = {"EPD_ON_FAULT": "continue"}


def test_names_order_and_defaults_are_deep_eps():
    for function, due in SURFACE.items():
        parameters = inspect.signature(function).parameters.values()
        assert " ".join(str(each.replace(annotation=each.empty)) for each in parameters) == due


def test_what_is_not_dispatch_or_combine_is_refused_by_name():
    names = """ElasticBuffer.pp_set_config ElasticBuffer.pp_send ElasticBuffer.pp_recv
        ElasticBuffer.get_pp_buffer_size_hint ElasticBuffer.engram_write ElasticBuffer.engram_fetch
        ElasticBuffer.get_engram_storage_size_hint ElasticBuffer.create_agrs_session
        ElasticBuffer.destroy_agrs_session ElasticBuffer.agrs_new_session ElasticBuffer.all_gather
        ElasticBuffer.agrs_set_config ElasticBuffer.agrs_get_inplace_tensor
        ElasticBuffer.get_agrs_num_max_session_bytes ElasticBuffer.get_agrs_buffer_size_hint
        EPBuffer.lb_prefetch_weights EPBuffer.lb_reduce_grads EPBuffer.lb_get_theoretical_num_sms
        EPBuffer.resize PPBuffer EngramBuffer BucketBuffer BucketSession BufferAllocator"""
    for name in names.split():
        with pytest.raises(NotImplementedError, match=f"^{name} is for"):
            functools.reduce(getattr, name.split("."), deep_ep)(1, two=2)
    for kind, name in (
        (ElasticBuffer, "num_cpu_bytes"),
        (EPBuffer, "lb_allocation_plan_or_num_bytes"),
    ):
        with pytest.raises(NotImplementedError, match=f"^{name} is for"):
            kind(None, **{name: 2 << 20})


def test_a_rank_that_is_refused_sends_nothing(on_store):
    def refuse_dispatches(buffer, step, good):
        x, topk_idx, scales = good["x"], good["topk_idx"], good["topk_weights"]
        check_each_tensor(buffer.dispatch, good, list(good)[1:4])
        bad_rows = [
            ({"x": x.tolist()}, TypeError, "x is of type list"),
            ({"x": x.double()}, TypeError, "x has dtype torch.float64"),
            ({"x": x.to("meta")}, ValueError, "x is on device meta"),
            ({"x": shifted(x)}, ValueError, "aligned to 16 bytes"),
            ({"x": x[:, :12].contiguous()}, ValueError, "hidden size is 12"),
            ({"x": (x, scales, scales)}, ValueError, "x has 3 items"),
            ({"x": (x, scales[1:])}, ValueError, "x[1] has shape [4, 5]; it must have [5, 5]"),
            ({"x": (x, scales[:1, :1].expand(5, 2))}, ValueError, "x[1] has strides [0, 0]"),
        ]
        bad_options = [
            ({"topk_idx": None}, TypeError, "topk_idx is of type NoneType"),
            ({"topk_idx": topk_idx.repeat(1, 7)}, ValueError, "topk is 35"),
            ({"num_experts": None}, TypeError, "num_experts is of type NoneType"),
            ({"num_experts": 2049}, ValueError, "num_experts is 2049"),
            ({"num_max_tokens_per_rank": 4}, ValueError, "x has 5 tokens; it must have at most"),
            ({"expert_alignment": 0}, ValueError, "expert_alignment is 0"),
            ({"num_sms": -1}, ValueError, "num_sms is -1"),
            ({"num_qps": 1.5}, TypeError, "num_qps is of type float"),
            ({"do_zero_padding": True}, ValueError, "do_expand must be set too"),
            ({"previous_event": EventOverlap()}, TypeError, "it must be a EventHandle"),
            ({"handle": ()}, TypeError, "handle is of type tuple"),
            ({"do_handle_copy": True}, ValueError, "EPBuffer never copies"),
            ({"defer_epilogue": True}, ValueError, "async_with_compute_stream must be set too"),
        ]
        check_each(buffer.dispatch, good | step.options, bad_rows + bad_options)

    def refuse_with_a_handle(buffer, handle, x, rows, weights):
        bad_replays = [
            ({"topk_idx": handle.topk_idx}, ValueError, "with a handle it must be None"),
            ({"do_cpu_sync": True}, ValueError, "do_cpu_sync is set"),
            ({"do_expand": True}, ValueError, "dispatch must have had it too"),
            ({"num_experts": 9}, ValueError, "num_experts is 9; it must be None or the handle's 8"),
            ({"num_max_tokens_per_rank": 9}, ValueError, "num_max_tokens_per_rank is 9"),
            ({"expert_alignment": 2}, ValueError, "expert_alignment is 2"),
            ({"x": x[1:]}, ValueError, "x has 4 tokens; it must have the handle's 5"),
        ]
        check_each(buffer.dispatch, {"x": x, "handle": handle}, bad_replays)
        good = {"x": rows, "handle": handle, "topk_weights": weights}
        check_each_tensor(buffer.combine, good)
        bad_combines = [
            ({"x": rows[1:]}, ValueError, f"it must have the dispatch's {len(rows)}"),
            ({"handle": None}, TypeError, "it must be a EPHandle"),
            ({"bias": x[1:]}, ValueError, "bias has shape [4, 64]"),
            ({"bias": (None, x.float())}, TypeError, "bias has dtype torch.float32"),
            ({"bias": (x, x, x)}, ValueError, "bias has 3 items"),
            ({"num_sms": -1}, ValueError, "num_sms is -1"),
            ({"defer_epilogue": True}, ValueError, "async_with_compute_stream must be set too"),
        ]
        check_each(buffer.combine, good, bad_combines)

    def work(rank):
        bad_buffers = [
            ({"num_max_tokens_per_rank": 0}, ValueError, "num_max_tokens_per_rank is 0"),
            ({"hidden": 12}, ValueError, "hidden is 12"),
            ({"num_topk": 33}, ValueError, "num_topk is 33"),
            ({"num_bytes": -1}, ValueError, "num_bytes is -1"),
            ({"sl_idx": 16}, ValueError, "sl_idx is 16"),
            ({"num_allocated_qps": "4"}, TypeError, "num_allocated_qps is of type str"),
            ({"num_cpu_timeout_secs": 0}, ValueError, "num_cpu_timeout_secs is 0"),
            ({"num_gpu_timeout_secs": -1}, ValueError, "num_gpu_timeout_secs is -1"),
        ]
        check_each(functools.partial(make_buffer, rank), {}, bad_buffers if rank.rank else [])
        buffer, scene = make_buffer(rank, EPBuffer), scene_of(rank)
        (x, topk_idx, weights), totals = scene.inputs(), rank.put(ints([0] * scene.local))
        good = {"x": x, "topk_idx": topk_idx, "topk_weights": weights}
        good["cumulative_local_expert_recv_stats"] = totals
        for mode in MODES:
            step = Step(rank, scene, mode)
            rows, _, row_weights, handle, _ = step.dispatch(buffer)
            if rank.rank == 0:
                refuse_dispatches(buffer, step, good | step.options)
                refuse_with_a_handle(buffer, handle, x, rows, row_weights)
            step.check_combine(buffer, handle)
        assert not totals.any()
        buffer.destroy()
        with pytest.raises(epd.Error, match="closed"):
            step.dispatch(buffer)

    on_store(2, work)


def test_a_hint_is_enough_and_a_buffer_that_is_too_small_says_what_is(on_store):
    def work(rank):
        hint = functools.partial(ElasticBuffer.get_buffer_size_hint, rank.group)
        by_cap = [hint(cap, 7168, 8) for cap in (1, 128, 256, 4096, 65536)]
        assert by_cap == sorted(by_cap)
        assert not any(size % (2 << 20) for size in by_cap)
        assert hint(128, 7168, 8, True) <= by_cap[1] <= hint(128, 7168)
        shape = {"hidden": 7168, "topk": 8, "experts": 16}
        steps = [Step(rank, scene_of(rank, **shape), mode, True) for mode in MODES]
        small, enough = ElasticBuffer(rank.group, 0), ElasticBuffer(rank.group, by_cap[1])
        wide = rank.put(torch.zeros(1, 1 << 20, dtype=torch.bfloat16))
        with pytest.raises(epd.Error, match="raise num_bytes to what get_buffer_size_hint gives"):
            small.dispatch(wide, rank.put(ints([[0]])), **steps[0].options)
        for step in (steps[0], steps[2]):
            step.play(enough)

    on_store(2, work)


def test_ranks_that_disagree_or_name_a_bad_expert_are_told_and_can_go_on(on_store):
    def work(rank):
        buffer, scene = make_buffer(rank), scene_of(rank)
        for mode in MODES:
            step = Step(rank, scene, mode)
            changes = [{"do_expand": True}, {"num_max_tokens_per_rank": step.cap + 1}]
            if mode != "high throughput":  # where it keeps the kernels
                changes += [{"do_cpu_sync": not step.syncs}]
            for change in changes:
                with pytest.raises(epd.MismatchError, match=f"rank {1 - rank.rank}"):
                    step.dispatch(buffer, **change if rank.rank else {})
                    buffer._job_handle.synchronize()
                rank.barrier()
            x, topk_idx, _ = scene.inputs()
            topk_idx[2, 1] = 99
            with pytest.raises(epd.ArgumentError, match="token 2 names expert 99"):
                buffer.dispatch(x, topk_idx, **step.options)
                buffer._job_handle.synchronize()
            rank.barrier()
            step.play(buffer)

    on_store(2, work, **GO_ON)


@pytest.mark.parametrize("device", ["cpu"])  # where the host sees the plan fail
def test_ranks_whose_caps_choose_different_kernels_are_told_and_can_go_on(on_store):
    def work(rank):
        buffer, step = make_buffer(rank), Step(rank, scene_of(rank), list(MODES)[rank.rank])
        with pytest.raises(epd.MismatchError, match=f"rank {1 - rank.rank} is in a .* while this"):
            step.dispatch(buffer)
        rank.barrier()
        Step(rank, scene_of(rank), "low latency").play(buffer)

    on_store(2, work)


def test_one_ranks_repeated_expert_leaves_no_peer_waiting(on_store):
    def work(rank):
        buffer, scene = make_buffer(rank), scene_of(rank)
        x, topk_idx, _ = scene.inputs()
        error, text = epd.MismatchError, "rank 1"
        if rank.rank:
            topk_idx[2, :2] = 0
            error, text = epd.ArgumentError, "token 2 names expert 0 twice"
        for mode in ("high throughput", "with the sync"):
            step = Step(rank, scene, mode, expands=True)
            with pytest.raises(error, match=text):
                buffer.dispatch(x, topk_idx, **step.options)
                buffer._job_handle.synchronize()
            rank.barrier()
            step.play(buffer)

    on_store(2, work, **GO_ON)


@pytest.mark.parametrize("name", ["num_cpu_timeout_secs", "num_gpu_timeout_secs"])
def test_a_timeout_that_is_passed_names_a_late_peer(on_store, name):
    def work(rank):
        buffer = make_buffer(rank, **{name: 0.2})
        if rank.rank == 0:
            with pytest.raises(epd.DeadlineError, match="rank 1"):
                Step(rank, scene_of(rank), "with the sync").dispatch(buffer)
            rank.announce("over")
        rank.await_news("over")

    on_store(2, work, EPD_TIMEOUT=3600, **GO_ON)


def test_timeouts_that_are_left_out_are_the_jobs(monkeypatch, on_store):
    def work(rank):
        given, pack = [], epd._base.structs.moe_options
        monkeypatch.setattr(
            epd._base.structs, "moe_options", lambda *each: given.append(each[1]) or pack(*each)
        )
        make_buffer(rank)
        assert set(given) == {0}
        make_buffer(rank, num_gpu_timeout_secs=100)
        assert given[-1] == 100 * 10**9

    on_store(1, work)


@pytest.mark.parametrize("nodes", ["aa", "ab"])
def test_settings_with_no_effect_are_logged_once(on_store, nodes):
    def work(rank):
        log, step = epd_log(), Step(rank, scene_of(rank), "low latency", nodes=nodes)
        step.play(make_buffer(rank))
        assert log.empty()
        timeouts = {"num_cpu_timeout_secs": 50, "num_gpu_timeout_secs": 60}
        for _ in range(2):
            step.play(make_buffer(rank, sl_idx=3, num_allocated_qps=8, **timeouts), num_qps=4)
        said = [log.get().split()[1] for _ in range(log.qsize())]
        of_network = ["sl_idx=3", "num_allocated_qps=8", "num_qps=4"] if nodes == "ab" else []
        assert said == ["num_cpu_timeout_secs=50", *of_network]

    on_store(2, work, nodes=nodes)


def test_inputs_that_are_almost_like_the_last_ones_are_not_taken_for_them(on_store):
    def work(rank):
        buffer = make_buffer(rank)
        x, topk_idx = rank.put(torch.ones(4, 64).bfloat16(), torch.arange(4).repeat(4, 1))
        words = rank.put(torch.arange(16.0).view(4, 4))

        def dispatch(rows, weights=None, indices=topk_idx):
            return buffer.dispatch(rows, indices, weights, None, 4, 4, do_cpu_sync=False)

        def often(*arguments):
            return [dispatch(*arguments) for _ in range(3)][-1]

        rows, _, weights, handle, _ = often(x, words)
        assert torch.equal(rows, x) and torch.equal(weights, words)
        assert handle._routing.form.recall(x, None, topk_idx, words), "the short path is not taken"
        for scales in (words, words.t()):
            (_, their_scales), _, weights, _, _ = dispatch((x, scales))
            assert torch.equal(their_scales, scales) and weights is None
            often((x, scales))
        for changed, text in (
            ((shifted(x), words), "aligned to 16 bytes"),
            ((x, words.t()), "topk_weights has strides"),
            ((x, words.to("meta")), "topk_weights is on device meta"),
            ((x, words, topk_idx[1:]), "topk_idx has shape"),
        ):
            often(x, words)
            with pytest.raises(ValueError, match=text):
                dispatch(*changed)
        assert torch.equal(dispatch(x, words, topk_idx.int())[1], topk_idx.int())

    on_store(1, work)
