"""How far one array is from another, relative to the other's scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sharkbench.core.golden import Bound

CHUNK = 1 << 20
# Models mask logits with huge negative numbers. These must not set the scale for the rest.
MASKED = -1e9
# Below this, fp32 has no precision to speak of, and engines may flush to zero.
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Distance:
    """`whole` is a ratio of L2 norms. `element` is the worst difference over (that element + the RMS).

    `gain` is the part of the difference that is a multiple of the other array: 0.1 if it is a tenth larger.
    """

    whole: float
    element: float
    place: tuple[int, ...]
    gain: float = 0

    def within(self, bound: Bound) -> bool:
        is_unscaled = bound.gain is None or abs(self.gain) <= bound.gain
        return self.whole <= bound.whole and self.element <= bound.element and is_unscaled


def distance(actual: np.ndarray, expected: np.ndarray) -> Distance:
    """For arrays of one shape. A NaN or an infinity on one side only is infinitely far."""
    _, rms, count = scale_of(expected)
    squares, along, worst, worst_index = 0.0, 0.0, 0.0, 0
    for index, (got, wanted) in enumerate(zip(chunks(actual), chunks(expected), strict=True)):
        with np.errstate(invalid="ignore", over="ignore"):
            difference = np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, np.abs(got - wanted))
            difference[np.isnan(difference)] = np.inf
            difference[difference < SMALLEST_NORMAL] = 0
            relative = difference / (np.where(np.isfinite(wanted), np.abs(wanted), 0) + rms)
            squares += np.square(np.where(ordinary(wanted), difference / rms, relative)).sum()
            along += np.where(ordinary(wanted), (got - wanted) / rms * np.conj(wanted / rms), 0).real.sum()
        if relative.max() > worst:
            worst, worst_index = relative.max(), index * CHUNK + int(relative.argmax())
    place = np.unravel_index(worst_index, expected.shape) if expected.size else ()
    count = max(count, 1)
    return Distance(float(np.sqrt(squares / count)), float(worst), tuple(map(int, place)), float(along / count))


def scale_of(array: np.ndarray) -> tuple[float, float, int]:
    """The peak, the RMS and the number of its ordinary elements."""
    peak = max((np.abs(chunk[ordinary(chunk)]).max(initial=0) for chunk in chunks(array)), default=0) or 1
    energy, count = 0.0, 0
    for chunk in chunks(array):
        values = chunk[ordinary(chunk)]
        energy += np.square(np.abs(values) / peak).sum()
        count += values.size
    # An output that is all zeros has no scale, so errors count as they are.
    return float(peak), float(peak * np.sqrt(energy / count)) if energy else 1.0, count


def ordinary(chunk: np.ndarray) -> np.ndarray:
    return np.isfinite(chunk) & (chunk.real > MASKED)


def chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """In float64, a piece at a time, since logits can be larger than the model."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, CHUNK):
        yield flat[start : start + CHUNK].astype(np.result_type(flat.dtype, np.float64))
