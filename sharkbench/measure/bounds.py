"""From the noise that rounding makes in the reference to the error that an engine is allowed. See docs/method.md."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from sharkbench.core.golden import FP32_BOUND, Bound
from sharkbench.core.precision import Precision
from sharkbench.measure.distance import scale_of
from sharkbench.measure.noise import Noise, channel_errors, channel_means

# In fp32 no error may exceed this share of the spread, but engines need a tenth of the usual bound.
FP32_SHARE, TIGHTEST = 0.01, 0.1
# Beyond this share of the spread, only so many times the fine simulation's noise is allowed.
SPREAD_SHARE, FINE_SLACK = 0.4, 2
# A measure of few values, or of the worst of many, varies more from one rounding to the next.
FEW_VALUES, TAIL_SLACK = 256, 1.5
# So many steps may miss the usual bound. Its quantile is well above that, so that noisy steps cannot be rare in the
# simulation and yet be most of an engine's.
USUAL_SHARE, USUAL_QUANTILE = 0.5, 0.75
# An error that follows the output is no noise, so it gets only this share of the bound.
GAIN_SHARE = 0.25
# Beyond this share of both its size and its spread, an output is more error than answer, however hard the model is.
WIDEST = 0.5
# Engines' tanh, sigmoid and erf are good to about this, of values up to 1.
APPROXIMATION = 1e-6
FLOAT64_CHANNEL_SLACK = 5

# For each set, the noise of each draw.
Draws = Sequence[Sequence[Noise]]


def fp32_bound(usual: Bound, reference: np.ndarray, spread: float) -> Bound:
    """Tighter than usual for an output that is nearly constant."""
    if usual != FP32_BOUND or not spread:
        return usual
    share = float(np.clip(FP32_SHARE * spread / scale_of(reference)[1] / usual.whole, TIGHTEST, 1))
    return Bound(usual.whole * share, usual.element * share)


def earned_bounds(
    precision: Precision, references: Sequence[np.ndarray], least: Sequence[Bound], coarse: Draws, spread: float
) -> list[Bound]:
    """One for each set. No bound is below the `least`, which fp32 itself needs."""
    slack = precision.slack
    if references[0].dtype.kind in "biu":
        # One near tie may always fall the other way.
        share = slack * max(each.whole for draws in coarse for each in draws) + float(np.finfo(np.float32).eps)
        return [Bound(min(share, WIDEST), 0)] * len(references)
    bounds = []
    element = slack * TAIL_SLACK * max(each.element for draws in coarse for each in draws)
    wholes, gains, margins = (_typical(references, coarse, name) for name in ("whole", "gain", "margin"))
    for reference, own, whole, gain, margin in zip(references, least, wholes, gains, margins, strict=True):
        size = scale_of(reference)[1]
        whole = max(min(slack * whole, WIDEST * max(size, spread)) / size, own.whole)
        bound = Bound(whole, max(element, own.element), max(slack * TAIL_SLACK * gain, GAIN_SHARE * whole))
        bounds.append(replace(bound, margin=max(slack * TAIL_SLACK * margin, 2 * own.element * size)))
    return bounds


def is_loose(references: Sequence[np.ndarray], bounds: Sequence[Bound], spread: float) -> bool:
    """Whether `capped` could narrow them."""
    allowed = (bound.whole * scale_of(each)[1] for each, bound in zip(references, bounds, strict=True))
    return references[0].dtype.kind in "fc" and 0 < SPREAD_SHARE * spread < max(allowed)


def capped(references: Sequence[np.ndarray], bounds: Sequence[Bound], fine: Draws, spread: float) -> list[Bound]:
    """Where coarse rounding drowns the answer and fine rounding does not, an engine must round finely."""
    narrowed = []
    for reference, bound, noise in zip(references, bounds, _typical(references, fine, "whole"), strict=True):
        whole = max(SPREAD_SHARE * spread, FINE_SLACK * noise) / scale_of(reference)[1]
        narrowed.append(replace(bound, whole=min(bound.whole, max(whole, TIGHTEST * FP32_BOUND.whole))))
    return narrowed


def widest_for(steps: np.ndarray, references: Sequence[np.ndarray], earned: Sequence[Bound]) -> list[Bound]:
    """For each step, the widest that was earned, in the logits' own units: their size can swing from step to step."""
    sizes = np.array([scale_of(each)[1] for each in references])
    whole, element, gain, margin = np.transpose([*map(astuple, earned)])
    return [
        Bound(
            max((whole * sizes).max() / size, FP32_BOUND.whole),
            element.max() * max(sizes.min() / size, 1),
            (gain * sizes).max() / size,
            margin.max(),
        )
        for size in (scale_of(step)[1] for step in steps)
    ]


