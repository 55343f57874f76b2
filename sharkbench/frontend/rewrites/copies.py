"""Removes ops that return their input's values, such as dropout in eval mode. They hide patterns."""

import torch

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of

aten = torch.ops.aten


def drop_copies(graph: Graph) -> int:
    copies = graph.nodes(aten.clone.default, aten.alias.default)
    copies += [
        node
        for node in graph.nodes(aten.view.default, aten.expand.default, aten.slice.Tensor, aten._to_copy.default)
        if is_plain_float(node)
        and is_plain_float(source := node.all_input_nodes[0])
        and shape_of(node) == shape_of(source)
    ]
    copies += [node for node in graph.nodes(aten.constant_pad_nd.default) if not any(arguments(node)["pad"])]
    for node in copies:
        graph.replace(node, arguments(node)["self"])
    return len(copies)
