"""Attention of a new token over the KV cache. Its time goes into reading that, so heads that share keys go together.

Features lie across the lanes. In an online softmax, each block of keys rescales what the earlier ones summed.
"""

import math
from collections.abc import Iterable
from itertools import cycle
from operator import mul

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
from sharkbench.compiler.kernels.sizes import THREADS, Shape, least, pieces_of
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.compiler.packing import ITEM_BYTES
from sharkbench.core.generation import SLOT_BLOCK
from sharkbench.ops import schemas

BLOCK_KEYS = 32
MIN_WORKGROUPS, MAX_HEADS_TOGETHER = 8, 8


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
        """All the heads that share keys go together, unless that leaves a thread idle."""
        queries = math.prod(self.query[:3])
        many, few = self._heads_together(queries), self._heads_together(queries // MIN_WORKGROUPS)
        is_enough = many > few and least(queries // many // THREADS, 1)
        workgroups = emit.dispatched(queries // (few + (many - few) * is_enough))
        for together in emit.either(workgroups < queries // few, many, few) if many > few else [few]:
            _Writer(self, emit, together).write()

    def _heads_together(self, most: int) -> int:
        sharing = self.query[2] // self.key[1]
        return max((count for count in range(1, min(most, MAX_HEADS_TOGETHER) + 1) if sharing % count == 0), default=1)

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
    """Each key and value is loaded and widened once, for all of a workgroup's heads."""

    def __init__(self, op: DecodeAttention, emit: Emitter, together: int) -> None:
        self.op, self.emit, self.heads, lanes = op, emit, range(together), emit.lanes
        (_, tokens, heads, self.depth), self.width = op.query, op.value[3]
        # The sums of each head that stay in registers: a power of two.
        self.held = min(1 << max(op.schedule.registers // 2 // together, 1).bit_length() - 1, lanes)
        self.first_query = emit.workgroup * together
        token, self.first_head = divmod(self.first_query, heads)
        self.keys_at, self.values_at = (
            op.head_at(each, token // tokens, self.first_head) for each in (op.key, op.value)
        )
        self.position = emit["positions"].index(token)
        self.first_key, self.end_key = op.seen_by(self.position, self.position)
        self.padded_width = pieces_of(self.width, lanes) * lanes
        self.sums, self.weights = emit.scratch(together * self.padded_width), emit.scratch(together * BLOCK_KEYS)
        self.queries = emit.scratch(together * self.depth)
        for head in emit.loop(0, together):
            at = (self.first_query + head) * self.depth
            for feature, value, count in head_of(emit, op, "query", at, token, self.depth):
                self.queries.store(head * self.depth + feature, value, count)

    def write(self) -> None:
        emit, together, lanes, has_sinks = self.emit, len(self.heads), self.emit.lanes, bool(self.op.sinks)

        def one_block(block: Index, state: list[Vector]) -> list[Vector]:
            """The state is each head's highest score so far, and then each one's sum of weights, by lane."""
            end, earlier = (block + BLOCK_KEYS).at_most(self.end_key), state[:together]
            peaks = self._score(block, end, earlier)
            rescales = [exp_of_negative(old - new) for old, new in zip(earlier, peaks, strict=True)]
            totals = self._weigh(end - block, peaks, list(map(mul, state[together:], rescales)))
            self._add_values(block, end, rescales)
            return peaks + totals

        for at in emit.loop(0, together * self.padded_width, lanes):
            self.sums.store(at, 0.0)
        sinks = [emit["sinks"].broadcast(self.first_head + head) if has_sinks else LOWEST for head in self.heads]
        first = self.first_key // SLOT_BLOCK * SLOT_BLOCK
        state = emit.fold(first, self.end_key, [*sinks, *[has_sinks / lanes] * together], one_block, BLOCK_KEYS)
        for head, total in enumerate(state[together:]):
            # The highest score alone weighs 1, so only padding has a smaller sum.
            scale, result_at = 1.0 / sum_of_lanes(total).at_least(1.0), (self.first_query + head) * self.width
            for lane, count in emit.spans(self.width):
                emit["result"].store(result_at + lane, self.sums.load(head * self.padded_width + lane) * scale, count)

    def _score(self, block: Index, end: Index, earlier: list[Vector]) -> list[Vector]:
        """Leaves the block's scores in scratch, and gives each head's highest so far."""
        emit, op = self.emit, self.op

        def score(key: Index, peaks: list[Vector]) -> list[Vector]:
            products = [self._products(key + first) for first in range(0, emit.lanes, self.held)]
            behind, highest = (self.position - key).as_vector() - emit.lane_numbers(), []
            for head, peak in enumerate(peaks):
                scores = softcapped(sums_of_each([each[head] for each in products]) * op.scale, op.softcap)
                if op.bias:
                    scores = scores + emit["bias"].load((self.first_head + head) * op.bias[1] + key)
                scores = causally_masked(scores, behind, op.window)
                self.weights.store(head * BLOCK_KEYS + key - block, scores)
                highest.append(peak.at_least(scores))
            return highest

        return [across_lanes(Vector.at_least, each) for each in emit.fold(block, end, earlier, score, emit.lanes)]

    def _products(self, first_key: Index) -> list[Vector]:
        """Of each head's query with as many keys as are held, after the first stage of their sums."""
        emit, depth, lanes, held = self.emit, self.depth, self.emit.lanes, self.held
        keys_at, values_at = self.keys_at + first_key * depth, self.values_at + first_key * self.width
        pace = pieces_of(held * self.width, pieces_of(depth, lanes) * lanes)

        def add(feature: Index | int, sums: list[Vector], count: int = lanes) -> list[Vector]:
            # While keys are read, their values are fetched, and the other way round, so that memory is always busy.
            emit["value"].prefetch(values_at + feature * pace, lanes * pace)
            queries = [self.queries.load(head * depth + feature, count) for head in self.heads]
            keys = (emit["key"].load(keys_at + feature + key * depth, count) for key in range(held))
            return _plus_outer_product(sums, keys, queries)

        rest = depth % lanes
        sums = emit.fold(0, depth - rest, [0.0] * (held * len(self.heads)), add, lanes)
        sums = add(depth - rest, sums, rest) if rest else sums
        return [sums_of_each(sums[head :: len(self.heads)]) for head in self.heads]

    def _weigh(self, count: Index, peaks: list[Vector], totals: list[Vector]) -> list[Vector]:
        """Turns the scores in scratch into weights, and adds those to the totals."""

        def weigh(lane: Index, totals: list[Vector]) -> list[Vector]:
            places = [head * BLOCK_KEYS + lane for head in self.heads]
            weights = [exp_of_negative(self.weights.load(at) - peak) for at, peak in zip(places, peaks, strict=True)]
            for at, each in zip(places, weights, strict=True):
                self.weights.store(at, each)
            return [total + each for total, each in zip(totals, weights, strict=True)]

        return self.emit.fold(0, count, totals, weigh, self.emit.lanes)

    def _add_values(self, block: Index, end: Index, rescales: list[Vector]) -> None:
        emit, features = self.emit, range(0, self.width, self.emit.lanes)
        parts = [features[first : first + self.held] for first in range(0, len(features), self.held)]
        share = pieces_of(self.depth, len(parts))
        for number, part in enumerate(parts):

            def add(key: Index, sums: list[Vector], ahead: int = number * share, part: range = part) -> list[Vector]:
                emit["key"].prefetch(self.keys_at + (key + BLOCK_KEYS) * self.depth + ahead, share)
                at, place = self.values_at + key * self.width, key - block
                weights = [self.weights.broadcast(head * BLOCK_KEYS + place) for head in self.heads]
                values = (emit["value"].load(at + feature, self.width - feature) for feature in part)
                return _plus_outer_product(sums, values, weights)

            places = [head * self.padded_width + feature for feature in part for head in self.heads]
            earlier = [self.sums.load(at) * rescale for at, rescale in zip(places, cycle(rescales))]
            for at, total in zip(places, emit.fold(block.at_least(self.first_key), end, earlier, add), strict=True):
                self.sums.store(at, total)


def _plus_outer_product(sums: list[Vector], shared: Iterable[Vector], by_head: list[Vector]) -> list[Vector]:
    pairs = ((each, own) for each in shared for own in by_head)
    return [each.fma(own, total) for (each, own), total in zip(pairs, sums, strict=True)]
