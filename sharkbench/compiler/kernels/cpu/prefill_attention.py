"""Attention of a prompt's many queries over the KV cache, in FlashAttention-style tiles."""

from collections.abc import Callable, Iterator
from functools import reduce

from sharkbench.compiler.kernels.buffer import Buffer
from sharkbench.compiler.kernels.cpu.decode_attention import DecodeAttention
from sharkbench.compiler.kernels.cpu.flash_attention import FlashWriter
from sharkbench.compiler.kernels.cpu.rotary import head_of
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import causally_masked, softcapped
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.values import Index, Operand, Size, Vector
from sharkbench.ops import schemas

MAX_COPIED_FEATURES, COPIED_FLOATS = 512, 4096


@kernel_for(schemas.CachedAttention, backend="cpu", priority=1)
class PrefillAttention(DecodeAttention):
    def applies(self) -> bool:
        most = MAX_COPIED_FEATURES if self.copied else schemas.MAX_HEAD_FEATURES
        return self.query[1] > 1 and not self.bias and self.key[3] + self.value[3] <= most

    @property
    def copied(self) -> list[str]:
        """The operands that go through the stack, to be rotated, or to be widened once for all the queries."""
        narrow = [name for name in ("key", "value") if self.operands[name].element != "f32"]
        return narrow + ["query"] * isinstance(self, schemas.Rotary)

    def write(self, emit: Emitter) -> None:
        _Writer(self, emit).write()


@kernel_for(schemas.RotaryAttention, backend="cpu", priority=1)
class RotaryPrefillAttention(PrefillAttention, schemas.RotaryAttention):
    pass


class _Writer(FlashWriter):
    def __init__(self, op: PrefillAttention, emit: Emitter) -> None:
        rows, tokens, heads, depth = op.query
        super().__init__(emit, op.schedule, (rows, heads, tokens, depth, op.value[3]), op.scale, True)
        self.op = op
        self.heads_at = {name: op.head_at(getattr(op, name), self.sequence, self.head) for name in ("key", "value")}
        positions, start = emit["positions"], self.sequence * tokens + self.first_query
        last = self.sequence * tokens + tokens - 1
        own = [positions.index((start + lane).at_most(last)) for lane in range(self.tile.columns)]
        self.first_key, self.end_key = op.seen_by(reduce(Index.at_most, own), reduce(Index.at_least, own))
        self.positions = [positions.load(start + lane, last + 1 - start - lane, -1) for lane in self.tile.offsets]
        if op.copied:
            widest = max(depth, self.width)
            if "key" in op.copied:
                self.block_tiles = min(max(COPIED_FLOATS // (widest * self.tile.rows), 1), self.block_tiles)
            self.copies = emit.scratch(
                max(self.block_tiles * self.tile.rows * ("key" in op.copied), emit.lanes) * widest
            )

    def rows_of(self, name: str, first: Index, end: Index) -> tuple[Buffer, Callable[[Index], Index]]:
        if name not in self.op.copied:
            return super().rows_of(name, first, end)
        features, op = getattr(self.op, name)[3], self.op if name == "query" else None
        for row in self.emit.loop(first, end):
            token, at = self.sequence * self.queries + row, (row - first) * features
            for feature, value, count in head_of(self.emit, op, name, self.row_at(name, row), token, features):
                self.copies.store(at + feature, value, count)
        return self.copies, lambda row: (row - first) * features

    def row_at(self, name: str, row: Size) -> Index:
        if name == "query":
            return ((self.sequence * self.queries + row) * self.heads + self.head) * self.depth
        return self.heads_at[name] + row * getattr(self.op, name)[3]

    def first_state(self) -> tuple[Operand, Operand]:
        return (self.emit["sinks"].broadcast(self.head), 1.0) if self.op.sinks else super().first_state()

    def key_tiles(self) -> Size:
        return ((self.end_key - self.first_key).at_least(0) + self.tile.rows - 1) // self.tile.rows

    def block_of(self, first_tile: Index) -> tuple[Index, Index]:
        first = self.first_key + first_tile * self.tile.rows
        return first, (first + self.block_tiles * self.tile.rows).at_most(self.end_key)

    def tiles_of(self, first_tile: Index) -> Iterator[list[Index]]:
        for key in self.emit.loop(*self.block_of(first_tile), self.tile.rows):
            yield [key, *((key + row).at_most(self.end_key - 1) for row in range(1, self.tile.rows))]

    def finished_scores(self, key: Index, scores: list[Vector]) -> list[Vector]:
        place, op = key.as_vector(), self.op
        pairs = zip(scores, self.positions, strict=True)
        return [causally_masked(softcapped(each, op.softcap), own - place, op.window) for each, own in pairs]
