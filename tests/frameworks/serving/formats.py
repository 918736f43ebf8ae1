"""Quantisers in plain torch, for the servers' compiled ones, and what experts need to undo them."""

import enum
import types

import torch

FP8, FP4, E8M0 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
# NVFP4's block scale is this times a sixth of the block's peak, which it thus keeps exactly.
NVFP4_GLOBAL_SCALE = 6.0


def quantise(x, block, dtype=FP8):
    """Gives the rows and their FP32 scales, which are powers of two."""
    blocks = x.float().unflatten(-1, (-1, block))
    largest = 448 if dtype == FP8 else 6
    exponents = (blocks.abs().amax(-1).clamp(min=1e-4) / largest).log2().ceil()
    scales = _from_e8m0(exponents + 127)
    values = (blocks / scales[..., None]).flatten(-2)
    return values.to(FP8) if dtype == FP8 else _to_fp4(values), scales


def to_e8m0(scales):
    return (scales.view(torch.int32) >> 23).to(torch.uint8)


def column_major(scales):
    """As DeepGEMM wants them: each column starts at a multiple of 16 bytes."""
    rows, columns = scales.shape
    return scales.new_empty(columns, (rows + 3) // 4 * 4).T[:rows].copy_(scales)


def dequantise(rows, scales):
    """Scales are FP32, or else E8M0, alone or four to a word. Their number gives the block."""
    if scales is None:
        return rows.float()
    if scales.dtype != torch.float32:
        scales = _from_e8m0(_bytes_of(scales))
    return _scaled(_from_fp4(rows.view(torch.uint8)) if rows.dtype == FP4 else rows.float(), scales)


def dequantise_nvfp4(rows, scales):
    """`rows` are [experts, slots, hidden / 2], and `scales` are in the tiles of CUTLASS's GEMM."""
    by_row = scales.view(torch.uint8).permute(5, 2, 1, 0, 4, 3).flatten(4).flatten(1, 3)
    factors = by_row[:, : rows.shape[1]].view(FP8).float() / NVFP4_GLOBAL_SCALE
    return _scaled(_from_fp4(rows), factors)


def _bytes_of(tensor):
    return tensor.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _scaled(values, scales):
    return (values.unflatten(-1, (scales.shape[-1], -1)) * scales[..., None]).flatten(-2)


def _from_e8m0(exponents):
    return (exponents.int() << 23).view(torch.float32)


def _to_fp4(values):
    """Rounds towards zero."""
    codes = sum(values.abs() >= level for level in (0.5, 1, 1.5, 2, 3, 4, 6)) + 8 * (values < 0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8).view(FP4)


def _from_fp4(pairs):
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
    # E2M1's sign, exponent and mantissa, put in those fields of an E4M3, give a 64th of its value.
    return ((codes & 8) << 4 | (codes & 7) << 2).view(FP8).float() * 64


class _QuantType(enum.Enum):
    per_1x32 = 32
    per_1x128 = 128
    per_Token = None


def _get_hip_quant(kind):
    def quantiser(x, quant_dtype=FP4, **_layout):
        rows, scales = quantise(x, kind.value or x.shape[1], quant_dtype)
        return rows, to_e8m0(scales).view(E8M0) if kind is _QuantType.per_1x32 else scales

    return quantiser


# What the servers take from AMD's AITER, to quantise rows for MORI.
AITER = types.SimpleNamespace(
    QuantType=_QuantType, get_hip_quant=_get_hip_quant, dtypes=types.SimpleNamespace(fp8_e8m0=E8M0)
)
