"""DeepEP's EPHandle. Its fields are made when they are read, since most never are.

torch.compile cannot break a graph inside a property, and would run the caller's whole frame
eagerly. So the fields that frameworks read are plain enough for it to trace.
"""

import functools
from typing import NamedTuple

import torch

from ..._moe.token_major import Form, LowLatencyForm, Routing
from ..._runtime.streams import StreamOrder
from ..._runtime.tracing import opaque

Tensor = torch.Tensor


class Setup(NamedTuple):
    """What the dispatches with one set of shapes and options have in common."""

    form: Form
    num_sms: int
    order: StreamOrder
    # In hybrid mode, [P, R]: the factors that turn running counts by rank into those by place in
    # the node.
    regrouping: Tensor | None


def regrouping(world: int, node_size: int, device: torch.device) -> Tensor:
    """A rank's count, the difference of two running counts, adds to its place and later ones."""
    ranks = torch.arange(world + 1)
    counts = ((ranks % node_size <= torch.arange(node_size)[:, None]) & (ranks < world)).int()
    return (counts[:, :-1] - counts[:, 1:]).to(device)


@opaque
class EPHandle:
    """A dispatch's routing, for combine and for replays. It stays valid through later calls."""

    token_metadata_at_forward = channel_linked_list = None
    _version: int | None = None  # that `topk_idx` must keep
    _choices: Tensor | None = None

    def __init__(self, setup: Setup, routing: Routing, topk_idx: Tensor | None) -> None:
        """`topk_idx` is None if the copy is the one in a low-latency routing."""
        self._setup, self._routing, self._topk_idx = setup, routing, topk_idx

    def _read_choices(self) -> Tensor:
        """Returns the same tensor each time, filled anew, since a graph's replay may have run."""
        form, _, order, _ = self._setup
        assert isinstance(form, LowLatencyForm)
        order.enter()
        with torch.inference_mode(False):  # or it could be filled only in that mode
            choices = form.choices_in(self._routing)
            self._choices = choices if self._choices is None else self._choices.copy_(choices)
        return self._choices

    @property
    @opaque
    def topk_idx(self) -> Tensor:
        if self._topk_idx is None:
            return self._read_choices()
        if self._version is not None and self._topk_idx._version != self._version:
            raise RuntimeError(
                "topk_idx was changed in place after the dispatch; it must stay as it is while the "
                "handle is in use"
            )
        return self._topk_idx

    def _regrouped(self, factors: Tensor) -> Tensor:
        self._setup.order.enter()  # a caller may take the field before it waits for the call
        return (factors * self._routing.source_ends()).sum(1, dtype=torch.int32)

    @property
    def psum_num_recv_tokens_per_scaleup_rank(self) -> Tensor:
        factors = self._setup.regrouping
        return self._routing.source_ends() if factors is None else self._regrouped(factors)

    @property
    def psum_num_recv_tokens_per_expert(self) -> Tensor:
        return self._routing.expert_ends()

    @property
    def num_unaligned_recv_tokens_per_expert(self) -> Tensor:
        return self._routing.counts()

    @functools.cached_property  # which, unlike a property, can be set
    def recv_src_metadata(self) -> Tensor:
        return self._routing.token_rows()

    @property
    def dst_buffer_slot_idx(self) -> Tensor:
        return self._routing.state[:0]

    @property
    def num_recv_tokens_per_expert_list(self) -> list[int]:
        return self._routing.expert_rows or []

    @property
    def num_recv_tokens(self) -> int:
        return self._routing.received

    @property
    def num_expanded_tokens(self) -> int:
        form, rows = self._setup.form, self._routing.expert_rows
        if rows is not None:
            return sum(rows)
        alignment = form.options.alignment
        most = form.received * min(form.topk, form.local) + (alignment - 1) * form.local
        return most + -most % alignment

    @property
    def do_expand(self) -> bool:
        return self._setup.form.options.grouped

    @property
    def num_experts(self) -> int:
        return self._setup.form.options.experts

    @property
    def expert_alignment(self) -> int:
        return self._setup.form.options.alignment

    @property
    def num_max_tokens_per_rank(self) -> int:
        return self._setup.form.cap

    @property
    def num_sms(self) -> int:
        return self._setup.num_sms
