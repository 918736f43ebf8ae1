"""Token-major calls on the high-throughput kernels.

A dispatch is three launches: the layout step, the plan, and the transfer. The host can wait for the
plan's counts before the transfer, and then sizes the outputs by them. A replay is the transfer
alone. A routing's state ends with the plan, and then with what the layout step gives to it.
"""

import ctypes

import torch

from ..._base import structs
from ..._base.library import check, lib, size_from
from ..._runtime.job_handle import Function
from ..._runtime.torch_fast import increment_versions
from ..buffer import Hook, Inflight, MoeBuffer
from .form import TOKEN_ROWS_AT, WORD, Checked, Form, Given, Outputs, Routing, whole_units
from .shapes import Inputs, Options, dispatch_members

Tensor = torch.Tensor


def _launch(
    buffer: MoeBuffer, on_side: bool, *calls: tuple[Function, bytes], is_last: bool = True
) -> None:
    """Only a call's last launch raises the buffer's fault, since the peers wait for that one."""
    try:
        stream = buffer.order.fork() if on_side else None
        for function, packed in calls:
            buffer.launch(function, stream, packed)
        if is_last:
            buffer.faults.check()
    except RuntimeError:
        buffer.job_handle.raise_stop()
        if on_side:
            buffer.order.join()  # a graph's capture must not end with an unjoined stream
        raise


