"""Matmuls, attention, norms, convolutions and pools, in the patterns that Grappler fuses into oneDNN's kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from sharkbench.engines.tensorflow.library import tf
from sharkbench.engines.tensorflow.table import op
from sharkbench.engines.tensorflow.values import Axes, Operand, Unsupported, Value, reshaped, rows, shape_of, tensor

NHWC, HWIO = (0, 2, 3, 1), (2, 3, 1, 0)


@op("linear")
def linear(x: Operand, weight: Operand, bias: Operand | None = None, *, result: torch.Tensor) -> Value:
    if len(shape_of(weight)) != 2:
        raise Unsupported("with a vector as its weight")
    matrix = rows(x if isinstance(x, Value) else Value.of(tensor(x)))
    return Value.of(_biased(_times(matrix, weight, (1, 0)), bias), result.shape)


@op("addmm")
def addmm(bias: Operand, x: Operand, weight: Operand, beta: float = 1, alpha: float = 1) -> Value:
    if (beta, alpha) != (1, 1):
        raise Unsupported("with factors")
    return Value.of(_biased(_times(tensor(x), weight), bias))


@op("mm", "bmm")
def matmul(x: Operand, other: Operand) -> Value:
    return Value.of(_times(tensor(x), other))


def _times(left: Any, right: Operand, order: Axes | None = None) -> Any:
    """oneDNN takes the right side of a MatMul for a frozen weight, so one that varies goes to BatchMatMul."""
    if isinstance(right, Value) and len(right.shape) == 2:
        return tf.matmul(left[None], tensor(right, order)[None])[0]
    return tf.matmul(left, tensor(right, order))


def _biased(stored: Any, bias: Operand | None) -> Any:
    if bias is None:
        return stored
    return (tf.nn.bias_add if shape_of(bias) == (stored.shape[-1],) else tf.add)(stored, tensor(bias))


@op("scaled_dot_product_attention")
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Value | torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p or len(shape_of(query)) < 3:
        raise Unsupported("with dropout, or with no batch")
    queries, keys, values = map(tensor, (query, key, value))
    if enable_gqa:
        keys, values = (tf.repeat(each, queries.shape[-3] // each.shape[-3], -3) for each in (keys, values))
    scores = tf.matmul(queries, keys, adjoint_b=True) * (queries.shape[-1] ** -0.5 if scale is None else scale)
    mask = torch.ones(*scores.shape[-2:], dtype=torch.bool).tril() if is_causal else attn_mask
    is_known = isinstance(mask, torch.Tensor) and mask.dtype == torch.bool
    if mask is None or (is_known and torch.as_tensor(mask).all()):
        return Value.of(tf.matmul(tf.nn.softmax(scores), values))
    given = tensor(mask, tuple(range(len(scores.shape))))
    if mask.dtype != torch.bool:
        return Value.of(tf.matmul(tf.nn.softmax(scores + given), values))
    lowest = tf.constant(scores.dtype.min, scores.dtype)
    mixed = tf.matmul(tf.nn.softmax(scores + tf.where(given, tf.zeros_like(lowest), lowest)), values)
    if is_known and torch.as_tensor(mask).any(-1).all():
        return Value.of(mixed)
    # PyTorch gives zeros for a query that may see no key.
    return Value.of(mixed * tf.cast(tf.reduce_any(given, -1, keepdims=True), mixed.dtype))


@op("layer_norm")
def layer_norm(
    x: Value,
    normalized_shape: Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    """Not in the form that Grappler fuses, since that kernel is slower, and takes every epsilon for 0.001."""
    matrix = rows(x, len(normalized_shape))
    centred = matrix - tf.reduce_mean(matrix, 1, keepdims=True)
    normed = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), 1, keepdims=True) + eps)
    if weight is not None:
        normed *= reshaped(tensor(weight), matrix.shape[1:])
    if bias is not None:
        normed += reshaped(tensor(bias), matrix.shape[1:])
    return Value.of(normed, x.shape)


@op("_native_batch_norm_legit_no_training")
def batch_norm(x: Value, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float) -> list[Value]:
    """It goes into the weights of a convolution before it, as in TensorFlow's own optimize_for_inference."""
    if any(isinstance(each, Value) for each in (weight, bias, mean, variance)):
        raise Unsupported("with parameters that depend on the inputs")
    gain = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * gain
    if x.rescaled:
        return [x.rescaled(gain, shift)]
    order = (0, *range(2, len(x.shape)), 1)
    return [Value.in_order(tensor(x, order) * tensor(gain) + tensor(shift), order)]


