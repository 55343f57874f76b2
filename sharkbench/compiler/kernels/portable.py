"""The ops of generation in plain linalg, for the `stock` recipe. How they run is left to the compiler."""

import math
from dataclasses import dataclass

import numpy as np

from sharkbench.compiler.kernels.cache import CopyCacheRows, UpdateCache
from sharkbench.compiler.kernels.cached_attention import CachedAttention
from sharkbench.compiler.kernels.emitter import tensor_type
from sharkbench.compiler.kernels.linalg import Function
from sharkbench.compiler.kernels.routed_product import RoutedProduct
from sharkbench.compiler.kernels.schedule import Schedule


@dataclass(frozen=True)
class PortableUpdate(UpdateCache):
    def emit(self, name: str, schedule: Schedule) -> str:
        f = Function(x=(self.x, "f32"), positions=(self.positions, "i64"), cache=(self.result, "f32"))
        (rows, tokens, heads, features), slots = self.x, self.result[2]
        count = rows * tokens * heads
        # Each head of each token goes to one line of the cache. Padding goes to the spare slot.
        lines = f.generic(
            "rth",
            dict(zip("rth", self.x, strict=False)),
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
        x, lines, cache = f.reshape("x", (count, features)), f.reshape(lines, (count, 1)), f.reshape("cache", flat)
        written = f.value(
            f"""iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
            ins(%{x}, %{lines} : {f.types[x]}, {f.types[lines]}) outs(%{cache} : {f.types[cache]}) {{
              ^bb0(%new: f32, %old: f32): iree_linalg_ext.yield %new : f32
            }} -> {f.types[cache]}""",
            tensor_type(flat),
        )
        return f.finish(name, f.reshape(written, self.result))


@dataclass(frozen=True)
class PortableCopy(CopyCacheRows):
    def emit(self, name: str, schedule: Schedule) -> str:
        f = Function(sources=(self.sources, "i64"), lengths=(self.lengths, "i64"), cache=(self.result, "f32"))
        rows, heads, slots, features = self.result
        used = f.largest("lengths", self.lengths, 0, slots)
        copies = f.generic(
            "rhkd",
            {"r": rows, "h": heads, "k": used, "d": features},
            {"sources": "r"},
            f"""%source = arith.index_cast %sources_ : i64 to index
            %out = tensor.extract %cache[%source, %h, %k, %d] : {f.types["cache"]}""",
        )
        # The barrier keeps the copies apart from the cache until all are read.
        copies = f.value(f"util.optimization_barrier %{copies} : {f.types[copies]}", f.types[copies])
        copies = f.value(f"flow.tensor.tie_shape %{copies} : {f.types[copies]}{{{used}}}", f.types[copies])
        place = f"[0, 0, 0, 0] [{rows}, {heads}, {used}, {features}] [1, 1, 1, 1]"
        types = f"{f.types[copies]} into {f.types['cache']}"
        return f.finish(name, f.value(f"tensor.insert_slice %{copies} into %cache{place} : {types}", f.types["cache"]))


@dataclass(frozen=True)
class PortableAttention(CachedAttention):
    def emit(self, name: str, schedule: Schedule) -> str:
        shapes = {each: getattr(self, each) for each in ("query", "key", "value", "positions", "bias", "sinks")}
        f = Function(
            **{each: (shape, "i64" if each == "positions" else "f32") for each, shape in shapes.items() if shape}
        )
        rows, tokens, heads, depth = self.query
        sizes = {"r": rows, "t": tokens, "h": heads, "d": depth, "w": self.value[3]}
        extents: dict[str, int | str] = {**sizes, "k": f.largest("positions", self.positions, 1, self.key[2])}
        own = f"""%row = affine.apply affine_map<(r) -> ((r * {self.key[0]}) floordiv {rows})>(%r)
            %head = affine.apply affine_map<(h) -> (h floordiv {heads // self.key[1]})>(%h)"""

        def summing(cache: str, feature: str, factor: str) -> str:
            return f"""{own}
            %cached = tensor.extract %{cache}[%row, %head, %k, %{feature}] : {f.types[cache]}
            %product = arith.mulf %{factor}_, %cached : f32
            %out = arith.addf %product, %sum : f32"""

        products = f.generic("rthk", extents, {"query": "rthd"}, summing("key", "d", "query"), over="d")
        scores = f.generic("rthk", extents, {products: "rthk", "positions": "rt"}, self._score(f, products))
        largest = f"%out = arith.maximumf %{scores}_, %sum : f32"
        sink = f.generic("rth", extents, {"sinks": "h"} if self.sinks else {}, self._sink(f))
        peaks = f.generic("rth", extents, {scores: "rthk"}, largest, over="k", start=sink)

        def faded(source: str) -> str:
            return f"%below = arith.subf %{source}_, %{peaks}_ : f32\n%out = math.exp %below : f32"

        weights = f.generic("rthk", extents, {scores: "rthk", peaks: "rth"}, faded(scores))
        sunk = f.generic("rth", extents, {sink: "rth", peaks: "rth"}, faded(sink))
        totals = f.generic(
            "rth", extents, {weights: "rthk"}, f"%out = arith.addf %{weights}_, %sum : f32", over="k", start=sunk
        )
        sums = f.generic("rthw", extents, {weights: "rthk"}, summing("value", "w", weights), over="k")
        result = f.generic(
            "rthw", extents, {sums: "rthw", totals: "rth"}, f"%out = arith.divf %{sums}_, %{totals}_ : f32"
        )
        return f.finish(name, result)

    def _sink(self, f: Function) -> str:
        """With no sink, the lowest number stands in. It weighs only for padding, which so gives zeros."""
        return f"%out = arith.addf {'%sinks_' if self.sinks else f.float(np.finfo(np.float32).min)}, {f.float(0)} : f32"

    def _score(self, f: Function, products: str) -> str:
        lines, score = [f"%scaled = arith.mulf %{products}_, {f.float(self.scale)} : f32"], "%scaled"
        if self.softcap:
            cap, score = f.float(self.softcap), "%capped"
            lines += [f"%small = arith.divf %scaled, {cap} : f32", "%bent = math.tanh %small : f32"]
            lines += [f"%capped = arith.mulf %bent, {cap} : f32"]
        if self.bias:
            lines += [f"%offset = tensor.extract %bias[%h, %k] : {f.types['bias']}"]
            lines += [f"%biased = arith.addf {score}, %offset : f32"]
            score = "%biased"
        return (
            "\n".join(lines)
            + f"""
            %position = arith.index_cast %positions_ : i64 to index
            %behind = arith.subi %position, %k : index
            %is_past = arith.cmpi sge, %behind, {f.index(0)} : index
            %is_near = arith.cmpi slt, %behind, {f.index(self.window or self.key[2])} : index
            %is_seen = arith.andi %is_past, %is_near : i1
            %out = arith.select %is_seen, {score}, {f.float(-math.inf)} : f32"""
        )


@dataclass(frozen=True)
class PortableRouted(RoutedProduct):
    def packing(self, schedule: Schedule) -> None:  # type: ignore[override]
        return None

    def emit(self, name: str, schedule: Schedule) -> str:
        f = Function(x=(self.x, "f32"), weight=(self.weight, "f32"), experts=(self.experts, "i64"))
        body = f"""%expert = arith.index_cast %experts_ : i64 to index
            %factor = tensor.extract %weight[%expert, %n, %k] : {f.types["weight"]}
            %product = arith.mulf %x_, %factor : f32
            %out = arith.addf %product, %sum : f32"""
        extents = dict(zip("rnk", (*self.result, self.x[1]), strict=True))
        return f.finish(name, f.generic("rn", extents, {"x": "rk", "experts": "r"}, body, over="k"))
