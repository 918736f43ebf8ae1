"""DeepEP's V2 API in graphs and beside other streams, which only a GPU has."""

import itertools

import deep_ep
import pytest
import torch

import epd
from python.elastic import ASYNC, MODES, Step, finished, make_buffer, scene_of
from python.reference import assert_same
from python.test_streams import DELAY_CYCLES, captured, refill

pytestmark = pytest.mark.gpu
DEFERRED = ASYNC | {"defer_epilogue": True}
AFTER_EVENT = ASYNC | {"previous_event": None}
WAYS = [{}, ASYNC, ASYNC | {"allocate_on_comm_stream": True}, DEFERRED, AFTER_EVENT]


@pytest.fixture
def device():
    return "cuda"


def results_of(returned):
    return returned.wait() if isinstance(returned, deep_ep.EventOverlap) else finished(returned)


@pytest.mark.parametrize("mode", ["low latency", "high throughput"])
def test_graphs_replay_between_eager_calls(ranks, mode):
    def check(rank, buffer, expands, way):
        shape = Step(rank, scene_of(rank), mode, expands, 4)
        inputs, answers = shape.scene.inputs(), shape.combine_inputs()

        def call(method, *arguments, **options):
            previous = {"previous_event": buffer.capture()} if way is AFTER_EVENT else {}
            return results_of(method(*arguments, **options | way | previous))

        def calls():
            *outputs, handle = call(buffer.dispatch, *inputs, **shape.options)
            again = call(buffer.dispatch, inputs[0], handle=handle, do_expand=expands)
            combined = call(buffer.combine, answers[0], handle, answers[1])
            return outputs, handle, again[0], combined

        calls()
        graph, (outputs, handle, again, (sums, weights)) = captured(calls)
        for seed in (1, 2):
            step = Step(rank, scene_of(rank, seed), mode, expands, 4)
            refill([each.data for each in inputs], step.scene)  # which EPBuffer does not notice
            for tensor, fresh in zip(answers, step.combine_inputs(), strict=True):
                tensor.copy_(fresh)
            graph.replay()
            step.check_outputs(*outputs)
            step.check_handle(handle)
            step.check_rows(again, step.scene.xs)
            assert_same(sums, step.due_sums())
            assert_same(weights, step.due_weights())
            Step(rank, step.scene, "with the sync").play(buffer)

    def work(rank):
        buffer, later = make_buffer(rank), make_buffer(rank, deep_ep.EPBuffer)
        for expands, way in itertools.product((False, True), WAYS):
            check(rank, later if way is DEFERRED else buffer, expands, way)
        step = Step(rank, scene_of(rank), "with the sync")
        inputs = step.scene.inputs()

        def with_the_sync():
            inputs[0].add_(0)  # or the graph would be empty
            with pytest.raises(ValueError, match="do_cpu_sync is not False"):
                buffer.dispatch(*inputs, **step.options)

        captured(with_the_sync)

    ranks(2, work)


def overwrite_free_memory(*likes):
    """Takes blocks of these sizes from the current stream's pool, and fills them."""
    return [torch.full_like(like, 77) for like in likes * 8]


@pytest.mark.parametrize("mode", MODES)
def test_inputs_that_are_dropped_last_until_the_call_has_run(on_store, mode):
    def work(rank):
        buffer, step = make_buffer(rank), Step(rank, scene_of(rank), mode)
        likes = step.scene.inputs()
        step.play(buffer, **ASYNC)
        overwrite_free_memory(*likes)  # since loading a kernel waits for the device
        for follows, keeps_event in itertools.product((False, True), repeat=2):
            inputs = step.scene.inputs()
            previous = {"previous_event": buffer.capture()} if follows else {}
            with torch.cuda.stream(buffer.get_comm_stream()):
                torch.cuda._sleep(DELAY_CYCLES)
            *outputs, handle, event = buffer.dispatch(*inputs, **step.options | previous | ASYNC)
            inputs.clear()
            event = event if keeps_event else None
            overwrite_free_memory(*likes)
            if event:
                event.current_stream_wait()
            else:
                torch.cuda.current_stream().wait_stream(buffer.get_comm_stream())
            step.check_outputs(*outputs)
            step.check_combine(buffer, handle)

    on_store(2, work)


