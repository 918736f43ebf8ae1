"""How much of its two sizes a Buffer takes.

A Buffer is given bytes and no shape, and servers give it far more than epd needs: vLLM passes 1 GiB
for high throughput, even to a buffer that never does that. So the sizes are a limit. The Buffer
takes at once what every call that DeepEP allows needs, so that its first calls can be captured:

- `num_rdma_bytes`, if it is for low latency;
- either size for high throughput, up to the one beyond which that gets no faster.

A low-latency shape that needs more gets a second buffer, as large as the limit. Each shape always
uses the same one, so a rank that replays a graph meets one that makes the call eagerly.

With shrink a rank may be lost before its first call, so the Buffer takes the limit at once. Each
source then has a part of its own, which needs several times the size hint. That size cannot be
derived from the hint, so it is noted when the hint is given.
"""

from typing import NamedTuple

from .._moe.buffer import (
    MAX_EXPERTS,
    MAX_TOPK,
    high_throughput_bytes,
    least_low_latency_bytes,
    low_latency_bytes,
)

_FULL_SPEED_TOPK = 16  # with more, rows for queues may not all fit the outbox
_FULL_SPEED_HIDDEN = 8192  # wider rows stream in shorter chunks, which have as many bytes

# By the number of ranks and the hint: the size that the hint's shape needs with shrink.
_with_shrink: dict[tuple[int, int], int] = {}


class Sizes(NamedTuple):
    first: int
    limit: int


def low_latency_hint(cap: int, hidden: int, world: int, experts: int) -> int:
    hint = max(
        low_latency_bytes(hidden, experts, _FULL_SPEED_TOPK, cap, world, False),
        least_low_latency_bytes(hidden, experts, MAX_TOPK, cap, world),
    )
    shrinking = low_latency_bytes(hidden, experts, MAX_TOPK, cap, world, True)
    _with_shrink[world, hint] = max(shrinking, _with_shrink.get((world, hint), 0))
    return hint


def sizes_of(world: int, nvl: int, rdma: int, is_low_latency: bool, shrink: bool) -> Sizes:
    """`rdma` may be a hint rounded up, or the largest of several, so each that it covers counts.

    A larger hint can need less with shrink, where a token's rows are bounded by a rank's experts.
    """
    limit = max(nvl, rdma)
    if shrink:
        for (ranks, hint), size in _with_shrink.items():
            if ranks == world and hint <= rdma:
                limit = max(limit, size)
        return Sizes(limit, limit)
    full_speed = high_throughput_bytes(_FULL_SPEED_HIDDEN, MAX_EXPERTS, MAX_TOPK, world, 0, False)
    return Sizes(max(rdma if is_low_latency else 0, min(limit, full_speed)), limit)
