"""Runs vLLM's engine on the tiny model, and records what it generates and what it asks of epd."""

import collections
import functools
import threading

import deep_ep
import torch
from mori.ops import dispatch_combine_v2
from vllm import LLM, SamplingParams
from vllm.config.parallel import resolve_mori_all2all
from vllm.model_executor.layers.fused_moe.experts import fused_batched_moe
from vllm.model_executor.models import ModelRegistry, qwen3_moe
from vllm.platforms import current_platform
from vllm.v1.sample.ops import topk_topp_triton
from vllm.v1.worker import gpu_worker

from frameworks.serving.tiny_model import VOCABULARY

OPTIONS = {
    "skip_tokenizer_init": True,
    "distributed_executor_backend": "external_launcher",
    "max_model_len": 128,
    "max_num_batched_tokens": 128,
    "max_num_seqs": 8,
    "max_logprobs": VOCABULARY,
    "enable_prefix_caching": False,
    "gpu_memory_utilization": 0.03,
    "kv_cache_memory_bytes": 1 << 26,
    # These choose Triton's kernels and torch's ops over vLLM's compiled ones.
    "attention_backend": "TRITON_ATTN",
    "ir_op_priority": {
        name: ["native"] for name in ("rms_norm", "fused_add_rms_norm", "rotary_embedding")
    },
}


DUAL_BATCH = {"enable_dbo": True, "dbo_decode_token_threshold": 2, "dbo_prefill_token_threshold": 8}


def _adapt_vllm():
    platform, update_config = type(current_platform), current_platform.check_and_update_config
    platform.dist_backend = "gloo"  # NCCL refuses two ranks on one GPU

    def choose_mori_op(config):
        """Only vLLM's ROCm platform does so."""
        update_config(config)
        resolve_mori_all2all(config.parallel_config, config.model_config, "triton")

    platform.check_and_update_config = staticmethod(choose_mori_op)
    # Otherwise vLLM inspects the class in a child process, which has no stand-ins.
    ModelRegistry.register_model("Qwen3MoeForCausalLM", qwen3_moe.Qwen3MoeForCausalLM)
    # The warm-up would compile, for minutes, kernels that this model and greedy sampling never run.
    gpu_worker.kernel_warmup = lambda *_, **__: None
    topk_topp_triton.apply_top_k_top_p_triton = lambda logits, *_, **__: logits
    # vLLM uses these two functions of a later torch than 2.11.
    fused_batched_moe._is_capturing_or_compiling = torch.cuda.is_current_stream_capturing
    torch.accelerator.empty_host_cache = lambda: None


class Engine:
    def __init__(self, model, backend=None, *, ranks=1, graphs="NONE", dual=False):
        """With no backend, it holds every expert itself."""
        _adapt_vllm()
        self.calls = collections.Counter()
        self._count(deep_ep.Buffer, "dispatch")
        self._count(deep_ep.Buffer, "low_latency_dispatch")
        self._count(deep_ep.ElasticBuffer, "dispatch")
        self._count(dispatch_combine_v2.EpDispatchCombineOp, "dispatch")
        self._count(torch.cuda.CUDAGraph, "replay")
        parallel = {
            "data_parallel_size": ranks,
            "enable_expert_parallel": True,
            "all2all_backend": backend,
            "disable_nccl_for_dp_synchronization": True,
        }
        self.llm = LLM(
            str(model),
            moe_backend="auto" if backend == "deepep_low_latency" else "triton",
            kernel_config={"enable_jit_warmup": False},
            compilation_config={
                "mode": 0,  # compiling needs the release of torch that vLLM pins
                "custom_ops": ["none"],
                "cudagraph_mode": graphs,
                "cudagraph_capture_sizes": [2, 4, 8, 128],
            },
            **OPTIONS,
            **(parallel if backend else {}),
            **(DUAL_BATCH if dual else {}),
        )

    def _count(self, owner, name):
        method = getattr(owner, name)

        @functools.wraps(method)
        def counted(*arguments, **options):
            prefix = "captured " if torch.cuda.is_current_stream_capturing() else ""
            self.calls[f"{prefix}{owner.__name__}.{name}"] += 1
            if threading.current_thread() is not threading.main_thread():
                self.calls["from a batch's thread"] += 1
            return method(*arguments, **options)

        setattr(owner, name, counted)

    def generate(self, prompts, steps):
        """Gives each step's context, and the log-probabilities as [prompts, steps, vocabulary]."""
        sampling = SamplingParams(
            temperature=0, max_tokens=steps, logprobs=VOCABULARY, ignore_eos=True, detokenize=False
        )
        requests = [{"prompt_token_ids": prompt} for prompt in prompts]
        outputs = [
            each.outputs[0] for each in self.llm.generate(requests, sampling, use_tqdm=False)
        ]
        contexts = [
            [*prompt, *output.token_ids[:step]]
            for prompt, output in zip(prompts, outputs, strict=True)
            for step in range(steps)
        ]
        logprobs = [
            [[step[token].logprob for token in range(VOCABULARY)] for step in output.logprobs]
            for output in outputs
        ]
        return contexts, torch.tensor(logprobs)

    def erase_first_expert(self):
        """In place, so that graphs see it too."""

        def erase(model):
            for name, weight in model.named_parameters():
                if name.endswith("w2_weight"):
                    weight.data[0].zero_()

        self.llm.apply_model(erase)
