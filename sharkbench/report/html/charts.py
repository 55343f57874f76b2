"""The geometry of the charts. The templates draw it.

A site has thousands of small charts and must open offline, so it uses no charting library.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from sharkbench.core.result import Speedup

WIDTH, HEIGHT = 1000, 100
# With more runs, dots would hide the line.
MAX_DOTS = 45
# Ends for an axis of ratios.
REACHES = (1.1, 1.25, 1.5, 2, 3, 5, 10, 100, 10_000)


@dataclass(frozen=True)
class Line:
    """Paths in a box of WIDTH by HEIGHT. `dots` are in percent, with the number of their run and their value."""

    title: str
    last: str
    top: str
    bottom: str
    path: str
    band: str
    dots: list[tuple[float, float, int, str]]


def line(
    title: str, values: np.ndarray, text: Callable[[float], str], band: tuple[np.ndarray, np.ndarray] | None = None
) -> Line | None:
    """A line chart over runs. A run without a value leaves a gap."""
    known = np.isfinite(values)
    if not known.any():
        return None
    # The axis spans a fifth of the values at least, so that a trifle does not look like a cliff.
    spread = np.concatenate([values, *(band or ())])
    low, high = float(np.nanmin(spread)), float(np.nanmax(spread))
    slack = max(high * 0.2 - (high - low), 0) / 2 if high else 1
    low, high = max(low - slack, 0), high + slack
    xs = (np.arange(len(values)) + 0.5) / len(values) * WIDTH

    def ys(own: np.ndarray) -> np.ndarray:
        return (high - own) / (high - low) * HEIGHT

    y, starts = ys(values), known & ~np.append(False, known[:-1])
    is_level = (np.append(np.nan, y[:-1]) == y) & (np.append(y[1:], np.nan) == y)
    shown = known & ~is_level
    steps = zip(starts[shown].tolist(), xs[shown].tolist(), y[shown].tolist(), strict=True)
    path = "".join(f"M{x:.0f} {y:.1f}h0" if is_start else f"L{x:.0f} {y:.1f}" for is_start, x, y in steps)
    bars = zip(xs.tolist(), *(ys(end).tolist() for end in band), strict=True) if band else ()
    dotted = np.flatnonzero(known) if len(values) <= MAX_DOTS else np.flatnonzero(known)[-1:]
    return Line(
        title,
        text(values[-1]) if known[-1] else "-",
        text(high),
        text(low),
        path,
        "".join(f"M{x:.0f} {lower:.0f}V{upper:.0f}" for x, lower, upper in bars if lower > upper),
        [(round(xs[run] / WIDTH * 100, 1), round(y[run], 1), int(run), text(values[run])) for run in dotted],
    )


def stretches(states: np.ndarray) -> list[tuple[int, int, int]]:
    """Run-length encodes the states: each with its first run and its length."""
    found, first = [], 0
    for state, own in groupby(states.tolist()):
        found.append((state, first, length := len(list(own))))
        first += length
    return found


class RatioAxis:
    """Logarithmic, with 1 in the middle, so that half as fast lies as far out as twice as fast."""

    def __init__(self, speedups: Iterable[Speedup]) -> None:
        ends = [end for each in speedups for end in (each.low, each.ratio, each.high) if end]
        furthest = max((max(end, 1 / end) for end in ends), default=1)
        self.reach = next((reach for reach in REACHES if reach >= furthest), REACHES[-1])

    def at(self, ratio: float) -> float:
        """A ratio's position, in percent."""
        return round(50 + 50 * min(max(math.log(ratio) / math.log(self.reach), -1), 1), 1)
