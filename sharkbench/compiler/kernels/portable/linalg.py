"""Writes a function of linalg ops on tensors. A loop is named by a letter, as in einsum."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.sizes import Dynamic, Shape, TensorType, tensor_type
from sharkbench.compiler.kernels.values import Body, Vector

# The size of each loop, by its letter; or the shape of the result.
Extents = Mapping[str, Any] | Shape
# Each tensor, with an expression of the loops for each of its axes.
Inputs = Mapping[str, Sequence[str]]


class Scalars(Body):
    """Lets what is written for vectors work on one element."""

    def __init__(self) -> None:
        super().__init__(lanes=1)

    def fresh(self) -> str:
        return super().fresh().replace("%", "%scalar_")

    def vector_type(self, element: str = "f32") -> str:
        return element

    def constant(self, literal: str) -> str:
        return self.value(f"arith.constant {literal.removeprefix('dense<').replace('>', '')}")

    def widened(self, name: str, element: str) -> Vector:
        op = "sitofp" if element[0] == "i" else "extf"
        return Vector(self, name if element == "f32" else self.value(f"arith.{op} {name} : {element} to f32"))

    def giving(self, result: Vector, element: str = "f32") -> str:
        """The lines so far, as the body of a generic op."""
        op = "bitcast" if element == "f32" else "truncf"
        return "\n".join([*self.lines, f"%out = arith.{op} {result.name} : f32 to {element}"])


class Function:
    """Tensors go by their names. An extent is a number, a Dynamic, or an index value such as "%v3"."""

    def __init__(self, size_count: int, inputs: list[TensorType]) -> None:
        self.shapes = {each.name: each.shape for each in inputs}
        self.types = {each.name: tensor_type(each.shape, each.element) for each in inputs}
        self._parameters = [f"%size{number}: index" for number in range(size_count)]
        self._parameters += [f"%{name}: {type_}" for name, type_ in self.types.items()]
        self._sizes = Body(0)
        self._lines: list[str] = []

    def value(self, op: str, type_: str, shape: Sequence[Any] = ()) -> str:
        name = f"t{len(self.types)}"
        self.types[name], self.shapes[name] = type_, tuple(shape)
        self._lines.append(f"%{name} = {op}")
        return name

    def index(self, extent: int | Dynamic | str) -> str:
        return extent if isinstance(extent, str) else self._sizes.index(extent)

    def float(self, number: object) -> str:
        bits = int(np.array(number, np.float32).view(np.uint32))
        return "%" + self.value(f"arith.constant 0x{bits:08X} : f32", "f32")

    def constant(self, array: np.ndarray) -> str:
        type_ = tensor_type(array.shape)
        digits = array.astype("<f4").tobytes().hex()
        return self.value(f'arith.constant dense<"0x{digits}"> : {type_}', type_, array.shape)

    def empty(self, shape: Sequence[Any], element: str = "f32") -> str:
        type_ = tensor_type(shape, element)
        return self.value(f"tensor.empty({self._dynamic(shape)}) : {type_}", type_, shape)

    def filled(self, shape: Sequence[Any], number: object = 0, element: str = "f32") -> str:
        type_ = tensor_type(shape, element)
        fill = self.float(number) if element == "f32" else "%" + self.value(f"arith.constant 0 : {element}", element)
        out = self.empty(shape, element)
        return self.value(f"linalg.fill ins({fill} : {element}) outs(%{out} : {type_}) -> {type_}", type_, shape)

    def reshape(self, name: str, shape: Shape) -> str:
        type_ = tensor_type(shape, self.element(name))
        before, after = (f"{{{sizes}}}" if sizes else "" for sizes in map(self._dynamic, (self.shapes[name], shape)))
        return self.value(f"flow.tensor.reshape %{name} : {self.types[name]}{before} -> {type_}{after}", type_, shape)

    def sealed(self, name: str) -> str:
        """The same tensor, but IREE fuses nothing more with what made it. The two reshapes cancel out afterwards."""
        shape, type_ = self.shapes[name], self.types[name]
        flat = (math.prod(shape),)
        flat_type, groups = tensor_type(flat, self.element(name)), [list(range(len(shape)))]
        collapse = f"tensor.collapse_shape %{name} {groups} : {type_} into {flat_type}"
        return self.reshape(self.value(collapse, flat_type, flat), shape)

    def corner(self, name: str, shape: Sequence[Any], steps: Sequence[int]) -> str:
        type_ = tensor_type(shape, self.element(name))
        sizes = ", ".join(str(size) if isinstance(size, int) else self.index(size) for size in shape)
        place = f"{[0] * len(shape)} [{sizes}] {list(steps)}"
        return self.value(f"tensor.extract_slice %{name}{place} : {self.types[name]} to {type_}", type_, shape)

    def padded(self, image: str, padding: Sequence[int], fill: object) -> str:
        """`padding` is top, bottom, left and right, of a channels-last image."""
        if not any(padding):
            return image
        (images, height, width, channels), (top, bottom, left, right) = self.shapes[image], padding
        element, shape = self.element(image), (images, height + top + bottom, width + left + right, channels)
        type_, value = tensor_type(shape, element), self.float(fill)
        if element != "f32":
            value = "%" + self.value(f"arith.truncf {value} : f32 to {element}", element)
        return self.value(
            f"""tensor.pad %{image} low[0, {top}, {left}, 0] high[0, {bottom}, {right}, 0] {{
              ^bb0(%n: index, %y: index, %x_: index, %c: index): tensor.yield {value} : {element}
            }} : {self.types[image]} to {type_}""",
            type_,
            shape,
        )

    def generic(
        self,
        loops: str,
        extents: Extents,
        inputs: Inputs,
        body: str,
        over: str = "",
        start: str | None = None,
        element: str = "f32",
    ) -> str:
        """In `body`, %a_ is an element of the input a, %r is the index of loop r, and %out is the result.

        A reduction `over` some loops sees its result so far as %sum, which begins as zero or as `start`.
        """
        every, sizes = loops + over, extents if isinstance(extents, tuple) else [extents[loop] for loop in loops]
        type_ = tensor_type(sizes, element)
        out = start or (self.filled(sizes, 0, element) if over else self.empty(sizes, element))
        maps = ", ".join(
            f"affine_map<({', '.join(every)}) -> ({', '.join(each)})>" for each in (*inputs.values(), loops)
        )
        kinds = ", ".join('"reduction"' if loop in over else '"parallel"' for loop in every)
        operands = f"{', '.join(f'%{name}' for name in inputs)} : {', '.join(self.types[name] for name in inputs)}"
        elements = "".join(f"%{name}_: {self.element(name)}, " for name in inputs)
        indices = "\n".join(f"%{loop} = linalg.index {number} : index" for number, loop in enumerate(every))
        return self.value(
            f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            {f"ins({operands})" if inputs else ""} outs(%{out} : {type_}) {{
              ^bb0({elements}%sum: {element}):
              {indices}
              {body}
              linalg.yield %out : {element}
            }} -> {type_}""",
            type_,
            sizes,
        )

    def compute(self, loops: str, extents: Extents, inputs: Inputs, function: Any, **more: Any) -> str:
        """A generic op. `function` gets each input's element in fp32, and last the result so far of a reduction."""
        body = Scalars()
        operands = [body.widened(f"%{name}_", self.element(name)) for name in inputs]
        result = function(*operands, *[Vector(body, "%sum")] * bool(more.get("over")))
        return self.generic(loops, extents, inputs, body.giving(result, more.get("element", "f32")), **more)

    def contract(self, loops: str, over: str, extents: Extents, inputs: Inputs) -> str:
        return self.compute(loops, extents, inputs, lambda left, right, total: total + left * right, over=over)

    def largest(self, name: str, shape: Shape, plus: int, limit: int) -> str:
        """The largest of a tensor of integers, plus a constant, as an extent."""
        loops = "ab"[: len(shape)]
        found = self.generic("", {}, {name: loops}, f"%out = arith.maxsi %{name}_, %sum : i64", loops, element="i64")
        found = self.value(f"tensor.extract %{found}[] : tensor<i64>", "i64")
        found = self.value(f"arith.index_cast %{found} : i64 to index", "index")
        found = self.value(f"arith.addi %{found}, {self.index(plus)} : index", "index")
        return "%" + self.value(f"arith.minsi %{found}, {self.index(limit)} : index", "index")

    def finish(self, name: str, result: str) -> str:
        body = "\n".join([*self._sizes.opening(), *self._lines, f"util.return %{result} : {self.types[result]}"])
        return f"util.func private @{name}({', '.join(self._parameters)}) -> {self.types[result]} {{\n{body}\n}}\n"

    def element(self, name: str) -> str:
        return self.types[name].removeprefix("tensor<").rpartition("x")[2].removesuffix(">")

    def _dynamic(self, shape: Sequence[Any]) -> str:
        return ", ".join(self.index(size) for size in shape if not isinstance(size, int))


class LinalgKernel(Kernel):
    @abstractmethod
    def build(self, f: Function) -> str:
        """Gives the name of the result."""

    def emit(self, name: str) -> str:
        f = Function(self.size_count, self.inputs)
        return f.finish(name, self.build(f))
