"""Attention in plain linalg: two matmuls around a softmax, which is in fp32."""

from sharkbench.compiler.kernels.functions import LOWEST
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import schemas


@kernel_for(schemas.Attention)
class Attention(LinalgKernel, schemas.Attention):
    def build(self, f: Function) -> str:
        extents, element = dict(zip("bhqkdw", self.sizes, strict=True)), self.output.element

        query, key, value = attention_rows(f, self)
        inputs = {attention_weights(f, self, query, key, element): "bhqk", value: "bhkw"}
        sums = f.contract("bhqw", "k", extents, inputs)
        return f.compute("bqhw", extents, {sums: "bhqw"}, lambda x: x, element=element)


def attention_rows(f: Function, op: schemas.Attention) -> list[str]:
    extents, operands = dict(zip("bhqkdw", op.sizes, strict=True)), {"query": "bhqd", "key": "bhkd", "value": "bhkw"}
    return [f.strided(name, loops, extents, (*getattr(op, f"{name}_layout"), 1)) for name, loops in operands.items()]


def attention_weights(f: Function, op: schemas.Attention, query: str, key: str, element: str) -> str:
    extents = dict(zip("bhqkdw", op.sizes, strict=True))
    products = f.contract("bhqk", "d", extents, {query: "bhqd", key: "bhkd"})
    inputs = {products: "bhqk"}
    if op.mask:
        varying = {loop: size for loop, size in zip("bhkq", op.mask, strict=True) if size != 1}
        inputs[f.reshape("mask", tuple(varying.values()))] = "".join(varying)
    scores = f.compute("bhqk", extents, inputs, lambda score, *mask: sum(mask, score * op.scale))
    lowest = f.filled([extents[loop] for loop in "bhq"], LOWEST)
    peaks = f.compute("bhq", extents, {scores: "bhqk"}, lambda x, peak: peak.maximum(x), over="k", start=lowest)
    weights = f.compute("bhqk", extents, {scores: "bhqk", peaks: "bhq"}, lambda x, peak: (x - peak).apply("math.exp"))
    totals = f.compute("bhq", extents, {weights: "bhqk"}, lambda x, total: total + x, over="k")

    def share(weight: Vector, total: Vector) -> Vector:
        return weight / (total.maximum(1.0) if op.zero_if_all_masked else total)

    return f.compute("bhqk", extents, {weights: "bhqk", totals: "bhq"}, share, element=element)
