"""The ops that rewrites leave in a Program, for the compiler to pick kernels for.

Their schemas are part of the Program format. Each body says, in PyTorch, what the kernel must compute. Images are
channels-last, padding is [top, bottom, left, right], and an activation is a formula. Any tensor may be narrower than
fp32, and is then widened. The result is rounded to the type of the residual, or else of the first operand.
"""

import math
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.ops.formula import evaluate
from sharkbench.ops.winograd import TAPS, transforms

HALVES = (torch.float16, torch.bfloat16)
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "max": torch.clamp_min,
    "min": torch.clamp_max,
    "abs": torch.abs,
    "sigmoid": torch.sigmoid,
    "gelu": F.gelu,
    "tanh": torch.tanh,
    "erf": torch.erf,
}


def _finish(sums: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str) -> Tensor:
    for addend in (bias, residual):
        sums = sums if addend is None else sums + addend
    return evaluate(activation, sums, FUNCTIONS).contiguous()


def _channels_first(image: Tensor, padding: list[int] | None = None, fill: float = 0.0) -> Tensor:
    image = image.permute(0, 3, 1, 2)
    return F.pad(image, [*padding[2:], *padding[:2]], value=fill) if padding else image


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str) -> Tensor:
    """`x` is [rows, in] and `weight` is [out, in]."""
    return _finish(F.linear(x, weight.float()), bias, residual, activation)


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    stride: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """`weight` is [out, kh, kw, in / groups]."""
    sums = F.conv2d(_channels_first(x), _channels_first(weight.float()), None, stride, 0, dilation, groups)
    return _finish(sums.permute(0, 2, 3, 1), bias, residual, activation)


def _restored(weight: Tensor, scales: Tensor) -> Tensor:
    by_channel = scales.T.repeat_interleave(weight.shape[-1] // len(scales), 1)
    return weight * by_channel.reshape(len(weight), *[1] * (weight.ndim - 2), -1)


def _quantised_linear(
    x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str
) -> Tensor:
    """`weight` is int8, and `scales` is [blocks of channels, out]. A kernel may round `x` to 8 bits or more."""
    return _linear(x, _restored(weight, scales), bias, residual, activation)


def _quantised_conv(
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    stride: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    return _conv(x, _restored(weight, scales), bias, residual, activation, stride, dilation, groups)


def _depthwise(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    stride: list[int],
    dilation: list[int],
    padding: list[int],
) -> Tensor:
    """`filters` is [kh, kw, channels]."""
    padded, weight = _channels_first(x, padding).permute(0, 2, 3, 1), filters.permute(2, 0, 1)[..., None]
    return _conv(padded, weight, bias, residual, activation, stride, dilation, len(weight))


def _max_pool(x: Tensor, window: list[int], stride: list[int], dilation: list[int], padding: list[int]) -> Tensor:
    pooled = F.max_pool2d(_channels_first(x, padding, -math.inf), window, stride, 0, dilation)
    return pooled.permute(0, 2, 3, 1).contiguous()


def _winograd_input(x: Tensor, outputs: int, padding: list[int]) -> Tensor:
    """Gives [images, tiles down, tiles across, points * channels], where a tile is `outputs` pixels each way."""
    padded, size = _channels_first(x, padding), outputs + TAPS - 1
    height, width = (extent - TAPS + 1 for extent in padded.shape[2:])
    patches = (
        F.pad(padded, [0, -width % outputs, 0, -height % outputs]).unfold(2, size, outputs).unfold(3, size, outputs)
    )
    matrix = x.new_tensor(transforms(outputs).input.tolist())
    return (matrix @ patches @ matrix.T).movedim(1, -1).flatten(3).contiguous()


def _winograd_output(
    x: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str, outputs: int, image_size: list[int]
) -> Tensor:
    size, matrix = outputs + TAPS - 1, x.new_tensor(transforms(outputs).output.tolist())
    tiles = matrix @ x.unflatten(3, (size, size, -1)).movedim(-1, 3) @ matrix.T
    image = tiles.permute(0, 1, 4, 2, 5, 3).flatten(3, 4).flatten(1, 2)
    return _finish(image[:, : image_size[0], : image_size[1]], bias, residual, activation)


def _layer_norm(x: Tensor, gain: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """`x` is [rows, width]."""
    return F.layer_norm(x, x.shape[1:], gain, bias, eps).contiguous()


def _rms_norm(x: Tensor, gain: Tensor | None, eps: float) -> Tensor:
    """`x` is [rows, width]."""
    return F.rms_norm(x, x.shape[1:], gain, eps).contiguous()


def _group_norm(
    x: Tensor, gain: Tensor | None, bias: Tensor | None, activation: str, groups: int, eps: float
) -> Tensor:
    """`x` is [images, pixels, channels]."""
    return _finish(F.group_norm(x.mT.contiguous(), groups, gain, None, eps).mT, bias, None, activation)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    query_layout: list[int],
    key_layout: list[int],
    value_layout: list[int],
    sizes: list[int],
    scale: float,
    zero_if_all_masked: bool,
) -> Tensor:
    """Gives [batch, queries, heads, width].

    A layout finds [batch, heads, rows, features] in its flattened tensor: an offset, then the first three strides.
    `mask` is added to the scores, and broadcasts to [batch, heads, keys, queries].
    """
    batch, heads, queries, keys, depth, width = sizes

    def rows(tensor: Tensor, layout: list[int], count: int, features: int) -> Tensor:
        return tensor.flatten().clone().as_strided((batch, heads, count, features), (*layout[1:], 1), layout[0])

    scores = rows(query, query_layout, queries, depth) @ rows(key, key_layout, keys, depth).mT * scale
    scores = scores if mask is None else scores + mask.mT
    weights = scores.softmax(-1)
    if zero_if_all_masked:
        weights = weights.masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    return (weights @ rows(value, value_layout, keys, width)).transpose(1, 2).contiguous()


def _refuse_index(number: Tensor, messages: str) -> Tensor:
    """Unless `number` is 0, the compiled module fails with that line of `messages`. Nothing reads the result."""
    return number.clone()


def register(body: Callable[..., Tensor]) -> torch._ops.OpOverload:
    name = body.__name__.removeprefix("_")

    @wraps(body)
    def widened(*operands: Any) -> Tensor:
        residual = dict(zip(signature(body).parameters, operands, strict=True)).get("residual")
        dtype = (operands[0] if residual is None else residual).dtype
        result = body(*(each.float() if getattr(each, "dtype", None) in HALVES else each for each in operands))
        return result.to(dtype) if dtype in HALVES else result

    torch.library.custom_op(f"sharkbench::{name}", widened, mutates_args=()).register_fake(widened)
    return getattr(torch.ops.sharkbench, name).default


LINEAR = register(_linear)
CONV = register(_conv)
QUANTISED_LINEAR = register(_quantised_linear)
QUANTISED_CONV = register(_quantised_conv)
DEPTHWISE = register(_depthwise)
MAX_POOL = register(_max_pool)
WINOGRAD_INPUT = register(_winograd_input)
WINOGRAD_OUTPUT = register(_winograd_output)
LAYER_NORM = register(_layer_norm)
RMS_NORM = register(_rms_norm)
GROUP_NORM = register(_group_norm)
ATTENTION = register(_attention)
REFUSE_INDEX = register(_refuse_index)
torch.fx.node.has_side_effect(REFUSE_INDEX)
