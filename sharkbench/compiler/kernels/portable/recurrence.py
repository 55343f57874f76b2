"""A recurrent layer as a loop on the host, with a few dispatches for each step."""

from typing import Any

from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.portable.layers import FUNCTIONS
from sharkbench.compiler.kernels.portable.linalg import Function
from sharkbench.compiler.kernels.portable.stack import Stack
from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import cells, schemas


@kernel_for(schemas.Recurrence)
class Recurrence(Kernel, schemas.Recurrence):
    def emit(self, name: str) -> str:
        f, stack = Function(self.size_count, self.inputs), Stack(f"{name}.rows", self.result, self.output.element)
        steps = self.x[0]

        def one_step(number: str, state: list[str]) -> list[str]:
            if self.is_reversed:
                number = "%" + f.value(f"arith.subi {f.index(steps - 1)}, {number} : index", "index")
            state = self._next_state(f, f.row("x", number), state)
            f.call(f"{stack.symbol}.put", [*stack.sizes, number], state[0])
            return state

        f.call(f"{stack.symbol}.begin", stack.sizes)
        for place, last in enumerate(f.loop(steps, [f.row("start", each) for each in range(self.start[0])], one_step)):
            f.call(f"{stack.symbol}.put", [*stack.sizes, steps + place], last)
        return stack.functions() + f.finish(name, f.call(f"{stack.symbol}.whole", stack.sizes, gives=self.output))

    def _next_state(self, f: Function, given: str, state: list[str]) -> list[str]:
        (batch, columns), hidden = f.shapes[given], self.weight[1]
        gates, inputs = columns // hidden, {state[0]: "bk", "weight": "ck"}
        # As an fma, since data tiling would pack the weights at every step.
        sums = f.compute("bc", (batch, columns), inputs, lambda x, w, total: x.apply("math.fma", w, total), over="k")
        if self.bias:
            sums = f.compute("bc", (batch, columns), {sums: "bc", "bias": "c"}, Vector.__add__)
        parts = [f.columns(each, gate * hidden, hidden) for each in (given, sums) for gate in range(gates)]

        def one(place: int) -> str:
            def cell(*values: Any) -> Vector:
                given, recurrent, earlier = values[:gates], values[gates : 2 * gates], values[2 * gates :]
                return cells.step(self.cell, given, recurrent, earlier, FUNCTIONS)[place]

            operands = dict.fromkeys((*parts, *state), "bc")
            return f.compute("bc", (batch, hidden), operands, cell, element=self.output.element)

        return list(map(one, range(len(state))))
