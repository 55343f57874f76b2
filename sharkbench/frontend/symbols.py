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
    return is_fixed(size) or (isinstance(size, sympy.Symbol) and size.name.startswith(("s", "u")))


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


def depends_on_values(size: Any) -> bool:
    size = size_of(size.meta.get("val") if isinstance(size, Node) else size)
    return any(each.name.startswith("u") for each in getattr(size, "free_symbols", ()))


def new_size(fake_mode: Any) -> Any:
    """One that depends on values."""
    with fake_mode.shape_env.ignore_fresh_unbacked_symbols():
        size = fake_mode.shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    return size


class Symbols:
    """A symbol is the size of an input's axis. Or it depends on values, and a node that gives a number defines it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._axes: dict[Any, tuple[Node, int]] = {}
        self._sources: dict[Any, Node] = {}
        for node in graph.find_nodes(op="placeholder"):
            for axis, size in enumerate(_shape(node)):
                if isinstance(size, sympy.Symbol):
                    self._axes.setdefault(size, (node, axis))
        left = {each for node in graph.nodes for size in _shape(node) for each in _symbols(size)} - self._axes.keys()
        for node in list(graph.nodes) if left else ():
            for axis, size in enumerate(_shape(node) or [_number(node)]):
                if size in left:
                    left.remove(size)
                    self.define(self._size_after(node, axis) if _shape(node) else node)

    def define(self, source: Node) -> None:
        """Makes `source` the definition of its value, if that is a symbol and nothing before it defines that."""
        symbol = _number(source)
        is_first = isinstance(symbol, sympy.Symbol) and depends_on_values(symbol)
        if is_first and not (symbol in self._sources and self._sources[symbol] < source):
            self._sources[symbol] = source

    def is_new(self, size: Any, node: Node) -> bool:
        """Whether `size` is a symbol that is not known before `node`."""
        return size_of(size) in self._sources and node < self._sources[size_of(size)]

    def sources_of(self, node: Node) -> list[Node]:
        """The nodes that define the symbols in its arguments and its shape, or that it is the value of."""
        if not self._sources:
            return []
        found: list[Any] = [*_shape(node), _number(node)]
        map_aggregate((node.args, node.kwargs), found.append)
        return [self._sources[each] for size in found for each in _symbols(size) if each in self._sources]

    def fake(self, symbol: Any) -> torch.SymInt:
        if symbol in self._sources:
            return self._sources[symbol].meta["val"]
        node, axis = self._axes[symbol]
        return node.meta["val"].shape[axis]

    def traced(self, symbol: Any) -> int:
        """A size that depends on values had none, and counts as 2."""
        return int(self.fake(symbol).node.hint or 2)

    def fold_into_arguments(self) -> None:
        known = self._axes.keys() | self._sources.keys()

        def folded(node: Node) -> Any:
            size = _number(node)
            return size if node.op != "placeholder" and is_formula(size) and _symbols(size) <= known else node

        for node in self._graph.nodes if known else ():
            # Export gives two sizes one symbol once it has asserted that they are equal.
            if not (node.target is operator.eq and any(map(depends_on_values, node.args))):
                node.args, node.kwargs = map_arg((node.args, node.kwargs), folded)

    def spell_out(self) -> None:
        """The other way: each formula becomes ops on the sizes that it names."""
        live = (each for each, source in self._sources.items() if not source._erased)
        if any(size_of(self.fake(each)) != each for each in (*self._axes, *live)):
            raise StageError("lower", "A rewrite has fixed a dynamic size. Use --recipe stock.", lasting=True)
        made: dict[tuple[Any, ...], Node] = {}

        def apply(op: Any, *operands: Any) -> Node:
            if (op, *operands) not in made:
                made[op, *operands] = node = self._graph.call_function(AS_TORCH_OPS.get(op, op), operands)
                node.meta["val"] = op(*map_arg(operands, lambda each: each.meta["val"]))
            return made[op, *operands]

        def symbol(each: Any) -> Node:
            return self._sources.get(each) or apply(torch.ops.aten.sym_size.int, *self._axes[each])

        for node in list(self._graph.nodes) if self._axes or self._sources else ():
            node.target = AS_TORCH_OPS.get(node.target, node.target)
            with self._graph.inserting_before(node):
                node.args, node.kwargs = evaluated((node.args, node.kwargs), symbol, apply)

    def _size_after(self, tensor: Node, axis: int) -> Node:
        with self._graph.inserting_after(tensor):
            size = self._graph.call_function(torch.ops.aten.sym_size.int, (tensor, axis))
        size.meta["val"] = tensor.meta["val"].shape[axis]
        return size


def _shape(node: Node) -> list[Any]:
    return list(map(size_of, getattr(node.meta.get("val"), "shape", ())))


def _number(node: Node) -> Any:
    value = node.meta.get("val")
    return size_of(value) if type(value) in (int, torch.SymInt) else None


def _symbols(size: Any) -> set[Any]:
    return size.free_symbols if isinstance(size, sympy.Expr) else set()
