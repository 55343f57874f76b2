"""The gradient of a layer's weights: a GEMM whose depth is every pixel of the batch.

A workgroup owns a block of the result. For each slice of pixels it gathers their windows' channels on its stack, since
they lie too far apart for the caches, and takes them through its panels of the other operand.
"""

import math
from dataclasses import replace

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.matmul import as_image
from sharkbench.compiler.kernels.cpu.microkernel import multiply_add
from sharkbench.compiler.kernels.cpu.pack import Pack
from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.schedule import Tile
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.compiler.packing import Packing
from sharkbench.ops import training

BLOCK_ROWS, SLICE_PIXELS, BLOCK_COLUMNS = 96, 128, 1024
DEPTHWISE_VECTORS = 4


class Gradient(CpuKernel, training.WeightGradient):
    def flops(self) -> int:
        return 2 * math.prod(self.result) * self.pixels

    @property
    def pixels(self) -> int:
        return math.prod(self.gradient[:-1])

    def window_at(self, pixel: Index, line: Index, column: Index) -> Index:
        """Where one tap of a pixel's window lies in `x`."""
        (_, height, width, channels), (_, out_height, out_width, _) = as_image(self.x), as_image(self.gradient)
        if (*self.window, *self.stride) == (1, 1, 1, 1):
            return pixel * channels
        image_line, out_column = divmod(pixel, out_width)
        image, out_line = divmod(image_line, out_height)
        top = image * height + out_line * self.stride[0] + line * self.dilation[0]
        return (top * width + out_column * self.stride[1] + column * self.dilation[1]) * channels


