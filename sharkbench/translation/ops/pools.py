"""Pools."""

import math
import operator
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.ops.windows import Ints, Window, padded
from sharkbench.translation.table import op
from sharkbench.translation.values import Sizes, Untranslatable


def _filled(x: Tensor, window: Window, ceil_mode: int, fill: float) -> Tensor:
    return padded(
        x, window.before, list(map(operator.add, window.after, window.overhang(x.shape[2:], ceil_mode))), fill
    )


def _is_pytorchs(window: Window) -> bool:
    fits = (2 * pad <= size for pad, size in zip(window.before, window.kernel, strict=True))
    return window.is_symmetric and all(fits)


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
    outputs: Any = (),
) -> Any:
    window, sides = Window.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), x.shape[2:]
    pool, floats = getattr(F, f"max_pool{len(sides)}d"), x if x.is_floating_point() else x.float()
    ceil_mode *= auto_pad == "NOTSET"
    if _is_pytorchs(window) and not any(outputs[1:]):
        return pool(floats, kernel_shape, window.strides, window.before, window.dilations, bool(ceil_mode)).to(x.dtype)
    image = _filled(floats, window, ceil_mode, -math.inf)
    if not any(outputs[1:]):
        return pool(image, kernel_shape, window.strides, 0, window.dilations).to(x.dtype)
    peaks, places = pool(image, kernel_shape, window.strides, 0, window.dilations, return_indices=True)
    order = (0, 1, *range(x.ndim - 1, 1, -1)) if storage_order else tuple(range(x.ndim))
    numbers = _filled(torch.arange(x.numel()).reshape(x.permute(order).shape).permute(order), window, ceil_mode, 0)
    return peaks.to(x.dtype), numbers.flatten(2).gather(2, places.flatten(2)).reshape(places.shape)


def _sums(image: Tensor, window: Window, counts: list[Any]) -> Tensor:
    if set(window.dilations) != {1}:
        return reduce(torch.add, window.taps(image, counts))
    return getattr(F, f"avg_pool{len(counts)}d")(image, window.kernel, window.strides) * math.prod(window.kernel)


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    window, sides = Window.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), x.shape[2:]
    ceil_mode *= auto_pad == "NOTSET"
    if _is_pytorchs(window) and set(window.dilations) == {1}:
        pool = getattr(F, f"avg_pool{len(sides)}d")
        return pool(x, kernel_shape, window.strides, window.before, bool(ceil_mode), bool(count_include_pad))
    if count_include_pad and set(window.dilations) != {1} and any(window.overhang(sides, ceil_mode)):
        raise Untranslatable("reaches beyond its padding, which ONNX's tests count and ONNX Runtime does not. Pad it")
    counted = padded(x.new_ones(1, 1, *sides), window.before, window.after, count_include_pad)
    counted, counts = (
        padded(counted, [0] * len(sides), window.overhang(sides, ceil_mode)),
        window.counts(sides, ceil_mode),
    )
    return _sums(_filled(x, window, ceil_mode, 0), window, counts) / _sums(counted, window, counts)


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    p: int = 2,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Tensor:
    window = Window.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    powers = _filled(x.abs() ** p, window, ceil_mode, 0)
    return _sums(powers, window, window.counts(x.shape[2:], ceil_mode)) ** (1 / p)


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return (x.abs() ** p).sum(list(range(2, x.ndim)), True) ** (1 / p)


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    places: Tensor,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: list[int],
    strides: Ints = None,
    pads: Ints = None,
) -> Tensor:
    window = Window.over(x.shape[2:], kernel_shape, strides, None, pads)
    axes = zip(x.shape[2:], window.strides, kernel_shape, window.before, window.after, strict=True)
    shape = output_shape or [
        *x.shape[:2],
        *((side - 1) * step + size - before - after for side, step, size, before, after in axes),
    ]
    return x.new_zeros(math.prod(shape)).scatter(0, places.reshape(-1), x.reshape(-1)).reshape(shape)
