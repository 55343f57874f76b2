"""Removes ops that change nothing, such as dropout in eval mode, and joins reshapes. They hide patterns."""

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of
from sharkbench.frontend.rewrites.patterns import RESHAPES, for_each

COPIES_AT_THE_SAME_SHAPE = (aten.expand.default, aten.slice.Tensor, aten._to_copy.default)


@for_each()
def drop_copies(graph: Graph, node: Node) -> Node | None:
    replacement = _replacement(graph, node) if node.all_input_nodes else None
    return replacement and graph.replace(node, replacement)


def _replacement(graph: Graph, node: Node) -> Node | None:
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
    shape = shape_of(node)
    order = [dim % len(shape) for dim, size in zip(arguments(node)["dims"], shape, strict=True) if size != 1]
    return order == sorted(order)
