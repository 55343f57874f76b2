"""The GEMV kernel: a linear layer with very few rows, as in decoding. Its time goes into reading the weights, once."""

from sharkbench.compiler.kernels.cpu.base import store_finished
from sharkbench.compiler.kernels.cpu.matmul import Matmul
from sharkbench.compiler.kernels.cpu.microkernel import multiply_add
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.sizes import THREADS, least, most, pieces_of
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.ops import schemas


@kernel_for(
    schemas.Linear, schemas.QuantisedLinear, schemas.IntegerLinear, schemas.SmoothedLinear, backend="cpu", priority=1
)
class Gemv(Matmul):
    def applies(self) -> bool:
        return self.has_few_rows() and not self.grid

    def dispatches(self) -> list[Kernel]:
        return self.smoothed()

    def write(self, emit: Emitter) -> None:
        GemvWriter(self, emit).write()


class GemvWriter:
    def __init__(self, op: Matmul, emit: Emitter, streams: int = 0) -> None:
        self.op, self.emit, self.tile, self.packing, schedule = op, emit, op.tile, op.packings()["weight"], op.schedule
        (self.rows, self.columns), (self.panels, self.depth, _) = op.result, self.packing.packed_shape
        # Several panels at once draw more from memory, and give sums enough that none waits for its last addition.
        streams = streams or schedule.streams
        widest = min(streams, self.tile.rows // self.rows, max(self.panels // schedule.min_workgroups, 1))
        self.streams = next(n for n in range(widest, 0, -1) if self.panels % n == 0 or self.panels > 64 * n)
        self.waiting = self.emit.scratch(self.rows * self.streams * self.tile.columns)
        self.bundles = pieces_of(self.panels, self.streams)
        # Few and long runs of weights, since memory idles whenever one starts. All threads get as many.
        weight_bytes = self.panels * self.depth * self.tile.columns * self.packing.item_bytes
        turns = most(weight_bytes // schedule.workgroup_bytes // THREADS, 1)
        workgroups = emit.dispatched(least(self.bundles, THREADS * turns))
        self.first_bundle, self.end_bundle = ((emit.workgroup + each) * self.bundles // workgroups for each in (0, 1))

    def write(self) -> None:
        emit, tile, streams, bundles = self.emit, self.tile, self.streams, self.bundles
        for bundle in emit.loop(self.first_bundle, self.end_bundle):
            # Each stream goes on where it stopped. One that has run out repeats the last panel, and stores nothing.
            self.multiply([(bundle + stream * bundles).at_most(self.panels - 1) for stream in range(streams)])
            for slot in emit.loop(0, self.rows * streams):
                row, stream = divmod(slot, streams)
                first = (bundle + stream * bundles) * tile.columns
                for column in emit.loop(first, (first + tile.columns).at_most(self.columns), tile.lanes):
                    value = self.waiting.load(slot * tile.columns + column - first)
                    for count in emit.extent(column, self.columns, tile.lanes):
                        store_finished(emit, value, self.op.activation, row * self.columns, column, count)

    def block_size(self) -> int:
        assert self.op.scales
        return self.op.x[1] // self.op.scales[0]

    def scales(self, panels: list[Index], channel: Index) -> list[Vector]:
        return [each for panel in panels for each in self.op.weight_scales(self.emit, panel, channel)]

    def add_block(self, panels: list[Index], first: Index) -> None:
        """Of int8 weights, from one channel on."""
        totals = self._sums(panels, first, self.block_size())
        for slot, (total, scale) in enumerate(zip(totals, self.scales(panels, first) * self.rows, strict=True)):
            self.waiting.store(slot * self.tile.lanes, total.fma(scale, self.waiting.load(slot * self.tile.lanes)))

    def multiply(self, panels: list[Index]) -> None:
        """Leaves the sums waiting."""
        emit, op, tile, channels = self.emit, self.op, self.tile, self.op.x[1]
        zeros = [emit.vector(0.0)] * (self.rows * self.streams * tile.vectors)
        for slot, total in enumerate(zeros if op.scales else self._sums(panels, 0, channels)):
            self.waiting.store(slot * tile.lanes, total)
        if op.scales:
            for first in emit.loop(0, channels, self.block_size()):
                scales_at = first // (channels // op.scales[0]) * self.columns
                for panel in panels:
                    emit["scales"].prefetch(scales_at + panel * tile.columns, tile.columns)
                self.add_block(panels, first)

    def _sums(self, panels: list[Index], first: Size, count: int) -> list[Vector]:
        emit, tile, unroll = self.emit, self.tile, self.op.schedule.unroll
        x, weight = emit["x"], emit["weight"]
        starts = [(panel * self.depth + first) * tile.columns for panel in panels]

        def weights(step: Size) -> list[Vector]:
            at = step * tile.columns
            return [weight.load(start + at + lane) for start in starts for lane in tile.offsets]

        def prefetch(step: Index) -> None:
            at = step * tile.columns + self.op.schedule.prefetch_bytes // self.packing.item_bytes
            for start in starts:
                weight.prefetch(start + at, unroll * tile.columns)

        return multiply_add(
            emit,
            [emit.vector(0.0)] * (self.rows * self.streams * tile.vectors),
            count,
            unroll,
            lambda step: (x.broadcast(step + first + row * self.depth) for row in range(self.rows)),
            weights,
            prefetch,
        )
