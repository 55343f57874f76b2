"""Turns 1-D and 2-D convolutions into channels-last products with a packed matrix."""

import torch

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of
from sharkbench.frontend.named_ops import CONV
from sharkbench.frontend.rewrites.patterns import height_and_width
from sharkbench.frontend.symbols import is_fixed
from sharkbench.ops.formula import IDENTITY

aten = torch.ops.aten


def conv_as_matmul(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(aten.convolution.default):
        given = arguments(node)
        if given["transposed"] or not is_plain_float(given["input"]) or not is_fixed(*shape_of(given["input"])[1:]):
            continue
        filters = graph.constant(given["weight"])
        if filters is None or filters.ndim not in (3, 4):
            continue
        rank = filters.ndim - 2
        stride, dilation = (height_and_width(given[name], rank, 1) for name in ("stride", "dilation"))
        pad_height, pad_width = height_and_width(given["padding"], rank, 0)

        x = graph.call(node, aten.permute.default, given["input"], [0, *range(2, rank + 2), 1])
        filters = filters.movedim(1, -1)
        if rank == 1:
            x, filters = graph.call(node, aten.unsqueeze.default, x, 1), filters.unsqueeze(1)
        if pad_height or pad_width:
            padding = [0, 0, pad_width, pad_width, pad_height, pad_height]
            x = graph.call(node, aten.constant_pad_nd.default, x, padding, 0.0)
        weight = graph.weight(graph.constant_name(given["weight"]), filters)
        result = graph.call(node, CONV, x, weight, given["bias"], None, IDENTITY, stride, dilation, given["groups"])
        if rank == 1:
            result = graph.call(node, aten.squeeze.dim, result, 1)
        graph.replace(node, graph.call(node, aten.permute.default, result, [0, rank + 1, *range(1, rank + 1)]))
        count += 1
    return count
