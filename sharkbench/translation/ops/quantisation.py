"""Quantised ops, as arithmetic on floats between a dequantisation and a quantisation. The rewrites find those again."""

from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from sharkbench.frontend.named_ops import DYNAMIC_GRID
from sharkbench.translation.ops.convolutions import conv
from sharkbench.translation.table import op
from sharkbench.translation.values import (
    CODES,
    TYPES,
    Constant,
    Untranslatable,
    Value,
    as_tensor,
    count_of,
    held_type,
    is_all,
    torch_type,
)


def _laid_out(setting: Value, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point in fp32, to broadcast to `x`."""
    tensor = as_tensor(setting).float()
    if block_size:
        axis %= x.ndim
        spread = tensor.unsqueeze(axis + 1).expand(*tensor.shape[: axis + 1], block_size, *tensor.shape[axis + 1 :])
        return spread.flatten(axis, axis + 1).narrow(axis, 0, x.shape[axis])
    if count_of(tensor) == 1:
        return tensor.reshape(())
    return tensor.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if tensor.ndim == 1 else tensor


@op("QuantizeLinear")
def quantise(
    x: Tensor,
    scale: Value,
    zero_point: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    stored = ir.DataType(output_dtype or ir.DataType.UINT8)
    if zero_point is not None:
        stored = zero_point.stored.dtype if isinstance(zero_point, Constant) else CODES[zero_point.dtype]
    if not stored.is_integer():
        raise Untranslatable(f"rounds to {stored.name.lower()}, and only integers are translated")
    low = -(2 ** (stored.bitwidth - 1)) if stored.is_signed() else 0
    steps = (x.float() / _laid_out(scale, x, axis, block_size)).round()
    if zero_point is not None:
        steps = steps + _laid_out(zero_point, x, axis, block_size)
    return steps.clamp(low, low + 2**stored.bitwidth - 1).to(TYPES[held_type(stored)])


@op("DequantizeLinear")
def dequantise(
    x: Tensor, scale: Value, zero_point: Value = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    steps = x.float()
    if zero_point is not None and not is_all(zero_point, 0):
        steps = steps - _laid_out(zero_point, x, axis, block_size)
    return (steps * _laid_out(scale, x, axis, block_size)).to(torch_type(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    grid = DYNAMIC_GRID(x)
    scale, zero_point = grid[0], (-grid[1]).to(torch.uint8)
    return quantise(x, scale, zero_point), scale, zero_point


def _centred(x: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    if zero_point is None:
        return x.int()
    return x.int() - (
        zero_point.int().reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if zero_point.ndim == 1 else zero_point.int()
    )


@op("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@op("ConvInteger")
def integer_conv(
    x: Tensor, weight: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None, **settings: Any
) -> Tensor:
    return conv(_centred(x, x_zero, 1).long(), _centred(weight, weight_zero, 0).long(), **settings).int()


@op("QLinearMatMul")
def quantised_matmul(
    a: Tensor, a_scale: Value, a_zero: Value, b: Tensor, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Tensor:
    return quantise(
        dequantise(a, a_scale, a_zero, axis=-2) @ dequantise(b, b_scale, b_zero, axis=-1), scale, zero, axis=-2
    )


@op("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Value,
    x_zero: Value,
    weight: Tensor,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Tensor | None = None,
    **settings: Any,
) -> Tensor:
    bias = None if bias is None else bias.float() * (as_tensor(x_scale) * as_tensor(weight_scale))
    filters = dequantise(weight, weight_scale, weight_zero, axis=0)
    return quantise(conv(dequantise(x, x_scale, x_zero), filters, bias, **settings), scale, zero)
