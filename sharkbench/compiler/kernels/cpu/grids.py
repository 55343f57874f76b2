"""Rounds activations as a model that comes quantised does: to one grid of 256 values for a whole tensor."""

import math
from functools import reduce

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.quantise import (
    BLOCK_MULTIPLE,
    ROUNDER,
    Quantise,
    in_dot_order,
    store_integers,
    store_trailer,
)
from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.functions import across_lanes
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.sizes import Extent, TensorType, is_fixed, most
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.ops import schemas

# A row is one block. The sum of so many bytes still fits beside the ROUNDER.
MAX_CHANNELS = 2**15 - BLOCK_MULTIPLE
# One thread scans so many floats in the time that another dispatch would take.
MAX_SCANNED_ALONE = 2**16
CHAINS = 4


def _multiple(emit: Emitter, value: Vector) -> Vector:
    """Of the step. Far outside the grid the rounding is wrong, which the clamp hides."""
    least = emit["grid"].broadcast(1)
    return (value / emit["grid"].broadcast(0) + ROUNDER - ROUNDER).at_least(least).at_most(least + 255.0)


def middle_of(emit: Emitter) -> Vector:
    """The multiple that is stored as 0."""
    return emit["grid"].broadcast(1) + 128.0


@kernel_for(schemas.FakeQuantise, backend="cpu")
class FakeQuantise(CpuKernel, schemas.FakeQuantise):
    def applies(self) -> bool:
        return is_fixed(self.result[-1])

    def write(self, emit: Emitter) -> None:
        *rows, width = self.result
        for row in emit.streamed(math.prod(rows), width):
            for column, count in emit.spans(width):
                at = row * width + column
                emit["result"].store(at, _multiple(emit, emit["x"].load(at, count)) * emit["grid"].broadcast(0), count)


class QuantiseToGrid(Quantise):
    def write(self, emit: Emitter) -> None:
        for row in emit.streamed(math.prod(self.result[:-1]), self.blocks.channels):
            self._one_row(emit, row)

    def _one_row(self, emit: Emitter, row: Index) -> None:
        blocks, at = self.blocks, row * self.blocks.words

        def store(lane: Size, totals: list[Vector], count: int = emit.lanes) -> list[Vector]:
            value = emit["x"].load(row * blocks.channels + lane, count) if count > 0 else emit.vector(0.0)
            whole = in_dot_order(emit, _multiple(emit, value) - middle_of(emit), blocks.parts)
            store_integers(emit, whole + ROUNDER, blocks.parts, emit["result"], at + lane // blocks.parts)
            return [totals[0] + whole]

        full = blocks.channels // emit.lanes * emit.lanes
        totals = emit.fold(0, full, [0.0], store, emit.lanes)
        for lane in range(full, blocks.size, emit.lanes):
            totals = store(lane, totals, blocks.channels - lane)
        store_trailer(emit, emit["grid"].broadcast(0), totals[0], emit["result"], at + blocks.size // blocks.parts)


def _extremes(emit: Emitter, count: Extent, part: Index, parts: int) -> tuple[Vector, Vector]:
    """In each lane, of zero and of one part of `x`. Every part takes the few values at the end."""
    stride = CHAINS * emit.lanes

    def add(round_: Size, found: list[Vector], left: Extent | None = None) -> list[Vector]:
        lanes = range(0, stride, emit.lanes)
        counts = (None if left is None else most(left - lane, 0) for lane in lanes)
        values = [emit["x"].load(round_ * stride + lane, own) for lane, own in zip(lanes, counts, strict=True)]
        return [*map(Vector.at_most, values, found), *map(Vector.at_least, values, found[CHAINS:])]

    rounds = count // stride
    found = add(rounds, emit.fold(*share(part, rounds, parts), [0.0] * 2 * CHAINS, add), count - rounds * stride)
    return reduce(Vector.at_most, found[:CHAINS]), reduce(Vector.at_least, found[CHAINS:])


class Extremes(CpuKernel):
    def write(self, emit: Emitter) -> None:
        (part,) = emit.grid(self.result[0])
        for place, value in enumerate(_extremes(emit, math.prod(self.operands["x"].shape), part, self.result[0])):
            emit["result"].store((part * 2 + place) * emit.lanes, value)


@kernel_for(schemas.DynamicGrid, backend="cpu")
class DynamicGrid(CpuKernel, schemas.DynamicGrid):
    def dispatches(self) -> list[Kernel]:
        if is_fixed(*self.x) and math.prod(self.x) <= MAX_SCANNED_ALONE:
            return [self]
        partial = TensorType("x", (self.schedule.min_workgroups, 2 * self.schedule.lanes), "f32")
        return self.after(self.helper(Extremes, self.operands["x"], partial))

    def write(self, emit: Emitter) -> None:
        (part,) = emit.grid(1)
        lows, highs = _extremes(emit, math.prod(self.inputs[0].shape), part, 1)
        low, high = across_lanes(Vector.at_most, lows), across_lanes(Vector.at_least, highs)
        step = (high > low).select((high - low) / 255.0, 1.0)
        emit["result"].store(0, step, 1)
        emit["result"].store(1, (low / step + ROUNDER - ROUNDER).at_least(-255.0), 1)
