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
from sharkbench.workloads.traced_shapes import bounds_of, has_traced_shapes, live_part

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
    sizes = _input_sizes(exported, entry_point)
    for symbol, size in sizes.items():
        (low, high), (least, most) = entry_point.ranges[symbol], bounds_of(size)
        starts_late = least > max(low, 2) and symbol not in dynamism.timed
        # A slice of a table is contiguous only at the table's full size, so export sets that size apart.
        if starts_late or most < high - 1 or least == most:
            least, most = max(least, low), min(most, high)
            fix = f"Use {range_flag(symbol, f'{low if least == 2 else least}:{most}')}, or drop --dynamic."
            raise _partial(symbol, f"its graph holds only from {least} to {most}", fix)
    traced = dynamism.traced_sizes
    failing = list(itertools.islice(_where_guards_fail(sizes, dynamism), MAX_TRIALS))
    ones = [traced | {symbol: 1} for symbol, (low, _) in dynamism.ranges.items() if low == 1]
    if not (failing or ones):
        return
    live = live_part(exported)
    for trial in (*failing, *ones):
        if (trial in failing and not agrees(trial)) or not has_traced_shapes(live, tensors_at(trial)):
            moved = [symbol for symbol in trial if trial[symbol] != traced[symbol]]
            changed = [symbol for symbol in moved if symbol in dynamism.timed] or moved[-1:] or list(trial)[-1:]
            here, there = (" and ".join(size_in_words(own, each[own]) for own in changed) for each in (traced, trial))
            fix = f"Narrow the range with {' or '.join(map(range_flag, changed))}, or use torch.cond for that branch."
            fix += " Python's int() fixes a size too, and // does not."
            raise _partial(" and the ".join(changed), f"its graph for {here} does not hold for {there}", fix)


def better_traced_sizes(exported: ExportedProgram, entry_point: EntryPoint, dynamism: DynamicShapes) -> Sizes | None:
    """Where a size that was worked out came to 1, as after a last stride, every later op takes it for fixed."""
    ones, scope_at = _guards_of(_input_sizes(exported, entry_point), lambda each: each.is_Equality and 1 in each.args)

    def still_one(trial: Sizes) -> int:
        return sum(_holds(each, scope_at(trial)) for each in ones)

    # Export takes equal sizes for the same.
    trials = [each for each in _trials(dynamism) if len({1, *each.values()}) > len(each)] if ones else []
    best = min(trials, key=lambda each: (still_one(each), math.prod(each.values())), default=None)
    return best if best and still_one(best) < len(ones) else None


def _input_sizes(exported: ExportedProgram, entry_point: EntryPoint) -> dict[str, Any]:
    inputs = [node for node in exported.graph.nodes if node.name in exported.graph_signature.user_inputs]
    return {
        symbol: node.meta["val"].shape[axis]
        for node, spec in zip(inputs, entry_point.inputs, strict=False)
        for axis, symbol in spec.axes.items()
    }


def _guards_of(
    sizes: dict[str, Any], where: Callable[[Any], bool] = lambda _: True
) -> tuple[list[Any], Callable[[Sizes], dict[str, Any]]]:
    """Those on the inputs' sizes alone, as code; and the scope in which that runs for some sizes."""
    names = {symbol: size.node.expr for symbol, size in sizes.items() if isinstance(size, torch.SymInt)}
    names = {symbol: name for symbol, name in names.items() if isinstance(name, sympy.Symbol)}
    environment = sizes[next(iter(names))].node.shape_env if names else None
    guards = (each.expr.xreplace(environment.replacements) for each in environment.guards) if environment else ()
    known = {each for each in guards if each.free_symbols and each.free_symbols <= set(names.values()) and where(each)}
    # The printer spells our own symbols and torch's integer functions, and nothing of the user's.
    code = [compile(PythonPrinter().doprint(each), "guard", "eval") for each in known]
    return code, lambda trial: SYMPY_INTERP | {str(name): trial[symbol] for symbol, name in names.items()}


def _partial(symbol: str, fault: str, fix: str) -> StageError:
    return StageError("capture", f"The model's code depends on the {symbol}: {fault}. {fix}", lasting=True)


def _where_guards_fail(sizes: dict[str, Any], dynamism: DynamicShapes) -> Iterator[Sizes]:
    """Sizes at which a guard fails that none before them has, the cheapest first."""
    left, scope_at = _guards_of(sizes)
    for trial in sorted(_trials(dynamism), key=lambda each: math.prod(each.values())) if left else ():
        scope = scope_at(trial)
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
