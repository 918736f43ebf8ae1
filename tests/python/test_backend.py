"""The torch.distributed backend, beside a gloo group that makes the same calls on the CPU.

Ranks that share a GPU have gloo as their fallback, since NCCL refuses them. It is tested on one.
"""

import contextlib
import datetime
import gc
import threading
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

import epd
from python.reference import assert_same
from support.rig import wait_until

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # of names that all torches have
ON_GPU = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
ON_CPU = pytest.mark.parametrize("device", ["cpu"])
CPU = torch.device("cpu")
REDUCED = [torch.float32, torch.bfloat16, torch.float16]
REDUCED += [torch.int8, torch.uint8, torch.int32, torch.int64]
DELAY_CYCLES = 200_000_000


def launch(ranks, world, work, **options):
    ranks(world, work, backend="epd", **{"EPD_FALLBACK": "gloo"} | options)


def calls_on_gloo(group):
    return group._get_backend(CPU)._get_sequence_number_for_group()


@contextlib.contextmanager
def not_on_gloo(rank, group=None):
    """Makes the group's communicators first, for which the ranks meet through gloo."""
    group = group or rank.group
    x = torch.zeros(group.size(), device=rank.device)
    dist.all_reduce(x, group=group)
    dist.all_to_all_single(torch.empty_like(x), x, group=group)
    before = calls_on_gloo(group)
    yield
    assert calls_on_gloo(group) == before


