"""What SGLang needs in order to be imported without its compiled code, and on a CPU."""

import importlib
import os
import sys
from types import SimpleNamespace
from unittest import mock

import torch

from frameworks.serving.absent import replace_with_placeholders
from frameworks.stand_ins import cuda_means_cpu

COMPILED = ["tvm_ffi"]
UNUSED = ["dill", "gguf", "jsonschema", "partial_json_parser", "referencing", "sentencepiece"]
# This module registers image processors, which need torchvision.
FOR_IMAGES = ["sglang.srt.configs.utils", "torchvision"]


def import_module(rank, name):
    """Imports a module that imports SGLang."""
    os.environ["SGLANG_CACHE_DIR"] = str(rank.folder / f"cache{rank.rank}")
    # transformers remembers that torchvision is absent, and so never uses its placeholder.
    sys.modules["torchvision"] = None
    assert not importlib.import_module("transformers.utils").is_torchvision_available()
    del sys.modules["torchvision"]
    replace_with_placeholders(*COMPILED, *UNUSED, *FOR_IMAGES)
    # Where SGLang sees a GPU it imports its compiled kernels. Its dispatchers never ask.
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        module = importlib.import_module(name)
    if rank.device.type == "cpu":
        cuda_means_cpu()
        torch.get_device_module = lambda: torch.cuda
        torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=132)
    return module
