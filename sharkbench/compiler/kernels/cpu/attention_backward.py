"""Attention's backward pass, as in FlashAttention: the weights are worked out again, a block at a time.

A workgroup takes one head, so it alone adds to its keys' and values' gradients. Queries lie across the lanes.
"""

import math
from collections.abc import Iterator

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.flash_attention import mask_of
from sharkbench.compiler.kernels.cpu.microkernel import multiply_add
from sharkbench.compiler.kernels.emitter import STACK_BYTES, Emitter
from sharkbench.compiler.kernels.functions import LOWEST, exp_of_negative, transposed
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.schedule import Tile
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.ops import training

TILES_PER_KEY_BLOCK = 4
SCRATCH_FLOATS = STACK_BYTES // 4 * 7 // 8
OF_QUERY, OF_KEY, OF_VALUE = "result", "result1", "result2"


@kernel_for(training.AttentionBackward, backend="cpu")
class AttentionBackward(CpuKernel, training.AttentionBackward):
    def flops(self) -> int:
        return 4 * math.prod(self.sizes[:4]) * sum(self.sizes[4:])

    def applies(self) -> bool:
        return self.tile is not None

    @property
    def tile(self) -> Tile | None:
        """The widest whose buffers fit the stack."""
        schedule, (_, _, queries, _, depth, width) = self.schedule, self.sizes
        rows = 2 * depth + width + 3 * schedule.lanes
        tiles = map(schedule.tile, range(schedule.tile_for(queries).vectors, 0, -1))
        fitting = (
            each for each in tiles if (rows + 2 * TILES_PER_KEY_BLOCK * each.rows) * each.columns <= SCRATCH_FLOATS
        )
        return next(fitting, None)

    def write(self, emit: Emitter) -> None:
        _Writer(self, emit).write()


