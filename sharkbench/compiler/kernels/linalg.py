"""Writes a function of linalg ops on tensors. A loop is named by a letter, as in einsum."""

from collections.abc import Mapping

import numpy as np

from sharkbench.compiler.kernels.emitter import Shape, tensor_type


class Function:
    """Tensors go by their names. An extent is a number, or an index value such as "%v3"."""

    def __init__(self, **arguments: tuple[Shape, str]) -> None:
        self.types = {name: tensor_type(*described) for name, described in arguments.items()}
        self._parameters = ", ".join(f"%{name}: {type_}" for name, type_ in self.types.items())
        self._lines: list[str] = []

    def value(self, op: str, type_: str) -> str:
        name = f"v{len(self.types)}"
        self.types[name] = type_
        self._lines.append(f"%{name} = {op}")
        return name

    def index(self, number: int) -> str:
        return "%" + self.value(f"arith.constant {number} : index", "index")

    def float(self, number: object) -> str:
        return "%" + self.value(
            f"arith.constant 0x{int(np.array(number, np.float32).view(np.uint32)):08X} : f32", "f32"
        )

    def reshape(self, name: str, shape: Shape) -> str:
        type_ = tensor_type(shape, self._element(name))
        return self.value(f"flow.tensor.reshape %{name} : {self.types[name]} -> {type_}", type_)

    def generic(
        self,
        loops: str,
        extents: Mapping[str, int | str],
        inputs: Mapping[str, str],
        body: str,
        over: str = "",
        start: str | None = None,
        element: str = "f32",
    ) -> str:
        """In `body`, %a_ is an element of the input a, %r is the index of loop r, and %out is the result.

        A reduction `over` some loops sees its result so far as %sum, which begins as zero or as `start`.
        """
        every, sizes = loops + over, [extents[loop] for loop in loops]
        type_ = f"tensor<{''.join('?x' if isinstance(size, str) else f'{size}x' for size in sizes)}{element}>"
        dynamic = ", ".join(size for size in sizes if isinstance(size, str))
        out = start or self.value(f"tensor.empty({dynamic}) : {type_}", type_)
        if over and not start:
            zero = self.value(f"arith.constant {'0.0' if element == 'f32' else 0} : {element}", element)
            out = self.value(f"linalg.fill ins(%{zero} : {element}) outs(%{out} : {type_}) -> {type_}", type_)
        maps = ", ".join(
            f"affine_map<({', '.join(every)}) -> ({', '.join(each)})>" for each in (*inputs.values(), loops)
        )
        kinds = ", ".join('"reduction"' if loop in over else '"parallel"' for loop in every)
        operands = f"{', '.join(f'%{name}' for name in inputs)} : {', '.join(self.types[name] for name in inputs)}"
        elements = "".join(f"%{name}_: {self._element(name)}, " for name in inputs)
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
        )

    def largest(self, name: str, shape: Shape, plus: int, limit: int) -> str:
        """The largest of a tensor of integers, plus a constant, as an extent."""
        loops = "ab"[: len(shape)]
        found = self.generic("", {}, {name: loops}, f"%out = arith.maxsi %{name}_, %sum : i64", loops, element="i64")
        found = self.value(f"tensor.extract %{found}[] : tensor<i64>", "i64")
        found = self.value(f"arith.index_cast %{found} : i64 to index", "index")
        found = self.value(f"arith.addi %{found}, {self.index(plus)} : index", "index")
        return "%" + self.value(f"arith.minsi %{found}, {self.index(limit)} : index", "index")

    def finish(self, name: str, result: str) -> str:
        body = "\n".join([*self._lines, f"util.return %{result} : {self.types[result]}"])
        return f"util.func private @{name}({self._parameters}) -> {self.types[result]} {{\n{body}\n}}\n"

    def _element(self, name: str) -> str:
        return self.types[name].removeprefix("tensor<").rpartition("x")[2].removesuffix(">")
