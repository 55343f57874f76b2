"""Attention over a cache. Each query reads only the slots that it sees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from sharkbench.compiler.kernels.attention import MAX_HEAD_FEATURES, TILES_PER_KEY_BLOCK, AttentionWriter
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.step_attention import StepWriter
from sharkbench.compiler.kernels.values import Index, Operand, Size, Vector


@dataclass(frozen=True)
class CachedAttention(Kernel):
    query: Shape
    key: Shape
    value: Shape
    positions: Shape
    bias: Shape | None
    sinks: Shape | None
    scale: float
    window: int
    softcap: float

    @property
    def flops(self) -> int:
        """Both figures depend on the positions. They are given for a cache that is half full."""
        return 2 * math.prod(self.query[:3]) * self._mean_keys * (self.key[3] + self.value[3])

    @property
    def bytes(self) -> int:
        return 4 * self.query[0] * self.key[1] * self._mean_keys * (self.key[3] + self.value[3])

    @property
    def _mean_keys(self) -> int:
        return min(self.key[2] // 2, self.window or self.key[2])

    def emit(self, name: str, schedule: Schedule) -> str:
        emit = self.emitter(schedule)
        fills_lanes = self.query[1] > 1 and not self.bias and self.key[3] + self.value[3] <= MAX_HEAD_FEATURES
        return (_ChunkWriter if fills_lanes else StepWriter)(self, emit, schedule).write(name)

    def head_at(self, cache: Shape, row: Index, head: Index) -> Index:
        """Where the slots start that one row's query head reads."""
        rows, _, heads, _ = self.query
        return (row * cache[0] // rows * cache[1] + head // (heads // cache[1])) * (cache[2] * cache[3])

    def seen_by(self, earliest: Index, latest: Index) -> tuple[Index, Index]:
        """The first slot, and the one after the last, that queries between these positions see."""
        first = (earliest - self.window + 1).at_least(0) if self.window else earliest * 0
        return first, (latest + 1).at_most(self.key[2])

    def capped(self, score: Vector) -> Vector:
        return (score * (1 / self.softcap)).apply("math.tanh") * self.softcap if self.softcap else score

    def masked(self, score: Vector, behind: Vector) -> Vector:
        """`behind` is how far the key is before the query. A select, since an unwritten slot may hold anything."""
        score = (behind < 0.0).select(-math.inf, score)
        return (behind < self.window).select(score, -math.inf) if self.window else score


class _ChunkWriter(AttentionWriter):
    """For the many queries of a prompt."""

    def __init__(self, op: CachedAttention, emit: Emitter, schedule: Schedule) -> None:
        rows, tokens, heads, depth = op.query
        super().__init__(emit, schedule, (rows, heads, tokens, depth, op.value[3]), op.scale, zero_if_all_masked=True)
        self.op = op
        self.heads_at = {name: op.head_at(getattr(op, name), self.sequence, self.head) for name in ("key", "value")}
        positions, start = emit.buffers["positions"], self.sequence * tokens + self.first_query
        last = self.sequence * tokens + tokens - 1
        own = [positions.index((start + lane).at_most(last)) for lane in range(self.tile.columns)]
        self.first_key, self.end_key = op.seen_by(reduce(Index.at_most, own), reduce(Index.at_least, own))
        self.positions = [positions.load(start + lane, last + 1 - start - lane, -1) for lane in self.lanes]

    def row_at(self, name: str, row: Size) -> Index:
        if name == "query":
            return ((self.sequence * self.queries + row) * self.heads + self.head) * self.depth
        return self.heads_at[name] + row * getattr(self.op, name)[3]

    def first_state(self) -> tuple[Operand, Operand]:
        return (self.emit.buffers["sinks"].broadcast(self.head), 1.0) if self.op.sinks else super().first_state()

    def key_tiles(self) -> Size:
        return ((self.end_key - self.first_key).at_least(0) + self.tile.rows - 1) // self.tile.rows

    def block_of(self, first_tile: Index) -> tuple[Index, Index]:
        first = self.first_key + first_tile * self.tile.rows
        return first, (first + TILES_PER_KEY_BLOCK * self.tile.rows).at_most(self.end_key)

    def tiles_of(self, first_tile: Index) -> Iterator[list[Index]]:
        for key in self.emit.loop(*self.block_of(first_tile), self.tile.rows):
            yield [key, *((key + row).at_most(self.end_key - 1) for row in range(1, self.tile.rows))]

    def finished_scores(self, key: Index, scores: list[Vector]) -> list[Vector]:
        place = key.as_vector()
        return [
            self.op.masked(self.op.capped(each), own - place) for each, own in zip(scores, self.positions, strict=True)
        ]
