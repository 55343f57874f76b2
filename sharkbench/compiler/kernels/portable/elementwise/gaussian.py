"""The error function, its complements and their inverses."""

import math

import numpy as np

from sharkbench.compiler.kernels.portable.elementwise.exponential import exp, log
from sharkbench.compiler.kernels.portable.elementwise.scalar import Scalar, elementwise, where
from sharkbench.compiler.kernels.portable.elementwise.series import fitted, scipy

# The inverse has one series up to here, and another for the tails.
CENTRE = 0.7


def _scaled_tail(x: Scalar) -> Scalar:
    """erfcx of the absolute value. It falls as 1 / x."""
    shrunk = 3 / (abs(x) + 3)
    return shrunk * fitted(lambda t: scipy().erfcx(3 / t - 3) / t, shrunk, 0, 1)


@elementwise
def special_erfcx(x: Scalar) -> Scalar:
    tail = _scaled_tail(x)
    return where(x < 0, exp(x * x) * 2 - tail, tail)


@elementwise
def erfc(x: Scalar) -> Scalar:
    tail = exp(-x * x) * _scaled_tail(x)
    return where(x < 0, 2 - tail, tail)


@elementwise
def erf(x: Scalar) -> Scalar:
    near = x * fitted(lambda square: scipy().erf(square**0.5) / square**0.5, x * x, 0, 1)
    return where(abs(x) < 1, near, (1 - erfc(abs(x))).with_sign_of(x))


def _inverse(x: Scalar, tail: Scalar) -> Scalar:
    """`tail` is (1 - |x|) / 2, which the caller may know to more digits."""
    near = x * fitted(lambda square: scipy().erfinv(square**0.5) / square**0.5, x * x, 0, CENTRE**2)
    root = (-log(tail)).sqrt()
    far = root * fitted(lambda t: -scipy().ndtri_exp(-np.exp(2 * t)) / np.exp(t) / math.sqrt(2), log(root), 0.3, 3.4)
    return where(abs(x) < CENTRE, near, far.with_sign_of(x))


@elementwise
def erfinv(x: Scalar) -> Scalar:
    return _inverse(x, (1 - abs(x)) * 0.5)


@elementwise
def special_ndtri(p: Scalar) -> Scalar:
    return _inverse(p * 2 - 1, where(p < 0.5, p, 1 - p)) * math.sqrt(2)
