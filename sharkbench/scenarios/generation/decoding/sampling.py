"""Draws tokens as Transformers' temperature, top-k and top-p warpers would have them, in that order."""

import logging
import math
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from sharkbench.errors import RequestError

FLOAT32 = np.finfo(np.float32)
# A running sum is slow, so a draw picks a block of so many tokens first, and then one of those.
BLOCK = 512
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sampling:
    """With no temperature, or one of 0, it is greedy. A `top_k` of 0 keeps every token."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        _require("temperature", self.temperature, Real, sys.float_info.max, "a finite number from 0")
        _require("top_p", self.top_p, Real, 1, "a number from 0 to 1")
        _require("top_k", self.top_k, Integral, math.inf, "a whole number from 0")
        _require("seed", self.seed, Integral, math.inf, "a whole number from 0")

    def warning_if_idle(self) -> "Sampling":
        """Without the options that play no part."""
        if self.temperature is None and (idle := [name for name, value in vars(self).items() if value is not None]):
            log.warning("%s plays no part without a temperature, so decoding is greedy", idle[0])
            return Sampling()
        return self

    def sampler(self) -> Callable[[np.ndarray], int]:
        """From each step's scores to its token, for one answer."""
        uniform = random.Random(None if self.seed is None else int(self.seed)).random

        def sample(scores: np.ndarray) -> int:
            best = int(scores.argmax())
            if not self.temperature or not np.isfinite(scores[best]):
                return best
            tokens, weights = self.candidates(scores)
            first = BLOCK * _draw(np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)), uniform())
            place = first + _draw(weights[first : first + BLOCK], uniform())
            return place if tokens is None else int(tokens[place])

        return sample

    def candidates(self, scores: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """The tokens that may be drawn, or None for all, and their unnormalised probabilities."""
        assert self.temperature
        tokens = None
        if self.top_k and self.top_k < len(scores):
            place = len(scores) - int(self.top_k)
            tokens = np.flatnonzero(scores >= np.partition(scores, place)[place])
            scores = scores[tokens]
        with np.errstate(over="ignore", under="ignore"):
            weights = scores - scores.max()
            weights /= np.float32(min(max(float(self.temperature), float(FLOAT32.tiny)), float(FLOAT32.max)))
            np.exp(weights, out=weights)
        if self.top_p is None or self.top_p == 1:
            return tokens, weights
        kept = _nucleus(weights, float(self.top_p))
        return kept if tokens is None else tokens[kept], weights[kept]


def _nucleus(weights: np.ndarray, share: float) -> np.ndarray:
    """The places of the fewest largest weights that hold this share of the total."""
    total = float(weights.sum())
    # Those below this hold less than the rest of the total between them, so most of a vocabulary needs no sorting.
    places = np.flatnonzero(weights >= min((1 - share) * total / len(weights), 1))
    likely = weights[places]
    descending = np.sort(likely)[::-1]
    count = min(int(descending.cumsum(dtype=np.float64).searchsorted(share * total)) + 1, len(places))
    above = places[likely > descending[count - 1]]
    return np.concatenate([above, places[likely == descending[count - 1]][: count - len(above)]])


def _draw(weights: np.ndarray, uniform: float) -> int:
    sums = weights.cumsum(dtype=np.float64)
    return int(sums.searchsorted(uniform * sums[-1], side="right"))


def _require(name: str, value: Any, kind: Any, most: float, expected: str) -> None:
    number = value.item() if isinstance(value, np.generic) else value
    if number is not None and (isinstance(number, bool) or not (isinstance(number, kind) and 0 <= number <= most)):
        raise RequestError(f"{name} must be {expected}, not {value!r}.")


GREEDY = Sampling()
