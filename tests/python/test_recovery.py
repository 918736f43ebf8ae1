"""A `Buffer` with shrink goes on once its masks are cleaned, which is how vLLM recovers."""

import pytest
import torch

import epd
from python.buffers import CAP, low_latency_round, make_buffer, masks_of
from python.reference import Scene


def recover(buffer, rank):
    exposed = buffer.get_local_buffer_tensor(dtype=torch.int8, use_rdma_buffer=True)
    assert exposed.shape == (buffer.num_rdma_bytes,)
    exposed.zero_()
    buffer.low_latency_clean_mask_buffer()
    assert masks_of(buffer, rank) == [0] * rank.world


def test_zeroing_the_exposed_buffer_does_no_harm(ranks):
    def work(rank):
        buffer = make_buffer(rank, enable_shrink=True)
        for step in range(3):
            low_latency_round(buffer, Scene(rank, step))
            recover(buffer, rank)

    ranks(2, work)


@pytest.mark.parametrize("drops_a_hook", [False, True])
def test_a_rank_that_broke_off_its_step_comes_back(ranks, drops_a_hook):
    def work(rank):
        buffer = make_buffer(rank, enable_shrink=True)
        scene = Scene(rank)
        low_latency_round(buffer, scene)
        if drops_a_hook:
            _, _, _, _, hook = buffer.low_latency_dispatch(
                *scene.inputs()[:2], CAP, scene.experts, return_recv_hook=True
            )
        if rank.rank != 1:
            if drops_a_hook:
                hook()
            buffer.low_latency_update_mask_buffer(1, True)
            low_latency_round(buffer, Scene(rank, 1, lost=[1]))
            assert masks_of(buffer, rank) == [0, 1, 0]
        rank.barrier()
        recover(buffer, rank)
        low_latency_round(buffer, Scene(rank, 2))
        assert masks_of(buffer, rank) == [0, 0, 0]

    ranks(3, work)


def test_a_dropped_call_that_a_peer_never_made_is_an_error(on_store):
    def work(rank):
        buffer, scene = make_buffer(rank, enable_shrink=True), Scene(rank)
        if rank.rank == 1:
            inputs = scene.inputs()[:2]
            buffer.low_latency_dispatch(*inputs, CAP, scene.experts, return_recv_hook=True)
            with pytest.raises(epd.MismatchError, match=r"rank 0 has not sent .* out of step"):
                recover(buffer, rank)
            rank.announce("over")
        rank.await_news("over")

    on_store(2, work, EPD_TIMEOUT=4)
