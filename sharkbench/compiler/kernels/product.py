"""The product kernel: a linear layer, or a convolution as a matmul with no im2col buffer.

Each output pixel is a row. Its window of the channels-last input is a few contiguous runs, which the kernel reads
in place. A linear layer is the case of a 1x1 window.
"""

import math
from dataclasses import dataclass

from sharkbench.compiler.kernels.activations import ACTIVATIONS
from sharkbench.compiler.kernels.emitter import Emitter, Index
from sharkbench.compiler.kernels.tiles import Tile
from sharkbench.compiler.packing import Packing

UNROLL = 4
FLOATS_PER_CACHE_LINE = 16
# Enough rows to pay for reading a panel from memory, and few enough for their inputs to stay in cache.
MAX_TILES_PER_BLOCK = 24
# Workgroups are large enough to hide their scheduling, and numerous enough for threads to finish together.
WORKGROUP_MULTIPLY_ADDS = 4_000_000
MIN_WORKGROUPS = 16


@dataclass(frozen=True)
class Product:
    """Shapes as the named op gives them: 2-D for a linear layer, 4-D and channels-last for a convolution."""

    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    result_shape: tuple[int, ...]
    has_bias: bool
    has_residual: bool
    activation: str
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1

    def packing(self, tile: Tile) -> Packing:
        return Packing(self.weight_shape, tile.columns, self.groups)

    def emit(self, name: str, tile: Tile) -> str:
        return _ProductKernel(self, tile).write(name)


