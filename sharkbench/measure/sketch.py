"""A count sketch: a few thousand signed sums that every element of a tensor enters.

Two tensors' sketches are as far apart as they are, to a few percent. So a Golden need not hold whole gradients.
"""

import numpy as np

# A prime, so that no row or column of a matrix falls into the same few sums.
WIDTH = 4093


def signs_for(size: int) -> np.ndarray:
    """One for each row, where the elements are laid out in rows of WIDTH. A tensor of one row is its own sketch."""
    bits = np.arange(-(-size // WIDTH), dtype=np.uint64)
    # SplitMix64's finaliser, since numpy's generators may change between releases.
    for shift, factor in ((0, 0x9E3779B97F4A7C15), (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift) if shift else bits) * np.uint64(factor)
    return np.where(bits >> np.uint64(63), -1.0, 1.0)


def sketch(array: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """In float64. `weights` are the signs, times any factor."""
    flat = array.reshape(-1)
    weights, sums = signs_for(flat.size) if weights is None else weights, np.zeros(min(flat.size, WIDTH))
    whole, rest = divmod(flat.size, WIDTH)
    with np.errstate(invalid="ignore"):
        if whole:
            sums += np.einsum("r,rc->c", weights[:whole], flat[: whole * WIDTH].reshape(whole, WIDTH))
        sums[:rest] += weights[whole:] * flat[whole * WIDTH :]
    return sums
