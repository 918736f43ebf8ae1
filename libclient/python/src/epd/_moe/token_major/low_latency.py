"""Token-major calls on the low-latency kernels: one launch each, and no other kernel.

A routing's state ends with libepd's handle, and then with token_rows if that is wanted.
"""

import torch

from ..._base import structs
from ..._base.library import lib, size_from
from ..._runtime.torch_fast import increment_versions
from ..buffer import Hook, Inflight, MoeBuffer
from .form import TOKEN_ROWS_AT, WORD, Checked, Form, Given, Outputs, Routing, whole_units
from .shapes import Inputs, Options, dispatch_members

_dispatch, _combine = lib.epd_moe_ll_dispatch, lib.epd_moe_ll_combine
# The members that differ between the calls of one form.
_OF_A_DISPATCH = """tokens x topk_idx out out_scales counts handle total_counts scales
    scale_strides_0 scale_strides_1 topk_weights out_weights out_idx expert_ends source_ends
    token_rows"""
_OF_A_COMBINE = """hidden tokens in_place has_weights x handle out sums type wire rows
    biases_0 biases_1 row_weights out_weights"""

Tensor = torch.Tensor


class LowLatencyForm(Form):
    is_low_latency = True

    def __init__(self, buffer: MoeBuffer, inputs: Inputs, options: Options) -> None:
        super().__init__(buffer, inputs, options)
        self._shape = structs.moe_shape(inputs.width, options.experts, self.topk, self.cap)
        handle_bytes = size_from(lib.epd_moe_ll_handle_bytes, self._shape, buffer.world)
        self._handle_at = WORD * whole_units(self.counts_end)
        listed = self.received * (TOKEN_ROWS_AT + self.topk) if options.lists_tokens else 0
        words = (self._handle_at + handle_bytes) // WORD
        self.state_layout = (words + listed,), (1,), torch.int32
        self._ends_at = WORD * self.local, 2 * WORD * self.local
        self._listed_at = listed and WORD * words
        out_by_row, out_by_scale = self.layouts.scales[1] if self.layouts.scales else (0, 0)
        self._dispatch_template = structs.full_ll_dispatch_args.template(
            _OF_A_DISPATCH,
            out_scale_strides_0=out_by_row,
            out_scale_strides_1=out_by_scale,
            acquires=options.acquires,
            rows=self.rows,
            expert_alignment=options.alignment,
            **dispatch_members(inputs, options),
        )
        self._combine_template = structs.full_ll_combine_args.template(
            _OF_A_COMBINE,
            experts=options.experts,
            topk=self.topk,
            token_cap=self.cap,
            layout=options.layout,
        )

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
        tokens, x_at, scales_at, topk_idx_at, weights_at, by_token, by_scale = (
            checked or self.check_inputs(x, scales, topk_idx, weights)
        )
        totals_at = 0 if totals is None else self.check_totals(totals)
        outputs, addresses, state, written = into or self.allocate(buffer, self.layouts)
        if written:
            increment_versions(written)
        out_at, out_scales_at, out_idx_at, out_weights_at = addresses
        at = state.data_ptr()
        expert_ends_at, source_ends_at = self._ends_at
        pack, (shape, formats, scale_format, options) = self._dispatch_template
        packed = pack(
            shape, tokens, formats, x_at, topk_idx_at, out_at, out_scales_at, at,
            at + self._handle_at, totals_at, scales_at, scale_format, by_token, by_scale, options,
            weights_at, out_weights_at, out_idx_at, at + expert_ends_at, at + source_ends_at,
            self._listed_at and at + self._listed_at,
        )  # fmt: skip
        inflight = ((state,), (outputs, totals)) if split else None
        hook = buffer.start(_dispatch, packed, inflight, on_side)
        return outputs, Routing(self, tokens, state), hook

    def choices_in(self, routing: Routing) -> Tensor:
        """Returns a copy of the dispatch's indices, from the words that its kernel has kept."""
        offset = size_from(lib.epd_moe_ll_handle_choices, self._shape, self.home[0])
        words = routing.state[(self._handle_at + offset) // WORD :][: routing.tokens * self.topk]
        numbered = words.view(routing.tokens, self.topk) % (1 << structs.CHOICE_BITS)
        return numbered.sub_(1).to(self.inputs.index_dtype)

    def launch_combine(
        self,
        buffer: MoeBuffer,
        routing: Routing,
        call: tuple[int, ...],
        inflight: Inflight | None,
        on_side: bool,
    ) -> Hook | None:
        (
            hidden, kind, rows, sums, wire, in_place, _, has_weights,
            x_at, weights_at, first_bias_at, second_bias_at, out_at, out_weights_at,
        ) = call  # fmt: skip
        pack, (size, shape, layout) = self._combine_template
        packed = pack(
            size, hidden, shape, routing.tokens, in_place, has_weights, x_at,
            routing.state.data_ptr() + self._handle_at, out_at, layout, sums, kind, wire, rows,
            first_bias_at, second_bias_at, weights_at, out_weights_at,
        )  # fmt: skip
        return buffer.start(_combine, packed, inflight, on_side)
