"""deep_ep's Buffer under torch.compile, and under the tracers that cannot record it."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import epd
from python.buffers import CAP, layout_of, make_buffer
from python.reference import Scene, assert_rounded, assert_same


def low_latency_layer(buffer, x, topk_idx, weights, factors):
    """Four calls, with work before each and after the last."""
    rows, _, handle, _, hook = buffer.low_latency_dispatch(
        x * 2, topk_idx, CAP, 8, use_fp8=False, return_recv_hook=True
    )
    weights = weights * 2
    hook()
    combined, event, _ = buffer.low_latency_combine(
        rows * factors, topk_idx, weights, handle, async_finish=True
    )
    quarter = torch.full_like(x, 0.25)
    event.current_stream_wait()
    return combined * quarter


def high_throughput_layer(buffer, x, topk_idx, weights, factor):
    """Three calls, likewise."""
    by_rank, _, by_expert, in_rank, _ = buffer.get_dispatch_layout(topk_idx + 0, 8)
    rows, *_, handle, _ = buffer.dispatch(
        *(x * 2, None, by_rank, None, in_rank, by_expert, topk_idx, weights), num_worst_tokens=13
    )
    return buffer.combine(rows * factor, handle)[0] / 2


def test_each_call_is_one_graph_break_and_nothing_in_it_is_compiled(on_store):
    def work(rank):
        from torch._dynamo.convert_frame import input_codes
        from torch._dynamo.utils import counters

        buffer, graphs = make_buffer(rank, experts=8), []

        def backend(graph, _):
            graphs.append(graph)
            return graph

        low_latency, high_throughput = (
            torch.compile(each, backend=backend)
            for each in (low_latency_layer, high_throughput_layer)
        )
        for seed in range(3):
            scene = Scene(rank, seed, experts=8)
            factors = scene.scaled_by_expert(rank.put(torch.ones(8, 1, 1).bfloat16()))
            assert_rounded(low_latency(buffer, *scene.inputs(), factors), scene.weighted_sum())
            summed = high_throughput(buffer, *scene.inputs(), 1)
            assert_same(summed, scene.unweighted_sum())
            seen = [code().co_filename for code in input_codes.seen]
            assert not [file for file in seen if file.startswith(epd.__path__[0])]
            assert len(graphs) == seen.count(__file__) == 5 + 4, str(seen)
            assert sum(counters["graph_break"].values()) == 4 + 3, str(counters)

        def unpack(handle):
            sources, ranges, cap, _, _ = handle
            return sources + cap, ranges + len(handle)

        handle = buffer.low_latency_dispatch(*scene.inputs()[:2], CAP, 8)[2]
        for got, due in zip(
            torch.compile(unpack, backend=backend)(handle), unpack(handle), strict=True
        ):
            assert_same(got, due)

    on_store(1, work)  # since each rank takes seconds to import the compiler


class PassingOn(TorchDispatchMode):
    """Runs each operator, as selective activation checkpointing does."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        return function(*arguments, **keywords or {})


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_other_tracers_are_refused_by_name_and_nothing_is_sent(on_store):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        layout, masks = layout_of(buffer, topk_idx, 8), rank.put(torch.zeros(2).int())
        rows, *_, route, _ = buffer.dispatch(x, **layout)
        padded, counts, handle, _, hook = buffer.low_latency_dispatch(
            x, topk_idx, CAP, 8, use_fp8=False, return_recv_hook=True
        )
        calls = {
            "get_dispatch_layout": lambda: buffer.get_dispatch_layout(topk_idx, 8),
            "dispatch": lambda: buffer.dispatch(x, **layout),
            "combine": lambda: buffer.combine(rows, route),
            "low_latency_dispatch": lambda: buffer.low_latency_dispatch(x, topk_idx, CAP, 8),
            "low_latency_combine": lambda: buffer.low_latency_combine(
                padded, topk_idx, weights, handle
            ),
            "hook": hook,
            "clean_low_latency_buffer": lambda: buffer.clean_low_latency_buffer(CAP, 256, 8),
            "update_mask_buffer": lambda: buffer.low_latency_update_mask_buffer(1),
            "query_mask_buffer": lambda: buffer.low_latency_query_mask_buffer(masks),
            "clean_mask_buffer": buffer.low_latency_clean_mask_buffer,
        }

        def with_fake_tensors(call):
            with FakeTensorMode():
                call()

        tracers = [
            ("make_fx", lambda call: make_fx(lambda: call())()),
            ("make_fx", lambda call: make_fx(lambda: call(), pre_dispatch=True)()),
            ("fake tensors", with_fake_tensors),
            ("torch.jit.trace", lambda call: torch.jit.trace(lambda _: call(), x)),
        ]
        for name, call in calls.items() if rank.rank == 0 else ():
            for tracer, trace in tracers:
                with pytest.raises(NotImplementedError, match=f"{name} is called under {tracer}"):
                    trace(call)
        with PassingOn():
            hook()
        scene.check_by_expert(counts, handle, (padded, scene.xs))

    on_store(2, work)
