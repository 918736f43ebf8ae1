"""Jobs, heap tensors and buffers as they come and go."""

import faulthandler
import gc
import os
import resource
import signal
import threading
import types
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from deep_ep import Buffer

import epd
from python.buffers import CAP, high_throughput_round, low_latency_round, make_buffer
from python.reference import Scene
from support.rig import HANG_SECONDS, Daemon, wait_until

MIB = 1 << 20


def test_a_job_knows_its_ranks_and_paths(ranks):
    def work(rank):
        with epd.Job(name="a job") as job:
            assert (job.rank, job.world, job.device) == (rank.rank, 2, rank.device)
            assert (job.path_to(1 - rank.rank), job.peer_state(0)) == (rank.path, "alive")
            assert [each["name"] for each in ranks.daemon.ask("jobs")] == ["a job"]
            rank.barrier()
            if rank.rank == 0:
                wait_until(lambda: job.peer_state(1) == "left", "rank 1 to leave")
        job.close()
        with pytest.raises(epd.Error, match="closed"):
            job.zeros(1)

    ranks(2, work)


def job_that_has_reduced(rank):
    job = epd.Job()
    epd.all_reduce(torch.ones(4), group=job)
    return job


@pytest.mark.parametrize(
    ("make", "count"),
    [(job_that_has_reduced, 1), (lambda rank: epd.Job(), 0), (make_buffer, 2)],
    ids=["epd", "unused", "deep_ep"],
)
def test_a_job_has_queues_only_for_peers_on_another_node(on_store, make, count):
    """Every such peer is a forwarder or a source here, so MoE makes a second QP to it.

    On the CPU, collectives take only the rail until the first all-to-all.
    """

    def work(rank):
        job = make(rank)
        queues = [(q["rank"], q["peer"]) for q in on_store.daemon.ask("queues")]
        on_rail = make is job_that_has_reduced and job.device.type == "cpu"
        pairs = [(0, 2), (2, 0)] + ([] if on_rail else [(1, 2), (2, 1)])
        assert sorted(queues) == sorted(pairs * count)
        rank.barrier()
        del job

    on_store(3, work, nodes="aab")


def test_the_next_buffer_goes_to_the_daemon_that_has_replaced_the_first(ranks):
    old = ranks.daemon

    def work(rank):
        first = make_buffer(rank)
        new = rank.rank == 0 and Daemon(old.prefix, rank.folder / "new", replaces=old)
        try:
            rank.barrier()
            second = make_buffer(rank)
            for buffer in (first, second):
                low_latency_round(buffer, Scene(rank))
            if new:
                pids = [job["daemon_pid"] for job in new.ask("jobs")]
                assert pids == [old.process.pid, new.process.pid]
            rank.barrier()
            del first, second, buffer
            rank.barrier()
        finally:
            if new:
                new.stop()

    ranks(2, work)
    assert old.process.wait(HANG_SECONDS) == 0


def test_high_throughput_alone_has_queues_only_along_rails(on_store):
    def work(rank):
        buffer, scene = Buffer(rank.group, 4 << 20, 4 << 20), Scene(rank)
        high_throughput_round(buffer, scene, nodes=[(0, 1), (2, 3)])
        queues = [(q["rank"], q["peer"]) for q in on_store.daemon.ask("queues")]
        assert sorted(queues) == [(0, 2), (1, 3), (2, 0), (3, 1)]
        rank.barrier()
        low_latency_round(buffer, scene)
        buffer.clean_low_latency_buffer(16, 256, scene.experts)
        rank.barrier()

    on_store(4, work, nodes="aabb")


