"""Functions of vectors: the activations, attention's scores, and what works across lanes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sharkbench.compiler.kernels.values import Condition, Vector

# Minimax fits, lowest power first. 2^f on [-1/2, 1/2] is right to 9e-8 of its value.
EXP2 = (1.0, 0.693147004, 0.240222424, 0.0555073358, 0.00967151299, 0.00132647296)
# log2 of the normal distribution's tail beyond a, on [0, 6]. The tail, and a times it, are right to 7e-8.
LOG2_TAIL = (
    -1.0, -1.15111172, -0.459136248, -0.0527530275, 0.00747767137, -0.000479547482, -3.61587809e-05, 6.46443459e-06,
)  # fmt: skip
TAIL_END = 6.0
EXPONENT_BIAS, MANTISSA_BITS = 127, 23
# Adding this rounds to a whole number, and leaves that number's biased form in the lowest bits.
ROUNDER = 1.5 * 2**MANTISSA_BITS + EXPONENT_BIAS
LOG2_E = math.log2(math.e)
LOWEST, LARGEST_FP16 = float(np.finfo(np.float32).min), float(np.finfo(np.float16).max)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    value = x.body.vector(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = value.fma(x, coefficient)
    return value


def _exp2(x: Vector) -> Vector:
    """For x from -127, which gives exactly 0, to 128, which gives infinity."""
    rounded = x + ROUNDER
    return _polynomial(x - (rounded - ROUNDER), EXP2) * rounded.shift_bits_left(MANTISSA_BITS)


def exp_of_negative(x: Vector) -> Vector:
    return _exp2((x * LOG2_E).at_least(-EXPONENT_BIAS))


def _exp(x: Vector, sign: int = 1) -> Vector:
    return _exp2((x * (sign * LOG2_E)).at_least(-EXPONENT_BIAS).at_most(EXPONENT_BIAS + 1))


def _sigmoid(x: Vector) -> Vector:
    return 1.0 / (_exp(x, -1) + 1.0)


def _gelu(x: Vector) -> Vector:
    """A third of the instructions that the error function takes."""
    distance = abs(x).at_most(TAIL_END)
    return (-distance).fma(_exp2(_polynomial(distance, LOG2_TAIL)), x.at_least(0.0))


# What an activation's formula may call.
FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "max": Vector.at_least,
    "min": Vector.at_most,
    "abs": abs,
    "sigmoid": _sigmoid,
    "gelu": _gelu,
    "tanh": lambda x: x.apply("math.tanh"),
    "erf": lambda x: x.apply("math.erf"),
}
# And what a pointwise op's may call besides.
COMPARING: dict[str, Callable[..., Any]] = {
    "where": Condition.select,
    **{name: lambda x, other, name=name: x.compare(name, other) for name in ("lt", "le", "gt", "ge", "eq")},
}
POINTWISE_FUNCTIONS = FUNCTIONS | COMPARING | {"exp": _exp}


def saturated(x: Vector, element: str) -> Vector:
    """Before it is stored in fp16, where it would otherwise become infinite."""
    return x.at_least(-LARGEST_FP16).at_most(LARGEST_FP16) if element == "f16" else x


def softcapped(score: Vector, cap: float) -> Vector:
    return (score * (1 / cap)).apply("math.tanh") * cap if cap else score


def causally_masked(score: Vector, behind: Vector, window: int) -> Vector:
    """`behind` is how far the key is before the query. A select, since an unwritten slot may hold anything."""
    score = (behind < 0.0).select(-math.inf, score)
    return (behind < window).select(score, -math.inf) if window else score


def across_lanes(combine: Callable[[Vector, Vector], Vector], x: Vector) -> Vector:
    """The result is in every lane."""
    lanes = x.body.lanes
    for bit in range(lanes.bit_length() - 1):
        x = combine(x, x.shuffle(x, [lane ^ (1 << bit) for lane in range(lanes)]))
    return x


def sum_of_lanes(x: Vector) -> Vector:
    return across_lanes(Vector.__add__, x)


def sums_of_each(vectors: list[Vector]) -> Vector:
    """Of a square block: each lane holds one vector's sum. Each round adds neighbouring lanes.

    It can be done in two stages: on each few of the vectors, and then on those results.
    """
    evens, odds = (list(range(start, 2 * vectors[0].body.lanes, 2)) for start in (0, 1))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [left.shuffle(right, evens) + left.shuffle(right, odds) for left, right in pairs]
    return vectors[0]


def hadamard(vectors: list[Vector]) -> list[Vector]:
    """The fast Walsh-Hadamard transform of all their lanes in a row."""
    body = vectors[0].body
    for bit in (1 << each for each in range(body.lanes.bit_length() - 1)):
        signs = body.by_lane([-1 if lane & bit else 1 for lane in range(body.lanes)])
        vectors = [each.fma(signs, each.shuffle(each, [lane ^ bit for lane in range(body.lanes)])) for each in vectors]
    for bit in (1 << each for each in range(len(vectors).bit_length() - 1)):
        vectors = [vectors[at ^ bit] - own if at & bit else own + vectors[at ^ bit] for at, own in enumerate(vectors)]
    return vectors


def transposed(rows: list[Vector]) -> list[Vector]:
    """Of a square block. Each round interleaves its upper half with its lower half."""
    lanes, half = len(rows), len(rows) // 2
    zips = [[start + lane // 2 + lanes * (lane % 2) for lane in range(lanes)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        rows = [rows[row].shuffle(rows[row + half], order) for row in range(half) for order in zips]
    return rows
