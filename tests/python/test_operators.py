"""Collectives, overlaps and MoE as torch operators: compiled, traced and checkpointed."""

import copy
import functools
import importlib
import pickle
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives
from torch.distributed.tensor import DeviceMesh, DTensor, Shard
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

import epd
from epd._moe.buffer import MoeBuffer
from epd._runtime.communicator import Communicator
from python.buffers import CAP
from python.reference import Scene, assert_rounded, assert_same, quantised, random

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

ROWS, SHAPE = 32, {"hidden": 256, "experts": 8, "topk": 3}
# Each rank's C++ or Triton compiler takes many seconds.
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)]


@pytest.fixture
def compiling(on_store, tmp_path_factory):
    """Ranks that use the compiler. On the CPU they inherit its import, which takes seconds."""
    if on_store.device == "cpu":
        for module in ("torch._dynamo.backends.debugging", "torch._inductor.compile_fx"):
            importlib.import_module(module)
    cache = tmp_path_factory.getbasetemp() / "inductor"
    return functools.partial(
        on_store, TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS=1
    )


def whole(function, backend="aot_eager", **options):
    if backend == "inductor":
        torch._inductor.config.cpp.vec_isa_ok = False  # or it compiles a probe of each extension
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def graphs_compiled():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def spying(kind, method):
    return mock.patch.object(kind, method, autospec=True, side_effect=getattr(kind, method))


def exchanges_in(graph):
    """The names of epd's operators in a graph, in order."""
    targets = (str(each) for node in graph.graph.nodes for each in (node.target, *node.args[1:2]))
    return [target.split(".")[1] for target in targets if target.startswith("epd.")]


def layer(moe, x, topk_idx, weights, rows=ROWS):
    """Multiplies only by powers of two, so that fused kernels give the same bits."""
    got = moe.dispatch(x * 2, topk_idx, weights, rows=rows)
    factors = got.topk_weights.amax(1, keepdim=True)
    return moe.combine((got.x.float() * factors).to(x.dtype), got.route)


def step(function, moe, scene, *rest, dtype=torch.bfloat16):
    """The layer's output and gradients."""
    x, topk_idx, _ = scene.inputs()
    x = x.round().to(dtype).requires_grad_()
    weights = (2.0 ** torch.arange(3, device=x.device)).repeat(len(x), 1).requires_grad_()
    y = function(moe, x, topk_idx, weights, *rest)
    y.backward(torch.ones_like(y))
    return y.detach().clone(), x.grad.clone(), weights.grad.clone()


def assert_as_eager(compiled, *arguments, **options):
    due = step(layer, *arguments, **options)
    assert all(each.any() for each in due)
    for found, wanted in zip(step(compiled, *arguments, **options), due, strict=True):
        assert_same(found + 0, wanted + 0)  # the sum makes -0 a 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_moe_layer_compiles_whole_and_once(compiling, backend):
    def work(rank):
        moe, compiled = epd.MoE(epd.Job(), **SHAPE), whole(layer, backend)
        for seed in range(4):
            assert_as_eager(compiled, copy.deepcopy(moe), Scene(rank, seed))
        assert graphs_compiled() == 1
        for more in range(1, 4):  # torch makes a size a symbol once it has changed
            assert_as_eager(compiled, moe, Scene(rank, tokens=[9 + more, 11 + more]), ROWS + more)
        assert graphs_compiled() == 2

    compiling(2, work)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_inductors_cuda_graphs_replay_a_moe_layer(compiling):
    def work(rank):
        moe = epd.MoE(epd.Job(), **SHAPE)
        compiled = whole(layer, "inductor", mode="reduce-overhead")
        for seed in range(5):
            assert_as_eager(compiled, moe, Scene(rank, seed))
        assert graphs_compiled() == 1
        assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
        assert torch._inductor.cudagraph_trees.get_manager(0, False).roots

    compiling(2, work)


