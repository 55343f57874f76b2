"""Names each group norm, channels-last, so that it needs no transposes between convolutions."""

import math

import torch

from sharkbench.frontend.graph import Graph, arguments, first_result, is_plain_float, shape_of
from sharkbench.frontend.named_ops import GROUP_NORM
from sharkbench.frontend.symbols import is_fixed
from sharkbench.ops.formula import IDENTITY

aten = torch.ops.aten


def fuse_group_norm(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(aten.native_group_norm.default):
        given, result = arguments(node), first_result(node)
        batch, channels, *sides = shape_of(given["input"])
        if result is None or not all(map(is_plain_float, node.all_input_nodes)) or not is_fixed(channels, *sides):
            continue
        last = graph.call(node, aten.permute.default, given["input"], [0, *range(2, len(sides) + 2), 1])
        x = graph.view(node, last, [batch, math.prod(sides), channels])
        settings = IDENTITY, given["group"], float(given["eps"])
        image = graph.view(
            node, graph.call(node, GROUP_NORM, x, given["weight"], given["bias"], *settings), shape_of(last)
        )
        graph.replace(
            result, graph.call(node, aten.permute.default, image, [0, len(sides) + 1, *range(1, len(sides) + 1)])
        )
        count += 1
    return count
