"""Reading, writing and choosing by a mask, where the result's shape does not depend on its values."""

import math
from typing import Any

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, shape_of
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.workarounds.registry import editing, traced, workaround


@workaround
def pick_masked_rows(graph: Graph) -> None:
    """IREE cannot take the steps of `x[mask].view(groups, -1, width)[:, k]`, whose result has a fixed shape."""
    for node in graph.nodes(aten.select.int):
        grouped, dim, k = arguments(node).values()
        if dim != 1 or grouped.target is not aten.view.default or len(shape_of(grouped)) != 3:
            continue
        masked = arguments(grouped)["self"]
        if masked.target is not aten.index.Tensor:
            continue
        x, (mask, *others) = arguments(masked).values()
        groups, width = shape_of(node)
        if mask and not others and dtype_of(mask) == torch.bool and shape_of(x) == [*shape_of(mask), width]:
            graph.replace(node, graph.inline(node, _kth_of_each_group, x, mask, groups=graph.fake_sizes(groups), k=k))


def _kth_of_each_group(x: torch.Tensor, mask: torch.Tensor, *, groups: int, k: int) -> torch.Tensor:
    ranks = mask.flatten().long().cumsum(0)
    group_size = torch.div(ranks[-1:], groups, rounding_mode="floor")
    wanted = (torch.arange(groups) + (k < 0)) * group_size + k
    positions = (ranks <= wanted[:, None]).long().sum(1).clamp(max=len(ranks) - 1)
    return x.flatten(0, -2).index_select(0, positions)


@workaround
def fill_by_selecting(graph: Graph) -> None:
    """For `x[mask] = value`, IREE takes the mask's zeros and ones for indices, and gives wrong numbers."""
    for node in graph.nodes(aten.index_put.default):
        x, indices, value, accumulates = arguments(node).values()
        *skipped, mask = indices
        if any(skipped) or mask is None or dtype_of(mask) != torch.bool or accumulates:
            continue
        trailing = len(shape_of(x)) - len(skipped) - len(shape_of(mask))
        if math.prod(shape_of(value)[: len(shape_of(value)) - trailing]) == 1 or len(shape_of(value)) <= trailing:
            mask = graph.view(node, mask, shape_of(mask) + [1] * trailing)
            graph.replace(node, graph.call(node, aten.where.self, mask, value, x))


@editing(aten.where.self)
def choose_beforehand(graph: Graph, node: Node) -> Any:
    """Where the mask decides nothing, IREE folds the result to one side, and forgets to broadcast that."""
    mask, first, second = arguments(node).values()

    def broadcast(side: Node) -> Node:
        return traced(graph, node, lambda x: x.expand(node.meta["val"].shape), side)

    value = None if is_fixed(*shape_of(node)) else graph.constant(mask)
    if value is not None and value.any() == value.all():
        return broadcast(first if value.all() else second)
    if shape_of(first) == shape_of(second) != shape_of(node) and _may_be_equal(graph, first, second):
        return graph.remake(node, node, self=broadcast(first))
    return NotImplemented


def _may_be_equal(graph: Graph, *sides: Node) -> bool:
    first, second = map(graph.constant, sides)
    return first is None or second is None or bool(torch.isclose(first, second, equal_nan=True).all())
