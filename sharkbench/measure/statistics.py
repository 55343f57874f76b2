"""From raw samples to summaries. docs/method.md explains the choices."""

import math

import numpy as np

from sharkbench.core.result import Latency, Speedup

# Seconds, by process, then round, then call.
Samples = list[list[list[float]]]
CONFIDENCE = 0.95


def latency(samples: Samples) -> Latency:
    by_process = [[seconds * 1e3 for calls in rounds for seconds in calls] for rounds in samples]
    median, p90, p99 = np.percentile(np.concatenate(by_process), [50, 90, 99])
    return Latency(float(median), float(p90), by_process, [len(calls) for calls in samples[0]], float(p99))


def speedup(own: Samples, other: Samples) -> Speedup:
    """Rounds are paired, so drift cancels. Sets are independent, so the interval is taken over them."""
    return speedup_of(log_ratios(own, other))


def log_ratios(own: Samples, other: Samples) -> list[float]:
    """One for each set."""
    return [
        float(np.median([math.log(np.median(theirs) / np.median(ours)) for ours, theirs in zip(*pair, strict=True)]))
        for pair in zip(own, other, strict=True)
    ]


def speedup_of(ratios: list[float]) -> Speedup:
    centre = float(np.mean(ratios))
    if len(ratios) < 2:
        return Speedup(math.exp(centre), None, None)
    width = margin(ratios, (1 - CONFIDENCE) / 2)
    return Speedup(math.exp(centre), math.exp(centre - width), math.exp(centre + width))


def margin(values: list[float], risk: float) -> float:
    """How far the true mean may lie to one side of theirs, with that chance of lying further."""
    from scipy.special import stdtrit

    return float(stdtrit(len(values) - 1, 1 - risk) * np.std(values, ddof=1)) / math.sqrt(len(values))
