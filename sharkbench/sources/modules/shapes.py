"""The shapes of a model that comes with inputs of its own. What may vary is found by running it."""

from dataclasses import replace
from typing import Any

import numpy as np

from sharkbench.core.case import RANGES, Case, flag_for
from sharkbench.core.signature import BATCH, HEIGHT, LENGTH, WIDTH, Arrays, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.tasks.footprint import Footprint, bytes_of
from sharkbench.workloads import dynamic
from sharkbench.workloads.variations import nudged
from sharkbench.workloads.workload import Entry

# Of a module that states no limit of its own.
MAX_PROBED_LENGTH = 2048


def fill_shapes(entry: Entry, case: Case) -> Case:
    first = next(iter(entry.example.values())).shape
    batch, image = max(first[0], 1) if first else 1, _image_sizes(entry, case)
    own = {"batch_size": first[:1], "seq_len": first[1:2]} if not case.dynamic else {}
    own |= {name: (size,) for name, size in image.items() if not getattr(case, dynamic.FIELDS[name])}
    for name, size in own.items():
        if getattr(case, name) not in (None, *size):
            raise RequestError(
                f"The module's own inputs set the shapes, so {flag_for(name)} {getattr(case, name)} cannot apply. "
                "Change those inputs, give others with --inputs FILE.npz, or "
                + (f"give {dynamic.range_flag(name)}." if name in image else "add --dynamic.")
            )
    if not case.dynamic:
        return replace(case, batch_size=batch)
    if not first:
        raise RequestError("The first input has no axes, so there is no batch to vary. Drop --dynamic.")
    _ = entry.entry_point  # It refuses a model that fails on its own inputs.
    is_probed = case.seq_range or case.seq_len or not (image or case.axes)
    found = _probe(entry, case.seq_range and case.seq_range[1]) if is_probed else None
    if not found and (case.seq_range or case.seq_len):
        raise RequestError(
            "The model runs at no other size of its inputs' second axis. Leave out --seq-len, or name the axis that "
            "varies with --axis."
        )
    if (
        (found or image or case.axes or entry.axis_names)
        and not (case.batch_range or case.batch_size)
        and not _takes_batches(entry)
    ):
        case = replace(case, batch_range=(batch, batch))
    case = dynamic.fill_ranges(case, bool(found), found and found[1])
    sizes = {BATCH: batch, **image} | ({LENGTH: first[1]} if found else {})
    fields = {dynamic.FIELDS[symbol]: size for symbol, size in sizes.items()}
    timed: dict[str, Any] = {
        RANGES[name]: dynamic.timed_size(case, name, size) for name, size in fields.items() if getattr(case, name)
    }
    return replace(case, **timed)


