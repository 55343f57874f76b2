"""Layer and RMS norm. A row is read from memory once, and its variance about its mean loses no digits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.functions import sum_of_lanes
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Schedule, workgroups_for
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Index, Operand, Size, Vector

# Independent sums, so that an addition need not wait for the one before.
CHAINS = 4
FLOPS_PER_ELEMENT = 8


@dataclass(frozen=True)
class LayerNorm(Kernel):
    x: Shape
    gain: Shape | None
    bias: Shape | None
    eps: float
    is_centred: bool = True

    @property
    def flops(self) -> int:
        return FLOPS_PER_ELEMENT * math.prod(self.result)

    def emit(self, name: str, schedule: Schedule) -> str:
        rows, width = self.x
        emit = self.emitter(schedule)
        workgroups = workgroups_for(rows, width)
        for row in emit.loop(*share(emit.workgroup, rows, workgroups)):
            self._one_row(emit, row * width)
        return emit.finish(name, workgroups)

    def _one_row(self, emit: Emitter, row_at: Index) -> None:
        width, buffers = self.x[1], emit.buffers
        mean = self._average(emit, row_at, 0.0, Vector.__add__) if self.is_centred else 0.0
        variance = self._average(emit, row_at, mean, lambda value, total: (value - mean).fma(value - mean, total))
        scale = 1.0 / (variance + self.eps).apply("math.sqrt")
        for column in emit.loop(0, width, emit.lanes):
            for count in emit.extent(column, width, emit.lanes):
                value = (buffers["x"].load(row_at + column, count) - mean) * scale
                if self.gain:
                    value = value * buffers["gain"].load(column, count)
                if self.bias:
                    value = value + buffers["bias"].load(column, count)
                buffers["result"].store(row_at + column, value, count)

    def _average(
        self, emit: Emitter, row_at: Index, neutral: Operand, add: Callable[[Vector, Vector], Vector]
    ) -> Vector:
        width, stride = self.x[1], CHAINS * emit.lanes

        def add_span(start: Size, totals: list[Vector], span: int = stride) -> list[Vector]:
            lanes = range(0, span, emit.lanes)
            values = [emit.buffers["x"].load(row_at + start + lane, span - lane, neutral) for lane in lanes]
            return [*map(add, values, totals), *totals[len(values) :]]

        rest = width % stride
        first, *others = add_span(width - rest, emit.fold(0, width - rest, [0.0] * CHAINS, add_span, stride), rest)
        return sum_of_lanes(sum(others, first)) / width


@dataclass(frozen=True)
class RmsNorm(LayerNorm):
    bias: None = field(default=None, init=False)
    is_centred: bool = field(default=False, init=False)