class Calls:
    """Each method makes a call in one group, and returns its results. Sums of `x` are exact."""

    def __init__(self, rank, group, device, dtype=torch.float32, op=ReduceOp.SUM):
        self.me, self.world, self.group = rank.rank, rank.world, group
        self.device, self.dtype, self.op = device, dtype, op
        self.has_gaps = rank.rank == 1 and dist.get_backend(group) == "epd"

    def x(self, *shape, seed=0):
        generator = torch.Generator().manual_seed(100 * seed + self.me)
        return torch.randint(-20, 20, shape, generator=generator).to(self.device, self.dtype)

    def blank(self, *shape):
        return torch.full(shape, 99, dtype=self.dtype, device=self.device)

    def strided(self, tensor):
        """On one rank of the epd group, a tensor with the same values and gaps between them."""
        if not self.has_gaps:
            return tensor
        return torch.stack([tensor, tensor], -1)[..., 0]

    def all_reduce(self):
        x, scalar, empty = self.strided(self.x(70, 33)), self.x(), self.x(0)
        for each in (x, scalar, empty):
            dist.all_reduce(each, self.op, self.group)
        return [x, scalar]

    def all_reduce_coalesced(self):
        xs = [self.x(5), self.x(3, 4, seed=1)]
        with dist._coalescing_manager(self.group, async_ops=True) as manager:
            for x in xs:
                dist.all_reduce(x, self.op, self.group)
        manager.wait()
        return xs

    def reduce_scatter(self):
        x, shards = self.x(self.world * 6, 5), [self.blank(6, 5) for _ in range(2)]
        dist.reduce_scatter_tensor(shards[0], self.strided(x), self.op, self.group)
        dist.reduce_scatter(shards[1], list(x.chunk(self.world)), self.op, self.group)
        shards.append(x.chunk(self.world)[self.me])
        dist.reduce_scatter_tensor(shards[2], x, self.op, self.group, async_op=True).wait()
        return shards

    def all_gather(self):
        x, whole = self.x(4, 3), self.strided(self.blank(self.world * 4, 3))
        dist.all_gather_into_tensor(whole, self.strided(x), self.group)
        parts = [self.strided(self.blank(4, 3)) for _ in range(self.world)]
        dist.all_gather(parts, x, self.group, async_op=True).get_future().wait()
        by_rank = [[self.blank(4, 3), self.blank(2)] for _ in range(self.world)]
        dist.all_gather_coalesced(by_rank, [x, self.x(2)], self.group)
        return [whole, *parts, *map(torch.cat, zip(*by_rank, strict=True))]

    def scatter_and_gather_coalesced(self):
        shards, wholes = ([self.blank(n * times) for n in (2, 5)] for times in (1, self.world))
        with dist._coalescing_manager(self.group):
            for shard in shards:
                x = self.x(self.world * len(shard))
                dist.reduce_scatter_tensor(shard, x, self.op, self.group)
        with dist._coalescing_manager(self.group):
            for whole, shard in zip(wholes, shards, strict=True):
                dist.all_gather_into_tensor(whole, shard, self.group)
        return wholes

    def splits(self):
        sent = [(self.me + 2 * peer) % 3 * 400 for peer in range(self.world)]
        return [(peer + 2 * self.me) % 3 * 400 for peer in range(self.world)], sent

    def all_to_all(self):
        received, sent = self.splits()
        even, uneven = self.blank(self.world * 2, 3), self.blank(sum(received), 3)
        dist.all_to_all_single(even, self.strided(self.x(*even.shape)), group=self.group)
        dist.all_to_all_single(uneven, self.x(sum(sent), 3), received, sent, self.group)
        return [even, uneven]

    def functional(self):
        x, (received, sent) = self.x(self.world * 2, 3), self.splits()
        summed = functional.all_reduce(x, "max", self.group)
        results = [
            functional.all_gather_tensor(x, 0, self.group),
            functional.reduce_scatter_tensor(x, "sum", 0, self.group),
            functional.all_to_all_single(self.x(sum(sent)), received, sent, self.group),
            *functional.all_reduce_coalesced([x, x + 1], "min", self.group),
            *functional.all_gather_into_tensor_coalesced([x, x + 1], self.group),
        ]
        whole = self.blank(self.world * len(x), 3)
        # One rank holds a result that has not been waited for.
        is_lazy = self.me == 0 and dist.get_backend(self.group) == "epd"
        dist.all_gather_into_tensor(whole, summed if is_lazy else summed + 0, self.group)
        return [whole, *(each + 0 for each in results)]

    def methods(self):
        x, y, parts = self.x(4), self.x(4), [self.blank(4) for _ in range(self.world)]
        self.group.allreduce(x).wait()
        self.group.allreduce([y], op=ReduceOp.MAX).wait()
        self.group.allgather(parts, x).wait()
        return [x, y, *parts]

    def others(self):
        x, y, shard = map(self.strided, (self.x(4), self.x(4, seed=1), self.blank(4)))
        z, passed = self.strided(self.x(4, seed=2)), self.blank(4)
        dist.broadcast(x, 1, self.group)
        dist.broadcast(z, 0, self.group, async_op=True).wait()
        dist.reduce(y, 0, group=self.group)
        parts = [self.blank(4) for _ in range(self.world)] if self.me == 0 else None
        dist.gather(self.strided(self.x(4)), parts, 0, self.group)
        dist.scatter(shard, parts and parts[::-1], 0, self.group)
        objects = [None] * self.world
        dist.all_gather_object(objects, "x" * self.me, self.group)
        assert objects == ["x" * peer for peer in range(self.world)]
        passed, after, before = passed.cpu(), (self.me + 1) % self.world, (self.me - 1) % self.world
        ring = [(dist.isend, self.x(4).cpu(), after), (dist.irecv, passed, before)]
        for work in dist.batch_isend_irecv([dist.P2POp(*each, self.group) for each in ring]):
            work.wait()
        return [x, z, shard, passed, *([y] if self.me == 0 else [])]


def compare(rank, gloo, call, **options):
    due = call(Calls(rank, gloo, CPU, **options))
    found = call(Calls(rank, rank.group, rank.device, **options))
    for one, other in zip(found, due, strict=True):
        assert_same(one.reshape(-1).contiguous(), other.reshape(-1))


