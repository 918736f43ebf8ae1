"""The two forms of SGLang's single-batch overlap, in which a combine runs beside the last GEMM."""

import torch

from .._base import checks
from .._moe.low_latency import Signals
from .config import MAX_SETTING

# The SMs that SGLang's GEMM leaves to the send by default: on Blackwell, and on Hopper.
_SMS_BY_EXPERT, _SMS_BY_BLOCK = 32, 3


def signals_of(
    src_signals: torch.Tensor | None,
    src_signal_expect_value: int,
    comp_signal: torch.Tensor | None,
    block_m: int,
    threshold: int,
    num_sms: int | None,
) -> Signals:
    """`src_signals` has a word for each expert, and `comp_signal` one for each `block_m` rows."""
    sms = 0 if num_sms is None else checks.integer("num_sms", num_sms, 1, MAX_SETTING)
    if src_signals is not None and comp_signal is None:
        value = checks.integer("src_signal_expect_value", src_signal_expect_value, 1, MAX_SETTING)
        return Signals("src_signals", src_signals, 0, value, sms or _SMS_BY_EXPERT)
    if comp_signal is not None and src_signals is None:
        rows = checks.integer("block_m", block_m, 1, MAX_SETTING)
        value = checks.integer("threshold", threshold, 1, MAX_SETTING)
        return Signals("comp_signal", comp_signal, rows, value, sms or _SMS_BY_BLOCK)
    raise ValueError("overlap is set; give exactly one of src_signals and comp_signal")