def make_dynamic(entry: Entry, case: Case, is_inspected: bool = False) -> Footprint | None:
    """Marks the axes that vary, and resizes the example for timing. While it `is_inspected`, that may not fit."""
    if not case.has_dynamic_sizes:
        return None
    given = dict(entry.example)
    first = next(iter(given.values())).shape
    symbols = dynamic.symbols_for(given, dict(zip([BATCH], first, strict=False)) | _image_sizes(entry, case))
    if case.has_image_size and (image := _image_axes(entry))[1] != [-2, -1]:
        name, (height, width) = image
        own = dict(enumerate(symbols.get(name, ())[:1])) | {height: HEIGHT, width: WIDTH}
        symbols = dynamic.symbols_for(given, {BATCH: first[0]}) | {name: tuple(map(own.get, range(given[name].ndim)))}
    if case.seq_range and (found := _probe(entry, first[1])):
        for name, lengths in found[0].items():
            symbols[name] = tuple(own or other for own, other in zip(lengths, symbols.get(name, lengths), strict=True))
    symbols, timed = dynamic.with_named_axes(
        dynamic.as_declared(symbols, entry.axis_names), given, case, entry.axis_names
    )
    timed |= {symbol: size for symbol, name in dynamic.FIELDS.items() if (size := getattr(case, RANGES[name]))}
    ranges, varying = dynamic.only_varying(symbols, dynamic.ranges_of(case))
    if entry.axis_names and (fixed := [each for each in dynamic.ranges_of(case) if each not in ranges]):
        raise RequestError(f"This file's {fixed[0]} is fixed. Export it with a dynamic one, or drop that range.")
    small = {
        symbol: max(ranges[symbol][0], min(timed[symbol], size))
        for symbol, size in dynamic.TRACED.items()
        if symbol in ranges
    }
    entry.example.update(dynamic.resized(given, symbols, timed | small if is_inspected else timed))
    vars(entry).pop("entry_point", None)
    if ranges:

        def inputs_at(sizes: dynamic.Sizes, seed: int) -> Arrays:
            # Rows that were repeated would hide a kernel that mixes them up.
            return nudged(dynamic.resized(given, symbols, timed | sizes), np.random.default_rng(seed))

        # Lengths that start so high are no text's, and the least of them may leave only one frame.
        strided = [
            each
            for each in ranges
            if each not in dynamic.TRACED or (each == LENGTH and small[each] > dynamic.TRACED[each])
        ]
        entry.dynamism = dynamic.DynamicShapes(ranges, varying, inputs_at, {each: timed[each] for each in strided})
    specs = [TensorSpec(name, str(one.dtype), one.shape, symbols=symbols.get(name, ())) for name, one in given.items()]
    return Footprint(input_bytes=bytes_of(specs, timed))


def _image_sizes(entry: Entry, case: Case) -> dynamic.Sizes:
    if not case.has_image_size:
        return {}
    name, axes = _image_axes(entry)
    return {symbol: entry.example[name].shape[axis] for symbol, axis in zip((HEIGHT, WIDTH), axes, strict=True)}


def _image_axes(entry: Entry) -> tuple[str, list[int]]:
    """Of the first input that may be an image: its last two, unless a file says that its channels are last."""
    if not (name := next((name for name, array in entry.example.items() if array.ndim > 2), None)):
        raise RequestError("No input has the three axes or more of an image. Use --axis, not --height or --width.")
    names = entry.axis_names.get(name, ())
    return name, [len(names) - 3, len(names) - 2] if len(names) > 3 and names[-3] and not names[-1] else [-2, -1]


def _takes_batches(entry: Entry) -> bool:
    """A model whose state has a batch of its own does not."""
    rows = len(next(iter(entry.example.values())))
    symbols = dynamic.as_declared(dynamic.symbols_for(entry.example, {BATCH: rows}), entry.axis_names)
    return bool(symbols) and entry.failure(dynamic.resized(entry.example, symbols, {BATCH: rows + 1})) is None


def _probe(entry: Entry, wanted: int | None) -> tuple[dynamic.Symbols, int] | None:
    """The axes that are a length, and by bisection the longest at which the model runs."""
    example, first = entry.example, next(iter(entry.example.values()))
    if first.ndim < 2:
        return None
    low, high = first.shape[1], max(wanted or MAX_PROBED_LENGTH, first.shape[1])
    second_axis, every_axis = (
        dynamic.as_declared(dynamic.symbols_for(example, {LENGTH: low}, each), entry.axis_names)
        for each in (False, True)
    )

    def works(symbols: dynamic.Symbols, length: int) -> bool:
        return entry.failure(dynamic.resized(example, symbols, {LENGTH: length})) is None

    for symbols in [second_axis] + [every_axis] * (every_axis != second_axis):
        # At a length of 1, an axis of features would broadcast.
        if not symbols or not any(works(symbols, other) for other in (low - 1, low + 1) if other > 1):
            continue
        if works(symbols, high):
            return symbols, high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if works(symbols, middle) else (low, middle)
        return symbols, low
    return None
