"""How a product's rows and panels are shared between workgroups, and where a row's window and its result lie."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from sharkbench.compiler.kernels.emitter import Emitter, even_start, share
from sharkbench.compiler.kernels.epilogue import store_finished
from sharkbench.compiler.kernels.schedule import Schedule, Tile
from sharkbench.compiler.kernels.sizes import Shape, is_fixed, least, most, pieces_of
from sharkbench.compiler.kernels.values import Buffer, Index, Size, Vector

if TYPE_CHECKING:
    from sharkbench.compiler.kernels.product import Product

# With fewer, a thread would wait for its weights.
MIN_BLOCK_ROWS = 32


def as_image(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (shape[0], 1, 1, shape[1])


def weight_scales(emit: Emitter, product: "Product", tile: Tile, panel: Index, channel: Index) -> list[Vector]:
    """Of a panel of int8 weights, for the block that holds one of the channels."""
    assert product.scales
    blocks, columns = product.scales
    group_columns = columns // product.groups
    group, within_group = divmod(panel, pieces_of(group_columns, tile.columns))
    first = group * group_columns + within_group * tile.columns
    at = channel // (product.weight[-1] // blocks) * columns + first
    left = tile.columns if group_columns % tile.columns == 0 else columns - first
    return [emit.buffers["scales"].load(at + lane, left - lane) for lane in range(0, tile.columns, tile.lanes)]


class TileWriter(ABC):
    """A workgroup takes a block of row tiles through a few panels."""

    def __init__(self, product: "Product", schedule: Schedule) -> None:
        self.product, self.schedule, self.emit = product, schedule, product.emitter(schedule)
        self.rows, self.columns = math.prod(product.result[:-1]), product.result[-1]
        self.tile = product.tile(schedule)
        self.panels, self.depth, _ = product.packing(schedule).packed_shape
        self.row_tiles, tallest = pieces_of(self.rows, self.tile.rows), max(schedule.block_rows // self.tile.rows, 1)
        self.row_blocks = most(
            pieces_of(self.row_tiles, tallest),
            least(pieces_of(schedule.min_workgroups, self.panels), self.rows // MIN_BLOCK_ROWS),
        )
        self.block_tiles = pieces_of(self.row_tiles, self.row_blocks)
        self.most_tiles: int = self.block_tiles if is_fixed(self.rows) else tallest

    @abstractmethod
    def one_panel(self, panel: Index, following: Index, first_tile: Index, end_tile: Index) -> None:
        """`following` is the panel that this thread is likely to read next."""

    def write(self, name: str) -> str:
        emit, tile, schedule = self.emit, self.tile, self.schedule
        panels_each = least(
            schedule.workgroup_work // (self.block_tiles * (tile.rows * tile.columns * self.depth)),
            self.panels * self.row_blocks // schedule.min_workgroups,
        )
        panel_blocks = pieces_of(self.panels, most(panels_each, 1))
        row_block, panel_block = divmod(emit.workgroup, panel_blocks)
        tiles = share(row_block, self.row_tiles, self.row_blocks)
        first_panel, end_panel = share(panel_block, self.panels, panel_blocks)
        later_panel = even_start((panel_block + schedule.lookahead) % panel_blocks, self.panels, panel_blocks)
        for panel in emit.loop(first_panel, end_panel):
            self.one_panel(panel, (panel + 1 < end_panel).pick(panel + 1, later_panel), *tiles)
        return emit.finish(name, panel_blocks * self.row_blocks)

    def prefetch_share(self, start: Index, steps: int, within_block: Index, step: Index, count: int) -> None:
        """While `steps` rows of weights are in use, a block's tiles share the prefetching of as many from `start`."""
        columns, weight = self.tile.columns, self.emit.buffers["weight"]
        pace = pieces_of(columns, self.block_tiles)
        at = start + within_block * (steps * columns // self.block_tiles) + step * pace
        if is_fixed(pace):
            weight.prefetch_span(at, count * pace)
            return
        for offset in self.emit.loop(0, count * pace, weight.line_items):
            weight.prefetch(at + offset)

    def first_pixel(self, row: Index) -> Index:
        """Of the window that gives one row of the result."""
        product = self.product
        _, height, width, _ = as_image(product.x)
        _, out_height, out_width, _ = as_image(product.result)
        if (height, width, *product.stride) == (out_height, out_width, 1, 1):
            return row
        line, column = divmod(row, out_width)
        image, line = divmod(line, out_height)
        return (image * height + line * product.stride[0]) * width + column * product.stride[1]

    def finish(self, panel: Index, row_tile: Index, sums: Buffer, sums_at: Size) -> None:
        emit, tile, product = self.emit, self.tile, self.product
        first_row, end_row = share(row_tile, self.rows, self.row_tiles)
        group_columns = self.columns // product.groups
        group, within_group = divmod(panel, self.panels // product.groups)
        first_column = group * group_columns + within_group * tile.columns
        for width in emit.extent(within_group * tile.columns, group_columns, tile.columns):
            for row in emit.loop(first_row, end_row):
                row_at, row_sums = row * self.columns, (row - first_row) * tile.columns + sums_at
                for lane in range(0, width, tile.lanes):
                    value = sums.load(row_sums + lane)
                    store_finished(emit, value, product.activation, row_at, first_column + lane, width - lane)
