"""Folds a constant factor for each output, such as a layer scale, into the weights of the product before it."""

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments
from sharkbench.frontend.rewrites.bias import fuse_bias
from sharkbench.frontend.rewrites.patterns import product_and_vector, replace_product


def fold_scale(graph: Graph) -> int:
    nodes = graph.nodes(torch.ops.aten.mul.Tensor)
    count = sum(_fold(graph, node, *found) for node in nodes if (found := product_and_vector(node)))
    if count:  # A shift often follows, as in a frozen batch norm.
        graph.tidy()
        fuse_bias(graph)
    return count


def _fold(graph: Graph, node: Node, product: Node, factor: Node) -> bool:
    given, scale, scaled = arguments(product), graph.constant(factor), {}
    if scale is None or given["residual"] is not None:
        return False
    for name in ("bias", "weight") if given["bias"] is not None else ("weight",):
        tensor = graph.constant(given[name])
        if tensor is None:
            return False
        tensor = tensor * scale.reshape(-1, *[1] * (tensor.ndim - 1))
        scaled[name] = graph.weight(f"{graph.constant_name(given[name])}.scaled", tensor)
    replace_product(graph, node, product, **scaled)
    return True
