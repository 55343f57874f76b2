"""Adds a residual to a product while its tile is still in cache."""

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of
from sharkbench.frontend.rewrites.patterns import open_product, replace_product


def fuse_residual(graph: Graph) -> int:
    return sum(_fuse(graph, node) for node in graph.nodes(torch.ops.aten.add.Tensor))


def _fuse(graph: Graph, node: Node) -> bool:
    left, right, alpha = arguments(node).values()
    if alpha != 1 or left is right or not (is_plain_float(left) and is_plain_float(right)):
        return False
    if shape_of(left) != shape_of(right):
        return False
    for operand, residual in ((left, right), (right, left)):
        product = open_product(operand)
        if product is not None and arguments(product)["residual"] is None:
            replace_product(graph, node, product, residual=graph.view(node, residual, shape_of(product)))
            return True
    return False
