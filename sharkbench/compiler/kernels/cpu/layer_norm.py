"""Layer and RMS norm. A row is read from memory once, and its variance about its mean loses no digits."""

import math
from collections.abc import Callable

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import sum_of_lanes
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.values import Index, Operand, Size, Vector
from sharkbench.ops import schemas

# Independent sums, so that an addition need not wait for the one before.
CHAINS = 4
FLOPS_PER_ELEMENT = 8


@kernel_for(schemas.RmsNorm, backend="cpu")
class RmsNorm(CpuKernel, schemas.RmsNorm):
    def flops(self) -> int:
        return FLOPS_PER_ELEMENT * math.prod(self.result)

    def write(self, emit: Emitter) -> None:
        rows, width = self.x
        for row in emit.streamed(rows, width):
            self._one_row(emit, row * width)

    def _one_row(self, emit: Emitter, row_at: Index) -> None:
        row = emit["x"], row_at, self.x[1]
        mean = _average(emit, *row, 0.0, Vector.__add__) if isinstance(self, schemas.LayerNorm) else 0.0
        scale = inverse_rms(emit, *row, self.eps, mean)
        for column, count in emit.spans(self.x[1]):
            value = (emit["x"].load(row_at + column, count) - mean) * scale
            if self.gain:
                value = value * emit["gain"].load(column, count)
            if "bias" in self.operands:
                value = value + emit["bias"].load(column, count)
            emit["result"].store(row_at + column, value, count)


@kernel_for(schemas.LayerNorm, backend="cpu")
class LayerNorm(RmsNorm, schemas.LayerNorm):
    """It also subtracts the mean, and adds a bias."""


def inverse_rms(emit: Emitter, x: Buffer, at: Index, width: int, eps: float, mean: Operand = 0.0) -> Vector:
    variance = _average(emit, x, at, width, mean, lambda value, total: (value - mean).fma(value - mean, total))
    return 1.0 / (variance + eps).apply("math.sqrt")


def _average(emit: Emitter, x: Buffer, at: Index, width: int, neutral: Operand, add: Callable[..., Vector]) -> Vector:
    stride = CHAINS * emit.lanes

    def add_span(start: Size, totals: list[Vector], span: int = stride) -> list[Vector]:
        values = [x.load(at + start + lane, span - lane, neutral) for lane in range(0, span, emit.lanes)]
        return [*map(add, values, totals), *totals[len(values) :]]

    rest = width % stride
    first, *others = add_span(width - rest, emit.fold(0, width - rest, [0.0] * CHAINS, add_span, stride), rest)
    return sum_of_lanes(sum(others, first)) / width
