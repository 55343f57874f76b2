"""What follows a sum, before it is stored: the bias, the residual and the activation."""

from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import FUNCTIONS
from sharkbench.compiler.kernels.values import Size, Vector
from sharkbench.ops.formula import evaluate


def store_finished(emit: Emitter, value: Vector, activation: str, row_at: Size, column: Size, count: int) -> None:
    """`row_at` is where the row starts in the result, and `count` is how many columns are left in it."""
    at = row_at + column
    for name, place in (("bias", column), ("residual", at)):
        if name in emit.buffers:
            value = value + emit.buffers[name].load(place, count)
    emit.buffers["result"].store(at, evaluate(activation, value, FUNCTIONS), count)
