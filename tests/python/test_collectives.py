"""The collectives, beside plain torch."""

import datetime
import gc
import inspect

import pytest
import torch
import torch.distributed as dist

import epd
from python.reference import assert_same, random
from support.rig import wait_until

MOVED = [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.float8_e4m3fn]
SUMMED = [torch.float32, torch.bfloat16, torch.float16]
SHAPES = [(0, 3), (1,), (5, 7), (300, 129)]


def of_each_rank(rank, shape, dtype):
    return [random(source, *shape, dtype=dtype) for source in range(rank.world)]


def summed(parts, average=False):
    """From rank 0 up in FP32, and rounded once."""
    total = sum((part.float() for part in parts[1:]), parts[0].float())
    return (total * (1 / len(parts)) if average else total).to(parts[0].dtype)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("all_to_all_single", "output input output_split_sizes input_split_sizes group async_op"),
        ("all_gather_into_tensor", "output_tensor input_tensor group async_op"),
        ("reduce_scatter_tensor", "output input op group async_op"),
        ("all_reduce", "tensor op group async_op"),
    ],
)
def test_the_arguments_are_torchs(name, arguments):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (epd, dist))
    # Newer ones add keywords for their own backends.
    theirs = {key: each for key, each in theirs.items() if each.kind != each.KEYWORD_ONLY}
    assert list(ours) == list(theirs) == arguments.split()
    assert [each.default for each in ours.values()] == [each.default for each in theirs.values()]


def test_all_to_all_and_all_gather_move_any_type(ranks):
    def work(rank):
        for dtype in MOVED:
            for rows, *rest in SHAPES:
                inputs = of_each_rank(rank, (rank.world * rows, *rest), dtype)
                own = rank.put(inputs[rank.rank])
                output = torch.empty_like(own)
                assert epd.all_to_all_single(output, own) is None
                mine = slice(rank.rank * rows, (rank.rank + 1) * rows)
                assert_same(output, torch.cat([each[mine] for each in inputs]))
                output = own.new_empty(rank.world, *own.shape)
                epd.all_gather_into_tensor(output, own, rank.group)
                assert_same(output, torch.stack(inputs))

    ranks(3, work)


def test_all_to_all_with_split_sizes(ranks):
    sizes = [[2, 0, 700], [0, 0, 0], [1, 33, 4]]

    def work(rank):
        for dtype in MOVED:
            inputs = [
                random(source, sum(row), 5, 3, dtype=dtype) for source, row in enumerate(sizes)
            ]
            due = torch.cat([x.split(row)[rank.rank] for x, row in zip(inputs, sizes, strict=True)])
            output = torch.empty_like(due, device=rank.device)
            incoming = [row[rank.rank] for row in sizes]
            epd.all_to_all_single(output, rank.put(inputs[rank.rank]), incoming, sizes[rank.rank])
            assert_same(output, due)

    ranks(3, work)


def test_sums_and_averages(ranks):
    def work(rank):
        for dtype in SUMMED:
            for (rows, *rest), op in zip(
                SHAPES, [dist.ReduceOp.SUM, dist.ReduceOp.AVG] * 2, strict=True
            ):
                inputs = of_each_rank(rank, (rank.world, rows, *rest), dtype)
                due = summed(inputs, op == dist.ReduceOp.AVG)
                own = rank.put(inputs[rank.rank])
                output = torch.empty_like(own[0])
                epd.reduce_scatter_tensor(output, own, op)
                assert_same(output, due[rank.rank])
                epd.all_reduce(own, op=op)
                assert_same(own, due)

    ranks(3, work)


def test_minima_maxima_and_integers(on_store):
    folds = {
        dist.ReduceOp.MIN: torch.amin,
        dist.ReduceOp.MAX: torch.amax,
        dist.ReduceOp.SUM: lambda parts, dim: parts.sum(dim).to(parts.dtype),  # which wraps around
    }

    def work(rank):
        for dtype in [*SUMMED, torch.int8, torch.uint8, torch.int32, torch.int64]:
            inputs = torch.stack(of_each_rank(rank, (rank.world, 1501), torch.float32)) * 50
            inputs = (inputs if dtype in SUMMED else inputs.long() * 1000003).to(dtype)
            for op in list(folds)[: 2 if dtype in SUMMED else 3]:
                own, due = rank.put(inputs[rank.rank]), folds[op](inputs, 0)
                output = torch.empty_like(own[0])
                epd.reduce_scatter_tensor(output, own, op)
                assert_same(output, due[rank.rank])
                epd.all_reduce(own, op)
                assert_same(own, due)
        with pytest.raises(NotImplementedError, match="'max' has no gradient"):
            x = torch.ones(2, device=rank.device, requires_grad=True)
            torch.ops.epd.all_reduce(rank.group.group_name, x, "max").sum().backward()

    on_store(3, work)


def test_in_place_in_the_heap_and_asynchronously(ranks):
    def work(rank):
        with epd.Job() as job:
            inputs = of_each_rank(rank, (4000,), torch.float32)
            whole = job.zeros((rank.world, 4000))
            whole[rank.rank] = rank.put(inputs[rank.rank])
            started = epd.all_gather_into_tensor(whole, whole[rank.rank], job, async_op=True)
            assert started.wait() is True
            assert_same(whole, torch.stack(inputs))
            started = epd.reduce_scatter_tensor(whole[rank.rank], whole, group=job, async_op=True)
            assert started.wait(datetime.timedelta(minutes=1)) and started.is_completed()
            assert_same(whole[rank.rank], summed([inputs[rank.rank]] * rank.world))

    ranks(2, work)


def test_each_group_has_a_job_that_ends_with_it(on_store):
    def work(rank):
        pairs = [dist.new_group(members) for members in ([0, 1], [1, 2])]
        for first, pair in enumerate(pairs):
            value = rank.put(torch.tensor([10.0**rank.rank]))
            if rank.rank in (first, first + 1):
                epd.all_reduce(value, group=pair)
                assert value.item() == 11 * 10**first
            else:
                with pytest.raises(ValueError, match="group does not have this rank"):
                    epd.all_reduce(value, group=pair)
        rank.barrier()
        assert [job["world"] for job in on_store.daemon.ask("jobs")] == [2, 2]
        rank.barrier()
        del pair
        while pairs:
            dist.destroy_process_group(pairs.pop())
        gc.collect()
        wait_until(lambda: not on_store.daemon.ask("jobs"), "the jobs to end")

    on_store(3, work)
