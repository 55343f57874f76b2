"""Orders a race's Results by their paired speed-ups."""

from collections.abc import Callable
from statistics import geometric_mean

from sharkbench.core.result import MAX_TIE, Result


def fastest_first(results: list[Result]) -> list[Result]:
    """Those that were timed."""
    return sorted(
        (result for result in results if result.latency_ms),
        key=lambda result: -geometric_mean([1, *(each.ratio for each in (result.speedup or {}).values())]),
    )


def ties_of(ranked: list[Result], name_of: Callable[[Result], str]) -> list[Result]:
    """The first, and those that it was not shown to beat and that are about as fast."""
    first, *others = ranked
    speedups = [(other, (first.speedup or {})[name_of(other)]) for other in others]
    return [first, *(other for other, speedup in speedups if not speedup.is_shown and speedup.ratio <= MAX_TIE)]
