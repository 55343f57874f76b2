"""Attention of one new token over a cache. Its time goes into reading the cache, so heads that share keys go together.

Features lie across the lanes. Each block of keys rescales what the earlier ones summed.
"""

from typing import TYPE_CHECKING

from sharkbench.compiler.kernels.attention import LOWEST
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import across_lanes, exp_of_negative, sum_of_lanes, sums_of_each
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.core.generation import SLOT_BLOCK

if TYPE_CHECKING:
    from sharkbench.compiler.kernels.cached_attention import CachedAttention

BLOCK_KEYS = 32
MIN_WORKGROUPS, MAX_HEADS_TOGETHER = 8, 8
# Sums of values that stay in registers.
VALUE_VECTORS = 8


class StepWriter:
    def __init__(self, op: "CachedAttention", emit: Emitter, schedule: Schedule) -> None:
        self.op, self.emit, lanes = op, emit, emit.lanes
        rows, tokens, heads, self.depth = op.query
        self.width, sharing = op.value[3], heads // op.key[1]
        most = min(MAX_HEADS_TOGETHER, max(rows * tokens * heads // MIN_WORKGROUPS, 1))
        self.together = next(count for count in range(most, 0, -1) if sharing % count == 0)
        self.workgroups = rows * tokens * heads // self.together
        token, self.first_head = divmod(emit.workgroup * self.together, heads)
        self.keys_at, self.values_at = (
            op.head_at(each, token // tokens, self.first_head) for each in (op.key, op.value)
        )
        self.position = emit.buffers["positions"].index(token)
        self.first_key, self.end_key = op.seen_by(self.position, self.position)
        # For each head: its highest score so far, its sum of weights by lane, and its sum of values.
        self.head_floats = (2 + pieces_of(self.width, lanes)) * lanes
        self.state, self.weights = emit.scratch(self.together * self.head_floats), emit.scratch(BLOCK_KEYS)

    def write(self, name: str) -> str:
        emit, state, lanes = self.emit, self.state, self.emit.lanes
        for at in emit.loop(0, self.together * self.head_floats, lanes):
            state.store(at, 0.0)
        for head in emit.loop(0, self.together):
            sink = emit.buffers["sinks"].broadcast(self.first_head + head) if self.op.sinks else LOWEST
            state.store(head * self.head_floats, sink)
            state.store(head * self.head_floats + lanes, 1 / lanes if self.op.sinks else 0.0)
        for block in emit.loop(self.first_key // SLOT_BLOCK * SLOT_BLOCK, self.end_key, BLOCK_KEYS):
            end = (block + BLOCK_KEYS).at_most(self.end_key)
            for head in emit.loop(0, self.together):
                self._add_values(head, block, end, self._weigh(head, block, end))
        for head in emit.loop(0, self.together):
            at, result_at = head * self.head_floats, (emit.workgroup * self.together + head) * self.width
            # The highest score alone weighs 1, so only padding has a smaller sum.
            scale = 1.0 / sum_of_lanes(state.load(at + lanes)).at_least(1.0)
            for lane in range(0, self.width, lanes):
                emit.buffers["result"].store(
                    result_at + lane, state.load(at + 2 * lanes + lane) * scale, self.width - lane
                )
        return emit.finish(name, self.workgroups)

    def _weigh(self, head: Index, block: Index, end: Index) -> Vector:
        """Leaves the block's weights in scratch, and gives the factor by which earlier sums fade."""
        emit, at = self.emit, head * self.head_floats

        def score(key: Index, peaks: list[Vector]) -> list[Vector]:
            scores = self._scores(head, key)
            self.weights.store(key - block, scores)
            return [peaks[0].at_least(scores)]

        def weigh(lane: Index, totals: list[Vector]) -> list[Vector]:
            weights = exp_of_negative(self.weights.load(lane) - peak)
            self.weights.store(lane, weights)
            return [totals[0] + weights]

        earlier = self.state.load(at)
        peak = across_lanes(Vector.at_least, *emit.fold(block, end, [earlier], score, emit.lanes))
        fading = exp_of_negative(earlier - peak)
        (total,) = emit.fold(0, end - block, [self.state.load(at + emit.lanes) * fading], weigh, emit.lanes)
        self.state.store(at, peak)
        self.state.store(at + emit.lanes, total)
        return fading

    def _scores(self, head: Index, first_key: Index) -> Vector:
        emit, op, depth, lanes = self.emit, self.op, self.depth, self.emit.lanes
        query_at, keys_at = (emit.workgroup * self.together + head) * depth, self.keys_at + first_key * depth
        # While keys are read, these keys' values are fetched, and the other way round.
        ahead, share = self._ahead(self.values_at + first_key * self.width, head, lanes * self.width)
        pace = pieces_of(share, pieces_of(depth, lanes) * lanes)

        def add(feature: Index | int, sums: list[Vector], count: int = lanes) -> list[Vector]:
            emit.buffers["value"].prefetch_span(ahead + feature * pace, lanes * pace)
            query = emit.buffers["query"].load(query_at + feature, count)
            keys = (emit.buffers["key"].load(keys_at + feature + key * depth, count) for key in range(lanes))
            return [query.fma(key, total) for key, total in zip(keys, sums, strict=True)]

        rest = depth % lanes
        sums = emit.fold(0, depth - rest, [0.0] * lanes, add, lanes)
        scores = op.capped(sums_of_each(add(depth - rest, sums, rest) if rest else sums) * op.scale)
        if op.bias:
            scores = scores + emit.buffers["bias"].load((self.first_head + head) * op.bias[1] + first_key)
        return op.masked(scores, (self.position - first_key).as_vector() - emit.lane_numbers())

    def _add_values(self, head: Index, block: Index, end: Index, fading: Vector) -> None:
        emit, lanes = self.emit, self.emit.lanes
        sums_at, features = head * self.head_floats + 2 * lanes, range(0, self.width, lanes)
        parts = [features[first : first + VALUE_VECTORS] for first in range(0, len(features), VALUE_VECTORS)]
        for number, part in enumerate(parts):

            def add(key: Index, sums: list[Vector], number: int = number, part: range = part) -> list[Vector]:
                ahead, share = self._ahead(self.keys_at + (key + BLOCK_KEYS) * self.depth, head, self.depth)
                emit.buffers["key"].prefetch_span(ahead + number * share // len(parts), pieces_of(share, len(parts)))
                weight, at = self.weights.broadcast(key - block), self.values_at + key * self.width
                values = (emit.buffers["value"].load(at + feature, self.width - feature) for feature in part)
                return [weight.fma(value, total) for value, total in zip(values, sums, strict=True)]

            earlier = [self.state.load(sums_at + feature) * fading for feature in part]
            for feature, total in zip(part, emit.fold(block.at_least(self.first_key), end, earlier, add), strict=True):
                self.state.store(sums_at + feature, total)

    def _ahead(self, start: Index, head: Index, floats: int) -> tuple[Index, int]:
        """The heads share the prefetching, so that memory is busy all the time."""
        share = pieces_of(floats, self.together)
        return start + head * share, share
