"""Writes a function of linalg ops on tensors. A loop is named by a letter, as in einsum."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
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

    def effect(self, op: str) -> None:
        self._lines.append(op)

    def call(self, function: str, sizes: Sequence[Any], *tensors: str, gives: TensorType | None = None) -> Any:
        values = ", ".join([*map(self.index, sizes), *(f"%{name}" for name in tensors)])
        types = ", ".join(["index"] * len(sizes) + [self.types[name] for name in tensors])
        op = f"util.call @{function}({values}) : ({types})"
        if not gives:
            return self.effect(f"{op} -> ()")
        type_ = tensor_type(gives.shape, gives.element)
        return self.with_sizes(self.value(f"{op} -> {type_}", type_, gives.shape))

    def index(self, extent: int | Dynamic | str) -> str:
        return extent if isinstance(extent, str) else self._sizes.index(extent)

    def float(self, number: object) -> str:
        bits = int(np.array(number, np.float32).view(np.uint32))
        return "%" + self.value(f"arith.constant 0x{bits:08X} : f32", "f32")

    def reciprocal(self, extent: Any) -> str:
        """As a float, which the body of a generic op may use."""
        number = self.value(f"arith.index_cast {self.index(extent)} : index to i32", "i32")
        number = self.value(f"arith.sitofp %{number} : i32 to f32", "f32")
        return "%" + self.value(f"arith.divf {self.float(1)}, %{number} : f32", "f32")

    def constant(self, array: np.ndarray) -> str:
        type_ = tensor_type(array.shape)
        digits = array.astype("<f4").tobytes().hex()
        return self.value(f'arith.constant dense<"0x{digits}"> : {type_}', type_, array.shape)

    def empty(self, shape: Sequence[Any], element: str = "f32") -> str:
        type_ = tensor_type(shape, element)
        return self.value(f"tensor.empty({self.dynamic_sizes(shape)}) : {type_}", type_, shape)

    def allocated(self, shape: Sequence[Any], element: str) -> str:
        """Unlike an empty tensor, it is never merged with another."""
        type_, sizes = tensor_type(shape, element), self.dynamic_sizes(shape)
        return self.value(f"flow.tensor.alloca : {type_}{f'{{{sizes}}}' if sizes else ''}", type_, shape)

    def filled(self, shape: Sequence[Any], number: object = 0, element: str = "f32") -> str:
        type_ = tensor_type(shape, element)
        fill = self.float(number) if element == "f32" else "%" + self.value(f"arith.constant 0 : {element}", element)
        out = self.empty(shape, element)
        return self.value(f"linalg.fill ins({fill} : {element}) outs(%{out} : {type_}) -> {type_}", type_, shape)

    def reshape(self, name: str, shape: Shape) -> str:
        type_ = tensor_type(shape, self.element(name))
        before, after = (
            f"{{{sizes}}}" if sizes else "" for sizes in map(self.dynamic_sizes, (self.shapes[name], shape))
        )
        return self.value(f"flow.tensor.reshape %{name} : {self.types[name]}{before} -> {type_}{after}", type_, shape)

    def with_sizes(self, name: str) -> str:
        """For a tensor whose dynamic sizes IREE cannot trace."""
        type_, sizes = self.types[name], self.dynamic_sizes(self.shapes[name])
        return (
            self.value(f"flow.tensor.tie_shape %{name} : {type_}{{{sizes}}}", type_, self.shapes[name])
            if sizes
            else name
        )

    def sealed(self, name: str) -> str:
        """The same tensor, but IREE fuses nothing more with what made it. The two reshapes cancel out afterwards."""
        shape, type_ = self.shapes[name], self.types[name]
        flat = (math.prod(shape),)
        flat_type, groups = tensor_type(flat, self.element(name)), [list(range(len(shape)))]
        collapse = f"tensor.collapse_shape %{name} {groups} : {type_} into {flat_type}"
        return self.reshape(self.value(collapse, flat_type, flat), shape)

    def strided(self, name: str, loops: str, extents: Extents, layout: Sequence[Any]) -> str:
        """What lies in a flattened tensor at an offset, and with a stride for each loop."""
        flat, strides = self.reshape(name, (math.prod(self.shapes[name]),)), [f"s{loop}" for loop in loops]
        place = " + ".join(f"d{loop} * s{loop}" for loop in loops)
        given = f"(d{', d'.join(loops)})[offset, {', '.join(strides)}]"
        body = f"""%at = affine.apply affine_map<{given} -> (offset + {place})>
            (%{", %".join(loops)})[{", ".join(map(self.index, layout))}]
            %out = tensor.extract %{flat}[%at] : {self.types[flat]}"""
        return self.generic(loops, extents, {}, body, element=self.element(name))

    def counting(self, shape: Shape) -> str:
        return self.constant(np.arange(math.prod(shape)).reshape(shape))

    def corner(self, name: str, shape: Sequence[Any], steps: Sequence[int]) -> str:
        type_ = tensor_type(shape, self.element(name))
        place = f"{[0] * len(shape)} [{self._sizes_of(shape)}] {list(steps)}"
        return self.value(f"tensor.extract_slice %{name}{place} : {self.types[name]} to {type_}", type_, shape)

    def columns(self, name: str, first: int, count: int) -> str:
        """A slice of the last axis."""
        shape = (*self.shapes[name][:-1], count)
        place = f"{[0] * (len(shape) - 1) + [first]} [{self._sizes_of(shape)}] {[1] * len(shape)}"
        type_ = tensor_type(shape, self.element(name))
        return self.value(f"tensor.extract_slice %{name}{place} : {self.types[name]} to {type_}", type_, shape)

    def row(self, name: str, number: Any) -> str:
        shape = self.shapes[name][1:]
        type_ = tensor_type(shape, self.element(name))
        op = f"tensor.extract_slice %{name}{self._row_place(name, number)} : {self.types[name]} to {type_}"
        return self.value(op, type_, shape)

    def with_row(self, name: str, number: Any, row: str) -> str:
        place, types = self._row_place(name, number), f"{self.types[row]} into {self.types[name]}"
        op = f"tensor.insert_slice %{row} into %{name}{place} : {types}"
        return self.value(op, self.types[name], self.shapes[name])

    def loop(self, rounds: Any, first: list[str], body: Callable[[str, list[str]], list[str]]) -> list[str]:
        """`body` gets the round's number and the carried tensors, and gives the next ones."""
        label, types = f"loop{len(self.types)}", ", ".join(self.types[name] for name in first)
        carried, results = ([f"{label}{mark}{place}" for place in range(len(first))] for mark in "_#")
        for names in (carried, results):
            self.types |= {name: self.types[like] for name, like in zip(names, first, strict=True)}
            self.shapes |= {name: self.shapes[like] for name, like in zip(names, first, strict=True)}
        bounds = f"%{label}_round = {self.index(0)} to {self.index(rounds)} step {self.index(1)}"
        bindings = ", ".join(map("%{} = %{}".format, carried, first))
        self.effect(f"%{label}:{len(first)} = scf.for {bounds} iter_args({bindings}) -> ({types}) {{")
        self.effect(f"scf.yield %{', %'.join(body(f'%{label}_round', carried))} : {types} }}")
        return results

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
            f"""tensor.pad %{image} low[0, {top}, {left}, 0] high[{self._sizes_of([0, bottom, right, 0])}] {{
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

    def finish(self, name: str, result: str | list[str] | None) -> str:
        results = [result] if isinstance(result, str) else result or []
        type_ = f"({', '.join(self.types[each] for each in results)})"
        given = f"%{', %'.join(results)} : {type_[1:-1]}" * bool(results)
        body = "\n".join([*self._sizes.opening(), *self._lines, f"util.return {given}"])
        return f"util.func private @{name}({', '.join(self._parameters)}) -> {type_} {{\n{body}\n}}\n"

    def element(self, name: str) -> str:
        return self.types[name].removeprefix("tensor<").rpartition("x")[2].removesuffix(">")

    def _sizes_of(self, shape: Sequence[Any]) -> str:
        return ", ".join(str(size) if isinstance(size, int) else self.index(size) for size in shape)

    def _row_place(self, name: str, number: Any) -> str:
        _, *rest = self.shapes[name]
        return f"[{self._sizes_of([number, *[0] * len(rest)])}] [{self._sizes_of([1, *rest])}] {[1] * (1 + len(rest))}"

    def dynamic_sizes(self, shape: Sequence[Any]) -> str:
        return ", ".join(self.index(size) for size in shape if not isinstance(size, int))


class LinalgKernel(Kernel):
    @abstractmethod
    def build(self, f: Function) -> str | list[str]:
        """Gives the name of the result, or of each."""

    def emit(self, name: str) -> str:
        f = Function(self.size_count, self.inputs)
        return f.finish(name, self.build(f))
