"""Refuses a graph that holds for only a part of its ranges. Export's guards are what it assumed of the sizes."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

from sharkbench.core.signature import EntryPoint, size_in_words
from sharkbench.errors import StageError
from sharkbench.workloads.dynamic import DynamicShapes, Sizes, range_flag
from sharkbench.workloads.traced_shapes import has_traced_shapes

# So many sizes in a row show each remainder that a model's strides and windows may depend on.
NEIGHBOURS = 130
MAX_TRIALS = 8


def require_whole_ranges(
    exported: ExportedProgram,
    entry_point: EntryPoint,
    dynamism: DynamicShapes,
    agrees: Callable[[Sizes], bool],
    tensors_at: Callable[[Sizes], tuple[torch.Tensor, ...]],
) -> None:
    """Most guards are about strides, and change no value. So where one fails, the graph is run beside the model.

    Export assumes with no guard that no size is 1. There the shapes are compared here, and the values by the check.
    """
    inputs = [node for node in exported.graph.nodes if node.name in exported.graph_signature.user_inputs]
    sizes: dict[str, Any] = {
        symbol: node.meta["val"].shape[axis]
        for node, spec in zip(inputs, entry_point.inputs, strict=False)
        for axis, symbol in spec.axes.items()
    }
    for symbol, size in sizes.items():
        (low, high), (least, most) = entry_point.ranges[symbol], _bounds(size)
        starts_late = least > max(low, 2) and symbol not in dynamism.timed
        # A slice of a table is contiguous only at the table's full size, so export sets that size apart.
        if starts_late or most < high - 1 or least == most:
            least, most = max(least, low), min(most, high)
            fix = f"Use {range_flag(symbol, f'{low if least == 2 else least}:{most}')}, or drop --dynamic."
            raise _partial(symbol, f"its graph holds only from {least} to {most}", fix)
    traced = dynamism.traced_sizes
    failing = list(itertools.islice(_where_guards_fail(sizes, dynamism), MAX_TRIALS))
    ones = [traced | {symbol: 1} for symbol, (low, _) in dynamism.ranges.items() if low == 1]
    for trial in (*failing, *ones):
        if (trial in failing and not agrees(trial)) or not has_traced_shapes(exported, tensors_at(trial)):
            moved = [symbol for symbol in trial if trial[symbol] != traced[symbol]]
            changed = [symbol for symbol in moved if symbol in dynamism.timed] or moved[-1:] or list(trial)[-1:]
            here, there = (" and ".join(size_in_words(own, each[own]) for own in changed) for each in (traced, trial))
            fix = f"Narrow the range with {' or '.join(map(range_flag, changed))}, or use torch.cond for that branch."
            fix += " Python's int() fixes a size too, and // does not."
            raise _partial(" and the ".join(changed), f"its graph for {here} does not hold for {there}", fix)


def _partial(symbol: str, fault: str, fix: str) -> StageError:
    return StageError("capture", f"The model's code depends on the {symbol}: {fault}. {fix}", lasting=True)


def _bounds(size: Any) -> tuple[Any, Any]:
    if not isinstance(size, torch.SymInt):
        return size, size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)  # type: ignore[union-attr]
    return bounds.lower, bounds.upper


def _where_guards_fail(sizes: dict[str, Any], dynamism: DynamicShapes) -> Iterator[Sizes]:
    """Sizes at which a guard fails that none before them has, the cheapest first."""
    environment = next(iter(sizes.values())).node.shape_env
    names = {symbol: size.node.expr for symbol, size in sizes.items() if isinstance(size.node.expr, sympy.Symbol)}
    guards = (each.expr.xreplace(environment.replacements) for each in environment.guards)
    known = {each for each in guards if each.free_symbols and each.free_symbols <= set(names.values())}
    # The printer spells our own symbols and torch's integer functions, and nothing of the user's.
    left = [compile(PythonPrinter().doprint(each), "guard", "eval") for each in known]
    for trial in sorted(_trials(dynamism), key=lambda each: math.prod(each.values())) if left else ():
        scope = SYMPY_INTERP | {str(name): trial[symbol] for symbol, name in names.items()}
        if len(holding := [each for each in left if _holds(each, scope)]) < len(left):
            left = holding
            yield trial


def _holds(guard: Any, scope: dict[str, Any]) -> bool:
    try:
        return bool(eval(guard, scope))
    except ArithmeticError:
        return False


def _trials(dynamism: DynamicShapes) -> Iterator[Sizes]:
    """Each axis alone, and all but the batch together, near the least size and the traced one."""
    traced = dynamism.traced_sizes
    least = dynamism.nearest(dict.fromkeys(traced, 2))
    for moved in (*([symbol] for symbol in traced), list(dynamism.timed)):
        for start, by in itertools.product((least, traced), range(NEIGHBOURS)):
            changed = {symbol: start[symbol] + by * dynamism.steps.get(symbol, 1) for symbol in moved}
            yield dynamism.nearest(start | changed)
            yield dynamism.nearest(traced | changed)