@kernel_for(training.WeightGradient, backend="cpu")
class WeightGradient(Gradient):
    @property
    def tile(self) -> Tile:
        return self.schedule.tile_for(self.gradient[-1] // self.groups)

    def dispatches(self) -> list[Kernel]:
        outputs, y = self.gradient[-1], self.operands["gradient"]
        if outputs == self.tile.columns and self.groups == 1:  # It is its own panel.
            return [self]
        packing = Packing((outputs, 1, 1, self.pixels), self.tile.columns, self.groups)
        layout = (0, outputs // self.groups, 1, 0, 0, outputs)
        return self.after(self.helper(Pack, y, replace(y, shape=packing.packed_shape), packing=packing, layout=layout))

    def write(self, emit: Emitter) -> None:
        _Writer(self, emit).write()


class _Writer:
    def __init__(self, op: WeightGradient, emit: Emitter) -> None:
        self.op, self.emit, self.tile = op, emit, op.tile
        self.inputs, self.outputs = op.x[-1] // op.groups, op.gradient[-1] // op.groups
        # A whole line of the window may be one run of memory.
        runs = 1 if op.groups == op.dilation[1] == 1 else op.window[1]
        self.run = self.inputs * op.window[1] // runs
        self.panels = pieces_of(self.outputs, self.tile.columns)
        lines, tiles = op.groups * op.window[0] * runs, pieces_of(self.run, self.tile.rows)
        panel_blocks = pieces_of(self.outputs, BLOCK_COLUMNS)
        wanted = pieces_of(op.schedule.min_workgroups, lines * panel_blocks)
        self.tiles = pieces_of(
            tiles, max(pieces_of(tiles, BLOCK_ROWS // self.tile.rows), min(wanted, pieces_of(tiles, 4)))
        )
        self.rows = self.tiles * self.tile.rows
        self.pitch = pieces_of(self.rows, emit.lanes) * emit.lanes
        self.gathered = emit.scratch(SLICE_PIXELS * self.pitch)
        self.group, self.line, self.column, block, panel_block = emit.grid(
            op.groups, op.window[0], runs, pieces_of(self.run, self.rows), panel_blocks
        )
        self.first_row, self.own_panels = block * self.rows, share(panel_block, self.panels, panel_blocks)

    def write(self) -> None:
        emit, tile, pixels = self.emit, self.tile, self.op.pixels
        first_panel, end_panel = self.own_panels
        for first in emit.loop(0, pixels, SLICE_PIXELS):
            count = (pixels - first).at_most(SLICE_PIXELS)
            self._gather(first, count)
            for panel in emit.loop(first_panel, end_panel):
                following = (panel + 1 < end_panel).pick(
                    self._slice(panel + 1, first), self._slice(first_panel, first + count)
                )
                for row in emit.loop(0, (self.run - self.first_row).at_most(self.rows), tile.rows):
                    with emit.when(panel.equals(first_panel)):
                        self._prefetch_share(first + count, row // tile.rows)
                    self._one_tile(panel, row, first, count, following)

    def _slice(self, panel: Index, pixel: Index) -> Index:
        return ((self.group * self.panels + panel) * self.op.pixels + pixel) * self.tile.columns

    def _window_at(self, pixel: Index) -> Index:
        return self.op.window_at(pixel, self.line, self.column) + self.group * self.inputs + self.first_row

    def _prefetch_share(self, first: Index, tile: Index) -> None:
        """The tiles share the prefetching of the next slice's windows."""
        for pixel in self.emit.loop(*share(tile, SLICE_PIXELS, self.tiles)):
            self.emit["x"].prefetch(self._window_at(first + pixel), self.rows)

    def _gather(self, first: Index, count: Index) -> None:
        emit = self.emit
        for pixel in emit.loop(0, count):
            at = self._window_at(first + pixel)
            for width in emit.extent(self.first_row, self.run, self.rows):
                for lane in range(0, self.pitch, emit.lanes):
                    value = emit["x"].load(at + lane, width - lane) if lane < width else 0.0
                    self.gathered.store(pixel * self.pitch + lane, value)

    def _one_tile(self, panel: Index, row: Index, first: Index, count: Index, following: Index) -> None:
        emit, tile, y, unroll = self.emit, self.tile, self.emit["gradient"], self.op.schedule.unroll
        start, column = self._slice(panel, first), panel * tile.columns
        rows = [self.first_row + row + step for step in range(tile.rows)]
        starts = [self._row_at(each.at_most(self.run - 1)) + self.group * self.outputs + column for each in rows]
        left = tile.columns if self.outputs % tile.columns == 0 else self.outputs - column
        pace = pieces_of(tile.columns, self.tiles)
        ahead = following + row // tile.rows * (SLICE_PIXELS * pace)

        def with_earlier(sums: list[Vector]) -> list[Vector]:
            earlier = (emit["result"].load(at + lane, left - lane) for at in starts for lane in tile.offsets)
            return list(map(Vector.__add__, sums, earlier))

        for at in starts:
            emit["result"].prefetch(at, tile.columns)
        sums = multiply_add(
            emit,
            [emit.vector(0.0)] * (tile.rows * tile.vectors),
            count,
            unroll,
            lambda step: (self.gathered.broadcast(row + step * self.pitch + each) for each in range(tile.rows)),
            lambda step: [y.load(start + step * tile.columns + lane) for lane in tile.offsets],
            lambda step: y.prefetch(ahead + step * pace, unroll * pace),
        )
        sums = emit.update_if(first, sums, with_earlier)
        for number, (each, at) in enumerate(zip(rows, starts, strict=True)):
            with emit.when(each < self.run):
                for lane, value in zip(tile.offsets, sums[number * tile.vectors :], strict=False):
                    emit["result"].store(at + lane, value, left - lane)

    def _row_at(self, within_run: Index) -> Index:
        (height, width), (column, channel) = self.op.window, divmod(within_run, self.inputs)
        return ((channel * height + self.line) * width + self.column + column) * self.op.gradient[-1]


@kernel_for(training.WeightGradient, backend="cpu", priority=1)
class DepthwiseGradient(Gradient):
    """Channels lie across the lanes, and a workgroup takes some of them through one tap."""

    def applies(self) -> bool:
        return len(self.x) == 4 and self.x[3] == self.gradient[3] == self.groups

    def write(self, emit: Emitter) -> None:
        channels, span = self.groups, DEPTHWISE_VECTORS * emit.lanes
        block, line, column = emit.grid(pieces_of(channels, span), *self.window)
        for width in emit.extent(first := block * span, channels, span):
            lanes = range(0, width, emit.lanes)

            def add(pixel: Index, sums: list[Vector], lanes: range = lanes) -> list[Vector]:
                starts = {"x": self.window_at(pixel, line, column), "gradient": pixel * channels}
                pairs = (
                    [emit[name].load(at + first + lane, lanes.stop - lane) for name, at in starts.items()]
                    for lane in lanes
                )
                return [x.fma(y, total) for (x, y), total in zip(pairs, sums, strict=True)]

            def add_slice(start: Index, totals: list[Vector]) -> list[Vector]:
                sums = emit.fold(start, (start + SLICE_PIXELS).at_most(self.pixels), [0.0] * len(totals), add)
                return list(map(Vector.__add__, totals, sums))

            at = (line * self.window[1] + column) * channels + first
            for lane, total in zip(
                lanes, emit.fold(0, self.pixels, [0.0] * len(lanes), add_slice, SLICE_PIXELS), strict=True
            ):
                emit["result"].store(at + lane, total, width - lane)
