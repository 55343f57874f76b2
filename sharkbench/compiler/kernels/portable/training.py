"""The named ops of a training step in plain linalg."""

import math
from typing import Any

from sharkbench.compiler.kernels.functions import COMPARING
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.optimizers import updated, updated_names
from sharkbench.compiler.kernels.portable.attention import attention_rows, attention_weights
from sharkbench.compiler.kernels.portable.layers import FUNCTIONS, finished, matmul_sums, window_of
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.compiler.kernels.portable.scatter import scattered
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import training
from sharkbench.ops.formula import evaluate

POINTWISE_FUNCTIONS = FUNCTIONS | COMPARING | {"exp": lambda x: x.apply("math.exp")}


class Update(LinalgKernel):
    def build(self, f: Function) -> list[str]:
        assert isinstance(self, (training.Sgd, training.AdamW))
        names, flat = updated_names(self), (math.prod(self.result),)
        inputs: dict[str, Any] = {f.reshape(name, flat): "n" for name in (*names, "gradient")}
        inputs |= {f.row("factors", number): "" for number in range(self.factors[0])}
        inputs |= {"refused": ""} if "refused" in self.operands else {}

        def result(number: int) -> str:
            def one(*values: Vector) -> Vector:
                old, (gradient, *factors) = list(values[: len(names)]), values[len(names) :]
                refused = factors.pop() if "refused" in inputs else None
                new = updated(self, old, gradient, factors)[number]
                return (refused > 0.0).select(old[number], new) if refused else new

            return f.reshape(f.compute("n", flat, inputs, one), self.result)

        return list(map(result, range(len(names))))


@kernel_for(training.Sgd)
class Sgd(Update, training.Sgd):
    pass


@kernel_for(training.AdamW)
class AdamW(Update, training.AdamW):
    pass


