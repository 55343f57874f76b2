"""Paired 95% intervals for the difference between two engines' metrics on the same rows."""

import math

import numpy as np

from sharkbench.core.result import Quality
from sharkbench.evaluation.metrics import Metric
from sharkbench.measure.statistics import CONFIDENCE

# The bootstrap only estimates a standard error, for which a hundred resamples of a large set are plenty.
MIN_RESAMPLES, MAX_RESAMPLES, RESAMPLED_ROWS = 100, 1000, 2_000_000


def quality_of(metric: Metric, own: np.ndarray, reference: np.ndarray | None) -> Quality:
    """Of both sides' statistics, by row."""
    rows, own = len(own), metric.units(own)
    if reference is None:
        return Quality(metric.name, metric.total(own), None, None, None, rows)
    reference = metric.units(reference)
    value, base = metric.total(own), metric.total(reference)
    if metric.is_share:
        low, high = _tango(int((own > reference).sum()), int((own < reference).sum()), len(own))
    elif len(own) > 1:
        margin = _margin(metric, own, reference)
        low, high = value - base - margin, value - base + margin
    else:
        return Quality(metric.name, value, base, None, None, rows)
    if not metric.lower_is_better:  # No such metric is above 1.
        high = max(min(high, 1 - base), value - base)
    return Quality(metric.name, value, base, low, high, rows)


def _tango(gained: int, lost: int, rows: int) -> tuple[float, float]:
    """Tango's score interval for paired proportions, which also holds where few answers change, or none."""
    from scipy.optimize import brentq
    from scipy.special import ndtri

    quantile, seen = ndtri((1 + CONFIDENCE) / 2), (gained - lost) / rows

    def excess(difference: float, side: int) -> float:
        # The likeliest share of lost rows, if that were the true difference.
        linear = (2 * rows - gained + lost) * difference - gained - lost
        share = (math.sqrt(max(linear**2 + 8 * rows * lost * difference * (1 - difference), 0)) - linear) / (4 * rows)
        deviation = math.sqrt(max(rows * (2 * share + difference * (1 - difference)), 0))
        return side * rows * (difference - seen) - quantile * deviation

    def end(side: int) -> float:
        return seen if seen == side else brentq(excess, seen + side * 1e-12, side, (side,))

    return end(-1), end(1)


def _margin(metric: Metric, own: np.ndarray, reference: np.ndarray) -> float:
    """From a paired bootstrap. It cannot see a kind of change that no row shows, so one each way is added."""
    from scipy.special import stdtrit

    count, random = len(own), np.random.default_rng(0)
    resamples = min(max(RESAMPLED_ROWS // count, MIN_RESAMPLES), MAX_RESAMPLES) * (not np.array_equal(own, reference))
    drawn = (random.integers(count, size=count) for _ in range(resamples))
    variance = np.var([metric.total(own[rows]) - metric.total(reference[rows]) for rows in drawn] or [0])
    variance = variance * count / (count - 1) + 2 * metric.jumps / count**2
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * math.sqrt(variance))
