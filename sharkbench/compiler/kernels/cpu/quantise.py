"""Turns activations into integers, a block of channels at a time, so that an outlier coarsens only its neighbours.

A block is stored as its integers, then its scale, then what cancels the 128 that packing adds to each weight.
"""

import math
from dataclasses import dataclass
from functools import reduce

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import across_lanes, sum_of_lanes
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.values import Index, Vector

# Each block costs a matmul about ten steps. A sum of this many products of 16 bits still fits in 32.
MAX_BLOCK, BLOCK_MULTIPLE = 128, 16
TRAILER_WORDS = 2
# Adding this rounds to a whole number, and leaves it in the lowest bits.
ROUNDER = 1.5 * 2**23
SMALLEST_PEAK = 1e-30


@dataclass(frozen=True)
class Blocks:
    """Of one pixel or row. `parts` integers share a word.

    With `bounds_pairs`, each two neighbours also sum to at most 128, so that their products with bytes fit in 16 bits.
    """

    channels: int
    parts: int
    count: int
    bounds_pairs: bool = False

    @property
    def size(self) -> int:
        return pieces_of(self.channels, self.count * BLOCK_MULTIPLE) * BLOCK_MULTIPLE

    @property
    def words(self) -> int:
        return self.size // self.parts + TRAILER_WORDS


class Quantise(CpuKernel):
    blocks: Blocks

    def flops(self) -> int:
        return 4 * math.prod(self.operands["x"].shape)

    def write(self, emit: Emitter) -> None:
        for row in emit.streamed(math.prod(self.result[:-1]), self.blocks.channels):
            quantise_row(emit, self.blocks, row, emit["result"])


def quantise_row(emit: Emitter, blocks: Blocks, row: Index, result: Buffer) -> None:
    """From the operand `x`, to the same row of `result`."""
    for block in emit.loop(0, blocks.count):
        for count in emit.extent(block * blocks.size, blocks.channels, blocks.size):
            source = row * blocks.channels + block * blocks.size
            values = [emit["x"].load(source + lane, count - lane) for lane in range(0, count, emit.lanes)]
            for number, lane in enumerate(range(0, count, emit.lanes) if "smoothing" in emit.buffers else ()):
                values[number] *= emit["smoothing"].load(block * blocks.size + lane, count - lane)
            values += [emit.vector(0.0)] * (blocks.size // emit.lanes - len(values))
            store_block(emit, values, blocks, result, (row * blocks.count + block) * blocks.words)


def store_block(emit: Emitter, values: list[Vector], blocks: Blocks, result: Buffer, at: Index) -> None:
    parts, neighbours = blocks.parts, [lane ^ 1 for lane in range(emit.lanes)]
    sums = [value + value.shuffle(value, neighbours) for value in values if blocks.bounds_pairs]
    # Compared as integers, a NaN is the greatest, and so reaches the scale and every result.
    magnitudes = [value.bits().apply("andi", 0x7FFFFFFF).to_floats() for value in values + sums]
    peak = across_lanes(_greater, reduce(_greater, magnitudes)).at_least(SMALLEST_PEAK)
    largest = float(2 ** (32 // parts - 1) - 1)
    factor, total = largest / peak, emit.vector(0.0)
    for value in values:
        rounded = in_dot_order(emit, value, parts).fma(factor, ROUNDER)
        store_integers(emit, rounded, parts, result, at)
        total, at = total + (rounded - ROUNDER), at + emit.lanes // parts
    store_trailer(emit, peak * (1 / largest), total, result, at)


def in_dot_order(emit: Emitter, value: Vector, parts: int) -> Vector:
    """A dot product takes a word's even bytes together, and then its odd ones."""
    return value.shuffle(value, [lane ^ 3 if parts == 2 and lane % 4 in (1, 2) else lane for lane in range(emit.lanes)])


def store_integers(emit: Emitter, rounded: Vector, parts: int, result: Buffer, at: Index) -> None:
    """`rounded` has had the ROUNDER added."""
    narrow_type, words = emit.vector_type(f"i{32 // parts}"), f"vector<{emit.lanes // parts}xi32>"
    narrow = rounded.bits().truncated(32 // parts)
    result.store_as(words, at, emit.value(f"vector.bitcast {narrow} : {narrow_type} to {words}"))


def store_trailer(emit: Emitter, scale: Vector, total: Vector, result: Buffer, at: Index) -> None:
    whole_sum = (sum_of_lanes(total) + ROUNDER).bits().apply("subi", emit.vector(ROUNDER).bits())
    result.store_scalar(at, scale.bits().first())
    result.store_scalar(at + 1, whole_sum.apply("muli", -128).first())


def _greater(one: Vector, other: Vector) -> Vector:
    return one.bits().apply("maxsi", other.bits()).to_floats()
