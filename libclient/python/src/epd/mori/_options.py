"""What the two ops' configs have in common, checked and in epd's terms."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from .._base import checks, structs
from .._moe import token_major
from .._moe.buffer import MAX_BLOCKS, MAX_EXPERTS, MAX_RANKS, MAX_TOKENS, MAX_TOPK, check_hidden

NAMES = token_major.Names("input", "scales", "indices", "weights", "max_num_inp_token_per_rank")

_TYPES_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_MAX_INT32 = 2**31 - 1
_WIRES = {
    "none": structs.WIRE_EXACT,
    "fp8_direct_cast": structs.WIRE_FP8,
    "fp8_blockwise": structs.WIRE_FP8_BLOCKS,
    "fp4_blockwise": structs.WIRE_FP4_BLOCKS,
}


def check_choice(name: str, value: object, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} is {value!r}; it must be {' or '.join(map(repr, choices))}")


def check_hints(**hints: int | None) -> None:
    """Checks numbers that tune MORI's kernels and queues, which cannot change a result."""
    for name, value in hints.items():
        if value is not None:
            checks.integer(name, value, -1, _MAX_INT32)


class Options(NamedTuple):
    rank: int
    world: int
    hidden: int
    local_experts: int
    topk: int
    cap: int  # the most tokens that a rank sends
    rows: int  # the most that it receives
    scale_dim: int
    scale_width: int  # in bytes
    wire: int
    # In high throughput: the first for a dispatch, and the last for a combine. 0: the default
    blocks: tuple[int, ...]
    row_bytes: int = 0  # the most in a dispatch
    combined_type: torch.dtype = torch.bfloat16  # the widest
    dispatched_type: torch.dtype | None = None  # None: any
    low_latency: bool | None = None  # None: the config does not say
    is_second_op: bool = False

    @staticmethod
    def of(config: Any, **block_nums: int | None) -> "Options":
        def field(name: str, least: int, most: int) -> int:
            return checks.integer(name, getattr(config, name), least, most)

        world = field("world_size", 1, MAX_RANKS)
        hidden = check_hidden("hidden_dim", config.hidden_dim)
        cap = field("max_num_inp_token_per_rank", 1, MAX_TOKENS)
        share = -(-field("max_total_recv_tokens", 0, _MAX_INT32) // world)
        scale_dim = field("scale_dim", 0, hidden // 2)
        if scale_dim:
            check_choice("scale_type_size", config.scale_type_size, _TYPES_BY_WIDTH)
        check_choice("quant_type", config.quant_type, _WIRES)
        field("gpu_per_node", 1, MAX_RANKS)
        check_hints(**block_nums)
        return Options(
            rank=field("rank", 0, world - 1),
            world=world,
            hidden=hidden,
            local_experts=field("num_experts_per_rank", 1, MAX_EXPERTS // world),
            topk=field("num_experts_per_token", 1, MAX_TOPK),
            cap=cap,
            rows=world * min(share or cap, cap),
            scale_dim=scale_dim,
            scale_width=config.scale_type_size if scale_dim else 4,
            wire=_WIRES[config.quant_type],
            blocks=tuple(min(max(each or 0, 0), MAX_BLOCKS) for each in block_nums.values()),
        )

    @property
    def scale_row_bytes(self) -> int:
        """The second op gives a row's scales as whole words."""
        size = self.scale_dim * self.scale_width
        return size + -size % torch.int32.itemsize if self.is_second_op else size

    def for_forms(self) -> token_major.Options:
        return token_major.Options(
            experts=self.world * self.local_experts,
            cap=self.cap,
            global_indices=True,
            scale_stride=self.scale_row_bytes // self.scale_width,
            rows=self.rows,
            # Always, since a graph may be captured before the op's rows are first asked for.
            acquires=self.is_second_op,
            blocks=self.blocks[0],
        )

    def largest_inputs(self) -> token_major.Inputs:
        return token_major.Inputs(
            NAMES,
            torch.uint8,
            self.row_bytes,
            torch.int32,
            self.topk,
            True,
            _TYPES_BY_WIDTH[self.scale_width],
            self.scale_dim,
        )

    def _check_rows(
        self, dtype: torch.dtype, width: int, due: torch.dtype | None, most_bytes: int
    ) -> None:
        """The first op takes any rows that fit, and the second only those of its config."""
        if due is None and width * dtype.itemsize > most_bytes:
            raise ValueError(
                f"input has rows of {width * dtype.itemsize} bytes; they must have at most "
                f"hidden_dim times max_token_type_size, {most_bytes}"
            )
        if due is not None and dtype != due:
            raise TypeError(f"input has dtype {dtype}; it must have the config's, {due}")
        if due is not None and width * dtype.itemsize != most_bytes:
            raise ValueError(
                f"input has {width} columns; for hidden_dim it must have "
                f"{most_bytes // dtype.itemsize}"
            )

    def check_inputs(self, inputs: token_major.Inputs) -> None:
        self._check_rows(inputs.dtype, inputs.width, self.dispatched_type, self.row_bytes)
        if inputs.index_dtype != torch.int32:
            raise TypeError(f"indices has dtype {inputs.index_dtype}; it must have torch.int32")
        if inputs.topk != self.topk:
            raise ValueError(
                f"indices has {inputs.topk} columns; it must have num_experts_per_token, "
                f"{self.topk}"
            )
        scales = inputs.scale_count, inputs.scale_dtype.itemsize
        if inputs.scale_count and scales != (self.scale_dim, self.scale_width):
            raise ValueError(
                f"scales has {scales[0]} columns of {scales[1]} bytes; it must have scale_dim, "
                f"{self.scale_dim}, of scale_type_size"
            )

    def check_combined(self, x: torch.Tensor) -> int:
        """Returns the width of a combine's input."""
        is_exact = self.wire == structs.WIRE_EXACT
        dtype = checks.dtype_of(
            "input", x, structs.COMBINED_TYPES if is_exact else [torch.bfloat16]
        )
        width = check_hidden(
            "input's hidden size", checks.shape_of("input", x, "rows", "hidden")[1]
        )
        due = self.combined_type if self.is_second_op else None
        self._check_rows(dtype, width, due, self.hidden * self.combined_type.itemsize)
        return width
