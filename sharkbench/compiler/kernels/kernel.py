"""What a kernel is, and how one is chosen for a named op."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import Shape, TensorType
from sharkbench.compiler.packing import ITEM_BYTES, Packing
from sharkbench.ops.op import Op, Record

# The operand in which a stateful op's kernel gets the state, and changes it in place.
STATE = "state"
K = TypeVar("K", bound="Kernel")


class Kernel(Record, ABC):
    """Generates the code of one op. It also derives from the op's schema, whose fields hold each tensor's shape."""

    # Whether it decides how it runs. The `stock` recipe leaves that to the compiler.
    is_tuned: ClassVar[bool] = False
    schedule: Schedule
    tensors: tuple[TensorType, ...]  # The operands that are present.
    prepared: tuple[TensorType, ...] = ()  # What it reads from earlier dispatches, beside those or in their place.
    output: TensorType
    more_outputs: tuple[TensorType, ...] = ()  # Of an op with several results.
    size_count: int  # How many dynamic sizes its shapes and settings are made of.

    @abstractmethod
    def emit(self, name: str) -> str:
        """MLIR with a function `name`, which takes the dynamic sizes and then the `inputs`."""

    def applies(self) -> bool:
        """Whether it takes these operands. If not, the next in priority is asked."""
        return True

    def dispatches(self) -> "list[Kernel]":
        """What runs, in order. Each reads tensors by name, and writes its `output` for the later ones."""
        return [self]

    def packings(self) -> dict[str, Packing]:
        """The constant operands that are laid out beforehand."""
        return {}

    def helper(self, kind: type[K], reads: TensorType, writes: TensorType, *more: str, **settings: Any) -> K:
        """An earlier dispatch of this kernel. It may read `more` of the operands."""
        tensors = (reads, *(self.operands[name] for name in more))
        return kind(schedule=self.schedule, tensors=tensors, output=writes, size_count=self.size_count, **settings)

    def after(self, *earlier: "Kernel") -> "list[Kernel]":
        """The dispatches, if this one reads what the last of the `earlier` writes."""
        return [*earlier, replace(self, prepared=(earlier[-1].output,))]

    @property
    def result(self) -> Shape:
        return self.output.shape

    @property
    def overwritten(self) -> tuple[str, ...]:
        """The operands that become its results, in place. IREE copies one first if it is still needed."""
        return (STATE,) * (STATE in self.operands)

    @property
    def operands(self) -> dict[str, TensorType]:
        return {each.name: each for each in self.tensors}

    @property
    def inputs(self) -> list[TensorType]:
        """What its function takes."""
        packed = [TensorType(name, each.packed_shape, each.packed_element) for name, each in self.packings().items()]
        return list({each.name: each for each in (*self.tensors, *packed, *self.prepared)}.values())

    def flops(self) -> int:
        """The arithmetic that the result needs. A multiply-add counts twice."""
        return 0

    def bytes(self) -> int:
        """The result and each operand, once."""
        return sum(
            math.prod(each.shape) * ITEM_BYTES[each.element]
            for each in (*self.tensors, self.output, *self.more_outputs)
        )


# By op, and then by whether it is for `tuned` alone, its backend, and its priority.
_KERNELS: dict[type[Op], dict[tuple[bool, str, int], type[Kernel]]] = defaultdict(dict)


def kernel_for(*ops: type[Op], backend: str = "", priority: int = 0) -> Callable[[type[K]], type[K]]:
    """Registers a kernel. One with no `backend` serves all, and so gives way to one that has."""

    def register(kernel: type[K]) -> type[K]:
        for op in ops:
            if (other := _KERNELS[op].setdefault((kernel.is_tuned, backend, priority), kernel)) is not kernel:
                raise ValueError(f"{kernel.__name__} and {other.__name__} tie for {op.op_name}. Change a priority.")
        return kernel

    return register


def choose_kernel(op: Op, recipe: str, backend: str, computed: Collection[str] = (), **fields: Any) -> Kernel:
    """The operands that are `computed` at each call cannot be packed."""
    _import_kernels()
    for (is_tuned, own_backend, _), kind in sorted(_KERNELS[type(op)].items(), reverse=True):
        is_allowed = own_backend in ("", backend) and (recipe == "tuned" or not is_tuned)
        if is_allowed and (kernel := kind(**vars(op), **fields)).applies() and not kernel.packings().keys() & computed:
            return kernel
    raise NotImplementedError(f"No kernel takes {op} on {backend}. Give the op one in kernels/portable/.")


@cache
def _import_kernels() -> None:
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        import_module(module.name)