class HighThroughputForm(Form):
    is_low_latency = False

    def __init__(self, buffer: MoeBuffer, inputs: Inputs, options: Options) -> None:
        super().__init__(buffer, inputs, options)
        self._members = dispatch_members(inputs, options)
        self._plan_members = {
            "experts": options.experts,
            "expert_alignment": options.alignment,
            "blocks": options.blocks,
            "layout": options.layout,
            "topk": self.topk,
            "index": self._members["index"],
        }
        largest = structs.full_ht_plan_args(tokens=self.cap, **self._plan_members)
        self._plan_at = WORD * whole_units(self.counts_end)
        self._by_rank_at = self._plan_at + size_from(
            lib.epd_moe_ht_plan_bytes_for, largest, buffer.world
        )
        self._by_expert_at = self._by_rank_at + WORD * buffer.world
        self._in_rank_at = self._by_expert_at + WORD * options.experts
        self.state_layout = (-(-(self._in_rank_at + self.received) // WORD),), (1,), torch.int32

    def dispatch(
        self,
        buffer: MoeBuffer,
        x: Tensor,
        scales: Tensor | None,
        topk_idx: Tensor,
        weights: Tensor | None,
        totals: Tensor | None = None,
        into: Given | None = None,
        split: bool = False,
        on_side: bool = False,
        checked: Checked | None = None,
    ) -> tuple[Outputs, Routing, Hook | None]:
        routing = self.plan(buffer, x, scales, topk_idx, weights, totals, into, on_side)
        if self.options.syncs:
            self.await_counts(buffer, routing, is_latest=True)
        elif buffer.job_handle.is_on_cpu and into is None and routing.source_ends()[-1] < 0:
            # The plan has failed. A peer that took low latency makes no second call to wait for.
            buffer.faults.check()
        return (
            self.transfer(buffer, routing, x, scales, topk_idx, weights, into, on_side),
            routing,
            None,
        )

    def plan(
        self,
        buffer: MoeBuffer,
        x: Tensor,
        scales: Tensor | None,
        topk_idx: Tensor,
        weights: Tensor | None,
        totals: Tensor | None,
        into: Given | None,
        on_side: bool,
    ) -> Routing:
        tokens, _, _, topk_idx_at, *_ = self.check_inputs(x, scales, topk_idx, weights)
        totals_at = 0 if totals is None else self.check_totals(totals)
        state = self.empty(buffer, self.state_layout) if into is None else into[2]
        at = state.data_ptr()
        by_expert_at, in_rank_at = at + self._by_expert_at, at + self._in_rank_at
        layout = structs.layout_args(
            self.options.experts, self.topk, tokens, self._members["index"], topk_idx_at,
            at + self._by_rank_at, 0, by_expert_at, in_rank_at,
        )  # fmt: skip
        plan = structs.full_ht_plan_args(
            tokens=tokens,
            token_in_rank=in_rank_at,
            tokens_per_expert=by_expert_at,
            topk_idx=topk_idx_at,
            plan=at + self._plan_at,
            counts=at,
            expert_ends=at + WORD * self.local,
            source_ends=at + 2 * WORD * self.local,
            total_counts=totals_at,
            **self._plan_members,
        )
        calls = (lib.epd_moe_layout, layout), (lib.epd_moe_ht_plan, plan)
        _launch(buffer, on_side, *calls, is_last=False)
        return Routing(self, tokens, state)

    def await_counts(self, buffer: MoeBuffer, routing: Routing, is_latest: bool) -> None:
        """Sets the routing's rows. libepd has a buffer's latest counts in host memory."""
        received, counts, status = ctypes.c_uint32(), (ctypes.c_int32 * self.local)(), 0
        last = buffer.order.last
        buffer.job_handle.wait_for_stream(last)
        if is_latest:
            stream = buffer.order.enter(last)
            status = lib.epd_moe_ht_counts(buffer.faults.c_pointer, received, counts, stream)
        routing.received, routing.expert_rows = received.value, counts[:]
        if status or buffer.faults.pending or not is_latest:
            buffer.job_handle.raise_stop()
            words = routing.state[: self.counts_end].tolist()
            # A plan that has failed is all ones. If the fault is an earlier call's, the peers go on
            # to the transfer, so this rank does too, and raises it there.
            if words[-1] < 0:
                buffer.faults.check()
                check(status)
            routing.received = max(words[-1], 0)
            routing.expert_rows = [
                max(count + -count % self.options.alignment, 0) for count in words[: self.local]
            ]
        routing.rows = sum(routing.expert_rows) if self.options.grouped else routing.received

    def transfer(
        self,
        buffer: MoeBuffer,
        routing: Routing,
        x: Tensor,
        scales: Tensor | None,
        topk_idx: Tensor,
        weights: Tensor | None,
        into: Given | None,
        on_side: bool,
    ) -> Outputs:
        """For a replay, `routing` may be another form's, with the same experts, top-k and cap."""
        planner = routing.form
        assert isinstance(planner, HighThroughputForm)
        tokens, *inputs_at, by_token, by_scale = self.check_inputs(x, scales, topk_idx, weights)
        rows = routing.rows if self.options.grouped == planner.options.grouped else routing.received
        layouts = self.layouts if rows == self.rows else self.layouts_for(rows)
        outputs, outputs_at, _, written = into or self.allocate(buffer, layouts, routing.state)
        increment_versions(written)
        listed_at = 0
        if routing.listed is None:  # the combine needs it
            line = TOKEN_ROWS_AT + self.topk
            routing.listed = self.empty(buffer, ((routing.received, line), (line, 1), torch.int32))
            listed_at = routing.listed.data_ptr()
        out_strides = layouts.scales[1] if layouts.scales else (0, 0)
        packed = structs.full_ht_dispatch_args(
            tokens=tokens,
            rows=rows,
            received=routing.received,
            blocks=self.options.blocks,
            plan=routing.state.data_ptr() + planner._plan_at,
            x=inputs_at[0],
            scales=inputs_at[1],
            topk_idx=inputs_at[2],
            topk_weights=inputs_at[3],
            out=outputs_at[0],
            out_scales=outputs_at[1],
            out_idx=outputs_at[2],
            out_weights=outputs_at[3],
            scale_strides_0=by_token,
            scale_strides_1=by_scale,
            out_scale_strides_0=out_strides[0],
            out_scale_strides_1=out_strides[1],
            token_rows=listed_at,
            **self._members,
        )
        _launch(buffer, on_side, (lib.epd_moe_ht_dispatch, packed))
        return outputs

    def launch_combine(
        self,
        buffer: MoeBuffer,
        routing: Routing,
        call: tuple[int, ...],
        inflight: Inflight | None,
        on_side: bool,
    ) -> None:
        (
            hidden, kind, rows, sums, _, _, blocks, has_weights,
            x_at, weights_at, first_bias_at, second_bias_at, out_at, out_weights_at,
        ) = call  # fmt: skip
        packed = structs.full_ht_combine_args.pack(
            hidden, self.topk, routing.tokens, rows, blocks, kind,
            routing.state.data_ptr() + self._plan_at, 0, x_at, weights_at,
            first_bias_at, second_bias_at, out_at, out_weights_at, self.options.layout, sums,
            routing.token_rows().data_ptr(), routing.received, has_weights,
        )  # fmt: skip
        _launch(buffer, on_side, (lib.epd_moe_ht_combine, packed))
