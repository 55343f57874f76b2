"""Writes hand-scheduled kernels as MLIR text, for the stock compiler to take as they are."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Index = str | int
Shape = Sequence[int]


def tensor_type(shape: Shape, element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


@dataclass(frozen=True)
class Buffer:
    """An operand, seen as a flat array of floats."""

    name: str
    size: int

    @property
    def type(self) -> str:
        # Operands are slices of larger allocations: without the dynamic offset, reads go astray.
        return f"memref<{self.size}xf32, strided<[1], offset: ?>>"


class Emitter:
    """The body of one workgroup. Values are SSA names, and every vector has `lanes` floats."""

    def __init__(self, lanes: int, operands: Mapping[str, Shape], result: Shape) -> None:
        self.lanes = lanes
        self.vector = f"vector<{lanes}xf32>"
        self._shapes = {**operands, "result": result}
        self.buffers = {name: Buffer(f"%{name}", math.prod(shape)) for name, shape in self._shapes.items()}
        self._constants: dict[str, str] = {}
        self._lines: list[str] = []
        self._count = 0

    def value(self, op: str) -> str:
        name = self._fresh()
        self._lines.append(f"{name} = {op}")
        return name

    def index(self, value: Index) -> str:
        return value if isinstance(value, str) else self._constant(f"{value} : index")

    def splat(self, value: float) -> str:
        return self._constant(f"dense<{value:.9e}> : {self.vector}")

    def affine(self, expression: str, *operands: Index) -> str:
        """An index from an affine expression over d0, d1 and so on; the least of them, if it lists several."""
        dims = ", ".join(f"d{position}" for position in range(len(operands)))
        op = "affine.min" if "," in expression else "affine.apply"
        return self.value(f"{op} affine_map<({dims}) -> ({expression})>({', '.join(map(self.index, operands))})")

    def workgroup(self, axis: int) -> str:
        return self.value(f"stream.dispatch.workgroup.id[{axis}] : index")

    def math(self, op: str, *operands: str) -> str:
        return self.value(f"{op} {', '.join(operands)} : {self.vector}")

    def mask(self, count: Index) -> str:
        """Selects the first `count` lanes. The count may lie outside 0..lanes."""
        return self.value(f"vector.create_mask {self.index(count)} : vector<{self.lanes}xi1>")

    def load(self, buffer: Buffer, at: Index, mask: str | None = None) -> str:
        place = f"{buffer.name}[{self.index(at)}]"
        if mask is None:
            return self.value(f"vector.load {place} : {buffer.type}, {self.vector}")
        types = f"{buffer.type}, vector<{self.lanes}xi1>, {self.vector} into {self.vector}"
        return self.value(f"vector.maskedload {place}, {mask}, {self.splat(0)} : {types}")

    def broadcast(self, buffer: Buffer, at: Index) -> str:
        scalar = self.value(f"memref.load {buffer.name}[{self.index(at)}] : {buffer.type}")
        return self.value(f"vector.broadcast {scalar} : f32 to {self.vector}")

    def store(self, value: str, buffer: Buffer, at: Index, mask: str | None = None) -> None:
        place = f"{buffer.name}[{self.index(at)}]"
        if mask is None:
            self._lines.append(f"vector.store {value}, {place} : {buffer.type}, {self.vector}")
        else:
            types = f"{buffer.type}, vector<{self.lanes}xi1>, {self.vector}"
            self._lines.append(f"vector.maskedstore {place}, {mask}, {value} : {types}")

    def prefetch(self, buffer: Buffer, at: Index) -> None:
        self._lines.append(f"memref.prefetch {buffer.name}[{self.index(at)}], read, locality<2>, data : {buffer.type}")

    def each(self, start: Index, stop: Index, body: Callable[[str], None]) -> None:
        counter = self._fresh()
        self._lines.append(f"scf.for {counter} = {self.index(start)} to {self.index(stop)} step {self.index(1)} {{")
        body(counter)
        self._lines.append("}")

    def fold(self, count: int, initial: list[str], body: Callable[[Index, list[str]], list[str]]) -> list[str]:
        """A loop that carries vectors from each iteration to the next."""
        if count <= 1:
            return body(0, initial) if count else initial
        result, counter, carried = self._fresh(), self._fresh(), [self._fresh() for _ in initial]
        types = ", ".join([self.vector] * len(initial))
        bindings = ", ".join(f"{name} = {value}" for name, value in zip(carried, initial, strict=True))
        bounds = f"{self.index(0)} to {self.index(count)} step {self.index(1)}"
        self._lines.append(
            f"{result}:{len(initial)} = scf.for {counter} = {bounds} iter_args({bindings}) -> ({types}) {{"
        )
        updated = body(counter, carried)
        self._lines += [f"scf.yield {', '.join(updated)} : {types}", "}"]
        return [f"{result}#{position}" for position in range(len(initial))]

    def if_below(self, value: Index, limit: Index, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        condition = self.value(f"arith.cmpi slt, {self.index(value)}, {self.index(limit)} : index")
        self._lines.append(f"scf.if {condition} {{")
        then()
        self._lines.append("} else {")
        otherwise()
        self._lines.append("}")

    def finish(self, name: str, grid: tuple[int, int]) -> str:
        """The executable, and a function `name` that dispatches it on tensors."""
        *operands, _ = self._shapes
        *operand_types, result_type = map(tensor_type, self._shapes.values())
        bindings = ", ".join(f"{buffer.name}_binding: !stream.binding" for buffer in self.buffers.values())
        subspans = [
            f"{buffer.name} = stream.binding.subspan {buffer.name}_binding[{self.index(0)}]"
            f" : !stream.binding -> {buffer.type}"
            for buffer in self.buffers.values()
        ]
        constants = [f"{value} = arith.constant {literal}" for literal, value in self._constants.items()]
        body = "\n".join([*constants, *subspans, *self._lines])
        parameters = ", ".join(f"%{operand}: {type_}" for operand, type_ in zip(operands, operand_types, strict=True))
        return f"""
stream.executable private @{name}_executable {{
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
    %x = arith.constant {grid[0]} : index
    %y = arith.constant {grid[1]} : index
    %z = arith.constant 1 : index
    stream.return %x, %y, %z : index, index, index
  }}
  builtin.module {{
    func.func @{name}({bindings}) {{
      {body}
      return
    }}
  }}
}}
util.func private @{name}({parameters}) -> {result_type} {{
  %result = flow.dispatch @{name}_executable::@{name}({", ".join(f"%{operand}" for operand in operands)})
    : ({", ".join(operand_types)}) -> {result_type}
  util.return %result : {result_type}
}}
"""

    def _constant(self, literal: str) -> str:
        return self._constants.setdefault(literal, f"%c{len(self._constants)}")

    def _fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"
