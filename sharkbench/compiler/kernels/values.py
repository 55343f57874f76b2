"""Indices and vectors whose Python operators write MLIR."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Union

import numpy as np

from sharkbench.compiler.kernels.sizes import THREADS, Dynamic, Extent

Size = Union["Index", int, Dynamic]
Operand = Union["Vector", float]


class Body:
    """The lines of one function. Every vector in it has `lanes` floats."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.constants: dict[str, str] = {}
        # Lines that come before all others, and the names that they give to dynamic sizes.
        self.preamble: list[str] = []
        self._sizes: dict[Dynamic, str] = {}
        self.reads_threads = False
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def value(self, op: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {op}")
        return name

    def constant(self, literal: str) -> str:
        return self.constants.setdefault(literal, f"%c{len(self.constants)}")

    def vector_type(self, element: str = "f32") -> str:
        return f"vector<{self.lanes}x{element}>"

    def index(self, size: Size) -> str:
        if isinstance(size, int):
            return self.constant(f"{size} : index")
        if isinstance(size, Dynamic):
            return self._dynamic(size)
        return self.value(f"arith.addi {size.name}, {self.index(size.offset)} : index") if size.offset else size.name

    def opening(self) -> list[str]:
        return [*(f"{name} = arith.constant {literal}" for literal, name in self.constants.items()), *self.preamble]

    def _dynamic(self, size: Dynamic) -> str:
        if size.op == "argument":
            return f"%size{size.operands[0]}"
        if size == THREADS:
            self.reads_threads = True
            return "%threads"
        if size not in self._sizes:
            operands, self._sizes[size] = ", ".join(map(self.index, size.operands)), self.fresh()
            self.preamble.append(f"{self._sizes[size]} = arith.{size.op} {operands} : index")
        return self._sizes[size]

    def lane_numbers(self) -> "Vector":
        return self.by_lane(range(self.lanes))

    def by_lane(self, numbers: Iterable[int]) -> "Vector":
        return Vector(self, self.constant(f"dense<{list(map(float, numbers))}> : {self.vector_type()}"))

    def vector(self, operand: Operand) -> "Vector":
        if isinstance(operand, Vector):
            return operand
        bits = int(np.float32(operand).view(np.uint32))  # MLIR has no decimal form for infinity.
        return Vector(self, self.constant(f"dense<0x{bits:08X}> : {self.vector_type()}"))


@dataclass(frozen=True)
class Condition:
    body: Body
    name: str
    per_lane: bool = False

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(self.body, self.body.value(f"arith.andi {self.name}, {other.name} : i1"))

    def pick(self, then: Size, otherwise: Size) -> "Index":
        body = self.body
        return Index(body, body.value(f"arith.select {self.name}, {body.index(then)}, {body.index(otherwise)} : index"))

    def select(self, then: Operand, otherwise: Operand) -> "Vector":
        body = self.body
        types = f"{body.vector_type('i1')}, " * self.per_lane + body.vector_type()
        choices = f"{body.vector(then).name}, {body.vector(otherwise).name}"
        return Vector(body, body.value(f"arith.select {self.name}, {choices} : {types}"))


@dataclass(frozen=True)
class Index:
    """`name` plus `offset`. The constant is added last, where it folds into the address."""

    body: Body
    name: str
    offset: int = 0

    def __add__(self, other: Size) -> "Index":
        if isinstance(other, int):
            return Index(self.body, self.name, self.offset + other)
        if isinstance(other, Dynamic):
            return self + Index(self.body, self.body.index(other))
        name = self.body.value(f"arith.addi {self.name}, {other.name} : index")
        return Index(self.body, name, self.offset + other.offset)

    def __sub__(self, other: Size) -> "Index":
        return self + other * -1

    def __rsub__(self, other: Extent) -> "Index":
        return self * -1 + other

    def __mul__(self, factor: Size) -> "Index":
        if not isinstance(factor, int):
            return self._apply("muli", factor)
        name = self.body.value(f"arith.muli {self.name}, {self.body.index(factor)} : index")
        return Index(self.body, name, self.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, divisor: Size) -> "Index":
        """Division and remainder are for indices that are not negative."""
        return self._apply("divui", divisor)

    def __mod__(self, divisor: Extent) -> "Index":
        return self._apply("remui", divisor)

    def __divmod__(self, divisor: Extent) -> tuple["Index", "Index"]:
        return self // divisor, self % divisor

    def __lt__(self, other: Size) -> Condition:
        return Condition(self.body, self._apply("cmpi slt,", other).name)

    def __gt__(self, other: Size) -> Condition:
        return Condition(self.body, self._apply("cmpi sgt,", other).name)

    def equals(self, other: Size) -> Condition:
        return Condition(self.body, self._apply("cmpi eq,", other).name)

    def as_vector(self) -> "Vector":
        body = self.body
        integer = body.value(f"arith.index_cast {body.index(self)} : index to i32")
        number = body.value(f"arith.sitofp {integer} : i32 to f32")
        return Vector(body, body.value(f"vector.broadcast {number} : f32 to {body.vector_type()}"))

    def at_most(self, limit: Size) -> "Index":
        return self._apply("minsi", limit)

    def at_least(self, limit: Size) -> "Index":
        return self._apply("maxsi", limit)

    def _apply(self, op: str, other: Size) -> "Index":
        body = self.body
        return Index(body, body.value(f"arith.{op} {body.index(self)}, {body.index(other)} : index"))


@dataclass(frozen=True)
class Vector:
    body: Body
    name: str

    @property
    def type(self) -> str:
        return self.body.vector_type()

    def apply(self, op: str, *others: Operand) -> "Vector":
        operands = ", ".join(self.body.vector(each).name for each in (self, *others))
        return Vector(self.body, self.body.value(f"{op} {operands} : {self.body.vector_type()}"))

    def __add__(self, other: Operand) -> "Vector":
        return self.apply("arith.addf", other)

    def __sub__(self, other: Operand) -> "Vector":
        return self.apply("arith.subf", other)

    def __mul__(self, other: Operand) -> "Vector":
        return self.apply("arith.mulf", other)

    def __truediv__(self, other: Operand) -> "Vector":
        return self.apply("arith.divf", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Vector":
        return self.body.vector(other) - self

    def __rtruediv__(self, other: float) -> "Vector":
        return self.body.vector(other) / self

    def __neg__(self) -> "Vector":
        return self.apply("arith.negf")

    def __abs__(self) -> "Vector":
        return self.apply("math.absf")

    def __lt__(self, other: Operand) -> Condition:
        return self.compare("lt", other)

    def __gt__(self, other: Operand) -> Condition:
        return self.compare("gt", other)

    def compare(self, predicate: str, other: Operand) -> Condition:
        return Condition(self.body, self.apply(f"arith.cmpf o{predicate},", other).name, per_lane=True)

    def at_least(self, limit: Operand) -> "Vector":
        """A NaN in this vector stays, as in PyTorch. One in `limit` is passed over."""
        return (self < limit).select(limit, self)

    def at_most(self, limit: Operand) -> "Vector":
        return (self > limit).select(limit, self)

    def maximum(self, other: Operand) -> "Vector":
        """A NaN in either gives NaN."""
        return self.apply("arith.maximumf", other)

    def fma(self, factor: Operand, addend: Operand) -> "Vector":
        return self.apply("vector.fma", factor, addend)

    def shuffle(self, other: "Vector", lanes: list[int]) -> "Vector":
        """Picks from this vector's lanes followed by the other's."""
        op = f"vector.shuffle {self.name}, {other.name} {lanes} : {self.type}, {self.type}"
        return Vector(self.body, self.body.value(op))

    def bits(self) -> "Words":
        integers = self.body.vector_type("i32")
        return Words(self.body, self.body.value(f"arith.bitcast {self.name} : {self.type} to {integers}"))

    def shift_bits_left(self, count: int) -> "Vector":
        return self.bits().apply("shli", count).to_floats()


@dataclass(frozen=True)
class Words:
    """A vector of 32-bit integers, each of which may hold several narrower ones."""

    body: Body
    name: str

    @property
    def type(self) -> str:
        return self.body.vector_type("i32")

    def apply(self, op: str, other: "Words | int") -> "Words":
        right = other.name if isinstance(other, Words) else self.body.constant(f"dense<{other}> : {self.type}")
        return Words(self.body, self.body.value(f"arith.{op} {self.name}, {right} : {self.type}"))

    def __and__(self, other: "Words | int") -> "Words":
        return self.apply("andi", other)

    def __or__(self, other: "Words") -> "Words":
        return self.apply("ori", other)

    def __lshift__(self, count: int) -> "Words":
        return self.apply("shli", count)

    def __rshift__(self, count: int) -> "Words":
        return self.apply("shrui", count)

    def to_floats(self, op: str = "bitcast") -> Vector:
        return Vector(self.body, self.body.value(f"arith.{op} {self.name} : {self.type} to {self.body.vector_type()}"))

    def truncated(self, bits: int) -> str:
        return self.body.value(f"arith.trunci {self.name} : {self.type} to {self.body.vector_type(f'i{bits}')}")

    def first(self) -> str:
        return self.body.value(f"vector.extract {self.name}[0] : i32 from {self.type}")
