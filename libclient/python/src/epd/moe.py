"""Expert-parallel dispatch and combine: with autograd for training, and at low latency to serve."""

from typing import Any, Literal, NamedTuple, cast

import torch

from ._base import checks, structs
from ._base.checks import waited
from ._moe import buffer as moe_buffer
from ._moe import operators
from ._moe.buffer import MAX_BLOCKS, MAX_EXPERTS, MAX_TOKENS, MAX_TOPK, MoeBuffer
from ._moe.high_throughput import Route
from ._runtime.operators import is_traced, traceable
from ._runtime.tracing import opaque, refuse_tracing
from .job import Job

Tensor = torch.Tensor
Format = Literal["bf16", "fp8", "fp8_rounded", "fp8_ue8m0"]
# The drop-in's five fields, and then libepd's own handle.
Handle = tuple[Tensor, Tensor, int, int, int, Tensor]
_HANDLE_FIELDS = 6

_FORMATS = {
    "bf16": structs.BF16,
    "fp8": structs.FP8,
    "fp8_rounded": structs.FP8_ROUNDED,
    "fp8_ue8m0": structs.FP8_UE8M0,
}
_MAX_ROWS = (1 << 31) - 1
_MASK_SECONDS = 60.0  # as in libepd
_OUTSIDE = "call it outside the graph"
_REMEDY = "make the MoE with the largest hidden and topk of its calls"


class Dispatched(NamedTuple):
    """The rows that a rank has received, in the order of their source ranks.

    A token arrives once, however many of this rank's experts it chose.
    """

    x: Tensor  # [rows, hidden]
    topk_idx: Tensor  # [rows, topk]: an index into `local_experts`, or -1
    topk_weights: Tensor  # FP32 [rows, topk]: 0 where the index is -1
    expert_counts: list[int]  # the rows of each local expert; empty if `rows` was given
    route: Route


