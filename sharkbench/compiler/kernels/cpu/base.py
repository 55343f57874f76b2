"""The base of the CPU's kernels, and their epilogue."""

from abc import abstractmethod

from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import FUNCTIONS
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.values import Size, Vector
from sharkbench.ops.formula import evaluate


class CpuKernel(Kernel):
    is_tuned = True

    @abstractmethod
    def write(self, emit: Emitter) -> None:
        """The body of one workgroup."""

    def emit(self, name: str) -> str:
        results = [self.output, *self.more_outputs]
        self.write(emit := Emitter(self.schedule.lanes, self.inputs, results, self.overwritten, self.size_count))
        return emit.finish(name)


def store_finished(emit: Emitter, value: Vector, activation: str, row_at: Size, column: Size, count: int) -> None:
    """The epilogue: adds the bias and the residual, applies the activation, and stores `count` columns.

    `row_at` is where the row starts in the result.
    """
    at = row_at + column
    for name, place in (("bias", column), ("residual", at)):
        if name in emit.buffers:
            value = value + emit[name].load(place, count)
    emit["result"].store(at, evaluate(activation, value, FUNCTIONS), count)
