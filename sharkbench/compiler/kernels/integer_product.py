"""A product with int8 weights. Where the CPU multiplies integers faster, the activations are quantised too."""

from dataclasses import dataclass, field, replace

from sharkbench.compiler.kernels.product import Product
from sharkbench.compiler.kernels.quantise import MAX_BLOCK, TRAILER_WORDS, Blocks, Quantise
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import Shape, pieces_of
from sharkbench.compiler.kernels.tiles import TileWriter, as_image, weight_scales
from sharkbench.compiler.kernels.values import Index
from sharkbench.compiler.kernels.words import Words
from sharkbench.compiler.packing import WORD_BYTES, Packing

UNROLL = 2


@dataclass(frozen=True)
class QuantisedProduct(Product):
    scales: Shape | None = field()

    def packing(self, schedule: Schedule) -> Packing:
        blocks = self._blocks(schedule)
        return replace(super().packing(schedule), channels=blocks.count * blocks.size if blocks else 0)

    def preparation(self, schedule: Schedule) -> Quantise | None:
        """With few rows the time goes into reading the weights, so nothing would be gained."""
        if not (blocks := self._blocks(schedule)) or self.is_thin(schedule):
            return None
        result, tensors = (*self.x[:-1], blocks.count * blocks.words), (("x", self.elements["x"]), ("result", "i32"))
        return Quantise(result, self.x, blocks, tensors=tensors, size_count=self.size_count)

    def emit(self, name: str, schedule: Schedule) -> str:
        before = self.preparation(schedule)
        return _Writer(self, schedule, before.blocks).write(name) if before else super().emit(name, schedule)

    def _blocks(self, schedule: Schedule) -> Blocks | None:
        """The weights' own, unless they have only one."""
        assert self.scales
        channels, count = self.x[-1], self.scales[0]
        blocks = Blocks(channels, schedule.dot, count if count > 1 else pieces_of(channels, MAX_BLOCK))
        is_aligned = count == 1 or (blocks.size * count == channels and blocks.size <= MAX_BLOCK)
        return blocks if schedule.dot and self.groups == 1 and channels % WORD_BYTES == 0 and is_aligned else None


class _Writer(TileWriter):
    """A block's sums are integers, in registers. Then they are scaled, and added to floats on the stack."""

    def __init__(self, product: QuantisedProduct, schedule: Schedule, blocks: Blocks) -> None:
        super().__init__(product, schedule)
        self.blocks, self.steps = blocks, blocks.size // WORD_BYTES
        self.sums = self.emit.scratch(self.tile.rows * self.tile.columns)

    def one_panel(self, panel: Index, following: Index, first_tile: Index, end_tile: Index) -> None:
        emit, tile, blocks, product = self.emit, self.tile, self.blocks, self.product
        width, window_width = as_image(product.x)[2], as_image(product.weight)[2]
        for row_tile in emit.loop(first_tile, end_tile):
            for at in range(0, tile.rows * tile.columns, tile.lanes):
                self.sums.store(at, 0.0)
            for rows in emit.even_pieces(row_tile, row_tile + 1, self.rows, tile.rows):
                starts = [self.first_pixel(row) * (blocks.count * blocks.words) for row in rows]
                for number in emit.loop(0, self.depth // self.steps):
                    tap, block = divmod(number, blocks.count)
                    line, column = divmod(tap, window_width)
                    pixel = line * (product.dilation[0] * width) + column * product.dilation[1]
                    inputs_at = [start + (pixel * blocks.count + block) * blocks.words for start in starts]
                    self._add_block(inputs_at, panel, number * self.steps, following, row_tile - first_tile)
            self.finish(panel, row_tile, self.sums, 0)

    def _add_block(
        self, inputs_at: list[Index], panel: Index, done: Index, following: Index, tile_number: Index
    ) -> None:
        emit, tile, parts = self.emit, self.tile, self.blocks.parts
        x, weight, halves = emit.buffers["x"], emit.buffers["weight"], WORD_BYTES // parts
        weights_at, trailer = (panel * self.depth + done) * tile.columns, self.blocks.words - TRAILER_WORDS

        def one_round(first: Index, sums: list[Words]) -> list[Words]:
            self.prefetch_share(following * (self.depth * tile.columns), self.depth, tile_number, done + first, UNROLL)
            for step, half in ((first + step, half) for step in range(UNROLL) for half in range(halves)):
                at, previous = weights_at + step * tile.columns, iter(sums)
                row = [Words.load(weight, at + lane) for lane in range(0, tile.columns, tile.lanes)]
                row = [each.alternate_bytes(half) for each in row] if halves > 1 else row
                scalars = (Words.broadcast(x, start + step * halves + half) for start in inputs_at)
                sums = [next(previous).plus_dot(each, scalar, parts) for scalar in scalars for each in row]
            return sums

        corrections = [Words.broadcast(x, at + trailer + 1) for at in inputs_at for _ in range(tile.vectors)]
        totals = emit.carry(0, self.steps, corrections, one_round, UNROLL)
        block = done // self.steps % self.blocks.count
        scales = weight_scales(emit, self.product, tile, panel, block * self.blocks.size)
        for slot, total in enumerate(totals):
            scale = Words.broadcast(x, inputs_at[slot // tile.vectors] + trailer).to_floats("bitcast")
            scaled = total.to_floats() * scales[slot % tile.vectors]
            self.sums.store(slot * tile.lanes, scaled.fma(scale, self.sums.load(slot * tile.lanes)))
