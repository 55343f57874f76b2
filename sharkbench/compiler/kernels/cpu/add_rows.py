"""The gradient of a lookup. A workgroup owns some rows of the table, and looks through all the places for them."""

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.emitter import STREAMED_FLOATS, Emitter, share
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.ops import training

MAX_WORKGROUPS = 256


@kernel_for(training.AddRows, backend="cpu")
class AddRows(CpuKernel, training.AddRows):
    def write(self, emit: Emitter) -> None:
        (given, width), result = self.rows, emit["result"]
        workgroups = min(self.count, MAX_WORKGROUPS, pieces_of(self.count * width, STREAMED_FLOATS))
        first, end = share(emit.grid(workgroups)[0], self.count, workgroups)
        for row in emit.loop(first, end):
            for column, count in emit.spans(width):
                at = row * width + column
                result.store(at, emit["x"].load(at, count) if self.x else 0.0, count)
        for row in emit.loop(0, given):
            place = emit["places"].index(row)
            with emit.when((place > first - 1) & (place < end)):
                for column, count in emit.spans(width):
                    at = place * width + column
                    result.store(at, result.load(at, count) + emit["rows"].load(row * width + column, count), count)
