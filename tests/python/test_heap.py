"""What MoEs and overlaps take from a job's heap, and when they give it back."""

import gc

import pytest
import torch

import epd
from epd._moe.buffer import MAX_RANKS, high_throughput_bytes
from epd._runtime.communicator import heap_bytes
from epd.job import default_heap_size
from python.reference import Scene, assert_same

MANUALS_SHAPE = {"hidden": 7168, "experts": 256, "topk": 8}
SHAPE = {"hidden": 256, "experts": 8, "topk": 3}


def test_the_default_heap_has_room_for_the_manuals_moe_on_any_number_of_ranks():
    for world in range(1, MAX_RANKS + 1):
        moe = high_throughput_bytes(*MANUALS_SHAPE.values(), world, 0, False)
        assert moe + heap_bytes(world) + (32 << 20) <= default_heap_size(world), world


def test_the_manuals_job_and_moe_with_their_defaults(on_store):
    def work(rank):
        job, scene = epd.Job(), Scene(rank, **MANUALS_SHAPE)
        epd.all_reduce(job.zeros((8, 4096), torch.bfloat16), group=job)
        moe = epd.MoE(job, **MANUALS_SHAPE)
        got = moe.dispatch(*scene.inputs())
        assert_same(moe.combine(scene.scaled_by_rank(got.x), got.route), scene.unweighted_sum())

    on_store(4, work)


def job_with_room_for_one(**options):
    return epd.Job(heap_size=high_throughput_bytes(*SHAPE.values(), 2, 0, False) + 4096, **options)


def assert_full(job):
    with pytest.raises(epd.Error, match="raise heap_size"):
        epd.MoE(job, **SHAPE)


def test_a_moe_is_freed_once_no_rank_has_it(ranks):
    def work(rank):
        gc.disable()
        job, scene = job_with_room_for_one(), Scene(rank)
        kept = epd.MoE(job, **SHAPE)
        if rank.rank == 0:
            kept = None
        assert_full(job)
        del kept
        for turn in range(40):  # more than a rank has sets of contexts
            moe = epd.MoE(job, **SHAPE)
            scene.check_received(*moe.dispatch(*scene.inputs())[:3])
            if turn == 1:
                moe.cycle = moe
            elif turn % 3 == rank.rank:
                moe.close()
            del moe

    ranks(2, work)


def test_autograds_graph_keeps_a_moe_that_the_program_has_dropped(on_store):
    def work(rank):
        job, scene = job_with_room_for_one(), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        rows = epd.MoE(job, **SHAPE).dispatch(x.requires_grad_(), topk_idx, weights).x
        assert_full(job)
        rows.sum().backward()
        assert_same(x.grad[:, 0], scene.token_in_rank(rank.rank).sum(1).bfloat16())
        del rows
        epd.MoE(job, **SHAPE)

    on_store(2, work)


def test_a_dropped_moe_stays_until_its_fault_is_raised(on_store):
    def work(rank):
        job = job_with_room_for_one(on_fault="continue")
        moe = epd.MoE(job, **SHAPE)
        if rank.rank == 0:  # the step of a dispatch that leaves its fault to the next
            moe._calls.high_throughput.layout(rank.put(torch.tensor([[99]])), 8)
        del moe
        assert_full(job)
        if rank.rank == 0:
            with pytest.raises(epd.ArgumentError, match="names expert 99"):
                job.synchronize()
        epd.MoE(job, **SHAPE)

    on_store(2, work)


def test_a_dropped_overlap_is_freed(on_store):
    def work(rank):
        job, x = epd.Job(heap_size=40 << 20), rank.put(torch.ones(1, 1))
        for _ in range(4):
            assert epd.Overlap(job, 16 << 20).all_gather_matmul(x, x).tolist() == [[1], [1]]

    on_store(2, work)
