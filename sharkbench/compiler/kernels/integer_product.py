"""A product with int8 weights. Where the CPU multiplies integers faster, the activations are quantised too.

A block's sums are integers, in registers. Then they are scaled, and added to floats on the stack.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sharkbench.compiler.kernels.emitter import STACK_BYTES, Emitter
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.product import Product
from sharkbench.compiler.kernels.quantise import MAX_BLOCK, TRAILER_WORDS, Blocks, Quantise, quantise_row
from sharkbench.compiler.kernels.schedule import Schedule, Tile
from sharkbench.compiler.kernels.sizes import Shape, pieces_of
from sharkbench.compiler.kernels.thin_product import ThinWriter
from sharkbench.compiler.kernels.tiles import TileWriter, as_image, weight_scales
from sharkbench.compiler.kernels.values import Buffer, Index, Vector
from sharkbench.compiler.kernels.words import Words
from sharkbench.compiler.packing import WORD_BYTES, Packing

UNROLL = 2
# A step takes four weights a lane, so a few steps ahead is further than for floats.
MIN_PREFETCH_BYTES = 1024


@dataclass(frozen=True)
class QuantisedProduct(Product):
    scales: Shape | None = field()

    def packing(self, schedule: Schedule) -> Packing:
        blocks = self.blocks(schedule)
        return replace(super().packing(schedule), channels=blocks.count * blocks.size if blocks else 0)

    def tile(self, schedule: Schedule) -> Tile:
        """With 16 bits, registers also hold the weights' other half and each product."""
        tile, blocks = super().tile(schedule), self.blocks(schedule)
        if not blocks or blocks.parts != 2:
            return tile
        return replace(tile, rows=max(min(tile.rows, (schedule.registers - 2) // tile.vectors - 2), 1))

    def is_thin(self, schedule: Schedule) -> bool:
        """Its rows must fit the stack, in 16 bits."""
        return super().is_thin(schedule) and 2 * self.x[0] * self.x[1] < STACK_BYTES * 3 // 4

    def preparation(self, schedule: Schedule) -> Kernel | None:
        if not (blocks := self.blocks(schedule)) or self.is_thin(schedule):
            return None
        result, tensors = (*self.x[:-1], blocks.count * blocks.words), (("x", self.elements["x"]), ("result", "i32"))
        return Quantise(result, self.x, blocks, tensors=tensors, size_count=self.size_count)

    def emit(self, name: str, schedule: Schedule) -> str:
        if not (blocks := self.blocks(schedule)):
            return super().emit(name, schedule)
        return (_ThinWriter if self.is_thin(schedule) else _Writer)(self, schedule, blocks).write(name)

    def blocks(self, schedule: Schedule) -> Blocks | None:
        """The weights' own, unless they have only one. None where the activations stay floats."""
        assert self.scales
        channels, count = self.x[-1], self.scales[0]
        blocks = Blocks(channels, schedule.dot, count if count > 1 else pieces_of(channels, MAX_BLOCK))
        is_aligned = count == 1 or (blocks.size * count == channels and blocks.size <= MAX_BLOCK)
        return blocks if schedule.dot and self.groups == 1 and is_aligned else None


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

    def one_round(first: Index, totals: list[Words]) -> list[Words]:
        prefetch(first)
        for step, half in ((first + step, half) for step in range(UNROLL) for half in range(halves)):
            row, previous = [Words.load(emit.buffers["weight"], at + step * columns) for at in weights_at], iter(totals)
            row = [each.alternate_bytes(half) for each in row] if halves > 1 else row
            scalars = (Words.broadcast(x, at + step * halves + half) for at in inputs_at)
            totals = [next(previous).plus_dot(each, scalar, blocks.parts) for scalar in scalars for each in row]
        return totals

    corrections = [Words.broadcast(x, at + trailer + 1) for at in inputs_at for _ in weights_at]
    totals, factors = emit.carry(0, blocks.size // WORD_BYTES, corrections, one_round, UNROLL), scales()
    for slot, total in enumerate(totals):
        row, vector = divmod(slot, len(weights_at))
        scale = Words.broadcast(x, inputs_at[row] + trailer).to_floats("bitcast")
        sums.store(slot * emit.lanes, (total.to_floats() * factors[vector]).fma(scale, sums.load(slot * emit.lanes)))


class _Writer(TileWriter):
    def __init__(self, product: QuantisedProduct, schedule: Schedule, blocks: Blocks) -> None:
        super().__init__(product, schedule)
        self.blocks, self.steps = blocks, blocks.size // WORD_BYTES
        self.sums = self.emit.scratch(self.tile.rows * self.tile.columns)

    def one_panel(self, panel: Index, following: Index, first_tile: Index, end_tile: Index) -> None:
        emit, tile, blocks = self.emit, self.tile, self.blocks
        for row_tile in emit.loop(first_tile, end_tile):
            for at in range(0, tile.rows * tile.columns, tile.lanes):
                self.sums.store(at, 0.0)
            for rows in emit.even_pieces(row_tile, row_tile + 1, self.rows, tile.rows):
                starts = [self.first_pixel(row) * (blocks.count * blocks.words) for row in rows]
                for number in emit.loop(0, self.depth // self.steps):
                    self._one_block(starts, panel, number, following, row_tile - first_tile)
            self.finish(panel, row_tile, self.sums, 0)

    def _one_block(self, starts: list[Index], panel: Index, number: Index, following: Index, within: Index) -> None:
        tile, blocks, product, done = self.tile, self.blocks, self.product, number * self.steps
        tap, block = divmod(number, blocks.count)
        line, column = divmod(tap, as_image(product.weight)[2])
        pixel = line * (product.dilation[0] * as_image(product.x)[2]) + column * product.dilation[1]
        weights_at, ahead = (panel * self.depth + done) * tile.columns, following * (self.depth * tile.columns)
        _add_block(
            self.emit,
            blocks,
            self.emit.buffers["x"],
            [start + (pixel * blocks.count + block) * blocks.words for start in starts],
            [weights_at + lane for lane in range(0, tile.columns, tile.lanes)],
            tile.columns,
            lambda: weight_scales(self.emit, product, tile, panel, block * blocks.size),
            self.sums,
            lambda step: self.prefetch_share(ahead, self.depth, within, done + step, UNROLL),
        )


class _ThinWriter(ThinWriter):
    """Each workgroup quantises the few rows itself, for less than a dispatch costs. 16 bits are as fast as 8 here."""

    def __init__(self, product: QuantisedProduct, schedule: Schedule, blocks: Blocks) -> None:
        super().__init__(product, schedule)
        self.blocks = blocks = replace(blocks, parts=2)
        self.quantised = self.emit.scratch(self.rows * blocks.count * blocks.words, "i32")
        for row in self.emit.loop(0, self.rows):
            quantise_row(self.emit, blocks, row, self.quantised)

    def add_block(self, panels: list[Index], first: Index) -> None:
        emit, tile, blocks = self.emit, self.tile, self.blocks
        starts = [(panel * self.depth + first // WORD_BYTES) * tile.columns for panel in panels]
        distance = max(self.schedule.prefetch_bytes, MIN_PREFETCH_BYTES) // WORD_BYTES

        def prefetch(step: Index) -> None:
            for start in starts:
                emit.buffers["weight"].prefetch_span(start + step * tile.columns + distance, UNROLL * tile.columns)

        _add_block(
            emit,
            blocks,
            self.quantised,
            [(first // blocks.size + row * blocks.count) * blocks.words for row in range(self.rows)],
            [start + lane for start in starts for lane in range(0, tile.columns, tile.lanes)],
            tile.columns,
            lambda: self.scales(panels, first),
            self.waiting,
            prefetch,
        )

    def block_size(self) -> int:
        return self.blocks.size