@pytest.mark.parametrize("nodes", [None, "aab"])
def test_each_form_of_the_four_collectives_runs_on_epd(on_store, nodes):
    def work(rank):
        gloo = dist.new_group(backend="gloo")
        assert dist.get_backend() == rank.group.name() == "epd"
        with not_on_gloo(rank):
            for dtype, op in zip(
                REDUCED, [ReduceOp.SUM, ReduceOp.MIN, ReduceOp.MAX] * 3, strict=False
            ):
                compare(rank, gloo, Calls.all_reduce, dtype=dtype, op=op)
                compare(rank, gloo, Calls.reduce_scatter, dtype=dtype, op=op)
            for dtype in (torch.bfloat16, torch.float64, torch.uint8):
                compare(rank, gloo, Calls.all_gather, dtype=dtype)
                compare(rank, gloo, Calls.all_to_all, dtype=dtype)
            for call in (Calls.all_reduce_coalesced, Calls.scatter_and_gather_coalesced):
                compare(rank, gloo, call, op=ReduceOp.MAX)
            compare(rank, gloo, Calls.functional)
            compare(rank, gloo, Calls.methods)
            check_what_gloo_lacks(Calls(rank, rank.group, rank.device))

    launch(on_store, 3, work, nodes=nodes)


def check_what_gloo_lacks(calls):
    """Averages, and lists of unequal tensors."""
    me, peers = calls.me, range(calls.world)
    x = calls.blank(3).fill_(3 * me)
    dist.all_reduce(x, ReduceOp.AVG)
    assert x.tolist() == [3] * 3
    # What a DTensor on a GPU calls, to go from one sharded dimension to another.
    x = torch.ops._dtensor.shard_dim_alltoall(x[None] + me, 0, 1, calls.group.group_name)
    assert x.tolist() == [[3], [4], [5]]
    parts = [calls.blank(peer, 2) for peer in peers]
    dist.all_gather(parts, calls.blank(me, 2).fill_(me))
    assert [part.tolist() for part in parts] == [[[peer] * 2] * peer for peer in peers]
    shard = calls.blank(me, 2)
    dist.reduce_scatter(shard, parts)
    assert shard.tolist() == [[3 * me] * 2] * me
    parts = [calls.strided(calls.blank(me + 2 * peer)) for peer in peers]
    dist.all_to_all(parts, [calls.blank(peer + 2 * me).fill_(10 * me + peer) for peer in peers])
    assert [part.tolist() for part in parts] == [[10 * p + me] * (me + 2 * p) for p in peers]


def test_the_rest_goes_to_the_fallback_in_order(on_store):
    def work(rank):
        gloo = dist.new_group(backend="gloo")
        compare(rank, gloo, Calls.others)
        for options in ({"dtype": torch.float64}, {"op": ReduceOp.PRODUCT}):
            compare(rank, gloo, Calls.all_reduce, **options)
        shard = torch.empty(1, dtype=torch.float64, device=rank.device)
        if rank.device == CPU:
            dist.reduce_scatter_tensor(shard, torch.ones(rank.world, dtype=torch.float64))
            assert shard.item() == rank.world
        shard.zero_()
        sparse = torch.eye(2).to_sparse()
        dist.all_reduce(sparse)
        assert sparse.to_dense()[0, 0] == rank.world

        # No call is waited for before the next, and the broadcast's root is late.
        x = rank.put(torch.full((1000,), rank.rank + 1.0))
        dist.all_reduce(torch.zeros_like(x))
        works = [dist.all_reduce(x, async_op=True)]
        time.sleep(0.1 * (rank.rank == 1))
        y = rank.put(torch.full((1000,), rank.rank + 1.0))
        works.append(dist.broadcast(y, 1, async_op=True))
        works.append(dist.all_reduce(y, async_op=True))
        works.append(dist.all_reduce(y, ReduceOp.PRODUCT, async_op=True))
        for each in works:
            assert each.wait()
        assert set(x.tolist()) == {3} and set(y.tolist()) == {16} and shard.item() == 0

    launch(on_store, 2, work)


