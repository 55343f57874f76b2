"""Makes other inputs like the user's one example, so that the check can catch what capture baked in."""

import numpy as np

from sharkbench.core.signature import Arrays, EntryPoint, TensorSpec
from sharkbench.models.generators import Padding, real_tokens

PADDINGS: tuple[Padding, ...] = ("light", "heavy")
MASKED = -1e4


def vary(example: Arrays, entry_point: EntryPoint) -> list[list[Arrays]]:
    """The example, then sets that differ. Each falls back on milder ones, since valid inputs are only a guess."""
    samples = [[example]]
    for seed, padding in enumerate(PADDINGS, 1):
        rng = np.random.default_rng(seed)
        samples.append([redrawn(example, entry_point, padding, rng), nudged(example, rng), example])
    return samples


def redrawn(example: Arrays, entry_point: EntryPoint, padding: Padding, seed: int | np.random.Generator) -> Arrays:
    rng = np.random.default_rng(seed)
    return {spec.name: _redraw(example[spec.name], spec, padding, rng) for spec in entry_point.inputs}


def nudged(arrays: Arrays, rng: np.random.Generator) -> Arrays:
    return {name: _nudge(array, rng) for name, array in arrays.items()}


def _redraw(array: np.ndarray, spec: TensorSpec, padding: Padding, rng: np.random.Generator) -> np.ndarray:
    if array.size == 0:
        return array
    is_mask = array.dtype == bool or ("mask" in spec.name and np.isin(array, (0, 1)).all())
    if is_mask and array.ndim == 0:
        drawn = np.logical_not(array)
    elif is_mask:
        real = real_tokens(array.size // array.shape[-1], array.shape[-1], padding, rng).reshape(array.shape)
        # Some masks mark what to keep, and some what to hide. The first position is rarely hidden.
        drawn = real if array.flat[0] else ~real
    elif array.dtype.kind in "iu":
        low, high = spec.value_range or (array.min(), array.max())
        drawn = rng.integers(low, high, array.shape, array.dtype, endpoint=True)
    elif array.dtype.kind == "f":
        drawn = _redraw_floats(array, rng)
    else:
        drawn = _nudge(array, rng)
    return np.asarray(drawn, array.dtype)


def _redraw_floats(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    ordinary = np.isfinite(array) & (array > MASKED)
    values = array[ordinary].astype(np.float64) if ordinary.any() else np.zeros(1)
    drawn = rng.normal(values.mean(), values.std() or abs(values.mean()) or 1, array.shape)
    return np.where(ordinary, np.abs(drawn) if values.min() > 0 else drawn, array)


def _nudge(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.kind not in "fc":
        return array
    return np.asarray(array * rng.uniform(0.99, 1, array.shape), array.dtype)
