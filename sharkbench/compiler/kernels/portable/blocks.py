"""Weights of 4 to 6 bits in plain linalg. Each is unpacked where it is used, so that memory holds no wider copy."""

from typing import Any

import numpy as np

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.layers import finished, rms_normalised
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel, Scalars
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import schemas
from sharkbench.ops.planes import GROUP, planes_of


@kernel_for(schemas.BlockRows)
class BlockRows(LinalgKernel, schemas.BlockRows):
    def build(self, f: Function) -> str:
        body = Scalars()
        rows = f.generic("ck", self.result, {}, body.giving(_weight(f, body, self, self.result[1], "%c")))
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
        x = _rotated(f, x, self.x, self.scales[-1]) if self.smoothing else x
        body, inputs, row = Scalars(), {x: "nk"}, "%c"
        if "experts" in f.types:
            inputs["experts"], row = "n", body.value("arith.index_cast %experts_ : i64 to index") + ", %c"
        total = Vector(body, "%sum") + body.widened(f"%{x}_", f.element(x)) * _weight(f, body, self, self.x[1], row)
        return finished(f, self, f.generic("nc", self.result, inputs, body.giving(total), over="k"), self.activation)


@kernel_for(schemas.RoutedBlockLinear)
class RoutedBlockLinear(BlockLinear, schemas.RoutedBlockLinear):
    pass


def _weight(f: Function, body: Scalars, op: Any, channels: int, row: str) -> Vector:
    """Of that row, for the channel of the loop k."""

    def index(formula: str) -> str:
        return body.value(f"affine.apply affine_map<(k) -> ({formula})>(%k)")

    value = body.vector(-(2 ** (op.bits - 1)))
    for plane in planes_of(op.bits):
        bit = f"((k mod {GROUP}) floordiv 4 * {plane.width})"
        at = index(f"k floordiv {GROUP} * {op.bits} + {plane.start} + {bit} floordiv 8")
        word = body.value(f"tensor.extract %weight[{row}, {at}] : {f.types['weight']}")
        shift = body.value(f"arith.index_cast {index(f'{bit} mod 8 + (k mod 4) * 8')} : index to i32")
        field = body.value(f"arith.shrui {word}, {shift} : i32")
        field = body.value(f"arith.andi {field}, {body.constant(f'{2**plane.width - 1} : i32')} : i32")
        value += body.widened(field, "i32") * 2**plane.start
    block = index(f"k floordiv {channels // op.scales[-1]}")
    scale = body.value(f"tensor.extract %scales[{row}, {block}] : {f.types['scales']}")
    return value * body.widened(scale, f.element("scales"))


def _rotated(f: Function, x: str, shape: Shape, blocks: int) -> str:
    size = shape[1] // blocks
    turn = f.constant((-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size)))
    by_block = shape[0] * blocks, size
    return f.reshape(f.contract("nc", "k", by_block, {f.reshape(x, by_block): "nk", turn: "ck"}), shape)
