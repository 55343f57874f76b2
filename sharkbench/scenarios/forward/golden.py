"""Builds a Golden by running the untouched model."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch

from sharkbench.core.golden import EXACT, FP32_BOUND, Bound, Golden, GoldenSet
from sharkbench.core.precision import Precision, precision_named
from sharkbench.core.signature import Arrays
from sharkbench.errors import model_fault
from sharkbench.measure.conclusive import doubts, variations
from sharkbench.measure.distance import distance
from sharkbench.measure.golden_sets import write_set
from sharkbench.scenarios.forward.bounding import Bounding
from sharkbench.scenarios.forward.input_search import PICKED, extreme_inputs, most_different, ordinary_inputs
from sharkbench.workloads.boundary import to_arrays
from sharkbench.workloads.workload import Entry, Workload

# In a lower precision, three sets of an output of fewer values show too little of its noise and its range.
SMALL_OUTPUT = 4096
log = logging.getLogger(__name__)


def build_golden(folder: Path, workload: Workload, precision: Precision) -> list[str]:
    """Writes the Golden, and returns notes for the user."""
    sets: list[GoldenSet] = []
    notes: list[str] = []
    signature = workload.signature
    for number, (name, entry) in enumerate(workload.entries.items()):
        blank = Golden(
            folder, workload.reference, replace(signature, entry_points={name: entry.entry_point}), [], precision.name
        )
        sets += _Builder(blank, name, entry, f"entry{number}_" * bool(number)).build(notes)
    Golden(folder, workload.reference, signature, sets, precision.name).save_alone()
    return list(dict.fromkeys(notes))


class _Builder:
    """The sets of one entry point."""

    def __init__(self, blank: Golden, name: str, entry: Entry, prefix: str) -> None:
        self._blank, self._name, self._entry = blank, name, entry
        self._prefixes = (f"{prefix}set{number}" for number in count())
        self._bounding = Bounding(entry, precision_named(blank.precision))

    def build(self, notes: list[str]) -> list[GoldenSet]:
        sets = [each for alternatives in self._entry.all_samples() if (each := self._first_sound(alternatives, notes))]
        golden = self._bounded(sets)
        outputs = self._entry.entry_point.outputs
        is_small = any("float" in spec.dtype and 0 < np.prod(spec.shape) < SMALL_OUTPUT for spec in outputs)
        needs_more = is_small and self._bounding.is_earned
        for candidates in () if self._entry.own_sets else (ordinary_inputs, extreme_inputs):
            if not (doubt := _doubt(golden)) and not needs_more:
                break
            known = [{name: golden.array(own.file) for name, own in each.outputs.items()} for each in sets]
            known = [each for each in known if _shapes(each) == _shapes(known[0])]
            more = list(islice(self._sound(most_different(self._entry, known, candidates)), PICKED))
            if more and (_doubt(wider := self._bounded(sets + more)) < doubt or needs_more):
                sets, golden = sets + more, wider
            needs_more = False
        return golden.sets

    def _bounded(self, sets: list[GoldenSet]) -> Golden:
        return self._bounding.with_bounds(replace(self._blank, sets=sets))

    def _sound(self, candidates: Iterator[Arrays]) -> Iterator[GoldenSet]:
        for inputs in candidates:
            try:
                outputs, bounds = _run_soundly(self._entry, inputs)
            except Exception:
                log.debug("the model refuses a variation of its inputs", exc_info=True)
                continue
            yield self._written(inputs, outputs, bounds)

    def _first_sound(self, alternatives: list[Arrays], notes: list[str]) -> GoldenSet | None:
        """The last alternative is the user's own, or the only one, so the model must take it."""
        for inputs in alternatives[:-1]:
            try:
                outputs, bounds = _run_soundly(self._entry, inputs)
            except Exception:
                log.debug("the model refuses a variation of its inputs", exc_info=True)
                continue
            if not _lost(outputs):
                return self._written(inputs, outputs, bounds)
        inputs = alternatives[-1]
        if len(alternatives) > 1 and _is_same(inputs, self._entry.example):
            notes.append("The model failed on other inputs like the given ones, so the check has fewer sets.")
            return None
        outputs, bounds = _run_soundly(self._entry, inputs)
        lost = [] if self._entry.own_sets else _lost(outputs)
        notes += [f"In {self._entry.runs_in} itself, all of output {name} is NaN on some inputs." for name in lost]
        return self._written(inputs, outputs, bounds)

    def _written(self, inputs: Arrays, outputs: Arrays, bounds: dict[str, Bound]) -> GoldenSet:
        if reference := self._entry.reference:  # It may take 16 bits, and the engines must get the same values.
            inputs = type(inputs)(to_arrays(dict(zip(reference.input_names, reference.tensors(inputs), strict=True))))
        written = write_set(self._blank.folder, next(self._prefixes), self._name, inputs, outputs, bounds)
        return replace(written, script=self._script)

    @cached_property
    def _script(self) -> dict[str, str]:
        """The inputs of the calls in between, which all sets share."""
        sets = (write_set(self._blank.folder, next(self._prefixes), "", each, {}, {}) for each in self._entry.between)
        return {f"{call}/{name}": file for call, each in enumerate(sets) for name, file in each.inputs.items()}


