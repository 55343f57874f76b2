"""FlashAttention-style tiles with an online softmax, which never write out the whole score matrix.

A workgroup takes a few queries of one head, and lays them across the lanes. The softmax over the keys then needs no
work across lanes, and keys and values are read in place. Each block of keys rescales what the earlier ones summed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.microkernel import multiply_add
from sharkbench.compiler.kernels.emitter import Emitter, even_start
from sharkbench.compiler.kernels.functions import LOWEST, exp_of_negative, transposed
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.schedule import Schedule, Tile
from sharkbench.compiler.kernels.sizes import Shape, is_fixed, pieces_of
from sharkbench.compiler.kernels.values import Index, Operand, Size, Vector
from sharkbench.ops import schemas

# With the queries and the sums, a block of scores fits the first-level cache.
SCRATCH_FLOATS = 7168
TILES_PER_KEY_BLOCK = 8


@kernel_for(schemas.Attention, backend="cpu")
class FlashAttention(CpuKernel, schemas.Attention):
    def flops(self) -> int:
        batch, heads, queries, keys, depth, width = self.sizes
        return 2 * batch * heads * queries * keys * (depth + width)

    def bytes(self) -> int:
        batch, heads, queries, keys, depth, width = self.sizes
        return 4 * (batch * heads * (queries + keys) * (depth + width) + math.prod(self.mask or [0]))

    def write(self, emit: Emitter) -> None:
        _Writer(self, emit).write()


class FlashWriter(ABC):
    """A subclass says where the rows are, and which keys count."""

    block_tiles = TILES_PER_KEY_BLOCK

    def __init__(self, emit: Emitter, schedule: Schedule, sizes: Shape, scale: float, zero_if_all_masked: bool) -> None:
        self.emit, self.unroll, lanes = emit, schedule.unroll, schedule.lanes
        batch, self.heads, self.queries, self.depth, self.width = sizes
        self.scale, self.zero_if_all_masked = scale, zero_if_all_masked
        depth, width = (pieces_of(size, lanes) * lanes for size in (self.depth, self.width))

        def scratch_floats(vectors: int) -> int:
            return (depth + width + TILES_PER_KEY_BLOCK * schedule.tile(vectors).rows) * vectors * lanes

        widest = schedule.tile_for(self.queries).vectors if is_fixed(self.queries) else schedule.vectors
        self.tile = schedule.tile(next((n for n in range(widest, 1, -1) if scratch_floats(n) <= SCRATCH_FLOATS), 1))
        self.transposed_queries, self.sums, self.scores = (
            emit.scratch(rows * self.tile.columns) for rows in (depth, width, TILES_PER_KEY_BLOCK * self.tile.rows)
        )
        self.sequence, self.head, query_block = emit.grid(batch, self.heads, pieces_of(self.queries, self.tile.columns))
        self.first_query = query_block * self.tile.columns

    @abstractmethod
    def row_at(self, name: str, row: Size) -> Index:
        """Where this head's query, key or value starts."""

    @abstractmethod
    def key_tiles(self) -> Size: ...

    @abstractmethod
    def block_of(self, first_tile: Index) -> tuple[Index, Index]:
        """The first key of a block of tiles, and the one after its last."""

    @abstractmethod
    def tiles_of(self, first_tile: Index) -> Iterator[list[Index]]:
        """A loop over a block's tiles, each as its keys."""

    @abstractmethod
    def finished_scores(self, key: Index, scores: list[Vector]) -> list[Vector]: ...

    def rows_of(self, name: str, first: Index, end: Index) -> tuple[Buffer, Callable[[Index], Index]]:
        """Where to read these queries, keys or values, and where each starts there. It holds until the next call."""
        return self.emit[name], partial(self.row_at, name)

    def first_state(self) -> tuple[Operand, Operand]:
        """The peak starts finite, so that a block that is wholly masked gives zeros and not NaN."""
        return LOWEST, 0.0

    def write(self) -> None:
        emit, vectors = self.emit, self.tile.vectors
        self._transpose_queries()
        for at in emit.loop(0, self.width * self.tile.columns, emit.lanes):
            self.sums.store(at, 0.0)
        first = [each for each in self.first_state() for _ in range(vectors)]
        state = emit.fold(0, self.key_tiles(), first, self._add_keys, self.block_tiles)
        self._store_result(state[vectors:])

    def _squares(self, total: int) -> Iterator[tuple[Index, Index, int]]:
        """Blocks of queries by features: the first lane, the first feature, and how many features are inside."""
        for lane in self.emit.loop(0, self.tile.columns, self.emit.lanes):
            for feature, count in self.emit.spans(total):
                yield lane, feature, count

    def _transpose_queries(self) -> None:
        emit = self.emit
        for lane in emit.loop(0, self.tile.columns, emit.lanes):
            # Lanes past the last query repeat it, and are never stored.
            queries = [(self.first_query + lane + row).at_most(self.queries - 1) for row in range(emit.lanes)]
            source, start_of = self.rows_of("query", queries[0], queries[-1] + 1)
            for feature, count in emit.spans(self.depth):
                rows = [source.load(start_of(query) + feature, count) for query in queries]
                for row, vector in enumerate(transposed(rows)):
                    self.transposed_queries.store((feature + row) * self.tile.columns + lane, vector * self.scale)

    def _row_of(self, buffer: Buffer, row: Size) -> list[Vector]:
        at = row * self.tile.columns
        return [buffer.load(at + lane) for lane in self.tile.offsets]

    def _store_rows(self, buffer: Buffer, first_row: Size, values: list[Vector]) -> None:
        at = first_row * self.tile.columns
        for slot, value in enumerate(values):
            buffer.store(at + slot * self.emit.lanes, value)

    def _add_keys(self, first_tile: Index, state: list[Vector]) -> list[Vector]:
        """An online softmax. The state is each query's highest score so far, then its sum of weights beside that."""
        emit, vectors = self.emit, self.tile.vectors
        first_key, end_key = self.block_of(first_tile)
        source, start_of = self.rows_of("key", first_key, end_key)
        for keys in self.tiles_of(first_tile):
            self._prefetch(keys[0], len(keys))
            self._store_rows(self.scores, keys[0] - first_key, self._scores_of(source, list(map(start_of, keys))))

        def find_peaks(key: Index, peaks: list[Vector]) -> list[Vector]:
            scores = self.finished_scores(key, self._row_of(self.scores, key - first_key))
            self._store_rows(self.scores, key - first_key, scores)
            return list(map(Vector.at_least, peaks, scores))

        def weigh(row: Index, totals: list[Vector]) -> list[Vector]:
            weights = [
                exp_of_negative(each - peak) for each, peak in zip(self._row_of(self.scores, row), peaks, strict=True)
            ]
            self._store_rows(self.scores, row, weights)
            return list(map(Vector.__add__, totals, weights))

        peaks = emit.fold(first_key, end_key, state[:vectors], find_peaks)
        rescale = [exp_of_negative(old - new) for old, new in zip(state, peaks, strict=False)]
        totals = emit.fold(0, end_key - first_key, list(map(Vector.__mul__, state[vectors:], rescale)), weigh)
        self._add_values(first_key, end_key - first_key, rescale)
        return peaks + totals

    def _prefetch(self, first_key: Index, height: int) -> None:
        """These keys' values, and the next keys. Rows lie too far apart for the CPU to foresee them."""
        for key in self.emit.loop(first_key, first_key + height):
            self.emit["key"].prefetch(self.row_at("key", key + height), self.depth)
            self.emit["value"].prefetch(self.row_at("value", key), self.width)

    def _scores_of(self, keys: Buffer, starts: list[Index]) -> list[Vector]:
        emit = self.emit
        return multiply_add(
            emit,
            [emit.vector(0.0)] * (len(starts) * self.tile.vectors),
            self.depth,
            self.unroll,
            lambda feature: (keys.broadcast(start + feature) for start in starts),
            lambda feature: self._row_of(self.transposed_queries, feature),
        )

    def _add_values(self, first_key: Index, keys: Index, rescale: list[Vector]) -> None:
        emit, tiles = self.emit, pieces_of(self.width, self.tile.rows)
        source, start_of = self.rows_of("value", first_key, first_key + keys)
        for features in emit.even_pieces(0, tiles, self.width, self.tile.rows):
            feature, height = features[0], len(features)
            earlier = [self._row_of(self.sums, each) for each in features]

            def values(key: Size, feature: Index = feature, height: int = height) -> Iterator[Vector]:
                at = start_of(first_key + key) + feature
                return (source.broadcast(at + row) for row in range(height))

            sums = [each * factor for row in earlier for each, factor in zip(row, rescale, strict=True)]
            sums = multiply_add(emit, sums, keys, 1, values, lambda key: self._row_of(self.scores, key))
            self._store_rows(self.sums, feature, sums)

    def _store_result(self, totals: list[Vector]) -> None:
        emit = self.emit
        if self.zero_if_all_masked:  # Otherwise the key with the highest score alone weighs 1.
            totals = [total.at_least(1.0) for total in totals]
        self._store_rows(self.scores, 0, [1.0 / total for total in totals])
        for lane, feature, count in self._squares(self.width):
            scale = self.scores.load(lane)
            columns = [self.sums.load((feature + row) * self.tile.columns + lane) * scale for row in range(emit.lanes)]
            for row, vector in enumerate(transposed(columns)):
                query = self.first_query + lane + row
                at = ((self.sequence * self.queries + query) * self.heads + self.head) * self.width + feature
                with emit.when(query < self.queries):
                    emit["result"].store(at, vector, count)


