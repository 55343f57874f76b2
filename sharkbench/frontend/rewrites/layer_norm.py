"""Names each layer norm, so that it runs as one pass over memory."""

import math

import torch

from sharkbench.frontend.graph import Graph, arguments, first_result, is_plain_float, shape_of
from sharkbench.frontend.named_ops import LAYER_NORM
from sharkbench.frontend.symbols import is_fixed


def fuse_layer_norm(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(torch.ops.aten.native_layer_norm.default):
        given, result = arguments(node), first_result(node)
        if (
            result is None
            or not all(map(is_plain_float, node.all_input_nodes))
            or not is_fixed(*given["normalized_shape"])
        ):
            continue
        width = math.prod(given["normalized_shape"])
        x = graph.view(node, given["input"], [math.prod(shape_of(result)) // width, width])
        gain, bias = (given[name] and graph.view(node, given[name], [width]) for name in ("weight", "bias"))
        normalised = graph.call(node, LAYER_NORM, x, gain, bias, float(given["eps"]))
        graph.replace(result, graph.view(node, normalised, shape_of(result)))
        count += 1
    return count
