"""Interval analysis of a graph's integers, from its constants and from the ranges that the runtime holds inputs to."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any

import sympy
import torch
from torch.fx import Node

from sharkbench.core.signature import EntryPoint
from sharkbench.frontend.graph import Graph, arguments, shape_of
from sharkbench.frontend.symbols import is_fixed, is_polynomial

# Both ends are included. Each is a number, or a polynomial in the dynamic sizes.
Interval = tuple[Any, Any]
# Beyond every integer type, so that nothing is proven of a float, which may be NaN.
ANY = (-(2**64), 2**64)
ANY_SIZE = (0, 2**62)
# Each op that only hands values on, with the arguments that they come from.
SOURCES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        (
            "_to_copy", "alias", "amax", "amin", "clone", "expand", "flip", "gather", "index", "index_select",
            "permute", "repeat", "select", "slice", "split_with_sizes", "squeeze", "unsqueeze", "view",
        ),
        ("self",),
    ),
    **dict.fromkeys(("scatter", "select_scatter", "slice_scatter"), ("self", "src", "value")),
    **dict.fromkeys(("full", "full_like"), ("fill_value",)),
    "cat": ("tensors",),
    "constant_pad_nd": ("self", "value"),
    "copy": ("src",),
    "embedding": ("weight",),
    "scalar_tensor": ("s",),
    "where": ("self", "other"),
}  # fmt: skip
# These give values, and then their places.
RANKING = ("max", "min", "sort", "topk")
ARITHMETIC = ("abs", "add", "bitwise_and", "clamp", "div", "maximum", "minimum", "mul", "neg", "remainder", "sub")


class Intervals:
    def __init__(self, graph: Graph, entry: EntryPoint | None) -> None:
        self._graph = graph
        self._known: dict[Node, Interval] = {}
        self._sizes: dict[Any, tuple[int, int]] = {}
        for node, spec in zip(graph.fx.find_nodes(op="placeholder"), entry.inputs if entry else (), strict=False):
            assert entry
            self._sizes |= {shape_of(node)[axis]: entry.ranges[symbol] for axis, symbol in spec.axes.items()}
            if spec.value_range:
                self._known[node] = spec.value_range

    def of(self, value: Any) -> Interval:
        """Of a tensor's values, or of a scalar argument."""
        if not isinstance(value, Node):
            return (value, value) if is_polynomial(value) else ANY
        if value not in self._known:
            try:
                self._known[value] = self._of_node(value)
            except RecursionError:  # An unrolled loop can be any length.
                self._known[value] = ANY
        return self._known[value]

    def is_at_most(self, one: Any, other: Any) -> bool:
        """At every size."""
        return self._least(other - one) >= 0

    def _least(self, polynomial: Any) -> int:
        if is_fixed(polynomial):
            return int(polynomial)
        # No size is negative, so each term is least at one end of their ranges.
        least = 0
        for term, factor in sympy.expand(polynomial).as_coefficients_dict().items():
            ends = {each: self._sizes.get(each, ANY_SIZE)[bool(factor < 0)] for each in term.free_symbols}
            least += int(factor * term.subs(ends))
        return least

    def _lower(self, one: Any, other: Any) -> Any:
        """Something that is at most both."""
        if self.is_at_most(one, other):
            return one
        return other if self.is_at_most(other, one) else min(self._least(one), self._least(other))

    def _hull(self, intervals: Iterable[Interval]) -> Interval:
        lows, highs = zip(*intervals, strict=True)
        return reduce(self._lower, lows), -reduce(self._lower, (-each for each in highs))

    def _of_node(self, node: Node) -> Interval:
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor) or value.is_floating_point() or value.is_complex():
            return ANY
        if value.dtype == torch.bool:
            return 0, 1
        if (constant := self._graph.constant(node)) is not None:
            return (int(constant.min()), int(constant.max())) if constant.numel() else (0, 0)
        limits, found = torch.iinfo(value.dtype), self._of_op(node)
        if found and self.is_at_most(limits.min, found[0]) and self.is_at_most(found[1], limits.max):
            return found
        return limits.min, limits.max  # It may have wrapped around.

    def _of_op(self, node: Node) -> Interval | None:
        result = 0
        if node.target is operator.getitem:
            node, result = node.args  # type: ignore[assignment]
        if getattr(node.target, "namespace", None) != "aten":
            return None
        op, given = node.target.overloadpacket.__name__, arguments(node)  # type: ignore[union-attr]
        if op == "where" and self._is_never_negative(given["condition"]):
            return self.of(given["other"])
        if op in SOURCES or (op == "index_put" and not given["accumulate"]):
            sources = [given[name] for name in SOURCES.get(op, ("self", "values")) if name in given]
            return self._hull(map(self.of, sources[0] if op == "cat" else sources))
        if op in ("argmax", "argmin") or (op in RANKING and result == 1):
            return (0, count - 1) if (count := _count(given)) is not None else None
        if op in RANKING and "other" not in given:
            return self.of(given["self"])
        if op in ("cumsum", "sum") and (count := _count(given)) is not None:
            return self._product(self.of(given["self"]), (0, count))
        if op == "arange" and is_fixed(step := given.get("step", 1)) and step > 0:
            return self.of(given.get("start", 0))[0], self.of(given["end"])[1] - 1
        return self._of_arithmetic(op, given) if "self" in given else None

    def _is_never_negative(self, test: Node) -> bool:
        """Of `x < 0`, with which an index from the end is turned into one from the front."""
        is_test = test.target is torch.ops.aten.lt.Scalar and test.args[1] == 0
        return bool(is_test) and self.is_at_most(0, self.of(test.args[0])[0])

    def _of_arithmetic(self, op: str, given: dict[str, Any]) -> Interval | None:
        if op not in ARITHMETIC:
            return None
        (low, high), other = self.of(given["self"]), self.of(given.get("other"))
        if op in ("add", "sub"):
            other = self._product(other, self.of(given["alpha"] * (1 if op == "add" else -1)))
            return low + other[0], high + other[1]
        if op == "mul":
            return self._product((low, high), other)
        if op in ("abs", "neg"):
            return (-high, -low) if op == "neg" else (0, -self._lower(low, -high))
        if op in ("clamp", "maximum", "minimum"):
            floor = given["other"] if op == "maximum" else given.get("min")
            ceiling = given["other"] if op == "minimum" else given.get("max")
            low, high = self._pick(False, (low, high), self.of(floor)) if floor is not None else (low, high)
            return self._pick(True, (low, high), self.of(ceiling)) if ceiling is not None else (low, high)
        if op == "bitwise_and":
            return (0, other[1]) if self.is_at_most(0, other[0]) else None
        if not self.is_at_most(1, other[0]):
            return None
        if op == "remainder":
            return 0, other[1] - 1
        if not self.is_at_most(0, low):
            return None
        # (n * d - 1) // d is n - 1, which a bound in numbers would not show for a dynamic n.
        whole = sympy.expand(sympy.sympify(high + 1) / other[0])
        return 0, whole - 1 if is_polynomial(whole) else -self._least(-high) // self._least(other[0])

    def _product(self, one: Interval, other: Interval) -> Interval:
        return self._hull((a * b, a * b) for a in one for b in other)

    def _pick(self, is_lesser: bool, one: Interval, other: Interval) -> Interval:
        """Of the lesser or the greater of two values."""
        if not is_lesser:
            low, high = self._pick(True, (-one[1], -one[0]), (-other[1], -other[0]))
            return -high, -low
        return self._lower(one[0], other[0]), one[1] if self.is_at_most(one[1], other[1]) else other[1]


def _count(given: dict[str, Any]) -> Any:
    """Of the values that an op reduces or ranks together, if that is a polynomial."""
    shape, dims = shape_of(given["self"]) or [1], given.get("dim")
    dims = [dims] if isinstance(dims, int) else dims or range(len(shape))
    count = reduce(operator.mul, (shape[dim] for dim in dims))
    return count if is_polynomial(count) else None