@op("convolution")
def convolution(
    x: Value,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    if transposed or len(x.shape) > 4 or isinstance(weight, Value) or isinstance(bias, Value):
        raise Unsupported("transposed, in 3-D, or with weights that depend on the inputs")
    order = (0, *range(2, len(x.shape)), 1)
    images = tensor(x, order)
    if is_1d := len(x.shape) == 3:
        images, weight = images[:, None], weight[:, :, None]
        stride, padding, dilation = (stride[0], stride[0]), (0, *padding), (1, *dilation)
    strides, dilations = [1, *_pair(stride), 1], [1, *_pair(dilation), 1]

    def convolved(kernel: torch.Tensor, offset: torch.Tensor | None) -> Value:
        if 1 < groups == x.shape[1] and strides[1] == strides[2]:
            filters = kernel.permute(HWIO).reshape(*kernel.shape[2:], groups, -1)
            # With explicit padding, oneDNN's depthwise convolution aborts.
            reach = [(size - 1) * step for size, step in zip(kernel.shape[2:], dilations[1:3], strict=True)]
            is_same = strides[1] == 1 and reach == [2 * each for each in _pair(padding)]
            padded = images if is_same or not any(padding) else tf.pad(images, _padding(padding))
            stored = tf.compat.v1.nn.depthwise_conv2d_native(
                padded, tensor(filters), strides, "SAME" if is_same else "VALID", dilations=dilations
            )
        else:
            stored = tf.nn.conv2d(images, tensor(kernel, HWIO), strides, _padding(padding), dilations=dilations)
        stored = _biased(stored, offset)
        return Value(stored, (x.shape[0], len(kernel), *stored.shape[1 + is_1d : 3]), order)

    def rescaled(gain: torch.Tensor, shift: torch.Tensor) -> Value:
        return convolved(weight * gain[:, None, None, None], shift if bias is None else bias * gain + shift)

    return replace(convolved(weight, bias), rescaled=rescaled)


@op("max_pool2d")
def max_pool(
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
    *,
    result: torch.Tensor,
) -> Value:
    if max(dilation) > 1:
        raise Unsupported("with a dilation")
    return Value.in_order(_pooled(tf.nn.max_pool2d, -math.inf, x, kernel_size, stride, padding, result), NHWC)


@op("avg_pool2d")
def average_pool(
    x: Value, kernel_size: Sequence[int], stride: Any = (), padding: Any = (0,), *more: Any, result: torch.Tensor
) -> Value:
    pooled = _pooled(tf.nn.avg_pool2d, 0, x, kernel_size, stride, padding, result)
    # At an edge, PyTorch may divide by fewer than a whole window's pixels.
    ones, pool = torch.ones(1, 1, *x.shape[2:]), torch.ops.aten.avg_pool2d
    whole = pool(ones, kernel_size, stride, padding, *(more[:1] or [False]), True, math.prod(_pair(kernel_size)))
    factors = pool(ones, kernel_size, stride, padding, *more) / whole
    return Value.in_order(pooled if (factors == 1).all() else pooled * tensor(factors, NHWC), NHWC)


def _pooled(pool: Any, fill: float, x: Value, window: Any, stride: Any, padding: Any, result: torch.Tensor) -> Any:
    if len(x.shape) != 4:
        raise Unsupported("with no batch")
    images, window, stride = tensor(x, NHWC), _pair(window), _pair(stride or window)
    axes = zip(x.shape[2:], result.shape[2:], window, stride, _pair(padding), strict=True)
    widths = [[pad, max((count - 1) * step + taps - side - pad, 0)] for side, count, taps, step, pad in axes]
    if any(map(any, widths)):  # XLA's pools take no explicit padding.
        images = tf.pad(images, [[0, 0], *widths, [0, 0]], constant_values=fill)
    return pool(images, window, stride, "VALID")


def _pair(sizes: Sequence[int]) -> list[int]:
    return [sizes[0], sizes[-1]]


def _padding(widths: Sequence[int]) -> str | list[list[int]]:
    return [[0, 0], *([each, each] for each in _pair(widths)), [0, 0]] if any(widths) else "VALID"
