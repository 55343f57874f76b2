"""The ops of generation in plain linalg."""

import math
from typing import Any

import numpy as np

from sharkbench.compiler.kernels.functions import LOWEST, causally_masked, saturated, softcapped
from sharkbench.compiler.kernels.kernel import STATE, kernel_for
from sharkbench.compiler.kernels.portable.layers import rms_normalised
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel, Scalars
from sharkbench.compiler.kernels.sizes import tensor_type
from sharkbench.compiler.kernels.values import Condition, Vector
from sharkbench.ops import schemas


def _rotated(f: Function, op: object, x: str) -> str:
    if not isinstance(op, schemas.Rotary):
        return x
    shape, half = f.shapes[x], op.cos[2] // 2
    x = rms_normalised(f, x, shape, op.eps) if op.eps else x
    x = f.compute("rthd", shape, {x: "rthd", "gain": "d"}, Vector.__mul__) if op.gain else x
    body = Scalars()

    def extract(name: str, place: str) -> Vector:
        return Vector(body, body.value(f"tensor.extract %{name}[{place}] : {f.types[name]}"))

    within, peer = (body.value(f"affine.apply affine_map<(d) -> ((d + {n}) mod {2 * half})>(%d)") for n in (0, half))
    cos, sin, own = (
        extract("cos", f"%r, %t, {within}"),
        extract("sin", f"%r, %t, {within}"),
        extract(x, "%r, %t, %h, %d"),
    )
    is_first, turns = (
        Condition(body, body.value(f"arith.cmpi ult, %d, {f.index(n)} : index")) for n in (half, 2 * half)
    )
    turned = own * cos + extract(x, f"%r, %t, %h, {peer}") * is_first.select(-sin, sin)
    return f.generic("rthd", shape, {}, body.giving(turns.select(turned, own)))


@kernel_for(schemas.UpdateCache)
class UpdateCache(LinalgKernel, schemas.UpdateCache):
    def build(self, f: Function) -> str:
        (rows, tokens, heads, features), slots = self.x, self.result[2]
        count = rows * tokens * heads
        # Each head of each token goes to one line of the cache. Padding goes to the spare slot.
        lines = f.generic(
            "rth",
            self.x[:3],
            {"positions": "rt"},
            f"""%slot = arith.index_cast %positions_ : i64 to index
            %is_padding = arith.cmpi slt, %slot, {f.index(0)} : index
            %kept = arith.select %is_padding, {f.index(slots - 1)}, %slot : index
            %line = affine.apply affine_map<(r, h, s) -> ((r * {self.result[0] // rows * heads} + h) * {slots} + s)>
                (%r, %h, %kept)
            %out = arith.index_cast %line : index to i32""",
            element="i32",
        )
        flat = (math.prod(self.result[:3]), features)
        x, element = _rotated(f, self, "x"), self.output.element
        if element != "f32":
            x = f.compute("rthd", self.x, {x: "rthd"}, lambda x: saturated(x, element), element=element)
        x, lines, cache = f.reshape(x, (count, features)), f.reshape(lines, (count, 1)), f.reshape(STATE, flat)
        written = f.value(
            f"""iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
            ins(%{x}, %{lines} : {f.types[x]}, {f.types[lines]}) outs(%{cache} : {f.types[cache]}) {{
              ^bb0(%new: {element}, %old: {element}): iree_linalg_ext.yield %new : {element}
            }} -> {f.types[cache]}""",
            tensor_type(flat, element),
        )
        return f.reshape(written, self.result)


@kernel_for(schemas.RotaryUpdateCache)
class RotaryUpdateCache(UpdateCache, schemas.RotaryUpdateCache):
    pass


@kernel_for(schemas.CopyCacheRows)
class CopyCacheRows(LinalgKernel, schemas.CopyCacheRows):
    def build(self, f: Function) -> str:
        rows, heads, slots, features = self.result
        used = f.largest("lengths", self.lengths, 0, slots)
        copies = f.generic(
            "rhkd",
            (rows, heads, used, features),
            {"sources": "r"},
            f"""%source = arith.index_cast %sources_ : i64 to index
            %out = tensor.extract %{STATE}[%source, %h, %k, %d] : {f.types[STATE]}""",
            element=self.output.element,
        )
        # The barrier keeps the copies apart from the cache until all are read.
        copies = f.value(f"util.optimization_barrier %{copies} : {f.types[copies]}", f.types[copies])
        copies = f.value(f"flow.tensor.tie_shape %{copies} : {f.types[copies]}{{{used}}}", f.types[copies])
        place = f"[0, 0, 0, 0] [{rows}, {heads}, {used}, {features}] [1, 1, 1, 1]"
        types = f"{f.types[copies]} into {f.types[STATE]}"
        return f.value(f"tensor.insert_slice %{copies} into %{STATE}{place} : {types}", f.types[STATE])


