"""Writes hand-scheduled kernels as MLIR text, for the stock compiler to take as they are.

Loops and branches are generators: the body of a Python `for` runs once for each piece of code that is written.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from sharkbench.compiler.kernels.values import HELD_AS, Body, Buffer, Condition, Index, Operand, Size, Vector

T = TypeVar("T")
Shape = tuple[int, ...]
# A worker of IREE's has 128 KiB of stack.
STACK_BYTES = 65_536
# IREE's threads claim this many workgroups at once, which would leave some idle at the end of a dispatch.
# So only the first of each claim has work.
RESERVATION = 8


def tensor_type(shape: Sequence[int], element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


class Emitter(Body):
    """The body of one workgroup. An operand whose shape is None is absent.

    `elements` names the operands that are not fp32. With `in_place`, the result comes in as the last operand.
    """

    def __init__(
        self,
        lanes: int,
        operands: Mapping[str, Shape | None],
        result: Shape,
        elements: Mapping[str, str] | None = None,
        in_place: bool = False,
    ) -> None:
        super().__init__(lanes)
        self._in_place = in_place
        self._shapes = {name: shape for name, shape in {**operands, "result": result}.items() if shape is not None}
        # Operands are slices of larger allocations: without the dynamic offset, reads go astray.
        self.buffers = {}
        for name, shape in self._shapes.items():
            element = (elements or {}).get(name, "f32")
            type_ = f"memref<{math.prod(shape)}x{HELD_AS.get(element, element)}, strided<[1], offset: ?>>"
            self.buffers[name] = Buffer(self, f"%{name}", type_, element)
        self._id = Index(self, self.value("stream.dispatch.workgroup.id[0] : index"))
        self.workgroup = self._id // RESERVATION
        self._preamble, self.lines = self.lines, []

    def scratch(self, size: int, element: str = "f32") -> Buffer:
        """On the stack."""
        type_ = f"memref<{size}x{element}>"
        # In the generic form, since the short one differs between IREE's releases.
        properties = "<{alignment = 64 : i64, operandSegmentSizes = array<i32: 0, 0>}>"
        name = self.fresh()
        self._preamble.append(f'{name} = "memref.alloca"() {properties} : () -> {type_}')
        return Buffer(self, name, type_, element)

    def loop(self, start: Size, stop: Size, step: int = 1) -> Iterator[Index]:
        counter = self.fresh()
        self.lines.append(f"scf.for {counter} = {self._bounds(start, stop, step)} {{")
        yield Index(self, counter)
        self.lines.append("}")

    def fold(
        self,
        start: Size,
        stop: Size,
        initial: Sequence[Operand],
        body: Callable[[Index, list[Vector]], list[Vector]],
        step: int = 1,
    ) -> list[Vector]:
        """A loop that carries vectors from each iteration to the next."""
        result, counter, carried = self.fresh(), self.fresh(), [self.fresh() for _ in initial]
        types = ", ".join([self.vector_type()] * len(initial))
        bindings = ", ".join(f"{name} = {self.vector(each).name}" for name, each in zip(carried, initial, strict=True))
        bounds = self._bounds(start, stop, step)
        self.lines.append(
            f"{result}:{len(initial)} = scf.for {counter} = {bounds} iter_args({bindings}) -> ({types}) {{"
        )
        updated = body(Index(self, counter), [Vector(self, name) for name in carried])
        self.lines += [f"scf.yield {', '.join(each.name for each in updated)} : {types}", "}"]
        return [Vector(self, f"{result}#{position}") for position in range(len(initial))]

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        self.lines.append(f"scf.if {condition.name} {{")
        yield
        self.lines.append("}")

    def either(self, condition: Condition, then: T, otherwise: T) -> Iterator[T]:
        with self.when(condition):
            yield then
            self.lines.append("} else {")
            yield otherwise

    def extent(self, start: Index, total: int, width: int) -> Iterator[int]:
        """How much of a piece lies inside, where `total` is cut into pieces of `width`."""
        if total > width and total % width:
            yield from self.either(start < total - total % width, width, total % width)
        else:
            yield min(width, total)

    def even_pieces(self, first: Size, stop: Size, total: int, pieces: int) -> Iterator[tuple[Index, int]]:
        """The start and the size of some of the pieces of `total`. Sizes differ by one at most, so none is a runt."""
        size, larger = divmod(total, pieces)
        for piece in self.loop(first, stop):
            start = even_start(piece, total, pieces)
            for count in self.either(piece < larger, size + 1, size) if larger else [size]:
                yield start, count

    def finish(self, name: str, workgroups: int) -> str:
        """The executable, and a function `name` that dispatches it on tensors."""
        work, self.lines = self.lines, self._preamble
        with self.when(self._id % RESERVATION < 1):
            self.lines += work
        types = {name: tensor_type(shape, self.buffers[name].element) for name, shape in self._shapes.items()}
        result_type = types["result"] if self._in_place else types.pop("result")
        bindings = ", ".join(f"{buffer.name}_binding: !stream.binding" for buffer in self.buffers.values())
        subspans = [
            f"{buffer.name} = stream.binding.subspan {buffer.name}_binding[{self.index(0)}]"
            f" : !stream.binding -> {buffer.type}"
            for buffer in self.buffers.values()
        ]
        constants = [f"{value} = arith.constant {literal}" for literal, value in self.constants.items()]
        body = "\n".join([*constants, *subspans, *self.lines])
        parameters = ", ".join(f"%{operand}: {type_}" for operand, type_ in types.items())
        return f"""
stream.executable private @{name}_executable {{
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
    %count = arith.constant {workgroups * RESERVATION} : index
    %one = arith.constant 1 : index
    stream.return %count, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @{name}({bindings}) {{
      {body}
      return
    }}
  }}
}}
util.func private @{name}({parameters}) -> {result_type} {{
  %done = flow.dispatch @{name}_executable::@{name}({", ".join(f"%{operand}" for operand in types)})
    : ({", ".join(types.values())}) -> {"%result" if self._in_place else result_type}
  util.return %done : {result_type}
}}
"""

    def _bounds(self, start: Size, stop: Size, step: int) -> str:
        return f"{self.index(start)} to {self.index(stop)} step {self.index(step)}"


def even_start(piece: Index, total: int, pieces: int) -> Index:
    size, larger = divmod(total, pieces)
    return piece * size + piece.at_most(larger)


def share(piece: Index, total: int, pieces: int) -> tuple[Index, Index]:
    """Where one of the even pieces of `total` starts and stops."""
    return even_start(piece, total, pieces), even_start(piece + 1, total, pieces)


def pieces_of(total: int, most: int) -> int:
    return math.ceil(total / most)
