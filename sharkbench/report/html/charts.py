"""The geometry of the charts. The templates draw it.

A site has thousands of small charts and must open offline, so it uses no charting library.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from sharkbench.core.result import Speedup
from sharkbench.text import change_text

WIDTH, HEIGHT = 1000, 100
# With more runs, dots would hide the line.
MAX_DOTS = 30
# The ticks of an axis of ratios, by how far it reaches.
TICKS: tuple[tuple[float, float], ...] = (
    (1.05, 1.1),
    (1.1, 1.25),
    (1.2, 1.5),
    (1.4, 2),
    (2, 4),
    (3, 10),
    (5, 30),
    (10, 100),
    (30, 1000),
    (100, 10_000),
)
# A wider interval is cut, or it would crowd every ratio into the middle.
MAX_SPREAD = 2


@dataclass(frozen=True)
class Dot:
    """Its place is in percent. `change` is from the value before."""

    x: float
    y: float
    run: int
    text: str
    change: str


@dataclass(frozen=True)
class Line:
    """Paths in a box of WIDTH by HEIGHT. `change` is from the run `since`, or from a fixed origin if that is None."""

    title: str
    last: str
    change: str
    since: int | None
    top: str
    bottom: str
    path: str
    band: str
    dots: list[Dot]
    largest_step: Dot | None


def line(
    title: str,
    values: np.ndarray,
    text: Callable[[float], str],
    band: tuple[np.ndarray, np.ndarray] | None = None,
    most_dots: int = MAX_DOTS,
    origin: float | None = None,
    change: Callable[[float, float], str] = change_text,
) -> Line | None:
    """A line chart over runs. A run without a value leaves a gap. The ends and the largest steps get the dots."""
    known = np.isfinite(values)
    if not known.any():
        return None
    # The axis spans a fifth of the values at least, so that a trifle does not look like a cliff.
    spread = np.concatenate([values, *(band or ())])
    low, high = float(np.nanmin(spread)), float(np.nanmax(spread))
    slack = max(high * 0.2 - (high - low), 0) / 2 if high else 1
    if text(low - slack) == text(high + slack):  # A small count.
        slack = 1
    low, high = max(low - slack, 0), high + slack
    xs = np.linspace(0, WIDTH, len(values)) if len(values) > 1 else np.array([WIDTH / 2])

    def ys(own: np.ndarray) -> np.ndarray:
        return (high - own) / (high - low) * HEIGHT

    y, starts = ys(values), known & ~np.append(False, known[:-1])
    is_level = (np.append(np.nan, y[:-1]) == y) & (np.append(y[1:], np.nan) == y)
    shown = known & ~is_level
    steps = zip(starts[shown].tolist(), xs[shown].tolist(), y[shown].tolist(), strict=True)
    path = "".join(f"M{x:.0f} {y:.1f}h0" if is_start else f"L{x:.0f} {y:.1f}" for is_start, x, y in steps)
    bars = zip(xs.tolist(), *(ys(end).tolist() for end in band), strict=True) if band else ()
    runs = np.flatnonzero(known)
    own = values[runs].tolist()
    sizes = np.abs(np.diff(own, prepend=own[0]))
    chosen = {0, len(own) - 1, *np.argsort(-sizes, kind="stable")[: most_dots - 2 * (len(own) > most_dots)].tolist()}
    dots = {
        place: Dot(
            round(xs[run] / WIDTH * 100, 1),
            round(y[run], 1),
            run,
            text(own[place]),
            change(own[place - 1], own[place]) if place else "",
        )
        for place, run in enumerate(runs.tolist())
        if place in chosen and (sizes[place] or len(own) <= most_dots or place in (0, len(own) - 1))
    }
    has_change = known[-1] and (origin is not None or len(own) > 1)
    return Line(
        title,
        text(values[-1]) if known[-1] else "-",
        change(origin or own[0], own[-1]) if has_change else "",
        None if origin else int(runs[0]),
        text(high),
        text(low),
        path,
        "".join(f"M{x:.0f} {lower:.0f}V{upper:.0f}" for x, lower, upper in bars if lower > upper),
        list(dots.values()),
        dots[int(sizes.argmax())] if sizes.any() else None,
    )


class RatioAxis:
    """Logarithmic, with 1 in the middle, so that half as fast lies as far out as twice as fast."""

    def __init__(self, speedups: Iterable[Speedup]) -> None:
        ends = [
            min(max(end, each.ratio / MAX_SPREAD), each.ratio * MAX_SPREAD)
            for each in speedups
            for end in (each.low, each.ratio, each.high)
            if end
        ]
        furthest = max((max(end, 1 / end) for end in ends), default=1)
        self._inner, self.reach = next((ticks for ticks in TICKS if ticks[1] >= furthest), TICKS[-1])

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each position with its label."""
        ratios = (1 / self.reach, 1 / self._inner, 1, self._inner, self.reach)
        return [(self.at(each), f"{each:.2g}x" if each < 1 else f"{each:,g}x") for each in ratios]

    def at(self, ratio: float) -> float:
        """A ratio's position, in percent."""
        return round(50 + 50 * min(max(math.log(ratio) / math.log(self.reach), -1), 1), 1)

    def holds(self, ratio: float) -> bool:
        return 1 / self.reach <= ratio <= self.reach
