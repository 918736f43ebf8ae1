"""The calls of epd.MoE as torch operators: their kernels, fake kernels and gradients.

The backward pass of a dispatch is a combine along its route, and that of a combine replays the
dispatch. Both save the route's tensors for it. Activation checkpointing recomputes up to the last
call that saves a tensor, so it then repeats both on every rank, whatever else each rank saves.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._base import checks, structs
from .._base.checks import waited
from .._base.library import lib, size_from
from .._runtime.operators import Gradient, Keyed, Operator
from ..errors import DeadlineError, MismatchError, PeerDeadError
from .buffer import ROW_ALIGNMENT, MoeBuffer
from .high_throughput import HighThroughput, Route, check_route, plan_bytes
from .low_latency import LowLatency, Names

Tensor = torch.Tensor

_NAMES = Names("token_cap", "experts", "", "", "")
_NO_BIASES = None, None
_ROUTE = "Tensor plan, Tensor token_in_rank, Tensor source_tokens, Tensor rank_prefix, bool padded"
_SCALE_BLOCK, _EXPONENTS_PER_WORD = 128, 4


class MoeCalls(Keyed):
    """What the operators use of a MoE. It keeps `job` alive, as autograd's graph keeps it."""

    def __init__(self, job: object, buffer: MoeBuffer, blocks: int) -> None:
        super().__init__()
        self._job = job
        self.buffer = buffer
        self.high_throughput = HighThroughput(buffer, None, blocks)
        self.low_latency = LowLatency(buffer, _NAMES)


def _dense(tensor: Tensor) -> Tensor:
    """Returns it contiguous and aligned, since autograd and inductor may pass any view."""
    tensor = waited(tensor).contiguous()
    return tensor.clone() if tensor.data_ptr() % ROW_ALIGNMENT else tensor


# ---- High throughput ----


def _dispatch(
    moe: MoeCalls,
    x: Tensor,
    topk_weights: Tensor,
    topk_idx: Tensor,
    rows: int,
    experts: int,
    _: int,
) -> tuple[Any, ...]:
    """Returns the rows, their weights and indices, the route's tensors, and the experts' counts."""
    calls, topk_idx = moe.high_throughput, waited(topk_idx)
    layout = calls.layout(topk_idx, experts)
    choices = layout.token_in_rank, layout.tokens_per_expert, topk_idx, waited(topk_weights)
    got = calls.dispatch(waited(x), *choices, 1, rows, is_padded=rows > 0)
    return got.x, got.topk_weights, got.topk_idx, *got.route[:-1], got.expert_counts


def _fake_dispatch(
    x: Tensor, topk_weights: Tensor, topk_idx: Tensor, rows: int, _: int, ranks: int
) -> tuple[Tensor, ...]:
    tokens, hidden = checks.shape_of("x", x, "tokens", "hidden")
    topk = checks.shape_of("topk_idx", topk_idx, "tokens", "topk")[1]
    # A plan's size is linear in the tokens, whose number may be symbolic.
    fixed = plan_bytes(0, ranks)
    return (
        x.new_empty(rows, hidden),
        topk_weights.new_empty(rows, topk),
        topk_idx.new_empty(rows, topk),
        x.new_empty(fixed + tokens * (plan_bytes(1, ranks) - fixed), dtype=torch.uint8),
        x.new_empty(tokens, ranks, dtype=torch.bool),
        x.new_empty(rows, dtype=torch.int32),
        x.new_empty(ranks, dtype=torch.int32),
    )


def _combine(moe: MoeCalls, x: Tensor, *fields: Any) -> Tensor:
    route = Route(*fields)
    check_route("route", route, moe.buffer)
    return moe.high_throughput.combine(waited(x), route, None, _NO_BIASES)[0]


def _by_token(rows: Tensor, token_in_rank: Tensor) -> Tensor:
    columns = checks.shape_of("x", rows, "rows", "hidden")[1]
    return rows.new_empty(token_in_rank.shape[0], columns)


