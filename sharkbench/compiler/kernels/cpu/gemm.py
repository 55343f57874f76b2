"""The GEMM kernel: a linear layer or a convolution, in register tiles over slices of packed weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.grids import FakeQuantise
from sharkbench.compiler.kernels.cpu.matmul import Matmul, TileWriter, as_image
from sharkbench.compiler.kernels.cpu.microkernel import multiply_add
from sharkbench.compiler.kernels.emitter import STACK_BYTES, Emitter
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.ops import schemas

# With this many tiles in a block, widening a slice once costs less than widening it for each.
MIN_TILES_TO_WIDEN = 5
MAX_WHOLE_SLICES = 8
STACK_FLOATS = STACK_BYTES // 4 - 64


@kernel_for(*schemas.MATMULS, backend="cpu")
class Gemm(Matmul):
    def dispatches(self) -> list[Kernel]:
        """bf16 is widened by one shift, which costs less than a pass over memory."""
        x = self.operands["x"]
        if self.grid:
            return self.after(self.helper(FakeQuantise, x, x, "grid", x=self.x, grid=self.grid))
        return self.after(self.helper(Widen, x, replace(x, element="f32"))) if x.element == "f16" else self.smoothed()

    def write(self, emit: Emitter) -> None:
        _Writer(self, emit).write()


class Widen(CpuKernel):
    """Widens 16-bit activations once, where a GEMM would otherwise widen each of them for every panel."""

    def write(self, emit: Emitter) -> None:
        *rows, width = self.result
        for row in emit.streamed(math.prod(rows), width):
            for column, count in emit.spans(width):
                at = row * width + column
                emit["result"].store(at, emit["x"].load(at, count), count)


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, max(limit, 1) + 1) if number % divisor == 0)


@dataclass(frozen=True)
class _Slice:
    """A slice of a panel, for one tile. This thread's next starts at row `following` of the packed weights."""

    panel: Index
    depth: Index
    following: Index
    row_tile: Index
    within_block: Index


class _Writer(TileWriter):
    def __init__(self, op: Matmul, emit: Emitter) -> None:
        super().__init__(op, emit)
        _, window_height, self.window_width, self.run = as_image(op.weight)
        if op.dilation[1] == 1 and op.groups == 1:  # A whole line of the window is contiguous.
            self.window_width, self.run = 1, self.window_width * self.run
        # A slice is some whole runs, or a piece of one. A run with no large divisor stays whole.
        spare = STACK_FLOATS - self.most_tiles * self.tile.rows * self.tile.columns
        is_narrow = op.operands["weight"].element != "f32"
        widens = is_narrow and self.most_tiles >= MIN_TILES_TO_WIDEN and spare > STACK_FLOATS // 4
        most = min(op.schedule.slice_floats, spare if widens else op.schedule.slice_floats) // self.tile.columns
        slice_runs = _largest_divisor(window_height * self.window_width, most // self.run)
        piece = _largest_divisor(self.run, most)
        # But where a matrix's rows are far too long for the caches, the last slice is just shorter.
        self.is_ragged = piece * 4 <= most and self.run == self.depth > MAX_WHOLE_SLICES * most and not is_narrow
        self.piece = most if self.is_ragged else piece if piece * 4 > most else self.run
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
                self._one_tile(_Slice(panel, depth, ahead, row_tile, row_tile - first_tile))

    def _widen(self, panel: Index, depth: Index) -> None:
        if self.widened:
            for row in self.emit.loop(0, self.slice_depth):
                for number, vector in enumerate(self._weights(panel, depth + row)):
                    self.widened.store(row * self.tile.columns + number * self.tile.lanes, vector)

    def _weights(self, panel: Index, row: Index) -> list[Vector]:
        op, at = self.op, (panel * self.depth + row) * self.tile.columns
        vectors = [self.emit["weight"].load(at + lane) for lane in self.tile.offsets]
        if not op.scales:
            return vectors
        return list(map(Vector.__mul__, vectors, op.weight_scales(self.emit, panel, row % op.weight[-1])))

    def _one_tile(self, place: _Slice) -> None:
        emit, tile, groups, channels = self.emit, self.tile, self.op.groups, self.op.x[-1]
        sums_at = place.within_block * (tile.rows * tile.columns) if self.is_sliced else 0
        group_at = place.panel // (self.panels // groups) * (channels // groups)
        for rows in emit.even_pieces(place.row_tile, place.row_tile + 1, self.rows, tile.rows):
            places = [sums_at + slot * tile.lanes for slot in range(len(rows) * tile.vectors)]
            starts = [group_at + self.first_pixel(row) * channels for row in rows]
            sums = self._add_slice([emit.vector(0.0)] * len(places), starts, place)
            for at, value in zip(places, self._with_earlier(sums, places, place.depth), strict=True):
                self.sums.store(at, value)
        with emit.when(place.depth > self.depth - self.slice_depth - 1):
            self.finish(place.panel, place.row_tile, self.sums, sums_at)

    def _with_earlier(self, sums: list[Vector], places: Sequence[Size], depth: Index) -> list[Vector]:
        """Each slice is summed from zero, or a long row's small terms would be lost beside its large ones."""
        if not self.is_sliced:
            return sums
        return self.emit.update_if(
            depth, sums, lambda own: [each + self.sums.load(at) for each, at in zip(own, places, strict=True)]
        )

    def _add_slice(self, sums: list[Vector], starts: list[Index], place: _Slice) -> list[Vector]:
        emit, tile, unroll = self.emit, self.tile, self.op.schedule.unroll
        x, ahead = emit["x"], place.following * tile.columns
        _, _, width, channels = as_image(self.op.x)
        dilation_y, dilation_x = self.op.dilation

        def one_piece(done: Index, sums: list[Vector]) -> list[Vector]:
            run, within_run = divmod(place.depth + done, self.run)
            line, column = divmod(run, self.window_width)
            within_window = (line * (dilation_y * width) + column * dilation_x) * channels + within_run
            inputs_at = [start + within_window for start in starts]

            def weights(step: Size) -> list[Vector]:
                if not self.widened:
                    return self._weights(place.panel, place.depth + done + step)
                at = (done + step) * tile.columns
                return [self.widened.load(at + lane) for lane in tile.offsets]

            return multiply_add(
                emit,
                sums,
                (self.depth - place.depth).at_most(self.piece) if self.is_ragged else self.piece,
                unroll,
                lambda step: (x.broadcast(at + step) for at in inputs_at),
                weights,
                lambda step: self.prefetch_share(ahead, self.slice_depth, place.within_block, done + step, unroll),
            )

        return emit.fold(0, self.slice_depth, sums, one_piece, self.piece)
