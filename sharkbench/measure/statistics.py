"""From raw samples to summaries. docs/method.md explains the choices."""

import math

import numpy as np

from sharkbench.core.result import Latency, Speedup

# Seconds, by process, then round, then call.
Samples = list[list[list[float]]]
CONFIDENCE = 0.95


def latency(samples: Samples) -> Latency:
    by_process = [[seconds * 1e3 for calls in rounds for seconds in calls] for rounds in samples]
    median, p90 = np.percentile(np.concatenate(by_process), [50, 90])
    return Latency(float(median), float(p90), by_process, [len(calls) for calls in samples[0]])


def speedup(own: Samples, other: Samples) -> Speedup:
    """Rounds are paired, so drift cancels. Sets are independent, so the interval is taken over them."""
    log_ratios = [
        np.median([math.log(np.median(theirs) / np.median(ours)) for ours, theirs in zip(*pair, strict=True)])
        for pair in zip(own, other, strict=True)
    ]
    centre = float(np.mean(log_ratios))
    if len(log_ratios) < 2:
        return Speedup(math.exp(centre), None, None)
    from scipy.special import stdtrit

    quantile = stdtrit(len(log_ratios) - 1, (1 + CONFIDENCE) / 2)
    margin = float(quantile * np.std(log_ratios, ddof=1)) / math.sqrt(len(log_ratios))
    return Speedup(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))
