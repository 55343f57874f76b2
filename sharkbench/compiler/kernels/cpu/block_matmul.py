"""Matmuls with weights of 4 to 6 bits. A prologue gates or normalises the activations, and rounds them to bytes.

A GEMV unpacks its weights in registers. A GEMM unpacks a block of a panel onto the stack, once for all its rows.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.gemv import GemvWriter
from sharkbench.compiler.kernels.cpu.layer_norm import inverse_rms
from sharkbench.compiler.kernels.cpu.matmul import MAX_GEMV_ROWS, Matmul, TileWriter
from sharkbench.compiler.kernels.cpu.microkernel import plus_small_dots
from sharkbench.compiler.kernels.cpu.quantise import TRAILER_WORDS, Blocks, store_block
from sharkbench.compiler.kernels.cpu.routed_matmul import routed_tiles, store_tile
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import hadamard
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.schedule import Tile
from sharkbench.compiler.kernels.sizes import TensorType, is_fixed
from sharkbench.compiler.kernels.values import Index, Size, Vector, Words
from sharkbench.compiler.packing import WORD_BYTES, Packing
from sharkbench.ops import schemas
from sharkbench.ops.planes import GROUP, STEPS, unpacked_step

PROLOGUE = ("gate", "gain", "smoothing")
PREFETCH_WORDS = 1024
# From a group's number in its block, and a step of it, to a row of the tile's weights.
Weights = Callable[[Index], Callable[[int], list[Words]]]


class Prologue(CpuKernel):
    blocks: Blocks
    eps: float

    def flops(self) -> int:
        return 12 * math.prod(self.operands["x"].shape)

    def write(self, emit: Emitter) -> None:
        for row in emit.streamed(self.result[0], self.blocks.channels):
            _prepare_row(emit, self.blocks, self.eps, row, emit["result"])


def _prepare_row(emit: Emitter, blocks: Blocks, eps: float, row: Index, result: Buffer) -> None:
    row_at = row * blocks.channels
    norm = inverse_rms(emit, emit["x"], row_at, blocks.channels, eps) if eps else None
    for block in emit.loop(0, blocks.count):
        values = []
        for channel in (block * blocks.size + lane for lane in range(0, blocks.size, emit.lanes)):
            value = emit["x"].load(row_at + channel)
            for name in (name for name in PROLOGUE if name in emit.buffers):
                value *= emit[name].load(row_at + channel if name == "gate" else channel)
            values.append(value * norm if norm else value)
        values = hadamard(values) if "smoothing" in emit.buffers else values
        store_block(emit, values, blocks, result, (row * blocks.count + block) * blocks.words)


class BlockMatmul(Matmul, schemas.BlockLinear):
    @property
    def blocks(self) -> Blocks:
        return Blocks(self.x[1], WORD_BYTES, self.operands["scales"].shape[-1])

    @property
    def tile(self) -> Tile:
        """Sums of 16 bits need one more register."""
        tile = self.schedule.tile_for(self.weight[-2])
        return tile if self.schedule.dot == 4 or self.schedule.signed_dot else replace(tile, rows=tile.rows - 1)

    def applies(self) -> bool:
        return not (self.gate and self.eps)

    def flops(self) -> int:
        return 2 * math.prod(self.result) * self.x[1]

    def packings(self) -> dict[str, Packing]:
        groups, parts = math.prod(self.weight[:-2]), (self.operands[name] for name in ("weight", "scales"))
        return {
            each.name: Packing((math.prod(each.shape[:-1]), each.shape[-1]), self.tile.columns, groups, each.element)
            for each in parts
        }

    def dispatches(self) -> list[Kernel]:
        words = TensorType("x", (self.x[0], self.blocks.count * self.blocks.words), "i32")
        more = (name for name in PROLOGUE if name in self.operands)
        return self.after(self.helper(Prologue, self.operands["x"], words, *more, blocks=self.blocks, eps=self.eps))

    def plus_block(
        self, emit: Emitter, sums: Callable[[int], Vector], x: Buffer, rows: list[Index], panel: Index,
        block: Index, weights: Weights,
    ) -> Iterator[Vector]:  # fmt: skip
        """Each of the `sums` of a tile, plus one block's products."""
        blocks, tile = self.blocks, self.tile
        starts, width = [(row * blocks.count + block) * blocks.words for row in rows], tile.vectors
        trailers = [start + blocks.words - TRAILER_WORDS for start in starts]

        def one_group(group: Index, totals: list[Words]) -> list[Words]:
            row_of, places = weights(group), [start + group * STEPS for start in starts]

            def pairs(step: int) -> Iterator[tuple[Words, Words]]:
                row = row_of(step)
                for scalar in (x.broadcast_word(at + step) for at in places):
                    yield from ((each, scalar) for each in row)

            return plus_small_dots(self.schedule, totals, map(pairs, range(STEPS)), self.bits)

        # The trailer cancels an offset of 128 in each weight, and these have a smaller one.
        offsets = [x.broadcast_word(at + 1).apply("shrsi", 8 - self.bits) for at in trailers]
        totals = emit.carry(0, blocks.size // GROUP, [each for each in offsets for _ in range(width)], one_group)
        scales_at = (panel * blocks.count + block) * tile.columns
        scales = [emit["scales"].load(scales_at + lane) for lane in tile.offsets]
        for slot, total in enumerate(totals):
            own = x.broadcast_word(trailers[slot // width]).to_floats()
            yield (total.to_floats("sitofp") * scales[slot % width]).fma(own, sums(slot))

    def unpacking(self, emit: Emitter, panel: Index, block: Index, group: Index) -> Callable[[int], list[Words]]:
        """Reads a group of weights from memory, and prefetches later ones."""
        tile, weight = self.tile, emit["weight"]
        first = (block * (self.blocks.size // GROUP) + group) * self.bits
        start = (panel * self.weight[-1] + first) * tile.columns
        weight.prefetch(start + PREFETCH_WORDS, self.bits * tile.columns, level=1)

        @cache
        def word(lane: int, number: int) -> Words:
            return weight.load_words(start + number * tile.columns + lane)

        return lambda step: [unpacked_step(partial(word, lane), self.bits, step) for lane in tile.offsets]

    def prefetch_scales(self, emit: Emitter, panel: Index, block: Size) -> None:
        ahead = (panel * self.blocks.count + block + 4) * self.tile.columns
        emit["scales"].prefetch(ahead, self.tile.columns)

    def few_rows(self, emit: Emitter, x: Buffer, rows: list[Index], panel: Index) -> list[Vector]:
        """Their whole sums."""

        def one_block(block: Index, sums: list[Vector]) -> list[Vector]:
            self.prefetch_scales(emit, panel, block)
            weights = partial(self.unpacking, emit, panel, block)
            return list(self.plus_block(emit, sums.__getitem__, x, rows, panel, block, weights))

        return emit.fold(0, self.blocks.count, [0.0] * (len(rows) * self.tile.vectors), one_block)


@kernel_for(schemas.BlockLinear, backend="cpu")
class BlockGemm(BlockMatmul):
    def write(self, emit: Emitter) -> None:
        _GemmWriter(self, emit).write()


@kernel_for(schemas.BlockLinear, backend="cpu", priority=1)
class BlockGemv(BlockMatmul):
    """Each workgroup prepares the few rows itself, for less than a dispatch costs."""

    def applies(self) -> bool:
        return super().applies() and self.has_few_rows()

    def dispatches(self) -> list[Kernel]:
        return [self]

    def write(self, emit: Emitter) -> None:
        _GemvWriter(self, emit).write()


@kernel_for(schemas.RoutedBlockLinear, backend="cpu")
class RoutedBlockMatmul(BlockMatmul, schemas.RoutedBlockLinear):
    def applies(self) -> bool:
        return super().applies() and is_fixed(self.x[0])

    def write(self, emit: Emitter) -> None:
        (experts, columns, _), tile = self.weight, replace(self.tile, rows=min(self.tile.rows, MAX_GEMV_ROWS))
        for rows, panel, column in routed_tiles(emit, self.x[0], experts, columns, tile):
            store_tile(emit, self.few_rows(emit, emit["x"], rows, panel), rows, column, columns, tile, self.activation)


class _GemvWriter(GemvWriter):
    op: BlockMatmul

    def __init__(self, op: BlockMatmul, emit: Emitter) -> None:
        super().__init__(op, emit, streams=1)  # A Zen 5 reads several such panels at once a third more slowly.
        self.prepared = emit.scratch(self.rows * op.blocks.count * op.blocks.words, "i32")
        for row in emit.loop(0, self.rows):
            _prepare_row(emit, op.blocks, op.eps, row, self.prepared)

    def multiply(self, panels: list[Index]) -> None:
        rows = [self.emit.workgroup * 0 + row for row in range(self.rows)]
        for slot, total in enumerate(self.op.few_rows(self.emit, self.prepared, rows, *panels)):
            self.waiting.store(slot * self.tile.lanes, total)


class _GemmWriter(TileWriter):
    op: BlockMatmul

    def __init__(self, op: BlockMatmul, emit: Emitter) -> None:
        super().__init__(op, emit)
        self.tile_floats = self.tile.rows * self.tile.columns
        self.sums = emit.scratch(self.most_tiles * self.tile_floats)
        self.unpacked = emit.scratch(op.blocks.size // WORD_BYTES * self.tile.columns, "i32")

    def one_panel(self, panel: Index, following: Index, first_tile: Index, end_tile: Index) -> None:
        emit, tile, op = self.emit, self.tile, self.op
        for at in emit.loop(0, (end_tile - first_tile) * self.tile_floats, tile.lanes):
            self.sums.store(at, 0.0)
        for block in emit.loop(0, op.blocks.count):
            self._unpack(panel, block)
            for row_tile in emit.loop(first_tile, end_tile):
                for rows in emit.even_pieces(row_tile, row_tile + 1, self.rows, tile.rows):
                    self._one_tile(rows, panel, block, (row_tile - first_tile) * self.tile_floats)
        for row_tile in emit.loop(first_tile, end_tile):
            self.finish(panel, row_tile, self.sums, (row_tile - first_tile) * self.tile_floats)

    def _unpack(self, panel: Index, block: Index) -> None:
        emit, tile = self.emit, self.tile
        self.op.prefetch_scales(emit, panel, block)
        for group in emit.loop(0, self.op.blocks.size // GROUP):
            row_of, at = self.op.unpacking(emit, panel, block, group), group * (STEPS * tile.columns)
            for step in range(STEPS):
                for lane, words in zip(tile.offsets, row_of(step), strict=True):
                    self.unpacked.store_words(at + step * tile.columns + lane, words)

    def _one_tile(self, rows: list[Index], panel: Index, block: Index, sums_at: Index) -> None:
        emit, tile = self.emit, self.tile

        def weights(group: Index) -> Callable[[int], list[Words]]:
            at = group * (STEPS * tile.columns)
            return lambda step: [self.unpacked.load_words(at + step * tile.columns + lane) for lane in tile.offsets]

        def earlier(slot: int) -> Vector:
            return self.sums.load(sums_at + slot * tile.lanes)

        for slot, total in enumerate(self.op.plus_block(emit, earlier, emit["x"], rows, panel, block, weights)):
            self.sums.store(sums_at + slot * tile.lanes, total)