@kernel_for(training.StridedMatmul)
class StridedMatmul(LinalgKernel, training.StridedMatmul):
    def build(self, f: Function) -> str:
        sizes = (self.groups, self.filters[0] // self.groups, *self.filters[1:])
        filters = self.filters if len(self.x) == 4 else self.filters[::3]
        weight = f.reshape(f.strided("weight", "gcijk", sizes, self.layout), filters)
        return finished(f, self, matmul_sums(f, self, "x", weight), self.activation)


@kernel_for(training.WeightGradient)
class WeightGradient(LinalgKernel, training.WeightGradient):
    def build(self, f: Function) -> str:
        if len(self.x) == 2:
            return f.contract("kc", "n", self.result, {"x": "nk", "gradient": "nc"})
        x, y = (
            f.reshape(each.name, (*each.shape[:3], self.groups, each.shape[3] // self.groups)) for each in self.tensors
        )
        extents = (*self.result[:3], *f.shapes[y][3:])
        return f.reshape(
            f.contract("kijgc", "nyz", extents, {y: "nyzgc", x: [*window_of(self), "g", "k"]}), self.result
        )


@kernel_for(training.Transpose)
class Transpose(LinalgKernel, training.Transpose):
    def build(self, f: Function) -> str:
        return f.compute("cr", self.result, {f.reshape("x", self.result[::-1]): "rc"}, lambda x: x)


@kernel_for(training.AddRows)
class AddRows(LinalgKernel, training.AddRows):
    def build(self, f: Function) -> str:
        return scattered(f, "x" if self.x else f.filled(self.result), "sum")


@kernel_for(training.MaxPoolBackward)
class MaxPoolBackward(LinalgKernel, training.MaxPoolBackward):
    def build(self, f: Function) -> str:
        """Each pixel asks all the windows that hold it whether it is their first greatest."""
        x, shape, taps = f.padded("x", self.padding, -math.inf), self.gradient, math.prod(self.window)
        inputs: dict[str, Any] = {x: [*window_of(self), "c"], f.counting(self.window): "ij"}
        lowest, last = f.filled(shape, -math.inf), f.filled(shape, taps)
        peaks = f.sealed(f.compute("nyzc", shape, inputs, lambda x, _, peak: peak.maximum(x), over="ij", start=lowest))

        def first(x: Vector, tap: Vector, peak: Vector, found: Vector) -> Vector:
            return (x < peak).select(found, found.at_most(tap))

        chosen = f.sealed(f.compute("nyzc", shape, inputs | {peaks: "nyzc"}, first, over="ij", start=last))
        places = ""
        for axis, (pixel, tap) in enumerate((("y", "i"), ("z", "j"))):
            step, gap, count = f.index(self.stride[axis]), self.dilation[axis], f.index(shape[1 + axis])
            places += f"""
                %from{axis} = affine.apply affine_map<(p, t) -> (p + {self.padding[2 * axis]} - t * {gap})>
                    (%{pixel}, %{tap})
                %near{axis} = arith.divui %from{axis}, {step} : index
                %inside{axis} = arith.cmpi ult, %near{axis}, {count} : index
                %at{axis} = arith.select %inside{axis}, %near{axis}, {f.index(0)} : index
                %back{axis} = arith.muli %at{axis}, {step} : index
                %holds{axis} = arith.cmpi eq, %back{axis}, %from{axis} : index"""
        numbers = f.counting(self.window)
        body = f"""{places}
            %tap = tensor.extract %{chosen}[%n, %at0, %at1, %c] : {f.types[chosen]}
            %given = tensor.extract %gradient[%n, %at0, %at1, %c] : {f.types["gradient"]}
            %is_first = arith.cmpf oeq, %tap, %{numbers}_ : f32
            %holds = arith.andi %holds0, %holds1 : i1
            %takes = arith.andi %holds, %is_first : i1
            %more = arith.addf %sum, %given : f32
            %out = arith.select %takes, %more, %sum : f32"""
        return f.generic("nyzc", self.result, {numbers: "ij"}, body, over="ij")


@kernel_for(training.AttentionBackward)
class AttentionBackward(LinalgKernel, training.AttentionBackward):
    def build(self, f: Function) -> list[str]:
        extents = dict(zip("bhqkdw", self.sizes, strict=True))
        query, key, value = attention_rows(f, self)
        weights = attention_weights(f, self, query, key, "f32")
        deltas = f.contract("bhq", "w", extents, {"gradient": "bqhw", "attended": "bqhw"})
        of_weights = f.contract("bhqk", "w", extents, {"gradient": "bqhw", value: "bhkw"})
        inputs = {weights: "bhqk", of_weights: "bhqk", deltas: "bhq"}
        of_scores = f.compute("bhqk", extents, inputs, lambda weight, each, delta: weight * (each - delta) * self.scale)
        sums = {
            "bqhd": f.contract("bhqd", "k", extents, {of_scores: "bhqk", key: "bhkd"}),
            "bkhd": f.contract("bhkd", "q", extents, {of_scores: "bhqk", query: "bhqd"}),
            "bkhw": f.contract("bhkw", "q", extents, {weights: "bhqk", "gradient": "bqhw"}),
        }
        return [f.compute(loops, extents, {each: "bh" + loops[1::2]}, lambda x: x) for loops, each in sums.items()]


@kernel_for(training.Pointwise)
class Pointwise(LinalgKernel, training.Pointwise):
    def build(self, f: Function) -> str:
        extents, inputs = dict(zip("rk", self.sizes, strict=True)), dict[str, Any]()
        for each in self.tensors:
            varying = {loop: size for loop, size in zip("rk", training.as_matrix(each.shape), strict=True) if size != 1}
            inputs[f.reshape(each.name, tuple(varying.values()))] = "".join(varying)

        def value(*operands: Vector) -> Vector:
            return evaluate(self.formula, dict(zip(self.operands, operands, strict=True)), POINTWISE_FUNCTIONS)

        values = f.compute("rk", extents, inputs, value)
        if not self.reduce:
            return values
        over, kept = "rk"[self.axis], "kr"[self.axis]
        neutral, combine = (0.0, Vector.__add__) if self.reduce == "sum" else (-math.inf, Vector.maximum)
        start = f.filled([extents[kept]], neutral)
        return f.reshape(f.compute(kept, extents, {values: "rk"}, combine, over=over, start=start), self.result)
