"""The matmuls of a mixture of experts. An expert's weights are read once, and only if a row was routed to it."""

import math
from collections.abc import Iterator

from sharkbench.compiler.kernels.cpu.base import CpuKernel, store_finished
from sharkbench.compiler.kernels.cpu.microkernel import multiply_add
from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.schedule import Tile
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.compiler.packing import Packing
from sharkbench.ops import schemas
from sharkbench.ops.formula import IDENTITY

# A workgroup lists one expert's rows among this many, on its stack.
BLOCK_ROWS = 2048
PANELS_EACH = 8


@kernel_for(schemas.RoutedLinear, backend="cpu")
class RoutedMatmul(CpuKernel, schemas.RoutedLinear):
    @property
    def tile(self) -> Tile:
        return self.schedule.tile_for(self.weight[1])

    def flops(self) -> int:
        return 2 * math.prod(self.result) * self.x[1]

    def bytes(self) -> int:
        weights = min(self.weight[0], self.x[0]) * math.prod(self.weight[1:])
        return 4 * (math.prod(self.x) + math.prod(self.result)) + weights * self.packings()["weight"].item_bytes

    def packings(self) -> dict[str, Packing]:
        (experts, columns, depth), element = self.weight, self.operands["weight"].element
        return {"weight": Packing((experts * columns, depth), self.tile.columns, experts, element)}

    def write(self, emit: Emitter) -> None:
        for rows, panel, column in routed_tiles(emit, self.x[0], self.weight[0], self.weight[1], self.tile):
            self._one_tile(emit, rows, panel, column)

    def _one_tile(self, emit: Emitter, rows: list[Index], panel: Index, column: Index) -> None:
        (_, columns, depth), tile, x, weight = self.weight, self.tile, emit["x"], emit["weight"]
        starts, panel_at = [row * depth for row in rows], panel * depth
        sums = multiply_add(
            emit,
            [emit.vector(0.0)] * (len(rows) * tile.vectors),
            depth,
            self.schedule.unroll,
            lambda step: (x.broadcast(start + step) for start in starts),
            lambda step: [weight.load((panel_at + step) * tile.columns + lane) for lane in tile.offsets],
        )
        store_tile(emit, sums, rows, column, columns, tile)


def routed_tiles(
    emit: Emitter, rows: int, experts: int, columns: int, tile: Tile
) -> Iterator[tuple[list[Index], Index, Index]]:
    """Dispatches workgroups, and loops over this one's tiles: their rows, their panel and their first column."""
    panels = pieces_of(columns, tile.columns)
    panel_blocks = pieces_of(panels, PANELS_EACH)
    row_block, expert, panel_block = emit.grid(pieces_of(rows, BLOCK_ROWS), experts, panel_blocks)
    # The list's length is kept after it. Each row is noted, and only one of this expert's lengthens the list.
    listed = emit.scratch(BLOCK_ROWS + 1, "i64")
    listed.store_index(BLOCK_ROWS, 0)
    for row in emit.loop(row_block * BLOCK_ROWS, ((row_block + 1) * BLOCK_ROWS).at_most(rows)):
        count = listed.index(BLOCK_ROWS)
        listed.store_index(count, row)
        listed.store_index(BLOCK_ROWS, emit["experts"].index(row).equals(expert).pick(count + 1, count))
    count, height = listed.index(BLOCK_ROWS), min(tile.rows, rows)
    for panel in emit.loop(*share(panel_block, panels, panel_blocks)):
        for first in emit.loop(0, count, height):
            # A tile that is not full repeats its last row.
            for tall in emit.either(count - first > 1, height, 1) if height > 1 else [1]:
                own = [listed.index((first + row).at_most(count - 1)) for row in range(tall)]
                yield own, expert * panels + panel, panel * tile.columns


def store_tile(
    emit: Emitter,
    sums: list[Vector],
    rows: list[Index],
    column: Index,
    columns: int,
    tile: Tile,
    activation: str = IDENTITY,
) -> None:
    for width in emit.extent(column, columns, tile.columns):
        for number, row in enumerate(rows):
            for value, lane in zip(sums[number * tile.vectors :], range(0, width, tile.lanes), strict=False):
                store_finished(emit, value, activation, row * columns, column + lane, width - lane)
