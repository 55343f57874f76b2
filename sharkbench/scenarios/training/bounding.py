"""From how far slightly other weights move each gradient, to the error that an engine is allowed."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sharkbench.core.golden import FP32_BOUND, Bound
from sharkbench.measure.distance import distance, scale_of

# Some ten times what rounding does to a matmul. So where rounding could flip a ReLU, one of two opposite nudges does.
NUDGE = 3e-6
# Those runs' gradients are also off by this share of their RMS, to show what AdamW makes of their smallest elements.
GRADIENT_NUDGE = 2e-5
SLACK, TAIL_SLACK = 3, 10
# Of the usual gradient's size: what a gradient that is zero but for rounding may be off by, and any other.
ZERO_SHARE, ROUNDING_SHARE = 1e-4, 1e-6
# A tensor that the nudges move by more than this share of itself is only noise.
NOISE = 0.1
# An error that follows the gradient is no noise, so it gets only this share of the bound, given enough values.
GAIN_SHARE, MANY_VALUES = 0.25, 64
STEPS = 3
EPSILON, TINY = float(np.finfo(np.float32).eps), 1e-12


def rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array)))) if array.size else 0.0


def usual_size(sizes: Iterable[float]) -> float:
    """The median RMS of the gradients that are not zero."""
    return float(np.median([size for size in sizes if size] or [0.0]))


def earned_bound(reference: np.ndarray, nudged: Sequence[np.ndarray], floor: float = 0.0) -> Bound:
    """`floor` is an RMS error that always passes, in the tensor's own units."""
    apart, least = [distance(each, reference) for each in nudged], floor / scale_of(reference)[1]
    whole = max(SLACK * max(each.whole for each in apart), least)
    element = max(TAIL_SLACK * whole, SLACK * max(each.element for each in apart))
    gain = max(GAIN_SHARE * whole, SLACK * max(abs(each.gain) for each in apart), least)
    return Bound(whole, element, gain if reference.size >= MANY_VALUES else None)


def gradient_bound(reference: np.ndarray, nudged: Sequence[np.ndarray], usual: float) -> Bound:
    """`usual` is the usual gradient's size, in the units of this one's sketch."""
    floor = ZERO_SHARE * usual if is_noise(reference, nudged) else ROUNDING_SHARE * usual
    return earned_bound(reference, nudged, max(floor, FP32_BOUND.whole * rms(reference)))


def state_bound(
    reference: np.ndarray, nudged: Sequence[np.ndarray], start: np.ndarray, floor: float, outlier: float
) -> Bound:
    """It is held to how far it has moved, and not to its size. Any one element may be off by `outlier`."""
    floor += FP32_BOUND.element * rms(reference - start) + STEPS * EPSILON * rms(reference) + TINY
    bound = earned_bound(reference, nudged, floor + outlier / math.sqrt(max(reference.size, 1)))
    return Bound(bound.whole, bound.element + outlier / scale_of(reference)[1])


def is_noise(reference: np.ndarray, nudged: Sequence[np.ndarray]) -> bool:
    return max(rms(each - reference) for each in nudged) >= NOISE * rms(reference)
