"""How far rounding moved one output, by each of the check's measures."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.measure.distance import CHUNK, Distance, distance, ordinary, scale_of

# The answers that could overtake the top one.
RIVALS = 8


@dataclass(frozen=True)
class Noise:
    """`whole`, `margin` and each of `channels` are in the output's own units. For integers `whole` is a share."""

    whole: float
    element: float = 0
    gain: float = 0
    margin: float = 0
    channels: np.ndarray | None = None


def noise_of(rounded: np.ndarray, reference: np.ndarray, axis: int | None = None) -> Noise | None:
    """None if rounding gave a NaN, an infinity or another shape."""
    if rounded.shape != reference.shape:
        return None
    if reference.dtype.kind in "biu":
        return Noise(np.count_nonzero(rounded != reference) / max(reference.size, 1))
    found: Distance = distance(rounded, reference)
    if not np.isfinite(found.element):
        return None
    channels = None if axis is None else channel_errors(rounded, reference, axis)
    whole = found.whole * scale_of(reference)[1]
    return Noise(whole, found.element, abs(found.gain), _margin(rounded, reference), channels)


def channel_axis(reference: np.ndarray, spec: TensorSpec) -> int | None:
    """Of the fixed axes where channels usually are, the one along which the sizes differ most."""
    usual = {min(1, reference.ndim - 1), reference.ndim - 1} if reference.size and reference.ndim else set()
    axes = [axis for axis in sorted(usual, reverse=True) if axis not in spec.axes and reference.shape[axis] > 1]

    def disparity(axis: int) -> float:
        sizes = channel_errors(0, reference, axis)
        return float(np.log(sizes + 1e-9 * (sizes.max() or 1)).std())

    return max(axes, key=disparity) if axes and reference.dtype.kind in "fc" else None


def channel_errors(actual: np.ndarray | float, reference: np.ndarray, axis: int) -> np.ndarray:
    """The RMS of each channel's error. `actual` may be one number, or one for each channel."""
    squares = np.zeros(reference.shape[axis])
    is_whole = np.shape(actual) == reference.shape
    others = _slabs(np.asarray(actual), axis) if is_whole else None
    for wanted in _slabs(reference, axis):
        got = next(others) if others else np.reshape(actual, (-1, 1))
        with np.errstate(invalid="ignore", over="ignore"):
            squares += np.square(np.abs(np.where(ordinary(wanted), got - wanted, 0))).sum(axis=(0, 2))
    return np.sqrt(squares * len(squares) / max(reference.size, 1))


def channel_means(reference: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each channel's values, and of whether they are zero."""
    sums = zeros = np.zeros(reference.shape[axis])
    for slab in _slabs(reference, axis):
        sums, zeros = sums + np.where(ordinary(slab), slab, 0).sum(axis=(0, 2)), zeros + (slab == 0).sum(axis=(0, 2))
    rows = max(reference.size // len(sums), 1)
    return sums / rows, zeros / rows


def _margin(rounded: np.ndarray, reference: np.ndarray) -> float:
    """The most that the gap between two of a row's likeliest answers changed."""
    if reference.dtype.kind != "f" or not reference.size or not reference.ndim:
        return 0
    worst, count = 0.0, min(RIVALS, reference.shape[-1])
    for got, wanted in zip(*(_slabs(each, each.ndim - 1) for each in (rounded, reference)), strict=True):
        best = np.argpartition(wanted, -count, axis=1)[:, -count:]
        got, wanted = (np.take_along_axis(each, best, axis=1) for each in (got, wanted))
        with np.errstate(invalid="ignore"):
            worst = max(worst, float(np.ptp(np.where(ordinary(wanted), got - wanted, 0), axis=1).max()))
    return worst


def _slabs(array: np.ndarray, axis: int) -> Iterator[np.ndarray]:
    """As [outer, channels, inner] in float64, a piece at a time."""
    if array.size:
        shaped = array.reshape(-1, array.shape[axis], int(np.prod(array.shape[axis + 1 :])))
        count = max(CHUNK // shaped[0].size, 1)
        for start in range(0, len(shaped), count):
            yield shaped[start : start + count].astype(np.result_type(array.dtype, np.float64))
