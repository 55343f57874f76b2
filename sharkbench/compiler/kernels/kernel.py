"""What a kernel is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import Shape
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.packing import Packing


@dataclass(frozen=True)
class Kernel(ABC):
    """After `result` come the named op's operands in order: a tensor as its shape, or None, and then the settings."""

    result: Shape

    @property
    @abstractmethod
    def flops(self) -> int:
        """The arithmetic that the result needs. A multiply-add counts twice."""

    def packing(self, schedule: Schedule) -> Packing | None:
        """How the second operand, a weight, is laid out beforehand."""
        return None

    @abstractmethod
    def emit(self, name: str, schedule: Schedule) -> str:
        """MLIR with a function `name`, which takes the tensors that are present."""
