"""What flows along a graph's edges: a tensor, a list of them, nothing, or a value that is known while it is traced."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from sharkbench.frontend.literals import literal

TYPES: dict[int, torch.dtype] = {
    ir.DataType.from_numpy(np.dtype(name)): getattr(torch, name)
    for name in (
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
        "float64",
    )
} | {ir.DataType.BFLOAT16: torch.bfloat16}  # fmt: skip
CODES = {dtype: ir.DataType(code) for code, dtype in TYPES.items()}


class Untranslatable(Exception):
    """Its message goes on from the name of the node."""


@dataclass(frozen=True, eq=False)
class Constant:
    """`weight` is the module's parameter that holds it, if it is in the file."""

    stored: Any
    weight: Tensor | None = None

    @staticmethod
    def of(values: Any, dtype: Any = None) -> "Constant":
        return Constant(ir.Tensor(np.asarray(values, dtype)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape.numpy()

    @property
    def dtype(self) -> torch.dtype:
        return TYPES[held_type(self.stored.dtype)]

    @property
    def array(self) -> np.ndarray:
        return self.stored.numpy().astype(held_type(self.stored.dtype).numpy(), copy=False)

    @property
    def items(self) -> list[Any]:
        return self.array.reshape(-1).tolist()

    def tensor(self) -> Tensor:
        if self.weight is not None:
            return self.weight
        items = self.items
        if len(set(map(repr, items))) > 1:
            return literal(self.array)
        return torch.full(self.shape, items[0] if items else 0, dtype=self.dtype)


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A few numbers that follow from dynamic sizes. An item is over the `denominator`, and may be a 0-d tensor."""

    items: list[Any]
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.int64
    denominator: int = 1

    def tensor(self) -> Tensor:
        items = [each if isinstance(each, Tensor) else torch.full((), each, dtype=torch.int64) for each in self.items]
        whole = (torch.stack(items) if self.shape else items[0]).reshape(self.shape).to(self.dtype)
        return whole / self.denominator if self.denominator != 1 else whole


pytree.register_pytree_node(Constant, lambda each: ([each.weight], each), lambda own, old: Constant(old.stored, *own))
pytree.register_pytree_node(
    Symbolic,
    lambda each: (each.items, each),
    lambda own, old: Symbolic(list(own), old.shape, old.dtype, old.denominator),
)


def held_type(stored: ir.DataType) -> ir.DataType:
    """PyTorch computes with no type of fewer than 8 bits, and with no float of 8."""
    if stored in TYPES and stored != ir.DataType.BFLOAT16:
        return stored
    if stored.is_floating_point():
        return ir.DataType.FLOAT
    if stored.is_integer():
        return ir.DataType.INT8 if stored.is_signed() else ir.DataType.UINT8
    raise Untranslatable(f"takes a tensor of {stored.name.lower()}, which is no real number")


def torch_type(code: int) -> torch.dtype:
    if code not in TYPES:
        raise Untranslatable(f"gives a tensor of {ir.DataType(code).name.lower()}, which only a weight may have")
    return TYPES[code]


def known(items: list[Any], shape: tuple[int, ...], dtype: torch.dtype = torch.int64, denominator: int = 1) -> Any:
    if not all(isinstance(each, int) for each in items):
        return Symbolic(items, shape, dtype, denominator)
    array = np.reshape(np.array(items, np.int64), shape)
    return Constant.of(array / denominator if denominator != 1 else array, str(dtype).removeprefix("torch."))


def count_of(value: Any) -> Any:
    return math.prod(value.shape)


def is_known(value: Any) -> bool:
    return isinstance(value, Constant) or (
        isinstance(value, Symbolic) and not any(isinstance(each, Tensor) for each in value.items)
    )


def is_all(value: Any, number: float) -> bool:
    return isinstance(value, Constant) and bool((value.array == number).all())


def as_tensor(value: Any) -> Any:
    return value.tensor() if isinstance(value, (Constant, Symbolic)) else value


def as_sizes(value: Any) -> list[Any]:
    """Those in a tensor are read at each call."""
    if isinstance(value, Constant):
        return list(map(int, value.items))
    if isinstance(value, Symbolic):
        return [_read(each) if isinstance(each, Tensor) else each // value.denominator for each in value.items]
    return list(map(_read, value.reshape(-1).long().unbind())) if value.ndim else [_read(value.long())]


def as_numbers(value: Any) -> list[Any]:
    if not isinstance(value, Constant) and count_of(value):
        raise Untranslatable("has a setting, such as an axis, that depends on the inputs. Make it a constant")
    return value.items if count_of(value) else []


def _read(size: Tensor) -> Any:
    number = size.item()
    if isinstance(number, torch.SymInt):
        torch._check(number >= 0)
    return number


# An op's parameter says in which form it wants its input. A `Value` is taken as it comes, and a `Tensor` as one.
Value: TypeAlias = Any
Sizes: TypeAlias = Annotated[list[Any], as_sizes]
Size: TypeAlias = Annotated[Any, lambda value: as_sizes(value)[0]]
Numbers: TypeAlias = Annotated[list[Any], as_numbers]
Number: TypeAlias = Annotated[Any, lambda value: as_numbers(value)[0]]
