"""Gives the sets of one entry point their bounds, from runs of the reference with other rounding."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from sharkbench.core.golden import Bound, Expected, Golden, GoldenSet
from sharkbench.core.precision import INTEGER_SLACK, Precision
from sharkbench.core.signature import Arrays
from sharkbench.measure import bounds
from sharkbench.measure.conclusive import variations
from sharkbench.measure.distance import distance
from sharkbench.measure.noise import Noise, channel_axis, channel_errors, noise_of
from sharkbench.measure.second_opinion import error_limit, is_only_rounding, run_in_float64, second_bound
from sharkbench.measure.simulation import Scheme, Simulation
from sharkbench.workloads.boundary import to_arrays
from sharkbench.workloads.workload import Entry

# Each draws the rounding errors anew.
INTEGER_STRETCHES, FLOAT_STRETCHES = (1.0, 1.04, 1.09), (1.0, 1.3, 1.7)
log = logging.getLogger(__name__)


class Bounding:
    """Remembers each set's runs, so that more sets cost only their own."""

    def __init__(self, entry: Entry, precision: Precision) -> None:
        self._entry = entry
        self._flips_ties = bool(entry.saved_graph and entry.saved_graph.rounds_to_integers and not entry.own_sets)
        self.precision = (
            replace(precision, slack=INTEGER_SLACK) if self._flips_ties and precision.is_full else precision
        )
        self.is_earned = self._flips_ties or not precision.is_full
        self._axes: dict[str, int | None] = {}
        # By whether the scheme is coarse, and the reference's file.
        self._noise: dict[tuple[bool, str], list[Noise | None]] = {}
        self._exact: dict[str, str | None] = {}
        self._translated: Arrays = {}

    def with_bounds(self, golden: Golden) -> Golden:
        """`golden` has the bounds that suit each output's type."""
        for spec in self._entry.judged_specs:
            arrays = _references(golden, spec.name)
            varying = [axis for each in arrays for axis, size in enumerate(each.shape) if size != spec.shape[axis]]
            axis = self._axes.setdefault(spec.name, channel_axis(arrays[0], spec.with_derived(varying)))
            self._axes[spec.name] = None if axis in varying else axis
        if not self.is_earned:
            self._run_in_float64(golden)
        for (entry_point, name), variation in variations(golden, with_state=True).items():
            if self.is_earned:
                golden = self._in_lower_precision(golden, entry_point, name, variation.spread)
            else:
                golden = _replaced(golden, name, self._in_fp32(golden, name, variation.spread))
        return golden

    def _in_fp32(self, golden: Golden, name: str, spread: float) -> list[Expected]:
        found, noise, axis = [], [], self._axes[name]
        references = _references(golden, name)
        for each, reference in zip(golden.sets, references, strict=True):
            own = replace(each.outputs[name], bound=bounds.fp32_bound(each.outputs[name].bound, reference, spread))
            if file := self._exact[own.file]:
                exact = golden.array(file)
                noise += [] if axis is None else [channel_errors(exact, reference, axis)]
                if second := second_bound(distance(reference, exact), own.bound, error_limit(self._entry)):
                    own = replace(own, exact=file, exact_bound=second)
            found.append(own)
        if axis is None:
            return found
        worst = np.max(noise, axis=0) if len(noise) == len(found) else None
        return _with_channels(
            golden, found, axis, bounds.fp32_channels(references, [e.bound for e in found], worst, axis)
        )

    def _in_lower_precision(self, golden: Golden, entry_point: str, name: str, spread: float) -> Golden:
        references, least = _references(golden, name), [each.outputs[name].bound for each in golden.sets]
        if not (coarse := self._draws(golden, name, coarse=True)):
            # Nothing was earned, so little can be asked, and as a rule nothing is proven.
            return _replaced(
                golden, name, _expecting(golden, name, [Bound(bounds.WIDEST, 1 / bounds.WIDEST)] * len(least))
            )
        earned = bounds.earned_bounds(self.precision, references, least, coarse, spread)
        if bounds.is_loose(references, earned, spread) and (fine := self._draws(golden, name, coarse=False)):
            narrowed = bounds.capped(references, earned, fine, spread)
            # Unless that makes the check tell, it would only fail engines for honest rounding.
            alone = _replaced(golden, name, _expecting(golden, name, narrowed), alone=True)
            if variations(alone, with_state=True)[entry_point, name].tells:
                earned = narrowed
        found = _expecting(golden, name, earned)
        if (axis := self._axes[name]) is not None:
            found = _with_channels(golden, found, axis, list(bounds.earned_channels(references, earned, coarse, axis)))
        return _replaced(golden, name, found)

    def _run_in_float64(self, golden: Golden) -> None:
        for each in golden.sets:
            if not any(own.file in self._exact for own in each.outputs.values()):
                exact = run_in_float64(self._entry, golden.inputs(each))
                for name, own in each.outputs.items():
                    is_usable = name in exact and exact[name].shape == golden.array(own.file).shape
                    if is_usable and self._entry.saved_graph:
                        runs = golden.array(own.file), self._unrounded(golden, each, name), exact[name]
                        is_usable = not self._entry.own_sets and is_only_rounding(*runs)
                    self._exact[own.file] = _save(golden, own, "exact", exact[name]) if is_usable else None

    def _draws(self, golden: Golden, name: str, coarse: bool) -> list[list[Noise]] | None:
        """A set on which the simulation broke down gets the noise of the others. None if it did on all."""
        new = [each for each in golden.sets if (coarse, each.outputs[name].file) not in self._noise]
        stretches = INTEGER_STRETCHES if self.precision.is_quantised else FLOAT_STRETCHES
        for stretch in stretches if new else ():
            run = self._simulated(Scheme(self.precision, coarse, stretch, self._flips_ties))
            for each in new:
                self._simulate(golden, each, run, coarse)
        found = [list(filter(None, self._noise[coarse, each.outputs[name].file])) for each in golden.sets]
        every = [noise for draws in found for noise in draws]
        return [draws or every for draws in found] if every else None

    def _simulate(self, golden: Golden, golden_set: GoldenSet, run: Callable[[Arrays], Arrays], coarse: bool) -> None:
        try:
            outputs = run(golden.inputs(golden_set))
        except Exception:
            log.debug("the model does not run with rounding", exc_info=True)
            outputs = {}
        for name, own in golden_set.outputs.items():
            reference = self._unrounded(golden, golden_set, name) if name in outputs else None
            noise = None if reference is None else noise_of(outputs[name], reference, self._axes[name])
            self._noise.setdefault((coarse, own.file), []).append(noise)

    def _unrounded(self, golden: Golden, golden_set: GoldenSet, name: str) -> np.ndarray:
        """A translation is set against itself, so that no fault in it can pass for noise."""
        file = golden_set.outputs[name].file
        if not self._entry.saved_graph:
            return golden.array(file)
        if file not in self._translated:
            outputs = to_arrays(self._entry.judged(golden.inputs(golden_set), self._entry.boundary))
            self._translated |= {own.file: outputs[each] for each, own in golden_set.outputs.items()}
        return self._translated[file]

    def _simulated(self, scheme: Scheme) -> Callable[[Arrays], Arrays]:
        boundary = self._entry.boundary
        simulation = Simulation(scheme, boundary.parameters())

        def run(inputs: Arrays) -> Arrays:
            with _unfused(), simulation:
                outputs = self._entry.judged(inputs, boundary, simulation.given)
            return to_arrays(outputs)

        return run


