"""Joins a training step's pointwise ops, and the sums that follow them, into `sharkbench.pointwise`.

Each tensor counts as a matrix whose columns are its last axis. A value that follows from only one whole matrix is
worked out again wherever it is read, so the backward pass keeps an activation's input, and none of its steps.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of
from sharkbench.frontend.rewrites.activation import template_of
from sharkbench.frontend.rewrites.patterns import RESHAPES
from sharkbench.frontend.training_ops import POINTWISE
from sharkbench.ops.training import VARIABLES, as_matrix

MAX_FORMULA_LENGTH = 3000
# Narrower rows would leave most of a vector empty.
MIN_COLUMNS = 8
COMPARISONS = {getattr(aten, name): f"{name}({{self}}, {{other}})" for name in ("lt", "le", "gt", "ge", "eq")}
TEMPLATES = COMPARISONS | {
    aten.exp: "exp({self})",
    aten.reciprocal: "(1.0 / {self})",
    aten.where: "where({condition}, {self}, {other})",
}
# Any other op needs a tensor first.
ARITHMETIC = (aten.add, aten.sub, aten.mul, aten.div)
REDUCTIONS = {aten.sum.dim_IntList: "sum", aten.mean.dim: "mean", aten.amax.default: "amax"}


@dataclass(frozen=True)
class Formula:
    """In `text`, each of the `leaves` stands as its node's name in braces."""

    text: str
    leaves: tuple[Node, ...] = ()


def fuse_pointwise(graph: Graph) -> int:
    """From the end back, so that a value is stored only if something that is left reads it."""
    fuser, count = _Fuser(graph), 0
    for node in reversed(graph.nodes() if graph.is_training else []):
        if not node.users and node.target in fuser.passed:
            graph.fx.erase_node(node)
        elif node.users:
            count += fuser.fuse(node) is not None
    return count


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._formulas = graph, dict[Node, Formula]()
        # The formulas that a reader takes in, in place of the value.
        self._inlined: dict[Node, Formula] = {}
        for node in graph.nodes() if graph.is_training else ():
            if formula := self._formula(node):
                self._formulas[node] = formula
                matrices = [each for each in formula.leaves if _matrix(each) == _matrix(node)]
                if len(matrices) <= 1 or len(node.users) == 1 or not is_plain_float(node):
                    self._inlined[node] = formula
        self.passed = {node.target for node in self._formulas}

    def fuse(self, node: Node) -> Node | None:
        if node.target in REDUCTIONS:
            return self._reduction(node)
        formula = self._formulas.get(node)
        if not formula or not is_plain_float(node) or node.target in RESHAPES:
            return None
        return self._replace(node, formula, _matrix(node), "", 0)

    def _reduction(self, node: Node) -> Node | None:
        source, kind = node.all_input_nodes[0], REDUCTIONS[node.target]  # type: ignore[index]
        if not (_is_matrix(source) and is_plain_float(source) and is_plain_float(node)):
            return None
        *leading, last = range(rank := len(shape_of(source)))
        axes = {each % rank for each in arguments(node)["dim"] or ()}
        axis = 1 if axes == {last} else 0
        if not axis and (
            kind == "amax" or last in axes or any(shape_of(source)[each] > 1 for each in set(leading) - axes)
        ):
            return None
        formula = self._inlined.get(source) or _leaf(source)
        if kind == "mean":
            formula, kind = Formula(f"({formula.text} * {1 / _matrix(source)[axis]!r})", formula.leaves), "sum"
        return self._replace(node, formula, _matrix(source), kind, axis)

    def _replace(self, node: Node, formula: Formula, sizes: list[int], reduce: str, axis: int) -> Node:
        graph = self._graph
        operands = formula.leaves
        text = formula.text.format_map(dict(zip((each.name for each in formula.leaves), VARIABLES, strict=False)))
        fused = graph.call(
            node, POINTWISE, *operands, *[None] * (len(VARIABLES) - len(operands)), text, sizes, reduce, axis
        )
        return graph.replace(node, graph.view(node, fused, shape_of(node)))

    def _formula(self, node: Node) -> Formula | None:
        if not _is_matrix(node) or not node.all_input_nodes:
            return None
        if node.target in RESHAPES:
            source = node.all_input_nodes[0]
            is_same = _is_matrix(source) and _matrix(source) == _matrix(node)
            return (
                (self._inlined.get(source) or (_leaf(source) if is_plain_float(source) else None)) if is_same else None
            )
        op = getattr(node.target, "overloadpacket", None)
        template = TEMPLATES.get(op) or template_of(node)
        if not template or not (is_plain_float(node) or op in COMPARISONS):
            return None
        for inlines in (True, False):
            given = {name: each for name, each in arguments(node).items() if f"{{{name}}}" in template}
            parts: dict[str, Any] = {name: self._operand(node, name, each, inlines) for name, each in given.items()}
            if None in parts.values() or (op not in ARITHMETIC and not next(iter(parts.values())).leaves):
                return None
            leaves = tuple(dict.fromkeys(leaf for part in parts.values() for leaf in part.leaves))
            text = template.format_map({name: part.text for name, part in parts.items()})
            if 0 < len(leaves) <= len(VARIABLES) and len(text) <= MAX_FORMULA_LENGTH:
                return Formula(text, leaves)
        return None

    def _operand(self, node: Node, name: str, value: Any, inlines: bool) -> Formula | None:
        if (number := self._graph.number(value)) is not None:
            return Formula(repr(number)) if math.isfinite(number) else None
        while value.target is aten.expand.default:
            value = value.all_input_nodes[0]
        is_whole = shape_of(value) == shape_of(node)
        if name == "condition":
            return self._inlined.get(value) if is_whole else None
        if not is_plain_float(value) or not (_matrix(value)[0] == 1 or shape_of(value)[:-1] == shape_of(node)[:-1]):
            return None
        is_cheap = value in self._inlined and (inlines or value.target in RESHAPES) and is_whole
        return self._inlined[value] if is_cheap else _leaf(value)


def _leaf(node: Node) -> Formula:
    return Formula(f"{{{node.name}}}", (node,))


def _matrix(node: Node) -> list[int]:
    return list(as_matrix(tuple(shape_of(node))))


def _is_matrix(node: Node) -> bool:
    is_fixed = isinstance(value := node.meta.get("val"), torch.Tensor) and all(
        type(each) is int for each in value.shape
    )
    return is_fixed and _matrix(node)[0] > 1 and _matrix(node)[1] >= MIN_COLUMNS