def test_without_rows_a_dispatch_is_one_graph_break(compiling):
    def work(rank):
        moe = epd.MoE(epd.Job(), **SHAPE)
        compiled = torch.compile(layer, backend="aot_eager")
        assert_as_eager(compiled, moe, Scene(rank, experts=8), None, dtype=torch.float32)
        assert graphs_compiled() == 2

    compiling(1, work)


@pytest.mark.parametrize("backend", BACKENDS)
def test_low_latency_calls_compile_and_share_handles_with_eager_ones(compiling, backend):
    def work(rank):
        moe = epd.MoE(epd.Job(), **SHAPE, token_cap=CAP)
        eager = moe.low_latency_dispatch, moe.low_latency_combine
        compiled = [whole(call, backend) for call in eager]
        for seed, (dispatch, combine) in enumerate(
            [compiled, (eager[0], compiled[1]), (compiled[0], eager[1])]
        ):
            scene = Scene(rank, seed)
            x, topk_idx, weights = scene.inputs()
            rows, counts, handle = dispatch(x, topk_idx)
            scene.check_by_expert(counts, handle, (rows, scene.xs))
            out = torch.empty_like(x)
            assert combine(scene.scaled_by_expert(rows), topk_idx, weights, handle, out=out) is out
            assert_rounded(out, scene.weighted_sum())
        assert graphs_compiled() == 2
        (data, scales), counts, handle = compiled[0](x, topk_idx, format="fp8")
        due, due_scales = zip(*map(quantised, scene.xs), strict=True)
        scene.check_by_expert(counts, handle, (data, due), (scales, due_scales))

    compiling(2, work)


def test_a_traced_combine_with_another_dispatchs_handle_fails(compiling):
    def work(rank):
        job = epd.Job(on_fault="continue")
        moe = epd.MoE(job, **SHAPE, token_cap=CAP)
        x, topk_idx, weights = Scene(rank, experts=8).inputs()
        rows, _, handle = moe.low_latency_dispatch(x[:2], topk_idx[:2])
        with pytest.raises(ValueError, match="handle"), Recording():
            moe.low_latency_combine(rows, topk_idx, weights, handle)
            job.synchronize()

    compiling(1, work)


def collectives(x, group, rank):
    """Uses the results in reverse. Rank 0 leaves out two sums, which are alike and of constants."""
    sums = [x.new_ones(2), x.new_ones(2)]
    for each in sums:
        epd.all_reduce(each, group=group)
    gathered, shard, even, uneven = (x.new_empty(size) for size in (8, 2, 4, 2 + 4 * rank))
    epd.all_to_all_single(uneven, x, [1 + 2 * rank] * 2, [1, 3], group)
    epd.all_to_all_single(even, x, group=group)
    epd.reduce_scatter_tensor(shard, x, dist.ReduceOp.AVG, group)
    epd.all_gather_into_tensor(gathered, x, group)
    epd.all_reduce(x, group=group)
    return tuple(2 * each for each in (gathered, shard, even, uneven, *(sums if rank else [])))


def check_collectives(rank, function):
    for first in (0, 10):
        xs = torch.arange(first, first + 8.0).view(2, 4)
        x, mine = rank.put(xs[rank.rank]), slice(2 * rank.rank, 2 * rank.rank + 2)
        uneven = xs[:, 1:] if rank.rank else xs[:, :1]
        due = [xs, xs.mean(0)[mine], xs[:, mine], uneven, *[torch.full([2], 2.0)] * 2 * rank.rank]
        with spying(Communicator, "run") as run:
            outputs = function(x)
        assert [call.args[1].__name__.removeprefix("epd_coll_") for call in run.mock_calls] == [
            *("allreduce", "allreduce", "alltoallv", "alltoall"),
            *("reduce_scatter", "allgather", "allreduce"),
        ]
        for found, wanted in zip(outputs, due, strict=True):
            assert_same(found, 2 * wanted.flatten())
        assert_same(x, xs.sum(0))


