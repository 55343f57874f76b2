"""Products, windows and norms in plain linalg."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sharkbench.compiler.kernels.group_norm import GroupNorm
from sharkbench.compiler.kernels.integer_product import QuantisedProduct
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.layer_norm import LayerNorm, RmsNorm
from sharkbench.compiler.kernels.portable.linalg import Function
from sharkbench.compiler.kernels.product import Product
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.values import Vector
from sharkbench.compiler.kernels.window import Depthwise, MaxPool
from sharkbench.compiler.kernels.winograd import WinogradInput, WinogradOutput
from sharkbench.ops.formula import evaluate
from sharkbench.ops.winograd import TAPS, transforms

EPILOGUE: tuple[str, ...] = ("bias", "residual")
FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "max": lambda x, limit: x.apply("arith.maximumf", limit),
    "min": lambda x, limit: x.apply("arith.minimumf", limit),
    "abs": abs,
    "sigmoid": lambda x: 1.0 / ((-x).apply("math.exp") + 1.0),
    "gelu": lambda x: x * 0.5 * ((x * math.sqrt(0.5)).apply("math.erf") + 1.0),
    "tanh": lambda x: x.apply("math.tanh"),
    "erf": lambda x: x.apply("math.erf"),
}


def _finished(f: Function, op: Kernel, sums: str, activation: str) -> str:
    loops = "nyzc"[-len(op.result) :]
    extras = {name: loops if name == "residual" else "c" for name in EPILOGUE if name in f.types}

    def finish(value: Vector, *operands: Vector) -> Vector:
        return evaluate(activation, sum(operands, value), FUNCTIONS)

    inputs = {sums: loops, **extras}
    result = f.compute(loops, _extents(loops, op.result), inputs, finish, element=op.elements["result"])
    # Fused with a reader that transposes, a window's sums are kept in the transposed result, and overwrite each other.
    return f.sealed(result) if len(loops) > 2 else result


def _extents(loops: str, shape: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(loops, shape, strict=True))


def _window(op: Product | Depthwise | MaxPool) -> list[str]:
    """Where tap (i, j) of the window of pixel (y, z) lies in image n."""
    return ["n", f"y * {op.stride[0]} + i * {op.dilation[0]}", f"z * {op.stride[1]} + j * {op.dilation[1]}"]


def _covered(f: Function, op: Product) -> str:
    """The image without the last rows and columns that a stride skips. With them, 16-bit CUDA code fails to compile."""
    images, *sides, channels = op.x
    reach = [
        (outputs - 1) * step + (taps - 1) * gap + 1 if step > 1 and taps > 1 else side
        for side, outputs, taps, step, gap in zip(
            sides, op.result[1:3], op.weight[1:3], op.stride, op.dilation, strict=True
        )
    ]
    return "x" if reach == sides else f.corner("x", (images, *reach, channels), [1] * 4)


@dataclass(frozen=True)
class Seal(Kernel):
    x: tuple[Any, ...]

    @property
    def flops(self) -> int:
        return 0

    def emit(self, name: str, schedule: Schedule) -> str:
        f = Function.of(self)
        return f.finish(name, f.sealed("x"))


@dataclass(frozen=True)
class PortableProduct(Product):
    def packing(self, schedule: Schedule) -> None:  # type: ignore[override]
        return None

    def preparation(self, schedule: Schedule) -> None:
        return None

    def emit(self, name: str, schedule: Schedule) -> str:
        f, groups, weight = Function.of(self), self.groups, "weight"
        if self.scales:
            (blocks, outputs), channels = self.scales, self.weight[-1]
            shape = (outputs, math.prod(self.weight[1:-1]), blocks, channels // blocks)
            inputs: dict[str, Any] = {f.reshape(weight, shape): "ctbk", "scales": "bc"}
            weight = f.reshape(f.compute("ctbk", _extents("ctbk", shape), inputs, Vector.__mul__), self.weight)
        if len(self.x) == 2:
            sums = f.contract("nc", "k", _extents("nc", self.result), {"x": "nk", weight: "ck"})
        elif groups == 1:
            inputs = {_covered(f, self): [*_window(self), "k"], weight: "cijk"}
            sums = f.contract("nyzc", "ijk", _extents("nyzc", self.result), inputs)
        else:
            x = _covered(f, self)
            x = f.reshape(x, (*f.shapes[x][:3], groups, self.x[3] // groups))
            weight = f.reshape(weight, (groups, self.weight[0] // groups, *self.weight[1:]))
            extents = _extents("nyzgc", (*self.result[:3], groups, self.weight[0] // groups))
            sums = f.contract("nyzgc", "ijk", extents, {x: [*_window(self), "g", "k"], weight: "gcijk"})
            sums = f.reshape(sums, self.result)
        return f.finish(name, _finished(f, self, sums, self.activation))


@dataclass(frozen=True)
class PortableQuantised(PortableProduct, QuantisedProduct):  # type: ignore[misc]
    scales: tuple[int, ...] | None = field()


@dataclass(frozen=True)
class PortableDepthwise(Depthwise):
    def emit(self, name: str, schedule: Schedule) -> str:
        f = Function.of(self)
        inputs = {f.padded("x", self.padding, 0): [*_window(self), "c"], "filters": "ijc"}
        sums = f.contract("nyzc", "ij", _extents("nyzc", self.result), inputs)
        return f.finish(name, _finished(f, self, sums, self.activation))


@dataclass(frozen=True)
class PortableMaxPool(MaxPool):
    def emit(self, name: str, schedule: Schedule) -> str:
        f = Function.of(self)
        # The second input only gives the window's loops their sizes.
        inputs = {f.padded("x", self.padding, -math.inf): [*_window(self), "c"], f.empty(self.window): "ij"}
        peaks = f.compute(
            "nyzc",
            _extents("nyzc", self.result),
            inputs,
            lambda value, _, peak: peak.apply("arith.maximumf", value),
            over="ij",
            start=f.filled(self.result, -math.inf),
        )
        return f.finish(name, _finished(f, self, peaks, "x"))


@dataclass(frozen=True)
class PortableLayerNorm(LayerNorm):
    def emit(self, name: str, schedule: Schedule) -> str:
        f, extents, share = Function.of(self), _extents("nc", self.x), 1 / self.x[1]
        if self.is_centred:
            totals = f.compute("n", extents, {"x": "nc"}, lambda x, total: total + x, over="c")
            x = f.compute("nc", extents, {"x": "nc", totals: "n"}, lambda x, total: x - total * share)
        else:
            x = "x"
        squares = f.compute("n", extents, {x: "nc"}, lambda x, total: total + x * x, over="c")
        extras: dict[str, str] = {each: "c" for each in ("gain", "bias") if each in f.types}

        def normalise(value: Vector, square: Vector, *operands: Vector) -> Vector:
            value = value * (square * share + self.eps).apply("math.rsqrt")
            for each, operand in zip(extras, operands, strict=True):
                value = value * operand if each == "gain" else value + operand
            return value

        inputs = {x: "nc", squares: "n", **extras}
        return f.finish(name, f.compute("nc", extents, inputs, normalise, element=self.elements["result"]))


@dataclass(frozen=True)
class PortableRmsNorm(RmsNorm, PortableLayerNorm):
    pass


@dataclass(frozen=True)
class PortableGroupNorm(GroupNorm):
    def survey(self, schedule: Schedule) -> None:
        return None

    def emit(self, name: str, schedule: Schedule) -> str:
        f, (images, pixels, channels) = Function.of(self), self.x
        width = channels // self.groups
        shape, share = (images, pixels, self.groups, width), 1 / (pixels * width)
        x, extents = f.reshape("x", shape), _extents("npgk", shape)
        totals = f.compute("ng", extents, {x: "npgk"}, lambda x, total: total + x, over="pk")

        def add_square(x: Vector, total: Vector, squares: Vector) -> Vector:
            return squares + (x - total * share) * (x - total * share)

        def normalise(x: Vector, total: Vector, squares: Vector, *gain: Vector) -> Vector:
            return math.prod(gain, start=(x - total * share) * (squares * share + self.eps).apply("math.rsqrt"))

        squares = f.compute("ng", extents, {x: "npgk", totals: "ng"}, add_square, over="pk")
        inputs: dict[str, Any] = {x: "npgk", f.sealed(totals): "ng", f.sealed(squares): "ng"}
        inputs |= {f.reshape("gain", shape[2:]): "gk"} if self.gain else {}
        values = f.reshape(f.compute("npgk", extents, inputs, normalise), self.x)
        return f.finish(name, _finished(f, self, values, self.activation))


@dataclass(frozen=True)
class PortableWinogradInput(WinogradInput):
    def emit(self, name: str, schedule: Schedule) -> str:
        f, side, size = Function.of(self), self.outputs, self.outputs + TAPS - 1
        (images, down, across, _), (top, _, left, _) = self.result, self.padding
        below, beyond = (
            tiles * side + TAPS - 1 - extent for tiles, extent in zip((down, across), self.x[1:], strict=False)
        )
        x = f.padded("x", (top, below - top, left, beyond - left), 0)
        matrix = transforms(side).input
        both = f.constant(matrix[:, None, :, None] * matrix[None, :, None, :])
        extents = _extents("nyzpqc", (images, down, across, size, size, self.x[3]))
        points = f.contract(
            "nyzpqc", "ij", extents, {x: ["n", f"y * {side} + i", f"z * {side} + j", "c"], both: "pqij"}
        )
        return f.finish(name, f.reshape(points, self.result))


@dataclass(frozen=True)
class PortableWinogradOutput(WinogradOutput):
    def emit(self, name: str, schedule: Schedule) -> str:
        f, side, size = Function.of(self), self.outputs, self.outputs + TAPS - 1
        (images, down, across, _), channels, matrix = self.x, self.result[3], transforms(self.outputs).output
        x, both = (
            f.reshape("x", (images, down, across, size, size, channels)),
            matrix[:, None, :, None] * matrix[None, :, None, :],
        )
        extents = _extents("nypzqc", (images, down, side, across, side, channels))
        tiles = f.contract("nypzqc", "ij", extents, {x: "nyzijc", f.constant(both): "pqij"})
        whole = f.reshape(tiles, (images, down * side, across * side, channels))
        body = f"%out = tensor.extract %{whole}[%n, %y, %z, %c] : {f.types[whole]}"
        return f.finish(
            name, _finished(f, self, f.generic("nyzc", _extents("nyzc", self.result), {}, body), self.activation)
        )
