"""What the named ops of a training step compute."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from sharkbench.frontend.named_ops import CONV, FUNCTIONS, attention_rows, channels_first, define
from sharkbench.ops import training
from sharkbench.ops.formula import evaluate

POINTWISE_FUNCTIONS: dict[str, Callable[..., Tensor]] = FUNCTIONS | {
    "exp": torch.exp,
    "where": torch.where,
    **{name: getattr(torch, name) for name in ("lt", "le", "gt", "ge", "eq")},
}


def _unless_refused(op: Any, after: Tensor, before: Tensor) -> Tensor:
    return after if op.refused is None else torch.where(op.refused == 0, after, before)


def _adamw(op: training.AdamW) -> tuple[Tensor, ...]:
    kept, rate, correction = op.factors
    first, second = op.exp_avg.lerp(op.gradient, 1 - op.beta1), op.exp_avg_sq.lerp(op.gradient.square(), 1 - op.beta2)
    weight = op.weight * kept - rate * first / (second.sqrt() * correction + op.eps)
    pairs = (weight, op.weight), (first, op.exp_avg), (second, op.exp_avg_sq)
    return tuple(_unless_refused(op, *pair) for pair in pairs)


def _strided_matmul(op: training.StridedMatmul) -> Tensor:
    sizes, (places, *strides) = (op.groups, op.filters[0] // op.groups, *op.filters[1:]), op.layout
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        places = places + (torch.arange(size) * stride).view(-1, *[1] * (len(sizes) - 1 - axis))
    weight = op.weight.flatten()[places].flatten(0, 1)
    weight = weight if op.x.ndim == 4 else weight.flatten(1)
    return CONV(op.x, weight, op.bias, op.residual, op.activation, op.stride, op.dilation, op.groups)


def _weight_gradient(op: training.WeightGradient) -> Tensor:
    if op.x.ndim == 2:
        return op.x.T @ op.gradient
    shape = op.gradient.shape[3], op.x.shape[3] // op.groups, *op.window
    images = channels_first(op.x), channels_first(op.gradient)
    return conv2d_weight(images[0], shape, images[1], op.stride, 0, op.dilation, op.groups).movedim(0, -1)


def _add_rows(op: training.AddRows) -> Tensor:
    start = op.rows.new_zeros(op.count, op.rows.shape[1]) if op.x is None else op.x
    return start.index_add(0, op.places, op.rows)


def _max_pool_backward(op: training.MaxPoolBackward) -> Tensor:
    padded = channels_first(op.x, op.padding, -math.inf).contiguous()
    places = F.max_pool2d(padded, op.window, op.stride, 0, op.dilation, return_indices=True)[1]
    sums = torch.zeros_like(padded).flatten(2).scatter_add(2, places.flatten(2), channels_first(op.gradient).flatten(2))
    top, _, left, _ = op.padding
    return sums.view_as(padded)[:, :, top : top + op.x.shape[1], left : left + op.x.shape[2]].permute(0, 2, 3, 1)


def attention_gradients(gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: float) -> Any:
    """Of [batch, heads, rows, features]. A query that sees no key has none."""
    scores = query @ key.mT * scale if mask is None else query @ key.mT * scale + mask
    weights = (scores - scores.amax(-1, keepdim=True).clamp(min=torch.finfo().min)).exp()
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=1)
    of_weights = gradient @ value.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    return of_scores @ key, of_scores.mT @ query, weights.mT @ gradient


def _attention_backward(op: training.AttentionBackward) -> tuple[Tensor, ...]:
    mask = None if op.mask is None else op.mask.mT
    query, key, value = attention_rows(op)
    gradients = attention_gradients(op.gradient.transpose(1, 2), query, key, value, mask, op.scale)
    return tuple(each.transpose(1, 2) for each in gradients)


def _pointwise(op: training.Pointwise) -> Tensor:
    given = {name: each for name in training.VARIABLES if (each := getattr(op, name)) is not None}
    variables = {name: each.reshape(training.as_matrix(each.shape)) for name, each in given.items()}
    values = evaluate(op.formula, variables, POINTWISE_FUNCTIONS).expand(op.sizes)
    return getattr(values, op.reduce)(op.axis, keepdim=True) if op.reduce else values.clone()


def _strided_shape(op: training.StridedMatmul) -> list[Any]:
    if op.x.ndim == 2:
        return [(len(op.x), op.filters[0])]
    reaches = ((taps - 1) * gap + 1 for taps, gap in zip(op.filters[1:3], op.dilation, strict=True))
    sides = ((side - reach) // step + 1 for side, reach, step in zip(op.x.shape[1:3], reaches, op.stride, strict=True))
    return [(len(op.x), *sides, op.filters[0])]


def _attention_shapes(op: training.AttentionBackward) -> list[Any]:
    batch, heads, queries, keys, depth, width = op.sizes
    return [(batch, queries, heads, depth), (batch, keys, heads, depth), (batch, keys, heads, width)]


SGD = define(
    training.Sgd,
    lambda op: _unless_refused(op, op.weight - op.factors[0] * op.gradient, op.weight),
    shapes=lambda op: [op.weight.shape],
)
ADAMW = define(training.AdamW, _adamw, shapes=lambda op: [op.weight.shape] * 3, results=3)
# They take over the memory of their first operands.
UPDATES = (SGD, ADAMW)
STRIDED_MATMUL = define(training.StridedMatmul, _strided_matmul, shapes=_strided_shape)
WEIGHT_GRADIENT = define(
    training.WeightGradient,
    _weight_gradient,
    shapes=lambda op: [(op.x.shape[-1] // op.groups, *op.window * (op.x.ndim > 2), op.gradient.shape[-1])],
)
TRANSPOSE = define(training.Transpose, lambda op: op.x.flatten(1).T.clone())
ADD_ROWS = define(training.AddRows, _add_rows, shapes=lambda op: [(op.count, op.rows.shape[1])])
MAX_POOL_BACKWARD = define(training.MaxPoolBackward, _max_pool_backward, is_like_x=True)
ATTENTION_BACKWARD = define(training.AttentionBackward, _attention_backward, shapes=_attention_shapes, results=3)
POINTWISE = define(
    training.Pointwise,
    _pointwise,
    shapes=lambda op: [[1 if op.reduce and axis == op.axis else size for axis, size in enumerate(op.sizes)]],
)
