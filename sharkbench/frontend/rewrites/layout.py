"""Moves permutes past other ops until they cancel, so that data stays channels-last between layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node, map_arg

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of
from sharkbench.frontend.rewrites.patterns import is_elementwise, padding_by_dimension

aten = torch.ops.aten
PERMUTE = aten.permute.default


def sink_permutes(graph: Graph) -> int:
    count = 0
    for node in list(graph.fx.nodes):
        if node.target is PERMUTE:
            count += _merge(graph, node)
        elif node.target is aten.index.Tensor:
            count += _past_lookup(graph, node)
        elif is_plain_float(node) and all(map(is_plain_float, node.all_input_nodes)):
            sink = _past_elementwise if is_elementwise(node) else _SINKS.get(node.target)
            count += bool(sink and sink(graph, node))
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


def _inverse(order: list[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def _past_elementwise(graph: Graph, node: Node) -> bool:
    shape = shape_of(node)
    full_size = [operand for operand in node.all_input_nodes if shape_of(operand) == shape]
    if not full_size or any(operand.target is not PERMUTE for operand in full_size):
        return False
    _, order = _parts(full_size[0])

    def unpermuted(operand: Node) -> Node:
        sizes = shape_of(operand)
        if not sizes:
            return operand
        operand = graph.view(node, operand, [1] * (len(shape) - len(sizes)) + sizes)
        return _permuted(graph, node, operand, _inverse(order))

    args, kwargs = map_arg((node.args, node.kwargs), unpermuted)
    target: Any = node.target
    graph.replace(node, graph.call(node, PERMUTE, graph.call(node, target, *args, **kwargs), order))
    return True


def _past_pad(graph: Graph, node: Node) -> bool:
    given = arguments(node)
    if given["self"].target is not PERMUTE:
        return False
    source, order = _parts(given["self"])
    pairs = padding_by_dimension(node)
    padding = [amount for dim in reversed(_inverse(order)) for amount in pairs[dim]]
    graph.replace(node, graph.call(node, PERMUTE, graph.remake(node, node, self=source, pad=padding), order))
    return True


def _past_cat(graph: Graph, node: Node) -> bool:
    parts, dim = arguments(node).values()
    if any(part.target is not PERMUTE or _parts(part)[1] != _parts(parts[0])[1] for part in parts):
        return False
    _, order = _parts(parts[0])
    joined = graph.remake(node, node, tensors=[_parts(part)[0] for part in parts], dim=order[dim])
    graph.replace(node, graph.call(node, PERMUTE, joined, order))
    return True


def _past_lookup(graph: Graph, node: Node) -> bool:
    """Resizing an image looks up its pixels. Channels-last, each lookup copies whole vectors."""
    image, indices = arguments(node).values()
    if image.target is not PERMUTE or _parts(image)[1] != _channels_first(4) or len(shape_of(node)) != 4:
        return False
    if [index and index.meta["val"].dtype for index in indices] != [None, None, torch.int64, torch.int64]:
        return False
    pixels = graph.call(node, aten.index.Tensor, _parts(image)[0], indices[1:])
    graph.replace(node, graph.call(node, PERMUTE, pixels, _channels_first(4)))
    return True


def _past_mean(graph: Graph, node: Node) -> bool:
    given = arguments(node)
    if given["self"].target is not PERMUTE or not given["dim"]:
        return False
    source, order = _parts(given["self"])
    mean = graph.call(node, aten.mean.dim, source, sorted(order[dim] for dim in given["dim"]), True)
    graph.replace(node, graph.view(node, graph.call(node, PERMUTE, mean, order), shape_of(node)))
    return True


def _past_view(graph: Graph, node: Node) -> bool:
    """Between tokens and an image: the channels stay last, and the other axes but the batch are split or joined."""
    permute, shape = arguments(node)["self"], shape_of(node)
    if permute.target is not PERMUTE or {len(shape), len(shape_of(permute))} != {3, 4}:
        return False
    source, order = _parts(permute)
    if order != _channels_first(len(order)) or shape[:2] != shape_of(permute)[:2]:
        return False
    reshaped = graph.view(node, source, [shape[0], *shape[2:], shape[1]])
    graph.replace(node, graph.call(node, PERMUTE, reshaped, _channels_first(len(shape))))
    return True


def _channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


_SINKS: dict[Any, Callable[[Graph, Node], bool]] = {
    aten.constant_pad_nd.default: _past_pad,
    aten.cat.default: _past_cat,
    aten.mean.dim: _past_mean,
    aten.view.default: _past_view,
}
