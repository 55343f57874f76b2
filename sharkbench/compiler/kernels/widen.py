"""Widens 16-bit activations once, where a product would otherwise widen each of them for every panel."""

import math
from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import share
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Schedule, workgroups_for
from sharkbench.compiler.kernels.sizes import Shape


@dataclass(frozen=True)
class Widen(Kernel):
    x: Shape

    @property
    def flops(self) -> int:
        return 0

    def emit(self, name: str, schedule: Schedule) -> str:
        emit, rows, width = self.emitter(schedule), math.prod(self.x[:-1]), self.x[-1]
        workgroups = workgroups_for(rows, width)
        for row in emit.loop(*share(emit.workgroup, rows, workgroups)):
            for column in emit.loop(0, width, emit.lanes):
                for count in emit.extent(column, width, emit.lanes):
                    at = row * width + column
                    emit.buffers["result"].store(at, emit.buffers["x"].load(at, count), count)
        return emit.finish(name, workgroups)
