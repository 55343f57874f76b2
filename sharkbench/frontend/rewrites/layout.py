"""Moves permutes past other ops until they cancel, so that data stays channels-last between layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node, map_arg

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, is_plain_float, shape_of
from sharkbench.frontend.named_ops import DYNAMIC_GRID, FAKE_QUANTISE
from sharkbench.frontend.rewrites.patterns import channels_first, for_each, is_elementwise, padding_by_dimension

PERMUTE = aten.permute.default


@for_each()
def sink_permutes(graph: Graph, node: Node) -> Node | None:
    sink = _past_elementwise if is_elementwise(node) else _SINKS.get(node.target)
    takes_any_type = node.target in (PERMUTE, aten.index.Tensor) or (graph.is_training and is_elementwise(node))
    if not sink or not (takes_any_type or all(map(is_plain_float, (node, *node.all_input_nodes)))):
        return None
    replacement = sink(graph, node)
    return replacement and graph.replace(node, replacement)


def _parts(permute: Node) -> tuple[Node, list[int]]:
    source: Any = permute.args[0]
    order: Any = permute.args[1]
    return source, [dim % len(order) for dim in order]


def _permuted(graph: Graph, before: Node, value: Node, order: list[int]) -> Node:
    if value.target is PERMUTE:
        value, earlier = _parts(value)
        order = [earlier[dim] for dim in order]
    return value if order == sorted(order) else graph.call(before, PERMUTE, value, order)


def _merge(graph: Graph, node: Node) -> Node | None:
    source, order = _parts(node)
    return _permuted(graph, node, source, order) if source.target is PERMUTE else None


def _inverse(order: list[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def _past_elementwise(graph: Graph, node: Node) -> Node | None:
    shape = shape_of(node)
    full_size = [operand for operand in node.all_input_nodes if shape_of(operand) == shape]
    permutes = [operand for operand in full_size if operand.target is PERMUTE]
    # A gradient starts in the model's layout, and must turn once to meet the activations in theirs.
    if not permutes or (permutes != full_size and not graph.is_training):
        return None
    _, order = _parts(permutes[0])

    def unpermuted(operand: Node) -> Node:
        sizes = shape_of(operand)
        if not sizes:
            return operand
        operand = graph.view(node, operand, [1] * (len(shape) - len(sizes)) + sizes)
        return _permuted(graph, node, operand, _inverse(order))

    args, kwargs = map_arg((node.args, node.kwargs), unpermuted)
    target: Any = node.target
    return graph.permute(node, graph.call(node, target, *args, **kwargs), order)


def _past_pad(graph: Graph, node: Node) -> Node | None:
    given = arguments(node)
    if given["self"].target is not PERMUTE:
        return None
    source, order = _parts(given["self"])
    pairs = padding_by_dimension(node)
    padding = [amount for dim in reversed(_inverse(order)) for amount in pairs[dim]]
    return graph.permute(node, graph.remake(node, node, self=source, pad=padding), order)


def _past_cat(graph: Graph, node: Node) -> Node | None:
    parts, dim = arguments(node).values()
    if any(part.target is not PERMUTE or _parts(part)[1] != _parts(parts[0])[1] for part in parts):
        return None
    _, order = _parts(parts[0])
    joined = graph.remake(node, node, tensors=[_parts(part)[0] for part in parts], dim=order[dim])
    return graph.permute(node, joined, order)


def _past_lookup(graph: Graph, node: Node) -> Node | None:
    """Resizing an image looks up its pixels. Channels-last, each lookup copies whole vectors."""
    image, indices = arguments(node).values()
    if image.target is not PERMUTE or _parts(image)[1] != channels_first(4) or len(shape_of(node)) != 4:
        return None
    if [index and dtype_of(index) for index in indices] != [None, None, torch.int64, torch.int64]:
        return None
    pixels = graph.call(node, aten.index.Tensor, _parts(image)[0], indices[1:])
    return graph.permute(node, pixels, channels_first(4))


def _past_mean(graph: Graph, node: Node) -> Node | None:
    given = arguments(node)
    if given["self"].target is not PERMUTE or not given["dim"]:
        return None
    source, order = _parts(given["self"])
    mean = graph.call(node, aten.mean.dim, source, sorted(order[dim] for dim in given["dim"]), True)
    return graph.view(node, graph.permute(node, mean, order), shape_of(node))


def _past_view(graph: Graph, node: Node) -> Node | None:
    """Between tokens and an image: the channels stay last, and the other axes but the batch are split or joined."""
    permute, shape = arguments(node)["self"], shape_of(node)
    if permute.target is not PERMUTE or {len(shape), len(shape_of(permute))} != {3, 4}:
        return None
    source, order = _parts(permute)
    if order != channels_first(len(order)) or shape[:2] != shape_of(permute)[:2]:
        return None
    reshaped = graph.view(node, source, [shape[0], *shape[2:], shape[1]])
    return graph.permute(node, reshaped, channels_first(len(shape)))


def _past_quantiser(graph: Graph, node: Node) -> Node | None:
    if (permute := node.all_input_nodes[0]).target is not PERMUTE:
        return None
    source, order = _parts(permute)
    remade = graph.remake(node, node, x=source)
    return remade if node.target is DYNAMIC_GRID else graph.permute(node, remade, order)


_SINKS: dict[Any, Callable[[Graph, Node], Node | None]] = {
    **dict.fromkeys((DYNAMIC_GRID, FAKE_QUANTISE), _past_quantiser),
    PERMUTE: _merge,
    aten.index.Tensor: _past_lookup,
    aten.constant_pad_nd.default: _past_pad,
    aten.cat.default: _past_cat,
    aten.mean.dim: _past_mean,
    aten.view.default: _past_view,
}
