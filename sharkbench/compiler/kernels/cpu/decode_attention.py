"""Attention of a new token over the KV cache. Its time goes into reading that, so heads that share keys go together.

Features lie across the lanes. In an online softmax, each block of keys rescales what the earlier ones summed.
"""

import math

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.rotary import head_of
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import (
    LOWEST,
    across_lanes,
    causally_masked,
    exp_of_negative,
    softcapped,
    sum_of_lanes,
    sums_of_each,
)
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.sizes import Shape, pieces_of
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.compiler.packing import ITEM_BYTES
from sharkbench.core.generation import SLOT_BLOCK
from sharkbench.ops import schemas

BLOCK_KEYS = 32
MIN_WORKGROUPS, MAX_HEADS_TOGETHER = 8, 8
# Sums of values that stay in registers.
VALUE_VECTORS = 8


@kernel_for(schemas.CachedAttention, backend="cpu")
class DecodeAttention(CpuKernel, schemas.CachedAttention):
    """Each query reads only the slots that it sees. So its flops and bytes are given for a cache that is half full."""

    def flops(self) -> int:
        return 2 * math.prod(self.query[:3]) * self._floats_seen()

    def bytes(self) -> int:
        return ITEM_BYTES[self.operands["key"].element] * self.query[0] * self.key[1] * self._floats_seen()

    def _floats_seen(self) -> int:
        return min(self.key[2] // 2, self.window or self.key[2]) * (self.key[3] + self.value[3])

    def write(self, emit: Emitter) -> None:
        _Writer(self, emit).write()

    def head_at(self, cache: Shape, row: Index, head: Index) -> Index:
        """Where the slots start that one row's query head reads."""
        rows, _, heads, _ = self.query
        return (row * cache[0] // rows * cache[1] + head // (heads // cache[1])) * (cache[2] * cache[3])

    def seen_by(self, earliest: Index, latest: Index) -> tuple[Index, Index]:
        """The first slot, and the one after the last, that queries between these positions see."""
        first = (earliest - self.window + 1).at_least(0) if self.window else earliest * 0
        return first, (latest + 1).at_most(self.key[2])


@kernel_for(schemas.RotaryAttention, backend="cpu")
class RotaryDecodeAttention(DecodeAttention, schemas.RotaryAttention):
    pass


class _Writer:
    def __init__(self, op: DecodeAttention, emit: Emitter) -> None:
        self.op, self.emit, lanes = op, emit, emit.lanes
        rows, tokens, heads, self.depth = op.query
        self.width, sharing = op.value[3], heads // op.key[1]
        most = min(MAX_HEADS_TOGETHER, max(rows * tokens * heads // MIN_WORKGROUPS, 1))
        self.together = next(count for count in range(most, 0, -1) if sharing % count == 0)
        emit.workgroups = rows * tokens * heads // self.together
        token, self.first_head = divmod(emit.workgroup * self.together, heads)
        self.keys_at, self.values_at = (
            op.head_at(each, token // tokens, self.first_head) for each in (op.key, op.value)
        )
        self.position = emit["positions"].index(token)
        self.first_key, self.end_key = op.seen_by(self.position, self.position)
        # For each head: its highest score so far, its sum of weights by lane, and its sum of values.
        self.head_floats = (2 + pieces_of(self.width, lanes)) * lanes
        self.state, self.weights = emit.scratch(self.together * self.head_floats), emit.scratch(BLOCK_KEYS)
        self.queries = emit.scratch(self.together * self.depth)
        for head in emit.loop(0, self.together):
            at = (emit.workgroup * self.together + head) * self.depth
            for feature, value, count in head_of(emit, op, "query", at, token, self.depth):
                self.queries.store(head * self.depth + feature, value, count)

    def write(self) -> None:
        emit, state, lanes = self.emit, self.state, self.emit.lanes
        for at in emit.loop(0, self.together * self.head_floats, lanes):
            state.store(at, 0.0)
        for head in emit.loop(0, self.together):
            sink = emit["sinks"].broadcast(self.first_head + head) if self.op.sinks else LOWEST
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
                emit["result"].store(result_at + lane, state.load(at + 2 * lanes + lane) * scale, self.width - lane)

    def _weigh(self, head: Index, block: Index, end: Index) -> Vector:
        """Leaves the block's weights in scratch, and gives the factor that rescales earlier sums."""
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
        rescale = exp_of_negative(earlier - peak)
        (total,) = emit.fold(0, end - block, [self.state.load(at + emit.lanes) * rescale], weigh, emit.lanes)
        self.state.store(at, peak)
        self.state.store(at + emit.lanes, total)
        return rescale

    def _scores(self, head: Index, first_key: Index) -> Vector:
        emit, op, depth, lanes = self.emit, self.op, self.depth, self.emit.lanes
        query_at, keys_at = head * depth, self.keys_at + first_key * depth
        # While keys are read, these keys' values are fetched, and the other way round.
        ahead, share = self._ahead(self.values_at + first_key * self.width, head, lanes * self.width)
        pace = pieces_of(share, pieces_of(depth, lanes) * lanes)

        def add(feature: Index | int, sums: list[Vector], count: int = lanes) -> list[Vector]:
            emit["value"].prefetch(ahead + feature * pace, lanes * pace)
            query = self.queries.load(query_at + feature, count)
            keys = (emit["key"].load(keys_at + feature + key * depth, count) for key in range(lanes))
            return [query.fma(key, total) for key, total in zip(keys, sums, strict=True)]

        rest = depth % lanes
        sums = emit.fold(0, depth - rest, [0.0] * lanes, add, lanes)
        scores = softcapped(sums_of_each(add(depth - rest, sums, rest) if rest else sums) * op.scale, op.softcap)
        if op.bias:
            scores = scores + emit["bias"].load((self.first_head + head) * op.bias[1] + first_key)
        return causally_masked(scores, (self.position - first_key).as_vector() - emit.lane_numbers(), op.window)

    def _add_values(self, head: Index, block: Index, end: Index, rescale: Vector) -> None:
        emit, lanes = self.emit, self.emit.lanes
        sums_at, features = head * self.head_floats + 2 * lanes, range(0, self.width, lanes)
        parts = [features[first : first + VALUE_VECTORS] for first in range(0, len(features), VALUE_VECTORS)]
        for number, part in enumerate(parts):

            def add(key: Index, sums: list[Vector], number: int = number, part: range = part) -> list[Vector]:
                ahead, share = self._ahead(self.keys_at + (key + BLOCK_KEYS) * self.depth, head, self.depth)
                emit["key"].prefetch(ahead + number * share // len(parts), pieces_of(share, len(parts)))
                weight, at = self.weights.broadcast(key - block), self.values_at + key * self.width
                values = (emit["value"].load(at + feature, self.width - feature) for feature in part)
                return [weight.fma(value, total) for value, total in zip(values, sums, strict=True)]

            earlier = [self.state.load(sums_at + feature) * rescale for feature in part]
            for feature, total in zip(part, emit.fold(block.at_least(self.first_key), end, earlier, add), strict=True):
                self.state.store(sums_at + feature, total)

    def _ahead(self, start: Index, head: Index, floats: int) -> tuple[Index, int]:
        """The heads share the prefetching, so that memory is busy all the time."""
        share = pieces_of(floats, self.together)
        return start + head * share, share
