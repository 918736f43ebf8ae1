from . import dispatch_combine, dispatch_combine_v2
from .dispatch_combine import (
    EpDispatchCombineConfig,
    EpDispatchCombineKernelType,
    EpDispatchCombineOp,
)

__all__ = [
    "EpDispatchCombineConfig",
    "EpDispatchCombineKernelType",
    "EpDispatchCombineOp",
    "dispatch_combine",
    "dispatch_combine_v2",
]
