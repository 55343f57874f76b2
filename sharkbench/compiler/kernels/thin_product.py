"""A linear layer with very few rows, as in decoding. Its time goes into reading the weights, once."""

from typing import TYPE_CHECKING

from sharkbench.compiler.kernels.emitter import share
from sharkbench.compiler.kernels.epilogue import store_finished
from sharkbench.compiler.kernels.microkernel import multiply_add
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.tiles import weight_scales
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.compiler.kernels.words import Words
from sharkbench.compiler.packing import WORD_BYTES

if TYPE_CHECKING:
    from sharkbench.compiler.kernels.product import Product


class ThinWriter:
    def __init__(self, product: "Product", schedule: Schedule) -> None:
        self.product, self.schedule, self.emit = product, schedule, product.emitter(schedule)
        self.rows, self.columns = product.result
        self.tile, self.packing = schedule.tile_for(self.columns), product.packing(schedule)
        self.panels, self.depth, _ = self.packing.packed_shape
        # Several panels at once draw more from memory, and give sums enough that none waits for its last addition.
        most = min(schedule.streams, self.tile.rows // self.rows, max(self.panels // schedule.min_workgroups, 1))
        self.streams = next(n for n in range(most, 0, -1) if self.panels % n == 0 or self.panels > 64 * n)
        self.waiting = self.emit.scratch(self.rows * self.streams * self.tile.columns)

    def write(self, name: str) -> str:
        emit, tile, schedule, streams = self.emit, self.tile, self.schedule, self.streams
        bundles = pieces_of(self.panels, streams)
        bundle_bytes = streams * self.depth * tile.columns * self.packing.item_bytes
        workgroups = max(
            min(bundles, schedule.min_workgroups), bundles // pieces_of(schedule.workgroup_bytes, bundle_bytes)
        )
        for bundle in emit.loop(*share(emit.workgroup, bundles, workgroups)):
            # Each stream goes on where it stopped. One that has run out repeats the last panel, and stores nothing.
            self._multiply([(bundle + stream * bundles).at_most(self.panels - 1) for stream in range(streams)])
            for slot in emit.loop(0, self.rows * streams):
                row, stream = divmod(slot, streams)
                first = (bundle + stream * bundles) * tile.columns
                for column in emit.loop(first, (first + tile.columns).at_most(self.columns), tile.lanes):
                    value = self.waiting.load(slot * tile.columns + column - first)
                    for count in emit.extent(column, self.columns, tile.lanes):
                        store_finished(emit, value, self.product.activation, row * self.columns, column, count)
        return emit.finish(name, workgroups)

    def _multiply(self, panels: list[Index]) -> None:
        """Leaves the sums waiting. Those of int8 weights are scaled at the end of each block."""
        emit, product, tile = self.emit, self.product, self.tile
        places, channels = range(0, self.rows * self.streams * tile.columns, tile.lanes), product.x[1]
        if not product.scales:
            for at, total in zip(places, self._sums(panels, 0, channels), strict=True):
                self.waiting.store(at, total)
            return
        for at in places:
            self.waiting.store(at, 0.0)
        for first in emit.loop(0, channels, size := channels // product.scales[0]):
            totals = self._sums(panels, first, size)
            scales = [each for panel in panels for each in weight_scales(emit, product, tile, panel, first)]
            for at, total, scale in zip(places, totals, scales * self.rows, strict=True):
                self.waiting.store(at, total.fma(scale, self.waiting.load(at)))

    def _sums(self, panels: list[Index], first: Size, count: int) -> list[Vector]:
        emit, tile, packing = self.emit, self.tile, self.packing
        x, weight, lanes = emit.buffers["x"], emit.buffers["weight"], range(0, tile.columns, tile.lanes)
        # Where four weights share a word, a round takes one row of words.
        unroll, pace = (
            (WORD_BYTES, tile.columns // WORD_BYTES) if packing.channels else (self.schedule.unroll, tile.columns)
        )
        starts = [panel * (self.depth * tile.columns) + first * pace for panel in panels]

        def weights(step: Size) -> list[Vector]:
            if not packing.channels:
                return [weight.load(start + step * pace + lane) for start in starts for lane in lanes]
            assert isinstance(step, Index)
            at = (step - step.offset) * pace
            return [Words.load(weight, start + at + lane).byte(step.offset) for start in starts for lane in lanes]

        def prefetch(step: Index) -> None:
            for start in starts:
                weight.prefetch_span(
                    start + step * pace + self.schedule.prefetch_bytes // packing.item_bytes, unroll * pace
                )

        return multiply_add(
            emit,
            [emit.vector(0.0)] * (self.rows * self.streams * tile.vectors),
            count,
            unroll,
            lambda step: (x.broadcast(step + first + row * self.product.x[1]) for row in range(self.rows)),
            weights,
            prefetch,
        )
