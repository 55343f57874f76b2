"""Python's operators on one element, written out as MLIR. Comparisons are IEEE's: only != holds for NaN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sharkbench.compiler.kernels.portable.linalg import Scalars

FLOATS: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
# By the name of the ATen op that each computes.
FUNCTIONS: dict[str, Callable[..., "Scalar"]] = {}


def elementwise(function: Callable[..., "Scalar"]) -> Callable[..., "Scalar"]:
    FUNCTIONS[function.__name__.rstrip("_")] = function
    return function


def _arithmetic(of_floats: str, of_integers: str, is_reflected: bool = False) -> Callable[[Any, Any], "Scalar"]:
    def operator(x: "Scalar", other: Any) -> "Scalar":
        left, right = (x.like(other), x) if is_reflected else (x, other)
        return left.apply(f"arith.{of_floats if x.is_float else of_integers}", right)

    return operator


def _comparison(of_floats: str, of_integers: str) -> Callable[[Any, Any], "Scalar"]:
    def operator(x: "Scalar", other: Any) -> "Scalar":
        test = f"cmpf {of_floats}" if x.is_float else f"cmpi {of_integers}"
        return x._made(f"arith.{test}, {x.name}, {x.like(other).name} : {x.type}", "i1")

    return operator


@dataclass(frozen=True, eq=False)
class Scalar:
    body: Scalars
    name: str
    type: str

    @property
    def is_float(self) -> bool:
        return self.type in FLOATS

    @property
    def limits(self) -> Any:
        return np.finfo(FLOATS[self.type])

    def like(self, value: Any) -> "Scalar":
        """A Python number in its type."""
        if isinstance(value, Scalar):
            return value
        literal = (
            hex(int.from_bytes(np.array(value, FLOATS[self.type]).tobytes(), "little")) if self.is_float else value
        )
        return self._made(f"arith.constant {literal} : {self.type}")

    def apply(self, op: str, *others: Any) -> "Scalar":
        return self._made(f"{op} {', '.join(self.like(each).name for each in (self, *others))} : {self.type}")

    def cast(self, op: str, type_: str) -> "Scalar":
        return self._made(f"arith.{op} {self.name} : {self.type} to {type_}", type_)

    def bits(self) -> "Scalar":
        """A float's as an integer, or the other way."""
        return self.cast("bitcast", ("i" if self.is_float else "f") + self.type[1:])

    def converted(self) -> "Scalar":
        """A float's whole part as an integer, or the other way."""
        return self.cast("fptosi", f"i{self.type[1:]}") if self.is_float else self.cast("sitofp", f"f{self.type[1:]}")

    def floor(self) -> "Scalar":
        return self.apply("math.floor")

    def sqrt(self) -> "Scalar":
        return self.apply("math.sqrt")

    def clamp(self, low: float, high: float) -> "Scalar":
        return where(self < low, low, where(self > high, high, self))

    def with_sign_of(self, other: "Scalar") -> "Scalar":
        return where(other.bits() < 0, -abs(self), abs(self))

    def _made(self, op: str, type_: str = "") -> "Scalar":
        return Scalar(self.body, self.body.value(op), type_ or self.type)

    def __neg__(self) -> "Scalar":
        return self.apply("arith.negf") if self.is_float else 0 - self

    def __abs__(self) -> "Scalar":
        return self.apply("math.absf") if self.is_float else where(self < 0, -self, self)

    def __invert__(self) -> "Scalar":
        return self ^ -1

    __add__ = __radd__ = _arithmetic("addf", "addi")
    __mul__ = __rmul__ = _arithmetic("mulf", "muli")
    __sub__, __rsub__ = _arithmetic("subf", "subi"), _arithmetic("subf", "subi", is_reflected=True)
    # Of integers, these round towards zero.
    __truediv__, __rtruediv__ = _arithmetic("divf", "divsi"), _arithmetic("divf", "divsi", is_reflected=True)
    __mod__ = _arithmetic("remf", "remsi")
    __and__, __or__, __xor__ = _arithmetic("", "andi"), _arithmetic("", "ori"), _arithmetic("", "xori")
    __lshift__, __rshift__ = _arithmetic("", "shli"), _arithmetic("", "shrsi")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    __eq__, __ne__ = _comparison("oeq", "eq"), _comparison("une", "ne")  # type: ignore[assignment]


def where(*clauses: Any) -> Scalar:
    """Conditions and their values in turn, and last the value if none holds. One of the values is a Scalar."""
    model = next(each for each in (*clauses[1::2], clauses[-1]) if isinstance(each, Scalar))
    result = model.like(clauses[-1])
    for condition, value in reversed(list(zip(clauses[::2], clauses[1::2], strict=False))):
        result = model._made(f"arith.select {condition.name}, {model.like(value).name}, {result.name} : {model.type}")
    return result


def loop(goes_on: Callable[..., Scalar], step: Callable[..., Sequence[Scalar]], *first: Scalar) -> list[Scalar]:
    """A while loop over the values that both functions take."""
    body, types = first[0].body, ", ".join(each.type for each in first)
    tested, stepped = ([Scalar(body, body.fresh(), each.type) for each in first] for _ in range(2))
    bindings, label = (
        ", ".join(f"{own.name} = {each.name}" for own, each in zip(tested, first, strict=True)),
        body.fresh(),
    )
    body.lines.append(f"{label}:{len(first)} = scf.while ({bindings}) : ({types}) -> ({types}) {{")
    body.lines.append(f"scf.condition({goes_on(*tested).name}) {', '.join(each.name for each in tested)} : {types}")
    body.lines.append(f"}} do {{ ^bb0({', '.join(f'{each.name}: {each.type}' for each in stepped)}):")
    body.lines.append(f"scf.yield {', '.join(each.name for each in step(*stepped))} : {types} }}")
    return [Scalar(body, f"{label}#{place}", each.type) for place, each in enumerate(first)]
