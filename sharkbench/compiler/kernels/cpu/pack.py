"""Packs weights that change into the GEMM's panels, at each call."""

import math
from dataclasses import fields
from typing import Any

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.gemm import Gemm
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import transposed
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.sizes import TensorType, pieces_of
from sharkbench.compiler.kernels.values import Index
from sharkbench.compiler.packing import Packing
from sharkbench.ops import schemas, training
from sharkbench.ops.op import Ints

# So many rows of the source are read side by side, and so many floats of each before the next workgroup goes on.
ROWS, RUN = 16, 1024


class Pack(CpuKernel):
    """Its first operand holds `packing`'s tensor, as `layout` of a strided matmul says."""

    packing: Packing
    layout: Ints

    def write(self, emit: Emitter) -> None:
        (self._copy if self.layout[2] == 1 else self._transpose)(emit)

    def _source(self, panel: Index, tap: Index) -> tuple[Index, Index]:
        """Where a panel's group starts for one tap of the window, and its first output within that group."""
        offset, of_group, _, of_line, of_column, _ = self.layout
        group, within_group = divmod(panel, self.result[0] // self.packing.groups)
        line, column = divmod(tap, self.packing.shape[2])
        return group * of_group + line * of_line + column * of_column + offset, within_group * self.packing.columns

    def _copy(self, emit: Emitter) -> None:
        (panels, depth, columns), (outputs, _, _, inputs) = self.result, self.packing.shape
        source, each = emit[self.tensors[0].name], max(RUN * 4 // columns, 1)
        rows = max(ROWS, RUN * ROWS // (panels * columns))
        first, block = emit.grid(pieces_of(depth, rows), pieces_of(panels, each))
        for panel in emit.loop(block * each, (block * each + each).at_most(panels)):
            for row in emit.loop(first * rows, (first * rows + rows).at_most(depth)):
                start, output = self._source(panel, row // inputs)
                at, to = start + output + row % inputs * self.layout[5], (panel * depth + row) * columns
                for width in emit.extent(output, outputs // self.packing.groups, columns):
                    for lane in range(0, columns, emit.lanes):
                        emit["result"].store(to + lane, source.load(at + lane, width - lane) if lane < width else 0.0)

    def _transpose(self, emit: Emitter) -> None:
        """Outputs past a group's last repeat it. No matmul stores their sums."""
        (panels, depth, columns), (outputs, *window, inputs) = self.result, self.packing.shape
        source, last = emit[self.tensors[0].name], outputs // self.packing.groups - 1
        panel, tap, block = emit.grid(panels, math.prod(window), pieces_of(inputs, RUN))
        start, output = self._source(panel, tap)
        for lane in emit.loop(0, columns, emit.lanes):
            starts = [start + (output + lane + row).at_most(last) * self.layout[2] for row in range(emit.lanes)]
            for first in emit.loop(block * RUN, (block * RUN + RUN).at_most(inputs), emit.lanes):
                for count in emit.extent(first, inputs, emit.lanes):
                    to = (panel * depth + tap * inputs + first) * columns + lane
                    for row, vector in enumerate(transposed([source.load(at + first, count) for at in starts])[:count]):
                        emit["result"].store(to + row * columns, vector)


@kernel_for(training.StridedMatmul, backend="cpu")
class PackedGemm(CpuKernel, training.StridedMatmul):
    @property
    def gemm(self) -> Gemm:
        shared: dict[str, Any] = {
            each.name: getattr(self, each.name) for each in (*fields(Kernel), *fields(schemas.Conv))
        }
        shared["weight"] = self.filters if len(self.x) == 4 else self.filters[::3]
        return Gemm(**shared)

    def flops(self) -> int:
        return self.gemm.flops()

    def dispatches(self) -> list[Kernel]:
        packing = Packing(self.filters, self.gemm.tile.columns, self.groups)
        panels = TensorType("weight", packing.packed_shape)
        return self.after(self.helper(Pack, self.operands["weight"], panels, packing=packing, layout=self.layout))

    def write(self, emit: Emitter) -> None:
        self.gemm.write(emit)


@kernel_for(training.Transpose, backend="cpu")
class Transpose(CpuKernel, training.Transpose):
    def write(self, emit: Emitter) -> None:
        (columns, rows), lanes, side = self.result, emit.lanes, 8 * ROWS
        down, across = emit.grid(pieces_of(rows, side), pieces_of(columns, side))
        for top in emit.loop(down * side, (down * side + side).at_most(rows), lanes):
            for left in emit.loop(across * side, (across * side + side).at_most(columns), lanes):
                for height in emit.extent(top, rows, lanes):
                    for width in emit.extent(left, columns, lanes):
                        starts = ((top + min(row, height - 1)) * columns + left for row in range(lanes))
                        for row, vector in enumerate(transposed([emit["x"].load(at, width) for at in starts])[:width]):
                            emit["result"].store((left + row) * rows + top, vector, height)
