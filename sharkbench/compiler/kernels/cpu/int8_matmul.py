"""Matmuls with int8 weights, for CPUs that multiply integers faster than floats. The activations are quantised too.

A block's sums are integers, in registers. Then they are scaled, and added to floats on the stack.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.gemv import GemvWriter
from sharkbench.compiler.kernels.cpu.grids import MAX_CHANNELS, QuantiseToGrid, middle_of
from sharkbench.compiler.kernels.cpu.matmul import Matmul, TileWriter, as_image
from sharkbench.compiler.kernels.cpu.microkernel import alternate_bytes, plus_dot
from sharkbench.compiler.kernels.cpu.quantise import MAX_BLOCK, TRAILER_WORDS, Blocks, Quantise, quantise_row
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.schedule import Tile
from sharkbench.compiler.kernels.sizes import TensorType, pieces_of
from sharkbench.compiler.kernels.values import Index, Vector, Words
from sharkbench.compiler.packing import WORD_BYTES, Packing
from sharkbench.ops import schemas

UNROLL = 2
# Its lanes and its dot product. It multiplies bytes a third faster than 16 bits, if they cannot saturate.
AVX2 = (8, 2)
# A step takes four weights a lane, so a few steps ahead is further than for floats.
MIN_PREFETCH_BYTES = 1024


class Int8Matmul(Matmul):
    @property
    def blocks(self) -> Blocks:
        """The weights' own, unless they have only one."""
        assert self.scales
        channels, count = self.x[-1], self.scales[0]
        count = count if count > 1 else pieces_of(channels, MAX_BLOCK)
        if self.smoothing and (self.schedule.lanes, self.schedule.dot) == AVX2:
            return Blocks(channels, WORD_BYTES, count, bounds_pairs=True)
        return Blocks(channels, self.schedule.dot, count)

    @property
    def tile(self) -> Tile:
        """With 16 bits, registers also hold the weights' other half and each product."""
        tile, spare = super().tile, self.schedule.registers - 2
        return replace(tile, rows=max(min(tile.rows, spare // tile.vectors - 2), 1)) if self.schedule.dot == 2 else tile

    def applies(self) -> bool:
        assert self.scales
        count, blocks = self.scales[0], self.blocks
        is_aligned = count == 1 or (blocks.size * count == blocks.channels and blocks.size <= MAX_BLOCK)
        return bool(self.schedule.dot) and self.groups == 1 and is_aligned

    def packings(self) -> dict[str, Packing]:
        return {"weight": replace(super().packings()["weight"], channels=self.blocks.count * self.blocks.size)}


@kernel_for(schemas.QuantisedLinear, schemas.QuantisedConv, schemas.SmoothedLinear, backend="cpu", priority=2)
class Int8Gemm(Int8Matmul):
    def dispatches(self) -> list[Kernel]:
        words = TensorType("x", (*self.x[:-1], self.blocks.count * self.blocks.words), "i32")
        factors = ["smoothing"] * bool(self.smoothing)
        return self.after(self.helper(Quantise, self.operands["x"], words, *factors, blocks=self.blocks))

    def write(self, emit: Emitter) -> None:
        _GemmWriter(self, emit).write()


@kernel_for(schemas.IntegerLinear, schemas.IntegerConv, backend="cpu", priority=2)
class IntegerGemm(Int8Gemm):
    """On the model's own grid, so its sums are exactly the model's."""

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.x[-1], self.schedule.dot, 1)

    def applies(self) -> bool:
        assert self.scales
        return bool(self.grid) and self.scales[0] == 1 and self.x[-1] <= MAX_CHANNELS and super().applies()

    def dispatches(self) -> list[Kernel]:
        words = TensorType("x", (*self.x[:-1], self.blocks.words), "i32")
        return self.after(self.helper(QuantiseToGrid, self.operands["x"], words, "grid", blocks=self.blocks))


@kernel_for(schemas.QuantisedLinear, schemas.SmoothedLinear, backend="cpu", priority=3)
class Int8Gemv(Int8Matmul):
    def applies(self) -> bool:
        return super().applies() and self.has_few_rows()

    def write(self, emit: Emitter) -> None:
        _GemvWriter(self, emit).write()


def _add_block(
    emit: Emitter,
    blocks: Blocks,
    x: Buffer,
    inputs_at: list[Index],
    weights_at: list[Index],
    columns: int,
    scales: Callable[[], list[Vector]],
    sums: Buffer,
    prefetch: Callable[[Index], None],
) -> None:
    """For each row at `inputs_at`, and each vector of weights at `weights_at`, in panels of `columns`."""
    halves, trailer = WORD_BYTES // blocks.parts, blocks.words - TRAILER_WORDS
    dot = partial(plus_dot, parts=blocks.parts, is_emulated=blocks.bounds_pairs)

    def one_round(first: Index, totals: list[Words]) -> list[Words]:
        prefetch(first)
        for step, half in ((first + step, half) for step in range(UNROLL) for half in range(halves)):
            row, previous = [emit["weight"].load_words(at + step * columns) for at in weights_at], iter(totals)
            row = [alternate_bytes(each, half) for each in row] if halves > 1 else row
            scalars = (x.broadcast_word(at + step * halves + half) for at in inputs_at)
            totals = [dot(next(previous), each, scalar) for scalar in scalars for each in row]
        return totals

    corrections = [x.broadcast_word(at + trailer + 1) for at in inputs_at for _ in weights_at]
    totals, factors = emit.carry(0, blocks.size // WORD_BYTES, corrections, one_round, UNROLL), scales()
    for slot, total in enumerate(totals):
        row, vector = divmod(slot, len(weights_at))
        scale = x.broadcast_word(inputs_at[row] + trailer).to_floats()
        sums.store(
            slot * emit.lanes, (total.to_floats("sitofp") * factors[vector]).fma(scale, sums.load(slot * emit.lanes))
        )


class _GemmWriter(TileWriter):
    def __init__(self, op: Int8Matmul, emit: Emitter) -> None:
        super().__init__(op, emit)
        self.blocks, self.steps = op.blocks, op.blocks.size // WORD_BYTES
        self.sums = self.emit.scratch(self.tile.rows * self.tile.columns)

    def one_panel(self, panel: Index, following: Index, first_tile: Index, end_tile: Index) -> None:
        emit, tile, blocks = self.emit, self.tile, self.blocks
        for row_tile in emit.loop(first_tile, end_tile):
            for slot, value in enumerate(self._first_sums(panel) * tile.rows):
                self.sums.store(slot * tile.lanes, value)
            for rows in emit.even_pieces(row_tile, row_tile + 1, self.rows, tile.rows):
                starts = [self.first_pixel(row) * (blocks.count * blocks.words) for row in rows]
                for number in emit.loop(0, self.depth // self.steps):
                    self._one_block(starts, panel, number, following, row_tile - first_tile)
            self.finish(panel, row_tile, self.sums, 0)

    def _first_sums(self, panel: Index) -> list[Vector]:
        """What the middle of the model's grid gives, since the activations are stored without it."""
        if not self.op.grid:
            return [self.emit.vector(0.0)] * self.tile.vectors
        middle = middle_of(self.emit) * self.emit["grid"].broadcast(0)
        return [each * middle for each in self.op.weight_scales(self.emit, panel, 0, "weight_sums")]

    def _one_block(self, starts: list[Index], panel: Index, number: Index, following: Index, within: Index) -> None:
        tile, blocks, op, done = self.tile, self.blocks, self.op, number * self.steps
        tap, block = divmod(number, blocks.count)
        line, column = divmod(tap, as_image(op.weight)[2])
        pixel = line * (op.dilation[0] * as_image(op.x)[2]) + column * op.dilation[1]
        weights_at, ahead = (panel * self.depth + done) * tile.columns, following * (self.depth * tile.columns)
        _add_block(
            self.emit,
            blocks,
            self.emit["x"],
            [start + (pixel * blocks.count + block) * blocks.words for start in starts],
            [weights_at + lane for lane in tile.offsets],
            tile.columns,
            lambda: op.weight_scales(self.emit, panel, block * blocks.size),
            self.sums,
            lambda step: self.prefetch_share(ahead, self.depth, within, done + step, UNROLL),
        )


class _GemvWriter(GemvWriter):
    """Each workgroup quantises the few rows itself, for less than a dispatch costs. 16 bits are as fast as 8 here."""

    def __init__(self, op: Int8Matmul, emit: Emitter) -> None:
        super().__init__(op, emit)
        self.blocks = blocks = replace(op.blocks, parts=2, bounds_pairs=False)
        self.quantised = self.emit.scratch(self.rows * blocks.count * blocks.words, "i32")
        for row in self.emit.loop(0, self.rows):
            quantise_row(self.emit, blocks, row, self.quantised)

    def add_block(self, panels: list[Index], first: Index) -> None:
        emit, tile, blocks = self.emit, self.tile, self.blocks
        starts = [(panel * self.depth + first // WORD_BYTES) * tile.columns for panel in panels]
        distance = max(self.op.schedule.prefetch_bytes, MIN_PREFETCH_BYTES) // WORD_BYTES

        def prefetch(step: Index) -> None:
            for start in starts:
                emit["weight"].prefetch(start + step * tile.columns + distance, UNROLL * tile.columns)

        _add_block(
            emit,
            blocks,
            self.quantised,
            [(first // blocks.size + row * blocks.count) * blocks.words for row in range(self.rows)],
            [start + lane for start in starts for lane in tile.offsets],
            tile.columns,
            lambda: self.scales(panels, first),
            self.waiting,
            prefetch,
        )

    def block_size(self) -> int:
        return self.blocks.size
