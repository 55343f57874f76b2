"""A formula of matrices, rows and columns in one pass, with a sum or a maximum of what it gives."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.emitter import STREAMED_FLOATS, Emitter, share
from sharkbench.compiler.kernels.functions import POINTWISE_FUNCTIONS, across_lanes
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.sizes import TensorType, pieces_of
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.ops import training
from sharkbench.ops.formula import evaluate

# Independent sums, so that an addition need not wait for the one before.
CHAINS = 4
# The columns' sums are made in at most so many parts, each of at least so many rows, and of at most so many columns.
MAX_PARTS, MIN_PART_ROWS, PART_COLUMNS = 64, 64, 4096


@kernel_for(training.Pointwise, backend="cpu")
class Pointwise(CpuKernel, training.Pointwise):
    def dispatches(self) -> list[Kernel]:
        rows, columns = self.sizes
        if not self.reduce or self.axis or (parts := min(MAX_PARTS, rows // MIN_PART_ROWS)) < 2:
            return [self]
        sums = TensorType("a", (parts, columns))
        operands: dict[str, Any] = dict.fromkeys(training.VARIABLES) | {"a": sums.shape}
        return [replace(self, output=sums), replace(self, **operands, tensors=(sums,), formula="a", sizes=sums.shape)]

    def write(self, emit: Emitter) -> None:
        rows, columns = self.sizes
        if self.reduce and not self.axis:
            self._sum_columns(emit)
            return
        for row in emit.shared(rows, min(rows, pieces_of(rows * columns, STREAMED_FLOATS))):
            fixed = self._of_row(emit, row)
            if self.reduce:
                emit["result"].store(row, self._reduced(emit, row, fixed), 1)
                continue
            for column, count in emit.spans(columns):
                emit["result"].store(row * columns + column, self._value(emit, row, fixed, column, count), count)

    def _of_row(self, emit: Emitter, row: Index) -> dict[str, Vector]:
        """The operands that are the same all along a row."""
        shapes = self._matrices().items()
        return {name: emit[name].broadcast(row if rows > 1 else 0) for name, (rows, columns) in shapes if columns == 1}

    def _matrices(self) -> dict[str, tuple[int, int]]:
        return {each.name: training.as_matrix(each.shape) for each in self.tensors}

    def _value(self, emit: Emitter, row: Index, fixed: dict[str, Vector], column: Size, count: int) -> Vector:
        loaded = {
            name: emit[name].load(row * columns + column if rows > 1 else column, count)
            for name, (rows, columns) in self._matrices().items()
            if name not in fixed
        }
        return evaluate(self.formula, fixed | loaded, POINTWISE_FUNCTIONS)

    def _reduced(self, emit: Emitter, row: Index, fixed: dict[str, Vector]) -> Vector:
        columns, stride = self.sizes[1], CHAINS * emit.lanes
        neutral, combine = (0.0, Vector.__add__) if self.reduce == "sum" else (-math.inf, Vector.maximum)

        def add(start: Size, totals: list[Vector], span: int = stride) -> list[Vector]:
            values = []
            for lane in range(0, span, emit.lanes):
                value = self._value(emit, row, fixed, start + lane, count := span - lane)
                values.append(value if count >= emit.lanes else (emit.lane_numbers() < count).select(value, neutral))
            return [*map(combine, totals, values), *totals[len(values) :]]

        whole = columns - columns % stride
        totals = add(whole, emit.fold(0, whole, [neutral] * CHAINS, add, stride), columns - whole)
        return across_lanes(combine, reduce(combine, totals))

    def _sum_columns(self, emit: Emitter) -> None:
        """Rows are read in order, a few at a time, and their sums stay in the first-level cache."""
        (rows, columns), (parts, _), result = self.sizes, self.result, emit["result"]
        part, block = emit.grid(parts, pieces_of(columns, PART_COLUMNS))
        first, end = share(part, rows, parts)
        left, whole = block * PART_COLUMNS, first + (end - first) // CHAINS * CHAINS

        def add(own: list[Index], is_first: bool = False) -> None:
            fixed = [self._of_row(emit, row) for row in own]
            for column in emit.loop(left, (left + PART_COLUMNS).at_most(columns), emit.lanes):
                for count in emit.extent(column, columns, emit.lanes):
                    at = part * columns + column
                    values = [self._value(emit, *each, column, count) for each in zip(own, fixed, strict=True)]
                    result.store(
                        at, 0.0 if is_first else reduce(Vector.__add__, values) + result.load(at, count), count
                    )

        add([], is_first=True)
        for row in emit.loop(first, whole, CHAINS):
            add([row + step for step in range(CHAINS)])
        for row in emit.loop(whole, end):
            add([row])
