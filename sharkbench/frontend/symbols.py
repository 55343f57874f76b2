"""Dynamic sizes. While a graph is rewritten they are formulas in its ops' arguments, where numbers would be.

Two formulas are equal only if they are so at every size, so no rewrite depends on the size that was traced.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.node import map_aggregate
from torch.utils._sympy import functions

from sharkbench.errors import StageError

# What a formula may hold, beside whole numbers, symbols and their powers.
OPERATORS: dict[type, Callable[..., Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    **dict.fromkeys((functions.FloorDiv, functions.CleanDiv), operator.floordiv),
    **dict.fromkeys((functions.Mod, functions.PythonMod), operator.mod),
    functions.Max: torch.sym_max,
    functions.Min: torch.sym_min,
}
# IREE's importer lacks these.
AS_TORCH_OPS = {
    operator.mod: torch.ops.aten.remainder.int,
    torch.sym_max: torch.ops.prim.max.int,
    torch.sym_min: torch.ops.prim.min.int,
}


def size_of(size: Any) -> Any:
    """A number, or a formula."""
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def is_fixed(*sizes: Any) -> bool:
    return all(isinstance(size, (int, sympy.Integer)) for size in sizes)


def is_polynomial(size: Any) -> bool:
    """In the inputs' sizes. Export's names for sizes that depend on values start with another letter."""
    if isinstance(size, (sympy.Add, sympy.Mul, sympy.Pow)):
        return all(map(is_polynomial, size.args)) and not (size.is_Pow and not (is_fixed(size.exp) and size.exp > 0))
    return is_fixed(size) or (isinstance(size, sympy.Symbol) and size.name.startswith("s"))


def is_formula(size: Any) -> bool:
    """Whether `evaluated` can work it out."""
    if isinstance(size, sympy.Pow):
        return is_formula(size.base) and is_fixed(size.exp) and bool(size.exp > 0)
    if type(size) in OPERATORS:
        return all(map(is_formula, size.args))
    return is_fixed(size) or (isinstance(size, sympy.Symbol) and size.name.startswith("s"))


def has_symbols(arguments: Any) -> bool:
    found: list[bool] = []
    map_aggregate(arguments, lambda each: found.append(isinstance(each, sympy.Expr) and not is_fixed(each)))
    return any(found)


def evaluated(arguments: Any, symbol: Callable[[Any], Any], apply: Callable[..., Any] = operator.call) -> Any:
    """With each formula worked out, from what `symbol` gives for its symbols."""

    def value(size: Any) -> Any:
        if not isinstance(size, sympy.Expr):
            return size
        if size.is_Atom:
            return int(size) if is_fixed(size) else symbol(size)
        op = OPERATORS.get(type(size), operator.mul)
        terms = [size.base] * int(size.exp) if size.is_Pow else size.args
        terms = sorted(terms, key=is_fixed) if size.is_Add or size.is_Mul else terms
        return reduce(lambda left, right: apply(op, left, right), map(value, terms))

    return map_aggregate(arguments, value)


class Symbols:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._axes: dict[Any, tuple[Node, int]] = {}
        for node in graph.find_nodes(op="placeholder"):
            for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
                if isinstance(size_of(size), sympy.Symbol):
                    self._axes.setdefault(size_of(size), (node, axis))

    def fake(self, symbol: Any) -> torch.SymInt:
        node, axis = self._axes[symbol]
        return node.meta["val"].shape[axis]

    def fold_into_arguments(self) -> None:
        def folded(node: Node) -> Any:
            value: Any = node.meta.get("val")
            is_size = type(value) in (int, torch.SymInt) and node.op != "placeholder"
            return size_of(value) if is_size and is_formula(size_of(value)) else node

        for node in self._graph.nodes if self._axes else ():
            node.args, node.kwargs = map_arg((node.args, node.kwargs), folded)

    def spell_out(self) -> None:
        """The other way: each formula becomes ops on the inputs' sizes."""
        if any(size_of(self.fake(each)) != each for each in self._axes):
            raise StageError("lower", "A rewrite has fixed a dynamic size. Use --recipe stock.", lasting=True)
        made: dict[tuple[Any, ...], Node] = {}

        def apply(op: Any, *operands: Any) -> Node:
            if (op, *operands) not in made:
                made[op, *operands] = node = self._graph.call_function(AS_TORCH_OPS.get(op, op), operands)
                node.meta["val"] = op(*map_arg(operands, lambda each: each.meta["val"]))
            return made[op, *operands]

        def symbol(each: Any) -> Node:
            return apply(torch.ops.aten.sym_size.int, *self._axes[each])

        for node in list(self._graph.nodes) if self._axes else ():
            with self._graph.inserting_before(node):
                node.args, node.kwargs = evaluated((node.args, node.kwargs), symbol, apply)
