"""Dispatch to plain or grouped rows, and the unweighted combine, in either mode.

A `Form` is one kind of dispatch, with all that can be worked out before its tensors come. Host time
counts, so a caller makes each form once and keeps it:

    form = form_for(buffer, Inputs.of(names, x, scales, topk_idx, weights), options, combining)
    (rows, *_), routing, _ = form.dispatch(buffer, x, scales, topk_idx, weights)
    sums, _, _ = form.combine(buffer, routing, rows, combining.sums)

Both modes give the same rows and sums, bit for bit.
"""

from ..buffer import MoeBuffer
from .form import Form, Outputs, Routing
from .high_throughput import HighThroughputForm
from .low_latency import LowLatencyForm
from .shapes import (
    LOW_LATENCY_CAP,
    Combining,
    Inputs,
    Names,
    Options,
    buffer_bytes,
    fits,
    high_throughput_bytes,
    low_latency_bytes,
)

__all__ = [
    "LOW_LATENCY_CAP",
    "Combining",
    "Form",
    "HighThroughputForm",
    "Inputs",
    "LowLatencyForm",
    "Names",
    "Options",
    "Outputs",
    "Routing",
    "buffer_bytes",
    "form_for",
    "high_throughput_bytes",
    "low_latency_bytes",
]


def form_for(buffer: MoeBuffer, inputs: Inputs, options: Options, combining: Combining) -> Form:
    """Chooses the mode, by nothing that may differ between ranks."""
    is_small = not options.syncs and options.cap <= LOW_LATENCY_CAP
    if is_small and fits(buffer, inputs, options, combining):
        return LowLatencyForm(buffer, inputs, options)
    return HighThroughputForm(buffer, inputs, options)
