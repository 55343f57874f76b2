"""The calls that lead up to one judged output of a Golden, so that they can be made again without the check."""

from dataclasses import dataclass

import numpy as np

from sharkbench.core.golden import Expected, Golden, Miss
from sharkbench.core.signature import Arrays
from sharkbench.core.state import SAVE, later, port_of
from sharkbench.measure.check import Comparison, judge
from sharkbench.measure.sketch import sketch

Calls = list[tuple[str, Arrays]]


@dataclass(frozen=True)
class Replay:
    """`output` is of the last call. Of logits, the Golden has only the `columns` of the `rows`, and their extremes.

    With `sketch_weights`, it has only the output's sketch.
    """

    calls: Calls
    output: str
    expected: Expected
    reference: np.ndarray
    exact: np.ndarray | None = None
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None
    channels: np.ndarray | None = None
    sketch_weights: np.ndarray | None = None

    def judge(self, actual: np.ndarray) -> Comparison:
        if self.sketch_weights is not None:
            actual = sketch(actual, self.sketch_weights)
        if self.columns is not None:
            actual = sample_of(actual[self.rows], self.columns)
        return judge(actual, self.reference, self.expected, self.exact, self.channels)


def sample_of(logits: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each row's extremes are kept too, so that a NaN or a wild value shows wherever it is."""
    extremes = logits.min(axis=1, keepdims=True), logits.max(axis=1, keepdims=True)
    return np.concatenate([np.take_along_axis(logits, columns, axis=1), *extremes], axis=1)


def replay_of_set(golden: Golden, miss: Miss | None) -> Replay:
    """Without a miss, it gives the first output of the first set."""
    golden_set = golden.sets[miss.set if miss else 0]
    name = miss.output if miss else next(iter(golden_set.outputs))
    expected, calls = golden_set.outputs[name], [(golden_set.entry_point, golden.inputs(golden_set))]
    if golden.signature.state:
        outputs = {later(each.name): each.name for each in golden.signature.entry_points[calls[0][0]].outputs}
        states = {port_of(each): each for each in golden.signature.state}
        if name in outputs | states:
            calls = [*calls, *((calls[0][0], each) for each in golden.between(golden_set)), *calls]
            calls, name = calls + [(SAVE, {})] * (name in states), (outputs | states)[name]
    exact, channels = golden.extras(expected)
    return Replay(calls, name, expected, golden.array(expected.file), exact, channels=channels)