def usual_error(precision: Precision, steps: Sequence[np.ndarray], coarse: Draws) -> float:
    """What most steps must meet, as an RMS in the logits' own units.

    A few steps are far noisier than the rest, as where rounding turns a mixture's choice of experts.
    """
    noise = np.quantile([each.whole for draws in coarse for each in draws], USUAL_QUANTILE)
    return max(precision.slack * TAIL_SLACK * float(noise), *(FP32_BOUND.whole * scale_of(each)[1] for each in steps))


def rare_errors(steps: Sequence[np.ndarray], fine: Draws, spread: float) -> list[float]:
    """What steps earn beyond `WIDEST`, if they are few. Another expert is another answer, and yet no fault."""
    earned = (FINE_SLACK * max(each.whole for each in draws) for draws in fine)
    rare = [each for each, step in zip(earned, steps, strict=True) if each > WIDEST * max(scale_of(step)[1], spread)]
    return rare if len(rare) <= (1 - USUAL_QUANTILE) * len(steps) else []


def earned_channels(
    references: Sequence[np.ndarray], bounds: Sequence[Bound], coarse: Draws, axis: int
) -> list[np.ndarray]:
    """For each set, the RMS error that each channel is allowed: its share of the noise, of the whole bound."""
    shares = [
        each.channels / each.whole for draws in coarse for each in draws if each.channels is not None and each.whole
    ]
    share = _rms(shares) if shares else np.ones(references[0].shape[axis])
    sizes = _rms([channel_errors(0, each, axis) / scale_of(each)[1] for each in references])
    swing, allowed = _swing(references, axis), []
    for reference, bound in zip(references, bounds, strict=True):
        rows = max(reference.size // len(share), 1)
        # The more channels are judged, and the fewer values each has, the further off the worst is by chance.
        tail = TAIL_SLACK + np.sqrt(np.log(len(share) * len(references)) / rows)
        unit = bound.whole * scale_of(reference)[1] * tail
        # A few draws may spare a channel by luck, so it gets what is common, or what goes with its size.
        common = unit * np.maximum(np.median(share), sizes)
        allowed.append(_by_channel(unit * share, common, SPREAD_SHARE * swing, reference, axis))
    return allowed


def fp32_channels(
    references: Sequence[np.ndarray], bounds: Sequence[Bound], noise: np.ndarray | None, axis: int
) -> list[np.ndarray | None]:
    """Only channels that are too small for the other bounds get one. `noise` is PyTorch's own, against float64."""
    swing, found = _swing(references, axis), []
    for reference, bound in zip(references, bounds, strict=True):
        size = scale_of(reference)[1]
        own = FLOAT64_CHANNEL_SLACK * (APPROXIMATION * size if noise is None else noise)
        allowed = _by_channel(own, bound.element * size, FP32_SHARE * swing, reference, axis)
        is_small = allowed < TIGHTEST * bound.element * size
        # Of an output in 16 bits, only a float64 run can tell how much of a channel is the reference's own rounding.
        is_fine = bound.whole <= FP32_BOUND.whole or (noise is not None and bound.whole < 1e-3)
        found.append(np.where(is_small, allowed, np.inf) if is_small.any() and is_fine else None)
    return found


def _by_channel(
    own: np.ndarray | float, common: np.ndarray | float, telling: np.ndarray, reference: np.ndarray, axis: int
) -> np.ndarray:
    """A channel that is far smaller than the rest, and far above its own noise, is held to its own scale."""
    # PyTorch may have rounded a channel that never varies exactly, by luck.
    floor = APPROXIMATION * np.maximum(min(scale_of(reference)[0], 1), channel_errors(0, reference, axis))
    return np.maximum(np.maximum(own, floor), np.minimum(common, np.maximum(telling, 4 * np.asarray(own))))


def _swing(references: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """How far each channel gets from its mean. Infinite for one that is often zero: a little noise may wake it."""
    means, zeros = np.mean([channel_means(each, axis) for each in references], axis=0)
    swing = np.max([channel_errors(means, each, axis) for each in references], axis=0)
    return np.where(zeros.real > 0.25, np.inf, swing)


def _typical(references: Sequence[np.ndarray], draws: Draws, measure: str) -> list[float]:
    """Each set's own noise, or what is usual among the sets, since a set may have been lucky."""
    own = [float(_rms([getattr(each, measure) for each in row])) for row in draws]
    return [
        TAIL_SLACK * max(noise, float(_rms(own))) if reference.size < FEW_VALUES else max(noise, float(np.median(own)))
        for noise, reference in zip(own, references, strict=True)
    ]


def _rms(values: Sequence[np.ndarray] | Sequence[float]) -> np.ndarray:
    return np.sqrt(np.mean(np.square(values), axis=0))
