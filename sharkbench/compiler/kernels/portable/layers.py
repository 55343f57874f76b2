"""Matmuls, windows and norms in plain linalg."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.portable.grids import fake_quantised
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import schemas
from sharkbench.ops.formula import evaluate
from sharkbench.ops.winograd import TAPS, transforms

EPILOGUE: tuple[str, ...] = ("bias", "residual")
FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "max": Vector.maximum,
    "min": lambda x, limit: x.apply("arith.minimumf", limit),
    "abs": abs,
    "sigmoid": lambda x: 1.0 / ((-x).apply("math.exp") + 1.0),
    "gelu": lambda x: x * 0.5 * ((x * math.sqrt(0.5)).apply("math.erf") + 1.0),
    "tanh": lambda x: x.apply("math.tanh"),
    "erf": lambda x: x.apply("math.erf"),
}


def finished(f: Function, op: Kernel, sums: str, activation: str) -> str:
    loops = "nyzc"[-len(op.result) :]
    extras = {name: loops if name == "residual" else "c" for name in EPILOGUE if name in f.types}

    def finish(value: Vector, *operands: Vector) -> Vector:
        return evaluate(activation, sum(operands, value), FUNCTIONS)

    inputs = {sums: loops, **extras}
    result = f.compute(loops, op.result, inputs, finish, element=op.output.element)
    # Fused with a reader that transposes, a window's sums are kept in the transposed result, and overwrite each other.
    return f.sealed(result) if len(loops) > 2 else result


def _on_both_axes(matrix: np.ndarray) -> np.ndarray:
    return matrix[:, None, :, None] * matrix[None, :, None, :]


def window_of(op: Any) -> list[str]:
    """Where tap (i, j) of the window of pixel (y, z) lies in image n."""
    return ["n", f"y * {op.stride[0]} + i * {op.dilation[0]}", f"z * {op.stride[1]} + j * {op.dilation[1]}"]


def _covered(f: Function, op: Any, x: str, window: list[int]) -> str:
    """The image without the last rows and columns that a stride skips. With them, 16-bit CUDA code fails to compile."""
    images, *sides, channels = op.x
    reach = [
        (outputs - 1) * step + (taps - 1) * gap + 1 if step > 1 and taps > 1 else side
        for side, outputs, taps, step, gap in zip(sides, op.result[1:3], window, op.stride, op.dilation, strict=True)
    ]
    return x if reach == sides else f.corner(x, (images, *reach, channels), [1] * 4)


class Seal(LinalgKernel):
    """A barrier to fusion."""

    def build(self, f: Function) -> str:
        return f.sealed("x")


@kernel_for(*schemas.MATMULS)
class Matmul(LinalgKernel, schemas.AnyMatmul):
    def build(self, f: Function) -> str:
        weight, x = "weight", fake_quantised(f, self.x) if self.grid else "x"
        if self.smoothing:
            x = f.compute("nk", self.x, {x: "nk", "smoothing": "k"}, Vector.__mul__)
        if self.scales:
            (blocks, outputs), channels = self.scales, self.weight[-1]
            shape = (outputs, math.prod(self.weight[1:-1]), blocks, channels // blocks)
            inputs: dict[str, Any] = {f.reshape(weight, shape): "ctbk", "scales": "bc"}
            weight = f.reshape(f.compute("ctbk", shape, inputs, Vector.__mul__), self.weight)
        return finished(f, self, matmul_sums(f, self, x, weight), self.activation)


def matmul_sums(f: Function, op: Any, x: str, weight: str) -> str:
    groups, (outputs, *filters) = op.groups, f.shapes[weight]
    if len(op.x) == 2:
        return f.contract("nc", "k", op.result, {x: "nk", weight: "ck"})
    x = _covered(f, op, x, filters[:2])
    if groups == 1:
        return f.contract("nyzc", "ijk", op.result, {x: [*window_of(op), "k"], weight: "cijk"})
    x = f.reshape(x, (*f.shapes[x][:3], groups, op.x[3] // groups))
    weight, extents = (
        f.reshape(weight, (groups, outputs // groups, *filters)),
        (*op.result[:3], groups, outputs // groups),
    )
    return f.reshape(f.contract("nyzgc", "ijk", extents, {x: [*window_of(op), "g", "k"], weight: "gcijk"}), op.result)


@kernel_for(schemas.Depthwise)
class Depthwise(LinalgKernel, schemas.Depthwise):
    def build(self, f: Function) -> str:
        inputs = {f.padded("x", self.padding, 0): [*window_of(self), "c"], "filters": "ijc"}
        sums = f.contract("nyzc", "ij", self.result, inputs)
        return finished(f, self, sums, self.activation)


@kernel_for(schemas.MaxPool)
class MaxPool(LinalgKernel, schemas.MaxPool):
    def build(self, f: Function) -> str:
        # The second input only gives the window's loops their sizes.
        inputs = {f.padded("x", self.padding, -math.inf): [*window_of(self), "c"], f.empty(self.window): "ij"}
        lowest = f.filled(self.result, -math.inf)
        peaks = f.compute("nyzc", self.result, inputs, lambda x, _, peak: peak.maximum(x), over="ij", start=lowest)
        return finished(f, self, peaks, "x")


@kernel_for(schemas.RmsNorm)
class RmsNorm(LinalgKernel, schemas.RmsNorm):
    def build(self, f: Function) -> str:
        x, extents, share = "x", dict(zip("nc", self.x, strict=True)), 1 / self.x[1]
        if isinstance(self, schemas.LayerNorm):
            totals = f.compute("n", extents, {"x": "nc"}, lambda x, total: total + x, over="c")
            x = f.compute("nc", extents, {"x": "nc", totals: "n"}, lambda x, total: x - total * share)
        squares = f.compute("n", extents, {x: "nc"}, lambda x, total: total + x * x, over="c")
        extras: dict[str, str] = {each: "c" for each in ("gain", "bias") if each in f.types}

        def normalise(value: Vector, square: Vector, *operands: Vector) -> Vector:
            value = value * (square * share + self.eps).apply("math.rsqrt")
            for each, operand in zip(extras, operands, strict=True):
                value = value * operand if each == "gain" else value + operand
            return value

        inputs = {x: "nc", squares: "n", **extras}
        return f.compute("nc", extents, inputs, normalise, element=self.output.element)


def rms_normalised(f: Function, x: str, shape: Shape, eps: float) -> str:
    """Over the last axis."""
    loops, share = "nthc"[-len(shape) :], 1 / shape[-1]
    squares = f.compute(loops[:-1], tuple(shape[:-1]), {x: loops}, lambda x, total: total + x * x, over="c")
    inputs = {x: loops, squares: loops[:-1]}
    return f.compute(loops, tuple(shape), inputs, lambda x, square: x * (square * share + eps).apply("math.rsqrt"))


@kernel_for(schemas.LayerNorm)
class LayerNorm(RmsNorm, schemas.LayerNorm):
    """It also subtracts the mean, and adds a bias."""


@kernel_for(schemas.GroupNorm)
class GroupNorm(LinalgKernel, schemas.GroupNorm):
    def build(self, f: Function) -> str:
        images, pixels, channels = self.x
        width = channels // self.groups
        shape, share = (images, pixels, self.groups, width), f.reciprocal(pixels * width)
        x, extents = f.reshape("x", shape), dict(zip("npgk", shape, strict=True))

        def summed(inputs: dict[str, Any], add: Callable[..., Vector]) -> str:
            """An axis at a time, or SPIR-V fails to compile for a dynamic number of pixels."""
            by_channel = f.sealed(f.compute("ngk", extents, inputs, add, over="p"))
            return f.sealed(f.compute("ng", extents, {by_channel: "ngk"}, Vector.__add__, over="k"))

        def mean(total: Vector) -> Vector:
            return total * Vector(total.body, share)

        def add_square(x: Vector, total: Vector, squares: Vector) -> Vector:
            return squares + (x - mean(total)) * (x - mean(total))

        def normalise(x: Vector, total: Vector, squares: Vector, *gain: Vector) -> Vector:
            return math.prod(gain, start=(x - mean(total)) * (mean(squares) + self.eps).apply("math.rsqrt"))

        totals = summed({x: "npgk"}, Vector.__add__)
        inputs: dict[str, Any] = {x: "npgk", totals: "ng"}
        inputs[summed(inputs, add_square)] = "ng"
        inputs |= {f.reshape("gain", shape[2:]): "gk"} if self.gain else {}
        values = f.reshape(f.compute("npgk", extents, inputs, normalise), self.x)
        return finished(f, self, values, self.activation)


@kernel_for(schemas.WinogradInput)
class WinogradInput(LinalgKernel, schemas.WinogradInput):
    def build(self, f: Function) -> str:
        side, size = self.outputs, self.outputs + TAPS - 1
        (images, down, across, _), (top, _, left, _) = self.result, self.padding
        below, beyond = (
            tiles * side + TAPS - 1 - extent for tiles, extent in zip((down, across), self.x[1:], strict=False)
        )
        x = f.padded("x", (top, below - top, left, beyond - left), 0)
        both = f.constant(_on_both_axes(transforms(side).input))
        extents = (images, down, across, size, size, self.x[3])
        inputs = {x: ["n", f"y * {side} + i", f"z * {side} + j", "c"], both: "pqij"}
        return f.reshape(f.contract("nyzpqc", "ij", extents, inputs), self.result)


@kernel_for(schemas.WinogradOutput)
class WinogradOutput(LinalgKernel, schemas.WinogradOutput):
    def build(self, f: Function) -> str:
        side, size = self.outputs, self.outputs + TAPS - 1
        (images, down, across, _), channels, matrix = self.x, self.result[3], transforms(self.outputs).output
        x = f.reshape("x", (images, down, across, size, size, channels))
        extents = (images, down, side, across, side, channels)
        tiles = f.contract("nypzqc", "ij", extents, {x: "nyzijc", f.constant(_on_both_axes(matrix)): "pqij"})
        whole = f.reshape(tiles, (images, down * side, across * side, channels))
        body = f"%out = tensor.extract %{whole}[%n, %y, %z, %c] : {f.types[whole]}"
        return finished(f, self, f.generic("nyzc", self.result, {}, body), self.activation)
