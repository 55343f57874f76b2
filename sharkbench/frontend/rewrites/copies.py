"""Removes ops that change nothing, such as dropout in eval mode, and joins reshapes. They hide patterns."""

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of
from sharkbench.frontend.rewrites.patterns import RESHAPES

aten = torch.ops.aten
COPIES_AT_THE_SAME_SHAPE = (aten.expand.default, aten.slice.Tensor, aten._to_copy.default)


def drop_copies(graph: Graph) -> int:
    count = 0
    for node in list(graph.fx.nodes):
        if (replacement := _replacement(graph, node)) is not None:
            graph.replace(node, replacement)
            count += 1
    return count


def _replacement(graph: Graph, node: Node) -> Node | None:
    if node.op != "call_function" or not node.all_input_nodes:
        return None
    source = node.all_input_nodes[0]
    if node.target in (aten.clone.default, aten.alias.default):
        return source
    if node.target is aten.constant_pad_nd.default and not any(arguments(node)["pad"]):
        return source
    if not (is_plain_float(node) and is_plain_float(source)):
        return None
    if node.target in (*RESHAPES, *COPIES_AT_THE_SAME_SHAPE) and shape_of(node) == shape_of(source):
        return source
    follows_reshape = source.target in RESHAPES and is_plain_float(source.all_input_nodes[0])
    if _only_moves_ones(node) or (node.target in RESHAPES and follows_reshape):
        return graph.view(node, source.all_input_nodes[0] if follows_reshape else source, shape_of(node))
    return None


def _only_moves_ones(node: Node) -> bool:
    if node.target is not aten.permute.default:
        return False
    order = [
        dim % len(shape_of(node))
        for dim, size in zip(arguments(node)["dims"], shape_of(node), strict=True)
        if size != 1
    ]
    return order == sorted(order)
