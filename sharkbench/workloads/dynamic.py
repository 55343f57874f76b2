"""Which axes of a model's inputs vary, over what range, and at which sizes it is traced and checked."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sharkbench.core.axes import named_axes
from sharkbench.core.case import MAXIMA, RANGES, Case, flag_for
from sharkbench.core.signature import BATCH, HEIGHT, LENGTH, WIDTH, Arrays
from sharkbench.errors import RequestError
from sharkbench.workloads.variations import is_offsets

Sizes = dict[str, int]
Symbols = dict[str, tuple[str | None, ...]]
FIELDS = {BATCH: "batch_range", LENGTH: "seq_range", HEIGHT: "height_range", WIDTH: "width_range"}
# Export takes a size of 1 for a fixed one, and sizes that are equal for the same.
TRACED = {BATCH: 3, LENGTH: 13}
# Beside the least: sizes that fill no tile, and the most that is checked unless more is timed.
AWKWARD, LARGE = {BATCH: 5, LENGTH: 37}, {BATCH: 2, LENGTH: 512}
# What the sizes of a model that halves and doubles them may have to be multiples of.
STEPS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class DynamicShapes:
    """`inputs_at` gives a set of inputs at some sizes, and takes a seed.

    A batch and a text are traced and checked at small sizes that suit any model. Strides would shrink those of an image
    or a recording to nothing, so such axes are in `timed`, and their sizes lie around that one.
    """

    ranges: dict[str, tuple[int, int]]
    symbols: Symbols
    inputs_at: Callable[[Sizes, int], Arrays]
    timed: Sizes = field(default_factory=dict)
    steps: Sizes = field(default_factory=dict)

    def nearest(self, sizes: Sizes) -> Sizes:
        def one(symbol: str, low: int, high: int) -> int:
            step = self.steps.get(symbol, 1)
            return min(max(sizes[symbol] // step, -(-low // step)), high // step) * step

        return {symbol: one(symbol, *limits) for symbol, limits in self.ranges.items()}

    @property
    def traced_sizes(self) -> Sizes:
        sizes = self.nearest(TRACED | self.timed)
        for symbol in self.timed:
            step, others = self.steps.get(symbol, 1), {size for own, size in sizes.items() if own != symbol}
            near = (self.nearest(sizes | {symbol: sizes[symbol] + step * by})[symbol] for by in (0, 1, 2, 3, -1, -2))
            sizes[symbol] = next((size for size in near if size > step and size not in others), sizes[symbol])
        return sizes

    def checked_sizes(self) -> list[Sizes]:
        least, small = dict.fromkeys(self.ranges, 1), self._between()
        if self.timed:
            # Each such axis is long while the others are short, as in a tall picture and a wide one.
            longer = ({symbol: size * 5 // 4 + self.steps.get(symbol, 1)} for symbol, size in self.timed.items())
            wanted = [least, AWKWARD | {BATCH: 3} | small, *(LARGE | {BATCH: 1} | small | each for each in longer)]
        else:
            wanted = [least, AWKWARD, AWKWARD | {LENGTH: 1}, LARGE | {BATCH: 1}, LARGE | {LENGTH: 2}]
        return list({tuple(sizes.values()): sizes for sizes in map(self.nearest, wanted)}.values())

    def with_steps(self, works: Callable[[Sizes], bool]) -> "DynamicShapes":
        """Finds the axes on which the model takes only multiples of some size, as a U-Net does."""
        timed = self.nearest(dict.fromkeys(self.ranges, 1) | self.timed)
        steps: dict[str, int] = {}
        for symbol, size in self.timed.items():
            low, high = self.ranges[symbol]
            for step in (step for step in STEPS if size % step == 0):
                others = [other for other in (size - step, size + step) if low <= other <= high]
                if others and all(works(timed | {symbol: each}) for each in {others[0], self._just_over(symbol, step)}):
                    steps |= {symbol: step} if step > 1 else {}
                    break
        return replace(self, steps=steps)

    def telling_sizes(self) -> list[Sizes]:
        """Small ones, of which a model that needs steps fails at some."""
        between = self.checked_sizes()[1:2] if self.timed else []
        return [*between, *(each | {symbol: self._just_over(symbol, 1) for symbol in self.timed} for each in between)]

    def _just_over(self, symbol: str, step: int) -> int:
        """A power of two and a step. Strides that round up forgive a size just under one, and never this."""
        low, high = self.ranges[symbol]
        size = 2 ** (max(low, 2 * step) - 1).bit_length() + step
        return size if size <= high else self.timed[symbol]

    def _between(self) -> Sizes:
        """A third of the way from the least to the timed size, odd and even in turn."""
        thirds = ((2 * self.ranges[symbol][0] + size) // 3 | 1 for symbol, size in self.timed.items())
        return {symbol: size + number for number, (symbol, size) in enumerate(zip(self.timed, thirds, strict=True))}


def ranges_of(case: Case) -> dict[str, tuple[int, int]]:
    """A range of one size is a fixed size."""
    ranges = {symbol: getattr(case, name) for symbol, name in FIELDS.items()}
    ranges |= {each.name: each.limits for each in named_axes(case.axes)}
    return {symbol: limits for symbol, limits in ranges.items() if limits and limits[0] < limits[1]}


def range_flag(symbol: str, limits: str = "LOW:HIGH") -> str:
    return f"{flag_for(FIELDS[symbol])} {limits}" if symbol in FIELDS else f"--axis {symbol}={limits}@..."


def fill_ranges(case: Case, has_length: bool, limit: int | None, least: int = 1) -> Case:
    if not case.dynamic:
        return case
    if has_length and case.seq_range and limit and case.seq_range[1] > limit:
        raise RequestError(
            f"A length of {case.seq_range[1]} is beyond this model's limit of {limit} tokens. "
            f"Use --seq-len {min(case.seq_range[0], limit)}:{limit}."
        )
    lengths = (case.seq_range or (least, limit or MAXIMA["seq_len"])) if has_length else None
    return replace(case, batch_range=case.batch_range or (1, MAXIMA["batch_size"]), seq_range=lengths)


def timed_size(case: Case, name: str, default: int) -> int:
    """The size that was asked for, or the default brought into its range."""
    low, high = getattr(case, name) or (default, default)
    return getattr(case, RANGES[name]) or min(max(default, low), high)


def symbols_for(example: Arrays, sizes: Sizes, every_axis: bool = False) -> Symbols:
    """The batch is first, and the length second or, with `every_axis`, wherever that size is.

    The height and the width are the last two axes of each input that has both of the image's `sizes` there.
    """

    def of_axis(axis: int, size: int) -> str | None:
        symbol = LENGTH if axis else BATCH
        return symbol if sizes.get(symbol) == size and (axis < 2 or every_axis) else None

    def of_input(shape: tuple[int, ...]) -> tuple[str | None, ...]:
        symbols = tuple(of_axis(*each) for each in enumerate(shape))
        return (*symbols[:-2], HEIGHT, WIDTH) if shape[-2:] == (sizes.get(HEIGHT), sizes.get(WIDTH)) else symbols

    named = {name: of_input(array.shape) for name, array in example.items()}
    return {name: symbols for name, symbols in named.items() if any(symbols)}


def as_declared(symbols: Symbols, axis_names: Symbols) -> Symbols:
    """Where a file names its axes, those of one name vary together, and those that it fixes do not."""
    pairs = [pair for name, own in axis_names.items() for pair in zip(own, symbols.get(name, ()), strict=False)]
    by_name = {own: symbol for own, symbol in reversed(pairs) if own and symbol}
    declared = symbols | {name: tuple(by_name.get(own or "") for own in names) for name, names in axis_names.items()}
    return {name: axes for name, axes in declared.items() if any(axes)}


def with_named_axes(symbols: Symbols, example: Arrays, case: Case, axis_names: Symbols) -> tuple[Symbols, Sizes]:
    """Adds those of `--axis`, and gives the example's size on each, brought into its range."""
    symbols, sizes = dict(symbols), Sizes()
    for named in named_axes(case.axes):
        found = set()
        places = [
            (name, axis) for name, own in axis_names.items() for axis in range(len(own)) if own[axis] == named.name
        ]
        if not (places := list(named.places) or places):
            own_names = sorted({each for own in axis_names.values() for each in own if each and each.isidentifier()})
            raise RequestError(
                f"--axis {named.name} needs its places, as in @{next(iter(example))}.1, since the model names "
                + (f"only {', '.join(own_names)}." if own_names else "no axis.")
            )
        for name, axis in places:
            if name not in example or not -example[name].ndim <= axis < example[name].ndim:
                shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in example.items())
                raise RequestError(f"--axis {named.name}: there is no {name}.{axis}. Axes count from 0, in {shapes}.")
            own = list(symbols.get(name) or [None] * example[name].ndim)
            if own[axis] in sizes:
                raise RequestError(f"--axis {named.name}: {name}.{axis} is {own[axis]} already. Name it once.")
            own[axis] = named.name
            symbols[name] = tuple(own)
            found.add(example[name].shape[axis])
        if len(found) > 1:
            raise RequestError(
                f"--axis {named.name} joins axes of sizes {' and '.join(map(str, sorted(found)))}. "
                "Give each an --axis of its own."
            )
        sizes[named.name] = min(max(found.pop(), named.limits[0]), named.limits[1])
    return symbols, sizes