@kernel_for(schemas.CachedAttention)
class CachedAttention(LinalgKernel, schemas.CachedAttention):
    """The loops: c over rows of the cache, t over the tokens that read one, g over its heads, u over their queries."""

    def build(self, f: Function) -> str:
        (rows, tokens, heads, depth) = self.query
        used, groups = min(rows, self.key[0]), self.key[1]
        sizes = (used, rows // used * tokens, groups, heads // groups)
        keys = f.largest("positions", self.positions, 1, self.key[2])
        extents = {**dict(zip("ctgu", sizes, strict=True)), "k": keys, "w": self.value[3]}

        def so_far(cache: str) -> str:
            shape = getattr(self, cache)
            return f.corner(cache, (used, groups, keys, shape[3]), (shape[0] // used, 1, 1, 1))

        query = f.reshape(_rotated(f, self, "query"), (*sizes, depth))
        products = self._matmul(f, "ctguk", "d", extents, {query: "ctgud", so_far("key"): "cgkd"})
        inputs = {products: "ctguk", f.reshape("positions", sizes[:2]): "ct"}
        # A loop's own index would do, but crashes the compiler for Vulkan.
        inputs[f.corner(f.constant(np.arange(self.key[2])), (keys,), (1,))] = "k"
        if self.bias:
            inputs[f.corner(f.reshape("bias", (*sizes[2:], self.bias[1])), (*sizes[2:], keys), (1, 1, 1))] = "guk"
        scores = f.compute("ctguk", extents, inputs, self._score)
        # With no sink, the lowest number stands in. It weighs only for padding, which so gives zeros.
        sinks = f.filled(sizes, LOWEST)
        if self.sinks:
            sinks = f.compute("ctgu", extents, {f.reshape("sinks", sizes[2:]): "gu"}, lambda sink: sink)
        highest = f.compute("ctgu", extents, {scores: "ctguk"}, Vector.maximum, over="k", start=f.filled(sizes, LOWEST))
        peaks = f.compute("ctgu", extents, {highest: "ctgu", sinks: "ctgu"}, Vector.maximum)
        weights = f.compute("ctguk", extents, {scores: "ctguk", peaks: "ctgu"}, _weight)
        totals = f.compute("ctgu", extents, {weights: "ctguk"}, Vector.__add__, over="k")
        sums = self._matmul(f, "ctguw", "k", extents, {weights: "ctguk", so_far("value"): "cgkw"})
        inputs = {sums: "ctguw", totals: "ctgu", sinks: "ctgu", peaks: "ctgu"}
        result = f.compute("ctguw", extents, inputs, lambda x, total, sink, peak: x / (total + _weight(sink, peak)))
        return f.reshape(result, self.result)

    def _matmul(self, f: Function, loops: str, over: str, extents: dict[str, Any], inputs: dict[str, str]) -> str:
        return f.contract(loops, over, extents, inputs)

    def _score(self, product: Vector, position: Vector, slot: Vector, *bias: Vector) -> Vector:
        return causally_masked(sum(bias, softcapped(product * self.scale, self.softcap)), position - slot, self.window)


@kernel_for(schemas.CachedAttention, backend="cpu")
class UntiledCachedAttention(CachedAttention):
    """For the CPU. Its data tiling would copy the cache at each step, and fails on a dynamic size. It skips an fma."""

    def _matmul(self, f: Function, loops: str, over: str, extents: dict[str, Any], inputs: dict[str, str]) -> str:
        return f.compute(
            loops, extents, inputs, lambda left, right, total: left.apply("math.fma", right, total), over=over
        )


@kernel_for(schemas.RotaryAttention)
class RotaryAttention(CachedAttention, schemas.RotaryAttention):
    pass


@kernel_for(schemas.RotaryAttention, backend="cpu")
class UntiledRotaryAttention(UntiledCachedAttention, schemas.RotaryAttention):
    pass


def _weight(score: Vector, peak: Vector) -> Vector:
    return (score - peak).apply("math.exp")


@kernel_for(schemas.RoutedLinear)
class RoutedLinear(LinalgKernel, schemas.RoutedLinear):
    def build(self, f: Function) -> str:
        body = Scalars()
        expert = body.value("arith.index_cast %experts_ : i64 to index")
        factor = body.widened(
            body.value(f"tensor.extract %weight[{expert}, %n, %k] : {f.types['weight']}"), f.element("weight")
        )
        total = body.giving(body.widened("%sum", "f32") + body.widened("%x_", f.element("x")) * factor)
        sums = f.generic("rn", self.result, {"x": "rk", "experts": "r"}, total, over="k")
        return f.compute("rn", self.result, {sums: "rn"}, lambda x: x, element=self.output.element)
