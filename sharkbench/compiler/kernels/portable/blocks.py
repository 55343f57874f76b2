"""Weights of 4 to 6 bits in plain linalg. Each is unpacked where it is used, so that memory holds no wider copy.

Loop b is over blocks, and w over a plane's words in one. With more loops in a sum, IREE's SPIR-V crashes or errs.
"""

from typing import Any

import numpy as np

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.layers import finished, rms_normalised
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel, Scalars
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import schemas
from sharkbench.ops.planes import Plane, planes_of


@kernel_for(schemas.BlockRows)
class BlockRows(LinalgKernel, schemas.BlockRows):
    def build(self, f: Function) -> str:
        parts = {}
        for plane in planes_of(self.bits):
            body, words, shifts = Scalars(), _words(f, self, plane), f.constant(_shifts(plane))
            level = _level(body, self, plane, words, body.value(f"arith.fptosi %{shifts}_ : f32 to i32"))
            value = body.giving(level * body.widened("%scales_", f.element("scales")))
            inputs, extents = {words: "cbw", "scales": "cb", shifts: "i"}, (*f.shapes[words], *f.shapes[shifts])
            parts[f.reshape(f.generic("cbwi", extents, inputs, value), self.result)] = "ck"
        rows = f.compute("ck", self.result, parts, _total)
        if not self.smoothing:
            return rows
        inputs = {_rotated(f, rows, self.result, self.scales[-1]): "ck", "smoothing": "k"}
        return f.compute("ck", self.result, inputs, Vector.__mul__)


@kernel_for(schemas.BlockLinear)
class BlockLinear(LinalgKernel, schemas.BlockLinear):
    def build(self, f: Function) -> str:
        return finished(f, self, self.products(f, "c"), self.activation)

    def products(self, f: Function, row: str) -> str:
        """`row` has the loops over the weight's rows."""
        x = f.compute("nk", self.x, {"x": "nk", "gate": "nk"}, Vector.__mul__) if self.gate else "x"
        x = rms_normalised(f, x, self.x, self.eps) if self.eps else x
        for factors in (name for name in ("gain", "smoothing") if name in f.types):
            x = f.compute("nk", self.x, {x: "nk", factors: "k"}, Vector.__mul__)
        x, parts = _rotated(f, x, self.x, self.scales[-1]) if self.smoothing else x, {}
        loops, extents = f"n{row}", (self.x[0], *self.weight[:-1])
        for plane in planes_of(self.bits):
            body, words, shifts = Scalars(), _words(f, self, plane), _shifts(plane)
            by_word = self.x[0], *f.shapes[words][-2:]
            by_field, inputs, terms = (
                f.reshape(x, (*by_word, len(shifts))),
                {words: f"{row}bw", "scales": f"{row}b"},
                [],
            )
            for field, shift in enumerate(shifts):
                inputs[own := f.reshape(f.columns(by_field, field, 1), by_word)] = "nbw"
                terms.append(
                    Vector(body, f"%{own}_") * _level(body, self, plane, words, body.constant(f"{shift} : i32"))
                )
            total = Vector(body, "%sum") + _total(*terms) * body.widened("%scales_", f.element("scales"))
            parts[f.generic(loops, extents, inputs, body.giving(total), over="bw")] = loops
        return f.compute(loops, extents, parts, _total)


@kernel_for(schemas.RoutedBlockLinear)
class RoutedBlockLinear(BlockLinear, schemas.RoutedBlockLinear):
    """Every expert multiplies every row, since IREE cannot compile a look-up inside those loops for Vulkan."""

    def build(self, f: Function) -> str:
        sums, body = self.products(f, "ec"), Scalars()
        expert = body.value("arith.index_cast %experts_ : i64 to index")
        own = Vector(body, body.value(f"tensor.extract %{sums}[%n, {expert}, %c] : {f.types[sums]}"))
        return finished(f, self, f.generic("nc", self.result, {"experts": "n"}, body.giving(own)), self.activation)


def _total(first: Vector, *more: Vector) -> Vector:
    return sum(more, first)


def _words(f: Function, op: Any, plane: Plane) -> str:
    by_block, groups = (*op.weight[:-1], op.scales[-1]), op.weight[-1] // op.bits // op.scales[-1]
    own = f.columns(f.reshape("weight", (*by_block, groups, op.bits)), plane.start, plane.width)
    return f.reshape(own, (*by_block, groups * plane.width))


def _shifts(plane: Plane) -> np.ndarray:
    """Where a word holds each of its channels."""
    return np.add.outer(np.arange(0, 8, plane.width), np.arange(0, 32, 8)).ravel()


def _level(body: Scalars, op: Any, plane: Plane, words: str, shift: str) -> Vector:
    """What this plane adds to a weight's level."""
    field = body.value(f"arith.shrui %{words}_, {shift} : i32")
    field = body.value(f"arith.andi {field}, {body.constant(f'{2**plane.width - 1} : i32')} : i32")
    return body.widened(field, "i32") * 2**plane.start - (0 if plane.start else 2 ** (op.bits - 1))


def _rotated(f: Function, x: str, shape: Shape, blocks: int) -> str:
    size = shape[1] // blocks
    turn = f.constant((-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size)))
    by_block = shape[0] * blocks, size
    return f.reshape(f.contract("nc", "k", by_block, {f.reshape(x, by_block): "nk", turn: "ck"}), shape)
