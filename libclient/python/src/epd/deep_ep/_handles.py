"""Converts a Route to and from DeepEP's handle tuple.

Items that describe its channels are empty.
"""

import torch

from .._moe.buffer import MoeBuffer
from .._moe.high_throughput import Route, check_route

Handle = tuple[torch.Tensor, ...]

# By the tuple's length: the places of a route's plan, token_in_rank, source_tokens and rank_prefix.
_ON_ONE_NODE, _ACROSS_NODES = 6, 10
_PLACES = {_ON_ONE_NODE: (5, 4, 3, 0), _ACROSS_NODES: (9, 0, 7, 8)}
_RUNNING_COUNT_PLACE = 6  # across nodes


def handle_of(route: Route, buffer: MoeBuffer) -> Handle:
    length = _ON_ONE_NODE if buffer.nodes == 1 else _ACROSS_NODES
    items = [route.source_tokens[:0]] * length
    for place, tensor in zip(_PLACES[length], route[:4], strict=True):
        items[place] = tensor
    if length == _ACROSS_NODES:
        items[_RUNNING_COUNT_PLACE] = route.rank_prefix
    return tuple(items)


def route_of(handle: Handle, buffer: MoeBuffer) -> Route:
    if not isinstance(handle, tuple | list) or len(handle) not in _PLACES:
        raise TypeError(
            f"handle is a {type(handle).__name__} of something else; it must be what dispatch gave"
        )
    plan, token_in_rank, sources, rank_prefix = (handle[place] for place in _PLACES[len(handle)])
    route = Route(plan, token_in_rank, sources, rank_prefix)
    check_route("handle", route, buffer)
    return route
