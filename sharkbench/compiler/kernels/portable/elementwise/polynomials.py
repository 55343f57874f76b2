"""The orthogonal polynomials, by their three-term recurrences. The degree is the whole part of `n`."""

import math
from collections.abc import Callable
from functools import partial

from sharkbench.compiler.kernels.portable.elementwise.scalar import FUNCTIONS, Scalar, elementwise, loop, where

# Of each kind of Chebyshev's: the factor and the constant of the polynomial of degree 1.
CHEBYSHEV = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}
# Beyond these degrees PyTorch gives NaN for Hermite's.
HERMITE_LIMITS = {"f32": 128, "f64": 512}


def _recurrence(n: Scalar, first: Scalar, following: Callable[[Scalar, Scalar, Scalar], Scalar]) -> Scalar:
    """`following` gets a degree, its polynomial and the one before."""
    one = n.like(1)
    _, value, _ = loop(
        lambda k, value, _: (k + 1 <= n) & (k + 1 > k) & (value == value),
        lambda k, value, before: (k + 1, following(k, value, before), value),
        *(one, first, one),
    )
    return where(n >= 1, value, n > -1, 1, 0)


def _chebyshev(factor: int, constant: int, is_shifted: bool, x: Scalar, n: Scalar) -> Scalar:
    x = x * 2 - 1 if is_shifted else x
    return _recurrence(n, x * factor + constant, lambda _, value, before: x * 2 * value - before)


def _hermite(factor: int, x: Scalar, n: Scalar) -> Scalar:
    limit = HERMITE_LIMITS[x.type]
    value = _recurrence(
        n.clamp(-1, limit), x * factor, lambda k, value, before: x * factor * value - k * factor * before
    )
    return where(n >= limit + 1, math.nan, value)


@elementwise
def special_laguerre_polynomial_l(x: Scalar, n: Scalar) -> Scalar:
    return _recurrence(n, 1 - x, lambda k, value, before: ((k * 2 + (1 - x)) * value - k * before) / (k + 1))


@elementwise
def special_legendre_polynomial_p(x: Scalar, n: Scalar) -> Scalar:
    return _recurrence(n, x, lambda k, value, before: ((k * 2 + 1) * x * value - k * before) / (k + 1))


FUNCTIONS |= {
    "special_hermite_polynomial_h": partial(_hermite, 2),
    "special_hermite_polynomial_he": partial(_hermite, 1),
}
for kind, terms in CHEBYSHEV.items():
    FUNCTIONS[f"special_chebyshev_polynomial_{kind}"] = partial(_chebyshev, *terms, False)
    FUNCTIONS[f"special_shifted_chebyshev_polynomial_{kind}"] = partial(_chebyshev, *terms, True)
