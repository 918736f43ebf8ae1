"""Megatron-Core's GPTModel trains on epd as it does on its own alltoall dispatcher."""

from unittest import mock

import deep_ep
import pytest
import torch
import torch.distributed as dist

from frameworks.launcher import bytes_sent

BUFFER_CLASSES = {"deepep": "Buffer", "deepepv2": "ElasticBuffer"}
ALSO_IN_CI = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def launch(ranks, world, work, **variables):
    def start_and_work(rank):
        from frameworks import megatron_gpt

        megatron_gpt.start(rank)
        work(rank, megatron_gpt)

    # Megatron compiles its activations and its router, which would take longer than all the rest.
    ranks(world, start_and_work, using=["megatron"], TORCHDYNAMO_DISABLE=1, **variables)


def compare(
    rank, gpt, dtype=torch.bfloat16, *, prepare=None, schedule=None, on_epd=None, **settings
):
    """Trains one model with each dispatcher. `on_epd` are settings that alltoall goes without."""

    def train(backend, **more):
        model = gpt.build(rank, backend, dtype, **settings, **more)
        if prepare:
            prepare(model)
        return gpt.train(rank, model, **schedule or {})

    due = train("alltoall")
    for backend in BUFFER_CLASSES:
        assert not gpt.differences(train(backend, **on_epd or {}), due, dtype), backend


def losing_a_row(backend, in_backward):
    """Zeroes one token's sum. Only the combine of the backward pass is given weights."""
    buffer_class = getattr(deep_ep, BUFFER_CLASSES[backend])
    combine = buffer_class.combine

    def faulty_combine(*arguments, **options):
        combined, weights, event = combine(*arguments, **options)
        if ("topk_weights" in options) == in_backward:
            event.current_stream_wait()
            combined[0] = 0
        return combined, weights, event

    return mock.patch.object(buffer_class, "combine", faulty_combine)


@ALSO_IN_CI
def test_losses_and_gradients_are_those_of_alltoall(ranks):
    def work(rank, gpt):
        due = gpt.train(rank, gpt.build(rank, "alltoall"))
        assert due[-1].losses.mean() < due[0].losses.mean()
        assert bytes_sent(ranks, rank) == 0

        for backend in BUFFER_CLASSES:
            model, before = gpt.build(rank, backend), bytes_sent(ranks, rank)
            assert not gpt.differences(gpt.train(rank, model), due), backend
            # Each layer exchanges four times a step, and most tokens have an expert on the peer.
            rows = 4 * model.config.num_layers * gpt.STEPS * gpt.BATCH * gpt.SEQUENCE
            assert bytes_sent(ranks, rank) - before > rows * 2 * model.config.hidden_size, backend

            for in_backward in (False, True):
                with losing_a_row(backend, in_backward):
                    found = gpt.train(rank, gpt.build(rank, backend), steps=1)
                names = gpt.differences(found, due[:1])
                assert any(name.startswith("gradient") for name in names), backend
                assert ("losses of step 0" in names) != in_backward, backend

        compare(rank, gpt, prepare=gpt.route_all_to_rank_0)
        compare(rank, gpt, recompute_granularity="selective", recompute_modules=["moe"])
        compare(rank, gpt, hidden_size=512)  # for which Megatron replaces its buffer

    launch(ranks, 2, work)


def test_other_settings_on_three_ranks(on_store):
    def work(rank, gpt):
        compare(rank, gpt, moe_expert_capacity_factor=0.75)
        compare(rank, gpt, moe_router_topk=1, moe_router_pre_softmax=True)
        whole_layers = {"recompute_method": "uniform", "recompute_num_layers": 1}
        compare(rank, gpt, recompute_granularity="full", **whole_layers)
        # This schedule calls from a stream of its own, and frees the storage of inputs at once.
        overlap = {"overlap_moe_expert_parallel_comm": True}
        compare(rank, gpt, schedule={"micro_batches": 3}, on_epd=overlap)
        # One step, since three gradients are then added in another order, and routes may part.
        overlap = {"moe_shared_expert_overlap": rank.device.type == "cuda"}
        shared = {"moe_shared_expert_intermediate_size": 64}
        compare(rank, gpt, schedule={"steps": 1}, on_epd=overlap, **shared)
        gpt.restart(rank)
        compare(rank, gpt, on_epd={"moe_flex_dispatcher_num_sms": 4})

    launch(on_store, 3, work)


def test_alltoall_on_the_backend_trains_as_on_gloo(ranks):
    exchange = dist.all_to_all_single

    def work(rank, gpt):
        due = gpt.train(rank, gpt.build(rank, "alltoall"))
        assert bytes_sent(ranks, rank) == 0

        gpt.parallel_state.destroy_model_parallel()
        dist.destroy_process_group()
        store = f"file://{rank.folder}/second-store"
        dist.init_process_group("epd", store, rank=rank.rank, world_size=rank.world)
        # What stands in for these on gloo is not needed.
        gpt.param_and_grad_buffer._coalescing_manager = dist._coalescing_manager
        dist.all_to_all_single = exchange
        gpt.restart(rank)
        model = gpt.build(rank, "alltoall")
        assert not gpt.differences(gpt.train(rank, model), due)
        experts = gpt.parallel_state.get_expert_model_parallel_group()
        assert experts._job and bytes_sent(ranks, rank) > 0
        dist.destroy_process_group()
        assert experts._job is None

    launch(ranks, 2, work, EPD_FALLBACK="gloo", ends_apart=True)


def test_fp16_and_fp32(ranks):
    def work(rank, gpt):
        for dtype in (torch.float16, torch.float32):
            compare(rank, gpt, dtype)

    launch(ranks, 2, work)
