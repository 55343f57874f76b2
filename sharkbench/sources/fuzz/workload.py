"""Makes a Workload of a fuzzer's program, which is checked on its own sets of inputs alone."""

import linecache
from dataclasses import dataclass
from typing import Any

import torch

from sharkbench.core.signature import FORWARD, Arrays
from sharkbench.sources.fuzz.program import FILE, SETS, FuzzProgram
from sharkbench.workloads.boundary import Boundary, Placeholder
from sharkbench.workloads.dynamic import DynamicShapes, Sizes, resized
from sharkbench.workloads.workload import Entry, Workload


@dataclass(frozen=True)
class _DrawnSizes(DynamicShapes):
    """Only at the sizes of its own sets is a program known to be well-conditioned."""

    others: tuple[Sizes, ...] = ()

    @property
    def traced_sizes(self) -> Sizes:
        return self.timed

    def checked_sizes(self) -> list[Sizes]:
        return list(self.others)

    def telling_sizes(self) -> list[Sizes]:
        return []


def workload_of(program: FuzzProgram) -> Workload:
    # The compiler's errors then name the statement's line.
    linecache.cache[FILE] = len(program.source), None, program.source.splitlines(keepends=True), FILE
    scope: dict[str, Any] = {"__name__": "fuzzed"}
    exec(compile(program.source, FILE, "exec"), scope)
    model = scope["Model"]({name: torch.from_numpy(array.copy()) for name, array in program.weights.items()})
    sets = [program.input_set(number) for number in range(SETS)]
    entry = Entry(Boundary(model, (tuple(map(Placeholder, sets[0])), {})), sets[0], own_sets=sets)
    if symbols := program.symbols:
        sizes = [{name: own[number] for own, name in symbols.items()} for number in range(SETS)]
        axes = {each.name: tuple(symbols.get(size) for size in each.shape) for each in program.inputs}  # type: ignore[arg-type]
        axes = {name: own for name, own in axes.items() if any(own)}

        def inputs_at(wanted: Sizes, _: int) -> Arrays:
            return sets[sizes.index(wanted)] if wanted in sizes else resized(sets[0], axes, wanted)

        ranges = {name: (min(own), max(own)) for own, name in symbols.items()}
        entry.dynamism = _DrawnSizes(ranges, axes, inputs_at, sizes[0], others=tuple(sizes[2:]))
        # With a way to draw inputs, those at the other sizes are taken as they are.
        entry.own_sets, entry.generate = sets[:2], lambda _, seed: sets[seed % 2]
    return Workload({FORWARD: entry})