def test_tensors_whose_memory_differs_between_ranks(on_store):
    """Only rank 1's are odd. The expected values are written out, since gloo gets many wrong."""

    def unaligned(x):
        if x.is_cuda:  # torch's own kernels could not read it
            return x
        memory = bytearray(x.nbytes + 1)
        return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape).copy_(x)

    def work(rank):
        me = rank.rank

        def values(dtype=torch.float32):
            return rank.put(torch.arange(4).view(2, 2) + 10 * me).to(dtype)

        for odd in (unaligned, lambda x: x.T.contiguous().T, lambda x: torch._neg_view(-x)):
            for dtype in (torch.float32, torch.float64):  # on epd, and on gloo
                x = odd(values(dtype)) if me else values(dtype)
                dist.all_reduce(x)
                assert x.flatten().tolist() == [10, 12, 14, 16]

        with not_on_gloo(rank):
            x = values().view(-1)
            dist.all_to_all_single(x, x)
            assert x.tolist() == [2 * me, 2 * me + 1, 2 * me + 10, 2 * me + 11]
            x = values().view(-1)
            dist.all_gather_into_tensor(x, x[:2])
            assert x.tolist() == [0, 1, 10, 11]
            dist.reduce_scatter_tensor(x[:2], x)
            assert x[:2].tolist() == [20 * me, 20 * me + 2]
            zeros = torch._efficientzerotensor(2, device=rank.device)  # as some gradients are
            dist.all_gather_into_tensor(x, zeros if me else x.new_ones(2))
            assert x.tolist() == [1, 1, 0, 0]

            # A rank that has stopped compiling makes the other form of a call.
            x = values(torch.complex64) * 1j
            if me:
                shard = functional.reduce_scatter_tensor(x, "sum", 0, rank.group).wait()
            else:
                dist.reduce_scatter_tensor(shard := torch.empty_like(x[:1]), x)
            assert shard.tolist() == [[(10 + 4 * me) * 1j, (12 + 4 * me) * 1j]]

    launch(on_store, 2, work)


@ON_CPU
def test_works_and_the_groups_own_methods(on_store):
    def work(rank):
        group, x, whole = rank.group, torch.ones(1), torch.zeros(2)
        for made in (group.allreduce([x]), group.allreduce(x.double()), group.barrier()):
            assert made.wait() and made.is_completed()
        assert group.allreduce(x).result()[0].item() == 4
        with not_on_gloo(rank):
            group._allgather_base(input=x, output=whole).wait()
        assert whole.tolist() == [4, 4]
        with pytest.raises(NotImplementedError, match="use new_group"):
            group.split_group([0, 1])

        storage = StorageWeakRef(whole.untyped_storage())
        dist.broadcast(whole, 0)
        del whole
        wait_until(storage.expired, "the tensor to be freed")

        # gloo copies a reduce-scatter's input in the call, which rank 0 makes before rank 1 sends.
        x, shard = torch.full((2,), rank.rank + 1.0).double(), torch.zeros(1).double()
        if rank.rank:
            rank.await_news("posted")
        dist.broadcast(x, 1, async_op=True)
        threading.Timer(0.05, rank.announce, ["posted"]).start()
        dist.reduce_scatter_tensor(shard, x)
        assert shard.item() == 4

        with dist._coalescing_manager(device=CPU, async_ops=True) as manager:
            sent = dist.isend(torch.full_like(shard, rank.rank), 1 - rank.rank)
            dist.irecv(shard, 1 - rank.rank)
        for each in (manager, sent, manager):
            each.wait()
        assert shard.item() == 1 - rank.rank

    launch(on_store, 2, work)


@ON_CPU
def test_a_batch_is_found_under_modes_and_wrappers_and_belongs_to_its_thread(on_store):
    """NCCL's group must end right after a batch's last call. With gloo that call does nothing."""

    class AfterEachCall(TorchFunctionMode):
        def __init__(self, action=None):
            self.action = action

        def __torch_function__(self, function, _, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            if self.action and function in (dist.isend, dist.irecv):
                self.action(function)
            return result

    def work(rank):
        x, got, peer = torch.full((1,), rank.rank), torch.full((2,), -1), 1 - rank.rank
        works, ends = [], []

        def on_another_thread(function):
            tensor = x if function is dist.isend else got[1:]
            thread = threading.Thread(target=lambda: works.append(function(tensor, peer, tag=1)))
            thread.start()
            thread.join()
            ends.append(end.call_count)

        def wrapper(batch, original=dist.batch_isend_irecv):
            return original(batch)

        batch = [dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, got[:1], peer)]
        with (
            mock.patch.object(dist.distributed_c10d, "batch_isend_irecv", wrapper),
            mock.patch.object(
                rank.group, "_end_coalescing", wraps=rank.group._end_coalescing
            ) as end,
            AfterEachCall(),
            AfterEachCall(),
            AfterEachCall(on_another_thread),
        ):
            batched = wrapper(batch)
        for each in works + batched:
            each.wait()
        assert ends == [0, 1] and got.tolist() == [peer, peer]

    launch(on_store, 2, work)


