"""Replaces convolutions, and the max pools between them, with channels-last named ops."""

import math
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, first_result, is_plain_float, shape_of, typical_shape
from sharkbench.frontend.named_ops import CONV, DEPTHWISE, MAX_POOL, WINOGRAD_INPUT, WINOGRAD_OUTPUT
from sharkbench.frontend.rewrites.patterns import channels_first, channels_last, for_each, padding_by_dimension
from sharkbench.frontend.symbols import is_fixed
from sharkbench.ops.formula import IDENTITY
from sharkbench.ops.winograd import POINTS, TAPS, transforms

# In multiply-adds: reading a weight from memory, and writing a transformed float and reading it back.
WEIGHT_COST, TRANSFORM_COST = 24, 32
# The weights grow, so a small gain is not worth having.
MIN_GAIN = 1.15


@for_each(aten.convolution.default)
def conv_as_matmul(graph: Graph, node: Node) -> Node | None:
    """Makes a 1-D or 2-D convolution with constant weights an implicit GEMM."""
    given = arguments(node)
    if given["transposed"] or not is_plain_float(given["input"]) or not is_plain_float(node):
        return None
    filters = graph.constant(given["weight"])
    if filters is None or filters.ndim not in (3, 4) or len(shape_of(node)) != filters.ndim:
        return None
    rank = filters.ndim - 2
    stride, dilation = (_height_and_width(given[name], rank, 1) for name in ("stride", "dilation"))
    pad_height, pad_width = _height_and_width(given["padding"], rank, 0)

    x, filters = graph.permute(node, given["input"], channels_last(rank + 2)), filters.movedim(1, -1)
    if rank == 1:
        x, filters = graph.call(node, aten.unsqueeze.default, x, 1), filters.unsqueeze(1)
    if pad_height or pad_width:
        x = graph.call(node, aten.constant_pad_nd.default, x, [0, 0, pad_width, pad_width, pad_height, pad_height], 0.0)
    weight = graph.derived_weight(given["weight"], filters)
    result = graph.call(node, CONV, x, weight, given["bias"], None, IDENTITY, stride, dilation, given["groups"])
    if rank == 1:
        result = graph.call(node, aten.squeeze.dim, result, 1)
    return graph.replace(node, graph.permute(node, result, channels_first(rank + 2)))


@for_each(aten.max_pool2d_with_indices.default)
def pool_channels_last(graph: Graph, node: Node) -> Node | None:
    given, result = arguments(node), first_result(node)
    if result is None or not is_plain_float(result) or not is_fixed(shape_of(image := given["self"])[-3]):
        return None
    window, stride, dilation, padding = pool_settings(given, shape_of(image), shape_of(result))
    if len(shape_of(result)) != 4:
        image = graph.call(node, aten.unsqueeze.default, image, 0)
    if (
        given["ceil_mode"]
        and not is_fixed(*shape_of(image)[2:])
        and max(np.subtract(stride, window) + padding[::2]) > 0
    ):
        return None  # Its last window may start in the padding, and is then left out.
    pooled = graph.call(node, MAX_POOL, graph.permute(node, image, channels_last(4)), window, stride, dilation, padding)
    return graph.replace(result, graph.view(node, graph.permute(node, pooled, channels_first(4)), shape_of(result)))


def pool_settings(given: dict[str, Any], image: list[Any], result: list[Any]) -> list[list[int]]:
    """The window, the stride, the dilation and the padding, from ATen's arguments and both shapes."""
    settings = given["kernel_size"], given["stride"] or given["kernel_size"], given["dilation"], given["padding"]
    window, stride, dilation, before = (_height_and_width(each, 2, 0) for each in settings)
    padding = []
    for axis, (size, outputs) in enumerate(zip(image[-2:], result[-2:], strict=True)):
        reach = (outputs - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1
        spare = before[axis] + (stride[axis] - 1) * given["ceil_mode"]
        padding += [before[axis], max(reach - size - before[axis], 0) if is_fixed(size) else spare]
    return [window, stride, dilation, padding]


@for_each(CONV)
def slide_depthwise(graph: Graph, node: Node) -> Node | None:
    """Takes a convolution with one filter a channel off the GEMM kernel, whose tile it would leave nearly empty."""
    x, weight, *epilogue, stride, dilation, groups = arguments(node).values()
    (outputs, _, _, inputs), filters = shape_of(weight), graph.constant(weight)
    if filters is None or (outputs, inputs) != (groups, 1):
        return None
    weight = graph.derived_weight(weight, filters[..., 0].permute(1, 2, 0))
    x, padding = _without_padding(x)
    return graph.replace(node, graph.call(node, DEPTHWISE, x, weight, *epilogue, stride, dilation, padding))


@for_each(CONV)
def conv_as_winograd(graph: Graph, node: Node) -> Node | None:
    """Computes a 3x3 convolution in Winograd's form, which needs as little as a quarter of the multiplications."""
    x, weight, *epilogue, stride, dilation, groups = arguments(node).values()
    if shape_of(weight)[1:3] != [TAPS, TAPS] or {*stride, *dilation, groups} != {1}:
        return None
    outputs, filters = best_tile(typical_shape(node), shape_of(x)[-1]), graph.constant(weight)
    if outputs is None or filters is None:
        return None
    matrix = torch.from_numpy(transforms(outputs).filter)
    points = torch.einsum("ay,oyxi,bx->aboi", matrix, filters.double(), matrix).float().flatten(0, 1)
    weight = graph.derived_weight(weight, points.flatten(0, 1)[:, None, None].contiguous(), ".winograd")
    x, padding = _without_padding(x)
    tiles = graph.call(node, WINOGRAD_INPUT, x, outputs, padding)
    tiles = graph.call(node, CONV, tiles, weight, None, None, IDENTITY, [1, 1], [1, 1], len(points))
    return graph.replace(node, graph.call(node, WINOGRAD_OUTPUT, tiles, *epilogue, outputs, shape_of(node)[1:3]))


def best_tile(result_shape: list[int], inputs: int, weight_cost: int = WEIGHT_COST) -> int | None:
    """Outputs along a tile's side; None where the image is too small or has too few channels to gain."""
    images, height, width, outputs = result_shape

    def cost(side: int) -> float:
        tiles, points = images * math.ceil(height / side) * math.ceil(width / side), (side + TAPS - 1) ** 2
        return points * (max(tiles, weight_cost) * inputs * outputs + tiles * (inputs + outputs) * TRANSFORM_COST)

    direct = TAPS**2 * max(images * height * width, weight_cost) * inputs * outputs
    best = min(POINTS, key=cost)
    return best if cost(best) * MIN_GAIN < direct else None


def _height_and_width(values: int | list[int], rank: int, neutral: int) -> list[int]:
    """ATen lets one value stand for all dimensions. A 1-D window has a height of one."""
    values = [values] if isinstance(values, int) else values
    return [neutral] * (2 - rank) + list(values) * (rank // len(values))


def _without_padding(image: Node) -> tuple[Node, list[int]]:
    """A channels-last image before zeros were put around it, and how many: top, bottom, left, right."""
    total = [0] * 4
    while image.target is aten.constant_pad_nd.default and arguments(image)["value"] == 0:
        batch, lines, columns, channels = padding_by_dimension(image)
        if any((*batch, *channels)) or not is_fixed(*lines, *columns) or min(*lines, *columns) < 0:
            break
        total = [amount + more for amount, more in zip(total, (*lines, *columns), strict=True)]
        image = arguments(image)["self"]
    return image, total
