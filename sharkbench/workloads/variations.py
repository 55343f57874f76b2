"""Makes other inputs like the user's one example, so that the check can catch what capture baked in."""

from collections.abc import Iterator

import numpy as np

from sharkbench.core.signature import Arrays, EntryPoint, TensorSpec
from sharkbench.inputs.generators import Padding, real_tokens

PADDINGS: tuple[Padding, ...] = ("light", "heavy")
# What models add to the scores that they hide: one of these, or anything from the last down.
MASK_VALUES = (-1e4, -5e4, float(np.finfo(np.float16).min), -1e5, -1e6, -1e7, -1e8, -1e9)
RUNS = (1, 2, 4, 8, 16)
# For a model that is flat, or NaN, around ordinary inputs.
FACTORS = (10.0, -1.0, 100.0, 0.01, -10.0, 1000.0)


class Private(Arrays):
    """Inputs that are the user's own, or show them. They are checked, and stay on this machine."""


def vary(example: Arrays, entry_point: EntryPoint) -> list[list[Arrays]]:
    """The example, then sets that differ."""
    others = (alternatives_to(example, entry_point, padding, seed) for seed, padding in enumerate(PADDINGS, 1))
    return [[Private(example)], *others]


def alternatives_to(given: Arrays, entry_point: EntryPoint, padding: Padding, seed: int) -> list[Arrays]:
    """Each falls back on a milder one, since valid inputs are only a guess."""
    rng = np.random.default_rng(seed)
    drawn = redrawn(given, entry_point, padding, rng)
    within = {name: _within(given[name], array, rng) for name, array in drawn.items()}
    settings = settings_in(given, entry_point)
    kept = [Private(each | settings) for each in (drawn, within) if settings]
    return [drawn, within, *kept, Private(nudged(given, rng)), Private(given)]


def settings_in(example: Arrays, entry_point: EntryPoint) -> Arrays:
    """The integer inputs that hold one value, such as a step or a sampling rate. A model may take no other."""
    return {spec.name: example[spec.name] for spec in entry_point.inputs if _is_setting(spec, example[spec.name])}


def redrawn(example: Arrays, entry_point: EntryPoint, padding: Padding, seed: int | np.random.Generator) -> Arrays:
    rng = np.random.default_rng(seed)
    return {spec.name: _redraw(example[spec.name], spec, padding, rng) for spec in entry_point.inputs}


def nudged(arrays: Arrays, rng: np.random.Generator) -> Arrays:
    return {name: _nudge(array, rng) for name, array in arrays.items()}


def rearranged(arrays: Arrays) -> Arrays:
    """Other inputs, before anything is known of the values that they may hold."""
    other = nudged(arrays, np.random.default_rng(0))
    return {
        name: each if _is_mask(name, each) or not each.ndim else np.roll(each, 1, -1) for name, each in other.items()
    }


def far_from(arrays: Arrays) -> Iterator[Arrays]:
    """Likewise, with floats of every magnitude and sign, even if the example is all zeros."""
    rng = np.random.default_rng(0)
    floats = {name: each for name, each in arrays.items() if each.dtype.kind == "f" and not _is_mask(name, each)}
    drawn = {name: np.asarray(_redraw_floats(each, rng), each.dtype) for name, each in floats.items()}
    yield from (rescaled(arrays | drawn, seed) for seed in range(2 * len(FACTORS)))


