"""ElasticBuffer and EPBuffer against the reference of their contract, bit for bit."""

import functools
import gc
import itertools
import types

import deep_ep
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import epd
from python.elastic import ASYNC, HIDDEN, MODES, Step, finished, ints, make_buffer, scene_of
from python.reference import assert_same, random
from support.rig import wait_until

LAYOUTS = [(False, 1), (False, 4), (True, 1), (True, 4)]  # do_expand and expert_alignment


def test_each_mode_and_layout(ranks):
    def work(rank):
        buffer = make_buffer(rank)
        assert buffer.get_logical_domain_size() == buffer.get_physical_domain_size() == (1, 3)
        for seed, (mode, layout) in enumerate(itertools.product(MODES, LAYOUTS)):
            step = Step(rank, scene_of(rank, seed), mode, *layout)
            handle = step.play(buffer, seed % 3, **ASYNC if seed % 2 else {})
            assert handle.num_sms == buffer.get_theoretical_num_sms(12, 5)
        for mode, expands in itertools.product(MODES, (False, True)):
            for shape in (
                {"tokens": [0, 16, 0]},
                {"tokens": [0, 0, 0]},
                {"experts": 4, "topk": 2},  # the last rank has none
                {"hidden": 8, "topk": 1},
            ):
                Step(rank, scene_of(rank, **shape), mode, expands).play(buffer, 1, num_sms=3)

    ranks(3, work)