def _naming_backward(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the likely cause to the error of a backward kernel that a rank has missed."""

    def named(*arguments: object) -> object:
        try:
            return kernel(*arguments)
        except (DeadlineError, MismatchError, PeerDeadError) as error:
            error.args = (
                f"{error}; this rank is in the backward pass, which every rank must run through "
                "each dispatch and combine, even one that got no rows",
            )
            raise

    return named


@_naming_backward
def _dispatch_backward(moe: MoeCalls, grad: Tensor, weights: Tensor, *fields: Any) -> Any:
    return moe.high_throughput.combine(_dense(grad), Route(*fields), _dense(weights), _NO_BIASES)


@_naming_backward
def _combine_backward(moe: MoeCalls, grad: Tensor, *fields: Any) -> Any:
    return moe.high_throughput.replay(_dense(grad), Route(*fields))


def _save_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    ctx.set_materialize_grads(False)  # or each of the integer outputs would get zeros
    ctx.save_for_backward(*output[2:7])
    ctx.hidden, ctx.dtype, ctx.is_padded = output[0].shape[1], output[0].dtype, bool(inputs[3] > 0)


def _dispatch_gradients(ctx: Any, grad: Tensor | None, weights: Tensor | None, *_: None) -> Any:
    topk_idx, *route = ctx.saved_tensors
    if grad is None:
        grad = topk_idx.new_zeros(topk_idx.shape[0], ctx.hidden, dtype=ctx.dtype)
    if weights is None:
        weights = topk_idx.new_zeros(topk_idx.shape, dtype=torch.float32)
    else:  # the 0 that stands for another rank's expert does not depend on the weight
        weights = weights.masked_fill(topk_idx < 0, 0)
    return _DISPATCH_BACKWARD(ctx.owner, grad, weights, *route, ctx.is_padded)


def _save_combine(ctx: Any, inputs: tuple[Any, ...], _: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:5])
    ctx.is_padded = inputs[5]


def _combine_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    return (_COMBINE_BACKWARD(ctx.owner, grad, *ctx.saved_tensors, ctx.is_padded),)


_DISPATCH_GRADIENT = Gradient(_save_dispatch, _dispatch_gradients)
# Only an eager dispatch can wait for its counts, and return them.
counted_dispatch = _DISPATCH_GRADIENT.around("dispatch", _dispatch)
DISPATCH = Operator(
    "dispatch(str moe, Tensor x, Tensor topk_weights, Tensor topk_idx, SymInt rows, int experts, "
    "int ranks) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: _dispatch(*arguments)[:-1],
    _fake_dispatch,
    _DISPATCH_GRADIENT,
    _dense,
)
COMBINE = Operator(
    f"combine(str moe, Tensor x, {_ROUTE}) -> Tensor",
    _combine,
    lambda x, _, token_in_rank, *__: _by_token(x, token_in_rank),
    Gradient(_save_combine, _combine_gradient),
    _dense,
)
_DISPATCH_BACKWARD = Operator(
    f"dispatch_backward(str moe, Tensor grad, Tensor weights, {_ROUTE}) -> (Tensor, Tensor)",
    _dispatch_backward,
    lambda grad, weights, _, in_rank, *__: (_by_token(grad, in_rank), _by_token(weights, in_rank)),
)
_COMBINE_BACKWARD = Operator(
    f"combine_backward(str moe, Tensor grad, {_ROUTE}) -> Tensor",
    _combine_backward,
    lambda grad, _, __, sources, *___: grad.new_empty(sources.shape[0], grad.shape[1]),
)


# ---- Low latency ----


def _low_latency_dispatch(
    moe: MoeCalls, x: Tensor, topk_idx: Tensor, cap: int, experts: int, format: int, *_: object
) -> tuple[Tensor, ...]:
    """Returns rows, scales, counts and the handle's tensors. BF16 rows have empty scales."""
    got, counts, handle, _hook = moe.low_latency.dispatch(
        x, topk_idx, cap, experts, format, None, None, False, False
    )
    rows = got if isinstance(got, tuple) else (got, x.new_empty(0))
    return *rows, counts, *handle[:2], moe.low_latency.routes_of(handle)


def _fake_low_latency_dispatch(
    x: Tensor, topk_idx: Tensor, cap: int, experts: int, format: int, ranks: int, fp8: torch.dtype
) -> tuple[Tensor, ...]:
    hidden = int(checks.shape_of("x", x, "tokens", "hidden")[1])
    topk = int(checks.shape_of("topk_idx", topk_idx, "tokens", "topk")[1])
    local, rows, words = -(-experts // ranks), ranks * cap, -(-hidden // _SCALE_BLOCK)
    if format == structs.BF16:
        scales = x.new_empty(0)
    elif format == structs.FP8_UE8M0:
        scales = x.new_empty(local, -(-words // _EXPONENTS_PER_WORD), rows, dtype=torch.int32).mT
    else:
        scales = x.new_empty(local, words, rows, dtype=torch.float32).mT
    shape = structs.moe_shape(hidden, experts, topk, cap)
    return (
        x.new_empty(local, rows, hidden, dtype=torch.bfloat16 if format == structs.BF16 else fp8),
        scales,
        x.new_empty(local, dtype=torch.int32),
        x.new_empty(local, rows, dtype=torch.int32),
        x.new_empty(local, ranks, dtype=torch.int64),
        x.new_empty(size_from(lib.epd_moe_ll_handle_bytes, shape, ranks), dtype=torch.uint8),
    )


def _low_latency_combine(
    moe: MoeCalls, x: Tensor, topk_idx: Tensor, weights: Tensor, routes: Tensor, *shape: int
) -> Tensor:
    calls = moe.low_latency
    handle = calls.handle_of(routes, x, topk_idx, *shape)
    return calls.combine(x, topk_idx, weights, handle, False, False, None, None, False, False)[0]


def _fake_low_latency_combine(x: Tensor, topk_idx: Tensor, *_: object) -> Tensor:
    tokens = checks.shape_of("topk_idx", topk_idx, "tokens", "topk")[0]
    return x.new_empty(tokens, checks.shape_of("x", x, "experts", "rows", "hidden")[2])


LOW_LATENCY_DISPATCH = Operator(
    "low_latency_dispatch(str moe, Tensor x, Tensor topk_idx, int token_cap, int experts, "
    "int format, int ranks, ScalarType fp8) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    _low_latency_dispatch,
    _fake_low_latency_dispatch,
    None,
    _dense,
)
LOW_LATENCY_COMBINE = Operator(
    "low_latency_combine(str moe, Tensor x, Tensor topk_idx, Tensor topk_weights, Tensor routes, "
    "int token_cap, int experts) -> Tensor",
    _low_latency_combine,
    _fake_low_latency_combine,
    None,
    _dense,
)
