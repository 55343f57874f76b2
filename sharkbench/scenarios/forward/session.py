"""Checks and times a forward pass. One timed call runs each entry point once, from the start of any state."""

import re
from dataclasses import replace

import numpy as np

from sharkbench.core.golden import Golden
from sharkbench.core.signature import Call
from sharkbench.core.state import RELOAD, RESET, in_a_row
from sharkbench.measure import clock
from sharkbench.measure.check import Verdict, judge, verdict_of
from sharkbench.measure.conclusive import variations

WARM_UP_SECONDS = 0.1
# Outputs with such names have no top answer.
EMBEDDINGS = re.compile("embed|hidden_state|pooler_output|features")


class ForwardSession:
    def __init__(self, call: Call, golden: Golden) -> None:
        self._call, self._golden = call, golden
        self._timed = [(each.entry_point, golden.inputs(each)) for each in golden.timed_sets]

    def warm_up(self) -> float:
        """Each round discards one more call, so a slow model needs no further ones here."""
        spent = first = self._time_one()
        while spent < WARM_UP_SECONDS:
            spent += self._time_one()
        return first

    def estimate(self) -> float:
        self.warm_up()
        return self._time_one()

    def check(self) -> Verdict:
        return check(self._call, self._golden)

    def time(self, calls: int) -> clock.Round:
        return clock.time_round(self._timed_call, calls, before=self._reset)

    def request(self) -> None:
        self._reset()
        self._timed_call()

    def _time_one(self) -> float:
        self._reset()
        return clock.time_call(self._timed_call)

    def _reset(self) -> None:
        """Otherwise a state might fill up, or grow without end."""
        if self._golden.signature.state:
            self._call(RESET, {})

    def _timed_call(self) -> None:
        for entry_point, inputs in self._timed:
            self._call(entry_point, inputs)


def check(call: Call, golden: Golden) -> Verdict:
    comparisons = []
    for number, golden_set in enumerate(golden.sets):
        given = golden_set.entry_point, golden.inputs(golden_set)
        if golden.signature.has_hidden_state:
            call(RELOAD, {})
        outputs = (
            in_a_row(call, *given, golden.between(golden_set), np.array) if golden.signature.state else call(*given)
        )
        answers = min(golden_set.outputs, key=lambda name: "logits" not in name)
        for name, expected in golden_set.outputs.items():
            reference = golden.array(expected.file)
            found = judge(outputs.get(name), reference, expected, *golden.extras(expected))
            if name == answers and found.distance and reference.size:
                if EMBEDDINGS.search(name) and reference.dtype.kind == "f" and reference.ndim:
                    found = replace(found, cosines=cosines(outputs[name], reference))
                else:
                    found = replace(found, agreements=agreements(outputs[name], reference))
            comparisons.append(found.placed(golden, number, name))
    return verdict_of(comparisons, golden, variations(golden))


def cosines(actual: np.ndarray, reference: np.ndarray) -> tuple[float, ...]:
    """Along the last axis. A row of zeros has no direction."""
    one, other = (np.asarray(each, np.float64) for each in (actual, reference))
    with np.errstate(all="ignore"):
        found = np.ravel(np.vecdot(one, other) / np.linalg.norm(one, axis=-1) / np.linalg.norm(other, axis=-1))
    return tuple(found[np.isfinite(found)].tolist())


def agreements(actual: np.ndarray, reference: np.ndarray) -> tuple[bool, ...]:
    """Integers are answers themselves, and a row of one float has none."""
    if reference.dtype.kind in "biu":
        return tuple((actual == reference).ravel().tolist())
    if reference.dtype.kind != "f" or reference.ndim == 0 or reference.shape[-1] == 1:
        return ()
    return tuple(np.ravel(actual.argmax(-1) == reference.argmax(-1)).tolist())