@pytest.mark.parametrize("nodes", ["aabb", pytest.param("abbab", marks=pytest.mark.long)])
def test_sums_across_nodes(on_store, nodes):
    def work(rank):
        domain = 2, -(-rank.world // 2)
        assert deep_ep.get_physical_domain_size(rank.group) == domain
        scene, sums = scene_of(rank, topk=6, tokens=[5, 8, 11, 14, 16][: rank.world]), set()
        for hybrid, reduces in ((True, True), (False, True), (True, False)):
            buffer = make_buffer(rank, allow_hybrid_mode=hybrid, allow_multiple_reduction=reduces)
            logical = domain if hybrid else (1, rank.world)
            assert buffer.get_logical_domain_size() == logical
            assert deep_ep.get_logical_domain_size(rank.group, hybrid) == logical
            assert (buffer.num_rdma_ranks, buffer.num_nvlink_ranks) == domain
            assert buffer.scaleout_rank_idx * logical[1] + buffer.scaleup_rank_idx == rank.rank
            for mode, expands in itertools.product(MODES, (False, True)):
                step = Step(rank, scene, mode, expands, nodes=nodes)
                step.play(buffer, 2)
            sums.add(str(step.due_sums((), reduces, hybrid and reduces).tolist()))
            buffer.destroy()
        assert len(sums) == 3  # so the reference tells the three orders apart

    on_store(len(nodes), work, nodes=nodes)


def test_rows_and_scales_of_any_type_and_replays(on_store):
    kinds = [  # of the rows and of the scales, and the scales of a token
        (torch.float8_e4m3fn, torch.float32, 2),
        (torch.uint8, torch.int32, 3),
        (torch.float16, torch.uint8, 5),
        (torch.float32, torch.bfloat16, 1),
    ]

    def work(rank):
        buffer, scene = make_buffer(rank), scene_of(rank)
        _, topk_idx, weights = scene.inputs()
        for mode, expands in itertools.product(MODES, (False, True)):
            step, totals = Step(rank, scene, mode, expands, 4), rank.put(ints([7] * scene.local))
            given = topk_idx.int()
            *_, handle, _ = buffer.dispatch(scene.inputs()[0], given, None, totals, **step.options)
            given.zero_()  # the handle has a copy
            with torch.inference_mode():
                copy = handle.topk_idx
            assert handle.topk_idx is copy
            Step(rank, scene_of(rank, 1), mode, expands).play(buffer)
            for number, (dtype, scale_dtype, count) in enumerate(kinds):
                by_column = bool(number % 2) != expands
                xs = [x.abs().to(dtype) for x in scene.xs]
                scales = [random(n, count, n).abs().to(scale_dtype).t() for n in scene.tokens]
                (rows, out_scales), indices, out_weights, same, _ = buffer.dispatch(
                    tuple(rank.put(xs[rank.rank], scales[rank.rank])),
                    topk_weights=weights if number else None,
                    cumulative_local_expert_recv_stats=totals,
                    handle=handle,
                    do_expand=expands,
                    do_zero_padding=expands,
                    use_tma_aligned_col_major_sf=by_column,
                )
                assert same is handle
                assert (out_weights is None) == (number == 0)
                assert expands or indices.dtype == torch.int32
                step.check_outputs(rows, indices, out_weights, xs, pads=expands)
                step.check_rows(out_scales, scales, pads=expands)
                strides = (1, step.rows + -step.rows % 4) if by_column else (count, 1)
                assert out_scales.stride() == strides
            assert_same(totals, ints(step.counts) + 7)
            step.check_handle(handle)
            step.check_combine(buffer, handle)
            if expands:
                outputs = buffer.dispatch(scene.inputs()[0], None, weights, handle=handle)[:3]
                Step(rank, scene, mode).check_outputs(*outputs)

    on_store(2, work)


def test_handles_outlive_their_buffer_and_sums_take_other_types(on_store):
    def work(rank):
        old, scene = make_buffer(rank), scene_of(rank, topk=1)
        steps = [Step(rank, scene, mode) for mode in MODES]
        handles = [step.dispatch(old)[3] for step in steps]
        size = old.get_buffer_size_hint(rank.group, 300, 2 * HIDDEN, 8)
        del old
        buffer = deep_ep.ElasticBuffer(rank.group, size)
        assert buffer.num_bytes == size
        x, topk_idx, _ = scene.inputs()
        for step, handle in zip(steps, handles, strict=True):
            step.check_handle(handle)
            step.check_combine(buffer, handle)
            for dtype in (torch.float16, torch.float32):
                rows = buffer.dispatch(x.to(dtype), handle=handle)[0]
                sums, weights, _ = buffer.combine(rows, handle)
                assert_same(sums, x.to(dtype).masked_fill(topk_idx < 0, 0))
                assert weights is None

    on_store(2, work)


def test_scales_by_column_where_a_rank_sends_or_gets_nothing(on_store):
    def work(rank):
        buffer = make_buffer(rank)
        for mode, expands in itertools.product(MODES, (False, True)):
            scene = scene_of(rank, tokens=[0, 1], experts=1, topk=1)
            step, scales = Step(rank, scene, mode, expands, 128), scene.xs
            x, topk_idx, _ = scene.inputs()
            options = step.options | {"use_tma_aligned_col_major_sf": True}
            (rows, out_scales), *_ = buffer.dispatch((x, x.clone()), topk_idx, **options)
            step.check_rows(rows, scene.xs)
            step.check_rows(out_scales, scales)

    on_store(2, work)


def test_a_buffer_ends_with_its_object_and_needs_little_of_its_group(on_store):
    def work(rank):
        group = types.SimpleNamespace(rank=rank.group.rank, size=rank.group.size)
        step = Step(rank, scene_of(rank), "low latency")
        make_buffer(rank, explicitly_destroy=True)
        gc.disable()  # vLLM holds its buffer weakly, and Megatron drops one for a larger one
        buffer = deep_ep.EPBuffer(group, 0)
        assert (buffer.group, deep_ep.get_physical_domain_size(buffer)) == (group, (1, 1))
        handle = step.play(buffer, **ASYNC)
        assert len(on_store.daemon.ask("jobs")) == 2
        del buffer
        wait_until(lambda: len(on_store.daemon.ask("jobs")) == 1, "the second job to end")
        step.check_handle(handle)

    on_store(1, work)


def test_a_third_deferred_call_is_refused_until_one_has_been_waited_for(on_store):
    def work(rank):
        buffer = make_buffer(rank, deep_ep.EPBuffer)
        steps = [Step(rank, scene_of(rank, seed), "low latency") for seed in range(2)]
        events = [step.dispatch(buffer, defer_epilogue=True, **ASYNC) for step in steps]
        with pytest.raises(epd.Error, match="two calls can be in flight"):
            steps[0].dispatch(buffer, defer_epilogue=True, **ASYNC)
        for step, event in zip(steps[::-1], events[::-1], strict=True):
            *outputs, handle = event.wait()
            step.check_outputs(*outputs)
        step.check_combine(buffer, handle)

    on_store(2, work)


def test_deferred_epilogues(ranks):
    def work(rank):
        buffer, deferred = make_buffer(rank, deep_ep.EPBuffer), ASYNC | {"defer_epilogue": True}
        for seed, (mode, expands) in enumerate(itertools.product(MODES, (False, True))):
            step = Step(rank, scene_of(rank, seed), mode, expands, 4)
            step.play(buffer, 2)
            # Until its wait, a rank needs no other. So the second starts only then.
            if rank.rank and rank.device.type == "cuda":
                rank.await_news(f"sent{seed}")
            event = step.dispatch(buffer, **deferred)
            rank.announce(f"sent{seed}")
            if step.syncs:  # the counts in host memory are then another call's
                Step(rank, scene_of(rank, 9), mode).dispatch(buffer)
            *outputs, handle = event.wait()
            assert event.wait() is None
            step.check_outputs(*outputs)
            step.check_handle(handle)
            x, _, weights = step.scene.inputs()
            event = buffer.dispatch(x, None, weights, handle=handle, do_expand=expands, **deferred)
            step.check_outputs(*event.current_stream_wait()[:3])

            (rows, weights), (due_bias,) = step.combine_inputs(), step.biases(1)
            sums, returned = buffer.combine(rows, handle, weights, **deferred).wait()
            assert_same(sums, step.due_sums())
            assert_same(returned, step.due_weights())
            bias = torch.zeros_like(due_bias)
            event = buffer.combine(rows, handle, bias=bias, **deferred)
            rank.synchronize()
            bias.copy_(due_bias)
            assert_same(event.wait()[0], step.due_sums([due_bias]))
            buffer.barrier(with_cpu_sync=expands)

            handle.topk_idx.add_(0)
            with pytest.raises(RuntimeError, match="topk_idx was changed in place"):
                buffer.dispatch(x, handle=handle)
            with torch.inference_mode():
                step.play(buffer)

    ranks(2, work)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.seen.append(function)
        return function(*arguments, **keywords or {})


def test_small_calls_without_the_sync_are_one_low_latency_launch(on_store):
    def work(rank):
        buffer, launches = make_buffer(rank), []
        launch = buffer._job_handle.launch
        buffer._job_handle.launch = lambda call, *rest: (launches.append(call), launch(call, *rest))
        x, topk_idx, weights = scene_of(rank).inputs()

        def calls_of(cap, **options):
            launches.clear()
            with Operators() as operators:
                rows, *_, handle = finished(
                    buffer.dispatch(x, topk_idx, weights, None, 8, cap, **options | ASYNC)
                )
                finished(buffer.combine(rows, handle, allocate_on_comm_stream=True, **ASYNC))
            kernels = [each for each in operators.seen if "empty" not in str(each)]
            return [call.__name__.removeprefix("epd_moe_") for call in launches], kernels

        for cap, expands in itertools.product((8, 16, 256), (False, True)):
            calls = calls_of(cap, do_cpu_sync=False, do_expand=expands)
            assert calls == (["ll_dispatch", "ll_combine"], [])
        high_throughput = ["layout", "ht_plan", "ht_dispatch", "ht_combine"]
        assert calls_of(257, do_cpu_sync=False)[0] == calls_of(16)[0] == high_throughput
        x = x.repeat(1, 64)  # too wide for this buffer's low-latency slots
        assert calls_of(256, do_cpu_sync=False)[0] == high_throughput

    on_store(1, work)


def test_each_call_is_one_graph_break_and_nothing_in_it_is_compiled(on_store):
    def layer(buffer, x, topk_idx, options):
        rows, _, _, handle, _ = buffer.dispatch(x * 2, topk_idx, **options)
        # The handle's fields cost no break.
        assert handle.num_expanded_tokens > handle.num_recv_tokens == len(handle.recv_src_metadata)
        received = handle.psum_num_recv_tokens_per_scaleup_rank[-1]
        is_used = torch.arange(handle.num_recv_tokens, device=x.device) < received
        is_used &= handle.psum_num_recv_tokens_per_expert[-1] >= handle.expert_alignment
        sums, _, event = buffer.combine(rows * is_used[:, None], handle, **ASYNC)
        half = torch.full_like(x, 0.5)
        event.current_stream_wait()
        return sums * half

    def trace(call):
        make_fx(lambda: call())()

    def work(rank):
        from torch._dynamo.convert_frame import input_codes
        from torch._dynamo.utils import counters

        graphs = []
        compiled = torch.compile(layer, backend=lambda graph, _: graphs.append(graph) or graph)
        for kind, mode in (
            (deep_ep.ElasticBuffer, "low latency"),
            (deep_ep.EPBuffer, "high throughput"),
        ):
            torch.compiler.reset()
            counters.clear()
            graphs.clear()
            buffer = make_buffer(rank, kind)
            for seed in range(3):
                step = Step(rank, scene_of(rank, seed), mode)
                x, topk_idx, _ = step.scene.inputs()
                due = x.masked_fill((topk_idx < 0).all(1, keepdim=True), 0)
                assert_same(compiled(buffer, x, topk_idx, step.options), due)
                seen = [code().co_filename for code in input_codes.seen]
                assert not [file for file in seen if file.startswith(epd.__path__[0])]
                assert seen.count(__file__) == 4, str(seen)
                assert (len(graphs), sum(counters["graph_break"].values())) == (4, 3), counters
            rows, *_, handle, _ = step.dispatch(buffer)
            for name, call in {
                "dispatch": functools.partial(step.dispatch, buffer),
                "combine": functools.partial(buffer.combine, rows, handle),
                "barrier": buffer.barrier,
            }.items():
                with pytest.raises(NotImplementedError, match=f"{kind.__name__}.{name} is called"):
                    trace(call)

    on_store(1, work)  # since each rank takes seconds to import the compiler


def test_events_and_their_hooks(on_store):
    def work(rank):
        buffer = make_buffer(rank)
        for mode, is_async in itertools.product(MODES, (False, True)):
            step = Step(rank, scene_of(rank), mode)
            assert (
                step.dispatch(buffer, async_with_compute_stream=is_async)[-1].event is None
            ) != is_async
            inputs = step.scene.inputs()
            options = {"async_with_compute_stream": is_async, "allocate_on_comm_stream": True}
            events = {"previous_event": buffer.capture()}
            events["previous_event_before_epilogue"] = buffer.capture()
            *outputs, handle = finished(buffer.dispatch(*inputs, **step.options | options | events))
            step.check_outputs(*outputs)
            step.check_combine(buffer, handle, 1, **options, previous_event=buffer.capture())
            buffer.barrier(is_async)
        event, waits = step.dispatch(buffer, **ASYNC)[-1], []
        event.register_hook_after_wait(lambda: waits.append(None))
        with pytest.raises(ValueError, match="has a hook already"):
            event.register_hook_after_wait(print)
        with event:
            assert not waits
        with event(release_handle=True):
            assert isinstance(event.event, deep_ep.EventHandle)
        assert (event.event, len(waits)) == (None, 1)
        with pytest.raises(ValueError, match="there is no event to wait for"):
            event.current_stream_wait()
        other = make_buffer(rank, deep_ep.EPBuffer)
        assert deep_ep.comm.get_comm_stream(other) == buffer.get_comm_stream()

    on_store(2, work)
