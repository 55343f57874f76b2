"""The product kernel: a linear layer, or a convolution as a matmul with no im2col buffer.

Each output pixel is a row. Its window of the channels-last input is a few contiguous runs, which the kernel reads
in place. A linear layer is the case of a 1x1 window.
"""

import math
from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import STACK_BYTES, Emitter, Shape, even_start, pieces_of, share
from sharkbench.compiler.kernels.epilogue import store_finished
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.microkernel import multiply_add
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.thin_product import write_thin_product
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.compiler.packing import Packing

# With fewer, a thread would wait for its weights.
MIN_BLOCK_ROWS = 32
MAX_THIN_ROWS = 4
# With this many tiles in a block, widening a slice once costs less than widening it for each.
MIN_TILES_TO_WIDEN = 5
STACK_FLOATS = STACK_BYTES // 4 - 64


@dataclass(frozen=True)
class Product(Kernel):
    """Shapes are 2-D for a linear layer, and 4-D and channels-last for a convolution."""

    x: Shape
    weight: Shape
    bias: Shape | None
    residual: Shape | None
    activation: str
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.result) * math.prod(self.weight[1:])

    def packing(self, schedule: Schedule) -> Packing:
        return Packing(self.weight, schedule.tile_for(self.weight[0] // self.groups).columns, self.groups, self.element)

    def emit(self, name: str, schedule: Schedule) -> str:
        if len(self.x) == 2 and self.x[0] <= min(MAX_THIN_ROWS, schedule.tile_for(self.weight[0]).rows):
            return write_thin_product(self, name, schedule)
        return _Writer(self, schedule).write(name)


def _as_image(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (shape[0], 1, 1, shape[1])


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, max(limit, 1) + 1) if number % divisor == 0)


@dataclass(frozen=True)
class _Place:
    """One tile and one slice. `following` is the row of the packed weights where this thread's next slice starts."""

    panel: Index
    depth: Index
    following: Index
    row_tile: Index
    within_block: Index


class _Writer:
    def __init__(self, product: Product, schedule: Schedule) -> None:
        self.product, self.schedule = product, schedule
        self.rows, self.columns = math.prod(product.result[:-1]), product.result[-1]
        self.tile = schedule.tile_for(self.columns // product.groups)
        packed_shape = product.packing(schedule).packed_shape
        self.panels, self.depth, _ = packed_shape
        self.row_tiles = pieces_of(self.rows, self.tile.rows)
        self.row_blocks = max(
            pieces_of(self.row_tiles, max(schedule.block_rows // self.tile.rows, 1)),
            min(pieces_of(schedule.min_workgroups, self.panels), self.rows // MIN_BLOCK_ROWS),
        )
        self.block_tiles = pieces_of(self.row_tiles, self.row_blocks)

        _, window_height, self.window_width, self.run = _as_image(product.weight)
        if product.dilation[1] == 1 and product.groups == 1:  # A whole line of the window is contiguous.
            self.window_width, self.run = 1, self.window_width * self.run
        # A slice is some whole runs, or a piece of one. A run with no large divisor stays whole.
        spare = STACK_FLOATS - self.block_tiles * self.tile.rows * self.tile.columns
        widens = product.element != "f32" and self.block_tiles >= MIN_TILES_TO_WIDEN and spare > STACK_FLOATS // 4
        most = min(schedule.slice_floats, spare if widens else schedule.slice_floats) // self.tile.columns
        slice_runs = _largest_divisor(window_height * self.window_width, most // self.run)
        piece = _largest_divisor(self.run, most)
        self.piece = piece if piece * 4 > most else self.run
        self.slice_depth = slice_runs * self.piece
        self.is_sliced = self.slice_depth < self.depth

        operands = {"x": product.x, "weight": packed_shape, "bias": product.bias, "residual": product.residual}
        self.emit = Emitter(schedule.lanes, operands, product.result, {"weight": product.element})
        # Sums wait here for the next slice. It also lets tiles of both heights share the epilogue's code.
        self.sums = self.emit.scratch((self.block_tiles if self.is_sliced else 1) * self.tile.rows * self.tile.columns)
        slice_floats = self.slice_depth * self.tile.columns
        self.widened = self.emit.scratch(slice_floats) if widens and slice_floats <= spare else None

    def write(self, name: str) -> str:
        emit, tile = self.emit, self.tile
        panel_work = self.block_tiles * tile.rows * tile.columns * self.depth
        panels_each = min(
            self.schedule.workgroup_work // panel_work, self.panels * self.row_blocks // self.schedule.min_workgroups
        )
        panel_blocks = pieces_of(self.panels, max(panels_each, 1))
        row_block, panel_block = divmod(emit.workgroup, panel_blocks)
        first_tile, end_tile = share(row_block, self.row_tiles, self.row_blocks)
        first_panel, end_panel = share(panel_block, self.panels, panel_blocks)
        later_panel = even_start((panel_block + self.schedule.lookahead) % panel_blocks, self.panels, panel_blocks)
        for panel in emit.loop(first_panel, end_panel):
            for depth in emit.loop(0, self.depth, self.slice_depth):
                following = panel * self.depth + depth + self.slice_depth
                following = (following < end_panel * self.depth).pick(following, later_panel * self.depth)
                self._widen((panel * self.depth + depth) * tile.columns)
                for row_tile in emit.loop(first_tile, end_tile):
                    self._one_tile(_Place(panel, depth, following, row_tile, row_tile - first_tile))
        return emit.finish(name, panel_blocks * self.row_blocks)

    def _widen(self, slice_at: Index) -> None:
        if self.widened:
            for at in self.emit.loop(0, self.slice_depth * self.tile.columns, self.tile.columns):
                for lane in range(0, self.tile.columns, self.tile.lanes):
                    self.widened.store(at + lane, self.emit.buffers["weight"].load(slice_at + at + lane))

    def _one_tile(self, place: _Place) -> None:
        emit, tile = self.emit, self.tile
        panel, depth, row_tile, within_block = place.panel, place.depth, place.row_tile, place.within_block
        sums_at = within_block * (tile.rows * tile.columns) if self.is_sliced else 0
        for first_row, height in emit.even_pieces(row_tile, row_tile + 1, self.rows, self.row_tiles):
            places = [sums_at + slot * tile.lanes for slot in range(height * tile.vectors)]
            sums = self._earlier_sums(places, depth)
            starts = [self._window_start(panel, first_row + row) for row in range(height)]
            for at, value in zip(places, self._add_slice(sums, starts, place), strict=True):
                self.sums.store(at, value)
        with emit.when(depth > self.depth - self.slice_depth - 1):
            self._finish(panel, *share(row_tile, self.rows, self.row_tiles), sums_at)

    def _earlier_sums(self, places: list[Size], depth: Index) -> list[Vector]:
        """Zeros for the first slice. A loop of no turns or one makes a single branch, where selects make many."""
        return self.emit.fold(0, depth.at_most(1), [0.0] * len(places), lambda *_: list(map(self.sums.load, places)))

    def _window_start(self, panel: Index, row: Index) -> Index:
        product = self.product
        _, height, width, channels = _as_image(product.x)
        _, out_height, out_width, _ = _as_image(product.result)
        pixel = row
        if (height, width, *product.stride) != (out_height, out_width, 1, 1):
            line, column = divmod(row, out_width)
            image, line = divmod(line, out_height)
            pixel = (image * height + line * product.stride[0]) * width + column * product.stride[1]
        return panel // (self.panels // product.groups) * (channels // product.groups) + pixel * channels

    def _add_slice(self, sums: list[Vector], starts: list[Index], place: _Place) -> list[Vector]:
        panel, depth, within_block = place.panel, place.depth, place.within_block
        emit, tile, unroll = self.emit, self.tile, self.schedule.unroll
        x, weight = emit.buffers["x"], emit.buffers["weight"]
        _, _, width, channels = _as_image(self.product.x)
        dilation_y, dilation_x = self.product.dilation
        slice_at = (panel * self.depth + depth) * tile.columns
        # While this slice is in use, the block's tiles share the prefetching of the next between them.
        size, pace = self.slice_depth * tile.columns, math.ceil(tile.columns / self.block_tiles)
        ahead = place.following * tile.columns + within_block * (size // self.block_tiles)

        def one_piece(done: Index, sums: list[Vector]) -> list[Vector]:
            run, within_run = divmod(depth + done, self.run)
            line, column = divmod(run, self.window_width)
            within_window = (line * (dilation_y * width) + column * dilation_x) * channels + within_run
            inputs_at = [start + within_window for start in starts]
            weights_at = done * tile.columns + (0 if self.widened else slice_at)

            def prefetch(step: Index) -> None:
                weight.prefetch_span(ahead + (done + step) * pace, unroll * pace)

            def weights(step: Size) -> list[Vector]:
                at = weights_at + step * tile.columns
                return [(self.widened or weight).load(at + lane) for lane in range(0, tile.columns, tile.lanes)]

            return multiply_add(
                emit,
                sums,
                self.piece,
                unroll,
                lambda step: (x.broadcast(at + step) for at in inputs_at),
                weights,
                prefetch,
            )

        return emit.fold(0, self.slice_depth, sums, one_piece, self.piece)

    def _finish(self, panel: Index, first_row: Index, end_row: Index, sums_at: Size) -> None:
        emit, tile, product = self.emit, self.tile, self.product
        group_columns = self.columns // product.groups
        group, within_group = divmod(panel, self.panels // product.groups)
        first_column = group * group_columns + within_group * tile.columns
        for width in emit.extent(within_group * tile.columns, group_columns, tile.columns):
            for row in emit.loop(first_row, end_row):
                row_at, row_sums = row * self.columns, (row - first_row) * tile.columns + sums_at
                for lane in range(0, width, tile.lanes):
                    value = self.sums.load(row_sums + lane)
                    store_finished(emit, value, product.activation, row_at, first_column + lane, width - lane)
