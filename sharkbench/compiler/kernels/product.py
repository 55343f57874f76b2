"""The product kernel: a linear layer, or a convolution as a matmul with no im2col buffer.

Each output pixel is a row. Its window of the channels-last input is a few contiguous runs, which the kernel reads
in place. A linear layer is the case of a 1x1 window.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from sharkbench.compiler.kernels.emitter import STACK_BYTES
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.microkernel import multiply_add
from sharkbench.compiler.kernels.schedule import Schedule, Tile
from sharkbench.compiler.kernels.sizes import Shape, is_fixed
from sharkbench.compiler.kernels.thin_product import ThinWriter
from sharkbench.compiler.kernels.tiles import TileWriter, as_image, weight_scales
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.compiler.kernels.widen import Widen
from sharkbench.compiler.packing import Packing

MAX_THIN_ROWS = 4
# With this many tiles in a block, widening a slice once costs less than widening it for each.
MIN_TILES_TO_WIDEN = 5
STACK_FLOATS = STACK_BYTES // 4 - 64


@dataclass(frozen=True)
class Product(Kernel):
    """Shapes are 2-D for a linear layer, and 4-D and channels-last for a convolution."""

    x: Shape
    weight: Shape
    scales: Shape | None = field(default=None, init=False)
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
        return Packing(self.weight, self.tile(schedule).columns, self.groups, self.elements["weight"])

    def tile(self, schedule: Schedule) -> Tile:
        return schedule.tile_for(self.weight[0] // self.groups)

    def preparation(self, schedule: Schedule) -> Kernel | None:
        """bf16 is widened by one shift, which costs less than a pass over memory."""
        if self.elements["x"] != "f16" or self.is_thin(schedule):
            return None
        return Widen(self.x, self.x, tensors=(("x", "f16"), ("result", "f32")), size_count=self.size_count)

    def is_thin(self, schedule: Schedule) -> bool:
        most = min(MAX_THIN_ROWS, self.tile(schedule).rows)
        return len(self.x) == 2 and is_fixed(self.x[0]) and self.x[0] <= most

    def emit(self, name: str, schedule: Schedule) -> str:
        return (ThinWriter if self.is_thin(schedule) else _Writer)(self, schedule).write(name)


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


class _Writer(TileWriter):
    def __init__(self, product: Product, schedule: Schedule) -> None:
        super().__init__(product, schedule)
        _, window_height, self.window_width, self.run = as_image(product.weight)
        if product.dilation[1] == 1 and product.groups == 1:  # A whole line of the window is contiguous.
            self.window_width, self.run = 1, self.window_width * self.run
        # A slice is some whole runs, or a piece of one. A run with no large divisor stays whole.
        spare = STACK_FLOATS - self.most_tiles * self.tile.rows * self.tile.columns
        is_narrow = product.elements["weight"] != "f32"
        widens = is_narrow and self.most_tiles >= MIN_TILES_TO_WIDEN and spare > STACK_FLOATS // 4
        most = min(schedule.slice_floats, spare if widens else schedule.slice_floats) // self.tile.columns
        slice_runs = _largest_divisor(window_height * self.window_width, most // self.run)
        piece = _largest_divisor(self.run, most)
        self.piece = piece if piece * 4 > most else self.run
        self.slice_depth = slice_runs * self.piece
        self.is_sliced = self.slice_depth < self.depth

        # Sums wait here for the next slice. It also lets tiles of both heights share the epilogue's code.
        self.sums = self.emit.scratch((self.most_tiles if self.is_sliced else 1) * self.tile.rows * self.tile.columns)
        slice_floats = self.slice_depth * self.tile.columns
        self.widened = self.emit.scratch(slice_floats) if widens and slice_floats <= spare else None

    def one_panel(self, panel: Index, following: Index, first_tile: Index, end_tile: Index) -> None:
        for depth in self.emit.loop(0, self.depth, self.slice_depth):
            end = depth + self.slice_depth
            ahead = (end < self.depth).pick(panel * self.depth + end, following * self.depth)
            self._widen(panel, depth)
            for row_tile in self.emit.loop(first_tile, end_tile):
                self._one_tile(_Place(panel, depth, ahead, row_tile, row_tile - first_tile))

    def _widen(self, panel: Index, depth: Index) -> None:
        if self.widened:
            for row in self.emit.loop(0, self.slice_depth):
                for number, vector in enumerate(self._weights(panel, depth + row)):
                    self.widened.store(row * self.tile.columns + number * self.tile.lanes, vector)

    def _weights(self, panel: Index, row: Index) -> list[Vector]:
        emit, tile, product = self.emit, self.tile, self.product
        at = (panel * self.depth + row) * tile.columns
        vectors = [emit.buffers["weight"].load(at + lane) for lane in range(0, tile.columns, tile.lanes)]
        if not product.scales:
            return vectors
        return list(map(Vector.__mul__, vectors, weight_scales(emit, product, tile, panel, row % product.weight[-1])))

    def _one_tile(self, place: _Place) -> None:
        emit, tile, groups, channels = self.emit, self.tile, self.product.groups, self.product.x[-1]
        sums_at = place.within_block * (tile.rows * tile.columns) if self.is_sliced else 0
        group_at = place.panel // (self.panels // groups) * (channels // groups)
        for rows in emit.even_pieces(place.row_tile, place.row_tile + 1, self.rows, tile.rows):
            places = [sums_at + slot * tile.lanes for slot in range(len(rows) * tile.vectors)]
            sums = self._earlier_sums(places, place.depth)
            starts = [group_at + self.first_pixel(row) * channels for row in rows]
            for at, value in zip(places, self._add_slice(sums, starts, place), strict=True):
                self.sums.store(at, value)
        with emit.when(place.depth > self.depth - self.slice_depth - 1):
            self.finish(place.panel, place.row_tile, self.sums, sums_at)

    def _earlier_sums(self, places: Sequence[Size], depth: Index) -> list[Vector]:
        """Zeros for the first slice. A loop of no turns or one makes a single branch, where selects make many."""
        return self.emit.fold(0, depth.at_most(1), [0.0] * len(places), lambda *_: list(map(self.sums.load, places)))

    def _add_slice(self, sums: list[Vector], starts: list[Index], place: _Place) -> list[Vector]:
        emit, tile, unroll = self.emit, self.tile, self.schedule.unroll
        x, ahead = emit.buffers["x"], place.following * tile.columns
        _, _, width, channels = as_image(self.product.x)
        dilation_y, dilation_x = self.product.dilation

        def one_piece(done: Index, sums: list[Vector]) -> list[Vector]:
            run, within_run = divmod(place.depth + done, self.run)
            line, column = divmod(run, self.window_width)
            within_window = (line * (dilation_y * width) + column * dilation_x) * channels + within_run
            inputs_at = [start + within_window for start in starts]

            def weights(step: Size) -> list[Vector]:
                if not self.widened:
                    return self._weights(place.panel, place.depth + done + step)
                at = (done + step) * tile.columns
                return [self.widened.load(at + lane) for lane in range(0, tile.columns, tile.lanes)]

            return multiply_add(
                emit,
                sums,
                self.piece,
                unroll,
                lambda step: (x.broadcast(at + step) for at in inputs_at),
                weights,
                lambda step: self.prefetch_share(ahead, self.slice_depth, place.within_block, done + step, unroll),
            )

        return emit.fold(0, self.slice_depth, sums, one_piece, self.piece)
