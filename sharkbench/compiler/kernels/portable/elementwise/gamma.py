"""The gamma function's logarithm, its derivatives and its incomplete forms, and Hurwitz's zeta function."""

import math

from sharkbench.compiler.kernels.portable.elementwise.circular import sin, tan
from sharkbench.compiler.kernels.portable.elementwise.exponential import exp, log, pow_
from sharkbench.compiler.kernels.portable.elementwise.scalar import Scalar, elementwise, loop, where
from sharkbench.compiler.kernels.portable.elementwise.series import fitted, polynomial, scipy

# From here on, the asymptotic series are right to float64's last digits.
LARGE = 10
# B2, B4 and so on.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
MAX_TERMS = 100_000


def _fraction(x: Scalar) -> Scalar:
    return x - (x + 0.5).floor()


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & (x == x.floor())


@elementwise
def lgamma(x: Scalar) -> Scalar:
    z = abs(x)
    near = z * (z - 1) * fitted(lambda t: scipy().gammaln(t + 1) / (t * (t - 1)), z, 0, LARGE) - log(z)
    terms = [number / (2 * n * (2 * n - 1)) for n, number in enumerate(BERNOULLI, 1)]
    stirling = (z - 0.5) * (log(z) - 1) + (math.log(math.tau) - 1) / 2 + polynomial(1 / (z * z), terms) / z
    value = where(z < LARGE, near, stirling)
    reflected = math.log(math.pi) - log(abs(x * sin(_fraction(x) * math.pi))) - value
    return where(_is_pole(x), math.inf, x < 0, reflected, value)


@elementwise
def digamma(x: Scalar) -> Scalar:
    z, total = where(x < 0, 1 - x, x), x.like(0)
    for _ in range(LARGE):
        z, total = z + 1, total - 1 / z
    square = 1 / (z * z)
    value = total + log(z) - 0.5 / z - square * polynomial(square, [b / (2 * n) for n, b in enumerate(BERNOULLI, 1)])
    return where(x == 0, -1 / x, _is_pole(x), math.nan, x < 0, value - math.pi / tan(_fraction(x) * math.pi), value)


@elementwise
def trigamma(x: Scalar) -> Scalar:
    """At a pole it is finite, as PyTorch's is."""
    value, sine = special_zeta(x.like(2), where(x < 0.5, 1 - x, x)), sin(x * math.pi)
    return where(x == math.inf, 0, x < 0.5, math.pi**2 / (sine * sine) - value, value)


@elementwise
def special_zeta(x: Scalar, q: Scalar) -> Scalar:
    """Its first terms, and then Euler and Maclaurin's formula."""
    end = where(q > 0, q, 0) + LARGE
    is_summed = ~_is_pole(q)
    z, total = loop(
        lambda z, _: is_summed & (z < end) & (z + 1 > z), lambda z, total: (z + 1, total + pow_(z, -x)), q, x.like(0)
    )
    last, factor, correction = pow_(z, -x), x / z, x.like(0.5)
    for n, number in enumerate(BERNOULLI, 1):
        correction = correction + factor * (number / math.factorial(2 * n))
        factor = factor * ((x + (2 * n - 1)) / z) * ((x + 2 * n) / z)
    value = total + where(last == 0, 0, last * (z / (x - 1) + correction))
    is_undefined = ((q < 0) & (x != x.floor())) | (q == math.inf) | ((x == math.inf) & (q > 1))  # As in PyTorch.
    return where(x == 1, math.inf, x < 1, math.nan, _is_pole(q), math.inf, is_undefined, math.nan, value)


def _incomplete(a: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    """The lower and the upper share. A series gives the one, and a continued fraction, by Lentz's method, the other."""
    is_low, one, eps = x < a + 1, x.like(1), x.limits.eps
    *_, series = loop(
        lambda n, term, total: is_low & (term > total * eps) & (n < MAX_TERMS),
        lambda n, term, total: (n + 1, (following := term * x / (a + n)), total + following),
        *(one, 1 / a, 1 / a),
    )

    def step(n: Scalar, c: Scalar, d: Scalar, total: Scalar) -> list[Scalar]:
        numerator, denominator = n * (a - n), x + 1 - a + n * 2
        c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
        return [n + 1, c, d, total * c * d]

    first = 1 / (x + 1 - a)
    *_, fraction = loop(
        lambda n, c, d, _: ~is_low & (abs(c * d - 1) > eps) & (n < MAX_TERMS), step, one, x.like(math.inf), first, first
    )
    share = exp(a * log(x) - x - lgamma(a)) * where(is_low, series, fraction)
    is_undefined = (a < 0) | (x < 0) | ((a == 0) & ~(x > 0)) | ((a == math.inf) & (x == math.inf))
    is_none, is_all = (x == 0) | (a == math.inf), (a == 0) | (x == math.inf)
    lower = where(is_undefined, math.nan, is_none, 0, is_all, 1, is_low, share, 1 - share)
    return lower, where(is_undefined | is_none | is_all | is_low, 1 - lower, share)


@elementwise
def igamma(a: Scalar, x: Scalar) -> Scalar:
    return _incomplete(a, x)[0]


@elementwise
def igammac(a: Scalar, x: Scalar) -> Scalar:
    return _incomplete(a, x)[1]
