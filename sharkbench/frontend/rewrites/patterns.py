"""What rewrites share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_fixed, shape_of, size_of
from sharkbench.frontend.workarounds.registry import replace_results, traced

RESHAPES = (aten.view.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default)


def for_each(*targets: Any) -> Callable[[Callable[[Graph, Node], Node | None]], Callable[[Graph], int]]:
    """Makes a rewrite of a function that replaces one such op, and gives the replacement or None."""
    return lambda function: lambda graph: sum(function(graph, node) is not None for node in graph.nodes(*targets))


def in_training(*targets: Any) -> Callable[[Callable[[Graph, Node], Node | None]], Callable[[Graph], int]]:
    """The same, for a training step's graph alone. An op with a size that depends on values is left to IREE."""

    def rewrite(function: Callable[[Graph, Node], Node | None], graph: Graph) -> int:
        nodes = graph.nodes(*targets) if graph.is_training else []
        return sum(function(graph, node) is not None for node in nodes if _has_fixed_operands(node))

    return lambda function: partial(rewrite, function)


def _has_fixed_operands(node: Node) -> bool:
    values = (each.meta.get("val") for each in node.all_input_nodes)
    return all(is_fixed(*map(size_of, each.shape)) for each in values if isinstance(each, torch.Tensor))


def replace_by(graph: Graph, node: Node, function: Callable[..., Any], *arguments: Any) -> Node:
    """Puts what `function` does with these arguments in the op's place."""
    replace_results(graph, node, traced(graph, node, function, *arguments))
    return node


def channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def is_elementwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or node.target is aten.hardtanh.default


def replace_matmul(graph: Graph, end: Node, matmul: Node, **changes: Any) -> Node:
    """The matmul, with these arguments changed, takes the place of everything from it to `end`."""
    replacement = graph.replace(end, graph.view(end, graph.remake(end, matmul, **changes), shape_of(end)))
    graph.erase_unused(matmul)
    return replacement


def padding_by_dimension(pad: Node) -> list[tuple[int, int]]:
    """Before and after, from the first dimension on. ATen lists them from the last."""
    amounts = list(arguments(pad)["pad"])
    amounts += [0] * (2 * len(shape_of(pad)) - len(amounts))
    return list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
