"""Shapes. Arithmetic on a size that is known only when a module is called is kept as a formula, and written later."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Union

Extent = Union[int, "Dynamic"]
# Of extents. Most sizes of most kernels are sure to be numbers, which a type cannot say.
Shape = tuple[Any, ...]


@dataclass(frozen=True)
class Dynamic:
    """One of a kernel's size arguments, by its number; THREADS; or an op of the arith dialect on two extents."""

    op: str
    operands: tuple[Extent, ...]

    def __add__(self, other: Any) -> Any:
        return self._apply("addi", other)

    def __mul__(self, other: Any) -> Any:
        return self._apply("muli", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self._apply("subi", other)

    def __floordiv__(self, other: Extent) -> "Dynamic":
        return self._apply("divui", _divisor(other))

    def __rfloordiv__(self, other: int) -> "Dynamic":
        return Dynamic("divui", (other, _divisor(self)))

    def __mod__(self, other: Extent) -> "Dynamic":
        return self._apply("remui", _divisor(other))

    def __rmod__(self, other: int) -> "Dynamic":
        return Dynamic("remui", (other, _divisor(self)))

    def _apply(self, op: str, other: object) -> Any:
        return Dynamic(op, (self, other)) if isinstance(other, (int, Dynamic)) else NotImplemented


# How many threads run the module. Only the number of workgroups can depend on it, and never a result.
THREADS = Dynamic("threads", ())


@dataclass(frozen=True)
class TensorType:
    name: str
    shape: Shape
    element: str = "f32"


def tensor_type(shape: Sequence[object], element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' if isinstance(size, int) else '?x' for size in shape)}{element}>"


def least(one: Extent, other: Extent) -> Any:
    return min(one, other) if isinstance(one, int) and isinstance(other, int) else Dynamic("minsi", (one, other))


def most(one: Extent, other: Extent) -> Any:
    return max(one, other) if isinstance(one, int) and isinstance(other, int) else Dynamic("maxsi", (one, other))


def _divisor(extent: Any) -> Any:
    """Sizes are worked out even for a tensor that is empty."""
    return most(extent, 1) if isinstance(extent, Dynamic) else extent


def pieces_of(total: Extent, largest: Extent) -> Any:
    return (total + largest - 1) // largest


def is_fixed(*extents: Extent) -> bool:
    return all(isinstance(each, int) for each in extents)
