"""What a program that goes on after a fault, or with shrink, can rely on."""

import concurrent.futures
import os
import re
import signal

import pytest
import torch

import epd
from python.buffers import CAP, dispatch, layout_of, low_latency_round, make_buffer
from python.ranks import Launcher, epd_log
from python.reference import Scene, assert_all_ones
from support.rig import HANG_SECONDS

GO_ON = {"EPD_ON_FAULT": "continue"}
SHORT = 3  # seconds, which set-up has to meet too


def on_another_thread(call):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def test_a_fault_is_raised_by_its_own_object_even_if_another_thread_looks_first(on_store):
    def work(rank):
        job = epd.Job(on_fault="continue")
        moe, value = epd.MoE(job, hidden=8, experts=2, topk=1), rank.put(torch.ones(1))
        epd.all_reduce(value, group=job)
        # The step of a dispatch that leaves its fault to the next.
        moe._calls.high_throughput.layout(rank.put(torch.tensor([[99]])), 2)
        rank.barrier()
        epd.all_reduce(value, group=job)
        assert value.item() == 4
        for look in (lambda: on_another_thread(job.synchronize), moe.masks):
            with pytest.raises(epd.ArgumentError, match="names expert 99"):
                look()
        moe.masks()
        job.close()

    on_store(2, work)


def test_closing_an_object_raises_its_fault(on_store):
    def work(rank):
        job = epd.Job(on_fault="continue")
        moe = epd.MoE(job, hidden=8, experts=2, topk=1)
        moe._calls.high_throughput.layout(rank.put(torch.tensor([[99]])), 2)
        with pytest.raises(epd.ArgumentError, match="names expert 99"):
            moe.close()
        job.close()

    on_store(1, work)


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("failing", [0, 1])
def test_of_two_calls_in_flight_only_the_failed_ones_hook_raises(on_store, failing):
    def work(rank):
        buffer, scene, calls = make_buffer(rank), Scene(rank), []
        for number in range(2):
            x, topk_idx, _ = scene.inputs()
            if number == failing:
                topk_idx[0, 0] = 99
            calls.append(
                buffer.low_latency_dispatch(
                    x, topk_idx, CAP, scene.experts, use_fp8=False, return_recv_hook=True
                )
            )
        for number, (rows, counts, handle, _, hook) in enumerate(calls):
            if number == failing:
                with pytest.raises(epd.ArgumentError, match="names expert 99"):
                    hook()
                assert_all_ones(rows, counts)
            else:
                hook()
                scene.check_by_expert(counts, handle, (rows, scene.xs))
        buffer.destroy()

    on_store(1, work)


def test_an_earlier_calls_fault_does_not_keep_a_dispatch_from_the_peers(on_store):
    def work(rank):
        buffer, scene = make_buffer(rank), Scene(rank)
        if rank.rank == 0:
            layout_of(buffer, rank.put(torch.tensor([[99]])), scene.experts)
            with pytest.raises(epd.ArgumentError, match="names expert 99"):
                dispatch(buffer, scene)
        else:
            scene.check_received(*dispatch(buffer, scene)[:3])
        low_latency_round(buffer, scene)

    on_store(2, work, **GO_ON)


def test_failed_outputs_are_all_ones(ranks):
    def work(rank):
        job, buffer, scene = epd.Job(), make_buffer(rank), Scene(rank)
        x, topk_idx, weights = scene.inputs()
        rows, _, handle, _, _ = buffer.low_latency_dispatch(
            x, topk_idx, CAP, scene.experts, use_fp8=False
        )
        outputs = in_heap, plain, out = job.zeros(4), rank.put(torch.ones(4)), torch.ones_like(x)
        epd.all_reduce(plain, group=job)
        rank.lose(1)
        for call, wait in (
            (lambda: epd.all_reduce(in_heap, group=job), job.synchronize),
            (lambda: epd.all_reduce(plain, group=job, async_op=True).wait(), job.synchronize),
            (
                lambda: buffer.low_latency_combine(rows, topk_idx, weights, handle, out=out),
                buffer.destroy,
            ),
        ):
            with pytest.raises(epd.PeerDeadError, match="rank 1"):
                call()
                wait()
        assert_all_ones(*outputs)

    ranks(2, work, dying=[1], **GO_ON)


