"""Polynomials that stand for a function on an interval."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from sharkbench.compiler.kernels.portable.elementwise.scalar import Scalar

MAX_DEGREE = 64
# Below this share of the largest coefficient, the others are the rounding of the function itself.
NOISE = 4e-15


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Lowest power first."""
    value = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = value * x + coefficient
    return value


def fitted(function: Callable[[Any], Any], x: Scalar, low: float, high: float) -> Scalar:
    """Its Chebyshev series, with the terms that the type of `x` can tell, by Clenshaw's recurrence."""
    series = Chebyshev.interpolate(function, MAX_DEGREE, (low, high))
    first, *others = series.trim(max(x.limits.eps / 8, NOISE) * np.abs(series.coef).max()).coef
    twice = (x.clamp(low, high) - (low + high) / 2) * (4 / (high - low))
    current = before = x.like(0)
    for coefficient in reversed(others):
        current, before = twice * current - before + coefficient, current
    return twice * current * 0.5 - before + first


def scipy() -> Any:
    """Its special functions, which the series are fitted to. Few models need them, and the import takes a while."""
    from scipy import special

    return special
