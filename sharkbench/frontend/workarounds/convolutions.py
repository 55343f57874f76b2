"""Convolutions of the kinds and sizes that IREE does not take."""

import math
import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import arguments, aten, shape_of
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.workarounds.registry import around, at_capture, per_axis, rank_of, takes_floats


def _per_axis(x: Tensor, *settings: Sequence[int]) -> list[list[int]]:
    return [per_axis(each, x.ndim - 2) for each in settings]


def _pad(x: Tensor, before: Sequence[Any], after: Sequence[Any]) -> Tensor:
    """Its last axes."""
    pads = [each for pair in zip(before[::-1], after[::-1], strict=True) for each in pair]
    return aten.constant_pad_nd.default(x, pads) if any(pads) else x


@at_capture(aten.convolution.default)
def transposed_convolution(x: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Any:
    """IREE fails on groups, and on more padding than the kernel reaches. It is made of a plain one."""
    stride, padding, dilation, is_transposed, extra, groups = settings
    if not is_transposed:
        return NotImplemented
    stride, padding, dilation, extra = _per_axis(x, stride, padding, dilation, extra)
    if groups == 1 and set(dilation) == {1} and max(stride) > 1:
        return _by_phases(x, weight, bias, stride, padding, extra)
    spatial, zeros = list(range(2, x.ndim)), [0] * (x.ndim - 2)
    for axis, step in zip(spatial, stride, strict=True):
        if step > 1:
            after = [step - 1] + [0] * (x.ndim - 1 - axis)
            x = _pad(x.unsqueeze(axis + 1), [0] * len(after), after).flatten(axis, axis + 1)
    before = [gap * (size - 1) - pad for gap, size, pad in zip(dilation, weight.shape[2:], padding, strict=True)]
    x = _pad(x, before, [pad + more - step + 1 for pad, more, step in zip(before, extra, stride, strict=True)])
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(spatial)
    return aten.convolution.default(x, weight, bias, [1] * len(zeros), zeros, dilation, False, zeros, groups)


def _by_phases(x: Tensor, weight: Tensor, bias: Any, stride: list[int], padding: list[int], extra: list[int]) -> Tensor:
    """Each place within a stride has filters of its own, so the spread-out input's zeros are never multiplied."""
    rank, outputs, kernel = len(stride), weight.shape[1], weight.shape[2:]
    axes = list(zip(x.shape[2:], kernel, stride, padding, extra, strict=True))
    taps = [-(-(size + max(more - pad, 0)) // step) for _, size, step, pad, more in axes]
    weight = _pad(
        weight, [0] * rank, [count * step - size for count, step, size in zip(taps, stride, kernel, strict=True)]
    )
    weight = weight.reshape(*weight.shape[:2], *chain(*zip(taps, stride, strict=True)))
    weight = weight.permute(*range(3, weight.ndim, 2), 1, 0, *range(2, weight.ndim, 2)).flatten(0, rank)
    bias, ones = None if bias is None else bias.repeat(math.prod(stride)), [1] * rank
    filters, reach = weight.flip(list(range(2, 2 + rank))), [count - 1 for count in taps]
    phases = aten.convolution.default(x, filters, bias, ones, reach, ones, False, [0] * rank, 1).movedim(1, -1)
    sides = phases.shape[1:-1]
    order = chain(*((axis, axis + rank) for axis in range(1, 1 + rank)))
    image = phases.reshape(*phases.shape[:-1], *stride, outputs).permute(0, *order, -1)
    image = image.reshape(x.shape[0], *map(operator.mul, sides, stride), outputs)
    for axis, (side, size, step, pad, more) in enumerate(axes, 1):
        image = image.narrow(axis, pad, (side - 1) * step + size - 2 * pad + more)
    return image.movedim(-1, 1).contiguous()


def _is_awkward_volume(node: Node) -> bool:
    is_depthwise = 1 < arguments(node)["groups"] == shape_of(node)[1]
    return rank_of(node) == 5 and (is_depthwise or not takes_floats(node))


@around(aten.convolution.default, when=_is_awkward_volume)
def volumes_by_images(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE lacks depthwise ones, and fails on some of integers. Each is a sum of 2D ones."""
    x, weight, bias = given["input"], given["weight"], given["bias"]
    stride, padding, dilation = _per_axis(x, given["stride"], given["padding"], given["dilation"])
    x, depth = _pad(x, padding, padding), node.meta["val"].shape[2]
    total: Any = 0 if bias is None else bias[:, None, None]
    for tap in range(weight.shape[2]):
        images = x.index_select(2, torch.arange(depth) * stride[0] + tap * dilation[0]).transpose(1, 2).flatten(0, 1)
        total = total + torch.conv2d(images, weight[:, :, tap], None, stride[1:], 0, dilation[1:], given["groups"])
    return total.unflatten(0, (-1, depth)).transpose(1, 2)


@around(aten.convolution.default, when=lambda node: arguments(node)["groups"] > 1 and not is_fixed(*shape_of(node)))
def add_the_bias_of_dynamic_groups(node: Node, given: dict[str, Any]) -> Any:
    """IREE starts their sums at the bias, and then fails to share that work out."""
    if (bias := given["bias"]) is None:
        return NotImplemented
    return aten.convolution.default(**given | {"bias": None}) + bias.view(-1, *[1] * (rank_of(node) - 2))


@around(aten.convolution.default, when=lambda node: 1 in shape_of(node)[2:])
def crop_to_one_window(node: Node, given: dict[str, Any]) -> Any:
    """Where there is room for one window and a little more, IREE takes all of it for the window."""
    x, kernel = given["input"], given["weight"].shape[2:]
    padding, dilation = _per_axis(x, given["padding"], given["dilation"])
    for axis in (axis for axis, size in enumerate(shape_of(node)[2:]) if size == 1 and is_fixed(x.shape[axis + 2])):
        window = dilation[axis] * (kernel[axis] - 1) + 1
        if x.shape[axis + 2] + 2 * padding[axis] > window:
            pads = [padding[axis]] + [0] * (len(kernel) - 1 - axis)
            x, padding[axis] = _pad(x, pads, pads).narrow(axis + 2, 0, window), 0
    return (
        NotImplemented if x is given["input"] else aten.convolution.default(**given | {"input": x, "padding": padding})
    )
