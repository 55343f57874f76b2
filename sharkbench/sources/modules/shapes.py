"""The shapes of a model that comes with inputs of its own. What may vary is found by running it."""

from dataclasses import replace

import numpy as np

from sharkbench.core.case import Case, flag_for
from sharkbench.core.signature import BATCH, LENGTH, Arrays, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.tasks.footprint import Footprint, bytes_of
from sharkbench.workloads import dynamic
from sharkbench.workloads.variations import nudged
from sharkbench.workloads.workload import Entry

# Of a module that states no limit of its own.
MAX_PROBED_LENGTH = 2048


def fill_shapes(entry: Entry, case: Case) -> Case:
    first = next(iter(entry.example.values())).shape
    batch = max(first[0], 1) if first else 1
    if not case.dynamic:
        for name, size in (("batch_size", first[:1]), ("seq_len", first[1:2])):
            if getattr(case, name) not in (None, *size):
                raise RequestError(
                    f"The module's own inputs set the shapes, so {flag_for(name)} {getattr(case, name)} cannot apply. "
                    "Change those inputs, give others with --inputs FILE.npz, or add --dynamic."
                )
        return replace(case, batch_size=batch)
    if not first:
        raise RequestError("The first input has no axes, so there is no batch to vary. Drop --dynamic.")
    _ = entry.entry_point  # It refuses a model that fails on its own inputs.
    found = _probe(entry, case.seq_range and case.seq_range[1])
    if not found and (case.seq_range or case.seq_len):
        raise RequestError("The model runs at no other size of its inputs' second axis. Leave out --seq-len.")
    case = dynamic.fill_ranges(case, bool(found), found and found[1])
    length = dynamic.timed_size(case, "seq_range", first[1]) if found else None
    return replace(case, batch_size=dynamic.timed_size(case, "batch_range", batch), seq_len=length)


def make_dynamic(entry: Entry, case: Case, is_inspected: bool = False) -> Footprint | None:
    """Marks the axes that vary, and resizes the example for timing. While it `is_inspected`, that may not fit."""
    if not case.dynamic:
        return None
    given = dict(entry.example)
    first = next(iter(given.values())).shape
    symbols = dynamic.symbols_for(given, {BATCH: first[0]})
    if case.seq_range and (found := _probe(entry, first[1])):
        for name, lengths in found[0].items():
            symbols[name] = (symbols.get(name, lengths)[0], *lengths[1:])
    timed = {symbol: size for symbol, size in ((BATCH, case.batch_size), (LENGTH, case.seq_len)) if size}
    ranges = dynamic.ranges_of(case)
    small = {symbol: max(low, min(timed[symbol], dynamic.TRACED[symbol])) for symbol, (low, _) in ranges.items()}
    entry.example.update(dynamic.resized(given, symbols, timed | small if is_inspected else timed))
    vars(entry).pop("entry_point", None)
    if ranges:
        varying = {name: tuple(each if each in ranges else None for each in axes) for name, axes in symbols.items()}

        def inputs_at(sizes: dynamic.Sizes, seed: int) -> Arrays:
            # Rows that were repeated would hide a kernel that mixes them up.
            return nudged(dynamic.resized(given, symbols, timed | sizes), np.random.default_rng(seed))

        entry.dynamism = dynamic.DynamicShapes(ranges, varying, inputs_at)
    specs = [TensorSpec(name, str(one.dtype), one.shape, symbols=symbols.get(name, ())) for name, one in given.items()]
    return Footprint(input_bytes=bytes_of(specs, timed))


def _probe(entry: Entry, wanted: int | None) -> tuple[dynamic.Symbols, int] | None:
    """The axes that are a length, and by bisection the longest at which the model runs."""
    example, first = entry.example, next(iter(entry.example.values()))
    if first.ndim < 2:
        return None
    low, high = first.shape[1], max(wanted or MAX_PROBED_LENGTH, first.shape[1])
    second_axis, every_axis = (dynamic.symbols_for(example, {LENGTH: low}, each) for each in (False, True))

    def works(symbols: dynamic.Symbols, length: int) -> bool:
        return entry.failure(dynamic.resized(example, symbols, {LENGTH: length})) is None

    for symbols in [second_axis] + [every_axis] * (every_axis != second_axis):
        # At a length of 1, an axis of features would broadcast.
        if not any(works(symbols, other) for other in (low - 1, low + 1) if other > 1):
            continue
        if works(symbols, high):
            return symbols, high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if works(symbols, middle) else (low, middle)
        return symbols, low
    return None
