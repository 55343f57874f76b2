"""Which axes of a model's inputs vary, over what range, and at which sizes it is traced and checked."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sharkbench.core.case import MAXIMA, RANGES, Case
from sharkbench.core.signature import BATCH, LENGTH, Arrays
from sharkbench.errors import RequestError

Sizes = dict[str, int]
Symbols = dict[str, tuple[str | None, ...]]
FIELDS = {BATCH: "batch_range", LENGTH: "seq_range"}
# Export takes a size of 1 for a fixed one, and sizes that are equal for the same.
TRACED = {BATCH: 3, LENGTH: 13}
# Beside the least: sizes that fill no tile, and the most that is checked unless more is timed.
AWKWARD, LARGE = {BATCH: 5, LENGTH: 37}, {BATCH: 2, LENGTH: 512}


@dataclass(frozen=True)
class DynamicShapes:
    """`inputs_at` gives a set of inputs at some sizes, and takes a seed."""

    ranges: dict[str, tuple[int, int]]
    symbols: Symbols
    inputs_at: Callable[[Sizes, int], Arrays]

    def nearest(self, sizes: Sizes) -> Sizes:
        return {symbol: min(max(sizes[symbol], low), high) for symbol, (low, high) in self.ranges.items()}

    def checked_sizes(self) -> list[Sizes]:
        least = {BATCH: 1, LENGTH: 1}
        wanted = (least, AWKWARD, AWKWARD | {LENGTH: 1}, LARGE | {BATCH: 1}, LARGE | {LENGTH: 2})
        return list({tuple(sizes.values()): sizes for sizes in map(self.nearest, wanted)}.values())


def ranges_of(case: Case) -> dict[str, tuple[int, int]]:
    """A range of one size is a fixed size."""
    ranges = {symbol: getattr(case, name) for symbol, name in FIELDS.items()}
    return {symbol: limits for symbol, limits in ranges.items() if limits and limits[0] < limits[1]}


def fill_ranges(case: Case, has_length: bool, limit: int | None) -> Case:
    if not case.dynamic:
        return case
    if has_length and case.seq_range and limit and case.seq_range[1] > limit:
        raise RequestError(
            f"A length of {case.seq_range[1]} is beyond this model's limit of {limit} tokens. "
            f"Use --seq-len {min(case.seq_range[0], limit)}:{limit}."
        )
    lengths = (case.seq_range or (1, limit or MAXIMA["seq_len"])) if has_length else None
    return replace(case, batch_range=case.batch_range or (1, MAXIMA["batch_size"]), seq_range=lengths)


def timed_size(case: Case, name: str, default: int) -> int:
    """The size that was asked for, or the default brought into its range."""
    low, high = getattr(case, name) or (default, default)
    return getattr(case, RANGES[name]) or min(max(default, low), high)


def symbols_for(example: Arrays, sizes: Sizes, every_axis: bool = False) -> Symbols:
    """The batch is first, and the length second or, with `every_axis`, wherever that size is."""

    def of_axis(axis: int, size: int) -> str | None:
        symbol = LENGTH if axis else BATCH
        return symbol if sizes.get(symbol) == size and (axis < 2 or every_axis) else None

    named = {name: tuple(of_axis(*each) for each in enumerate(array.shape)) for name, array in example.items()}
    return {name: symbols for name, symbols in named.items() if any(symbols)}


def resized(arrays: Arrays, symbols: Symbols, sizes: Sizes) -> Arrays:
    """Cut short, or repeated from the start."""

    def one(array: np.ndarray, names: tuple[str | None, ...]) -> np.ndarray:
        for axis, symbol in enumerate(names):
            array = array.take(np.arange(sizes[symbol]), axis, mode="wrap") if symbol in sizes else array
        return array

    return {name: one(array, symbols.get(name, ())) for name, array in arrays.items()}