def test_heap_tensors_are_reused_only_once_no_rank_has_them(ranks):
    def work(rank):
        job = epd.Job(heap_size=3 * MIB)
        assert job.zeros((0, 2), torch.int8).shape == (0, 2)
        first = job.zeros((512, 512)).fill_(1)
        assert (first.dtype, first.device, first.stride()) == (torch.float32, rank.device, (512, 1))
        start, kept = first.data_ptr(), first[5] if rank.rank == 0 else None
        del first
        second = job.zeros(MIB, torch.uint8)
        assert second.data_ptr() == start + MIB
        assert kept is None or kept.sum() == 512
        del kept
        for _ in range(8):
            again = job.zeros(MIB // 2, torch.bfloat16)
            assert again.data_ptr() == start and not again.any()
            again.fill_(1)
            del again
        with pytest.raises(epd.Error, match="raise heap_size"):
            job.zeros(2 * MIB, torch.uint8)
        job.close()
        assert second.fill_(1).sum() == MIB
        assert ranks.daemon.ask("jobs")
        rank.barrier()
        del second
        wait_until(lambda: not ranks.daemon.ask("jobs"), "the job to end")

    ranks(2, work)


def holdings(rank, daemon):
    gc.collect()
    rank.barrier()
    wait_until(lambda: not daemon.ask("jobs"), "the jobs to end")
    maps = Path("/proc/self/maps").read_text()
    held = {
        "fds": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "mappings": maps.count("memfd:"),
        "objects": sum(
            type(each).__module__.startswith("epd")
            for each in gc.get_objects()
            if isinstance(type(each).__module__, str)
        ),
    }
    if rank.device.type == "cuda":
        held["free on the GPU"] = torch.cuda.mem_get_info()[0]
    rank.barrier()
    return held


def test_200_buffers_leak_nothing(ranks):
    def work(rank):
        scene = Scene(rank, hidden=8)
        x, topk_idx, weights = scene.inputs()

        def cycle(number):
            buffer = make_buffer(rank, hidden=8, explicitly_destroy=number % 2)
            rows, _, handle, _, _ = buffer.low_latency_dispatch(
                x, topk_idx, CAP, scene.experts, use_fp8=False
            )
            buffer.get_next_low_latency_combine_buffer(handle).copy_(rows)
            buffer.low_latency_combine(rows, topk_idx, weights, handle, zero_copy=True)
            if number % 2:
                buffer.destroy()

        gc.collect()
        gc.freeze()
        cycle(0)
        before = holdings(rank, ranks.daemon)
        for number in range(200):
            cycle(number)
        assert holdings(rank, ranks.daemon) == before

    ranks(2, work)


def test_a_buffer_to_be_destroyed_explicitly_outlives_its_object(on_store):
    def work(rank):
        make_buffer(rank, explicitly_destroy=True)
        make_buffer(rank)
        wait_until(lambda: len(on_store.daemon.ask("jobs")) == 1, "the second job to end")
        buffer = make_buffer(rank)
        buffer.destroy()
        buffer.destroy()
        with pytest.raises(epd.Error, match="closed"):
            low_latency_round(buffer, Scene(rank))
        wait_until(lambda: len(on_store.daemon.ask("jobs")) == 1, "the third job to end")

    on_store(1, work)


def test_a_buffer_meets_through_an_mpi_communicator(on_store):
    def work(rank):
        def allgather(mine):
            everyone = [None] * rank.world
            dist.all_gather_object(everyone, mine)
            return everyone

        comm = types.SimpleNamespace(
            Get_rank=lambda: rank.rank, Get_size=lambda: rank.world, allgather=allgather
        )
        buffer = Buffer(None, MIB, comm=comm)
        assert (buffer.group, buffer.group_size) == (comm, 2)
        high_throughput_round(buffer, Scene(rank))

    on_store(2, work)


def test_forbidding_nvlink_puts_low_latency_on_queues(on_store):
    def work(rank):
        for allowed, queues in ((True, 0), (False, 4)):
            buffer = make_buffer(
                rank, allow_nvlink_for_low_latency_mode=allowed, num_qps_per_rank=1
            )
            low_latency_round(buffer, Scene(rank))
            rank.barrier()
            between = [
                each for each in on_store.daemon.ask("queues") if each["rank"] != each["peer"]
            ]
            assert len(between) == queues
            assert len({each["rank"] for each in between if each["posted"]}) == min(queues, 2)
            rank.barrier()

    on_store(2, work, EPD_PATH=None)


def test_other_threads_run_while_a_call_waits(ranks):
    def work(rank):
        buffer = make_buffer(rank)
        if rank.rank == 0:
            threading.Timer(0.2, rank.announce, ["ran"]).start()
        else:
            rank.await_news("ran")
        high_throughput_round(buffer, Scene(rank))

    ranks(2, work)


def test_a_forked_child_neither_uses_nor_ends_the_job(on_store):
    if on_store.device != "cpu":
        pytest.skip("CUDA itself does not survive a fork")

    def work(rank):
        buffer = make_buffer(rank)
        child = os.fork()
        if not child:
            try:
                low_latency_round(buffer, Scene(rank))
            except epd.Error as error:
                buffer.destroy()
                os._exit("does not survive fork" not in str(error))
            os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        low_latency_round(buffer, Scene(rank))

    on_store(2, work)


@pytest.mark.parametrize("device", ["cpu"])
def test_in_a_forked_child_a_heap_tensor_never_shows_other_data(on_store):
    def work(rank):
        job = epd.Job()
        held = job.zeros(MIB).fill_(7)
        child = os.fork()
        if not child:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            others = [torch.empty(16 * MIB) for _ in range(16)]
            os._exit(int(held[0]) + len(others))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGSEGV

    on_store(1, work)


class Wrapper:
    """Stands for a group, which an RL trainer destroys while it sleeps and then makes anew."""

    def __init__(self, real):
        self.real, self.rank, self.size = real, real.rank, real.size


class WrapperOfAGroupsType(dist.ProcessGroup):
    def __init__(self, real):
        super().__init__(real.rank(), real.size())
        self.real = real


@pytest.mark.parametrize("kind", [Wrapper, WrapperOfAGroupsType])
def test_a_group_needs_only_a_rank_a_size_and_an_all_gather(on_store, kind):
    def work(rank):
        gather = dist.all_gather_object
        dist.all_gather_object = lambda everyone, mine, group: gather(everyone, mine, group.real)
        group = kind(dist.new_group())
        job, buffer = epd.Job(group, heap_size=32 * MIB), Buffer(group, MIB)
        rank.barrier()
        dist.destroy_process_group(group.real)
        high_throughput_round(buffer, Scene(rank))
        group.real = dist.new_group()
        for value, on in ((job.zeros(2) + 1, job), (rank.put(torch.ones(2)), group)):
            epd.all_reduce(value, group=on)
            assert value.tolist() == [2, 2]

    on_store(2, work)
