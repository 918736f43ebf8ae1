"""Trains Megatron-Core's GPTModel for a few steps, with any of its token dispatchers."""

import contextlib
import dataclasses

import torch
import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
    param_and_grad_buffer,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig

from frameworks.stand_ins import cuda_means_cpu

BATCH, SEQUENCE, VOCABULARY = 2, 32, 128
STEPS, LEARNING_RATE = 3, 0.1
# With two choices a token, both dispatchers add the same two rows and round once. So the two runs
# route alike at every step, and the tolerances can be far below the effect of one lost row.
TOPK = 2
TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-5}


def start(rank):
    """Makes Megatron's groups, with the experts spread over all ranks."""
    # gloo cannot coalesce the reductions of GPU tensors, so each runs by itself.
    param_and_grad_buffer._coalescing_manager = lambda *_, **__: contextlib.nullcontext()
    if rank.device.type == "cpu":
        _stand_in_for_a_gpu()
    parallel_state.initialize_model_parallel(expert_model_parallel_size=rank.world)
    if rank.device.type == "cuda":
        tensor_parallel.model_parallel_cuda_manual_seed(1)


def restart(rank):
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(expert_model_parallel_size=rank.world)


def _stand_in_for_a_gpu():
    cuda_means_cpu()
    # Its schedule and `deepepv2` each make one small tensor with device="cuda".
    zeros = torch.zeros
    torch.zeros = lambda *shape, device=None, **options: zeros(*shape, **options)
    # Megatron keeps the GPU's random state, for dropout and recomputation. No dropout is used here.
    tensor_parallel.random.CudaRNGStatesTracker.fork = lambda *_, **__: contextlib.nullcontext()
    tensor_parallel.random._get_cuda_rng_state = lambda *_, **__: torch.get_rng_state()
    tensor_parallel.random._set_cuda_rng_state = lambda *_, **__: None
    # The alltoall dispatcher turns its split sizes into lists only if they were on a GPU.
    exchange = dist.all_to_all_single
    dist.all_to_all_single = lambda *tensors, **options: exchange(
        *tensors,
        **{
            name: each.tolist() if torch.is_tensor(each) else each for name, each in options.items()
        },
    )


def build(rank, backend, dtype=torch.bfloat16, **settings):
    """`backend` is one of the flex dispatcher's, or "alltoall". The weights are always the same."""
    dispatcher = {"moe_token_dispatcher_type": "flex", "moe_flex_dispatcher_backend": backend}
    if backend == "alltoall":
        dispatcher = {"moe_token_dispatcher_type": backend}
    common = {
        "num_layers": 2,
        "hidden_size": 128,
        "num_attention_heads": 4,
        "ffn_hidden_size": 128,
        "moe_ffn_hidden_size": 64,
        "num_moe_experts": 4 * rank.world,
        "expert_model_parallel_size": rank.world,
        "moe_router_topk": TOPK,
        "moe_router_dtype": "fp32",
        "moe_router_load_balancing_type": "none",
        "params_dtype": dtype,
        "bf16": dtype == torch.bfloat16,
        "fp16": dtype == torch.float16,
        "normalization": "RMSNorm",
        "add_bias_linear": False,
        "hidden_dropout": 0.0,
        "attention_dropout": 0.0,
        "init_method_std": 0.1,  # so that the experts' share of the output is large
        "use_cpu_initialization": True,
        "gradient_accumulation_fusion": False,
    }
    config = TransformerConfig(**common | dispatcher | settings)
    layer = get_gpt_layer_local_spec(num_experts=config.num_moe_experts, normalization="RMSNorm")
    torch.manual_seed(7)
    model = GPTModel(config, layer, vocab_size=VOCABULARY, max_sequence_length=SEQUENCE)
    return model.to(rank.device, dtype)


def route_all_to_rank_0(model):
    for layer in model.decoder.layers:
        router = layer.mlp.router
        bias = 50.0 * (torch.arange(len(router.weight), device=router.weight.device) < TOPK)
        router.gating = lambda x, gating=router.gating, bias=bias: gating(x) + bias


@dataclasses.dataclass
class Step:
    losses: torch.Tensor  # of each token
    gradients: dict  # by the parameter's name


def _batch(rank, seed):
    """The model's keywords."""
    generator = torch.Generator().manual_seed(seed * rank.world + rank.rank)
    text = torch.randint(VOCABULARY, (BATCH, SEQUENCE + 1), generator=generator)
    batch = {
        "input_ids": text[:, :-1],
        "labels": text[:, 1:],
        "position_ids": torch.arange(SEQUENCE).repeat(BATCH, 1),
        "attention_mask": torch.ones(1, 1, SEQUENCE, SEQUENCE, dtype=torch.bool).triu(1),
    }
    return {name: rank.put(each.contiguous()) for name, each in batch.items()}


def train(rank, model, steps=STEPS, micro_batches=1):
    """SGD on the same batches at every step, with Megatron's schedule and DDP."""
    config, losses, record = model.config, [], []
    model = DistributedDataParallel(
        config, DistributedDataParallelConfig(grad_reduce_in_fp32=True), model
    )
    config.finalize_model_grads_func = finalize_model_grads

    def mean_loss(by_token):
        losses.append(by_token.detach().cpu().double())
        return by_token.mean(), {}

    def forward(batches, model, return_schedule_plan=False):
        run = model.build_schedule_plan if return_schedule_plan else model
        return run(**next(batches)), mean_loss

    for _ in range(steps):
        model.zero_grad_buffer()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=(_batch(rank, seed) for seed in range(micro_batches)),
            model=model,
            num_microbatches=micro_batches,
            seq_length=SEQUENCE,
            micro_batch_size=BATCH,
        )
        gradients = {name: each.main_grad.cpu().double() for name, each in model.named_parameters()}
        record.append(Step(torch.stack(losses[-micro_batches:]), gradients))
        with torch.no_grad():
            for each in model.parameters():
                each -= LEARNING_RATE * each.main_grad
    return record


def differences(found, due, dtype=torch.bfloat16):
    """Names what is further apart in two trainings than the type's rounding explains."""
    tolerance, names = TOLERANCES[dtype], []
    for index, (step, due_step) in enumerate(zip(found, due, strict=True)):
        if not torch.allclose(step.losses, due_step.losses, rtol=tolerance, atol=0):
            names.append(f"losses of step {index}")
        for name, gradient in due_step.gradients.items():
            if not (step.gradients[name] - gradient).norm() <= 3 * tolerance * gradient.norm():
                names.append(f"gradient of {name} in step {index}")
    return names
