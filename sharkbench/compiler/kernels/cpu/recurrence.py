"""A recurrent layer in one dispatch. A workgroup takes a few sequences through all their steps.

All gates of some hidden units are summed together, so that the cell is computed while they are in registers.
"""

import math

from sharkbench.compiler.kernels.cpu.base import CpuKernel
from sharkbench.compiler.kernels.cpu.microkernel import multiply_add
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.functions import FUNCTIONS
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.sizes import least, most, pieces_of
from sharkbench.compiler.kernels.values import Index, Size
from sharkbench.compiler.packing import Packing
from sharkbench.ops import cells, schemas

# Sequences share the reading of the weights only where that leaves at least so many workgroups.
MIN_WORKGROUPS = 2


@kernel_for(schemas.Recurrence, backend="cpu")
class Recurrence(CpuKernel, schemas.Recurrence):
    def flops(self) -> int:
        return 2 * math.prod(self.x) * self.weight[1]

    def packings(self) -> dict[str, Packing]:
        gates, element = schemas.GATES[self.cell], self.operands["weight"].element
        return {"weight": Packing(self.weight, self.schedule.lanes, gates, element)}

    def write(self, emit: Emitter) -> None:
        (steps, batch, _), tallest = self.x, self.schedule.tile(schemas.GATES[self.cell]).rows
        together = least(most(batch // (MIN_WORKGROUPS * tallest), 0), 1) * (tallest - 1) + 1
        first = emit.grid(pieces_of(batch, together))[0] * together
        end = (first + together).at_most(batch)
        for row in emit.loop(first, end):
            for state in range(self.start[0]):
                self._copy(emit, "start", row + state * batch, row + (steps + state) * batch)
        for number in emit.loop(0, steps):
            step = steps - 1 - number if self.is_reversed else number
            before = (number > 0).pick(step + (1 if self.is_reversed else -1), steps)
            for is_whole in emit.either(end - first > tallest - 1, True, False):
                for row in [first] if is_whole else emit.loop(first, end):
                    self._one_step(emit, step, before, [row + each for each in range(tallest if is_whole else 1)])
        for row in emit.loop(first, end):
            last = row if self.is_reversed else row + most(steps - 1, 0) * batch
            self._copy(emit, "result", last, row + steps * batch)

    def _copy(self, emit: Emitter, name: str, source: Index, target: Index) -> None:
        hidden = self.weight[1]
        for unit, count in emit.spans(hidden):
            emit["result"].store(target * hidden + unit, emit[name].load(source * hidden + unit, count), count)

    def _one_step(self, emit: Emitter, step: Size, before: Index, rows: list[Index]) -> None:
        """The hidden state is read where the step before stored it, and an LSTM's memory is changed in place."""
        (steps, batch, _), (columns, hidden), result = self.x, self.weight, emit["result"]
        gates, gate_floats = range(columns // hidden), pieces_of(hidden, emit.lanes) * emit.lanes * hidden
        earlier = [(before * batch + row) * hidden for row in rows]
        for unit, count in emit.spans(hidden):
            biases = [emit["bias"].load(unit + gate * hidden, count) if self.bias else 0.0 for gate in gates]
            sums = multiply_add(
                emit,
                list(map(emit.vector, biases * len(rows))),
                hidden,
                self.schedule.unroll,
                lambda depth: (result.broadcast(at + depth) for at in earlier),
                lambda depth, panel=unit * hidden: [  # type: ignore[misc]
                    emit["weight"].load(panel + depth * emit.lanes + gate * gate_floats) for gate in gates
                ],
            )
            for number, row in enumerate(rows):
                own = row + step * batch
                given = [emit["x"].load(own * columns + unit + gate * hidden, count) for gate in gates]
                memory = [(row + (steps + 1) * batch) * hidden] * (self.start[0] - 1)
                state = [result.load(at + unit, count) for at in (earlier[number], *memory)]
                state = cells.step(self.cell, given, sums[number * len(gates) :][: len(gates)], state, FUNCTIONS)
                for at, value in zip((own * hidden, *memory), state, strict=True):
                    result.store(at + unit, value, count)
