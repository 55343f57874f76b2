"""Judges an engine's loss, gradients and state against a training step's Golden."""

import math

import numpy as np

from sharkbench.core.golden import Golden, GoldenSet, Miss
from sharkbench.core.result import Check
from sharkbench.core.signature import Call
from sharkbench.core.state import RESET, SAVE
from sharkbench.core.training import DROPOUT_STEP, gradient_of
from sharkbench.measure.check import Comparison, Verdict, judge, with_reported_error
from sharkbench.measure.replay import Replay
from sharkbench.measure.sketch import WIDTH, signs_for, sketch
from sharkbench.scenarios.training.bounding import NOISE, ZERO_SHARE, rms, usual_size
from sharkbench.scenarios.training.judged import Place, places_of, steps_of

# With a wider bound than this, a gradient of half the size would pass.
WIDEST = 0.5


def check(call: Call, golden: Golden, with_dropout: bool) -> Verdict:
    """Errors are reported of the loss and of the gradients that are more than rounding."""
    assert golden.signature.training
    sets = [each for each in enumerate(golden.sets) if with_dropout or each[1].entry_point != DROPOUT_STEP]
    reported: list[Comparison] = []
    faults: list[tuple[str, Miss]] = []
    held = _tightest_bounds(golden)
    loose = sorted(name for name, bound in held.items() if bound >= WIDEST)
    for number, golden_set in sets:
        call(RESET, {})
        outputs = [call(*step) for step in steps_of(golden, golden_set)][-1]
        state, negligible = call(SAVE, {}), _negligible(golden, golden_set)
        for name, place in places_of(golden.signature.training, golden_set).items():
            expected, actual = golden_set.outputs[name], (state if place.is_state else outputs).get(place.name)
            found = judge(
                None if actual is None else sketch(actual) * place.factor, golden.array(expected.file), expected
            )
            is_plain = not (golden_set.script or name in negligible)
            # Where rounding decides a gradient, two nudges bound neither it nor what follows from it.
            is_chance = loose and (not is_plain or expected.bound.whole >= NOISE) and _is_finite(found)
            reported += [found] * bool(is_plain or (found.fault and not is_chance))
            if not is_chance and (miss := found.placed(golden, number, name).miss):
                faults.append((f"{_described(place, found)} (input set {number + 1} of {len(golden.sets)}).", miss))
        del outputs, state
    doubt = _doubt(held, loose)
    summary = Check(
        _worst([each.distance.whole if each.distance else math.inf for each in reported]),
        _worst([each.distance.element if each.distance else math.inf for each in reported]),
        golden.reference,
        len(sets),
        needed_float64=False,
        bound=_worst([each.bound for each in reported]),
        conclusive=not doubt,
    )
    fault, miss = next(iter(faults), (None, None))
    return Verdict(summary, with_reported_error(fault, summary), miss, doubt)


def replay_steps(golden: Golden, miss: Miss | None) -> Replay:
    assert golden.signature.training
    golden_set = golden.sets[miss.set if miss else 0]
    name = miss.output if miss else next(iter(golden_set.outputs))
    place, expected = places_of(golden.signature.training, golden_set)[name], golden_set.outputs[name]
    calls = steps_of(golden, golden_set) + [(SAVE, {})] * place.is_state
    spec = next(each for each in golden.signature.call_of(calls[-1][0]).outputs if each.name == place.name)
    weights = signs_for(math.prod(spec.shape)) * place.factor
    return Replay(calls, place.name, expected, golden.array(expected.file), sketch_weights=weights)


def _is_finite(found: Comparison) -> bool:
    return found.distance is not None and math.isfinite(found.distance.whole)


def _described(place: Place, found: Comparison) -> str:
    if not (apart := found.distance) or not _is_finite(found):
        return f"{place.subject} {'is NaN or infinite' if apart else found.fault}"
    if abs(apart.gain) > apart.whole / 2:
        return f"{place.subject} is {1 + apart.gain:.4g} times the reference"
    return (
        f"{place.subject} is off by {apart.whole:.1e} of its size, and by {apart.element:.1e} at worst, where the "
        f"bound for the whole is {found.bound:.1e}"
    )


def _gradient_sizes(golden: Golden, golden_set: GoldenSet) -> dict[str, float]:
    assert golden.signature.training
    sizes = {gradient_of(name): math.prod(golden.signature.state[name]) for name in golden.signature.training.trained}
    return {
        name: rms(golden.array(each.file)) / math.sqrt(max(sizes[name] / WIDTH, 1))
        for name, each in golden_set.outputs.items()
        if name in sizes
    }


def _negligible(golden: Golden, golden_set: GoldenSet) -> set[str]:
    """The gradients that are zero but for rounding, by the scale of the others."""
    sizes = _gradient_sizes(golden, golden_set)
    least = 10 * ZERO_SHARE * usual_size(sizes.values())
    return {
        name
        for name, size in sizes.items()
        if size <= least and (not size or golden_set.outputs[name].bound.whole > 0.01)
    }


def _tightest_bounds(golden: Golden) -> dict[str, float]:
    """Of each gradient that is more than rounding, in any set."""
    held: dict[str, float] = {}
    for golden_set in (each for each in golden.sets if each.entry_point != DROPOUT_STEP):
        for name in _gradient_sizes(golden, golden_set).keys() - _negligible(golden, golden_set):
            bound = golden_set.outputs[name].bound
            held[name] = min(held.get(name, math.inf), bound.whole, bound.gain or math.inf)
    return held


def _doubt(held: dict[str, float], loose: list[str]) -> str | None:
    if not held:
        return "Nothing is proven: every gradient is zero on all inputs tried. Give others with --inputs."
    if loose:
        return (
            f"Nothing is proven: in PyTorch itself, {loose[0]} changes wholly with the last digits of the weights, so "
            "a wrong one would pass too. Use a larger batch, and remove any randomness that is not PyTorch's."
        )
    return None


def _worst(errors: list[float]) -> float | None:
    return error if np.isfinite(error := max(errors, default=0.0)) else None