def _doubt(golden: Golden) -> int:
    """The outputs that prove nothing, here and in the copy that travels. Those that spoil the check count most."""
    public = replace(golden, sets=[each for each in golden.sets if not each.private])
    count = len(golden.sets[0].outputs)
    found = [variations(each) if each.sets else None for each in (golden, public)]
    return sum(
        count * count if each is None else count * len(doubts(each)) + sum(own.is_constant for own in each.values())
        for each in found
    )


def _shapes(arrays: Arrays) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays.values()]


def _is_same(one: Arrays, other: Arrays) -> bool:
    return all(one[name] is array for name, array in other.items())


def _lost(outputs: Arrays) -> list[str]:
    return [
        name for name, array in outputs.items() if array.size and array.dtype.kind in "fc" and np.isnan(array).all()
    ]


def _run_soundly(entry: Entry, inputs: Arrays) -> tuple[Arrays, dict[str, Bound]]:
    """An output that is all NaN proves nothing, but other inputs may."""
    tensors = entry.judged(inputs)
    if {name: each.ndim for name, each in tensors.items()} != {
        each.name: len(each.shape) for each in entry.judged_specs
    }:
        raise model_fault("Which outputs there are, or how many axes they have, depends on the inputs' values.")
    bounds = {name: _bound_for(tensor.dtype) for name, tensor in tensors.items()}
    # An output may be a buffer, which the second run would overwrite.
    outputs = {name: array.copy() for name, array in to_arrays(tensors).items()}
    del tensors
    again = to_arrays(entry.judged(inputs))
    for name, array in outputs.items():
        if not entry.own_sets and array.dtype.kind in "fc" and (spoilt := np.isnan(array)).any() and not spoilt.all():
            place = np.argwhere(spoilt)[0].tolist()
            raise model_fault(f"In {entry.runs_in} itself, output {name} is NaN at {place}.")
        if (
            name not in again
            or again[name].shape != array.shape
            or not distance(again[name], array).within(bounds[name])
        ):
            raise model_fault(
                f"In {entry.runs_in} itself, output {name} differs between two runs on the same inputs.",
                "Remove its randomness, or keep what it remembers in a buffer.",
            )
    return outputs, bounds


def _bound_for(dtype: torch.dtype) -> Bound:
    if dtype in (torch.float16, torch.bfloat16):  # The model rounds this output itself, and may round either way.
        return Bound(whole=torch.finfo(dtype).eps / 2, element=torch.finfo(dtype).eps * 2)
    return FP32_BOUND if dtype.is_floating_point or dtype.is_complex else EXACT