@pytest.mark.parametrize("backend", BACKENDS)
def test_compiled_collectives_keep_each_exchange_in_order(compiling, backend):
    def work(rank):
        compiled = whole(collectives, backend)
        for group in (None, epd.Job()):
            check_collectives(rank, lambda x, group=group: compiled(x, group, rank.rank))
        assert graphs_compiled() == 2

    compiling(2, work)


def test_make_fx_and_export_keep_each_exchange_in_order(compiling):
    def work(rank):
        job, x = epd.Job(), rank.put(torch.zeros(4))

        class Module(torch.nn.Module):
            def forward(self, x):
                return collectives(x, job, rank.rank)

        module = Module()
        exported = torch.export.export(module, (x,))
        for graph in (
            make_fx(module)(x),
            make_fx(module, pre_dispatch=True)(x),
            make_fx(module, tracing_mode="fake")(x),
            exported.module(),
            exported.run_decompositions().module(),
        ):
            graph.graph.eliminate_dead_code()
            graph.recompile()
            due = *["all_reduce"] * 2, *["all_to_all"] * 2, "reduce_scatter", "all_gather"
            assert exchanges_in(graph) == [*due, "all_reduce"]
            check_collectives(rank, graph)

    compiling(2, work)


def test_the_collectives_operators_have_gradients(on_store):
    def work(rank):
        job, ops, me = epd.Job(), torch.ops.epd, rank.rank
        sizes = [1 + 2 * me] * 2, [1, 3]
        for call, of_all in [
            (lambda x: ops.all_reduce(job.key, x, "avg"), lambda xs: [xs.mean(0)] * 2),
            (lambda x: ops.all_gather(job.key, x, [8]), lambda xs: [xs.flatten()] * 2),
            (lambda x: ops.reduce_scatter(job.key, x, [2], "avg"), lambda xs: xs.mean(0).chunk(2)),
            (
                lambda x: ops.all_to_all(rank.group.group_name, x, [2 + 4 * me], *sizes),
                lambda xs: [xs[:, :1].flatten(), xs[:, 1:].flatten()],
            ),
        ]:
            xs = torch.arange(8.0).view(2, 4).requires_grad_()
            x = rank.put(xs[me].detach()).requires_grad_()
            found, due = call(x), of_all(xs)
            (found.square().sum() * (me + 1)).backward()
            (due[0].square().sum() + 2 * due[1].square().sum()).backward()
            assert_same(found, due[me])
            assert_same(x.grad, xs.grad[me])

        # Autograd passes gradients that have no memory, or whose sign is only a flag.
        x = rank.put(torch.ones(2)).requires_grad_()
        summed = ops.all_reduce(job.key, x, "sum")
        (summed.sgn() if me else summed).sum().backward()
        assert x.grad.tolist() == [1, 1]
        z = rank.put(torch.tensor([1j, 2j])).requires_grad_()
        ops.all_to_all(job.key, z, [2], [], []).conj().backward(z.detach())
        assert z.grad.tolist() == [-(1 + me) * 1j] * 2

    on_store(2, work)


@pytest.mark.parametrize("backend", BACKENDS)
def test_overlapped_products_compile_with_their_gradients(compiling, backend):
    def work(rank):
        overlap = epd.Overlap(epd.Job(), 1 << 16)

        def pair(x, up, down):
            return overlap.matmul_reduce_scatter(overlap.all_gather_matmul(x, up).relu(), down.t())

        results = []
        for function in (pair, whole(pair, backend)):
            shapes = (4, 16), (16, 8), (16, 8)
            inputs = [
                rank.put(random(rank.rank, *shape).float().round()).requires_grad_()
                for shape in shapes
            ]
            y = function(*inputs)
            results.append([y, *torch.autograd.grad(y.sum(), inputs)])
        for due, found in zip(*results, strict=True):
            assert_same(found + 0, due + 0)

    compiling(2, work)


