"""The products of a mixture of experts. An expert's weights are read once, and only if a row was routed to it."""

import math
from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.microkernel import multiply_add
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import Shape, pieces_of
from sharkbench.compiler.kernels.values import Index
from sharkbench.compiler.packing import ITEM_BYTES, Packing

# A workgroup lists one expert's rows among this many, on its stack.
BLOCK_ROWS = 2048
PANELS_EACH = 8


@dataclass(frozen=True)
class RoutedProduct(Kernel):
    x: Shape
    weight: Shape
    experts: Shape

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.result) * self.x[1]

    @property
    def bytes(self) -> int:
        weights = min(self.weight[0], self.x[0]) * math.prod(self.weight[1:])
        return 4 * (math.prod(self.x) + math.prod(self.result)) + weights * ITEM_BYTES[self.elements["weight"]]

    def packing(self, schedule: Schedule) -> Packing:
        experts, columns, depth = self.weight
        return Packing((experts * columns, depth), schedule.tile_for(columns).columns, experts, self.elements["weight"])

    def emit(self, name: str, schedule: Schedule) -> str:
        (rows, _), (experts, columns, _) = self.x, self.weight
        tile, packed_shape = schedule.tile_for(columns), self.packing(schedule).packed_shape
        emit = self.emitter(schedule)
        panels = packed_shape[0] // experts
        panel_blocks = pieces_of(panels, PANELS_EACH)
        rest, panel_block = divmod(emit.workgroup, panel_blocks)
        row_block, expert = divmod(rest, experts)

        # The list's length is kept after it. Each row is noted, and only one of this expert's lengthens the list.
        listed = emit.scratch(BLOCK_ROWS + 1, "i64")
        listed.store_index(BLOCK_ROWS, 0)
        for row in emit.loop(row_block * BLOCK_ROWS, ((row_block + 1) * BLOCK_ROWS).at_most(rows)):
            count = listed.index(BLOCK_ROWS)
            listed.store_index(count, row)
            listed.store_index(BLOCK_ROWS, emit.buffers["experts"].index(row).equals(expert).pick(count + 1, count))
        count, height = listed.index(BLOCK_ROWS), min(tile.rows, rows)
        for panel in emit.loop(*share(panel_block, panels, panel_blocks)):
            for first in emit.loop(0, count, height):
                # A tile that is not full repeats its last row.
                for tall in emit.either(count - first > 1, height, 1) if height > 1 else [1]:
                    own = [listed.index((first + row).at_most(count - 1)) for row in range(tall)]
                    self._one_tile(emit, schedule, own, expert * panels + panel, panel * tile.columns)
        return emit.finish(name, pieces_of(rows, BLOCK_ROWS) * experts * panel_blocks)

    def _one_tile(self, emit: Emitter, schedule: Schedule, rows: list[Index], panel: Index, column: Index) -> None:
        _, columns, depth = self.weight
        tile, x, weight = schedule.tile_for(columns), emit.buffers["x"], emit.buffers["weight"]
        starts, panel_at, lanes = [row * depth for row in rows], panel * depth, range(0, tile.columns, tile.lanes)
        sums = multiply_add(
            emit,
            [emit.vector(0.0)] * (len(rows) * tile.vectors),
            depth,
            schedule.unroll,
            lambda step: (x.broadcast(start + step) for start in starts),
            lambda step: [weight.load((panel_at + step) * tile.columns + lane) for lane in lanes],
        )
        for width in emit.extent(column, columns, tile.columns):
            for number, row in enumerate(rows):
                for value, lane in zip(sums[number * tile.vectors :], range(0, width, tile.lanes), strict=False):
                    emit.buffers["result"].store(row * columns + column + lane, value, width - lane)
