"""Kernels that change a cache in place. Their work follows the tokens, not the cache's size."""

import math
from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Schedule, workgroups_for
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Buffer, Index


@dataclass(frozen=True)
class UpdateCache(Kernel):
    x: Shape
    positions: Shape

    @property
    def flops(self) -> int:
        return 0

    @property
    def bytes(self) -> int:
        return 2 * 4 * math.prod(self.x)

    def emit(self, name: str, schedule: Schedule) -> str:
        (rows, tokens, heads, features), slots = self.x, self.result[2]
        operands = {"x": self.x, "positions": self.positions}
        emit = Emitter(schedule.lanes, operands, self.result, {"positions": "i64"}, in_place=True)
        workgroups = workgroups_for(rows * tokens, heads * features)
        for token in emit.loop(*share(emit.workgroup, rows * tokens, workgroups)):
            slot, first_head = (
                emit.buffers["positions"].index(token),
                token // tokens * (self.result[0] // rows * heads),
            )
            with emit.when((slot > -1) & (slot < slots)):
                for head in emit.loop(0, heads):
                    source, target = (token * heads + head) * features, ((first_head + head) * slots + slot) * features
                    _copy(emit, emit.buffers["x"], source, target, features)
        return emit.finish(name, workgroups)


@dataclass(frozen=True)
class CopyCacheRows(Kernel):
    sources: Shape
    lengths: Shape

    @property
    def flops(self) -> int:
        return 0

    def emit(self, name: str, schedule: Schedule) -> str:
        rows, heads, slots, features = self.result
        operands = {"sources": self.sources, "lengths": self.lengths}
        emit = Emitter(schedule.lanes, operands, self.result, dict.fromkeys(operands, "i64"), in_place=True)
        row, head = divmod(emit.workgroup, heads)
        source = emit.buffers["sources"].index(row).at_least(0).at_most(rows - 1)
        for slot in emit.loop(0, source.equals(row).pick(0, emit.buffers["lengths"].index(row).at_most(slots))):
            places = [((each * heads + head) * slots + slot) * features for each in (source, row)]
            _copy(emit, emit.buffers["result"], places[0], places[1], features)
        return emit.finish(name, rows * heads)


def _copy(emit: Emitter, buffer: Buffer, source: Index, target: Index, features: int) -> None:
    for lane in range(0, features, emit.lanes):
        emit.buffers["result"].store(target + lane, buffer.load(source + lane, features - lane), features - lane)
