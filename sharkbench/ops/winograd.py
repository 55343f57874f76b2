"""Winograd's matrices for a 3-tap filter: outputs = OUTPUT @ ((FILTER @ taps) * (INPUT @ inputs))."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

TAPS = 3
# By outputs a tile. Points near 1 and -1 round least, and these keep the matrices exact in fp32.
POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}


class Transforms(NamedTuple):
    input: np.ndarray
    filter: np.ndarray
    output: np.ndarray


@cache
def transforms(outputs: int) -> Transforms:
    """Evaluates polynomials at the points and at infinity, and interpolates their product."""
    points = np.array(POINTS[outputs])
    others = [np.delete(points, index) for index in range(len(points))]

    def evaluation(coefficients: int) -> np.ndarray:
        return np.vstack([np.vander(points, coefficients, increasing=True), np.eye(coefficients)[-1]])

    basis = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    return Transforms(
        np.vstack([*basis, polynomial.polyfromroots(points)]),
        evaluation(TAPS) / np.array([*scales, 1])[:, None],
        evaluation(outputs).T,
    )
