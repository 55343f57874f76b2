"""The trigonometric functions and their inverses."""

import math
from fractions import Fraction

import numpy as np

from sharkbench.compiler.kernels.portable.elementwise.scalar import Scalar, elementwise, where
from sharkbench.compiler.kernels.portable.elementwise.series import fitted, polynomial

# The sine of a rounded pi is what the rounding took away.
QUARTER_TURN = (Fraction(math.pi) + Fraction(math.sin(math.pi))) / 2
# The first 192 bits of 2 / pi, for angles beyond LARGE.
TWO_OVER_PI, LARGE = 0xA2F9836E4E441529_FC2757D1F534DDC0_DB6295993C439041, 2**16


def sine_and_cosine(x: Scalar) -> tuple[Scalar, Scalar]:
    angle, quarter = _reduced(x)
    if x.type == "f32":
        is_large, (exact, its_quarter) = (abs(x) > LARGE) & (abs(x) < math.inf), _reduced_in_integers(x)
        angle, quarter = where(is_large, exact, angle), where(is_large, its_quarter, quarter)
    sine, cosine = (_series(angle, power) for power in (1, 0))
    quarter = quarter - (quarter * 0.25).floor() * 4
    return (
        where(quarter == 1, cosine, quarter == 2, -sine, quarter == 3, -cosine, sine),
        where(quarter == 1, -sine, quarter == 2, -cosine, quarter == 3, sine, cosine),
    )


def _reduced_in_integers(x: Scalar) -> tuple[Scalar, Scalar]:
    """Payne and Hanek's: the mantissa times those 64 bits of 2 / pi that decide the last turn."""
    bits = abs(x).bits().cast("extsi", "i64")
    skipped = (127 + 23 + 192 - 62 - (bits >> 23)).clamp(0, 191)
    words = [(TWO_OVER_PI >> shift) % 2**64 for shift in (0, 64, 128, 192)]
    low, high = (where(skipped < 64, bits.like(a), skipped < 128, b, c) for a, b, c in (words[:3], words[1:]))
    window = low.apply("arith.shrui", skipped & 63) | high << 1 << 63 - (skipped & 63)
    turn = (bits & 2**23 - 1 | 2**23) * window
    quarter = turn + 2**61 >> 62
    angle, quarter = (each.cast("sitofp", "f32") for each in (turn - (quarter << 62), quarter))
    sign = x.like(1).with_sign_of(x)
    return angle * (float(QUARTER_TURN) / 2**62) * sign, quarter * sign


def _reduced(x: Scalar) -> tuple[Scalar, Scalar]:
    """Cody and Waite's. The count of quarter turns is in two lots, so that each product is exact."""
    lot, bits = (2**13, 10) if x.type == "f32" else (2**27, 25)
    many = (x * (1 / float(QUARTER_TURN) / lot) + 0.5).floor() * lot
    first, *others = _parts(bits)
    angle = x - many * first
    few = ((angle - many * sum(others)) * (1 / float(QUARTER_TURN)) + 0.5).floor()
    for earlier, part in zip([first, *others], others, strict=False):
        angle = angle - many * part - few * earlier
    return (angle - few * others[-1]).clamp(-2, 2), few


def _parts(bits: int) -> list[float]:
    """A quarter turn as a sum. All but the last have few bits."""
    parts, rest = [], QUARTER_TURN
    for count in range(1, 4):
        parts.append(round(rest * 2 ** (count * bits - 1)) / 2 ** (count * bits - 1))
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


def _series(x: Scalar, power: int) -> Scalar:
    terms = [(-1) ** n / math.factorial(2 * n + power) for n in range(7 if x.type == "f32" else 10)]
    return polynomial(x * x, terms) * (x if power else 1)


@elementwise
def sin(x: Scalar) -> Scalar:
    return sine_and_cosine(x)[0]


@elementwise
def cos(x: Scalar) -> Scalar:
    return sine_and_cosine(x)[1]


@elementwise
def sinc(x: Scalar) -> Scalar:
    return where(x == 0, 1, sin(x * math.pi) / (x * math.pi))


@elementwise
def tan(x: Scalar) -> Scalar:
    sine, cosine = sine_and_cosine(x)
    return sine / cosine


@elementwise
def atan2(y: Scalar, x: Scalar) -> Scalar:
    is_steep = abs(y) > abs(x)
    ratio = where(is_steep, abs(x / y), abs(y / x))
    ratio = where((y == 0) & (x == x), 0, abs(x) == abs(y), 1, ratio)
    angle = ratio * fitted(lambda square: np.arctan(square**0.5) / square**0.5, ratio * ratio, 0, 1)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return where(x.bits() < 0, math.pi - angle, angle).with_sign_of(y)


@elementwise
def atan(x: Scalar) -> Scalar:
    return atan2(x, x.like(1))


@elementwise
def asin(x: Scalar) -> Scalar:
    return atan2(x, ((1 - x) * (1 + x)).sqrt())


@elementwise
def acos(x: Scalar) -> Scalar:
    return atan2(((1 - x) * (1 + x)).sqrt(), x)
