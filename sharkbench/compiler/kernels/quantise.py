"""Turns activations into integers, a block of channels at a time, so that an outlier coarsens only its neighbours.

A block is stored as its integers, then its scale, then what cancels the 128 that packing adds to each weight.
"""

import math
from dataclasses import dataclass
from functools import reduce

from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.functions import across_lanes, sum_of_lanes
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Schedule, workgroups_for
from sharkbench.compiler.kernels.sizes import Shape, pieces_of
from sharkbench.compiler.kernels.values import Buffer, Index, Vector
from sharkbench.compiler.kernels.words import Words

# Each block costs a product about ten steps. A sum of this many products of 16 bits still fits in 32.
MAX_BLOCK, BLOCK_MULTIPLE = 128, 16
TRAILER_WORDS = 2
# Adding this rounds to a whole number, and leaves it in the lowest bits.
ROUNDER = 1.5 * 2**23
SMALLEST_PEAK = 1e-30


@dataclass(frozen=True)
class Blocks:
    """Of one pixel or row. `parts` integers share a word."""

    channels: int
    parts: int
    count: int

    @property
    def size(self) -> int:
        return pieces_of(self.channels, self.count * BLOCK_MULTIPLE) * BLOCK_MULTIPLE

    @property
    def words(self) -> int:
        return self.size // self.parts + TRAILER_WORDS


@dataclass(frozen=True)
class Quantise(Kernel):
    x: Shape
    blocks: Blocks

    @property
    def flops(self) -> int:
        return 4 * math.prod(self.x)

    def emit(self, name: str, schedule: Schedule) -> str:
        emit, rows = self.emitter(schedule), math.prod(self.x[:-1])
        workgroups = workgroups_for(rows, self.blocks.channels)
        for row in emit.loop(*share(emit.workgroup, rows, workgroups)):
            quantise_row(emit, self.blocks, row, emit.buffers["result"])
        return emit.finish(name, workgroups)


def quantise_row(emit: Emitter, blocks: Blocks, row: Index, result: Buffer) -> None:
    """From the operand `x`, to the same row of `result`."""
    for block in emit.loop(0, blocks.count):
        for count in emit.extent(block * blocks.size, blocks.channels, blocks.size):
            source = row * blocks.channels + block * blocks.size
            values = [
                emit.buffers["x"].load(source + lane, count - lane) if lane < count else emit.vector(0.0)
                for lane in range(0, blocks.size, emit.lanes)
            ]
            _store_block(emit, values, blocks.parts, result, (row * blocks.count + block) * blocks.words)


def _store_block(emit: Emitter, values: list[Vector], parts: int, result: Buffer, at: Index) -> None:
    # Compared as integers, a NaN is the greatest, and so reaches the scale and every result.
    magnitudes = [Words.bits_of(value).apply("andi", 0x7FFFFFFF).to_floats("bitcast") for value in values]
    peak = across_lanes(_greater, reduce(_greater, magnitudes)).at_least(SMALLEST_PEAK)
    largest = float(2 ** (32 // parts - 1) - 1)
    factor, total = largest / peak, emit.vector(0.0)
    # A product takes a word's even bytes together, and then its odd ones.
    order = [lane ^ 3 if parts == 2 and lane % 4 in (1, 2) else lane for lane in range(emit.lanes)]
    for value in values:
        rounded = value.shuffle(value, order).fma(factor, ROUNDER)
        Words.bits_of(rounded).store_narrowed(result, at, parts)
        total, at = total + (rounded - ROUNDER), at + emit.lanes // parts
    whole_sum = Words.bits_of(sum_of_lanes(total) + ROUNDER).apply("subi", Words.bits_of(emit.vector(ROUNDER)))
    Words.bits_of(peak * (1 / largest)).store_first(result, at)
    whole_sum.apply("muli", -128).store_first(result, at + 1)


def _greater(one: Vector, other: Vector) -> Vector:
    return Words.bits_of(one).apply("maxsi", Words.bits_of(other)).to_floats("bitcast")