@pytest.mark.long
@ON_CPU
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_no_tracer_or_transform_drops_a_call(on_store):
    def summed(x):
        dist.all_reduce(y := x.detach() + 1)
        return y

    def work(rank):
        x, outer = torch.zeros(1), torch.ones(1)
        with pytest.raises(RuntimeError, match="Tried to trace"):  # as with gloo
            torch.jit.trace(summed, x, check_trace=False)
        assert torch.func.functionalize(summed)(x).item() == 2
        assert torch.func.grad(lambda x: (summed(x) * x).sum())(x).item() == 2
        torch.func.grad(lambda x: dist.all_reduce(outer) or x.sum())(x)
        assert outer.item() == 2

    import torch._dynamo  # once, and not in each rank

    launch(on_store, 2, work)


def model_on(device):
    torch.manual_seed(0)
    layers = torch.nn.Linear(16, 33), torch.nn.Tanh(), torch.nn.Linear(33, 8)
    return torch.nn.Sequential(*layers).to(device)


def train(rank, model, device):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
    x = torch.randn(5, 16, generator=torch.Generator().manual_seed(rank.rank)).to(device)
    for _ in range(4):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]
    return losses


def test_ddp_fsdp2_and_dtensors_on_a_mesh(on_store):
    def with_ddp(rank, group, device):
        options = {"process_group": group, "find_unused_parameters": True, "bucket_cap_mb": 1e-4}
        model = DistributedDataParallel(model_on(device), **options)
        with not_on_gloo(rank) if group is rank.group else contextlib.nullcontext():
            return train(rank, model, device)

    def with_fsdp(rank, mesh, device):
        model = model_on(device)
        for each in (model[0], model[2], model):
            fully_shard(each, mesh=mesh)
        losses = train(rank, model, device)
        return [*losses, *model[0].weight.full_tensor().flatten().tolist()]

    def with_dtensors(mesh, device):
        x = torch.arange(64.0, device=device).view(8, 8)
        placed = [distribute_tensor(x, mesh, [Shard(0), Shard(1)], src_data_rank=None)]
        placed.append(placed[0].redistribute(placements=[Shard(1), Replicate()]))
        partial = placed[0].sum(0)
        assert partial.placements[0] == Partial()
        placed.append(partial.redistribute(placements=[Shard(0), Replicate()]))
        return [each.to_local().tolist() for each in placed]

    def work(rank):
        if rank.device != CPU:
            torch.cuda.set_device(rank.device)
            torch.cuda.init()
        gloo, names = dist.new_group(backend="gloo"), ("replicas", "shards")
        due = with_ddp(rank, gloo, CPU)
        assert with_ddp(rank, rank.group, rank.device) == pytest.approx(due, rel=1e-4)

        override = dict.fromkeys(names, "gloo")
        on_gloo = init_device_mesh("cpu", (2, 2), mesh_dim_names=names, backend_override=override)
        mesh = init_device_mesh(rank.device.type, (2, 2), mesh_dim_names=names)
        with not_on_gloo(rank, mesh.get_group(0)), not_on_gloo(rank, mesh.get_group(1)):
            due = with_fsdp(rank, on_gloo, CPU)
            assert with_fsdp(rank, mesh, rank.device) == pytest.approx(due, rel=1e-4, abs=1e-6)
            assert with_dtensors(mesh, rank.device) == with_dtensors(on_gloo, CPU)

    launch(on_store, 4, work)


