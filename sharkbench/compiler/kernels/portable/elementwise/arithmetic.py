"""Exact functions: of integers, and of a float's bits. An integer that is divided by zero gives zero."""

import math

from sharkbench.compiler.kernels.portable.elementwise.scalar import Scalar, elementwise, loop, where


@elementwise
def lowest_byte(x: Scalar) -> Scalar:
    return x & 255


@elementwise
def trunc_divide(x: Scalar, y: Scalar) -> Scalar:
    """The CPU would stop the process for a division by zero, and for the least integer over -1."""
    return where(y == 0, 0, y == -1, -x, x / _harmless(y))


@elementwise
def fmod(x: Scalar, y: Scalar) -> Scalar:
    if not x.is_float:
        return x % _harmless(y)
    # Long division, in which each difference is exact. A GPU's own instruction rounds the quotient, and loses digits.
    size, is_sound = abs(y), (abs(x) < math.inf) & (abs(y) >= y.limits.smallest_normal)

    def less(rest: Scalar) -> list[Scalar]:
        part = frexp_mantissa(size) * power_of_two(frexp_exponent(rest) - 1) * 2
        return [rest - where(part <= rest, part, frexp_mantissa(size) * power_of_two(frexp_exponent(rest) - 1))]

    (rest,) = loop(lambda rest: is_sound & (rest >= size), less, abs(x))
    return where(is_sound, rest.with_sign_of(x), math.nan)


@elementwise
def remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = fmod(x, y)
    return where(_has_other_sign(rest, y), rest + y, rest)


@elementwise
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """As in Python: 1.0 // 0.1 is 9, although the rounded quotient is 10."""
    rest = fmod(x, y)
    quotient = (x - rest) / y if x.is_float else trunc_divide(x, y)
    quotient = where(_has_other_sign(rest, y), quotient - 1, quotient)
    if not x.is_float:
        return quotient
    whole = quotient.floor()
    return where(y == 0, x / y, quotient == 0, quotient.with_sign_of(x / y), quotient - whole > 0.5, whole + 1, whole)


def _harmless(divisor: Scalar) -> Scalar:
    return where((divisor == 0) | (divisor == -1), 1, divisor)


def _has_other_sign(rest: Scalar, y: Scalar) -> Scalar:
    return (rest != 0) & ((rest < 0) ^ (y < 0))


@elementwise
def gcd(x: Scalar, y: Scalar) -> Scalar:
    return loop(lambda _, b: b != 0, lambda a, b: (b, a % b), abs(x), abs(y))[0]


@elementwise
def lcm(x: Scalar, y: Scalar) -> Scalar:
    return abs(trunc_divide(x, gcd(x, y)) * y)


def integer_power(x: Scalar, n: Scalar) -> Scalar:
    """By squaring. A negative power is zero, but of 1 and -1."""
    _, _, power = loop(
        lambda _, left, __: left > 0,
        lambda base, left, power: (base * base, left >> 1, where((left & 1) == 1, power * base, power)),
        *(x, n, x.like(1)),
    )
    return where(n >= 0, power, abs(x) != 1, 0, (n & 1) == 1, x, 1)


def power_of_two(n: Scalar) -> Scalar:
    """Of a whole float among the normal exponents."""
    return ((n.converted() + (n.limits.maxexp - 1)) << n.limits.nmant).bits()


@elementwise
def frexp_exponent(x: Scalar) -> Scalar:
    exponent = (abs(x).bits() >> x.limits.nmant) - (x.limits.maxexp - 2)
    return where(_is_normal(x), exponent.converted(), 0)


@elementwise
def frexp_mantissa(x: Scalar) -> Scalar:
    half = x.like(0.5).bits()
    return where(_is_normal(x), (x.bits() & (2**x.limits.nmant - 1) | half).bits().with_sign_of(x), x)


def _is_normal(x: Scalar) -> Scalar:
    return (abs(x) >= x.limits.smallest_normal) & (abs(x) < math.inf)


@elementwise
def copysign(x: Scalar, y: Scalar) -> Scalar:
    return x.with_sign_of(y)


@elementwise
def nextafter(x: Scalar, y: Scalar) -> Scalar:
    moved = where((y > x) ^ (x > 0), x.bits() - 1, x.bits() + 1).bits()
    least = (y.bits() & -(2 ** (y.limits.bits - 1)) | 1).bits()
    return where((x != x) | (y != y), math.nan, x == y, y, x == 0, least, moved)


@elementwise
def hypot(x: Scalar, y: Scalar) -> Scalar:
    """With no square that could overflow."""
    large, small = (where(abs(x) > abs(y), abs(one), abs(other)) for one, other in ((x, y), (y, x)))
    ratio = where(small == 0, 0, small / large)
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, large * (ratio * ratio + 1).sqrt())
