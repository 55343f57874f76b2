"""Bessel's functions of orders 0 and 1, and Airy's. Each has a series near zero, and one in 1 / x beyond."""

import math
from functools import partial
from typing import Any

import numpy as np

from sharkbench.compiler.kernels.portable.elementwise.circular import sin, sine_and_cosine
from sharkbench.compiler.kernels.portable.elementwise.exponential import exp, log
from sharkbench.compiler.kernels.portable.elementwise.scalar import FUNCTIONS, Scalar, elementwise, where
from sharkbench.compiler.kernels.portable.elementwise.series import fitted, scipy

# Where the series change over: of I, of K, of J and Y, and of Ai.
I_FAR, K_FAR, WAVES, AIRY_FAR = 8, 2, 5, 3


def _beyond(function: Any, x: Scalar, start: float) -> Scalar:
    """Of a function that falls as the root of x."""
    return fitted(lambda t: function(1 / t) * t**-0.5, 1 / x, 0, 1 / start) / x.sqrt()


def _scaled_i(order: int, x: Scalar) -> Scalar:
    near = fitted(lambda t: scipy().ive(order, t) / t**order, abs(x), 0, I_FAR) * (abs(x) if order else 1)
    value = where(abs(x) < I_FAR, near, _beyond(partial(scipy().ive, order), abs(x), I_FAR))
    return value.with_sign_of(x) if order else value


def _i(order: int, x: Scalar) -> Scalar:
    return _scaled_i(order, x) * exp(abs(x))


def _k(order: int, is_scaled: bool, x: Scalar) -> Scalar:
    """Near zero, what is left without its logarithm and its pole is smooth."""
    sign = 1 if order else -1

    def smooth(t: Any) -> Any:
        return (scipy().kv(order, t) - sign * np.log(t) * scipy().iv(order, t)) * t**order

    near = fitted(smooth, x, 0, K_FAR) / (x if order else 1) + log(x) * _i(order, x) * sign
    far = _beyond(partial(scipy().kve, order), x, K_FAR)
    near, far = (near * exp(x), far) if is_scaled else (near, far * exp(-x))
    return where(x == 0, math.inf, x < K_FAR, near, far)


def _waves(order: float, x: Scalar, start: float, phase: float) -> tuple[Scalar, Scalar]:
    """The real and the imaginary part of Hankel's function, turned by `phase` less its own."""
    own = math.pi * (2 * order + 1) / 4
    real, imag = (
        _beyond(lambda t, part=part: part(scipy().hankel1e(order, t) * np.exp(1j * own)), x, start)
        for part in (np.real, np.imag)
    )
    sine, cosine = sine_and_cosine(x - (own - phase))
    return real * cosine - imag * sine, real * sine + imag * cosine


def _j(order: int, x: Scalar) -> Scalar:
    near = fitted(lambda t: scipy().jv(order, t) / t**order, abs(x), 0, WAVES) * (abs(x) if order else 1)
    value = where(abs(x) < WAVES, near, _waves(order, abs(x), WAVES, 0)[0])
    return where(x < 0, -value, value) if order else value


def _y(order: int, x: Scalar) -> Scalar:
    def smooth(t: Any) -> Any:
        return (scipy().yv(order, t) - 2 / math.pi * np.log(t) * scipy().jv(order, t)) * t**order

    near = fitted(smooth, x, 0, WAVES) / (x if order else 1) + log(x) * _j(order, x) * (2 / math.pi)
    return where(x == 0, -math.inf, x < WAVES, near, _waves(order, x, WAVES, 0)[1])


@elementwise
def special_spherical_bessel_j0(x: Scalar) -> Scalar:
    return where(x == 0, 1, abs(x) == math.inf, 0, sin(x) / x)


@elementwise
def special_airy_ai(x: Scalar) -> Scalar:
    """Far out, it is a Bessel function of order 1/3."""
    zeta, start, root = abs(x) * 2 * abs(x).sqrt() / 3, 2 / 3 * AIRY_FAR**1.5, (abs(x) / 3).sqrt()
    falling = _beyond(partial(scipy().kve, 1 / 3), zeta, start) * exp(-zeta) / math.pi
    far = root * where(x > 0, falling, _waves(1 / 3, zeta, start, 2 * math.pi / 3)[1])
    return where(abs(x) < AIRY_FAR, fitted(lambda t: scipy().airy(t)[0], x, -AIRY_FAR, AIRY_FAR), far)


for order in (0, 1):
    FUNCTIONS |= {
        f"special_i{order}e": partial(_scaled_i, order),
        f"special_modified_bessel_i{order}": partial(_i, order),
        f"special_modified_bessel_k{order}": partial(_k, order, False),
        f"special_scaled_modified_bessel_k{order}": partial(_k, order, True),
        f"special_bessel_j{order}": partial(_j, order),
        f"special_bessel_y{order}": partial(_y, order),
    }
FUNCTIONS |= {"i0": partial(_i, 0), "special_i1": partial(_i, 1)}