@ON_CPU
def test_a_subgroup_has_a_job_only_from_its_first_use_until_it_is_destroyed(on_store):
    def worlds(rank):
        rank.barrier()
        found = [job["world"] for job in on_store.daemon.ask("jobs")]
        rank.barrier()
        return found

    def work(rank):
        pair, unused = (dist.new_group(each, backend="epd") for each in ([0, 2], [0, 1, 2]))
        x = torch.ones(1)
        dist.broadcast(x, 0, unused)
        dist.barrier(unused)
        assert worlds(rank) == []
        if rank.rank != 1:
            dist.all_reduce(x, group=pair)
            assert x.item() == 2
        assert worlds(rank) == [2]
        dist.destroy_process_group(pair)
        wait_until(lambda: not on_store.daemon.ask("jobs"), "the job to end")
        if rank.rank != 1:
            with pytest.raises(epd.Error, match="the process group is destroyed"):
                pair.allreduce([x])
        rank.barrier()
        with epd.Job(unused):
            assert worlds(rank) == [3]

    on_store(3, work)


@pytest.mark.parametrize("backend", ["epd", "gloo"])
@ON_CPU
def test_qps_go_only_along_rails_until_the_first_all_to_all(on_store, backend):
    calls = dist if backend == "epd" else epd

    def queues(rank):
        rank.barrier()
        count = len(on_store.daemon.ask("queues"))
        rank.barrier()
        return count

    def work(rank):
        x, y = torch.ones(4), torch.empty(4)
        calls.all_reduce(x)
        assert queues(rank) == 4
        calls.all_to_all_single(y, x * rank.rank, [1] * 4, [1] * 4)
        calls.all_reduce(y)
        assert queues(rank) >= 8
        assert y.tolist() == [0, 16, 32, 48]

    on_store(4, work, backend=backend, nodes="aabb")


@pytest.mark.long
@ON_CPU
def test_compiled_and_traced_calls(on_store):
    def step(x, group):
        y = x + 1
        dist.all_reduce(y, group=group)
        return functional.all_gather_tensor(y, 0, group) * 2

    def work(rank):
        x = torch.tensor([float(rank.rank)])
        compiled, group = torch.compile(step, backend="aot_eager", fullgraph=True), dist.new_group()
        with not_on_gloo(rank, group):
            assert compiled(x, group).tolist() == [6, 6]
        traced = torch.fx.experimental.proxy_tensor.make_fx(lambda x: step(x, group))(x)
        assert "c10d.allreduce_" in traced.code and "all_gather_into_tensor" in traced.code

    import torch._dynamo  # once, and not in each rank

    launch(on_store, 2, work)


@ON_CPU
def test_bad_settings_and_arguments_timeouts_and_abort(on_store):
    def work(rank):
        for mine in ("nccl" if rank.rank else "gloo", "mpi" if rank.rank else "gloo"):
            with (
                mock.patch.dict("os.environ", EPD_FALLBACK=mine),
                pytest.raises(ValueError, match=f"EPD_FALLBACK is '{mine}' on this rank"),
            ):
                dist.new_group()
        with pytest.raises(TypeError, match="pg_options is of type dict"):
            dist.new_group(pg_options={})
        x = torch.ones(2)
        with pytest.raises(ValueError, match="tensor_list has 1 tensors; it must have 2"):
            dist.all_gather([x], x)
        with pytest.raises(ValueError, match="it must have 4 elements"):
            dist.all_gather_into_tensor(torch.ones(3), x)
        with pytest.raises(epd.MismatchError, match=f"rank {1 - rank.rank}"):
            dist.all_reduce(torch.ones(1 + rank.rank))

        hasty, aborted, unjoined = (dist.new_group() for _ in range(3))
        hasty._get_backend(CPU)._set_default_timeout(datetime.timedelta(seconds=3))
        for group in (hasty, aborted):
            rank.barrier()
            dist.all_reduce(x, group=group)
        if rank.rank == 0:
            threading.Timer(0.1, dist.distributed_c10d._abort_process_group, [aborted]).start()
            for _ in range(2):
                with pytest.raises(epd.Error, match=r"interrupted|aborted"):
                    aborted.allreduce([x])
            threading.Timer(0.1, unjoined.abort).start()
            with pytest.raises(epd.Error, match="the process group is aborted"):
                unjoined.allreduce([x])
            with pytest.raises(epd.DeadlineError, match="rank 1"):
                dist.all_reduce(x, group=hasty)
        rank.barrier()
        dist.all_reduce(x.fill_(1))
        assert x.tolist() == [2, 2]

    launch(on_store, 2, work)