@pytest.mark.parametrize("mode", MODES)
def test_inputs_of_a_third_stream_last_until_the_call_has_run(on_store, mode):
    def work(rank):
        buffer, step = make_buffer(rank), Step(rank, scene_of(rank), mode)
        likes, third = step.scene.inputs(), torch.cuda.Stream()
        step.play(buffer, **ASYNC)
        with torch.cuda.stream(third):
            overwrite_free_memory(*likes)
            inputs = step.scene.inputs()
        third.synchronize()
        with torch.cuda.stream(buffer.get_comm_stream()):
            torch.cuda._sleep(DELAY_CYCLES)
        *outputs, _, event = buffer.dispatch(*inputs, **step.options | ASYNC)
        event.current_stream_wait()
        inputs.clear()
        with torch.cuda.stream(third):
            overwrite_free_memory(*likes)
        step.check_outputs(*outputs)

    on_store(2, work)


@pytest.mark.parametrize("mode", MODES)
def test_outputs_that_are_dropped_last_until_the_current_stream_has_read_them(on_store, mode):
    def work(rank):
        buffer = make_buffer(rank)
        step, other = (Step(rank, scene_of(rank, seed), mode) for seed in range(2))
        inputs, other_inputs = step.scene.inputs(), other.scene.inputs()
        rows, weights = step.combine_inputs()
        other_rows, other_weights = -rows, -weights

        def after(previous, call, *arguments, **options):
            return finished(call(*arguments, previous_event=previous, **options | ASYNC))

        def read_late(outputs):
            """Returns copies, and an event before them, after which a later call may run."""
            previous = buffer.capture()
            torch.cuda._sleep(DELAY_CYCLES)
            copies = [each.clone() for each in outputs]
            outputs.clear()
            return copies, previous

        for _ in range(2):  # since loading a kernel waits for the device
            *outputs, handle = after(buffer.capture(), buffer.dispatch, *inputs, **step.options)
            copies, previous = read_late(outputs)
            after(previous, buffer.dispatch, *other_inputs, **other.options)
            step.check_outputs(*copies)
            outputs = after(buffer.capture(), buffer.combine, rows, handle, weights)
            copies, previous = read_late(outputs)
            after(previous, buffer.combine, other_rows, handle, other_weights)
            assert_same(copies[0], step.due_sums())
            assert_same(copies[1], step.due_weights())

    on_store(2, work)


@pytest.mark.parametrize("mode", MODES)
def test_calls_wait_for_their_events_and_later_waits_for_the_epilogue(on_store, mode):
    def work(rank):
        buffer, later = make_buffer(rank), make_buffer(rank, deep_ep.EPBuffer)
        step, other = Step(rank, scene_of(rank), mode), torch.cuda.Stream()
        late, topk_idx, weights = step.scene.inputs()
        handle = step.play(later)
        for name in ("previous_event", "previous_event_before_epilogue"):
            x = torch.zeros_like(late)
            torch.cuda.synchronize()
            with torch.cuda.stream(other):
                torch.cuda._sleep(DELAY_CYCLES)
                x.copy_(late)
                events = {name: buffer.capture()}
            step.check_outputs(*buffer.dispatch(x, topk_idx, weights, **step.options | events)[:3])

        (rows, _), (bias,) = step.combine_inputs(), step.biases(1)
        event = later.combine(rows, handle, bias=bias, **DEFERRED)
        torch.cuda._sleep(DELAY_CYCLES)
        sums, _ = event.wait()
        with torch.cuda.stream(other):
            event.wait()
            assert_same(sums, step.due_sums([bias.cpu()]))

    on_store(2, work)


@pytest.mark.parametrize("mode", MODES)
def test_a_dead_peer_stops_the_gpu_and_later_calls_name_it(on_store, mode):
    def work(rank):
        buffer, step = make_buffer(rank), Step(rank, scene_of(rank), mode)
        inputs, (rows, _) = step.scene.inputs(), step.combine_inputs()
        handle = step.play(buffer, **ASYNC)
        rank.lose(1)
        with pytest.raises(RuntimeError):
            buffer.dispatch(*inputs, **step.options)[0].tolist()
        for call in (
            lambda: buffer.dispatch(*inputs, **step.options),
            lambda: buffer.dispatch(*inputs, **step.options | ASYNC),
            lambda: buffer.dispatch(inputs[0], handle=handle),
            lambda: buffer.combine(rows, handle),
            lambda: buffer.combine(rows, handle, allocate_on_comm_stream=True, **ASYNC),
            buffer.barrier,
            buffer.destroy,
        ):
            with pytest.raises(epd.PeerDeadError, match="rank 1"):
                call()

    on_store(2, work, dying=[1])