class _Writer:
    def __init__(self, op: AttentionBackward, emit: Emitter) -> None:
        assert op.tile
        self.op, self.emit, self.tile, self.unroll = op, emit, op.tile, op.schedule.unroll
        batch, self.heads, self.queries, self.keys, self.depth, self.width = op.sizes
        self.block = TILES_PER_KEY_BLOCK * self.tile.rows
        depth, width = (pieces_of(size, emit.lanes) * emit.lanes for size in (self.depth, self.width))
        # Each has a column for each query.
        self.turned_queries, self.turned_gradients, self.sums, self.weights, self.of_scores, self.deltas = (
            emit.scratch(rows * self.tile.columns) for rows in (depth, width, depth, self.block, self.block, 1)
        )
        self.sequence, self.head = emit.grid(batch, self.heads)

    def write(self) -> None:
        emit, tile = self.emit, self.tile
        for key in emit.loop(0, self.keys):
            for name, features in ((OF_KEY, self.depth), (OF_VALUE, self.width)):
                for feature, count in emit.spans(features):
                    emit[name].store(self._dense(key, self.keys, features) + feature, 0.0, count)
        for first_query in emit.loop(0, self.queries, tile.columns):
            self.first_query = first_query
            self._turn_operands()
            state = emit.fold(0, self.keys, [LOWEST] * tile.vectors + [0.0] * tile.vectors, self._add_totals, tile.rows)
            peaks, shares = state[: tile.vectors], [1.0 / total.at_least(1.0) for total in state[tile.vectors :]]
            for first_key in emit.loop(0, self.keys, self.block):
                count = (self.keys - first_key).at_most(self.block)
                for row in emit.loop(0, count, tile.rows):
                    self._weigh(first_key, row, peaks, shares)
                self._add_to_queries(first_key, count)
                self._add_to_keys(OF_KEY, self.of_scores, "query", self.depth, first_key, count)
                self._add_to_keys(OF_VALUE, self.weights, "gradient", self.width, first_key, count)
            self._store_queries()

    def _strided(self, name: str, row: Size) -> Index:
        if name in ("gradient", "attended"):
            return self._dense(row, self.queries, self.width)
        offset, of_batch, of_head, of_row = getattr(self.op, f"{name}_layout")
        return self.sequence * of_batch + self.head * of_head + offset + row * of_row

    def _dense(self, row: Size, rows: int, features: int) -> Index:
        return ((self.sequence * rows + row) * self.heads + self.head) * features

    def _row_of(self, buffer: Buffer, row: Size) -> list[Vector]:
        return [buffer.load(row * self.tile.columns + lane) for lane in self.tile.offsets]

    def _store_rows(self, buffer: Buffer, first_row: Size, values: list[Vector]) -> None:
        for slot, value in enumerate(values):
            buffer.store(first_row * self.tile.columns + slot * self.emit.lanes, value)

    def _turn_operands(self) -> None:
        """Lanes past the last query repeat it. A delta is the product of a query's result and that one's gradient."""
        emit, columns = self.emit, self.tile.columns

        def turned(name: str, lane: Index, feature: Index, count: int) -> list[Vector]:
            queries = ((self.first_query + lane + row).at_most(self.queries - 1) for row in range(emit.lanes))
            return transposed([emit[name].load(self._strided(name, query) + feature, count) for query in queries])

        for lane in emit.loop(0, columns, emit.lanes):
            self.deltas.store(lane, 0.0)
            for feature, count in emit.spans(self.depth):
                for row, vector in enumerate(turned("query", lane, feature, count)):
                    self.turned_queries.store((feature + row) * columns + lane, vector * self.op.scale)
                    self.sums.store((feature + row) * columns + lane, 0.0)
            for feature, count in emit.spans(self.width):
                for row, vector in enumerate(turned("gradient", lane, feature, count)):
                    self.turned_gradients.store((feature + row) * columns + lane, vector)
                delta = self.deltas.load(lane)
                for row, vector in enumerate(turned("attended", lane, feature, count)):
                    delta = vector.fma(self.turned_gradients.load((feature + row) * columns + lane), delta)
                self.deltas.store(lane, delta)

    def _products(self, name: str, first_key: Index, turned: Buffer, features: int) -> list[Vector]:
        """Of a tile of keys or values. Rows past the last repeat it."""
        emit, tile = self.emit, self.tile
        starts = [self._strided(name, (first_key + row).at_most(self.keys - 1)) for row in range(tile.rows)]
        return multiply_add(
            emit,
            [emit.vector(0.0)] * (tile.rows * tile.vectors),
            features,
            self.unroll,
            lambda feature: (emit[name].broadcast(start + feature) for start in starts),
            lambda feature: self._row_of(turned, feature),
        )

    def _masked(self, buffer: Buffer, row: Size, key: Index) -> list[Vector]:
        scores = self._row_of(buffer, row)
        if not self.op.mask:
            return scores
        place = self.sequence, self.head, key, self.first_query
        return list(map(Vector.__add__, scores, mask_of(self.emit, self.op, self.tile, *place)))

    def _add_totals(self, first_key: Index, state: list[Vector]) -> list[Vector]:
        """An online softmax. The state is each query's highest score so far, then its sum of weights beside that."""
        emit, vectors, count = self.emit, self.tile.vectors, (self.keys - first_key).at_most(self.tile.rows)
        for key in emit.loop(first_key, first_key + self.tile.rows):
            emit["key"].prefetch(self._strided("key", key + self.tile.rows), self.depth)
            emit["value"].prefetch(self._strided("value", key), self.width)
        self._store_rows(self.weights, 0, self._products("key", first_key, self.turned_queries, self.depth))

        def find_peaks(row: Index, peaks: list[Vector]) -> list[Vector]:
            self._store_rows(self.weights, row, scores := self._masked(self.weights, row, first_key + row))
            return list(map(Vector.at_least, peaks, scores))

        def add(row: Index, totals: list[Vector]) -> list[Vector]:
            parts = zip(totals, self._row_of(self.weights, row), peaks, strict=True)
            return [total + exp_of_negative(score - peak) for total, score, peak in parts]

        peaks = emit.fold(0, count, state[:vectors], find_peaks)
        totals = [
            total * exp_of_negative(old - new) for total, old, new in zip(state[vectors:], state, peaks, strict=False)
        ]
        return peaks + emit.fold(0, count, totals, add)

    def _weigh(self, first_key: Index, first_row: Index, peaks: list[Vector], shares: list[Vector]) -> None:
        """Leaves a tile's weights, and the gradients of its products of queries and keys."""
        key = first_key + first_row
        self._store_rows(self.weights, first_row, self._products("key", key, self.turned_queries, self.depth))
        self._store_rows(self.of_scores, first_row, self._products("value", key, self.turned_gradients, self.width))
        for row in self.emit.loop(first_row, first_row + (self.keys - key).at_most(self.tile.rows)):
            scores = zip(self._masked(self.weights, row, first_key + row), peaks, shares, strict=True)
            weights = [exp_of_negative(score - peak) * share for score, peak, share in scores]
            parts = zip(weights, self._row_of(self.of_scores, row), self._row_of(self.deltas, 0), strict=True)
            self._store_rows(
                self.of_scores, row, [weight * (each - delta) * self.op.scale for weight, each, delta in parts]
            )
            self._store_rows(self.weights, row, weights)

    def _add_to_queries(self, first_key: Index, count: Index) -> None:
        emit, tile = self.emit, self.tile
        for features in emit.even_pieces(0, pieces_of(self.depth, tile.rows), self.depth, tile.rows):

            def keys(row: Size, features: list[Index] = features) -> Iterator[Vector]:
                at = self._strided("key", first_key + row) + features[0]
                return (emit["key"].broadcast(at + step) for step in range(len(features)))

            sums = [each for feature in features for each in self._row_of(self.sums, feature)]
            sums = multiply_add(emit, sums, count, 1, keys, lambda row: self._row_of(self.of_scores, row))
            self._store_rows(self.sums, features[0], sums)

    def _add_to_keys(
        self, result: str, factors: Buffer, name: str, features: int, first_key: Index, count: Index
    ) -> None:
        """Here the features lie across the lanes, and the rows of `name` are read in place."""
        emit, tile = self.emit, self.op.schedule.tile_for(features)
        queries = (self.queries - self.first_query).at_most(self.tile.columns)
        for first_row in emit.loop(0, count, tile.rows):
            rows = [(first_row + step).at_most(count - 1) for step in range(tile.rows)]
            for feature, width in emit.spans(features, tile.columns):
                lanes = range(0, width, emit.lanes)
                places = [
                    (self._dense(first_key + row, self.keys, features) + feature + lane, width - lane)
                    for row in rows
                    for lane in lanes
                ]

                def operand(query: Size, feature: Index = feature, lanes: range = lanes) -> list[Vector]:
                    at = self._strided(name, self.first_query + query) + feature
                    return [emit[name].load(at + lane, lanes.stop - lane) for lane in lanes]

                def scalars(query: Size, rows: list[Index] = rows) -> Iterator[Vector]:
                    return (factors.broadcast(row * self.tile.columns + query) for row in rows)

                # A row that is repeated stores the same sums twice.
                sums = multiply_add(emit, [emit[result].load(*place) for place in places], queries, 1, scalars, operand)
                for (at, inside), value in zip(places, sums, strict=True):
                    emit[result].store(at, value, inside)

    def _store_queries(self) -> None:
        emit, columns = self.emit, self.tile.columns
        for lane in emit.loop(0, columns, emit.lanes):
            for feature, count in emit.spans(self.depth):
                rows = transposed([self.sums.load((feature + row) * columns + lane) for row in range(emit.lanes)])
                for row, vector in enumerate(rows):
                    with emit.when((query := self.first_query + lane + row) < self.queries):
                        emit[OF_QUERY].store(self._dense(query, self.queries, self.depth) + feature, vector, count)