def check_streams_and_graphs(rank, has_nccl):
    """Each step follows a long kernel, so that one which is out of order reads stale values."""
    world, x = rank.world, torch.ones(1 << 18, device=rank.device)
    whole, moved = x.new_empty(world, len(x)), torch.empty_like(x)

    def step(delay):
        torch.cuda._sleep(delay)
        x.add_(1)
        works = [dist.all_reduce(x, async_op=True)]
        if has_nccl:
            works.append(dist.broadcast(x, 0, async_op=True))
        works.append(dist.all_gather(list(whole), x, async_op=True))
        for each in works:
            each.wait()
        dist.all_to_all_single(moved, whole[-1] * 2)

    step(0)
    x.fill_(1)
    step(DELAY_CYCLES)
    assert moved.unique().tolist() == [4 * world]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(DELAY_CYCLES // 10)
    for start in (2, 3):
        x.fill_(start)
        graph.replay()
        assert moved.unique().tolist() == [2 * (start + 1) * world]
        step(0)

    # The input is dropped while the call waits, and its memory would go to the next tensor.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        dist.all_reduce(moved)
    future = dist.all_gather_into_tensor(whole, torch.full_like(x, 5), async_op=True).get_future()
    gc.collect()
    others = [torch.full_like(x, 7) for _ in range(4)]
    assert future.wait()[0].unique().tolist() == [5] and len(others) == 4

    torch.cuda._sleep(DELAY_CYCLES)
    work = dist.all_reduce(x, async_op=True)
    dist.barrier()
    assert work.is_completed()


@ON_GPU
def test_streams_and_graphs(on_store):
    launch(on_store, 2, lambda rank: check_streams_and_graphs(rank, has_nccl=False))


@ON_GPU
@pytest.mark.parametrize("is_bound", [False, True])
def test_nccl_as_the_fallback(on_store, is_bound):
    def work(rank):
        torch.cuda.set_device(rank.device)
        if is_bound:
            dist.destroy_process_group()
            store = dist.HashStore()
            dist.init_process_group("epd", store=store, rank=0, world_size=1, device_id=rank.device)
        assert isinstance(rank.group._get_backend(rank.device), dist.ProcessGroupNCCL)
        x, whole = (torch.ones(1 << 20, dtype=torch.float64, device=rank.device) for _ in range(2))
        dist.all_reduce(x)
        assert not on_store.daemon.ask("jobs")

        # float64 is summed by NCCL, and gathered by epd.
        shard, passed = torch.zeros_like(x), torch.zeros_like(x)
        dist.all_gather_into_tensor(whole, x)
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(3)
        dist.all_gather_into_tensor(whole, x, async_op=True)
        dist.reduce_scatter_tensor(shard, whole, async_op=True)
        dist.all_gather_into_tensor(passed, shard, async_op=True).wait()
        assert passed.unique().tolist() == [3]

        with dist._coalescing_manager(device=rank.device, async_ops=True) as manager:
            dist.reduce_scatter_tensor(shard, x + 1)
        manager.wait()
        # NCCL can send to its own rank only within a batch.
        batch = [dist.P2POp(dist.isend, shard, 0), dist.P2POp(dist.irecv, passed, 0)]
        (batched,) = dist.batch_isend_irecv(batch)
        batched.wait()
        assert passed.unique().tolist() == [4]

        check_streams_and_graphs(rank, has_nccl=True)
        losses = train(rank, DistributedDataParallel(model_on(rank.device)), rank.device)
        assert losses == pytest.approx(train(rank, model_on(CPU), CPU), rel=1e-4)
        gc.collect()  # NCCL's end waits for the graphs that hold it
        dist.destroy_process_group()
        wait_until(lambda: not on_store.daemon.ask("jobs"), "the job to end")

    launch(on_store, 1, work, EPD_FALLBACK=None, ends_apart=True)
