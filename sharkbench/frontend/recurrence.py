"""Splits a recurrent layer into one matmul over all its steps, and for each direction the steps themselves."""

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, shape_of
from sharkbench.frontend.named_ops import RECURRENCE
from sharkbench.workloads.recurrent import RECURRENT_LAYER


def route_recurrences(graph: Graph) -> None:
    for node in graph.nodes(RECURRENT_LAYER):
        weights, directions = arguments(node)["weights"], shape_of(arguments(node)["start"][0])[0]
        count = len(weights) // directions
        sides = [
            _one_direction(graph, node, side, weights[side * count : (side + 1) * count]) for side in range(directions)
        ]
        for user in list(node.users):
            parts = [side[user.args[1]] for side in sides]  # type: ignore[index]
            joined = graph.call(node, aten.cat.default, parts, 0 if user.args[1] else 2) if parts[1:] else parts[0]
            graph.replace(user, joined)


def _one_direction(graph: Graph, node: Node, side: int, weights: list[Node]) -> list[Node]:
    """Its outputs, and then the last of each state."""
    x, start, _, cell, has_biases = arguments(node).values()
    (from_input, from_hidden, *rest), (steps, batch, features) = weights, shape_of(x)
    input_bias, bias, *projection = rest if has_biases else [None, None, *rest]
    rows, matrix = graph.view(node, x, [steps * batch, features]), graph.permute(node, from_input, [1, 0])
    product = (aten.addmm.default, input_bias) if input_bias else (aten.mm.default,)
    given = graph.view(node, graph.call(node, *product, rows, matrix), [steps, batch, shape_of(matrix)[1]])
    start = [graph.call(node, aten.slice.Tensor, each, 0, side, side + 1) for each in start]
    if projection:
        given, from_hidden, start[0] = graph.inline(
            node, _unprojected, given, from_hidden, *projection, *start, side=side
        )
    if (constant := graph.constant(from_hidden)) is not None:
        from_hidden = graph.derived_weight(from_hidden, constant)
    first = graph.call(node, aten.cat.default, start, 0)
    states = graph.call(node, RECURRENCE, given, from_hidden, bias, first, cell, bool(side))
    ends = [(0, steps), *((steps + place, steps + place + 1) for place in range(len(start)))]
    results = [graph.call(node, aten.slice.Tensor, states, 0, *each) for each in ends]
    results[:2] = [graph.inline(node, _times, each, *projection) if projection else each for each in results[:2]]
    return results


def _unprojected(
    given: Tensor, weight: Tensor, projection: Tensor, hidden: Tensor, memory: Tensor, *, side: int
) -> tuple[Tensor, Tensor, Tensor]:
    """An LSTM that projects its hidden state, as one that does not. The start is added to the first step's gates."""
    is_first = torch.arange(given.shape[0])[:, None, None] == side * (given.shape[0] - 1)
    return torch.where(is_first, given + _times(hidden, weight), given), weight.mm(projection), torch.zeros_like(memory)


def _times(x: Tensor, weight: Tensor) -> Tensor:
    return x.reshape(x.shape[0] * x.shape[1], -1).mm(weight.permute(1, 0)).view(*x.shape[:2], weight.shape[0])