@traceable
class MoE:
    """Collective. Rank r has the r-th run of `experts` / ranks experts, rounded up.

    `hidden` and `topk` are the largest that calls use. Low-latency calls need a `token_cap`, the
    most tokens of a rank. With `shrink` a dead or late rank is masked, and is no error. `blocks`
    caps the SMs of the other calls; the default suits the GPU.

    A copy shares the buffer, which is freed once all ranks have dropped it.
    """

    def __init__(
        self,
        job: Job,
        *,
        hidden: int,
        experts: int,
        topk: int,
        token_cap: int = 0,
        shrink: bool = False,
        blocks: int | None = None,
    ) -> None:
        checks.instance("job", job, Job)
        hidden = moe_buffer.check_hidden("hidden", hidden)
        topk = checks.integer("topk", topk, 1, MAX_TOPK)
        blocks = 0 if blocks is None else checks.integer("blocks", blocks, 1, MAX_BLOCKS)
        self.job = job
        self.experts = checks.integer("experts", experts, 1, MAX_EXPERTS)
        self.token_cap = checks.integer("token_cap", token_cap, 0, MAX_TOKENS)
        each = -(-self.experts // job.world)
        self.local_experts = range(self.experts)[job.rank * each : (job.rank + 1) * each]
        shape, shrink = (hidden, self.experts, topk), bool(shrink)
        size = moe_buffer.high_throughput_bytes(*shape, job.world, blocks, shrink)
        if self.token_cap:
            size = max(
                size, moe_buffer.low_latency_bytes(*shape, self.token_cap, job.world, shrink)
            )
        buffer = job._heap.with_room(
            lambda: MoeBuffer(
                job._job_handle,
                size,
                shrink,
                _MASK_SECONDS,
                _REMEDY,
                is_high_throughput=not self.token_cap,
            )
        )
        self._calls = operators.MoeCalls(job, buffer, blocks)
        job._heap.free_with(self._calls, buffer.close, buffer.faults)

    def dispatch(
        self, x: Tensor, topk_idx: Tensor, topk_weights: Tensor, *, rows: int | None = None
    ) -> Dispatched:
        """Sends x [tokens, hidden] to its experts' ranks. x and the weights get gradients.

        The host waits for the counts, unless `rows` gives the outputs room for the worst case.
        The surplus rows and their gradients are then 0.
        """
        checks.dtype_of("x", x, structs.COMBINED_TYPES)
        checks.instance("topk_weights", topk_weights, Tensor)
        inputs, shape = (self._calls, x, topk_weights, topk_idx), (self.experts, self.job.world)
        if rows is None:
            x, topk_weights, topk_idx, *route, counts = _counted_dispatch(*inputs, 0, *shape)
        else:
            rows, counts = checks.size("rows", rows, 1, _MAX_ROWS), []
            x, topk_weights, topk_idx, *route = operators.DISPATCH(*inputs, rows, *shape)
        return Dispatched(
            x, topk_idx, topk_weights, counts, Route._make((*route, rows is not None))
        )

    def combine(self, x: Tensor, route: Route) -> Tensor:
        """Sums each token's rows of x [rows, hidden], with no weights. x gets gradients."""
        checks.instance("route", route, Route)
        combined: Tensor = operators.COMBINE(self._calls, x, *route)
        return combined

    def low_latency_dispatch(
        self, x: Tensor, topk_idx: Tensor, *, format: Format = "bf16"
    ) -> tuple[Tensor | tuple[Tensor, Tensor], Tensor, Handle]:
        """Returns rows [local experts, ranks * token_cap, hidden], their counts and a handle.

        There is a count for each local expert. FP8 rows come paired with their scales.
        """
        if format not in _FORMATS:
            raise ValueError(f"format is {format!r}; it must be one of {', '.join(_FORMATS)}")
        calls, cap, experts, code = self._calls, self.token_cap, self.experts, _FORMATS[format]
        if torch.is_grad_enabled():
            _refuse_gradient("x", x)
        if is_traced():
            checks.integer("token_cap", cap, 1, MAX_TOKENS)
            rows, scales, counts, sources, ranges, routes = operators.LOW_LATENCY_DISPATCH(
                calls, x, topk_idx, cap, experts, code, self.job.world, calls.buffer.fp8
            )
            handle = sources, ranges, cap, x.shape[1], experts, routes
            return rows if code == structs.BF16 else (rows, scales), counts, handle
        rows, counts, fields, _ = calls.low_latency.dispatch(
            waited(x), waited(topk_idx), cap, experts, code, None, None, False, False
        )
        return rows, counts, (*fields, calls.low_latency.routes_of(fields))

    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: Handle,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        """Returns the weighted sum of each token's rows.

        Indices and weights are this rank's own.
        """
        if torch.is_grad_enabled():
            _refuse_gradient("x", x)
            _refuse_gradient("topk_weights", topk_weights)
        if not isinstance(handle, tuple) or len(handle) != _HANDLE_FIELDS:
            raise TypeError(
                f"handle is a {type(handle).__name__} of something else; it must be what "
                "low_latency_dispatch gave"
            )
        if is_traced():
            combined: Tensor = operators.LOW_LATENCY_COMBINE(
                self._calls, x, topk_idx, topk_weights, handle[5], handle[2], handle[4]
            )
            return combined if out is None else _copied(out, combined)
        calls, fields = self._calls.low_latency, cast(Any, handle)
        inputs = waited(x), waited(topk_idx), waited(topk_weights)
        if not hasattr(handle[1], "epd_routing"):  # the dispatch was an operator
            fields = calls.handle_of(handle[5], x, topk_idx, handle[2], handle[4])
        return calls.combine(*inputs, fields, False, False, out, None, False, False)[0]

    @opaque
    def masks(self) -> Tensor:
        """Returns int32 [ranks]: 1 for each peer that this rank has masked."""
        refuse_tracing("MoE.masks", _OUTSIDE)
        return self._calls.buffer.masks()

    @opaque
    def set_mask(self, rank: int, masked: bool = True) -> None:
        refuse_tracing("MoE.set_mask", _OUTSIDE)
        self._calls.buffer.set_mask("rank", rank, masked)

    @opaque
    def clear_masks(self) -> None:
        refuse_tracing("MoE.clear_masks", _OUTSIDE)
        self._calls.buffer.clear_masks()

    def close(self) -> None:
        """Frees the buffer at once. Before the job next allocates, all must close or drop it."""
        self._calls.buffer.close()


@opaque
def _counted_dispatch(*arguments: object) -> Any:
    """The host waits for the counts, so this is no operator."""
    refuse_tracing("a dispatch without `rows`", "give that argument")
    return operators.counted_dispatch(*arguments)


def _copied(out: Tensor, combined: Tensor) -> Tensor:
    """Copies into the caller's tensor, which must need no cast or broadcast."""
    checks.dtype_of("out", out, [combined.dtype])
    checks.is_local("out", out)
    checks.device_of("out", out, combined.device)
    checks.has_shape("out", out, combined.shape)
    out.detach().copy_(combined)
    return out


def _refuse_gradient(name: str, tensor: Tensor) -> None:
    if getattr(tensor, "requires_grad", False):
        raise ValueError(
            f"{name} requires a gradient, and low-latency calls give none; detach it, or use "
            "dispatch and combine"
        )
