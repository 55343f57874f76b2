"""Keeps a padding mask at one value a key.

Transformers broadcasts it over the queries. For a dynamic length, IREE fills that square one element at a time.
"""

from functools import cache

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten

VIEWS = (aten.view.default, aten.unsqueeze.default, aten.slice.Tensor, aten.expand.default)


def before_broadcast(graph: Graph, before: Node, mask: Node) -> Node:
    """A value that broadcasts to `mask`, and is no larger."""

    @cache
    def smallest(node: Node) -> Node:
        if node.target is aten.expand.default:
            return smallest(arguments(node)["self"])
        if node.target is aten.ge.Scalar and node.args[1] == 0 and _is_position(node.args[0]):
            return graph.call(before, aten.full.default, [], True, dtype=torch.bool)
        # Others could change their type when an operand loses its last axis.
        if node.target not in (aten.bitwise_and.Tensor, aten.logical_not.default, aten.where.self):
            return node
        operands = {name: each for name, each in arguments(node).items() if isinstance(each, Node)}
        smaller = {name: smallest(each) for name, each in operands.items()}
        return node if smaller == operands else graph.remake(before, node, **smaller)

    return smallest(mask)


def _is_position(value: object) -> bool:
    """Whether it counts up from zero, so that none of it is negative."""
    if not isinstance(value, Node) or value.target not in (*VIEWS, aten.add.Tensor, aten.arange.start_step):
        return False
    given = arguments(value)
    if value.target is aten.arange.start_step:
        return (given["start"], given["step"]) == (0, 1)
    return (value.target in VIEWS or given["other"] == 0) and _is_position(given["self"])
