"""Removes ops that return their input's values, such as dropout in eval mode. They hide patterns."""

import torch

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of

aten = torch.ops.aten


def drop_copies(graph: Graph) -> int:
    copies = graph.nodes(aten.clone.default, aten.alias.default)
    copies += [
        node
        for node in graph.nodes(aten.view.default, aten.expand.default)
        if is_plain_float(node) and shape_of(node) == shape_of(arguments(node)["self"])
    ]
    for node in copies:
        graph.replace(node, arguments(node)["self"])
    return len(copies)
