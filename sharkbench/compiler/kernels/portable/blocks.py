"""Weights of 4 to 6 bits in plain linalg. Each is unpacked where it is used, so that memory holds no wider copy.

A channel is five loops: its block b, the group g in that, the word w of a plane, the field i of a byte, and the byte y.
"""

from typing import Any

import numpy as np

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.layers import finished, rms_normalised
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel, Scalars
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import schemas
from sharkbench.ops.planes import GROUP, STEPS, Plane, planes_of

CHANNEL = "bgwiy"


@kernel_for(schemas.BlockRows)
class BlockRows(LinalgKernel, schemas.BlockRows):
    def build(self, f: Function) -> str:
        parts = {}
        for plane in planes_of(self.bits):
            body, extents = Scalars(), (self.result[0], *_channel_extents(self, plane))
            inputs, value = _plane(f, body, self, plane)
            parts[f.reshape(f.generic(f"c{CHANNEL}", extents, inputs, body.giving(value)), self.result)] = "ck"
        rows = f.compute("ck", self.result, parts, lambda first, *more: sum(more, first))
        if not self.smoothing:
            return rows
        inputs = {_rotated(f, rows, self.result, self.scales[-1]): "ck", "smoothing": "k"}
        return f.compute("ck", self.result, inputs, Vector.__mul__)


@kernel_for(schemas.BlockLinear)
class BlockLinear(LinalgKernel, schemas.BlockLinear):
    def build(self, f: Function) -> str:
        x = f.compute("nk", self.x, {"x": "nk", "gate": "nk"}, Vector.__mul__) if self.gate else "x"
        x = rms_normalised(f, x, self.x, self.eps) if self.eps else x
        for factors in (name for name in ("gain", "smoothing") if name in f.types):
            x = f.compute("nk", self.x, {x: "nk", factors: "k"}, Vector.__mul__)
        x, parts = _rotated(f, x, self.x, self.scales[-1]) if self.smoothing else x, {}
        for plane in planes_of(self.bits):
            body, own = Scalars(), f.reshape(x, (self.x[0], *_channel_extents(self, plane)))
            inputs, value = _plane(f, body, self, plane)
            total = body.giving(Vector(body, "%sum") + Vector(body, f"%{own}_") * value)
            parts[f.generic("nc", self.result, {own: f"n{CHANNEL}", **inputs}, total, over=CHANNEL)] = "nc"
        sums = f.compute("nc", self.result, parts, lambda first, *more: sum(more, first))
        return finished(f, self, sums, self.activation)


@kernel_for(schemas.RoutedBlockLinear)
class RoutedBlockLinear(BlockLinear, schemas.RoutedBlockLinear):
    pass


def _channel_extents(op: Any, plane: Plane) -> tuple[int, ...]:
    blocks = op.scales[-1]
    return blocks, op.weight[-1] // op.bits // blocks, plane.width, STEPS // plane.width, GROUP // STEPS


def _plane(f: Function, body: Scalars, op: Any, plane: Plane) -> tuple[dict[str, str], Vector]:
    """The inputs of a generic op, and what this plane adds to the weight of output c."""
    blocks, groups, *_ = _channel_extents(op, plane)
    *outer, _ = op.weight
    if "experts" in f.types:
        inputs, expert = {"experts": "n"}, body.value("arith.index_cast %experts_ : i64 to index")
        words = f.reshape("weight", (*outer, blocks, groups, op.bits))
        at = body.value(f"arith.addi %w, {body.constant(f'{plane.start} : index')} : index")
        word = body.value(f"tensor.extract %{words}[{expert}, %c, %b, %g, {at}] : {f.types[words]}")
        scale = body.value(f"tensor.extract %scales[{expert}, %c, %b] : {f.types['scales']}")
    else:
        words = f.columns(f.reshape("weight", (*outer, blocks, groups, op.bits)), plane.start, plane.width)
        inputs, word, scale = {words: "cbgw", "scales": "cb"}, f"%{words}_", "%scales_"
    # A table keeps IREE from merging the loops, whose look-ups it then fails to vectorise for Vulkan.
    shifts = f.constant(np.add.outer(np.arange(0, 8, plane.width), np.arange(0, 32, 8)))
    field = body.value(f"arith.shrui {word}, {body.value(f'arith.fptosi %{shifts}_ : f32 to i32')} : i32")
    field = body.value(f"arith.andi {field}, {body.constant(f'{2**plane.width - 1} : i32')} : i32")
    level = body.widened(field, "i32") * 2**plane.start - (0 if plane.start else 2 ** (op.bits - 1))
    return inputs | {shifts: "iy"}, level * body.widened(scale, f.element("scales"))


def _rotated(f: Function, x: str, shape: Shape, blocks: int) -> str:
    size = shape[1] // blocks
    turn = f.constant((-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size)))
    by_block = shape[0] * blocks, size
    return f.reshape(f.contract("nc", "k", by_block, {f.reshape(x, by_block): "nk", turn: "ck"}), shape)
