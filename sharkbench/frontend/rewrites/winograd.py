"""Computes 3x3 convolutions in Winograd's form, which needs as little as a quarter of the multiplications."""

import math

import torch

from sharkbench.frontend.graph import Graph, arguments, shape_of
from sharkbench.frontend.named_ops import CONV, WINOGRAD_INPUT, WINOGRAD_OUTPUT
from sharkbench.frontend.rewrites.patterns import without_padding
from sharkbench.frontend.symbols import is_fixed
from sharkbench.ops.formula import IDENTITY
from sharkbench.ops.winograd import POINTS, TAPS, transforms

# In multiply-adds: reading a weight from memory, and writing a transformed float and reading it back.
WEIGHT_COST, TRANSFORM_COST = 24, 32
# The weights grow, so a small gain is not worth having.
MIN_GAIN = 1.15


def conv_as_winograd(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(CONV):
        x, weight, *epilogue, stride, dilation, groups = arguments(node).values()
        if shape_of(weight)[1:3] != [TAPS, TAPS] or {*stride, *dilation, groups} != {1}:
            continue
        outputs, filters = _best_tile(shape_of(node), shape_of(x)[-1]), graph.constant(weight)
        if outputs is None or filters is None:
            continue
        matrix = torch.from_numpy(transforms(outputs).filter)
        points = torch.einsum("ay,oyxi,bx->aboi", matrix, filters.double(), matrix).float().flatten(0, 1)
        weight = graph.weight(
            f"{graph.constant_name(weight)}.winograd", points.flatten(0, 1)[:, None, None].contiguous()
        )
        x, padding = without_padding(x)
        tiles = graph.call(node, WINOGRAD_INPUT, x, outputs, padding)
        tiles = graph.call(node, CONV, tiles, weight, None, None, IDENTITY, [1, 1], [1, 1], len(points))
        graph.replace(node, graph.call(node, WINOGRAD_OUTPUT, tiles, *epilogue, outputs, shape_of(node)[1:3]))
        count += 1
    return count


def _best_tile(result_shape: list[int], inputs: int) -> int | None:
    """Outputs along a tile's side; None where the image is too small or has too few channels to gain."""
    images, height, width, outputs = result_shape
    images = images if is_fixed(images) else 1

    def cost(side: int) -> float:
        tiles, points = images * math.ceil(height / side) * math.ceil(width / side), (side + TAPS - 1) ** 2
        return points * (max(tiles, WEIGHT_COST) * inputs * outputs + tiles * (inputs + outputs) * TRANSFORM_COST)

    direct = TAPS**2 * max(images * height * width, WEIGHT_COST) * inputs * outputs
    best = min(POINTS, key=cost)
    return best if cost(best) * MIN_GAIN < direct else None