def only_varying(symbols: Symbols, ranges: dict[str, tuple[int, int]]) -> tuple[dict[str, tuple[int, int]], Symbols]:
    """The ranges of the symbols that some input has, and the symbols that have a range."""
    kept = {name: tuple(each if each in ranges else None for each in axes) for name, axes in symbols.items()}
    used = {each for axes in kept.values() for each in axes}
    return {symbol: limits for symbol, limits in ranges.items() if symbol in used}, {
        name: axes for name, axes in kept.items() if any(axes)
    }


def resized(arrays: Arrays, symbols: Symbols, sizes: Sizes) -> Arrays:
    """Cut short, or repeated from the start. Offsets into a row shrink with it, and rows' lengths follow theirs."""
    rows = [(len(arrays[name]), sizes[own[0]]) for name, own in symbols.items() if len(own) == 1 and own[0] in sizes]

    lengths = {arrays[name].shape[own.index(LENGTH)] for name, own in symbols.items() if LENGTH in own}

    def one(array: np.ndarray, names: tuple[str | None, ...]) -> np.ndarray:
        is_a_row_each = array.ndim == 1 and array.dtype.kind in "iu" and array.size and LENGTH not in names
        if is_a_row_each and LENGTH in sizes and array.min() > 0 and array.max() in lengths:
            array = np.maximum(array * sizes[LENGTH] // array.max(), 1).astype(array.dtype)
        for before, after in rows[:1] if not any(names) and is_offsets(array) else ():
            array = array * after // before if after < array[-1] <= before else array
        for axis, symbol in enumerate(names):
            array = array.take(np.arange(sizes[symbol]), axis, mode="wrap") if symbol in sizes else array
        return array

    return {name: one(array, symbols.get(name, ())) for name, array in arrays.items()}