def in_runs(arrays: Arrays, seed: int) -> Arrays:
    """Repeats a few values along each axis: a text of few words, or a picture of few patches.

    A model averages noise away, and answers these in many more ways.
    """
    runs = RUNS[seed % len(RUNS)]

    def one(name: str, array: np.ndarray) -> np.ndarray:
        if _is_mask(name, array) or not _ordinary(array).all():
            return array
        # A picture of one colour is too unlike any that a model has seen.
        count = runs if array.dtype.kind in "iu" else 4 * runs
        for axis in range(2 if array.ndim > 3 else 1, array.ndim):
            length = -(-array.shape[axis] // count) or 1
            array = array.take(np.arange(array.shape[axis]) // length * length, axis)
        return array

    return {name: one(name, array) for name, array in arrays.items()}


def rescaled(arrays: Arrays, seed: int) -> Arrays:
    """Floats of another magnitude or sign."""
    factor, is_positive = FACTORS[seed // 2 % len(FACTORS)], seed % 2

    def one(array: np.ndarray) -> np.ndarray:
        if array.dtype.kind != "f":
            return array
        scaled = (np.abs(array) if is_positive else array).astype(np.float64) * factor
        fitting = scaled.clip(np.finfo(array.dtype).min, np.finfo(array.dtype).max)
        return np.asarray(np.where(_ordinary(array), fitting, array), array.dtype)

    return {name: array if _is_mask(name, array) else one(array) for name, array in arrays.items()}


def is_offsets(array: np.ndarray) -> bool:
    """Whether these may be where the pieces of another input begin."""
    is_row = array.dtype.kind in "iu" and array.ndim == 1 and array.size > 1
    return bool(is_row and array[0] == 0 < array[-1] and (array[:-1] <= array[1:]).all())


def _is_mask(name: str, array: np.ndarray) -> bool:
    return bool(array.dtype == bool or ("mask" in name and np.isin(array, (0, 1)).all()))


def _is_setting(spec: TensorSpec, array: np.ndarray) -> bool:
    is_free = array.dtype.kind in "iu" and not (spec.value_range or _is_mask(spec.name, array))
    return bool(is_free and array.size and array.min() == array.max())


def _ordinary(array: np.ndarray) -> np.ndarray:
    """The other values are kept as they are, in sets that travel too, so none of them may be a datum."""
    if array.dtype.kind != "f":
        return np.ones(array.shape, bool)
    wide = array.astype(np.float64)
    return np.isfinite(wide) & (wide > MASK_VALUES[-1]) & ~np.isin(wide, MASK_VALUES)


def _within(given: np.ndarray, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Floats that stay between the least and the greatest of those given."""
    if given.dtype.kind != "f" or not (ordinary := _ordinary(given)).any():
        return drawn
    low, high = given[ordinary].min(), given[ordinary].max()
    if low == high != 0:  # That would show the value.
        return drawn
    even = rng.uniform(low, high, given.shape)
    return np.asarray(np.where(ordinary, even, given), given.dtype)


def _redraw(array: np.ndarray, spec: TensorSpec, padding: Padding, rng: np.random.Generator) -> np.ndarray:
    if array.size == 0:
        return array
    value = int(array.flat[0]) if _is_setting(spec, array) else None
    is_mask = _is_mask(spec.name, array) or (value in (0, 1) and array.ndim > 1 and array.shape[-1] > 1)
    if is_mask and (array.ndim == 0 or (array.shape == (1,) and "mask" not in spec.name)):
        drawn = np.logical_not(array)
    elif is_mask:
        real = real_tokens(array.size // array.shape[-1], array.shape[-1], padding, rng).reshape(array.shape)
        # Some masks mark what to keep, and some what to hide. The first position is rarely hidden.
        drawn = real if array.flat[0] else ~real
    elif value is not None:  # Nearer to zero, since it may be a length.
        low, high = (1, value - 1) if value > 1 else (value + 1, 0) if value < 0 else (1 - value, 1 - value)
        drawn = rng.integers(low, high, array.shape, array.dtype, endpoint=True)
    elif array.dtype.kind in "iu":
        low, high = spec.value_range or (array.min(), array.max())
        drawn = rng.integers(low, high, array.shape, array.dtype, endpoint=True)
        if is_offsets(array):
            drawn = np.concatenate([array[:1], np.sort(drawn)[1:]])
    elif array.dtype.kind == "f":
        drawn = _redraw_floats(array, rng)
    else:
        drawn = _redraw_floats(array.real, rng) + 1j * _redraw_floats(array.imag, rng)
    return np.asarray(drawn, array.dtype)


def _redraw_floats(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    ordinary = _ordinary(array)
    values = array[ordinary].astype(np.float64) if ordinary.any() else np.zeros(1)
    drawn = rng.normal(values.mean(), values.std() or abs(values.mean()) or 1, array.shape)
    return np.where(ordinary, np.abs(drawn) if values.min() > 0 else drawn, array)


def _nudge(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.kind not in "fc":
        return array
    return np.asarray(array * rng.uniform(0.99, 1, array.shape), array.dtype)