def _as_image(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if len(shape) == 4 else (shape[0], 1, 1, shape[1])


class _ProductKernel:
    def __init__(self, product: Product, tile: Tile) -> None:
        self.product, self.tile = product, tile
        packed_shape = product.packing(tile).packed_shape
        self.panels, self.depth, _ = packed_shape
        self.rows, self.columns = math.prod(product.result_shape[:-1]), product.result_shape[-1]
        self.row_tiles = math.ceil(self.rows / tile.rows)
        self.row_blocks = math.ceil(self.row_tiles / MAX_TILES_PER_BLOCK)
        self.block_tiles = math.ceil(self.row_tiles / self.row_blocks)

        operands = {"weight": packed_shape, "x": product.input_shape}
        if product.has_bias:
            operands["bias"] = (self.columns,)
        if product.has_residual:
            operands["residual"] = product.result_shape
        self.emit = Emitter(tile.lanes, operands, product.result_shape)

    def write(self, name: str) -> str:
        emit = self.emit
        panel_work = self.block_tiles * self.tile.rows * self.tile.columns * self.depth
        share = min(WORKGROUP_MULTIPLY_ADDS // panel_work, self.panels * self.row_blocks // MIN_WORKGROUPS)
        panel_blocks = math.ceil(self.panels / max(share, 1))

        def bounds(axis: int, total: int, parts: int) -> tuple[str, str]:
            part = emit.workgroup(axis)
            start, stop = (emit.affine(f"((d0 + {end}) * {total}) floordiv {parts}", part) for end in (0, 1))
            return start, stop

        first_tile, end_tile = bounds(1, self.row_tiles, self.row_blocks)
        emit.each(
            *bounds(0, self.panels, panel_blocks),
            lambda panel: emit.each(first_tile, end_tile, lambda row_tile: self._any_tile(panel, row_tile, first_tile)),
        )
        return emit.finish(name, (panel_blocks, self.row_blocks))

    def _any_tile(self, panel: str, row_tile: str, first_tile: str) -> None:
        """The last tile may be short. It gets code of its own, so that no row is computed in vain."""
        emit, height = self.emit, self.tile.rows
        whole_tiles, remainder = divmod(self.rows, height)
        # While this panel is in use, the block's tiles share the prefetching of the next between them.
        size = self.depth * self.tile.columns
        ahead = emit.affine(f"(d0 + 1) * {size} + (d1 - d2) * {size // self.block_tiles}", panel, row_tile, first_tile)

        def tile_of(rows: int) -> None:
            first_row = emit.affine(f"d0 * {height}", row_tile)
            self._store(self._accumulate(panel, first_row, rows, ahead), panel, first_row)

        if whole_tiles and remainder:
            emit.if_below(row_tile, whole_tiles, lambda: tile_of(height), lambda: tile_of(remainder))
        else:
            tile_of(remainder or height)

    def _window_start(self, panel: str, first_row: str, offset: int) -> str:
        _, height, width, channels = _as_image(self.product.input_shape)
        _, out_height, out_width, _ = _as_image(self.product.result_shape)
        stride_y, stride_x = self.product.stride
        row = f"(d0 + {offset})"
        if (height, width) == (out_height, out_width) and (stride_y, stride_x) == (1, 1):
            pixel = row
        else:
            pixel = (
                f"({row} floordiv {out_height * out_width}) * {height * width}"
                f" + (({row} floordiv {out_width}) mod {out_height}) * {stride_y * width}"
                f" + ({row} mod {out_width}) * {stride_x}"
            )
        groups = self.product.groups
        group_start = f"(d1 floordiv {self.panels // groups}) * {channels // groups}" if groups > 1 else "0"
        return self.emit.affine(f"({pixel}) * {channels} + {group_start}", first_row, panel)

    def _accumulate(self, panel: str, first_row: str, rows: int, ahead: str) -> list[str]:
        emit, tile, product = self.emit, self.tile, self.product
        x, weight = emit.buffers["x"], emit.buffers["weight"]
        _, _, width, channels = _as_image(product.input_shape)
        _, window_height, window_width, run = _as_image(product.weight_shape)
        dilation_y, dilation_x = product.dilation
        if dilation_x == 1 and product.groups == 1:  # A whole line of the window is contiguous.
            window_width, run = 1, window_width * run
        starts = [self._window_start(panel, first_row, offset) for offset in range(rows)]

        def steps(tap: Index, position: Index, count: int, sums: list[str]) -> list[str]:
            within_window = emit.affine(
                f"(d0 floordiv {window_width}) * {dilation_y * width * channels}"
                f" + (d0 mod {window_width}) * {dilation_x * channels} + d1",
                tap,
                position,
            )
            depth = emit.affine(f"d0 * {run} + d1", tap, position)
            weights_at = emit.affine(f"(d0 * {self.depth} + d1) * {tile.columns}", panel, depth)
            pace = math.ceil(tile.columns / self.block_tiles)
            for line in range(0, count * pace, FLOATS_PER_CACHE_LINE):
                emit.prefetch(weight, emit.affine(f"d0 + d1 * {pace} + {line}", ahead, depth))
            sums = list(sums)
            for step in range(count):
                weights = [
                    emit.load(weight, emit.affine(f"d0 + {step * tile.columns + lane}", weights_at))
                    for lane in range(0, tile.columns, tile.lanes)
                ]
                for row, start in enumerate(starts):
                    value = emit.broadcast(x, emit.affine(f"d0 + d1 + {step}", start, within_window))
                    for slot, vector in enumerate(weights, row * tile.vectors):
                        sums[slot] = emit.math("vector.fma", value, vector, sums[slot])
            return sums

        def one_run(tap: Index, sums: list[str]) -> list[str]:
            whole, rest = divmod(run, UNROLL)
            sums = emit.fold(whole, sums, lambda i, sums: steps(tap, emit.affine(f"d0 * {UNROLL}", i), UNROLL, sums))
            return steps(tap, run - rest, rest, sums) if rest else sums

        return emit.fold(window_height * window_width, [emit.splat(0)] * (rows * tile.vectors), one_run)

    def _store(self, sums: list[str], panel: str, first_row: str) -> None:
        emit, tile, product = self.emit, self.tile, self.product
        group_panels, group_columns = self.panels // product.groups, self.columns // product.groups
        within_group = emit.affine(f"(d0 mod {group_panels}) * {tile.columns}", panel)
        first_column = emit.affine(f"(d0 floordiv {group_panels}) * {group_columns} + d1", panel, within_group)

        def write(width: int) -> None:
            for vector, lane in enumerate(range(0, width, tile.lanes)):
                mask = emit.mask(width - lane) if width - lane < tile.lanes else None
                column = emit.affine(f"d0 + {lane}", first_column)
                bias = emit.load(emit.buffers["bias"], column, mask) if product.has_bias else None
                for row, value in enumerate(sums[vector :: tile.vectors]):
                    at = emit.affine(f"(d0 + {row}) * {self.columns} + d1", first_row, column)
                    if bias:
                        value = emit.math("arith.addf", value, bias)
                    if product.has_residual:
                        value = emit.math("arith.addf", value, emit.load(emit.buffers["residual"], at, mask))
                    emit.store(ACTIVATIONS[product.activation](emit, value), emit.buffers["result"], at, mask)

        ragged = group_columns % tile.columns
        if ragged and group_panels > 1:
            emit.if_below(within_group, group_columns - ragged, lambda: write(tile.columns), lambda: write(ragged))
        else:
            write(ragged or tile.columns)
