"""What a kernel is."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.packing import ITEM_BYTES, Packing


@dataclass(frozen=True)
class Kernel(ABC):
    """After `result` come the named op's operands in order: a tensor as its shape, or None, and then the settings.

    `tensors` holds the name and the element type of each operand that is present, and of the result.
    `size_count` is how many dynamic sizes its shapes and settings are made of.
    """

    result: Shape
    tensors: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)
    size_count: int = field(default=0, kw_only=True)

    @property
    def elements(self) -> dict[str, str]:
        return dict(self.tensors)

    @property
    def operands(self) -> dict[str, Shape]:
        return {name: getattr(self, name) for name in self.elements if name != "result"}

    @property
    @abstractmethod
    def flops(self) -> int:
        """The arithmetic that the result needs. A multiply-add counts twice."""

    @property
    def bytes(self) -> int:
        """The result and each operand, once."""
        return sum(math.prod(getattr(self, name)) * ITEM_BYTES[element] for name, element in self.tensors)

    def dynamic_result(self) -> Shape:
        """In terms of the operands' sizes. For most kernels only the first may vary."""
        return next(iter(self.operands.values()))[0], *self.result[1:]

    def packing(self, schedule: Schedule) -> Packing | None:
        """How the second operand, a weight, is laid out beforehand."""
        return None

    def preparation(self, schedule: Schedule) -> "Kernel | None":
        """A kernel that the first operand goes through first."""
        return None

    def survey(self, schedule: Schedule) -> "Kernel | None":
        """A kernel that reads the first operand beforehand. Its result is this one's last operand."""
        return None

    def emitter(self, schedule: Schedule) -> Emitter:
        shapes, elements = self.operands, self.elements
        if packing := self.packing(schedule):
            shapes["weight"], elements["weight"] = packing.packed_shape, packing.packed_element
        if before := self.preparation(schedule):
            shapes["x"], elements["x"] = before.result, before.elements["result"]
        if survey := self.survey(schedule):
            shapes["survey"] = survey.result
        return Emitter(schedule.lanes, shapes, self.result, elements, size_count=self.size_count)

    @abstractmethod
    def emit(self, name: str, schedule: Schedule) -> str:
        """MLIR with a function `name`, which takes the dynamic sizes and then the tensors that are present."""
