import numpy as np
import pytest
from scipy import stats

from sharkbench.measure.statistics import latency, speedup


def noisy(rng, drift, seconds):
    """Five processes that differ by 2%, six rounds that share the machine's drift, and calls with spikes."""
    spikes = np.where(rng.random((5, 6, 3)) < 0.05, 3, 1)
    return (seconds * drift * rng.lognormal(0, 0.02, (5, 1, 1)) * rng.lognormal(0, 0.02, (5, 6, 3)) * spikes).tolist()


def test_the_interval_is_scipys():
    ratios = np.array([1.1, 1.3, 1.2, 1.05, 1.25])
    found = speedup([[[1.0]]] * 5, [[[ratio]] for ratio in ratios])
    expected = stats.ttest_1samp(np.log(ratios), 0).confidence_interval(0.95)
    assert (found.low, found.ratio, found.high) == pytest.approx(
        (np.exp(expected.low), stats.gmean(ratios), np.exp(expected.high))
    )


def test_coverage_and_power_under_drift_and_spikes():
    rng = np.random.default_rng(0)
    false_alarms = finds = 0
    for _ in range(400):
        drift = rng.lognormal(0, 0.3, (5, 6, 1))
        own = noisy(rng, drift, 1)
        false_alarms += speedup(own, noisy(rng, drift, 1)).is_shown
        finds += speedup(own, noisy(rng, drift, 1.1)).low > 1
    assert 8 <= false_alarms <= 32
    assert finds >= 360


def test_swapping_the_engines_gives_the_inverse():
    rng = np.random.default_rng(1)
    one, other = noisy(rng, 1, 1), noisy(rng, 1, 1.2)
    forth, back = speedup(one, other), speedup(other, one)
    assert (forth.ratio, forth.low, forth.high) == pytest.approx((1 / back.ratio, 1 / back.high, 1 / back.low))


def test_one_process_shows_nothing():
    found = speedup([[[1.0]]], [[[2.0]]])
    assert (found.ratio, found.low, found.is_shown) == (2, None, False)


def test_latency_keeps_raw_samples():
    found = latency([[[0.001, 0.002], [0.003]], [[0.004, 0.005], [0.006]]])
    assert (found.median, found.p90) == pytest.approx((3.5, 5.5))
    assert (found.samples, found.calls_per_round) == ([[1, 2, 3], [4, 5, 6]], [2, 1])
