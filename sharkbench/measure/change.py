"""Whether a module has become slower or faster than another. docs/nightly.md explains the rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from sharkbench.measure.statistics import margin

# The chance that a night of unchanged modules calls any of them slower.
NIGHTLY_RISK = 0.01
# The second race is looked at after so many sets, and ends once it is clear.
LOOKS = (10, 20, 30, 60)
GIVING_UP_RISK = 0.05
Judgement = Literal["equal", "slower", "faster", "unclear"]


@dataclass(frozen=True)
class Rule:
    """`min_change` is the smallest share of the time that counts. `cases` is how many the night holds."""

    min_change: float = 0.05
    cases: int = 1
    first_sets: int = 5


@dataclass(frozen=True)
class Change:
    """The log ratios of each race's sets. Above 0 is faster."""

    judgement: Judgement
    first: list[float]
    second: list[float]


def judge_change(race: Callable[[int], list[float]], rule: Rule) -> Change:
    """`race` runs so many sets. The first race only names a suspect, so its luck has no part in the verdict."""
    least, first = math.log1p(rule.min_change), race(rule.first_sets)
    if abs(fmean(first)) < least / 2:
        return Change("equal", first, [])
    sign = math.copysign(1, fmean(first))
    second: list[float] = []
    for sets in LOOKS:
        second += race(sets - len(second))
        size = sign * fmean(second)
        if size >= least and size > margin(second, NIGHTLY_RISK / (rule.cases * len(LOOKS))):
            return Change("faster" if sign > 0 else "slower", first, second)
        if size + margin(second, GIVING_UP_RISK) < least:
            return Change("equal", first, second)
    return Change("unclear" if size >= least else "equal", first, second)
