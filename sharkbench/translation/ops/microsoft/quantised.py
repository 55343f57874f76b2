"""Its quantised ops."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.ops.elementwise import leaky_relu
from sharkbench.translation.ops.indexing import gather
from sharkbench.translation.ops.matmuls import gemm
from sharkbench.translation.ops.microsoft.fused import lengths_of, plus
from sharkbench.translation.ops.norms import layer_norm
from sharkbench.translation.ops.pools import average_pool, global_average_pool
from sharkbench.translation.ops.quantisation import dequantise, quantise, quantise_dynamically
from sharkbench.translation.ops.recurrent import lstm
from sharkbench.translation.table import MICROSOFT, op
from sharkbench.translation.values import Untranslatable, Value, as_tensor

op("QuantizeLinear", domain=MICROSOFT)(quantise)
op("DequantizeLinear", domain=MICROSOFT)(dequantise)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return x.softmax(axis) if opset >= 13 else x.flatten(axis).softmax(-1).reshape(x.shape)


# Each takes an operand, its scale and its zero point for each operand, and then the result's scale and zero point.
BETWEEN_INTEGERS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "Add": (2, torch.add),
    "Mul": (2, torch.mul),
    "Sigmoid": (1, torch.sigmoid),
    "LeakyRelu": (1, leaky_relu),
    "Softmax": (1, _softmax),
    "AveragePool": (1, average_pool),
    "GlobalAveragePool": (1, global_average_pool),
}


def _dequantised(triples: tuple[Any, ...]) -> list[Tensor]:
    return [dequantise(as_tensor(triples[at]), *triples[at + 1 : at + 3]) for at in range(0, len(triples), 3)]


def _register(name: str, count: int, function: Callable[..., Tensor]) -> None:
    @op(f"QLinear{name}", domain=MICROSOFT)
    def translated(*inputs: Value, channels_last: int = 0, **settings: Any) -> Tensor:
        operands = [each.movedim(-1, 1) if channels_last else each for each in _dequantised(inputs[: 3 * count])]
        result = function(*operands, **settings)
        signed = {"output_dtype": int(ir.DataType.INT8)} if inputs[0].dtype == torch.int8 else {}
        return quantise(result.movedim(1, -1) if channels_last else result, *inputs[3 * count :], **signed)


for _name, (_count, _function) in BETWEEN_INTEGERS.items():
    _register(_name, _count, _function)


@op("QLinearConcat", domain=MICROSOFT)
def concat(scale: Value, zero_point: Value, *parts: Value, axis: int) -> Tensor:
    return quantise(torch.cat(_dequantised(parts), axis), scale, zero_point)


@op("QLinearWhere", domain=MICROSOFT)
def where(condition: Tensor, *inputs: Value) -> Tensor:
    one, other = _dequantised(inputs[:6])
    return quantise(torch.where(condition, one, other), *inputs[6:])


@op("QGemm", domain=MICROSOFT)
def quantised_gemm(
    a: Tensor,
    a_scale: Value,
    a_zero: Value,
    b: Tensor,
    b_scale: Value,
    b_zero: Value,
    c: Tensor | None = None,
    scale: Value = None,
    zero: Value = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    c = None if c is None else c.float() * (as_tensor(a_scale) * as_tensor(b_scale))
    a, b = dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero, axis=1 - transB)
    result = gemm(a, b, c, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return result if scale is None else quantise(result, scale, zero)


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value = None,
    b_zero: Value = None,
    bias: Tensor | None = None,
) -> Tensor:
    return plus(dequantise(a, a_scale, a_zero, axis=-2) @ dequantise(b, b_scale, b_zero, axis=-1), bias)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(a: Tensor, b: Tensor, b_scale: Value, b_zero: Value = None, bias: Tensor | None = None) -> Tensor:
    integers, scale, zero_point = quantise_dynamically(a)
    return matmul_to_float(integers, b, scale, b_scale, zero_point, b_zero, bias)


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embed_layer_norm(ids: Tensor, segment_ids: Tensor | None, *rest: Value, epsilon: float = 1e-12) -> Any:
    """After the ids come the three tables, the gain and the shift; the mask; and their scales and zero points."""
    tables, mask, scales, zero_points = rest[:5], as_tensor(rest[5]), rest[6:11], rest[11:]
    places = (ids, torch.arange(ids.shape[1])[None], segment_ids, None, None)
    *rows, gain, shift = (
        table and dequantise(as_tensor(table) if own is None else F.embedding(own, as_tensor(table)), scale, zero)
        for table, own, scale, zero in zip(tables, places, scales, zero_points, strict=True)
    )
    return layer_norm(plus(*rows), gain, shift, epsilon=epsilon)[0], lengths_of(mask, ids)


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantised_lstm(x: Tensor, weight: Tensor, recurrent: Tensor, *rest: Value, **settings: Any) -> Any:
    """After the LSTM's own inputs come the scale and the zero point of each matrix."""

    def restored(matrices: Tensor, *grid: Value) -> Tensor:
        scale, zero = (as_tensor(each).float().reshape(matrices.shape[0], 1, -1) for each in grid)
        return ((matrices.float() - zero) * scale).mT

    def rounded(values: Tensor) -> Tensor:
        return dequantise(*quantise_dynamically(values))

    bias, lengths, hidden, cell, peepholes = (
        each if place == 1 else as_tensor(each) for place, each in enumerate(rest[:5])
    )
    matrices = restored(weight, *rest[5:7]), restored(recurrent, *rest[7:])
    return lstm(x, *matrices, bias, lengths, hidden, cell, peepholes, rounded=rounded, **settings)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """Along the last axis. The low bits of a byte come first."""
    if bits == 8:
        return packed
    return torch.stack([(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1).flatten(-2)


def dequantise_blocks(
    packed: Tensor, scales: Tensor, zero_points: Tensor | None = None, *, K: int, N: int, block_size: int, bits: int
) -> Tensor:
    """The [N, K] matrix of a MatMulNBits."""
    steps, scales = _unpacked(packed, bits).reshape(N, -1, block_size).float(), scales.reshape(N, -1, 1)
    zero: Any = 2 ** (bits - 1)
    if zero_points is not None:
        own = zero_points.reshape(N, -1)
        zero = (own if own.is_floating_point() else _unpacked(own, bits))[:, : scales.shape[1], None].float()
    return ((steps - zero) * scales).reshape(N, -1)[:, :K]


@op("MatMulNBits", domain=MICROSOFT)
def matmul_in_blocks(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    if groups is not None or 8 % bits:
        raise Untranslatable("has g_idx, or bits that do not fill a byte, and neither is translated")
    weight = dequantise_blocks(packed, scales, zero_points, K=K, N=N, block_size=block_size, bits=bits)
    return plus(x @ weight.T.to(x.dtype), bias)


@op("GatherBlockQuantized", domain=MICROSOFT)
def gather_in_blocks(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    rank, is_packed = len(data.shape), data.stored.dtype == ir.DataType.UINT8
    if gather_axis % rank or quantize_axis % rank != rank - 1:
        raise Untranslatable("is translated only for rows whose last axis is quantised")
    rows, own_scales, zero = (each and gather(each, indices) for each in (data, scales, zero_points))
    if is_packed:
        rows, zero = (
            _unpacked(rows, bits),
            torch.full_like(own_scales, 2 ** (bits - 1)) if zero is None else _unpacked(zero, bits),
        )
    return dequantise(rows, own_scales, zero, axis=-1, block_size=block_size)
