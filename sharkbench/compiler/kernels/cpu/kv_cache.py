"""Kernels that change the KV cache in place. Their work follows the tokens, not the cache's size."""

import math

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.rotary import head_of
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import saturated
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.ops import schemas


@kernel_for(schemas.UpdateCache, backend="cpu")
class UpdateCache(CpuKernel, schemas.UpdateCache):
    def bytes(self) -> int:
        return 2 * 4 * math.prod(self.x)

    def write(self, emit: Emitter) -> None:
        (rows, tokens, heads, features), (cache_rows, _, slots, _) = self.x, self.shape
        for token in emit.streamed(rows * tokens, heads * features):
            slot, first_head = emit["positions"].index(token), token // tokens * (cache_rows // rows * heads)
            with emit.when((slot > -1) & (slot < slots)):
                for head in emit.loop(0, heads):
                    source, target = (token * heads + head) * features, ((first_head + head) * slots + slot) * features
                    for feature, value, count in head_of(emit, self, "x", source, token, features):
                        emit["result"].store(target + feature, saturated(value, self.output.element), count)


@kernel_for(schemas.RotaryUpdateCache, backend="cpu")
class RotaryUpdateCache(UpdateCache, schemas.RotaryUpdateCache):
    pass


@kernel_for(schemas.CopyCacheRows, backend="cpu")
class CopyCacheRows(CpuKernel, schemas.CopyCacheRows):
    def bytes(self) -> int:
        return 0  # It depends on which rows move.

    def write(self, emit: Emitter) -> None:
        rows, heads, slots, features = self.shape
        row, head = emit.grid(rows, heads)
        source = emit["sources"].index(row).at_least(0).at_most(rows - 1)
        for slot in emit.loop(0, source.equals(row).pick(0, emit["lengths"].index(row).at_most(slots))):
            old, new = (((each * heads + head) * slots + slot) * features for each in (source, row))
            for lane in range(0, features, emit.lanes):
                emit["result"].store(new + lane, emit["result"].load(old + lane, features - lane), features - lane)
