"""What a kernel is."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields

from sharkbench.compiler.kernels.emitter import Shape
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.values import ITEM_BYTES
from sharkbench.compiler.packing import Packing

TENSOR_FIELDS = ("result", "x", "weight", "filters", "gain", "bias", "residual")


@dataclass(frozen=True)
class Kernel(ABC):
    """After `result` come the named op's operands in order: a tensor as its shape, or None, and then the settings.

    `element` is the type of the operand `weight`.
    """

    result: Shape
    element: str = field(default="f32", kw_only=True)

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.element]

    @property
    @abstractmethod
    def flops(self) -> int:
        """The arithmetic that the result needs. A multiply-add counts twice."""

    @property
    def bytes(self) -> int:
        """The result and each operand, once."""
        shapes = {each.name: getattr(self, each.name) for each in fields(self) if each.name in TENSOR_FIELDS}
        sizes = {name: math.prod(shape) for name, shape in shapes.items() if shape is not None}
        return sum(size * (self.item_bytes if name == "weight" else 4) for name, size in sizes.items())

    def packing(self, schedule: Schedule) -> Packing | None:
        """How the second operand, a weight, is laid out beforehand."""
        return None

    @abstractmethod
    def emit(self, name: str, schedule: Schedule) -> str:
        """MLIR with a function `name`, which takes the tensors that are present."""
