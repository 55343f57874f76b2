"""Exponentials, logarithms, powers and the hyperbolic functions."""

import math

from sharkbench.compiler.kernels.portable.elementwise.arithmetic import (
    frexp_exponent,
    frexp_mantissa,
    integer_power,
    power_of_two,
)
from sharkbench.compiler.kernels.portable.elementwise.scalar import Scalar, elementwise, where
from sharkbench.compiler.kernels.portable.elementwise.series import polynomial

LN2 = math.log(2)
# ln 2 as a sum. The first part has so few bits that its multiples are exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469058e-4
# Up to this, a whole power is taken by multiplying, and so is exact where it can be.
MAX_WHOLE_POWER = 63


def _near_zero(x: Scalar) -> Scalar:
    """exp(x) - 1, up to a half."""
    return x * polynomial(x, [1 / math.factorial(n + 1) for n in range(8 if x.type == "f32" else 15)])


def _scaled(x: Scalar, n: Scalar) -> Scalar:
    """Times 2 ** n, in two steps, so that it can overflow and underflow."""
    half = (n * 0.5).floor()
    return x * power_of_two(half) * power_of_two(n - half)


def _nearest_power(x: Scalar) -> Scalar:
    return where(x == x, (x + 0.5).floor(), 0)


@elementwise
def exp(x: Scalar) -> Scalar:
    x = x.clamp(-x.limits.maxexp, x.limits.maxexp)
    n = _nearest_power(x * (1 / LN2))
    return _scaled(_near_zero(x - n * LN2_HIGH - n * LN2_LOW) + 1, n)


@elementwise
def exp2(x: Scalar) -> Scalar:
    x = x.clamp(-1.5 * x.limits.maxexp, 1.5 * x.limits.maxexp)
    n = _nearest_power(x)
    return _scaled(_near_zero((x - n) * LN2) + 1, n)


@elementwise
def expm1(x: Scalar) -> Scalar:
    return where(abs(x) < 0.5, _near_zero(x), exp(x) - 1)


def _logarithm(x: Scalar, of_two: float, of_e: float) -> Scalar:
    """With the mantissa near 1, by the series of atanh."""
    mantissa, exponent = frexp_mantissa(x), frexp_exponent(x)
    is_low = mantissa < math.sqrt(0.5)
    mantissa, exponent = where(is_low, mantissa * 2, mantissa), where(is_low, exponent - 1, exponent)
    ratio = (mantissa - 1) / (mantissa + 1)
    rest = ratio * polynomial(ratio * ratio, [2 * of_e / (2 * n + 1) for n in range(5 if x.type == "f32" else 11)])
    return where(x == 0, -math.inf, x < 0, math.nan, x == math.inf, x, exponent * of_two + rest)


@elementwise
def log(x: Scalar) -> Scalar:
    return _logarithm(x, LN2, 1)


@elementwise
def log2(x: Scalar) -> Scalar:
    return _logarithm(x, 1, 1 / LN2)


@elementwise
def log10(x: Scalar) -> Scalar:
    """A power of ten gives its exponent exactly, as a count of digits needs."""
    found = _logarithm(x, math.log10(2), math.log10(math.e))
    whole = _nearest_power(found)
    return where((abs(whole) <= MAX_WHOLE_POWER) & (_whole_power(x.like(10), whole) == x), whole, found)


@elementwise
def log1p(x: Scalar) -> Scalar:
    """The quotient makes up for the rounding of the sum."""
    total = x + 1
    return where((total == 1) | (total == math.inf), x, log(total) * (x / (total - 1)))


def _whole_power(x: Scalar, y: Scalar) -> Scalar:
    n, power = where(abs(y) <= MAX_WHOLE_POWER, abs(y), 0).converted(), x.like(1)
    for bit in range(MAX_WHOLE_POWER.bit_length()):
        power, x = where((n & 1 << bit) != 0, power * x, power), x * x
    return where(y < 0, 1 / power, power)


@elementwise
def pow_(x: Scalar, y: Scalar) -> Scalar:
    if not x.is_float:
        return integer_power(x, y)
    is_whole, size = y == y.floor(), exp2(y * log2(abs(x)))
    size = where(abs(x) == 1, 1, size)
    return where(
        *(is_whole & (abs(y) <= MAX_WHOLE_POWER), _whole_power(x, y)),
        *(is_whole & (y * 0.5 != (y * 0.5).floor()), size.with_sign_of(x)),
        *(~is_whole & (x < 0) & (x > -math.inf), math.nan),
        size,
    )


@elementwise
def sigmoid(x: Scalar) -> Scalar:
    return 1 / (exp(-x) + 1)


@elementwise
def cosh(x: Scalar) -> Scalar:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / root / root


@elementwise
def sinh(x: Scalar) -> Scalar:
    return tanh(x) * cosh(x)


@elementwise
def tanh(x: Scalar) -> Scalar:
    less = expm1(abs(x) * -2)
    return (less / (less + 2)).with_sign_of(x)


@elementwise
def asinh(x: Scalar) -> Scalar:
    size = abs(x)
    return where(size > 1e9, log(size) + LN2, log1p(size + x * x / ((x * x + 1).sqrt() + 1))).with_sign_of(x)


@elementwise
def acosh(x: Scalar) -> Scalar:
    return where(x > 1e9, log(x) + LN2, x < 1, math.nan, log1p(x - 1 + ((x - 1) * (x + 1)).sqrt()))


@elementwise
def atanh(x: Scalar) -> Scalar:
    return (log1p(abs(x) * 2 / (1 - abs(x))) * 0.5).with_sign_of(x)
