"""Rounding to a quantised model's grid, in plain linalg."""

from string import ascii_lowercase

import numpy as np

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import schemas


def _both(f: Function, pair: str) -> dict[str, list[str]]:
    return {f.row(f.reshape(pair, (2, 1)), place): ["0"] for place in (0, 1)}


def fake_quantised(f: Function, shape: Shape) -> str:
    def rounded(x: Vector, step: Vector, least: Vector) -> Vector:
        return (x / step).apply("math.roundeven").at_least(least).at_most(least + 255.0) * step

    loops = ascii_lowercase[: len(shape)]
    return f.compute(loops, shape, {"x": loops, **_both(f, "grid")}, rounded)


@kernel_for(schemas.FakeQuantise)
class FakeQuantise(LinalgKernel, schemas.FakeQuantise):
    def build(self, f: Function) -> str:
        return fake_quantised(f, self.x)


@kernel_for(schemas.DynamicGrid)
class DynamicGrid(LinalgKernel, schemas.DynamicGrid):
    def build(self, f: Function) -> str:
        def grid(sign: Vector, high: Vector, depth: Vector) -> Vector:
            step = (high + depth > 0.0).select((high + depth) / 255.0, 1.0)
            return (sign > 0.0).select(step, -(depth / step).apply("math.roundeven").at_most(255.0))

        loops, signs = ascii_lowercase[: len(self.x)], f.constant(np.array([1, -1], np.float32))
        inputs = {"x": loops, signs: "z"}
        peaks = f.compute(
            "z", (2,), inputs, lambda x, sign, peak: peak.at_least(x * sign), over=loops, start=f.filled((2,))
        )
        return f.compute("z", (2,), {signs: "z", **_both(f, peaks)}, grid)
