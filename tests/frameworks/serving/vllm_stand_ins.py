"""What vLLM needs in order to be imported without its compiled code, and on a CPU."""

import os
from types import SimpleNamespace

import torch

from frameworks.serving.absent import replace_with_placeholders
from frameworks.stand_ins import Inert, cuda_means_cpu

COMPILED = [
    "vllm._C_stable_libtorch",
    "vllm._moe_C_stable_libtorch",
    *(f"vllm.vllm_flash_attn._vllm_fa{version}_C" for version in (2, 3)),
]
UNUSED = ["llguidance", "openai_harmony", "partial_json_parser", "xgrammar"]
CUTLASS_QUERIES = [
    "cutlass_group_gemm_supported",
    *(f"cutlass_scaled_mm_supports_{dtype}" for dtype in ("block_fp8", "fp8", "fp4")),
]


def prepare_import(rank):
    """vLLM gets its CUDA platform on either device."""
    replace_with_placeholders(*COMPILED, *UNUSED)
    os.environ.update(
        VLLM_CACHE_ROOT=str(rank.folder / f"cache{rank.rank}"),
        VLLM_CONFIG_ROOT=str(rank.folder),
        # The ranks' groups are gloo's, and epd needs nothing of NCCL.
        EP_DISABLE_GIN="1",
    )
    for query in CUTLASS_QUERIES:
        setattr(torch.ops._C, query, lambda *_: False)
    if rank.device.type == "cpu":
        _prepare_for_cpu()
    from vllm import platforms
    from vllm.utils import import_utils

    platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.CudaPlatform"
    import_utils._get_runtime_nccl_version = lambda: import_utils.DEEPEP_V2_MIN_NCCL_VERSION_RAW


def _prepare_for_cpu():
    # With no visible device, vLLM keeps its Triton kernels, and Triton then interprets them.
    os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
    torch.cuda.get_device_capability = lambda *_: (9, 0)


def finish_import_on_cpu():
    from vllm.distributed.device_communicators import all2all
    from vllm.model_executor.layers.fused_moe import modular_kernel
    from vllm.utils import torch_utils

    cuda_means_cpu()
    stream, zeros = Inert(), torch.zeros
    torch.cuda.Stream = torch.cuda.current_stream = lambda *_: stream
    torch_utils._current_stream_tls = SimpleNamespace(value=stream)
    torch.Event = torch.cuda.set_device = Inert
    torch.accelerator.synchronize = torch.accelerator.empty_cache = Inert
    torch.zeros = lambda *shape, **options: zeros(*shape, **options | {"device": "cpu"})
    all2all.CudaRTLibrary = Inert
    modular_kernel.PIN_MEMORY = False
