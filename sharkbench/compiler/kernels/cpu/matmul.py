"""What the matmul kernels share. A convolution is an implicit GEMM: a matmul with no im2col buffer.

Each output pixel is a row. Its window of the channels-last input is a few contiguous runs, which are read in place.
"""

import math
from abc import ABC, abstractmethod

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.base import CpuKernel, store_finished
from sharkbench.compiler.kernels.emitter import STACK_BYTES, Emitter, even_start, share
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Tile
from sharkbench.compiler.kernels.sizes import Shape, is_fixed, least, most, pieces_of
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.compiler.packing import Packing
from sharkbench.ops import schemas

MAX_GEMV_ROWS = 4
# With fewer, a thread would wait for its weights.
MIN_BLOCK_ROWS = 32


def as_image(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (shape[0], 1, 1, shape[1])


class Smooth(CpuKernel):
    """Multiplies each channel by its factor, for a matmul in floats."""

    def write(self, emit: Emitter) -> None:
        rows, width = self.result
        for row in emit.streamed(rows, width):
            for column, count in emit.spans(width):
                at = row * width + column
                emit["result"].store(at, emit["x"].load(at, count) * emit["smoothing"].load(column, count), count)


class Matmul(CpuKernel, schemas.AnyMatmul):
    def flops(self) -> int:
        return 2 * math.prod(self.result) * math.prod(self.weight[1:])

    def packings(self) -> dict[str, Packing]:
        return {"weight": Packing(self.weight, self.tile.columns, self.groups, self.operands["weight"].element)}

    @property
    def tile(self) -> Tile:
        return self.schedule.tile_for(self.weight[0] // self.groups)

    def smoothed(self) -> list[Kernel]:
        """The dispatches of one that reads `x` as floats."""
        x = self.operands["x"]
        return self.after(self.helper(Smooth, x, x, "smoothing")) if self.smoothing else [self]

    def has_few_rows(self) -> bool:
        """With int8 weights they must also fit the stack, in 16 bits."""
        is_few = len(self.x) == 2 and is_fixed(self.x[0]) and self.x[0] <= min(MAX_GEMV_ROWS, self.tile.rows)
        return is_few and (not self.scales or 2 * math.prod(self.x) < STACK_BYTES * 3 // 4)

    def weight_scales(self, emit: Emitter, panel: Index, channel: Size, name: str = "scales") -> list[Vector]:
        """Of a panel of int8 weights, for the block that holds one of the channels."""
        assert self.scales
        (blocks, columns), tile = self.scales, self.tile
        group_columns = columns // self.groups
        group, within_group = divmod(panel, pieces_of(group_columns, tile.columns))
        first = group * group_columns + within_group * tile.columns
        at = channel // (self.weight[-1] // blocks) * columns + first
        left = tile.columns if group_columns % tile.columns == 0 else columns - first
        return [emit[name].load(at + lane, left - lane) for lane in tile.offsets]


class TileWriter(ABC):
    """A workgroup takes a block of row tiles through a few panels."""

    def __init__(self, op: Matmul, emit: Emitter) -> None:
        self.op, self.emit, self.tile, schedule = op, emit, op.tile, op.schedule
        self.rows, self.columns = math.prod(op.result[:-1]), op.result[-1]
        self.panels, self.depth, _ = op.packings()["weight"].packed_shape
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

    def write(self) -> None:
        emit, tile, schedule = self.emit, self.tile, self.op.schedule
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
        emit.workgroups = panel_blocks * self.row_blocks

    def prefetch_share(self, start: Index, steps: int, within_block: Index, step: Index, count: int) -> None:
        """While `steps` rows of weights are in use, a block's tiles share the prefetching of as many from `start`."""
        columns, weight = self.tile.columns, self.emit["weight"]
        pace = pieces_of(columns, self.block_tiles)
        at = start + within_block * (steps * columns // self.block_tiles) + step * pace
        if is_fixed(pace):
            weight.prefetch(at, count * pace)
            return
        for offset in self.emit.loop(0, count * pace, weight.line_items):
            weight.prefetch(at + offset)

    def first_pixel(self, row: Index) -> Index:
        """Of the window that gives one row of the result."""
        (_, height, width, _), (_, out_height, out_width, _) = as_image(self.op.x), as_image(self.op.result)
        if (*as_image(self.op.weight)[1:3], *self.op.stride) == (1, 1, 1, 1):
            return row
        line, column = divmod(row, out_width)
        image, line = divmod(line, out_height)
        return (image * height + line * self.op.stride[0]) * width + column * self.op.stride[1]

    def finish(self, panel: Index, row_tile: Index, sums: Buffer, sums_at: Size) -> None:
        emit, tile, op = self.emit, self.tile, self.op
        first_row, end_row = share(row_tile, self.rows, self.row_tiles)
        group_columns = self.columns // op.groups
        group, within_group = divmod(panel, self.panels // op.groups)
        first_column = group * group_columns + within_group * tile.columns
        for width in emit.extent(within_group * tile.columns, group_columns, tile.columns):
            for row in emit.loop(first_row, end_row):
                row_at, row_sums = row * self.columns, (row - first_row) * tile.columns + sums_at
                for lane in range(0, width, tile.lanes):
                    value = sums.load(row_sums + lane)
                    store_finished(emit, value, op.activation, row_at, first_column + lane, width - lane)
