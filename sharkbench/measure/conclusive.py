"""Whether a Golden can tell: its outputs must vary between inputs by more than their bounds allow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from sharkbench.core.golden import FP32_BOUND, Expected, Golden, GoldenSet
from sharkbench.core.state import port_of
from sharkbench.measure.distance import chunks, ordinary, scale_of

# Two answers must be this many times further apart than their bounds reach. Above 1, no constant passes for both.
MARGIN = 1.25
# An output that varies by less than this share of its size is a constant, to fp32.
CONSTANT = 0.2 * FP32_BOUND.whole


@dataclass(frozen=True)
class Variation:
    """Of one output. `spread` is the RMS distance of its elements from their means over the inputs."""

    spread: float
    is_constant: bool
    tells: bool


# By entry point and output.
Variations = dict[tuple[str, str], Variation]


def variations(golden: Golden, with_state: bool = False) -> Variations:
    """A state is judged too, but it is no answer, and so need not vary."""
    ports = set(map(port_of, golden.signature.state))
    return {
        (each.entry_point, name): (_of_given if golden.is_given else _of_output)(golden, each.entry_point, name)
        for each in golden.timed_sets
        for name in each.outputs
        if name not in ports or with_state
    }


def doubts(found: Variations) -> list[tuple[str, str]]:
    """The outputs that leave the check inconclusive. A constant is no such one, if another output tells."""
    telling = {entry_point for (entry_point, _), each in found.items() if each.tells}
    return [key for key, each in found.items() if not each.tells and not (each.is_constant and key[0] in telling)]


def allowed_error(expected: Expected, reference: np.ndarray) -> float:
    """As an RMS in the output's own units, or for integers as a share of the elements."""
    if reference.dtype.kind in "biu":
        return expected.mismatches(reference.size) / max(reference.size, 1)
    return (expected.exact_bound or expected.bound).whole * scale_of(reference)[1]


def _of_given(golden: Golden, entry_point: str, name: str) -> Variation:
    """No input can have been baked in, so one set tells, unless it holds only what unwritten or spoilt memory does."""
    arrays = (golden.array(each.outputs[name].file) for each in golden.sets if each.entry_point == entry_point)
    tells = any(((chunk != 0) & ~np.isnan(chunk)).any() for array in arrays for chunk in chunks(array))
    found = _of_output(golden, entry_point, name)
    return replace(found, tells=found.tells or tells)


def _of_output(golden: Golden, entry_point: str, name: str) -> Variation:
    """Only sets of one shape can be set side by side. Where inputs of one shape give others, that alone tells."""
    sets = [each for each in golden.sets if each.entry_point == entry_point]
    pairs = [(each.outputs[name], golden.array(each.outputs[name].file)) for each in sets]
    others = (each for each, (_, array) in zip(sets, pairs, strict=True) if array.shape != pairs[0][1].shape)
    if any(_input_shapes(golden, each) == _input_shapes(golden, sets[0]) for each in others):
        values = np.concatenate([array.reshape(-1) for _, array in pairs])
        spread = values[ordinary(values)].std() if values.dtype.kind == "f" and ordinary(values).any() else 0
        return Variation(float(spread), is_constant=False, tells=True)
    pairs = [pair for pair in pairs if pair[1].shape == pairs[0][1].shape]
    arrays, allowed = [array for _, array in pairs], [allowed_error(*pair) for pair in pairs]
    apart = (
        (_apart(arrays[one], arrays[other]), allowed[one] + allowed[other])
        for one, other in combinations(range(len(arrays)), 2)
    )
    if arrays[0].dtype.kind in "biu":
        found = list(apart)
        return Variation(0, not any(gap for gap, _ in found), any(gap > reach for gap, reach in found))
    spread = _spread(arrays)
    is_constant = spread <= CONSTANT * max(scale_of(each)[1] * bool(np.any(each)) for each in arrays)
    return Variation(spread, is_constant, any(gap > MARGIN * reach for gap, reach in apart))


def _input_shapes(golden: Golden, golden_set: GoldenSet) -> list[tuple[int, ...]]:
    return [golden.array(file).shape for file in golden_set.inputs.values()]


def _apart(one: np.ndarray, other: np.ndarray) -> float:
    if one.dtype.kind in "biu":
        return np.count_nonzero(one != other) / max(one.size, 1)
    return 2 * _spread([one, other])


def _spread(arrays: list[np.ndarray]) -> float:
    squares, count = 0.0, 0
    for stack, usable in _stacked(arrays):
        values = np.where(usable, stack, 0)
        means = values.sum(axis=0) / np.maximum(usable.sum(axis=0), 1)
        squares += np.square(np.abs(values - means))[usable].sum()
        count += int(usable.sum())
    return float(np.sqrt(squares / max(count, 1)))


def _stacked(arrays: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for pieces in zip(*map(chunks, arrays), strict=True):
        stack = np.stack(pieces)
        yield stack, ordinary(stack)