@contextmanager
def _unfused() -> Iterator[None]:
    """PyTorch runs its own transformer layers as one op, inside which nothing could be rounded."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _references(golden: Golden, name: str) -> list[np.ndarray]:
    return [golden.array(each.outputs[name].file) for each in golden.sets]


def _expecting(golden: Golden, name: str, earned: list[Bound]) -> list[Expected]:
    return [Expected(each.outputs[name].file, bound) for each, bound in zip(golden.sets, earned, strict=True)]


def _replaced(golden: Golden, name: str, found: list[Expected], alone: bool = False) -> Golden:
    pairs = zip(golden.sets, found, strict=True)
    return replace(
        golden, sets=[replace(each, outputs=({} if alone else each.outputs) | {name: own}) for each, own in pairs]
    )


def _with_channels(
    golden: Golden, found: list[Expected], axis: int, allowed: list[np.ndarray | None]
) -> list[Expected]:
    return [
        own
        if each is None
        else replace(own, channel_axis=axis, channels=_save(golden, own, f"channels{len(found)}_", each))
        for own, each in zip(found, allowed, strict=True)
    ]


def _save(golden: Golden, beside: Expected, kind: str, array: np.ndarray) -> str:
    file = beside.file.replace("output", kind)
    np.save(golden.folder / file, np.asarray(array, order="C"))
    return file