class _Writer(FlashWriter):
    def __init__(self, op: FlashAttention, emit: Emitter) -> None:
        super().__init__(emit, op.schedule, op.sizes[:3] + op.sizes[4:], op.scale, op.zero_if_all_masked)
        self.op, self.keys = op, op.sizes[3]

    def row_at(self, name: str, row: Size) -> Index:
        return self._strided(getattr(self.op, f"{name}_layout"), row)

    def key_tiles(self) -> int:
        return pieces_of(self.keys, self.tile.rows)

    def block_of(self, first_tile: Index) -> tuple[Index, Index]:
        first, end = (
            even_start(tile, self.keys, self.key_tiles()) for tile in (first_tile, self._end_tile(first_tile))
        )
        return first, end

    def tiles_of(self, first_tile: Index) -> Iterator[list[Index]]:
        return self.emit.even_pieces(first_tile, self._end_tile(first_tile), self.keys, self.tile.rows)

    def finished_scores(self, key: Index, scores: list[Vector]) -> list[Vector]:
        if not self.op.mask:
            return scores
        mask = mask_of(self.emit, self.op, self.tile, self.sequence, self.head, key, self.first_query)
        return list(map(Vector.__add__, scores, mask))

    def _end_tile(self, first_tile: Index) -> Index:
        return (first_tile + TILES_PER_KEY_BLOCK).at_most(self.key_tiles())

    def _strided(self, layout: Shape, row: Size) -> Index:
        offset, batch_stride, head_stride, row_stride = layout
        return self.sequence * batch_stride + self.head * head_stride + offset + row * row_stride


def mask_of(emit: Emitter, op: schemas.Attention, tile: Tile, *place: Index) -> list[Vector]:
    """For one key and a tile's queries. `place` is the sequence, the head, that key and the first of the queries."""
    (*outer, first_query), shape, queries = place, list(op.mask or ()), op.sizes[2]
    at = reduce(
        Index.__add__,
        (each * (math.prod(shape[axis + 1 :]) if shape[axis] != 1 else 0) for axis, each in enumerate(outer)),
    )
    if shape[3] == 1:
        return [emit["mask"].broadcast(at)] * tile.vectors
    left = tile.columns if is_fixed(queries) and not queries % tile.columns else queries - first_query
    return [emit["mask"].load(at + first_query + lane, left - lane) for lane in tile.offsets]
