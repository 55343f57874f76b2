"""Moves permutes past elementwise ops until they cancel, so that data stays channels-last between layers."""

from typing import Any

import torch
from torch.fx import Node, map_arg

from sharkbench.frontend.graph import Graph, is_plain_float, shape_of

PERMUTE = torch.ops.aten.permute.default


def sink_permutes(graph: Graph) -> int:
    count = 0
    for node in list(graph.fx.nodes):
        if node.target is PERMUTE:
            count += _merge(graph, node)
        elif torch.Tag.pointwise in getattr(node.target, "tags", ()) and is_plain_float(node):
            count += _sink(graph, node)
    return count


def _parts(permute: Node) -> tuple[Node, list[int]]:
    source: Any = permute.args[0]
    order: Any = permute.args[1]
    return source, [dim % len(order) for dim in order]


def _permuted(graph: Graph, before: Node, value: Node, order: list[int]) -> Node:
    if value.target is PERMUTE:
        value, earlier = _parts(value)
        order = [earlier[dim] for dim in order]
    return value if order == sorted(order) else graph.call(before, PERMUTE, value, order)


def _merge(graph: Graph, node: Node) -> bool:
    source, order = _parts(node)
    if source.target is not PERMUTE:
        return False
    graph.replace(node, _permuted(graph, node, source, order))
    return True


def _sink(graph: Graph, node: Node) -> bool:
    shape = shape_of(node)
    if not all(map(is_plain_float, node.all_input_nodes)):
        return False
    full_size = [operand for operand in node.all_input_nodes if shape_of(operand) == shape]
    if not full_size or any(operand.target is not PERMUTE for operand in full_size):
        return False
    _, order = _parts(full_size[0])
    inverse = [order.index(dim) for dim in range(len(order))]

    def unpermuted(operand: Node) -> Node:
        sizes = shape_of(operand)
        if not sizes:
            return operand
        if len(sizes) < len(shape):
            operand = graph.call(node, torch.ops.aten.view.default, operand, [1] * (len(shape) - len(sizes)) + sizes)
        return _permuted(graph, node, operand, inverse)

    args, kwargs = map_arg((node.args, node.kwargs), unpermuted)
    target: Any = node.target
    graph.replace(node, graph.call(node, PERMUTE, graph.call(node, target, *args, **kwargs), order))
    return True
