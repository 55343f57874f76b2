"""Attention in plain linalg: two matmuls around a softmax, which is in fp32."""

import math

from sharkbench.compiler.kernels.functions import LOWEST
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import schemas


@kernel_for(schemas.Attention)
class Attention(LinalgKernel, schemas.Attention):
    def build(self, f: Function) -> str:
        extents, element = dict(zip("bhqkdw", self.sizes, strict=True)), self.output.element

        def rows(operand: str, loops: str) -> str:
            offset, *strides = map(f.index, getattr(self, f"{operand}_layout"))
            flat = f.reshape(operand, (math.prod(getattr(self, operand)),))
            body = f"""%at = affine.apply affine_map<(b, h, r, d)[o, s, t, u] -> (o + b * s + h * t + r * u + d)>
                ({", ".join(f"%{loop}" for loop in loops)})[{offset}, {", ".join(strides)}]
                %out = tensor.extract %{flat}[%at] : {f.types[flat]}"""
            return f.generic(loops, extents, {}, body, element=f.element(operand))

        products = f.contract("bhqk", "d", extents, {rows("query", "bhqd"): "bhqd", rows("key", "bhkd"): "bhkd"})
        inputs = {products: "bhqk"}
        if self.mask:
            varying = {loop: size for loop, size in zip("bhkq", self.mask, strict=True) if size != 1}
            inputs[f.reshape("mask", tuple(varying.values()))] = "".join(varying)
        scores = f.compute("bhqk", extents, inputs, lambda score, *mask: sum(mask, score * self.scale))
        lowest = f.filled([extents[loop] for loop in "bhq"], LOWEST)
        peaks = f.compute("bhq", extents, {scores: "bhqk"}, lambda x, peak: peak.maximum(x), over="k", start=lowest)
        weights = f.compute(
            "bhqk", extents, {scores: "bhqk", peaks: "bhq"}, lambda x, peak: (x - peak).apply("math.exp")
        )
        totals = f.compute("bhq", extents, {weights: "bhqk"}, lambda x, total: total + x, over="k")

        def share(weight: Vector, total: Vector) -> Vector:
            return weight / (total.maximum(1.0) if self.zero_if_all_masked else total)

        shares = f.compute("bhqk", extents, {weights: "bhqk", totals: "bhq"}, share, element=element)
        sums = f.contract("bhqw", "k", extents, {shares: "bhqk", rows("value", "bhkw"): "bhkw"})
        return f.compute("bqhw", extents, {sums: "bhqw"}, lambda x: x, element=element)
