"""Finds where a tensor's values already lie, behind the slices, permutes and reshapes that lead to it."""

from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of
from sharkbench.frontend.rewrites.patterns import RESHAPES
from sharkbench.frontend.symbols import is_formula, size_of

REARRANGING = (*RESHAPES, aten.permute.default, aten.expand.default, aten.slice.Tensor, aten.select.int)


@dataclass(frozen=True)
class Strided:
    """`layout` is an offset into `base` and the strides of all but the last dimension, whose stride is 1."""

    base: Node
    layout: list[int]
    factor: float


def constant_factor(graph: Graph, node: Node) -> tuple[Node, float] | None:
    """The other operand and the factor, if `node` multiplies or divides by a number."""
    if node.target not in (aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.div.Scalar):
        return None
    left, right = arguments(node).values()
    divides = node.target in (aten.div.Tensor, aten.div.Scalar)
    for operand, other in ((left, right), (right, left))[: 1 if divides else 2]:
        if is_plain_float(operand) and shape_of(operand) == shape_of(node) and (number := graph.number(other)):
            return operand, 1 / number if divides else number
    return None


def find_strided(graph: Graph, node: Node, may_scale: bool) -> Strided:
    """Looks as far back as it can. At worst, the base is `node` itself."""
    found, factor = Strided(node, _layout(graph, node, []) or [], 1.0), 1.0
    steps: list[Node] = []
    while True:
        if may_scale and (scaled := constant_factor(graph, node)):
            node, factor = scaled[0], factor * scaled[1]
        elif node.target in REARRANGING or _is_split(node):
            steps.insert(0, node)
            node = node.all_input_nodes[0]
            if _is_split(steps[0]):
                node = node.all_input_nodes[0]
        else:
            return found
        if not is_plain_float(node):
            return found
        if layout := _layout(graph, node, steps):
            found = Strided(node, layout, factor)


def _is_split(node: Node) -> bool:
    return len(node.all_input_nodes) == 1 and node.all_input_nodes[0].target is aten.split_with_sizes.default


def _layout(graph: Graph, base: Node, steps: list[Node]) -> list[int] | None:
    tensor = graph.fake_tensor(shape_of(base))
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        given: Any = graph.fake_sizes(step.args)
        if _is_split(step):
            tensor = aten.split_with_sizes(tensor, *graph.fake_sizes(given[0].args[1:]), **given[0].kwargs)[given[1]]
        elif step.target not in RESHAPES:
            tensor = step.target(tensor, *given[1:], **step.kwargs)  # type: ignore[operator]
        elif following is None or following.target not in RESHAPES:  # Of several reshapes, only the last counts.
            try:
                tensor = tensor.view(graph.fake_sizes(shape_of(step)))
            except (RuntimeError, ValueError):
                return None
    *layout, last = map(size_of, (tensor.storage_offset(), *tensor.stride()))
    return layout if 1 in (last, size_of(tensor.shape[-1])) and all(map(is_formula, layout)) else None
