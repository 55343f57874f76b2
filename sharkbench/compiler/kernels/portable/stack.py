"""The tensor that a loop fills row by row. IREE would copy one that the loop carries at every round.

So it lies in a global, where it is changed in place.
"""

from dataclasses import dataclass
from itertools import count

from sharkbench.compiler.kernels.portable.linalg import Function
from sharkbench.compiler.kernels.sizes import Dynamic, Shape, TensorType, tensor_type


@dataclass(frozen=True)
class Stack:
    """Each function takes the dynamic sizes of `shape` first. `put` then takes a row's number, and the row."""

    symbol: str
    shape: Shape
    element: str

    @property
    def sizes(self) -> list[Dynamic]:
        return [size for size in self.shape if not isinstance(size, int)]

    def functions(self) -> str:
        """SYMBOL.begin, SYMBOL.put and SYMBOL.whole."""
        arguments, type_ = (Dynamic("argument", (each,)) for each in count()), tensor_type(self.shape, self.element)
        shape = tuple(size if isinstance(size, int) else next(arguments) for size in self.shape)
        begin, whole = Function(len(self.sizes), []), Function(len(self.sizes), [])
        put = Function(len(self.sizes) + 1, [TensorType("row", shape[1:], self.element)])

        def load(f: Function) -> str:
            return f.with_sizes(f.value(f"util.global.load @{self.symbol} : {type_}", type_, shape))

        stored = {begin: begin.allocated(shape, self.element), put: put.with_row(load(put), next(arguments), "row")}
        for f, name in stored.items():
            f.effect(f"util.global.store %{name}, @{self.symbol} : {type_}")
        ends = {"begin": (begin, None), "put": (put, None), "whole": (whole, load(whole))}
        texts = (f.finish(f"{self.symbol}.{name}", result) for name, (f, result) in ends.items())
        return f"util.global private mutable @{self.symbol} : {type_}\n{''.join(texts)}"