def test_handles_of_two_buffers_are_told_apart(on_store):
    def work(rank):
        buffers, scene = [make_buffer(rank) for _ in range(2)], Scene(rank)
        x, topk_idx, weights = scene.inputs()
        sent = [
            each.low_latency_dispatch(x, topk_idx, CAP, scene.experts, use_fp8=False)
            for each in buffers
        ]
        received = [dispatch(each, scene) for each in buffers]
        rows, _, handle, _, _ = sent[rank.rank]
        own, other = (each.get_next_low_latency_combine_buffer(handle) for each in buffers)
        assert own.data_ptr() != other.data_ptr()
        with pytest.raises(ValueError, match="another buffer's zero-copy tensor"):
            buffers[0].low_latency_combine(other, topk_idx, weights, handle, zero_copy=True)
        with pytest.raises(epd.MismatchError, match="another call or buffer"):
            buffers[0].low_latency_combine(rows, topk_idx, weights, handle)
            buffers[0].destroy()
        rows, *_, handle, _ = received[rank.rank]
        with pytest.raises(epd.MismatchError, match="another call or buffer"):
            buffers[1].combine(rows, handle)
            buffers[1].destroy()

    on_store(2, work, **GO_ON)


@pytest.mark.parametrize("kind", ["collective", "overlap", "moe"])
def test_a_late_peer_writes_nothing_that_the_program_holds(on_store, kind):
    """The overlap and the MoE are closed, and a tensor takes their place in the heap."""

    def work(rank):
        x = rank.put(torch.ones(8, 8))
        torch.mm(x, x)  # the first one is slow
        rank.barrier()
        job = epd.Job(heap_size=32 << 20, timeout=SHORT)
        held, made = job.zeros(2 << 16), None
        if kind == "collective":
            shard = rank.put(torch.ones(1 << 16))
            call = lambda: epd.all_gather_into_tensor(held, shard, group=job)  # noqa: E731
        elif kind == "overlap":
            made = epd.Overlap(job, 1 << 12)
            call = lambda: made.all_gather_matmul(x, x)  # noqa: E731
        else:
            made = epd.MoE(job, hidden=8, experts=2, topk=1, token_cap=8)
            inputs = x.bfloat16(), rank.put(torch.zeros(8, 1).long())
            call = lambda: made.low_latency_dispatch(*inputs)  # noqa: E731
        call()
        rank.barrier()
        if rank.rank == 1:
            rank.await_news("given up")
        try:
            call()
            job.synchronize()
            assert rank.rank == 1
        except epd.DeadlineError as error:
            assert "EPD_TIMEOUT" in str(error)
        if made:
            made.close()
            rank.announce("given up")
            held = job.zeros(30 << 20, torch.uint8)
        else:
            held.zero_()
            rank.synchronize()
            rank.announce("given up")
        rank.barrier()
        job.close()
        assert not held.any()

    on_store(2, work, **GO_ON)


def test_every_mask_is_logged_with_its_rank_and_cause(on_store):
    def work(rank):
        buffer, log = make_buffer(rank, enable_shrink=True), epd_log()
        low_latency_round(buffer, Scene(rank))
        rank.lose(1)
        for cause in ("the program has asked", "it has died"):
            if "program" in cause:
                buffer.low_latency_update_mask_buffer(1, True)
            else:
                low_latency_round(buffer, Scene(rank, lost=[1]))
            buffer.low_latency_clean_mask_buffer()
            assert re.search(f"rank 0 has masked rank 1.*{cause}", log.get(timeout=HANG_SECONDS))
        buffer.destroy()
        assert log.empty()

    on_store(2, work, dying=[1])


def test_with_shrink_a_late_rank_is_masked_sooner_than_the_groups_deadline(on_store):
    def work(rank):
        epd._moe.buffer.MASK_SECONDS = 0.2
        buffer, log = make_buffer(rank, enable_shrink=True), epd_log()
        if rank.rank == 0:
            low_latency_round(buffer, Scene(rank, lost=[1]))
            text = log.get(timeout=HANG_SECONDS)
            assert re.search("masked rank 1.*it was late.*EPD_TIMEOUT", text)
            rank.announce("over")
        rank.await_news("over")

    on_store(2, work, group_seconds=100000)


def test_with_shrink_a_lost_daemon_is_an_error_and_no_mask(start_daemon, plain, folder, device):
    ranks = Launcher(start_daemon(plain), folder, device, "soft")

    def work(rank):
        buffer, scene, log = make_buffer(rank, enable_shrink=True), Scene(rank), epd_log()
        rank.barrier()
        if rank.rank == 0:
            os.kill(ranks.daemon.process.pid, signal.SIGKILL)
        rank.barrier()
        with pytest.raises(epd.DaemonError):
            buffer.low_latency_dispatch(*scene.inputs()[:2], CAP, scene.experts)
            buffer.destroy()
        assert not any("masked" in log.get() for _ in range(log.qsize()))

    ranks(2, work, **GO_ON)
