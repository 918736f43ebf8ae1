"""Chooses an op's mode and the size of its buffer.

All ranks must take the same mode, and none knows how many tokens the others have in a call. So the
config decides, once.
"""

import logging

from .._base import settings, structs
from .._moe.token_major import Combining, high_throughput_bytes, low_latency_bytes
from ._options import Options, check_choice

# The largest low-latency buffer that an op takes unasked. That mode has room for every token of
# every rank, while high throughput streams them through a buffer that does not grow with the cap.
_LOW_LATENCY_BYTES = 512 << 20
_LOW_LATENCY_BY_MODE = {"auto": None, "low_latency": True, "high_throughput": False}


def choose_mode(options: Options, node_sizes: tuple[int, ...]) -> tuple[bool, int]:
    """Returns whether the op takes the low-latency kernels, and the bytes of its buffer."""
    mode = settings.variable("EPD_MORI_MODE") or "auto"
    check_choice("EPD_MORI_MODE", mode, _LOW_LATENCY_BY_MODE)
    asked = options.low_latency if mode == "auto" else _LOW_LATENCY_BY_MODE[mode]
    is_exact = options.wire == structs.WIRE_EXACT
    combining = Combining(options.combined_type, options.hidden, structs.SUMS_BY_NODE, options.wire)
    calls = options.world, options.largest_inputs(), options.for_forms(), combining
    if asked is not False:
        # Ranks that are forced onto queues are each a node, and the size for any nodes suits them
        # too. One node needs a third of that, which counts once the buffer is large.
        size = low_latency_bytes(*calls)
        if size > _LOW_LATENCY_BYTES:
            size = low_latency_bytes(*calls, node_sizes)
        if asked or size <= _LOW_LATENCY_BYTES:
            return True, size
    if not is_exact and options.rank == 0:
        logging.getLogger("epd").warning(
            "epd: this op takes the high-throughput kernels, which send a combine's rows exactly; "
            "set EPD_MORI_MODE=low_latency for quant_type to compress them"
        )
    return False, high_throughput_bytes(*calls)