class Recording(TorchDispatchMode):
    """Runs each operator, and keeps epd's with their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function.namespace == "epd":
            self.calls.append((function, arguments))
        return function(*arguments, **keywords or {})


def test_each_fake_kernel_gives_the_real_ones_shapes_and_strides(compiling):
    def work(rank):
        job, scene = epd.Job(), Scene(rank)
        moe, overlap = epd.MoE(job, **SHAPE, token_cap=CAP), epd.Overlap(job, 1 << 16)
        x, topk_idx, weights = scene.inputs()
        square, frozen = rank.put(torch.ones(4, 4), torch.ones(4, 6))
        with Recording() as recording:
            step(layer, moe, scene)
            collectives(rank.put(torch.ones(4)), job, rank.rank)
            gathered = overlap.all_gather_matmul(square.requires_grad_(), square.t())
            for weight in (square, frozen):
                overlap.matmul_reduce_scatter(gathered, weight).sum().backward(retain_graph=True)
            for format in ("fp8", "fp8_ue8m0", "bf16"):
                rows, _, handle = moe.low_latency_dispatch(x, topk_idx, format=format)
            moe.low_latency_combine(rows, topk_idx, weights, handle)
        defined = {name for name in torch._C._dispatch_get_all_op_names() if name[:5] == "epd::"}
        assert {operator.name() for operator, _ in recording.calls} == defined
        for operator, arguments in recording.calls:
            with torch.no_grad():
                torch.library.opcheck(operator, arguments, test_utils="test_faketensor")

    compiling(2, work)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("way", ["checkpoint", "budget"])
def test_a_compiled_backward_pass_repeats_no_exchange_to_save_memory(compiling, backend, way):
    def checkpointed(*arguments):
        return checkpoint.checkpoint(layer, *arguments, use_reentrant=False)

    def after_a_product(moe, x, *arguments):
        return layer(moe, x @ torch.eye(x.shape[1]).to(x), *arguments)

    def work(rank):
        moe, scene = epd.MoE(epd.Job(), **SHAPE), Scene(rank, experts=8)
        compiled = whole(checkpointed if way == "checkpoint" else after_a_product, backend)
        if way == "budget":
            torch._functorch.config.activation_memory_budget = 0
            with pytest.raises(RuntimeError, match="activation_memory_budget is 0"):
                step(whole(layer, backend), moe, scene)
            torch._functorch.config.activation_memory_budget = 0.01
        assert_as_eager(compiled, moe, scene)
        with spying(MoeBuffer, "enqueue") as enqueue:
            step(compiled, moe, scene)
        assert enqueue.call_count == 4

    compiling(1, work)


def test_eager_checkpoints_repeat_the_exchanges_that_their_policy_does_not_save(compiling):
    def work(rank):
        moe, ops = epd.MoE(epd.Job(), **SHAPE), torch.ops.epd
        backward = ["epd::combine_backward", "epd::dispatch_backward"]
        for saved, repeated in [
            ([], ["epd::dispatch", "epd::combine"]),
            ([ops.dispatch.default, ops.combine.default], []),
        ]:
            contexts = functools.partial(checkpoint.create_selective_checkpoint_contexts, saved)
            checkpointed = functools.partial(
                checkpoint.checkpoint, layer, use_reentrant=False, context_fn=contexts
            )
            assert_as_eager(checkpointed, moe, Scene(rank))
            with Recording() as recording:
                step(checkpointed, moe, Scene(rank))
            assert [call.name() for call, _ in recording.calls[2:]] == repeated + backward

    compiling(2, work)


@pytest.mark.parametrize("device", ["cpu"])  # on a GPU a later call raises the fault
def test_a_rank_that_skips_the_backward_pass_is_named_as_the_likely_cause(on_store):
    def work(rank):
        job = epd.Job()
        moe = epd.MoE(job, **SHAPE)
        x, topk_idx, weights = Scene(rank).inputs()
        y = layer(moe, x.requires_grad_(), topk_idx, weights)
        rank.barrier()
        if rank.rank == 1:
            job.close()
            return
        with pytest.raises(epd.PeerDeadError, match="backward pass, which every rank must run"):
            y.sum().backward()

    on_store(2, work)


def test_async_results_are_waited_for_and_dtensors_are_refused_by_name(compiling):
    def work(rank):
        job, scene = epd.Job(), Scene(rank, experts=8)
        moe, overlap = epd.MoE(job, **SHAPE, token_cap=CAP), epd.Overlap(job, 1 << 20)
        x, topk_idx, weights = scene.inputs()
        rows, _, handle = moe.low_latency_dispatch(x, topk_idx)
        got = moe.dispatch(x, topk_idx, weights, rows=ROWS)

        def gather(x):
            out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
            epd.all_gather_into_tensor(out, x, job)
            return out

        def low_latency(x):
            rows, _, handle = moe.low_latency_dispatch(x, topk_idx)
            return moe.low_latency_combine(rows, topk_idx, weights, handle)

        mesh = DeviceMesh.from_group(rank.group, rank.device.type)
        sharded = DTensor.from_local(got.x, mesh, [Shard(0)])
        pending = _functional_collectives.AsyncCollectiveTensor(x)
        assert_same(whole(gather)(pending), x)
        with pytest.raises(TypeError, match=r"type DTensor.*pass its to_local"):
            torch.compile(moe.combine, backend="aot_eager")(sharded, got.route)
        for call, given in [
            (gather, x),
            (low_latency, x),
            (lambda each: moe.low_latency_combine(each, topk_idx, weights, handle), rows),
            (lambda each: moe.dispatch(each, topk_idx, weights).x, x),
            (lambda each: moe.dispatch(x, topk_idx, each, rows=ROWS).topk_weights, weights),
            (lambda each: moe.combine(each, got.route), got.x),
            (lambda each: overlap.all_gather_matmul(each, x.t()), x),
            (lambda each: overlap.matmul_reduce_scatter(x.t(), each), x),
        ]:
            due = call(given)
            # The result arrives only when it is waited for.
            _functional_collectives.wait_tensor = lambda tensor, given=given: tensor.copy_(given)
            for mode in (torch.enable_grad, Recording):
                pending = _functional_collectives.AsyncCollectiveTensor(torch.zeros_like(given))
                with mode():
                    found = call(pending)
                assert_same(found, due)
                sharded = DTensor.from_local(given, mesh, [Shard(0)])
                with mode(), pytest.raises(TypeError, match=r"type DTensor.*pass its to_local"):
                    call(sharded)

    compiling(1, work)


def test_what_a_graph_cannot_hold_is_refused_by_name(compiling):
    def work(rank):
        job = epd.Job()
        moe = epd.MoE(job, **SHAPE, shrink=True)
        x, topk_idx, weights = Scene(rank, experts=8).inputs()
        for name, call in {
            "a dispatch without `rows`": lambda: moe.dispatch(x, topk_idx, weights),
            "async_op=True": lambda: epd.all_reduce(x, group=job, async_op=True),
            "MoE.masks": lambda: moe.masks(),
            "MoE.set_mask": lambda: moe.set_mask(0, False),
            "MoE.clear_masks": lambda: moe.clear_masks(),
        }.items():
            with pytest.raises(NotImplementedError, match=f"{name} is called under make_fx"):
                make_fx(call)()
        with pytest.raises(NotImplementedError, match=r"under torch\.jit\.trace"):
            torch.jit.trace(lambda x: epd.all_reduce(x, group=job), x)
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(moe)
        graph = make_fx(lambda x: layer(moe, x, topk_idx, weights))(x)
        assert exchanges_in(graph) == ["dispatch", "combine"]
        del moe._calls
        with pytest.raises(epd.Error, match="keep the object for as long as its graphs run"):
            graph(x)

    compiling(1, work)
